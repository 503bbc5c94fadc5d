"""Read `bin` and `bin32` shards in a training loop. Importing this needs only numpy."""

import operator
import os
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from types import EllipsisType
from typing import Any

import numpy as np

from mixlake.errors import DamageError, UsageError, suggestion
from mixlake.export.formats.base import Encoding, ShardFiles
from mixlake.export.formats.bin import HEADER_BYTES, header_problem, ids_start
from mixlake.export.formats.masks import ENDS, MASK
from mixlake.messages.progress import Progress
from mixlake.storage.folders import refuse_remote_export
from mixlake.storage.manifests import load_manifest

_OPEN_SHARDS = 64  # each map holds a file descriptor
_AHEAD_TOKENS = 1 << 17  # EOS is inserted in stretches of about this size, which stay in the processor's cache


@dataclass(frozen=True)
class _Pass:
    """One rank's way through a split, from the token `at` on."""

    batch_size: int
    seq_len: int
    at: int
    rank: int
    world_size: int
    eos: int | None
    mask: bool
    starts: list[int]  # of each shard in the stream, and then its end

    @property
    def step(self) -> int:
        return self.batch_size * self.seq_len * self.world_size


class ShardReader:
    """One split of an export, memory-mapped: a sequence of documents, and a stream of batches.

    `split` is "train", "val", or "val/VALUE" for a part that `--val-by` made. `splits` lists them all.
    `phases` has the cursor at which each phase of the train split starts.
    `has_masks` tells whether some tokens have no loss, as in chats.
    It can be pickled, and each process maps the shards for itself, so it serves as a PyTorch dataset.
    """

    def __init__(self, dir: str | os.PathLike[str], split: str = "train") -> None:
        refuse_remote_export(dir, "ShardReader")
        self._folder = Path(dir).absolute()
        manifest = load_manifest(self._folder)
        if manifest.get("format") not in ("bin", "bin32"):
            raise UsageError(f"{dir} is in the format {manifest.get('format')}", "export with --format bin or bin32")
        try:
            tokenizer = manifest["tokenizer"]
            self.eos_id: int | None = tokenizer["eos_id"]
            self.vocab_size: int = tokenizer["vocab_size"]
            dtype = "uint16" if manifest["format"] == "bin" else "uint32"
            self._encoding = Encoding(tokenizer["id"], self.vocab_size, dtype)
            self.has_masks = bool(manifest.get("layout", {}).get("masks"))
            entries = {"train": manifest["shards"], "val": manifest["val_shards"]}
            entries |= {f"val/{part['value']}": [part] for part in manifest.get("val_parts", ())}
            self.splits = list(entries)
            if split not in entries:
                raise UsageError(
                    f"split must be one that {dir} has, not {split!r}",
                    suggestion(str(split), entries),
                    "" if "val_parts" in manifest else "`mixlake export --val-by EXPR` writes parts of validation",
                )
            phases = manifest.get("phases", ()) if split == "train" else ()
            self.phases = {str(phase["name"]): (int(phase["first_shard"]), 0) for phase in phases}
            self._shards: list[dict[str, Any]] = [
                {"file": os.fspath(shard["file"])}
                | {key: int(shard[key]) for key in ("docs", "tokens", "bytes")}
                | {"ended": int(shard.get("ended", 0))}
                for shard in entries[split]
            ]
        except (KeyError, TypeError, ValueError):
            raise DamageError(f"the manifest in {dir} is damaged", f"run `mixlake verify {dir}`") from None
        self._first_documents = [0, *accumulate(shard["docs"] for shard in self._shards)]
        self._maps: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._masks: dict[int, np.ndarray] = {}
        for shard in self._shards:  # a missing shard should stop a run at its start, not days into it
            self._check_size(shard)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_maps": {}, "_masks": {}}

    def __len__(self) -> int:
        return self._first_documents[-1]

    def __getitem__(self, index: int) -> np.ndarray:
        """A document's ids: a read-only view of its shard."""
        shard, at = self._place(index)
        offsets, ids = self._mapped(shard)
        return ids[offsets[at] : offsets[at + 1]]

    def mask(self, index: int) -> np.ndarray:
        """For each of a document's ids, 1 if it has loss and else 0."""
        shard, at = self._place(index)
        offsets, _ = self._mapped(shard)
        return self._mask_of(shard)[offsets[at] : offsets[at + 1]]

    def _place(self, index: int) -> tuple[int, int]:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no document {index} among {len(self):,}")
        index = operator.index(index) % len(self)
        shard = bisect_right(self._first_documents, index) - 1
        return shard, index - self._first_documents[shard]

    def batches(
        self,
        batch_size: int,
        seq_len: int,
        cursor: tuple[int, int] | None = None,
        rank: int = 0,
        world_size: int = 1,
        eos: int | EllipsisType | None = ...,
        mask: bool | None = None,
    ) -> Iterator[Any]:
        """Yield an int64 array of shape `(batch_size, seq_len + 1)`, and the cursor that resumes after it.

        Each row starts `seq_len` after the last. Rank `rank` takes its block of each global batch, and
        a short last batch is dropped. The id `eos` is put after every document: by default `eos_id`, and with
        None no id at all. A chat that ends in `eos_id` gets no second one.

        With `mask=True` it yields `(array, mask, cursor)`, where `mask` is true for each id of the array that has
        loss. An export that `has_masks` needs `mask`, if only as False.
        """
        ahead = _AHEAD_TOKENS if world_size == 1 else 0  # what follows a rank's block is another rank's
        return self._batches(self._pass(batch_size, seq_len, cursor, rank, world_size, eos, mask), ahead)

    def loader(
        self,
        batch_size: int,
        seq_len: int,
        cursor: tuple[int, int] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        eos: int | EllipsisType | None = ...,
        mask: bool | None = None,
        **options: Any,
    ) -> Any:
        """`batches` as a PyTorch `DataLoader` of `(tensor, cursor)`, which takes `options` such as `num_workers`.

        `rank` and `world_size` default to those of `torch.distributed`, or of `torchrun` before that has started.
        With `mask=True` a batch is `(tensor, mask, cursor)`. The batches and cursors do not depend on the workers.
        """
        torch = import_module("torch")
        if (rank is None) != (world_size is None):
            raise UsageError("rank and world_size go together", "give both, or neither")
        if unordered := sorted(options.keys() & {"shuffle", "sampler", "batch_sampler", "in_order"}):
            raise UsageError(f"the loader keeps the plan's order, so it takes no {unordered[0]}", "leave it out")
        if rank is None or world_size is None:
            if torch.distributed.is_available() and torch.distributed.is_initialized():
                rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
            elif "WORLD_SIZE" in os.environ and "RANK" not in os.environ:
                raise UsageError("WORLD_SIZE is set and RANK is not", "start torch.distributed, or give both here")
            else:
                rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        steps = _Steps(self, self._pass(batch_size, seq_len, cursor, rank, world_size, eos, mask))
        return torch.utils.data.DataLoader(steps, batch_size=None, collate_fn=_with_tensor, **options)

    def _pass(
        self,
        batch_size: int,
        seq_len: int,
        cursor: tuple[int, int] | None,
        rank: int,
        world_size: int,
        eos: int | EllipsisType | None,
        mask: bool | None,
    ) -> _Pass:
        if mask is None and self.has_masks:
            raise UsageError(
                "this export has loss masks, without which a model would learn its prompts too",
                "ask for them with mask=True, or train on every token with mask=False",
            )
        if eos is ...:
            if self.eos_id is None:
                raise UsageError(
                    "this export names no EOS token, so its documents would run together",
                    "export with --eos TOKEN, give an id as eos, or do without with eos=None",
                )
            eos = self.eos_id
        if batch_size < 1 or seq_len < 1 or not 0 <= rank < world_size:
            raise UsageError("batch_size and seq_len must be 1 or more, and rank from 0 to world_size - 1")
        if isinstance(eos, bool) or (eos is not None and eos < 0):
            raise UsageError(f"eos must be a token's id, such as reader.eos_id, not {eos}")
        # Plain integers: a cursor may come back from a checkpoint as a list, an array or a tensor.
        batch_size, seq_len, rank, world_size = map(operator.index, (batch_size, seq_len, rank, world_size))
        eos = None if eos is None else operator.index(eos)
        added = (0 if eos is None else each["docs"] - each["ended"] * (eos == self.eos_id) for each in self._shards)
        starts = [0, *accumulate(each["tokens"] + count for each, count in zip(self._shards, added, strict=True))]
        shard, offset = map(operator.index, cursor) if cursor is not None else (0, 0)
        if not (0 <= shard < len(starts) and 0 <= offset <= starts[min(shard + 1, len(starts) - 1)] - starts[shard]):
            raise UsageError(f"the cursor {cursor} is outside this split", "resume with the same export and eos")
        if starts[-1] <= (step := batch_size * seq_len * world_size):
            Progress().warn(f"there is no batch: one takes {step + 1:,} tokens, and this split has {starts[-1]:,}")
        return _Pass(batch_size, seq_len, starts[shard] + offset, rank, world_size, eos, bool(mask), starts)

    def _batches(self, way: _Pass, ahead: int) -> Iterator[Any]:
        batch_size, seq_len, at, eos, starts = way.batch_size, way.seq_len, way.at, way.eos, way.starts
        block, step, rank = batch_size * seq_len, way.step, way.rank
        shard, low, high = 0, 0, 0  # `window` holds the stream from `low` to `high`, all within `shard`
        window = losses = np.empty(0)
        marked: tuple[int, np.ndarray, np.ndarray] | None = None
        while at + step < starts[-1]:
            first = at + rank * block
            end, slices, masks = first + block + 1, [], []
            while first < end:
                if not low <= first < high or (end > high and high < starts[shard + 1]):
                    shard = bisect_right(starts, first) - 1
                    low, high = starts[shard], starts[shard + 1]
                    window = self._mapped(shard)[1]
                    losses = self._mask_of(shard) if way.mask else losses
                    if eos is not None:
                        if marked is None or marked[0] != shard:
                            marked = shard, *self._separators(shard, eos)
                        low, high = first, min(high, first + block * (1 + ahead // block) + 1)
                        window = _with_eos(window, marked[1], low - starts[shard], high - starts[shard], eos)
                        if way.mask:
                            losses = _mask_with_eos(losses, *marked[1:], low - starts[shard], high - starts[shard])
                slices.append(window[first - low : end - low])
                if way.mask:
                    masks.append(losses[first - low : end - low])
                first = high
            rows = _as_rows(slices, batch_size, seq_len).astype(np.int64)
            at += step
            after = shard if low <= at < high else bisect_right(starts, at) - 1
            cursor = after, at - starts[after]
            yield (rows, _as_rows(masks, batch_size, seq_len).astype(bool), cursor) if way.mask else (rows, cursor)

    def _separators(self, index: int, eos: int) -> tuple[np.ndarray, np.ndarray]:
        """Where each EOS falls in a shard's stream, and where the document before it starts among the shard's ids."""
        shard, (offsets, _) = self._shards[index], self._mapped(index)
        firsts, ends = offsets[:-1], offsets[1:]
        if shard["ended"] and eos == self.eos_id:
            gets_one = np.fromfile(self._beside(shard, ENDS), np.uint8) == 0
            if len(gets_one) != shard["docs"] or gets_one.sum() != shard["docs"] - shard["ended"]:
                raise DamageError(f"{self._beside(shard, ENDS)} is damaged", f"run `mixlake verify {self._folder}`")
            firsts, ends = firsts[gets_one], ends[gets_one]
        return ends + np.arange(len(ends)), firsts

    def _beside(self, shard: dict[str, Any], suffix: str) -> Path:
        return (self._folder / shard["file"]).with_suffix(suffix)

    def _mask_of(self, index: int) -> np.ndarray:
        shard = self._shards[index]
        if not (self.has_masks and shard["tokens"]):
            return np.broadcast_to(np.uint8(1), shard["tokens"])
        if index not in self._masks:
            self._check_size(shard)
            if len(self._masks) >= _OPEN_SHARDS:
                del self._masks[next(iter(self._masks))]
            self._masks[index] = np.asarray(np.memmap(self._beside(shard, MASK), np.uint8, "r"))
        return self._masks[index]

    def _check_size(self, shard: dict[str, Any]) -> None:
        sizes = {self._folder / shard["file"]: shard["bytes"]}
        sizes |= {self._beside(shard, MASK): shard["tokens"]} if self.has_masks else {}
        sizes |= {self._beside(shard, ENDS): shard["docs"]} if shard["ended"] else {}
        for path in (path for path, size in sizes.items() if not path.is_file() or path.stat().st_size != size):
            raise DamageError(f"{path} is missing or has the wrong size", f"run `mixlake verify {self._folder}`")

    def _mapped(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        if index not in self._maps:
            shard = self._shards[index]
            path = self._folder / shard["file"]
            self._check_size(shard)
            if problem := header_problem(ShardFiles([path], shard["docs"], shard["tokens"], self._encoding)):
                raise DamageError(f"{path} {problem}", f"run `mixlake verify {self._folder}`")
            if len(self._maps) >= _OPEN_SHARDS:
                del self._maps[next(iter(self._maps))]
            data, start = np.asarray(np.memmap(path, np.uint8, "r")), ids_start(shard["docs"])
            self._maps[index] = data[HEADER_BYTES:start].view("<u4"), data[start:].view(self._encoding.stored)
        return self._maps[index]


@dataclass(frozen=True)
class _Steps:
    """A rank's batches by number. A `DataLoader` deals the numbers out to its workers, and keeps their order."""

    reader: ShardReader
    way: _Pass

    def __len__(self) -> int:
        return max(0, (self.way.starts[-1] - 1 - self.way.at) // self.way.step)

    def __getitem__(self, number: int) -> tuple[Any, ...]:
        at = self.way.at + range(len(self))[number] * self.way.step
        return next(self.reader._batches(replace(self.way, at=at), ahead=0))


def _with_tensor(step: tuple[Any, ...]) -> tuple[Any, ...]:
    return *map(import_module("torch").from_numpy, step[:-1]), step[-1]


def _as_rows(slices: list[np.ndarray], batch_size: int, seq_len: int) -> np.ndarray:
    """A view in which each row starts `seq_len` after the last."""
    values = np.ascontiguousarray(slices[0]) if len(slices) == 1 else np.concatenate(slices)
    size = values.itemsize
    return np.ndarray((batch_size, seq_len + 1), values.dtype, values, strides=(seq_len * size, size))


def _mask_with_eos(mask: np.ndarray, marks: np.ndarray, firsts: np.ndarray, start: int, end: int) -> np.ndarray:
    """Like `_with_eos`, for a mask. An EOS has loss if its document's first token has."""
    before, within = marks.searchsorted((start, end)).tolist()
    places = marks[before:within] - np.arange(start, start + within - before)
    return np.insert(mask[start - before : end - within], places, mask[firsts[before:within].clip(max=len(mask) - 1)])


def _with_eos(ids: np.ndarray, marks: np.ndarray, start: int, end: int, eos: int) -> np.ndarray:
    """Positions `start` to `end` of a shard as it would be with `eos` after each document."""
    before, within = marks.searchsorted((start, end)).tolist()
    ids = ids[start - before : end - within]
    if eos >> (8 * ids.itemsize):
        ids = ids.astype(np.int64)
    # Joining bytes costs a fraction of a numpy assignment for each document.
    boundaries = (marks[before:within] - np.arange(start, start + within - before)).tolist()
    view = ids.data
    documents = [view[low:high] for low, high in zip([0, *boundaries], [*boundaries, len(ids)], strict=True)]
    return np.frombuffer(eos.to_bytes(ids.itemsize, "little").join(documents), ids.dtype)
