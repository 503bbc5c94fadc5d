"""Copy benchmarks and exclusion tables into the lake, so that verdicts need nothing outside it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import structs

from mixlake.attributes.caught import Caught
from mixlake.attributes.matches import load_patterns
from mixlake.attributes.patterns import Patterns
from mixlake.attributes.protocol import Chunk
from mixlake.catalog import schemas
from mixlake.catalog.keys import address, list_key
from mixlake.catalog.model import ListCopy, SnapshotRecord
from mixlake.errors import ContaminationError, SourceError, UsageError
from mixlake.recipe.location import Location
from mixlake.recipe.model import Benchmark, Exclude, Recipe, Source
from mixlake.runtime.progress import Progress
from mixlake.runtime.quantities import counted
from mixlake.sources.files import InputFile, ReadOptions
from mixlake.sources.listing import format_of
from mixlake.sources.locate import is_local, is_out_of_reach, local_files, locate, read_options
from mixlake.sources.reading import require_columns
from mixlake.stage.columns import key_text
from mixlake.stage.reuse import file_read, unchanged_count
from mixlake.storage.lake_files import LakeFiles
from mixlake.verdicts.items import read_items, whole_rows


@dataclass(frozen=True)
class ListCopier:
    """Makes the lake's copies of a recipe's lists, reusing those of the mix's `own` snapshots and of `others`.

    With `offline`, a copy stands in for files that are out of reach, as in a lake pulled onto another machine.
    """

    lake: LakeFiles
    recipe: Recipe
    own: Sequence[SnapshotRecord]
    others: Sequence[SnapshotRecord]
    memory: int
    progress: Progress
    refresh: bool = False
    offline: bool = False

    def benchmarks(self) -> dict[str, ListCopy]:
        """Refuses any that would protect nothing."""
        copies = {}
        for benchmark in self.recipe.benchmarks:
            try:
                copy = copies[benchmark.name] = self._copy(benchmark, "contamination/items", read_items)
            except SourceError as error:
                raise ContaminationError(*benchmark.labelled(error.args)) from None
            except UsageError as error:
                raise UsageError(*benchmark.labelled(error.args)) from None
            if not copy.entries:
                raise ContaminationError(f"{benchmark.label} is empty", "check its files and its columns, or remove it")
            _check_protection(
                benchmark, copy, load_patterns(self.lake, copy.table, self.recipe.contamination), self.progress
            )
        return copies

    def exclusions(self) -> dict[str, ListCopy]:
        """Refuses a `where` that cannot be run."""
        copies = {}
        for exclude in self.recipe.excludes:
            try:
                if exclude.where:
                    no_rows = Chunk(pa.RecordBatch.from_pylist([], schemas.stage_schema()))
                    Caught(exclude.name, exclude.where).compute(self.lake, no_rows)
                    continue
                copy = copies[exclude.name] = self._copy(exclude, "verdicts/entries", _entries)
            except (SourceError, UsageError) as error:
                raise (SourceError if isinstance(error, SourceError) else UsageError)(
                    *exclude.labelled(error.args)
                ) from None
            if not copy.entries:
                self.progress.warn(f"{exclude.label} has no entries")
        return copies

    def _copy(self, entry: Location, stem: str, read: Callable[..., pa.Table]) -> ListCopy:
        lake, folder = self.lake, self.recipe.folder
        wanted = address(entry, folder)
        known = [
            (copy, copy.address.matches(wanted, is_same_mix))
            for snapshots, is_same_mix in ((self.own, True), (self.others, False))
            for snapshot in snapshots
            if (copy := (snapshot.benchmarks if isinstance(entry, Benchmark) else snapshot.exclusions).get(entry.name))
            and copy.key in (list_key(entry, 1), list_key(entry, 2))
        ]
        last = next((copy for copy, is_here in known if is_here and not self.refresh), None)
        usable = last if last and lake.is_intact(last.table) else None
        # A benchmark stays at its commit. An exclusion list follows its repo, since a new entry is a takedown.
        commit = last.commit if last and isinstance(entry, Benchmark) else None
        if usable and commit and usable.key == _key(entry, usable.files):
            return usable
        try:
            listing = locate(entry, folder, self.progress, commit)
        except SourceError as error:
            if not (
                usable and (entry.hub or (self.offline and (not is_local(entry) or is_out_of_reach(entry, folder))))
            ):
                raise
            cause = "" if is_local(entry) else f" ({error.args[0]})"
            self.progress.warn(f"{entry.label}: its files are out of reach{cause}, so the lake's copy of them is used")
            return usable
        key = _key(entry, listing.files)
        for copy, _ in () if self.refresh else known:
            if copy.key == key and is_copy_of(lake, copy, listing.files) and lake.is_intact(copy.table):
                return structs.replace(copy, address=wanted, commit=listing.commit)
        files = tuple(file_read(lake, file) for file in listing.files)
        table = read(entry, listing.files, read_options(entry, self.memory))
        stored = lake.trust(lake.add(stem, lambda path: pq.write_table(table, path, compression="zstd")))
        return ListCopy(key=key, address=wanted, commit=listing.commit, files=files, table=stored, entries=len(table))


def _key(entry: Location, files: Sequence[Any]) -> str:
    """Version 1 took a benchmark's text file for one item; version 2 has an item for each line."""
    has_lines = isinstance(entry, Benchmark) and any((entry.format or format_of(each.name)) == "text" for each in files)
    return list_key(entry, 2 if has_lines else 1)


