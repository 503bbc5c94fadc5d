"""Fetch a few rows from the stage, reading only the row groups that hold them."""

from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mixlake.catalog.model import Catalog
from mixlake.catalog.parts import open_part


class StagedRows:
    """The stage that the catalog's verdicts were made from. Hold the catalog with `reading`."""

    def __init__(self, lake: Path, catalog: Catalog) -> None:
        self._lake = lake
        self._paths = {verdicts.source: [part.path for part in verdicts.parts] for verdicts in catalog.verdicts}
        self._ends: dict[str, list[int]] = {}

    def get(self, source: str, ordinal: int, columns: Sequence[str]) -> dict[str, Any] | None:
        paths = self._paths.get(source, [])
        index = bisect_left(range(len(paths)), ordinal, key=lambda at: self._last_ordinal(paths, at))
        if index == len(paths) or not self._group_ends(paths[index]):
            return None
        group = bisect_left(self._group_ends(paths[index]), ordinal)
        with open_part(self._lake, paths[index]) as part:
            rows = part.read_row_group(group, ["ordinal", *columns], use_threads=False)
        ordinals = rows["ordinal"].to_numpy()
        at = int(ordinals.searchsorted(ordinal))
        return rows.select(columns).slice(at, 1).to_pylist()[0] if ordinals[at] == ordinal else None

    def _last_ordinal(self, paths: list[str], index: int) -> int:
        """The last ordinal in the files up to `index`, some of which may be empty."""
        return next((ends[-1] for at in range(index, -1, -1) if (ends := self._group_ends(paths[at]))), -1)

    def _group_ends(self, path: str) -> list[int]:
        if path not in self._ends:
            with open_part(self._lake, path) as part:
                column = part.schema.names.index("ordinal")
                groups = map(part.metadata.row_group, range(part.num_row_groups))
                self._ends[path] = [group.column(column).statistics.max for group in groups if group.num_rows]
        return self._ends[path]
