"""Stage files are plain Parquet, though mixlake writes their token pages and edits their footers itself."""

import gzip
import json
import random

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import build, contents, documents

from mixlake import DamageError
from mixlake.catalog import parts, thrift
from mixlake.catalog.store import load_catalog
from mixlake.catalog.tables import stage_schema
from mixlake.stage import batch, coordinator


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
def test_arrow_duckdb_and_export_read_back_what_was_written(tmp_path, monkeypatch, id_type):
    for seed in range(40):
        rng, path = random.Random(seed), tmp_path / f"{seed}.parquet"
        monkeypatch.setattr(parts, "_ROW_GROUP_BYTES", rng.choice([1, 30_000, 10**9]))
        table = made_up(rng, id_type)
        parts.write_part(path, table.schema, table.to_batches())
        for ahead in (False, True):
            assert pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=ahead).read().equals(table)
        by_duckdb = duckdb.sql(f"SELECT tokens, text FROM '{path}'").to_arrow_table()
        assert by_duckdb.cast(table.select(["tokens", "text"]).schema).equals(table.select(["tokens", "text"]))
        ids, offsets = parts.read_tokens(tmp_path, path.name)
        assert ids.dtype == id_type
        assert np.array_equal(ids, table["tokens"].combine_chunks().flatten().to_numpy())
        assert np.diff(offsets).tolist() == [n or 0 for n in table["n_tokens"].to_pylist()]
        metadata = pq.read_metadata(path)
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            assert group.total_byte_size == sum(group.column(at).total_uncompressed_size for at in range(18))


def test_no_changed_byte_of_a_token_page_gives_other_ids(tmp_path):
    columns = dict.fromkeys(stage_schema().names, (None,) * 3) | {
        "tokens": [[7, 60_000, 9], None, list(range(20))],
        "n_tokens": [3, None, 20],
    }
    rows, path = pa.RecordBatch.from_pydict(columns, stage_schema()), tmp_path / "part"
    parts.write_part(path, rows.schema, [rows, rows])
    chunk, sound, refused = pq.read_metadata(path).row_group(0).column(5), path.read_bytes(), 0
    for at in range(chunk.data_page_offset, chunk.data_page_offset + chunk.total_compressed_size):
        for flip in (1, 4, 16, 128):
            path.write_bytes(sound[:at] + bytes([sound[at] ^ flip]) + sound[at + 1 :])
            try:
                assert parts.read_tokens(tmp_path, "part")[0].tolist() == [7, 60_000, 9, *range(20)] * 2
            except DamageError:
                refused += 1
    assert refused > 3 * chunk.total_compressed_size


def test_a_footer_that_arrow_wrote_is_encoded_back_to_its_bytes(tmp_path):
    table = pa.table({f"c{n}": [-(2**62), n] for n in range(20)} | {"nested": [[1.5], None], "text": ["é" * 200, ""]})
    sorting = [pq.SortingColumn(0, descending=True)]
    pq.write_table(table, tmp_path / "t", row_group_size=1, write_page_index=True, sorting_columns=sorting)
    data = (tmp_path / "t").read_bytes()
    footer = data[-8 - int.from_bytes(data[-8:-4], "little") : -8]
    struct, end = thrift.decode(footer)
    assert (end, struct[3][1], thrift.encode(struct)) == (len(footer), 2, footer)
    assert thrift.encode({1: (thrift.I32, -5), 40: (thrift.TRUE, None)}) == b"\x15\x09\x01\x50\x00"
    assert thrift.decode(b"\x15\x09\x01\x50\x00") == ({1: (thrift.I32, -5), 40: (thrift.TRUE, None)}, 5)
    with pytest.raises(ValueError):
        thrift.decode(footer[:-1])


def test_a_file_read_whole_fills_several_stage_files_and_each_can_be_made_again(tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    for number in range(6):
        lines = [json.dumps(row | {"padding": "-" * 5000}) for row in documents(700, number)]
        (tmp_path / f"in/{number}.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    sources = {"a": {"path": "../in"}}
    build(tmp_path / "usual", sources)
    monkeypatch.setattr(coordinator, "_LARGEST_PIECE", 1)
    monkeypatch.setattr(batch, "_FULL", 1)
    lake = build(tmp_path / "split", sources)
    staged = load_catalog(lake.path).stage["a"].parts
    assert len(staged) >= 18
    for part in staged:
        assert pq.read_table(lake.path / part.path)["ordinal"][-1].as_py() <= part.end
    (lake.path / staged[1].path).write_bytes(b"rot")
    build(tmp_path / "split", sources)
    assert [part.path for part in load_catalog(lake.path).stage["a"].parts] == [part.path for part in staged]
    assert contents(tmp_path / "split/out") == contents(tmp_path / "usual/out")
