"""`erase = true` and lists of domains."""

import shutil

import numpy as np
import plain_gates
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import contents, documents, open_lake, rows, shards_in, tables_of, write_jsonl

from mixlake import verify
from mixlake.catalog import schemas
from mixlake.erasure.survival import SURVIVAL, blanked
from mixlake.errors import DamageError, StaleError, UsageError
from mixlake.inputs.formats import text_files
from mixlake.storage.lake_files import LakeFiles

SECRET = "Zanzibar  keeps the copper ladder behind the quiet harbour window every winter, said Quillfeather."
PAGES = [
    {"text": row["text"], "url": f"https://site{at}.org/", "note": f"n{at}"} for at, row in enumerate(documents(30))
]
LISTED = {"text": SECRET, "url": "https://bad.org/page", "note": "Zanzibar"}
COPY = {"text": SECRET, "url": "https://mirror.org/", "note": "Zanzibar"}
WEB = {"web": {"rows": [*PAGES[:10], LISTED, *PAGES[10:], COPY], "keep_columns": ["note"]}}
ERASING = {"name": "takedown", "path": "takedown.jsonl", "erase": True}
RICH = {
    "attribute": [{"name": "start", "sql": "text[:20]"}],
    "benchmark": [{"name": "quiz", "path": "quiz.jsonl", "columns": ["q"]}],
    "dedup": {"near": 0.8},
}


@pytest.fixture(autouse=True)
def _lists(tmp_path):
    write_jsonl(tmp_path / "takedown.jsonl", [{"key": LISTED["url"]}])
    write_jsonl(tmp_path / "quiz.jsonl", [{"q": "an unrelated question that has more than eight words in it"}])


def holders(folder, words="zanzibar"):
    """The files that hold the words, as bytes or in a table."""
    return [
        path.name
        for path in folder.rglob("*")
        if path.is_file()
        and words
        in (
            str(pq.ParquetFile(path).read().to_pylist()) if path.suffix == ".parquet" else str(path.read_bytes())
        ).lower()
    ]


@pytest.mark.slow
def test_erasing_reaches_every_table_and_ends_as_a_fresh_lake(made, tmp_path):
    made(WEB, {"mix": "other", "out": tmp_path / "other"}, clean={"min_chars": 1, "whitespace": "collapse"})
    lake = made(WEB, {"out": tmp_path / "old"}, **RICH)
    assert len(holders(lake.path)) >= 3
    lake = made(WEB, exclude=[ERASING], **RICH)
    assert holders(lake.path) == [] and "anzibar" not in lake.snapshot("default~1").report()
    query = "SELECT row, hash, key, reason, n_chars, n_tokens, text, tokens, meta, start FROM dropped ORDER BY row"
    assert rows(lake, query) == [
        (row, plain_gates.hash_of(SECRET), each["url"], "excluded", len(SECRET) - 1, 16, None, None, None, None)
        for row, each in ((11, LISTED), (32, COPY))
    ]
    assert lake.status()["exclusions"] == [
        {
            "name": "takedown",
            "erases": True,
            "entries": 1,
            "listed": 1,
            "twins": 1,
            "unmatched": 0,
            "unmatched_entries": [],
        }
    ]
    assert sum("the export" in each and '"takedown"' in each for each in lake.warnings) == 2

    fresh = open_lake(tmp_path / "fresh")
    fresh.build(tmp_path / "recipe.toml", out=tmp_path / "fresh/out")
    assert holders(fresh.path) == [] and rows(fresh, query) == rows(lake, query)
    assert contents(tmp_path / "fresh/out") == contents(tmp_path / "out")

    # What trained on it can be queried, but neither exported nor built again.
    assert lake.sql("SELECT text FROM kept WHERE row = 11", mix="other").to_pylist() == [{"text": None}]
    assert lake.snapshot("other").why("web:11")["documents"][0]["erased"]
    assert lake.snapshot().diff("other")["trained_count"] == 1
    with pytest.raises(StaleError, match='"takedown"'):
        lake.export(out=tmp_path / "again", mix="default~1")
    with pytest.raises(StaleError, match=r'would keep 1 document .* "takedown"'):
        made(WEB, {"mix": "third"}, clean={"min_chars": 2})
    assert holders(lake.path) == []


