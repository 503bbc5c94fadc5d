"""Cut remote files into spans. A span's download starts as it is cut, so many are under way at once."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow.parquet as pq

from mixlake.sources.arrow_files import chunks_of, needed_columns, open_parquet, read_parquet
from mixlake.sources.files import InputFile
from mixlake.sources.remote.downloads import CONNECTIONS, Downloads
from mixlake.sources.remote.files import RemoteFile, Spool
from mixlake.sources.remote.readers import BLOCK, Plan
from mixlake.sources.spans import (
    Cutting,
    RowGroups,
    Span,
    WholeFile,
    cut_rows,
    cut_stream,
    is_one_row,
    spool_rows,
    text_size,
    to_the_end,
)
from mixlake.storage.files import temporary

# A file or a row group up to this much text goes to one worker whole. A larger one is read here, as a stream.
_LARGEST_WHOLE = 48 << 20
_SMALL_ROW_GROUP = 8 << 20  # fetched whole even if less is wanted
_HIGH_COMPRESSION = 6  # assumed until it has been measured, so that the first guess fetches too little


@dataclass(frozen=True, kw_only=True)
class Arriving(Span):
    """A span whose bytes are on their way to its spool."""

    ready: Span
    blocks: Sequence[Future[None]]

    def fetched(self) -> Span:
        for block in self.blocks:
            block.result()
        return self.ready


class RemoteCutter:
    """Cuts one source's remote files. `ahead` estimates the bytes of text that are still wanted."""

    def __init__(self, files: Sequence[InputFile], cutting: Cutting, ahead: Callable[[], float]) -> None:
        self._files, self._cutting, self._ahead = files, cutting, ahead
        self._downloads = Downloads()

    def spans(self, index: int, after: int) -> Iterator[Span]:
        """Spans for the rows of a file after row `after`. Call `fetched` on each before reading it."""
        file = self._files[index]
        assert isinstance(file, RemoteFile)
        try:
            if is_one_row(file, self._cutting.options) or (
                file.has_ranges and file.format != "parquet" and self._fits(text_size(file))
            ):
                whole = WholeFile(file=file, after=after, size=text_size(file), position=file.size)
                yield self._arriving(whole, file, [range(file.size)]) if file.has_ranges else whole
            elif file.format == "parquet" and file.has_ranges:
                self._fetch_footers(index)
                yield from to_the_end(self._parquet(file, after), file, after)
            else:
                yield from to_the_end(self._stream(file, after), file, after)
        finally:
            file.cache.forget()

    def close(self) -> None:
        """Call off the downloads."""
        self._downloads.close()
        for file in self._files:
            if isinstance(file, RemoteFile):
                file.cache.footer = None

    def _fits(self, size: int) -> bool:
        return size <= _LARGEST_WHOLE and (size <= self._cutting.size() or size <= self._ahead())

    def _fetch_footers(self, index: int) -> None:
        """Of this file, and of the next few that are likely to be reached."""
        before, ahead = 0, self._ahead()
        for file in self._files[index : index + CONNECTIONS]:
            if before > ahead:
                return
            if isinstance(file, RemoteFile) and file.format == "parquet" and file.has_ranges and not file.cache.footer:
                file.cache.footer = self._downloads.submit(file.fetch_footer)
            before += file.size

    def _parquet(self, file: RemoteFile, after: int) -> Iterator[Span]:
        with open_parquet(file) as parquet:
            metadata, columns = parquet.metadata, needed_columns(parquet.schema_arrow, self._cutting.wanted)
        footer = range(file.footer_start() or 0, file.size)
        ranges: list[range] = []
        first = last = size = 0

        def gathered(stop: int) -> Iterator[Span]:
            nonlocal after, size
            if last > after and first < stop:
                position = file.size * last // max(metadata.num_rows, 1)
                span = RowGroups(
                    file=file, after=after, last=last, size=size, position=position, groups=range(first, stop)
                )
                yield self._arriving(span, file, [*ranges, footer])
            after, size = max(after, last), 0
            ranges.clear()

        for group in range(metadata.num_row_groups):
            chunks, rows = chunks_of(metadata, group, columns), metadata.row_group(group).num_rows
            text = sum(chunk.total_uncompressed_size for chunk in chunks)
            stored = [_range_of(chunk, file.size) for chunk in chunks]
            if last + rows <= after:
                first, last = group + 1, last + rows
            elif text > _SMALL_ROW_GROUP and not self._fits(text):
                yield from gathered(group)
                yield from self._large_group(file, after, group, stored, text)
                first, last, after = group + 1, last + rows, last + rows
            else:
                ranges += stored
                last, size = last + rows, size + text
                if size >= self._cutting.size() / 2:
                    yield from gathered(group + 1)
                    first = group + 1
        yield from gathered(metadata.num_row_groups)

    def _large_group(self, file: RemoteFile, after: int, group: int, stored: list[range], text: int) -> Iterator[Span]:
        done = 0
        planned = replace(file, plan=Plan(stored, lambda: (done + self._ahead()) / text, self._downloads))
        batches = read_parquet(planned, self._cutting.options, self._cutting.wanted, range(group, group + 1))
        for span in spool_rows(batches, file, after, self._cutting):
            done += span.size
            yield span

    def _stream(self, file: RemoteFile, after: int) -> Iterator[Span]:
        text = position = 0

        def share() -> float:
            stored_per_byte = position / text if text and not after else 1 / _HIGH_COMPRESSION
            return (position + self._ahead() * min(1, stored_per_byte)) / file.size

        planned = replace(file, plan=Plan([range(file.size)], share, self._downloads))
        for span in (cut_rows if file.format == "parquet" else cut_stream)(planned, after, self._cutting):
            text, position = text + span.size, span.position
            yield replace(span, file=file)

    def _arriving(self, span: Span, file: RemoteFile, ranges: list[range]) -> Span:
        spool = Spool(temporary(self._cutting.scratch), _joined(ranges))
        spool.path.touch()
        source = replace(file, cache=file.cache.snapshot())
        blocks, place = [], 0
        for whole in spool.ranges:
            for start in whole[::BLOCK]:
                stop = min(start + BLOCK, whole.stop)
                blocks.append(self._downloads.submit(_copy, source, start, stop, spool.path, place))
                place += stop - start
        return Arriving(
            file=file,
            after=span.after,
            last=span.last,
            size=span.size,
            position=span.position,
            spool=spool.path,
            ready=replace(span, file=replace(file, spool=spool), spool=spool.path),
            blocks=blocks,
        )


def _copy(file: RemoteFile, start: int, stop: int, spool: Path, place: int) -> None:
    data = file.fetch(start, stop)
    with spool.open("r+b") as out:  # never made anew, if its span has been given up meanwhile
        out.seek(place)
        out.write(data)


def _range_of(chunk: pq.ColumnChunkMetaData, size: int) -> range:
    """Where a column chunk lies, as Arrow reckons it. A damaged footer may say anything."""
    start, dictionary = chunk.data_page_offset, chunk.dictionary_page_offset
    start = max(0, dictionary if dictionary and 0 < dictionary < start else start)
    return range(min(start, size), min(start + chunk.total_compressed_size, size))


def _joined(ranges: list[range]) -> list[range]:
    """In order, with neighbours made one, so that they take one request."""
    joined: list[range] = []
    for each in sorted(filter(None, ranges), key=lambda each: each.start):
        if joined and each.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, each.stop))
        else:
            joined.append(each)
    return joined
