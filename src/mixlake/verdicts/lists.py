"""Copy benchmarks and exclusion tables into the lake, so that verdicts need nothing outside it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from msgspec import structs

from mixlake.attributes.matches import load_patterns
from mixlake.catalog import schemas
from mixlake.catalog.keys import address, list_key, table_key
from mixlake.catalog.model import ListCopy, Protection, SnapshotRecord
from mixlake.catalog.parts import read_table
from mixlake.erasure.entries import read_entries
from mixlake.erasure.prints import entry_prints
from mixlake.errors import ContaminationError, SourceError, UsageError
from mixlake.inputs.files import InputFile
from mixlake.inputs.find.locate import Lister, is_local, is_out_of_reach, read_options
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.recipe.fields import non_default
from mixlake.recipe.location import Location
from mixlake.recipe.model import Benchmark, Recipe
from mixlake.stage.identity import file_read, unchanged_count
from mixlake.storage.lake_files import LakeFiles
from mixlake.verdicts.items import read_items

_VERSION = 4


@dataclass(frozen=True)
class ListCopier:
    """Makes the lake's copies of a recipe's lists, reusing those of the mix's `own` snapshots and of `others`.

    With `offline`, a copy stands in for a benchmark that is out of reach. For an exclusion list, which may have a
    new takedown, it does so only if the recipe `is_recorded`, as in a lake that was pulled onto another machine.
    """

    lake: LakeFiles
    recipe: Recipe
    lister: Lister
    own: Sequence[SnapshotRecord]
    others: Sequence[SnapshotRecord]
    memory: int
    scratch: Path
    progress: Progress
    refresh: bool = False
    offline: bool = False
    is_recorded: bool = False

    def benchmarks(self) -> dict[str, ListCopy]:
        """Copy each benchmark's items into the lake. Raises ContaminationError for one that would protect nothing."""
        copies = {}
        for benchmark in self.recipe.benchmarks:
            try:
                copy = self._copy(benchmark, "contamination/items", read_items)
            except SourceError as error:
                raise ContaminationError(*benchmark.labelled(error.args)) from None
            except UsageError as error:
                raise UsageError(*benchmark.labelled(error.args)) from None
            if not copy.entries:
                raise ContaminationError(f"{benchmark.label} is empty", "check its files and its columns, or remove it")
            protection = self._protection(benchmark, copy)
            earlier = (each.benchmarks.get(benchmark.name) for each in self.own)
            if not any(each and each.protection == protection for each in earlier):
                _check_protection(benchmark, protection, self.progress)
            copies[benchmark.name] = structs.replace(copy, protection=protection)
        return copies

    def _protection(self, benchmark: Benchmark, copy: ListCopy) -> Protection:
        lake, settings = self.lake, benchmark.matching(self.recipe.contamination)
        key = table_key("protection", 2, non_default(settings), copy.table.sha256)
        if copy.protection and copy.protection.key == key and lake.is_intact(copy.protection.table):
            return copy.protection
        patterns = load_patterns(lake, copy.table, settings, self.scratch)
        table = lake.add_table("contamination/protected", pa.table([patterns.protected], schemas.PROTECTED))
        return Protection(key=key, table=table, **patterns.item_counts())

    def exclusions(self) -> dict[str, ListCopy]:
        copies = {}
        for exclude in (each for each in self.recipe.excludes if not each.where):
            try:
                copy = self._copy(exclude.located, "verdicts/entries", read_entries)
            except (SourceError, UsageError) as error:
                raise (SourceError if isinstance(error, SourceError) else UsageError)(
                    *exclude.labelled(error.args)
                ) from None
            if not (copy.prints and self.lake.is_intact(copy.prints)):
                prints = entry_prints(read_table(self.lake, copy.table))
                copy = structs.replace(copy, prints=self.lake.add_table("verdicts/prints", prints))
            copies[exclude.name] = copy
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
            and copy.key == list_key(entry)
        ]
        last = next((copy for copy, is_here in known if is_here and not self.refresh), None)
        usable = last if last and lake.is_intact(last.table) else None
        # A benchmark stays at its commit. An exclusion list follows its repo, since a new entry is a takedown.
        commit = last.commit if last and isinstance(entry, Benchmark) else None
        if usable and commit and usable.version == _VERSION:
            return usable
        try:
            listing = self.lister(entry, commit)
        except SourceError as error:
            is_far = not is_local(entry) or is_out_of_reach(entry, folder)
            may_use_copy = (entry.hub or self.offline) if isinstance(entry, Benchmark) else self.is_recorded
            if not (usable and is_far and may_use_copy):
                raise
            cause = "" if is_local(entry) else f" ({error.args[0]})"
            self.progress.warn(f"{entry.label}: its files are out of reach{cause}, so the lake's copy of them is used")
            return usable
        for copy, _ in () if self.refresh else known:
            if copy.version == _VERSION and is_copy_of(lake, copy, listing.files) and lake.is_intact(copy.table):
                return structs.replace(copy, address=wanted, commit=listing.commit)
        files = tuple(file_read(lake, file) for file in listing.files)
        table = read(entry, listing.files, read_options(entry, self.memory))
        return ListCopy(
            key=list_key(entry),
            version=_VERSION,
            address=wanted,
            commit=listing.commit,
            files=files,
            table=lake.add_table(stem, table),
            entries=len(table),
            of_domains=table.schema == schemas.DOMAINS,
        )


def is_copy_of(lake: LakeFiles, copy: ListCopy, files: list[InputFile]) -> bool:
    return len(copy.files) == len(files) == unchanged_count(lake, copy.files, files)


def _check_protection(benchmark: Benchmark, protection: Protection, progress: Progress) -> None:
    why = "each is under min_words long, or is all template or ignored phrases"
    way_out = "list other columns, or lower min_words or raise template_items under [contamination]"
    if protection.unprotected == protection.items:
        raise ContaminationError(
            f"{benchmark.label} has no protected item among its {protection.items:,}: {why}", way_out
        )
    if protection.unprotected:
        share = f"{protection.unprotected:,} of {counted(protection.items, 'item')}"
        progress.warn(f"{benchmark.label}: {share} unprotected: {why}; to protect more, {way_out}")
