"""`mixlake report`, read as HTML and in a real browser."""

import html
import json
import os
import re
import shutil
import statistics
import subprocess
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import pytest
from making import build, documents, rows, write_recipe
from troubled_lake import CONTROLS, QUESTION, SPELT_OUT, build_hostile, build_troubled, run, run_json, shared

from mixlake import Lake
from mixlake.inspect.report.charts import axis_labels, colour_of
from mixlake.verdicts.reasons import reasons

CHROMIUM_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom""".split()  # noqa: SIM905

# Loads each report in a frame, and writes what the browser made of it into its own page.
PROBE = """<!doctype html><body><pre id="result"></pre>
<iframe src="troubled.html" width="1200" height="800"></iframe><iframe src="troubled.html" width="380"></iframe>
<iframe src="unguarded.html" width="380"></iframe>
<script>
onload = () => result.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const share = (box, side) => box.getBoundingClientRect()[side] / box.parentNode.getBoundingClientRect()[side];
  return {
    title: page.title,
    text: page.body.innerText,
    active: all("script, img, link, iframe, [src], [onerror]").length,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    kept: all(".stack > :first-child").map(box => share(box, "width")),
    shards: all(".column > :first-child").map(box => share(box, "height")),
    tallest: all(".histogram").map(chart => Math.max(...[...chart.querySelectorAll("i")].map(b => share(b, "height")))),
  };
}));
</script>"""


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tree = TreeBuilder()
        self.feed(text)
        self.root = self.tree.close()

    def handle_starttag(self, tag, attributes):
        if tag != "meta":
            self.tree.start(tag, dict(attributes))

    def handle_endtag(self, tag):
        self.tree.end(tag)

    def handle_data(self, data):
        self.tree.data(data)

    def find(self, section, path):
        return self.root.findall(f".//*[@id='{section}']//{path}")

    def texts(self, section, path):
        return ["".join(element.itertext()) for element in self.find(section, path)]

    def table(self, section):
        return [["".join(cell.itertext()) for cell in row] for row in self.find(section, "tbody/tr")]


def report(lake, folder):
    run(lake, "report", "--out", folder / "report.html")
    return (folder / "report.html").read_text()


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return shared(tmp_path_factory, build_troubled)


@pytest.fixture(scope="module")
def text(lake, tmp_path_factory):
    return report(lake, tmp_path_factory.mktemp("report"))


@pytest.fixture(scope="module")
def hostile_text(tmp_path_factory):
    return report(shared(tmp_path_factory, build_hostile), tmp_path_factory.mktemp("report"))


def test_each_reason_has_a_colour_of_its_own():
    assert len({colour_of(reason) for reason in ("kept", *reasons())}) == len(reasons()) + 1


def test_the_tables_give_the_lakes_figures(lake, text):
    page = Page(text)
    web, books = page.table("funnel")
    assert (web[0], *web[2:5], books[0], *books[2:5]) == ("web", "52", "43", "82.7%", "books", "32", "30", "93.8%")
    assert "contaminated 3" in web[1] and web[6].startswith("1 (")
    shares = rows(lake, "SELECT source, wanted_share, share FROM mix")
    assert [(row[0], *row[2:4]) for row in page.table("mix")] == [(n, f"{a:.1%}", f"{b:.1%}") for n, a, b in shares]
    assert page.table("overlap") == [["web", "3 (5.8%)"], ["books", "2 (6.2%)"]]
    assert page.table("contamination") == [["quiz", "", "3", "2", "3", "1"]]
    assert "max_chars and max_tokens cut 1 document" in text


def test_an_axis_shows_no_digits_that_its_spacing_hides():
    assert axis_labels([6.71e-05, 0.25, 0.5]) == ["0", "0.25", "0.5"]
    assert axis_labels([0.001, 0.002, 0.003]) == ["0.001", "0.002", "0.003"]


def test_the_histograms_count_every_kept_document_in_its_bin(lake, text):
    charts = Page(text).find("lengths", "figure")
    for source, chart in zip(("web", "books"), charts, strict=True):
        lengths = [n for (n,) in rows(lake, f"SELECT n_tokens FROM kept WHERE source = '{source}'")]
        assert f"{source} median {statistics.median_low(lengths)}, longest {max(lengths)}" in "".join(chart.itertext())
        bins = [list(map(int, re.findall(r"\d+", bar.get("title")))) for bar in chart.findall(".//div[@title]")]
        assert [count for *_, count in bins] == [sum(low <= n <= high for n in lengths) for low, high, _ in bins]
        assert sum(count for *_, count in bins) == len(lengths)


def test_each_reason_has_samples_with_their_evidence(lake, text):
    page = Page(text)
    for reason, names in rows(lake, "SELECT reason, list(source || ':' || ordinal) FROM dropped GROUP BY reason"):
        assert sorted(page.texts(reason, "code")) == sorted(names)
    assert {name.split(":")[0] for name in page.texts("kept", "code")} == {"web", "books"}
    assert "ALTERED120" in page.texts("near_dup", "mark")
    assert QUESTION not in text


def test_the_page_is_self_contained_and_repeatable(lake, text, tmp_path, monkeypatch):
    elements = list(Page(text).root.iter())
    assert {each.get("href") for each in elements} - {None} <= {f"#{each.get('id')}" for each in elements}
    assert not re.search(r"src=|url\(|@import|<script", text) and str(lake.path.parent) not in text
    monkeypatch.chdir(tmp_path)
    assert run_json(lake, "report") == {"ok": True, "error": None, "out": "report.html", "stale": []}
    assert (tmp_path / "report.html").read_text() == text


def test_markup_and_escapes_are_text_in_every_sample(hostile_text):
    page = Page(hostile_text)
    assert not set(hostile_text) & set(CONTROLS) and not re.search("<script|<img", hostile_text)
    for reason in ("kept", "exact_dup", "key_dup", "near_dup"):
        assert SPELT_OUT in page.texts(reason, "blockquote")[0]


def test_many_shards_are_drawn_in_stretches_and_staleness_is_shown(tmp_path):
    sources = {"web": {"rows": documents(250)}}
    lake = build(tmp_path, sources, mix={"shard_tokens": 1, "val_stride": 0})
    write_recipe(tmp_path, sources)
    text = report(lake, tmp_path)
    tips = [box.get("title").split(",")[0] for box in Page(text).find("shards", "i[@title]")]
    assert tips == [*(f"shards {first}–{first + 2}" for first in range(0, 249, 3)), "shard 249"]
    assert "in 250 shards" in text and "the recipe has changed" in text
    assert "No benchmark was scanned for" in text and "No duplicate was dropped" in text


def test_a_lake_without_a_plan_has_a_report_and_no_lake_has_none(tmp_path):
    lake = Lake(tmp_path / "lake")
    assert "there is no lake" in run(lake, "report", "--out", tmp_path / "report.html", code=2)
    lake.stage(write_recipe(tmp_path, {"web": {"rows": documents(5)}}))
    assert Page(report(lake, tmp_path)).texts("shards", "p") == ["There is no plan yet."]


def test_in_a_browser_the_charts_are_to_scale_and_nothing_runs(lake, text, hostile_text, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    assert chromium, "chromium is not on PATH"
    # Without its content policy, so that only the escaping stands between a document and the browser.
    unguarded, policies = re.subn("<meta http-equiv[^>]*>", "", hostile_text)
    assert policies == 1
    for name, content in {"probe": PROBE, "troubled": text, "unguarded": unguarded}.items():
        (tmp_path / f"{name}.html").write_text(content)
    flags = [*CHROMIUM_FLAGS, f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    page = (tmp_path / "probe.html").as_uri()
    dom = subprocess.run([chromium, *flags, page], capture_output=True, text=True, check=True, timeout=120).stdout
    wide, narrow, hostile = json.loads(html.unescape(re.search('<pre id="result">(.*?)</pre>', dom, re.DOTALL)[1]))

    query = (
        "SELECT sum(n_tokens) FILTER (source = 'web') / sum(n_tokens) FROM plan WHERE split = 'train' GROUP BY shard"
    )
    assert wide["shards"] == pytest.approx([share or 1 for (share,) in rows(lake, f"{query} ORDER BY shard")], abs=0.01)
    assert wide["kept"] == pytest.approx([43 / 52, 30 / 32], abs=0.01)
    assert wide["tallest"] == pytest.approx([1, 1], abs=0.01)
    for seen in (wide, narrow, hostile):
        assert (seen["title"], seen["active"], seen["fetched"], seen["overflow"]) == ("lake: mixlake report", 0, 0, 0)
    assert hostile["text"].count(SPELT_OUT) >= 6


def test_unreadable_and_masked_rows_are_explained(tmp_path):
    lines = [json.dumps(row).encode() for row in documents(3)]
    (tmp_path / "web.jsonl").write_bytes(b"\n".join([*lines, b'{"text": "cut \xff sho', b""]))
    (masks := tmp_path / "masks").mkdir()
    (masks / "web.u8").write_bytes(bytes([0, 1, 0]))
    summary = {"criterion": "audit", "k": 13, "sources": {"web": {"dropped_docs": 1, "dropped_tokens": 1}}}
    (masks / "filter.json").write_text(json.dumps(summary))
    lake = build(tmp_path, {"web": {"path": "web.jsonl"}}, {"exclude_dir": masks}, mix={"val_stride": 0})
    page = Page(report(lake, tmp_path))
    assert (page.texts("masked", "code"), page.texts("unreadable", "code")) == (["web:2"], ["web:4"])
    assert "dropped as masked" in run(lake, "why", "web:2")
    assert '{"text": "cut' in run(lake, "why", "web:4")
