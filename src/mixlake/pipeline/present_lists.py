"""Check a snapshot that is about to be exported against the exclusion lists as they are now."""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from mixlake.catalog.keys import list_key
from mixlake.catalog.model import ListCopy
from mixlake.catalog.recipes import current_recipe, recorded_recipe
from mixlake.catalog.snapshots import Tables, resolve
from mixlake.erasure.entries import read_entries
from mixlake.erasure.losses import excluded_among
from mixlake.erasure.matching import prints_of
from mixlake.erasure.prints import entry_prints
from mixlake.errors import SourceError, StaleError, UsageError
from mixlake.inputs.find.locate import is_out_of_reach, locate, read_options
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.recipe.model import Exclude
from mixlake.verdicts.lists import is_copy_of
from mixlake.workers.resources import Resources


def check_present_lists(tables: Tables, allow_excluded: bool, resources: Resources, progress: Progress) -> None:
    """Raise StaleError for rows that a list of one of its own mixes excludes. Another mix's list gets a warning."""
    lake, catalog, snapshot = tables.lake, tables.catalog, tables.snapshot
    seen = {
        (each, snapshot.exclusions[each.name].table)
        for each in tables.recipe.excludes
        if each.name in snapshot.exclusions
    }
    own = [tables.mix] if tables.mix else [name for name in snapshot.mixes if name in catalog.mixes]
    for name in dict.fromkeys((*own, *(() if tables.mix else catalog.mixes))):
        is_binding = name in own and not allow_excluded
        for exclude, copy, entries in _lists_of(resolve(lake, catalog, name), is_binding, resources):
            if copy and (exclude, copy.table) in seen:
                continue
            seen |= {(exclude, copy.table)} if copy else set()
            prints = prints_of(lake, copy) if copy else entry_prints(entries)
            if not (count := excluded_among(tables, exclude, prints, resources)):
                continue
            sentence = f'{tables.label} holds {counted(count, "document")} that the list "{exclude.name}" now excludes'
            if is_binding:
                raise StaleError(
                    sentence, f"build the mix {name} and export that, or export this as it is with --allow-excluded"
                )
            progress.warn(sentence)


def _lists_of(
    present: Tables, reads_files: bool, resources: Resources
) -> Iterator[tuple[Exclude, ListCopy | None, pa.Table | None]]:
    """A mix's lists, each with the lake's copy, or with its entries if its files have changed since."""
    lake, record = present.lake, present.catalog.mixes[present.mix or ""].recipe
    recipe = recorded_recipe(record, lake.folder)
    with suppress(UsageError):  # a recipe in mid-edit still has the lists that it had
        recipe = current_recipe(record, lake.folder) if reads_files else recipe
    for exclude in (each for each in recipe.excludes if not each.where):
        copy, files = present.snapshot.exclusions.get(exclude.name), None
        if reads_files and not recipe.origin.is_pulled and not is_out_of_reach(exclude.located, recipe.folder):
            try:
                files = locate(exclude.located, recipe.folder, Progress.silent()).files
            except SourceError as error:
                raise SourceError(
                    *exclude.labelled(error.args), "--allow-excluded exports without this check"
                ) from None
        if files is not None and not (copy and copy.key == list_key(exclude.located) and is_copy_of(lake, copy, files)):
            yield exclude, None, read_entries(exclude, files, read_options(exclude.located, resources.memory))
        elif copy:
            yield exclude, copy, None
