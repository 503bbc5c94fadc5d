"""The lake's table of tombstones. Builds only add to it; `build --restore` alone takes any away."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from mixlake.catalog import schemas
from mixlake.catalog.model import ListCopy, Tombstones
from mixlake.catalog.parts import read_table
from mixlake.erasure.matching import Listed, identities, prints_of
from mixlake.erasure.prints import scoped_prints
from mixlake.errors import DamageError
from mixlake.recipe.model import Exclude
from mixlake.storage.digests import digest_of
from mixlake.storage.lake_files import DamagedTable, LakeFiles
from mixlake.text.words import scramble

_STEMS = ("catalog/tombstones", "verdicts/tombstones")


class LostTombstones(DamageError):
    """Neither copy of the table can be read."""


def read_tombstones(lake: LakeFiles, record: Tombstones | None) -> pa.Table:
    if not (record and record.copies):
        return schemas.TOMBSTONES.empty_table()
    for copy in record.copies:
        with suppress(DamagedTable):
            return read_table(lake, copy)
    raise LostTombstones(
        f"both copies of the lake's tombstones are damaged or missing, {lake.local(record.copies[0])} among them",
        "pull a copy of the lake, or run `mixlake build --restore`, which keeps only the present lists' entries",
    )


def stored(lake: LakeFiles, record: Tombstones | None, table: pa.Table) -> Tombstones:
    """The record with `table` in place of its own."""
    table = table.take(np.unique(_identities(table), return_index=True)[1])
    return replace(
        record or Tombstones(),
        copies=tuple(lake.add_table(stem, table) for stem in _STEMS),
        entries=hashlib.sha256(_taking_twins(table).data).hexdigest()[:32],
    )


def _identities(table: pa.Table) -> np.ndarray:
    return scramble(identities(table) ^ table["entry"].to_numpy()) + table["takes_twins"].to_numpy().astype(np.uint64)


def _taking_twins(table: pa.Table) -> np.ndarray:
    return np.unique(table["entry"].filter(table["takes_twins"]).to_numpy())


def with_more(lake: LakeFiles, record: Tombstones | None, more: Iterable[pa.Table]) -> Tombstones | None:
    """The record with these tombstones too. If any is new, it says that the lake is still to be erased."""
    table, added = read_tombstones(lake, record), pa.concat_tables([schemas.TOMBSTONES.empty_table(), *more])
    added = added.filter(~np.isin(_identities(added), _identities(table)))
    if len(added):
        record = stored(lake, record, pa.concat_tables([table, added]))
        # A new entry may name a row that has left the lake, and that a repo's history still has.
        has_new_entry = not np.isin(added["entry"].to_numpy(), table["entry"].to_numpy()).all()
        return replace(retagged(record) if has_new_entry else record, is_applied=False)
    return stored(lake, record, table) if record and not all(map(lake.is_intact, record.copies)) else record


def retagged(record: Tombstones) -> Tombstones:
    return replace(record, tag=digest_of(record.tag, [each.sha256 for each in record.copies])[:8])


def for_entries(name: str, entries: np.ndarray, takes_twins: bool) -> pa.Table:
    columns = [pa.repeat(name, len(entries)), entries, pa.repeat(takes_twins, len(entries))]
    return pa.table(
        [*columns, *(pa.nulls(len(entries), kind) for kind in schemas.FINGERPRINT.values())], schemas.TOMBSTONES
    )


def of_lists(lake: LakeFiles, excludes: Iterable[Exclude], copies: Mapping[str, ListCopy]) -> Iterator[pa.Table]:
    """The tombstones for the entries of those lists that erase."""
    for exclude in (each for each in excludes if each.erase and each.name in copies):
        entries, _ = scoped_prints(prints_of(lake, copies[exclude.name]), exclude.sources)
        yield for_entries(exclude.name, entries, exclude.takes_twins)


def catcher(lake: LakeFiles, record: Tombstones) -> Listed:
    """What finds the rows that the entries name, whose fingerprints then become tombstones."""
    return Listed(
        list_name="",
        digest=record.entries,
        load=lambda: _taking_twins(read_tombstones(lake, record)),
        takes_twins=True,
        has_domains=True,
        only_erased=True,
    )


def of_caught(table: pa.Table, caught: pa.Table) -> pa.Table:
    """The tombstones for the rows that `catcher` has found. `table` has their entries."""
    entries = table.filter(np.isin(table["entry"].to_numpy(), caught["entry"].to_numpy())).combine_chunks()
    names = entries["list"].take(pc.index_in(caught["entry"], entries["entry"]))
    columns = [names, caught["entry"], pa.repeat(True, len(caught)), *(caught[name] for name in schemas.FINGERPRINT)]
    return pa.table(columns, schemas.TOMBSTONES)


def buried_by(lake: LakeFiles, table: pa.Table, exclude: Exclude, copy: ListCopy) -> pa.Table:
    """The fingerprints among the tombstones that belong to one of a list's entries."""
    table = table.filter(identities(table) != 0)
    if len(table):
        prints = prints_of(lake, copy)
        entries = np.append(scoped_prints(prints, None)[0], scoped_prints(prints, exclude.sources or ())[0])
        table = table.filter(np.isin(table["entry"].to_numpy(), entries))
    return table.select(list(schemas.FINGERPRINT))


def named_by(table: pa.Table, entries: Iterable[pa.Table]) -> pa.Table:
    """The tombstones of these entries: their own, and the fingerprints in `table` that belong to them."""
    named = pa.concat_tables([schemas.TOMBSTONES.empty_table(), *entries])
    is_named = np.isin(table["entry"].to_numpy(), _taking_twins(named)) & table["takes_twins"].to_numpy()
    return pa.concat_tables([table.filter(is_named), named])
