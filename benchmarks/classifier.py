"""The classifier beside fastText on the same rows, the cost of scoring, and training on 200,000 examples.

The corpus needs the folders novels, kernel-docs, python-docs, proposals, quotes and handbook. Each task holds out a
part of its texts, which both models then score. fastText gets the best of three settings, chosen on those very texts.
"""

import json
import random
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zlib import crc32

import fasttext
import numpy as np
import pyarrow as pa
from harness import (
    MIXLAKE,
    bodies,
    distinct_copies,
    floor,
    fresh_build,
    parser,
    read_corpus,
    timed,
    workspace,
    write_lines,
    write_recipe,
)
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from mixlake import Lake
from mixlake.inputs.files import ReadOptions
from mixlake.inputs.find.listing import list_files
from mixlake.inputs.reading import read_rows
from mixlake.messages.progress import Progress
from mixlake.text.words import words_of

Rows = list[tuple[str, Any]]
ATTRIBUTE = '[[attribute]]\nname = "x"\nuse = "classifier"\npath = "examples.jsonl"\n'


def table(folder: Path, *columns: str) -> Iterator[tuple[Any, ...]]:
    for file in list_files([str(folder.absolute())], folder, folder.name, Progress.silent()):
        for rows in read_rows(file, ReadOptions(), columns):
            yield from zip(*map(rows.column, columns), strict=True)


def passages(text: str, size: int, most: int) -> list[str]:
    words = text.split()
    return [" ".join(words[at : at + size]) for at in range(0, len(words) - size + 1, size)][1 : most + 1]


def split(rows: list[tuple[str, Any, str]]) -> tuple[Rows, Rows]:
    """The third item names a row's document, which lies wholly on one side."""
    rows = list({row[0]: row for row in rows}.values())
    random.Random(0).shuffle(rows)
    train, test = ([row[:2] for row in rows if (crc32(row[2].encode()) % 10 < 3) == side] for side in (False, True))
    return train, test


def networking(corpus: Path, example_words: int) -> tuple[Rows, Rows]:
    """Examples: the kernel's pages on networking, among its other pages. Documents have 300 words."""
    pages = [(text, "networking/" in path, path) for text, path in table(corpus / "kernel-docs", "text", "file_path")]
    train, test = split([(each, wanted, path) for text, wanted, path in pages for each in passages(text, 300, 4)])
    return [(" ".join(text.split()[:example_words]) if wanted else text, wanted) for text, wanted in train], test


def grades(corpus: Path) -> tuple[Rows, Rows]:
    """Grades: how late a PEP's number is, from 0 to 5, with noise as large as the grades' own spread."""
    peps = sorted(table(corpus / "proposals", "content", "id"), key=lambda row: row[1])
    graded = [(each, 5 * at / len(peps), id) for at, (text, id) in enumerate(peps) for each in passages(text, 150, 8)]
    (train, test), rng = split(graded), random.Random(0)
    return [(text, min(5, max(0, round(grade + rng.gauss(0, 1.5))))) for text, grade in train], test


def topics(corpus: Path) -> tuple[Rows, Rows]:
    """Topics: the eight commonest categories of quotations."""
    quotes = list(table(corpus / "quotes", "text", "category", "id"))
    common = dict(Counter(row[1] for row in quotes).most_common(8))
    return split([row for row in quotes if row[1] in common])


def russian_topics(corpus: Path) -> tuple[Rows, Rows]:
    """Topics: which of its twelve longest pages a Russian passage of the handbook is from."""
    pages = [(text, url) for text, url, lang in table(corpus / "handbook", "text", "url", "lang") if lang[:2] == "ru"]
    russian = [(" ".join(word for word in text.split() if not word.isascii()), url) for text, url in pages]
    longest = sorted(russian, key=lambda page: -len(page[0]))[:12]
    return split([(each, url, each) for text, url in longest for each in passages(text, 20, 200)])


def quality(truth: list[Any], values: list[Any]) -> float:
    if isinstance(truth[0], str):
        return float(np.mean([one == other for one, other in zip(truth, values, strict=True)]))
    return roc_auc_score(truth, values) if isinstance(truth[0], bool) else spearmanr(truth, values).statistic


def of_mixlake(folder: Path, train: Rows, test: Rows) -> float:
    """Trains in one lake, and scores the held-out texts there once the examples are gone."""
    folder.mkdir()
    has_column = not isinstance(train[0][1], bool)
    lines = (json.dumps({"text": text, "y": y}) + "\n" for text, y in train if has_column or y)
    (folder / "examples.jsonl").write_text("".join(lines))
    write_lines(folder / "web.jsonl", [text for text, y in train if not y or has_column][: 20 if has_column else None])
    more = "[dedup]\nexact = false\n" + ATTRIBUTE + 'column = "y"\n' * has_column
    recipe = write_recipe(folder / "recipe.toml", [{"name": "web", "path": "web.jsonl"}], more)
    lake = Lake(folder / "lake", workers=1, progress=lambda _: None)
    lake.stage(recipe)
    (folder / "examples.jsonl").unlink()
    write_lines(folder / "web.jsonl", [text for text, _ in test])
    lake.stage(recipe)
    value = "x.label" if isinstance(train[0][1], str) else "x"
    return quality([y for _, y in test], lake.sql(f"SELECT {value} FROM documents ORDER BY ordinal")[0].to_pylist())


