"""Write the plan into a folder or a bucket, resuming whatever an earlier run finished."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mixlake.catalog.codec import load_catalog
from mixlake.catalog.holds import plan_exported_to, record_export
from mixlake.catalog.legacy.upgrade import takes_export_records
from mixlake.catalog.parts import read_part
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import open_views
from mixlake.errors import SourceError, StaleError, UsageError, first_line, machine_errors
from mixlake.export.claiming import claim
from mixlake.export.documents import ExportInput, prepare_documents
from mixlake.export.extra_files import TOKENIZER, extra_files
from mixlake.export.formats.base import Encoding, Format
from mixlake.export.layout import Shard, shards_of
from mixlake.export.manifest import funnel_of, lengths_of, manifest_of
from mixlake.export.options import ExportOptions, Vocabulary, format_for, is_shard_file
from mixlake.export.routing import Tasks, run_tasks, tasks_for
from mixlake.export.stream import check_chats_fit, more_columns, names_for, open_stream
from mixlake.export.tasks import Destination
from mixlake.export.trainers import check_for_trainers
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.storage.digests import digest_of
from mixlake.storage.files import remove_temporaries
from mixlake.storage.folders import EXPORT_MARKER
from mixlake.storage.lake_files import LakeFiles
from mixlake.storage.manifest_types import Manifest
from mixlake.storage.output import OutputFolder, output_folder
from mixlake.storage.places import BucketPath, Place
from mixlake.storage.uploads import bucket_output
from mixlake.workers.database import Connection
from mixlake.workers.executors import Workers

_WORK = ".mixlake-work"


def check_place(out: Place, lake: Path, public: bool) -> None:
    """Refuse, before any work, a place that cannot take an export. `public` allows a bucket that anyone can read."""
    if isinstance(out, BucketPath):
        out.bucket.names()  # fails if the bucket or the keys are wrong
        if not public and out.bucket.is_public():
            raise UsageError(
                f"the bucket of {out} is public, so anyone could read what is written to it",
                "add --public if that is meant, or name a private bucket",
            )
    elif (out.exists() and not out.is_dir()) or out.resolve() == lake.resolve():
        what = "a file" if out.is_file() else "the lake"
        raise UsageError(f"{out} is {what}, not a folder for an export", "choose another with --out")


def export_plan(
    tables: Tables,
    options: ExportOptions,
    out: Place,
    overwrite: bool,
    workers: Workers,
    progress: Progress,
    holds_lake: bool = False,
) -> Manifest:
    """Export the snapshot's plan, and give the manifest. The folder then holds the snapshot in its lake.

    A caller that `holds_lake` has its write lock, so that no other command can free the snapshot meanwhile.
    """
    lake, masks = tables.lake, tables.snapshot.masks
    vocabulary = (
        Vocabulary.fetched(options.tokenizer, progress)
        if options.tokenizer
        else Vocabulary.pinned(tables.tokenizer, lake)
    )
    encoding, eos_id = options.resolve(vocabulary)
    sources = [source for side, _ in tables.sides for source in side.recipe.sources]
    encoding = options.for_sources(encoding, eos_id, sources, tables.recipe.mix.seed)
    format = format_for(options.format_name, encoding)
    filters = {f"filter/{name}": stored for name, stored in masks.by_name.items()} if masks else {}
    lake.require_intact(*filters.values())
    with ExitStack() as holding_folder:
        with ExitStack() as databases:
            sides = [
                _open_side(side, splits, options, encoding, databases, workers, progress)
                for side, splits in tables.sides
            ]
            encoding, shards = sides[0].encoding, [shard for side in sides for shard in side.shards]
            if sides[-1].encoding != encoding:
                raise UsageError("--columns are spelt otherwise in the snapshot of mix.val_from", "leave them out")
            check_for_trainers(format, shards, progress)
            funnel = funnel_of(sides[0].db)
            extras = extra_files(options, vocabulary, shards)
            identity = _identity(tables, options, vocabulary, encoding, shards)
            output = holding_folder.enter_context(_holding(out, lake))
            replaced = plan_exported_to(output.place)
            claim(output, identity, [*(name for each in shards for name in each.names), *filters, *extras], overwrite)
            _hold_snapshot(tables, out, replaced, holds_lake, progress)
            for name, data in extras.items():
                output.write(name, data)
            tokenizer = (output.folder.absolute() / TOKENIZER, vocabulary.sha256) if options.tokenizer else None
            tasks = [_tasks_of(side, format, tokenizer, output, workers, progress) for side in sides]
            lengths = lengths_of(sides[0].db, format, encoding)  # by now, `stream` has those of --tokenizer
        for each in filter(None, tasks):  # DuckDB has given its memory back
            run_tasks(each, output, workers, progress)
        for side in sides:
            shutil.rmtree(output.folder / side.work, ignore_errors=True)
        shards = [shard for side in sides for shard in side.shards]
        for name, stored in filters.items():
            output.write(name, lake.read(stored))
        output.settle()
        manifest = manifest_of(
            tables, funnel, lengths, options, vocabulary, encoding, eos_id, shards, output.marker, extras
        )
        output.write(format.manifest, (json.dumps(manifest, indent=2, ensure_ascii=False) + "\n").encode())
    if isinstance(out, BucketPath) and tables.catalog.tombstones:
        _warn_of_old_versions(out, progress)
    return manifest


@contextmanager
def _holding(out: Place, lake: LakeFiles) -> Iterator[OutputFolder]:
    if isinstance(out, Path):
        with output_folder(out, EXPORT_MARKER) as output:
            yield output
    else:
        with (
            machine_errors(lake.folder),
            lake.uploading(str(out)) as folder,
            bucket_output(out, folder, EXPORT_MARKER) as output,
        ):
            yield output


def _warn_of_old_versions(out: BucketPath, progress: Progress) -> None:
    """A versioned bucket keeps the shards that --overwrite has deleted."""
    with suppress(SourceError):  # a key may be allowed to write, and not to see versions
        if old := [each for each in out.bucket.old_versions() if not each.is_marker and is_shard_file(each.path)]:
            progress.warn(
                f"the bucket keeps {counted(len(old), 'old version')} of shards in {out}, such as {old[0].path}, which"
                " may hold erased text; delete them with the store's own tools, or with a lifecycle rule"
            )


@dataclass
class _Side:
    """The shards that come from one snapshot's plan. With `val_from`, an export has two sides."""

    tables: Tables
    db: Connection  # with the view `stream`
    encoding: Encoding
    shards: list[Shard]
    work: str  # its folder in the export


