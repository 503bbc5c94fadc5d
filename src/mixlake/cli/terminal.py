"""Show progress on standard error and results on standard output. Users' text is always shown as plain text."""

import sys
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any

from mixlake.messages.progress import Event
from mixlake.messages.quantities import show_count, show_size
from mixlake.text.controls import harmless

_LINE_SECONDS = 5.0


def say(text: str = "") -> None:
    """Print a line on standard output, with its control characters spelt out."""
    print(harmless(text))


def show_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], right: Iterable[int] = (), total: Sequence[str] | None = None
) -> None:
    """Print a table whose `right` columns are numbers. In a pipe it is as wide as it needs to be."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    numeric = set(right)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        number = index in numeric
        table.add_column(Text(harmless(header)), justify="right" if number else "left", overflow="fold", no_wrap=number)
    for row in rows:
        table.add_row(*(Text(harmless(cell)) for cell in row))
    if total:
        table.add_row(*(Text(harmless(cell)) for cell in total), style="bold")
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().split("\n")), end="")


def _amount(value: float, unit: str) -> str:
    if unit == "B":
        return show_size(value)
    noun = unit.removesuffix("s") if round(value) == 1 else unit
    return f"{show_count(value)} {noun}".rstrip()


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds // 60:.0f} min {seconds % 60:02.0f} s" if seconds < 3600 else f"{seconds / 3600:.1f} h"


class _Step:
    """A step that is under way: its latest event, and when it began."""

    def __init__(self, event: Event) -> None:
        self.event, self.first = event, event.done
        self.started = self.printed = time.monotonic()
        self.bar: Any = None

    def status(self) -> str:
        event, seconds = self.event, max(time.monotonic() - self.started, 1e-3)
        if not event.unit:
            return _duration(seconds)
        rate = (event.done - self.first) / seconds
        speed = f"{_amount(rate, event.unit)}/s" if rate >= 1 else f"{rate:.2f} {event.unit}/s"
        if event.kind == "finished":
            return f"{_amount(event.done, event.unit)} in {_duration(seconds)}, {speed}"
        if not event.total:
            return f"{_amount(event.done, event.unit)}, {speed}"
        eta = _duration(max(event.total - event.done, 0) / rate) if rate > 0 else "unknown"
        done = _amount(event.done, event.unit if event.unit == "B" else "")
        return f"{done} of {_amount(event.total, event.unit)}, {speed}, ETA {eta}"


class Display:
    """The progress callback: bars on a terminal, and a plain line every few seconds elsewhere."""

    def __init__(self) -> None:
        self._steps: dict[str, _Step] = {}
        self._bars: Any = None
        self._lock = threading.RLock()
        self._closed = threading.Event()
        threading.Thread(target=self._tick, daemon=True).start()

    def __call__(self, event: Event) -> None:
        with self._lock:
            if event.kind in ("warning", "note"):
                self._line(f"warning: {event.text}" if event.kind == "warning" else event.text)
                return
            step = self._steps.setdefault(event.text, _Step(event))
            step.event = event
            if event.kind == "finished":
                del self._steps[event.text]
                self._remove_bar(step)
                if event.done > step.first or time.monotonic() - step.started > 1:
                    self._line(f"{event.text}: {step.status()}")

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            while self._steps:
                self._remove_bar(self._steps.popitem()[1])

    def _tick(self) -> None:
        while not self._closed.wait(0.2):
            with self._lock:
                for label, step in self._steps.items():
                    if sys.stderr.isatty():
                        self._draw_bar(label, step)
                    elif time.monotonic() - step.printed >= _LINE_SECONDS:
                        step.printed = time.monotonic()
                        self._line(f"{label}: {step.status()}")

    def _draw_bar(self, label: str, step: _Step) -> None:
        if self._bars is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn

            self._bars = Progress(
                TextColumn("{task.description}", markup=False),
                BarColumn(bar_width=20),
                TextColumn("{task.fields[status]}", markup=False),
                console=Console(stderr=True),
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
            )
            self._bars.start()
        if step.bar is None:
            step.bar = self._bars.add_task(harmless(label), total=step.event.total, status="")
        self._bars.update(step.bar, completed=step.event.done, total=step.event.total, status=step.status())
        self._bars.refresh()

    def _remove_bar(self, step: _Step) -> None:
        if step.bar is not None:
            self._bars.remove_task(step.bar)
            if not self._bars.tasks:
                self._bars.stop()
                self._bars = None

    def _line(self, text: str) -> None:
        if self._bars:
            self._bars.console.print(harmless(text), markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            print(harmless(text), file=sys.stderr, flush=True)
