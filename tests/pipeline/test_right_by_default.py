"""What a recipe does with no key set, and what it refuses rather than get wrong."""

import decimal
import io
import json
import os
import random
import resource
import shutil
import tarfile
import tomllib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import (
    build,
    contents,
    documents,
    open_lake,
    prose,
    rows,
    write_jsonl,
    write_recipe,
    write_tokenizer,
    write_toml,
)
from running import mixlake

from mixlake import ContaminationError, Recipe, ShardReader, SourceError, StaleError, UsageError, verify

NO_VALIDATION = {"val_stride": 0}


def source_of(keys=(), **tables):
    return Recipe.from_dict({"source": [{"name": "a", "path": "a", **dict(keys)}], **tables}).sources[0]


def test_a_bare_recipe_cuts_nothing_and_drops_only_empty_rows_and_copies(tmp_path):
    book, page = prose(random.Random(1), 40_000), "https://example.org/one-page"
    found = [{"text": text, "url": page} for text in (book, "a", "Another passage.", "", " ", "a")]
    lake = build(tmp_path, {"a": {"rows": found}}, clean={}, mix=NO_VALIDATION)
    reasons = [None, None, None, "too_short", "too_short", "exact_dup"]
    assert rows(lake, "SELECT reason FROM documents ORDER BY row") == [(each,) for each in reasons]
    [(text, tokens, truncated)] = rows(lake, "SELECT text, n_tokens, truncated FROM kept WHERE row = 1")
    assert (text, truncated) == (book, False)
    assert rows(lake, "SELECT count(*), sum(n_tokens) FROM plan WHERE ordinal = 1") == [(3, tokens)]


@pytest.mark.parametrize(
    ("keys", "clean", "long"),
    [
        ({}, {}, "split"),
        ({"max_tokens": 9}, {}, "split"),
        ({"max_chars": 0}, {}, "split"),
        ({"max_chars": 9}, {}, "cut"),
        ({}, {"max_chars": 9}, "cut"),
        ({"max_chars": 9}, {"long": "split"}, "split"),
    ],
)
def test_max_chars_without_long_asks_for_a_cut(keys, clean, long):
    assert source_of(keys, clean=clean).clean.long == long


def test_a_budget_draws_from_shuffled_files(tmp_path):
    for number in range(12):
        write_jsonl(tmp_path / f"data/{number:02}.jsonl", documents(3, number))

    def first(**keys):
        lake = build(tmp_path, {"a": {"path": "data", **keys}}, mix=NO_VALIDATION)
        return rows(lake, "SELECT file FROM documents ORDER BY ordinal LIMIT 1")[0][0]

    assert first(tokens=10) == first(tokens=10, file_order="shuffled") != "00.jsonl"
    assert first(tokens=10, file_order="path") == "00.jsonl"
    shown = json.loads((tmp_path / "out/manifest.json").read_text())["recipe"]["source"][0]
    assert shown["file_order"] == "path", "the manifest's recipe must mean the same when it is read again"


def test_a_url_drops_rows_only_where_the_key_is_named(tmp_path):
    def page(seed):
        return [row | {"url": "https://example.org/"} for row in documents(2, seed)]

    sources = {"a": {"rows": page(1)}, "b": {"rows": page(2), "key": "url"}, "c": {"rows": page(3), "key": "url"}}
    lake = build(tmp_path, sources, mix=NO_VALIDATION)
    assert rows(lake, "SELECT source, row FROM kept ORDER BY ALL") == [("a", 1), ("a", 2), ("b", 1)]


def test_a_row_with_no_score_fails_min_score(tmp_path):
    found = [row | {"score": score} for row, score in zip(documents(4), [4, None, "n/a", 1], strict=True)]
    lake = build(tmp_path, {"a": {"rows": found, "min_score": 3}}, mix=NO_VALIDATION)
    details = [(None,), ("no score",), ("no score",), ("min_score = 3",)]
    assert rows(lake, "SELECT detail FROM documents ORDER BY row") == details


def test_mix_tokens_is_reached_or_refused(tmp_path):
    lake = build(tmp_path, {"a": {"rows": documents(20), "max_epochs": 3}}, mix=NO_VALIDATION)
    [(kept, trained)] = rows(lake, "SELECT kept_tokens, train_tokens FROM mix")
    assert trained == 3 * kept
    with pytest.raises(UsageError, match=f"only {3 * kept:,} tokens(.|\n)*max_epochs"):
        build(tmp_path, {"a": {"rows": documents(20), "max_epochs": 3}}, mix=NO_VALIDATION | {"tokens": 4 * kept})
    lake = build(tmp_path, {"a": {"rows": documents(20)}}, {"merge_budget_tokens": 4 * kept}, mix=NO_VALIDATION)
    assert rows(lake, "SELECT train_tokens FROM mix") == [(kept,)]


