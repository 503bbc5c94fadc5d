"""What every kind of attribute provides, and the rows that it is given."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mixlake.catalog.kinds import Kind, conformed, kind_of
from mixlake.catalog.model import Part, TokenizerPin
from mixlake.catalog.parts import open_part, read_group
from mixlake.errors import UsageError
from mixlake.extensions.functions import UserFunction
from mixlake.messages.progress import Progress
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.strings import buffers
from mixlake.text.tokenizer import load_tokenizer
from mixlake.text.words import Words, words_of
from mixlake.workers.executors import Lane
from mixlake.workers.resources import Resources

DECODED = "(decoded)"  # a column that can be asked for: a truncated document's tokens as text, else null
WORDS = "(words)"  # a column that rows may bring from staging: the bytes of each text's `Words`

_CHUNK_BYTES = 1 << 21  # with less, threads spend their time handing over the interpreter's lock
_CHUNK_ROWS = 4096
_WIDE_COLUMNS = {"text", "tokens", "meta", "key", DECODED}
_NARROW_GROUPS = 16  # the row groups that are read at once when no column is wide


@dataclass(frozen=True)
class Chunk:
    """Some stage rows, of a bounded size. The attributes that are computed together share its words."""

    rows: pa.RecordBatch

    @cached_property
    def words(self) -> Words:
        return Words(*buffers(self.rows[WORDS])) if WORDS in self.rows.schema.names else words_of(self.rows["text"])

    @property
    def trained(self) -> "Chunk":
        """The texts without what `max_tokens` cut off. It needs the column `DECODED`."""
        decoded = self.rows[DECODED]
        if decoded.null_count == len(decoded):
            return self
        return Chunk(pa.record_batch({"text": pc.coalesce(decoded, self.rows["text"])}))

    @property
    def unerased(self) -> "Chunk":
        # A chunk that cached itself would be a reference cycle, and its text would stay until the collector ran.
        return self._without_erased if self.rows["text_hash"].null_count else self

    @cached_property
    def _without_erased(self) -> "Chunk":
        return Chunk(self.rows.filter(self.rows["text_hash"].is_valid()))

    @property
    def texts(self) -> list[str]:
        return self.rows["text"].to_pylist()

    @property
    def row_range(self) -> str:
        """For messages: `the rows web:1 to web:40`."""
        first, last = (f"{self.rows['source'][at]}:{self.rows['ordinal'][at]}" for at in (0, -1))
        return f"the row {first}" if first == last else f"the rows {first} to {last}"

    def with_values(self, values: pa.Array) -> pa.RecordBatch:
        return pa.record_batch([*self.identities(), values], ["source", "ordinal", "value"])

    def values_in(self, path: Path) -> pa.RecordBatch:
        """The values that a Parquet file, which is in order of source and ordinal, has for these rows."""
        source, ordinals = self.rows["source"][0].as_py(), self.rows["ordinal"].to_numpy()
        wanted = [("source", "=", source), ("ordinal", ">=", int(ordinals[0])), ("ordinal", "<=", int(ordinals[-1]))]
        found = pq.read_table(path, filters=wanted, use_threads=False)
        source, ordinal, values = (column.combine_chunks() for column in found.columns)
        return pa.record_batch({"source": source, "ordinal": ordinal, "value": conformed(values, kind_of(values.type))})

    def identities(self, rows: np.ndarray | None = None) -> list[pa.Array]:
        """The columns `source` and `ordinal`, of all rows or of those at these indexes."""
        found = self.rows.select(["source", "ordinal"])
        return (found if rows is None else found.take(rows)).columns


class RowsFailed(UsageError):
    """No value can be had for some row of a chunk. That matters only once a budget reaches the row."""


@dataclass(frozen=True)
class Context:
    """What the coordinator has at hand when it prepares an attribute."""

    lake: LakeFiles
    parts: Sequence[Part]  # those that lack it
    scratch: Path
    resources: Resources
    progress: Progress


@dataclass(frozen=True, kw_only=True)
class Attribute(ABC):
    """The base of every kind of attribute. It is sent to the workers, so it holds only settings and file names."""

    name: str = ""  # of its column in the views, if it has one
    sources: tuple[str, ...] | None = None
    inputs: tuple["Attribute", ...] = ()  # the attributes that it reads

    is_python_bound = False  # whether the interpreter does most of the work, so that threads would not help
    sees_gated_rows = False
    is_built_in = False  # whether it is mixlake's own code on a row's text, which a staging task may therefore run
    is_costly = False  # whether a value is worth looking up among those that the lake has of the same input

    @property
    def sees_erased_rows(self) -> bool:
        return False

    @cached_property
    def depth(self) -> int:
        """The length of the longest chain of attributes that it reads."""
        return max((1 + each.depth for each in self.inputs), default=0)

    @cached_property
    def decided_by(self) -> frozenset[str]:
        """The stage columns that its values depend on, through its inputs too."""
        # An input that is limited to some sources is null in the others, so the row's source matters too.
        limited = ["source"] if any(each.sources is not None for each in self.inputs) else []
        return frozenset([*self.columns, *limited]).union(*(each.decided_by for each in self.inputs))

    @property
    @abstractmethod
    def key(self) -> str:
        """From `table_key`: it covers everything that shapes the values, apart from the stage file."""

    @property
    def columns(self) -> Sequence[str]:
        """The stage columns that it reads."""
        return ("text",)

    @property
    def kind(self) -> Kind:
        """Of its values, as far as that is known before it runs."""
        return None

    @property
    def function(self) -> UserFunction | None:
        """The user's code that it runs."""
        return None

    @property
    def lane(self) -> Lane | None:
        """The workers of its own that it runs on, if it has such."""
        return self.function.lane if self.function else None

    @property
    def title(self) -> str:
        return f'attribute "{self.name}"'

    @property
    def why_missing(self) -> str:
        """A line for an error about a row that has no value."""
        return ""

    @property
    def input_keys(self) -> list[object]:
        return [(each.name.lower(), each.key, each.sources) for each in self.inputs]

    def is_for(self, source: str) -> bool:
        return self.sources is None or source in self.sources

    def applies_to(self, source: str, part: Part) -> bool:
        return self.is_for(source)

    def check(self) -> None:  # noqa: B027
        """Refuse a mistake before any row is staged. This runs in a worker, and only for an attribute that is new."""

    def prepared(self, context: Context) -> "Attribute":
        """Do on the coordinator what its tasks share."""
        return self

    @abstractmethod
    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        """`source`, `ordinal` and the rest, for the rows that have any. A value depends on its row alone.

        An attribute with a name gives `chunk.with_values`.
        """


