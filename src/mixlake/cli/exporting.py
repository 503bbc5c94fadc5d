"""Print what an export holds, and the setting with which its trainer reads it."""

from mixlake.cli.terminal import say
from mixlake.messages.quantities import counted, show_size
from mixlake.storage.manifest_types import Manifest


def show_export(manifest: Manifest, out: str) -> None:
    """Print the size of the export in `out`, its phases, and how a trainer reads it."""
    from mixlake.export.advice import advice_for  # it loads numpy, which `--help` must not wait for

    shards = manifest["shards"]
    size = sum(shard["bytes"] for shard in shards + manifest["val_shards"])
    say(
        f"{out}: {manifest['total_tokens']:,} train tokens in {counted(manifest['n_shards'], 'shard')}, "
        f"{manifest['val_tokens']:,} for validation ({manifest['format']}, {show_size(size)})"
    )
    for phase in manifest.get("phases", ()):
        first = shards[phase["first_shard"]]["file"]
        say(f"  phase {phase['name']}: {phase['tokens']:,} tokens, from {first} (token {phase['first_token']:,}) on")
    if most := manifest["layout"].get("pack"):
        rows = manifest["lengths"]["packed_rows"]
        say(
            f"  packed into {counted(rows, 'row')} of {most:,} ids, {manifest['total_tokens'] / (rows * most):.1%} full"
        )
    if parts := manifest.get("val_parts"):
        say(f"  validation by {manifest['val_by']}: {counted(len(parts), 'part')}, such as {parts[0]['file']}")
    for line in advice_for(manifest, out):
        say(line)
