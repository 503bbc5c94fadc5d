"""Store a tiny lake and its exports in the current formats, with their sources.

    python tests/released/freeze.py tests/released/v3

Run it once for each new format version. What it has stored is never changed afterwards.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import msgspec

from mixlake import Lake
from mixlake.catalog.codec import encode_catalog
from mixlake.catalog.model import Catalog
from mixlake.catalog.views import VIEWS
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
        {"text": "send the blue wool and two sheets of stamps to ada@mill.org"},
        *({"text": " ".join(FERRY.split()[start::-1][:10])} for start in range(9, 19)),  # enough to hold some out
    ],
}
FILES = {
    "recipe.toml": """\
tokenizer = "words.json"
clean = { min_chars = 10, min_tokens = 2 }
dedup = { near = 0.8 }
mix = { shard_tokens = 30, val_stride = 4 }
source = [{ name = "notes", path = "notes.jsonl", key = "id" }, { name = "letters", path = "letters.jsonl" }]
benchmark = [{ name = "quiz", path = "quiz.jsonl", columns = ["question"] }]
exclude = [{ name = "takedowns", path = "takedowns.jsonl", erase = true }]
""",
    "anneal.toml": """\
extends = "recipe.toml"
clean = { long = "split", max_tokens = 8, edit = ["emails"] }
attribute = [
    { name = "size", python = "scorers.py:size" },
    { name = "stars", path = "stars.csv" },
    { name = "best", sql = "coalesce(stars, 0) + size.words" },
]
filter = [{ name = "long", keep = "size.words > 9" }]
pool = [
    { name = "top", top = 0.5, order_by = "best", weight = 1, max_epochs = 4 },
    { name = "rest", by = "source", weight = 1, max_epochs = 4 },
]
phase = [{ name = "stable", tokens = 50 }, { name = "anneal", tokens = 20, weights = { top = 1 } }]
""",
    "further.toml": """\
extends = "anneal.toml"
mix = { after = "anneal", after_tokens = 30 }
phase = [{ name = "further", tokens = 30 }]
""",
    "tune.toml": """\
name = "tune"
tokenizer = "words.json"
mix = { val_stride = 0 }
source = [
    { name = "chats", path = "chats.jsonl", messages = "messages", chat_template = "turns.jinja" },
    { name = "letters", path = "letters.jsonl" },
]
attribute = [{ name = "topic", use = "classifier", path = "topics.jsonl", column = "topic" }]
""",
    "turns.jinja": "{% for each in messages %}{{ each.role }} {{ each.content }} <eos> {% endfor %}",
    "scorers.py": 'def size(texts):\n    return [{"words": len(text.split())} for text in texts]\n',
    "stars.csv": "key,stars\nn1,5\nn7,2\n",
}


def views_of(lake, ref=None):
    return {view: lake.sql(f"FROM {view} ORDER BY ALL", mix=ref).to_pylist() for view in VIEWS}


def write_inputs():
    for name, text in FILES.items():
        Path(name).write_text(text)
    tables = SOURCES | {"quiz": [{"question": QUESTION}], "takedowns": [{"key": "n5"}]}
    notes, letters = ([row["text"] for row in rows] for rows in SOURCES.values())
    tables["chats"] = [
        {"messages": [{"role": "user", "content": asked}, {"role": "assistant", "content": said}]}
        for asked, said in zip(notes[1:4], letters[2:5], strict=True)
    ]
    tables["topics"] = [
        {"text": f"{text} {number}", "topic": topic}
        for topic, text in (("travel", FERRY), ("home", notes[1]))
        for number in range(15)
    ]
    for name, rows in tables.items():
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    words = sorted({word for rows in SOURCES.values() for row in rows for word in row["text"].split()})
    model = {"type": "WordLevel", "unk_token": "?", "vocab": {word: n for n, word in enumerate(["?", "<eos>", *words])}}
    parts = dict.fromkeys(["truncation", "padding", "normalizer", "post_processor", "decoder"])
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    parts["added_tokens"] = [{"id": 1, "content": "<eos>", "special": True, **flags}]
    Path("words.json").write_text(json.dumps(tokenizer | parts))
    Path("tokenizer_config.json").write_text('{"eos_token": "<eos>"}')
    Path("audit").mkdir()
    Path("audit/notes.u8").write_bytes(bytes([0, 0, 1, 0]))
    Path("audit/letters.u8").write_bytes(bytes(13))
    summary = {"criterion": "birds", "k": 1, "sources": {"notes": {}}, "scanned_sources": list(SOURCES)}
    Path("audit/filter.json").write_text(json.dumps(summary))


def forget_folder(lake, folder):
    """Make the lake look as if it had been built in /project, and then moved."""
    catalog = msgspec.json.decode((lake / "lake.json").read_text().replace(folder, "/project"), type=Catalog)
    LakeFiles(lake).write_catalog(encode_catalog(catalog))
    for record in lake.glob(".exports/*"):
        record.write_text(record.read_text().replace(folder, "/project"))


def freeze(target):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_inputs()
        lake = Lake("lake")
        lake.build("tune.toml", format="hf", pack=32, out="packed")
        lake.export("bin", "masked", mix="tune")
        lake.build("anneal.toml", format="megatron", out="phases")
        lake.plan("further.toml")
        lake.build("recipe.toml", merge_budget_tokens=20, out="shards")
        lake.build("recipe.toml", exclude_dir="audit", out="shards", overwrite=True)
        snapshots = {each["name"]: {"id": each["snapshot"], **views_of(lake, each["name"])} for each in lake.mixes()}
        Path("snapshots.json").write_text(json.dumps(snapshots) + "\n")
        Path("views.json").write_text(json.dumps(views_of(lake)) + "\n")
        forget_folder(lake.path, os.path.realpath(folder))
        shutil.copytree(".", target, symlinks=True, ignore=shutil.ignore_patterns(".digests", "__pycache__"))


if __name__ == "__main__":
    freeze(Path(sys.argv[1]).absolute())
