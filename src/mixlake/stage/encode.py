"""The step that tokenises the rows which passed the gates, and cuts or splits the long ones."""

from hashlib import sha256

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from mixlake.stage.documents import Documents
from mixlake.text.pieces import encode_in_pieces
from mixlake.text.signatures import signatures_of
from mixlake.text.strings import offsets_of, range_hashes
from mixlake.text.tokenizer import Tokenizer
from mixlake.text.whitespace import collapse


def encode(documents: Documents, tokenizer: Tokenizer, id_type: type[np.integer]) -> None:
    """Add the tokens and the columns about them, and drop the rows that have too few."""
    clean, tokenised = documents.source.clean, documents.passing.copy()
    split_hashes, n_chars = documents.hashes.copy(), documents.n_chars  # of the text before any cut
    if clean.whitespace == "collapse":
        documents.rewrite(enumerate(collapse(documents.array).strings().to_pylist()))
    ids, n_tokens, kept_share = (_split if clean.long == "split" else _truncate)(documents, tokenizer, id_type)
    offsets = offsets_of(n_tokens)
    cut_signatures: list[bytes | None] = [None] * documents.count
    for row in np.flatnonzero(tokenised & (kept_share < 1)).tolist():
        trained = tokenizer.decode(ids[offsets[row] : offsets[row + 1]].tolist())
        cut_signatures[row] = signatures_of(pa.array([trained]))[0].as_py()
        digest = sha256(ids[offsets[row] : offsets[row + 1]].astype("<u4").data).digest()
        split_hashes[row] = int.from_bytes(digest[:8], "little")
    store_tokens(documents, tokenised, ids, n_tokens)
    documents.columns |= {
        "split_hash": pa.array(split_hashes, mask=documents.textless()),
        "truncated": kept_share < 1,
        "cut_signature": cut_signatures,
        "cut_chars": np.rint((1 - kept_share) * n_chars).astype(np.int64),
    }


def store_tokens(documents: Documents, tokenised: np.ndarray, ids: np.ndarray, n_tokens: np.ndarray) -> None:
    """`ids` are those of the rows that are `tokenised`, end to end."""
    least, offsets = documents.source.clean.min_tokens, offsets_of(n_tokens)
    for row in np.flatnonzero(tokenised & (n_tokens < least)).tolist():
        documents.drop(row, "too_few_tokens", f"min_tokens = {least}")
    documents.columns |= {
        "tokens": pa.ListArray.from_arrays(offsets.astype(np.int32), ids, mask=pa.array(~tokenised)),
        "n_tokens": pa.array(n_tokens.astype(np.int32), mask=~tokenised),
        "token_hash": range_hashes(ids, offsets[:-1], offsets[1:]),
    }


# The passing rows' ids end to end; and for every row, its number of tokens and the share of it that is kept.
Encoded = tuple[np.ndarray, np.ndarray, np.ndarray]


def _truncate(documents: Documents, tokenizer: Tokenizer, id_type: type[np.integer]) -> Encoded:
    clean, texts = documents.source.clean, documents.texts
    kept_share, n_tokens = np.ones(documents.count), np.zeros(documents.count, np.int64)
    lengths = np.fromiter(map(len, texts), np.int64, documents.count)
    if clean.max_chars and len(long := np.flatnonzero(lengths > clean.max_chars)):
        kept_share[long] = clean.max_chars / lengths[long]
        documents.rewrite((row, texts[row][: clean.max_chars]) for row in long.tolist())
    rows = np.flatnonzero(documents.passing)
    ids, n_tokens[rows] = tokenizer.encode([texts[row] for row in rows.tolist()], id_type, clean.max_tokens)
    if clean.max_tokens:
        kept_share *= clean.max_tokens / np.maximum(n_tokens, clean.max_tokens)
        n_tokens = np.minimum(n_tokens, clean.max_tokens)
    return ids, n_tokens, kept_share


def _split(documents: Documents, tokenizer: Tokenizer, id_type: type[np.integer]) -> Encoded:
    rows = np.flatnonzero(documents.passing).tolist()
    texts, limit = [documents.texts[row] for row in rows], documents.source.clean.max_tokens
    ids, n_tokens = [np.empty(0, id_type)], np.zeros(documents.count, np.int64)
    piece_tokens: list[list[int] | None] = [None] * documents.count
    piece_chars, piece_hashes = list(piece_tokens), list(piece_tokens)
    for row, pieces in zip(rows, encode_in_pieces(texts, tokenizer, id_type, limit), strict=True):
        ids += [piece.ids for piece in pieces]
        n_tokens[row] = sum(sizes := [len(piece.ids) for piece in pieces])
        if len(pieces) > 1:
            piece_tokens[row], piece_chars[row] = sizes, [piece.chars for piece in pieces]
            piece_hashes[row] = [xxh3_64_intdigest(piece.ids.data) for piece in pieces]
    documents.columns |= {"piece_tokens": piece_tokens, "piece_chars": piece_chars, "piece_hashes": piece_hashes}
    return np.concatenate(ids), n_tokens, np.ones(documents.count)
