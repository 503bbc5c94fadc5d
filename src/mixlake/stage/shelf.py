"""Find the rows of a source that the lake has staged already, under any name and at any place.

A stage file is a unit: it follows from the settings, the content of its input files and a range of their rows. So the
shelf lists the known units by their input files' content, and a source's stage is put together from it.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from msgspec import structs

from mixlake.catalog.model import FILE_STRIDE, FileRead, Part, Stage, files_begun
from mixlake.catalog.parts import store_part, whole_rows_of
from mixlake.errors import SourceError
from mixlake.inputs.files import InputFile
from mixlake.inputs.find.naming import format_of
from mixlake.inputs.remote.etags import part_sizes, stamp_in_bucket
from mixlake.stage.columns import reads_file_names
from mixlake.stage.identity import file_read
from mixlake.stage.input import SourceInput
from mixlake.storage.digests import digest_of
from mixlake.storage.lake_files import DamagedTable, LakeFiles

# A unit is cut into at most this many runs. Each run becomes a stage file, so many small input files that have changed
# their order are staged anew rather than copied one by one.
_MOST_CUTS = 16
# A server may name a version by only its size and time. Without such a hash, a file is known only at its own place.
_CONTENT_HASH = re.compile(r"[0-9a-f]{32}")
_SHA256_DIGITS = 64
_NAMING_FORMATS = ("text", "html", "archive")  # their rows' `file_path` and `id` are made from the file's name


@dataclass(frozen=True)
class _Unit:
    """A stretch of a known stage."""

    stage: Stage
    start: int
    end: int
    part: Part | None  # None where the input has no rows
    files: Sequence[FileRead]  # its input files, from the one that `start` lies in


@dataclass(frozen=True)
class Run:
    """Rows of one unit that a source has too: those after its ordinal `start`, up to `end`."""

    start: int
    end: int
    part: Part | None
    shift: int = 0  # the source's ordinal for a row, less the unit's
    renamed: Mapping[int, tuple[str, str]] = field(default_factory=dict)  # by a file's old index, its old and new name
    names_rows: bool = False  # whether a file's name is in its rows' keys
    is_in_place: bool = False  # whether `part` has just these rows, with the right labels, and so needs no copy
    is_checked: bool = False  # whether the checksums that cover the rows have passed
    is_salvaged: bool = False


class Shelf:
    """The units of some stages, for one source. Where several have a row, the earlier stage is preferred."""

    def __init__(self, input: SourceInput, stages: Iterable[Stage]) -> None:
        self._input, self._lake = input, input.lake
        self.stages = [each for each in dict.fromkeys(stages) if input.may_take_from(each)]
        self._by_content: dict[str, list[tuple[_Unit, int]]] = defaultdict(list)  # with the file's place in the unit
        self._sizes: set[int] = set()
        # The sizes of the local files that are staged to their end. A remote file of such a size may be a copy of one.
        self._hashed_sizes: set[int] = set()
        self._part_sizes: dict[int, set[int]] = defaultdict(set)  # by the size of a file that was read from a bucket
        self.damaged: list[_Unit] = []
        seen = set()
        for unit in (unit for stage in self.stages for unit in _units_of(input.lake, stage)):
            identity = (unit.start, unit.end, unit.part, *unit.files[:1], unit.end <= unit.stage.checked)
            if identity not in seen or not unit.part:
                seen.add(identity)
                self._add(unit)

    def _add(self, unit: _Unit) -> None:
        if unit.part and not self._lake.is_intact(unit.part):
            self.damaged.append(unit)
        elif not (unit.part and unit.part.is_outdated):
            for at, file in enumerate(unit.files):
                self._by_content[file.digest].append((unit, at))
                self._sizes.add(file.size)
                self._part_sizes[file.size] |= part_sizes(file.content, file.size)
                is_known_to_its_end = (unit.start // FILE_STRIDE + at + 1) * FILE_STRIDE <= unit.end
                if len(file.content) == _SHA256_DIGITS and is_known_to_its_end:
                    self._hashed_sizes.add(file.size)

    def run_at(self, cursor: int) -> Run | None:
        """The known rows that follow the ordinal `cursor`, as far as one unit has them."""
        index, row = divmod(cursor, FILE_STRIDE)
        runs = []
        for unit, at in self._places(index):
            start = (unit.start // FILE_STRIDE + at) * FILE_STRIDE + row
            # A salvaged file's last unit reaches past the rows that could be read, so it is taken only from its start.
            may_enter = start == unit.start or not (row and unit.stage.salvaging)
            if unit.start <= start < unit.end and may_enter and (run := self._run(unit, start, cursor)):
                if run.is_in_place:
                    return run
                runs.append(run)
        return next(iter(runs), None)

    def next_start(self, cursor: int) -> int | None:
        """The next ordinal, within the same file, after which a unit starts."""
        index, row = divmod(cursor, FILE_STRIDE)
        rows = (unit.start % FILE_STRIDE for unit, at in self._places(index) if not at)
        return min((index * FILE_STRIDE + each for each in rows if each > row), default=None)

    def _run(self, unit: _Unit, start: int, cursor: int) -> Run | None:
        first, index, files = start // FILE_STRIDE, cursor // FILE_STRIDE, self._input.files
        known = unit.files[first - unit.start // FILE_STRIDE :]
        count = next(
            (at for at, each in enumerate(known) if not self._is_same(unit.stage, each, index + at)), len(known)
        )
        if count * _MOST_CUTS < len(unit.files):
            return None
        end, shift = min(unit.end, (first + count) * FILE_STRIDE), cursor - start
        names = ((first + at, known[at].name, files[index + at].name) for at in range(count))
        renamed = {number: (old, new) for number, old, new in names if old != new}
        has_labels = not (shift or renamed) and unit.stage.source == self._input.source.name
        return Run(
            start=cursor,
            end=end + shift,
            part=unit.part,
            shift=shift,
            renamed=renamed,
            names_rows=any(each.format in _NAMING_FORMATS for each in files[index : index + count]),
            is_in_place=unit.part is None or (has_labels and (start, end) == (unit.start, unit.end)),
            is_checked=end <= unit.stage.checked,
            is_salvaged=unit.stage.salvaging,
        )

    def _places(self, index: int) -> list[tuple[_Unit, int]]:
        digest = self._digest(index)
        return self._by_content.get(digest, []) if digest else []

    def _digest(self, index: int) -> str | None:
        """The digest of the source's file, or None if no unit can have it. Only a file of a known size is hashed."""
        files = self._input.files
        if index >= len(files) or (file := files[index]).size not in self._sizes or file.damage:
            return None
        with suppress(SourceError):  # staging reports a file that cannot be read
            read = file_read(self._lake, file)
            contents = chain([read.content], self._elsewhere(file))
            digests = (content + read.digest.removeprefix(read.content) for content in contents)
            return next((each for each in digests if each in self._by_content), None)
        return None

    def _elsewhere(self, file: InputFile) -> Iterator[str]:
        """What a remote file's content would be known as on a disk, and a local one's in a bucket."""
        known = self._lake.digests.of
        if not file.is_remote:
            for size in sorted(self._part_sizes[file.size]):
                yield known(f"{file.location}\n{size}", file.stamp, partial(stamp_in_bucket, file, size))
        elif file.size in self._hashed_sizes:
            yield known(digest_of(file.location), file.stamp, partial(_downloaded_sha256, file))

    def _is_same(self, stage: Stage, known: FileRead, index: int) -> bool:
        """Whether the source's file gives the rows that `known` gave, apart from their labels."""
        if self._digest(index) != known.digest:
            return False
        input, name = self._input, self._input.files[index].name
        if not _CONTENT_HASH.search(known.content):
            is_same_place = stage.source == input.source.name or stage.address.absolute == input.blank.address.absolute
            return is_same_place and known.name == name
        if known.name == name:
            return True
        if input.files[index].format in _NAMING_FORMATS and reads_file_names(input.source):
            return False
        return _what_name_says(known.name) == _what_name_says(name)

    def runs(self) -> Iterator[Run]:
        """Each known run of the source's files, in order. A gap between two is what would have to be read."""
        cursor = 0
        while cursor < len(self._input.files) * FILE_STRIDE:
            if run := self.run_at(cursor):
                yield run
            cursor = run.end if run else self.next_start(cursor) or (cursor // FILE_STRIDE + 1) * FILE_STRIDE

    def mended(self, stage: Stage) -> dict[str, Part]:
        """For each damaged stage file whose rows `stage` has, under the same labels: a whole one, by its id."""
        lake, found = self._lake, {}
        spans, files = (stage.spans(lake), stage.files.read(lake)) if self.damaged else ([], [])
        for unit in self.damaged:
            has_rows = (
                unit.end <= stage.cursor and files[unit.start // FILE_STRIDE : files_begun(unit.end)] == unit.files
            )
            if not (unit.part and has_rows and unit.stage.source == stage.source) or lake.is_intact(unit.part):
                continue
            parts = [part for start, part in spans if start < unit.end and part.end > unit.start]
            new = next((part for start, part in spans if (start, part.end) == (unit.start, unit.end)), None)
            rows = (each for part in parts for each in whole_rows_of(lake, part, unit.start, unit.end))
            new = new or store_part(lake, stage.source, unit.start, rows)
            if new and (new.rows, new.tokens) == (unit.part.rows, unit.part.tokens) and new.erased >= unit.part.erased:
                found[unit.part.id] = lake.trust(structs.replace(new, end=unit.end, key_columns=unit.part.key_columns))
        return found


def _units_of(lake: LakeFiles, stage: Stage) -> Iterator[_Unit]:
    with suppress(DamagedTable):
        spans, files, first = stage.spans(lake), stage.files.read(lake), stage.start // FILE_STRIDE
        last = spans[-1][1].end if spans else stage.start
        for start, end, part in (*((start, part.end, part) for start, part in spans), (last, stage.cursor, None)):
            if start < end:
                yield _Unit(stage, start, end, part, files[start // FILE_STRIDE - first : files_begun(end) - first])


def _what_name_says(name: str) -> tuple[str | None, list[str]]:
    """A file's format, and the folders that stand for columns, such as `lang=en`."""
    return format_of(name), [folder for folder in name.split("/")[:-1] if "=" in folder]


def _downloaded_sha256(file: InputFile) -> str:
    digest = hashlib.sha256()
    with file.open() as stream:
        while chunk := stream.read(1 << 22):
            digest.update(chunk)
    return digest.hexdigest()
