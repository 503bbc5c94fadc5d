"""What attributes cost beside the floor, and a new threshold beside the first build.

An attribute's cost is a `mixlake plan` that adds it to a built lake, less one that only has another seed.
"""

import statistics
from pathlib import Path

import duckdb
from harness import (
    MIXLAKE,
    Run,
    bodies,
    distinct_copies,
    floor,
    fresh_build,
    parser,
    read_corpus,
    report,
    timed,
    workspace,
    write_lines,
    write_recipe,
)

SOURCES: list[dict[str, object]] = [{"name": "web", "path": "data"}]
FILES = 16
ATTRIBUTES = {
    "language": 'use = "language"',
    "quality": 'use = "quality"',
    "a trivial function": 'python = "scorers.py:length"',
}


def planned(folder: Path, more: str, *options: str) -> Run:
    return timed(*MIXLAKE, "plan", write_recipe(folder / "recipe.toml", SOURCES, more), *options, cwd=folder)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--megabytes", type=float, default=1000)
    options.add_argument("--scores", type=int, default=10_000_000)
    arguments = options.parse_args()
    texts = distinct_copies(read_corpus(arguments.corpus)[1], arguments.megabytes)
    with workspace() as folder:
        for number in range(FILES):
            write_lines(folder / f"data/{number:02}.jsonl", texts[number::FILES], number * len(texts))
        (folder / "scorers.py").write_text("def length(texts):\n    return [len(text) for text in texts]\n")
        floors = [floor(bodies(texts))]
        del texts
        first = fresh_build(folder, write_recipe(folder / "recipe.toml", SOURCES))
        report("the first build", [first], floors)
        idle = [planned(folder, f"[mix]\nseed = {seed + 1}") for seed in range(arguments.runs)]
        seconds = statistics.median(run.seconds for run in idle)
        processor = statistics.median(run.processor for run in idle)
        for label, keys in ATTRIBUTES.items():
            attribute = f'[[attribute]]\nname = "x"\n{keys}\n'
            run = planned(folder, attribute)
            report(label, [Run(run.seconds - seconds, run.peak, run.processor - processor)], floors)
        filters = (
            f'{attribute}[[filter]]\nname = "long"\nkeep = "x > {1000 + step}"' for step in range(arguments.runs)
        )
        report("a new threshold", [planned(folder, each) for each in filters], [first.seconds], "the first build")

        scores = "SELECT CASE WHEN n % 2 = 0 THEN '' ELSE 'https://example.org/a/page/' END || n AS key, random() AS x"
        duckdb.sql(f"{scores} FROM range({arguments.scores}) AS each(n)").to_parquet(str(folder / "x.parquet"))
        run = planned(folder, '[[attribute]]\nname = "x"\npath = "x.parquet"', "--memory", "1GB")
        report(f"a table of {arguments.scores:,} scores under --memory 1GB", [run], floors)


if __name__ == "__main__":
    main()