def scored(folder, table, name="scores.csv", **tables):
    (folder / name).write_text(table) if isinstance(table, str) else pq.write_table(table, folder / name)
    found = [row | {"id": f"k{number}"} for number, row in enumerate(documents(4))]
    attribute = [{"name": "edu", "path": name}]
    return build(folder, {"a": {"rows": found}}, attribute=attribute, mix=NO_VALIDATION, **tables)


@pytest.mark.parametrize(
    ("name", "table", "words"),
    [
        ("scores.csv", "key,edu\nk0,1\nk1,#N/A\nk2,3\n", '"#N/A" in row 2 of scores.csv'),
        ("s.jsonl", '{"key": "k0", "edu": 1}\n{"key": "k1", "edu": "#N/A"}\n', '"#N/A" in row 2 of s.jsonl'),
        ("scores.csv", "", "empty"),
        ("scores.csv", "key,edu\n", "no row"),
        ("scores.csv", "key,edu\nK-0,1\n", "none of the rows"),
    ],
)
def test_a_table_of_scores_that_cannot_be_meant_is_refused(tmp_path, name, table, words):
    with pytest.raises(UsageError, match=words):
        scored(tmp_path, table, name)


def test_a_column_of_words_may_have_a_number_among_them(tmp_path):
    lake = scored(tmp_path, "key,edu\nk0,news\nk1,1984\nk2,law\n")
    assert rows(lake, "SELECT edu FROM kept ORDER BY row") == [("news",), ("1984",), ("law",), (None,)]


def test_a_decimal_is_the_nearest_double(tmp_path):
    lake = scored(tmp_path, pa.table({"key": ["k0"], "edu": [decimal.Decimal("0.7")]}), "scores.parquet")
    assert rows(lake, "SELECT edu FROM kept WHERE row = 1") == [(0.7,)]
    lake = build(tmp_path, {"a": {"rows": documents(1)}}, attribute=[{"name": "x", "sql": "{'v': [0.7, 1.1]}"}])
    assert rows(lake, "SELECT x FROM kept") == [({"v": [0.7, 1.1]},)]


def test_an_exclusion_that_a_missing_attribute_makes_null_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"a:2(.|\n)*coalesce"):
        scored(tmp_path, "key,edu\nk0,1\n", exclude=[{"name": "low", "where": "edu < 2"}])
    lake = scored(tmp_path, "key,edu\nk0,1\n", exclude=[{"name": "low", "where": "coalesce(edu < 2, false)"}])
    assert rows(lake, "SELECT row FROM dropped") == [(1,)]
    lake = build(
        tmp_path,
        {"a": {"rows": documents(2)}, "b": {"rows": documents(2, 1)}},
        attribute=[{"name": "x", "sql": "row", "sources": ["a"]}],
        exclude=[{"name": "first", "where": "x = 1"}],
    )
    assert rows(lake, "SELECT source, row FROM dropped") == [("a", 1)]


@pytest.mark.parametrize(
    ("good", "bad", "keys", "words"),
    [
        (0, 0, {}, "no row"),
        (0, 0, {"damaged_files": "salvage"}, "no row"),
        (500, 11, {}, "11 of its 511 rows(.|\n)*row 501 of b.jsonl(.|\n)*salvage"),
        (500, 11, {"damaged_files": "salvage"}, None),
        (5, 10, {}, None),
        (1200, 12, {}, None),
    ],
)
def test_a_source_that_is_mostly_lost_is_refused(tmp_path, good, bad, keys, words):
    path = write_jsonl(tmp_path / "b.jsonl", documents(good, 1))
    path.write_text(path.read_text() + "".join(f'{{"text": "cut {"x" * number}\n' for number in range(bad)) + "\n")
    sources = {"a": {"rows": documents(3)}, "b": {"path": "b.jsonl", **keys}}
    if words:
        with pytest.raises(SourceError, match=words):
            build(tmp_path, sources)
        with pytest.raises(SourceError, match=words):
            open_lake(tmp_path).plan()
    else:
        assert rows(build(tmp_path, sources), "SELECT count(*) FROM dropped") == [(bad,)]


def test_a_source_whose_rows_are_all_null_names_the_cause(tmp_path):
    with pytest.raises(SourceError, match=r"none of its 2 rows(.|\n)*missing or null"):
        build(tmp_path, {"a": {"rows": documents(3)}, "b": {"rows": [{"text": None}] * 2}})


