"""Audit an export: its manifest, every shard, the two splits against each other and, if given, the lake's plan."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

from mixlake.catalog.reading import reading
from mixlake.errors import StaleError
from mixlake.export.extra_files import TOKENIZER
from mixlake.export.formats import flat
from mixlake.export.formats.base import ShardFiles
from mixlake.export.manifest import files_of
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.storage.lake_files import LakeFiles
from mixlake.storage.places import Place, fetching, ref_to
from mixlake.verification.against_lake import Expected, compare_documents, expected_by, planned_lengths
from mixlake.verification.audit import Audit, Checksums
from mixlake.verification.digests import digest_file, digests_of
from mixlake.verification.inventory import Inventory, ShardId, read_inventory
from mixlake.verification.shard import Findings, read_shard
from mixlake.workers.database import Connection, connect, literal_path, run
from mixlake.workers.executors import Workers
from mixlake.workers.resources import Resources


def verify_export(
    folder: Place, lake: LakeFiles | None, ref: str | None, resources: Resources, progress: Progress
) -> Audit:
    """Read every byte of the export. The audit's samples are documents, and its figures count both splits.

    In `lake`, the documents are compared with the snapshot `ref`, or else with the one that the manifest names.
    """
    audit = Audit((folder.resolve() if isinstance(folder, Path) else folder).name, nouns=("shard", "document"))
    with ExitStack() as stack:
        if lake:
            lake.require()
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mixlake-")))
        local = folder if isinstance(folder, Path) else scratch / "fetched"
        inventory = read_inventory(folder, local, audit)
        if inventory is None:
            return audit
        audit.vocab_size = inventory.encoding.vocab_size
        tables = None
        try:
            [tables] = stack.enter_context(reading(lake, ref or ref_to(folder))) if lake else [None]
        except StaleError:
            audit.fault(
                inventory.manifest, f"was not made from the plan of any snapshot in {lake}, so no document was compared"
            )
        stack.enter_context(fetching(folder, (each["file"] for each in inventory.extra_files), local))
        db = stack.enter_context(connect(resources, scratch))
        intact, expected = _check_extra_files(inventory, audit), list[Expected]()
        if tables and inventory.own_tokenizer and TOKENIZER not in intact:
            audit.fault(TOKENIZER, "is not the tokenizer of these ids, so no document was compared")
        elif tables and not (tables.snapshot.plan and tables.snapshot.plan.digest == inventory.plan):
            audit.fault(
                inventory.manifest, f"was not made from the plan of {tables.label}, so no document was compared"
            )
        elif tables:
            with Workers(resources) as workers:
                for side, splits in tables.sides:
                    (folder_of_side := scratch / splits[0]).mkdir()
                    own = db if side is tables else stack.enter_context(connect(resources, scratch))
                    found = expected_by(side, splits, inventory, own, folder_of_side, workers, audit, progress)
                    expected += [found] if found else []
        exported = scratch / "exported.parquet"
        total = sum(each.get("bytes", 0) for entry in inventory.shards.values() for each in files_of(entry))
        with digest_file(exported) as digests, progress.step("verifying", total, "B") as meter:
            checksums = Checksums(local, inventory.manifest, audit, meter)
            checker = _ShardChecker(inventory, expected, checksums, digests, audit, progress)
            delimited = set()
            for shard, entry in inventory.shards.items():
                with fetching(folder, (each["file"] for each in files_of(entry)), local):
                    delimited |= {shard} if checker.check(shard) else set()
            if expected and tables and tables.snapshot.masks:
                for name, stored in tables.snapshot.masks.by_name.items():
                    with fetching(folder, [f"filter/{name}"], local):
                        Checksums(local, "the lake", audit, meter).check(f"filter/{name}", stored.size, stored.sha256)
        audit.shards_sha256 = checksums.shards_sha256
        with progress.step("comparing documents"):
            _check_splits(db, exported, inventory, delimited, audit)
            for each in expected:
                compare_documents(each, exported, inventory, delimited, audit)
    return audit


def _check_extra_files(inventory: Inventory, audit: Audit) -> set[str]:
    """Check the files that hold no documents, and give the names of those that are intact."""
    folder = inventory.folder
    checksums, intact = Checksums(folder, inventory.manifest, audit, Progress.silent().meter("")), set()
    for each in inventory.extra_files:
        sha256 = inventory.own_tokenizer if each["file"] == TOKENIZER else each.get("sha256")
        if checksums.check(each["file"], each.get("bytes"), sha256):
            intact.add(each["file"])
    # Its bytes are compared, since unpickling would run whatever the file says.
    if flat.META in intact and (folder / flat.META).read_bytes() != flat.meta(inventory.encoding.vocab_size):
        audit.fault(flat.META, f"does not give the vocab_size of {inventory.manifest}")
    return intact


@dataclass(frozen=True)
class _ShardChecker:
    """Reads one shard after another, records its faults in `audit`, and writes its documents' digests."""

    inventory: Inventory
    expected: list[Expected]
    checksums: Checksums
    digests: pq.ParquetWriter
    audit: Audit
    progress: Progress

    def check(self, shard: ShardId) -> bool:
        """Gives whether the shard's documents could be told apart, so that their digests mean something."""
        inventory, audit = self.inventory, self.audit
        expected = next((each for each in self.expected if shard[0] in each.splits), None)
        entry, encoding = inventory.shards[shard], inventory.encoding
        files, is_part = files_of(entry), "/" in shard[0]
        intact = [
            self.checksums.check(each["file"], each.get("bytes"), each.get("sha256"), each is entry and not is_part)
            for each in files
        ]
        if None in intact:
            return False
        paths, findings = [inventory.folder / each["file"] for each in files], Findings([])
        target = ShardFiles(paths, entry["docs"], entry["tokens"], encoding, is_train=shard[0] == "train")
        planned = planned_lengths(expected, inventory, shard) if expected else None
        position = 0
        for documents in read_shard(inventory.format, target, planned, entry.get("ended", 0), findings):
            self.digests.write_batch(digests_of(documents, inventory.format, encoding, *shard, position))
            position = findings.documents
        for flaw in findings.flaws:
            audit.fault(files[flaw.file]["file"], flaw.problem)
        documents_found = findings.documents if findings.delimited else entry["docs"]
        tokens_found = (findings.tokens or 0) if inventory.format.with_ids else entry["tokens"]
        for noun, found, stated in (
            ("document", documents_found, entry["docs"]),
            ("token", tokens_found, entry["tokens"]),
        ):
            if found != stated and all(intact):
                audit.fault(
                    inventory.manifest, f"gives {counted(stated, noun)} for {entry['file']}, which holds {found:,}"
                )
            elif found != stated and not findings.flaws:
                audit.fault(entry["file"], f"holds {counted(found, noun)}, and {inventory.manifest} gives {stated:,}")
        if not is_part:
            audit.samples, audit.tokens = audit.samples + documents_found, (audit.tokens or 0) + tokens_found
        if not findings.delimited and (encoding.pack or not inventory.format.indexed) and not findings.flaws:
            if expected:
                what = "rows" if encoding.pack else "number of tokens"
                audit.fault(entry["file"], f"does not have the {what} that the lake plans for it")
            else:
                marks = "packed rows" if encoding.pack else "the separators"
                self.progress.warn(
                    f"{marks} do not mark off the documents that {inventory.manifest} counts, so neither that"
                    " count nor the overlap of train and val was checked; --lake checks both"
                )
        return findings.delimited


def _check_splits(db: Connection, exported: Path, inventory: Inventory, delimited: set[ShardId], audit: Audit) -> None:
    """Record documents that are both in train and in validation, and parts that do not divide validation."""
    found = run(db, "verify/both_splits", exported=literal_path(exported)).fetchall()
    for train, val, count, train_position, val_position in found:
        if {("train", train), ("val", val)} <= delimited:
            audit.fault(
                inventory.shards["train", train]["file"],
                f"shares {counted(count, 'document')} with {inventory.shards['val', val]['file']}, so train and val"
                f" overlap; the first is at position {train_position} here and {val_position} there",
            )
    is_val_read = all(shard in delimited for shard in inventory.shards if shard[0] == "val")
    if is_val_read and any("/" in split for split, _ in delimited):
        for split, count, position in run(db, "verify/val_parts", exported=literal_path(exported)).fetchall():
            if (split, 0) in delimited:
                audit.fault(
                    inventory.shards[split, 0]["file"],
                    f"has {counted(count, 'document')} that the validation split lacks or another part has too;"
                    f" the first is at position {position}",
                )
