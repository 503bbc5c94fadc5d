"""An HTTP response as a crawler stored it: its status, its type, and its body as a browser would receive it."""

import io
import re
from dataclasses import dataclass

from mixlake.inputs.formats.warc_records import MAX_HEADER_BYTES
from mixlake.inputs.formats.web_pages import MAX_PAGE_BYTES
from mixlake.inputs.rows import BadRow

_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")  # every compressed body has one, and text has none
_LAST_CHUNK = re.compile(rb"\r\n0\r\n(?:[\w-]+:.*\n)*+\s*\Z")  # with its trailer, which warcio would take for text


@dataclass(frozen=True)
class Response:
    status: int | None
    fields: list[tuple[str, str]]
    stored_body: bytes

    @classmethod
    def of(cls, content: bytes) -> "Response":
        """The final response in a record's content, past any interim ones such as `100 Continue`."""
        from warcio.limitreader import LimitReader
        from warcio.statusandheaders import StatusAndHeadersParser

        source, parser = io.BytesIO(content), StatusAndHeadersParser([], verify=False)
        heads = LimitReader(source, MAX_HEADER_BYTES)
        while line := heads.readline():
            head = parser.parse(heads, line)
            code = re.match(r"[0-9]{3}\b", head.statusline)
            if not (code and code[0].startswith("1")):
                return cls(int(code[0]) if code else None, head.headers, source.read())
        return cls(None, [], b"")

    def field(self, name: str) -> str:
        """The values of the header with this name in lower case, joined by commas if it is repeated."""
        return ", ".join(value for each, value in self.fields if each.lower() == name)

    def body(self) -> bytes | BadRow:
        """Unchunked and unpacked, up to a byte past the largest page.

        Many crawlers store a body decoded under the headers that call it chunked or compressed.
        """
        from urllib3 import HTTPResponse
        from urllib3.exceptions import DecodeError
        from warcio.bufferedreaders import ChunkedDataReader

        body = self.stored_body
        if "chunked" in self.field("transfer-encoding").lower():
            body = ChunkedDataReader(io.BytesIO(_LAST_CHUNK.sub(b"\r\n0\r\n\r\n", body))).read()
        named = re.findall(r"[\w-]+", f"{self.field('content-encoding')}, {self.field('transfer-encoding')}".lower())
        codings = ", ".join(each for each in named if each in HTTPResponse.CONTENT_DECODERS)
        if not codings or not _CONTROL_BYTE.search(body, 0, 512):
            return body
        # warcio could unpack it too, but it has no zstd, no limit on the size, and no error for a failed checksum.
        try:
            response = HTTPResponse(io.BytesIO(body), {"content-encoding": codings}, preload_content=False)
            return response.read(MAX_PAGE_BYTES + 1, decode_content=True)
        except DecodeError:
            return BadRow("unreadable", f"the body cannot be unpacked as {codings:.100}")
