"""Read a TOML file that a person has written, and explain the usual mistakes in one."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

from mixlake.errors import UsageError, first_line


def read_toml(path: Path, what: str) -> dict[str, Any]:
    """The parsed file. `what` is "recipe" or "spec", for the errors."""
    try:
        data = path.read_bytes()
    except IsADirectoryError:
        drafted = f"; `mixlake init {path}` writes one for the files in it" if what == "recipe" else ""
        raise UsageError(f"{path} is a folder, not a {what}", f"name a TOML file{drafted}") from None
    except OSError as error:
        raise UsageError(f"cannot read the {what} {path}: {first_line(error)}", "check the path") from None
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        source = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"the {what} {path} is not in the UTF-8 encoding", "save it as UTF-8") from None
    source = re.sub(r"\r\n?", "\n", source)
    try:
        return tomllib.loads(source)
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)|at end of document", str(error))
        shown = source.split("\n")[int(line[1] or 0) - 1][:200] if line else ""
        raise UsageError(f"the {what} {path} is not valid TOML: {error}", shown, _way_out(str(error), shown)) from None


def _way_out(error: str, line: str) -> str:
    """Advice for the parser's `error` in this `line`."""
    if unseen := next((char for char in line if not char.isprintable() and char != "\t"), None):
        return f"that line holds the invisible character U+{ord(unseen):04X}: type it again"
    if error.startswith("Cannot overwrite"):
        return "that key is set twice in one table: remove one, or see that the [[header]] above it is no comment"
    if error.startswith("Cannot declare"):
        return "a [table] may stand once; one of several entries is headed with double brackets, as in [[source]]"
    if re.search(r"=\s*[\d.]+\s*%", line):
        return "write a share as a plain number: 0.3, not 30%"
    if re.search(r"=\s*\d+,\d", line):
        return "a number has no commas: write 57_632 or 0.5"
    if re.search(r"=\s*(True|False|TRUE|FALSE)\b", line):
        return "write true and false in lower case"
    return "text goes in straight quotes (\"340M\"), and a path with backslashes in single ones ('a\\b')"
