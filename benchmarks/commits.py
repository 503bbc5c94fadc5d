"""Time the commit of one more stage file to a lake that has few, and to one that has many."""

import argparse
import os
import time

from harness import workspace

from mixlake.catalog.model import MixRecord, Part, Parts, RecipeRecord, Stage
from mixlake.catalog.transaction import Transaction, transaction
from mixlake.storage.lake_files import LakeFiles

COMMITS = 128  # several pages' worth, so that the mean includes writing those


def made_up_part(number: int) -> Part:
    path = f"parts/web/part-{number:016}-{number:016x}.parquet"
    return Part(path=path, size=10**8, sha256=f"{number:064x}", end=number + 1, rows=1, tokens=1, text_bytes=1)


class GrowingLake:
    """A lake whose catalog lists made-up stage files."""

    def __init__(self, change: Transaction, files: int) -> None:
        self._change, self._parts = change, Parts()
        self.seconds = self.processor = 0.0
        self._commit(files)

    def _commit(self, files: int) -> None:
        numbers = range(self._parts.count, self._parts.count + files)
        self._parts = self._parts.extended(self._change.lake, map(made_up_part, numbers))
        stage = Stage(source="web", key="", parts=self._parts)
        mix = MixRecord(recipe=RecipeRecord(content={}), stages=(stage,))
        self._change.update(mixes={"default": mix}, last_mix="default")
        self._change.commit()

    def commit_one_more(self) -> None:
        started, used = time.perf_counter(), time.process_time()
        self._commit(1)
        self.seconds += time.perf_counter() - started
        self.processor += time.process_time() - used


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--files", type=int, default=100_000)
    counts = 100, options.parse_args().files
    with workspace() as folder:
        places = [LakeFiles(folder / name) for name in ("few", "many")]
        with transaction(places[0]) as first, transaction(places[1]) as second:
            few, many = lakes = GrowingLake(first, counts[0]), GrowingLake(second, counts[1])
            os.sync()
            for lake in lakes * COMMITS:  # by turns, so that both meet the same noise
                lake.commit_one_more()
        for count, lake, place in zip(counts, lakes, places, strict=True):
            started = time.perf_counter()
            with transaction(LakeFiles(place.folder)) as change:
                change.commit()
            print(
                f"{count:,} stage files: a commit takes {lake.seconds / COMMITS * 1000:.1f} ms, and the catalog has "
                f"{(place.folder / 'lake.json').stat().st_size / 1000:.1f} kB; "
                f"a writing command spends {time.perf_counter() - started:.2f} s on its sweeps and links"
            )
    print(
        f"a commit takes {many.seconds / few.seconds:.2f} times as long, "
        f"and {many.processor / few.processor:.2f} times the processor time"
    )


if __name__ == "__main__":
    main()
