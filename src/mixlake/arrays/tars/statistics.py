"""The targets' mean and deviation, and the draw of the validation set."""

import hashlib

import numpy as np
import pyarrow as pa

from mixlake.arrays.tars.sidecars import targets_of
from mixlake.arrays.tars.spec import TarSpec
from mixlake.errors import UsageError
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted

_STD_FLOOR = 0.25  # a trainer divides by the deviation, which would blow up a target that hardly varies


class Moments:
    """The targets' mean and deviation, taken one sidecar at a time.

    Squared deviations are merged, which keeps the precision that a sum of squares would lose.
    """

    def __init__(self, spec: TarSpec) -> None:
        self._spec = spec
        self._count, self._mean, self._squares = np.zeros((3, len(spec.targets)))

    def add(self, rows: pa.Table) -> None:
        values = targets_of(rows, self._spec.targets)
        count = (~np.isnan(values)).sum(axis=0)
        mean = np.nansum(values, axis=0) / np.maximum(count, 1)
        shift, share = mean - self._mean, count / np.maximum(self._count + count, 1)
        self._squares += np.nansum((values - mean) ** 2, axis=0) + shift**2 * self._count * share
        self._mean += shift * share
        self._count += count

    def result(self) -> tuple[list[float], list[float]]:
        """Each target's mean and standard deviation."""
        for name, count in zip(self._spec.targets, self._count, strict=True):
            if not count:
                raise UsageError(
                    f'the target "{name}" has no finite mean: the tier "{self._spec.stats_tier}" has no value for it',
                    "remove it from targets, or choose another stats_tier",
                )
        std = np.maximum(np.sqrt(self._squares / self._count), _STD_FLOOR)
        return self._mean.tolist(), std.tolist()


def weights_of(rows: pa.Table, tail_targets: tuple[str, ...]) -> np.ndarray:
    """Each row's weight in the second half of the draw: higher for extreme targets and for small sources."""
    tails = np.zeros(len(rows))
    for values in targets_of(rows, tail_targets).T:
        if not np.isnan(values).all():
            low, high = np.nanquantile(values, [0.1, 0.9])
            tails += (values <= low) | (values >= high)
    sources = rows["source"].combine_chunks().dictionary_encode().indices.to_numpy()
    sizes = np.bincount(sources)
    return np.sqrt(1 + tails) / np.sqrt(sizes[sources] / sizes.max())


def draw_validation(rows: pa.Table, spec: TarSpec, progress: Progress) -> np.ndarray:
    """For each row of the held-out tier, whether it is in the validation set.

    Every cell gives the same number of rows. Half of those are drawn uniformly, and half by `weights_of`.
    """
    encoded = rows["cell"].combine_chunks().dictionary_encode()
    names, cells = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    if not names:
        raise UsageError(f'the held-out tier "{spec.heldout}" has no row', "correct heldout, or that tier's glob")
    quota, sizes = spec.val_size // len(names), np.bincount(cells)
    if not quota:
        raise UsageError(f"val_size = {spec.val_size} is less than the {len(names):,} cells", "raise it")
    if sizes.min() < quota:
        raise UsageError(
            f'the cell "{names[sizes.argmin()]}" is too small: it has {counted(sizes.min(), "row")} in the tier '
            f'"{spec.heldout}", and validation takes {quota:,} from each of {counted(len(names), "cell")}',
            f"lower val_size to {sizes.min() * len(names)}, or hold out more rows",
        )
    if spec.val_size % len(names):
        progress.warn(
            f"val_size = {spec.val_size} does not divide among {len(names):,} cells, "
            f"so validation has {quota * len(names):,} rows"
        )
    uniform, second = _uniform_pairs(rows["uid"].to_pylist(), spec.seed)
    # The smallest of these keys are a weighted draw without replacement: an exponential race.
    weighted = -np.log(second) / weights_of(rows, spec.targets if spec.tail_targets is None else spec.tail_targets)
    chosen = np.zeros(len(rows), bool)
    for members in np.split(np.lexsort((uniform, cells)), np.cumsum(sizes)[:-1]):
        first, rest = members[: quota // 2], members[quota // 2 :]
        chosen[first] = True
        chosen[rest[np.argsort(weighted[rest], kind="stable")[: quota - len(first)]]] = True
    return chosen


def _uniform_pairs(uids: list[str], seed: int) -> np.ndarray:
    """Two numbers in (0, 1) for each uid. numpy's generators may change between releases; sha256 does not."""
    digests = b"".join(hashlib.sha256(f"{seed}:{uid}".encode()).digest()[:16] for uid in uids)
    return ((np.frombuffer(digests, "<u8") >> 12).reshape(-1, 2).T + 0.5) / 2**52
