"""A lake's copy in a store: find out which of the two is ahead, and bring the other up to date.

A state of the lake is named by the sha256 of its portable catalog. `Catalog.mirrors` lists, for each store, the state
last seen there and then those offered to it since. An offer is recorded before it is made, so whenever the machine
dies, the store holds one of these states unless another machine has pushed.
"""

import hashlib
import io
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass

from msgspec.structs import replace

from mixlake.catalog.codec import decode_catalog, encode_catalog
from mixlake.catalog.holds import export_holds, held_snapshots
from mixlake.catalog.model import Catalog, Part
from mixlake.catalog.retention import files_of, with_kept_snapshots
from mixlake.catalog.transaction import Transaction
from mixlake.errors import SourceError
from mixlake.hub.portable import portable, with_local_recipes
from mixlake.hub.repo import CARD, INITIAL_FILES
from mixlake.hub.store import Changes, State, Store, StoreFile, Upload, commit_title
from mixlake.messages.progress import Meter, Progress
from mixlake.storage.digests import sha256_of
from mixlake.storage.files import drafting, rename_durably
from mixlake.storage.folders import CATALOG, PUBLICATION_MARKER
from mixlake.storage.lake_files import OWN_PATH, TOKENIZER, Stored

_PARALLEL_DOWNLOADS = 8
_NO_CATALOG = "none"  # the state of a store without a catalog
_CARD = b"""---
viewer: false
tags: [mixlake]
---

This is a working copy of a mixlake lake. `mixlake pull` fetches it, and `mixlake export` then writes its shards.
"""


@dataclass(frozen=True)
class Offer:
    """A committed state of the lake that is to be pushed.

    Its files are immutable, so it can be uploaded while the lake moves on.
    """

    name: str
    files: dict[str, Upload]
    title: str

    @classmethod
    def of(cls, change: Transaction) -> "Offer":
        catalog, lake = portable(change.catalog), change.lake
        files = {
            path: Upload(lake.local(each), each.size, each.sha256) for path, each in files_of(lake, catalog).items()
        }
        files[CATALOG] = Upload.of(encode_catalog(catalog))
        return cls(files[CATALOG].sha256, files, commit_title("Push the lake", catalog.tombstones))


