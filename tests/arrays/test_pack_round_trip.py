"""Random nested records, packed and then rebuilt from the arrays by plain Python."""

import hashlib
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from array_commands import audit, contents, pack

from mixlake.arrays.npz import open_npz
from mixlake.arrays.packing import kernels
from mixlake.text.tokenizer import Tokenizer

FILLS = {"int": -1, "float": 0.5, "bool": True, "text": "∅"}
TOML_FILLS = {"int": "-1", "float": "0.5", "bool": "true", "text": '"∅"'}
TYPES = {"int": pa.int64(), "float": pa.float64(), "bool": pa.bool_(), "text": pa.string()}


def random_shape(rng, depth):
    """A leaf's name, [the items' shape], or {field: shape}."""
    roll = rng.random()
    if depth == 0 or roll < 0.25:
        return rng.choice(list(FILLS))
    if roll < 0.65:
        return [random_shape(rng, depth - 1)]
    return {name: random_shape(rng, depth - 1) for name in rng.sample("abcd", rng.randint(1, 3))}


def random_value(rng, shape):
    if rng.random() < 0.15:
        return None
    if isinstance(shape, list):
        return [random_value(rng, shape[0]) for _ in range(rng.choice([0, 0, 1, 2, 4]))]
    if isinstance(shape, dict):
        return {name: random_value(rng, inner) for name, inner in shape.items() if rng.random() < 0.9}
    return {
        "int": rng.randrange(-(2**63), 2**63) >> rng.randrange(64),
        "float": rng.uniform(-9, 9),
        "bool": rng.random() < 0.5,
        "text": rng.choice(["", "né", "2026-01-01", "漢字\n", "12"]),
    }[shape]


def filled(value, shape, items=0):
    """What `value` should come back as. With `items`, every list is given that many."""
    if isinstance(shape, list):
        return [filled(item, shape[0], items) for item in value or [None] * items]
    if isinstance(shape, dict):
        return {name: filled((value or {}).get(name), inner, items) for name, inner in shape.items()}
    return FILLS[shape] if value is None else value


def arrow_type(shape):
    if isinstance(shape, dict):
        return pa.struct({name: arrow_type(inner) for name, inner in shape.items()})
    return pa.large_list(arrow_type(shape[0])) if isinstance(shape, list) else TYPES[shape]


def spec_of(shape, path=""):
    if isinstance(shape, dict):
        return "".join(spec_of(inner, f"{path}.{name}".lstrip(".")) for name, inner in shape.items())
    return spec_of(shape[0], path) if isinstance(shape, list) else f'[field."{path}"]\nfill = {TOML_FILLS[shape]}\n'


def rebuilt(arrays, shape, index, path="", depth=0):
    if isinstance(shape, dict):
        return {name: rebuilt(arrays, inner, index, f"{path}.{name}".lstrip(".")) for name, inner in shape.items()}
    if shape != "text" and not isinstance(shape, list):
        return arrays[path][index].item()
    start, end = arrays[f"{path}{'.item' * depth}.offsets"][index : index + 2]
    if shape == "text":
        return arrays[path][start:end].tobytes().decode()
    return [rebuilt(arrays, shape[0], item, path, depth + 1) for item in range(start, end)]


@pytest.mark.parametrize("seed", range(25))
def test_random_records_come_back_and_both_formats_give_the_same_bytes(tmp_path, seed):
    rng = random.Random(seed)
    shape = {name: random_shape(rng, 4) for name in "xyz"}
    records = [random_value(rng, shape) or {} for _ in range(rng.randint(1, 40))]
    records.append(filled(None, shape, items=1))  # JSON shows a field only through a value
    spec = f"shard_samples = {rng.choice([7, 16, 100])}\n{spec_of(shape)}"
    table = pa.Table.from_pylist(records, pa.schema(arrow_type(shape)))
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=rng.randint(3, 30))

    dataset = pack(tmp_path, records, spec)
    pack(tmp_path, tmp_path / "in.parquet", spec, out="from-parquet")

    found = []
    for shard in dataset["shards"]:
        arrays = open_npz(tmp_path / "out" / shard["file"])
        found += [rebuilt(arrays, shape, index) for index in range(shard["samples"])]
    assert found == [filled(record, shape) for record in records]
    assert contents(tmp_path / "out") == contents(tmp_path / "from-parquet")
    assert audit(tmp_path / "out")["faults"] == []


LIFETIME_SPEC = """
shard_samples = 8
[field]
digest = { width = 64 }
"events.text" = { tokenize = true, max_tokens = 112, never_truncate = "kind = 2" }
"events.kind" = { dtype = "uint8" }
"events.dt" = { dtype = "int16", fill = -1 }
"events.legal" = { bitmask = 64 }
"events.args" = { dtype = "int32", width = 2, pad = -1 }
"records.value" = { hash = true, tokenize = true, width = 12 }
"""


