"""Open the members of a ZIP or TAR archive in place. Nothing is unpacked to disk, and a name is only ever a label."""

import bz2
import copy
import io
import lzma
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import IO, Any, BinaryIO, NamedTuple, cast

from mixlake.errors import SourceError, first_line
from mixlake.inputs.files import DamagedFile, FailedChecksum, InputFile, ReadOptions
from mixlake.inputs.find.naming import (
    data_and_skipped,
    format_of,
    held_out_among,
    held_out_error,
    is_hidden,
    without_compression,
)
from mixlake.inputs.formats.signatures import TAR, ZIP, is_all_text, is_stray_binary
from mixlake.inputs.formats.streams import ByteStream, ChunkReader
from mixlake.messages.quantities import show_size

_ENTRY_BYTES = 46  # what a ZIP's directory takes for a member, its name aside; a TAR's list is reckoned alike
_LIST_SHARE = 64  # the list may take this part of the memory: as Python objects it is up to 16 times as large
_TABLE_SHARE = 8  # a Parquet or Arrow member is read from its end, so it is held, in up to this part of the memory
_READ_BYTES = 1 << 20
_MAX_NAME_CHARS = 4096
_UTF8_FLAG = 0x800
_OFFICE_FILES = {"[Content_Types].xml", "META-INF/manifest.xml"}
_LIBRARY_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    NotImplementedError,
    ValueError,
    OverflowError,
    RecursionError,
)


class DamagedArchive(DamagedFile):
    """The archive itself cannot be read on, as against one member of it."""


class _Entry(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes]] | None  # None for what is no plain file, such as a link


@dataclass(frozen=True)
class Member(InputFile):
    """A file in an archive. It can be opened once, before the next one is asked for."""

    content: BinaryIO = field(compare=False, repr=False)

    def open(self) -> BinaryIO:
        return self.content


@dataclass(frozen=True)
class Contents:
    data: frozenset[int]  # the places in the archive of the members that are data
    passed_over: list[str]  # the names of those that are not, less metadata; hidden ones under format = "text"
    is_zip: bool
    held_out: list[str]  # the names of the data members that are test or validation splits beside a training split
    verified: set[int] = field(default_factory=set)  # the places of large members whose checksum has passed


def members(file: InputFile, options: ReadOptions) -> Iterator[tuple[Member, int]]:
    """Each member that is data, and how far into the stored file it lies: a ZIP's by name, a TAR's as stored."""
    contents = contents_of(file, options.member_format, options.encoding, options.memory)
    if options.is_training and contents.held_out:
        raise held_out_error(file.name, contents.held_out, "unpack it, and name the files to train on in path")
    with closing(_entries(file, options.memory, contents.is_zip)) as entries:  # type: ignore[type-var]
        for place, (entry, position) in enumerate(entries):
            if place not in contents.data or not entry.open:
                continue
            name, format = f"{file.name}/{entry.name}", options.member_format or format_of(entry.name) or ""
            # A ZIP member's checksum is known only at its end, and no row may be staged before that.
            if contents.is_zip and entry.size > _READ_BYTES and not file.is_remote and place not in contents.verified:
                deque(iter(partial(entry.open().read, _READ_BYTES), b""), maxlen=0)
                contents.verified.add(place)
            content = entry.open()
            if format in ("parquet", "arrow"):
                if entry.size > options.memory // _TABLE_SHARE:
                    raise SourceError(
                        f"{name} is {show_size(entry.size)}, and a table in an archive must fit an eighth of --memory",
                        "unpack the archive, or raise --memory",
                    )
                content = io.BytesIO(content.read(entry.size))
            yield Member(name, file.location, format, entry.size, file.stamp, cast(BinaryIO, content)), position
    if not contents.data and contents.passed_over:
        raise file.damaged(
            f"holds no data file, only such as {contents.passed_over[0]:.100}",
            "for members with other extensions, set format; an archive inside it must be unpacked first",
        )


