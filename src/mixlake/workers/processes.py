"""A pool of worker processes."""

import pickle
import queue
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from mixlake.workers.child import Child

T = TypeVar("T")
_spares: list[Child] = []


@contextmanager
def spare_children(count: int, preload: str) -> Iterator[None]:
    """Start children for the next pool to take over. They import `preload` while this process does its own imports."""
    _spares.extend(Child(preload) for _ in range(count))
    try:
        yield
    finally:
        while _spares:
            _spares.pop().close()


class ProcessPool(ThreadPoolExecutor):
    """Each thread hands its task to an idle child process and waits for the answer."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._children = [_spares.pop() if _spares else Child("pyarrow") for _ in range(size)]
        self._idle: queue.SimpleQueue[Child] = queue.SimpleQueue()
        for child in self._children:
            self._idle.put(child)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return super().submit(self._call, pickle.dumps((partial(fn, **kwargs), args)))

    def _call(self, request: bytes) -> Any:
        child = self._idle.get()
        try:
            return child.answer(request)
        finally:
            self._idle.put(child)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End the children at once. A task's output appears atomically, so none is left half done."""
        super().shutdown(wait=False, cancel_futures=True)
        for child in self._children:
            child.process.kill()
        super().shutdown(wait=True)
        for child in self._children:
            child.close()
