"""Where a value lies within its sample: for naming it in an error, and for `never_truncate`."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mixlake.arrays.packing.spec import heading
from mixlake.errors import UsageError, first_line, suggestion
from mixlake.extensions.sql import columns_in, sandbox
from mixlake.text.strings import offsets_of


@dataclass(frozen=True)
class Scope:
    """One step down from the samples: into a record's field, or into lists' items."""

    outer: "Scope | None" = None
    record: pa.StructArray | None = None
    field: str = ""
    lengths: np.ndarray | None = None
    offsets_name: str | None = None  # of the nearest list level above

    def into_field(self, record: pa.StructArray, field: str) -> "Scope":
        return replace(self, outer=self, record=record, field=field, lengths=None)

    def into_lists(self, lengths: np.ndarray, offsets_name: str | None = None) -> "Scope":
        return Scope(self, lengths=lengths, offsets_name=offsets_name)

    def outer_positions(self, positions: np.ndarray) -> np.ndarray:
        if self.lengths is None:
            return positions
        return np.searchsorted(offsets_of(self.lengths), positions, side="right") - 1

    def sample_of(self, position: int) -> int:
        return self.outer.sample_of(int(self.outer_positions(np.array(position)))) if self.outer else position


def protected(condition: str, path: str, scope: Scope, positions: np.ndarray) -> np.ndarray:
    """Those of `positions` where the SQL condition is true, and whose values must therefore not be truncated."""
    import duckdb

    key = f"never_truncate in {heading(path)}"
    names = columns_in(condition, key)
    columns, known = _fields_around(scope, positions, {part.lower() for name in names for part in name.split(".")})
    for name in names:
        if (head := name.partition(".")[0]).lower() not in map(str.lower, columns):
            raise UsageError(f'{key} reads "{head}", which is no field beside or above it', suggestion(head, known))
    table = pa.table({"position of the cut": positions} | columns)
    try:
        answers = sandbox().from_arrow(table).project(f"({condition}\n)").to_arrow_table()[0]
    except duckdb.Error as error:
        raise UsageError(f"{key} cannot be worked out: {first_line(error)}", condition) from None
    if answers.type != pa.bool_():
        raise UsageError(f"{key} must be true or false, as in \"kind = 'question'\"", condition)
    return positions[answers.fill_null(False).to_numpy()]


def _fields_around(scope: Scope, positions: np.ndarray, wanted: set[str]) -> tuple[dict[str, pa.Array], list[str]]:
    """The wanted fields of the records around each position, and the names of all of them.

    An inner field hides an outer one of its name. A list on the way stands for the one item that
    holds the position, so `events.kind` and `kind` are the same.
    """
    columns: dict[str, pa.Array] = {}
    known: list[str] = []
    inner = None
    while scope.outer:
        if scope.record is not None:
            names = [field.name for field in scope.record.type]
            fields = {
                name: inner if inner is not None and name == scope.field else child.take(positions)
                for name, child in zip(names, scope.record.flatten(), strict=True)
                if name.lower() in wanted
            }
            inner = pa.StructArray.from_arrays(list(fields.values()), list(fields)) if fields else None
            columns, known = fields | columns, known + names
        scope, positions = scope.outer, scope.outer_positions(positions)
    return columns, known
