"""Turn a benchmark's items into the files of its patterns. Memory holds only a few numbers for each item."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.attributes.patterns import OVERLAP_GRAM
from mixlake.kernels import matching
from mixlake.recipe.model import Contamination
from mixlake.text.strings import buffers, owners
from mixlake.text.words import Spans, words_of

_PATTERN = np.dtype([("hash", np.uint64), ("text", np.uint32)])
_SORTED_AT_ONCE = 1 << 19  # patterns
_BYTES_AT_ONCE = 1 << 20
_MOST_RANGE_BITS = 7  # each range of hashes has a file open
_MOST_NUMBERS = 2  # a gram with more numbers does not count for the overlap, since all numbers are alike there
_WEIGHT_UNIT = 2.0**32  # weights are whole numbers, so that their sums do not depend on the order

# The hashes of some grams, the text of each, and the hashes that the Bloom filter is to hold.
_IndexEntries = tuple[np.ndarray, np.ndarray, np.ndarray]
Weigh = Callable[[np.ndarray], np.ndarray]  # from how many items have a gram to its weight, which is 0 to leave it out


@dataclass(frozen=True)
class _Texts:
    """What is known of all the texts: each item's strings and then, if it has several, all of them joined."""

    path: Path
    items: np.ndarray
    is_joined: np.ndarray
    lengths: np.ndarray  # in words
    numbers: np.ndarray  # how many of those are numbers
    originals: np.ndarray  # texts with the same words are one, so a question that is asked many times is no template

    @classmethod
    def of(cls, path: Path) -> "_Texts":
        blocks = (
            (items, is_joined, spans.lengths, spans.numbers_between(spans.starts, spans.ends), spans.grams(2**31)[0])
            for items, is_joined, spans in _blocks(path)
        )
        items, is_joined, lengths, numbers, wholes = map(np.concatenate, zip(*blocks, strict=True))
        order = np.argsort(is_joined, kind="stable")  # a string goes before the same words joined
        _, first, copy_of = np.unique(wholes[order], True, True)
        return cls(path, items, is_joined, lengths, numbers, order[first][copy_of][np.argsort(order)])

    @property
    def is_original(self) -> np.ndarray:
        return self.originals == np.arange(len(self.originals))

    def spans(self, is_wanted: np.ndarray) -> Iterator[tuple[np.ndarray, Spans]]:
        """The wanted texts, some at a time, with their numbers."""
        done = 0
        for items, _, (hashes, starts, ends) in _blocks(self.path) if is_wanted.any() else ():
            own = np.flatnonzero(is_wanted[done : done + len(items)])
            yield done + own, Spans(hashes, starts[own], ends[own])
            done += len(items)


def write_patterns(items: Path, settings: Contamination, folder: Path) -> None:
    """Fill `folder` with what `Patterns.open` maps, from a Parquet file with the columns `item` and `text`."""
    texts, ignored = _Texts.of(items), words_of(pa.array(settings.ignore, pa.string())).spans
    _write(folder, items=texts.items, is_joined=texts.is_joined, originals=texts.originals)
    _write_ngrams(texts, settings, ignored, folder / "ngrams")
    if settings.overlap:
        _write_overlaps(texts, ignored, folder / "overlaps")


def _write_ngrams(texts: _Texts, settings: Contamination, ignored: Spans, folder: Path) -> None:
    ngram, least = settings.ngram, min(settings.min_words, settings.ngram)
    # Joining adds nothing here to an item that has a long string, and would make a shared passage look like a template.
    has_long = np.isin(texts.items, texts.items[(texts.lengths >= ngram) & ~texts.is_joined])
    is_wanted = texts.is_original & (texts.lengths >= least) & ~(texts.is_joined & has_long)
    sizes = np.unique(np.minimum(texts.lengths, ngram)[is_wanted])
    grams = (
        ((own := spans.grams(ngram)).hashes, numbers[owners(own.offsets)], spans.grams(ngram, sizes[0]).hashes)
        for numbers, spans in texts.spans(is_wanted)
    )
    stock = [ignored.grams(size) for size in range(least, ngram + 1)]
    left_out = [each.hashes[ignored.lengths[owners(each.offsets)] >= size] for size, each in enumerate(stock, least)]
    _write_index(folder, texts, grams, np.concatenate(left_out), lambda holders: holders <= settings.template_items)
    _write(folder, sizes=sizes)


def _write_overlaps(texts: _Texts, ignored: Spans, folder: Path) -> None:
    count = len(np.unique(texts.items[texts.is_original]))
    weights = np.rint(_WEIGHT_UNIT * np.log((count + 1) / np.arange(1, count + 1))).astype(np.int64)
    shaped = ((numbers, *_shapes(spans)) for numbers, spans in texts.spans(texts.is_original))
    grams = ((hashes, numbers[own], hashes) for numbers, hashes, own in shaped)
    _write_index(folder, texts, grams, _shapes(ignored)[0], lambda holders: weights[holders - 1])
    _write(folder, lengths=texts.lengths, numbers=texts.numbers)


