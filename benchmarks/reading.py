"""Time the readers in processor seconds: `where` on a Parquet batch, and what cutting a crawl or an archive costs."""

import argparse
import gzip
import io
import random
import tarfile
import tempfile
import time
import zipfile
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.inputs.expressions import evaluate
from mixlake.inputs.files import InputFile, ReadOptions
from mixlake.inputs.find.listing import list_files
from mixlake.inputs.formats.archives import contents_of
from mixlake.inputs.reading import read_rows
from mixlake.inputs.splitting import Splitter
from mixlake.messages.progress import Progress
from mixlake.stage.batch import Batch

WHERE = "language = 'en' AND score > 0.5"


def seconds(work: Callable[[], object], times: int = 3) -> float:
    def once() -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(times))


def only_file(path: Path) -> InputFile:
    return list_files([str(path)], path.parent, "benchmark", Progress.silent())[0]


def time_where(folder: Path, rng: random.Random, count: int = 4000) -> None:
    table = {"language": rng.choices(["en", "de"], k=count), "score": [rng.random() for _ in range(count)]}
    pq.write_table(pa.table(table), folder / "a.parquet")
    batch = Batch()
    for rows in read_rows(only_file(folder / "a.parquet"), ReadOptions(arrow_columns=tuple(table)), list(table)):
        batch.add(rows, "a", 0)
    arrow = seconds(lambda: batch.where(WHERE), 20)
    values = seconds(lambda: evaluate(WHERE, "where", batch.columns, count), 20)
    print(f"where, {count:,} rows: {1000 * arrow:.1f} ms on Arrow, {1000 * values:.1f} ms on Python's values")


def write_files(folder: Path, texts: list[bytes]) -> None:
    with (
        open(folder / "a.warc.gz", "wb") as warc,
        tarfile.open(folder / "a.tar.gz", "w:gz", compresslevel=1) as tar,
        zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for number, text in enumerate(texts):
            http = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n<p>" + text
            head = b"WARC/1.0\r\nWARC-Type: response\r\nContent-Type: application/http\r\nContent-Length: %d" % len(
                http
            )
            warc.write(gzip.compress(head + b"\r\n\r\n" + http + b"\r\n\r\n", 1))
            member = tarfile.TarInfo(f"{number}.txt")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text))
            archive.writestr(member.name, text)


def split(file: InputFile, scratch: Path) -> None:
    contents_of.cache_clear()
    splitter = Splitter([file], ReadOptions(), ["text"], scratch)
    splitter.size = 1 << 20
    for row_range in splitter.ranges(0, 0):
        if row_range.spool:
            row_range.spool.unlink()


def read_through(file: InputFile) -> None:
    contents_of.cache_clear()
    deque(read_rows(file, ReadOptions(), ["text"]), maxlen=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--document-bytes", type=int, default=50_000)
    arguments = parser.parse_args()
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshré", k=5)) for _ in range(2000)]
    distinct = [" ".join(rng.choices(words, k=arguments.document_bytes * 2 // 13)).encode() for _ in range(50)]
    texts = rng.choices(distinct, k=arguments.megabytes * 10**6 // arguments.document_bytes)
    megabytes = sum(map(len, texts)) / 1e6
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        time_where(folder, rng)
        write_files(folder, texts)
        for file in map(only_file, (folder / name for name in ("a.warc.gz", "a.tar.gz", "a.zip"))):
            splitting, reading = seconds(partial(split, file, folder)), seconds(partial(read_through, file))
            print(f"{file.name}: split at {megabytes / splitting:.0f} MB/s, read at {megabytes / reading:.0f} MB/s")


if __name__ == "__main__":
    main()
