"""Read a stage file as the documents that an export holds: piece by piece, with its columns and its tokenizer.

Tokens travel as one binary value for each document, because Arrow moves those with one copy each,
and a list's elements one by one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mixlake.catalog.model import Part
from mixlake.catalog.parts import read_part
from mixlake.catalog.snapshots import Tables
from mixlake.export.formats.base import Documents, Encoding
from mixlake.messages.progress import Progress
from mixlake.storage.files import atomic
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.strings import buffers, from_buffers, offsets_of, owners
from mixlake.text.tokenizer import load_tokenizer
from mixlake.workers.database import Connection, literal_path, run
from mixlake.workers.executors import Workers

_OF_A_PIECE = ("source", "ordinal", "piece", "text")  # any other column is a whole row's, and comes from `kept`
MASK, ENDED = "the mask", "has ended"  # the spaces keep these columns apart from every attribute's name
_TOKENISED_BYTES = 1 << 20  # of text at a time, since the tokenizer's own results are many times their text


@dataclass(frozen=True)
class ExportInput:
    """Where an export's documents come from."""

    lake: LakeFiles
    encoding: Encoding
    columns: tuple[str, ...]  # all that go with the tokens
    work: Path  # a folder for this export's copies of what the stage files lack, named after its identity
    tokenizer: tuple[Path, str] | None = None  # the file and the sha256 of one that replaces the lake's

    @property
    def kept_columns(self) -> list[str]:
        return [name for name in self.columns if name not in _OF_A_PIECE]

    @property
    def of_tokens(self) -> list[str]:
        """The columns from which `separated` makes a shard's ids."""
        return ["tokens", *[MASK] * self.encoding.has_masks, *[ENDED] * (self.encoding.chat_eos is not None)]

    @property
    def needs_copies(self) -> bool:
        return bool(self.tokenizer or self.kept_columns)

    def planned_rows(self, part: Part) -> Path:
        return self.work / f"{part.id}.rows"

    def tokenised(self, part: Part) -> Path:
        return self.work / f"{part.id}.parquet"


def prepare_documents(
    db: Connection, tables: Tables, origin: ExportInput, workers: Workers, progress: Progress
) -> None:
    """Make what `documents_of` needs beside the stage, and give the view `stream` the new tokenizer's lengths."""
    if not origin.needs_copies:
        return
    origin.work.mkdir(parents=True, exist_ok=True)
    columns = "".join(f', "{name}"' for name in origin.kept_columns)
    db.execute(f"""
        CREATE TABLE planned_row AS
        SELECT source, ordinal{columns} FROM kept SEMI JOIN planned_stream USING (source, ordinal)
        ORDER BY source, ordinal""")
    used = []
    for source, start, part in tables.stage_files():
        query = "FROM planned_row WHERE source = ? AND ordinal > ? AND ordinal <= ? ORDER BY ordinal"
        rows: pa.Table = db.sql(query, params=[source, start, part.end]).to_arrow_table()
        if len(rows):
            with pa.OSFile(str(origin.planned_rows(part)), "wb") as file, pa.ipc.new_file(file, rows.schema) as writer:
                writer.write_table(rows)
            used.append((source, part))
    db.execute("DROP TABLE planned_row")
    if origin.tokenizer:
        special = {source.name: source.clean.special_tokens for source in tables.recipe.sources}
        waiting = [(part, special[source]) for source, part in used if not origin.tokenised(part).exists()]
        origin.lake.require_intact(*(part for part, _ in waiting))
        size = sum(part.text_bytes for part, _ in waiting)
        with workers.sharing(origin.work), progress.step("tokenise again", size, "B") as meter:
            for (part, _), _ in workers.each(partial(_retokenise, origin), waiting, python_bytes=size):
                meter.advance(part.text_bytes)
        workers.rest()
        run(db, "export/retokenised", files=[literal_path(origin.tokenised(part)) for _, part in used])


