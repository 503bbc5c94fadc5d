"""Write the plan into a folder, resuming whatever an earlier run finished."""

import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mixlake.catalog.model import FORMAT_VERSION, Part
from mixlake.catalog.retention import record_export
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import open_views
from mixlake.errors import UsageError, first_line
from mixlake.export.claiming import DIVISION, claim
from mixlake.export.documents import Origin, prepare_documents, stage_files
from mixlake.export.extra_files import TOKENIZER, extra_files
from mixlake.export.formats.base import Encoding
from mixlake.export.layout import DOCUMENT_OVERHEAD, Shard, jobs_of, shards_of
from mixlake.export.manifest import Funnel, manifest_of
from mixlake.export.options import ExportOptions, Vocabulary
from mixlake.export.stream import more_columns, open_stream
from mixlake.export.tasks import Destination, GatherTask, Spool, WriteTask, gather, write
from mixlake.export.trainers import check_for_trainers
from mixlake.runtime.database import Connection, run
from mixlake.runtime.progress import Progress
from mixlake.runtime.workers import Workers
from mixlake.storage.files import digest_of, remove_temporaries, write_bytes, write_json
from mixlake.storage.folders import EXPORT_MARKER
from mixlake.storage.output import OutputFolder, output_folder

_WORK = ".mixlake-work"
_FUNNEL = "SELECT source, reason, documents, tokens FROM funnel"
_COPIES = 4  # a task holds its bucket twice while it joins the pieces, and the allocator keeps some more
_SMALLEST_BUCKET = 4 << 20
_FEWEST_BUCKETS = 64  # small ones reuse each other's memory, where large ones each fault in their own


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
) -> dict[str, Any]:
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
    work = out.absolute() / _WORK
    with ExitStack() as holding_folder:
        with open_views(tables, workers.resources) as db:
            encoding = replace(encoding, more_columns=more_columns(db, format, options.columns))
            open_stream(db, options.val_by, progress)
            shards = shards_of(db, tables.recipe, format, encoding)
            check_for_trainers(format, encoding, shards, progress)
            funnel: Funnel = defaultdict(dict)
            for source, reason, documents, tokens in db.execute(_FUNNEL).fetchall():
                funnel[source][reason] = documents, tokens or 0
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
            origin = Origin(lake, encoding, format.columns + encoding.more_columns, copies, tokenizer)
            if missing or tokenizer:
                _clear_work(work, copies)
                prepare_documents(db, tables, origin, workers, progress)
            if tokenizer:
                shards = shards_of(db, tables.recipe, format, encoding)
            if missing:
                destination = Destination(origin, out.absolute(), format.name, work / "bounds.npy")
                with progress.step("route the documents"):
                    # Spools that a killed run left are laid out for all the shards, so they serve only for all.
                    is_spooled = any(work.glob("*.arrow"))
                    routed = [shard for shard in shards if is_spooled or shard.start in missing]
                    gatherings, writings = _prepare(db, tables, destination, routed, digest_of(identity), workers)
                writings = [each for each in writings if any(shard.start in missing for shard in each.shards)]
        if missing:
            _write_shards(destination, gatherings, writings, output, workers, progress)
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
        DIVISION: [shard.start for shard in shards if shard.united > 1 and shard.split in options.format.sharded],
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


