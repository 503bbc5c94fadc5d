"""One large shard that many tasks write at once, each a stretch of it, into drafts that outlive a kill."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mixlake.export.formats.base import Encoding, ShardFiles
from mixlake.export.layout import DOCUMENT_OVERHEAD, Bucket, Shard
from mixlake.storage.files import sync
from mixlake.storage.output import Written


@dataclass(frozen=True)
class Stretch:
    target: ShardFiles  # its paths are the drafts
    tokens: int
    receipt: Path  # an empty file, which exists once the stretch is on the disk

    def record(self) -> None:
        for draft in self.target.paths:
            sync(draft)
        self.receipt.touch()


def stretches_of(shard: Shard, buckets: list[Bucket], encoding: Encoding, work: Path) -> Iterator[Stretch]:
    """A stretch for each bucket. `work` must be named after all that the shard's bytes depend on."""
    folder = work / f"shard-{shard.start}"
    drafts = [folder / f"draft-{number}" for number in range(len(shard.names))]
    if not all(draft.exists() for draft in drafts):
        shutil.rmtree(folder, ignore_errors=True)  # receipts for a draft that is gone prove nothing
        folder.mkdir(parents=True)
        for draft in drafts:
            draft.touch()
    before, separators = 0, len(encoding.before) + len(encoding.after)
    for bucket in buckets:
        tokens = bucket.weight + (separators - DOCUMENT_OVERHEAD) * (bucket.end - bucket.start)
        target = ShardFiles(drafts, shard.end - shard.start, shard.tokens, encoding, bucket.start - shard.start, before)
        yield Stretch(target, tokens, folder / f"written-{bucket.start}-{bucket.end}")
        before += tokens


def finish(shard: Shard, drafts: list[Path], out: Path) -> dict[str, Written]:
    """Give the drafts their names, once every stretch is written."""
    for name in shard.names:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
    return {name: Written.of(draft, out / name) for draft, name in zip(drafts, shard.names, strict=True)}
