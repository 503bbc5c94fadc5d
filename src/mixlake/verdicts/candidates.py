"""The near-duplicate index as files, which the coordinator and the workers read: shingles, buckets and measures."""

from pathlib import Path

import numpy as np

from mixlake.storage.arrays import mapped
from mixlake.storage.files import drafting
from mixlake.text.minhash import band_count, band_width
from mixlake.verdicts.shingles import StoredShingles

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
        self._shingles = StoredShingles(folder)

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
                measures[pair] = self._shingles.similarity(document, candidate)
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
