"""Audit a lake: its catalog against its files."""

from mixlake.catalog.codec import decode_catalog
from mixlake.catalog.model import Catalog, Part
from mixlake.catalog.retention import files_of
from mixlake.errors import first_line
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.storage.folders import CATALOG, CATALOG_BACKUP
from mixlake.storage.lake_files import OWN_PATH, LakeFiles
from mixlake.verification.audit import Audit, Checksums


def verify_lake(lake: LakeFiles, progress: Progress) -> Audit:
    """Hash every file that the catalog lists. The audit's shards are the stage files, and its samples their rows."""
    audit = Audit(lake.folder.resolve().name, nouns=("stage file", "row"))
    with lake.as_reader(create=False):
        catalog = _decoded(lake, CATALOG, audit)
        if catalog is None and (lake.folder / CATALOG_BACKUP).exists():
            catalog = _decoded(lake, CATALOG_BACKUP, audit)
        if catalog:
            _check_files(lake, catalog, audit, progress)
    return audit


def _decoded(lake: LakeFiles, name: str, audit: Audit) -> Catalog | None:
    try:
        return decode_catalog((lake.folder / name).read_bytes(), f"the lake {lake}", lake)
    except FileNotFoundError:
        audit.fault(name, "is missing")
    except (OSError, ValueError, RecursionError) as error:
        audit.fault(name, f"is damaged: {first_line(error)}")
    return None


def _check_files(lake: LakeFiles, catalog: Catalog, audit: Audit, progress: Progress) -> None:
    listed = files_of(lake, catalog)
    parts = [each for each in listed.values() if isinstance(each, Part)]
    with progress.step("verifying", sum(stored.size for stored in listed.values()), "B") as meter:
        checksums = Checksums(lake.folder, CATALOG, audit, meter)
        for path, stored in listed.items():
            if checksums.check(path, stored.size, stored.sha256, isinstance(stored, Part)) is False:
                # Bit rot leaves a file's stamp as it was, so `build` would go on trusting the cached digest.
                lake.digests.forget(path)
    if catalog.is_upgraded:
        lake.digests.save()
    pins = [each.tokenizer for each in catalog.snapshots_of(catalog.last_mix or "") if each.tokenizer]
    audit.vocab_size = pins[0].vocab_size if pins else None
    audit.shards, audit.shards_sha256 = len(parts), checksums.shards_sha256
    audit.samples, audit.tokens = sum(part.rows for part in parts), sum(part.tokens for part in parts)
    for name in sorted(file.relative_to(lake.folder).as_posix() for file in lake.folder.glob("stage/*/*.parquet")):
        if not OWN_PATH.fullmatch(name):
            audit.fault(name, f"is a stray: {CATALOG} does not list it, and a glob over the stage would read it")
    if leftovers := sum(path.startswith("parts/") and path not in listed for path in lake.tables_on_disk()):
        progress.warn(
            f"{CATALOG} does not list {counted(leftovers, 'stage file')} of a running or interrupted build;"
            " the next build sweeps what it does not need"
        )
