"""Time whole `mixlake build` processes beside the floor: on the corpus, and on a large input in three forms."""

import compileall
import io
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from shlex import quote

import pyarrow as pa
import pyarrow.parquet as pq
from harness import (
    MIXLAKE,
    Run,
    bodies,
    distinct_copies,
    floor,
    fresh_build,
    megabytes,
    parser,
    read_corpus,
    report,
    timed,
    workspace,
    write_lines,
    write_recipe,
)

FILES = 8
FIRST_RELEASE = "fbc9055"


def released_python(folder: Path) -> str:
    """Take the first release out of git into `folder`. Gives a program like `python` that finds that release first."""
    command = ["git", "-C", str(Path(__file__).parents[1]), "archive", FIRST_RELEASE, "src", "sql"]
    with tarfile.open(fileobj=io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout)) as files:
        files.extractall(folder, filter="data")
    compileall.compile_dir(folder / "src", quiet=1)
    program = folder / "python"
    program.write_text(f'#!/bin/sh\nPYTHONPATH={quote(str(folder / "src"))} exec {quote(sys.executable)} "$@"\n')
    program.chmod(0o755)
    return str(program)


def write_forms(folder: Path, texts: list[str]) -> dict[str, list[dict[str, object]]]:
    """The same texts as Parquet, as .jsonl.zst and as one JSON Lines file. The first two are two sources each."""
    write_lines(folder / "all.jsonl", texts)
    step = -(-len(texts) // FILES)
    for number in range(FILES):
        stem, chunk = folder / f"{'ab'[number % 2]}-{number}", texts[number * step : (number + 1) * step]
        pq.write_table(pa.table({"text": chunk}), f"{stem}.parquet", compression="zstd", row_group_size=1000)
        write_lines(folder / "plain", chunk, number * step)
        with pa.CompressedOutputStream(f"{stem}.jsonl.zst", "zstd") as packed, open(folder / "plain", "rb") as plain:
            shutil.copyfileobj(plain, packed)
    return {
        "one JSON Lines file": [{"name": "all", "path": "all.jsonl"}],
        ".jsonl.zst": [{"name": name, "path": f"{name}-*.jsonl.zst"} for name in "ab"],
        "Parquet": [{"name": name, "path": f"{name}-*.parquet"} for name in "ab"],
    }


def reweighted(folder: Path, sources: list[dict[str, object]], weight: float) -> Run:
    write_recipe(folder / "recipe.toml", [sources[0] | {"weight": 1}, sources[1] | {"weight": weight}])
    shutil.rmtree(folder / "export")
    steps = [timed(*MIXLAKE, step, cwd=folder) for step in ("plan", "export")]
    return Run(sum(step.seconds for step in steps), max(step.peak for step in steps))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--megabytes", type=float, default=1000, help="of the large input; 0 skips it")
    options.add_argument("--release", action="store_true", help="also time the first release, turn by turn")
    arguments = options.parse_args()
    sources, texts = read_corpus(arguments.corpus)
    with workspace() as folder:
        release = released_python(folder / "release") if arguments.release else None

        def measure(label: str, sources: list[dict[str, object]], tokenised: list[str]) -> list[Run]:
            recipe = write_recipe(folder / "recipe.toml", sources)
            runs, floors, released = [], [], []
            for _ in range(arguments.runs):
                released += [fresh_build(folder, recipe, python=release)] if release else []
                runs.append(fresh_build(folder, recipe))
                floors.append(floor(tokenised))
            report(f"{label}, {megabytes(tokenised):.0f} MB tokenised", runs, floors)
            if released:
                report("  the first release", released, floors)
                report("  this one", runs, [run.seconds for run in released], "the first release")
            return runs

        measure("the corpus", sources, bodies(texts))
        if arguments.megabytes:
            large = distinct_copies(bodies(texts), arguments.megabytes)
            for label, sources in write_forms(folder, large).items():
                first = measure(label, sources, large)
            again = [reweighted(folder, sources, 1.01 + run / 100) for run in range(arguments.runs)]
            report("new weights, plan and export", again, [run.seconds for run in first], "the first build")


if __name__ == "__main__":
    main()
