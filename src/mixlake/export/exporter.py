"""Write the plan into a folder, resuming whatever an earlier run finished."""

import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from mixlake.catalog.erasures import refuse_erased
from mixlake.catalog.holds import record_export
from mixlake.catalog.model import FORMAT_VERSION
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import open_views
from mixlake.errors import UsageError, first_line
from mixlake.export.claiming import JOINED_SHARDS, claim
from mixlake.export.documents import ExportInput, prepare_documents
from mixlake.export.extra_files import TOKENIZER, extra_files
from mixlake.export.formats.base import Encoding
from mixlake.export.layout import Shard, shards_of
from mixlake.export.manifest import funnel_of, manifest_of
from mixlake.export.manifest_types import Manifest
from mixlake.export.options import ExportOptions, Vocabulary
from mixlake.export.routing import run_tasks, tasks_for
from mixlake.export.stream import more_columns, open_stream
from mixlake.export.tasks import Destination
from mixlake.export.trainers import check_for_trainers
from mixlake.progress import Progress
from mixlake.storage.digests import digest_of
from mixlake.storage.files import remove_temporaries, write_bytes, write_json
from mixlake.storage.folders import EXPORT_MARKER
from mixlake.storage.output import output_folder
from mixlake.workers.executors import Workers

_WORK = ".mixlake-work"


def check_folder(out: Path, lake: Path) -> None:
    if (out.exists() and not out.is_dir()) or out.resolve() == lake.resolve():
        what = "a file" if out.is_file() else "the lake"
        raise UsageError(f"{out} is {what}, not a folder for an export", "choose another with --out")


def export_plan(
    tables: Tables,
    options: ExportOptions,
    out: Path,
    overwrite: bool,
    workers: Workers,
    progress: Progress,
) -> Manifest:
    """Export the snapshot's plan, and give the manifest. The folder then holds the snapshot in its lake."""
    lake, format, plan, masks = tables.lake, options.format, tables.plan, tables.snapshot.masks
    vocabulary = (
        Vocabulary.fetched(options.tokenizer, progress)
        if options.tokenizer
        else Vocabulary.pinned(tables.tokenizer, lake)
    )
    encoding, eos_id = options.resolve(vocabulary)
    check_folder(out, lake.folder)
    filters = {f"filter/{name}": stored for name, stored in masks.by_name.items()} if masks else {}
    lake.require_intact(plan.table, plan.masked, *(each.table for each in tables.snapshot.verdicts), *filters.values())
    refuse_erased(tables, workers.resources)
    work = out.absolute() / _WORK
    with ExitStack() as holding_folder:
        with open_views(tables, workers.resources) as db:
            encoding = replace(encoding, more_columns=more_columns(db, format, options.columns))
            open_stream(db, options.val_by, progress)
            shards = shards_of(db, tables.recipe, format, encoding)
            check_for_trainers(format, encoding, shards, progress)
            funnel = funnel_of(db)
            extras = extra_files(options, vocabulary, shards)
            identity = _identity(tables, options, vocabulary, encoding, shards)
            output = holding_folder.enter_context(output_folder(out, EXPORT_MARKER))
            claim(output, identity, [*(name for each in shards for name in each.names), *filters, *extras], overwrite)
            _hold_snapshot(tables, out, progress)
            for name, data in extras.items():
                write_bytes(out / name, data)
            missing = {shard.start for shard in shards if not all(map(output.is_finished, shard.names))}
            if missing:
                (out / format.manifest).unlink(missing_ok=True)
            tokenizer = (out.absolute() / TOKENIZER, vocabulary.sha256) if options.tokenizer else None
            copies = work / digest_of(identity)[:16]
            origin = ExportInput(lake, encoding, format.columns + encoding.more_columns, copies, tokenizer)
            if missing or tokenizer:
                _clear_work(work, copies)
                prepare_documents(db, tables, origin, workers, progress)
            if tokenizer:
                shards = shards_of(db, tables.recipe, format, encoding)
            if missing:
                destination = Destination(origin, out.absolute(), format.name, work / "bounds.npy")
                with progress.step("route the documents"):
                    tasks = tasks_for(db, tables, destination, shards, missing, workers)
        if missing:  # DuckDB has given its memory back
            run_tasks(tasks, output, workers, progress)
        shutil.rmtree(work, ignore_errors=True)
        for name, stored in filters.items():
            write_bytes(out / name, lake.read(stored))
        output.save()
        manifest = manifest_of(tables, funnel, options, vocabulary, encoding, eos_id, shards, output.marker, extras)
        write_json(out / format.manifest, manifest)
    return manifest


def _identity(
    tables: Tables, options: ExportOptions, vocabulary: Vocabulary, encoding: Encoding, shards: list[Shard]
) -> dict[str, object]:
    """What the shards are made from. An option that is not in use adds no key, so released exports keep theirs."""
    identity: dict[str, object] = {
        "plan": tables.plan.digest,
        "format": options.format_name,
        "separators": [list(encoding.before), list(encoding.after)],
        "tokenizer": encoding.tokenizer if options.format_name == "ds" else None,  # only its files name the tokenizer
    }
    in_use = {
        "--tokenizer": options.tokenizer and vocabulary.sha256,
        "--columns": list(encoding.more_columns),
        "--val-by": options.val_by and digest_of(options.val_by),
        # The plan's digest covers neither attributes nor how text is to be tokenised.
        "snapshot": (options.tokenizer or encoding.more_columns or options.val_by) and tables.snapshot.id,
        JOINED_SHARDS: [
            shard.start for shard in shards if shard.merged_count > 1 and shard.split in options.format.sharded
        ],
    }
    return identity | {key: value for key, value in in_use.items() if value}


def _clear_work(work: Path, copies: Path) -> None:
    """Remove a killed run's drafts, and the copies that were made for another export."""
    work.mkdir(exist_ok=True)
    remove_temporaries(work)
    for folder in work.glob("*/"):
        remove_temporaries(folder) if folder == copies else shutil.rmtree(folder)


def _hold_snapshot(tables: Tables, out: Path, progress: Progress) -> None:
    cause = "it is in format 1 until it is next written"
    if tables.catalog.format_version == FORMAT_VERSION:
        try:
            return record_export(tables.lake, out, tables.snapshot.id, tables.plan.digest)
        except OSError as error:
            cause = first_line(error)
    progress.warn(
        f"cannot record this export in the lake {tables.lake} ({cause}), "
        "so later builds may free the snapshot that explains it; export again to record it"
    )
