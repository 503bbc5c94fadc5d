"""Tell from a file's first bytes what it is, whatever its name says."""

import codecs
import re

from mixlake.inputs.files import InputFile, IsArchive
from mixlake.inputs.find.naming import format_of

_COMPRESSIONS = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
}
_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
ZIP = re.compile(rb"PK(\x03\x04|\x05\x06)")
TAR = re.compile(rb"(?s).{257}ustar(\x0000|  \x00)")
_LEAVE_OUT = "leave it out of path"
_BINARY = {
    "a GIF image": (rb"GIF8[79]a(?![ -~\s]{7})", _LEAVE_OUT),
    "a PNG image": (rb"\x89PNG\r\n", _LEAVE_OUT),
    "a JPEG image": (rb"\xff\xd8\xff[\xc0-\xfe]", _LEAVE_OUT),
    "a PDF document": (rb"%PDF-\d\.\d[\s%]", "extract its text first, or leave it out of path"),
    "a spreadsheet or another office document": (rb"\xd0\xcf\x11\xe0", "save it as CSV or as text"),
    "a 7z or RAR archive": (rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07", "unpack it, or pack it as ZIP or TAR"),
}
# What a file may be by mistake: its pattern, the way out, and the formats under which it is no mistake.
_IMPOSTORS: dict[str, tuple[bytes, str, tuple[str, ...]]] = {
    "a Git LFS pointer, not the data": (rb"version https://git-lfs", "`git lfs pull` fetches the data", ()),
    "a web page": (
        rb"(?i)\s*(<!--.*?-->\s*)?<(!doctype html|html|head|\?xml)\b",
        'if a download failed, fetch the file again; to read HTML, set format = "html"',
        ("text", "html"),
    ),
    "a Parquet file": (rb"PAR1\x15", 'set format = "parquet"', ("parquet",)),
    "an Arrow file": (rb"ARROW1\x00\x00", 'set format = "arrow"', ("arrow",)),
    "a WARC file": (rb"WARC/\d\.\d+\r?\n", 'set format = "warc"', ("warc", "text")),
    **{what: (pattern, way_out, ()) for what, (pattern, way_out) in _BINARY.items()},
}


def compression_of(head: bytes) -> str | None:
    return next((name for name, mark in _COMPRESSIONS.items() if mark.match(head)), None)


def marked_encoding(head: bytes) -> tuple[bytes, str | None]:
    """The byte-order mark that `head` starts with, if any, and the encoding that it stands for."""
    return next(((mark, name) for mark, name in _MARKS.items() if head.startswith(mark)), (b"", None))


def is_archive(head: bytes) -> bool:
    return bool(ZIP.match(head) or TAR.match(head))


def looks_like_utf16(head: bytes) -> bool:
    """Whether every other byte is zero far more often than the rest, as in UTF-16 with mostly Latin letters."""
    fewer, more = sorted(head[start:2048:2].count(0) for start in (0, 1))
    return more > 10 * fewer and 8 * more > min(len(head), 2048)


def has_binary_signature(head: bytes) -> bool:
    return any(re.match(pattern, head) for pattern, _ in _BINARY.values())


def is_binary(head: bytes) -> bool:
    """Whether these bytes are text in no encoding: they are of a known kind, or have zeros and are not UTF-8."""
    if has_binary_signature(head):
        return True
    if marked_encoding(head)[1] or looks_like_utf16(head) or b"\0" not in (head := head[:8192]):
        return False
    return "\ufffd" in head.decode(errors="replace")[:-1] or b"\0\0\0" in head.rstrip(b"\0")


def is_all_text(format: str | None, encoding: str | None) -> bool:
    """Whether every file is taken for text, so that binary ones must be looked for. Wide text would look like one."""
    return format == "text" and not codecs.lookup(encoding or "utf-8").name.startswith(("utf-16", "utf-32"))


def is_stray_binary(name: str, head: bytes) -> bool:
    """Such as an image among code. One that is named like a text or an archive is read, or else reported."""
    return format_of(name) not in ("text", "archive") and not compression_of(head) and is_binary(head)


def refuse_wrong_format(file: InputFile, head: bytes) -> None:
    """Name what a file really is, when that is a well-known mistake."""
    if is_archive(head):
        if file.format != "archive":
            raise file.damaged("is a ZIP or TAR archive", "unpack it", IsArchive)
        return
    for what, (pattern, way_out, expected_as) in _IMPOSTORS.items():
        if file.format not in expected_as and re.match(pattern, head):
            raise file.damaged(f"is {what}", way_out)
