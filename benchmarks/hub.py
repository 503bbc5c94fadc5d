"""Time `mixlake stage` beside a plain `load_dataset(streaming=True)` loop, both reading the Hub's stand-in.

Both are whole processes. The loop only counts the texts; staging also cleans, tokenises and stores them.
"""

import os
import random
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from harness import (
    MIXLAKE,
    Run,
    bodies,
    distinct_copies,
    parser,
    read_corpus,
    timed,
    workspace,
    write_lines,
    write_recipe,
)

from mixlake import Lake

sys.path.append(str(Path(__file__).parents[1] / "tests" / "hub"))
from standin import Hub

FILES = 8
ROW_GROUP_BYTES = 4e6  # about a thousand web pages
LOOP = """
import sys, datasets
datasets.config.USE_PARQUET_EXPORT = False  # it would ask another host
rows = datasets.load_dataset(sys.argv[1], split="train", streaming=True)
assert sum(bool(row["text"]) for row in rows) == int(sys.argv[2])
"""


def parquet(path: Path, texts: list[str], first: int) -> None:
    table = pa.table({"id": [str(first + n) for n in range(len(texts))], "text": texts})
    pq.write_table(table, path, row_group_size=max(1, int(len(table) * ROW_GROUP_BYTES / table.nbytes)))


def jsonl_gz(path: Path, texts: list[str], first: int) -> None:
    write_lines(path.with_suffix(""), texts, first)
    with pa.CompressedOutputStream(str(path), "gzip") as packed, open(path.with_suffix(""), "rb") as plain:
        shutil.copyfileobj(plain, packed)


def stage(folder: Path, recipe: Path) -> Run:
    shutil.rmtree(folder / "lake", ignore_errors=True)
    return timed(*MIXLAKE, "stage", recipe, "--lake", folder / "lake")


def measure(hub: Hub, folder: Path, repo: str, count: int, runs: int) -> None:
    recipe = folder / f"{repo.partition('/')[2]}.toml"
    looped, staged = [], []
    for _ in range(runs):
        looped.append(timed(sys.executable, "-c", LOOP, repo, count).seconds)
        hub.log.clear()
        staged.append(stage(folder, recipe))
    seconds, loop, sent = min(run.seconds for run in staged), min(looped), hub.sent("/resolve/")
    print(
        f"{repo}, {sent / 1e6:.0f} MB: stage {seconds:.1f} s, the loop {loop:.1f} s, {loop / seconds:.1f} times as "
        f"fast; peak {max(run.peak for run in staged):.0f} MB",
        flush=True,
    )
    query = "SELECT count(*) AS n, sum(n_tokens) FILTER (reason IS NULL) AS kept FROM documents"
    [totals] = Lake(folder / "lake").sql(query).to_pylist()
    assert totals["n"] == count
    hub.log.clear()
    recipe.write_text(recipe.read_text() + f"tokens = {int(totals['kept']) // 10}\n")
    stage(folder, recipe)
    print(f"{repo}: a budget of a tenth downloads {hub.sent('/resolve/') / sent:.1%}", flush=True)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--megabytes", type=float, default=200, help="of text in the dataset")
    options.add_argument("--latency", type=float, default=0.1, help="seconds before each answer")
    options.add_argument("--speed", type=float, default=2, help="MB a second on each connection")
    arguments = options.parse_args()
    texts = distinct_copies(bodies(read_corpus(arguments.corpus)[1]), arguments.megabytes)
    random.Random(0).shuffle(texts)
    step = -(-len(texts) // FILES)
    forms = {"bench/parquet": (parquet, "parquet"), "bench/jsonl-gz": (jsonl_gz, "jsonl.gz")}
    with workspace() as folder, Hub(folder / "home", arguments.latency, arguments.speed * 1e6) as hub:
        for repo, (write, extension) in forms.items():
            write_recipe(folder / f"{repo.partition('/')[2]}.toml", [{"name": "web", "hub": repo}])
            for number in range(FILES):
                path = folder / f"train-{number:05d}-of-{FILES:05d}.{extension}"
                write(path, texts[number * step : (number + 1) * step], number * step)
                hub.commit(repo, {f"data/{path.name}": path})
        os.environ.update(hub.variables())  # only now, since the tokenizer comes from the real Hub
        print(f"{arguments.latency * 1000:.0f} ms of latency, {arguments.speed:g} MB/s on each connection")
        for repo in forms:
            measure(hub, folder, repo, len(texts), arguments.runs)


if __name__ == "__main__":
    main()
