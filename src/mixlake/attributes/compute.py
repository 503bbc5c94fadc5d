"""Work out the attributes that stage files lack, on the workers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from mixlake.attributes.function import KINDS_ALLOWED
from mixlake.attributes.protocol import Attribute, Context
from mixlake.attributes.recall import recalled
from mixlake.attributes.task import Task, run_task
from mixlake.catalog.kinds import KindsDiffer, merged
from mixlake.catalog.model import AttributeFiles, Catalog, Computed, Part, TokenizerPin
from mixlake.catalog.parts import read_table
from mixlake.catalog.retention import files_of
from mixlake.catalog.values import Values
from mixlake.errors import UsageError
from mixlake.extensions.functions import blaming_functions
from mixlake.messages.progress import Progress
from mixlake.storage.lake_files import DamagedTable, LakeFiles
from mixlake.workers.executors import WORTH_PROCESSES, Lane, Workers

PartsBySource = Mapping[str, Sequence[Part]]

# Compiled attributes seldom hold the interpreter's lock. In choosing threads or processes, this many bytes count as 1.
_COMPILED_PER_PYTHON_BYTE = 256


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
    """Works out what a catalog lacks of some attributes. `files` is what the catalog should record, by key."""

    def __init__(self, lake: LakeFiles, catalog: Catalog, scratch: Path, workers: Workers, progress: Progress) -> None:
        self._lake, self._catalog, self._scratch = lake, catalog, scratch
        self._workers, self._progress = workers, progress
        self.files = dict(catalog.attributes)
        self._entries: dict[str, dict[str, Computed]] = {}
        self._failures: dict[tuple[str, str], FailedRow] = {}  # by key and stage file

    def compute(
        self, attributes: Sequence[Attribute], parts: PartsBySource, tokenizer: TokenizerPin
    ) -> Iterator[list[FailedRow]]:
        """Yield each time that a stage file has been done, with what failed in it. An attribute follows its inputs."""
        for key in (each.key for each in attributes):
            try:
                self._entries[key] = self.files.setdefault(key, AttributeFiles()).by_part(self._lake)
            except DamagedTable:
                self.files[key], self._entries[key] = AttributeFiles(), {}
        level = attrgetter("depth", "sees_gated_rows")
        for _, alike in groupby(sorted(attributes, key=level), level):
            for own in _by_lane(alike).values():
                yield from self._compute_level(own, parts, tokenizer)

    def _lacks(self, attribute: Attribute, key: str, source: str, part: Part) -> bool:
        if not attribute.applies_to(source, part) or (key, part.id) in self._failures:
            return False
        if (entry := self._entries[key].get(part.id)) is None or (
            entry.table and not self._lake.is_intact(entry.table)
        ):
            return True
        return entry.stops_at is not None and not (attribute.function and attribute.function.why_not_runnable)

    def _compute_level(
        self, attributes: Sequence[Attribute], parts: PartsBySource, tokenizer: TokenizerPin
    ) -> Iterator[list[FailedRow]]:
        every = [(source, part) for source, own in parts.items() for part in own]
        wanted: dict[tuple[str, Part], dict[str, Attribute]] = {}
        known_values: dict[str, Path] = {}
        for attribute in attributes:
            key = attribute.key
            if lacking := [each for each in every if self._lacks(attribute, key, *each)]:
                own = [part for _, part in lacking]
                context = Context(self._lake, own, self._scratch, self._workers.resources, self._progress)
                ready = attribute.prepared(context)
                if attribute.is_costly and (path := recalled(attribute, self._known(key, every), context)):
                    known_values[attribute.name] = path
                for each in lacking:
                    wanted.setdefault(each, {})[key] = ready
        if not wanted:
            return
        running = list({key: each for own in wanted.values() for key, each in own.items()}.values())
        inputs = {each.name: self.values(each, parts) for attribute in running for each in attribute.inputs}
        tasks = [
            Task(
                *each,
                list(wanted[each].values()),
                {name: values.only(each[1].id) for name, values in inputs.items()},
                known_values,
            )
            for each in every
            if each in wanted
        ]
        size = sum(task.part.text_bytes for task in tasks)
        names = [each.name for each in running if each.name]
        python_bytes = _python_bytes(running, size) or size * self._workers.count // _COMPILED_PER_PYTHON_BYTE
        with (
            self._progress.step(f"work out {', '.join(names)}" if names else "scan", size, "B") as meter,
            blaming_functions(_functions(running)),
        ):
            run = partial(run_task, self._lake, tokenizer)
            for task, results in self._workers.each(run, tasks, python_bytes, lane=attributes[0].lane):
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

    def _known(self, key: str, present: Sequence[tuple[str, Part]]) -> list[tuple[Part, Computed]]:
        """The stage files, of any snapshot, for which the lake has the attribute `key`."""
        if not (entries := self._entries[key]):
            return []
        listed = (each for each in files_of(self._lake, self._catalog).values() if isinstance(each, Part))
        parts = {part.id: part for part in (*listed, *(part for _, part in present))}
        return [(parts[id], entry) for id, entry in entries.items() if id in parts]

    def table(self, attribute: Attribute, parts: PartsBySource, schema: pa.Schema, last: Mapping[str, int]) -> pa.Table:
        """What `compute` has given, in order. Of a source that is in `last`, only the rows up to that ordinal."""
        found = [schema.empty_table()]
        for source, part, entry in self._computed(attribute, parts):
            if entry.table:
                rows = read_table(self._lake, entry.table)
                found.append(rows.filter(pc.less_equal(rows["ordinal"], last.get(source, part.end))))
        return pa.concat_tables(found)

    def _computed(self, attribute: Attribute, parts: PartsBySource) -> Iterator[tuple[str, Part, Computed]]:
        entries = self._entries[attribute.key]
        for source, own in parts.items():
            yield from ((source, part, entries[part.id]) for part in own if attribute.applies_to(source, part))

    def values(self, attribute: Attribute, parts: PartsBySource) -> Values:
        found = Values.of(entry for _, _, entry in self._computed(attribute, parts))
        return replace(found, kind=merged(attribute.kind, found.kind))

    def failures(self, attributes: Sequence[Attribute], parts: PartsBySource) -> Iterator[FailedRow]:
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


def check_attributes(attributes: Sequence[Attribute], workers: Workers) -> None:
    for lane, own in _by_lane(attributes).items():
        with blaming_functions(_functions(own)):
            for _ in workers.each(_check, own, _python_bytes(own, 0), lane=lane):
                pass


def _by_lane(attributes: Iterable[Attribute]) -> dict[Lane | None, list[Attribute]]:
    found: dict[Lane | None, list[Attribute]] = {}
    for each in attributes:
        found.setdefault(each.lane, []).append(each)
    return found


def _check(attribute: Attribute) -> None:
    attribute.check()


def _functions(attributes: Sequence[Attribute]) -> dict[str, str]:
    return {each.title: each.function.spec for each in attributes if each.function}


def _python_bytes(attributes: Sequence[Attribute], size: int) -> int:
    """A user's code always gets processes of its own. The other kernels spend little time in the interpreter."""
    if _functions(attributes):
        return WORTH_PROCESSES
    return size if any(each.is_python_bound for each in attributes) else 0