def documents_of(origin: ExportInput, part: Part) -> Iterator[pa.RecordBatch]:
    """At least the part's planned documents, in order: `ordinal`, `piece`, and the origin's two lists of columns."""
    if origin.needs_copies and not origin.planned_rows(part).exists():
        return
    if not origin.tokenizer:
        yield from _staged(origin, part, [*origin.columns, *origin.of_tokens])
        return
    with pq.ParquetFile(origin.tokenised(part), page_checksum_verification=True) as file:
        names = list(dict.fromkeys(["ordinal", "piece", *origin.columns, "tokens"]))
        for group in range(file.num_row_groups):
            yield from file.read_row_group(group, names, use_threads=False).select(names).to_batches()


def separated(documents: pa.RecordBatch, origin: ExportInput) -> Documents:
    """Some of `documents_of`, with their separators. A separator has loss if its document's first token has."""
    tokens, encoding = documents["tokens"], origin.encoding
    ended = None if encoding.chat_eos is None else documents[ENDED].to_numpy(zero_copy_only=False)
    mask = documents[MASK] if encoding.has_masks else None
    if encoding.before or encoding.after:
        before, after, nothing = (
            pa.scalar(np.array(ids, encoding.stored).tobytes(), tokens.type)
            for ids in (encoding.before, encoding.after, ())
        )
        after = after if ended is None else pc.if_else(ended, nothing, after)
        tokens = pc.binary_join_element_wise(before, tokens, after, nothing)
        if mask is not None:
            own = pc.binary_slice(pc.binary_join_element_wise(mask, pa.scalar(b"\1", mask.type), nothing), 0, 1)
            last = pc.binary_repeat(own, len(encoding.after) * (1 if ended is None else (~ended).astype(np.int64)))
            mask = pc.binary_join_element_wise(pc.binary_repeat(own, len(encoding.before)), mask, last, nothing)
    data, offsets = buffers(tokens)
    rows = pa.table(documents.select(origin.columns)) if origin.columns else None
    lengths = np.diff(offsets) // encoding.stored.itemsize
    return Documents(data.view(encoding.stored), lengths, rows, None if mask is None else buffers(mask)[0], ended)


def _staged(origin: ExportInput, part: Part, wanted: list[str]) -> Iterator[pa.RecordBatch]:
    names = [name for name in ("ordinal", "source", "text", "tokens") if name in ("ordinal", *wanted)]
    lists = ["piece_tokens", "piece_chars", "gate"] if "piece_tokens" in part.extra_columns else []
    has_chats = "loss_tokens" in part.extra_columns and (MASK in wanted or ENDED in wanted)
    planned = None
    if origin.needs_copies:
        with pa.OSFile(str(origin.planned_rows(part))) as file:
            planned = pa.ipc.open_file(file).read_all()
    for rows in read_part(origin.lake, part, names + lists + ["loss_tokens", "last_id"] * has_chats):
        if planned is not None:
            rows = rows.filter(np.isin(rows["ordinal"].to_numpy(), planned["ordinal"].to_numpy()))
        elif lists and rows["gate"].null_count < len(rows):  # a gated row has only the start of its text
            rows = rows.filter(rows["gate"].is_null())
        if not len(rows):
            continue
        columns = _pieces(rows, origin.encoding.stored)
        if MASK in wanted:
            bounds = buffers(columns["tokens"])[1] // origin.encoding.stored.itemsize
            columns[MASK] = _masks(bounds, rows["loss_tokens"] if has_chats else None)
        if ENDED in wanted:
            last_ids = rows["last_id"] if has_chats else pa.nulls(len(columns["piece"]), pa.int32())
            columns[ENDED] = pc.equal(last_ids, origin.encoding.chat_eos).fill_null(False)
        if planned is not None:
            own = planned.take(np.searchsorted(planned["ordinal"].to_numpy(), columns["ordinal"].to_numpy()))
            columns |= {name: own[name].combine_chunks() for name in origin.kept_columns}
        yield pa.record_batch({name: columns[name] for name in ("ordinal", "piece", *wanted)})


