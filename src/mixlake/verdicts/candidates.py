"""The near-duplicate index as files, which the coordinator and the workers read: shingles, buckets and measures."""

from bisect import bisect_right
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from mixlake.attributes.protocol import Chunk, chunks, passed_rows
from mixlake.attributes.sketch import Sketch
from mixlake.catalog.model import Part, TokenizerPin
from mixlake.storage.arrays import mapped
from mixlake.storage.files import drafting
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.minhash import band_count, band_width, jaccard
from mixlake.text.strings import count_between, offsets_of
from mixlake.text.words import SHINGLE_WORDS, shingles_of

# These two bound the work for each document, so that a crowd of look-alikes costs linear time.
BUCKET_SIZE = 32  # a bucket remembers this many of its earliest kept documents
_MEASURED = 8  # and this many candidates are measured, those that share the most buckets

Measures = dict[tuple[int, int], float]  # the similarity of a document and a candidate
_MEASURE = np.dtype([("document", np.uint32), ("candidate", np.uint32), ("similarity", np.float64)])


class Candidates:
    """Finds a document's twin among the members of its buckets. Documents and buckets count from 1, and 0 is none."""

    def __init__(self, folder: Path, threshold: float) -> None:
        self._threshold = threshold
        self._buckets = mapped(folder / "buckets", np.uint32).reshape(-1, band_count(band_width(threshold)))
        self._members = mapped(folder / "members", np.uint32).reshape(-1, BUCKET_SIZE)
        self._firsts = np.load(folder / "firsts.npy").tolist()  # the first document of each file of shingles
        self._shingle_file = lru_cache(64)(
            lambda index: (
                mapped(folder / f"{index}-shingles", np.uint64),
                mapped(folder / f"{index}-offsets", np.int64),
            )
        )

    def _shingles(self, document: int) -> np.ndarray:
        index = bisect_right(self._firsts, document) - 1
        shingles, offsets = self._shingle_file(index)
        at = document - self._firsts[index]
        return shingles[offsets[at] : offsets[at + 1]]

    def twin(self, document: int, measures: Measures) -> tuple[int, float] | None:
        """The earliest member found that is similar enough, and how similar. What `measures` lacks is added to it."""
        own = self._buckets[document]
        members = self._members.take(own, axis=0)
        candidates = sorted({each for each in members[members > 0].tolist() if each < document})
        if len(candidates) > _MEASURED:
            shared = ((self._buckets[candidates] == own) & (own > 0)).sum(axis=1)
            candidates = [candidates[at] for at in sorted(np.argsort(-shared, kind="stable")[:_MEASURED].tolist())]
        for candidate in candidates:
            if (pair := (document, candidate)) not in measures:
                measures[pair] = jaccard(self._shingles(document), self._shingles(candidate))
            if measures[pair] >= self._threshold:
                return candidate, measures[pair]
        return None


def read_measures(path: Path) -> Measures:
    found = np.fromfile(path, _MEASURE).tolist() if path.exists() else []
    return {(document, candidate): similarity for document, candidate, similarity in found}


def measure(folder: Path, threshold: float, task: tuple[Path, np.ndarray]) -> np.ndarray:
    """Look for these documents' twins, and add what that measures to a file. Gives the documents that have none."""
    path, documents = task
    candidates, measures = Candidates(folder, threshold), read_measures(path)
    alone = documents[[candidates.twin(document, measures) is None for document in documents.tolist()]]
    with drafting(folder) as draft:
        draft.write_bytes(np.array([(*pair, value) for pair, value in measures.items()], _MEASURE).tobytes())
        draft.replace(path)
    return alone


def write_shingles(lake: LakeFiles, tokenizer: TokenizerPin, folder: Path, task: tuple[int, Part]) -> None:
    """Store the sorted set of shingles of each chosen document of a stage file."""
    index, part = task
    ordinals = np.load(folder / f"{index}-ordinals.npy")
    sizes = []
    with open(folder / f"{index}-shingles", "wb") as file:
        for rows in passed_rows(lake, part, Sketch.columns, tokenizer, ordinals):
            for chunk in chunks(rows):
                shingles, offsets = _shingles_in(chunk.trained)
                for start, end in pairwise(offsets.tolist()):
                    shingles[start:end].sort()
                distinct = np.append(True, shingles[1:] != shingles[:-1])
                distinct[offsets[:-1]] = True
                file.write(shingles[distinct].data)
                sizes.append(count_between(distinct, offsets))
    (folder / f"{index}-offsets").write_bytes(offsets_of(np.concatenate(sizes)).data)


def _shingles_in(chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    found = [shingles_of(words) for words, _ in chunk.word_sections(SHINGLE_WORDS)]
    if len(found) == 1:
        return found[0]
    shingles = np.concatenate([own for own, _ in found])
    return shingles, np.array([0, len(shingles)])
