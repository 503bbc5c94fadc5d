"""How rows are recognised: by prints, which are 64-bit hashes of what names them, and by MinHash signatures."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from mixlake.catalog import schemas
from mixlake.inputs.tables import hash_in
from mixlake.storage.arrays import mapped
from mixlake.storage.files import temporary
from mixlake.text.signatures import SIGNATURE, SignatureIndex, as_matrix
from mixlake.text.urls import ascii_domain, canonical, domains_of, is_url

# The stage columns that recognise a row. All of them survive its erasure.
COLUMNS = ("source", "ordinal", "hash", "unedited_hash", "key", "url", "id", "n_chars", "signature")
# Texts that are 0.8 similar agree in 102 of a signature's 128 bytes, give or take 5. A takedown errs toward dropping.
_MOST_AGREEMENT_OF_STRANGERS = 95


def _print(text: str) -> int:
    return xxh3_64_intdigest(text.encode(errors="surrogateescape"))


def _print_of_name(name: str) -> int:
    return _print(canonical(name) if is_url(name) else name.strip())


def _print_of_domain(domain: str) -> int:
    return _print(f"\0{domain}")


def within(prints: np.ndarray, source: str) -> np.ndarray:
    """The prints as they count in one source alone."""
    return prints ^ np.uint64(_print(source))


def entry_prints(entries: pa.Table) -> pa.Table:
    """For a list's copy, the table `PRINTS`. An entry has a print for each thing that it may stand for."""
    found = [schemas.PRINTS.empty_table()]
    done = 0
    for batch in entries.to_batches(1 << 16):
        if "domain" in batch.schema.names:
            readings = [[_print_of_domain(ascii_domain(each))] for each in batch["domain"].to_pylist()]
        else:
            readings = list(map(_readings, batch["hash"].to_pylist(), batch["key"].to_pylist()))
        numbers = done + np.repeat(np.arange(len(batch)), list(map(len, readings)))
        found.append(pa.table([[each for own in readings for each in own], numbers], schema=schemas.PRINTS))
        done += len(batch)
    return pa.concat_tables(found)


def _readings(hash: int | None, name: str | None) -> list[int]:
    names = [] if hash is None else [str(hash)]
    if name := (name or "").strip():  # a CSV file of mixlake's own has a quote before what could pass for a formula
        names += dict.fromkeys([name, name.removeprefix("'").strip() or name])
    return [*map(_print_of_name, names), *(number for number in map(hash_in, names) if number is not None)]


def scoped_prints(prints: pa.Table, sources: Sequence[str] | None) -> tuple[np.ndarray, np.ndarray]:
    """The two columns of `PRINTS`, for a list that may be limited to some sources."""
    values, entries = (column.to_numpy() for column in prints.columns)
    if sources is None:
        return values, entries
    return np.concatenate([values[:0], *(within(values, each) for each in sources)]), np.tile(entries, len(sources))


def _name_prints(names: pa.Array) -> pa.Array:
    encoded = names.dictionary_encode()
    return pa.array(list(map(_print_of_name, encoded.dictionary.to_pylist())), pa.uint64()).take(encoded.indices)


def fingerprints_of(rows: pa.RecordBatch) -> list[pa.Array]:
    """The columns `FINGERPRINT` of these stage rows. That two texts are empty makes them no twins."""
    hashes = pc.if_else(pc.greater(rows["n_chars"], 0), rows["hash"], None)
    return [hashes, rows["unedited_hash"], _name_prints(rows["url"]), rows["signature"].cast(pa.binary())]


@dataclass(frozen=True)
class Finder:
    """Finds the rows that some entries and fingerprints cover. Its arrays are mapped files, which workers share.

    A mark is one such entry or fingerprint.
    """

    folder: Path
    has_domains: bool

    @classmethod
    def of(cls, marks: pa.Table, scratch: Path, has_domains: bool = False) -> "Finder":
        """`marks` has the column `entry`, those of `FINGERPRINT`, or both. A row of it is known by its number."""
        (folder := temporary(scratch)).mkdir()
        columns = [marks[name] for name in ("entry", "hash", "unedited_hash", "url") if name in marks.schema.names]
        numbers, prints = _pairs(columns)
        order = np.lexsort((numbers, prints))
        is_first = np.append(True, prints[order][1:] != prints[order][:-1])[: len(order)]
        signatures = marks["signature"] if "signature" in marks.schema.names else pa.chunked_array([], pa.binary())
        arrays = {"prints": prints[order[is_first]], "owners": numbers[order[is_first]], "signed": _valid(signatures)}
        for name, array in arrays.items():
            (folder / name).write_bytes(array.data)
        if len(arrays["signed"]):
            SignatureIndex.write(folder, (as_matrix(each.drop_null().cast(SIGNATURE)) for each in signatures.chunks))
        return cls(folder, has_domains)

    def named(self, rows: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of a row's index and the first mark that has one of its prints, in order."""
        known = mapped(self.folder / "prints", np.uint64)
        if not (len(known) and len(rows)):
            return np.empty(0, np.int64), np.empty(0, np.int64)
        names = _name_prints(pa.concat_arrays([rows[name] for name in ("key", "url", "id")]))
        indexes, prints = _pairs(
            [rows["hash"], rows["unedited_hash"], *(names.slice(at * len(rows), len(rows)) for at in range(3))]
        )
        if self.has_domains:
            domains = [domains_of(url) if url else [] for url in rows["url"].to_pylist()]
            indexes = np.append(indexes, np.repeat(np.arange(len(rows)), list(map(len, domains))))
            prints = np.append(prints, np.array([_print_of_domain(each) for own in domains for each in own], np.uint64))
        indexes, prints = np.tile(indexes, 2), np.append(prints, within(prints, rows["source"][0].as_py()))
        places = known.searchsorted(prints).clip(max=len(known) - 1)
        is_known = known[places] == prints
        pairs = np.unique([indexes[is_known], mapped(self.folder / "owners", np.int64)[places[is_known]]], axis=1)
        return pairs[0], pairs[1]

    def covering(self, rows: pa.RecordBatch) -> np.ndarray:
        """For each row, the number of a mark that names it or that it resembles; -1 if there is none."""
        marks, signed = np.full(len(rows), -1), mapped(self.folder / "signed", np.int64)
        if len(signed) and len(worded := _valid(rows["signature"])):
            bars = np.full(len(signed), _MOST_AGREEMENT_OF_STRANGERS, np.uint8)
            queries = as_matrix(rows["signature"].drop_null())
            for found in SignatureIndex(self.folder).alike(queries, bars, only_first=True):
                marks[worded[found[:, 0]]] = signed[found[:, 1]]
        indexes, owners = self.named(rows)
        indexes, firsts = np.unique(indexes, return_index=True)
        marks[indexes] = owners[firsts]
        return marks


def _valid(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.flatnonzero(column.is_valid().to_numpy(zero_copy_only=False))


def _pairs(columns: Sequence[pa.Array | pa.ChunkedArray]) -> tuple[np.ndarray, np.ndarray]:
    """The prints in these columns that are not null, as two arrays: the index of each one's row, and the prints."""
    values = [each.drop_null().to_numpy().astype(np.uint64) for each in columns]
    return np.concatenate(list(map(_valid, columns))), np.concatenate(values)
