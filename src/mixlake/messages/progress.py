"""The one channel through which library code speaks. Only the command line prints."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Event:
    """A step's progress, or a message."""

    kind: Literal["progress", "finished", "warning", "note"]
    text: str
    done: float = 0
    total: float | None = None
    unit: str = ""


def log_warnings(event: Event) -> None:
    if event.kind == "warning":
        logging.getLogger("mixlake").warning(event.text)


class Meter:
    """The progress of one step."""

    def __init__(self, send: Callable[[Event], None], label: str, total: float | None, unit: str, done: float) -> None:
        self._send, self._label, self._unit = send, label, unit
        self.total = total
        self.update(done)

    def update(self, done: float) -> None:
        self.done = done
        self._send(Event("progress", self._label, done, self.total, self._unit))

    def advance(self, amount: float = 1) -> None:
        self.update(self.done + amount)

    def finish(self) -> None:
        self._send(Event("finished", self._label, self.done, self.total, self._unit))


class Progress:
    def __init__(self, callback: Callable[[Event], None] | None = None) -> None:
        self._send = callback or log_warnings
        self._said: set[str] = set()

    @classmethod
    def silent(cls) -> "Progress":
        return cls(lambda _: None)

    def warn(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._send(Event("warning", text))

    def note(self, text: str) -> None:
        self._send(Event("note", text))

    def meter(self, label: str, total: float | None = None, unit: str = "", done: float = 0) -> Meter:
        """Start a step that overlaps others. `unit` is "B" for bytes, or a plural noun."""
        return Meter(self._send, label, total, unit, done)

    @contextmanager
    def step(self, label: str, total: float | None = None, unit: str = "", done: float = 0) -> Iterator[Meter]:
        meter = self.meter(label, total, unit, done)
        try:
            yield meter
        finally:
            meter.finish()
