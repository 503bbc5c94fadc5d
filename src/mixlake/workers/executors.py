"""Where tasks run: on threads, on local processes, or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from mixlake.workers.cluster import Cluster
from mixlake.workers.processes import ProcessPool
from mixlake.workers.resources import Resources

Task = TypeVar("Task")
Result = TypeVar("Result")

# Below this much input, starting processes costs more time than threads lose to the GIL.
WORTH_PROCESSES = 8 * 10**6


class Lane(NamedTuple):
    """Workers that are set apart for some functions, and that keep those loaded until `end_lanes`."""

    name: str
    most: int | None  # the most workers that it may have


class Workers:
    """Hands out executors, starting each on first use. Every kind runs the same tasks."""

    def __init__(self, resources: Resources, scheduler: str | None = None) -> None:
        self.resources = resources
        self._cluster = Cluster(scheduler) if scheduler else None
        self._threads: dict[int, Executor] = {}  # a pool for each number of threads
        self._processes: Executor | None = None
        self._lanes: dict[Lane, Executor] = {}

    @property
    def count(self) -> int:
        return self._cluster.slots() if self._cluster else self.resources.processes

    @property
    def are_local(self) -> bool:
        return self._cluster is None

    def sharing(self, folder: Path) -> AbstractContextManager[None]:
        """A block within which a worker that does not see `folder` as this process does refuses its tasks."""
        return self._cluster.sharing(folder) if self._cluster else nullcontext()

    def executor(self, python_bytes: int = 0, on_disk: bool = False) -> Executor:
        """The executor for work that passes about `python_bytes` of input through the interpreter.

        Work that mostly waits `on_disk` gets two threads for each worker.
        """
        if self._cluster:
            return self._cluster
        if python_bytes >= WORTH_PROCESSES or (python_bytes and self._processes):
            self._processes = self._processes or ProcessPool(self.count)
            return self._processes
        count = self.count * (1 + on_disk)
        return self._threads.get(count) or self._threads.setdefault(count, ThreadPoolExecutor(count))

    def _executor_of(self, lane: Lane) -> Executor:
        if lane not in self._lanes:
            count = min(self.count, lane.most or self.count)
            self._lanes[lane] = self._cluster.pinned(lane.name, count) if self._cluster else ProcessPool(count)
        return self._lanes[lane]

    def each(
        self,
        function: Callable[[Task], Result],
        tasks: Iterable[Task],
        python_bytes: int = 0,
        on_disk: bool = False,
        lane: Lane | None = None,
    ) -> Iterator[tuple[Task, Result]]:
        """Run `function` on every task, and yield the results as they come."""
        waiting = iter(tasks)
        running: dict[Future[Result], Task] = {}
        try:
            while True:
                for task in islice(waiting, max(0, 2 * self.count - len(running))):
                    executor = self._executor_of(lane) if lane else self.executor(python_bytes, on_disk)
                    running[executor.submit(function, task)] = task
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()
        finally:
            for future in running:
                future.cancel()

    def rest(self) -> None:
        """Give the worker processes' memory back, before DuckDB or an export needs it."""
        if self._processes:
            self._processes.shutdown()
            self._processes = None

    def end_lanes(self) -> None:
        while self._lanes:
            self._lanes.popitem()[1].shutdown()

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.rest()
        self.end_lanes()
        for threads in self._threads.values():
            threads.shutdown(wait=kind is None or issubclass(kind, Exception), cancel_futures=True)
        if self._cluster:
            self._cluster.shutdown()
