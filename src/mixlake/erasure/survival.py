"""What is left of an erased row. Each column of each kind of table is declared here; any other is erased."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mixlake.catalog import schemas
from mixlake.erasure.prints import COLUMNS, Finder

_IDENTITY = ("source", "ordinal")
_SIZES = ("n_tokens", "n_chars", "truncated", "cut_chars")


class Survival(NamedTuple):
    """The columns of a kind of table that an erased row keeps, and those that become null. None drops the row."""

    kept: tuple[str, ...]
    erased: tuple[str, ...] | None = ()


def _whole(*columns: str) -> Survival:
    return Survival(columns)


_NO_ROW = Survival((), None)
_MARK = (*_IDENTITY, "list")
_FINGERPRINT = ("hash", "unedited_hash", "url", "signature")

# By the name of the table's schema in catalog/schemas.py. An `[[attribute]]`'s values have none, and lose the row.
SURVIVAL = {
    "STAGE": Survival(
        (
            *(*_IDENTITY, *_SIZES, *_FINGERPRINT),
            *("key", "id", "split_hash", "file", "row", "score", "gate", "gate_detail", "edits", "edited_chars"),
            "n_loss_tokens",
        ),
        (
            *("text", "tokens", "meta", "text_hash", "token_hash", "cut_signature"),
            *("piece_tokens", "piece_chars", "piece_hashes"),
            *("loss_tokens", "loss_chars", "turn_chars", "turn_roles", "last_id", "dialogue"),
        ),
    ),
    "CONTAMINATION": Survival((*_IDENTITY, "benchmark", "item", "matches", "overlap"), ("evidence",)),
    "PIECES": _NO_ROW,
    "SKETCHES": _NO_ROW,
    "TOKEN_HASHES": _NO_ROW,
    # These hold a row's place, its sizes, its fate or a hash of the whole of it.
    "VERDICTS": _whole(
        *(*_IDENTITY, *_SIZES, "rank", "hash", "key", "split_hash", "text_hash"),
        *("reason", "detail", "duplicate_of_source", "duplicate_of_ordinal"),
    ),
    "IDENTITIES": _whole(*_IDENTITY),
    "CAUGHT": _whole(*_MARK),
    "REJECTED": _whole(*_IDENTITY, "filter", "for_null"),
    "LISTED": _whole(*_MARK, "entry", *_FINGERPRINT),
    "TWINS": _whole(*_MARK, "listed_source", "listed_ordinal"),
    "TOMBSTONES": _whole("list", "entry", "takes_twins", *_FINGERPRINT),
    # A pool that is named after an erased row's value is renamed in these two.
    "PLAN": _whole(
        *_IDENTITY, "split", "shard", "position", "token_offset", "epoch", "n_tokens", "place", "phase", "pool", "piece"
    ),
    "POOLS": _whole("phase", "pool", "available_tokens", "wanted_share", "share", "train_tokens", "epochs"),
    # These have no row for a document.
    "MIX": _whole(
        *("source", "budget", "kept_tokens", "train_tokens", "val_tokens", "unused_tokens"),
        *("wanted_share", "share", "epochs"),
    ),
    "WEIGHTS": _whole("bucket", "weights"),
    "ITEMS": _whole("item", "column", "text"),
    "PROTECTED": _whole("protected"),
    "ENTRIES": _whole("list", "row", "hash", "key"),
    "DOMAINS": _whole("list", "domain"),
    "PRINTS": _whole("print", "entry"),
}


def blanked(rows: pa.RecordBatch, is_erased: np.ndarray, kind: str) -> pa.RecordBatch:
    """Rows of a kind of table, with what does not survive made null. Nothing of it stays behind in the buffers."""
    if not is_erased.any():
        return rows
    others = pa.array(np.arange(len(rows)), mask=is_erased)
    columns = [rows[name] if name in SURVIVAL[kind].kept else rows[name].take(others) for name in rows.schema.names]
    return pa.record_batch(columns, rows.schema)


def survives_whole(schema: pa.Schema) -> bool:
    return any(set(schema.names) == set(each.kept) and each.erased == () for each in SURVIVAL.values())


def redacted(tombstones: Finder, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Stage rows as a lake with these tombstones may hold them."""
    subject = rows
    for name in (name for name in COLUMNS if name not in rows.schema.names):
        subject = subject.append_column(name, pa.nulls(len(rows), schemas.EXTRA_COLUMNS[name]))
    return blanked(rows, tombstones.covering(subject) >= 0, "STAGE")
