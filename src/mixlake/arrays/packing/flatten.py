"""Turn one batch of nested records into flat arrays and list lengths."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict, cast

import numpy as np
import pyarrow as pa

from mixlake.arrays.packing import kernels
from mixlake.arrays.packing.inputs import InputBatch
from mixlake.arrays.packing.layout import is_number
from mixlake.arrays.packing.scopes import Scope, protected
from mixlake.arrays.packing.spec import EMPTY_LIST, PackSpec, heading
from mixlake.arrays.schemas import child_path, is_text
from mixlake.errors import SourceError, UsageError, first_line
from mixlake.text.strings import buffers, offsets_of
from mixlake.text.tokenizer import Tokenizer, id_type


class ArrayDescription(TypedDict):
    """An array's entry in dataset.json."""

    dtype: str
    row_shape: list[int]
    within: str | None  # the offsets of the list level that it lies in; None if it has a row for each sample
    kind: str  # values, tokens, bytes, bitmask or offsets
    unit: NotRequired[str]  # of a time
    pad: NotRequired[int]
    truncated: NotRequired[int]


@dataclass(frozen=True)
class ArrayChunk:
    """One batch's share of an array. For offsets it holds lengths, which need no shifting when joined."""

    values: np.ndarray
    description: ArrayDescription


@dataclass(frozen=True)
class SizedTokenizer:
    tokenizer: Tokenizer
    size: int


