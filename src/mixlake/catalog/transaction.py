"""Change a lake under its write lock. This is the only module that commits the catalog."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec.structs import replace

from mixlake.catalog.codec import decode_catalog, encode_catalog, load_catalog
from mixlake.catalog.legacy.upgrade import upgraded
from mixlake.catalog.links import Links
from mixlake.catalog.model import Catalog, Part
from mixlake.catalog.reading import remembering_digests
from mixlake.catalog.retention import files_of, paged_lists
from mixlake.storage.files import temporary
from mixlake.storage.lake_files import DamagedTable, LakeFiles, Stored
from mixlake.storage.locks import writing_in

# Checkpoints take about a twentieth of a run's time. The longest pause between them bounds the work that a kill costs.
_PAUSE_PER_COMMIT_SECOND = 20
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30


class Transaction:
    """Give `catalog` a new value, then `commit`. What is not committed is forgotten, and its files are swept."""

    def __init__(self, lake: LakeFiles) -> None:
        self.lake = lake
        self.committed = load_catalog(lake)
        self.catalog = self.committed or Catalog.new()
        self.scratch = temporary(lake.folder)
        self.on_commit: Callable[[bool], None] = lambda milestone: None
        self.is_provisional = False  # while this is set, `commit` and `sweep` do nothing
        self.was_upgraded = False
        self._links = Links(lake)
        self._next_checkpoint = 0.0

    def update(self, **fields: Any) -> None:
        """Set fields of the catalog, without committing."""
        self.catalog = replace(self.catalog, **fields)

    def roll_back(self) -> None:
        self.catalog, self.is_provisional = self.committed or Catalog.new(), False

    def commit(self, milestone: bool = False) -> None:
        """Replace the catalog. A milestone, such as a source's end, is worth copying elsewhere at once."""
        if self.is_provisional:
            return
        started = time.monotonic()
        moved: list[Stored] = []
        if not self.catalog.is_upgraded:
            self.catalog, moved = upgraded(self.lake, self.catalog)
            self.was_upgraded = True
        self.lake.write_catalog(encode_catalog(self.catalog))
        self.committed = self.catalog
        # A reader of the lake as it was may open files where the links would go, so the next writer makes the links.
        if not (self.was_upgraded and self.lake.has_unleased_reader()):
            self._links.update(self.catalog)
        for stored in moved:  # giving a file another name changes its stamp
            self.lake.trust(stored)
        self.lake.digests.save()
        pause = _PAUSE_PER_COMMIT_SECOND * (time.monotonic() - started)
        self._next_checkpoint = time.monotonic() + max(_SHORTEST_PAUSE_SECONDS, min(_LONGEST_PAUSE_SECONDS, pause))
        self.on_commit(milestone)

    def is_checkpoint_due(self) -> bool:
        """Whether the last commit is so long ago that another would take no noticeable share of the time."""
        return time.monotonic() >= self._next_checkpoint

    def prune_attributes(self) -> None:
        """Forget the attributes of stage files that the catalog no longer lists.

        The sweep deletes their files. Do this before staging, which may make the very same stage file again.
        """
        parts = {each.id for each in files_of(self.lake, self.catalog).values() if isinstance(each, Part)}
        for key, files in self.catalog.attributes.items():
            with suppress(DamagedTable):
                entries = [each for each in files.read(self.lake) if each.part in parts]
                if len(entries) < files.count:
                    pruned = type(files)().extended(self.lake, entries)
                    self.update(attributes=self.catalog.attributes | {key: pruned})

    def sweep(self, sparing: Iterable[Stored] = ()) -> list[str]:
        """Delete the files that earlier commits made needless. Gives those that stay only because a reader has them."""
        if self.is_provisional:
            return []
        held = self.delete_unneeded_files(sparing)
        self.prune_attributes()
        return held

    def delete_unneeded_files(self, sparing: Iterable[Stored] = (), by: Catalog | None = None) -> list[str]:
        """Delete mixlake's files that neither the committed catalog, `sparing` nor a reader needs.

        Gives those that stay only because a reader has them. No task may be running. `by` stands in for that catalog.
        """
        lake = self.lake
        lake.remove_drafts()
        if self.committed is None or not (by or self.committed.is_upgraded):
            return []
        needed = files_of(lake, by or self.committed) | {each.path: each for each in sparing}
        leased: dict[str, Stored] = {}
        unneeded = [path for path in lake.tables_on_disk() if path not in needed]
        if unneeded and lake.has_unleased_reader():
            return unneeded
        lake.remove_dead_leases()
        for lease in lake.leases():
            with suppress(ValueError):  # a half-written lease is for the committed catalog, whose files stay
                leased |= files_of(lake, decode_catalog(lease, "a reader's lease"))
        lake.remove([path for path in unneeded if path not in leased])
        with suppress(OSError):
            lake.digests.compact(lambda name: name in needed or name.startswith("/"))
        return [path for path in unneeded if path in leased]


@contextmanager
def transaction(lake: LakeFiles, frees_room: bool = False) -> Iterator[Transaction]:
    """Lock the lake against other writers, and sweep it before and after. An older lake is upgraded first.

    A command that `frees_room` gets its transaction even if the disk is too full to write anything.
    """
    with writing_in(lake.folder, "--lake"):
        change = Transaction(lake)
        with remembering_digests(lake):
            with suppress(*[OSError] * frees_room):
                with lake.as_reader(create=True):
                    change.scratch.mkdir()
                if not change.catalog.is_upgraded:
                    change.commit()
                for paged in paged_lists(change.catalog):
                    with suppress(DamagedTable):
                        paged.repair(lake)
            change.delete_unneeded_files()
            try:
                yield change
            finally:
                with suppress(OSError):
                    change.delete_unneeded_files()
