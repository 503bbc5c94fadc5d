"""Near duplicates: MinHash buckets propose kept documents, and the true similarity decides."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from mixlake.attributes.protocol import chunks, passed_rows
from mixlake.attributes.sketch import Sketch
from mixlake.catalog.model import Part, TokenizerPin
from mixlake.database import Connection, run, script
from mixlake.progress import Progress
from mixlake.storage.files import temporary
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.minhash import band_count, band_width, jaccard
from mixlake.text.strings import offsets_of
from mixlake.text.words import shingles_of
from mixlake.workers.executors import Workers

# These two bound the work for each document, so that a crowd of look-alikes costs linear time.
_BUCKET_SIZE = 32  # a bucket remembers this many of its earliest kept documents
_MEASURED = 8  # and this many candidates are measured, those that share the most buckets


class NearIndex:
    """The documents that share a bucket with another, numbered in reading order: the `linked` table.

    It reads the view `sketches`. Its arrays are mapped files, so that it stays within memory however many there are.
    """

    def __init__(
        self,
        connection: Connection,
        lake: LakeFiles,
        tokenizer: TokenizerPin,
        scratch: Path,
        stage: Sequence[tuple[str, Sequence[Part]]],
        threshold: float,
        workers: Workers,
        progress: Progress,
    ) -> None:
        self._threshold = threshold
        self.folder = temporary(scratch)
        self.folder.mkdir()
        documents, buckets = run(connection, "near/buckets", sources=[name for name, _ in stage]).fetchall()[0]
        # Documents and buckets count from 1 here, so that the zeros of a new file mean "none".
        self._buckets = self._mapped("buckets", documents, band_count(band_width(threshold)))
        self._members = self._mapped("members", buckets, _BUCKET_SIZE)
        self._sizes = self._mapped("sizes", buckets, 1)[:, 0]
        for batch in connection.sql(script("near/memberships")).to_arrow_reader():
            self._buckets[batch["document"].to_numpy(), batch["band"].to_numpy()] = batch["bucket"].to_numpy()

        tasks: list[tuple[int, Part]] = []
        self._firsts = [1]
        for rank, (_, parts) in enumerate(stage):
            for start, part in zip([0, *(part.end for part in parts)], parts, strict=False):
                ordinals = run(connection, "near/ordinals", rank=rank, start=start, end=part.end).fetchnumpy()[
                    "ordinal"
                ]
                if len(ordinals):
                    np.save(self.folder / f"{len(tasks)}-ordinals.npy", ordinals)
                    tasks.append((len(tasks), part))
                    self._firsts.append(self._firsts[-1] + len(ordinals))
        with progress.step("read near-duplicate candidates", len(tasks), "files") as meter:
            for _ in workers.each(partial(_write_shingles, lake, tokenizer, self.folder), tasks):
                meter.advance()
        self._first_documents = np.array(self._firsts)
        self._shingle_file = lru_cache(64)(self._open_shingles)

    def _mapped(self, name: str, rows: int, width: int) -> np.ndarray:
        # The zeros are written out: storing into a sparse file's map is a SIGBUS when the disk is full.
        with open(self.folder / name, "wb") as file:
            for start in range(0, rows + 1, 1 << 15):
                file.write(bytes(4 * width * min(1 << 15, rows + 1 - start)))
        return np.asarray(np.memmap(self.folder / name, np.uint32, "r+", shape=(rows + 1, width)))

    def _open_shingles(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        shingles = np.memmap(self.folder / f"{index}-shingles", np.uint64, "r")
        return np.asarray(shingles), np.asarray(np.load(self.folder / f"{index}-offsets.npy", "r"))

    def _shingles(self, document: int) -> np.ndarray:
        index = int(self._first_documents.searchsorted(document, "right")) - 1
        shingles, offsets = self._shingle_file(index)
        at = document - self._firsts[index]
        return shingles[offsets[at] : offsets[at + 1]]

    def admit(self, document: int) -> None:
        """Let a kept document count against later ones. Documents must come in order within each bucket."""
        buckets = self._buckets[document]
        buckets = buckets[(buckets > 0) & (self._sizes[buckets] < _BUCKET_SIZE)]
        self._members[buckets, self._sizes[buckets]] = document
        self._sizes[buckets] += 1

    def withdraw(self, document: int) -> None:
        """Undo `admit` for this and every later document in its buckets: they lie beyond a budget."""
        buckets = self._buckets[document]
        members = self._members[buckets]
        members[members >= document] = 0
        self._members[buckets] = members
        self._sizes[buckets] = np.count_nonzero(members, axis=1)

    def twin(self, document: int) -> tuple[int, float] | None:
        """The earliest kept document found that is similar enough, and how similar."""
        own = self._buckets[document]
        members = self._members[own]
        candidates = np.unique(members[members > 0])
        if len(candidates) > _MEASURED:
            shared = np.count_nonzero((self._buckets[candidates] == own) & (own > 0), axis=1)
            candidates = np.sort(candidates[np.argsort(-shared, kind="stable")[:_MEASURED]])
        shingles = self._shingles(document)
        for candidate in candidates.tolist():
            similarity = jaccard(shingles, self._shingles(candidate))
            if similarity >= self._threshold:
                return candidate, similarity
        return None


def _write_shingles(lake: LakeFiles, tokenizer: TokenizerPin, folder: Path, task: tuple[int, Part]) -> None:
    """Store the sorted set of shingles of each chosen document of a stage file."""
    index, part = task
    ordinals = np.load(folder / f"{index}-ordinals.npy")
    sizes = []
    with open(folder / f"{index}-shingles", "wb") as file:
        for rows in passed_rows(lake, part, Sketch.columns, tokenizer, ordinals):
            for chunk in chunks(rows):
                shingles, offsets = shingles_of(chunk.trained_words)
                for start, end in pairwise(offsets.tolist()):
                    shingles[start:end].sort()
                distinct = np.append(True, shingles[1:] != shingles[:-1])
                distinct[offsets[:-1]] = True
                file.write(shingles[distinct].data)
                sizes.append(np.add.reduceat(distinct, offsets[:-1], dtype=np.int64))
    np.save(folder / f"{index}-offsets.npy", offsets_of(np.concatenate(sizes)))
