"""Start remote files' downloads before their bytes are read, so that many are under way at once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

import pyarrow.parquet as pq

from mixlake.errors import SourceError
from mixlake.inputs.files import InputFile
from mixlake.inputs.formats.arrow_files import chunks_of, needed_columns, open_parquet
from mixlake.inputs.remote.downloads import CONNECTIONS, Downloads, cancelled_by
from mixlake.inputs.remote.files import RemoteFile
from mixlake.inputs.remote.readers import BLOCK, ReadAhead
from mixlake.inputs.row_ranges import RowGroups, RowRange, WholeFile

# A file or row group with up to this much text is downloaded into memory at once. A larger one is streamed.
_LARGEST_IN_MEMORY = 64 << 20
_HIGH_COMPRESSION = 6  # assumed for a stream, so that it downloads too little ahead rather than too much

Chunks = Sequence[pq.ColumnChunkMetaData]


class Prefetcher:
    """`bytes_wanted` estimates the text that is still needed. Local files pass through every method unchanged."""

    def __init__(self, columns: Sequence[str], bytes_wanted: Callable[[], float]) -> None:
        self._columns, self._bytes_wanted = columns, bytes_wanted
        self._downloads = Downloads()
        self._with_footers: list[RemoteFile] = []

    def started(self, ranges: Sequence[RowRange], warn: Callable[[str], None] | None = None) -> list[RowRange]:
        """The same ranges, with their bytes on the way. A download that fails raises when its rows are read."""
        ranges = [
            replace(each, file=replace(each.file, cache=each.file.cache.copy(warn or each.file.cache.warn)))
            if isinstance(each.file, RemoteFile)
            else each
            for each in ranges
        ]
        direct = [_with_ranges(each.file) if isinstance(each, WholeFile | RowGroups) else None for each in ranges]
        for file in filter(None, direct):
            self._fetch_footer(file)
        return [
            replace(each, file=self._started(each, file)) if file else each
            for each, file in zip(ranges, direct, strict=True)
        ]

    def streamed(self, file: InputFile, chunks: Chunks | None = None) -> InputFile:
        """`file`, set to download ahead of its reader: in these column chunks, or else from its start."""
        if not isinstance(file, RemoteFile):
            return file
        if chunks is None:
            stored, text = [range(file.size)], file.size * _HIGH_COMPRESSION
        else:
            stored = [_range_of(chunk, file.size) for chunk in chunks]
            text = sum(chunk.total_uncompressed_size for chunk in chunks)
        return replace(file, read_ahead=ReadAhead(stored, lambda: self._bytes_wanted() / max(text, 1), self._downloads))

    def fetch_footers(self, files: Sequence[InputFile], index: int, larger_than: float) -> None:
        """Fetch the footer of a Parquet file, and those of the next few large ones that are likely to be reached."""
        before, wanted = 0, self._bytes_wanted()
        for file in files[index : index + CONNECTIONS]:
            if before <= wanted and (not before or file.size > larger_than) and (remote := _with_ranges(file)):
                self._fetch_footer(remote)
            before += file.size

    def cancelling(self) -> AbstractContextManager[None]:
        """Within the block, `close` also ends the transfers and pauses of this thread."""
        return cancelled_by(self._downloads.closed)

    def close(self) -> None:
        """Cancel the downloads. Any thread may call this."""
        self._downloads.close()
        for file in self._with_footers:
            file.cache.footer = None

    def _fetch_footer(self, file: RemoteFile) -> None:
        if file.format == "parquet" and not file.cache.footer:
            file.cache.footer = self._downloads.submit(file.fetch_footer)
            self._with_footers.append(file)

    def _started(self, row_range: RowRange, file: RemoteFile) -> InputFile:
        fits = row_range.size <= min(_LARGEST_IN_MEMORY, self._bytes_wanted())
        if file.format != "parquet":
            return self._in_memory(file, [range(file.size)]) if fits else self.streamed(file)
        with suppress(SourceError):  # reading raises it again, after the rows that come before
            with open_parquet(file) as parquet:
                metadata, columns = parquet.metadata, needed_columns(parquet.schema_arrow, self._columns)
            groups = row_range.groups if isinstance(row_range, RowGroups) else range(metadata.num_row_groups)
            chunks = [chunk for group in groups for chunk in chunks_of(metadata, group, columns)]
            if len(groups) == 1 and not fits:
                return self.streamed(file, chunks)
            footer = range(file.footer_start() or 0, file.size)
            return self._in_memory(file, [*(_range_of(chunk, file.size) for chunk in chunks), footer])
        return file

    def _in_memory(self, file: RemoteFile, ranges: list[range]) -> RemoteFile:
        blocks = [(block, self._downloads.submit(file.fetch, block.start, block.stop)) for block in _blocks(ranges)]
        return replace(file, prefetched=blocks)


def _with_ranges(file: InputFile) -> RemoteFile | None:
    return file if isinstance(file, RemoteFile) and file.has_ranges else None


def _range_of(chunk: pq.ColumnChunkMetaData, size: int) -> range:
    """Where a column chunk lies, as Arrow reckons it. A damaged footer may say anything."""
    start, dictionary = chunk.data_page_offset, chunk.dictionary_page_offset
    start = max(0, dictionary if dictionary and 0 < dictionary < start else start)
    return range(min(start, size), min(start + chunk.total_compressed_size, size))


def _blocks(ranges: list[range]) -> Iterator[range]:
    """The bytes of `ranges` in order, one request's worth at a time. Neighbours are joined, to take fewer requests."""
    joined: list[range] = []
    for each in sorted(filter(None, ranges), key=lambda each: each.start):
        if joined and each.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, each.stop))
        else:
            joined.append(each)
    return (range(start, min(start + BLOCK, each.stop)) for each in joined for start in each[::BLOCK])
