"""Fetch a few rows from the stage, reading only the row groups that hold them."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from mixlake.catalog.parts import open_part, read_group
from mixlake.catalog.snapshots import Tables


class StagedRows:
    """A snapshot's stage, read-ahead included."""

    def __init__(self, tables: Tables) -> None:
        self._lake, self._stages = tables.lake, tables.snapshot.stages

    def get(self, source: str, ordinal: int, columns: Sequence[str]) -> dict[str, Any] | None:
        parts = self._stages[source].parts.read(self._lake) if source in self._stages else []
        index = bisect_left(parts, ordinal, key=lambda part: part.end)
        if index == len(parts):
            return None
        with open_part(self._lake, parts[index]) as file:
            column, groups = file.schema.names.index("ordinal"), range(file.num_row_groups)
            group = bisect_left(
                groups, ordinal, key=lambda at: file.metadata.row_group(at).column(column).statistics.max
            )
            if group == len(groups):
                return None
            rows = read_group(file, group, ["ordinal", *columns])
        ordinals = rows["ordinal"].to_numpy()
        at = int(ordinals.searchsorted(ordinal))
        return rows.select(columns).slice(at, 1).to_pylist()[0] if ordinals[at] == ordinal else None
