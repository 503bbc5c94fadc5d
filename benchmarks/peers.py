"""Time mixlake beside a plain loop and beside datatrove, on the same JSON Lines files."""

import shutil
import sys
from pathlib import Path

from harness import (
    MIXLAKE,
    Run,
    bodies,
    distinct_copies,
    fresh_build,
    parser,
    read_corpus,
    report,
    timed,
    tokenizer_file,
    workspace,
    write_lines,
    write_recipe,
)

from mixlake.workers.resources import usable_cores

SOURCES: list[dict[str, object]] = [{"name": "all", "path": "input"}]
JOBS = ("loop", "build", "old-tokenizers", "contamination", "near")


def added(folder: Path, more: str) -> Run:
    """What `more` adds to staging the lake in `folder`, which is left as it was."""
    shutil.rmtree(folder / "copy", ignore_errors=True)
    shutil.copytree(folder / "lake", folder / "copy", symlinks=True)
    stage = [*MIXLAKE, "stage", "--lake", folder / "copy"]
    timed(*stage)  # a copy is hashed once
    idle = timed(*stage)
    run = timed(*stage, write_recipe(folder / "more.toml", SOURCES, more))
    return Run(run.seconds - idle.seconds, run.peak)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("jobs", nargs="+", choices=JOBS)
    options.add_argument("--megabytes", type=float, default=200)
    options.add_argument("--datatrove", help="the Python of an environment with datatrove and tokenizers 0.x")
    options.add_argument("--old-tokenizers", help="the Python of an environment with mixlake and tokenizers 0.x")
    options.add_argument("--peer-runs", type=int, default=1, help="datatrove's runs take minutes each")
    arguments = options.parse_args()
    if not arguments.datatrove and set(arguments.jobs) - {"loop", "old-tokenizers"}:
        options.error("these jobs need --datatrove")
    if not arguments.old_tokenizers and "old-tokenizers" in arguments.jobs:
        options.error("that job needs --old-tokenizers")
    texts = distinct_copies(bodies(read_corpus(arguments.corpus)[1]), arguments.megabytes)
    questions = arguments.corpus.absolute() / "benchmarks/gsm8k_test.jsonl"
    with workspace() as folder:
        for core in range(usable_cores()):
            write_lines(folder / f"input/{core}.jsonl", texts[core :: usable_cores()], core * len(texts))
        recipe = write_recipe(folder / "recipe.toml", SOURCES)

        def peer(python: str, job: str, source: Path = folder / "input", work: str = "work") -> object:
            shutil.rmtree(folder / work, ignore_errors=True)
            return timed(python, Path(__file__).with_name("peer_jobs.py"), job, source, folder / work, tokenizer_file())

        def datatrove(job: str) -> list:
            return [peer(arguments.datatrove, f"datatrove_{job}") for _ in range(arguments.peer_runs)]

        builds = [fresh_build(folder, recipe).seconds for _ in range(arguments.runs)]
        scans = {
            "contamination": f'[[benchmark]]\nname = "gsm8k"\npath = "{questions}"\ncolumns = ["question"]\n',
            "near": "dedup.near = 0.8",
        }
        for job in arguments.jobs:
            if job == "loop":
                report("the plain loop", [peer(sys.executable, "plain_loop") for _ in builds], builds, "mixlake")
            elif job == "build":
                report("datatrove", datatrove(job), builds, "mixlake")
            elif job == "old-tokenizers":
                old = [fresh_build(folder, recipe, python=arguments.old_tokenizers) for _ in range(arguments.peer_runs)]
                report("mixlake on tokenizers 0.x", old, builds, "mixlake")
            else:
                if job == "contamination":
                    peer(arguments.datatrove, "datatrove_index", questions, "index")
                ours = [added(folder, scans[job]).seconds for _ in builds]
                report(f"datatrove, {job}", datatrove(job), ours, "mixlake")


if __name__ == "__main__":
    main()
