"""A lake's copy in a Hub repo: which of the two is ahead, and bringing the other one level.

A state of the lake is named by the sha256 of its portable catalog. `Catalog.mirrors` lists, for each repo, the state
last seen there and then those offered to it since. An offer is recorded before it is made, so whenever the machine
dies, the repo holds one of these states unless another machine has pushed.
"""

import hashlib
import io
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from mixlake.catalog.model import Catalog, Stored
from mixlake.catalog.store import (
    CATALOG,
    OWN_PATH,
    TOKENIZER,
    Writer,
    decode_catalog,
    encode_catalog,
    holds_tokenizer,
    is_intact,
)
from mixlake.errors import SourceError
from mixlake.hub.portable import portable, settle_in
from mixlake.hub.repo import BLANK, CARD, Changes, Entry, Repo, State, Upload
from mixlake.runtime.files import drafting, settle, sha256_of, stamp_of
from mixlake.runtime.folders import PUBLICATION_MARKER
from mixlake.runtime.progress import Meter, Progress

_DOWNLOADS = 8
_NOTHING = "none"  # the state of a repo without a catalog
_CARD = b"""---
viewer: false
tags: [mixlake]
---

This is a working copy of a mixlake lake. `mixlake pull` fetches it, and `mixlake export` then writes its shards.
"""


@dataclass(frozen=True)
class Snapshot:
    """A committed state of the lake. Its files are immutable, so it can be uploaded while the lake moves on."""

    name: str
    files: dict[str, Upload]

    @classmethod
    def of(cls, writer: Writer) -> "Snapshot":
        catalog, lake = writer.catalog, writer.lake
        files = {each.path: Upload(lake / each.path, each.size, each.sha256) for each in catalog.stored()}
        if catalog.tokenizer:
            size = (lake / TOKENIZER).stat().st_size if (lake / TOKENIZER).exists() else 0
            files[TOKENIZER] = Upload(lake / TOKENIZER, size, catalog.tokenizer.sha256)
        files[CATALOG] = Upload.of(encode_catalog(portable(catalog)))
        return cls(files[CATALOG].sha256, files)


