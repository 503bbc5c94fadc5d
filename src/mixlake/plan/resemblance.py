"""Find the documents of one set that are 0.8 similar to one of another. Signatures propose, and the text decides."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.attributes.protocol import DECODED, Chunk, chunks, passed_rows
from mixlake.catalog.model import Part, TokenizerPin
from mixlake.catalog.schemas import IDENTITIES
from mixlake.catalog.snapshots import Tables
from mixlake.messages.progress import Progress
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.signatures import SIGNATURE_BYTES, SignatureIndex, as_matrix, signatures_of
from mixlake.verdicts.shingles import Chosen, StoredShingles, store_shingles
from mixlake.workers.executors import Workers

_SIMILAR = 0.8
# The next two count the bytes in which two signatures agree. Documents that are 0.8 similar have 102, give or take 5.
_WORTH_MEASURING = 76
_LIKELY = 96  # from this agreement on, a pair that cannot be measured counts as twins
# These two bound the work for each document, so that a crowd of look-alikes costs linear time.
_MOST_TRIED = 256  # of those that share a band
_MOST_MEASURED = 256  # if more are likely twins, the document counts as having one

# A stage file of a snapshot, with the source that it is of and the ordinals of some of its documents, in order.
Portion = tuple[Tables, str, Part, np.ndarray]
# A portion's number, its documents, and the bars that earlier portions have set.
_Search = tuple[int, Chosen, np.ndarray]
# A pair has an indexed document, another's portion and ordinal, and their agreement.
_NO_PAIRS = np.empty((0, 4), np.int64)


def resembling(
    few: Sequence[Portion], many: Iterable[Portion], of_few: bool, folder: Path, workers: Workers, progress: Progress
) -> pa.Table:
    """The identities of those documents that have a twin in the other set: of the `few`, or else of the `many`."""
    if not few:
        return IDENTITIES.empty_table()
    lake, places = few[0][0].lake, []

    def indexed() -> Iterator[np.ndarray]:
        for number, (tables, _, part, ordinals) in enumerate(few):
            worded, signatures = _signatures(lake, (tables.tokenizer, part, ordinals))
            places.append(np.stack([np.full(len(worded), number), worded], axis=1))
            yield signatures

    SignatureIndex.write(folder, indexed())
    portions, place_of = list(few), np.concatenate(places)
    of_indexed, of_others = _Likeliest(np.full(len(place_of), _WORTH_MEASURING, np.uint8)), [_NO_PAIRS]

    def tasks() -> Iterator[_Search]:
        for tables, source, part, ordinals in many:
            portions.append((tables, source, part, ordinals[:0]))
            yield len(portions) - 1, (tables.tokenizer, part, ordinals), of_indexed.bars.copy()

    for _, found in workers.each(partial(_propose, lake, folder, of_few), tasks()):
        (of_indexed.add if of_few else of_others.append)(found)
    found = of_indexed.pairs() if of_few else np.concatenate(of_others)
    sides = [place_of[found[:, 0]], found[:, 1:3]]
    # The portion and the ordinal of a document, those of its possible twin, and their agreement.
    pairs = np.concatenate([*(sides if of_few else sides[::-1]), found[:, 3:]], axis=1)
    twinned = _measured(pairs, portions, folder, workers, progress) if len(pairs) else []
    return pa.table([[portions[number][1] for number, _ in twinned], [each for _, each in twinned]], IDENTITIES)


def _signatures(lake: LakeFiles, chosen: Chosen) -> tuple[np.ndarray, np.ndarray]:
    """The ordinals of those documents that have words, and the signatures of what they train on."""
    tokenizer, part, ordinals = chosen
    is_stored = "signature" in (stored := part.extra_columns) and (
        "cut_signature" in stored or "piece_tokens" in stored
    )
    columns = ("signature", "cut_signature") if is_stored else ("text", DECODED)
    found = [(ordinals[:0], np.empty((0, SIGNATURE_BYTES), np.uint8))]
    for rows in passed_rows(lake, part, columns, tokenizer, ordinals):
        for chunk in [Chunk(rows)] if is_stored else chunks(rows):
            own = (
                pc.coalesce(rows["cut_signature"], rows["signature"])
                if is_stored
                else signatures_of(chunk.trained.rows["text"])
            )
            found.append((chunk.rows["ordinal"].filter(own.is_valid()).to_numpy(), as_matrix(own.drop_null())))
    return np.concatenate([each for each, _ in found]), np.concatenate([each for _, each in found])


class _Likeliest:
    """The likeliest twins of each indexed document. They are chosen anew whenever the pairs have doubled."""

    def __init__(self, bars: np.ndarray) -> None:
        self.bars = bars  # the agreement that a later document must exceed to be among them
        self._pairs, self._new = [_NO_PAIRS], 0

    def add(self, pairs: np.ndarray) -> None:
        self._pairs.append(pairs)
        self._new += len(pairs)
        if self._new > len(self._pairs[0]):
            self.pairs()

    def pairs(self) -> np.ndarray:
        best = _best(np.concatenate(self._pairs), 0)
        self._pairs, self._new = [best], 0
        last = best[_MOST_MEASURED:][best[_MOST_MEASURED:, 0] == best[: max(0, len(best) - _MOST_MEASURED), 0]]
        self.bars[last[:, 0]] = last[:, 3]
        return best


def _propose(lake: LakeFiles, folder: Path, of_indexed: bool, task: _Search) -> np.ndarray:
    """Pairs, for the likeliest twins of each indexed document, or else of each of the task's."""
    number, chosen, bars = task
    ordinals, signatures = _signatures(lake, chosen)
    batches = (
        np.stack([found[:, 1], np.full(len(found), number), ordinals[found[:, 0]], found[:, 2]], axis=1)
        for found in SignatureIndex(folder).alike(signatures, bars, _MOST_TRIED)
    )
    if not of_indexed:
        return np.concatenate([_NO_PAIRS, *(_best(pairs, 2) for pairs in batches)])
    likeliest = _Likeliest(bars)
    for pairs in batches:
        likeliest.add(pairs)
    return likeliest.pairs()


