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
    benchmark_table,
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
LAST_RELEASE = "1df74a0"
BARE = '[clean]\nlong = "split"\nmin_chars = 1\nmin_tokens = 1\n'  # today's defaults, spelt out for the last release
CURATED = """dedup.near = 0.8
attribute = [{ name = "lang", use = "language" }, { name = "q", use = "quality" }]
"""


def released_python(folder: Path) -> str:
    """Take the last release out of git into `folder`. Gives a program like `python` that finds that release first."""
    command = ["git", "-C", str(Path(__file__).parents[1]), "archive", LAST_RELEASE, "src", "sql"]
    with tarfile.open(fileobj=io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout)) as files:
        files.extractall(folder, filter="data")
    compileall.compile_dir(folder / "src", quiet=1)
    program = folder / "python"
    program.write_text(f'#!/bin/sh\nPYTHONPATH={quote(str(folder / "src"))} exec {quote(sys.executable)} "$@"\n')
    program.chmod(0o755)
    return str(program)


def write_forms(folder: Path, texts: list[str], has_lines: bool) -> dict[str, list[dict[str, object]]]:
    """The same texts as one JSON Lines file, as .jsonl.zst and as Parquet. The last two are two sources each."""
    forms: dict[str, list[dict[str, object]]] = {}
    step = -(-len(texts) // FILES)
    for number in range(FILES):
        stem, chunk = folder / f"{'ab'[number % 2]}-{number}", texts[number * step : (number + 1) * step]
        pq.write_table(pa.table({"text": chunk}), f"{stem}.parquet", compression="zstd", row_group_size=1000)
        if has_lines:
            write_lines(folder / "plain", chunk, number * step)
            with (
                pa.CompressedOutputStream(f"{stem}.jsonl.zst", "zstd") as packed,
                open(folder / "plain", "rb") as plain,
            ):
                shutil.copyfileobj(plain, packed)
    if has_lines:
        write_lines(folder / "all.jsonl", texts)
        forms["one JSON Lines file"] = [{"name": "all", "path": "all.jsonl"}]
        forms[".jsonl.zst"] = [{"name": name, "path": f"{name}-*.jsonl.zst"} for name in "ab"]
    return forms | {"Parquet": [{"name": name, "path": f"{name}-*.parquet"} for name in "ab"]}


def reweighted(folder: Path, sources: list[dict[str, object]], weight: float) -> Run:
    write_recipe(folder / "recipe.toml", [sources[0] | {"weight": 1}, sources[1] | {"weight": weight}])
    shutil.rmtree(folder / "export")
    steps = [timed(*MIXLAKE, step, cwd=folder) for step in ("plan", "export")]
    return Run(sum(step.seconds for step in steps), max(step.peak for step in steps))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--megabytes", type=float, default=1000, help="of the large input; 0 skips it")
    options.add_argument("--release", action="store_true", help="also time the last release, turn by turn")
    options.add_argument("--all-forms", action="store_true", help="also time the large input as JSON Lines")
    arguments = options.parse_args()
    sources, texts = read_corpus(arguments.corpus)
    with workspace() as folder:
        release = released_python(folder / "release") if arguments.release else None

        def measure(label: str, sources: list[dict[str, object]], tokenised: list[str], more: str = BARE) -> list[Run]:
            recipe = write_recipe(folder / "recipe.toml", sources, more)
            runs, floors, released = [], [], []
            for _ in range(arguments.runs):
                released += [fresh_build(folder, recipe, python=release)] if release and more == BARE else []
                runs.append(fresh_build(folder, recipe))
                floors.append(floor(tokenised))
            report(f"{label}, {megabytes(tokenised):.0f} MB tokenised", runs, floors)
            if released:
                report("  the last release", released, floors)
                report("  this one", runs, [run.seconds for run in released], "the last release")
            return runs

        measure("the corpus", sources, bodies(texts))
        if arguments.megabytes:
            large = distinct_copies(bodies(texts), arguments.megabytes)
            for label, sources in write_forms(folder, large, arguments.all_forms).items():
                first = measure(label, sources, large)
            again = [reweighted(folder, sources, 1.01 + run / 100) for run in range(arguments.runs)]
            report("new weights, plan and export", again, [run.seconds for run in first], "the first build")
            gsm8k = benchmark_table("gsm8k", arguments.corpus / "benchmarks/gsm8k_test.jsonl", ["question", "answer"])
            measure("Parquet with near, GSM8K, language and quality", sources, large, CURATED + gsm8k)


if __name__ == "__main__":
    main()
