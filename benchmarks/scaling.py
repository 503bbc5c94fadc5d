"""Ten times the text, and ten times the documents, within `--memory 1GB`."""

from pathlib import Path

from harness import (
    Run,
    bodies,
    distinct_copies,
    fresh_build,
    parser,
    read_corpus,
    report,
    workspace,
    write_lines,
    write_recipe,
)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--megabytes", type=float, default=1000, help="of the larger text")
    options.add_argument("--documents", type=int, default=10**7, help="the larger number of short documents")
    arguments = options.parse_args()
    size, count = arguments.megabytes, arguments.documents
    texts = bodies(read_corpus(arguments.corpus)[1])
    snippets = [
        " ".join(text[at : at + 80].split()) for text in texts[::4] for at in range(0, min(len(text), 4000), 80)
    ]
    with workspace() as folder:
        recipe = write_recipe(
            folder / "recipe.toml", [{"name": "all", "path": "all.jsonl", "min_chars": 1, "min_tokens": 1}]
        )

        def builds(documents: list[str]) -> list[Run]:
            write_lines(folder / "all.jsonl", documents)
            return [fresh_build(folder, recipe, "--memory", "1GB") for _ in range(arguments.runs)]

        small, large = (builds(distinct_copies(texts, each)) for each in (size / 10, size))
        report(f"{size:g} MB", large, [run.seconds for run in small], "a tenth of it")
        small, large = (
            builds([f"{n} {snippets[n % len(snippets)]}" for n in range(each)]) for each in (count // 10, count)
        )
        report(f"{count:,} short documents", large, [run.seconds for run in small], "a tenth of them")
        print(f"in {len(list(Path(folder, 'lake/stage/all').iterdir()))} stage files")


if __name__ == "__main__":
    main()
