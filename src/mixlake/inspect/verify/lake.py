"""Audit a lake: its catalog against its files."""

import re
from pathlib import Path

from mixlake.catalog.model import Catalog
from mixlake.catalog.store import CATALOG, TOKENIZER, damaged, decode_catalog, reading
from mixlake.errors import first_line
from mixlake.runtime.audit import Audit, Checksums
from mixlake.runtime.folders import CATALOG_BACKUP
from mixlake.runtime.progress import Progress
from mixlake.runtime.quantities import counted

_NAMED_BY_CONTENT = re.compile(r"part-\d+-[0-9a-f]{16}\.parquet")


def verify_lake(lake: Path, progress: Progress) -> Audit:
    """The audit's shards are the stage files, and its samples their rows."""
    audit = Audit(lake.resolve().name)
    if _decoded(lake, CATALOG, audit):
        with reading(lake) as catalog:
            _check_files(lake, catalog, audit, progress)
    elif (lake / CATALOG_BACKUP).exists() and (spare := _decoded(lake, CATALOG_BACKUP, audit)):
        _check_files(lake, spare, audit, progress)
    return audit


def _decoded(lake: Path, name: str, audit: Audit) -> Catalog | None:
    try:
        return decode_catalog((lake / name).read_bytes(), f"the lake {lake}")
    except FileNotFoundError:
        audit.fault(name, "is missing")
    except (OSError, ValueError, RecursionError) as error:
        audit.fault(name, f"is damaged: {first_line(error)}")
    return None


def _check_files(lake: Path, catalog: Catalog, audit: Audit, progress: Progress) -> None:
    parts = {part.path: part for stage in catalog.stage.values() for part in stage.parts}
    listed = {stored.path: stored for stored in catalog.stored()}
    with progress.step("verifying", sum(stored.size for stored in listed.values()), "B") as meter:
        checksums = Checksums(lake, CATALOG, audit, meter)
        for path, stored in listed.items():
            if checksums.check(path, stored.size, stored.sha256, path in parts) is False:
                damaged(lake, path)  # rot leaves a file's stamp as it was, and `build` would go on trusting it
        if catalog.tokenizer:
            audit.vocab_size = catalog.tokenizer.vocab_size
            checksums.check(TOKENIZER, None, catalog.tokenizer.sha256)
    audit.shards, audit.shards_sha256 = len(parts), checksums.shards_sha256
    audit.samples, audit.tokens = sum(part.rows for part in parts.values()), sum(part.tokens for part in parts.values())
    leftovers = 0
    for file in sorted(lake.glob("stage/*/*.parquet")):
        if (name := file.relative_to(lake).as_posix()) in listed:
            continue
        if _NAMED_BY_CONTENT.fullmatch(file.name):
            leftovers += 1
        else:
            audit.fault(name, f"is a stray: {CATALOG} does not list it, and a glob over the stage would read it")
    if leftovers:
        progress.warn(
            f"{CATALOG} does not list {counted(leftovers, 'stage file')} of a running or interrupted build;"
            " the next build sweeps what it does not need"
        )
