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
    arguments = parser(__doc__).parse_args()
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

        small, large = (builds(distinct_copies(texts, size)) for size in (100, 1000))
        report("1 GB", large, [run.seconds for run in small], "100 MB")
        small, large = (
            builds([f"{n} {snippets[n % len(snippets)]}" for n in range(count)]) for count in (10**6, 10**7)
        )
        report("10 million short documents", large, [run.seconds for run in small], "1 million")
        print(f"in {len(list(Path(folder, 'lake/stage/all').iterdir()))} stage files")


if __name__ == "__main__":
    main()
