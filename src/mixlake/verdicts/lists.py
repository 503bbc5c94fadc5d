"""Copy benchmarks and exclusion tables into the lake, so that verdicts need nothing outside it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.catalog import tables
from mixlake.catalog.model import FileRead, ListCopy
from mixlake.catalog.store import Writer, add_file, is_intact
from mixlake.errors import ContaminationError, SourceError, UsageError
from mixlake.recipe.fields import table_of
from mixlake.recipe.model import Benchmark, Exclude, Location, Recipe, Source
from mixlake.runtime.files import digest_of
from mixlake.runtime.progress import Progress
from mixlake.runtime.quantities import counted
from mixlake.sources.files import InputFile, ReadOptions
from mixlake.sources.locate import is_local, locate, read_options
from mixlake.sources.reading import read_rows, require_columns
from mixlake.sources.rows import Rows
from mixlake.stage.columns import key_text
from mixlake.stage.state import unchanged_count
from mixlake.verdicts.patterns import Patterns
from mixlake.verdicts.scans import caught_by, load_patterns


def copy_lists(
    writer: Writer, recipe: Recipe, memory: int, refresh: bool, progress: Progress, offline: bool = False
) -> None:
    """Bring the lake's copies up to date, and refuse any list that would protect nothing.

    With `offline`, a copy stands in for files that are out of reach, as in a lake pulled onto another machine.
    """
    catalog = writer.catalog

    def copied(entry: Location, old: ListCopy | None, stem: str, read: Callable[..., pa.Table]) -> ListCopy:
        settings = list_settings(entry)
        old = old if old and old.settings == settings and not refresh else None
        intact = old and is_intact(writer.lake, old.table)
        if old and intact and entry.hub:
            return old
        if old and intact and offline and _is_out_of_reach(entry, recipe):
            progress.warn(f"{entry.label}: its files are out of reach, so the lake's copy of them is used")
            return old
        listing = locate(entry, recipe.folder, progress, old.commit if old else None)
        if old and intact and is_copy_of(old, listing.files):
            return old
        files = [FileRead(file.name, file.digest(), file.stamp) for file in listing.files]
        table = read(entry, listing.files, read_options(entry, memory))
        stored = add_file(writer.lake, stem, lambda path: pq.write_table(table, path, compression="zstd"))
        return ListCopy(settings=settings, commit=listing.commit, files=files, table=stored, entries=len(table))

    for benchmark in recipe.benchmarks:
        try:
            copy = copied(benchmark, catalog.benchmarks.get(benchmark.name), "contamination/items", _items)
        except SourceError as error:
            raise ContaminationError(*benchmark.labelled(error.args)) from None
        except UsageError as error:
            raise UsageError(*benchmark.labelled(error.args)) from None
        if not copy.entries:
            raise ContaminationError(f"{benchmark.label} is empty", "check its files and its columns, or remove it")
        _check_protection(benchmark, copy, load_patterns(writer.lake, copy.table, recipe.contamination), progress)
        catalog.benchmarks[benchmark.name] = copy
    for exclude in recipe.excludes:
        try:
            if exclude.where:
                caught_by(exclude.where, pa.RecordBatch.from_pylist([], tables.stage_schema()))
                continue
            copy = copied(exclude, catalog.exclusions.get(exclude.name), "verdicts/entries", _entries)
        except (SourceError, UsageError) as error:
            raise (SourceError if isinstance(error, SourceError) else UsageError)(
                *exclude.labelled(error.args)
            ) from None
        if not copy.entries:
            progress.warn(f"{exclude.label} has no entries")
        catalog.exclusions[exclude.name] = copy


def list_settings(entry: Location) -> str:
    return digest_of(table_of(entry))


def is_copy_of(copy: ListCopy, files: list[InputFile]) -> bool:
    return len(copy.files) == len(files) == unchanged_count(copy.files, files)


def has_changed(entry: Location, copy: ListCopy | None, recipe: Recipe) -> bool:
    """Whether the lake's copy is behind. Files that are out of reach are taken to be as they were."""
    if copy is None or copy.settings != list_settings(entry):
        return True
    if not is_local(entry) or _is_out_of_reach(entry, recipe):
        return False
    files = _local_files(entry, recipe)
    return files is None or not is_copy_of(copy, files)


