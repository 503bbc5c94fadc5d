"""Read what a classifier learns from: its examples, and a sample of its sources' files. Only hashes are kept.

Every limit here is fixed, since the model must not depend on `--memory`. Together they keep training near 1 GB.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from mixlake.catalog.model import FILE_STRIDE
from mixlake.inputs.files import FailedChecksum, InputFile, ReadOptions
from mixlake.inputs.row_ranges import WholeFile
from mixlake.messages.progress import Meter
from mixlake.recipe.model import Source
from mixlake.stage.batch import Batch, RowFailed
from mixlake.stage.columns import staging_options
from mixlake.stage.documents import Documents
from mixlake.stage.edit import collapse_messages, edit
from mixlake.stage.extract import extract
from mixlake.stage.gates import apply_gates
from mixlake.stage.reader import BatchReader
from mixlake.stage.tools import Tools
from mixlake.text.words import scramble, words_of

MOST_EXAMPLES = 200_000
_EXAMPLE_WORDS = 24_000_000
# Reading stops after this many examples, unless they have a column to learn: the files may be sorted by that.
_MOST_READ = 2_000_000


class Text(NamedTuple):
    rank: int  # a sample has the texts of the lowest ranks
    hash: int  # as the stage has it
    words: np.ndarray  # the high halves of their hashes
    cell: Any = None  # of the column to learn


def _middle(words: np.ndarray, most: int) -> np.ndarray:
    start = (len(words) - most) // 2
    return words if len(words) <= most else words[start : start + most].copy()


def _batches(source: Source, files: Sequence[InputFile], options: ReadOptions) -> Iterator[tuple[Batch, float]]:
    """Each batch, with the size of the stored bytes that have been read."""
    reader = BatchReader(source, staging_options(source, options), 0)
    ranges = [(index, WholeFile(file=file, after=0, size=file.size)) for index, file in enumerate(files)]
    for batch in reader.batches(ranges):
        yield batch, reader.size_read
    if reader.error and not (isinstance(reader.error, FailedChecksum) and source.damaged_files == "salvage"):
        raise reader.error


def _gated(batch: Batch, source: Source, tools: Tools) -> Documents:
    """The batch after the steps of staging that come before the tokenizer."""
    try:
        documents = Documents(batch, source, tools)
        for step in (extract, edit, collapse_messages, apply_gates):
            step(documents)
    except RowFailed as failure:
        raise failure.error from None
    return documents


def _passing(documents: Documents) -> Iterator[tuple[int, int, np.ndarray]]:
    """The index, hash and words of each row that has passed the gates, and that has a word."""
    hashes, offsets = words_of(documents.array).hashed
    halves = (hashes >> np.uint64(32)).astype(np.uint32)
    for row, (start, end) in enumerate(pairwise(offsets.tolist())):
        if documents.passing[row] and end > start:
            yield row, int(documents.hashes[row]), halves[start:end]


class Examples:
    """The distinct examples. Of too many it keeps a sample, and of too much text the middles of the longest."""

    def __init__(self, source: Source, files: Sequence[InputFile], options: ReadOptions, meter: Meter) -> None:
        self.rows = self.unreadable = 0
        self.is_sampled = False
        self.untyped = False  # whether some cells are a CSV file's, and so may spell numbers
        self.longest: int | None = None  # the words of an example that count, if some were cut
        self._texts: dict[int, Text] = {}
        self._words, self._worst = 0, 2**64
        column = next(iter(source.keep_columns), None)
        with closing(_batches(source, files, options)) as batches:  # type: ignore[type-var]
            for batch, size in batches:
                documents = _gated(batch, source, Tools())
                cells = batch.columns.get(column or "") or [None] * len(batch)
                for row, hash, words in _passing(documents):
                    if not column or cells[row] not in (None, ""):
                        self._add(hash, words, cells[row])
                self.unreadable += documents.gates.count("unreadable")
                self.untyped |= batch.untyped
                meter.update(size)
                if not column and self.rows >= _MOST_READ:
                    break
        self._prune()

    def _add(self, hash: int, words: np.ndarray, cell: Any) -> None:
        self.rows += 1
        if hash < self._worst and hash not in self._texts:
            self._texts[hash] = text = Text(hash, hash, _middle(words, self.longest or len(words)).copy(), cell)
            self._words += len(text.words)
            if len(self._texts) > 1.25 * MOST_EXAMPLES or self._words > 1.25 * _EXAMPLE_WORDS:
                self._prune()

    def _prune(self) -> None:
        ranks = sorted(self._texts)
        if len(ranks) > MOST_EXAMPLES:
            self.is_sampled, self._worst = True, ranks[MOST_EXAMPLES]
        self._texts = {rank: self._texts[rank] for rank in ranks[:MOST_EXAMPLES]}
        lengths = np.array([len(each.words) for each in self._texts.values()], np.int64)
        longest = int(lengths.max(initial=0))
        while np.minimum(lengths, longest).sum() > _EXAMPLE_WORDS:
            self.longest = longest = int(longest * 0.95)
        for rank, text in self._texts.items():
            self._texts[rank] = text._replace(words=_middle(text.words, longest))
        self._words = int(np.minimum(lengths, longest).sum())

    def taken(self) -> list[Text]:
        texts, self._texts = list(self._texts.values()), {}
        return texts


@dataclass(frozen=True)
class Draw:
    """A task: `count` rows of one file of a source, from among those in its first `size` bytes of text."""

    source: Source
    tools: Tools
    file: InputFile
    options: ReadOptions
    count: int
    size: int
    longest: int  # in words


def drawn(draw: Draw) -> list[Text]:
    """A row's rank follows from its number, so only the rows that may be among the lowest are extracted and gated."""
    seed = np.uint64(xxh3_64_intdigest(draw.file.name.encode(errors="surrogateescape")))
    texts, size = list[Text](), 0
    with closing(_batches(draw.source, [draw.file], draw.options)) as batches:  # type: ignore[type-var]
        for batch, _ in batches:
            ranks = scramble(np.array(batch.ordinals, np.uint64) % np.uint64(FILE_STRIDE) ^ seed).tolist()
            worst = texts[-1].rank if len(texts) == draw.count else math.inf
            if rows := [row for row, rank in enumerate(ranks) if rank < worst]:
                for row, hash, words in _passing(_gated(_only(batch, rows), draw.source, draw.tools)):
                    texts.append(Text(ranks[rows[row]], hash, _middle(words, draw.longest).copy()))
                texts = sorted(texts, key=lambda each: each.rank)[: draw.count]
            if (size := size + batch.size) >= draw.size:
                break
    return texts


def _only(batch: Batch, rows: list[int]) -> Batch:
    return Batch(
        [batch.ordinals[row] for row in rows],
        [batch.files[row] for row in rows],
        {name: [cells[row] for row in rows] for name, cells in batch.columns.items()},
        {
            name: [pa.concat_arrays(fragments).take(rows)]
            for name, fragments in batch.arrays.items()
            if sum(map(len, fragments)) == len(batch) and len({each.type for each in fragments}) == 1
        },
        {at: batch.bad_rows[row] for at, row in enumerate(rows) if row in batch.bad_rows},
        {at for at, row in enumerate(rows) if row in batch.markup},
        batch.untyped,
        batch.size,
    )
