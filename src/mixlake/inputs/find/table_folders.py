"""Folders whose own index says which of their files count: Delta tables, and what `save_to_disk` writes."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from mixlake.errors import SourceError, first_line
from mixlake.inputs.files import Partitions
from mixlake.inputs.find.naming import format_of

Index = dict[str, Partitions]  # the files that a table lists

_EXPORT_IT = "export the table to plain Parquet files, and name their folder in path"
_DELTA_LOG_FILE = re.compile(r"(\d{20})\.(?:json|(checkpoint)(?:\.\d{10}\.(\d{10}))?\.parquet)")
# Features that leave the rows of the listed files as they are, or that are checked where they are used.
_HARMLESS_FEATURES = {"timestampNtz", "vacuumProtocolCheck", "deletionVectors", "columnMapping"}
_REMOTE_INDEX = re.compile(
    r"(^|/)(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json$|cache-[0-9a-f]{16}[^/]*\.arrow$)"
)


class TableIndexes:
    """Reads the indexes of the local tables that files lie in, each once."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._indexes: dict[tuple[str, str], Index | None] = {}  # by folder and format
        self.partitions: Index = {}  # of the files in every index that has been read

    def outdated(self, paths: Sequence[str]) -> set[str]:
        """Those of the Parquet and Arrow files that lie in a table whose index does not list them."""
        formats = ((path, format_of(path) or "") for path in paths)
        indexes = ((path, self._above(os.path.dirname(path), format)) for path, format in formats if format in _INDEXES)
        return {path for path, listed in indexes if listed is not None and path not in listed}

    def _above(self, folder: str, format: str) -> Index | None:
        if (folder, format) not in self._indexes:
            index = self._read(folder, format)
            if index is None and (parent := os.path.dirname(folder)) != folder:
                index = self._above(parent, format)
            self._indexes[folder, format] = index
        return self._indexes[folder, format]

    def _read(self, folder: str, format: str) -> Index | None:
        label = self._label
        try:
            listed = _INDEXES[format](Path(folder))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise SourceError(
                f"{label}: cannot read the index of the table {folder}: {first_line(error)}", _EXPORT_IT
            ) from None
        except _Unsupported as error:
            raise SourceError(f"{label}: {folder} is {error}, so its present rows cannot be told", _EXPORT_IT) from None
        if listed is None:
            return None
        files = {os.path.normpath(os.path.join(folder, name)): values for name, values in listed.items()}
        if missing := sorted(path for path in files if not os.path.exists(path)):
            raise SourceError(
                f"{label}: the table {folder} lists {missing[0]}, which is missing", "copy the table again"
            )
        self.partitions |= files
        return files


def refuse_remote_table(names: Iterable[str], url: str) -> None:
    """An index is read on a local disk only. `names` are those of all the files below `url`, hidden ones too."""
    if found := next(filter(_REMOTE_INDEX.search, names), None):
        raise SourceError(
            f"{url} holds {found}, so it is a Delta, Iceberg, Hudi or `datasets` table whose files may be outdated",
            "copy a Delta table or a saved dataset to a local folder, or export the table to plain Parquet files",
        )


class _Unsupported(Exception):
    """A table whose present rows cannot be told from its list of files."""


def _saved_dataset_files(folder: Path) -> Index | None:
    if not (folder / "state.json").is_file() or b'"_data_files"' not in (state := (folder / "state.json").read_bytes()):
        return None
    splits = folder.parent / "dataset_dict.json"
    if splits.is_file() and folder.name not in json.loads(splits.read_bytes())["splits"]:
        return {}
    return {each["filename"]: () for each in json.loads(state)["_data_files"]}


def _parquet_table_files(folder: Path) -> Index | None:
    if (folder / "_delta_log").is_dir():
        return _delta_files(folder / "_delta_log")
    if (folder / ".hoodie").is_dir():
        raise _Unsupported("a Hudi table, whose index mixlake does not read")
    if (folder / "data").is_dir() and any((folder / "metadata").glob("*.avro")):
        raise _Unsupported("an Iceberg table, whose index mixlake does not read")
    return None


def _delta_files(log: Path) -> Index:
    """The files of the table's latest version, found by replaying its log."""
    live: dict[tuple[str, str | None], Partitions] = {}  # a file is known by its path and its deletion vector
    settings: dict[str, Any] = {}
    for action in _delta_actions(log):
        if file := action.get("remove"):
            live.pop(_delta_identity(file), None)
        if file := action.get("add"):
            values = dict(file.get("partitionValues") or ())
            live[_delta_identity(file)] = tuple((name, values[name] or None) for name in sorted(values))
        settings |= {kind: action[kind] for kind in ("protocol", "metaData") if action.get(kind)}
    features = set(settings["protocol"].get("readerFeatures") or ()) - _HARMLESS_FEATURES
    if dict(settings["metaData"].get("configuration") or {}).get("delta.columnMapping.mode", "none") != "none":
        features.add("column mapping")
    features |= {"deletion vectors" for _, vector in live if vector}
    features |= {"files in other places" for path, _ in live if re.match(r"\w+:|/", path)}
    if features:
        raise _Unsupported(f"a Delta table that uses {', '.join(sorted(features))}")
    return {unquote(path): partitions for (path, _), partitions in live.items()}


def _delta_identity(file: dict[str, Any]) -> tuple[str, str | None]:
    vector = file.get("deletionVector")
    return file["path"], vector and f"{vector.get('pathOrInlineDv')}@{vector.get('offset')}"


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
            columns = ["add.path", "add.deletionVector", "add.partitionValues"]
            columns += ["protocol", "metaData.configuration", "metaData.id"]
            for batch in file.iter_batches(columns=columns):
                yield from batch.to_pylist()
    for version in range(start + 1, max(commits, default=0) + 1):
        if version not in commits:
            raise _Unsupported(f"a Delta table whose log lacks version {version}")
        yield from map(json.loads, filter(bytes.strip, commits[version].read_bytes().splitlines()))


_INDEXES: dict[str, Callable[[Path], Index | None]] = {
    "parquet": _parquet_table_files,
    "arrow": _saved_dataset_files,
}
