"""Extractors, users' edits and language models in a stage: their results, their failures, and the stage's key."""

import importlib.metadata
import json
import shutil
from pathlib import Path

import plain_gates
import pyarrow.parquet as pq
import pytest
from making import build, documents, rows, stage_files

from mixlake import Lake, MixlakeError, UsageError
from mixlake.text.main_text import extractor_version

NO_VAL = {"val_stride": 0}
STORY = "The keeper climbed the stairs each evening, and lit the lamp before the boats came round the headland. " * 4
STORY = STORY.strip()
GERMAN = "Der alte Lehrer öffnete das Fenster und schaute lange auf den stillen Hafen hinunter."
PAGE = f"""<html><head><title>Tab</title><script>var hidden = 1</script></head><body>
<nav><a href="/">Home</a> <a href="/shop">Shop</a></nav><article><p>{STORY}</p></article><footer>Legal</footer>"""


def write_pages(folder, pages):
    (folder / "pages").mkdir()
    for name, html in pages.items():
        (folder / f"pages/{name}.html").write_text(html)


def fates(lake):
    return {
        file.removesuffix(".html"): fate for file, *fate in rows(lake, "SELECT file, reason, detail FROM documents")
    }


@pytest.mark.parametrize("extract", ["resiliparse", "trafilatura"])
@pytest.mark.slow
def test_html_is_extracted_by_default_only_in_the_formats_for_pages(tmp_path, extract):
    write_pages(tmp_path, {"a": PAGE})
    body = "if a <p> b\nthen c"
    headers = f"WARC/1.0\r\nWARC-Type: conversion\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}"
    (tmp_path / "a.wet").write_text(f"{headers}\r\n\r\n{body}\r\n\r\n")
    sources = {
        "unset": {"path": "pages"},
        "chosen": {"path": "pages", "extract": extract},
        "off": {"path": "pages", "extract": False},
        "table": {"rows": [{"text": PAGE}]},
        "asked": {"rows": [{"text": PAGE}], "extract": extract},
        "wet": {"path": "a.wet", "extract": extract},
    }
    found = dict(rows(build(tmp_path, sources, mix=NO_VAL), "SELECT source, text FROM documents"))
    assert found == {"unset": STORY, "chosen": STORY, "off": PAGE, "table": PAGE, "asked": STORY, "wet": body}


@pytest.mark.parametrize("extract", ["resiliparse", "trafilatura"])
@pytest.mark.slow
def test_a_monstrous_page_costs_only_its_row(tmp_path, extract):
    deep = {"deep": "<div>" * 100_000 + "x", "nested": "<div>" * 500 + STORY, "many": "<br>" * 100_001}
    deep["endless"] = "<p " + " ".join(f"a{number}=1" for number in range(30_000))
    write_pages(tmp_path, {**deep, "huge": "x" * (9 << 20), "empty": "<script>1</script>", "sound": PAGE + "<p>."})
    found = fates(build(tmp_path, {"s": {"path": "pages", "extract": extract}}, mix=NO_VAL, dedup={"exact": False}))
    assert found.pop("nested")[0] != "too_large"
    assert found == {
        "deep": ["too_large", "the page is nested over 512 deep"],
        "many": ["too_large", "the page has over 100,000 tags"],
        "endless": ["too_large", "a tag has over 20,000 attributes"],
        "huge": ["too_large", "the page is over 8 MiB"],
        "empty": ["no_text", "the page has no main text"],
        "sound": [None, None],
    }


FRAGILE = """
import os, signal
def extract(html, **options):
    if "raise" in html:
        raise RecursionError
    if "hoard" in html:
        bytearray(2 << 30)
    if html.startswith("SIG"):
        os.kill(os.getpid(), getattr(signal, html))
    return html
"""


