"""`push`, `pull` and `--mirror`: keep a lake in a Hub repo or a bucket, so that it outlives its machine."""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypedDict

from mixlake.catalog.transaction import Transaction, transaction
from mixlake.errors import MixlakeError, StaleError, first_line
from mixlake.hub.bucket_store import BucketStore
from mixlake.hub.replica import Offer, Replica
from mixlake.hub.repo import Repo
from mixlake.hub.store import Changes, Store
from mixlake.inputs.remote.downloads import Cancelled
from mixlake.messages.progress import Event, Progress
from mixlake.pipeline.build import erase
from mixlake.storage.lake_files import LakeFiles
from mixlake.workers.executors import Workers
from mixlake.workers.resources import Resources

PUSH_SECONDS = 120.0  # between offers: the work that a lost machine costs, beside the upload under way
# The Hub allows about 128 commits an hour, so after the first few pushes, each is followed by a pause.
_PUSHES_WITHOUT_PAUSE = 32
_PAUSE_SECONDS = 60.0


class Pulled(TypedDict):
    """The result of `pull`: the files that were downloaded, and their size."""

    repo: str
    files: int
    bytes: int


class Pushed(Pulled):
    """The result of `push`: the files that were uploaded and removed."""

    private: bool | None  # None for a bucket, unless it is known to be public
    removed: int


def _store(name: str, progress: Progress, public: bool = False) -> Store:
    return BucketStore(name, progress, public) if "://" in name else Repo(name, progress, public)


def push(lake: LakeFiles, name: str, public: bool, overwrite: bool, squash: bool, progress: Progress) -> Pushed:
    """Bring the mirror `name` to the lake's state, making it if there is none."""
    lake.require()
    store = _store(name, progress, public)
    with transaction(lake) as change:
        state = store.open_for_writing()
        changes = _push_now(Replica(change, store, state, progress), change, store, progress, overwrite, squash)
    return Pushed(repo=name, private=state.private, files=changes.files, bytes=changes.bytes, removed=changes.removed)


def pull(lake: LakeFiles, name: str, overwrite: bool, resources: Resources, progress: Progress) -> Pulled:
    """Bring the lake to the state of the mirror `name`."""
    store = _store(name, progress)
    state = store.read_state()
    with transaction(lake) as change:
        replica = Replica(change, store, state, progress)
        replica.require_catalog()
        changes = replica.restore(overwrite, StaleError)
        if (record := change.catalog.tombstones) and not record.lists_to_enter:
            with Workers(resources) as workers:
                erase(change, record, workers, progress)
    return {"repo": name, "files": changes.files, "bytes": changes.bytes}


@contextmanager
def mirroring(change: Transaction, name: str, public: bool, progress: Progress) -> Iterator[None]:
    """Restore the lake, push it in the background while the block runs, and push what is left at the end."""
    relay = _Relay(progress)
    store = _store(name, Progress(relay.send), public)
    with progress.step(f"check {name}"):
        state = store.open_for_writing()
    replica = Replica(change, store, state, progress)
    replica.restore()
    pusher = _Pusher(change, replica, relay)

    def finish() -> None:
        with progress.step(f"push {name}"):
            pusher.join()
        # What a failed step changed but did not commit must neither be pushed nor be committed now.
        change.roll_back()
        if change.catalog.mixes:
            _push_now(replica, change, store, progress)

    try:
        try:
            yield
        except Exception:
            try:
                finish()
            except (MixlakeError, OSError) as error:  # the first error is the one to report
                progress.warn(f"the finished work is not all pushed: {first_line(error)}")
            raise
        finish()
    finally:  # an interrupt does not wait for an upload
        store.cancel()
        pusher.stop()


def _push_now(
    replica: Replica,
    change: Transaction,
    store: Store,
    progress: Progress,
    overwrite: bool = False,
    squash: bool = False,
) -> Changes:
    replica.enter_exports()
    offer = Offer.of(change)
    replica.offer(offer)
    with progress.step(f"push {store.name}", unit="B") as meter:
        changes = replica.push(offer, meter, overwrite)
    replica.record()
    store.settle_history(offer.title, "push", squash)
    return changes


class _Relay:
    """Queues other threads' messages, since the progress callback is called only on the writer's thread."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._owner = progress, threading.current_thread()
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()

    def send(self, event: Event) -> None:
        self._events.put(event)
        if threading.current_thread() is self._owner:
            self.flush()

    def flush(self) -> None:
        while not self._events.empty():
            event = self._events.get()
            (self._progress.warn if event.kind == "warning" else self._progress.note)(event.text)


class _Pusher:
    """Makes an offer after some of the writer's commits, and uploads the newest one on a thread of its own."""

    def __init__(self, change: Transaction, replica: Replica, relay: _Relay) -> None:
        self._change, self._replica, self._relay = change, replica, relay
        self._changed, self._stopped = threading.Condition(), False
        self._waiting: Offer | None = None
        self._offered_at, self._offered_parts, self._ended = time.monotonic(), self._parts(), self._ended_sources()
        self._thread = threading.Thread(target=self._upload, name="mixlake-push", daemon=True)
        self._thread.start()
        change.on_commit = self._on_commit

    def _parts(self) -> set[str]:
        """The newest file of each stage."""
        return {stage.parts.newest[-1].path for stage in self._change.catalog.all_stages() if stage.parts.count}

    def _ended_sources(self) -> set[str]:
        return {stage.key for stage in self._change.catalog.all_stages() if stage.exhausted}

    def _on_commit(self, milestone: bool) -> None:
        self._relay.flush()
        parts, ended = self._parts(), self._ended_sources()
        # Verdicts and plans are quick to make again, so only new stage files are worth a commit of their own.
        urgent = (milestone or ended - self._ended) and parts - self._offered_parts
        self._ended = ended
        if not urgent and time.monotonic() - self._offered_at < PUSH_SECONDS:
            return
        offer = Offer.of(self._change)
        self._change.on_commit = lambda milestone: None
        try:
            self._replica.offer(offer)
        finally:
            self._change.on_commit = self._on_commit
        self._offered_at, self._offered_parts = time.monotonic(), parts
        with self._changed:
            self._waiting = offer
            self._changed.notify()

    def _upload(self) -> None:
        pushes = 0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._stopped)
                offer, self._waiting = self._waiting, None
            if offer is None or self._stopped:
                return
            pushes += 1
            pause = _PAUSE_SECONDS if pushes >= _PUSHES_WITHOUT_PAUSE else 0
            try:
                self._replica.push(offer)
            except Cancelled:
                return
            except Exception as error:  # the build goes on; the last push raises the error if it persists
                self._relay.send(Event("warning", f"a push failed, and will be tried again: {first_line(error)}"))
                with self._changed:
                    self._waiting, pause = self._waiting or offer, _PAUSE_SECONDS
            with self._changed:
                self._changed.wait_for(lambda: self._stopped, pause)

    def stop(self) -> None:
        self._change.on_commit = lambda milestone: None
        with self._changed:
            self._stopped = True
            self._changed.notify()

    def join(self) -> None:
        """Let the upload that is under way end, and start no other."""
        self.stop()
        while self._thread.is_alive():
            self._thread.join(1)
            self._relay.flush()
        self._relay.flush()
