"""One attribute's values over some stage files."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mixlake.catalog.kinds import Kind, KindsDiffer, arrow_type, conformed, merged
from mixlake.catalog.model import Computed
from mixlake.storage.lake_files import LakeFiles, Stored


@dataclass(frozen=True)
class Values:
    """Where one attribute's values lie, for some stage files, and the kind that holds them all."""

    kind: Kind
    by_part: dict[str, Computed]  # only the entries that have a table
    stops: dict[str, int]  # by stage file: the first row that is still to be computed

    @classmethod
    def of(cls, entries: Iterable[Computed]) -> "Values":
        """A file whose kind does not go with the earlier ones' is left out. No judged row is in such a file."""
        kind, by_part, entries = None, {}, list(entries)
        for entry in (each for each in entries if each.table):
            with suppress(KindsDiffer):
                kind = merged(kind, entry.kind)
                by_part[entry.part] = entry
        return cls(kind, by_part, {each.part: each.stops_at for each in entries if each.stops_at})

    def files(self) -> list[tuple[Stored, Kind]]:
        return [(each.table, each.kind) for each in self.by_part.values() if each.table]

    def only(self, part: str) -> "Values":
        """The same, limited to the stage file with the id `part`."""
        return Values(self.kind, {part: self.by_part[part]} if part in self.by_part else {}, self.stops)

    def read(self, lake: LakeFiles, part: str) -> "PartValues":
        """Load the values for the stage file with the id `part`."""
        from mixlake.catalog.parts import open_part

        if (entry := self.by_part.get(part)) is None or entry.table is None:
            return PartValues(np.zeros(0, np.int64), pa.array([], arrow_type(self.kind)))
        with open_part(lake, entry.table) as file:
            rows = file.read(["ordinal", "value"], use_threads=False)
        return PartValues(rows["ordinal"].to_numpy(), conformed(rows["value"].combine_chunks(), self.kind))


@dataclass(frozen=True)
class PartValues:
    """An attribute's values for one stage file, in order of ordinal."""

    ordinals: np.ndarray
    values: pa.Array

    def at(self, ordinals: np.ndarray) -> pa.Array:
        """The values of these rows; null for a row that has none."""
        if not len(self.ordinals):
            return pa.nulls(len(ordinals), self.values.type)
        found = np.searchsorted(self.ordinals, ordinals).clip(max=len(self.ordinals) - 1)
        return self.values.take(pa.array(found, mask=self.ordinals[found] != ordinals))