def _prepare(
    db: Connection, tables: Tables, destination: Destination, shards: list[Shard], identity: str, workers: Workers
) -> tuple[list[GatherTask], list[WriteTask]]:
    """Size the tasks to the memory, and write down for each which documents it moves where."""
    work, origin = destination.bounds.parent, destination.origin
    text_bytes = _column_bytes_per_token(tables, origin)
    room = workers.resources.working_memory // (origin.encoding.stored.itemsize + text_bytes)
    total = sum(shard.tokens + DOCUMENT_OVERHEAD * (shard.end - shard.start) for shard in shards)
    even_share = max(_SMALLEST_BUCKET, total // max(_FEWEST_BUCKETS, 8 * workers.count))
    capacity = min(room // (_COPIES * workers.resources.processes), even_share)
    jobs = jobs_of(db, shards, capacity)
    bounds = np.array([(bucket.start, bucket.end) for _, buckets in jobs for bucket in buckets])
    staged = sum(_weight(origin, part) for part in tables.all_parts)
    # Buckets may use half of the room, since the tasks that fill them need the rest. Text is always spooled: its
    # writers hold more than that, and do not wait for the disk.
    in_memory = workers.are_local and not text_bytes and 2 * max(staged, total) <= room
    np.save(destination.bounds, bounds)
    run(db, "export/route")
    gatherings = []
    for group in _groups(tables, origin, _SMALLEST_BUCKET if in_memory else capacity):
        routes = {}
        for source, start, part in group:
            route = run(db, "export/route_of_part", source=source, start=start, end=part.end).fetchnumpy()
            inside = np.searchsorted(bounds.ravel(), route["place"], "right") % 2 == 1
            if inside.any():
                origin.lake.require_intact(part)
                routes[part] = np.stack([column[inside] for column in route.values()]).astype(np.int64)
        if routes:
            name = digest_of(identity, [part.path for part in routes], bounds.tolist())[:32]
            np.savez(work / f"{name}.npz", **{str(index): route for index, route in enumerate(routes.values())})  # type: ignore[arg-type]
            spool = None if in_memory else work / f"{name}.arrow"
            gatherings.append(GatherTask(list(routes), work / f"{name}.npz", spool))
    for stale in set(work.glob("*.arrow")) - {each.spool for each in gatherings}:
        stale.unlink()
    numbers = iter(range(len(bounds)))
    return gatherings, [WriteTask(own, [(next(numbers), bucket) for bucket in buckets]) for own, buckets in jobs]


def _column_bytes_per_token(tables: Tables, origin: Origin) -> int:
    """In the source that has most. `max_tokens` cuts the tokens alone, so it may be hundreds."""

    def size(part: Part) -> int:
        copy = origin.planned_rows(part)
        return part.text_bytes * ("text" in origin.columns) + (copy.stat().st_size if copy.exists() else 0)

    if not origin.columns:
        return 0
    sizes = [(sum(map(size, own)), sum(part.tokens for part in own)) for own in tables.parts.values()]
    return max((1 + size // tokens for size, tokens in sizes if tokens), default=1)


def _weight(origin: Origin, part: Part) -> int:
    """Another tokenizer may give as much as a token for each byte."""
    return (part.text_bytes if origin.tokenizer else part.tokens) + DOCUMENT_OVERHEAD * part.rows


def _groups(tables: Tables, origin: Origin, capacity: int) -> Iterator[list[tuple[str, int, Part]]]:
    """The stage files, each with its source and the cursor before it, in groups that fit in memory together."""
    group: list[tuple[str, int, Part]] = []
    weight = 0
    for source, start, part in stage_files(tables):
        own = _weight(origin, part)
        if group and weight + own > capacity:
            yield group
            group, weight = [], 0
        group.append((source, start, part))
        weight += own
    yield group


def _write_shards(
    destination: Destination,
    gatherings: list[GatherTask],
    writings: list[WriteTask],
    output: OutputFolder,
    workers: Workers,
    progress: Progress,
) -> None:
    waiting = [each for each in gatherings if not (each.spool and each.spool.exists())]
    gathered: list[Spool] = []
    listing = destination.bounds.with_name("spools.txt")
    if names := [each.spool.name for each in gatherings if each.spool]:
        listing.write_text("\n".join(names))
    with workers.sharing(destination.out):
        with progress.step("gather documents", sum(len(each.parts) for each in waiting), "stage files") as meter:
            for gathering, spool in workers.each(partial(gather, destination), waiting):
                gathered.append(spool)
                meter.advance(len(gathering.parts))
        total = sum(shard.tokens for each in writings for shard in each.shards)
        with progress.step("write shards", total, "tokens") as meter:
            saved = time.monotonic()
            task = partial(write, destination, listing if names else gathered)
            for writing, written in workers.each(task, writings, on_disk=not names):
                output.marker.files.update(written)
                meter.advance(sum(shard.tokens for shard in writing.shards))
                if time.monotonic() - saved > 1:
                    output.save()
                    saved = time.monotonic()
