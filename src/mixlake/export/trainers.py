"""Check an export, before it is written, for what its trainer would misread or hang on."""

from mixlake.export.formats.base import Format
from mixlake.export.formats.parquet import NANOCHAT_GROUPS
from mixlake.export.layout import Shard
from mixlake.export.stream import no_validation
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted


def check_for_trainers(format: Format, shards: list[Shard], progress: Progress) -> None:
    if format.name != "nanochat":
        return
    if not any(shard.split == "val" for shard in shards):
        raise no_validation("nanochat would validate on the last train file")
    for split, way_out in (("train", "raise shard_tokens"), ("val", "lower val_stride")):
        if (most := max(shard.end - shard.start for shard in shards if shard.split == split)) < NANOCHAT_GROUPS:
            progress.warn(
                f"no {split} file has more than {counted(most, 'document')}, and nanochat hangs on more ranks than"
                f" that; {way_out} if you have more"
            )