def random_lifetime(rng):
    def words(most):
        return " ".join(rng.choices(["key", "Zürich", "under", "<|endoftext|>", "42"], k=rng.randint(0, most)))

    def some(below, most):
        return rng.sample(range(below), rng.randint(0, most))

    events = [
        {"kind": kind, "text": words(6 if kind == 2 else 70), "dt": rng.choice([None, 0, 300]), "legal": some(64, 9)}
        | {"args": some(999, 2), "added": some(999, 3), "evicted": some(999, 2)}
        for kind in rng.choices(range(3), k=rng.randint(0, 6))
    ]
    records = [{"value": words(7)} for _ in range(rng.randint(0, 4))]
    return {"seed": rng.getrandbits(64), "digest": rng.randbytes(32).hex(), "events": events, "records": records}


def plain_hash(text):
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little") if text else 0


def test_lifetimes_equal_what_a_plain_loop_gives(tmp_path, tokenizer_path):
    rng = random.Random(1)
    lives = [random_lifetime(rng) for _ in range(20)]
    tokenizer = Tokenizer(tokenizer_path.read_bytes())
    dataset = pack(tmp_path, lives, f'tokenizer = "{tokenizer_path}"{LIFETIME_SPEC}')

    def levels(name, lists):
        return {name: [item for each in lists for item in each], f"{name}.offsets": ends(lists)}

    def ends(lists):
        return np.cumsum([0, *map(len, lists)]).tolist()

    assert [shard["samples"] for shard in dataset["shards"]] == [8, 8, 4]
    for number, shard in enumerate(dataset["shards"]):
        part = lives[8 * number : 8 * number + 8]
        events = [event for life in part for event in life["events"]]
        values = [record["value"] for life in part for record in life["records"]]
        texts = [tokenizer.encode([event["text"]], np.uint16)[0].tolist() for event in events]
        short = [tokenizer.encode([value], np.uint16)[0].tolist() for value in values]
        arrays = open_npz(tmp_path / "out" / shard["file"])
        assert {name: array.tolist() for name, array in arrays.items()} == {
            "seed": [life["seed"] for life in part],
            "digest": [list(life["digest"].encode()) for life in part],
            "events.offsets": ends([life["events"] for life in part]),
            "events.kind": [event["kind"] for event in events],
            "events.dt": [-1 if event["dt"] is None else event["dt"] for event in events],
            "events.legal": [list(sum(1 << bit for bit in event["legal"]).to_bytes(8, "little")) for event in events],
            "events.args": [[*event["args"], -1, -1][:2] for event in events],
            **levels("events.text", [ids[:112] for ids in texts]),
            **levels("events.added", [event["added"] for event in events]),
            **levels("events.evicted", [event["evicted"] for event in events]),
            "records.offsets": ends([life["records"] for life in part]),
            "records.value": [(ids + [0] * 12)[:12] for ids in short],
            "records.value.hash": [plain_hash(value) for value in values],
        }
        assert shard["truncated"] == sum(len(ids) > 112 for ids in texts) + sum(len(ids) > 12 for ids in short) > 0
        assert [arrays[name].dtype.name for name in ("seed", "events.dt", "events.text")] == [
            "uint64",
            "int16",
            "uint16",
        ]
    assert audit(tmp_path / "out")["faults"] == []


@pytest.mark.parametrize("source", ["int8", "uint8", "int64", "uint64"])
def test_integer_kernels_agree_with_python(source):
    bounds, rng = np.iinfo(source), random.Random(source)
    values = [bounds.min, bounds.max, 0, 1, *(rng.randint(bounds.min, bounds.max) for _ in range(50))]
    for modulus in (1, 7, 300, 2**63, 2**64 - 1):
        assert kernels.remainders(np.array(values, source), modulus).tolist() == [each % modulus for each in values]
    for target in map(np.iinfo, ("int8", "uint16", "int64", "uint64")):
        expected = [index for index, each in enumerate(values) if not target.min <= each <= target.max]
        assert kernels.out_of_range(np.array(values, source), target.dtype).tolist() == expected


@pytest.mark.parametrize("bits", [1, 12, 64, 65, 300])
def test_bitmasks_agree_with_python(bits):
    rng = random.Random(bits)
    lists = [[], *(rng.choices(range(bits), k=rng.choice([0, 1, 9])) for _ in range(50)), [bits - 1], []]
    values, lengths = np.array([bit for each in lists for bit in each]), np.array([len(each) for each in lists])
    expected = [list(sum(1 << bit for bit in set(each)).to_bytes((bits + 7) // 8, "little")) for each in lists]
    assert kernels.bitmasks(values, lengths, bits).tolist() == expected
