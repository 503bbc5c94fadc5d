"""Turn a benchmark's items into the files of its patterns. Memory holds only a few numbers for each item."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.attributes.patterns import BloomFilter
from mixlake.recipe.model import Contamination
from mixlake.text.strings import buffers, from_buffers, owners, range_hashes
from mixlake.text.whitespace import collapse
from mixlake.text.words import Words, words_of

_PATTERN = np.dtype([("hash", np.uint64), ("text", np.uint32)])
_SORTED_AT_ONCE = 1 << 19  # patterns
_BYTES_AT_ONCE = 1 << 20
_MOST_RANGE_BITS = 7  # each range of hashes has a file open


def write_patterns(items: Path, settings: Contamination, folder: Path) -> None:
    """Fill `folder` with what `Patterns.open` maps, from a Parquet file with the columns `item` and `text`."""
    lengths, wholes = map(np.concatenate, zip(*(_measured(words) for _, words in _words(items)), strict=True))
    # Items with the same words are one item, so a question asked many times is no template.
    _, original, copy_of = np.unique(wholes, True, True)
    per_text = np.where(lengths >= settings.ngram, lengths - settings.ngram + 1, lengths >= settings.min_words)
    per_text[original[copy_of] != np.arange(len(lengths))] = 0
    sizes = np.minimum(lengths, settings.ngram)
    distinct_sizes, total = np.unique(sizes[per_text > 0]), int(per_text.sum())

    endings = BloomFilter.for_about(total)
    bits = min(_MOST_RANGE_BITS, (total // _SORTED_AT_ONCE).bit_length())
    ranges = [folder / f"range-{number}" for number in range(1 << bits)]
    with ExitStack() as stack:
        files = [stack.enter_context(open(path, "wb")) for path in ranges]
        for start, words in _words(items) if total else ():
            grams = words.grams(settings.ngram)
            texts = start + owners(grams.offsets)
            is_pattern = per_text[texts] > 0
            endings.add(words.grams(settings.ngram, distinct_sizes[0]).hashes[is_pattern])
            patterns = np.empty(np.count_nonzero(is_pattern), _PATTERN)
            patterns["hash"], patterns["text"] = grams.hashes[is_pattern], texts[is_pattern]
            leading = (patterns["hash"] >> np.uint64(56)).astype(np.uint8) >> (8 - bits)
            ends = np.cumsum(np.bincount(leading, minlength=len(files)))
            for file, own in zip(files, np.split(patterns[np.argsort(leading, kind="stable")], ends), strict=False):
                file.write(own.tobytes())

    counts = _write_sorted(ranges, settings, folder, len(lengths))
    arrays = {
        "items": pq.ParquetFile(items).read(["item"])["item"].to_numpy(),
        "counts": counts,
        "sizes": distinct_sizes,
        "endings": endings.slots,
        "protected": counts[original[copy_of]] > 0,
    }
    for name, array in arrays.items():
        (folder / name).write_bytes(np.ascontiguousarray(array).data)


def _measured(words: Words) -> tuple[np.ndarray, np.ndarray]:
    """Each text's number of words, and a hash of them all."""
    data, offsets, _ = collapse(from_buffers(*words))
    return words.grams(1).word_counts, range_hashes(data, offsets[:-1], offsets[1:])


def _words(items: Path) -> Iterator[tuple[int, Words]]:
    """The words of some texts at a time, with the index of the first of them."""
    done = 0
    with pq.ParquetFile(items, buffer_size=1 << 20, pre_buffer=False) as file:
        for batch in file.iter_batches(4096, columns=["text"], use_threads=False):
            blocks = buffers(batch["text"])[1][1:] // _BYTES_AT_ONCE
            for rows in np.split(np.arange(len(batch)), np.flatnonzero(np.diff(blocks)) + 1):
                yield done, words_of(batch["text"].slice(rows[0], len(rows)))
                done += len(rows)


def _write_sorted(ranges: list[Path], settings: Contamination, folder: Path, text_count: int) -> np.ndarray:
    """Write the patterns in order, less templates and ignored phrases. Gives how many each text is left with."""
    counts, ignored = np.zeros(text_count, np.int64), _ignored(settings)
    with open(folder / "hashes", "wb") as hash_file, open(folder / "texts", "wb") as text_file:
        for path in ranges:
            patterns = np.fromfile(path, _PATTERN)
            path.unlink()
            order = np.argsort(patterns["hash"], kind="stable")
            hashes, texts = patterns["hash"][order], patterns["text"][order]
            new_hash, new_text = np.ones((2, len(order)), bool)
            new_hash[1:], new_text[1:] = hashes[1:] != hashes[:-1], texts[1:] != texts[:-1]
            group, distinct = np.cumsum(new_hash), new_hash | new_text
            holders = np.bincount(group[distinct])[group]
            kept = distinct & (holders <= settings.template_items) & ~np.isin(hashes, ignored)
            hash_file.write(hashes[kept].data)
            text_file.write(texts[kept].data)
            counts += np.bincount(texts[kept], minlength=text_count)
    return counts


def _ignored(settings: Contamination) -> np.ndarray:
    words = words_of(pa.array(settings.ignore, pa.string()))
    sizes = range(min(settings.min_words, settings.ngram), settings.ngram + 1)
    every = ((size, words.grams(size)) for size in sizes)
    return np.concatenate([each.hashes[each.word_counts[owners(each.offsets)] >= size] for size, each in every])
