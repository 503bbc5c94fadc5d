"""Turn a batch of rows into stage rows: read, extract, edit, hash, gate, tokenise."""

import numpy as np
import pyarrow as pa

from mixlake.catalog.model import FILE_STRIDE
from mixlake.inputs.rows import PREVIEW_CHARS
from mixlake.recipe.clean import Clean
from mixlake.recipe.model import Source
from mixlake.stage.batch import Batch
from mixlake.stage.columns import row_ids, row_keys, row_urls
from mixlake.stage.documents import Documents
from mixlake.stage.edit import edit
from mixlake.stage.encode import encode
from mixlake.stage.extract import extract
from mixlake.stage.gates import apply_gates
from mixlake.stage.tools import Tools
from mixlake.text.signatures import signatures_of
from mixlake.text.strings import buffers, range_hashes
from mixlake.text.tokenizer import Tokenizer

StageRows = tuple[pa.RecordBatch, set[str]]  # with the input's columns that gave their keys


def extra_columns_of(clean: Clean) -> tuple[str, ...]:
    """Those of `schemas.EXTRA_COLUMNS` that a source with these settings stores."""
    return (
        *("token_hash", "url", "id", "signature"),
        *(("edits", "edited_chars", "unedited_hash") if clean.edit else ()),
        *(("piece_tokens", "piece_chars", "piece_hashes") if clean.long == "split" else ("cut_signature",)),
    )


def stage_rows(batch: Batch, source: Source, tools: Tools, tokenizer: Tokenizer, schema: pa.Schema) -> StageRows:
    """A row of the stage, with `schema`, for each row of the batch. Rows that a gate drops are among them."""
    documents = Documents(batch, source, tools)
    extract(documents)
    edit(documents)
    _hash(documents)
    apply_gates(documents)
    encode(documents, tokenizer, schema.field("tokens").type.value_type.to_pandas_dtype())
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
    return pa.RecordBatch.from_pydict(columns | documents.columns, schema), key_columns


def _hash(documents: Documents) -> None:
    textless = documents.textless()
    documents.columns["hash"] = pa.array(documents.hashes, mask=textless)
    documents.columns["n_chars"] = pa.array(documents.n_chars, mask=textless)
    documents.columns["signature"] = signatures_of(documents.array)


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
    documents.columns |= {"text": stored, "text_hash": range_hashes(data, bounds[:-1], bounds[1:])}
