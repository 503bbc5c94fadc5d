"""A list in the catalog that grows by appending, at a cost that does not depend on its length."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Generic, Self, TypeVar

import msgspec

from mixlake.storage.lake_files import OWN_PATH, LakeFiles, Stored, named_by_content

T = TypeVar("T")

PAGE_ENTRIES = 32  # the catalog itself holds at most this many entries of a list, so a commit stays small


class Paged(msgspec.Struct, Generic[T], frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The newest entries, and a file that holds the list as it was before them. Subclass it for each kind of entry."""

    count: int = 0
    newest: tuple[T, ...] = ()
    older: tuple[Stored, ...] = ()  # two copies, since losing a page would lose every entry before it

    def own_files(self) -> Iterator[Stored]:
        """The files that this page names."""
        yield from self.older

    def pages(self, lake: LakeFiles) -> Iterator[Self]:
        """This page and the older ones, from the newest to the oldest."""
        page = self
        yield page
        while page.older:
            digest = page.older[0].sha256
            if digest not in lake.pages:
                older = msgspec.json.decode(page._older_bytes(lake), type=type(self))
                if not all(OWN_PATH.fullmatch(each.path) for each in older.own_files()):
                    raise lake.damaged(page.older[0])
                lake.pages[digest] = older
            yield (page := lake.pages[digest])

    def _older_bytes(self, lake: LakeFiles) -> bytes:
        for copy in self.older:
            with suppress(FileNotFoundError):
                if hashlib.sha256(data := lake.local(copy).read_bytes()).hexdigest() == copy.sha256:
                    return data
        raise lake.damaged(self.older[0])

    def repair(self, lake: LakeFiles) -> None:
        """Write each damaged page again from its copy."""
        for page in self.pages(lake):
            if not all(map(lake.is_intact, page.older)):
                lake.add_together(_copies(page._older_bytes(lake)))

    def read(self, lake: LakeFiles, start: int = 0) -> list[T]:
        """The entries from number `start` on."""
        found: list[tuple[T, ...]] = []
        for page in self.pages(lake):
            first = page.count - len(page.newest)
            found.append(page.newest[max(0, start - first) :])
            if first <= start:
                break
        return [entry for entries in reversed(found) for entry in entries]

    def extended(self, lake: LakeFiles, entries: Iterable[T]) -> Self:
        """The list with `entries` appended. Full pages are written to the lake."""
        waiting, older, done = (*self.newest, *entries), self.older, 0
        before = self.count - len(self.newest)
        files: dict[Stored, bytes] = {}
        while len(waiting) - done > PAGE_ENTRIES:
            done += PAGE_ENTRIES
            page = type(self)(count=before + done, newest=waiting[done - PAGE_ENTRIES : done], older=older)
            older = tuple(copies := _copies(msgspec.json.encode(page)))
            files |= copies
        lake.add_together(files)
        return type(self)(count=before + len(waiting), newest=waiting[done:], older=older)

    def head(self, lake: LakeFiles, count: int) -> Self:
        """The first `count` entries."""
        page = next(page for page in self.pages(lake) if page.count - len(page.newest) < max(count, 1))
        newest = page.newest[: max(0, count - page.count + len(page.newest))]
        return type(self)(count=min(count, self.count), newest=newest, older=page.older)


def _copies(data: bytes) -> dict[Stored, bytes]:
    """The two files of a page."""
    return {named_by_content(f"catalog/{stem}", data, ".json"): data for stem in ("page", "copy")}
