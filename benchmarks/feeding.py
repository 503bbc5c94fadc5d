"""How many workers one coordinator can keep busy: its share of the processor time, and the cost of sources and rounds.

`forms`    the coordinator's processor time in staging for each further byte, as a share of the floor's
`steps`    each step's serial share: the coordinator's processor time against that of all processes
`sources`  ten times the sources
`top-ups`  a source that needs many rounds to meet its budget, ahead of a large one
"""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from harness import bodies, distinct_copies, floor, megabytes, parser, read_corpus, workspace, write_lines, write_recipe
from isal import igzip

from mixlake.workers.resources import usable_cores

PARTS = ("forms", "steps", "sources", "top-ups")
SMALL_FILE_MEGABYTES = 2
WORKERS = usable_cores()
COORDINATOR, OTHERS, CLOCK, MAIN_THREAD = range(4)


class Build(NamedTuple):
    steps: dict[str, list[float]]  # indexed by COORDINATOR, OTHERS, CLOCK and MAIN_THREAD
    rounds: int

    @property
    def seconds(self) -> float:
        return sum(step[CLOCK] for step in self.steps.values())

    @property
    def processor(self) -> float:
        return sum(step[COORDINATOR] + step[OTHERS] for step in self.steps.values())


def build(folder: Path, sources: Sequence[dict[str, object]], more: str = "") -> Build:
    write_recipe(folder / "recipe.toml", sources, more)
    for name in ("lake", "export"):
        shutil.rmtree(folder / name, ignore_errors=True)
    command = [sys.executable, Path(__file__).absolute().with_name("timed_steps.py"), str(WORKERS)]
    environment = os.environ | {"no_proxy": "127.0.0.1"}
    done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, check=True)
    return Build(**json.loads(done.stdout))


def quickest(runs: int, *arguments: Any) -> Build:
    return min((build(*arguments) for _ in range(runs)), key=lambda each: each.seconds)


def write_files(folder: Path, texts: Sequence[str], count: int, extension: str) -> list[str]:
    """The texts in `count` files. Gives their paths below the parent of `folder`."""
    folder.mkdir()
    names = [f"{folder.name}/{number:05}.{extension}" for number in range(count)]
    for number, name in enumerate(names):
        path, own = folder.parent / name, texts[number::count]
        if extension == "parquet":
            pq.write_table(pa.table({"text": own}), path, compression="zstd", row_group_size=1000)
        else:
            write_lines(path, own, number * len(texts))
            compress = (
                partial(igzip.compress, compresslevel=1) if extension.endswith("gz") else pa.Codec("zstd").compress
            )
            path.write_bytes(compress(path.read_bytes()))
    return names


