"""Staging chats against staging their rendered text, and a packed export against a plain one."""

import gzip
import json
import shutil
import sys
from functools import partial
from pathlib import Path

from harness import distinct_copies, parser, read_corpus, timed, workspace, write_lines, write_recipe

from mixlake import Lake

TEMPLATE = {"messages": "messages", "chat_template": "HuggingFaceTB/SmolLM2-135M-Instruct", "max_tokens": 2047}


def write_chats(original: Path, path: Path, megabytes: float) -> None:
    """The chats over and over. Each copy has its number in every message, so that none is a duplicate."""
    with gzip.open(original) as file:
        chats = [json.loads(line)["messages"] for line in file]
    with open(path, "w") as file:
        for copy in range(10**9):
            for chat in chats:
                messages = [each | {"content": f"{each['content']} ({copy})"} for each in chat]
                print(json.dumps({"messages": messages}), file=file)
            if file.tell() > megabytes * 1e6:
                return


def best_of(count: int, folder: Path, removed: str, *arguments: object) -> tuple[float, float]:
    """The least seconds of the clock and of the processors, with the folder `removed` gone before each run.

    The processors' seconds leave out the processes that render templates, for which nothing waits.
    """
    runs = []
    for _ in range(count):
        shutil.rmtree(folder / removed, ignore_errors=True)
        runs.append(timed(sys.executable, "-m", "mixlake", *arguments, cwd=folder))
    return min(run.seconds for run in runs), min(run.processor for run in runs)


def compare(label: str, ours: tuple[float, float], base: tuple[float, float]) -> None:
    print(
        f"{label}: {ours[0]:.1f} s against {base[0]:.1f} s ({ours[0] / base[0]:.2f}×); "
        f"processor {ours[1]:.1f} s against {base[1]:.1f} s ({ours[1] / base[1]:.2f}×)",
        flush=True,
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("chats", type=Path, help="gzipped JSON Lines, with `messages` of `role` and `content`")
    options.add_argument("--megabytes", type=float, default=100, help="of chats, and of the corpus")
    given = options.parse_args()
    with workspace() as folder:
        best = partial(best_of, given.runs, folder)
        write_chats(given.chats, folder / "chats.jsonl", given.megabytes)
        chats = {"name": "chats", "path": "chats.jsonl", **TEMPLATE}
        of_chats = best("lake", "stage", write_recipe(folder / "chats.toml", [chats]))
        write_lines(folder / "text.jsonl", Lake(folder / "lake").sql("SELECT text FROM kept")["text"].to_pylist())
        rendered = write_recipe(folder / "text.toml", [{"name": "text", "path": "text.jsonl", "special_tokens": True}])
        compare("staging chats", of_chats, best("other", "stage", rendered, "--lake", "other"))

        write_lines(folder / "corpus.jsonl", distinct_copies(read_corpus(given.corpus)[1], given.megabytes))
        mixed = write_recipe(folder / "mixed.toml", [chats, {"name": "corpus", "path": "corpus.jsonl"}])
        timed(sys.executable, "-m", "mixlake", "build", mixed, cwd=folder)
        export = ("export", "--format", "hf", "--out", "out")
        plain = best("out", *export)
        compare("--pack 2048", best("out", *export, "--pack", 2048), plain)
        manifest = json.loads((folder / "out/manifest.json").read_text())
        full = manifest["total_tokens"] / (2048 * manifest["lengths"]["packed_rows"])
        print(f"{manifest['total_tokens']:,} tokens, in rows that are {full:.2%} full")


if __name__ == "__main__":
    main()
