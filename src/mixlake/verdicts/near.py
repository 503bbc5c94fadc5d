"""Near duplicates: MinHash buckets propose kept documents, and the true similarity decides."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mixlake.catalog.model import Part, TokenizerPin
from mixlake.messages.progress import Progress
from mixlake.storage.arrays import flush_maps, mapped_zeros
from mixlake.storage.files import temporary
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.minhash import band_count, band_width
from mixlake.verdicts.candidates import BUCKET_SIZE, Candidates, Measures, measure, read_measures
from mixlake.verdicts.shingles import store_shingles
from mixlake.workers.database import Connection, run, script
from mixlake.workers.executors import WORTH_PROCESSES, Workers

_TASK_DOCUMENTS = 4096
_BYTES_PER_PYTHON_BYTE = 16  # measuring this many bytes of shingles takes about as long as staging one of text


class NearIndex:
    """The documents that share a bucket with another, numbered from 1 in reading order: the `linked` table.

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
        self._threshold, self._workers, self._progress = threshold, workers, progress
        self._folder = folder = temporary(scratch)
        folder.mkdir()
        documents, buckets = run(connection, "near/buckets", sources=[name for name, _ in stage]).fetchall()[0]
        self._buckets = mapped_zeros(folder / "buckets", np.uint32, documents + 1, band_count(band_width(threshold)))
        self._members = mapped_zeros(folder / "members", np.uint32, buckets + 1, BUCKET_SIZE)
        self._sizes = mapped_zeros(folder / "sizes", np.uint32, buckets + 1)
        for batch in connection.sql(script("near/memberships")).to_arrow_reader():
            self._buckets[batch["document"].to_numpy(), batch["band"].to_numpy()] = batch["bucket"].to_numpy()

        chosen = (
            (
                tokenizer,
                part,
                run(connection, "near/ordinals", rank=rank, start=start, end=part.end).fetchnumpy()["ordinal"],
            )
            for rank, (_, parts) in enumerate(stage)
            for start, part in zip([0, *(part.end for part in parts)], parts, strict=False)
        )
        with progress.step("read near-duplicate candidates", unit="files") as meter:
            store_shingles(lake, chosen, folder, workers, meter)
        self._document_bytes = sum(path.stat().st_size for path in folder.glob("*-shingles")) // max(documents, 1)
        self._candidates = Candidates(folder, threshold)
        self._measured: list[int] = []  # the first document of each file of measures
        self._loaded: tuple[int, Measures] = (0, {})

    def add(self, document: int) -> None:
        """Let a kept document count against later ones. Documents must come in order within each bucket."""
        buckets = self._buckets[document]
        buckets = buckets[(buckets > 0) & (self._sizes[buckets] < BUCKET_SIZE)]
        self._members[buckets, self._sizes[buckets]] = document
        self._sizes[buckets] += 1

    def add_all(self, documents: np.ndarray) -> None:
        """Like `add`, for some documents in order."""
        buckets, owners = self._memberships(documents)
        places = self._sizes[buckets] + np.arange(len(buckets)) - buckets.searchsorted(buckets)
        buckets, owners, places = (each[places < BUCKET_SIZE] for each in (buckets, owners, places))
        self._members[buckets, places] = owners
        np.add.at(self._sizes, buckets, np.uint32(1))

    def remove(self, documents: np.ndarray) -> None:
        """Undo `add` for these documents, which are in order, and for every later one in their buckets."""
        buckets, owners = self._memberships(documents)
        buckets, first = np.unique(buckets, return_index=True)
        members = self._members[buckets]
        members[members >= owners[first, None]] = 0
        self._members[buckets] = members
        self._sizes[buckets] = np.count_nonzero(members, axis=1)

    def _memberships(self, documents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The buckets of some documents, sorted, and the document that each is of."""
        table = self._buckets[documents]
        rows, bands = np.nonzero(table)
        order = np.argsort(buckets := table[rows, bands], kind="stable")
        return buckets[order], documents[rows[order]]

    def measure_ahead(self, batches: Iterable[np.ndarray], count: int) -> None:
        """Have the workers measure what `nearest_kept` is likely to need for about `count` documents, in order.

        Their candidates depend on which of them are kept, so that is guessed: first none, and then all those that
        found no twin. A wrong guess costs only time, since `nearest_kept` measures whatever is missing.
        """
        workers, python_bytes = self._workers, count * (self._document_bytes + 4096) // _BYTES_PER_PYTHON_BYTE
        for first in self._measured:
            self._measures_file(first).unlink()
        self._measured = []
        if workers.are_local and (workers.count == 1 or python_bytes < WORTH_PROCESSES):
            return
        size = min(_TASK_DOCUMENTS, 1 + count // (4 * workers.count))
        groups = {int(own[at]): own[at : at + size] for own in batches for at in range(0, len(own), size)}
        self._measured = list(groups)
        with self._progress.step("measure near-duplicate candidates", 2 * len(groups), "tasks") as meter:
            alone = self._on_workers(groups, python_bytes, meter.advance)
            for documents in alone.values():
                self.add_all(documents)
            self._on_workers(alone, python_bytes, meter.advance)
        for documents in alone.values():
            self.remove(documents)

    def _on_workers(
        self, groups: dict[int, np.ndarray], python_bytes: int, advance: Callable[[], None]
    ) -> dict[int, np.ndarray]:
        """Of each group, the documents that have no twin in the index as it stands."""
        if not self._workers.are_local:
            flush_maps(self._folder / "buckets", self._folder / "members")
        alone = {self._measures_file(first): documents for first, documents in groups.items()}
        tasks = [task for task in alone.items() if len(task[1])]
        for (path, _), left in self._workers.each(partial(measure, self._folder, self._threshold), tasks, python_bytes):
            alone[path] = left
            advance()
        return dict(zip(groups, alone.values(), strict=True))

    def _measures_file(self, first: int) -> Path:
        return self._folder / f"{first}-measures"

    def nearest_kept(self, document: int) -> tuple[int, float] | None:
        """The earliest kept document found that is similar enough, and how similar."""
        if not (index := bisect_right(self._measured, document)):
            return self._candidates.twin(document, {})
        if self._loaded[0] != (first := self._measured[index - 1]):
            self._loaded = first, read_measures(self._measures_file(first))
        return self._candidates.twin(document, self._loaded[1])
