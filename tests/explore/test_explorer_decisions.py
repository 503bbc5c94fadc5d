"""What the explorer offers, finds and claims must lead to the right decision."""

import html
import re
import shlex
import tomllib

import pytest
from explored_lake import CODES, count_of, element, links, listed, reading, words
from making import documents, open_lake, rows, write_jsonl, write_recipe

from mixlake.cli.main import main
from mixlake.explore import attributes


@pytest.fixture(scope="module")
def shown(filtered):
    with reading(filtered) as reader:
        yield reader


def offered(page):
    [entry] = tomllib.loads(html.unescape(element(page, "toml", "pre")))["filter"]
    return entry["name"], entry["keep"]


def link(page, label):
    return next(address for address, words in links(page) if label in words)


@pytest.mark.parametrize(
    ("address", "name", "keep"),
    [
        ("lang.code", "languages", "lang.code IN ('de', 'fr') AND lang.score > 0.2"),
        ("lang.code?among=de&also=it", "languages", "lang.code IN ('de', 'it') AND lang.score > 0.2"),
        ("lang.score?at=0.1", "languages", "lang.score > 0.1 AND lang.code IN ('de', 'fr')"),
        ("n_tokens?keep=<%3D&at=800", "short_enough", "n_tokens <= 800"),
        ("n_tokens?at=1k", "long_enough", "n_tokens >= 1000"),
        ("ppl?keep=>&at=7", "ppl", "ppl > 7"),
    ],
)
def test_a_filter_is_replaced_only_if_it_is_understood(shown, address, name, keep):
    assert offered(shown.get(f"attributes/{address}")) == (name, keep)


def test_a_filter_that_is_not_understood_is_shown_as_it_is(shown):
    assert "fluent still applies, with NOT (ppl > 5000)" in words(shown.get("attributes/ppl"))
    assert "n_chars / n_tokens >= 0.5 in dense" in words(shown.get("attributes"))


def test_every_value_can_be_chosen(filtered, shown, monkeypatch):
    assert set(re.findall(r'name="among" value="(\w+)"', shown.get("attributes/lang.code"))) == set(CODES)
    monkeypatch.setattr(attributes, "BOXES", 10)
    with reading(filtered) as reader:
        assert "40 rarer or longer ones have no box" in words(reader.get("attributes/lang.code"))


def test_what_would_come_back_must_pass_the_rest_of_the_filters(shown):
    page = shown.get("attributes/lang.code?among=de&among=fr&among=es")
    assert "1at most would come back" in words(page)  # the other Spanish row has too low a score
    [address] = [address for address, _ in links(page) if "regained" in address]
    assert listed(shown.get(address)) == ["web:52"]


@pytest.mark.parametrize(
    ("sought", "ordinals"),
    [
        ("nytimes.com", [1, 2, 5]),
        ("HTTP://NYTimes.com:80/café#top", [1]),
        ("nytimes.com/café", [1]),
        ("https://nytimes.com/CAFÉ", []),
        ("bücher.example", [4]),
        ("doc  one", [1]),
        ("it's true", [5]),
        ("天气很好", [5]),
    ],
)
def test_the_box_finds_names_and_text(filtered, shown, sought, ordinals):
    page = shown.get("find", q=sought)
    assert listed(page) == [f"web:{each}" for each in ordinals]
    assert [row[1] for row in rows(filtered, html.unescape(element(page, "query", "pre")))] == ordinals


def test_figures_can_be_told_apart_and_items_are_rows(filtered, shown):
    labels = re.findall(r"<span>([\d.]+B)</span>", shown.get("attributes/seen"))
    assert len(set(labels)) == 4 and "seen 1700001000" in words(shown.get("documents", attribute="seen"))
    with filtered.snapshot()._hold() as held:
        [quiz] = held.figures().benchmarks
    assert (quiz["entries"], quiz["unprotected"]) == (2, 1)


def test_a_filter_in_force_has_its_field_and_an_error_its_navigation(shown):
    assert '<option value="anneal" selected>' in shown.get("documents", phase="anneal")
    assert listed(shown.get("documents", named="nytimes.com")) == ["web:1", "web:2"]
    for address, status in (("documents?min=much", 400), ("documents/web:999", 404), ("/nowhere", 404)):
        assert shown.get(link(shown.get(address, status), "Attributes"))