@pytest.mark.slow
def test_only_a_restore_that_succeeds_brings_rows_back(made, tmp_path):
    lake = made(WEB, {"mix": "old", "out": tmp_path / "old"}, dedup={"near": 0.9})
    made(WEB, **RICH)
    before, shards = lake.sql("FROM documents ORDER BY ordinal"), contents(tmp_path / "out")
    made(WEB, exclude=[ERASING], **RICH)
    write_jsonl(tmp_path / "takedown.jsonl", [{"key": "https://other.org/"}])
    for attempt in (lake.plan, lambda: made(WEB, exclude=[ERASING], **RICH), lambda: made(WEB, **RICH)):
        with pytest.raises(StaleError, match=r'(?s)would keep 1 document .* "takedown".*--restore'):
            attempt()
    with pytest.raises(StaleError, match="--overwrite"):
        made(WEB, {"restore": True, "overwrite": False}, **RICH)
    assert holders(lake.path) == []

    made(WEB, {"restore": True}, **RICH)
    assert lake.sql("FROM documents ORDER BY ordinal") == before and contents(tmp_path / "out") == shards
    assert lake.sql("SELECT text FROM kept WHERE row = 11", mix="old")["text"].to_pylist() == [None]
    with pytest.raises(StaleError, match="still erased"):
        lake.plan(mix="old")


def test_a_restore_that_leaves_the_export_as_it_is_needs_no_overwrite(made, tmp_path):
    made(WEB, exclude=[ERASING])
    before = shards_in(tmp_path / "out")
    made(WEB, {"restore": True, "overwrite": False}, exclude=[ERASING | {"erase": False}])
    assert shards_in(tmp_path / "out") == before and holders(tmp_path / "lake")


def test_a_restore_spares_what_another_mix_lists(made, tmp_path):
    made(WEB, {"mix": "careful", "out": tmp_path / "careful"}, exclude=[ERASING])
    with pytest.raises(StaleError, match="would keep"):
        made(WEB, {"restore": True})
    assert holders(tmp_path / "lake") == []


def test_a_restore_when_another_mix_has_lost_its_copy_of_a_list(made, tmp_path):
    lake = made(WEB, careful := {"mix": "careful", "out": tmp_path / "careful"}, exclude=[ERASING])
    next(lake.path.glob("verdicts/prints-*")).unlink()
    with pytest.raises(StaleError, match="would keep"):
        made(WEB, {"restore": True})
    next(lake.path.glob("verdicts/entries-*")).unlink()
    with pytest.raises(DamageError, match="build --mix careful"):
        made(WEB, {"restore": True})
    made(WEB, careful, exclude=[ERASING])
    with pytest.raises(StaleError, match="would keep"):
        made(WEB, {"restore": True})
    assert holders(lake.path) == []


def test_a_restore_gets_past_rot_in_another_mixs_prints_that_only_reading_shows(made, tmp_path):
    lake = made(WEB, {"mix": "careful", "out": tmp_path / "careful"}, exclude=[ERASING])
    files, prints = LakeFiles(lake.path), tables_of(lake.path).snapshot.exclusions["takedown"].prints
    files.local(prints).write_bytes(b"rot")
    files.trust(prints)
    files.digests.save()
    with pytest.raises(StaleError, match="would keep"):
        made(WEB, {"restore": True})
    files.local(prints).unlink()
    assert holders(lake.path) == []


