"""Print what an export holds."""

from typing import Any

from mixlake.cli.terminal import say
from mixlake.runtime.quantities import counted, show_size


def show_export(manifest: dict[str, Any], out: str) -> None:
    size = sum(shard["bytes"] for shard in manifest["shards"] + manifest["val_shards"])
    say(
        f"{out}: {manifest['total_tokens']:,} train tokens in {counted(manifest['n_shards'], 'shard')}, "
        f"{manifest['val_tokens']:,} for validation ({manifest['format']}, {show_size(size)})"
    )
