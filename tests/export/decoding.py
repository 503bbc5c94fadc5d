"""Read each format as its trainers do, from the documented layout and with none of mixlake's code."""

import gzip
import json
import struct
from itertools import accumulate, pairwise

import duckdb

TOKEN_FORMATS = ("bin", "bin32", "megatron", "ds", "llmc", "flat", "olmo", "hf", "parquet")
FORMATS = (*TOKEN_FORMATS, "jsonl", "nanochat")
SEPARATED = ("megatron", "ds", "llmc", "flat", "olmo", "hf")


def numbers(code, data):
    return list(struct.unpack(f"<{len(data) // struct.calcsize(code)}{code}", data))


def manifest_in(folder):
    return json.loads(next(folder.glob("manifest*.json")).read_text())


def bin_shard(path):
    data = path.read_bytes()
    _, count, tokens, flags = numbers("I", data[:16])
    assert flags == (path.suffix == ".bin32")
    offsets, ids = numbers("I", data[16 : 20 + 4 * count]), numbers("HI"[flags], data[20 + 4 * count :])
    assert offsets[0] == 0 and offsets[-1] == tokens == len(ids)
    return [ids[start:end] for start, end in pairwise(offsets)]


def _megatron(path):
    index, data = path.with_suffix(".idx").read_bytes(), path.read_bytes()
    magic, version, dtype, count, marks = struct.unpack("<9sQBQQ", index[:34])
    assert (magic, version, marks) == (b"MMIDIDX\0\0", 1, count + 1)
    lengths, rest = numbers("i", index[34 : 34 + 4 * count]), numbers("q", index[34 + 4 * count :])
    code, size = {8: ("H", 2), 4: ("i", 4)}[dtype]
    assert rest[count:] == list(range(count + 1)) and sum(lengths) * size == len(data)
    return [numbers(code, data[at : at + length * size]) for at, length in zip(rest[:count], lengths, strict=True)]


def _ds_shard(path):
    name, count, _ = path.with_suffix(".ds.metadata").read_text().split("\n")
    ids = numbers({"2": "H", "4": "I"}[name.rpartition("|")[2]], path.read_bytes())
    ends = numbers("Q", path.with_suffix(".ds.index").read_bytes())
    assert ends[-1] == len(ids) == int(count)
    return [ids[start:end] for start, end in pairwise([0, *ends])]


def _llmc_shard(path):
    data = path.read_bytes()
    magic, version, count, *zeros = numbers("i", data[:1024])
    ids = numbers({(20240520, 1): "H", (20240801, 7): "I"}[magic, version], data[1024:])
    assert count == len(ids) and not any(zeros)
    return ids


def _olmo_shard(path, code):
    ids, lines = numbers(code, path.read_bytes()), gzip.decompress(path.with_suffix(".csv.gz").read_bytes()).split()
    return [ids[int(start) : int(end)] for start, end in (line.split(b",") for line in lines)]


def files(folder, format, split):
    """A split's files in the order of their names, as a trainer finds them. "val/de" is a part of validation."""
    split, _, part = split.partition("/")
    if format in ("bin", "bin32"):
        home, pattern = {"train": "mix", "val": "val"}[split] + format[3:], f"shard-*.{format}"
    elif format in ("megatron", "flat", "llmc", "nanochat"):
        home = split if part else ""
        pattern = {"llmc": f"mix_{split}_??????.bin", "nanochat": f"{split}*.parquet"}.get(format, f"{split}*.bin")
    else:
        home, pattern = split, "shard-*." + {"olmo": "npy", "hf": "parquet"}.get(format, format)
    return sorted((folder / home / part).glob(pattern))


def table(folder, format, split, columns):
    """Rows of Parquet through DuckDB, and of `jsonl` through the standard library."""
    paths = files(folder, format, split)
    if format != "jsonl":
        with duckdb.connect() as db:
            return [row for path in paths for row in db.read_parquet(str(path)).select(*columns).fetchall()]
    lines = (json.loads(line) for path in paths for line in path.read_bytes().splitlines())
    return [tuple(line[name] for name in columns) for line in lines]


def stored(folder, format, split="train"):
    """The ids of a split with their separators: a list for each document, or each file where there is no index."""
    if format in ("parquet", "hf"):
        return [ids for (ids,) in table(folder, format, split, ["input_ids" if format == "hf" else "tokens"])]
    code = "H" if manifest_in(folder)["tokenizer"]["vocab_size"] <= 65_536 else "I"
    read = {
        "megatron": _megatron,
        "ds": _ds_shard,
        "llmc": lambda path: [_llmc_shard(path)],
        "flat": lambda path: [numbers(code, path.read_bytes())],
        "olmo": lambda path: _olmo_shard(path, code),
    }.get(format, bin_shard)
    return [each for path in files(folder, format, split) for each in read(path)]


def joined(documents, before=(), after=()):
    return [token for document in documents for token in (*before, *document, *after)]


def decoded(folder, format, eos, split="train"):
    """The documents of an export that has the format's default separators, without them."""
    found = stored(folder, format, split)
    if format in ("megatron", "ds", "olmo", "hf"):
        assert all(document[-1] == eos for document in found)
        return [document[:-1] for document in found]
    if format in ("llmc", "flat"):
        assert all(ids[0 if format == "llmc" else -1] == eos for ids in found)
        ids = joined(found)
        ids = [*ids, eos] if format == "llmc" else [eos, *ids]
        return [ids[start + 1 : end] for start, end in pairwise(at for at, token in enumerate(ids) if token == eos)]
    return found


def bin_bytes(documents, vocab_size):
    """A `bin` shard, for tests that forge one."""
    offsets = [0, *accumulate(map(len, documents))]
    header = [vocab_size, len(documents), offsets[-1], 0, *offsets]
    return struct.pack(f"<{len(header)}I{offsets[-1]}H", *header, *joined(documents))
