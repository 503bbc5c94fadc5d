"""A lake that the first release has built is read as it is, upgraded, and staged anew by its next build."""

import gzip
import hashlib
import json
import shutil
from pathlib import Path

import pytest
from making import (
    contents,
    documents,
    open_lake,
    rows,
    stamps,
    write_jsonl,
    write_recipe,
    write_tokenizer,
    write_toml,
)
from running import hub_tokenizer

import mixlake as package
from mixlake import SourceError, UsageError

pytestmark = pytest.mark.slow

TEXTS = documents(2400, words=(200, 400))  # several tasks' worth, so that a small budget leaves some unread
FATES = "SELECT source, ordinal, hash, reason, detail, tokens FROM documents ORDER BY ALL"


def write_project(folder, budget=5000):
    write_jsonl(folder / "quiz.jsonl", TEXTS[3:4])
    write_jsonl(folder / "gone.jsonl", [{"key": "k5"}])
    notes = [row | {"id": f"k{number}"} for number, row in enumerate([*documents(40, 1), TEXTS[0]])]
    return write_recipe(
        folder,
        {"web": {"rows": TEXTS, "tokens": budget}, "notes": {"rows": notes, "quality": ["repetition"]}},
        tokenizer=write_tokenizer(folder).name,
        dedup={"near": 0.8},
        mix={"shard_tokens": 2000, "val_stride": 10},
        benchmark=[{"name": "quiz", "path": "quiz.jsonl", "columns": ["text"]}],
        exclude=[{"name": "gone", "path": "gone.jsonl"}],
    )


@pytest.fixture(scope="module")
def _project(tmp_path_factory, release):
    folder = tmp_path_factory.mktemp("old") / "built"
    release("build", write_project(folder).name, cwd=folder)
    assert json.loads((folder / "lake/lake.json").read_text())["format_version"] == 1
    return folder.rename(folder.with_name("moved"))


@pytest.fixture
def old(_project, tmp_path, monkeypatch):
    """The release's lake, in the working folder with its recipe, its sources and `export/bin`."""
    monkeypatch.chdir(shutil.copytree(_project, tmp_path / "project"))
    return open_lake(tmp_path / "project")


def shards(folder):
    return {name: data for name, data in contents(Path(folder)).items() if name != "manifest.json"}


def test_reading_changes_nothing(old):
    before = stamps(old.path)
    snapshot = old.snapshot()
    assert old.status()["stale"] == []
    assert [(each["name"], each["snapshot"]) for each in old.mixes()] == [("default", snapshot.id)]
    assert snapshot.why(at="export/bin/mix/shard-0001.bin:5")["count"] == 1
    assert "<html" in snapshot.report()
    assert snapshot.diff("export/bin")["changes"] == []
    assert package.verify("export/bin", lake="lake").ok and package.verify("lake").ok
    old.export(out="again")
    assert shards("again") == shards("export/bin")
    assert stamps(old.path) == before


def test_the_upgrade_touches_no_table_and_plan_takes_the_stage_as_it_is(old, tokenised, release):
    id, fates = old.snapshot().id, rows(old, FATES)
    files = {path.name: path.stat().st_ino for path in old.path.glob("stage/*/*")}
    old.gc()
    assert (old.snapshot().id, old.status()["stale"]) == (id, [])
    assert {path.name: path.stat().st_ino for path in old.path.glob("stage/*/*")} == files
    old.export(out="again")
    assert shards("again") == shards("export/bin")
    for name in ("web.jsonl", "notes.jsonl"):
        Path(name).unlink()
    old.plan(write_toml(Path("other.toml"), extends="recipe.toml", mix={"seed": 1}), mix="default")
    assert (tokenised, rows(old, FATES)) == ([], fates)
    assert package.verify("export/bin", lake="lake").ok and package.verify("lake").ok
    before = stamps(old.path)
    for command in ("build", "gc"):
        assert "format version 3" in release(command, code=2).stderr
    assert stamps(old.path) == before
    assert release("verify", "export/bin").stdout.startswith("ok")


def test_the_first_build_stages_anew_and_the_old_export_stays_explainable(old, tmp_path):
    write_project(Path(), budget=10**7)
    old.build(out="larger")
    assert sum("staged anew" in note for note in old.notes) == 2
    old.gc()
    assert package.verify("export/bin", lake="lake").ok
    open_lake(tmp_path).build("recipe.toml", out="fresh")
    assert contents(Path("larger")) == contents(Path("fresh"))


def test_an_export_that_lies_elsewhere_is_held_once_it_is_exported_again(old):
    exported = stamps(Path(shutil.move("export/bin", "last-month"), "mix"))
    old.gc()
    old.export(out="last-month")
    old.plan(merge_budget_tokens=1000)
    old.gc()
    assert package.verify("last-month", lake="lake").ok and stamps(Path("last-month/mix")) == exported


