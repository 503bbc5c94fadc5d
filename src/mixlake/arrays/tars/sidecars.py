"""Find the Parquet sidecars and their TARs, read a sidecar's rows, and match them to its TAR's members."""

import glob
import os
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.arrays.schemas import TypeConflict, described, merged, plain
from mixlake.arrays.tars.headers import DECOMPRESS, entries
from mixlake.arrays.tars.spec import TarSpec
from mixlake.errors import SourceError, UsageError, first_line, suggestion
from mixlake.inputs.files import InputFile
from mixlake.inputs.formats.arrow_files import open_parquet
from mixlake.storage.digests import stamp_of

_COMPRESSED_SUFFIXES = (".tar.gz", ".tgz", ".tar.zst", ".tar.bz2", ".tar.xz", ".tar.lz4")


@dataclass(frozen=True)
class Sidecar:
    """A Parquet file with a row for each member of one TAR."""

    tier: str
    file: InputFile
    tar: str  # below data_root
    tar_bytes: int


def find_sidecars(spec: TarSpec, own_index: Path) -> list[Sidecar]:
    """The sidecars in the index's order: by tier as the spec lists them, then by path."""
    root, sidecars = spec.sidecar_folder, []
    for tier, globs in spec.tiers.items():
        names: set[str] = set()
        for pattern in globs:
            matches = [root / match for match in glob.glob(pattern, root_dir=root, recursive=True)]
            paths = [path for each in matches for path in (each.rglob("*") if each.is_dir() else [each])]
            paths = [path for path in paths if path.suffix == ".parquet" and not path.name.startswith(".")]
            if not paths:
                raise SourceError(
                    f'tier "{tier}": no .parquet file matches "{pattern}" in {root}',
                    "correct the glob or index_root, which is relative to the spec's folder",
                )
            names |= {os.path.relpath(path, root) for path in paths if path.resolve() != own_index.resolve()}
        sidecars += [_sidecar(tier, name, spec) for name in sorted(names)]
    return sidecars


def _sidecar(tier: str, name: str, spec: TarSpec) -> Sidecar:
    path, stem = spec.sidecar_folder / name, name.removesuffix(".parquet")
    tar = spec.tar_folder / f"{stem}.tar"
    if not tar.is_file():
        for suffix in _COMPRESSED_SUFFIXES:
            if (compressed := spec.tar_folder / f"{stem}{suffix}").exists():
                raise SourceError(f"{compressed} is compressed", DECOMPRESS)
        raise SourceError(f"{tar} is missing, the TAR of the sidecar {name}", "put it there, or correct data_root")
    try:
        file = InputFile(name, str(path), "parquet", path.stat().st_size, stamp_of(path))
    except OSError as error:
        raise SourceError(f"cannot read {path}: {first_line(error)}", "mend or remove it") from None
    return Sidecar(tier, file, f"{stem}.tar", tar.stat().st_size)


def _wanted(spec: TarSpec) -> list[str]:
    return list(dict.fromkeys((spec.uid, spec.source, *spec.cells, *spec.carried)))


def carried_schema(sidecars: list[Sidecar], spec: TarSpec) -> pa.Schema:
    """One type for each target and extra. Every sidecar's columns are checked before any TAR is opened."""
    kinds = dict.fromkeys(spec.carried, pa.null())
    for file in (sidecar.file for sidecar in sidecars):
        with open_parquet(file) as parquet:
            schema = parquet.schema_arrow
        for name in _wanted(spec):
            if (copies := schema.names.count(name)) != 1:
                problem = "more than one column" if copies else "no column"
                raise UsageError(f'the sidecar {file.name} has {problem} "{name}"', suggestion(name, schema.names))
            kind = plain(schema.field(name).type)
            numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind in (pa.bool_(), pa.null())
            if not numeric and (name in spec.targets or kind != pa.large_string()):
                needed = "numbers" if name in spec.targets else "numbers or text"
                raise UsageError(f'"{name}" in {file.name} holds {described(kind)}', f"name a column of {needed}")
            try:
                if name in kinds:
                    kinds[name] = merged(kinds[name], kind if name in spec.extra else pa.float64(), name)
            except TypeConflict as conflict:
                raise SourceError(f"{conflict} in {file.name}", "give the column one type in every sidecar") from None
    return pa.schema({name: pa.float64() if kind == pa.null() else kind for name, kind in kinds.items()})


