"""Gather flattened batches into shards, and describe them in `dataset.json`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa

from mixlake.arrays.npz import FORMAT_VERSION
from mixlake.arrays.npz_writer import Member, write_npz
from mixlake.arrays.output import ArraysOutput, arrays_folder
from mixlake.arrays.packing.flatten import ArrayDescription, FlatBatch, SizedTokenizer
from mixlake.arrays.packing.inputs import InputBatch, Records
from mixlake.arrays.packing.layout import fitted_type
from mixlake.arrays.packing.spec import PackSpec, heading
from mixlake.errors import EmptyMixError, MachineError
from mixlake.extensions.tokenizers import fetch_tokenizer
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted, show_size
from mixlake.text.strings import offsets_of
from mixlake.text.tokenizer import IS_FAST, SLOW_WARNING, Tokenizer
from mixlake.workers.resources import Resources


class ShardEntry(TypedDict):
    file: str
    samples: int
    truncated: int
    sha256: str


class Dataset(TypedDict):
    """What dataset.json holds."""

    format: str
    format_version: int
    samples: int
    truncated: int
    vocab_size: int | None  # None, as is `tokenizer`, if no field is tokenised
    tokenizer: dict[str, str] | None  # its id and sha256
    arrays: dict[str, ArrayDescription]
    shards: list[ShardEntry]


def pack_records(
    records: Records, spec: PackSpec, out: Path, resources: Resources, progress: Progress, overwrite: bool = False
) -> Dataset:
    """Write the shards and `dataset.json`, and return what that holds."""
    if not records.kind.num_fields:
        raise _nothing_to_pack()
    kind = fitted_type(records.kind, spec)
    vocabulary, tokenizer = _load_tokenizer(spec, progress)
    nothing = InputBatch(pa.RecordBatch.from_pylist([], pa.schema(kind)), "the input", 1)
    chunks = FlatBatch(nothing, kind, spec, vocabulary).arrays
    arrays = {name: chunks[name].description for name in sorted(chunks)}
    truncated: Counter[str] = Counter()
    null_lists: Counter[str] = Counter()
    with arrays_folder(out, "dataset.json", overwrite) as output:
        shards = _Shards(arrays, output, resources)
        for batch in _split_at_shards(records.batches, spec.shard_samples):
            flat = FlatBatch(batch, kind, spec, vocabulary)
            truncated.update(flat.truncated)
            null_lists.update(flat.null_lists)
            shards.add(flat, len(batch.records))
            if shards.waiting == spec.shard_samples:
                shards.flush()
        shards.flush()
        if not shards.written or not arrays:
            raise _nothing_to_pack()
        for path, cuts in truncated.items():
            arrays[path]["truncated"] = cuts
        dataset: Dataset = {
            "format": "mixlake-pack",
            "format_version": FORMAT_VERSION,
            "samples": sum(shard["samples"] for shard in shards.written),
            "truncated": truncated.total(),
            "vocab_size": vocabulary.size if vocabulary else None,
            "tokenizer": tokenizer,
            "arrays": arrays,
            "shards": shards.written,
        }
        output.commit(dataset)
    for path, count in null_lists.items():
        progress.warn(
            f'"{path}": {counted(count, "null list")} packed as empty; fill = [] under {heading(path)} says so'
        )
    return dataset


def _nothing_to_pack() -> EmptyMixError:
    return EmptyMixError("the input holds no record with a field", "check the files or the query")


def _load_tokenizer(spec: PackSpec, progress: Progress) -> tuple[SizedTokenizer | None, dict[str, str] | None]:
    if not any(field.tokenize for field in spec.fields.values()):
        return None, None
    if not IS_FAST:
        progress.warn(SLOW_WARNING)
    fetched = fetch_tokenizer(spec.tokenizer, spec.folder)
    tokenizer = Tokenizer(fetched.definition, spec.tokenizer)
    name = spec.tokenizer if fetched.commit else Path(spec.tokenizer).name  # a local path differs between machines
    return SizedTokenizer(tokenizer, tokenizer.vocab_size()), {"id": name, "sha256": fetched.sha256}


def _split_at_shards(batches: Iterator[InputBatch], shard_samples: int) -> Iterator[InputBatch]:
    """The same records, in batches that never cross the end of a shard."""
    room = shard_samples
    for batch in batches:
        start = 0
        while start < len(batch.records):
            records = batch.records.slice(start, min(room, len(batch.records)))
            yield replace(batch, records=records, first=batch.first + start)
            start += len(records)
            room = room - len(records) or shard_samples


class _Shards:
    """Collects the chunks of one shard in memory, and writes it on `flush`."""

    def __init__(self, arrays: dict[str, ArrayDescription], output: ArraysOutput, resources: Resources) -> None:
        self._arrays, self._output, self._resources = arrays, output, resources
        self.written: list[ShardEntry] = []
        self._start()

    def _start(self) -> None:
        self._chunks: dict[str, list[np.ndarray]] = {name: [] for name in self._arrays}
        self.waiting = self._truncated = self._bytes = 0

    def add(self, flat: FlatBatch, samples: int) -> None:
        for name, chunk in flat.arrays.items():
            self._chunks[name].append(chunk.values)
            self._bytes += chunk.values.nbytes
        self.waiting += samples
        self._truncated += flat.truncated.total()
        if self._bytes > self._resources.working_memory:
            raise MachineError(
                f"a shard's first {counted(self.waiting, 'sample')} take {show_size(self._bytes)}, "
                f"too much for --memory {show_size(self._resources.memory)}",
                "lower shard_samples in the spec, or raise --memory",
            )

    def flush(self) -> None:
        if not self.waiting:
            return
        name, draft = f"shard-{len(self.written):04d}.npz", self._output.draft()
        write_npz(draft, map(self._member, self._arrays))
        digest = self._output.add(name, draft)
        self.written.append({"file": name, "samples": self.waiting, "truncated": self._truncated, "sha256": digest})
        self._start()

    def _member(self, name: str) -> Member:
        array, chunks = self._arrays[name], self._chunks.pop(name)
        if array["kind"] == "offsets":
            chunks = [offsets_of(np.concatenate(chunks))]
        return Member(name, np.dtype(array["dtype"]), (sum(map(len, chunks)), *array["row_shape"]), chunks)