def _best(pairs: np.ndarray, column: int) -> np.ndarray:
    """Of the pairs that share this column, one more than are measured: by falling agreement, and then in order."""
    others = [pairs[:, each] for each in (2, 1, 0) if each != column]
    pairs = pairs[np.lexsort((*others, -pairs[:, 3], pairs[:, column]))]
    count = _MOST_MEASURED + 1
    is_beyond = pairs[count:, column] == pairs[: max(0, len(pairs) - count), column]
    return np.concatenate([pairs[:count], pairs[count:][~is_beyond]])


def _measured(
    pairs: np.ndarray, portions: Sequence[Portion], folder: Path, workers: Workers, progress: Progress
) -> list[tuple[int, int]]:
    """The portion and the ordinal of each document in question that has a twin."""
    documents, numbers = np.unique(pairs[:, :4].reshape(-1, 2), axis=0, return_inverse=True)
    bounds = documents[:, 0].searchsorted(np.arange(len(portions) + 1))
    lake = portions[0][0].lake
    chosen = [
        (tables.tokenizer, part, documents[bounds[at] : bounds[at + 1], 1])
        for at, (tables, _, part, _) in enumerate(portions)
    ]
    with progress.step("read the possible twins of validation documents", unit="files") as meter:
        store_shingles(lake, chosen, folder, workers, meter)
    shingles, twinned = StoredShingles(folder), []
    firsts, seconds = numbers.reshape(-1, 2).T + 1
    # An earlier run may have trained on a document that has since been erased, of which only the signature is left.
    is_erased = np.concatenate([[False], *(_are_erased(lake, *each) for each in chosen)])
    is_presumed = is_erased[seconds] & (pairs[:, 4] >= _LIKELY)
    for start, end in pairwise([*np.flatnonzero(np.diff(firsts, prepend=0)).tolist(), len(pairs)]):
        has_too_many = end - start > _MOST_MEASURED and pairs[end - 1, 4] >= _LIKELY
        is_similar = (shingles.similarity(firsts[start], each) >= _SIMILAR for each in seconds[start:end])
        if has_too_many or is_presumed[start:end].any() or any(is_similar):
            twinned.append((int(pairs[start, 0]), int(pairs[start, 1])))
    return twinned


def _are_erased(lake: LakeFiles, tokenizer: TokenizerPin, part: Part, ordinals: np.ndarray) -> np.ndarray:
    if not (part.erased and len(ordinals)):
        return np.zeros(len(ordinals), bool)
    batches = passed_rows(lake, part, (), tokenizer, ordinals)
    return np.concatenate([rows["text_hash"].is_null().to_numpy(zero_copy_only=False) for rows in batches])