@lru_cache(2)
def contents_of(file: InputFile, format: str | None, encoding: str | None, memory: int) -> Contents:
    """Which members are data, by the rules for a folder. A TAR has no list of its own, so it is read through."""
    with file.open() as raw:
        is_zip = bool(ZIP.match(raw.read(4)))
    places: dict[str, int] = {}  # of two members with one name the later counts, as when unpacking
    empty, others, listed = set(), [], 0
    try:
        for place, (entry, _) in enumerate(_entries(file, memory, is_zip)):
            listed += _ENTRY_BYTES + len(entry.name)
            if listed > memory // _LIST_SHARE:
                raise _too_many(file)
            if is_hidden(entry.name):
                others += [entry.name] if format == "text" else []
            elif not entry.open or (
                is_all_text(format, encoding) and is_stray_binary(entry.name, entry.open().read(8192))
            ):
                others.append(entry.name)
            else:
                others += [entry.name] if entry.name in places else []
                places[entry.name] = place
                empty.update([] if entry.size else [place])
    except DamagedFile as error:
        if isinstance(error, FailedChecksum) or not places:  # else reading meets it in its turn
            raise
    if _OFFICE_FILES & places.keys():
        raise file.damaged("is a spreadsheet or another office document in a ZIP file", "save it as CSV or as text")
    texts = {_stem(name) for name in places if format_of(name) == "text"} if format in (None, "text") else set()
    names = [name for name in places if not (format_of(name) == "json" and _stem(name) in texts)]
    nested = [name for name in names if format_of(name) == "archive"]
    data, passed = data_and_skipped([name for name in names if format_of(name) != "archive"], format, file.name)
    return Contents(
        frozenset(places[name] for name in data) - empty,
        sorted([*passed, *nested, *others]),
        is_zip,
        held_out_among(list(filter(format_of, data))),
    )


def _stem(name: str) -> str:
    return posixpath.splitext(without_compression(name))[0]


def _too_many(file: InputFile) -> SourceError:
    return SourceError(
        f"{file.name} has more members, or longer names, than --memory can list",
        "raise --memory, or split or unpack the archive",
    )


def _label(stored: bytes, legacy_encoding: str) -> str:
    """A member's name as it is shown and stored. A backslash in it is the separator that Windows writes."""
    try:
        name = stored.decode().replace("\\", "/")
    except UnicodeDecodeError:  # in Shift JIS, Big5 and GBK, the second byte of a character may be that of a backslash
        name = re.sub(rb"(?<![\x80-\xff])\\", b"/", stored).decode(legacy_encoding, "backslashreplace")
    name = name[:_MAX_NAME_CHARS]
    name = "/".join(part for part in name.split("/") if part not in ("", "."))
    return name if name.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)


@contextmanager
def _reporting(file: InputFile) -> Iterator[None]:
    """The libraries' errors, and those of the stream below them, as damage to the archive."""
    try:
        yield
    except _LIBRARY_ERRORS as error:
        if getattr(error, "errno", None):
            raise SourceError(f"cannot read {file.location}: {first_line(error)}", "run this again") from None
        raise file.damaged(
            f"is an archive that is cut short or damaged: {first_line(error)}", kind=DamagedArchive
        ) from None
    except DamagedFile as error:
        raise error if isinstance(error, FailedChecksum) else DamagedArchive(*error.args) from None


