"""`parquet`, `hf` and `nanochat`: a row for each document, in plan order, unless `hf` is packed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mixlake.errors import first_line
from mixlake.export.formats.base import Documents, Encoding, Format, ShardContents, ShardFault, ShardFiles, numbered
from mixlake.export.packing import packed
from mixlake.text.strings import offsets_of

NANOCHAT_GROUPS = 64  # its rank r reads a file's row groups r, r + ranks…, and loops for ever if it finds none
NANOCHAT_CROP = 2048  # what a row has room for after its BOS
AXOLOTL_CROP, TRL_CROP = 512, 1024
NO_LOSS = -100  # the label that PyTorch's loss ignores
_GROUP_ROWS = 1024
_GROUP_TOKENS = 4_000_000
_TYPES = {"text": pa.string(), "source": pa.string(), "ordinal": pa.int64()}

# The rows of a file's next row group, from the number of those before it and the lengths of the documents at hand.
GroupSize = Callable[[ShardFiles, int, np.ndarray], int]


def _full_groups(target: ShardFiles, done: int, lengths: np.ndarray) -> int:
    return min(_GROUP_ROWS, int(np.searchsorted(np.cumsum(lengths[:_GROUP_ROWS]), _GROUP_TOKENS)) + 1)


def _even_groups(target: ShardFiles, done: int, lengths: np.ndarray) -> int:
    """A multiple of 64 groups of one size, so that every rank reaches the end of the file at about the same step."""
    fewest = max(-(-target.documents // _GROUP_ROWS), -(-target.tokens // _GROUP_TOKENS))
    groups = min(target.documents, NANOCHAT_GROUPS * -(-fewest // NANOCHAT_GROUPS))
    return target.documents // groups + (done < target.documents % groups)


@dataclass(frozen=True)
class _Layout:
    columns: tuple[str, ...]
    ids: str | None  # the name of the column that holds them
    group_size: GroupSize = _full_groups
    with_labels: bool = False  # whether `attention_mask` and `labels` follow the ids
    is_packed: bool = False  # whether a row holds several documents, and `seq_lengths` follows those

    @property
    def _made(self) -> list[str]:
        labels = ["attention_mask", "labels"] * self.with_labels
        return [*filter(None, [self.ids]), *labels, *["seq_lengths"] * self.is_packed]

    def _own_fields(self, target: ShardFiles) -> list[pa.Field]:
        ids = pa.list_(pa.from_numpy_dtype(np.dtype(target.encoding.dtype)))
        return [
            *(pa.field(name, _TYPES[name]) for name in self.columns),
            *(pa.field(name, pa.list_(pa.int8()) if name == "attention_mask" else ids) for name in self._made),
        ]

    def _row_groups(self, target: ShardFiles, batches: Iterable[Documents]) -> Iterator[pa.Table]:
        """Groups that depend on the documents alone: how they arrive in batches depends on the memory at hand."""
        held, lengths, done = None, np.empty(0, np.int64), 0
        for batch in batches:
            assert batch.lengths is not None
            columns = {} if batch.rows is None else dict(zip(batch.rows.column_names, batch.rows.columns, strict=True))
            for name in self._made:
                if name != "seq_lengths":
                    columns[name] = pa.LargeListArray.from_arrays(offsets_of(batch.lengths), _values_of(name, batch))
            more = [batch.rows.field(name) for name in target.encoding.more_columns]
            schema = pa.schema([*self._own_fields(target), *more])
            rows = pa.table({name: columns[name] for name in schema.names}).cast(schema)
            held = rows if held is None else pa.concat_tables([held, rows])
            lengths = np.concatenate([lengths, batch.lengths])
            while len(held) and (size := self.group_size(target, done, lengths)) <= len(held):
                yield held.slice(0, size).combine_chunks()
                held, lengths, done = held.slice(size), lengths[size:], done + 1
        if held is not None and len(held):
            yield held.combine_chunks()

    def write(self, target: ShardFiles, batches: Iterable[Documents]) -> None:
        if most := target.encoding.pack:
            batches = packed(batches, most, target.seed, target.paths[0].parent)
        groups = self._row_groups(target, batches)
        first = next(groups)
        options = {"compression": "zstd", "use_dictionary": ["source"], "write_statistics": ["source", "ordinal"]}
        with pq.ParquetWriter(target.paths[0], first.schema, **options) as writer:
            for group in chain([first], groups):
                writer.write_table(group)

    def read(self, target: ShardFiles) -> ShardContents:
        own, more = pa.schema(self._own_fields(target)), list(target.encoding.more_columns)
        try:
            with pq.ParquetFile(target.paths[0], pre_buffer=False) as file:
                schema = file.schema_arrow
                if schema.names != own.names + more or not pa.schema(list(schema)[: len(own)]).equals(own):
                    yield ShardFault(f"does not have the columns {', '.join(own.names + more)}")
                    return
                if self.group_size is _even_groups and file.num_row_groups < min(NANOCHAT_GROUPS, target.documents):
                    yield ShardFault(f"has too few row groups for nanochat's ranks: {file.num_row_groups}")
                for group in range(file.num_row_groups):
                    for batch in file.read_row_group(group).to_batches():
                        batch.validate(full=True)
                        ids = batch[self.ids].flatten() if self.ids else pa.nulls(0)
                        if ids.null_count or any(batch[name].null_count for name in own.names):
                            yield ShardFault("holds a null")
                            return
                        if self.with_labels and not _has_sound_labels(batch, target.encoding):
                            yield ShardFault("has labels or an attention_mask that do not follow from its input_ids")
                            return
                        if self.is_packed and not _has_sound_rows(batch, target.encoding.pack or 0):
                            yield ShardFault("has a row that is too long, or is not as long as its seq_lengths")
                            return
                        others = [*self.columns, *more, *["seq_lengths"] * self.is_packed]
                        rows, mask = batch.select(others) if others else None, None
                        if target.encoding.has_masks and self.with_labels:
                            mask = (batch["labels"].flatten().to_numpy() != NO_LOSS).view(np.uint8)
                        if self.ids:
                            yield Documents(ids.to_numpy(), batch[self.ids].value_lengths().to_numpy(), rows, mask)
                        else:
                            yield Documents(None, None, rows)
        except (pa.ArrowException, OSError, ValueError) as error:
            yield ShardFault(f"cannot be read as Parquet: {first_line(error)}")

    def format(self, name: str, names: Callable[[str, str], list[str]], **settings: Any) -> Format:
        return Format(
            name,
            names,
            self.write,
            self.read,
            header=f"columns {', '.join([*self.columns, *self._made])}",
            offsets="in seq_lengths" if self.is_packed else "none: one row for each document",
            with_ids=self.ids is not None,
            columns=self.columns,
            made_columns=tuple(self._made),
            **settings,
        )


def _values_of(column: str, batch: Documents) -> np.ndarray:
    assert batch.ids is not None
    if column == "attention_mask":
        return np.ones_like(batch.ids, np.int8)
    return np.where(batch.mask, batch.ids, NO_LOSS) if column == "labels" and batch.mask is not None else batch.ids


def _has_sound_rows(batch: pa.RecordBatch, most: int) -> bool:
    lengths, sizes = batch["input_ids"].value_lengths().to_numpy(), batch["seq_lengths"]
    totals = offsets_of(sizes.flatten().fill_null(0).to_numpy())[offsets_of(sizes.value_lengths().to_numpy())]
    return not sizes.flatten().null_count and lengths.max(initial=0) <= most and (np.diff(totals) == lengths).all()


def _has_sound_labels(batch: pa.RecordBatch, encoding: Encoding) -> bool:
    ids, mask, labels = batch["input_ids"], batch["attention_mask"], batch["labels"]
    if not labels.value_lengths().equals(ids.value_lengths()):
        return False
    found = labels.flatten()
    return bool(
        (pc.if_else(pc.equal(found, NO_LOSS), ids.flatten(), found) if encoding.has_masks else found).equals(
            ids.flatten()
        )
        and mask.value_lengths().equals(ids.value_lengths())
        and pc.all(pc.equal(mask.flatten(), 1), skip_nulls=False, min_count=0).as_py()
    )


def _in_folders(split: str, number: str) -> list[str]:
    return [f"{split}/shard-{number}.parquet"]


PARQUET = _Layout(tuple(_TYPES), "tokens").format("parquet", _in_folders, is_table=True)
# PyTorch has few operations on unsigned integers. Earlier releases wrote the ids alone, and `verify` reads those too.
HF, HF_PACKED, HF_OF_IDS_ALONE = (
    _Layout((), "input_ids", with_labels=with_labels, is_packed=is_packed).format(
        "hf",
        _in_folders,
        dtype=lambda _: "int32",
        eos="after",
        masks="within",
        is_table=True,
        crops=(AXOLOTL_CROP, TRL_CROP),
    )
    for with_labels, is_packed in ((True, False), (True, True), (False, False))
)
# nanochat validates on the file that sorts last, and "val" sorts after "train".
NANOCHAT = _Layout(("text",), None, _even_groups).format(
    "nanochat",
    lambda split, number: [f"{numbered(split, number)}.parquet"],
    sharded=("train",),
    reads_all="*.parquet",
    crops=(NANOCHAT_CROP,),
)