def test_a_catalog_with_an_unknown_field_is_refused_whole(old):
    old.gc()
    later = json.loads((old.path / "lake.json").read_text()) | {"later": 1}
    body = json.dumps(later | {"checksum": ""}, separators=(",", ":"), ensure_ascii=False)
    later["checksum"] = hashlib.sha256(body.encode()).hexdigest()
    (old.path / "lake.json").write_text(json.dumps(later, ensure_ascii=False))
    before = stamps(old.path)
    for command in (old.status, old.gc):
        with pytest.raises(UsageError, match="written by a newer mixlake"):
            command()
    assert stamps(old.path) == before


def write_faulty_project(folder):
    """A source for each kind of row that the release decided wrongly, and one that it got right."""
    question = "how many baskets of pears did the miller carry up the steep hill"
    item = "which river runs past the old copper mill today"
    write_jsonl(folder / "quiz.jsonl", [{"text": question}])
    (folder / "lines.txt").write_text(f"{item}\nwho painted the narrow bridge by the harbour wall\n")
    write_jsonl(folder / "gone.jsonl", [{"key": "https://example.org/gone"}])
    (folder / "versions.csv").write_text("text,v\nthe later release,3.10\nthe earlier release,3.1\n")
    for name in ("main.py", "license.py"):
        (folder / name).write_text(f"print({name})")
    long, taken_down = documents(30, 3, (100, 100)), documents(1, 4)[0]
    sources = {
        "right": {"rows": documents(20)},
        "keys": {"rows": [row | {"repo_name": "me/repo"} for row in documents(5, 1)]},
        "quoted": {"path": "versions.csv", "where": "v = '3.10'"},
        "wordless": {"rows": [{"text": "+++ ---"}, {"text": "(*) [*]"}]},
        "leaks": {"rows": [{"text": question.replace("ll", "l\u00adl")}, {"text": f"Asked: {item}?"}]},
        "code": {"path": "*.py", "format": "text"},
        "copies": {"rows": [taken_down | {"url": "https://example.org/gone"}, taken_down]},
        "cut": {"rows": long, "max_tokens": 3},
        "heads": {"rows": [{"text": " ".join(row["text"].split()[:3])} for row in long]},
    }
    return write_recipe(
        folder,
        sources,
        tokenizer=write_tokenizer(folder).name,
        dedup={"near": 0.8},
        mix={"val_stride": 3},
        benchmark=[
            {"name": "quiz", "path": "quiz.jsonl", "columns": ["text"]},
            {"name": "lines", "path": "lines.txt", "columns": ["text"]},
        ],
        exclude=[{"name": "gone", "path": "gone.jsonl"}],
    )


def rebuilt(folder, release, recipe):
    """The release's fates, and the lake after today's build. That must equal a fresh one."""
    release("build", recipe, cwd=folder)
    lake, fresh = open_lake(folder), open_lake(folder / "fresh")
    wrong = rows(lake, FATES)
    lake.build(out=folder / "out")
    fresh.build(recipe, out=folder / "fresh/out")
    assert rows(lake, FATES) == rows(fresh, FATES)
    assert contents(folder / "out") == contents(folder / "fresh/out")
    lake.export(out=folder / "again", mix=folder / "export/bin")
    assert shards(folder / "again") == shards(folder / "export/bin")
    return wrong, lake


def test_the_next_build_corrects_what_the_release_got_wrong(tmp_path, release):
    wrong, lake = rebuilt(tmp_path, release, write_faulty_project(tmp_path))
    corrected = {row[0] for row in rows(lake, FATES) if row not in wrong}
    assert corrected >= {"keys", "quoted", "wordless", "leaks", "code", "copies"} and "right" not in corrected


def test_a_special_token_that_the_release_took_from_text_is_staged_again(tmp_path, release):
    tokenizer = str(hub_tokenizer("google-t5/t5-small"))
    recipe = write_recipe(
        tmp_path, {"a": {"rows": [{"text": "one </s> two"}]}}, tokenizer=tokenizer, mix={"val_stride": 0}
    )
    [(*_, tokens)], lake = rebuilt(tmp_path, release, recipe)
    assert 1 in tokens and 1 not in rows(lake, "SELECT tokens FROM kept")[0][0]


def test_rows_that_the_release_staged_past_a_failed_checksum_are_dropped(tmp_path, release):
    clean = gzip.compress("".join(json.dumps(row) + "\n" for row in TEXTS).encode(), 0)
    (tmp_path / "a.jsonl.gz").write_bytes(clean.replace(b'"text": "', b'"text":"X', 1))
    recipe = write_recipe(
        tmp_path, {"a": {"path": "a.jsonl.gz", "tokens": 500}}, tokenizer=write_tokenizer(tmp_path).name
    )
    release("build", recipe, cwd=tmp_path)
    with pytest.raises(SourceError, match=r"a\.jsonl\.gz"):
        open_lake(tmp_path).build(out=tmp_path / "out")
    (tmp_path / "a.jsonl.gz").write_bytes(clean)
    open_lake(tmp_path).build(out=tmp_path / "out")
    assert rows(open_lake(tmp_path), "SELECT text FROM documents WHERE row = 1") == [(TEXTS[0]["text"],)]
