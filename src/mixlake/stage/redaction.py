"""Take out of stage rows what an erasure forbids the lake to hold."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.catalog import schemas
from mixlake.catalog.model import ListCopy
from mixlake.sources.expressions import sandbox
from mixlake.storage.lake_files import LakeFiles

_ERASED = ("text", "tokens", "meta", "text_hash")


def blanked(rows: pa.RecordBatch, ordinals: np.ndarray, columns: tuple[str, ...] = _ERASED) -> pa.RecordBatch:
    """The rows with these columns null at `ordinals`. Nothing of the values stays behind in the buffers."""
    is_erased = np.isin(rows["ordinal"].to_numpy(), ordinals)
    if is_erased.any():
        others = pa.array(np.arange(len(rows)), mask=is_erased)
        for name in columns:
            rows = rows.set_column(rows.schema.get_field_index(name), rows.field(name), rows[name].take(others))
    return rows


@dataclass(frozen=True)
class Redaction:
    """Erases rows as they are staged. It is sent to the workers."""

    lake: LakeFiles
    lists: tuple[ListCopy, ...]
    ordinals: np.ndarray  # of the rows that were erased before, which these settings may give other hashes

    def __call__(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        from mixlake.database import script

        subject = rows.select(["ordinal", "hash", "key"])
        unedited = rows["unedited_hash"] if "unedited_hash" in rows.schema.names else pa.nulls(len(rows), pa.uint64())
        tables = {"new_rows": subject.append_column("unedited_hash", unedited)}
        for name, schema in (("entries", schemas.ENTRIES), ("domains", schemas.DOMAINS)):
            paths = tuple(self.lake.local(each.table) for each in self.lists if each.of_domains == (name == "domains"))
            tables[name] = _loaded(paths, schema)
        with sandbox().cursor() as connection:
            for name, table in tables.items():
                connection.register(name, table)
            connection.execute(script("verdicts/listed"))
            named = connection.execute("SELECT ordinal FROM listed('new_rows')").fetchnumpy()["ordinal"]
        return blanked(rows, np.concatenate([named, self.ordinals]))


@lru_cache(2)
def _loaded(paths: tuple[Path, ...], schema: pa.Schema) -> pa.Table:
    return pa.concat_tables([schema.empty_table(), *(pq.ParquetFile(path).read() for path in paths)])
