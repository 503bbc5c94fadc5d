"""Datasets for the tests of remote sources."""

import gzip
import io
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from making import build, documents, rows, shards_in

DATA = r"/resolve/.*\.(parquet|gz|zst|jsonl|csv|arrow|txt)$"


def records(count, seed=0, words=(60, 200)):
    """Rows with a key, and between the two a column that no recipe here needs and that does not compress."""
    rng = random.Random(seed)
    return [
        {"text": row["text"], "html": rng.randbytes(300).hex(), "url": f"https://example.org/{seed}/{index}"}
        for index, row in enumerate(documents(count, seed, words))
    ]


def parquet(table, group=100, **options):
    out = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(table), out, row_group_size=group, **options)
    return out.getvalue()


def jsonl(table):
    return "".join(json.dumps(row) + "\n" for row in table).encode()


def jsonl_gz(table):
    return gzip.compress(jsonl(table), 1, mtime=0)


def card(*configs):
    return f"---\n{yaml.safe_dump({'configs': list(configs)})}---\n# A dataset\n"


def save(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder


def result(folder, **source):
    """Everything that a build of this one source gives: the export's bytes, and each row's fate."""
    lake = build(folder, {"web": source})
    fates = rows(lake, "SELECT ordinal, hash, key, file, row, reason FROM documents ORDER BY ordinal")
    return shards_in(folder / "out"), fates