def test_tombstones_outlive_a_dropped_mix_and_the_loss_of_one_copy(made, tmp_path):
    lake = made(WEB, {"mix": "gone"}, exclude=[ERASING])
    lake.gc(drop="gone")
    for folder in ("catalog", "verdicts"):
        [copy] = (lake.path / folder).glob("tombstones-*")
        copy.write_bytes(b"rot")
        with pytest.raises(StaleError, match="would keep"):
            made(WEB)
    for copy in lake.path.glob("*/tombstones-*"):
        copy.unlink()
    with pytest.raises(DamageError, match=r"(?s)both copies.*--restore"):
        made(WEB, exclude=[ERASING])
    made(WEB, {"restore": True}, exclude=[ERASING])
    assert holders(lake.path) == [] and verify(lake.path).faults == []


@pytest.mark.slow
def test_a_hash_erases_the_same_row_under_other_settings_and_its_evidence(made, tmp_path):
    write_jsonl(tmp_path / "quiz.jsonl", [{"q": SECRET.removeprefix("Zanzibar")}])
    shouting = {"web": WEB["web"] | {"text_sql": "upper(text)"}}
    lake = made(shouting, {"mix": "upper", "out": tmp_path / "upper"}, **RICH)
    assert rows(lake, "SELECT count(evidence) FROM contamination") == [(2,)]
    write_jsonl(tmp_path / "takedown.jsonl", [{"hash": plain_gates.hash_of(SECRET)}])
    made(WEB, exclude=[ERASING], **RICH)
    assert holders(lake.path) == []
    assert lake.sql("SELECT evidence FROM contamination", mix="upper")["evidence"].to_pylist() == [None, None]
    assert "erased" in lake.snapshot("upper").report()
    # A stage that is made later never has them, though the list cannot know their hashes there.
    with pytest.raises(StaleError, match="takedown"):
        made({"web": WEB["web"] | {"text_sql": "text || '!'"}}, {"mix": "later"})
    assert holders(lake.path) == []


@pytest.mark.slow
def test_gated_rows_and_rows_read_ahead_are_erased_and_so_is_an_earlier_copy(made, tmp_path):
    found = [{"text": "Zanzibar", "url": LISTED["url"]}, *PAGES, LISTED]
    lake = made({"web": {"rows": found, "tokens": 200, "min_chars": 20}}, exclude=[ERASING])
    assert holders(lake.path) == [] and rows(lake, "SELECT reason FROM dropped") == [("too_short",)]
    shutil.rmtree(lake.path)
    lake = made({"web": {"rows": [COPY, COPY | {"url": "https://third.org/"}, LISTED, *PAGES]}}, exclude=[ERASING])
    query = "SELECT reason, text FROM documents WHERE row < 4 ORDER BY row"
    assert rows(lake, query) == [("excluded", None)] * 3 and holders(lake.path) == []


def test_a_reader_that_holds_the_old_files_is_named(made, tmp_path):
    lake = made(WEB)
    with lake.snapshot().stream("FROM kept"):
        assert any("an open reader still holds parts/web/" in each for each in made(WEB, exclude=[ERASING]).warnings)
    lake.gc()
    assert holders(lake.path) == []


def test_erase_needs_a_list(made):
    with pytest.raises(UsageError, match="erase with where"):
        made(exclude=[{"name": "x", "where": "row = 1", "erase": True}])


