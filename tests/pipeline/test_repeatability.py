"""The same recipe gives the same bytes, and nothing is read or tokenised twice."""

import gzip
import json
import os
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from crawls import write_crawl
from making import LENIENT, build, contents, documents, prose, rows, stamps, write_jsonl, write_recipe
from running import mixlake

from mixlake import Lake, StaleError

MIX = {"shard_tokens": 20_000, "val_stride": 10}


@pytest.mark.slow
def test_any_number_of_workers_gives_the_same_bytes(tmp_path):
    """Large enough for worker processes, and for each file to be cut into several pieces."""
    found = documents(3000, words=(300, 900))
    write_jsonl(tmp_path / "plain.jsonl", found[:1800])
    (tmp_path / "packed.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, found[1000:2600])).encode(), 1))
    pq.write_table(pa.Table.from_pylist(found[2000:]), tmp_path / "rows.parquet", row_group_size=100)
    sources = {
        "a": {"path": "plain.jsonl", "tokens": "900k"},
        "b": {"path": "packed.jsonl.gz"},
        "c": {"path": "rows.parquet"},
    }
    recipe = write_recipe(tmp_path, sources, mix={"shard_tokens": 300_000}, dedup={"near": 0.8})
    for workers in (1, 2, 5):
        lake, out = tmp_path / f"lake{workers}", tmp_path / f"out{workers}"
        mixlake("build", recipe, "--workers", workers, "--memory", "4GB", "--lake", lake, "--out", out)
    assert contents(tmp_path / "out1") == contents(tmp_path / "out2") == contents(tmp_path / "out5")
    assert len(contents(tmp_path / "out1")) > 5
    assert len(list((tmp_path / "lake5/stage/b").iterdir())) > 1


def test_a_crawl_gives_the_same_bytes_through_one_reader_and_through_the_workers(tmp_path):
    recipe = write_crawl(tmp_path, padding=10_000, tokens=9000)
    for workers in (1, 4):
        lake = Lake(tmp_path / f"lake{workers}", workers=workers, memory="4GB")
        lake.build(recipe, out=tmp_path / f"out{workers}")
    assert contents(tmp_path / "out1") == contents(tmp_path / "out4")
    assert rows(lake, "SELECT DISTINCT reason FROM dropped") == [("wrong_language",)]
    assert rows(lake, "SELECT bool_or(text LIKE '%mail.test%' OR text LIKE '%cookie%') FROM kept") == [(False,)]


def test_a_second_build_touches_nothing(tmp_path):
    lake = build(tmp_path, {"a": {"rows": documents(300), "tokens": 9000}, "b": {"rows": documents(200, 1)}}, mix=MIX)
    before = stamps(tmp_path)
    events = []
    Lake(lake.path, progress=events.append).build(out=tmp_path / "out")
    assert stamps(tmp_path) == before
    assert not [event for event in events if event.unit]


def test_a_larger_budget_reads_only_new_rows(tmp_path):
    found = documents(2500, words=(300, 700))
    write_jsonl(tmp_path / "a.jsonl", found)
    build(tmp_path, {"a": {"path": "a.jsonl", "tokens": "50k"}}, mix=MIX)
    first = stamps(tmp_path / "lake/stage")
    lake = build(tmp_path, {"a": {"path": "a.jsonl", "tokens": "600k"}}, mix=MIX)
    second = stamps(tmp_path / "lake/stage")
    assert first.items() < second.items()
    staged = [row for path in second for row in pq.ParquetFile(path).read(["row"])["row"].to_pylist()]
    assert sorted(staged) == list(range(1, len(staged) + 1))
    assert rows(lake, "SELECT count(*) FROM documents")[0][0] <= len(staged) < len(found)
    build(tmp_path / "fresh", {"a": {"rows": found, "tokens": "600k"}}, mix=MIX)
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh/out")


def test_a_new_last_file_and_a_touched_one_stage_only_the_new(tmp_path):
    write_jsonl(tmp_path / "data/1.jsonl", documents(50))
    build(tmp_path, {"a": {"path": "data"}})
    before = stamps(tmp_path / "lake/stage")
    os.utime(tmp_path / "data/1.jsonl")
    write_jsonl(tmp_path / "data/2.jsonl", documents(30, 1))
    assert Lake(tmp_path / "lake").status()["stale"] == ['the files of source "a" have changed']
    lake = build(tmp_path, {"a": {"path": "data"}})
    assert before.items() < stamps(tmp_path / "lake/stage").items()
    assert rows(lake, "SELECT file, count(*), min(ordinal) FROM documents GROUP BY 1 ORDER BY 1") == [
        ("1.jsonl", 50, 1),
        ("2.jsonl", 30, 10**10 + 1),
    ]


def test_an_edit_that_keeps_size_and_time_is_still_seen(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": "the old text"}])
    build(tmp_path, {"a": {"path": "a.jsonl"}}, mix={"val_stride": 0})
    then = path.stat()
    write_jsonl(path, [{"text": "the new text"}])
    os.utime(path, ns=(then.st_atime_ns, then.st_mtime_ns))
    lake = build(tmp_path, {"a": {"path": "a.jsonl"}}, mix={"val_stride": 0})
    assert rows(lake, "SELECT text FROM kept") == [("the new text",)]


def test_later_settings_need_no_source(tmp_path):
    write_jsonl(tmp_path / "quiz.jsonl", [{"q": prose(random.Random(9), 15)}])
    lake = build(tmp_path, {"a": {"rows": documents(80)}, "b": {"rows": documents(80, 1)}})
    before = stamps(tmp_path / "lake/stage")
    for name in "ab":
        (tmp_path / f"{name}.jsonl").unlink()
    write_recipe(
        tmp_path,
        {"b": {"path": "b.jsonl", "weight": 1}, "a": {"path": "a.jsonl", "weight": 2}},
        dedup={"near": 0.9, "keys": "global"},
        benchmark=[{"name": "quiz", "path": "quiz.jsonl", "columns": ["q"]}],
        exclude=[{"name": "first", "where": "row = 1"}],
    )
    assert lake.plan()["stale"] == []
    assert lake.export("flat", tmp_path / "flat")["stage"]["a"]["dropped"] == {"excluded": 1}
    assert stamps(tmp_path / "lake/stage") == before


@pytest.mark.parametrize("change", [{"min_chars": 2}, {"sample": 0.9}, {"key": False}, {"keep_columns": ["text"]}])
@pytest.mark.slow
def test_a_shaping_setting_restages_its_source_alone(tmp_path, change):
    sources = {"a": {"rows": documents(20)}, "b": {"rows": documents(20, 1)}}
    lake = build(tmp_path, sources)
    before = stamps(tmp_path / "lake/stage")
    write_recipe(tmp_path, {"a": {"path": "a.jsonl"}, "b": {"path": "b.jsonl", **change}})
    with pytest.raises(StaleError, match='"b" was staged with other settings'):
        lake.plan()
    lake.stage()
    assert {path.parent.name for path, _ in stamps(tmp_path / "lake/stage").items() - before.items()} == {"b"}


def test_text_that_differs_only_in_whitespace_is_another_plan(tmp_path):
    sources = {"a": {"rows": [{"text": "one\ntwo"}]}}
    lake = build(tmp_path, sources, mix={"val_stride": 0})
    write_recipe(tmp_path, sources, mix={"val_stride": 0}, clean=LENIENT | {"whitespace": "collapse"})
    lake.stage()
    with pytest.raises(StaleError, match="another plan"):
        lake.build(out=tmp_path / "out")


def test_gc_removes_only_sources_that_left_the_recipe(tmp_path):
    lake = build(
        tmp_path, {"a": {"rows": documents(20)}, "b": {"rows": documents(20, 1)}, "c": {"rows": documents(20, 2)}}
    )
    (tmp_path / "lake/stage/a/notes.txt").write_text("mine")
    build(tmp_path, {"a": {"path": "a.jsonl"}, "c": {"path": "c.jsonl"}}, options={"only": "c"})
    assert sorted(path.name for path in (tmp_path / "lake/parts").iterdir()) == ["a", "b", "c"]
    assert lake.gc()["removed"] == ["b"]
    assert sorted(path.name for path in (tmp_path / "lake/parts").iterdir()) == ["a", "c"]
    assert (tmp_path / "lake/stage/a/notes.txt").read_text() == "mine"
    assert lake.status()["stale"] == []
