"""A file as a stream of chunks: decompressed (`ByteStream`), and for text also turned into UTF-8 (`TextStream`)."""

import bz2
import codecs
import io
import lzma
import math
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, Self

from isal import igzip_lib

from mixlake.errors import SourceError, first_line
from mixlake.inputs.files import Damage, DamagedFile, FailedChecksum, InputFile, ReadOptions
from mixlake.inputs.formats.signatures import (
    compression_of,
    is_binary,
    looks_like_utf16,
    marked_encoding,
    refuse_wrong_format,
)
from mixlake.messages.quantities import show_size

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Reads are the same size on every run, so a damaged file gives up the same rows on every run.
_CHUNK = 1 << 20
_HEAD = 1 << 16
_READ_AHEAD = 3 * _HEAD  # the most that has been read past the end of a member
_DICTIONARY_FRAME, _DICTIONARY = b"\x5d\x2a\x4d\x18", b"\x37\xa4\x30\xec"
_MAX_DICTIONARY_BYTES = 1 << 24
_MEMORY_BESIDE_WINDOW = 400 * 10**6  # of --memory, this much is left to the process that unpacks


class ByteStream:
    """Iterate over it for the chunks. `head` holds the first 64 KiB or more, for telling the file's shape."""

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        self._file, self._options = file, options
        self._raw, self.head = file.open(), b""
        try:
            self._compression = _compression_of(self._raw)
            self.head, self._rest = _peek(self._prepared(_unpacked(file, options, self._raw, self._compression)))
            self._check_head()
        except BaseException:
            self._raw.close()
            raise

    def __iter__(self) -> Iterator[bytes]:
        starts = range(0, len(self.head), 2 * _CHUNK)  # an extended head is handed out in chunks too
        return chain((self.head[start : start + 2 * _CHUNK] for start in starts), self._rest)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._raw.close()

    def extend_head(self, size: int) -> bool:
        """Have `head` hold `size` bytes or more. False if it cannot grow, since it has all that can be read."""
        before = len(self.head)
        self.head, self._rest = _peek(chain([self.head], self._rest), size)
        return len(self.head) > before

    def read(self, limit: int) -> bytearray | None:
        """All the bytes, or None if they are over `limit`."""
        data = bytearray()
        for chunk in self:
            data += chunk
            if len(data) > limit:
                return None
        return data

    def position(self) -> int:
        """How much of the file, as stored, has been read."""
        return self._raw.tell()

    def _prepared(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        return chunks

    def _check_head(self) -> None:
        refuse_wrong_format(self._file, self.head)


class TextStream(ByteStream):
    """Its chunks are UTF-8, without the byte-order mark."""

    plain_offset: int | None  # where the text starts in the file, if its bytes can be read there as they are

    def _prepared(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        head, rest = _peek(chunks)
        mark, marked = marked_encoding(head)
        encoding = codecs.lookup(marked or self._options.encoding or "utf-8").name
        is_utf8 = encoding in ("utf-8", "utf-8-sig")
        self.plain_offset = len(mark) if is_utf8 and not self._compression else None
        chunks = chain([head[len(mark) :]], rest)
        return chunks if is_utf8 else self._transcoded(chunks, encoding)

    def _check_head(self) -> None:
        super()._check_head()
        if b"\0" in self.head[:2] and self.head.strip(b"\0"):
            raise self.undecodable()

    def undecodable(self, encoding: str = "UTF-8") -> DamagedFile:
        """The error for bytes that are not text in `encoding`."""
        if looks_like_utf16(self.head):
            order = "be" if self.head[::2].count(0) > self.head[1::2].count(0) else "le"
            cause = f"is not valid {encoding}: it looks like UTF-16 without a byte-order mark"
            return self._file.damaged(cause, f'set encoding = "utf-16-{order}", or save it as UTF-8')
        if is_binary(self.head):
            return self._file.damaged("holds binary data, not text", "leave it out of path, or correct format")
        return self._file.damaged(
            f"is not valid {encoding}",
            'name its encoding in the recipe, as in encoding = "cp1252" (Western Windows), or save it as UTF-8',
        )

    def _transcoded(self, chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
        # A JSON line that cannot be decoded costs that line alone: the escapes reach its parser as invalid UTF-8.
        by_line = self._file.format in ("json", "jsonl")
        decoder = codecs.getincrementaldecoder(encoding)("mixlake.invalid" if by_line else "strict")
        try:
            for chunk in chunks:
                yield decoder.decode(chunk).encode(errors="surrogatepass")
            yield decoder.decode(b"", final=True).encode(errors="surrogatepass")
        except UnicodeError:
            raise self.undecodable(encoding) from None


def _compression_of(raw: BinaryIO) -> str | None:
    magic = raw.read(16)
    raw.seek(0)
    return compression_of(magic)


def is_compressed(file: InputFile) -> bool:
    with file.open() as raw:
        return _compression_of(raw) is not None


def zstd_window(file: InputFile) -> int:
    """The memory that unpacking the first frame of a large zstd file takes; 0 for any other file."""
    if file.size < _CHUNK or not file.name.lower().endswith((".zst", ".zstd")):
        return 0
    with file.open() as raw:
        head = raw.read(18)  # the longest header that a frame can have
    if not head.startswith(b"\x28\xb5\x2f\xfd"):
        return 0
    if head[4] & 0x20:  # the frame is one segment, and the window is all of its content
        with suppress(zstd.ZstdError):
            return zstd.get_frame_info(head).decompressed_size or 0
    return 1 << 10 + (head[5] >> 3)


def check_members(file: InputFile, options: ReadOptions, position: int) -> None:
    """Unpack a file to the end of the member at the stored byte `position`. Raises FailedChecksum if one is damaged.

    A file that is cut short has no checksum to fail.
    """
    with file.open() as raw:
        try:
            deque(_unpacked(file, options, raw, _compression_of(raw), position), maxlen=0)
        except DamagedFile as error:
            if isinstance(error, FailedChecksum):
                raise


def _unpacked(
    file: InputFile, options: ReadOptions, raw: BinaryIO, compression: str | None, until: float = math.inf
) -> Iterator[bytes]:
    """The file's bytes in chunks, up to the end of the first member that reaches the stored byte `until`."""
    window_log = min(31, (options.memory - _MEMORY_BESIDE_WINDOW).bit_length() - 1)  # zstd's largest window is 2**31
    chunks: list[bytes] = []
    given = unpacked = verified = 0  # bytes: yielded, unpacked, and in members whose checksum has passed
    try:
        for chunk in _decompressed(raw, compression, window_log):
            if chunk is None:
                verified = unpacked
                if raw.tell() - _READ_AHEAD >= until:
                    break
                continue
            chunks.append(chunk)
            unpacked += len(chunk)
            if file.damage and unpacked > file.damage.verified_bytes:
                yield b"".join(chunks)[: file.damage.verified_bytes - given]
                raise file.damaged(file.damage.cause)
            if unpacked - given >= _CHUNK:
                yield b"".join(chunks)
                chunks, given = [], unpacked
        yield b"".join(chunks)
    except EOFError as error:
        yield b"".join(chunks)
        raise file.damaged(f"is a {compression} file that is cut short: {first_line(error)}") from None
    except (OSError, igzip_lib.IsalError, lzma.LZMAError, zstd.ZstdError) as error:  # type: ignore[misc]
        yield b"".join(chunks)[: max(0, verified - given)]
        if "too much memory" in str(error):
            raise SourceError(
                f"{file.name} has a zstd window of over {show_size(2**window_log)}, which does not fit in "
                f"--memory {show_size(options.memory)}",
                "raise --memory to 3GB or more, or compress the file again without --long",
            ) from None
        if "Dictionary mismatch" in str(error):
            raise file.damaged(
                "was compressed with a zstd dictionary that it does not hold", "unpack it with `zstd -d -D DICTIONARY`"
            ) from None
        if "Memory usage limit" in str(error):
            raise SourceError(
                f"{file.name} has an xz dictionary that does not fit in --memory {show_size(options.memory)}",
                "raise --memory, or compress the file again with one of xz's own presets",
            ) from None
        if getattr(error, "errno", None):
            raise SourceError(f"cannot read {file.location}: {first_line(error)}", "run this again") from None
        damage = Damage(verified, f"is a {compression} file that is damaged: {first_line(error)}")
        raise (file.failed_checksum(damage) if given > verified else file.damaged(damage.cause)) from None


def _decompressed(raw: BinaryIO, compression: str | None, window_log: int) -> Iterator[bytes | None]:
    if compression == "zstd":
        return _zstd_frames(raw, {zstd.DecompressionParameter.window_log_max: window_log})
    if compression == "xz":
        return _members(raw, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ, 2**window_log + _CHUNK))
    if compression == "bzip2":
        return _members(raw, bz2.BZ2Decompressor)
    if compression == "gzip":  # ISA-L is three times as fast as zlib
        return _members(raw, lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP))
    return iter(partial(raw.read, _CHUNK), b"")


def _zstd_frames(raw: BinaryIO, limits: dict[int, int]) -> Iterator[bytes | None]:
    """A `.warc.zst` may begin with a skippable frame that holds the dictionary of the others, itself maybe packed."""
    start, dictionary = raw.read(8), None
    if start[:4] == _DICTIONARY_FRAME and (size := int.from_bytes(start[4:], "little")) <= _MAX_DICTIONARY_BYTES:
        start += (content := raw.read(size))
        if compression_of(content) == "zstd":
            content = zstd.ZstdDecompressor(options=limits).decompress(content, _MAX_DICTIONARY_BYTES)
        dictionary = zstd.ZstdDict(content) if content.startswith(_DICTIONARY) and len(content) >= 8 else None
    return _members(raw, lambda: zstd.ZstdDecompressor(dictionary, limits), start)


def _members(raw: BinaryIO, new_decompressor: Callable[[], Any], data: bytes = b"") -> Iterator[bytes | None]:
    """Every member's bytes, and None once its checksum has passed. `data` is what has been read of `raw` already.

    `bz2.open` and `lzma.open` would take a damaged later member for the file's end.
    """
    while data or (data := raw.read(_HEAD)):
        if not (data := data.lstrip(b"\0")):  # padding between members
            continue
        # ISA-L misreads a gzip header that reaches it in two chunks, and the extra field alone may fill one read.
        while len(data) < 2 * _HEAD and (more := raw.read(_HEAD)):
            data += more
        decompressor = new_decompressor()
        while not decompressor.eof:
            if not data and decompressor.needs_input and not (data := raw.read(_HEAD)):
                raise EOFError("it ends before its end-of-stream marker")
            yield decompressor.decompress(data, _CHUNK // 4)
            data = b""
        data = decompressor.unused_data
        yield None


codecs.register_error("mixlake.invalid", lambda error: ("\udcff", error.end))  # type: ignore[attr-defined]


def _peek(chunks: Iterator[bytes], size: int = _HEAD) -> tuple[bytes, Iterator[bytes]]:
    """The first chunks joined, and the rest. An error among the first waits until their rows have been read."""
    head = bytearray()
    try:
        for chunk in chunks:
            head += chunk
            if len(head) >= size:
                break
    except SourceError as error:
        if not head:
            raise
        chunks = _raising(error)
    return bytes(head), chunks


def _raising(error: Exception) -> Iterator[bytes]:
    yield b""
    raise error


class ChunkReader(io.RawIOBase):
    """Chunks as a file that can only go forward, for libraries that want one."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._left = memoryview(b"")
        self._given = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + (self._given if whence == io.SEEK_CUR else 0)
        if target < self._given or whence == io.SEEK_END:
            raise io.UnsupportedOperation("a stream cannot go back")
        while self._given < target and self.read(min(_CHUNK, target - self._given)):
            pass
        return self._given

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._left:
            chunk = next(self._chunks, None)
            if chunk is None:
                return 0
            self._left = memoryview(chunk)
        size = min(len(buffer), len(self._left))
        buffer[:size] = self._left[:size]
        self._left = self._left[size:]
        self._given += size
        return size
