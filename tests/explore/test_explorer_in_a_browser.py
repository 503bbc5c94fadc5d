"""The main paths, in Chromium, against the real command."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager
from threading import Thread

import pytest
from explored_lake import ARABIC, MARKUP, reading
from making import rows
from playwright.sync_api import expect, sync_playwright
from running import COMMAND
from werkzeug.serving import make_server

from mixlake.explore import listing

pytestmark = pytest.mark.slow

FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
FLAGS += ["--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    assert chromium, "chromium is not on PATH"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture(scope="module")
def address(lake):
    command = [*COMMAND, "explore", "--lake", lake.path, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield json.loads(server.stdout.readline())["address"]
        finally:
            server.send_signal(signal.SIGINT)
        out, errors = server.communicate()
    assert (server.returncode, out) == (0, "") and "Traceback" not in errors


@contextmanager
def opened(browser, address, **options):
    """A page on which no script fails, and which asks nothing of any other server."""
    with browser.new_context(**options) as context:
        page, faults, origin = context.new_page(), [], address.partition("/?")[0]
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
        page.base = context.request.get(address).url  # this takes the cookie
        yield page
        assert faults == []


@contextmanager
def served(browser, reader):
    """A page of a server in this process."""
    server = make_server("127.0.0.1", 0, reader.app, threaded=True)
    Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        with opened(browser, f"http://127.0.0.1:{server.port}/?token={reader.token}") as page:
            yield page
    finally:
        server.shutdown()


@pytest.fixture(scope="module")
def page(browser, address):
    with opened(browser, address, permissions=["clipboard-read", "clipboard-write"]) as page:
        yield page


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")


def test_from_the_funnel_to_the_evidence_by_keyboard(page, address):
    page.goto(address)
    assert "token" not in page.url
    page.get_by_role("link", name="near_dup 1").press("Enter")
    expect(page.locator("h1")).to_contain_text("1 document")
    page.get_by_role("button", name="Copy", exact=True).press("Enter")
    assert "reason = 'near_dup'" in clipboard(page)
    page.get_by_role("button", name="Copy link").press("Enter")
    assert clipboard(page) == f"{page.url}&{address.partition('?')[2]}"
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator("#evidence mark:not(:empty)")).to_have_text(["ALTERED", "river"])
    ours, theirs = (each.bounding_box() for each in page.locator("#evidence figure").all())
    assert ours["y"] == theirs["y"] and ours["x"] + ours["width"] <= theirs["x"]
    page.wait_for_load_state()
    page.keyboard.press("/")
    page.keyboard.type("公园")
    page.keyboard.press("Enter")
    expect(page.locator(".entries mark")).to_have_text("公园")


def test_a_threshold_moves_and_its_address_reloads(page, lake):
    page.goto(page.base + "attributes/edu")
    slider = page.get_by_role("slider")
    slider.fill("2.99")
    slider.press("ArrowRight")
    [(count,)] = rows(lake, "SELECT count(*) FROM kept WHERE edu < 3")
    for _ in range(2):
        expect(page.locator("#toml")).to_contain_text('keep = "edu >= 3"')
        expect(page.locator(".totals b").first).to_have_text(str(count))
        page.wait_for_url("**at=3&**")
        page.reload()


def test_filters_a_query_and_its_download(page, lake):
    page.goto(page.base + "documents")
    page.locator("select[name=source]").select_option("books")
    expect(page.locator("h1")).to_contain_text("16 documents")
    assert page.url == page.base + "documents?source=books"
    page.get_by_role("link", name="Open in the SQL box").click()
    expect(page.locator("#result tbody tr")).to_have_count(16)
    page.wait_for_load_state()
    page.get_by_label("Query").fill("SELECT count(*) AS n FROM kept")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#result td")).to_have_text(str(count := rows(lake, "SELECT count(*) FROM kept")[0][0]))
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert download.value.path().read_text().split() == ["n", str(count)]


def test_back_shows_the_form_of_its_own_list_and_keys_turn_the_page(page):
    page.goto(page.base + "documents")
    page.keyboard.press("n")
    expect(page.locator(".pager")).to_contain_text("Page 2")
    page.wait_for_load_state()
    page.locator("select[name=source]").select_option("books")
    expect(page.locator("h1")).to_contain_text("16 documents")
    page.go_back()
    expect(page.locator(".pager")).to_contain_text("Page 2")
    expect(page.locator("select[name=source]")).to_have_value("")


def test_a_threshold_hides_its_old_filter_during_a_network_cut_and_then_catches_up(page):
    page.goto(page.base + "attributes/edu")
    page.route("**/attributes/edu?*", lambda route: route.abort())
    page.locator("[name=at]").fill("4")
    expect(page.locator("#toml")).to_be_hidden()
    page.unroute_all()
    expect(page.locator("#toml")).to_contain_text('keep = "edu >= 4"')
    expect(page.locator("#toml")).to_be_visible()


def test_a_value_is_ticked_beside_those_of_the_recipe(browser, filtered):
    with reading(filtered) as reader, served(browser, reader) as page:
        page.goto(page.base + "attributes/lang.code")
        page.get_by_label("es", exact=True).check()
        expect(page.locator("#toml")).to_have_text(re.compile(r'"languages".*IN \(.de., .es., .fr.\) AND', re.DOTALL))
        for code in ("de", "es", "fr"):
            page.get_by_label(code, exact=True).uncheck()
        expect(page.locator("#effects")).to_contain_text("Choose what to keep")


def test_an_edit_is_seen_in_the_original(page):
    page.goto(page.base + "documents/web:10")
    expect(page.get_by_role("separator", name="cut here")).to_be_visible()
    page.get_by_role("link", name="Show the original").click()
    expect(page.locator("del")).to_contain_text("ann@example.net")


def test_a_search_shows_its_progress_and_can_be_stopped(browser, reader, monkeypatch):
    """The server is in this process, so that each step can be made a single stage file."""
    monkeypatch.setattr(listing, "SEARCH_SECONDS", 0)
    with served(browser, reader) as page:
        page.route(
            "**/documents?*",
            lambda route: route.continue_() if route.request.is_navigation_request() else route.abort(),
        )
        page.goto(page.base + "documents?phrase=garden")
        expect(page.locator("#progress")).to_contain_text("Searched")
        page.keyboard.press("Escape")
        expect(page.locator("#progress")).to_contain_text("Stopped after")
        page.goto(page.base + "documents?phrase=river")
        expect(page.locator("#offline")).to_be_visible()
        page.unroute_all()  # the network is back
        expect(page.locator("h1")).not_to_contain_text("so far")
        expect(page.locator("#search")).to_have_count(0)
        page.goto(page.base + "documents?phrase=garden&stopped=yes")
        page.get_by_role("link", name="Continue").click()
        expect(page.locator("h1")).not_to_contain_text("so far")


def test_markup_is_text_and_pages_fit_a_narrow_screen(browser, address, lake):
    """The content policy is off, so that only the escaping stands between a document and the browser."""
    options = {"bypass_csp": True, "viewport": {"width": 380, "height": 700}, "color_scheme": "dark"}
    with opened(browser, address, **options) as page:
        others = ["", "documents?source=web", "attributes/shape.start", "mix", "sql?q=FROM+kept+LIMIT+9"]
        for path in [*others, f"diff?against={lake.snapshot('default~1').id}", "documents/web:7"]:
            page.goto(page.base + path)
            assert page.title().endswith("mixlake") and page.locator("main script, main img").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") == 380, path
        expect(page.get_by_role("button", name="Copy link")).to_be_visible()
        assert page.locator("main").inner_text().count(MARKUP) == 3  # in its text, its key and a kept column
        page.goto(page.base + "documents/web:8")
        expect(page.locator(".text")).to_contain_text(ARABIC)
        expect(page.locator(".text")).to_have_css("direction", "rtl")


def test_without_scripts_a_threshold_is_a_form(browser, address):
    with opened(browser, address, java_script_enabled=False) as page:
        page.goto(page.base + "attributes/edu")
        page.locator("[name=at]").fill("4")
        page.keyboard.press("Enter")
        expect(page.locator("#toml")).to_contain_text('keep = "edu >= 4"')
