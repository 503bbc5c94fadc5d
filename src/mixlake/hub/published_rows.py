"""Write the stage, split by verdict, as Parquet files for `datasets` and the Hub's viewer."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mixlake.catalog.kinds import concrete, conformed, holds_text
from mixlake.catalog.parts import read_part
from mixlake.catalog.snapshots import Tables
from mixlake.inputs.rows import PREVIEW_CHARS
from mixlake.messages.progress import Meter
from mixlake.workers.database import Connection, script

SPLITS = ("train", "validation", "dropped")

ROW_GROUP_CHARS = 8 << 20  # with its tokens, in any script, well under the viewer's 100 MB
ROW_GROUPS_PER_FILE = 32
_STAGED = (
    *("source", "ordinal", "text", "tokens", "n_tokens", "n_chars", "truncated"),
    *("hash", "key", "file", "row", "score", "meta"),
)
_OF_MASKS = ("n_loss_tokens", "loss_tokens")  # only in a mix that has masks
_JUDGED = ("reason", "detail", "duplicate_of_source", "duplicate_of_ordinal")
_ALWAYS_SHOWN = ("source", "ordinal", "reason", "n_tokens", "n_chars")
_KEPT_ONLY = ("tokens", "meta", *_OF_MASKS)
_ATTRIBUTE = "attribute "  # a prefix, since an attribute may be named like a working column such as "withheld"


def published_attributes(tables: Tables, text: bool) -> list[str]:
    """The attributes that are published. Without `text`, those that hold strings are left out."""
    return [name for name, values in tables.values.items() if text or not holds_text(values.kind)]


def write_source(db: Connection, tables: Tables, source: str, text: bool, folder: Path, meter: Meter) -> dict[str, int]:
    """Write `data/<source>/<split>-<number>.parquet` below `folder`. Gives the rows of each split that has any."""
    counts: dict[str, int] = {}
    columns = [name for name in _STAGED if text or name != "text"] + list(_OF_MASKS) * tables.recipe.has_masks
    groups = _row_groups(db, tables, source, columns)
    for number, members in groupby(groups, lambda group: group["row_group"][0].as_py() // ROW_GROUPS_PER_FILE):
        with ExitStack() as stack:
            writers: dict[str, pq.ParquetWriter] = {}
            for group in members:
                for split in SPLITS:
                    rows = _published_columns(group.filter(pc.equal(group["split"], split)), split)
                    if len(rows) and split not in writers:
                        path = folder / "data" / source / f"{split}-{number:05}.parquet"
                        writers[split] = stack.enter_context(_writer(path, rows.schema))
                    if len(rows):
                        writers[split].write_table(rows)
                        counts[split] = counts.get(split, 0) + len(rows)
                meter.advance(len(group))
    return counts


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    path.parent.mkdir(parents=True, exist_ok=True)
    return pq.ParquetWriter(
        path,
        schema,
        compression="zstd",
        use_dictionary=["source", "file", "reason", "detail", "duplicate_of_source"],
        write_statistics=["source", "ordinal", "n_tokens", "reason"],
        write_page_index=True,
        use_content_defined_chunking=True,  # so that the Hub stores and receives only the pages that changed
    )


def _row_groups(db: Connection, tables: Tables, source: str, columns: list[str]) -> Iterator[pa.Table]:
    batches = _judged_rows(db, tables, source, columns)
    for _, members in groupby(batches, lambda batch: batch["row_group"][0].as_py()):
        yield pa.Table.from_batches(list(members))


def _staged_rows(tables: Tables, source: str, columns: list[str], attributes: list[str]) -> Iterator[pa.RecordBatch]:
    for part in tables.parts[source]:
        values = {name: tables.values[name].read(tables.lake, part.id) for name in attributes}
        for rows in read_part(tables.lake, part, columns):
            for name in attributes:
                own = conformed(values[name].at(rows["ordinal"].to_numpy()), concrete(tables.values[name].kind))
                rows = rows.append_column(_ATTRIBUTE + name, own)
            yield rows


def _judged_rows(db: Connection, tables: Tables, source: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """Stage rows with their verdicts, in batches that each lie within one row group of the publication.

    Both come in reading order, so they are laid side by side and the text passes through no join.
    """
    attributes = published_attributes(tables, "text" in columns)
    values = {"source": source, "val_stride": tables.recipe.mix.val_stride, "group_chars": ROW_GROUP_CHARS}
    values["is_borrowed"] = bool(tables.snapshot.val_from)
    staged = _staged_rows(tables, source, columns, attributes)
    rows: pa.RecordBatch = pa.record_batch({})
    for judged in db.sql(script("publish/rows"), params=values).to_arrow_reader(65_536):
        while len(judged):
            while not len(rows):
                rows = next(staged)
            groups = judged["row_group"].to_numpy()
            count = min(len(rows), int(np.searchsorted(groups, groups[0], "right")))
            assert rows["ordinal"][:count].equals(judged["ordinal"][:count])
            extra = judged.drop_columns("ordinal")[:count]
            yield pa.record_batch([*rows[:count].columns, *extra.columns], [*rows.schema.names, *extra.schema.names])
            rows, judged = rows[count:], judged[count:]


def _published_columns(rows: pa.Table, split: str) -> pa.Table:
    """The published columns. Every split has the same ones, as `datasets` requires."""
    shown = {}
    for name in (name for name in (*_STAGED, *_OF_MASKS, *_JUDGED) if name in rows.column_names):
        column = rows[name]
        if name == "hash":  # the viewer computes no statistics beside a uint64, or a long string of decimal digits
            column = pa.array([None if each is None else f"0x{each:016x}" for each in column.to_pylist()], pa.string())
        if split == "dropped" and name in _KEPT_ONLY:
            column = pa.nulls(len(rows), column.type)
        elif split == "dropped" and name not in _ALWAYS_SHOWN:
            column = pc.utf8_slice_codeunits(column, 0, PREVIEW_CHARS) if name == "text" else column
            column = pc.if_else(rows["withheld"], pa.scalar(None, column.type), column)
        shown[name] = column
    # A dropped row shows no attribute, since one may copy its text.
    for name in (name for name in rows.column_names if name.startswith(_ATTRIBUTE)):
        shown[name.removeprefix(_ATTRIBUTE)] = (
            pa.nulls(len(rows), rows[name].type) if split == "dropped" else rows[name]
        )
    return pa.table(shown).combine_chunks()  # where pages end must not depend on where stage files do
