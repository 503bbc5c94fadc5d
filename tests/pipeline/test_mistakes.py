"""Each usual mistake ends with its exit code and a way out, and costs nothing that was built."""

import json

import pytest
from making import build, contents, documents, rows, write_jsonl, write_recipe
from running import hub_tokenizer, mixlake, mixlake_json

from mixlake import Lake, MixlakeError, Recipe, SourceError, StaleError, UsageError
from mixlake.stage.gates import GATES, Gate
from mixlake.storage.locks import sole_writer

GOOD = {"a": {"path": "a.jsonl"}}


@pytest.fixture
def built(tmp_path):
    return build(tmp_path, {"a": {"rows": [row | {"lang": "en"} for row in documents(40)]}})


@pytest.mark.parametrize(
    ("sources", "tables", "code", "words"),
    [
        (GOOD, {"clean": {"min_char": 1}}, 2, ['"min_char"', 'did you mean "min_chars"']),
        ({"a": {"path": "a.jsonl", "text": "txet"}}, {}, 2, ['"txet"', 'did you mean "text"', "a.jsonl"]),
        ({"a": {"path": "*.jsnol"}}, {}, 3, ["no file matches", "*.jsnol", "relative to the recipe"]),
        (GOOD, {"tokenizer": "missing/tokenizer.json"}, 3, ["tokenizer", "set tokenizer"]),
        (GOOD, {"tokenizer": "FacebookAI/xlm-roberta-base"}, 2, ["250,002", "--format bin32"]),
        ({"a": {"path": "a.jsonl", "min_chars": "1M"}}, {}, 4, ["would be empty", "FROM funnel"]),
        (GOOD, {"mix": {"seed": 1}}, 6, ["another export", "--overwrite"]),
    ],
)
@pytest.mark.slow
def test_a_mistake_in_the_recipe(tmp_path, built, sources, tables, code, words):
    before = contents(tmp_path / "out")
    if code == 2 and "tokenizer" in tables:
        tables = {"tokenizer": str(hub_tokenizer(tables["tokenizer"]))}
    write_recipe(tmp_path, sources, "wrong.toml", **tables)
    flags = [] if "--overwrite" in words else ["--overwrite"]
    result = mixlake("build", "wrong.toml", "--out", "out", "--json", *flags, cwd=tmp_path, code=code)
    error = json.loads(result.stdout)["error"]
    assert error["code"] == code
    assert all(word in error["message"] and word in result.stderr for word in words), result.stderr
    assert contents(tmp_path / "out") == before
    if code != 4:
        assert rows(built, "SELECT count(*) FROM kept") == [(40,)]
    built.build(tmp_path / "recipe.toml", out=tmp_path / "out")
    assert contents(tmp_path / "out") == before


def test_a_hub_tokenizer_that_cannot_be_had(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    write_recipe(tmp_path, {"a": {"rows": documents(3)}}, tokenizer="nobody/nothing")
    assert "hf auth login" in mixlake("build", "recipe.toml", cwd=tmp_path, code=3).stderr


def test_a_second_writer_is_refused_and_readers_are_not(tmp_path, built):
    with sole_writer(built.path):
        assert "another process is writing" in mixlake("build", cwd=tmp_path, code=7).stderr
        assert mixlake_json("status", cwd=tmp_path)["funnel"][0]["documents"] == 40


def test_export_refuses_a_plan_that_is_out_of_date(tmp_path, built):
    write_recipe(tmp_path, GOOD, mix={"seed": 5})
    assert "mixlake plan" in mixlake("export", cwd=tmp_path, code=6).stderr
    assert not (tmp_path / "export").exists()
    assert built.status()["stale"] == ["the recipe has changed: mix.seed: 20260919 → 5"]
    mixlake("plan", cwd=tmp_path)
    mixlake("export", cwd=tmp_path)


def test_plan_refuses_a_source_that_is_short(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", documents(2000, words=(300, 600)))
    lake = build(tmp_path, {"a": {"path": "a.jsonl", "tokens": 1000}})
    write_recipe(tmp_path, {"a": {"path": "a.jsonl", "tokens": "800k"}})
    with pytest.raises(MixlakeError, match="short of its budget") as caught:
        lake.plan()
    assert caught.value.exit_code == 6


def test_the_other_sources_are_staged_when_one_fails(tmp_path):
    with pytest.raises(SourceError, match='source "gone"'):
        build(tmp_path, {"gone": {"path": "nowhere/*"}, "a": {"rows": documents(7)}})
    lake = Lake(tmp_path / "lake")
    assert rows(lake, "SELECT source, count(*), (SELECT count(*) FROM plan) FROM documents GROUP BY 1") == [("a", 7, 0)]
    assert lake.status()["stale"] == ['source "gone" is not staged']


def test_a_fault_beyond_the_budget_is_ignored_until_it_is_reached(tmp_path):
    write_jsonl(tmp_path / "data/1.jsonl", documents(30))
    (tmp_path / "data/2.jsonl").write_text("<html>busy</html>")
    build(tmp_path, {"a": {"path": "data", "tokens": 500, "file_order": "path"}})
    with pytest.raises(SourceError, match=r"2\.jsonl"):
        build(tmp_path, {"a": {"path": "data", "tokens": 50_000}})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"key": "langs"}, 'did you mean "lang"'),
        ({"where": "lnag = 'en'"}, 'no column "lnag"'),
        ({"where": "lang ="}, "not a SQL expression"),
        ({"where": "lang"}, "true or false"),
        ({"where": "random() < 0.5"}, "set sample"),
        ({"min_score": 3}, '"int_score" or "score"'),
        ({"keep_columns": ["title"]}, 'no column "title"'),
        ({"tokens": "12 apples"}, "a whole number"),
        ({"name": "default"}, "reserves"),
        ({"name": "../up"}, "a letter or digit"),
        ({"hub": "a/b"}, "exactly one of"),
        ({"quality": ["gofer"]}, '"gopher"'),
        ({"quality_limits": {"min_word": 3}}, 'did you mean "min_words"'),
    ],
)
def test_a_bad_source_setting_is_refused_before_any_work(tmp_path, keys, message):
    with pytest.raises(UsageError, match=message):
        build(tmp_path, {"first": {"rows": documents(3)}, "a": {"rows": [{"text": "some text", "lang": "en"}], **keys}})
    assert not (tmp_path / "lake/stage").exists()


