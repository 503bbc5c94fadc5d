"""`verify`: audit an export, a lake or an npz dataset."""

from pathlib import Path
from typing import Any

import click

from mixlake.cli.command import PATH, Outcome, command, memory_option
from mixlake.cli.terminal import Display, say
from mixlake.errors import UsageError
from mixlake.runtime.audit import Audit
from mixlake.runtime.folders import CATALOG_BACKUP
from mixlake.runtime.progress import Progress
from mixlake.runtime.quantities import counted, show_size
from mixlake.runtime.resources import Resources


@command()
@click.argument("folder", type=PATH, metavar="DIR")
@click.option("--lake", type=PATH, metavar="DIR", help="For an export: compare every document with this lake's plan.")
@memory_option
@click.option("--width", type=int, metavar="N", help="For a teacher dataset: the width that the teacher must have.")
@click.option("--ids-array", "ids", metavar="NAME", help="Default: original_input_ids.")
@click.option("--mask-array", "mask", metavar="NAME", help="Default: attention_mask.")
@click.option("--teacher-array", "teacher", metavar="NAME", help="Default: teacher.")
@click.option("--token-map", metavar="FILE", help="Default: token_id_map.npy.")
def verify(display: Display, folder: Path, lake: Path | None, memory: str | None, **npz: Any) -> Outcome:
    """Audit an export, a lake or an npz dataset.

    Reads every byte, prints every fault, and exits with 1 if there is one.
    """
    given = {name: value for name, value in npz.items() if value is not None}
    audit, nouns = _audit(folder, lake, given, Resources.resolve(None, memory), Progress(display))
    if not audit.faults:
        return Outcome(audit.to_dict(), lambda: say(f"ok: {_figures(audit, *nouns)}"))
    message = f"{counted(len(audit.faults), 'fault')} in {folder}"

    def show() -> None:
        for fault in audit.faults:
            say(f"{fault['file']}: {fault['problem']}")
        say(f"failed: {message}")

    return Outcome(audit.to_dict() | {"error": {"code": 1, "message": message}}, show, 1)


def _audit(
    folder: Path, lake: Path | None, npz: dict[str, Any], resources: Resources, progress: Progress
) -> tuple[Audit, tuple[str, str]]:
    """The audit, and what its shards and samples are called in this kind of folder."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder", "name the folder of an export, a lake or an npz dataset")
    from mixlake.catalog.store import CATALOG
    from mixlake.export.manifest_file import manifest_path

    is_npz = (folder / "dataset.json").exists() or (any(folder.glob("*.npz")) and not manifest_path(folder))
    is_lake = (folder / CATALOG).exists() or (folder / CATALOG_BACKUP).exists()
    if npz and not is_npz:
        raise UsageError(
            f"{folder} has no dataset.json, so it is no npz dataset",
            "leave out --width, --ids-array, --mask-array, --teacher-array and --token-map",
        )
    if lake and (is_npz or (is_lake and lake.resolve() != folder.resolve())):
        raise UsageError(f"--lake is for comparing an export with its lake, and {folder} is no export", "leave it out")
    if is_npz:
        from mixlake.arrays.verify import verify_npz

        return verify_npz(folder, progress, **npz), ("shard", "sample")
    if is_lake:
        from mixlake.inspect.verify.lake import verify_lake

        return verify_lake(folder, progress), ("stage file", "row")
    from mixlake.inspect.verify.export import verify_export

    return verify_export(folder, lake, resources, progress), ("shard", "document")


def _figures(audit: Audit, shard: str, sample: str) -> str:
    figures = [counted(audit.shards, shard), counted(audit.samples, sample)]
    if audit.tokens is not None:
        figures.append(counted(audit.tokens, "token"))
    return ", ".join([*figures, show_size(audit.bytes)])
