"""Run the array commands in this process, which spares each of many small cases a start-up."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout

from mixlake.arrays.npz import open_npz
from mixlake.cli.main import main
from mixlake.messages.progress import Progress
from mixlake.verification.npz.dataset import verify_npz


def run(*arguments, code=0):
    """The command's JSON, with what it wrote to standard error under "stderr"."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as errors:
        ended = main([*map(str, arguments), "--json"])
    assert ended == code, errors.getvalue()
    return json.loads(out.getvalue()) | {"stderr": errors.getvalue()}


def pack(folder, records, spec="", *flags, code=0, out="out"):
    """Pack `records` (dicts, the text of a JSON Lines file, or a path) into `folder / out`."""
    if isinstance(records, list):
        records = "".join(json.dumps(record) + "\n" for record in records)
    if isinstance(records, str):
        (folder / "in.jsonl").write_text(records, encoding="utf-8")
        records = folder / "in.jsonl"
    (folder / "spec.toml").write_text(spec, encoding="utf-8")
    return run("pack", records, "--spec", folder / "spec.toml", "--out", folder / out, *flags, code=code)


def first_shard(folder):
    return {name: array.tolist() for name, array in open_npz(folder / "out" / "shard-0000.npz").items()}


def audit(folder, **options):
    return verify_npz(folder, Progress(), **options).to_dict()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