def test_a_folder_of_pages_and_notes_needs_format(tmp_path):
    (tmp_path / "site").mkdir()
    for number, row in enumerate(documents(3)):
        (tmp_path / f"site/{number}.html").write_text(f"<html><body><p>{row['text']}</p></body></html>")
    (tmp_path / "site/README.md").write_text("About these pages.")
    assert rows(build(tmp_path, {"a": {"path": "site"}}), "SELECT count(*) FROM kept") == [(3,)]
    (tmp_path / "site/notes.txt").write_text("Remember to fetch the rest.")
    with pytest.raises(UsageError, match=r"3 html, 1 text(.|\n)*format"):
        build(tmp_path, {"a": {"path": "site"}})
    assert rows(build(tmp_path, {"a": {"path": "site", "format": "html"}}), "SELECT count(*) FROM kept") == [(3,)]


@pytest.mark.parametrize("names", [("train.jsonl", "test.jsonl"), ("en/train/0.jsonl", "en/validation/0.jsonl")])
@pytest.mark.parametrize("scheme", ["", "file://"])
def test_held_out_files_train_only_when_they_are_named(tmp_path, names, scheme):
    for seed, name in enumerate(names):
        write_jsonl(tmp_path / "data" / name, documents(2, seed))
    folder = f"{scheme}{tmp_path}/data"
    for path in (folder, f"{folder}/*"):
        with pytest.raises(UsageError, match=f"{names[1]}(.|\n)*glob"):
            build(tmp_path, {"a": {"path": path}})
    for path in (f"{folder}/**/*.jsonl", [f"{folder}/{name}" for name in names]):
        assert rows(build(tmp_path, {"a": {"path": path}}), "SELECT count(*) FROM kept") == [(4,)]


def test_held_out_members_of_an_archive_do_not_train(tmp_path):
    with tarfile.open(tmp_path / "reviews.tar", "w") as archive:
        for name in ("train/1.txt", "test/1.txt"):
            (entry := tarfile.TarInfo(name)).size = len(name)
            archive.addfile(entry, io.BytesIO(name.encode()))
    with pytest.raises(UsageError, match=r"test/1\.txt"):
        build(tmp_path, {"a": {"path": "reviews.tar"}})


def test_the_recipes_other_files_in_a_sources_folder_do_not_train(tmp_path):
    write_jsonl(tmp_path / "data/pages.jsonl", documents(5))
    write_jsonl(tmp_path / "data/quiz.jsonl", documents(2, 1))
    write_jsonl(tmp_path / "data/gone.jsonl", [{"key": "x", "text": "Please take this down."}])
    lake = build(
        tmp_path,
        {"a": {"path": "data"}},
        tokenizer=str(write_tokenizer(tmp_path / "data")),
        benchmark=[{"name": "quiz", "path": "data/quiz.jsonl", "columns": ["text"]}],
        exclude=[{"name": "gone", "path": "data/gone.jsonl"}],
    )
    assert rows(lake, "SELECT DISTINCT file FROM documents") == [("pages.jsonl",)]
    assert 'source "a": passed over quiz.jsonl, which benchmark "quiz" reads' in lake.notes


def test_a_mix_that_extends_a_masked_one_must_say_what_it_does_about_masks(tmp_path):
    write_jsonl(tmp_path / "audit/filter.json", [{"sources": {"a": {}}, "scanned_sources": ["a"]}])
    (tmp_path / "audit/a.u8").write_bytes(bytes([0, 1, 0]))
    lake = build(tmp_path, {"a": {"rows": documents(3)}}, {"exclude_dir": tmp_path / "audit"})
    write_toml(tmp_path / "middle.toml", extends="recipe.toml")
    child = write_toml(tmp_path / "child.toml", extends="middle.toml", mix={"seed": 1})
    for recipe, name in ((child, None), (tmp_path / "recipe.toml", "trial")):
        with pytest.raises(ContaminationError, match="--exclude-dir"):
            lake.plan(recipe, mix=name)
    lake.plan(child, exclude_dir="")
    lake.plan(child)
    assert rows(lake, "SELECT count(*) FROM kept") == [(3,)]


HELPED = """
import helper

def edit(texts):
    import late
    return [f"{text} {helper.WORD} {late.WORD}" for text in texts]

def label(texts):
    return [helper.WORD] * len(texts)
"""


@pytest.mark.slow
def test_a_changed_helper_or_data_file_runs_a_function_again(tmp_path):
    (tmp_path / "code.py").write_text(HELPED)
    (tmp_path / "helper.py").write_text("import pathlib\nWORD = pathlib.Path(__file__).with_name('word').read_text()")

    def result(word, late):
        (tmp_path / "word").write_text(word)
        (tmp_path / "late.py").write_text(f"WORD = {late!r}")
        if (tmp_path / "lake").exists():
            with pytest.raises(StaleError, match="needs"):
                open_lake(tmp_path).export(out=tmp_path / "stale")
        source = {"rows": [{"text": "the"}], "edit": ["code.py:edit"]}
        lake = build(tmp_path, {"a": source}, attribute=[{"name": "label", "python": "code.py:label"}])
        return rows(lake, "SELECT text, label FROM kept")

    assert result("one", "a") == [("the one a", "one")]
    assert result("two", "a") == [("the two a", "two")]
    assert result("two", "b") == [("the two b", "two")]