class Replica:
    """The copy of one lake in one store. `state` is the store as it was found."""

    def __init__(self, change: Transaction, store: Store, state: State, progress: Progress) -> None:
        self._change, self._store, self._progress = change, store, progress
        self._found = state
        self._key = store.key
        self._expected = change.catalog.mirrors.get(self._key, _NO_CATALOG).split()
        self._read: dict[StoreFile, tuple[str, Catalog | None]] = {}
        self.pushed: str | None = None  # the last state that this run has finished pushing

    def _remote_catalog(self, state: State) -> tuple[str, Catalog | None]:
        """The name of the store's state, and its catalog."""
        if PUBLICATION_MARKER in state.files:
            raise SourceError(f"{self._store.label} holds a publication, not a lake", "name another repo")
        entry = state.files.get(CATALOG)
        if entry is None:
            if other := [path for path in state.files if path not in INITIAL_FILES and not OWN_PATH.fullmatch(path)]:
                raise SourceError(
                    f"{self._store.label} holds files that are not a lake's, such as {other[0]}",
                    "name a new or an empty repo",
                )
            return _NO_CATALOG, None
        if entry not in self._read:
            data = io.BytesIO()

            def decode() -> None:
                catalog = decode_catalog(data.getvalue(), f"the lake in {self._store.label}")
                self._read = {entry: (hashlib.sha256(data.getvalue()).hexdigest(), catalog)}

            self._store.download(state, CATALOG, data, decode)
        return self._read[entry]

    def _is_behind(self, theirs: Catalog, our_name: str) -> bool:
        """Whether the store has moved on from the very state that this lake is in."""
        if theirs.lake_id != self._change.catalog.lake_id:
            return False
        if self._change.was_upgraded:  # the upgrade renamed the state, so only check that no rows would be lost
            return _part_ids(self._change.catalog, self._change) <= _part_ids(theirs, self._change)
        return our_name == self._expected[0]

    def _conflict(self, theirs: Catalog, our_name: str) -> tuple[str, ...]:
        """The lines of the error for a store that has changes which this lake lacks."""
        name, label, lake = self._store.name, self._store.label, self._change.lake
        if self._is_behind(theirs, our_name):
            return f"{label} is ahead of {lake}", f"fetch its changes: mixlake pull {name}"
        return (
            f"{label} holds a different lake from {lake}"
            if theirs.lake_id != self._change.catalog.lake_id
            else f"{label} has changes from another machine that {lake} lacks",
            f"to replace this lake with the mirror's: mixlake pull {name} --overwrite",
            f"to replace the mirror's with this one: mixlake push {name} --overwrite",
        )

    def restore(self, overwrite: bool = False, refusal: type[Exception] = SourceError) -> Changes:
        """Take the store's lake if it is ahead. If this one is, fetch only its files that are damaged or missing.

        If both have changed, `refusal` is raised, unless `overwrite` is set.
        """
        change, state = self._change, self._found
        name, theirs = self._remote_catalog(state)
        if theirs is None:
            return Changes()
        ours = change.catalog
        our_name = Offer.of(change).name
        if name == our_name or (name in self._expected and not overwrite):
            changes, self._expected = self._fetch(state, portable(ours), skip_absent=name != our_name), [name]
        elif overwrite or self._is_behind(theirs, our_name) or not any(each.parts.count for each in ours.all_stages()):
            changes = self._fetch(state, theirs, skip_absent=False)
            self._adopt(theirs)
            # An older lake has been upgraded, so it has another name here than in the store.
            self._expected = list(dict.fromkeys([Offer.of(change).name, name]))
            self._progress.note(f"restored {change.lake} from {self._store.label}")
        else:
            raise refusal(*self._conflict(theirs, our_name))
        self.record()
        return changes

    def _adopt(self, theirs: Catalog) -> None:
        """Make the store's catalog this lake's. The snapshots that this machine's exports hold stay."""
        change, ours = self._change, self._change.catalog
        mirrors = ours.mirrors if theirs.lake_id == ours.lake_id else {}
        change.catalog = replace(with_local_recipes(theirs, change.lake.folder, ours), mirrors=mirrors)
        if not theirs.is_upgraded:
            change.commit()
        elif theirs.lake_id == ours.lake_id:
            merged = replace(
                change.catalog,
                snapshots=ours.snapshots | theirs.snapshots,
                attributes=ours.attributes | theirs.attributes,
            )
            change.catalog = with_kept_snapshots(merged, [*theirs.snapshots, *held_snapshots(change.lake, ours)])
            if theirs.tombstones and change.catalog.snapshots.keys() - theirs.snapshots.keys():
                change.update(tombstones=replace(theirs.tombstones, is_applied=False))

    def require_catalog(self) -> None:
        if self._remote_catalog(self._found)[1] is None:
            raise SourceError(f"{self._store.label} holds no lake", "put one there with `mixlake push`")

    def _fetch(self, state: State, catalog: Catalog, skip_absent: bool) -> Changes:
        """Download the catalog's files that the lake lacks. With `skip_absent`, the store may lack some too."""
        lake, fetched = self._change.lake, Changes()
        # The catalog's pages list further files, so this goes on until nothing new is listed.
        while wanted := {
            path: each
            for path, each in files_of(lake, catalog).items()
            if not lake.is_intact(each) and (path in state.files or not skip_absent)
        }:
            if lacking := [path for path in wanted if path not in state.files]:
                raise SourceError(
                    f"{self._store.label} lacks {lacking[0]}, which its catalog lists",
                    "push again from a machine that has the lake, or name another mirror",
                )
            size = sum(state.files[path].size for path in wanted)
            with (
                self._progress.step(f"pull {self._store.name}", size, "B") as meter,
                ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool,
            ):
                try:
                    for done in as_completed([pool.submit(self._fetch_file, state, each) for each in wanted.values()]):
                        meter.advance(state.files[lake.trust(done.result()).path].size)
                except BaseException:
                    self._store.cancel()
                    raise
            fetched = Changes(fetched.files + len(wanted), fetched.bytes + size)
        return fetched

    def _fetch_file(self, state: State, stored: Stored) -> Stored:
        path = self._change.lake.local(stored)
        with drafting(path.parent) as draft:

            def check() -> None:
                if sha256_of(draft) != stored.sha256:
                    raise ValueError("its checksum does not match")

            with draft.open("wb") as file:
                self._store.download(state, stored.path, file, check)
            rename_durably(draft, path)
        return stored

    def enter_exports(self) -> None:
        """Move the records of exports in buckets from their side files into the catalog, which is what is pushed."""
        change = self._change
        if new := [hold for hold in export_holds(change.lake, change.catalog) if hold.url and hold.record]:
            entered = {hold.url: hold.snapshot for hold in new if hold.url and hold.snapshot}
            change.update(exports=change.catalog.exports | entered)
            change.commit()
            for hold in export_holds(change.lake, change.catalog):
                if hold in new and hold.snapshot:  # unless another export has just replaced it
                    change.lake.remove_export_record(hold.record)

    def offer(self, offer: Offer) -> None:
        """Record that the store may come to hold `offer`. Call it on the writer's thread, before `push`."""
        if offer.name != self._expected[-1]:
            self._expected = [*self._expected, offer.name]
        self.record()

    def record(self) -> None:
        """Commit what is known of the store, forgetting the states that it has left behind."""
        if (pushed := self.pushed) in self._expected:
            self._expected = self._expected[self._expected.index(pushed) :]
        self._change.update(mirrors=self._change.catalog.mirrors | {self._key: " ".join(self._expected)})
        self._change.commit()

    def push(self, offer: Offer, meter: Meter | None = None, overwrite: bool = False) -> Changes:
        """Upload `offer`, its catalog last. Any thread may call it."""

        def check(state: State) -> None:
            replacing = overwrite and PUBLICATION_MARKER not in state.files and CATALOG in state.files
            if replacing or state.holds(CATALOG, offer.files[CATALOG]):
                return
            name, theirs = self._remote_catalog(state)
            if theirs and name not in self._expected:
                raise SourceError(*self._conflict(theirs, offer.name))

        lacks_card = self._store.has_card and CARD not in self._found.files
        files = {CARD: Upload.of(_CARD)} | offer.files if lacks_card else offer.files
        changes = self._store.sync(files, _is_own, check, offer.title, meter)
        self.pushed = offer.name
        return changes


def _is_own(path: str) -> bool:
    return path == TOKENIZER or bool(OWN_PATH.fullmatch(path))


def _part_ids(catalog: Catalog, change: Transaction) -> set[str]:
    return {each.id for each in files_of(change.lake, catalog).values() if isinstance(each, Part)}