def test_an_original_is_offered_only_on_loopback(lake, reader):
    assert "min_chars measures the number of characters. Here it is 10. It must be at least 20." in words(
        reader.get("documents/web:5")
    )
    assert "<del>ann@example.net. </del>" in reader.get(link(reader.get("documents/web:10"), "Show the original"))
    with reading(lake, host="0.0.0.0") as remote:  # nothing listens: the application is called directly
        assert "Show the original" not in remote.get("documents/web:10")
        assert "ann@" not in remote.get("documents/web:10/original", 403)


def test_a_diff_runs_from_the_baseline_whichever_is_being_read(lake, reader):
    before = lake.snapshot("default~1").id
    assert link(reader.get(f"/mix/default@{before}/snapshots"), "Compare") == link(reader.get("snapshots"), "Compare")


@pytest.mark.slow
def test_a_document_is_followed_and_a_diff_names_both_fates(tmp_path):
    first, second, third, *rest = documents(8)
    own = [first, {"text": f"{first['text']} More."}, third, {"text": "Write to ann@example.net today."}, *rest]
    write_jsonl(tmp_path / "web/b.jsonl", own)
    write_jsonl(tmp_path / "web/c.jsonl", [{"text": "This file is about to go."}])
    sources, clean = {"web": {"path": "web", "tokens": 10**6, "file_order": "path"}}, {"max_chars": 100}
    lake = open_lake(tmp_path)
    lake.build(write_recipe(tmp_path, sources, clean=clean, dedup={"near": 0.8}), out=tmp_path / "out")
    with reading(lake) as reader:
        old = lake.snapshot().id
        assert "agree up to the cut" in words(reader.get("documents/web:2"))
        followed = link(reader.get("documents/web:4"), "newer one")
        commands = html.unescape(element(reader.get("attributes/n_tokens"), "command", "pre")).split("&&")

        write_jsonl(tmp_path / "web/a.jsonl", [second, third])
        (tmp_path / "web/c.jsonl").unlink()
        write_recipe(tmp_path, sources, clean=clean | {"edit": ["emails"]}, dedup={"near": 0.8})
        assert [main(shlex.split(each)[1:]) for each in commands] == [0, 0]
        assert "<h1>web:10000000004</h1>" in reader.get(followed)

        page = reader.get("/mix/default/diff", against=old)
        counts = [(each, int(label.lstrip("+−"))) for each, label in links(element(page, "changes", "section"))]
        assert len(counts) == 4 and all(count_of(reader.get(address)) == count for address, count in counts)
        lost = words(listing := reader.get(link(page, "−2")))
        assert len(lake.snapshot(old).sql(html.unescape(element(listing, "query", "pre")), against="default")) == 2
        assert "was kept, now exact_dup" in lost and "was kept, now unread" in lost


def test_the_evidence_calls_no_listed_row_kept_and_pieces_have_their_ends(tmp_path):
    listed_row, erased, long = documents(3)
    long["text"] = "\n\n".join(each["text"] for each in documents(4, seed=5))
    own = [listed_row | {"url": "a"}, listed_row, erased | {"url": "b"}, erased, long]
    lists = [
        {"name": key, "path": write_jsonl(tmp_path / f"{key}.jsonl", [{"key": key}]).name, "erase": key == "b"}
        for key in "ab"
    ]
    lake = open_lake(tmp_path)
    lake.stage(write_recipe(tmp_path, {"web": {"rows": own}}, clean={"max_tokens": 50}, exclude=lists))
    with reading(lake) as reader:
        evidence = words(element(reader.get("documents/web:2"), "evidence", "section"))
        assert "listed: web:1" in evidence and "kept" not in evidence and "kept in" not in reader.get("")
        page = reader.get("documents/web:4")
        assert "<blockquote" not in page and "erased" in page and "Show the original" not in page
        assert "is erased" in reader.get("documents/web:4/original", 404)
        text = element(reader.get("documents/web:5"), "text", "section")
        pieces = lake.snapshot().why("web:5")["documents"][0]["pieces"]
        assert text.count("ends here") == pieces - 1 > 0 and " ".join(long["text"].split()) in words(text)
