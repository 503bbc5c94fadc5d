"""Builds at the limits: very many small files under few descriptors, and rows near and far over 64 MiB."""

import argparse
import gzip
import json
import resource
from pathlib import Path

from harness import fresh_build, workspace, write_recipe

SENTENCE = "The ferry left the harbour at dawn, and the letters that it carried were read by noon. "
ROW = json.dumps({"text": SENTENCE * 5}).encode()
# For each format: what precedes the long row's filling, the filling, and what follows it.
FORMS = {
    "text.jsonl": (ROW + b'\n{"text": "', SENTENCE.encode(), b'"}\n'),
    "values.jsonl": (ROW + b'\n{"score": NaN, "text": "a", "values": [', b"{},", b"0]}\n"),
    "array.json": (b"[" + ROW + b', {"text": "a", "values": [', b"{},", b"0]}]"),
    "cell.csv": (b'id,text\na,"' + SENTENCE.encode() * 5 + b'"\nb,"', SENTENCE.encode(), b'"\n'),
}
NO_VALIDATION = "[mix]\nval_stride = 0\n"


def small_files(folder: Path, most: int) -> None:
    seconds, written = [], 0
    recipe = write_recipe(folder / "files.toml", [{"name": "files", "path": "files"}])
    for count in (most // 10, most):
        for number in range(written, count):
            path = folder / "files" / f"{number // 1000:03d}" / f"{number:06d}.jsonl"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps({"text": f"{number} {SENTENCE * 5}"}) + "\n")
        run, written = fresh_build(folder, recipe), count
        seconds.append(run.seconds)
        parts = len(list(folder.glob("lake/stage/files/*.parquet")))
        print(f"{count:,} files: {run.seconds:.1f} s, {parts} stage files, peak {run.peak:.0f} MB", flush=True)
    print(f"ten times the files take {seconds[1] / seconds[0]:.1f} times as long", flush=True)


def long_rows(folder: Path, mebibytes: int) -> None:
    for name, (start, filling, end) in FORMS.items():
        member = gzip.compress(filling * (2**20 // len(filling)))
        (folder / f"{name}.gz").write_bytes(gzip.compress(start) + member * mebibytes + gzip.compress(end))
        recipe = write_recipe(folder / "long.toml", [{"name": "long", "path": f"{name}.gz"}], NO_VALIDATION)
        run = fresh_build(folder, recipe, "--memory", "1GB")
        print(f"a row of {mebibytes} MiB in {name}.gz: {run.seconds:.1f} s, peak {run.peak / 1000:.2f} of --memory 1GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000, help="0 leaves the small files out")
    parser.add_argument("--mebibytes", type=int, nargs="*", default=[63, 1024], help="the long rows' sizes")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))  # the builds inherit it
    with workspace() as folder:
        if arguments.files:
            small_files(folder, arguments.files)
        for mebibytes in arguments.mebibytes:
            long_rows(folder, mebibytes)


if __name__ == "__main__":
    main()
