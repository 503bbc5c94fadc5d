"""Some documents' word 5-grams in scratch files, from which their true similarity is measured."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from mixlake.attributes.protocol import chunks, passed_rows
from mixlake.attributes.sketch import COMPARED_COLUMNS, compared_words
from mixlake.catalog.model import Part, TokenizerPin
from mixlake.messages.progress import Meter
from mixlake.storage.arrays import mapped
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.minhash import jaccard
from mixlake.text.strings import offsets_of
from mixlake.workers.executors import Workers

Chosen = tuple[TokenizerPin, Part, np.ndarray]  # a stage file, with the ordinals of some of its documents in order


def store_shingles(lake: LakeFiles, chosen: Iterable[Chosen], folder: Path, workers: Workers, meter: Meter) -> None:
    """Fill `folder` for `StoredShingles`. The documents are numbered from 1, in the order in which they come."""
    tasks: list[tuple[int, TokenizerPin, Part]] = []
    firsts = [1]
    for tokenizer, part, ordinals in (each for each in chosen if len(each[2])):
        np.save(folder / f"{len(tasks)}-ordinals.npy", ordinals)
        tasks.append((len(tasks), tokenizer, part))
        firsts.append(firsts[-1] + len(ordinals))
    np.save(folder / "firsts.npy", firsts)
    meter.total = len(tasks)
    for _ in workers.each(partial(_write_shingles, lake, folder), tasks):
        meter.advance()


class StoredShingles:
    def __init__(self, folder: Path) -> None:
        self._firsts = np.load(folder / "firsts.npy").tolist()  # the first document of each file of shingles
        self._file = lru_cache(64)(
            lambda index: (
                mapped(folder / f"{index}-shingles", np.uint64),
                mapped(folder / f"{index}-offsets", np.int64),
            )
        )

    def similarity(self, first: int, second: int) -> float:
        return jaccard(self._of(first), self._of(second))

    def _of(self, document: int) -> np.ndarray:
        index = bisect_right(self._firsts, document) - 1
        shingles, offsets = self._file(index)
        at = document - self._firsts[index]
        return shingles[offsets[at] : offsets[at + 1]]


def _write_shingles(lake: LakeFiles, folder: Path, task: tuple[int, TokenizerPin, Part]) -> None:
    """Store the sorted set of shingles of each chosen document of a stage file."""
    index, tokenizer, part = task
    ordinals = np.load(folder / f"{index}-ordinals.npy")
    sizes = []
    with open(folder / f"{index}-shingles", "wb") as file:
        for rows in passed_rows(lake, part, COMPARED_COLUMNS, tokenizer, ordinals):
            for chunk in chunks(rows):
                shingles, offsets = compared_words(chunk).spans.grams()
                for start, end in pairwise(offsets.tolist()):
                    (own := shingles[start:end]).sort()
                    own = own[np.append(True, own[1:] != own[:-1])]
                    file.write(own.data)
                    sizes.append(len(own))
    (folder / f"{index}-offsets").write_bytes(offsets_of(np.array(sizes)).data)
