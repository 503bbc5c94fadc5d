"""Write input files, and read them as staging does, short of tokenising."""

import bz2
import gzip
import io
import json
import lzma
import math
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

from mixlake import Recipe
from mixlake.catalog.model import FILE_STRIDE
from mixlake.inputs.find.listing import list_files
from mixlake.inputs.find.locate import read_options
from mixlake.inputs.formats.streams import zstd
from mixlake.inputs.splitting import Splitter
from mixlake.messages.progress import Progress
from mixlake.stage.columns import check_columns, row_keys, row_scores, staging_options, wanted_columns
from mixlake.stage.documents import _texts
from mixlake.stage.reader import BatchReader, end_of

COMPRESSORS = {
    "gz": lambda data: gzip.compress(data, 1),
    "zst": zstd.compress,
    "bz2": lambda data: bz2.compress(data, 1),
    "xz": lambda data: lzma.compress(data, preset=0),
}


def lines(*texts):
    return b"".join(json.dumps({"text": text}).encode() + b"\n" for text in texts)


def parquet(columns, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue()


def arrow(columns, writer=pa.ipc.new_file, rows=None):
    sink, table = io.BytesIO(), pa.table(columns)
    with writer(sink, table.schema) as output:
        output.write_table(table, rows)
    return sink.getvalue()


def _bytes(data):
    return data.encode() if isinstance(data, str) else data


def zipped(files, method=zipfile.ZIP_DEFLATED):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return sink.getvalue()


def tarred(files, format=tarfile.PAX_FORMAT):
    """`files` is a dict, or pairs of a name and its content."""
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w", format=format) as archive:
        for name, data in files.items() if isinstance(files, dict) else files:
            info = tarfile.TarInfo(name)
            info.size = len(_bytes(data))
            archive.addfile(info, io.BytesIO(_bytes(data)))
    return sink.getvalue()


def warc_record(
    content, kind="response", url="http://site.example/", type="application/http; msgtype=response", fields=""
):
    head = f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Date: 2025-03-04T05:06:07Z\r\nWARC-Target-URI: {url}\r\n{fields}"
    head += f"Content-Type: {type}\r\nContent-Length: {len(_bytes(content))}\r\n\r\n"
    return head.encode() + _bytes(content) + b"\r\n\r\n"


def response(body, type="text/html", status=200, headers="", url="http://site.example/"):
    return warc_record(f"HTTP/1.1 {status} X\r\nContent-Type: {type}\r\n{headers}\r\n".encode() + _bytes(body), url=url)


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(_bytes(data))


def listed(folder, path=".", format=None):
    """The files, and the warnings."""
    warnings = []
    return list_files([path], folder, "s", Progress(lambda event: warnings.append(event.text)), format), warnings


def source_of(folder, path, **keys):
    return Recipe.from_dict({"source": [{"name": "s", "path": path, **keys}]}, folder).sources[0]


def read_ranges(folder, source, files, size=math.inf, after=0, memory=4 * 10**9, largest_whole=0):
    """(row, text or gate, key, score, evidence) for the rows after the cursor `after`, and the fault that ended them.

    Each range is a task of its own, which goes on from the cursor that the last one reached.
    """
    options, found, cursor = staging_options(source, read_options(source, memory)), [], after
    splitter = Splitter(files, options, wanted_columns(source), folder)
    splitter.size, splitter.largest_whole = size, largest_whole
    while (index := cursor // FILE_STRIDE) < len(files):
        for row_range in splitter.ranges(index, cursor % FILE_STRIDE):
            reader = BatchReader(source, options, cursor)
            for batch in reader.batches([(index, row_range)]):
                texts, faults = _texts(batch, source)
                keys, _ = row_keys(source, batch.columns, len(batch), batch.untyped)
                scores = row_scores(source, batch.columns, len(batch))
                shown = [f"<{faults[at].gate}>" if at in faults else text for at, text in enumerate(texts)]
                found += zip(batch.ordinals, shown, keys, scores, map(faults.get, range(len(batch))), strict=True)
            if row_range.spool:
                row_range.spool.unlink()
            cursor = reader.cursor
            if reader.error:
                return found, reader.error
            if cursor != end_of(index, row_range):
                break
    return found, None


def read(folder, name, data=None, memory=4 * 10**9, **keys):
    """What `read_ranges` finds in a file or folder, after the checks that staging makes first."""
    write(folder, {} if data is None else {name: data})
    source = source_of(folder, name, **keys)
    files, _ = listed(folder, name, source.format)
    check_columns(source, files, read_options(source, memory))
    found, fault = read_ranges(folder, source, files, memory=memory)
    if fault:
        raise fault
    return found


def texts(*arguments, **keys):
    return [row[1] for row in read(*arguments, **keys)]
