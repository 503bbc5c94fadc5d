"""`verify`: audit an export, a lake or an npz dataset."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mixlake.cli.command import PATH, Outcome, command, memory_option
from mixlake.cli.terminal import Display, say
from mixlake.messages.quantities import counted, show_size

if TYPE_CHECKING:
    from mixlake.verification.audit import Audit


@command()
@click.argument("folder", type=click.Path(), metavar="DIR")
@click.option(
    "--lake", type=PATH, metavar="DIR", help="For an export: compare every document with its plan in this lake."
)
@click.option("--mix", metavar="REF", help="Compare with this snapshot, not the one that the export names.")
@memory_option
@click.option("--width", type=int, metavar="N", help="For a teacher dataset: the width that the teacher must have.")
@click.option("--ids-array", "ids", metavar="NAME", help="Default: original_input_ids.")
@click.option("--mask-array", "mask", metavar="NAME", help="Default: attention_mask.")
@click.option("--teacher-array", "teacher", metavar="NAME", help="Default: teacher.")
@click.option("--token-map", metavar="FILE", help="Default: token_id_map.npy.")
def verify(
    display: Display, folder: str, lake: Path | None, mix: str | None, memory: str | None, **npz: Any
) -> Outcome:
    """Audit an export, a lake or an npz dataset.

    DIR may be the URL of an export in a bucket. Reads every byte, prints every fault, and exits with 1 if there is one.
    """
    from mixlake import verify

    given = {name: value for name, value in npz.items() if value is not None}
    audit = verify(folder, lake=lake, mix=mix, memory=memory, progress=display, **given)
    if not audit.faults:
        return Outcome(audit.to_dict(), lambda: say(f"ok: {_figures(audit)}"))
    message = f"{counted(len(audit.faults), 'fault')} in {folder}"

    def show() -> None:
        for fault in audit.faults:
            say(f"{fault['file']}: {fault['problem']}")
        say(f"failed: {message}")

    return Outcome(audit.to_dict() | {"error": {"code": 1, "message": message}}, show, 1)


def _figures(audit: "Audit") -> str:
    shard, sample = audit.nouns
    figures = [counted(audit.shards, shard), counted(audit.samples, sample)]
    if audit.tokens is not None:
        figures.append(counted(audit.tokens, "token"))
    return ", ".join([*figures, show_size(audit.bytes)])
