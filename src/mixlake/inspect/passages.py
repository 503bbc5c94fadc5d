"""Find the rows that hold most of a passage, by the measure that finds a benchmark's items."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.attributes.pattern_files import write_patterns
from mixlake.attributes.patterns import OVERLAP_GRAM, Overlaps
from mixlake.attributes.protocol import chunks
from mixlake.catalog.model import Part
from mixlake.catalog.parts import read_part
from mixlake.catalog.snapshots import Tables
from mixlake.errors import UsageError
from mixlake.inspect.excerpts import Span, find_words, shared_marks
from mixlake.recipe.model import Contamination
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.words import words_of
from mixlake.workers.executors import Workers
from mixlake.workers.resources import Resources

_LEAST_SHARE = 0.5
_MOST_CHARS = 100_000
_HOLDING = pa.schema({"source": pa.string(), "ordinal": pa.int64(), "overlap": pa.float64()})


class Passage:
    def __init__(self, text: str) -> None:
        if len(text) > _MOST_CHARS:
            raise UsageError(f"the passage has over {_MOST_CHARS:,} characters", "give a part of it")
        self._text = text
        with TemporaryDirectory(prefix="mixlake-") as name:
            pq.write_table(pa.table({"item": [1], "text": [text]}), items := Path(name, "passage.parquet"))
            write_patterns(items, Contamination(overlap=_LEAST_SHARE), items.parent)
            self._overlaps = Overlaps.open(items.parent / "overlaps", _LEAST_SHARE, OVERLAP_GRAM)
        if not self._evidence(text):
            raise UsageError("the passage has too few words besides numbers", "give four or more, or use --text")

    def holders(self, tables: Tables, resources: Resources) -> pa.Table:
        """The stage rows that hold it, with their `overlap`."""
        with Workers(resources) as workers:
            searched = workers.each(partial(self._in_part, tables.lake), tables.all_parts)
            found = [each for _, own in searched for each in own]
        return pa.Table.from_batches(found, _HOLDING)

    def _in_part(self, lake: LakeFiles, part: Part) -> list[pa.RecordBatch]:
        found = []
        for chunk in (each for rows in read_part(lake, part, ["source", "ordinal", "text"]) for each in chunks(rows)):
            rows, shares = self._overlaps.find(chunk.words)
            found.append(pa.record_batch([*chunk.identities(np.array(rows[:, 0])), shares], _HOLDING))
        return found

    def _evidence(self, text: str) -> str:
        words = words_of(pa.array([text], pa.large_string()))
        return "".join(words.phrases(self._overlaps.find(words)[0][:, [0, 3, 4]]))

    def marks(self, text: str) -> list[Span]:
        return shared_marks(text, self._text, evidence)[0] if (evidence := self._evidence(text)) else []

    def place_from(self, text: str, start: int) -> int | None:
        """Where it lies in a text, from `start` on."""
        spans = find_words(text[start:], evidence) if (evidence := self._evidence(text[start:])) else []
        return start + spans[0][0] if spans else None
