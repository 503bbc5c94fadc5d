"""Time takedowns: a list of a million entries within `--memory 1GB`, and a build with nothing new to erase."""

import json
import random

from harness import MIXLAKE, parser, read_corpus, report, timed, workspace, write_recipe

from mixlake import Lake

ERASING = '[[exclude]]\nname = "gone"\npath = "gone.csv"\nerase = true\n'


def main() -> None:
    arguments = parser(__doc__).parse_args()
    _, texts = read_corpus(arguments.corpus)
    with workspace() as folder:

        def write(count: int, entries: int) -> None:
            chosen = random.Random(0).sample(texts, count)
            lines = (json.dumps({"text": text, "url": f"https://example.org/{at}"}) for at, text in enumerate(chosen))
            (folder / "web.jsonl").write_text("\n".join(lines))
            (folder / "gone.csv").write_text(
                "\n".join(["url", *(f"http://www.example.org/{at * 50}/" for at in range(entries))])
            )

        def recipe(more: str, **keys: object) -> object:
            return write_recipe(folder / "recipe.toml", [{"name": "web", "path": "web.jsonl", **keys}], more)

        write(len(texts), 1_000_000)
        build = (*MIXLAKE, "build", "--overwrite", "--memory", "1GB")
        plain = timed(*build, recipe(""), cwd=folder)
        report("a million entries", [timed(*build, recipe(ERASING), cwd=folder)], [plain.seconds], "the first build")

        write(1000, 10)
        lake, runs = Lake(folder / "many", progress=lambda _: None), {}
        for number in range(1, 31):
            lake.build(recipe(ERASING, min_chars=number), mix=f"m{number}", out=folder / f"out{number}")
            if number in (3, 30):
                again = (*build, "--lake", lake.path, "--out", f"out{number}")
                runs[number] = [timed(*again, cwd=folder) for _ in range(arguments.runs)]
        report("nothing new to erase, with 30 mixes", runs[30], [run.seconds for run in runs[3]], "with 3")


if __name__ == "__main__":
    main()