def test_a_crash_of_the_parser_costs_its_row_and_a_kill_costs_none(tmp_path, monkeypatch):
    (tmp_path / "trafilatura.py").write_text(FRAGILE)
    monkeypatch.syspath_prepend(tmp_path)
    write_pages(tmp_path, {"a": "one", "b": "SIGSEGV", "c": "raise", "d": "hoard", "e": "two", "f": "SIGKILL"})
    sources = {"s": {"path": "pages", "extract": "trafilatura"}}
    with pytest.raises(MixlakeError, match="run the same command again"):
        build(tmp_path, sources, mix=NO_VAL)
    (tmp_path / "pages/f.html").write_text("three")
    assert fates(build(tmp_path, sources, mix=NO_VAL)) == {
        **{name: [None, None] for name in "aef"},
        "b": ["unreadable", "the HTML parser crashed"],
        "c": ["unreadable", "the HTML parser failed (RecursionError)"],
        "d": ["unreadable", "the HTML parser failed (MemoryError)"],
    }


@pytest.fixture
def installed(monkeypatch):
    """Set a package's version, or None for one that is not installed."""
    real, versions = importlib.metadata.version, {}

    def version(name):
        if versions.get(name, "") is None:
            raise importlib.metadata.PackageNotFoundError(name)
        return versions.get(name) or real(name)

    monkeypatch.setattr(importlib.metadata, "version", version)
    yield lambda **changed: (versions.update(changed), extractor_version.cache_clear())
    extractor_version.cache_clear()


def test_a_new_release_of_a_tool_stales_only_the_sources_that_use_it(tmp_path, installed):
    write_pages(tmp_path, {"a": PAGE})
    sources = {
        "web": {"path": "pages"},
        "plain": {"rows": documents(3)},
        "en": {"rows": documents(3, 1), "language": "en"},
    }

    def written():
        lake = build(tmp_path, sources, mix=NO_VAL)
        return {name: (lake.path / stage_files(lake.path, name)[0].path).stat().st_mtime_ns for name in sources}

    before = written()
    for package, source in (("resiliparse", "web"), ("py3langid", "en")):
        installed(**{package: "99"})
        after = written()
        assert [name for name in sources if after[name] != before[name]] == [source]
        before = after
    installed(trafilatura=None)
    with pytest.raises(UsageError, match=r"pip install .*\[trafilatura\]"):
        build(tmp_path, {"web": {"path": "pages", "extract": "trafilatura"}})


def test_a_users_edit_is_counted_and_runs_again_when_its_file_changes(tmp_path):
    code = "def strip(texts):\n    return [text.replace('HEADER\\n', '') for text in texts]\n"
    (tmp_path / "fixes.py").write_text(code)
    sources = {"s": {"rows": [{"text": "HEADER\nA body."}, {"text": "Another."}, {}], "edit": ["fixes.py:strip"]}}
    lake = build(tmp_path, sources, mix=NO_VAL)
    staged = pq.read_table(lake.path / "stage/s").to_pydict()
    assert staged["text"] == ["A body.", "Another.", None]
    assert staged["edits"] == [json.dumps({"fixes.py:strip": 1}), None, None]
    assert staged["edited_chars"] == [json.dumps({"fixes.py:strip": 7}), None, None]
    (tmp_path / "fixes.py").write_text(code.replace("''", "'Title. '"))
    assert rows(build(tmp_path, sources, mix=NO_VAL), "SELECT text FROM kept WHERE row = 1") == [("Title. A body.",)]


@pytest.mark.slow
def test_a_failing_edit_stops_a_build_only_once_the_budget_needs_its_row(tmp_path):
    (tmp_path / "fixes.py").write_text(
        "def picky(texts):\n    return [{True: text}[text != 'bad'] for text in texts]\n"
        "def few(texts):\n    return texts[:3]\n"
        "def nothing(texts):\n    return [None for text in texts]\n"
    )
    source = {"rows": [*documents(30), {"text": "bad"}, *documents(30, 1)], "edit": ["fixes.py:picky"]}
    assert 0 < len(rows(build(tmp_path, {"s": source | {"tokens": 500}}, mix=NO_VAL), "FROM kept")) < 30
    for function, message in (
        ("picky", r"raised KeyError.*on row 31 of s.jsonl\n(.|\n)*fixes.py\", line 2"),
        ("few", "returned 3 values"),
        ("nothing", "returned None, which is not valid text, on row 1 of"),
    ):
        with pytest.raises(UsageError, match=message) as caught:
            build(tmp_path, {"s": source | {"edit": [f"fixes.py:{function}"]}})
        assert str(caught.value).count("Traceback") == (function == "picky")