class Replica:
    def __init__(self, writer: Writer, repo: Repo, state: State, progress: Progress) -> None:
        self._writer, self._repo, self._progress = writer, repo, progress
        self._found = state
        self._key = repo.name.lower()
        self._known = writer.catalog.mirrors.get(self._key, _NOTHING).split()
        self._read: dict[Entry, tuple[str, Catalog | None]] = {}
        self.pushed: str | None = None  # the state that this run has seen whole in the repo

    def _held(self, state: State) -> tuple[str, Catalog | None]:
        """The name of the repo's state, and its catalog."""
        if PUBLICATION_MARKER in state.files:
            raise SourceError(f"the Hub repo {self._repo.name} holds a publication, not a lake", "name another repo")
        entry = state.files.get(CATALOG)
        if entry is None:
            if other := [path for path in state.files if path not in BLANK and not OWN_PATH.fullmatch(path)]:
                raise SourceError(
                    f"the Hub repo {self._repo.name} holds files that are not a lake's, such as {other[0]}",
                    "name a new or an empty repo",
                )
            return _NOTHING, None
        if entry not in self._read:
            data = io.BytesIO()

            def decode() -> None:
                catalog = decode_catalog(data.getvalue(), f"the lake in the Hub repo {self._repo.name}")
                self._read = {entry: (hashlib.sha256(data.getvalue()).hexdigest(), catalog)}

            self._repo.download(state, CATALOG, data, decode)
        return self._read[entry]

    def _is_behind(self, theirs: Catalog, our_name: str) -> bool:
        """Whether the repo has moved on from the very state that this lake is in."""
        return theirs.lake_id == self._writer.catalog.lake_id and our_name == self._known[0]

    def _conflict(self, theirs: Catalog, our_name: str) -> tuple[str, ...]:
        name, lake = self._repo.name, self._writer.lake
        if self._is_behind(theirs, our_name):
            return f"the Hub repo {name} is ahead of {lake}", f"fetch its changes: mixlake pull {name}"
        return (
            f"the Hub repo {name} holds a different lake from {lake}"
            if theirs.lake_id != self._writer.catalog.lake_id
            else f"the Hub repo {name} has changes from another machine that {lake} lacks",
            f"to replace this lake with the repo's: mixlake pull {name} --overwrite",
            f"to replace the repo's with this one: mixlake push {name} --overwrite",
        )

    def restore(self, overwrite: bool = False, refusal: type[Exception] = SourceError) -> Changes:
        """Take the repo's lake if it is ahead. If this one is, fetch only its files that are damaged or missing."""
        writer, state = self._writer, self._found
        name, theirs = self._held(state)
        if theirs is None:
            return Changes()
        ours = writer.catalog
        our_name = Snapshot.of(writer).name
        if name == our_name or (name in self._known and not overwrite):
            changes = self._fetch(state, ours, only_held=name != our_name)
        elif overwrite or self._is_behind(theirs, our_name) or not any(each.parts for each in ours.stage.values()):
            changes = self._fetch(state, theirs, only_held=False)
            theirs.mirrors = ours.mirrors if theirs.lake_id == ours.lake_id else {}
            settle_in(theirs, writer.lake, ours)
            writer.catalog = theirs
            self._progress.note(f"restored {writer.lake} from the Hub repo {self._repo.name}")
        else:
            raise refusal(*self._conflict(theirs, our_name))
        self._known = [name]
        self.record()
        return changes

    def require_catalog(self) -> None:
        if self._held(self._found)[1] is None:
            raise SourceError(f"the Hub repo {self._repo.name} holds no lake", "put one there with `mixlake push`")

    def _fetch(self, state: State, catalog: Catalog, only_held: bool) -> Changes:
        lake, pin = self._writer.lake, catalog.tokenizer
        wanted = {each.path: each for each in catalog.stored() if not is_intact(lake, each)}
        if pin and not holds_tokenizer(lake, pin):
            wanted[TOKENIZER] = Stored(path=TOKENIZER, size=0, sha256=pin.sha256, stamp="")
        if only_held:  # the build makes the others again
            wanted = {path: each for path, each in wanted.items() if path in state.files and path != TOKENIZER}
        if lacking := [path for path in wanted if path not in state.files]:
            raise SourceError(
                f"the Hub repo {self._repo.name} lacks {lacking[0]}, which its catalog lists",
                "push again from a machine that has the lake, or name another repo",
            )
        size = sum(state.files[path].size for path in wanted)
        if not wanted:
            return Changes()
        definition = wanted.pop(TOKENIZER, None)
        with self._progress.step(f"pull {self._repo.name}", size, "B") as meter, ThreadPoolExecutor(_DOWNLOADS) as pool:
            try:
                for done in as_completed([pool.submit(self._fetch_file, state, each) for each in wanted.values()]):
                    meter.advance(done.result())
            except BaseException:
                self._repo.caller.abandon()
                raise
            if definition:  # last, since it alone replaces a file that the present catalog may need
                meter.advance(self._fetch_file(state, definition))
        for each in catalog.stored():
            if each.path in wanted:
                each.stamp = stamp_of(lake / each.path)
        return Changes(len(wanted) + bool(definition), size)

    def _fetch_file(self, state: State, stored: Stored) -> int:
        path: Path = self._writer.lake / stored.path
        with drafting(path.parent) as draft:

            def check() -> None:
                if sha256_of(draft) != stored.sha256:
                    raise ValueError("its checksum does not match")

            with draft.open("wb") as file:
                self._repo.download(state, stored.path, file, check)
            settle(draft, path)
        return state.files[stored.path].size

    def offer(self, snapshot: Snapshot) -> None:
        """Record that the repo may come to hold `snapshot`. Call it on the writer's thread, before `push`."""
        if snapshot.name != self._known[-1]:
            self._known = [*self._known, snapshot.name]
        self.record()

    def record(self) -> None:
        """Commit what is known of the repo, forgetting the states that it has left behind."""
        if (pushed := self.pushed) in self._known:
            self._known = self._known[self._known.index(pushed) :]
        self._writer.catalog.mirrors[self._key] = " ".join(self._known)
        self._writer.commit()

    def push(self, snapshot: Snapshot, meter: Meter | None = None, overwrite: bool = False) -> Changes:
        """Upload `snapshot`, its catalog last. Any thread may call it."""

        def check(state: State) -> None:
            replacing = overwrite and PUBLICATION_MARKER not in state.files and CATALOG in state.files
            if replacing or state.holds(CATALOG, snapshot.files[CATALOG]):
                return
            name, theirs = self._held(state)
            if theirs and name not in self._known:
                raise SourceError(*self._conflict(theirs, snapshot.name))

        files = snapshot.files if CARD in self._found.files else {CARD: Upload.of(_CARD)} | snapshot.files
        changes = self._repo.sync(files, OWN_PATH.fullmatch, check, "Push the lake", meter)
        self.pushed = snapshot.name
        return changes
