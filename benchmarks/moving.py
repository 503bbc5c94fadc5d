"""Time the staging that follows an inserted file, a renamed one, a moved folder and a renamed source."""

import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from harness import distinct_copies, parser, read_corpus, workspace, write_recipe

from mixlake import Event, Lake

FILES = 8


def staging_seconds(folder: Path, source: dict[str, object]) -> float:
    """From the start of `stage` until its last source is staged."""
    started = ended = time.perf_counter()

    def note(event: Event) -> None:
        nonlocal ended
        if event.kind == "finished" and event.text.startswith(("check", "stage")):
            ended = time.perf_counter()

    lake = Lake(folder / "lake", progress=note)
    lake.stage(write_recipe(folder / "recipe.toml", [source]))
    lake.gc()
    return ended - started


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--megabytes", type=float, default=1000)
    arguments = options.parse_args()
    texts = distinct_copies(read_corpus(arguments.corpus)[1], arguments.megabytes)
    with workspace() as folder:
        (data := folder / "data").mkdir()
        for number in range(FILES):
            pq.write_table(
                pa.table({"text": texts[number::FILES]}), data / f"{number + 1}.parquet", row_group_size=1000
            )
        first = staging_seconds(folder, {"name": "web", "path": "data"})
        print(f"the first build's staging: {first:.1f} s")

        def measure(change: str, **source: object) -> None:
            seconds = staging_seconds(folder, {"name": "web", "path": "data"} | source)
            print(f"{change}: {seconds:.1f} s, {seconds / first:.2f} of the first", flush=True)

        pq.write_table(pa.table({"text": ["One more document."]}), data / "0.parquet")
        measure("a file inserted before the others")
        (data / "1.parquet").rename(data / "9.parquet")
        measure("the first file renamed to be the last")
        data.rename(folder / "moved")
        measure("the folder moved", path="moved")
        measure("the source renamed", name="crawl", path="moved")


if __name__ == "__main__":
    main()
