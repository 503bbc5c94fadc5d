"""ShardReader.batches against copying the same batches out of one flat np.memmap.

    python benchmarks/reader.py EXPORT

EXPORT is a bin or bin32 export. The flat file is made from it, with EOS already in place where the
reader has to insert it. Each figure is the reader's time over the copy's: the best of several rounds.
"""

import argparse
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from mixlake import ShardReader

SHAPES = ((1, 1024), (8, 1024), (32, 2048), (128, 4096))


def write_flat(reader: ShardReader, eos: int | None, path: Path) -> np.ndarray:
    dtype = reader[0].dtype
    separator = np.array([] if eos is None else [eos], dtype).tobytes()
    with open(path, "wb") as file:
        for index in range(len(reader)):
            file.write(reader[index].tobytes() + separator)
    return np.memmap(path, dtype, "r")


def copied(flat: np.ndarray, batch_size: int, seq_len: int) -> Iterator[np.ndarray]:
    """The least that a trainer can do: one slice and one widening copy for each batch."""
    step = batch_size * seq_len
    for at in range(0, len(flat) - step, step):
        yield np.array(flat[at : at + step + 1], np.int64)


def seconds(batches: Callable[[], Iterator[object]]) -> float:
    started = time.perf_counter()
    deque(batches(), maxlen=0)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("export", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    reader = ShardReader(options.export)
    with tempfile.TemporaryDirectory() as folder:
        for eos in dict.fromkeys((None, reader.eos_id)):
            flat = write_flat(reader, eos, Path(folder, f"{eos}.bin"))
            print(f"{len(flat):,} tokens in {len(reader):,} documents, eos={eos}")
            for batch_size, seq_len in (shape for shape in SHAPES if shape[0] * shape[1] < len(flat)):
                ours = partial(reader.batches, batch_size, seq_len, eos=eos)
                theirs = partial(copied, flat, batch_size, seq_len)
                for (batch, _), tokens in zip(ours(), theirs(), strict=True):
                    if not np.array_equal(np.append(batch[:, :-1], batch[-1, -1]), tokens):
                        raise SystemExit("the reader and the flat file give different tokens")
                times = np.array([(seconds(ours), seconds(theirs)) for _ in range(options.rounds)]).min(axis=0)
                print(f"  {batch_size:>3} x {seq_len}: {times[0] / times[1]:.2f} times the copy")


if __name__ == "__main__":
    main()
