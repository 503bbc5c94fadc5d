"""Fetch a few rows from the stage, reading only the row groups that hold them."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixlake.catalog.model import Part
from mixlake.catalog.parts import open_part, read_group
from mixlake.catalog.schemas import EXTRA_COLUMNS
from mixlake.catalog.snapshots import Tables


class StagedRows:
    """A snapshot's stage, read-ahead included."""

    def __init__(self, tables: Tables) -> None:
        self._tables, self._lake, self._stages = tables, tables.lake, tables.snapshot.stages

    def get(self, source: str, ordinal: int, columns: Sequence[str]) -> dict[str, Any] | None:
        """A column that the row's stage file lacks is None."""
        if (part := self._part(source, ordinal)) is None:
            return None
        absent = dict.fromkeys(name for name in columns if name in EXTRA_COLUMNS and name not in part.extra_columns)
        columns = [name for name in columns if name not in absent]
        with open_part(self._lake, part) as file:
            column, groups = file.schema.names.index("ordinal"), range(file.num_row_groups)
            group = bisect_left(
                groups, ordinal, key=lambda at: file.metadata.row_group(at).column(column).statistics.max
            )
            if group == len(groups):
                return None
            rows = read_group(file, group, ["ordinal", *columns])
        ordinals = rows["ordinal"].to_numpy()
        at = int(ordinals.searchsorted(ordinal))
        return rows.select(columns).slice(at, 1).to_pylist()[0] | absent if ordinals[at] == ordinal else None

    def attributes(self, source: str, ordinal: int) -> dict[str, Any]:
        if (part := self._part(source, ordinal)) is None:
            return {}
        values = self._tables.values.items()
        return {name: each.read(self._lake, part.id).at(np.array([ordinal]))[0].as_py() for name, each in values}

    def _part(self, source: str, ordinal: int) -> Part | None:
        parts = self._stages[source].parts.read(self._lake) if source in self._stages else []
        index = bisect_left(parts, ordinal, key=lambda part: part.end)
        return parts[index] if index < len(parts) else None
