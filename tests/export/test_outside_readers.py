"""Set MIXLAKE_DATATROVE_PYTHON to the Python of an environment with datatrove[processing], tokenizers<1 and torch."""

import json
import os
import subprocess
from itertools import groupby
from pathlib import Path

import pytest
from decoding import joined
from exporting import MIX, planned
from making import build, documents
from running import hub_tokenizer

import mixlake
from mixlake.recipe.model import DEFAULT_TOKENIZER

PYTHON = os.environ.get("MIXLAKE_DATATROVE_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="MIXLAKE_DATATROVE_PYTHON is not set")


@pytest.mark.parametrize(
    ("model", "eos", "token_size", "start_method"),
    [(DEFAULT_TOKENIZER, "<|endoftext|>", 2, "fork"), ("FacebookAI/xlm-roberta-base", "</s>", 4, "spawn")],
)
def test_datatrove_and_pytorch_agree(tmp_path, model, eos, token_size, start_method):
    rows = [{"text": f"{row['text']} ประเทศไทย 漢字"} for row in documents(120)]
    tokenizer = str(hub_tokenizer(model))
    lake = build(tmp_path, {"a": {"rows": rows}}, {"format": "bin32"}, tokenizer=tokenizer, mix=MIX)
    manifest = lake.export("ds", tmp_path / "ds")
    lake.export("megatron", tmp_path / "megatron")
    shards = [list(group) for _, group in groupby(planned(lake, "train", "shard, text, tokens"), lambda row: row[0])]
    case = {
        "tokenizer": tokenizer,
        "eos": eos,
        "token_size": token_size,
        "start_method": start_method,
        "shards": [[text for _, text, _ in shard] for shard in shards],
        **{name: str(tmp_path / at) for name, at in (("theirs", "theirs"), ("ds", "ds/train"), ("bin32", "out"))},
    }
    (tmp_path / "case.json").write_text(json.dumps(case))
    printed = subprocess.check_output(
        [PYTHON, Path(__file__).with_name("outside_readers.py"), tmp_path / "case.json"],
        env=os.environ | {"PYTHONPATH": str(Path(mixlake.__file__).parents[1]), "HF_HUB_OFFLINE": "1"},
    )
    found = json.loads(printed)

    def theirs(folder, suffix):
        (path,) = (tmp_path / "theirs" / str(folder)).glob(f"*.{suffix}")
        return path.read_bytes()

    assert len(shards) > 1
    for suffix in ("bin", "idx"):
        assert (tmp_path / f"megatron/train.{suffix}").read_bytes() == theirs("megatron", suffix)
    windows = []
    for number, shard in enumerate(shards):
        for suffix in ("ds", "ds.index", "ds.metadata"):
            due = theirs(number, suffix).replace(tokenizer.encode(), manifest["tokenizer"]["id"].encode())
            assert (tmp_path / f"ds/train/shard-{number:04d}.{suffix}").read_bytes() == due
        separated = [[*tokens, manifest["tokenizer"]["eos_id"]] for _, _, tokens in shard]
        ids, places = joined(separated), joined(range(len(document)) for document in separated)
        for at in range(0, len(ids) - 31, 32):
            windows.append([ids[at : at + 32], [min(place, step) for step, place in enumerate(places[at : at + 32])]])
    assert found["windows"] == windows
    assert found["documents"] == planned(lake)
    stream = joined(planned(lake), after=[manifest["tokenizer"]["eos_id"]])
    assert found["inputs"] == stream[: (len(stream) - 1) // 64 * 64]
