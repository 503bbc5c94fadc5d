"""Find the rows of a lake that its erasures name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from mixlake.catalog import schemas
from mixlake.catalog.model import FILE_STRIDE, Erasure, Part, Stage, files_begun
from mixlake.catalog.views import blaming_damage, list_views, stage_view, view_over
from mixlake.database import Connection, connect, run
from mixlake.storage.lake_files import LakeFiles, Stored
from mixlake.workers.resources import Resources

_INPUTS = pa.schema({"filename": pa.string(), "file_index": pa.int64(), "file": pa.string(), "digest": pa.string()})


@contextmanager
def erasure_database(
    lake: LakeFiles,
    stages: Sequence[Stage],
    erasures: Sequence[Erasure],
    erased: Stored | None,
    resources: Resources,
    scratch: Path,
) -> Iterator[tuple[Connection, dict[str, Part]]]:
    """A connection with what sql/erase/setup.sql makes, and the whole stage files by their `filename` there."""
    parts: dict[str, Part] = {}
    inputs = []
    for stage in dict.fromkeys(stages):
        files, start = stage.files.read(lake), 0
        for part in stage.parts.read(lake):
            if (name := str(lake.local(part))) not in parts and lake.is_intact(part):
                parts[name] = part
                indexes = range(start // FILE_STRIDE, min(len(files), files_begun(part.end)))
                inputs += [
                    dict(zip(_INPUTS.names, (name, at, files[at].name, files[at].content), strict=True))
                    for at in indexes
                ]
            start = part.end
    lists = {each.entries.table: each.entries for each in erasures}
    lake.require_intact(*lists)
    with blaming_damage(lake, list(parts.values())), connect(resources, scratch) as db:
        db.execute(stage_view("stages", lake, list(parts.values()), ["filename"]))
        db.execute(list_views(lake, lists.values()))
        # Without the record, the lists still find every row but those that other settings have changed.
        db.execute(
            view_over("erased_before", lake, [erased] if erased and lake.is_intact(erased) else [], schemas.ERASED)
        )
        db.from_arrow(pa.Table.from_pylist(inputs, _INPUTS)).create("inputs")
        yield run(db, "erase/setup", stride=FILE_STRIDE), parts
