"""Compare `pack` with a loop that appends to Python lists, and show how its memory depends on the input.

    python benchmarks/pack.py [--lifetimes 10000] [--repeats 3] [--tokenizer MODEL_OR_PATH]

The input is generated: lifetimes of 0 to 60 events and 0 to 10 records, as Parquet and as JSON Lines.

Speed. Both sides read the same file and write the same arrays, in shards of 5,000, with a sha256 of
each shard; the run stops if any array differs. The loop reads a shard's records at once (`to_pylist`
or `json.loads`) with the garbage collector off, which helps it. The sides take turns in this process, on one
thread, and each one's least CPU time counts. Imports are outside the clock.
  numbers  the numeric fields only
  text     also each event's text tokenised, and each record's value hashed and tokenised. The loop
           tokenises a shard's texts in one batch, with the same tokenizer, which each side loads inside the
           clock. Every text differs, so `pack` gains nothing from tokenising each distinct text once.

Memory. The peak resident size of the `mixlake pack` command, on 1 and on 8 copies of the "numbers" file.
"""

import argparse
import gc
import hashlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.arrays.npz import open_npz
from mixlake.arrays.packing.inputs import from_files
from mixlake.arrays.packing.shards import pack_records
from mixlake.arrays.packing.spec import load_spec
from mixlake.extensions.tokenizers import fetch_tokenizer
from mixlake.messages.progress import Progress
from mixlake.recipe.model import DEFAULT_TOKENIZER
from mixlake.storage.digests import sha256_of
from mixlake.text.tokenizer import Tokenizer
from mixlake.workers.resources import Resources

SHARD = 5000
WORDS = ["the", "key", "is", "under", "a", "red", "mat", "where", "did", "Anna", "leave", "it", "on", "Tuesday"]
DTYPES = {"events.kind": "uint8", "events.dt": "int16", "events.args": "int32"}
DTYPES |= {"events.added": "int32", "events.evicted": "int32"}
NUMBERS = f"""
shard_samples = {SHARD}
[field]
"events.kind" = {{ dtype = "uint8" }}
"events.dt" = {{ dtype = "int16", fill = -1 }}
"events.legal" = {{ bitmask = 64 }}
"events.args" = {{ dtype = "int32", width = 2, pad = -1 }}
"events.added" = {{ dtype = "int32" }}
"events.evicted" = {{ dtype = "int32" }}
"""
TEXT = """
"events.text" = { tokenize = true, max_tokens = 112 }
"records.value" = { hash = true, tokenize = true, width = 12 }
"""
# A child's peak size starts from its parent's, so a small process stands between this one and the command.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def lifetimes(count, with_text):
    rng = random.Random(0)

    def some(below, most):
        return rng.sample(range(below), rng.randint(0, most))

    def words(most):
        return " ".join([*rng.choices(WORDS, k=rng.randint(1, most)), str(rng.getrandbits(24))])

    for _ in range(count):
        events = [
            {"kind": rng.randrange(4), "dt": rng.choice([None, 1, 5, 300]), "legal": some(64, 8), "args": some(999, 2)}
            | {"added": some(999, 3), "evicted": some(999, 2)}
            | ({"text": words(24)} if with_text else {})
            for _ in range(rng.randint(0, 60))
        ]
        records = {"records": [{"value": words(4)} for _ in range(rng.randint(0, 10))]} if with_text else {}
        yield {"seed": rng.getrandbits(62), "events": events} | records


def shards_of(path):
    if path.suffix == ".parquet":
        yield from (batch.to_pylist() for batch in pq.ParquetFile(path).iter_batches(SHARD, use_threads=False))
        return
    with open(path, "rb") as file:
        while lines := list(islice(file, SHARD)):
            yield [json.loads(line) for line in lines]


def append_numbers(lives):
    seeds, kinds, dts, legal, args, added, evicted = ([] for _ in range(7))
    event_ends, added_ends, evicted_ends = [0], [0], [0]
    for life in lives:
        seeds.append(life["seed"])
        for event in life["events"]:
            kinds.append(event["kind"])
            dts.append(-1 if event["dt"] is None else event["dt"])
            mask = 0
            for bit in event["legal"]:
                mask |= 1 << bit
            legal.append(mask)
            args.extend([*event["args"], -1, -1][:2])
            added.extend(event["added"])
            added_ends.append(len(added))
            evicted.extend(event["evicted"])
            evicted_ends.append(len(evicted))
        event_ends.append(len(kinds))
    lists = {"seed": seeds, "events.offsets": event_ends, "events.kind": kinds, "events.dt": dts, "events.args": args}
    lists |= {"events.added": added, "events.added.offsets": added_ends}
    lists |= {"events.evicted": evicted, "events.evicted.offsets": evicted_ends}
    arrays = {name: np.array(values, DTYPES.get(name, "int64")) for name, values in lists.items()}
    arrays["events.args"] = arrays["events.args"].reshape(-1, 2)
    return arrays | {"events.legal": np.array(legal, "<u8").view(np.uint8).reshape(-1, 8)}