def chunks(rows: pa.RecordBatch) -> Iterator[Chunk]:
    bounds = buffers(rows["text"])[1] if "text" in rows.schema.names else np.zeros(len(rows) + 1, np.int64)
    blocks = bounds[1:] // _CHUNK_BYTES + np.arange(len(rows)) // _CHUNK_ROWS
    starts = np.flatnonzero(np.diff(blocks, prepend=-1)).tolist()
    for start, end in zip(starts, [*starts[1:], len(rows)], strict=False):
        yield Chunk(rows.slice(start, end - start))


def columns_read(columns: Sequence[str]) -> list[str]:
    """The stage's columns that a chunk has, if attributes ask for these."""
    asked = dict.fromkeys(["source", "ordinal", "gate", "truncated", "text_hash", *columns])
    return [name for name in asked if name != DECODED]


def passed_rows(
    lake: LakeFiles,
    part: Part,
    columns: Sequence[str],
    tokenizer: TokenizerPin,
    only: np.ndarray | None = None,
    with_gated: bool = False,
) -> Iterator[pa.RecordBatch]:
    """The rows of a stage file that passed the gates, with their identity and `columns`; `only` those ordinals."""
    stored = columns_read(columns)
    # Narrow columns are read many row groups at once, since each batch costs an expression some milliseconds.
    is_made_from_wide = {"signature", "piece_hashes"}.intersection(columns).difference(part.extra_columns)
    step = 1 if is_made_from_wide or _WIDE_COLUMNS.intersection(columns) else _NARROW_GROUPS
    with open_part(lake, part) as file:
        for first in range(0, file.num_row_groups, step):
            group = range(first, min(first + step, file.num_row_groups))
            wanted = None if only is None else np.isin(read_group(file, group, ["ordinal"])[0].to_numpy(), only)
            if wanted is not None and not wanted.any():
                continue
            rows = read_group(file, group, stored)
            passed = rows["gate"].is_null() if wanted is None else pc.and_(rows["gate"].is_null(), wanted)
            if DECODED in columns:
                decoded: list[str | None] = [None] * len(rows)
                if cut := pc.indices_nonzero(pc.and_(rows["truncated"], passed)).to_pylist():
                    tokens = read_group(file, group, ["tokens"])["tokens"]
                    decode = load_tokenizer(lake.local(tokenizer.file), tokenizer.sha256).decode
                    for row in (row for row in cut if tokens[row].is_valid):
                        decoded[row] = decode(tokens[row].values.to_numpy().tolist())
                rows = rows.append_column(DECODED, pa.array(decoded, pa.string()))
            yield rows if with_gated or passed.true_count == len(rows) else rows.filter(passed)
