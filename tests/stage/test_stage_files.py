"""Stage files are plain Parquet, in encodings that every reader has."""

import gzip
import json
import random

import duckdb
import fastparquet
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import build, contents, documents, stage_files

from mixlake.catalog import parts
from mixlake.catalog.schemas import stage_schema
from mixlake.stage import batch, scheduler


def made_up(rng, id_type):
    """Batches with null, empty, short and very long lists, some of them slices of larger arrays."""
    schema, batches, top = stage_schema(id_type), [], np.iinfo(id_type).max
    sizes = rng.choice([[None], [0, None], [1], [None, 0, 1, 2, 63, 64, 65, 300], [5, 8192, 8193, 70_000]])
    for _ in range(rng.randint(1, 5)):
        lengths = rng.choices(sizes, k=rng.choice([1, 3, 8] if 8192 in sizes else [1, 3, 200]) + 1)
        ids = np.random.default_rng(rng.getrandbits(32))
        lists = [None if n is None else ids.integers(0, top, n, id_type, endpoint=True) for n in lengths]
        columns = dict.fromkeys(schema.names, [None] * len(lists))
        columns |= {"tokens": lists, "n_tokens": lengths, "text": [str(n) for n in lengths]}
        batches.append(pa.RecordBatch.from_pydict(columns, schema)[rng.randint(0, 1) :])
    return pa.Table.from_batches(batches)


@pytest.mark.parametrize("id_type", [np.uint16, np.uint32])
def test_arrow_and_duckdb_read_back_what_was_written(tmp_path, monkeypatch, id_type):
    for seed in range(10):
        rng, path = random.Random(seed), tmp_path / f"{seed}.parquet"
        monkeypatch.setattr(parts, "ROW_GROUP_BYTES", rng.choice([1, 30_000, 10**9]))
        table = made_up(rng, id_type)
        parts.write_part(path, table.schema, table.to_batches())
        for ahead in (False, True):
            assert pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=ahead).read().equals(table)
        by_duckdb = duckdb.sql(f"SELECT tokens, text FROM '{path}'").to_arrow_table()
        assert by_duckdb.cast(table.select(["tokens", "text"]).schema).equals(table.select(["tokens", "text"]))


def test_a_stage_file_has_plain_encodings_and_fastparquet_reads_it_rightly(tmp_path):
    found = [*documents(300), {"text": None}, {"text": "the end", "id": "x", "score": 1.5}]
    lake = build(tmp_path, {"a": {"rows": found}})
    [path] = lake.path.glob("stage/a/*.parquet")
    group = pq.read_metadata(path).row_group(0)
    used = {name for column in map(group.column, range(group.num_columns)) for name in column.encodings}
    assert used <= {"PLAIN", "RLE", "RLE_DICTIONARY"}
    with open(path, "rb") as file:
        frame = fastparquet.ParquetFile(file).to_pandas()
    expected = pq.read_table(path).to_pydict()
    for name in ("ordinal", "row", "tokens"):
        assert frame[name].tolist() == expected[name]
    assert frame["hash"].dropna().tolist() == [each for each in expected["hash"] if each is not None]
    assert frame["text"].tolist()[:300] == expected["text"][:300]


def test_a_file_read_whole_fills_several_stage_files_and_each_can_be_made_again(tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    for number in range(6):
        lines = [json.dumps(row | {"padding": "-" * 5000}) for row in documents(700, number)]
        (tmp_path / f"in/{number}.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    sources = {"a": {"path": "../in"}}
    build(tmp_path / "usual", sources)
    monkeypatch.setattr(scheduler, "_LARGEST_TASK", 1)
    monkeypatch.setattr(batch, "_FULL_BATCH_BYTES", 1)
    lake = build(tmp_path / "split", sources)
    staged = stage_files(lake.path, "a")
    assert len(staged) >= 18
    for part in staged:
        assert pq.read_table(lake.path / part.path)["ordinal"][-1].as_py() <= part.end
    (lake.path / staged[1].path).write_bytes(b"rot")
    build(tmp_path / "split", sources)
    assert [part.path for part in stage_files(lake.path, "a")] == [part.path for part in staged]
    assert contents(tmp_path / "split/out") == contents(tmp_path / "usual/out")