def test_a_listed_hash_matches_the_text_before_edits(made, tmp_path):
    text = "Write to someone@company.com about the copper ladder."
    write_jsonl(tmp_path / "takedown.jsonl", [{"hash": plain_gates.hash_of(text)}])
    lake = made({"web": {"rows": [{"text": text}, *PAGES], "edit": ["emails"]}}, exclude=[ERASING | {"erase": False}])
    assert rows(lake, "SELECT row, reason, edits FROM dropped") == [(1, "excluded", '{"emails": 1}')]
    assert not any("match nothing" in each for each in lake.warnings)
    assert [(each["edit"], each["documents"]) for each in lake.status()["edits"]] == [("emails", 1)]
    assert lake.snapshot().why("web:1")["documents"][0]["edits"] == {"emails": 1}
    assert all(f'id="{section}"' in lake.snapshot().report() for section in ("edits", "domains"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.slow
def test_domains_match_a_host_and_its_subdomains(made, tmp_path, encoding):
    lines = [
        "# spam",
        "Spam.COM  # and more",
        "",
        "*.ads.net",
        "0.0.0.0 tracker.io",
        "https://front.org/",
        "bücher.de",
        "10.0.0.1",
    ]
    (tmp_path / "blocked.txt").write_bytes("\r\n".join(lines).encode(encoding))
    blocked = [
        "https://spam.com",
        "HTTP://me:pw@WWW.a.spam.com.:80/x",
        "https://ads.net/?q",
        "http://tracker.io#x",
        "https://front.org/a",
    ]
    blocked += ["https://bücher.de/", "https://www.xn--bcher-kva.de/", "http://10.0.0.1/"]
    free = [
        "https://notspam.com/",
        "https://spam.com.au/",
        "https://ok.org/spam.com",
        "https://spam.com@ok.org/",
        "spam.com",
        "https://ok.org?@spam.com",
    ]
    found = [row | {"url": url} for row, url in zip(documents(20), blocked + free, strict=False)]
    found.append(found[0] | {"url": "https://original.org/"})
    lake = made({"web": {"rows": found}}, exclude=[{"name": "spam", "domains": "blocked.txt"}])
    assert rows(lake, "SELECT key, reason, detail FROM dropped ORDER BY row") == [
        (url, "excluded", "spam") for url in blocked
    ]


def test_a_domain_list_erases_and_refuses_what_is_no_domain(made, tmp_path):
    (tmp_path / "blocked.txt").write_text("bad.org\n")
    lake = made(WEB, exclude=[{"name": "bad", "domains": "blocked.txt", "erase": True}])
    assert holders(lake.path) == [] and rows(lake, "SELECT row FROM dropped ORDER BY row") == [(11,), (32,)]
    (tmp_path / "blocked.txt").write_text("bad.org\nhttps://wiki.org/one/page\n")
    assert "has changed" in lake.status()["stale"][0]
    with pytest.raises(UsageError, match=r"line 2 of blocked.txt is no domain"):
        lake.plan()


def test_a_list_of_domains_may_be_larger_than_a_row(made, tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_ROW_BYTES", 5000)
    (tmp_path / "blocked.txt").write_text("".join(f"site{at}.org\r\n" for at in range(29, 2000)))
    lake = made({"web": {"rows": PAGES}}, exclude=[{"name": "spam", "domains": "blocked.txt"}])
    assert rows(lake, "SELECT key FROM dropped") == [("https://site29.org/",)]


def test_a_listed_row_that_a_gate_drops_still_bars_later_copies(made):
    sources = {"strict": {"rows": [LISTED, COPY], "min_chars": 500}, "web": {"rows": [*PAGES, COPY]}}
    lake = made(sources, exclude=[ERASING | {"erase": False}])
    assert rows(lake, "SELECT reason FROM dropped ORDER BY source, row") == [*[("too_short",)] * 2, ("excluded",)]
    lake = made({"web": {"rows": [LISTED, COPY, *PAGES], "where": "url NOT LIKE '%bad%'"}}, exclude=[ERASING])
    assert rows(lake, "SELECT reason FROM dropped ORDER BY row") == [("filtered",), ("excluded",)]
    assert holders(lake.path) == []


@pytest.mark.slow
def test_a_pool_is_not_left_with_an_erased_value_as_its_name(made, tmp_path):
    pooled = {"attribute": [{"name": "start", "sql": "text[:8]"}], "pool": [{"name": "all", "by": "start"}]}
    lake = made(WEB, {"mix": "old", "out": tmp_path / "old"}, **pooled)
    query = "SELECT pool, train_tokens FROM pools ORDER BY ALL"
    before = lake.sql(query).to_pylist()
    made(WEB, exclude=[ERASING], **pooled)
    assert holders(lake.path) == []
    hidden = [each | {"pool": each["pool"].replace("Zanzibar", "(erased 1)")} for each in before]
    assert lake.sql(query, mix="old").to_pylist() == sorted(hidden, key=lambda each: each["pool"]) != before
    assert lake.sql("SELECT pool FROM plan WHERE ordinal = 11", mix="old")["pool"].to_pylist() == ["all/(erased 1)"]
    made(WEB, {"restore": True}, **pooled)
    assert made(WEB, {"mix": "old", "out": tmp_path / "old"}, **pooled).sql(query).to_pylist() == before


def test_a_list_of_one_entry_without_its_header_is_refused(made, tmp_path):
    listed = [ERASING | {"path": "takedown.csv", "key": "url"}]
    (tmp_path / "takedown.csv").write_text(LISTED["url"] + "\n")
    with pytest.raises(UsageError, match=r'no column "url" in takedown.csv.* https://bad.org/page'):
        made(WEB, exclude=listed)
    (tmp_path / "takedown.csv").write_text("date;URL\n")
    assert 'exclude "takedown" has no entries' in made(WEB, exclude=listed).warnings


def test_a_dry_run_names_the_entries_that_match_nothing(made, tmp_path):
    lake = made(WEB, exclude=[ERASING])
    write_jsonl(tmp_path / "takedown.jsonl", [{"key": LISTED["url"]}, {"key": "http://site1.org/x"}])
    assert lake.plan(dry_run=True)["changes"] == []
    assert 'exclude "takedown": 1 of its 2 entries match nothing: http://site1.org/x' in lake.warnings


def test_a_split_document_is_erased_and_the_rest_exports(made, tmp_path):
    web = {"web": WEB["web"] | {"max_tokens": 7}}
    made(web, {"out": tmp_path / "excluded", "mix": "excluded"}, exclude=[ERASING | {"erase": False}])
    lake = made(web, exclude=[ERASING])
    assert shards_in(tmp_path / "out") == shards_in(tmp_path / "excluded") and holders(lake.path) == []
    assert lake.export("jsonl", tmp_path / "text")["n_shards"] == 1


def test_a_damaged_file_that_may_hold_the_text_is_deleted(made, tmp_path):
    lake = made(WEB, {"mix": "old", "out": tmp_path / "old"}, **RICH)
    [part] = (lake.path / "parts/web").iterdir()
    part.write_bytes(part.read_bytes().replace(b"parquet-cpp", b"parquet-cxx"))
    lake = made({"web": WEB["web"] | {"max_tokens": 99}}, exclude=[ERASING])
    assert holders(lake.path) == [] and any(f"deleted parts/web/{part.name}" in each for each in lake.warnings)
    with pytest.raises(DamageError, match="that snapshot's own recipe"):
        lake.sql("FROM kept", mix=tmp_path / "old")


def test_verify_looks_in_the_default_lake(made, tmp_path, monkeypatch):
    made(WEB, {"out": tmp_path / "old"})
    monkeypatch.chdir(tmp_path)
    assert verify("old").ok
    made(WEB, exclude=[ERASING])
    [fault] = verify("old").faults
    assert 'the list "takedown" has had erased' in fault["problem"] and verify("out").ok


def test_every_column_of_every_table_says_what_survives():
    tables = {name: each for name, each in vars(schemas).items() if isinstance(each, pa.Schema)}
    tables["STAGE"] = schemas.stage_schema(extra_columns=schemas.EXTRA_COLUMNS)
    assert tables.keys() == SURVIVAL.keys()
    for name, (kept, erased) in SURVIVAL.items():
        assert erased is None or sorted([*kept, *erased]) == sorted(tables[name].names), name


def test_a_column_that_says_nothing_is_erased():
    rows = pa.record_batch({"ordinal": [1, 2], "summary": ["secret", "public"]})
    assert blanked(rows, np.array([True, False]), "STAGE").to_pydict() == {
        "ordinal": [1, 2],
        "summary": [None, "public"],
    }
