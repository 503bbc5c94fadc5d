"""Cut a source's files into spans, wherever they lie."""

from collections.abc import Callable, Iterator, Sequence

from mixlake.sources.files import InputFile
from mixlake.sources.spans import Cutting, Span, cut


class Cutter:
    """`ahead` estimates the bytes of text that are still wanted, which bounds how far downloads run ahead."""

    def __init__(self, files: Sequence[InputFile], cutting: Cutting, ahead: Callable[[], float]) -> None:
        self._files, self._cutting, self._remote = files, cutting, None
        if any(file.is_remote for file in files):
            from mixlake.sources.remote.spans import RemoteCutter

            self._remote = RemoteCutter(files, cutting, ahead)

    def spans(self, index: int, after: int) -> Iterator[Span]:
        """Spans for the rows of a file after row `after`. Call `fetched` on each before reading it."""
        if self._remote and self._files[index].is_remote:
            return self._remote.spans(index, after)
        return cut(self._files[index], after, self._cutting)

    def close(self) -> None:
        """Call off the downloads."""
        if self._remote:
            self._remote.close()
