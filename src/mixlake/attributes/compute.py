"""Work out the attributes that stage files lack, on the workers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from mixlake.attributes.function import KINDS_ALLOWED
from mixlake.attributes.protocol import Attribute, Context
from mixlake.attributes.task import Task, run_task
from mixlake.catalog.kinds import KindsDiffer, merged
from mixlake.catalog.model import AttributeFiles, Computed, Part, TokenizerPin
from mixlake.catalog.values import Values
from mixlake.errors import UsageError
from mixlake.progress import Progress
from mixlake.sources.functions import blaming_functions
from mixlake.storage.lake_files import DamagedTable, LakeFiles
from mixlake.workers.executors import WORTH_PROCESSES, Workers

Parts = Mapping[str, Sequence[Part]]  # by source


@dataclass(frozen=True)
class FailedRow:
    """A row for which an attribute has no value. The later rows of its stage file have none either."""

    source: str
    part: Part
    ordinal: int
    lines: tuple[str, ...]

    def error(self) -> UsageError:
        return UsageError(*self.lines)


class AttributeRunner:
    """Brings attributes up to date for one run. `files` is what the catalog should record, by key."""

    def __init__(self, lake: LakeFiles, scratch: Path, workers: Workers, progress: Progress) -> None:
        self._lake, self._scratch, self._workers, self._progress = lake, scratch, workers, progress
        self.files: dict[str, AttributeFiles] = {}
        self._entries: dict[str, dict[str, Computed]] = {}
        self._failures: dict[tuple[str, str], FailedRow] = {}  # by key and stage file

    def check(self, attributes: Sequence[Attribute]) -> None:
        with blaming_functions(_functions(attributes)):
            for _ in self._workers.each(_check, attributes, _python_bytes(attributes, 0)):
                pass

    def compute(
        self,
        known: Mapping[str, AttributeFiles],
        attributes: Sequence[Attribute],
        parts: Parts,
        tokenizer: TokenizerPin,
    ) -> Iterator[list[FailedRow]]:
        """Yield each time that a stage file has been done, with what failed in it. An attribute follows its inputs."""
        for key in (each.key for each in attributes):
            self.files[key], self._entries[key] = AttributeFiles(), {}
            with suppress(DamagedTable, KeyError):
                self.files[key], self._entries[key] = known[key], known[key].by_part(self._lake)
        for depth in sorted(set(map(_depth, attributes))):
            yield from self._compute_level([each for each in attributes if _depth(each) == depth], parts, tokenizer)

    def _lacks(self, attribute: Attribute, key: str, source: str, part: Part) -> bool:
        if not attribute.applies_to(source, part) or (key, part.id) in self._failures:
            return False
        if (entry := self._entries[key].get(part.id)) is None or (
            entry.table and not self._lake.is_intact(entry.table)
        ):
            return True
        return entry.stops_at is not None and not (attribute.function and attribute.function.why_not_runnable)

    def _compute_level(
        self, attributes: Sequence[Attribute], parts: Parts, tokenizer: TokenizerPin
    ) -> Iterator[list[FailedRow]]:
        every = [(source, part) for source, own in parts.items() for part in own]
        wanted: dict[tuple[str, Part], dict[str, Attribute]] = {}
        for attribute in attributes:
            key = attribute.key
            if lacking := [each for each in every if self._lacks(attribute, key, *each)]:
                own = [part for _, part in lacking]
                ready = attribute.prepared(
                    Context(self._lake, own, self._scratch, self._workers.resources, self._progress)
                )
                for each in lacking:
                    wanted.setdefault(each, {})[key] = ready
        if not wanted:
            return
        running = list({key: each for own in wanted.values() for key, each in own.items()}.values())
        inputs = {each.name: self.values(each, parts) for attribute in running for each in attribute.inputs}
        tasks = [
            Task(*each, list(wanted[each].values()), {name: values.only(each[1].id) for name, values in inputs.items()})
            for each in every
            if each in wanted
        ]
        size = sum(task.part.text_bytes for task in tasks)
        names = [each.name for each in running if each.name]
        python_bytes = _python_bytes(running, size) or size * self._workers.count // 256
        with (
            self._progress.step(f"work out {', '.join(names)}" if names else "scan", size, "B") as meter,
            blaming_functions(_functions(running)),
        ):
            for task, results in self._workers.each(partial(run_task, self._lake, tokenizer), tasks, python_bytes):
                failures = []
                for key, (entry, lines) in zip(wanted[task.source, task.part], results, strict=True):
                    if entry.table:
                        self._lake.trust(entry.table)
                    if entry != self._entries[key].get(entry.part):
                        self.files[key] = self.files[key].extended(self._lake, [entry])
                        self._entries[key][entry.part] = entry
                    if entry.stops_at is not None:
                        self._failures[key, entry.part] = FailedRow(task.source, task.part, entry.stops_at, lines)
                        failures += [self._failures[key, entry.part]] if lines else []
                meter.advance(task.part.text_bytes)
                yield failures

    def _computed(self, attribute: Attribute, parts: Parts) -> Iterator[tuple[str, Part, Computed]]:
        entries = self._entries[attribute.key]
        for source, own in parts.items():
            yield from ((source, part, entries[part.id]) for part in own if attribute.applies_to(source, part))

    def values(self, attribute: Attribute, parts: Parts) -> Values:
        found = Values.of(entry for _, _, entry in self._computed(attribute, parts))
        return replace(found, kind=merged(attribute.kind, found.kind))

    def failures(self, attributes: Sequence[Attribute], parts: Parts) -> Iterator[FailedRow]:
        """The failures that `compute` met in these stage files, including a type that changes between two files."""
        for attribute in attributes:
            key, kind = attribute.key, None
            start: dict[str, int] = {}
            for source, part, entry in self._computed(attribute, parts):
                if entry.stops_at is not None:
                    obstacle = attribute.function.why_not_runnable if attribute.function else ()
                    failure = self._failures.get((key, part.id), FailedRow(source, part, entry.stops_at, obstacle))
                    yield from [failure] if failure.lines else ()
                try:
                    kind = merged(kind, entry.kind)
                except KindsDiffer as error:
                    after = start.get(source, 0)
                    what = f"{attribute.title}: the type of its values changes {error}, after the row {source}:{after}"
                    yield FailedRow(source, part, after + 1, (what, KINDS_ALLOWED))
                start[source] = part.end


def _check(attribute: Attribute) -> None:
    attribute.check()


def _depth(attribute: Attribute) -> int:
    return max((1 + _depth(each) for each in attribute.inputs), default=0)


def _functions(attributes: Sequence[Attribute]) -> dict[str, str]:
    return {each.title: each.function.spec for each in attributes if each.function}


def _python_bytes(attributes: Sequence[Attribute], size: int) -> int:
    """A user's code always gets processes of its own. The other kernels spend little time in the interpreter."""
    if _functions(attributes):
        return WORTH_PROCESSES
    return size if any(each.is_python_bound for each in attributes) else 0