def test_a_recipe_survives_its_own_dict(tmp_path):
    recipe = Recipe.load(write_recipe(tmp_path, {"a": {"path": ["x", "y"], "tokens": "1.3B", "quality": ["gopher"]}}))
    again = Recipe.from_dict(json.loads(json.dumps(recipe.to_dict())), tmp_path)
    assert again.sources == recipe.sources
    assert again.sources[0].tokens == 1_300_000_000


def test_usage_errors_on_the_command_line(tmp_path):
    assert 'did you mean "build"' in mixlake("biuld", cwd=tmp_path, code=2).stderr
    assert mixlake_json("build", "--wrokers", "2", cwd=tmp_path, code=2)["error"]["code"] == 2
    assert "1GB or more" in mixlake("build", "--memory", "10MB", cwd=tmp_path, code=2).stderr
    assert "mixlake init" in mixlake("build", cwd=tmp_path, code=2).stderr
    assert "no lake" in mixlake("status", cwd=tmp_path, code=2).stderr
    assert not list(tmp_path.iterdir())


def test_a_publication_inside_a_source_folder_is_not_read_back(tmp_path):
    write_jsonl(tmp_path / "data/a.jsonl", documents(40))
    lake = build(tmp_path, {"a": {"path": "data"}})
    said = mixlake("publish", "me/mix", "--dry-run", "data/preview", cwd=tmp_path).stdout
    assert "Nothing was uploaded" in said
    assert "passed over what mixlake wrote in preview" in mixlake("build", cwd=tmp_path).stderr
    assert rows(lake, "SELECT count(*) FROM documents") == [(40,)]
    assert rows(build(tmp_path, {"a": {"path": "data/preview"}}), "SELECT count(*) FROM kept") == [(40,)]


def test_weights_that_leave_much_unused_name_the_source_that_ran_out(tmp_path):
    def warned(small, **mix):
        sources = {
            "big": {"rows": documents(400), "weight": 1},
            "small": {"rows": documents(40, 1), "weight": 1, **small},
        }
        return [text for text in build(tmp_path, sources, mix=mix).warnings if "unused" in text]

    [text] = warned({})
    assert 'source "small" runs out' in text and "max_epochs (now 1)" in text
    assert not warned({"max_epochs": 20})
    assert not warned({}, tokens=1000)


@pytest.mark.parametrize(
    ("arguments", "way_out"),
    [
        (["build", "."], "`mixlake init .`"),
        (["publish", "me/mix", "--dry-run"], "`mixlake publish --help`"),
        (["verify", "holder"], "did you mean holder/out?"),
        (["why", "--key", "/home/me/pages/p17.html"], 'did you mean "pages/p17.html"?'),
        (["why", "--key", "P17.html"], 'did you mean "pages/p17.html"?'),
    ],
)
@pytest.mark.slow
def test_a_near_miss_on_the_command_line(tmp_path, arguments, way_out):
    pages = [row | {"id": f"pages/p{number}.html"} for number, row in enumerate(documents(30))]
    build(tmp_path, {"a": {"rows": pages}}, {"out": tmp_path / "holder/out"})
    assert way_out in mixlake(*arguments, cwd=tmp_path, code=2).stderr


def test_a_misspelt_keyword(built):
    with pytest.raises(UsageError, match='did you mean "overwrite"'):
        built.build(overwite=True)
    with pytest.raises(UsageError, match='did you mean "budget_tokens"'):
        built.stage(budget_token=5)


def test_a_gate_that_is_added_as_the_docs_say_is_known_to_why_and_the_report(tmp_path, monkeypatch):
    monkeypatch.setitem(GATES, "first", Gate("is the first row", lambda _, rows: [(rows[0], "no luck")]))
    snapshot = build(tmp_path, {"a": {"rows": documents(9)}}).snapshot()
    [fate] = snapshot.why("a:1")["documents"]
    assert (fate["reason"], fate["detail"]) == ("first", "no luck")
    assert "is the first row" in snapshot.report()


def test_a_forgotten_overwrite_is_refused_before_the_work(tmp_path, tokenised):
    sources = {"a": {"rows": documents(9)}}
    build(tmp_path, sources)
    tokenised.clear()
    for changed, options in ((sources | {"b": {"rows": documents(9, seed=1)}}, {}), (sources, {"format": "jsonl"})):
        with pytest.raises(StaleError, match="holds another export"):
            build(tmp_path, changed, options | {"overwrite": False})
    assert not any(row["text"] in tokenised for row in documents(9, seed=1))
    build(tmp_path, sources, {"overwrite": False})
