"""The records to pack, from files or from a query, as Arrow batches of one type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from mixlake.arrays.packing.json_lines import TypeInference, read_lines, retyped
from mixlake.arrays.packing.spec import PackSpec
from mixlake.arrays.schemas import TypeConflict, merged, plain
from mixlake.errors import SourceError, UsageError
from mixlake.extensions.sql import parsed
from mixlake.inputs.files import InputFile, ReadOptions
from mixlake.inputs.find.listing import list_files
from mixlake.inputs.formats.arrow_files import open_parquet
from mixlake.messages.progress import Progress
from mixlake.workers.resources import Resources

_BATCH_BYTES = 4 * 2**20
_BATCH_ROWS = 4096  # dictionary encoding hides a record's real size
_WHAT_IS_READ = "pack reads Parquet (.parquet) and JSON Lines (.jsonl, also compressed): give files, folders or globs"


@dataclass(frozen=True)
class InputBatch:
    """Some records, and where they came from."""

    records: pa.RecordBatch
    origin: str  # for messages: a file's name, or "the query"
    first: int  # the number of its first record there, from 1


@dataclass(frozen=True)
class Records:
    """All the input of `pack`."""

    kind: pa.DataType  # a plain struct that every batch can be cast to
    batches: Iterator[InputBatch]


def from_files(paths: Sequence[str], out: Path, spec: PackSpec, resources: Resources, progress: Progress) -> Records:
    """The records in Parquet and JSON Lines files. The latter are read once beforehand, to infer their type."""
    files = _listed(paths, out, progress)
    options = ReadOptions(memory=resources.memory)
    line_kind = _line_kind([file for file in files if file.format != "parquet"], options, spec, progress)
    kind = line_kind
    for file in (file for file in files if file.format == "parquet"):
        with open_parquet(file) as parquet:
            schema = parquet.schema_arrow
        try:
            kind = merged(kind, plain(pa.struct(schema)))
        except TypeConflict as conflict:
            raise SourceError(f"{conflict} in {file.name}", "give the field one name and type in every file") from None

    def batches() -> Iterator[InputBatch]:
        with progress.step("packing", sum(file.size for file in files), "B") as meter:
            for file in files:
                first, before = 1, meter.done
                read = _read_parquet(file) if file.format == "parquet" else read_lines(file, options, line_kind)
                for records, position in read:
                    yield InputBatch(records, file.name, first)
                    first += len(records)
                    meter.update(before + position)
                file.check_unchanged()

    return Records(kind, batches())


def _listed(paths: Sequence[str], out: Path, progress: Progress) -> list[InputFile]:
    try:
        files = list_files(paths, Path(), "input", progress)
    except SourceError as error:  # its last line speaks of recipes
        raise SourceError(*error.args[:-1], _WHAT_IS_READ) from None
    for file in files:
        if file.format not in ("parquet", "jsonl", "json"):
            raise SourceError(f"input: {file.name} is in the {file.format} format", _WHAT_IS_READ)
    own_manifest = (out / "dataset.json").resolve()  # --out may lie inside the input's folder
    return [file for file in files if Path(file.location).resolve() != own_manifest]


def _line_kind(files: list[InputFile], options: ReadOptions, spec: PackSpec, progress: Progress) -> pa.DataType:
    inference = TypeInference()
    with progress.step("finding the fields", sum(file.size for file in files), "B") as meter:
        for file in files:
            before = meter.done
            for position in inference.add(file, options):
                meter.update(before + position)

    def exact(path: str, leaf: pa.DataType) -> pa.DataType:
        return leaf if (spec.of(path).dtype or "").startswith("float") else inference.long_integers.get(path, leaf)

    return retyped(inference.kind, exact)


def _read_parquet(file: InputFile) -> Iterator[tuple[pa.RecordBatch, int]]:
    with open_parquet(file) as parquet:
        metadata, done = parquet.metadata, 0
        for index in range(metadata.num_row_groups):
            group = metadata.row_group(index)
            step = max(1, min(_BATCH_ROWS, group.num_rows * _BATCH_BYTES // max(group.total_byte_size, 1)))
            for batch in parquet.iter_batches(step, row_groups=[index], use_threads=False):
                done += len(batch)
                yield batch, file.size * done // max(metadata.num_rows, 1)


def from_query(reader: pa.RecordBatchReader, query: str, progress: Progress) -> Records:
    """The rows of `query` as records. `reader` streams its result."""
    if not _is_ordered(query):
        progress.warn(
            "the query has no ORDER BY, so the samples' order may change with --memory or a rebuilt lake; "
            "ORDER BY source, ordinal fixes it, if the result fits in --memory"
        )
    try:
        kind = plain(pa.struct(reader.schema))
    except TypeConflict as conflict:
        raise UsageError(f"{conflict} in the query", "rename one with AS") from None

    def batches() -> Iterator[InputBatch]:
        with progress.step("packing", unit="rows") as meter:
            for records in reader:
                yield InputBatch(records, "the query", int(meter.done) + 1)
                meter.advance(len(records))

    return Records(kind, batches())


def _is_ordered(query: str) -> bool:
    last = (parsed(query).get("statements") or [{}])[-1]
    return any(modifier["type"] == "ORDER_MODIFIER" for modifier in last.get("node", {}).get("modifiers", []))
