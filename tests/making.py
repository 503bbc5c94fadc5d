"""Make small inputs, recipes and lakes."""

import atexit
import functools
import json
import random
import shutil
import tempfile
from pathlib import Path

from mixlake import Lake
from mixlake.catalog.codec import load_catalog
from mixlake.catalog.retention import files_of
from mixlake.catalog.snapshots import resolve
from mixlake.storage.lake_files import LakeFiles

_WORDS = """the and of to that is in for with as be have river stone lantern garden window harbour letter winter market
teacher sailor engine bridge forest candle mirror pocket thunder basket copper meadow signal ladder carried found
painted mended opened watched counted followed borrowed quiet narrow bright heavy early distant careful green"""
WORDS = _WORDS.split()
LENIENT = {"min_chars": 1, "min_tokens": 1}


def prose(rng, words=60):
    return " ".join(rng.choices(WORDS, k=words)).capitalize() + "."


def documents(count, seed=0, words=(20, 120)):
    """Rows of distinct made-up text."""
    rng = random.Random(seed)
    return [{"text": prose(rng, rng.randint(*words))} for _ in range(count)]


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_tokenizer(folder, words=WORDS):
    """A tokenizer with an id for each word. It loads at once, where a full vocabulary would take most of a run."""
    vocabulary = {word: number for number, word in enumerate(["[UNK]", ".", *words])}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"}
    definition = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    return folder / "tokenizer.json"


@functools.cache
def tiny_tokenizer():
    """A byte-level BPE tokenizer, like the default one, with its first special tokens. Its merges spell `WORDS`."""
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens, merges = [*special, *map(chr, printable), *map(chr, range(256, 512 - len(printable)))], {}
    for word in (f"Ġ{word}" for word in WORDS):  # Ġ stands for a space
        merges |= {word[: end + 1]: [word[:end], word[end]] for end in range(1, len(word))}
    vocabulary = {token: number for number, token in enumerate([*tokens, *merges])}
    by_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    definition = {
        "version": "1.0",
        "added_tokens": [{"id": id, "content": each, "special": True, **flags} for id, each in enumerate(special)],
        "pre_tokenizer": by_bytes,
        "decoder": by_bytes,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": list(merges.values())},
    }
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": tokens[0]}))
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    return folder / "tokenizer.json"


def write_toml(path, **keys):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in keys.items()))
    return path


def write_recipe(folder, sources, name="recipe.toml", **tables):
    """Write a recipe. `sources` maps each name to its keys; its `rows`, if any, go to `<name>.jsonl`.

    `tables` are the recipe's other keys, such as `mix={...}` or `benchmark=[{...}]`.
    """
    entries = []
    for source, keys in sources.items():
        keys = dict(keys)
        if "rows" in keys:
            keys["path"] = write_jsonl(folder / f"{source}.jsonl", keys.pop("rows")).name
        entries.append({"name": source, **keys})
    recipe = {"tokenizer": str(tiny_tokenizer()), "clean": LENIENT, **tables, "source": entries}
    return write_toml(folder / name, **recipe)


def _toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def open_lake(folder):
    """`<folder>/lake`, whose `warnings` and `notes` are recorded."""
    said = {"warning": [], "note": []}
    lake = Lake(folder / "lake", progress=lambda event: said.get(event.kind, []).append(event.text))
    lake.warnings, lake.notes = said.values()
    return lake


def build(folder, sources, options=None, **tables):
    """Build `<folder>/lake` into `<folder>/out`, in this process. Gives the lake, as `open_lake` does."""
    lake = open_lake(folder)
    lake.build(write_recipe(folder, sources, **tables), **{"out": folder / "out", "overwrite": True, **(options or {})})
    return lake


def rows(lake, query):
    return [tuple(row.values()) for row in lake.sql(query).to_pylist()]


def contents(folder):
    """Every visible file's bytes, by its relative path."""
    files = (
        path for path in sorted(folder.rglob("*")) if path.is_file() and "/." not in f"/{path.relative_to(folder)}"
    )
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def stamps(folder):
    """Each file's modification time. A link stands for its target."""
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def tables_of(path, ref=None):
    """The catalog's records for a snapshot, for tests of what the public interface does not show."""
    return resolve(LakeFiles(path), load_catalog(LakeFiles(path)), ref)


def listed_files(path):
    return files_of(LakeFiles(path), load_catalog(LakeFiles(path)))


def stage_files(path, source):
    """The source's stage files in the mix last built, or as far as its first build got."""
    tables = tables_of(path)
    stages = [*filter(None, [tables.snapshot.stages.get(source)]), *tables.catalog.mixes[tables.mix].stages]
    return next(stage for stage in stages if stage.source == source).parts.read(tables.lake)


def shards_in(folder):
    """An export's files, less what its manifest says about the recipe that made it."""
    files = contents(folder)
    manifest = json.loads(files["manifest.json"])
    return files | {
        "manifest.json": {key: value for key, value in manifest.items() if key not in ("snapshot", "recipe")}
    }
