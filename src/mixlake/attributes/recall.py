"""Spare a function or a model the rows whose input it has seen: their values are looked up in the lake's tables."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from mixlake.attributes.protocol import Attribute, Context
from mixlake.catalog.model import Computed, Part
from mixlake.catalog.values import Values
from mixlake.catalog.views import blaming_damage, stage_view, values_view
from mixlake.storage.files import temporary
from mixlake.storage.lake_files import Stored
from mixlake.workers.database import connect, run

_STAND_INS = {"text": ("hash", "text_hash")}  # texts are compared by their hashes, so that none is read


def recalled(attribute: Attribute, known: Sequence[tuple[Part, Computed]], context: Context) -> Path | None:
    """A Parquet file with the values that the `known` stage files give to rows of `context.parts`, if there are any."""
    lake = context.lake
    known = [(part, each) for part, each in known if each.table and lake.is_intact(each.table) and lake.is_intact(part)]
    values = Values.of(each for _, each in known)
    pairs = [(part, each.table) for part, each in known if each.table and part.id in values.by_part]
    if not pairs:
        return None
    names = sorted({each for name in attribute.decided_by for each in _STAND_INS.get(name, (name,))})
    subject = "[" + ", ".join(f'to_json("{name}")' for name in names) + "]" if names else "0"
    paths = pa.table([[str(lake.local(each[at])) for each in pairs] for at in (0, 1)], ["stage_file", "values_file"])
    files: list[Stored] = [*context.parts, *(each for pair in pairs for each in pair)]
    with blaming_damage(lake, files), connect(context.resources, context.scratch) as db:
        db.execute(stage_view("staged", lake, context.parts))
        db.execute(stage_view("known_rows", lake, [part for part, _ in pairs], ["filename"]))
        db.execute(
            values_view(
                "known_values", lake, {each[0]: each for each in values.files()}.values(), values.kind, ["filename"]
            )
        )
        db.from_arrow(paths).create("paired")
        for view in ("staged", "known_rows"):
            db.execute(f"CREATE VIEW {view}_inputs AS SELECT *, md5_number({subject}::VARCHAR) AS input FROM {view}")
        count = run(db, "attributes/recalled", path=str(path := temporary(context.scratch))).fetchall()[0][0]
    return path if count else None