def read_rows(sidecar: Sidecar, spec: TarSpec, carried: pa.Schema) -> pa.Table:
    """A sidecar's rows: `uid`, `cell` and `source` as text, and the carried columns."""
    with open_parquet(sidecar.file) as parquet:
        table = parquet.read(_wanted(spec), use_threads=False)
        table.validate(full=True)

    def refuse(wrong: pa.ChunkedArray, name: str, problem: str) -> None:
        if pc.any(wrong).as_py():
            row = pc.index(wrong, True).as_py() + 1
            raise SourceError(f'"{name}" in row {row:,} of {sidecar.file.name} is {problem}', "correct that sidecar")

    def column(name: str, kind: pa.DataType) -> pa.ChunkedArray:
        if not pa.types.is_floating(kind):  # a float has NaN to stand for null
            refuse(table[name].is_null(), name, "null")
        try:
            return table[name].cast(kind, safe=name in spec.extra)
        except pa.ArrowInvalid as error:
            raise SourceError(f'"{name}" in {sidecar.file.name} does not fit {kind}: {first_line(error)}') from None

    labels = [column(name, pa.string()) for name in spec.cells]
    if len(labels) > 1:  # so that ("a/b", "c") and ("a", "b/c") stay two cells
        labels = [pc.replace_substring_regex(label, r"([\\/])", r"\\\1") for label in labels]
    columns = {
        "uid": column(spec.uid, pa.string()),
        "cell": pc.binary_join_element_wise(*labels, "/") if labels else pa.repeat("all", len(table)),
        "source": column(spec.source, pa.string()),
    }
    rows = pa.table(columns | {field.name: column(field.name, field.type) for field in carried})
    for name, values in zip(spec.targets, targets_of(rows, spec.targets).T, strict=True):
        refuse(pa.array(abs(values) > np.finfo(np.float32).max), name, "not finite as a float32")
    return rows


def targets_of(rows: pa.Table | pa.RecordBatch, names: tuple[str, ...]) -> np.ndarray:
    """The targets as a float64 matrix with a column for each name. A null becomes NaN."""
    values = np.empty((len(rows), len(names)))
    for index, name in enumerate(names):
        values[:, index] = rows[name].cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return values


def locate(sidecar: Sidecar, uids: list[str], spec: TarSpec) -> np.ndarray:
    """The offset and size of each uid's member, as two columns."""
    path, suffix = spec.tar_folder / sidecar.tar, spec.suffix.encode()
    members = [entry for entry in entries(path) if entry.name.endswith(suffix)]
    found = [each.name.rpartition(b"/")[2].removesuffix(suffix).decode(errors="backslashreplace") for each in members]
    if found != uids:
        raise SourceError(
            f"{path} does not match {sidecar.file.name}: {_difference(found, uids, spec.suffix)}",
            f"the {spec.suffix} members must be the sidecar's uids, one to one and in order",
        )
    for member in members:
        if not member.is_regular:
            raise SourceError(
                f"{member.name.decode(errors='replace')} in {path} is a link or a sparse file, not one run of bytes",
                "write the TAR again with `tar --dereference --hard-dereference`, and without --sparse",
            )
    return np.array([(member.offset, member.size) for member in members], np.int64).reshape(-1, 2)


def _difference(found: list[str], uids: list[str], suffix: str) -> str:
    at, (member, uid) = next(each for each in enumerate(zip_longest(found, uids)) if each[1][0] != each[1][1])
    if not found:
        return f'it has no member that ends in suffix = "{suffix}"'
    if uid is not None and uid not in found:
        return f'the uid "{uid}" in row {at + 1:,} has no member'
    if member is not None and member not in uids:
        return f"the member {member}{suffix} has no row"
    for name in (uid, member):
        if name is not None and name in uids[:at]:
            return f'the uid "{name}" is repeated'
    return f'the members are out of order: row {at + 1:,} is "{uid}", but member {at + 1:,} is {member}{suffix}'
