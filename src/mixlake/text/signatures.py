"""A text's MinHash signature: 128 bytes, of which two texts share about as many as their word 5-grams are similar."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from mixlake.kernels import minhash
from mixlake.storage.arrays import mapped
from mixlake.text.minhash import bands_of
from mixlake.text.strings import offsets_of
from mixlake.text.words import Words, scramble, words_of

SIGNATURE_BYTES = 128
_BANDS = 32  # each has four bytes. Texts that are 0.8 similar share a band in all but one case of twenty million
SIGNATURE = pa.binary(SIGNATURE_BYTES)


def signatures_of(texts: pa.Array) -> pa.Array:
    return signatures_from(words_of(texts))


def signatures_from(words: Words) -> pa.Array:
    """A byte of each of a text's minima. Null for a text that has no words, and so resembles nothing."""
    bands, has_words = bands_of(words, 1)
    validity, rows = np.packbits(has_words, bitorder="little"), (bands >> np.uint64(56)).astype(np.uint8)
    return pa.Array.from_buffers(SIGNATURE, len(rows), [pa.py_buffer(validity), pa.py_buffer(rows)])


def as_matrix(signatures: pa.Array) -> np.ndarray:
    """A row of bytes for each signature. That of a null is undefined."""
    data = np.frombuffer(
        signatures.buffers()[1] or b"", np.uint8, (signatures.offset + len(signatures)) * SIGNATURE_BYTES
    )
    return data.reshape(-1, SIGNATURE_BYTES)[signatures.offset :]


def signature_bands(signatures: pa.Array, width: int) -> tuple[np.ndarray, np.ndarray]:
    """For each signature, a hash of each `width` of its bytes; and whether it is not null."""
    count, rows = SIGNATURE_BYTES // width, as_matrix(signatures)
    bands = np.tile(np.arange(count, dtype=np.uint64) << np.uint64(8), (len(rows), 1))
    for place in range(width):
        bands = scramble(bands + rows[:, place : count * width : width])
    return bands, signatures.is_valid().to_numpy(zero_copy_only=False)


class SignatureIndex:
    """Finds the signatures that resemble others. Its arrays are mapped files, which all the workers share."""

    def __init__(self, folder: Path) -> None:
        self._signatures = mapped(folder / "signatures", np.uint32).reshape(-1, _BANDS)
        self._starts = mapped(folder / "starts", np.uint32).reshape(_BANDS, -1)
        self._members = mapped(folder / "members", np.uint32).reshape(_BANDS, len(self), 2)

    def __len__(self) -> int:
        return len(self._signatures)

    @staticmethod
    def write(folder: Path, signatures: Iterable[np.ndarray]) -> None:
        """Fill `folder` with an index of these matrices' rows, which are numbered from 0."""
        with open(folder / "signatures", "wb") as file:
            file.writelines(np.ascontiguousarray(each).tobytes() for each in signatures)
        bands = mapped(folder / "signatures", np.uint32).reshape(-1, _BANDS)
        slots = 1 << len(bands).bit_length()
        with open(folder / "starts", "wb") as starts, open(folder / "members", "wb") as members:
            for values in map(np.array, bands.T):
                order = np.argsort(low := values & np.uint32(slots - 1), kind="stable").astype(np.uint32)
                starts.write(offsets_of(np.bincount(low, minlength=slots)).astype(np.uint32).tobytes())
                members.write(np.stack([values[order], order], axis=1).tobytes())

    def alike(
        self, queries: np.ndarray, bars: np.ndarray, most: int = 2**62, only_first: bool = False
    ) -> Iterator[np.ndarray]:
        """Rows of (query, indexed, agreement), for the pairs that agree in more bytes than the indexed one's bar.

        `bars` may be raised between two batches. Of signatures that share a band, at most `most` are tried.
        """
        bands, done = np.ascontiguousarray(queries).view(np.uint32), 0
        while done < len(bands):
            found, count = minhash.alike(
                bands[done:], self._signatures, self._starts, self._members, bars, most, only_first
            )
            yield found.astype(np.int64) + np.array([done, 0, 0])
            done += count
