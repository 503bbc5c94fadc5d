"""Write a tier's `.npz` from the Parquet index, one column of one TAR at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mixlake.arrays.npz_writer import Member, write_npz
from mixlake.arrays.tars.sidecars import targets_of
from mixlake.arrays.tars.spec import TarSpec


def write_tier(
    path: Path, index: pq.ParquetFile, groups: list[int], only_val: bool, labels: dict[str, list[str]], spec: TarSpec
) -> int:
    """Write these row groups and return how many rows that is. The columns in `labels` become positions there."""

    def tables(*names: str) -> Iterator[pa.Table]:
        for group in groups:
            table = index.read_row_group(group, ["val", *names], use_threads=False)
            yield table.filter(table["val"]) if only_val else table

    rows = sum(map(len, tables()))

    def member(name: str) -> Member:
        if name == "y":
            chunks = (targets_of(table, spec.targets) for table in tables(*spec.targets))
            return Member(name, np.dtype(np.float32), (rows, len(spec.targets)), chunks)
        kind, columns = index.schema_arrow.field(name).type, (table[name] for table in tables(name))
        if name in labels:
            known = pa.array(labels[name], kind)
            kind, columns = pa.int32(), (pc.index_in(column, known) for column in columns)
        if kind in (pa.string(), pa.large_string()):  # fixed width, as any other kind of string needs pickle
            longest = max((pc.max(pc.utf8_length(table[name])).as_py() or 0 for table in tables(name)), default=0)
            dtype = np.dtype(f"U{max(longest, 1)}")
        else:
            dtype = pa.array([], kind).to_numpy(zero_copy_only=False).dtype
        return Member(name, dtype, (rows,), (column.to_numpy() for column in columns))

    write_npz(path, map(member, ("path", "offset", "size", "uid", "cell", "source", "y", *spec.extra)))
    return rows