def append_text(lives, tokenizer):
    texts = [event["text"] for life in lives for event in life["events"]]
    values = [record["value"] for life in lives for record in life["records"]]
    ids, lengths = tokenizer.encode(texts, np.uint16, 112)
    short, short_lengths = tokenizer.encode(values, np.uint16, 12)
    stream = iter(short.tolist())
    digests = [int.from_bytes(hashlib.sha256(value.encode()).digest()[:8], "little") for value in values]
    rows = [[*islice(stream, min(length, 12)), *[0] * 12][:12] for length in short_lengths.tolist()]
    return {
        "events.text": ids,
        "events.text.offsets": np.append(0, np.minimum(lengths, 112).cumsum()),
        "records.offsets": np.cumsum([0, *(len(life["records"]) for life in lives)]),
        "records.value": np.array(rows, np.uint16),
        "records.value.hash": np.array(digests, np.uint64),
    }


def with_lists(path, spec, out):
    out.mkdir()
    tokenizer = None
    if "events.text" in spec.fields:
        tokenizer = Tokenizer(fetch_tokenizer(spec.tokenizer, spec.folder).definition)
    gc.disable()
    for number, lives in enumerate(shards_of(path)):
        shard = out / f"shard-{number:04d}.npz"
        np.savez(shard, **append_numbers(lives), **(append_text(lives, tokenizer) if tokenizer else {}))
        sha256_of(shard)
    gc.enable()


def with_pack(path, spec, out):
    resources, progress = Resources.resolve(workers=1), Progress()
    pack_records(from_files([str(path)], out, spec, resources, progress), spec, out, resources, progress)


def race(path, spec, repeats):
    seconds = defaultdict(list)
    for _ in range(repeats):
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            outs = {with_lists: Path(scratch, "lists"), with_pack: Path(scratch, "pack")}
            for side, out in outs.items():
                start = time.process_time()
                side(path, spec, out)
                seconds[side].append(time.process_time() - start)
            for shard in outs[with_lists].iterdir():
                np.testing.assert_equal(open_npz(outs[with_pack] / shard.name), open_npz(shard))
    lists, packed = min(seconds[with_lists]), min(seconds[with_pack])
    print(f"{path.name:16} lists {lists:6.2f} s   pack {packed:6.2f} s   {lists / packed:5.1f} times as fast")


def peak_memory(path, copies):
    folder = path.parent / f"copies-{copies}"
    folder.mkdir()
    for number in range(copies):
        os.link(path, folder / f"{number}.parquet")
    command = ["-m", "mixlake", "pack", folder, "--spec", path.with_suffix(".toml"), "--out", folder / "out"]
    peak = subprocess.run([sys.executable, "-c", PEAK, sys.executable, *command], capture_output=True, check=True)
    shards = len(list(folder.glob("out/*.npz")))
    return shards, int(peak.stdout) * (1 if sys.platform == "darwin" else 1024) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lifetimes", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tokenizer", default=DEFAULT_TOKENIZER)
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "tokenizer.json").write_bytes(fetch_tokenizer(options.tokenizer, Path()).definition)
        for name, fields in (("numbers", NUMBERS), ("text", NUMBERS + TEXT)):
            lives = list(lifetimes(options.lifetimes, with_text=name == "text"))
            pq.write_table(pa.Table.from_pylist(lives), folder / f"{name}.parquet", row_group_size=SHARD)
            (folder / f"{name}.jsonl").write_text("".join(json.dumps(life) + "\n" for life in lives))
            (folder / f"{name}.toml").write_text(f'tokenizer = "tokenizer.json"{fields}')
            del lives
            for suffix in ("parquet", "jsonl"):
                race(folder / f"{name}.{suffix}", load_spec(folder / f"{name}.toml"), options.repeats)
        (few, small), (many, large) = (peak_memory(folder / "numbers.parquet", copies) for copies in (1, 8))
        print(f"peak memory: {small:.0f} MB for {few} shards, {large:.0f} MB for {many}: {large / small:.2f} times")


if __name__ == "__main__":
    main()
