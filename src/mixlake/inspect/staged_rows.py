"""Fetch a few rows from the stage, reading only the row groups that hold them."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mixlake.catalog.model import Part
from mixlake.catalog.parts import open_part, read_group
from mixlake.catalog.snapshots import Tables


class RowGroup(NamedTuple):
    """A row group of a stage file, and the rows that are wanted from it."""

    source: str
    part: Part
    number: int
    ordinals: list[int]


class StagedRows:
    """Looks up single rows in a snapshot's stage, including those that were read past a budget."""

    def __init__(self, tables: Tables) -> None:
        self._tables, self._lake, self._stages = tables, tables.lake, tables.snapshot.stages

    def get(self, source: str, ordinal: int, columns: Sequence[str]) -> dict[str, Any] | None:
        """These columns of a row, or None if it is not staged. A column that its stage file lacks is None."""
        groups = self.by_row_group([(source, ordinal)])
        return next((row for group in groups for _, row in self.read(group, columns)), None)

    def by_row_group(self, identities: Iterable[tuple[str, int]]) -> list[RowGroup]:
        """The row groups that would hold these rows, so that each is read once."""
        groups: dict[tuple[str, Part, int], list[int]] = defaultdict(list)
        ends: dict[Part, list[int]] = {}
        for source, ordinal in identities:
            if (part := self._part(source, ordinal)) is None:
                continue
            if part not in ends:
                with open_part(self._lake, part) as file:
                    column, row_group = file.schema.names.index("ordinal"), file.metadata.row_group
                    ends[part] = [row_group(at).column(column).statistics.max for at in range(file.num_row_groups)]
            if (index := bisect_left(ends[part], ordinal)) < len(ends[part]):
                groups[source, part, index].append(ordinal)
        return [RowGroup(*place, ordinals) for place, ordinals in groups.items()]

    def read(self, group: RowGroup, columns: Sequence[str]) -> Iterator[tuple[tuple[str, int], dict[str, Any]]]:
        """Each wanted row of a row group, with its source and ordinal."""
        with open_part(self._lake, group.part) as file:
            rows = read_group(file, group.number, ["ordinal", *columns])
        ordinals = rows["ordinal"].to_numpy()
        for ordinal in group.ordinals:
            if ordinals[at := int(ordinals.searchsorted(ordinal))] == ordinal:
                yield (group.source, ordinal), rows.select(columns).slice(at, 1).to_pylist()[0]

    def attributes(self, source: str, ordinal: int) -> dict[str, Any]:
        """A row's value for each of the snapshot's attributes."""
        if (part := self._part(source, ordinal)) is None:
            return {}
        values = self._tables.values.items()
        return {name: each.read(self._lake, part.id).at(np.array([ordinal]))[0].as_py() for name, each in values}

    def _part(self, source: str, ordinal: int) -> Part | None:
        parts = self._stages[source].parts.read(self._lake) if source in self._stages else []
        index = bisect_left(parts, ordinal, key=lambda part: part.end)
        return parts[index] if index < len(parts) else None
