"""What an S3 bucket would call a local file's content, so that a download is known for the object that it came from.

An ETag is the MD5 of an object. For one that was uploaded in parts, it is the MD5 of the parts' MD5s, and their number.
"""

import hashlib
import re

from mixlake.inputs.files import InputFile

_STAMP = re.compile(r"\d+:[0-9a-f]{32}(?:-([1-9]\d*))?")
_MIB = 1 << 20
_USUAL_PARTS = (5, 8, 16, 32, 50, 64, 100, 128)  # in MiB, as the common clients upload them
WHOLE = 0  # in place of a part's size


def part_sizes(stamp: str, size: int) -> set[int]:
    """The sizes of part in which a remote file may have been uploaded. There are none if its stamp is no ETag."""
    if not (match := _STAMP.fullmatch(stamp)):
        return set()
    if not match[1]:
        return {WHOLE}
    count = int(match[1])
    least = -(-size // (count * _MIB)) or 1
    return {each * _MIB for each in (least, *(_USUAL_PARTS if count > 1 else ())) if -(-size // (each * _MIB)) == count}


def stamp_in_bucket(file: InputFile, part_size: int) -> str:
    """`part_size` is a whole number of MiB, or `WHOLE`."""
    parts = []
    with file.open() as stream:
        for number, chunk in enumerate(iter(lambda: stream.read(_MIB), b"")):
            if not number or (part_size and not number * _MIB % part_size):
                parts.append(hashlib.md5(usedforsecurity=False))
            parts[-1].update(chunk)
    file.check_unchanged()
    digests = b"".join(part.digest() for part in parts)
    etag = f"{hashlib.md5(digests, usedforsecurity=False).hexdigest()}-{len(parts)}" if part_size else digests.hex()
    return f"{file.size}:{etag}"
