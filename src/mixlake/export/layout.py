"""Divide the planned stream into shards to write, and into buckets that fit in memory."""

from dataclasses import dataclass, field
from itertools import groupby

from mixlake.errors import UsageError
from mixlake.export.formats.base import Encoding, Format
from mixlake.runtime.database import Connection, run

DOCUMENT_OVERHEAD = 16  # a document's bookkeeping takes as much memory as this many tokens


@dataclass
class Shard:
    """The documents at the stream's places `start` to `end`."""

    split: str
    start: int
    end: int
    tokens: int  # with separators
    sources: set[str]
    names: list[str] = field(default_factory=list)


@dataclass
class Bucket:
    start: int
    end: int
    weight: int


def shards_of(db: Connection, format: Format, encoding: Encoding) -> list[Shard]:
    separators = len(encoding.before) + len(encoding.after)
    planned = [
        Shard(split, start, end, tokens + separators * (end - start), set(sources))
        for split, start, end, tokens, sources in run(db, "export/shards", sharded=format.sharded).fetchall()
    ]
    for split, group in groupby(planned, lambda shard: shard.split):
        shards = list(group)
        for number, shard in enumerate(shards):
            shard.names = format.files(split, number, len(shards))
            if shard.tokens > format.most_tokens:
                raise UsageError(
                    f"a shard of {shard.tokens:,} tokens is too large for {format.name}", "lower shard_tokens"
                )
    return planned


def jobs_of(db: Connection, shards: list[Shard], capacity: int) -> list[tuple[list[Shard], list[Bucket]]]:
    """Group `shards` into jobs: several small shards that share a bucket, or one large shard in several buckets."""
    blocks = run(db, "export/blocks", size=max(capacity // 4, 1), overhead=DOCUMENT_OVERHEAD).fetchall()
    jobs: list[tuple[list[Shard], list[Bucket]]] = []
    at = 0
    for shard in shards:
        buckets: list[Bucket] = []
        while at < len(blocks) and blocks[at][0] < shard.end:
            if blocks[at][0] >= shard.start and not (buckets and _joined(buckets[-1], Bucket(*blocks[at]), capacity)):
                buckets.append(Bucket(*blocks[at]))
            at += 1
        if jobs and len(buckets) == len(jobs[-1][1]) == 1 and _joined(jobs[-1][1][0], buckets[0], capacity):
            jobs[-1][0].append(shard)
        else:
            jobs.append(([shard], buckets))
    return jobs


def _joined(bucket: Bucket, following: Bucket, capacity: int) -> bool:
    if bucket.end != following.start or bucket.weight + following.weight > capacity:
        return False
    bucket.end, bucket.weight = following.end, bucket.weight + following.weight
    return True
