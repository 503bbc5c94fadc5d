"""Write the plan into a folder, resuming whatever an earlier run finished."""

import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mixlake.catalog.model import FORMAT_VERSION, Part
from mixlake.catalog.retention import record_export
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import open_views
from mixlake.errors import UsageError, first_line
from mixlake.export.claiming import claim
from mixlake.export.layout import DOCUMENT_OVERHEAD, Shard, jobs_of, shards_of
from mixlake.export.manifest import Funnel, manifest_of
from mixlake.export.options import FORMATS, ExportOptions
from mixlake.export.tasks import Destination, GatherTask, Spool, WriteTask, gather, write
from mixlake.runtime.database import Connection, run
from mixlake.runtime.progress import Progress
from mixlake.runtime.workers import Workers
from mixlake.storage.files import digest_of, remove_temporaries, write_bytes, write_json
from mixlake.storage.folders import EXPORT_MARKER
from mixlake.storage.output import OutputFolder, output_folder

_WORK = ".mixlake-work"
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
    encoding, eos_id = options.resolve(tables.tokenizer, lake)
    check_folder(out, lake.folder)
    filters = {f"filter/{name}": stored for name, stored in masks.by_name.items()} if masks else {}
    lake.require_intact(plan.table, plan.masked, *(each.table for each in tables.snapshot.verdicts), *filters.values())
    identity: dict[str, object] = {
        "plan": plan.digest,
        "format": format.name,
        "separators": [list(encoding.before), list(encoding.after)],
        "tokenizer": encoding.tokenizer if format.name == "ds" else None,  # only its files name the tokenizer
    }
    with output_folder(out, EXPORT_MARKER) as output:
        work = out.absolute() / _WORK
        with open_views(tables, workers.resources) as db:
            shards = shards_of(db, format, encoding)
            funnel: Funnel = defaultdict(dict)
            for source, reason, documents, _, tokens in db.execute("FROM funnel").fetchall():
                funnel[source][reason] = documents, tokens or 0
            claim(output, identity, [*(name for shard in shards for name in shard.names), *filters], overwrite)
            _hold_snapshot(tables, out, progress)
            missing = [shard for shard in shards if not all(map(output.is_finished, shard.names))]
            if missing:
                (out / format.manifest).unlink(missing_ok=True)
                destination = Destination(lake, out.absolute(), format.name, encoding, work / "bounds.npy")
                with progress.step("route the documents"):
                    # Spools that a killed run left are laid out for all the shards, so they serve only for all.
                    routed = shards if any(work.glob("*.arrow")) else missing
                    gatherings, writings = _prepare(db, tables, destination, routed, digest_of(identity), workers)
                starts = {shard.start for shard in missing}
                writings = [each for each in writings if any(shard.start in starts for shard in each.shards)]
        if missing:
            _write_shards(destination, gatherings, writings, output, workers, progress)
        shutil.rmtree(work, ignore_errors=True)
        for name, stored in filters.items():
            write_bytes(out / name, lake.read(stored))
        output.save()
        manifest = manifest_of(tables, funnel, format, encoding, eos_id, shards, output.marker)
        write_json(out / format.manifest, manifest)
    return manifest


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
    work = destination.bounds.parent
    text_bytes = _text_bytes_per_token(tables) if FORMATS[destination.format_name].with_text else 0
    room = workers.resources.working_memory // (destination.encoding.stored.itemsize + text_bytes)
    total = sum(shard.tokens + DOCUMENT_OVERHEAD * (shard.end - shard.start) for shard in shards)
    even_share = max(_SMALLEST_BUCKET, total // max(_FEWEST_BUCKETS, 8 * workers.count))
    capacity = min(room // (_COPIES * workers.resources.processes), even_share)
    jobs = jobs_of(db, shards, capacity)
    bounds = np.array([(bucket.start, bucket.end) for _, buckets in jobs for bucket in buckets])
    staged = sum(map(_weight, tables.all_parts))
    # Buckets may use half of the room, since the tasks that fill them need the rest. Text is always spooled: its
    # writers hold more than that, and do not wait for the disk.
    in_memory = workers.are_local and not text_bytes and 2 * max(staged, total) <= room
    work.mkdir(exist_ok=True)
    remove_temporaries(work)
    np.save(destination.bounds, bounds)
    run(db, "export/route")
    gatherings = []
    for group in _groups(tables, _SMALLEST_BUCKET if in_memory else capacity):
        routes = {}
        for source, start, part in group:
            route = run(db, "export/route_of_part", source=source, start=start, end=part.end).fetchnumpy()
            inside = np.searchsorted(bounds.ravel(), route["place"], "right") % 2 == 1
            if inside.any():
                destination.lake.require_intact(part)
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


def _text_bytes_per_token(tables: Tables) -> int:
    """In the source that has most. `max_tokens` cuts the tokens alone, so it may be hundreds."""
    sizes = [(sum(part.text_bytes for part in own), sum(part.tokens for part in own)) for own in tables.parts.values()]
    return max(1 + text // tokens for text, tokens in sizes if tokens)


def _weight(part: Part) -> int:
    return part.tokens + DOCUMENT_OVERHEAD * part.rows


def _groups(tables: Tables, capacity: int) -> Iterator[list[tuple[str, int, Part]]]:
    """The stage files, each with its source and the cursor before it, in groups that fit in memory together."""
    group: list[tuple[str, int, Part]] = []
    weight = 0
    for source, parts in tables.parts.items():
        start = 0
        for part in parts:
            own = _weight(part)
            if group and weight + own > capacity:
                yield group
                group, weight = [], 0
            group.append((source, start, part))
            start, weight = part.end, weight + own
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
