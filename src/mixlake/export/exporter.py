"""Write the plan into a folder, resuming whatever an earlier run finished."""

import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mixlake.catalog.model import Catalog, Part
from mixlake.catalog.store import damaged, is_intact
from mixlake.catalog.views import open_views
from mixlake.errors import UsageError
from mixlake.export.layout import DOCUMENT_OVERHEAD, Shard, jobs_of, shards_of
from mixlake.export.manifest import Funnel, manifest_of
from mixlake.export.marker import Marker, claim
from mixlake.export.options import FORMATS, ExportOptions
from mixlake.export.tasks import Destination, GatherTask, Spool, WriteTask, gather, write
from mixlake.recipe.model import Recipe
from mixlake.runtime.database import Connection, run
from mixlake.runtime.files import digest_of, machine_faults, remove_temporaries, write_bytes, write_json
from mixlake.runtime.locks import sole_writer
from mixlake.runtime.progress import Progress
from mixlake.runtime.workers import Workers
from mixlake.stage.tokenizer import stored_tokenizer

_WORK = ".mixlake-work"
_COPIES = 4  # a task holds its bucket twice while it joins the pieces, and the allocator keeps some more
_SMALLEST_BUCKET = 4 << 20
_FEWEST_BUCKETS = 64  # small ones reuse each other's memory, where large ones each fault in their own


def check_folder(out: Path, lake: Path) -> None:
    if (out.exists() and not out.is_dir()) or out.resolve() == lake.resolve():
        what = "a file" if out.is_file() else "the lake"
        raise UsageError(f"{out} is {what}, not a folder for an export", "choose another with --out")


def export_plan(
    lake: Path,
    catalog: Catalog,
    recipe: Recipe,
    options: ExportOptions,
    out: Path,
    overwrite: bool,
    workers: Workers,
    progress: Progress,
) -> dict[str, Any]:
    """Export the catalog's plan, and give the manifest."""
    assert catalog.plan and catalog.tokenizer
    format, plan, masks = options.format, catalog.plan, catalog.masks
    encoding, eos_id = options.resolve(catalog.tokenizer, partial(stored_tokenizer, lake, catalog.tokenizer))
    check_folder(out, lake)
    filters = (
        {"filter/filter.json": masks.summary} | {f"filter/{n}.u8": m for n, m in masks.by_source.items()}
        if masks
        else {}
    )
    for stored in (plan.table, plan.masked, *(each.table for each in catalog.verdicts), *filters.values()):
        if stored and not is_intact(lake, stored):
            raise damaged(lake, stored.path)
    identity: dict[str, object] = {
        "plan": plan.digest,
        "format": format.name,
        "separators": [list(encoding.before), list(encoding.after)],
        "tokenizer": encoding.tokenizer if format.name == "ds" else None,  # only its files name the tokenizer
    }
    with machine_faults(out), sole_writer(out):
        work = out.absolute() / _WORK
        with open_views(lake, catalog, workers.resources) as db:
            shards = shards_of(db, format, encoding)
            funnel: Funnel = defaultdict(dict)
            for source, reason, documents, _, tokens in db.execute("FROM funnel").fetchall():
                funnel[source][reason] = documents, tokens or 0
            marker = claim(out, identity, [*(name for shard in shards for name in shard.names), *filters], overwrite)
            missing = [shard for shard in shards if not all(marker.is_finished(out, name) for name in shard.names)]
            if missing:
                (out / format.manifest).unlink(missing_ok=True)
                destination = Destination(lake.absolute(), out.absolute(), format.name, encoding, work / "bounds.npy")
                with progress.step("route the documents"):
                    # Spools that a killed run left are laid out for all the shards, so they serve only for all.
                    routed = shards if any(work.glob("*.arrow")) else missing
                    gatherings, writings = _prepare(db, catalog, destination, routed, digest_of(identity), workers)
                starts = {shard.start for shard in missing}
                writings = [each for each in writings if any(shard.start in starts for shard in each.shards)]
        if missing:
            _write_shards(destination, gatherings, writings, marker, workers, progress)
        shutil.rmtree(work, ignore_errors=True)
        for name, stored in filters.items():
            write_bytes(out / name, (lake / stored.path).read_bytes())
        marker.save(out)
        manifest = manifest_of(lake, catalog, recipe, funnel, format, encoding, eos_id, shards, marker)
        write_json(out / format.manifest, manifest)
    return manifest


