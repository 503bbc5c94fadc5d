"""The JSON Lines file that `cache` writes, and its bookmark.

The bookmark says how far the file is good, and where in the source that is. Without one that fits,
the source is read from its start and compared with the file's lines, so none is ever doubled or lost.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import xxhash

from mixlake.errors import StaleError
from mixlake.inputs.files import InputFile
from mixlake.storage.digests import digest_of
from mixlake.storage.files import rename_durably, temporary
from mixlake.storage.locks import lock_or_refuse


class _Bookmark(msgspec.Struct):
    source: str  # a digest of what was asked for
    commit: str | None = None
    files: str = ""  # a digest of the source's files, up to and with the current one
    file: int = 0
    row: int = 0
    texts: int = 0
    size: int = 0
    checksum: str = xxhash.xxh3_64_hexdigest(b"")
    file_start: int = 0  # the size before the current file's first text


@contextmanager
def locked(out: Path) -> Iterator[BinaryIO]:
    """Open `out` as its only writer. If it is still empty afterwards, it is deleted."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(out, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
        lock_or_refuse(file.fileno(), out)
        try:
            yield file
        finally:
            if not file.seek(0, os.SEEK_END):  # an empty file would pass for a cache
                out.unlink(missing_ok=True)
                _bookmark_of(out).unlink(missing_ok=True)


def _bookmark_of(out: Path) -> Path:
    return out.with_name(f".{out.name}.mixlake")


def scratch_of(out: Path) -> Path:
    return out.with_name(f".{out.name}.mixlake-scratch")


class CacheFile:
    """The JSON Lines file. It holds `texts` lines that are known to be right, and then `unverified` ones."""

    def __init__(self, file: BinaryIO, out: Path, source: str) -> None:
        self._file, self._out = file, out
        self._files: Sequence[InputFile] = ()
        self._current = 0, 0  # the source's file that is being read, and the size before its first text
        self._partial_line = b""  # a last line without its line feed
        try:
            self.mark = msgspec.json.decode(_bookmark_of(out).read_bytes(), type=_Bookmark)
        except (FileNotFoundError, msgspec.DecodeError):
            self.mark = _Bookmark(source)
        self.texts, self.unverified, self._hasher = self.mark.texts, 0, xxhash.xxh3_64()
        while chunk := file.read(min(1 << 20, self.mark.size - file.tell())):
            self._hasher.update(chunk)
        if not self.mark.texts or self._hasher.hexdigest() != self.mark.checksum:
            self.mark = _Bookmark(source, self.mark.commit if self.mark.source == source else None)
            self._rewind()
        elif self.mark.source != source:
            raise self.refusal("the texts of another source, config, split or column")
        elif file.read(1):
            file.truncate(self.mark.size)  # written after the bookmark, by a run that was then killed
            file.seek(self.mark.size)

    def start(self, files: Sequence[InputFile], commit: str | None) -> None:
        """Take the source's files. If they are not those of the bookmark, every line is compared again."""
        self._files, self.mark.commit = files, commit
        if self.texts and self.mark.files != self._digest(self.mark.file):
            self.mark = _Bookmark(self.mark.source, commit)
            self._rewind()
        self._current = self.mark.file, self.mark.file_start

    def enter_file(self, index: int) -> None:
        """Note that the next texts come from this file of the source."""
        if index != self._current[0]:
            self._current = index, self._file.tell()

    def discard_file(self, index: int) -> None:
        """Remove the texts of a source file that has turned out to be damaged. The next run compares the rest again."""
        if index == self._current[0] and not self.unverified:
            self._file.truncate(self._file.seek(self._current[1]))
            _bookmark_of(self._out).unlink(missing_ok=True)

    def add(self, text: str) -> None:
        """Append the source's next text, or compare it with the next unverified line."""
        line = json.dumps({"text": text}).encode() + b"\n"
        if self.unverified:
            line, self.unverified = self._file.readline(), self.unverified - 1
            if _text_of(line) != text:
                raise self.refusal(f"other texts than the source's, from line {self.texts + 1:,} on")
        else:
            if self._partial_line:
                if not line.startswith(self._partial_line) and _text_of(self._partial_line) != text:
                    raise self.refusal(f"other texts than the source's, in line {self.texts + 1:,}")
                self._file.truncate(self._file.seek(-len(self._partial_line), os.SEEK_END))
                self._partial_line = b""
            self._file.write(line)
        self._hasher.update(line)
        self.texts += 1

    def bookmark(self, file: int, row: int) -> None:
        """Record that every text up to this row of this file has been added."""
        # The next run deletes whatever follows the bookmark, and these lines may not be mixlake's.
        if self.unverified or self._partial_line:
            return
        self._file.flush()
        os.fsync(self._file.fileno())
        place = (self._digest(file), file, row, self.texts, self._file.tell(), self._hasher.hexdigest())
        self.mark = _Bookmark(self.mark.source, self.mark.commit, *place, self._current[1])
        draft = temporary(scratch_of(self._out))
        draft.write_bytes(msgspec.json.encode(self.mark))
        rename_durably(draft, _bookmark_of(self._out))

    def drop_partial_line(self) -> None:
        """Remove an incomplete last line, which would stop whatever reads the file."""
        if self._partial_line and not _text_of(self._partial_line):
            self._file.truncate(self._file.seek(-len(self._partial_line), os.SEEK_END))

    def refusal(self, what: str) -> StaleError:
        return StaleError(f"{self._out} holds {what}", "delete it, or name another file with --out")

    def _rewind(self) -> None:
        """Go back to the start, and count every line as unverified."""
        self._file.seek(0)
        self.texts, self.unverified, self._hasher = 0, 0, xxhash.xxh3_64()
        for line in self._file:
            if not line.endswith(b"\n") and line.startswith(b"{"):
                self._partial_line = line
            elif _text_of(line):
                self.unverified += 1
            else:
                raise self.refusal(f"something other than a text in line {self.unverified + 1:,}")
        self._file.seek(0)

    def _digest(self, last: int) -> str:
        return digest_of([(file.name, file.stamp) for file in self._files[: last + 1]])


def _text_of(line: bytes) -> Any:
    try:
        return json.loads(line)["text"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