class _Guarded(io.RawIOBase):
    """Limits the size of one read: zipfile and tarfile read a header in one call, however large it claims to be."""

    def __init__(self, inner: Any, file: InputFile, memory: int) -> None:
        self._inner, self._file, self._most = inner, file, max(memory // _LIST_SHARE, 2 * _READ_BYTES)
        self.last = b""  # what the last call gave

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if offset < 0 and whence == io.SEEK_SET:
            raise ValueError("it points before its own start")
        return self._inner.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        if size > self._most:
            raise _too_many(self._file)
        self.last = self._inner.read(size)
        while 0 < len(self.last) < size and (more := self._inner.read(size - len(self.last))):
            self.last += more
        return self.last


class _Content(io.RawIOBase):
    """A member's bytes, taken from the library `step` at a time. Only its first read can be gone back over."""

    def __init__(self, inner: Any, file: InputFile, step: int = _READ_BYTES) -> None:
        self._inner, self._file, self._step = inner, file, step
        self._first, self._position = b"", 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        assert (offset, whence, self._position) == (0, io.SEEK_SET, len(self._first))
        self._position = 0
        return 0

    def read(self, size: int = -1) -> bytes:
        data = bytearray(self._first[self._position : self._position + size])
        with _reporting(self._file):
            while len(data) < size and (chunk := self._inner.read(min(size - len(data), self._step))):
                data += chunk
        self._first = self._first or bytes(data)
        self._position += len(data)
        return bytes(data)


def _entries(file: InputFile, memory: int, is_zip: bool) -> Iterator[tuple[_Entry, int]]:
    with _reporting(file):
        yield from (_zip_entries if is_zip else _tar_entries)(file, memory)


def _zip_entries(file: InputFile, memory: int) -> Iterator[tuple[_Entry, int]]:
    with file.open() as raw, zipfile.ZipFile(_Guarded(raw, file, memory)) as archive:
        infos = sorted((info for info in archive.infolist() if not info.is_dir()), key=_zip_label)
        if sum(info.compress_size for info in infos) > raw.seek(0, io.SEEK_END):
            raise ValueError("its members overlap")
        position = 0
        for info in infos:
            is_link = info.external_attr >> 28 == 0o12
            opener = None if is_link else partial(_open_zipped, archive, info, file)
            position += info.compress_size
            yield _Entry(_zip_label(info), info.file_size, opener), position


def _zip_label(info: zipfile.ZipInfo) -> str:
    """Many tools write UTF-8 without the flag that says so, and zipfile then decodes the name as cp437."""
    return _label(info.orig_filename.encode("utf-8" if info.flag_bits & _UTF8_FLAG else "cp437"), "cp437")


def _open_zipped(archive: zipfile.ZipFile, info: zipfile.ZipInfo, file: InputFile) -> Any:
    is_bzip2 = info.compress_type == zipfile.ZIP_BZIP2
    if is_bzip2:  # zipfile would unpack gigabytes in one call, so the member is taken as it is stored, to `bz2`
        info = copy.copy(info)
        info.compress_type, info.file_size = zipfile.ZIP_STORED, info.compress_size
        del info.CRC
    with _reporting(file):
        try:
            inner = bz2.BZ2File(archive.open(info)) if is_bzip2 else archive.open(info)
        except RuntimeError:
            cause = "is encrypted" if info.flag_bits & 1 else "is compressed in a way that Python cannot unpack"
            raise file.damaged(f"has a member, {info.filename!r:.100}, that {cause}", "unpack the archive") from None
    # zipfile unpacks all that it has read of an LZMA member at once, which may grow 7,000-fold.
    return _Content(inner, file, 4096 if info.compress_type == zipfile.ZIP_LZMA else _READ_BYTES)


def _tar_entries(file: InputFile, memory: int) -> Iterator[tuple[_Entry, int]]:
    with ByteStream(file, ReadOptions(memory=memory)) as stream:
        if not stream.head.strip(b"\0"):
            return
        if ZIP.match(stream.head):
            raise file.damaged("is a ZIP archive that has been compressed again", "undo the outer compression")
        if not TAR.match(stream.head) and not stream.head[148:156].strip(b"\0 ").isdigit():  # the old TAR has no mark
            raise file.damaged("is neither a ZIP nor a TAR archive", "fetch it again, or give it its true extension")
        source = _Guarded(ChunkReader(iter(stream)), file, memory)
        archive = tarfile.TarFile(fileobj=cast(BinaryIO, source), encoding="utf-8")
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            if not info.isdir():
                opener = None if info.issparse() or not info.isreg() else partial(_open_tarred, archive, info, file)
                name = _label(info.name.encode(errors="surrogateescape"), "utf-8")
                yield _Entry(name, info.size, opener), stream.position()
        # tarfile takes a cut or a damaged header for the end.
        if source.last != bytes(tarfile.BLOCKSIZE):
            raise ValueError("it lacks its end marker")
        if any(chunk.strip(b"\0") for chunk in iter(partial(source.read, _READ_BYTES), b"")):
            raise ValueError("it goes on after its end marker")


def _open_tarred(archive: tarfile.TarFile, info: tarfile.TarInfo, file: InputFile) -> Any:
    return _Content(archive.extractfile(info), file)
