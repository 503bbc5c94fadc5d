"""Audit an export: its manifest, every shard, the two splits against each other and, if given, the lake's plan."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from mixlake.audit import Audit, Checksums
from mixlake.catalog.erasures import erased_among
from mixlake.catalog.reading import reading
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import views_script
from mixlake.database import Connection, connect, literal_path, run, script
from mixlake.errors import StaleError, UsageError
from mixlake.export.documents import Origin, prepare_documents
from mixlake.export.extra_files import TOKENIZER
from mixlake.export.formats import flat
from mixlake.export.formats.base import Target
from mixlake.export.layout import Shard, shards_of
from mixlake.export.stream import more_columns, open_stream
from mixlake.inspect.verify.digests import digest_file, digest_stage, digests_of
from mixlake.inspect.verify.inventory import Inventory, read_inventory
from mixlake.inspect.verify.shard import Findings, read_shard
from mixlake.progress import Progress
from mixlake.quantities import counted
from mixlake.recipe.portable import NOT_SHOWN
from mixlake.storage.lake_files import DamagedTable, LakeFiles
from mixlake.workers.executors import Workers
from mixlake.workers.resources import Resources

Place = tuple[str, int]  # a shard's split and number


def verify_export(
    folder: Path, lake: LakeFiles | None, ref: str | None, resources: Resources, progress: Progress
) -> Audit:
    """The audit's samples are documents, and its figures count both splits.

    In `lake`, the documents are compared with the snapshot `ref`, or else with the one that the manifest names.
    """
    audit = Audit(folder.resolve().name, nouns=("shard", "document"))
    with ExitStack() as stack:
        if lake:
            lake.require()
        inventory = read_inventory(folder, audit)
        if inventory is None:
            return audit
        audit.vocab_size = inventory.encoding.vocab_size
        tables = None
        try:
            [tables] = stack.enter_context(reading(lake, ref or folder)) if lake else [None]
        except StaleError:
            audit.fault(
                inventory.manifest, f"was not made from the plan of any snapshot in {lake}, so no document was compared"
            )
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mixlake-")))
        db = stack.enter_context(connect(resources, scratch))
        exported, staged = scratch / "exported.parquet", scratch / "staged.parquet"
        sound = _check_extra_files(folder, inventory, audit)
        compared: set[str] = set()  # the splits
        if tables and inventory.own_tokenizer and TOKENIZER not in sound:
            audit.fault(TOKENIZER, "is not the tokenizer of these ids, so no document was compared")
        elif tables:
            with Workers(resources) as workers:
                compared = _open_plan(db, tables, folder, inventory, staged, workers, audit, progress)
        total = sum(each.bytes or 0 for entry in inventory.shards.values() for each in (entry, *entry.companions))
        with digest_file(exported) as digests, progress.step("verifying", total, "B") as meter:
            checksums = Checksums(folder, inventory.manifest, audit, meter)
            whole = {
                place
                for place in inventory.shards
                if _check_shard(
                    folder, inventory, place, db if place[0] in compared else None, checksums, digests, audit, progress
                )
            }
            if compared and tables and tables.snapshot.masks:
                for name, stored in tables.snapshot.masks.by_name.items():
                    Checksums(folder, "the lake", audit, meter).check(f"filter/{name}", stored.size, stored.sha256)
        audit.shards_sha256 = checksums.shards_sha256
        with progress.step("comparing documents"):
            _check_splits(db, exported, inventory, whole, audit)
            if compared:
                _check_plan(db, exported, staged, inventory, whole, compared, audit)
    return audit


def _check_extra_files(folder: Path, inventory: Inventory, audit: Audit) -> set[str]:
    """Gives the names of those that are sound."""
    checksums, sound = Checksums(folder, inventory.manifest, audit, Progress.silent().meter("")), set()
    for each in inventory.extra_files:
        sha256 = inventory.own_tokenizer if each.file == TOKENIZER else each.sha256
        if checksums.check(each.file, each.bytes, sha256):
            sound.add(each.file)
    # Its bytes are compared, since unpickling would run whatever the file says.
    if flat.META in sound and (folder / flat.META).read_bytes() != flat.meta(inventory.encoding.vocab_size):
        audit.fault(flat.META, f"does not give the vocab_size of {inventory.manifest}")
    return sound


def _open_plan(
    db: Connection,
    tables: Tables,
    folder: Path,
    inventory: Inventory,
    staged: Path,
    workers: Workers,
    audit: Audit,
    progress: Progress,
) -> set[str]:
    """Make the table `planned` and digest the stage. Gives the splits that the lake can vouch for."""
    lake, plan, format, encoding = tables.lake, tables.snapshot.plan, inventory.format, inventory.encoding
    if not plan or plan.digest != inventory.plan:
        audit.fault(inventory.manifest, f"was not made from the plan of {tables.label}, so no document was compared")
        return set()
    needed = (*plan.files(), *(each.table for each in tables.snapshot.verdicts), *tables.all_parts)
    if lost := [stored.path for stored in needed if not lake.is_intact(stored)]:
        for path in lost:
            audit.fault(f"{lake}/{path}", "is damaged or missing, so no document was compared")
        return set()
    if erased := erased_among(tables, workers.resources, planned=True):
        audit.fault(
            inventory.manifest,
            f"is of an export that holds {erased[0]} that {erased[1]} has had erased: delete or overwrite the export",
        )
        return set()
    if inventory.val_by == NOT_SHOWN:
        progress.warn("the manifest hides --val-by, so the parts were compared with the validation split alone")
    tokenizer = (folder.absolute() / TOKENIZER, inventory.own_tokenizer) if inventory.own_tokenizer else None
    origin = Origin(lake, encoding, format.columns + encoding.more_columns, staged.parent / "copies", tokenizer)
    try:
        db.execute(views_script(tables))
        if more_columns(db, format, encoding.more_columns) != encoding.more_columns:
            raise UsageError("its columns are not those of `kept`")
        open_stream(db, None if inventory.val_by == NOT_SHOWN else inventory.val_by, Progress.silent())
        prepare_documents(db, tables, origin, workers, progress)
        digest_stage(tables, origin, staged, progress)
        shards = _planned_shards(db, tables, inventory)
    except (DamagedTable, UsageError) as error:
        if isinstance(error, DamagedTable):
            lake.digests.forget(error.path)
        audit.fault(str(lake), f"cannot be compared with: {error.args[0]}")
        return set()
    firsts = {shard.phase: shard.number for shard in reversed(shards) if shard.phase is not None}
    if firsts != {phase.name: phase.first_shard for phase in inventory.phases}:
        audit.fault(inventory.manifest, "gives other phases than the lake's plan")
    splits, numbers, starts = zip(*((each.split, each.number, each.start) for each in shards), strict=True)
    run(db, "verify/planned", splits=list(splits), numbers=list(numbers), starts=list(starts))
    return {split for split, _ in inventory.shards if "/" not in split or inventory.val_by != NOT_SHOWN} | {*splits}


def _planned_shards(db: Connection, tables: Tables, inventory: Inventory) -> list[Shard]:
    """The first release left a short last shard of `llmc` by itself, and its exports still verify."""
    if inventory.format.joins_short_shards and not inventory.phases:
        unjoined = shards_of(db, tables.recipe, replace(inventory.format, joins_short_shards=False), inventory.encoding)
        if {(each.split, each.number) for each in unjoined} == set(inventory.shards):
            return unjoined
    return shards_of(db, tables.recipe, inventory.format, inventory.encoding)


def _check_shard(
    folder: Path,
    inventory: Inventory,
    place: Place,
    plan: Connection | None,
    checksums: Checksums,
    digests: pq.ParquetWriter,
    audit: Audit,
    progress: Progress,
) -> bool:
    """Whether the shard's documents could be told apart, so that their digests mean something."""
    entry, encoding = inventory.shards[place], inventory.encoding
    files, is_part = [entry, *entry.companions], "/" in place[0]
    intact = [checksums.check(each.file, each.bytes, each.sha256, each is entry and not is_part) for each in files]
    if None in intact:
        return False
    target, findings = Target([folder / each.file for each in files], entry.docs, entry.tokens, encoding), Findings([])
    planned = _planned_lengths(plan, inventory, place) if plan else None
    position = 0
    for documents in read_shard(inventory.format, target, planned, findings):
        digests.write_batch(digests_of(documents, inventory.format, encoding, *place, position))
        position = findings.documents
    for flaw in findings.flaws:
        audit.fault(files[flaw.file].file, flaw.problem)
    documents_found = findings.documents if findings.delimited else entry.docs
    tokens_found = (findings.tokens or 0) if inventory.format.with_ids else entry.tokens
    for noun, found, stated in (("document", documents_found, entry.docs), ("token", tokens_found, entry.tokens)):
        if found != stated and all(intact):
            audit.fault(inventory.manifest, f"gives {counted(stated, noun)} for {entry.file}, which holds {found:,}")
        elif found != stated and not findings.flaws:
            audit.fault(entry.file, f"holds {counted(found, noun)}, and {inventory.manifest} gives {stated:,}")
    if not is_part:
        audit.samples, audit.tokens = audit.samples + documents_found, (audit.tokens or 0) + tokens_found
    if not findings.delimited and not inventory.format.indexed and not findings.flaws:
        if plan:
            audit.fault(entry.file, "does not have the number of tokens that the lake plans for it")
        else:
            progress.warn(
                f"the separators do not mark off the documents that {inventory.manifest} counts, so neither that count"
                " nor the overlap of train and val was checked; --lake checks both"
            )
    return findings.delimited


