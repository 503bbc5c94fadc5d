"""Store a tiny lake and export in the current formats: `python tests/released/freeze.py tests/released/v2`.

Run it once for each new format version. What it has stored is never changed afterwards.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from mixlake import Lake, Recipe
from mixlake.catalog.codec import encode_catalog, load_catalog
from mixlake.catalog.views import VIEWS
from mixlake.hub.portable import portable
from mixlake.storage.lake_files import LakeFiles

FERRY = "the ferry leaves the north pier at dawn and comes back when the lamps are lit along the quay"
QUESTION = "how many baskets of pears did the miller carry up the hill"
SOURCES = {
    "notes": [
        {"id": "n1", "text": FERRY},
        {"id": "n2", "text": "a kettle hums on the stove while rain taps at the kitchen window"},
        {"id": "n2", "text": "this note has the key of the kettle"},
        {"id": "n3", "text": "tiny"},
        {"id": "n4", "text": f"the teacher asked {QUESTION} and waited"},
        {"id": "n5", "text": "please take this note down"},
        {"id": "n6", "text": "an audit will mask the heron that stands in the reeds"},
        {"id": "n7", "text": "the night train slows before the bridge and whistles twice"},
    ],
    "letters": [
        {"text": FERRY},
        {"text": f"{FERRY} again"},
        {"text": "dear friend the plums are ripe and the ladder is mended"},
        {"text": "we walked to the lighthouse and counted the steps"},
        {"text": "send the blue wool and two sheets of stamps"},
    ],
}
RECIPE = {
    "tokenizer": "words.json",
    "clean": {"min_chars": 10, "min_tokens": 2},
    "dedup": {"near": 0.8},
    "mix": {"shard_tokens": 30, "val_stride": 4},
    "source": [{"name": name, "path": f"{name}.jsonl"} for name in SOURCES],
    "benchmark": [{"name": "quiz", "path": "quiz.jsonl", "columns": ["question"]}],
    "exclude": [{"name": "takedowns", "path": "takedowns.jsonl"}],
}


def views_of(lake):
    return {view: lake.sql(f"FROM {view} ORDER BY ALL").to_pylist() for view in VIEWS}


def write_inputs():
    tables = SOURCES | {"quiz": [{"question": QUESTION}], "takedowns": [{"key": "n5"}]}
    for name, rows in tables.items():
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    words = sorted({word for rows in SOURCES.values() for row in rows for word in row["text"].split()})
    model = {"type": "WordLevel", "unk_token": "?", "vocab": {word: n for n, word in enumerate(["?", "<eos>", *words])}}
    parts = dict.fromkeys(["truncation", "padding", "normalizer", "post_processor", "decoder"])
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model}
    Path("words.json").write_text(json.dumps(tokenizer | parts))
    Path("tokenizer_config.json").write_text('{"eos_token": "<eos>"}')
    Path("audit").mkdir()
    Path("audit/notes.u8").write_bytes(bytes([0, 0, 1, 0]))
    Path("audit/letters.u8").write_bytes(bytes(3))
    summary = {"criterion": "birds", "k": 1, "sources": {"notes": {}}, "scanned_sources": list(SOURCES)}
    Path("audit/filter.json").write_text(json.dumps(summary))


def freeze(target):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_inputs()
        lake = Lake("lake")
        lake.build(Recipe.from_dict(RECIPE), exclude_dir="audit", out="shards")
        files = LakeFiles(lake.path)
        files.write_catalog(encode_catalog(portable(load_catalog(files))))  # nothing of the machine that made it
        shutil.rmtree(lake.path / ".exports")
        (lake.path / ".digests").unlink()
        for name in ("lake", "shards"):
            shutil.copytree(name, target / name)
        (target / "views.json").write_text(json.dumps(views_of(lake)) + "\n")


if __name__ == "__main__":
    freeze(Path(sys.argv[1]).absolute())
