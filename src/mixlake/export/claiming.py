"""Take a folder for an export: resume what is there, or start where no other export would be lost unasked."""

from collections.abc import Iterator

from mixlake.errors import DamageError, StaleError
from mixlake.export.extra_files import EXTRA_FILES
from mixlake.export.formats.base import Format
from mixlake.export.formats.megatron import remove_cache
from mixlake.export.manifest import listed_files
from mixlake.export.options import FORMATS, is_shard_file
from mixlake.messages.quantities import counted
from mixlake.storage.manifests import MANIFESTS, load_manifest, manifest_path
from mixlake.storage.output import OutputFolder, stays_inside
from mixlake.storage.places import Place, matching

_DIFFERENCES = {
    "plan": "it was made from another plan",
    "--tokenizer": "it was made with another --tokenizer",
    "separators": "it has other separators",
    "tokenizer": "it names another tokenizer",
    "--columns": "it was made with other --columns",
    "--val-by": "it was made with another --val-by",
    "--pack": "it was made with another --pack",
    "chats": "it has other masks, or another EOS",
    "labels": "it lacks the columns attention_mask and labels",
    "snapshot": "it was made from another snapshot",
}


def claim(output: OutputFolder, identity: dict[str, object], names: list[str], overwrite: bool) -> None:
    """`identity` says what the files `names` are made from."""
    out, marker = output.place, output.marker
    # A copy of an export often lacks the hidden marker. Its manifest then tells which shards are its own.
    marker.files = marker.files or dict.fromkeys(_shards_in_manifest(out))
    if strays := sorted(set(_shards_in(out, FORMATS[str(identity["format"])])) - {*marker.files, *names}):
        raise StaleError(
            f"{out} holds {counted(len(strays), 'shard')} that no export lists, and a trainer would read with the"
            f" new ones: {', '.join(strays[:3])}",
            "mixlake deletes only files that it listed: remove them, or choose another folder with --out",
        )
    new = [name for name in names if name not in marker.files]
    if marker.identity == identity and set(marker.files) <= set(names) and not any(map(output.has, new)):
        marker.files |= dict.fromkeys(new)
        output.save()
        return
    in_the_way = [name for name in (*MANIFESTS, *names, *marker.files) if output.has(name)]
    if in_the_way and not overwrite:
        why = f": {_difference(marker.identity, identity)}" if marker.identity else f" ({in_the_way[0]})"
        raise another_export(out, why)
    for name in {*marker.files, *names}:
        if name.endswith(".idx"):
            remove_cache(output.folder / name)
    output.take(names, identity)


def another_export(out: Place, why: str) -> StaleError:
    way_out = "replace it with --overwrite, or choose another folder with --out"
    return StaleError(f"{out} holds another export{why}", way_out)


def _shards_in(out: Place, format: Format) -> Iterator[str]:
    """The files in `out` that this format's trainer would take for shards."""
    patterns = [name for split in ("train", "val") for name in format.names(split, "*" * (split in format.sharded))]
    for pattern in [format.reads_all] if format.reads_all else patterns:
        yield from (name for name in matching(out, pattern) if format.reads_all or format.split_and_number(name))


def _shards_in_manifest(out: Place) -> list[str]:
    try:
        files = listed_files(load_manifest(out)) if manifest_path(out) else []
        listed = {each["file"] for each in files if stays_inside(each["file"])}
    except (DamageError, AttributeError, KeyError, TypeError):
        return []
    return sorted(name for name in listed if name in EXTRA_FILES or is_shard_file(name))


def _difference(old: dict[str, object], new: dict[str, object]) -> str:
    if old.get("format") != new["format"]:
        return f"it is in the format {old.get('format')}"
    return next((text for key, text in _DIFFERENCES.items() if old.get(key) != new.get(key)), "it has other files")
