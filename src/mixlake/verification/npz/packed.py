"""The checks for a dataset that lists its `arrays` in dataset.json, as `pack` does."""

from collections.abc import Iterator, Mapping
from typing import Any

from mixlake.verification.npz.stats import ArrayStats


class PackedChecks:
    """Checks each shard against the list.

    A dataset made elsewhere may list bare names, or say less of each array. What it does not state is not checked.
    """

    def __init__(self, listed: Mapping[str, Any], vocab_size: int | None) -> None:
        self._entries = {name: entry if isinstance(entry, dict) else {} for name, entry in listed.items()}
        self._vocab_size = vocab_size
        self.required = list(listed)
        self.pads = {name: entry["pad"] for name, entry in self._entries.items() if type(entry.get("pad")) is int}
        self.tokens: int | None = None

    def shard(self, file: str, arrays: Mapping[str, ArrayStats], samples: int | None) -> Iterator[str]:
        """The problems of one shard."""
        for name, array in arrays.items():
            if (entry := self._entries.get(name)) is None:
                yield f"holds the array {name}, which dataset.json does not list"
                continue
            if entry.get("dtype", array.dtype.name) != array.dtype.name:
                yield f"{name} is {array.dtype}, and dataset.json says {entry['dtype']}"
            row_shape = list(array.shape[1:])
            if not array.shape or entry.get("row_shape", row_shape) != row_shape:
                yield f"{name} has the shape {array.shape}, and dataset.json says rows of {entry.get('row_shape')}"
                continue
            is_offsets = entry["kind"] == "offsets" if "kind" in entry else name.endswith(".offsets")
            if is_offsets:
                yield from _offsets(name, array)
            if "within" in entry:
                yield from _length(name, array.shape[0] - is_offsets, entry["within"], arrays, samples)
            if entry.get("kind") == "tokens":
                if not row_shape:  # in a padded array, a pad cannot be told from a token with its id
                    self.tokens = (self.tokens or 0) + array.shape[0]
                if self._vocab_size and (wrong := array.outside(self._vocab_size)) is not None:
                    yield f"{name} holds the id {wrong}, outside the vocabulary of {self._vocab_size:,}"

    def across_shards(self) -> Iterator[tuple[str, str]]:
        return iter(())  # every shard was held against the same list


def _offsets(name: str, array: ArrayStats) -> Iterator[str]:
    if array.first is None or len(array.shape) != 1:
        yield f"{name} is broken: offsets must be one axis of one or more integers"
    elif array.first:
        yield f"{name} is broken: it starts at {array.first:,}, not at 0"
    if array.decreases:
        yield f"{name} is broken: an offset is below the one before it"


def _length(name: str, rows: int, within: Any, arrays: Mapping[str, ArrayStats], samples: int | None) -> Iterator[str]:
    if within is None:
        if samples is not None and rows != samples:
            yield f"{name} covers {rows:,} samples, and dataset.json says {samples:,}"
    elif (offsets := arrays.get(str(within))) and offsets.last is not None and rows != offsets.last:
        yield f"{name} covers {rows:,} items, and {within} ends at {offsets.last:,}"
