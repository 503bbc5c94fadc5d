"""Folders whose own index says which of their files count: Delta tables, and what `save_to_disk` writes."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from mixlake.errors import SourceError, first_line
from mixlake.inputs.find.naming import format_of

_EXPORT_IT = "export the table to plain Parquet files, and name their folder in path"
_DELTA_LOG_FILE = re.compile(r"(\d{20})\.(?:json|(checkpoint)(?:\.\d{10}\.(\d{10}))?\.parquet)")
# Features that leave the rows of the listed files as they are, or that are checked where they are used.
_HARMLESS_FEATURES = {"timestampNtz", "vacuumProtocolCheck", "deletionVectors", "columnMapping"}
_REMOTE_INDEX = re.compile(
    r"(^|/)(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json$|cache-[0-9a-f]{16}[^/]*\.arrow$)"
)


def outdated_files(paths: Sequence[str], label: str) -> set[str]:
    """Those of the local Parquet and Arrow files that lie in a table whose index does not list them."""

    @cache
    def index_above(folder: str, format: str) -> set[str] | None:
        try:
            listed = _INDEXES[format](Path(folder))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise SourceError(
                f"{label}: cannot read the index of the table {folder}: {first_line(error)}", _EXPORT_IT
            ) from None
        except _Unsupported as error:
            raise SourceError(f"{label}: {folder} is {error}, so its present rows cannot be told", _EXPORT_IT) from None
        if listed is None:
            return None if (parent := os.path.dirname(folder)) == folder else index_above(parent, format)
        files = {os.path.normpath(os.path.join(folder, name)) for name in listed}
        if missing := sorted(path for path in files if not os.path.exists(path)):
            raise SourceError(
                f"{label}: the table {folder} lists {missing[0]}, which is missing", "copy the table again"
            )
        return files

    formats = ((path, format_of(path) or "") for path in paths)
    indexes = ((path, index_above(os.path.dirname(path), format)) for path, format in formats if format in _INDEXES)
    return {path for path, listed in indexes if listed is not None and path not in listed}


def refuse_remote_table(names: Iterable[str], url: str) -> None:
    """An index is read on a local disk only. `names` are those of all the files below `url`, hidden ones too."""
    if found := next(filter(_REMOTE_INDEX.search, names), None):
        raise SourceError(
            f"{url} holds {found}, so it is a Delta, Iceberg, Hudi or `datasets` table whose files may be outdated",
            "copy a Delta table or a saved dataset to a local folder, or export the table to plain Parquet files",
        )


class _Unsupported(Exception):
    """A table whose present rows cannot be told from its list of files."""


def _saved_dataset_files(folder: Path) -> list[str] | None:
    if not (folder / "state.json").is_file() or b'"_data_files"' not in (state := (folder / "state.json").read_bytes()):
        return None
    splits = folder.parent / "dataset_dict.json"
    if splits.is_file() and folder.name not in json.loads(splits.read_bytes())["splits"]:
        return []
    return [each["filename"] for each in json.loads(state)["_data_files"]]


def _parquet_table_files(folder: Path) -> list[str] | None:
    if (folder / "_delta_log").is_dir():
        return _delta_files(folder / "_delta_log")
    if (folder / ".hoodie").is_dir():
        raise _Unsupported("a Hudi table, whose index mixlake does not read")
    if (folder / "data").is_dir() and any((folder / "metadata").glob("*.avro")):
        raise _Unsupported("an Iceberg table, whose index mixlake does not read")
    return None


def _delta_files(log: Path) -> list[str]:
    """The files of the table's latest version, found by replaying its log."""
    live: set[tuple[str, str | None]] = set()  # a file is known by its path and its deletion vector
    settings: dict[str, Any] = {}
    for action in _delta_actions(log):
        for kind, change in (("remove", live.discard), ("add", live.add)):
            if file := action.get(kind):
                vector = file.get("deletionVector")
                change((file["path"], vector and f"{vector.get('pathOrInlineDv')}@{vector.get('offset')}"))
        settings |= {kind: action[kind] for kind in ("protocol", "metaData") if action.get(kind)}
    features = set(settings["protocol"].get("readerFeatures") or ()) - _HARMLESS_FEATURES
    if dict(settings["metaData"].get("configuration") or {}).get("delta.columnMapping.mode", "none") != "none":
        features.add("column mapping")
    features |= {"deletion vectors" for _, vector in live if vector}
    features |= {"files in other places" for path, _ in live if re.match(r"\w+:|/", path)}
    if features:
        raise _Unsupported(f"a Delta table that uses {', '.join(sorted(features))}")
    return [unquote(path) for path, _ in live]


def _delta_actions(log: Path) -> Iterator[dict[str, Any]]:
    """Those of the latest whole checkpoint, and then of each later commit."""
    import pyarrow.parquet as pq

    commits: dict[int, Path] = {}
    checkpoints: dict[tuple[int, int], list[Path]] = {}  # by version and number of parts
    for found in filter(None, map(_DELTA_LOG_FILE.fullmatch, sorted(os.listdir(log)))):
        if found[2]:
            checkpoints.setdefault((int(found[1]), int(found[3] or 1)), []).append(log / found[0])
        else:
            commits[int(found[1])] = log / found[0]
    whole = {version: parts for (version, count), parts in checkpoints.items() if len(parts) == count}
    start = max(whole, default=-1)
    for part in whole.get(start, ()):
        with pq.ParquetFile(part) as file:
            columns = ["add.path", "add.deletionVector", "protocol", "metaData.configuration", "metaData.id"]
            for batch in file.iter_batches(columns=columns):
                yield from batch.to_pylist()
    for version in range(start + 1, max(commits, default=0) + 1):
        if version not in commits:
            raise _Unsupported(f"a Delta table whose log lacks version {version}")
        yield from map(json.loads, filter(bytes.strip, commits[version].read_bytes().splitlines()))


_INDEXES: dict[str, Callable[[Path], list[str] | None]] = {
    "parquet": _parquet_table_files,
    "arrow": _saved_dataset_files,
}
