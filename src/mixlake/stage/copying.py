"""The task that copies staged rows under new labels, for a file that has been renamed or has changed its place."""

import pyarrow as pa
from msgspec.structs import replace

from mixlake.catalog.model import FILE_STRIDE
from mixlake.catalog.parts import store_part, whole_rows_of
from mixlake.inputs.reading import REST_OF_FILE
from mixlake.stage.shelf import Run
from mixlake.stage.task import Settings, Staged


def copy_task(settings: Settings, run: Run) -> Staged:
    assert run.part
    lake, source = settings.lake, settings.source.name
    rows = whole_rows_of(lake, run.part, run.start - run.shift, run.end - run.shift)
    part = store_part(lake, source, run.start, (settings.redact(_relabelled(each, source, run)) for each in rows))
    parts = [replace(part, end=run.end, key_columns=run.part.key_columns)] if part else []
    return Staged(end=run.end, parts=tuple(parts))


def _relabelled(rows: pa.RecordBatch, source: str, run: Run) -> pa.RecordBatch:
    ordinals = rows["ordinal"].to_numpy()
    columns = {"source": pa.repeat(source, len(rows)), "ordinal": ordinals + run.shift}
    if run.renamed:
        names = [run.renamed.get(index, ("", "")) for index in (ordinals // FILE_STRIDE).tolist()]
        old_labels = rows["file"].to_pylist()  # that of an archive's member goes on after the archive's name
        labels = [new + label.removeprefix(old) for label, (old, new) in zip(old_labels, names, strict=True)]
        columns["file"] = labels
        for name in ("key", "id") if run.names_rows else ():
            columns[name] = list(map(_renamed_key, rows[name].to_pylist(), old_labels, labels))
        columns["gate_detail"] = [
            detail and detail.replace(REST_OF_FILE + old, REST_OF_FILE + new, 1)
            for detail, (old, new) in zip(rows["gate_detail"].to_pylist(), names, strict=True)
        ]
    return pa.RecordBatch.from_pydict({name: rows[name] for name in rows.schema.names} | columns, rows.schema)


def _renamed_key(key: str | None, old: str, new: str) -> str | None:
    """A text file's key is its name, with `#` and a number if it is divided."""
    return new + key.removeprefix(old) if key and (key == old or key.startswith(f"{old}#")) else key
