"""One large shard that many tasks write at once, each a stretch of it, into drafts that outlive a kill."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mixlake.export.formats.base import Encoding, ShardFiles
from mixlake.export.layout import DOCUMENT_OVERHEAD, Bucket, Shard
from mixlake.storage.files import sync
from mixlake.storage.output import OutputFolder, Written
from mixlake.storage.uploads import BucketOutput


@dataclass(frozen=True)
class Stretch:
    target: ShardFiles  # its paths are the drafts
    tokens: int
    receipt: Path  # an empty file, which exists once the stretch is on the disk

    @property
    def span(self) -> tuple[int, int]:
        """The bytes that it fills in the shard's first file, which is bare ids."""
        size = self.target.encoding.stored.itemsize
        return self.target.tokens_before * size, (self.target.tokens_before + self.tokens) * size

    def record(self) -> None:
        for draft in self.target.paths:
            sync(draft)
        self.receipt.touch()


def stretches_of(shard: Shard, buckets: list[Bucket], encoding: Encoding, work: Path, apart: bool) -> Iterator[Stretch]:
    """A stretch for each bucket. `work` must be named after all that the shard's bytes depend on.

    With `apart`, each writes its ids in a sparse file of its own, which can be deleted before the others are written.
    """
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
        paths = [folder / f"ids-{bucket.start}", *drafts[1:]] if apart else drafts
        target = ShardFiles(paths, shard.end - shard.start, shard.tokens, encoding, bucket.start - shard.start, before)
        yield Stretch(target, tokens, folder / f"written-{bucket.start}-{bucket.end}")
        before += tokens


def hand_over(shard: Shard, stretch: Stretch, is_last: bool, output: OutputFolder) -> None:
    """Take note of a stretch that is written. Once the last one is, the drafts get their names."""
    drafts = dict(zip(shard.names, stretch.target.paths, strict=True))
    if isinstance(output, BucketOutput):
        name, size = shard.names[0], shard.tokens * stretch.target.encoding.stored.itemsize
        output.add_stretch(name, size, drafts.pop(name), *stretch.span)
    if is_last:
        for name in drafts:
            (output.folder / name).parent.mkdir(parents=True, exist_ok=True)
        output.add({name: Written.of(draft, output.folder / name) for name, draft in drafts.items()}, at_once=True)
