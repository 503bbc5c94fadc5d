"""Turn a batch of rows into stage rows: read, extract, edit, hash, gate, tokenise."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mixlake.catalog.model import FILE_STRIDE
from mixlake.catalog.schemas import CHAT_COLUMNS
from mixlake.inputs.rows import PREVIEW_CHARS
from mixlake.recipe.model import Source
from mixlake.stage.batch import Batch
from mixlake.stage.chats.encode import encode_chats
from mixlake.stage.chats.tokens import ChatTokenizer
from mixlake.stage.columns import row_ids, row_keys, row_urls
from mixlake.stage.documents import Documents
from mixlake.stage.edit import collapse_messages, edit
from mixlake.stage.encode import encode
from mixlake.stage.extract import extract
from mixlake.stage.gates import apply_gates
from mixlake.stage.tools import Tools
from mixlake.text.signatures import signatures_from
from mixlake.text.strings import buffers, range_hashes
from mixlake.text.tokenizer import Tokenizer
from mixlake.text.words import Words


class StageRows(NamedTuple):
    rows: pa.RecordBatch
    key_columns: set[str]  # the input's columns that gave their keys
    words: Words | None  # if they are at hand. For a row that passed the gates, they are those of its stored text


def extra_columns_of(source: Source) -> tuple[str, ...]:
    """Those of `schemas.EXTRA_COLUMNS` that the source stores."""
    clean, is_split = source.clean, source.clean.long == "split" and not source.messages
    return (
        *("token_hash", "url", "id", "signature"),
        *(("edits", "edited_chars", "unedited_hash") if clean.edit else ()),
        *(("piece_tokens", "piece_chars", "piece_hashes") if is_split else ("cut_signature",)),
        *(CHAT_COLUMNS if source.messages else ()),
    )


def stage_rows(
    batch: Batch, source: Source, tools: Tools, tokenizer: Tokenizer | ChatTokenizer, schema: pa.Schema
) -> StageRows:
    """A row of the stage, with `schema`, for each row of the batch. Rows that a gate drops are among them."""
    documents = Documents(batch, source, tools)
    extract(documents)
    edit(documents)
    collapse_messages(documents)
    _hash(documents)
    apply_gates(documents)
    id_type = schema.field("tokens").type.value_type.to_pandas_dtype()
    if source.messages or isinstance(tokenizer, ChatTokenizer):
        encode_chats(documents, tokenizer, id_type)
    else:
        encode(documents, tokenizer, id_type)
    _store_text(documents)

    keys, key_columns = row_keys(source, batch.columns, len(batch), batch.untyped)
    ordinals = np.array(batch.ordinals, np.int64)
    columns = {
        "source": pa.repeat(source.name, len(batch)),
        "ordinal": ordinals,
        "file": batch.files,
        "row": ordinals % FILE_STRIDE,
        "key": keys,
        "url": row_urls(source, batch.columns, keys),
        "id": row_ids(batch.columns, len(batch)),
        "score": documents.scores,
        "gate": documents.gates,
        "gate_detail": documents.details,
    }
    return StageRows(pa.RecordBatch.from_pydict(columns | documents.columns, schema), key_columns, documents.words)


def _hash(documents: Documents) -> None:
    textless = documents.textless()
    documents.columns["hash"] = pa.array(documents.hashes, mask=textless)
    documents.columns["n_chars"] = pa.array(documents.n_chars, mask=textless)
    documents.columns["signature"] = signatures_from(documents.find_words())


def _store_text(documents: Documents) -> None:
    """A dropped row keeps only a preview."""
    if documents.passing.all():
        stored = documents.array
    else:
        shown: list[str | None] = list(documents.texts)
        for row in np.flatnonzero(~documents.passing).tolist():
            bad_row = documents.bad_rows.get(row)
            shown[row] = bad_row.preview if bad_row else documents.texts[row][:PREVIEW_CHARS]
        stored = pa.array(shown, pa.string())
    data, bounds = buffers(stored)
    hashes = range_hashes(data, bounds[:-1], bounds[1:])
    if documents.source.loss_on != "all":
        # One text with two loss masks is two different things to train on.
        edges = documents.columns["loss_tokens"]
        offsets = edges.offsets.to_numpy()
        hashes ^= range_hashes(edges.values.to_numpy(), offsets[:-1], offsets[1:])
    documents.columns |= {"text": stored, "text_hash": hashes}
