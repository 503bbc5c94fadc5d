"""`parquet`, `hf` and `nanochat`: a row for each document, in plan order."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mixlake.errors import first_line
from mixlake.export.formats.base import Documents, Format, ShardContents, ShardFault, ShardFiles, numbered
from mixlake.text.strings import offsets_of

NANOCHAT_GROUPS = 64  # its rank r reads a file's row groups r, r + ranks…, and loops for ever if it finds none
NANOCHAT_CROP = 2048  # what a row has room for after its BOS
AXOLOTL_CROP, TRL_CROP = 512, 1024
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

    @property
    def _made(self) -> list[str]:
        return [*filter(None, [self.ids]), *(("attention_mask", "labels") if self.with_labels else ())]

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
                values = np.ones_like(batch.ids, np.int8) if name == "attention_mask" else batch.ids
                columns[name] = pa.LargeListArray.from_arrays(offsets_of(batch.lengths), values)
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
                        if self.with_labels and not _has_loss_everywhere(batch):
                            yield ShardFault("has labels or an attention_mask that do not follow from its input_ids")
                            return
                        rows = batch.select([*self.columns, *more]) if self.columns or more else None
                        if self.ids:
                            yield Documents(ids.to_numpy(), batch[self.ids].value_lengths().to_numpy(), rows)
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
            offsets="none: one row for each document",
            with_ids=self.ids is not None,
            columns=self.columns,
            made_columns=tuple(self._made),
            **settings,
        )


def _has_loss_everywhere(batch: pa.RecordBatch) -> bool:
    ids, mask = batch["input_ids"], batch["attention_mask"]
    return bool(
        batch["labels"].equals(ids)
        and mask.value_lengths().equals(ids.value_lengths())
        and pc.all(pc.equal(mask.flatten(), 1), skip_nulls=False, min_count=0).as_py()
    )


def _in_folders(split: str, number: str) -> list[str]:
    return [f"{split}/shard-{number}.parquet"]


PARQUET = _Layout(tuple(_TYPES), "tokens").format("parquet", _in_folders, is_table=True)
# PyTorch has few operations on unsigned integers. Earlier releases wrote the ids alone, and `verify` reads those too.
HF, HF_OF_IDS_ALONE = (
    _Layout((), "input_ids", with_labels=with_labels).format(
        "hf", _in_folders, dtype=lambda _: "int32", eos="after", is_table=True, crops=(AXOLOTL_CROP, TRL_CROP)
    )
    for with_labels in (True, False)
)
# nanochat validates on the file that sorts last, and "val" sorts after "train".
NANOCHAT = _Layout(("text",), None, _even_groups).format(
    "nanochat",
    lambda split, number: [f"{numbered(split, number)}.parquet"],
    sharded=("train",),
    reads_all="*.parquet",
    crops=(NANOCHAT_CROP,),
)
