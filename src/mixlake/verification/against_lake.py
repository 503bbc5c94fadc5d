"""Compare an export's documents with the plan and the stage that it was made from."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mixlake.catalog.reading import reading
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import views_script
from mixlake.erasure.losses import erased_among
from mixlake.errors import MixlakeError, UsageError
from mixlake.export.documents import ExportInput, prepare_documents
from mixlake.export.extra_files import TOKENIZER
from mixlake.export.layout import Shard, shards_of
from mixlake.export.stream import more_columns, names_for, open_stream
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.recipe.portable import NOT_SHOWN
from mixlake.storage.lake_files import DamagedTable, LakeFiles
from mixlake.storage.manifests import manifest_path
from mixlake.storage.places import Place, ref_to
from mixlake.verification.audit import Audit
from mixlake.verification.digests import digest_stage
from mixlake.verification.inventory import Inventory, ShardId
from mixlake.workers.database import Connection, literal_path, run, script
from mixlake.workers.executors import Workers
from mixlake.workers.resources import Resources


@dataclass(frozen=True)
class Expected:
    """What the lake says that an export should hold."""

    db: Connection  # with the table `planned`
    staged: Path  # the digests of the staged documents
    splits: set[str]  # those that can be compared


def expected_by(
    tables: Tables,
    splits: list[str],
    inventory: Inventory,
    db: Connection,
    scratch: Path,
    workers: Workers,
    audit: Audit,
    progress: Progress,
) -> Expected | None:
    """Lay these splits of the snapshot's plan out as the export's files, and digest its stage.

    Gives None if the snapshot cannot be compared with the export, and records why in `audit`.
    """
    staged = scratch / "staged.parquet"
    lake, plan, format, encoding = tables.lake, tables.plan, inventory.format, inventory.encoding
    needed = (*plan.files(), *(each.table for each in tables.snapshot.verdicts), *tables.all_parts)
    if lost := [stored.path for stored in needed if not lake.is_intact(stored)]:
        for path in lost:
            audit.fault(f"{lake}/{path}", "is damaged or missing, so no document was compared")
        return None
    if _has_erased(tables, splits, workers.resources, inventory.manifest, audit):
        return None
    if inventory.val_by == NOT_SHOWN:
        progress.warn("the manifest hides --val-by, so the parts were compared with the validation split alone")
    tokenizer = (inventory.folder.absolute() / TOKENIZER, inventory.own_tokenizer) if inventory.own_tokenizer else None
    origin = ExportInput(lake, encoding, format.columns + encoding.more_columns, scratch / "copies", tokenizer)
    try:
        db.execute(views_script(tables, names_for(encoding.more_columns, inventory.val_by)))
        if more_columns(db, tables, format, encoding.more_columns) != encoding.more_columns:
            raise UsageError("its columns are not those of `kept`")
        if format.masks and not encoding.has_masks and tables.recipe.has_masks:
            raise UsageError("it has loss masks, and the export has none")
        val_by = None if inventory.val_by == NOT_SHOWN else inventory.val_by
        open_stream(db, encoding, val_by, Progress.silent(), splits)
        prepare_documents(db, tables, origin, workers, progress)
        digest_stage(tables, origin, staged, progress)
        shards = _planned_shards(db, tables, inventory)
    except (DamagedTable, UsageError) as error:
        if isinstance(error, DamagedTable):
            lake.digests.forget(error.path)
        audit.fault(str(lake), f"cannot be compared with: {error.args[0]}")
        return None
    firsts = {shard.phase: shard.number for shard in reversed(shards) if shard.phase is not None}
    if "train" in splits and firsts != {phase["name"]: phase["first_shard"] for phase in inventory.phases}:
        audit.fault(inventory.manifest, "gives other phases than the lake's plan")
    listed = {split for split, _ in inventory.shards if split.partition("/")[0] in splits}
    names, numbers, starts = zip(*((each.split, each.number, each.start) for each in shards), strict=True)
    run(db, "verify/planned", splits=list(names), numbers=list(numbers), starts=list(starts))
    return Expected(
        db, staged, {split for split in listed if "/" not in split or inventory.val_by != NOT_SHOWN} | {*names}
    )


def check_for_erasures(lake: LakeFiles, folder: Place, resources: Resources, audit: Audit) -> None:
    """Record a fault if `lake` has the export's snapshot, and has erased one of its documents."""
    with suppress(MixlakeError), reading(lake, ref_to(folder)) as [tables]:
        for side, splits in tables.sides:
            _has_erased(side, splits, resources, (manifest_path(folder) or folder).name, audit)


def _has_erased(tables: Tables, splits: list[str], resources: Resources, manifest: str, audit: Audit) -> bool:
    if erased := erased_among(tables, resources, splits):
        audit.fault(
            manifest, f"covers {erased.documents} that {erased.lists} has had erased: delete or overwrite the export"
        )
    return erased is not None


def _planned_shards(db: Connection, tables: Tables, inventory: Inventory) -> list[Shard]:
    """The plan's shards in the export's format.

    The first release left a short last shard of `llmc` by itself, and its exports must still verify.
    """
    if inventory.format.joins_short_shards and not inventory.phases:
        unjoined = shards_of(db, tables.recipe, replace(inventory.format, joins_short_shards=False), inventory.encoding)
        if {(each.split, each.number) for each in unjoined} == set(inventory.shards):
            return unjoined
    return shards_of(db, tables.recipe, inventory.format, inventory.encoding)


def planned_lengths(expected: Expected, inventory: Inventory, shard: ShardId) -> Iterator[np.ndarray]:
    """The lengths that a shard's documents should have, with their separators, in batches."""
    separators = len(inventory.encoding.before) + len(inventory.encoding.after)
    planned = expected.db.sql(script("verify/lengths"), params={"split": shard[0], "shard": shard[1]})
    for batch in planned.to_arrow_reader(1 << 18):
        yield batch["n_tokens"].to_numpy().astype(np.int64) + separators


def compare_documents(
    expected: Expected, exported: Path, inventory: Inventory, delimited: set[ShardId], audit: Audit
) -> None:
    """Record where the export differs from the plan. `exported` has the `delimited` shards' digests."""
    paths = {"exported": literal_path(exported), "staged": literal_path(expected.staged)}
    found = run(expected.db, "verify/against_plan", **paths).fetchall()
    separators = len(inventory.encoding.before) + len(inventory.encoding.after)
    for split, shard, documents, tokens, sources, differing, position, identity in found:
        if split not in expected.splits:
            continue
        entry = inventory.shards.get((split, shard))
        if entry is None:
            audit.fault(inventory.manifest, f"lacks shard {shard} of {split}, which the lake's plan has")
            continue
        if (entry["docs"], entry["tokens"], entry["sources"]) != (documents, tokens + separators * documents, sources):
            audit.fault(
                inventory.manifest, f"gives other docs, tokens or sources for {entry['file']} than the lake's plan"
            )
        if differing and (split, shard) in delimited:
            audit.fault(
                entry["file"],
                f"differs from the lake's plan in {counted(differing, 'document')}; the first is at position "
                f"{position}, where the plan has {identity or 'none'}",
            )
