"""Mixes share their tables, and last month's run stays explainable."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import WORDS, contents, documents, open_lake, rows, stamps, write_jsonl, write_tokenizer, write_toml
from running import mixlake, mixlake_json

import mixlake as package
from mixlake import EmptyMixError, Recipe, StaleError, UsageError


def ablation(name, **keys):
    return write_toml(Path(f"{name}.toml"), extends="recipe.toml", **keys)


def names(lake):
    return {each["name"]: each["snapshot"] for each in lake.mixes()}


def edit(old, new):
    recipe = Path("recipe.toml")
    assert old in recipe.read_text()
    recipe.write_text(recipe.read_text().replace(old, new, 1))


@pytest.mark.slow
def test_ablations_share_the_stage_and_outlive_each_other(lake, tokenised):
    write_jsonl(Path("quiz.jsonl"), documents(2))
    recipes = [
        ablation("bookish", source=[{"name": "books", "weight": 3, "max_epochs": 3}]),
        ablation("formal", source=[{"name": "forums", "enabled": False}], dedup={"near": 0.8}),
        ablation("clean", benchmark=[{"name": "quiz", "path": "quiz.jsonl", "columns": ["text"]}]),
    ]
    staged = stamps(lake.path / "parts")
    built = [lake.build(recipe) for recipe in recipes]
    assert tokenised == [] and stamps(lake.path / "parts") == staged
    assert [each["out"] for each in built] == ["export/bookish-bin", "export/formal-bin", "export/clean-bin"]
    assert [row["source"] for row in built[1]["mix"]] == ["web", "books"]
    before, first = names(lake), contents(Path("export/bookish-bin"))
    answer = mixlake_json("why", "--at", "export/bookish-bin/mix/shard-0001.bin:700")["documents"]

    lake.build(ablation("retokenised", tokenizer=str(write_tokenizer(Path("other"), WORDS[::-1]))))
    assert len(tokenised) == 180 and staged.items() < stamps(lake.path / "parts").items()
    assert before.items() < names(lake).items()
    lake.build(ablation("bookish", mix={"seed": 1}), out="second")
    lake.build(ablation("bookish", mix={"seed": 2}), out="second", overwrite=True)
    lake.gc()

    assert names(lake)[None] == before["bookish"], "its export holds it"
    assert mixlake_json("why", "--at", "export/bookish-bin/mix/shard-0001.bin:700")["documents"] == answer
    assert package.verify("export/bookish-bin", lake="lake").faults == []
    lake.export(out="again", mix="export/bookish-bin")
    assert contents(Path("again")) == first
    assert package.verify("lake").faults == []


def test_every_kind_of_reference(lake):
    old = lake.snapshot()
    new = lake.plan(merge_budget_tokens=3000)["snapshot"]
    lake.plan()  # the same id leaves the previous one alone
    shutil.copytree("export/bin", "default")
    expected = {"default": new, "default~1": old.id, old.id: old.id, "export/bin": old.id, "./default": old.id}
    assert {ref: lake.snapshot(ref).id for ref in expected} == expected
    assert (old.recipe.mix.tokens, lake.snapshot().recipe.mix.tokens) == (None, 3000)
    assert old.sql("SELECT sum(train_tokens) > 9000 AS all FROM mix").to_pylist() == [{"all": True}]
    for ref, message in {
        "defualt": 'did you mean "default"',
        "default~2": "only ~1 and ~failed",
        "default~failed": "no failed run",
    }.items():
        with pytest.raises(UsageError, match=message):
            lake.snapshot(ref)
    with pytest.raises(UsageError, match="takes a mix's name"):
        lake.publish("me/mix", dry_run="preview", mix="default~1")


def test_an_id_depends_on_the_recipe_and_the_rows_alone(lake, tmp_path):
    other = open_lake(tmp_path)
    other.stage("recipe.toml", cap_tokens_per_source=500, mix="elsewhere")
    assert other.stage("recipe.toml", mix="renamed")["snapshot"] == lake.snapshot().id
    assert other.plan()["snapshot"] == lake.snapshot().id
    write_jsonl(Path("web.jsonl"), documents(60, 9))
    assert lake.stage()["snapshot"] != other.snapshot().id


def test_flags_belong_to_one_mix(lake):
    lake.build("recipe.toml", mix="small", only="web")
    assert rows(lake, "SELECT DISTINCT source FROM kept") == [("web",)]
    assert any('using the mix "small"' in note for note in lake.notes)
    assert sorted(path.name for path in Path("lake/stage").iterdir()) == ["web"]
    assert len(lake.plan(mix="default")["mix"]) == 3
    assert len(pq.read_table(list(map(str, Path("lake/stage").glob("*/*.parquet"))), columns=["row"])) == 180
    assert len(lake.plan(mix="small")["mix"]) == 1


def test_paths_are_relative_to_the_file_in_which_they_stand(lake, tokenised):
    write_jsonl(Path("deep/news.jsonl"), documents(7, 5))
    write_toml(
        Path("deep/a.toml"), extends="../recipe.toml", source=[{"name": "news", "path": "news.jsonl", "weight": 1}]
    )
    built = lake.build(write_toml(Path("b.toml"), extends="deep/a.toml", mix={"seed": 3}))
    assert (built["name"], len(tokenised)) == ("b", 7)
    assert lake.snapshot().recipe.mix.shard_tokens == 2000
    write_toml(Path("recipe.toml"), extends="b.toml")
    with pytest.raises(UsageError, match="in a circle"):
        lake.build()


def test_a_bad_edit_that_fails_moves_no_name_and_is_undone_for_nothing(lake, tokenised):
    before, exported = names(lake), contents(Path("export/bin"))
    edit("min_chars = 1", "min_chars = 100000")
    with pytest.raises(EmptyMixError, match="--mix default~failed"):
        lake.build(overwrite=True)
    assert lake.snapshot().id == before["default"]
    assert lake.sql("SELECT DISTINCT reason FROM documents", mix="default~failed").to_pylist() == [
        {"reason": "too_short"}
    ]
    edit("min_chars = 100000", "min_chars = 1")
    tables = stamps(lake.path / "verdicts") | stamps(lake.path / "plan")
    lake.build()
    assert (names(lake), contents(Path("export/bin")), tokenised) == (before, exported, [])
    assert (stamps(lake.path / "verdicts") | stamps(lake.path / "plan")).items() <= tables.items()


def test_switching_a_setting_back_stages_nothing(lake, tokenised):
    first = lake.snapshot().id
    edit("min_chars = 1", "min_chars = 300")
    lake.build(overwrite=True)
    tokenised.clear()
    edit("min_chars = 300", "min_chars = 1")
    assert (lake.build(overwrite=True)["snapshot"], tokenised) == (first, [])


@pytest.mark.parametrize("half", ["tokenizer = ", "unknown = 1\ntokenizer ="], ids=["syntax", "key"])
def test_a_half_edited_recipe_breaks_no_reading_command(lake, half):
    edit("tokenizer =", half + ("\n#" if half.endswith(" ") else ""))
    snapshot = lake.snapshot()
    assert rows(lake, "SELECT count(*) FROM kept") == [(180,)]
    assert "cannot be used as it is" in lake.status()["stale"][0]
    assert snapshot.why(key="web3")["count"] == 1
    assert "<html" in snapshot.report()
    assert snapshot.diff("export/bin")["changes"] == []
    assert len(lake.mixes()) == 1
    assert package.verify("export/bin", lake="lake").ok and package.verify("lake").ok
    with pytest.raises(StaleError, match=f"--mix {snapshot.id}"):
        lake.export(out="again")
    lake.export(out="again", mix=snapshot.id)
    assert contents(Path("again")) == contents(Path("export/bin"))
    assert lake.gc()["bytes"] == 0


def test_a_copied_lake_is_hashed_once(lake, monkeypatch):
    hashed, file_digest = [], hashlib.file_digest
    monkeypatch.setattr("hashlib.file_digest", lambda file, name: hashed.append(file.name) or file_digest(file, name))
    lake.status()
    assert hashed and len(set(hashed)) == len(hashed)
    hashed.clear()
    lake.status()
    assert hashed == []


def test_what_gc_keeps_and_frees(lake):
    first = lake.snapshot().id
    second = lake.plan(merge_budget_tokens=3000)["snapshot"]
    lake.plan(merge_budget_tokens=2000)
    other = lake.stage(ablation("other", clean={"min_chars": 2}))["snapshot"]
    own_bytes = {each["name"]: each["bytes"] for each in lake.mixes()}
    assert list(own_bytes) == ["default", "default~1", "other", None]
    assert lake.gc().items() >= {"removed": [], "snapshots": [second], "bytes": own_bytes["default~1"]}.items()
    assert lake.gc(drop="other").items() >= {"removed": [], "snapshots": [other], "bytes": own_bytes["other"]}.items()
    assert lake.status()["name"] == "default"
    assert lake.gc(drop="export/bin")["snapshots"] == [first]
    with pytest.raises(StaleError, match="does not have"):
        lake.snapshot("export/bin")
    assert package.verify("lake").ok


@pytest.mark.parametrize("end", ["overwritten", "deleted"])
def test_an_exports_hold_ends_when_it_is_overwritten_or_dropped(lake, end):
    first = lake.snapshot().id
    lake.plan(merge_budget_tokens=3000)
    assert lake.gc()["snapshots"] == []
    lake.export(overwrite=True) if end == "overwritten" else shutil.rmtree("export/bin")
    assert lake.gc(drop="export/bin" if end == "deleted" else None)["snapshots"] == [first]


def test_an_export_that_was_renamed_keeps_its_snapshot_once_it_is_exported_again(lake):
    first = lake.snapshot().id
    lake.plan(merge_budget_tokens=3000)
    shards = stamps(Path(shutil.move("export/bin", "run-1")) / "mix")
    lake.export(out="run-1", mix="./run-1")
    lake.gc()
    assert lake.snapshot("./run-1").id == first and stamps(Path("run-1/mix")) == shards


def test_a_snapshot_is_kept_for_the_mix_that_goes_on_from_it(lake):
    lake.gc(drop="export/bin")
    first, phases = lake.snapshot().id, [{"name": "anneal", "tokens": 900, "weights": {"books": 1}}]
    sources = [{"name": "books", "max_epochs": 2}]
    later = lake.build(ablation("later", mix={"after": "default"}, phase=phases, source=sources))["snapshot"]
    assert re.search(r"anneal +books +0 → 9\d\d", mixlake("diff", "default").stdout)
    assert lake.gc(drop="default")["snapshots"] == []
    assert "later, which builds on it" in mixlake("gc").stdout
    assert [(each["name"], each["followers"]) for each in lake.mixes()] == [("later", []), (None, ["later"])]
    lake.gc(drop="export/later-bin")
    assert sorted(lake.gc(drop="later")["snapshots"]) == sorted([first, later])


def test_an_older_snapshot_warns_of_rows_that_are_now_excluded(lake):
    write_jsonl(Path("gone.jsonl"), [{"key": "web3"}])
    lake.stage(ablation("later", exclude=[{"name": "gone", "path": "gone.jsonl"}]))
    lake.export(out="again", mix="export/bin")
    assert 'export/bin holds 1 document that the list "gone" now excludes' in lake.warnings


def test_a_long_reader_holds_back_its_own_files_alone(lake):
    lake.gc(drop="export/bin")
    own = set(stamps(lake.path / "parts"))
    lake.stage(ablation("other", clean={"min_chars": 300}))
    with lake.snapshot("default").stream("SELECT text FROM kept") as batches:
        lake.gc(drop="other")
        assert set(stamps(lake.path / "parts")) == own
        lake.gc(drop="default")
        assert "a reader still holds" in lake.warnings[-1]
        assert len(batches.read_all()) == 180
    lake.gc()
    assert stamps(lake.path / "parts") == {}


def test_making_room_to_stage_again_spares_the_runs_new_tokenizer_and_lists(lake):
    write_tokenizer(Path(), WORDS[::-1])
    write_jsonl(Path("quiz.jsonl"), documents(2))
    edit("tokenizer =", 'benchmark = [{ name = "quiz", path = "quiz.jsonl", columns = ["text"] }]\ntokenizer =')
    lake.build(overwrite=True)
    assert package.verify("lake").faults == [] and not [each for each in lake.warnings if "missing" in each]


@pytest.mark.slow
def test_a_stage_file_that_comes_back_does_not_bring_back_its_swept_attributes(lake):
    lake.stage(ablation("other", dedup={"near": 0.8}, clean={"min_chars": 300}))
    for least in (310, 320, 330, 300):
        lake.stage(ablation("other", clean={"min_chars": least}))
    assert package.verify("lake").faults == []


def test_a_query_takes_parameters_and_tables(lake):
    query = "SELECT row FROM kept JOIN wanted USING (key) WHERE source = ?"
    found = lake.snapshot().sql(query, ["web"], {"wanted": pa.table({"key": ["web4", "books7"]})})
    assert found.to_pylist() == [{"row": 5}]


def test_the_manifest_names_its_snapshot_and_gains_that_without_overwrite(lake):
    path = Path("export/bin/manifest.json")
    manifest, shards = json.loads(path.read_text()), stamps(Path("export/bin/mix"))
    assert manifest["snapshot"] == lake.snapshot().id
    assert Recipe.from_dict(manifest["recipe"]).mix == lake.snapshot().recipe.mix
    path.write_text(json.dumps({key: value for key, value in manifest.items() if key not in ("snapshot", "recipe")}))
    assert lake.snapshot("export/bin").id == manifest["snapshot"]
    assert lake.export() == manifest and stamps(Path("export/bin/mix")) == shards


@pytest.mark.parametrize("flag", ["--lake", "--out"])
def test_a_url_is_no_place_to_write(lake, flag):
    before = sorted(Path().iterdir())
    url = "s3://bucket/x" if flag == "--lake" else "hf://datasets/me/x"
    assert "is the URL" in mixlake("build", "recipe.toml", flag, url, code=2).stderr
    with pytest.raises(UsageError, match="is the URL"):
        package.Lake(Path("gs://bucket/x")) if flag == "--lake" else lake.export(out="hf://datasets/me/x")
    assert sorted(Path().iterdir()) == before
