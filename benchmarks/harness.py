"""What the benchmarks share: real text, the floor, and whole processes timed with their peak memory."""

import argparse
import compileall
import json
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import psutil
import tokenizers

import mixlake
from mixlake.inputs.files import ReadOptions
from mixlake.inputs.find.listing import list_files
from mixlake.inputs.reading import read_rows
from mixlake.messages.progress import Progress
from mixlake.recipe.model import DEFAULT_TOKENIZER
from mixlake.workers.resources import usable_cores

MIXLAKE = [sys.executable, "-m", "mixlake"]


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument(
        "corpus", type=Path, help="a folder with a sub-folder for each source; text in `text` or `content`"
    )
    made.add_argument("--runs", type=int, default=3)
    return made


@contextmanager
def workspace() -> Iterator[Path]:
    # pip compiles what it installs. Under PYTHONDONTWRITEBYTECODE, a checkout would be compiled at every start.
    compileall.compile_dir(Path(mixlake.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory(prefix="mixlake-benchmark-") as folder:
        yield Path(folder)


def tokenizer_file() -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for name in ("tokenizer_config.json", "tokenizer.json"):
        path = try_to_load_from_cache(DEFAULT_TOKENIZER, name) or hf_hub_download(DEFAULT_TOKENIZER, name)
    return str(path)


def read_corpus(corpus: Path) -> tuple[list[dict[str, object]], list[str]]:
    """The recipe's sources, and all their texts."""
    sources: list[dict[str, object]] = []
    texts: list[str] = []
    for folder in sorted(path for path in corpus.absolute().iterdir() if path.is_dir() and path.name != "benchmarks"):
        for file in list_files([str(folder)], corpus, folder.name, Progress()):
            for rows in read_rows(file, ReadOptions(), ["text", "content"]):
                column = next(iter(rows.columns))
                texts += filter(None, rows.columns[column])
        sources.append({"name": folder.name, "path": str(folder), "text": column})
    return sources, texts


def bodies(texts: Sequence[str]) -> list[str]:
    """What a build with the default limits tokenises."""
    return [text for text in texts if text.strip()]


def megabytes(texts: Sequence[str]) -> float:
    return sum(len(text.encode()) for text in texts) / 1e6


def distinct_copies(texts: Sequence[str], size: float) -> list[str]:
    """`size` MB of text: the corpus over and over. Each copy has its own order within every six words."""
    copies, found = size / megabytes(texts), list[str]()
    orders = [(0, 1, 2, 3, 4, 5), *random.Random(0).sample(list(permutations(range(6)))[1:], 719)]
    for copy in range(math.ceil(copies)):
        for text in (text for at, text in enumerate(texts) if at * 0.6180339887 % 1 < copies - copy):
            words = text.split(" ")
            whole, shuffled = len(words) // 6 * 6, list(words)
            for place, taken in enumerate(orders[copy % len(orders)]):
                shuffled[place:whole:6] = words[taken:whole:6]
            found.append(f"{copy} {' '.join(shuffled)}")
    return found


def write_recipe(path: Path, sources: Sequence[dict[str, object]], more: str = "") -> Path:
    tables = [
        "[[source]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in each.items()) for each in sources
    ]
    path.write_text("\n".join([f"tokenizer = {json.dumps(tokenizer_file())}", more, *tables]))
    return path


def benchmark_table(name: str, path: Path, columns: Sequence[str]) -> str:
    keys = {"name": name, "path": str(path.absolute()), "columns": columns}
    return "[[benchmark]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def write_lines(path: Path, texts: Sequence[str], first: int = 0) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(
            json.dumps({"id": str(n), "text": text}, ensure_ascii=False) + "\n" for n, text in enumerate(texts, first)
        )


def floor(texts: Sequence[str]) -> float:
    """Seconds to tokenise `texts` from memory on all cores, with the tokenizer loaded and the ids thrown away.

    One thread for each core, each with batches of its own, is at least as fast as the library's own pool.
    """
    compiled = tokenizers.Tokenizer.from_file(tokenizer_file()).compile()
    tokenizers.set_max_threads(1)

    def encode(start: int) -> None:
        compiled.encode_batch(texts[start : start + 128], add_special_tokens=False, encode_special_tokens=True)

    started = time.perf_counter()
    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(encode, range(0, len(texts), 128)))
    return time.perf_counter() - started


@dataclass(frozen=True)
class Run:
    seconds: float
    peak: float  # MB resident in all its processes together, mapped files aside
    processor: float = 0.0  # seconds, of the process and the children that it has waited for


def timed(*command: object, cwd: Path | None = None) -> Run:
    """Run a whole process, sampling its tree's memory four times a second."""
    os.sync()  # what an earlier run left to write is not this one's cost
    peak = 0
    with tempfile.TemporaryFile() as log, ThreadPoolExecutor(1) as waiter:
        started = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), cwd=cwd, stdout=log, stderr=subprocess.STDOUT)
        ended = waiter.submit(lambda: (*os.wait4(process.pid, 0)[1:], time.perf_counter()))
        while not ended.done():
            with suppress(psutil.Error):
                sizes = [each.memory_info() for each in (process, *process.children(recursive=True))]
                peak = max(peak, sum(size.rss - getattr(size, "shared", 0) for size in sizes))
            with suppress(TimeoutError):
                ended.result(0.25)
        status, usage, finished = ended.result()
        if status:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read().decode()[-3000:]}")
    return Run(finished - started, peak / 1e6, usage.ru_utime + usage.ru_stime)


def fresh_build(folder: Path, recipe: Path, *options: object, python: str = sys.executable) -> Run:
    for name in ("lake", "export"):
        shutil.rmtree(folder / name, ignore_errors=True)
    return timed(python, "-m", "mixlake", "build", recipe, *options, cwd=folder)


def report(label: str, runs: Sequence[Run], against: Sequence[float], name: str = "the floor") -> None:
    seconds, base = statistics.median(run.seconds for run in runs), statistics.median(against)
    spread = f"{min(run.seconds for run in runs):.2f} to {max(run.seconds for run in runs):.2f}"
    processor = statistics.median(run.processor for run in runs)
    print(
        f"{label}: {seconds:.2f} s ({spread}), {seconds / base:.2f} times {name} ({base:.2f} s), "
        f"peak {max(run.peak for run in runs):.0f} MB"
        + (f", {processor:.2f} s of processor time" if processor else ""),
        flush=True,
    )