def _prepare(
    db: Connection, catalog: Catalog, destination: Destination, shards: list[Shard], identity: str, workers: Workers
) -> tuple[list[GatherTask], list[WriteTask]]:
    """Size the tasks to the memory, and write down for each which documents it moves where."""
    work = destination.bounds.parent
    text_bytes = _text_bytes_per_token(catalog) if FORMATS[destination.format_name].with_text else 0
    room = workers.resources.working_memory // (destination.encoding.stored.itemsize + text_bytes)
    total = sum(shard.tokens + DOCUMENT_OVERHEAD * (shard.end - shard.start) for shard in shards)
    even_share = max(_SMALLEST_BUCKET, total // max(_FEWEST_BUCKETS, 8 * workers.count))
    capacity = min(room // (_COPIES * workers.resources.processes), even_share)
    jobs = jobs_of(db, shards, capacity)
    bounds = np.array([(bucket.start, bucket.end) for _, buckets in jobs for bucket in buckets])
    staged = sum(_weight(part) for each in catalog.verdicts for part in catalog.stage[each.source].parts)
    # The other half is the tasks'. Writers of text hold more than that, and are not waiting for the disk.
    in_memory = workers.are_local and not text_bytes and 2 * max(staged, total) <= room
    work.mkdir(exist_ok=True)
    remove_temporaries(work)
    np.save(destination.bounds, bounds)
    run(db, "export/route")
    gatherings = []
    for group in _groups(catalog, _SMALLEST_BUCKET if in_memory else capacity):
        routes = {}
        for source, start, part in group:
            route = run(db, "export/route_of_part", source=source, start=start, end=part.end).fetchnumpy()
            inside = np.searchsorted(bounds.ravel(), route["place"], "right") % 2 == 1
            if inside.any():
                if not is_intact(destination.lake, part):
                    raise damaged(destination.lake, part.path)
                routes[part.path] = np.stack([column[inside] for column in route.values()]).astype(np.int64)
        if routes:
            name = digest_of(identity, list(routes), bounds.tolist())[:32]
            np.savez(work / f"{name}.npz", **{str(index): route for index, route in enumerate(routes.values())})  # type: ignore[arg-type]
            spool = None if in_memory else work / f"{name}.arrow"
            gatherings.append(GatherTask(list(routes), work / f"{name}.npz", spool))
    for stale in set(work.glob("*.arrow")) - {each.spool for each in gatherings}:
        stale.unlink()
    numbers = iter(range(len(bounds)))
    return gatherings, [WriteTask(own, [(next(numbers), bucket) for bucket in buckets]) for own, buckets in jobs]


def _text_bytes_per_token(catalog: Catalog) -> int:
    """In the source that has most. `max_tokens` cuts the tokens alone, so it may be hundreds."""
    stages = [catalog.stage[verdicts.source] for verdicts in catalog.verdicts]
    return max(1 + sum(part.text_bytes for part in each.parts) // each.tokens for each in stages if each.tokens)


def _weight(part: Part) -> int:
    return part.tokens + DOCUMENT_OVERHEAD * part.rows


def _groups(catalog: Catalog, capacity: int) -> Iterator[list[tuple[str, int, Part]]]:
    """The stage files, each with its source and the cursor before it, in groups that fit in memory together."""
    group: list[tuple[str, int, Part]] = []
    weight = 0
    for verdicts in catalog.verdicts:
        start = 0
        for part in catalog.stage[verdicts.source].parts:
            own = _weight(part)
            if group and weight + own > capacity:
                yield group
                group, weight = [], 0
            group.append((verdicts.source, start, part))
            start, weight = part.end, weight + own
    yield group


def _write_shards(
    destination: Destination,
    gatherings: list[GatherTask],
    writings: list[WriteTask],
    marker: Marker,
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
                marker.files.update(written)
                meter.advance(sum(shard.tokens for shard in writing.shards))
                if time.monotonic() - saved > 1:
                    marker.save(destination.out)
                    saved = time.monotonic()
