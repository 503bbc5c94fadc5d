"""What every kind of attribute provides, and the rows that it is given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.catalog.model import Part, TokenizerPin
from mixlake.catalog.parts import open_part, read_group
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.strings import buffers
from mixlake.text.tokenizer import load_tokenizer
from mixlake.text.words import Words, words_of

DECODED = "decoded"  # a column that can be asked for: a truncated document's tokens as text, else null

_CHUNK_BYTES = 1 << 21  # with less, threads spend their time handing over the interpreter's lock
_CHUNK_ROWS = 4096


@dataclass(frozen=True)
class Chunk:
    """Some stage rows, of a bounded size. The attributes that are computed together share its words."""

    rows: pa.RecordBatch

    @cached_property
    def words(self) -> Words:
        return words_of(self.rows["text"])

    @cached_property
    def trained_words(self) -> Words:
        """Without the words that `max_tokens` cut off. It needs the column `DECODED`."""
        decoded = self.rows[DECODED]
        return self.words if decoded.null_count == len(decoded) else words_of(pc.coalesce(decoded, self.rows["text"]))

    def identities(self, rows: np.ndarray | None = None) -> list[pa.Array]:
        """The columns `source` and `ordinal`, of all rows or of those at these indexes."""
        found = self.rows.select(["source", "ordinal"])
        return (found if rows is None else found.take(rows)).columns


class Attribute(Protocol):
    """It is sent to the workers, so it holds only settings and the names of files."""

    @property
    def key(self) -> str:
        """From `table_key`: it covers everything that shapes the values, apart from the stage file."""

    @property
    def columns(self) -> Sequence[str]:
        """The stage columns that it reads."""

    def applies_to(self, source: str, part: Part) -> bool: ...

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        """`source`, `ordinal` and the values, for the rows that have any. A value depends on its row alone."""


def chunks(rows: pa.RecordBatch) -> Iterator[Chunk]:
    ends = buffers(rows["text"])[1][1:] if "text" in rows.schema.names else np.zeros(len(rows), np.int64)
    blocks = ends // _CHUNK_BYTES + np.arange(len(rows)) // _CHUNK_ROWS
    starts = np.flatnonzero(np.diff(blocks, prepend=-1)).tolist()
    for start, end in zip(starts, [*starts[1:], len(rows)], strict=False):
        yield Chunk(rows.slice(start, end - start))


def passed_rows(
    lake: LakeFiles, part: Part, columns: Sequence[str], tokenizer: TokenizerPin
) -> Iterator[pa.RecordBatch]:
    """The rows of a stage file that passed the gates, with their identity and `columns`."""
    stored = list(
        dict.fromkeys(["source", "ordinal", "gate", "truncated", *(name for name in columns if name != DECODED)])
    )
    with open_part(lake, part) as file:
        for group in range(file.num_row_groups):
            rows = read_group(file, group, stored)
            if DECODED in columns:
                decoded: list[str | None] = [None] * len(rows)
                if cut := pc.indices_nonzero(pc.and_(rows["truncated"], rows["gate"].is_null())).to_pylist():
                    tokens = read_group(file, group, ["tokens"])["tokens"]
                    decode = load_tokenizer(lake.local(tokenizer.file), tokenizer.sha256).decode
                    for row in cut:
                        decoded[row] = decode(tokens[row].values.to_numpy().tolist())
                rows = rows.append_column(DECODED, pa.array(decoded, pa.string()))
            yield rows if rows["gate"].null_count == len(rows) else rows.filter(rows["gate"].is_null())