def _refuse_second_opening(tables: Tables, encoding: Encoding) -> None:
    """A template that opens one chat with a token opens all of them with it, so the first stands for its source."""
    for source in (each for each in tables.recipe.sources if each.has_template and encoding.before):
        batches = (rows for part in tables.parts[source.name] for rows in read_part(tables.lake, part, ["tokens"]))
        first = next((ids[0].as_py() for rows in batches for ids in rows["tokens"].drop_null() if len(ids)), None)
        if first == encoding.before[-1]:
            raise UsageError(
                f"the template of {source.label} opens each chat with the token {first}, which would come twice",
                "leave out --bos, or for a format that puts EOS first, add --no-eos",
            )


def _open_side(
    tables: Tables,
    splits: list[str],
    options: ExportOptions,
    encoding: Encoding,
    databases: ExitStack,
    workers: Workers,
    progress: Progress,
) -> _Side:
    plan = tables.plan
    _refuse_second_opening(tables, encoding)
    tables.lake.require_intact(plan.table, plan.masked, *(each.table for each in tables.snapshot.verdicts))
    if options.columns or options.val_by:
        tables.lake.require_intact(*tables.files)
    db = databases.enter_context(
        open_views(tables, workers.resources, named=names_for(options.columns, options.val_by))
    )
    encoding = replace(encoding, more_columns=more_columns(db, tables, options.format, options.columns))
    if encoding.chat_eos is not None:
        tables.lake.require_intact(*tables.all_parts)
    open_stream(db, encoding, options.val_by, progress, splits)
    check_chats_fit(db, tables, encoding)
    shards = shards_of(db, tables.recipe, format_for(options.format_name, encoding), encoding)
    return _Side(tables, db, encoding, shards, _WORK if "train" in splits else f"{_WORK}-val")


def _tasks_of(
    side: _Side,
    format: Format,
    tokenizer: tuple[Path, str] | None,
    output: OutputFolder,
    workers: Workers,
    progress: Progress,
) -> Tasks | None:
    """The tasks that write the side's unfinished shards. Another `tokenizer` gives its shards new lengths."""
    out, tables, encoding = output.folder.absolute(), side.tables, side.encoding
    missing = {shard.start for shard in side.shards if not all(map(output.is_finished, shard.names))}
    if missing:
        output.remove([format.manifest])
    copies = out / side.work / digest_of(output.marker.identity)[:16]
    origin = ExportInput(tables.lake, encoding, format.columns + encoding.more_columns, copies, tokenizer)
    if missing or tokenizer:
        _clear_work(copies.parent, copies)
        prepare_documents(side.db, tables, origin, workers, progress)
    if tokenizer:
        side.shards = shards_of(side.db, tables.recipe, format, encoding)
    if not missing:
        return None
    destination = Destination(origin, out, format.name, copies.parent / "bounds.npy")
    with progress.step("route the documents"):
        return tasks_for(side.db, tables, destination, side.shards, missing, output.spool_room(), workers)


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
        "labels": "labels" in options.format.made_columns,
        "--pack": encoding.pack and [encoding.pack, encoding.seed],
        "chats": (encoding.has_masks or encoding.chat_eos is not None) and [encoding.has_masks, encoding.chat_eos],
        "--columns": list(encoding.more_columns),
        "--val-by": options.val_by and digest_of(options.val_by),
        # The plan's digest covers neither attributes nor how text is to be tokenised.
        "snapshot": (options.tokenizer or encoding.more_columns or options.val_by) and tables.snapshot.id,
        "joined": [shard.start for shard in shards if shard.merged_count > 1 and shard.split in options.format.sharded],
    }
    return identity | {key: value for key, value in in_use.items() if value}


def _clear_work(work: Path, copies: Path) -> None:
    """Remove a killed run's drafts, and the copies that were made for another export."""
    work.mkdir(exist_ok=True)
    remove_temporaries(work)
    for folder in work.glob("*/"):
        remove_temporaries(folder) if folder == copies else shutil.rmtree(folder)


def _hold_snapshot(tables: Tables, out: Place, replaced: object, holds_lake: bool, progress: Progress) -> None:
    lake, id = tables.lake, tables.snapshot.id
    cause = "it keeps no such records until it is next written"
    if takes_export_records(tables.catalog):
        try:
            record_export(lake, tables.catalog, out, id, tables.plan.digest, replaced)
        except OSError as error:
            cause = first_line(error)
        else:
            if (
                not holds_lake
                and tables.catalog.snapshots.get(id)
                and id not in (load_catalog(lake) or tables.catalog).snapshots
            ):
                raise StaleError(f"another command has just freed {tables.label} in {lake}", "run this one again")
            return
    progress.warn(
        f"cannot record this export in the lake {lake} ({cause}), "
        "so later builds may free the snapshot that explains it; export again to record it"
    )
