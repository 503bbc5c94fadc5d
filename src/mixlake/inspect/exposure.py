"""How often, and from when on, the run trains on what a search has found."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import TypedDict

import numpy as np
import pyarrow as pa

from mixlake.attributes.protocol import DECODED, passed_rows
from mixlake.catalog.snapshots import Tables
from mixlake.messages.quantities import counted
from mixlake.workers.database import Connection, records, run, script

PlaceFrom = Callable[[str, int], int | None]  # where a text next has what was sought, from some place on
_PIECES = pa.schema({"source": pa.string(), "ordinal": pa.int64(), "piece": pa.int32()})


class Exposure(TypedDict):
    """Tokens are counted from the run's start, without separators."""

    documents: int  # the matches that train
    times: int  # their places in the train split
    first_token: int | None  # where the first of those starts
    train_tokens: int


def exposure(tables: Tables, db: Connection, place_from: PlaceFrom) -> Exposure:
    """For the rows of the table `found`. Of a split or cut document, only the part that has the match counts."""
    partial = db.sql(script("why/partly_trained")).to_arrow_table()
    db.register("partly_trained", partial)
    db.register("holding_pieces", pa.Table.from_pylist(list(_holding_pieces(tables, partial, place_from)), _PIECES))
    [found] = records(run(db, "why/exposure"))
    return Exposure(**found)  # type: ignore[typeddict-item]


def _holding_pieces(tables: Tables, wanted: pa.Table, place_from: PlaceFrom) -> Iterator[dict[str, object]]:
    for source, parts in tables.parts.items():
        ordinals = wanted["ordinal"].to_numpy()[wanted["source"].to_numpy() == source]
        for at in np.unique(np.searchsorted([part.end for part in parts], ordinals)).tolist():
            columns = ["text", "piece_chars", DECODED]
            for rows in passed_rows(tables.lake, parts[at], columns, tables.tokenizer, ordinals):
                for row in rows.to_pylist():
                    text = row[DECODED] or row["text"] or ""
                    ends, start = list(accumulate(row["piece_chars"] or [len(text)])), 0
                    while start < len(text) and (place := place_from(text, start)) is not None:
                        yield {
                            "source": source,
                            "ordinal": row["ordinal"],
                            "piece": (piece := bisect_right(ends, place)),
                        }
                        start = ends[piece]


def describe_exposure(found: Exposure) -> str:
    if not found["times"]:
        return "None of these matches trains."
    assert found["first_token"] is not None
    return (
        f"{counted(found['documents'], 'document')} with a match {'trains' if found['documents'] == 1 else 'train'}, "
        f"{counted(found['times'], 'time')} in all, from token {found['first_token']:,} of the run's "
        f"{found['train_tokens']:,} on ({found['first_token'] / found['train_tokens']:.1%} of the way through)."
    )