def _planned_lengths(db: Connection, inventory: Inventory, place: Place) -> Iterator[np.ndarray]:
    separators = len(inventory.encoding.before) + len(inventory.encoding.after)
    planned = db.sql(script("verify/lengths"), params={"split": place[0], "shard": place[1]})
    for batch in planned.to_arrow_reader(1 << 18):
        yield batch["n_tokens"].to_numpy().astype(np.int64) + separators


def _check_splits(db: Connection, exported: Path, inventory: Inventory, whole: set[Place], audit: Audit) -> None:
    found = run(db, "verify/both_splits", exported=literal_path(exported)).fetchall()
    for train, val, count, train_position, val_position in found:
        if {("train", train), ("val", val)} <= whole:
            audit.fault(
                inventory.shards["train", train].file,
                f"shares {counted(count, 'document')} with {inventory.shards['val', val].file}, so train and val"
                f" overlap; the first is at position {train_position} here and {val_position} there",
            )
    if all(place in whole for place in inventory.shards if place[0] == "val") and any(
        "/" in split for split, _ in whole
    ):
        for split, count, position in run(db, "verify/val_parts", exported=literal_path(exported)).fetchall():
            if (split, 0) in whole:
                audit.fault(
                    inventory.shards[split, 0].file,
                    f"has {counted(count, 'document')} that the validation split lacks or another part has too;"
                    f" the first is at position {position}",
                )


def _check_plan(
    db: Connection,
    exported: Path,
    staged: Path,
    inventory: Inventory,
    whole: set[Place],
    compared: set[str],
    audit: Audit,
) -> None:
    found = run(db, "verify/against_plan", exported=literal_path(exported), staged=literal_path(staged)).fetchall()
    separators = len(inventory.encoding.before) + len(inventory.encoding.after)
    for split, shard, documents, tokens, sources, differing, position, identity in found:
        if split not in compared:
            continue
        entry = inventory.shards.get((split, shard))
        if entry is None:
            audit.fault(inventory.manifest, f"lacks shard {shard} of {split}, which the lake's plan has")
            continue
        if (entry.docs, entry.tokens, entry.sources) != (documents, tokens + separators * documents, sources):
            audit.fault(
                inventory.manifest, f"gives other docs, tokens or sources for {entry.file} than the lake's plan"
            )
        if differing and (split, shard) in whole:
            audit.fault(
                entry.file,
                f"differs from the lake's plan in {counted(differing, 'document')}; the first is at position "
                f"{position}, where the plan has {identity or 'none'}",
            )