def _shapes(spans: Spans) -> tuple[np.ndarray, np.ndarray]:
    """The grams that count for the overlap, and the text of each."""
    is_number = spans.hashes & np.uint64(1)
    hashes, offsets = spans._replace(hashes=np.where(is_number, is_number, spans.hashes)).grams(OVERLAP_GRAM)
    texts = owners(offsets)
    starts = spans.starts[texts] + np.arange(len(texts)) - offsets[texts]
    ends = np.minimum(starts + OVERLAP_GRAM, spans.ends[texts])
    counts = (ends - starts == OVERLAP_GRAM) & (spans.numbers_between(starts, ends) <= _MOST_NUMBERS)
    return hashes[counts], texts[counts]


def _write_index(
    folder: Path, texts: _Texts, grams: Iterable[_IndexEntries], left_out: np.ndarray, weigh: Weigh
) -> None:
    """Write the distinct grams of each text in the order of their hashes, with their weights and each text's total."""
    folder.mkdir()
    words = int(texts.lengths[texts.is_original & ~texts.is_joined].sum())
    bloom = np.zeros(1 << min(23, max(10, (words // 2).bit_length())), np.uint64)
    shift = np.uint64(65 - len(bloom).bit_length())
    bits = min(_MOST_RANGE_BITS, (int(texts.lengths.sum()) // _SORTED_AT_ONCE).bit_length())
    ranges, totals = [folder / f"range-{number}" for number in range(1 << bits)], np.zeros(len(texts.items), np.int64)
    with ExitStack() as stack:
        files = [stack.enter_context(open(path, "wb")) for path in ranges]
        for hashes, numbers, filtered in grams:
            np.bitwise_or.at(bloom, (filtered >> shift).view(np.int64), matching.bloom_bits(filtered))
            patterns = np.rec.fromarrays([hashes, numbers], dtype=_PATTERN)
            leading = (hashes >> np.uint64(56)).astype(np.uint8) >> (8 - bits)
            ends = np.cumsum(np.bincount(leading, minlength=len(files)))
            for file, own in zip(files, np.split(patterns[np.argsort(leading, kind="stable")], ends), strict=False):
                file.write(own.tobytes())
    for path in ranges:
        hashes, numbers, holders = _distinct(np.fromfile(path, _PATTERN), texts.items)
        path.unlink()
        weights = weigh(holders).astype(np.int64)
        kept = (weights > 0) & ~np.isin(hashes, left_out)
        _write(folder, hashes=hashes[kept], texts=numbers[kept], weights=weights[kept])
        np.add.at(totals, numbers[kept], weights[kept])
    _write(folder, bloom=bloom, totals=totals)


def _distinct(patterns: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pair of hash and text once, in order, with how many items have that hash. They come in order of text."""
    order = np.argsort(patterns["hash"], kind="stable")
    hashes, texts = patterns["hash"][order], patterns["text"][order]
    new_hash, new_text, new_item = np.ones((3, len(order)), bool)
    for is_new, values in ((new_hash, hashes), (new_text, texts), (new_item, items[texts])):
        is_new[1:] = values[1:] != values[:-1]
    group, is_distinct = np.cumsum(new_hash), new_hash | new_text
    return hashes[is_distinct], texts[is_distinct], np.bincount(group[new_hash | new_item])[group[is_distinct]]


def _write(folder: Path, **arrays: np.ndarray) -> None:
    for name, array in arrays.items():
        with open(folder / name, "ab") as file:
            file.write(np.ascontiguousarray(array).data)


def _blocks(path: Path) -> Iterator[tuple[np.ndarray, np.ndarray, Spans]]:
    """The texts of some whole items at a time: the item of each, whether it is joined, and its words."""
    for rows in _whole_items(path):
        items, (hashes, starts, ends) = rows["item"].to_numpy(), words_of(rows["text"]).spans
        bounds = np.flatnonzero(np.diff(items, prepend=-1, append=-1))
        firsts, afters = (each[np.diff(bounds) > 1] for each in (bounds[:-1], bounds[1:]))
        spans = Spans(hashes, np.insert(starts, afters, starts[firsts]), np.insert(ends, afters, ends[afters - 1]))
        yield np.insert(items, afters, items[firsts]), np.insert(np.zeros(len(items), bool), afters, True), spans


def _whole_items(path: Path) -> Iterator[pa.RecordBatch]:
    rest: list[pa.RecordBatch] = []  # the last item, which may go on in the next batch
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        for batch in file.iter_batches(4096, columns=["item", "text"], use_threads=False):
            rows = pa.concat_batches([*rest, batch])
            heads = np.flatnonzero(np.diff(rows["item"].to_numpy(), prepend=-1))
            is_cut = np.diff(buffers(rows["text"])[1][heads] // _BYTES_AT_ONCE, prepend=-1) != 0
            yield from (rows[start:end] for start, end in pairwise(sorted({*heads[is_cut].tolist(), int(heads[-1])})))
            rest = [rows[int(heads[-1]) :]]
    yield from rest