def test_the_language_gate_says_what_it_found(tmp_path):
    texts = [
        STORY,
        GERMAN,
        "灯塔看守人每天傍晚爬上楼梯，在渔船绕过海角之前把灯点亮。",
        "12 34",
        "for (i = 0; i < size; i++) total += values[i];",
    ]
    source = {"rows": [{"text": text} for text in texts], "language": ["EN", "zh-CN"]}
    lake = build(tmp_path, {"s": source}, mix=NO_VAL)
    found = rows(lake, "SELECT row, reason, detail FROM dropped ORDER BY row")
    assert [each[:2] for each in found] == [(row, "wrong_language") for row in (2, 4, 5)]
    assert [each[2] for each in found[:2]] == ["de (1.00)", "no language"]
    with pytest.raises(UsageError, match=r'no language "jp"\s+choose from: .* ja,'):
        build(tmp_path, {"s": source | {"language": ["jp"]}})


def test_a_fasttext_language_model_is_known_by_its_bytes(tmp_path):
    import fasttext

    def train(first, second):
        (tmp_path / "train.txt").write_text(f"__label__{first} {STORY}\n__label__{second} {GERMAN}\n" * 50)
        model = fasttext.train_supervised(str(tmp_path / "train.txt"), dim=8, epoch=30, lr=1, thread=1, verbose=0)
        model.save_model(str(tmp_path / "lid.bin"))

    found = [{"text": STORY.replace(", ", ",\n")}, {"text": GERMAN}]
    sources = {"s": {"rows": found, "language": ["de"], "language_model": "lid.bin"}}
    for labels, kept in ((("eng_Latn", "deu_Latn"), 2), (("de", "en"), 1)):
        train(*labels)
        assert rows(build(tmp_path, sources, mix=NO_VAL), "SELECT row FROM kept") == [(kept,)]
    (tmp_path / "lid.bin").write_text("<html>Sign in</html>")
    with pytest.raises(MixlakeError, match="not a fastText classifier"):
        build(tmp_path, sources)


def test_finewebs_recipe_stages_a_crawl(tmp_path):
    def record(number, html):
        body = f"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n{html}".encode()
        headers = f"WARC-Type: response\r\nWARC-Target-URI: http://example.org/{number}\r\n"
        headers += f"Content-Type: application/http; msgtype=response\r\nContent-Length: {len(body)}"
        return f"WARC/1.0\r\n{headers}\r\n\r\n".encode() + body + b"\r\n\r\n"

    article = (
        "The keeper climbed the stairs each evening, and lit the lamp before dark. Boats that came round the headland "
        "steered by it.[1] In winter he was often alone for weeks with his books. A supply ship called when the sea "
        "allowed. Today a machine does all of this work, and visitors may write to keeper@mail.org for a tour."
    )
    texts = [f"{article}</p><p>This site uses cookies, as all do.", GERMAN * 4, STORY]
    pages = [record(number, PAGE.replace(STORY, text)) for number, text in enumerate(texts)]
    (tmp_path / "crawl").mkdir()
    (tmp_path / "crawl/a.warc").write_bytes(b"".join(pages))
    recipe = shutil.copy(Path(__file__).parents[2] / "lake/recipes/fineweb.toml", tmp_path)
    (lake := Lake(tmp_path / "lake")).stage(recipe)
    assert rows(lake, "SELECT reason FROM documents ORDER BY row") == [(None,), ("wrong_language",), ("low_quality",)]
    expected = article.replace("[1]", "").replace("keeper@mail.org", plain_gates.email_stand_in("keeper@mail.org"))
    assert rows(lake, "SELECT text FROM kept") == [(expected,)]
