"""Peak memory under `--memory 1GB` on inputs that strain it: a long benchmark, huge documents, and wide query results.

Each case should stay within 1.25 GB.
"""

import json
import random
import shutil
from collections.abc import Iterator
from pathlib import Path

from harness import MIXLAKE, Run, fresh_build, parser, read_corpus, timed, workspace, write_lines, write_recipe

LIMIT = ("--memory", "1GB")
WHOLE = "[clean]\nmax_chars = 0\nmax_tokens = 0\n"
SPLIT = '[clean]\nlong = "split"\n'
NEAR = "[dedup]\nnear = 0.8\n"
BENCHMARK = '[[benchmark]]\nname = "exam"\npath = "exam.jsonl"\ncolumns = ["question"]\n'
ATTRIBUTES = '[[attribute]]\nname = "q"\nuse = "quality"\n[[attribute]]\nname = "lang"\nuse = "language"\n'
# The megabytes of each of two documents, and their recipe.
HUGE_DOCUMENTS = {
    "repetition": (20, WHOLE + 'quality = ["repetition"]\n'),
    "near": (50, WHOLE + NEAR),
    "near-split": (60, SPLIT + NEAR),
    "plain": (50, WHOLE),
    "quality": (50, WHOLE + ATTRIBUTES),
    "edits": (50, WHOLE + 'edit = ["c4_lines", "c4_punctuation", "emails", "ips"]\n'),
    "contamination": (50, WHOLE + BENCHMARK),
}
QUERIES = {f"sql-{suffix}": f"k.{suffix}" for suffix in ("parquet", "csv", "jsonl", "txt")}
CASES = ["benchmark", *HUGE_DOCUMENTS, *QUERIES]
USUAL_CASES = ["benchmark", "repetition", "near", "near-split", "sql-parquet"]


class Writer:
    """Makes texts that hardly repeat themselves from the corpus's words."""

    def __init__(self, texts: list[str]) -> None:
        self._random = random.Random(0)
        self._words = [word for text in texts[::10] for word in text[:5000].split() if word.isalpha()]

    def sentence(self, words: int) -> str:
        return " ".join(self._random.choices(self._words, k=words)) + "."

    def document(self, megabytes: float) -> str:
        lines, size = [], 0
        while size < megabytes * 1e6:
            lines.append(self.sentence(20) + ("\n" if len(lines) % 5 else "\n\n"))
            size += len(lines[-1].encode())
        return "".join(lines)


def write_items(folder: Path, items: list[str]) -> None:
    (folder / "exam.jsonl").write_text("".join(json.dumps({"question": item}) + "\n" for item in items))


def build(folder: Path, texts: list[str], more: str) -> Run:
    """Each document has a file of its own, so that the workers hold them at the same time."""
    shutil.rmtree(folder / "data", ignore_errors=True)
    for number in range(2):
        write_lines(folder / f"data/{number}.jsonl", texts[number::2], number * len(texts))
    sources: list[dict[str, object]] = [{"name": "all", "path": "data"}]
    return fresh_build(folder, write_recipe(folder / "recipe.toml", sources, f"{more}[mix]\nval_stride = 0\n"), *LIMIT)


def measured(folder: Path, writer: Writer, cases: list[str], scale: float) -> Iterator[tuple[str, Run]]:
    usual = [writer.document(0.01) for _ in range(int(2000 * scale))]
    if "benchmark" in cases:
        write_items(folder, items := [writer.sentence(100) for _ in range(int(150_000 * scale))])
        yield f"a benchmark of {len(items):,} items of 100 words", build(folder, usual + items[:100], BENCHMARK)
    for name in (name for name in HUGE_DOCUMENTS if name in cases):
        megabytes, more = HUGE_DOCUMENTS[name]
        first = writer.document(megabytes * scale)
        second = f"A copy. {first}" if NEAR in more else writer.document(megabytes * scale)
        write_items(folder, first[:100_000].split("\n\n"))
        yield f"two documents of {megabytes * scale:g} MB, {name}", build(folder, [first, second, *usual[:2]], more)
    if queries := [QUERIES[name] for name in QUERIES if name in cases]:
        text, count = writer.document(2), int(200 * scale)
        build(folder, [f"{number} {text}" for number in range(count)], WHOLE)
        for out in queries:
            run = timed(*MIXLAKE, "sql", "FROM kept", "--out", out, *LIMIT, cwd=folder)
            (folder / out).unlink()
            yield f"{count} documents of 2 MB, sql --out {out}", run


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--cases", nargs="+", choices=[*CASES, "all"], default=USUAL_CASES)
    options.add_argument("--scale", type=float, default=1, help="of every input's size")
    arguments = options.parse_args()
    cases = CASES if "all" in arguments.cases else arguments.cases
    with workspace() as folder:
        for label, run in measured(folder, Writer(read_corpus(arguments.corpus)[1]), cases, arguments.scale):
            print(
                f"{label}: peak {run.peak:.0f} MB, {run.peak / 1000:.2f} times --memory; "
                f"{run.seconds:.1f} s, {run.processor:.1f} s of processor time",
                flush=True,
            )


if __name__ == "__main__":
    main()
