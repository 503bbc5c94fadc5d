"""The columns of the lake's Parquet tables."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

_IDENTITY = [("source", pa.string()), ("ordinal", pa.int64())]


# The stage columns that only some files have. They are null for the rest.
EXTRA_COLUMNS = {
    "token_hash": pa.uint64(),  # of `tokens`, to find documents that train alike
    "url": pa.string(),
    "id": pa.string(),
    "signature": pa.binary(128),  # MinHash, of the text before any gate or cut; null if it has no words
    "cut_signature": pa.binary(128),  # of what is left to train on, where a limit cut the text
    "edits": pa.string(),  # JSON: for each edit that changed the row, the lines or matches that it changed
    "edited_chars": pa.string(),  # JSON: for each such edit, the characters that it took out or replaced
    "unedited_hash": pa.uint64(),  # `hash` of the text before the edits, where they changed it
    "piece_tokens": pa.list_(pa.int32()),  # of a document in several pieces: each one's share of `tokens`
    "piece_chars": pa.list_(pa.int32()),  # and of `text`
    "piece_hashes": pa.list_(pa.uint64()),  # of each piece's tokens
    "n_loss_tokens": pa.int32(),  # of a chat. The views give other documents their `n_tokens`
    "loss_tokens": pa.list_(pa.int32()),  # of a chat: the start and the end of each span of `tokens` that has loss
    "loss_chars": pa.list_(pa.int32()),  # and of `text`
    "turn_chars": pa.list_(pa.int32()),  # where each message starts in `text`; 0 where the template does not show it
    "turn_roles": pa.string(),  # with spaces between
    "last_id": pa.int32(),  # the special token that a chat ends in, whitespace aside
    "dialogue": pa.string(),  # a chat's messages less the system's, by which near duplicates are found
}
CHAT_COLUMNS = ("n_loss_tokens", "loss_tokens", "loss_chars", "turn_chars", "turn_roles", "last_id", "dialogue")


def stage_schema(id_type: type[np.integer] = np.uint16, extra_columns: Iterable[str] = ()) -> pa.Schema:
    """The columns of a stage file whose token ids have the type `id_type`."""
    return pa.schema(
        [
            *_IDENTITY,
            ("hash", pa.uint64()),
            ("key", pa.string()),
            ("split_hash", pa.uint64()),
            ("tokens", pa.list_(pa.from_numpy_dtype(id_type))),
            ("n_tokens", pa.int32()),
            ("text", pa.string()),
            ("n_chars", pa.int64()),
            ("truncated", pa.bool_()),
            ("file", pa.string()),
            ("row", pa.int64()),
            ("score", pa.float64()),
            ("meta", pa.string()),
            ("gate", pa.string()),
            ("gate_detail", pa.string()),
            ("cut_chars", pa.int64()),  # how many of `n_chars` the limits cut off
            # Of `text`, and of a chat's mask, so that a plan's digest covers them. Null once the row is erased.
            ("text_hash", pa.uint64()),
            *((name, EXTRA_COLUMNS[name]) for name in extra_columns),
        ]
    )


VERDICTS = pa.schema(
    [
        *_IDENTITY,
        ("rank", pa.int32()),  # the source's place in the recipe
        *(
            stage_schema().field(name)
            for name in ("hash", "key", "split_hash", "text_hash", "n_tokens", "n_chars", "truncated", "cut_chars")
        ),
        ("reason", pa.string()),
        ("detail", pa.string()),
        ("duplicate_of_source", pa.string()),
        ("duplicate_of_ordinal", pa.int64()),
    ]
)
CONTAMINATION = pa.schema(
    [
        *_IDENTITY,
        ("benchmark", pa.string()),
        ("item", pa.int64()),
        ("matches", pa.int64()),
        ("evidence", pa.string()),
        ("overlap", pa.float64()),
    ]
)
ITEMS = pa.schema([("item", pa.int64()), ("column", pa.string()), ("text", pa.string())])
PROTECTED = pa.schema([("protected", pa.bool_())])  # a row for each of ITEMS
DOMAINS = pa.schema([("list", pa.string()), ("domain", pa.string())])
ENTRIES = pa.schema([("list", pa.string()), ("row", pa.int64()), ("hash", pa.uint64()), ("key", pa.string())])
CAUGHT = pa.schema([*_IDENTITY, ("list", pa.string())])  # by an exclusion's `where`
REJECTED = pa.schema([*_IDENTITY, ("filter", pa.string()), ("for_null", pa.bool_())])
PRINTS = pa.schema({"print": pa.uint64(), "entry": pa.int64()})  # `entry` counts the rows of a list's copy from 0
# What a row's twins are known by. `url` is the print of its URL.
FINGERPRINT = {"hash": pa.uint64(), "unedited_hash": pa.uint64(), "url": pa.uint64(), "signature": pa.binary()}
LISTED = pa.schema([*CAUGHT, ("entry", pa.uint64()), *FINGERPRINT.items()])  # `entry` is the print that named the row
TWINS = pa.schema([*CAUGHT, ("listed_source", pa.string()), ("listed_ordinal", pa.int64())])
# A row for each entry of an erasing list, with no fingerprint, and one for each row that the entry has caught.
TOMBSTONES = pa.schema({"list": pa.string(), "entry": pa.uint64(), "takes_twins": pa.bool_(), **FINGERPRINT})
PIECES = pa.schema([*_IDENTITY, ("piece", pa.int32()), ("n_tokens", pa.int32()), ("token_hash", pa.uint64())])
SKETCHES = pa.schema([*_IDENTITY, ("bands", pa.list_(pa.uint64()))])
TOKEN_HASHES = pa.schema([*_IDENTITY, ("split_hash", pa.uint64()), ("token_hash", pa.uint64())])
# A classifier: a row for each bucket that has a weight. `weights` has one for each fold, or else for each output.
WEIGHTS = pa.schema({"bucket": pa.int32(), "weights": pa.list_(pa.float32())})
IDENTITIES = pa.schema(_IDENTITY)
PLAN = pa.schema(
    [
        ("split", pa.string()),
        ("shard", pa.int64()),
        ("position", pa.int64()),
        ("token_offset", pa.int64()),
        *_IDENTITY,
        ("epoch", pa.int32()),
        ("n_tokens", pa.int32()),
        ("place", pa.int64()),  # in the whole stream, from 0: train, then val
        ("phase", pa.string()),
        ("pool", pa.string()),
        ("piece", pa.int32()),
    ]
)
POOLS = pa.schema(
    {
        "phase": pa.string(),
        "pool": pa.string(),
        "available_tokens": pa.int64(),
        "wanted_share": pa.float64(),
        "share": pa.float64(),
        "train_tokens": pa.int64(),
        "epochs": pa.float64(),
    }
)
MIX = pa.schema(
    [
        ("source", pa.string()),
        *((name, pa.int64()) for name in ("budget", "kept_tokens", "train_tokens", "val_tokens", "unused_tokens")),
        *((name, pa.float64()) for name in ("wanted_share", "share", "epochs")),
    ]
)

# The views have these after the attributes, unless an attribute has the name.
LAST_COLUMNS = ("url", "id", "n_loss_tokens")
PUBLIC_STAGE_COLUMNS = (*stage_schema().names[:-2], "edits", *LAST_COLUMNS)
JUDGED_COLUMNS = ("reason", "detail", "duplicate_of_source", "duplicate_of_ordinal", "copies")