def of_fasttext(folder: Path, train: Rows, test: Rows) -> float:
    """It gets the same words. A grade's prediction is the mean of the grades, weighted by their probabilities."""
    texts, held_out = (
        [" ".join(each) for each in words_of(pa.array([t for t, _ in rows])).lists()] for rows in (train, test)
    )
    (folder / "train.txt").write_text(
        "".join(f"__label__{y} {text}\n" for text, (_, y) in zip(texts, train, strict=True))
    )
    found, truth = [], [y for _, y in test]
    for epoch, rate in ((5, 0.5), (15, 1.0), (40, 1.0)):
        model = fasttext.train_supervised(
            str(folder / "train.txt"), epoch=epoch, lr=rate, wordNgrams=2, dim=16, bucket=10**6, thread=1, verbose=0
        )
        values = []
        for labels, odds in zip(*model.predict(held_out, k=-1), strict=True):
            names = [label.removeprefix("__label__") for label in labels]
            numbers = [] if isinstance(truth[0], str) else [json.loads(name.lower()) for name in names]
            values.append(float(np.dot(numbers, odds)) if numbers else names[0])
        found.append(quality(truth, values))
    return max(found)


def compare(corpus: Path, folder: Path) -> None:
    tasks = {
        "examples, AUC": networking(corpus, 300),
        "examples a tenth as long, AUC": networking(corpus, 30),
        "noisy grades, Spearman": grades(corpus),
        "topics, accuracy": topics(corpus),
        "topics in Russian, accuracy": russian_topics(corpus),
    }
    for number, (name, (train, test)) in enumerate(tasks.items()):
        ours, theirs = of_mixlake(folder / str(number), train, test), of_fasttext(folder, train, test)
        print(f"{name}: {ours:.3f}, fastText {theirs:.3f} ({len(train):,} rows, {len(test):,} held out)", flush=True)


def scoring(corpus: Path, folder: Path, megabytes: float) -> None:
    """The cost is that of a `plan` which scores with a model that the lake has, less one with another seed."""
    every = read_corpus(corpus)[1]
    texts, sources = distinct_copies(every, megabytes), [{"name": "web", "path": "data"}]
    for number in range(4):
        write_lines(folder / f"data/{number}.jsonl", texts[number::4], number * len(texts))
    write_lines(folder / "examples.jsonl", [text for (text,) in table(corpus / "python-docs", "text")])
    started = time.process_time()
    floor(bodies(texts))
    base = time.process_time() - started
    fresh_build(folder, write_recipe(folder / "recipe.toml", sources))
    timed(
        *MIXLAKE,
        "stage",
        write_recipe(folder / "small.toml", sources, ATTRIBUTE),
        "--mix",
        "small",
        "--cap-tokens-per-source",
        "1k",
        cwd=folder,
    )
    idle, scored = (
        timed(*MIXLAKE, "plan", write_recipe(folder / "recipe.toml", sources, more), cwd=folder).processor
        for more in ("[mix]\nseed = 1", ATTRIBUTE)
    )
    print(f"scoring {megabytes:g} MB: {scored - idle:.2f} processor seconds, {(scored - idle) / base:.2f} of the floor")


def training(corpus: Path, folder: Path, count: int) -> None:
    """`count` examples and half as many documents, each of 150 words."""
    rng = random.Random(0)
    for name, source, size in (("examples.jsonl", "novels", count), ("web.jsonl", "dictionary", count // 2)):
        words = " ".join(text for (text,) in table(corpus / source, "text")).split()
        starts = rng.sample(range(len(words) - 150), size)
        write_lines(folder / name, [" ".join(words[at : at + 150]) for at in starts])
    del words
    recipe = write_recipe(folder / "recipe.toml", [{"name": "web", "path": "web.jsonl", "tokens": 10_000}], ATTRIBUTE)
    run = fresh_build(folder, recipe, "--memory", "2GB")
    print(f"{count:,} examples: {run.seconds:.0f} s, {run.processor:.0f} s of processor time, peak {run.peak:.0f} MB")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", choices=["quality", "scoring", "training"])
    options.add_argument("--megabytes", type=float, default=1000)
    options.add_argument("--examples", type=int, default=210_000)
    arguments = options.parse_args()
    parts = {
        "quality": lambda folder: compare(arguments.corpus, folder),
        "scoring": lambda folder: scoring(arguments.corpus, folder, arguments.megabytes),
        "training": lambda folder: training(arguments.corpus, folder, arguments.examples),
    }
    for name in [arguments.only] if arguments.only else parts:
        with workspace() as folder:
            parts[name](folder)


if __name__ == "__main__":
    main()