def lists_among(
    files: Mapping[str, Sequence[InputFile]], recipe: Recipe
) -> Iterator[tuple[Source, InputFile, Location]]:
    """The first file that a source shares with a benchmark or an exclusion list. `files` are by source name."""
    for entry in filter(is_local, (*recipe.benchmarks, *recipe.excludes)):
        own = {file.location for file in _local_files(entry, recipe) or ()}
        for source in recipe.sources:
            if shared := next((file for file in files.get(source.name, ()) if file.location in own), None):
                yield source, shared, entry


def _local_files(entry: Location, recipe: Recipe) -> list[InputFile] | None:
    try:
        return locate(entry, recipe.folder, Progress.silent()).files
    except SourceError:
        return None


def _is_out_of_reach(entry: Location, recipe: Recipe) -> bool:
    """Whether all its paths are gone. If only some are, the others may hold entries that the copy lacks."""
    return is_local(entry) and all(
        _local_files(replace(entry, path=(path,)), recipe) is None for path in entry.path or ()
    )


def _check_protection(benchmark: Benchmark, copy: ListCopy, patterns: Patterns, progress: Progress) -> None:
    why = "each is under min_words long, or is all template or ignored phrases"
    way_out = "list other columns, or lower min_words or raise template_items under [contamination]"
    if patterns.unprotected == copy.entries:
        raise ContaminationError(f"{benchmark.label} has no protected item among its {copy.entries:,}: {why}", way_out)
    if patterns.unprotected:
        share = f"{patterns.unprotected:,} of {counted(copy.entries, 'item')}"
        progress.warn(f"{benchmark.label}: {share} unprotected: {why}; to protect more, {way_out}")


def _whole_rows(
    files: list[InputFile], options: ReadOptions, wanted: list[str]
) -> Iterator[tuple[int, InputFile, Rows]]:
    """Every row, with the count of those in earlier files. A list with a hole in it cannot be trusted."""
    before = 0
    for file in files:
        last = 0
        for rows in read_rows(file, options, wanted):
            for index, fault in rows.faults.items():
                raise SourceError(
                    f"row {rows.numbers[index]} of {file.name} is {fault.gate}: {fault.detail}", "mend it"
                )
            last = rows.numbers[-1]
            yield before, file, rows
        file.check_unchanged()
        before += last


def _items(benchmark: Benchmark, files: list[InputFile], options: ReadOptions) -> pa.Table:
    for file in files:
        require_columns(file, options, [(name,) for name in benchmark.columns], "columns")
    items = [
        {"item": before + number, "column": name, "text": text}
        for before, _, rows in _whole_rows(files, options, list(benchmark.columns))
        for name in benchmark.columns
        for number, value in zip(rows.numbers, rows.column(name), strict=True)
        for text in _strings(value)
    ]
    return pa.Table.from_pylist(sorted(items, key=lambda item: item["item"]), tables.ITEMS)  # type: ignore[arg-type,return-value]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str) and value.strip():
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _strings(item)


def _entries(exclude: Exclude, files: list[InputFile], options: ReadOptions) -> pa.Table:
    for file in files:
        require_columns(file, options, [("hash", "key")], "table")
    batches = []
    for before, file, rows in _whole_rows(files, options, ["hash", "key"]):
        hashes = [_hash(value, file, number) for number, value in zip(rows.numbers, rows.column("hash"), strict=True)]
        columns = [
            [exclude.name] * len(rows),
            [before + n for n in rows.numbers],
            hashes,
            map(key_text, rows.column("key")),
        ]
        batches.append(pa.RecordBatch.from_arrays([list(column) for column in columns], schema=tables.ENTRIES))  # type: ignore[call-overload]
    return pa.Table.from_batches(batches, tables.ENTRIES)


def _hash(value: Any, file: InputFile, row: int) -> int | None:
    digits = "" if value is None else str(value).strip()
    if not digits:
        return None
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 20 and int(digits) < 2**64):
        raise UsageError(
            f"the hash {digits:.40} in row {row} of {file.name} is not a uint64 or its decimal digits",
            "a float has lost digits, as spreadsheets make it: write the hashes again, as text",
        )
    return int(digits)
