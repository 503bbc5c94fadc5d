"""What has been staged or scored is known by its content, wherever it then stands and whatever it is called."""

import gzip
import json
import random
import shutil
import zipfile

import pytest
from making import build, contents, documents, open_lake, rows, stage_files, write_jsonl
from running import mixlake

from mixlake import Lake, verify

SCORER = """
def size(texts, *more):
    with open(__file__ + ".log", "a") as log:
        log.writelines(text + "\\n" for text in texts)
    return [len(text) for text in texts]
"""
SCORED = {
    "attribute": [
        {"name": "size", "python": "scorer.py:size", "columns": ["text"]},
        {"name": "more", "python": "scorer.py:size", "columns": ["text", "n_chars", "size"]},
    ]
}


def assert_as_fresh(folder):
    fresh = Lake(folder / "fresh/lake", progress=lambda _: None)
    fresh.build(folder / "recipe.toml", out=folder / "fresh/out")
    assert contents(folder / "fresh/out") == contents(folder / "out")
    assert fresh.sql(query := "FROM documents ORDER BY source, ordinal") == open_lake(folder).sql(query)
    assert verify(folder / "lake").faults == []
    shutil.rmtree(folder / "fresh")


@pytest.mark.parametrize("change", ["insert", "rename", "move", "source"])
@pytest.mark.slow
def test_nothing_that_was_there_is_tokenised_or_scored_again(tmp_path, tokenised, change):
    (tmp_path / "scorer.py").write_text(SCORER)
    for name in "bcd":
        write_jsonl(tmp_path / f"data/{name}.jsonl", documents(30, name))
    sources, new = {"web": {"path": "data"}}, []
    build(tmp_path, sources, **SCORED)
    if change == "insert":
        write_jsonl(tmp_path / "data/a.jsonl", new := documents(5, "a"))
    elif change == "rename":
        (tmp_path / "data/b.jsonl").rename(tmp_path / "data/z.jsonl")
    elif change == "move":
        sources = {"web": {"path": (tmp_path / "data").rename(tmp_path / "moved").as_uri()}}
    else:
        sources = {"crawl": sources["web"]}
    tokenised.clear()
    (log := tmp_path / "scorer.py.log").write_text("")
    lake = build(tmp_path, sources, **SCORED)
    texts = [row["text"] for row in new]
    assert [each for each in tokenised if "<|" not in each] == texts and log.read_text().splitlines() == texts * 2
    assert sum(each["documents"] for each in lake.snapshot().diff("default~1")["changes"]) == len(new)
    assert_as_fresh(tmp_path)


@pytest.mark.slow
def test_a_function_sees_no_text_twice_under_other_settings(tmp_path):
    (tmp_path / "scorer.py").write_text(SCORER)
    build(tmp_path, {"web": {"rows": documents(30)}}, **SCORED)
    (log := tmp_path / "scorer.py.log").write_text("")
    build(tmp_path, {"web": {"rows": [*documents(2, 7), *documents(30)], "max_tokens": 40}}, **SCORED)
    assert log.read_text().splitlines() == [row["text"] for row in documents(2, 7)] * 2
    assert_as_fresh(tmp_path)


@pytest.mark.parametrize("keys", [{}, {"separator": "\n---\n"}, {"where": "file_path NOT LIKE 'z%'"}], ids=str)
def test_a_renamed_text_file_has_its_new_name_in_its_keys(tmp_path, keys):
    (tmp_path / "books").mkdir()
    for name, row in zip("abc", documents(3), strict=True):
        (tmp_path / f"books/{name}.txt").write_text(row["text"] + "\n---\n" + row["text"][::-1])
    build(tmp_path, sources := {"books": {"path": "books", **keys}})
    (tmp_path / "books/a.txt").rename(tmp_path / "books/z.txt")
    build(tmp_path, sources)
    assert_as_fresh(tmp_path)


