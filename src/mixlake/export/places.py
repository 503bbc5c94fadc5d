"""Find the document at an offset of an exported file, for `why --at`."""

from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from mixlake.catalog.snapshots import Tables
from mixlake.errors import DamageError, UsageError
from mixlake.export.formats.base import Encoding, ShardFiles
from mixlake.export.layout import shards_of
from mixlake.export.options import FORMATS
from mixlake.export.packing import packing_of
from mixlake.export.stream import open_stream
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.recipe.portable import NOT_SHOWN
from mixlake.storage.folders import PathLike, is_url
from mixlake.storage.manifests import load_manifest, manifest_path
from mixlake.storage.places import Place, place_of
from mixlake.workers.database import Connection, run

# Their names tell the format, so they can be found without their export.
_SELF_NAMING = ("bin", "bin32", "llmc")


@dataclass(frozen=True)
class Position:
    split: str
    shard: int  # the file's own number
    file: str
    source: str
    ordinal: int
    piece: int
    epoch: int
    token: int  # within the piece. For a separator, that of the document's nearest token
    is_separator: bool
    row: int | None  # of a packed file


@dataclass(frozen=True)
class _Layout:
    """An export's files in the order of the stream, each with its documents and its tokens."""

    format: str
    files: dict[str, tuple[int, int]]
    encoding: Encoding


def export_holding(shard: PathLike) -> Path | str | None:
    """The folder or the URL of the export that a file lies in. None for a local file that is away from its manifest."""
    if not is_url(shard):
        folders = Path(shard).absolute().parents[:3] if Path(shard).is_file() else ()
        return next((folder for folder in folders if manifest_path(folder)), None)
    url = str(place_of(shard, "--at"))
    for above in (url.rsplit("/", count)[0] for count in (1, 2, 3)):
        if above.partition("://")[2].strip("/") and manifest_path(place_of(above, "--at")):
            return above
    raise UsageError(
        f"{url} lies in no finished export", "give the URL of a shard, as in URL/mix/shard-0003.bin:120000"
    )


def is_validation(shard: str) -> bool:
    """Whether a file's name is one that some format gives to validation."""
    endings = ("/".join(PurePosixPath(shard).parts[-count:]) for count in (3, 2, 1))
    found = (format.split_and_number(ending) for ending in endings for format in FORMATS.values())
    return next(filter(None, found), ("train", 0))[0] != "train"


def place_in(db: Connection, tables: Tables, shard: str, offset: int) -> Position:
    """`offset` counts the file's own ids from 0, separators included. `db` has the snapshot's views.

    `shard` is a file of the export that the snapshot was reached by, or else one that `bin` or `llmc` would have.
    """
    layout = _exported(db, tables.export) if tables.export else _planned(db, tables, shard)
    steps = PurePosixPath(shard).parts
    endings = ("/".join(steps[-count:]) for count in (3, 2, 1))
    if (name := next((each for each in endings if each in layout.files), None)) is None:
        raise UsageError(
            f"there is no shard {shard}",
            f"the export has {counted(len(layout.files), 'shard')}, the first of them {next(iter(layout.files))}",
        )
    documents, tokens = layout.files[name]
    if offset >= tokens:
        raise UsageError(
            f"{name} holds {tokens:,} tokens, so it has no offset {offset:,}",
            "an offset counts the file's ids from 0, with the separators that it holds and without its header",
        )
    # The train split of the stream need not be the export's, which may have only its validation split from here.
    alike = [each for each in layout.files if is_validation(each) == is_validation(name)]
    [(start,)] = db.execute("SELECT count(*) FROM stream WHERE split = 'train' AND ?", [is_validation(name)]).fetchall()
    start += sum(layout.files[each][0] for each in alike[: alike.index(name)])
    encoding = layout.encoding
    before, separators, row = len(encoding.before), len(encoding.before) + len(encoding.after), None
    if encoding.pack:
        query = "SELECT n_tokens FROM stream WHERE place >= ? AND place < ? ORDER BY place"
        lengths = db.execute(query, [start, start + documents]).fetchnumpy()["n_tokens"].astype(np.int64) + separators
        if lengths.sum() == tokens:
            seed = ShardFiles([], documents, tokens, encoding, is_train=not is_validation(name)).seed
            row, offset = packing_of(lengths, encoding.pack, seed).located(offset)
    found = run(db, "export/at", start=start, end=start + documents, offset=offset, separators=separators).fetchone()
    numbered = FORMATS[layout.format].split_and_number(name)
    if found is None or numbered is None:
        raise DamageError(f"the manifest in {tables.export} does not fit its plan", "run `mixlake verify` on it")
    split, source, ordinal, piece, epoch, length, within = found
    token = max(0, min(within - before, length - 1))
    return Position(split, numbered[1], name, source, ordinal, piece, epoch, token, token != within - before, row)


def _exported(db: Connection, folder: Place) -> _Layout:
    manifest = load_manifest(folder)
    try:
        format, separators = FORMATS[manifest["format"]], manifest["layout"]["separators"]
        if "file" in manifest["tokenizer"] or not format.with_ids:
            raise UsageError(
                f"{folder} does not hold the lake's ids, so the plan does not know its offsets",
                "find the document by its text, with --text",
            )
        val_by = None if manifest.get("val_by") == NOT_SHOWN else manifest.get("val_by")
        entries = [*manifest["shards"], *manifest["val_shards"], *(manifest["val_parts"] if val_by else ())]
        files = {entry["file"]: (int(entry["docs"]), int(entry["tokens"])) for entry in entries}
        stated = manifest["layout"]
        encoding = Encoding("", 0, stated["dtype"], tuple(separators["before"]), tuple(separators["after"]))
        chat_eos, pack = (None if stated.get(key) is None else int(stated[key]) for key in ("chat_eos", "pack"))
        encoding = replace(encoding, chat_eos=chat_eos, pack=pack, seed=int(stated["shuffle_seed_base"]))
    except (KeyError, TypeError, ValueError):
        raise DamageError(f"the manifest in {folder} is damaged", f"run `mixlake verify {folder}`") from None
    open_stream(db, encoding, val_by, Progress.silent())
    return _Layout(format.name, files, encoding)


def _planned(db: Connection, tables: Tables, shard: str) -> _Layout:
    """The files that an export with no flags would have."""
    endings = ["/".join(PurePosixPath(shard).parts[-count:]) for count in (1, 2)]
    formats = (FORMATS[name] for name in _SELF_NAMING)
    if (format := next((each for each in formats if any(map(each.split_and_number, endings))), None)) is None:
        raise UsageError(
            f"{shard} is not a file of an export",
            "give the path of a shard that lies with its manifest, or name its export's folder with --mix",
        )
    encoding = Encoding("", 0, "uint16", (0,) * (format.eos == "before"))
    open_stream(db, encoding, None, Progress.silent())
    shards = shards_of(db, tables.recipe, format, encoding)
    return _Layout(format.name, {each.names[0]: (each.end - each.start, each.tokens) for each in shards}, encoding)
