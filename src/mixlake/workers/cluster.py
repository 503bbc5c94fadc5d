"""A Dask cluster as an executor. Tasks and results are small; the data stays on the shared disk."""

import queue
import socket
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, InvalidStateError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from mixlake import __version__
from mixlake.errors import MachineError, UsageError, first_line
from mixlake.storage.files import drafting
from mixlake.workers.child import sendable
from mixlake.workers.guests import end_guests

T = TypeVar("T")

_CONNECT_SECONDS = 20


def _guarded(version: str, markers: list[Path], function: Callable[..., T], *args: Any) -> T:
    """Run a task, on a worker that has this release and sees the coordinator's folders."""
    if version != __version__:
        raise MachineError(
            f"the worker on {socket.gethostname()} has mixlake {__version__}, and this machine {version}",
            "install the same release on every worker",
        )
    for marker in markers:
        if not marker.exists():
            raise MachineError(
                f"the worker on {socket.gethostname()} cannot see {marker.parent}",
                "put the lake, the sources and the export on a disk that every worker mounts at the same path",
            )
    try:
        return function(*args)
    except Exception as error:
        failure = sendable(error)
    raise failure  # raised outside the handler, so that it is not chained to the original again


class Cluster(Executor):
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise UsageError("--scheduler needs Dask", 'install the extra: pip install ".[dask]"') from None
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise MachineError(
                f"no Dask scheduler answers at {address}: {first_line(error)}",
                "start one with `dask scheduler`, or leave --scheduler out to work on this machine",
            ) from None
        try:
            self._client.wait_for_workers(1, timeout=3 * _CONNECT_SECONDS)
        except TimeoutError:
            self._client.close()
            raise MachineError(
                f"the Dask scheduler at {address} has no worker", f"start some with `dask worker {address}`"
            ) from None
        self._address = address
        self._markers: list[Path] = []
        self._running: set[Any] = set()
        self._slots, self._counted_at = 1, float("-inf")

    def slots(self) -> int:
        """The tasks that can run at once. Asked again every second, as workers come and go."""
        if time.monotonic() - self._counted_at > 1:
            with self._reaching_scheduler():
                self._slots, self._counted_at = max(1, sum(self._client.nthreads().values())), time.monotonic()
        return self._slots

    @contextmanager
    def _reaching_scheduler(self) -> Iterator[None]:
        if self._client.status != "running":
            raise self._scheduler_lost()
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) or self._client.status != "running":
                raise self._scheduler_lost() from None
            raise

    def _scheduler_lost(self) -> MachineError:
        return MachineError(
            f"the connection to the Dask scheduler at {self._address} is lost",
            "start the scheduler and its workers again, then run the same command; finished work is kept",
        )

    @contextmanager
    def sharing(self, folder: Path) -> Iterator[None]:
        # A fresh name proves that the folder is this one, and not another disk's at the same path.
        with drafting(folder.absolute()) as marker:
            marker.touch()
            self._markers.append(marker)
            try:
                yield
            finally:
                self._markers.remove(marker)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return self.submit_to(None, fn, *args)

    def submit_to(self, worker: str | None, fn: Callable[..., T], *args: Any) -> Future[T]:
        """The task runs on that worker, for as long as it lives."""
        local: Future[T] = Future()
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        key = f"{getattr(fn, 'func', fn).__name__}-{uuid.uuid4().hex}"  # names the task on Dask's dashboard
        with self._reaching_scheduler():
            remote = self._client.submit(_guarded, __version__, list(self._markers), fn, *args, key=key, **place)
        self._running.add(remote)  # Dask cancels a task whose future nobody holds

        def relay(_: Any) -> None:
            with suppress(InvalidStateError):  # cancelled meanwhile
                try:
                    local.set_result(remote.result())
                except BaseException as error:
                    is_lost = self._client.status != "running"
                    local.set_exception(self._scheduler_lost() if is_lost else _explained(error))
            self._running.discard(remote)

        remote.add_done_callback(relay)
        return local

    def pinned(self, lane: str, count: int) -> Executor:
        """An executor that uses at most `count` of the workers, and always the same."""
        with self._reaching_scheduler():
            return _Pinned(self, lane, sorted(self._client.nthreads())[:count] or [None])

    def end_guests(self, lane: str) -> None:
        """A worker outlives the build, but the interpreters that it has started for it must not."""
        with suppress(MachineError), self._reaching_scheduler():
            self._client.run(end_guests, lane, on_error="ignore")

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._client.close()


class _Pinned(ThreadPoolExecutor):
    """Each thread hands its task to an idle worker and waits for the answer."""

    def __init__(self, cluster: Cluster, lane: str, workers: Sequence[str | None]) -> None:
        super().__init__(len(workers))
        self._cluster, self._lane = cluster, lane
        self._idle: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        for worker in workers:
            self._idle.put(worker)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return super().submit(self._call, fn, *args)

    def _call(self, fn: Callable[..., T], *args: Any) -> T:
        worker = self._idle.get()
        try:
            return self._cluster.submit_to(worker, fn, *args).result()
        finally:
            self._idle.put(worker)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait=False, cancel_futures=True)
        self._cluster.end_guests(self._lane)


def _explained(error: BaseException) -> BaseException:
    if type(error).__module__.startswith(("distributed", "concurrent", "asyncio")):
        return MachineError(
            f"the cluster could not run a task: {first_line(error)}",
            "see the workers' logs, then run the same command again; finished work is kept",
        )
    return error