def is_copy_of(lake: LakeFiles, copy: ListCopy, files: list[InputFile]) -> bool:
    return len(copy.files) == len(files) == unchanged_count(lake, copy.files, files)


def lists_among(
    files: Mapping[str, Sequence[InputFile]], recipe: Recipe
) -> Iterator[tuple[Source, InputFile, Location]]:
    """The first file that a source shares with a benchmark or an exclusion list. `files` are by source name."""
    for entry in filter(is_local, (*recipe.benchmarks, *recipe.excludes)):
        own = {file.location for file in local_files(entry, recipe.folder) or ()}
        for source in recipe.sources:
            if shared := next((file for file in files.get(source.name, ()) if file.location in own), None):
                yield source, shared, entry


def _check_protection(benchmark: Benchmark, copy: ListCopy, patterns: Patterns, progress: Progress) -> None:
    why = "each is under min_words long, or is all template or ignored phrases"
    way_out = "list other columns, or lower min_words or raise template_items under [contamination]"
    if patterns.unprotected == copy.entries:
        raise ContaminationError(f"{benchmark.label} has no protected item among its {copy.entries:,}: {why}", way_out)
    if patterns.unprotected:
        share = f"{patterns.unprotected:,} of {counted(copy.entries, 'item')}"
        progress.warn(f"{benchmark.label}: {share} unprotected: {why}; to protect more, {way_out}")


def _entries(exclude: Exclude, files: list[InputFile], options: ReadOptions) -> pa.Table:
    key = exclude.key or "key"
    for file in files:
        require_columns(file, options, [(key,) if exclude.key else ("hash", "key")], "key")
    batches = []
    for before, file, rows in whole_rows(files, options, [key, "hash"] if exclude.key else ["hash", key]):
        hashes = [_hash(value, file, number) for number, value in zip(rows.numbers, rows.column("hash"), strict=True)]
        columns = [
            [exclude.name] * len(rows),
            [before + n for n in rows.numbers],
            hashes,
            map(key_text, rows.column(key)),
        ]
        batches.append(pa.RecordBatch.from_arrays([list(column) for column in columns], schema=schemas.ENTRIES))  # type: ignore[call-overload]
    return pa.Table.from_batches(batches, schemas.ENTRIES)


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
