"""What attributes, benchmarks and near duplicates cost beside the floor, and a new threshold beside the first build.

The cost of each is a `mixlake stage` that adds it to a built lake, less one that only judges the rows again.
"""

import random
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
from overlap import benchmark_tables

SOURCES: list[dict[str, object]] = [{"name": "web", "path": "data"}]
FILES = 16
ATTRIBUTE = '[[attribute]]\nname = "x"\n'
FUNCTION = ATTRIBUTE + 'python = "scorers.py:length"\n'


def run(folder: Path, command: str, more: str, *options: str) -> Run:
    return timed(*MIXLAKE, command, write_recipe(folder / "recipe.toml", SOURCES, more), *options, cwd=folder)


def search(folder: Path, texts: list[str]) -> None:
    words = next(text for text in texts if text.count(" ") > 300).split()[100:130]
    exact = timed(*MIXLAKE, "why", "--text", " ".join(words), cwd=folder)
    words[9] = words[20] = "zebra"
    report("why --like", [timed(*MIXLAKE, "why", "--like", " ".join(words), cwd=folder)], [exact.seconds], "--text")


def odd_texts(folder: Path, texts: list[str], tables: str) -> None:
    """The scan of 40 MB of numbers, and of one 4-gram of GSM8K over and over, against 40 MB of the other text."""
    rng, usual = random.Random(0), " ".join(texts[:: len(texts) // 20_000 + 1])[:20_000_000]
    numbers = " ".join(str(rng.randrange(10_000)) for _ in range(len(usual) // 5))
    costs = []
    for text in (usual, numbers, "how many more days " * (len(usual) // 19)):
        write_lines(folder / "odd.jsonl", [f"a {text}", f"b {text}"])
        sources: list[dict[str, object]] = [{"name": "odd", "path": "odd.jsonl"}]
        stage = [*MIXLAKE, "stage", "--lake", f"odd-{len(costs)}"]
        timed(*stage, write_recipe(folder / "odd.toml", sources), cwd=folder)
        costs.append(timed(*stage, write_recipe(folder / "odd.toml", sources, tables), cwd=folder))
    for label, cost in zip(("a table of numbers", "one 4-gram repeated"), costs[1:], strict=True):
        report(label, [cost], [costs[0].seconds], "other text")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("humaneval", type=Path, help="HumanEval.jsonl.gz")
    options.add_argument("--megabytes", type=float, default=1000)
    options.add_argument("--scores", type=int, default=10_000_000, help="rows of a table of scores; 0 skips it")
    arguments = options.parse_args()
    texts = distinct_copies(bodies(read_corpus(arguments.corpus)[1]), arguments.megabytes)
    tables = benchmark_tables(arguments.corpus, arguments.humaneval)
    additions = {
        "language": ATTRIBUTE + 'use = "language"',
        "quality": ATTRIBUTE + 'use = "quality"',
        "a trivial function": FUNCTION,
        "near duplicates": "dedup.near = 0.8",
        "GSM8K": tables["gsm8k"].replace('"gsm8k"', '"alone"'),
        "three benchmarks": "".join(tables.values()),
    }
    with workspace() as folder:
        for number in range(FILES):
            write_lines(folder / f"data/{number:02}.jsonl", texts[number::FILES], number * len(texts))
        (folder / "scorers.py").write_text("def length(texts):\n    return [len(text) for text in texts]\n")
        first = fresh_build(folder, write_recipe(folder / "recipe.toml", SOURCES))
        report("the first build", [first], [floor(texts)])
        search(folder, texts)
        idle = [run(folder, "stage", f'dedup.keys = "{keys}"') for keys in ("global", "off")]
        seconds, processor = (
            statistics.mean(getattr(each, name) for each in idle) for name in ("seconds", "processor")
        )
        for label, more in additions.items():
            added = run(folder, "stage", more)
            report(label, [Run(added.seconds - seconds, added.peak, added.processor - processor)], [floor(texts)])
        filters = (f'{FUNCTION}[[filter]]\nname = "long"\nkeep = "x > {1000 + step}"' for step in range(4))
        report(
            "a new threshold", [run(folder, "plan", each) for each in filters][1:], [first.seconds], "the first build"
        )
        odd_texts(folder, texts, additions["three benchmarks"])
        if arguments.scores:
            scores = "SELECT if(n % 2 = 0, '', 'https://example.org/a/page/') || n AS key, random() AS x"
            duckdb.sql(f"{scores} FROM range({arguments.scores}) AS each(n)").to_parquet(str(folder / "x.parquet"))
            joined = run(folder, "plan", ATTRIBUTE + 'path = "x.parquet"', "--memory", "1GB")
            report(
                f"a table of {arguments.scores:,} scores under --memory 1GB",
                [joined],
                [first.seconds],
                "the first build",
            )


if __name__ == "__main__":
    main()
