"""Divide the planned stream into shards to write, and into buckets that fit in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from urllib.parse import quote

from mixlake.errors import UsageError
from mixlake.export.formats.base import Encoding, Format
from mixlake.recipe.model import Recipe
from mixlake.workers.database import Connection, run

DOCUMENT_OVERHEAD = 16  # a document's bookkeeping takes as much memory as this many tokens
_LONGEST_FOLDER_NAME = 255


@dataclass
class Shard:
    """The documents at the stream's places `start` to `end`."""

    split: str  # "train", "val", or for a part of validation "val/" and its folder
    value: str | None  # of --val-by, for a part of validation
    phase: str | None
    start: int
    end: int
    tokens: int  # with separators
    planned_tokens: int  # in the plan's own count
    sources: set[str]
    ended: int = 0  # how many of its documents are chats that end in EOS already
    merged_count: int = 1  # how many of the plan's shards it holds
    number: int = 0  # within its split
    names: list[str] = field(default_factory=list)


@dataclass
class Bucket:
    start: int
    end: int
    weight: int


def shards_of(db: Connection, recipe: Recipe, format: Format, encoding: Encoding) -> list[Shard]:
    """The files that `format` makes of the view `stream`."""
    separators = len(encoding.before) + len(encoding.after)
    rows = run(db, "export/shards").fetchall()
    folders = folders_for([value for _, value, *_ in rows if value is not None])
    planned = [
        Shard(
            f"val/{folders[value]}" if value else split,
            value,
            phase,
            start,
            end,
            tokens + separators * (end - start),
            own,
            set(sources),
            ended,
        )
        for split, value, phase, start, end, tokens, own, sources, ended in rows
    ]
    shards: list[Shard] = []
    for (split, _), group in groupby(planned, lambda shard: (shard.split, shard.phase)):
        stretch = list(group)
        target = recipe.mix.shard_tokens if split == "train" else recipe.mix.val_shard_tokens
        if split not in format.sharded:
            stretch = [_merge_shards(stretch)]
        elif format.joins_short_shards and 2 * stretch[-1].planned_tokens < target:
            last_two = _merge_shards(stretch[-2:])
            stretch = stretch if last_two.tokens > format.most_tokens else [*stretch[:-2], last_two]
        shards += stretch
    for split, group in groupby(shards, lambda shard: shard.split):
        for number, shard in enumerate(stretch := list(group)):
            shard.number, shard.names = number, format.files(split, number, len(stretch))
            if shard.tokens > format.most_tokens:
                raise UsageError(
                    f"a shard of {shard.tokens:,} tokens is too large for {format.name}",
                    "raise val_stride" if shard.value else "lower shard_tokens",
                )
    return shards


def _merge_shards(shards: list[Shard]) -> Shard:
    return replace(
        shards[0],
        end=shards[-1].end,
        merged_count=len(shards),
        ended=sum(shard.ended for shard in shards),
        tokens=sum(shard.tokens for shard in shards),
        planned_tokens=sum(shard.planned_tokens for shard in shards),
        sources={source for shard in shards for source in shard.sources},
    )


def folders_for(values: Sequence[str]) -> dict[str, str]:
    """A folder's name for each value of --val-by: the value, with percent escapes where it needs them."""
    folders: dict[str, str] = {}
    taken = set()
    for value in values:
        name = quote(value, safe="")
        # A name must not be hidden, pass for a shard, or equal another on a disk that ignores case.
        if name.startswith((".", "shard-")) or name.lower() in taken:
            name = "".join(f"%{byte:02X}" for byte in value.encode())
        if len(name) > _LONGEST_FOLDER_NAME:
            raise UsageError(
                f'--val-by gives a value that is too long for a folder\'s name: "{value:.40}…"',
                "shorten it, as in left(COLUMN, 20)",
            )
        folders[value] = name
        taken.add(name.lower())
    return folders


def jobs_of(db: Connection, shards: list[Shard], capacity: int) -> list[tuple[list[Shard], list[Bucket]]]:
    """Group `shards` into jobs: several small shards that share a bucket, or one large shard in several buckets."""
    blocks = run(db, "export/blocks", size=max(capacity // 4, 1), overhead=DOCUMENT_OVERHEAD).fetchall()
    jobs: list[tuple[list[Shard], list[Bucket]]] = []
    at = 0
    for shard in shards:
        buckets: list[Bucket] = []
        while at < len(blocks) and blocks[at][0] < shard.end:
            if blocks[at][0] >= shard.start and not (
                buckets and _extend_bucket(buckets[-1], Bucket(*blocks[at]), capacity)
            ):
                buckets.append(Bucket(*blocks[at]))
            at += 1
        if jobs and len(buckets) == len(jobs[-1][1]) == 1 and _extend_bucket(jobs[-1][1][0], buckets[0], capacity):
            jobs[-1][0].append(shard)
        else:
            jobs.append(([shard], buckets))
    return jobs


def _extend_bucket(bucket: Bucket, following: Bucket, capacity: int) -> bool:
    """Add `following` to `bucket` if it comes next and fits, and tell whether it did."""
    if bucket.end != following.start or bucket.weight + following.weight > capacity:
        return False
    bucket.end, bucket.weight = following.end, bucket.weight + following.weight
    return True