class FlatBatch:
    """One batch of records as flat `arrays`, with the counts of values that were truncated and of null lists.

    Flattening an empty batch checks the spec against the records' type, and describes the arrays.
    """

    def __init__(self, batch: InputBatch, kind: pa.DataType, spec: PackSpec, vocabulary: SizedTokenizer | None) -> None:
        self._batch, self._spec, self._vocabulary = batch, spec, vocabulary
        self.arrays: dict[str, ArrayChunk] = {}
        self.truncated: Counter[str] = Counter()
        self.null_lists: Counter[str] = Counter()
        try:
            records = batch.records.to_struct_array().cast(kind)
            records.validate(full=True)  # Parquet's reader does not look at the encoding of text
        except pa.ArrowException as error:
            if isinstance(error, MemoryError):
                raise
            raise SourceError(
                f"{batch.origin} holds a value that does not suit its field's type: {first_line(error)}",
                "give the field one type in every file, and write text as UTF-8",
            ) from None
        self._walk(records, "", Scope())

    def _walk(self, array: pa.Array, path: str, scope: Scope, depth: int = 0) -> None:
        """`depth` counts the list levels that `path` already has."""
        field = self._spec.of(path)
        if pa.types.is_struct(array.type):
            for each, child in zip(array.type, array.flatten(), strict=True):
                self._walk(child, child_path(path, each.name), scope.into_field(array, each.name))
        elif pa.types.is_list(array.type):
            self._lists(array, path, scope, depth)
        elif is_number(field, array.type):
            self._emit(path, self._numbers(array, path, scope, field.dtype), scope, **self._description_of(array.type))
        else:
            self._texts(self._filled_texts(array, path, scope), path, scope, depth)

    def _lists(self, array: pa.Array, path: str, scope: Scope, depth: int) -> None:
        field, items = self._spec.of(path), array.flatten()
        lengths = np.diff(array.offsets.to_numpy())
        if array.null_count:  # a null list may span items, which `flatten` leaves out
            lengths[_nulls(array)] = 0
        if array.null_count and field.fill is None:
            self.null_lists[path] += array.null_count
        if not (is_number(field, items.type) and (field.width or field.bitmask)):
            self._walk(items, path, self._emit_offsets(path, lengths, scope, depth), depth + 1)
            return
        inner = scope.into_lists(lengths)
        if field.width:
            self._count_cuts(path, lengths, field.width, scope, "items")
            self._emit_rows(path, self._numbers(items, path, inner, field.dtype), lengths, scope, "values")
            return
        values = self._numbers(items, path, inner, "int64")
        if len(wrong := np.flatnonzero((values < 0) | (values >= field.bitmask))):
            problem = f"holds {values[wrong[0]]}, but bitmask = {field.bitmask} has bits 0 to {field.bitmask - 1}"
            raise self._value_error(path, inner, wrong[0], problem, "correct the record, or raise bitmask")
        self._emit(path, kernels.bitmasks(values, lengths, field.bitmask), scope, kind="bitmask")

    def _texts(self, texts: pa.Array, path: str, scope: Scope, depth: int) -> None:
        field = self._spec.of(path)
        if field.tokenize and self._vocabulary:
            values, lengths = self._tokens(texts, path, scope, self._vocabulary)
            if field.hash:
                self._emit(f"{path}.hash", self._modulo(kernels.hashes(texts), path), scope, kind="values")
        else:
            values, offsets = buffers(texts)
            lengths = np.diff(offsets)
            if field.width:
                self._count_cuts(path, lengths, field.width, scope, "bytes")
        kind = "tokens" if field.tokenize else "bytes"
        if field.width:
            self._emit_rows(path, values, lengths, scope, kind)
        else:
            self._emit(path, values, self._emit_offsets(path, lengths, scope, depth), kind=kind)

    def _tokens(
        self, texts: pa.Array, path: str, scope: Scope, vocabulary: SizedTokenizer
    ) -> tuple[np.ndarray, np.ndarray]:
        field = self._spec.of(path)
        limit = min(filter(None, (field.max_tokens, field.width)), default=0)
        # The tokenizer takes Python strings, so each distinct text is handed to it once.
        encoded = texts.dictionary_encode()
        ids, whole = vocabulary.tokenizer.encode(encoded.dictionary.to_pylist(), id_type(vocabulary.size), limit)
        order = encoded.indices.to_numpy()
        kept = np.minimum(whole, limit) if limit else whole
        if limit:
            self._count_cuts(path, whole[order], limit, scope, "tokens")
        ids = pa.LargeListArray.from_arrays(offsets_of(kept), ids).take(order).flatten().to_numpy()
        return self._fitted(ids, field.dtype or ids.dtype, path, scope.into_lists(kept[order])), kept[order]

    def _numbers(self, array: pa.Array, path: str, scope: Scope, dtype: str | None) -> np.ndarray:
        if is_text(array.type):
            hashes = self._modulo(kernels.hashes(self._filled_texts(array, path, scope)), path)
            return self._fitted(hashes, dtype or hashes.dtype, path, scope)
        array, fill = self._as_numbers(array, path), self._spec.of(path).fill
        self._refuse_nulls(array, path, scope, "fill = nan" if pa.types.is_floating(array.type) else "fill = -1")
        present = array.fill_null(pa.scalar(0).cast(array.type)) if array.null_count else array
        source = present.to_numpy(zero_copy_only=False)
        values = self._fitted(self._modulo(source, path), dtype or source.dtype, path, scope)
        if not isinstance(fill, int | float):
            return values
        constant = _constant(fill, values.dtype, "fill", path)
        return np.where(_nulls(array), constant, values) if array.null_count else values

    def _as_numbers(self, array: pa.Array, path: str) -> pa.Array:
        if pa.types.is_temporal(array.type):
            return array.view(pa.int64() if array.type.bit_width == 64 else pa.int32())
        if not pa.types.is_decimal(array.type):
            return array
        dtype = self._spec.of(path).dtype or ("float64" if array.type.scale else "int64")
        try:
            return array.cast("float64" if "float" in dtype else "uint64" if dtype == "uint64" else "int64")
        except pa.ArrowInvalid as error:
            raise UsageError(
                f'"{path}" in {self._batch.origin} does not fit {dtype}: {first_line(error)}',
                f'set dtype = "float64" under {heading(path)} to allow rounding',
            ) from None

    @staticmethod
    def _description_of(kind: pa.DataType) -> dict[str, str]:
        """A time is stored as a count, so its description needs the unit."""
        return {"kind": "values"} | ({"unit": str(kind)} if pa.types.is_temporal(kind) else {})

    def _modulo(self, values: np.ndarray, path: str) -> np.ndarray:
        modulo = self._spec.of(path).modulo
        return kernels.remainders(values, modulo) if modulo else values

    def _fitted(self, values: np.ndarray, dtype: str | np.dtype, path: str, scope: Scope) -> np.ndarray:
        if len(wrong := kernels.out_of_range(values, np.dtype(dtype))):
            problem = f"holds {values[wrong[0]]}, which does not fit {dtype}"
            raise self._value_error(path, scope, wrong[0], problem, "choose another dtype")
        return values.astype(dtype, copy=False)

    def _filled_texts(self, texts: pa.Array, path: str, scope: Scope) -> pa.Array:
        self._refuse_nulls(texts, path, scope, 'fill = ""')
        return texts.fill_null(pa.scalar(self._spec.of(path).fill).cast(texts.type)) if texts.null_count else texts

    def _refuse_nulls(self, array: pa.Array, path: str, scope: Scope, example: str) -> None:
        if array.null_count and self._spec.of(path).fill in (None, EMPTY_LIST):
            position = np.argmax(_nulls(array))
            raise self._value_error(
                path, scope, position, "is null or missing", f"give nulls a value, as in {example},"
            )

    def _count_cuts(self, path: str, lengths: np.ndarray, limit: int, scope: Scope, unit: str) -> None:
        """Count the values over `limit`, and refuse one for which `never_truncate` holds."""
        cuts, condition = np.flatnonzero(lengths > limit), self._spec.of(path).never_truncate
        self.truncated[path] += len(cuts)
        needs_check = len(cuts) or not len(self._batch.records)
        if condition and needs_check and len(refused := protected(condition, path, scope, cuts)):
            problem = f"has {lengths[refused[0]]:,} {unit}, over its limit of {limit:,}, and never_truncate holds"
            raise self._value_error(path, scope, refused[0], problem, "shorten it, or raise the limit")

    def _emit_offsets(self, path: str, lengths: np.ndarray, scope: Scope, depth: int) -> Scope:
        name = f"{path}{'.item' * depth}.offsets"
        self._emit(name, lengths, scope, kind="offsets", dtype="int64")
        return scope.into_lists(lengths, name)

    def _emit_rows(self, path: str, values: np.ndarray, lengths: np.ndarray, scope: Scope, kind: str) -> None:
        field = self._spec.of(path)
        pad = _constant(field.pad or 0, values.dtype, "pad", path)
        padding = {"pad": int(pad)} if values.dtype.kind in "iu" else {}  # JSON has no NaN
        self._emit(path, kernels.padded(values, lengths, field.width, pad), scope, kind=kind, **padding)

    def _emit(self, name: str, values: np.ndarray, scope: Scope, **description: Any) -> None:
        if name in self.arrays:
            raise UsageError(f'two arrays would be named "{name}"', "rename that field in the input")
        common = {"dtype": values.dtype.name, "row_shape": list(values.shape[1:]), "within": scope.offsets_name}
        self.arrays[name] = ArrayChunk(values, cast(ArrayDescription, common | description))

    def _value_error(self, path: str, scope: Scope, position: Any, problem: str, way_out: str) -> UsageError:
        record = self._batch.first + scope.sample_of(int(position))
        return UsageError(
            f'"{path}" in record {record:,} of {self._batch.origin} {problem}',
            f"{way_out} under {heading(path)} in the --spec file",
        )


def _nulls(array: pa.Array) -> np.ndarray:
    return array.is_null().to_numpy(zero_copy_only=False)


def _constant(value: int | float, dtype: np.dtype, key: str, path: str) -> np.generic:
    given = np.array([value])
    if given.dtype.hasobject or len(kernels.out_of_range(given, dtype)):
        raise UsageError(f"{key} = {value} in {heading(path)} does not fit {dtype}", "set a dtype there that holds it")
    return given.astype(dtype)[0]
