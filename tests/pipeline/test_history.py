"""What a lake went through before must neither change its result nor cost its owner anything."""

import json
import shutil

import pytest
from crawls import write_crawl
from making import build, contents, documents, rows, write_jsonl, write_recipe

from mixlake import DamageError, Lake, SourceError, StaleError, UsageError
from mixlake.verdicts import judge

NO_VAL = {"val_stride": 0}


def test_the_tokenizer_is_the_one_that_the_recipe_names_now(tmp_path, tokenizer_path):
    (tmp_path / "model").mkdir()
    shutil.copy(tokenizer_path, tmp_path / "model/tokenizer.json")
    sources, tokenizer = {"a": {"rows": documents(5)}}, str(tmp_path / "model/tokenizer.json")
    for token, expected in (("<|endoftext|>", 0), ("<|im_end|>", 2)):
        (tmp_path / "model/tokenizer_config.json").write_text(json.dumps({"eos_token": token}))
        if expected:
            with pytest.raises(StaleError, match="tokenizer"):
                Lake(tmp_path / "lake").export("flat", tmp_path / "flat")
        lake = build(tmp_path, sources, tokenizer=tokenizer)
        assert lake.export("bin", tmp_path / "out")["tokenizer"]["eos_id"] == expected
    with pytest.raises(SourceError, match="typo"):
        build(tmp_path, sources, tokenizer=str(tmp_path / "typo/tokenizer.json"))
    write_recipe(tmp_path, sources, tokenizer=tokenizer)
    (lake.path / "tokenizer.json").resolve().unlink()
    with pytest.raises(DamageError, match=r"tokenizers/tokenizer-"):
        lake.export("flat", tmp_path / "flat", eos="<|im_end|>")


def test_a_tokenizer_file_in_a_new_lake_is_not_overwritten(tmp_path):
    (tmp_path / "lake").mkdir()
    (tmp_path / "lake/tokenizer.json").write_text("mine")
    build(tmp_path, {"a": {"rows": documents(5)}})
    assert (tmp_path / "lake/tokenizer.json").read_text() == "mine"


def test_a_list_that_is_partly_gone_is_not_taken_on_trust(tmp_path):
    for name in "xy":
        write_jsonl(tmp_path / f"{name}.jsonl", [{"key": name}])
    lake = build(tmp_path, {"a": {"rows": documents(5)}}, exclude=[{"name": "gone", "path": ["x.jsonl", "y.jsonl"]}])
    (tmp_path / "y.jsonl").unlink()
    with pytest.raises(StaleError):
        lake.export("bin", tmp_path / "out")
    with pytest.raises(SourceError, match=r"y\.jsonl"):
        lake.plan()
    (tmp_path / "x.jsonl").unlink()
    with pytest.raises(SourceError, match=r"x\.jsonl"):
        lake.plan()
    (tmp_path / "recipe.toml").unlink()  # the lake then stands alone, as on another machine
    assert lake.plan()["stale"] == []
    assert any("out of reach" in warning for warning in lake.warnings)


def test_a_short_source_with_a_new_bad_file_fails_and_salvage_keeps_its_stage(tmp_path):
    write_jsonl(tmp_path / "data/1.jsonl", documents(2) * 20)
    source = {"path": "data", "tokens": 500, "file_order": "path"}
    lake = build(tmp_path, {"a": source}, mix=NO_VAL)
    (tmp_path / "data/2.jsonl").write_text("<html>busy</html>")
    with pytest.raises(SourceError):
        lake.stage()
    lake.export("bin", tmp_path / "out")
    assert any("did not succeed" in warning for warning in lake.warnings)
    before = {path: path.stat().st_mtime_ns for path in (lake.path / "stage/a").iterdir()}
    build(tmp_path, {"a": source | {"damaged_files": "salvage"}}, mix=NO_VAL)
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in before.items())
    with pytest.raises(SourceError):
        build(tmp_path, {"a": source}, mix=NO_VAL)


def test_a_budget_met_in_time_is_no_cut(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", documents(1200, words=(300, 700)))
    lake = build(tmp_path, {"a": {"path": "a.jsonl", "tokens": 500}}, {"sec_per_source": 1e-6})
    write_recipe(tmp_path, {"a": {"path": "a.jsonl", "tokens": "500k"}})
    with pytest.raises(StaleError, match="short of its budget"):
        lake.plan()


@pytest.mark.slow
def test_a_crawl_whose_budget_grew_and_shrank_is_that_of_a_fresh_lake(tmp_path):
    for budget in (1000, 10_000, 6000):
        Lake(tmp_path / "lake").build(write_crawl(tmp_path, tokens=budget), out=tmp_path / "out", overwrite=True)
    Lake(tmp_path / "fresh").build(tmp_path / "recipe.toml", out=tmp_path / "expected")
    assert contents(tmp_path / "out") == contents(tmp_path / "expected")


def test_export_warns_of_changed_sources(tmp_path):
    lake = build(tmp_path, {"a": {"rows": documents(5)}}, exclude=[{"name": "x", "where": "source = 'typo'"}])
    assert 'exclude "x": its where matches nothing' in lake.warnings
    write_jsonl(tmp_path / "a.jsonl", documents(6))
    lake.export("bin", tmp_path / "out")
    assert any('the files of source "a" have changed' in warning for warning in lake.warnings)


def test_a_moved_lake_does_not_adopt_a_strangers_recipe(tmp_path):
    build(tmp_path / "own", {"a": {"rows": documents(5)}})
    write_recipe(tmp_path / "other", {"b": {"rows": documents(5)}})
    lake = Lake(shutil.move(tmp_path / "own/lake", tmp_path / "other/lake"))
    assert lake.gc()["removed"] == []
    assert lake.status()["stale"] == []


def test_an_exclusion_that_fails_matters_only_within_the_budget(tmp_path):
    found = [row | {"id": "x" if n == 30 else str(n)} for n, row in enumerate(documents(40), 1)]
    tables = {"exclude": [{"name": "first", "where": "key::INTEGER = 1"}], "mix": NO_VAL}
    lake = build(tmp_path, {"a": {"rows": found, "tokens": 200}}, **tables)
    assert rows(lake, "SELECT row FROM dropped") == [(1,)]
    with pytest.raises(UsageError, match="fails on the row a:30"):
        build(tmp_path, {"a": {"rows": found}}, **tables)


def test_the_verdicts_of_an_interrupted_run_are_reused(tmp_path, monkeypatch):
    sources = {name: {"rows": documents(9, seed)} for seed, name in enumerate("ab")}
    decided, decide = [], judge._Judge.decide

    def interrupted_once(self, source, *rest):
        decided.append(source.name)
        if decided == ["a", "b"]:
            raise KeyboardInterrupt
        return decide(self, source, *rest)

    monkeypatch.setattr(judge._Judge, "decide", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        build(tmp_path, sources)
    build(tmp_path, sources)
    assert decided == ["a", "b", "b"]
    build(tmp_path / "fresh", sources)
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh/out")


def test_the_lake_is_no_folder_for_an_export(tmp_path):
    with pytest.raises(UsageError, match="is the lake"):
        build(tmp_path, {"a": {"rows": documents(5)}}, {"out": tmp_path / "lake"})
    assert not (tmp_path / "lake").exists()
