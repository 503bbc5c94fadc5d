"""What the rules for contamination find among planted items, and what the overlap drops that n-grams keep.

The benchmarks are GSM8K's test split, TruthfulQA and HumanEval, with the columns that `mixlake init` drafts.
"""

import csv
import gzip
import json
import random
import re
from collections.abc import Iterator
from pathlib import Path

from harness import benchmark_table, parser, read_corpus, workspace, write_lines, write_recipe

from mixlake import Lake

NAMES = ["Priya", "Tomasz", "Ngozi", "Haruto", "Ingrid", "Mateo", "Leila", "Kwame"]


def benchmark_tables(corpus: Path, humaneval: Path) -> dict[str, str]:
    files = {
        "gsm8k": (corpus / "benchmarks/gsm8k_test.jsonl", ["question", "answer"]),
        "truthfulqa": (corpus / "benchmarks/truthfulqa.csv", ["Question", "Best Answer"]),
        "humaneval": (humaneval, ["prompt", "canonical_solution"]),
    }
    return {name: benchmark_table(name, *each) for name, each in files.items()}


def disguised(corpus: Path, humaneval: Path, words: list[str]) -> Iterator[tuple[str, str, list[str]]]:
    """A source's name, the benchmark, and a changed form of each of its items."""
    rng = random.Random(0)
    gsm8k = list(map(json.loads, (corpus / "benchmarks/gsm8k_test.jsonl").read_text().splitlines()))
    questions = [row["question"] for row in gsm8k]
    common = {word for text in questions for word in re.findall(r"\b[a-z]+", text)}

    def numbers(text: str) -> str:
        return re.sub(r"\d+", lambda match: str(int(match[0]) + rng.randint(1, 40)), text)

    def names(text: str) -> str:
        return re.sub(r"\b[A-Z][a-z]+", lambda word: word[0] if word[0].lower() in common else rng.choice(NAMES), text)

    def twelfths(text: str) -> str:
        first = rng.randrange(12)
        return " ".join(rng.choice(words) if at % 12 == first else word for at, word in enumerate(text.split()))

    yield "gsm8k-numbers", "gsm8k", list(map(numbers, questions))
    yield "gsm8k-numbers-and-names", "gsm8k", [names(numbers(text)) for text in questions]
    yield "gsm8k-one-word-in-twelve", "gsm8k", list(map(twelfths, questions))
    yield "gsm8k-answer-alone", "gsm8k", [row["answer"] for row in gsm8k]
    with gzip.open(humaneval, "rt") as file:
        yield "humaneval-numbers", "humaneval", [numbers(json.loads(line)["prompt"]) for line in file]
    with open(corpus / "benchmarks/truthfulqa.csv", encoding="utf-8-sig") as table:
        pairs = [(row["Question"], row["Best Answer"]) for row in csv.DictReader(table)]
    yield "truthfulqa-with-answer", "truthfulqa", [f"{question} {answer}" for question, answer in pairs]
    yield "truthfulqa-as-q-and-a", "truthfulqa", [f"Q: {question}\nA: {answer}" for question, answer in pairs]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("humaneval", type=Path, help="HumanEval.jsonl.gz")
    arguments = options.parse_args()
    sources, texts = read_corpus(arguments.corpus)
    hosts = [text[:3000] for text in texts if len(text) > 3000][::5]
    with workspace() as folder:
        planted = list(disguised(arguments.corpus, arguments.humaneval, hosts[0].split()))
        for name, _, items in planted:
            around = (hosts[at % len(hosts)] for at in range(len(items)))
            rows = [f"{host[:1500]}\n{item}\n{host[1500:]}" for host, item in zip(around, items, strict=True)]
            write_lines(folder / f"{name}.jsonl", rows)
        train = {"name": "gsm8k-train", "path": str(arguments.corpus.absolute() / "benchmarks/gsm8k_train.jsonl")}
        sources += [train | {"text_sql": "question || chr(10) || answer"}]
        more = [{"name": name, "path": f"{name}.jsonl"} for name, _, _ in planted]
        tables, lake = benchmark_tables(arguments.corpus, arguments.humaneval), Lake(folder / "lake")
        lake.stage(write_recipe(folder / "recipe.toml", [*sources, *more], "".join(tables.values())))
        for name, benchmark, items in planted:
            own = f"FROM contamination WHERE source = '{name}' AND benchmark = '{benchmark}'"
            found = lake.sql(f"SELECT max(matches) AS matches {own} GROUP BY ordinal")["matches"].to_pylist()
            share = f"{len(found)} of {len(items)}, {len(found) / len(items):.1%}"
            print(f"{name}: {share}; {sum(map(bool, found))} by n-grams")
        real = ", ".join(f"'{each['name']}'" for each in sources)
        query = f"""
            SELECT source, ordinal, arg_max(benchmark, overlap) AS benchmark, arg_max(item, overlap) AS item,
                round(max(overlap), 2) AS overlap, arg_max(evidence, overlap) AS evidence, max(matches) AS matches
            FROM contamination WHERE source IN ({real}) GROUP BY source, ordinal ORDER BY ALL"""
        for row in lake.sql(query).to_pylist():
            print("by n-grams:" if row["matches"] else "by the overlap alone:", *list(row.values())[:-1])


if __name__ == "__main__":
    main()