def test_a_renamed_archive_a_salvaged_file_and_a_partition_give_a_fresh_lakes_rows(tmp_path):
    (tmp_path / "zips").mkdir()
    with zipfile.ZipFile(tmp_path / "zips/a.zip", "w") as archive:
        archive.writestr("one.txt", documents(1)[0]["text"])
    lines = "".join(json.dumps(row) + "\n" for row in documents(20, 1)).encode()
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut/a.jsonl.gz").write_bytes(gzip.compress(lines)[:-200])
    write_jsonl(tmp_path / "parts/lang=en/a.jsonl", documents(5, 2))
    sources = {
        "zips": {"path": "zips"},
        "cut": {"path": "cut", "damaged_files": "salvage"},
        "parts": {"path": "parts", "keep_columns": ["lang"]},
    }
    build(tmp_path, sources)
    for old, new in (("zips/a.zip", "b.zip"), ("cut/a.jsonl.gz", "b.jsonl.gz"), ("parts/lang=en", "lang=de")):
        (tmp_path / old).rename((tmp_path / old).with_name(new))
    assert rows(build(tmp_path, sources), "SELECT DISTINCT meta FROM kept WHERE source = 'parts'") == [
        ('{"lang": "de"}',)
    ]
    assert_as_fresh(tmp_path)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
@pytest.mark.slow
def test_a_lost_stage_file_costs_only_its_own_rows(tmp_path, small_units, tokenised, name):
    lines = "".join(json.dumps(row) + "\n" for row in documents(600)).encode()
    (tmp_path / name).write_bytes(gzip.compress(lines) if name.endswith(".gz") else lines)
    build(tmp_path, {"web": {"path": name}}, {"mix": "other", "out": tmp_path / "other"})
    *_, lost, _ = parts = stage_files(tmp_path / "lake", "web")
    (tmp_path / "lake" / lost.path).unlink()
    tokenised.clear()
    build(tmp_path, {"web": {"path": name}}, mix={"seed": 1})
    assert len(parts) > 2 and sum("<|" not in each for each in tokenised) == lost.rows
    assert_as_fresh(tmp_path)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_any_change_to_the_files_gives_a_fresh_lakes_rows(tmp_path, small_units, seed):
    rng, contents_of = random.Random(seed), [documents(count, count) for count in (1, 2, 5, 40, 300)]
    for _ in range(6):
        shutil.rmtree(tmp_path / "data", ignore_errors=True)
        for name in rng.sample("abcdefg", rng.randint(2, 5)):
            write_jsonl(tmp_path / f"data/{name}.jsonl", rng.choice(contents_of))
        keys = rng.choice([{}, {}, {"tokens": 3000}, {"file_order": "shuffled"}])
        build(tmp_path, {rng.choice("vw"): {"path": "data", **keys}}, dedup={"exact": False})
        assert_as_fresh(tmp_path)


def test_a_dry_run_says_what_a_build_would_do_and_changes_nothing(tmp_path, tokenised):
    write_jsonl(tmp_path / "data/b.jsonl", documents(30))
    sources, tables = (
        {"web": {"path": "data"}, "books": {"rows": documents(7, 1)}},
        {"attribute": [{"name": "q", "use": "quality"}]},
    )
    lake = build(tmp_path, sources, **tables)
    size = write_jsonl(tmp_path / "data/a.jsonl", documents(5, 2)).stat().st_size
    before = contents(lake.path)
    tokenised.clear()
    assert lake.build(dry_run=True) == {
        "name": "default",
        "stale": ['the files of source "web" have changed, from b.jsonl on'],
        "sources": [
            {
                "source": "web",
                "files": 2,
                "reused_rows": 0,
                "copied_rows": 30,
                "files_to_read": 1,
                "bytes_to_read": size,
            },
            {"source": "books", "files": 1, "reused_rows": 7, "copied_rows": 0, "files_to_read": 0, "bytes_to_read": 0},
        ],
        "attributes": [{"attribute": "q", "reused_rows": 37, "rows_to_score": 0}],
    }
    assert "1 of 2 files" in mixlake("build", "--dry-run", "--lake", lake.path).stdout
    assert contents(lake.path) == before and not tokenised


def test_a_file_url_is_its_path(tmp_path):
    write_jsonl(tmp_path / "my data/a.jsonl", documents(30))
    lake = build(tmp_path, {"web": {"path": "my data"}}, mix={"val_stride": 5})
    lake.export("jsonl", tmp_path / "my data/export")
    expected = lake.sql("FROM documents")
    assert build(tmp_path, {"web": {"path": (tmp_path / "my data").as_uri()}}).sql("FROM documents") == expected
