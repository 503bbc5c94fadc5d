"""How soon the explorer answers, beside one full scan of the text, and its memory under many requests at once.

The scan is `SELECT sum(length(text)) FROM documents`, with the same --memory. No two timed requests are the same. What
the server works out once and keeps, such as an attribute's values beside the verdicts, is timed as a first visit.
"""

import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import psutil
from harness import MIXLAKE, bodies, distinct_copies, parser, read_corpus, timed, workspace, write_lines, write_recipe

from mixlake import Lake

TABLES = """
[[attribute]]
name = "edu"
sql = "hash % 50000 / 10000"

[[filter]]
name = "educational"
keep = "edu >= 0.5"
"""


class Explorer:
    """A running `mixlake explore`."""

    def __init__(self, process: psutil.Popen) -> None:
        self.process, self._opener = process, build_opener(ProxyHandler({}), HTTPCookieProcessor())
        address = process.stdout.readline().strip()
        started = time.perf_counter()
        self._base = self._opener.open(address).url
        self.first_page_seconds = time.perf_counter() - started

    def get(self, path: str, **arguments: object) -> str:
        try:
            with self._opener.open(f"{self._base}{path}?{urlencode(arguments)}") as response:
                return response.read().decode()
        except HTTPError as error:
            print(f"  a request for {path} was refused with {error.code}", flush=True)
            return ""

    def peak_during(self, work: Callable[[], object]) -> float:
        """MB resident, mapped files aside."""
        peak = 0
        with ThreadPoolExecutor(1) as pool:
            done = pool.submit(work)
            while not done.done():
                with suppress(psutil.Error):
                    sizes = [each.memory_info() for each in (self.process, *self.process.children())]
                    peak = max(peak, sum(size.rss - getattr(size, "shared", 0) for size in sizes))
                with suppress(TimeoutError):
                    done.result(0.05)
            done.result()
        return peak / 1e6


@contextmanager
def exploring(lake: Path, memory: str) -> Iterator[Explorer]:
    command = [*MIXLAKE, "explore", "--port", "0", "--lake", str(lake), "--memory", memory]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield Explorer(process)
        finally:
            process.terminate()


def cost(process: psutil.Process, work: Callable[[int], object], runs: range) -> tuple[float, float]:
    """The median seconds of `work`, and the mean processor seconds that `process` spends on it."""
    seconds, before = [], sum(process.cpu_times()[:2])
    for run in runs:
        started = time.perf_counter()
        work(run)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), (sum(process.cpu_times()[:2]) - before) / len(runs)


def measure(lake: Path, memory: str, runs: int) -> None:
    snapshot = Lake(lake, memory=memory).snapshot()
    scan, bare = (
        cost(psutil.Process(), lambda _, view=view: snapshot.sql(f"SELECT sum(length(text)) FROM {view}"), range(3))
        for view in ("documents", "internal.stage_files")
    )
    print(f"  one full scan: {scan[0]:.2f} s ({scan[1]:.2f} s of processor); of the bare stage files {bare[0]:.2f} s")
    [rows] = snapshot.sql("SELECT sum(documents)::BIGINT FROM funnel")[0].to_pylist()

    def show(label: str, seconds: float, processor: float) -> None:
        ratios = f"{seconds / scan[0]:.2f} of a scan ({processor / scan[1]:.2f} by processor time)"
        print(f"  {label}: {1000 * seconds:.0f} ms, {ratios}", flush=True)

    with exploring(lake, memory) as explorer:
        get = explorer.get
        pages: dict[str, Callable[[int], str]] = {
            "a list": lambda run: get("documents", reason="kept", min=run, page=run + 1),
            "a random sample": lambda run: get("documents", reason="rejected", order="random", seed=run),
            "a document": lambda run: get(f"documents/all:{1 + (run + 1) * 2654435761 % rows}"),
            "a threshold": lambda run: get("attributes/edu", at=1 + run / 7),
            "a list by attribute": lambda run: get("documents", attribute="edu", min=2 + run / 7, order="lowest"),
            "a list by pool": lambda run: get("documents", pool="all", page=run + 1),
        }

        def browse() -> None:
            for label, page in pages.items():
                first = cost(explorer.process, page, range(1))
                show(label, *cost(explorer.process, page, range(1, 1 + runs)))
                show("    its first visit", *first)

        def search() -> None:
            started, steps = time.perf_counter(), 1
            while re.search('<progress value="', get("documents", phrase="no such phrase")):
                steps += 1
            print(f"  a phrase search: {time.perf_counter() - started:.2f} s, in {steps} steps")

        def crowd() -> None:
            query = "SELECT source, reason, count(*), max(length(text)) FROM documents GROUP BY ALL"
            work = [lambda run: get("sql", q=query), lambda run: get("documents", phrase=f"the {run}"), *pages.values()]
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(lambda at: work[at % len(work)](100 + at), range(2 * len(work))))

        print(f"  the first overview: {explorer.first_page_seconds:.2f} s")
        alone = max(explorer.peak_during(browse), explorer.peak_during(search))
        print(f"  peak {alone:.0f} MB, and {explorer.peak_during(crowd):.0f} MB with 16 requests at once, of {memory}")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--megabytes", type=float, default=1000, help="of long documents; 0 leaves that lake out")
    options.add_argument("--documents", type=int, default=10**7, help="short ones; 0 leaves that lake out")
    options.add_argument("--memory", default="1GB")
    options.add_argument("--keep", type=Path, metavar="DIR", help="make the lakes here, or use those that are here")
    options.set_defaults(runs=7)
    arguments = options.parse_args()
    size, count = arguments.megabytes, arguments.documents

    def long_documents() -> list[str]:
        return distinct_copies(bodies(read_corpus(arguments.corpus)[1]), size)

    def short_documents() -> list[str]:
        texts = bodies(read_corpus(arguments.corpus)[1])[::4]
        snippets = [" ".join(text[at : at + 80].split()) for text in texts for at in range(0, min(len(text), 4000), 80)]
        return [f"{n} {snippets[n % len(snippets)]}" for n in range(count)]

    lakes = [(size, f"{size:g} MB", long_documents), (count, f"{count:,} short documents", short_documents)]
    with workspace() as scratch:
        for _, label, documents in (each for each in lakes if each[0]):
            folder = (arguments.keep or scratch).absolute() / re.sub(r"\W+", "-", label)
            if not (folder / "lake").exists():
                write_lines(folder / "all.jsonl", documents())
                source = {"name": "all", "path": "all.jsonl", "min_chars": 1, "min_tokens": 1}
                recipe = write_recipe(folder / "recipe.toml", [source], TABLES)
                for command in ("stage", "plan"):
                    timed(*MIXLAKE, command, recipe, cwd=folder)
                (folder / "all.jsonl").unlink()
            print(f"{label}:")
            measure(folder / "lake", arguments.memory, arguments.runs)


if __name__ == "__main__":
    main()
