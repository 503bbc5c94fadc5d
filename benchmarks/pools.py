"""A plan with 100 pools and 3 phases beside one by source, and a long list of domains, on synthetic narrow rows."""

import argparse
from pathlib import Path

from coordinator import SOURCES, synthetic_lake
from harness import MIXLAKE, Run, report, timed, workspace, write_recipe

POOLS = """
[[pool]]
name = "best"
top = 0.1
order_by = "hash % 100000007 / 2e7"
weight = 1
max_epochs = 3

[[pool]]
name = "rest"
by = "hash % 99"
temperature = 3
weight = 9
"""


def planned(folder: Path, more: str, memory: str) -> Run:
    sources: list[dict[str, object]] = [{"name": f"s{rank}", "path": "one.jsonl"} for rank in range(SOURCES)]
    return timed(*MIXLAKE, "plan", write_recipe(folder / "recipe.toml", sources, more), "--memory", memory, cwd=folder)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--rows", type=int, default=10_000_000)
    options.add_argument("--domains", type=int, default=5_000_000)
    options.add_argument("--runs", type=int, default=1)
    arguments = options.parse_args()
    tokens = arguments.rows * 800  # nearly all that the rows keep
    phases = "".join(
        f'[[phase]]\nname = "p{number}"\ntokens = {int(tokens * share)}\nweights = {{ best = {best}, rest = 9 }}\n'
        for number, (share, best) in enumerate([(0.7, 1), (0.2, 2), (0.1, 9)])
    )
    with workspace() as folder:
        synthetic_lake(folder, arguments.rows)
        planned(folder, "", "2GB")  # makes the verdicts, which every later plan reuses
        by_source, pooled = [], []
        for seed in range(arguments.runs):
            by_source.append(planned(folder, f"[mix]\nseed = {seed}\n", "2GB"))
            pooled.append(planned(folder, f"[mix]\nseed = {seed}\n{POOLS}{phases}", "2GB"))
        report("100 pools and 3 phases", pooled, [run.seconds for run in by_source], "a plan by source")
        pooled_time, plain_time = (min(run.processor for run in runs) for runs in (pooled, by_source))
        print(f"{pooled_time / plain_time:.2f} times the processor time of a plan by source", flush=True)

    with workspace() as folder:
        synthetic_lake(folder, arguments.rows // 10)
        without = planned(folder, "", "1GB")
        with open(folder / "domains.txt", "w") as file:
            file.writelines(f"site-{number}.example.com\n" for number in range(arguments.domains))
        run = planned(folder, '[[exclude]]\nname = "spam"\ndomains = "domains.txt"\n', "1GB")
        report(f"{arguments.domains:,} domains under --memory 1GB", [run], [without.seconds], "a plan without them")


if __name__ == "__main__":
    main()
