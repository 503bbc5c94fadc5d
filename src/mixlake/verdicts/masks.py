"""Masks from an outside audit: one byte for each kept document, where non-zero drops it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.catalog import schemas
from mixlake.catalog.model import Masks
from mixlake.errors import ContaminationError, first_line
from mixlake.messages.progress import Progress
from mixlake.storage.digests import digest_of, sha256_of
from mixlake.storage.lake_files import LakeFiles, Stored
from mixlake.workers.database import Connection, run

SUMMARY = "filter.json"
_WAY_OUT = 'audit the `kept` view again, writing a new filter.json, or drop the masks with --exclude-dir ""'


def masks_changed(folder: Path, masks: Masks) -> bool:
    """Whether the folder holds other bytes than the lake's copy. A folder that is gone leaves the copy in force."""
    copies = masks.by_name.items() if folder.is_dir() else ()
    return any(not (folder / name).is_file() or sha256_of(folder / name) != copy.sha256 for name, copy in copies)


def copy_masks(lake: LakeFiles, folder: Path, old: Masks | None, sources: Sequence[str], progress: Progress) -> Masks:
    """The lake's copy of the masks in `folder`. Refuses any that cannot vouch for every source."""
    copies = {name: each for name, each in old.by_name.items() if lake.is_intact(each)} if old else {}

    def read(name: str, what: str) -> bytes:
        try:
            return lake.read(copies[name]) if name in copies and not folder.is_dir() else (folder / name).read_bytes()
        except OSError as error:
            raise ContaminationError(f"cannot read {what}, {folder / name}: {first_line(error)}", _WAY_OUT) from None

    def store(name: str, data: bytes) -> Stored:
        if name in copies and copies[name].sha256 == hashlib.sha256(data).hexdigest():
            return copies[name]
        return lake.add_bytes("masks/mask", data, Path(name).suffix)

    summary = read(SUMMARY, "the audit's summary")
    _check_summary(summary, folder / SUMMARY, sources, progress)
    by_source = {name: store(f"{name}.u8", read(f"{name}.u8", f'the mask of source "{name}"')) for name in sources}
    return Masks(summary=store(SUMMARY, summary), by_source=by_source)


def _check_summary(data: bytes, path: Path, sources: Sequence[str], progress: Progress) -> None:
    try:
        summary = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ContaminationError(f"{path} is not JSON: {first_line(error)}", _WAY_OUT) from None
    named = summary.get("sources") if isinstance(summary, dict) else None
    if not isinstance(named, dict) or not set(named) & set(sources):
        raise ContaminationError(f'{path} names no source of this lake under "sources"', _WAY_OUT)
    scanned: Any = summary.get("scanned_sources")
    if scanned is None:
        progress.warn(f"{path} has no scanned_sources, so only the masks show that the audit covered every source")
    elif missed := [name for name in sources if not isinstance(scanned, list | dict) or name not in scanned]:
        raise ContaminationError(f"scanned_sources in {path} lacks: {', '.join(missed)}", _WAY_OUT)


def apply_masks(
    lake: LakeFiles, masks: Masks, subjects: Mapping[str, str], connection: Connection, progress: Progress
) -> tuple[Stored, dict[str, str]]:
    """The table of masked documents, and the catalog's `mask_subjects` with these added. `connection` has the views."""
    found, subjects = [], dict(subjects)
    stated = json.loads(lake.read(masks.summary))["sources"]
    for source, mask in masks.by_source.items():
        count, documents = run(connection, "verdicts/mask_subject", source=source).fetchall()[0]
        if count != mask.size:
            raise ContaminationError(
                f'the mask {source}.u8 has {mask.size:,} bytes, but source "{source}" has {count:,} kept documents',
                _WAY_OUT,
            )
        if subjects.setdefault(digest_of(source, mask.sha256, masks.summary.sha256), documents) != documents:
            raise ContaminationError(
                f'the kept documents of source "{source}" have changed since {source}.u8 was first applied', _WAY_OUT
            )
        connection.register("marked", pa.table({"place": np.flatnonzero(np.fromfile(lake.local(mask), np.uint8))}))
        ordinals = run(connection, "verdicts/mask_ordinals", source=source).fetchnumpy()["ordinal"]
        claimed = stated[source].get("dropped_docs") if isinstance(stated.get(source), dict) else None
        if claimed not in (None, len(ordinals)):
            progress.warn(f"{SUMMARY} gives dropped_docs {claimed} for {source}, but its mask drops {len(ordinals):,}")
        found.append(pa.table([pa.repeat(source, len(ordinals)), ordinals], schemas.IDENTITIES))
    return lake.trust(lake.add("verdicts/masked", partial(pq.write_table, pa.concat_tables(found)))), subjects
