"""Turn a batch of rows into stage rows: hash, gate, cut and tokenise."""

from hashlib import sha256
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.catalog.model import FILE_STRIDE
from mixlake.recipe.model import Source
from mixlake.sources.expressions import evaluate
from mixlake.sources.files import MAX_ROW_BYTES
from mixlake.sources.rows import PREVIEW_CHARS, Fault, too_large
from mixlake.stage.batch import Batch
from mixlake.stage.columns import row_keys, row_metas, row_scores
from mixlake.stage.gates import GATES, Subject
from mixlake.text.strings import buffers, offsets_of, range_hashes
from mixlake.text.tokenizer import Tokenizer
from mixlake.text.whitespace import collapse


def stage_rows(
    batch: Batch, source: Source, tokenizer: Tokenizer, schema: pa.Schema
) -> tuple[pa.RecordBatch, set[str]]:
    """The stage rows, and the columns that gave their keys."""
    count, clean = len(batch), source.clean
    texts, faults = _texts(batch, source)
    textless = np.zeros(count, bool)
    textless[list(faults)] = True
    gates: list[str | None] = [None] * count
    details: list[str | None] = [None] * count
    for row, fault in faults.items():
        gates[row], details[row] = fault.gate, fault.detail

    stored = pa.array(texts, pa.string())
    collapsed = collapse(stored)
    digests = [sha256(text).digest() for text in _slices(collapsed.data, collapsed.starts[:-1], collapsed.ends)]
    hashes, n_chars = np.frombuffer(b"".join(digests), "<u8")[::4].copy(), collapsed.lengths()
    scores = row_scores(source, batch.columns, count)

    def collapsed_head(chars: int) -> list[str]:
        return pc.utf8_slice_codeunits(collapsed.strings(), 0, chars).to_pylist()

    subject = Subject(source, batch, texts, collapsed_head, hashes, n_chars, scores)
    standing = ~textless
    for name, gate in GATES.items():
        for row, detail in gate.drops(subject, np.flatnonzero(standing)):
            gates[row], details[row], standing[row] = name, detail, False

    if clean.whitespace == "collapse":
        stored = collapsed.strings().cast(pa.string())
        texts = stored.to_pylist()
    kept_share = np.ones(count)
    lengths = np.fromiter(map(len, texts), np.int64, count)
    for row in np.flatnonzero(lengths > clean.max_chars).tolist() if clean.max_chars else ():
        texts[row], kept_share[row] = texts[row][: clean.max_chars], clean.max_chars / lengths[row]

    id_type = schema.field("tokens").type.value_type.to_pandas_dtype()
    rows = np.flatnonzero(standing)
    n_tokens = np.zeros(count, np.int64)
    ids, n_tokens[rows] = tokenizer.encode([texts[row] for row in rows.tolist()], id_type, clean.max_tokens)
    cut_text = bool((kept_share < 1).any())
    if clean.max_tokens:
        kept_share *= clean.max_tokens / np.maximum(n_tokens, clean.max_tokens)
        n_tokens = np.minimum(n_tokens, clean.max_tokens)
    offsets = offsets_of(n_tokens)
    split_hashes = hashes.copy()
    for row in np.flatnonzero(standing & (kept_share < 1)).tolist():
        digest = sha256(ids[offsets[row] : offsets[row + 1]].astype("<u4").data).digest()
        split_hashes[row] = int.from_bytes(digest[:8], "little")
    passed = standing & (n_tokens >= clean.min_tokens)
    for row in np.flatnonzero(standing & ~passed).tolist():
        gates[row], details[row] = "too_few_tokens", f"min_tokens = {clean.min_tokens}"

    if cut_text or not passed.all():
        shown: list[Any] = texts
        for row in np.flatnonzero(~passed).tolist():
            shown[row] = faults[row].preview if row in faults else texts[row][:PREVIEW_CHARS]
        stored = pa.array(shown, pa.string())
    data, bounds = buffers(stored)
    keys, key_columns = row_keys(source, batch.columns, count, batch.untyped)
    ordinals = np.array(batch.ordinals, np.int64)
    columns = {
        "source": pa.repeat(source.name, count),
        "ordinal": ordinals,
        "hash": pa.array(hashes, mask=textless),
        "key": keys,
        "split_hash": pa.array(split_hashes, mask=textless),
        "tokens": pa.ListArray.from_arrays(offsets.astype(np.int32), ids, mask=pa.array(~standing)),
        "n_tokens": pa.array(n_tokens.astype(np.int32), mask=~standing),
        "text": stored,
        "n_chars": pa.array(n_chars, mask=textless),
        "truncated": kept_share < 1,
        "file": batch.files,
        "row": ordinals % FILE_STRIDE,
        "score": scores,
        "meta": row_metas(source, batch.columns, count),
        "gate": gates,
        "gate_detail": details,
        "cut_chars": np.rint((1 - kept_share) * n_chars).astype(np.int64),
        "text_hash": range_hashes(data, bounds[:-1], bounds[1:]),
        "token_hash": range_hashes(ids, offsets[:-1], offsets[1:]),
    }
    return pa.RecordBatch.from_pydict(columns, schema), key_columns


def _slices(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> list[memoryview]:
    view = data.data
    return [view[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def _texts(batch: Batch, source: Source) -> tuple[list[str], dict[int, Fault]]:
    """Each row's text, which is empty for the rows that have a fault instead."""
    if source.text_sql:
        values, _ = evaluate(source.text_sql, "text_sql", batch.columns, len(batch))
    else:
        values = list(batch.columns.get(source.text) or [None] * len(batch))
    faults = dict(batch.faults)
    for row in [row for row, value in enumerate(values) if type(value) is not str or len(value) > MAX_ROW_BYTES // 4]:
        if row not in faults:
            values[row] = _text(values[row])
            if isinstance(values[row], Fault):
                faults[row] = values[row]
    for row in faults:
        values[row] = ""
    return values, faults


def _text(value: Any) -> str | Fault:
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            return Fault("unreadable", "not UTF-8", value[:PREVIEW_CHARS].decode(errors="replace"))
    if not isinstance(value, str):
        return Fault("no_text", "missing or null" if value is None else f"{type(value).__name__}, not a string")
    size = len(value) if value.isascii() or len(value) > MAX_ROW_BYTES else len(value.encode())
    return too_large(value[:PREVIEW_CHARS]) if size > MAX_ROW_BYTES else value