def _masks(bounds: np.ndarray, spans: pa.Array | None) -> pa.Array:
    """A byte for each token of the documents between `bounds`. Without `spans`, all have loss."""
    edges = np.array([0, bounds[-1]])
    if spans is not None:
        edges = spans.flatten().to_numpy() + np.repeat(bounds[:-1], spans.value_lengths().fill_null(0).to_numpy())
    stretches = np.diff(edges, prepend=0, append=bounds[-1])
    mask = np.repeat((np.arange(len(stretches)) % 2).astype(np.uint8), stretches)
    return from_buffers(mask, bounds, pa.large_binary())


def _pieces(rows: pa.RecordBatch, dtype: np.dtype) -> dict[str, pa.Array]:
    """The rows' columns, with a value for each piece."""
    names = rows.schema.names
    is_split = "piece_tokens" in names and rows["piece_tokens"].null_count < len(rows)
    counts = rows["piece_tokens"].value_lengths().fill_null(1).to_numpy() if is_split else np.ones(len(rows), np.int64)
    firsts = offsets_of(counts)
    row = owners(firsts)
    columns = {
        name: rows[name].take(row) if is_split else rows[name] for name in ("ordinal", "source") if name in names
    }
    columns["piece"] = pa.array((np.arange(len(row)) - firsts[row]).astype(np.int32))
    split_rows = np.flatnonzero(counts > 1).tolist()
    if "tokens" in names:
        ids = rows["tokens"].values.to_numpy().astype(dtype, copy=False)
        bounds = rows["tokens"].offsets.to_numpy().astype(np.int64)
        boundaries = [bounds[at] + np.cumsum(rows["piece_tokens"][at].values.to_numpy()[:-1]) for at in split_rows]
        offsets = np.sort(np.concatenate([bounds, *boundaries])) if boundaries else bounds
        columns["tokens"] = from_buffers(ids.view(np.uint8), offsets * dtype.itemsize, pa.large_binary())
    if "text" in names:
        data, bounds = buffers(rows["text"])
        ends = [end for at in split_rows for end in _ends(data, bounds[at], rows["piece_chars"][at].as_py()[:-1])]
        columns["text"] = from_buffers(data, np.sort(np.append(bounds, np.array(ends, np.int64))))
    return columns


def _ends(data: np.ndarray, start: int, piece_chars: list[int]) -> Iterator[int]:
    """The byte at which each of a text's pieces ends. Another character must follow the last."""
    for chars in piece_chars:
        is_first_byte = data[start : start + 4 * chars + 1] & 0xC0 != 0x80  # of a character in UTF-8
        yield (start := start + np.flatnonzero(is_first_byte)[chars])


def _retokenise(origin: ExportInput, task: tuple[Part, bool]) -> None:
    """Write the part's planned documents, with the ids that the origin's tokenizer gives their text."""
    assert origin.tokenizer
    (part, special_tokens), dtype = task, origin.encoding.stored
    tokenizer = load_tokenizer(*origin.tokenizer, special_tokens=special_tokens)

    def tokenised() -> Iterator[pa.RecordBatch]:
        for rows in _staged(origin, part, ["source", "text", *origin.columns]):
            slots = np.cumsum(pc.binary_length(rows["text"]).to_numpy()) // _TOKENISED_BYTES
            for some in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(slots)) + 1):
                batch = rows.slice(some[0], len(some))
                ids, lengths = tokenizer.encode(batch["text"].to_pylist(), dtype.type)
                tokens = from_buffers(ids.view(np.uint8), offsets_of(lengths) * dtype.itemsize, pa.large_binary())
                batch = batch if "text" in origin.columns else batch.drop_columns("text")
                yield batch.append_column("tokens", tokens).append_column("new length", pa.array(lengths))

    batches = tokenised()
    if (first := next(batches, None)) is None:
        raise origin.lake.damaged(part)
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with atomic(origin.tokenised(part)) as draft, pq.ParquetWriter(draft, first.schema, **options) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)