@pytest.mark.slow
def test_an_edit_runs_again_when_its_version_or_its_given_code_changes(tmp_path, monkeypatch):
    (tmp_path / "code.py").write_text("import os\ndef edit(texts):\n    return [os.environ['WORD']] * len(texts)")

    def text(edit):
        source = {"name": "a", "path": write_jsonl(tmp_path / "a.jsonl", [{"text": "x"}]).name, "edit": [edit]}
        recipe = {"tokenizer": write_tokenizer(tmp_path).name, "source": [source]}
        (lake := open_lake(tmp_path)).stage(Recipe.from_dict(recipe, tmp_path))
        return rows(lake, "SELECT text FROM kept")[0][0]

    for version, word, expected in ((1, "one", "one"), (1, "two", "one"), (2, "two", "two")):
        monkeypatch.setenv("WORD", word)
        assert text({"python": "code.py:edit", "version": version}) == expected
    recipe = {"tokenizer": "tokenizer.json", "source": [{"name": "a", "path": "a.jsonl", "edit": ["emails"]}]}
    [change] = open_lake(tmp_path).build(Recipe.from_dict(recipe, tmp_path), dry_run=True)["stale"]
    assert change.endswith('edit: [{"python": "code.py:edit", "version": 2}] → ["emails"]')
    assert [text(lambda texts: ["three"]), text(lambda texts: ["four"])] == ["three", "four"]


def test_batches_have_eos_between_documents(tmp_path):
    build(tmp_path, {"a": {"rows": documents(6)}}, mix=NO_VALIDATION)
    reader = ShardReader(tmp_path / "out")
    first, second = reader[0].tolist(), reader[1].tolist()
    assert next(reader.batches(1, len(first) + 1))[0][0].tolist() == [*first, reader.eos_id, second[0]]
    assert next(reader.batches(1, len(first), eos=None))[0][0].tolist() == [*first, second[0]]


def test_flat_refuses_wide_ids_before_any_work(tmp_path):
    tokenizer = str(write_tokenizer(tmp_path, [f"w{number}" for number in range(70_000)]))
    options, sources = {"format": "flat", "no_eos": True}, {"a": {"rows": [{"text": "w69999"}]}}
    with pytest.raises(UsageError, match="--wide-ids"):
        build(tmp_path, sources, options, tokenizer=tokenizer)
    assert not list(tmp_path.glob("lake/parts/*/*"))
    build(tmp_path, sources, options | {"wide_ids": True}, tokenizer=tokenizer)
    assert (tmp_path / "out/train.bin").read_bytes() == (70_001).to_bytes(4, "little")


def test_an_export_that_has_moved_keeps_its_snapshot_until_it_is_dropped(tmp_path):
    old = build(tmp_path, {"a": {"rows": documents(9)}}).snapshot().id
    moved = shutil.move(tmp_path / "out", tmp_path / "trained")
    overwritten = build(tmp_path, {"a": {"rows": documents(9, 1)}}).snapshot().id
    lake = build(tmp_path, {"a": {"rows": documents(9, 2)}})
    before, told = contents(lake.path), lake.gc(dry_run=True)
    assert contents(lake.path) == before and lake.gc() == told
    assert [(each["name"], each["snapshot"]) for each in told["freed"]] == [("default~1", overwritten)]
    assert "moved or deleted" in next(each for each in told["kept"] if each["snapshot"] == old)["exports"][0]
    assert verify(moved, lake=lake.path).ok
    assert lake.gc(drop=old)["snapshots"] == [old]


@pytest.mark.slow
def test_gc_frees_room_when_nothing_can_be_written(tmp_path):
    for seed in range(2):
        lake = build(tmp_path, {"a": {"rows": documents(50, seed)}})
    full = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)), "env": os.environ}
    mixlake("gc", cwd=tmp_path, code=1, **full)
    assert len(list(lake.path.glob("parts/a/*"))) == 1
    lake.gc()
    assert verify(lake.path).ok and verify(tmp_path / "out", lake=lake.path).ok


def test_the_changelogs_lines_bring_the_old_limits_back(tmp_path):
    lines = (Path(__file__).parents[2] / "CHANGELOG.md").read_text().split("```toml")[1].split("```")[0]
    found = [{"text": "Too short."}, {"text": prose(random.Random(1), 40_000)}]
    lake = open_lake(tmp_path)
    lake.stage(write_recipe(tmp_path, {"a": {"rows": found}}, **tomllib.loads(lines)))
    assert rows(lake, "SELECT reason, truncated FROM documents ORDER BY row") == [("too_short", False), (None, True)]