class Ranges(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        with open(self.translate_path(self.path), "rb") as file:
            start, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{last}/{os.fstat(file.fileno()).st_size}")
            self.send_header("Content-Length", str(last + 1 - start))
            self.send_header("ETag", '"1"')
            self.end_headers()
            self.connection.sendfile(file, start, last + 1 - start)

    def log_message(self, *_: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, *_: Any) -> None:
        """A reader hangs up on the blocks that it no longer needs."""


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    with Server(("127.0.0.1", 0), partial(Ranges, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def measure_forms(folder: Path, texts: Sequence[str], runs: int, matching: str) -> None:
    """Each form is built from a quarter of its files and from all, so that what a build costs in any case drops out."""
    started = time.process_time()
    floor(texts)
    further_floor = (time.process_time() - started) * 3 / 4
    small_count = 4 * max(1, round(megabytes(texts) / SMALL_FILE_MEGABYTES / 4))
    parquet = write_files(folder / "parquet", texts, 4 * WORKERS, "parquet")
    small = write_files(folder / "small", texts, small_count, "jsonl.zst")
    large = write_files(folder / "large", texts, 4 * WORKERS, "jsonl.gz")
    print(f"The coordinator in staging, for each further byte (the floor: {further_floor:.2f} s of processor time)")
    with serving(folder) as url:
        forms = {
            "Parquet": parquet,
            f".jsonl.zst of {SMALL_FILE_MEGABYTES} MB": small,
            f".jsonl.gz of {megabytes(texts) / len(large):.0f} MB": large,
            "remote Parquet": [f"{url}/{name}" for name in parquet],
            "remote .jsonl.gz": [f"{url}/{name}" for name in large],
        }
        for label, paths in (form for form in forms.items() if matching in form[0]):
            quarter, whole = (
                min(build(folder, [{"name": "a", "path": some}]).steps["stage"][COORDINATOR] for _ in range(runs))
                for some in (paths[: len(paths) // 4], paths)
            )
            share = (whole - quarter) / further_floor
            print(f"  {label}: {share:.1%} of the floor ({quarter:.3f} s, then {whole:.3f} s)", flush=True)


def measure_steps(folder: Path, texts: Sequence[str]) -> None:
    paths = write_files(folder / "steps", texts, 4 * WORKERS, "parquet")
    write_lines(folder / "quiz.jsonl", [text[:500] for text in texts[:: len(texts) // 200 + 1]])
    more = '[[benchmark]]\nname = "quiz"\npath = "quiz.jsonl"\ncolumns = ["text"]\n'
    more += '[[attribute]]\nname = "q"\nuse = "quality"\n'
    quarter, whole = (build(folder, [{"name": "a", "path": some}], more) for some in (paths[: len(paths) // 4], paths))
    print(f"Each step's processor time on {megabytes(texts):.0f} MB, with a benchmark and the quality attribute")
    print("  (DuckDB and a local export work on the coordinator's threads; only its main thread is serial)")
    for step, spent in whole.steps.items():
        further = [after - before for after, before in zip(spent, quarter.steps[step], strict=True)]
        total, further_total = (max(each[COORDINATOR] + each[OTHERS], 1e-9) for each in (spent, further))
        shares = f"the coordinator {spent[COORDINATOR] / total:.1%}, its main thread {spent[MAIN_THREAD] / total:.1%}"
        if further_total > 0.2:  # a smaller difference between the two builds is noise
            own, main = (further[each] / further_total for each in (COORDINATOR, MAIN_THREAD))
            shares += f"; for each further byte {own:.1%} and {main:.1%}"
        print(f"  {step}: {total:.2f} s, and {spent[CLOCK]:.2f} s on the clock; {shares}", flush=True)


def measure_sources(folder: Path, texts: Sequence[str], count: int, runs: int) -> None:
    short = [text[:2000] for text in texts[:20]]
    sources: list[dict[str, object]] = [{"name": f"s{at}", "path": f"many/{at}.jsonl"} for at in range(count)]
    for at in range(count):
        write_lines(folder / f"many/{at}.jsonl", [f"{at} {text}" for text in short], at * len(short))
    one, few = (quickest(runs, folder, sources[:some]) for some in (1, count // 10))
    many = build(folder, sources)
    print(
        f"{count} sources against {count // 10}, less a build of one ({one.seconds:.2f} s): "
        f"{(many.seconds - one.seconds) / (few.seconds - one.seconds):.1f} times as long "
        f"({few.seconds:.2f} s, then {many.seconds:.2f} s); "
        f"{(many.processor - one.processor) / (few.processor - one.processor):.1f} times the processor time"
    )
    print(
        "  " + ", ".join(f"{step} {few.steps[step][CLOCK]:.2f} to {many.steps[step][CLOCK]:.2f}" for step in few.steps)
    )


def measure_top_ups(folder: Path, texts: Sequence[str], runs: int) -> None:
    """New texts grow ever rarer in the first source, so each round's estimate falls short."""
    text = texts[0][:2000]
    write_lines(folder / "repetitive.jsonl", [f"{row.bit_length()} {text}" for row in range(1, 1 << 13)])
    large: dict[str, object] = {"name": "large", "path": write_files(folder / "after", texts, 4 * WORKERS, "parquet")}
    first: dict[str, object] = {"name": "repetitive", "path": "repetitive.jsonl"}
    for label, more in (("", ""), (", with near-duplicates sought", "[dedup]\nnear = 0.8\n")):
        once = quickest(runs, folder, [first, large], more)
        many = quickest(runs, folder, [first | {"tokens": 14 * len(text) // 3}, large], more)
        print(
            f"{many.rounds} rounds against {once.rounds}, ahead of {megabytes(texts):.0f} MB{label}: "
            f"{many.seconds / once.seconds:.2f} times as long ({once.seconds:.2f} s, then {many.seconds:.2f} s); "
            f"{many.processor / once.processor:.2f} times the processor time",
            flush=True,
        )


def main() -> None:
    options = parser(__doc__)
    options.set_defaults(runs=1)
    options.add_argument("--megabytes", type=float, default=1000, help="of text; `top-ups` takes a quarter")
    options.add_argument("--sources", type=int, default=600)
    options.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options.add_argument("--form", default="", help="of `forms`, only those whose label has this text")
    arguments = options.parse_args()
    corpus = bodies(read_corpus(arguments.corpus)[1])
    texts = distinct_copies(corpus, arguments.megabytes)
    with workspace() as folder:
        if "forms" in arguments.only:
            measure_forms(folder, texts, arguments.runs, arguments.form)
        if "steps" in arguments.only:
            measure_steps(folder, texts)
        if "sources" in arguments.only:
            measure_sources(folder, corpus, arguments.sources, arguments.runs)
        if "top-ups" in arguments.only:
            measure_top_ups(folder, texts[: len(texts) // 4], arguments.runs)


if __name__ == "__main__":
    main()
