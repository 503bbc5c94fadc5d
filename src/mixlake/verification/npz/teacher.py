"""The checks for a teacher dataset, which has token ids, a mask, and a model's embedding for each position."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from mixlake.verification.npz.stats import ArrayStats


@dataclass(frozen=True)
class TeacherNames:
    """What the dataset calls its three arrays and its token map."""

    ids: str
    mask: str
    teacher: str
    token_map: str


class TeacherChecks:
    """Checks each shard, and then that all have the same width."""

    def __init__(self, names: TeacherNames, map_entries: int | None, width: int | None) -> None:
        self._names, self._map_entries, self._width = names, map_entries, width
        self._widths: dict[str, int] = {}
        self._dtypes: dict[str, str] = {}
        self.required = [names.ids, names.mask, names.teacher]
        self.pads: dict[str, int] = {}
        self.tokens: int | None = 0

    @property
    def dtype(self) -> str | None:
        return ", ".join(sorted(set(self._dtypes.values()))) or None

    def shard(self, file: str, arrays: Mapping[str, ArrayStats], samples: int | None) -> Iterator[str]:
        """The problems of one shard."""
        names = self._names
        ids, mask, teacher = (arrays.get(name) for name in self.required)
        yield from self._shapes(arrays, samples)
        if ids and ids.dtype.kind not in "iu":
            yield f"{names.ids} is {ids.dtype}, and ids must be integers"
        elif ids and self._map_entries is not None and (wrong := ids.outside(self._map_entries)) is not None:
            yield f"{names.ids} holds the id {wrong}, outside the {self._map_entries:,} entries of {names.token_map}"
        if mask:
            self.tokens = (self.tokens or 0) + mask.ones
            if mask.not_binary is not None or mask.dtype.kind not in "biuf":
                yield f"{names.mask} holds {mask.not_binary or mask.dtype}, and a mask must be 0 or 1"
        if teacher:
            self._dtypes[file] = teacher.dtype.name
            if len(teacher.shape) == 3:
                self._widths[file] = teacher.shape[2]
            if teacher.dtype.kind not in "iuf":
                yield f"{names.teacher} is {teacher.dtype}, which is no type of real numbers"
        for name, array in arrays.items():
            if array.not_finite:
                yield f"{name} holds NaN or infinity, in {array.not_finite:,} of its values"

    def _shapes(self, arrays: Mapping[str, ArrayStats], samples: int | None) -> Iterator[str]:
        shapes = {name: arrays[name].shape for name in self.required if name in arrays}
        for name, shape in shapes.items():
            if len(shape) != (axes := 3 if name == self._names.teacher else 2):
                yield f"{name} has the shape {shape}, and must have {axes} axes"
        if len({shape[:2] for shape in shapes.values()}) > 1:
            listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
            yield f"the shapes differ in their first two axes: {listed}"
        counts = {shape[0] for shape in shapes.values() if shape}
        if counts and samples is not None and samples not in counts:
            yield f"holds {min(counts):,} samples, and dataset.json says {samples:,}"

    def across_shards(self) -> Iterator[tuple[str, str]]:
        """Each shard whose width is not --width or else the commonest one, with its problem."""
        if not self._widths:
            return
        usual = self._width or Counter(self._widths.values()).most_common(1)[0][0]
        for file, width in self._widths.items():
            if width != usual:
                source = "--width asks for" if self._width else "other shards have"
                yield file, f"{self._names.teacher} has the width {width}, and {source} {usual}"
