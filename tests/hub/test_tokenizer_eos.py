"""EOS is the one that the tokenizer's configs name, and no text ever becomes it."""

import json
import math

import pytest
import standin
from making import build, documents, rows, write_recipe, write_tokenizer
from running import hub_tokenizer

from mixlake import SourceError

SOURCES = {"a": {"rows": documents(5)}}


def eos_of(folder):
    return json.loads((folder / "out/manifest.json").read_text())["tokenizer"]["eos_id"]


@pytest.mark.parametrize("model", ["google-t5/t5-small", "openai-community/gpt2"])
@pytest.mark.slow
def test_text_that_spells_a_special_token_stays_text(tmp_path, model):
    path = hub_tokenizer(model)
    special = {each["content"]: each["id"] for each in json.loads(path.read_bytes())["added_tokens"]}
    special = {token: id for token, id in special.items() if token != "<unk>" and "extra_id" not in token}
    found = [{"text": text} for token in special for text in (f"one {token} two", f"one{token}two", token)]
    lake = build(tmp_path, {"a": {"rows": found}}, {"format": "bin32"}, tokenizer=str(path), mix={"val_stride": 0})
    assert rows(lake, "SELECT text FROM kept ORDER BY row") == [(row["text"],) for row in found]
    assert not {id for (id,) in rows(lake, "SELECT unnest(tokens) FROM kept")} & set(special.values())


@pytest.mark.parametrize(
    ("configs", "eos", "said"),
    [
        ({"config.json": {"eos_token_id": [3, 5]}}, 3, "took id 3 in config.json, not id 5"),
        ({"config.json": {"eos_token_id": 3}, "tokenizer_config.json": {"eos_token": "and"}}, 3, None),
        ({"config.json": {"eos_token_id": 5}, "tokenizer_config.json": {"eos_token": "and"}}, 3, 'took "and" (id 3)'),
    ],
)
def test_configs_that_disagree_on_eos(tmp_path, configs, eos, said):
    for name, content in configs.items():
        (tmp_path / name).write_text(json.dumps(content))
    lake = build(tmp_path, SOURCES, tokenizer=str(write_tokenizer(tmp_path)))
    assert eos_of(tmp_path) == eos
    assert [said in warning for warning in lake.warnings if "EOS" in warning] == [True] * bool(said)


@pytest.fixture
def model(hub, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda seconds: None)
    # The stand-in serves datasets alone, and a model's files are fetched in the same way.
    method, pattern, handler = next(route for route in standin._ROUTES if "/resolve/" in route[1])
    monkeypatch.setattr(standin, "_ROUTES", [*standin._ROUTES, (method, pattern.removeprefix("/datasets"), handler)])
    files = {"tokenizer.json": write_tokenizer(tmp_path / "model"), "tokenizer_config.json": '{"eos_token": "and"}'}
    hub.commit("me/model", files)
    return "me/model"


def test_a_config_that_cannot_be_fetched_pins_nothing(hub, tmp_path, model):
    fault = hub.fail(503, "tokenizer_config.json", times=math.inf)
    with pytest.raises(SourceError, match=r"tokenizer_config\.json"):
        build(tmp_path, SOURCES, tokenizer=model)
    hub.faults.remove(fault)
    build(tmp_path, SOURCES, tokenizer=model)
    assert eos_of(tmp_path) == 3


def test_a_lake_in_which_the_release_pinned_no_eos_gets_it(hub, tmp_path, model, release):
    fault = hub.fail(403, "tokenizer_config.json", times=math.inf)
    release("build", write_recipe(tmp_path, SOURCES, tokenizer=model), "--out", "out", cwd=tmp_path)
    assert eos_of(tmp_path) is None
    hub.faults.remove(fault)
    build(tmp_path, SOURCES, tokenizer=model)
    assert eos_of(tmp_path) == 3
