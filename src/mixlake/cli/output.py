"""`--out FILE`, for the commands whose result is one file."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path

from mixlake.storage.files import atomic


@contextmanager
def redirected(out: Path) -> Iterator[None]:
    """Send standard output to `out`. A file is replaced only on success; a pipe or a device is written as it is."""
    target = nullcontext(out) if out.exists() and not out.is_file() else atomic(out.resolve())
    with target as path, open(path, "w", encoding="utf-8", newline="") as file, redirect_stdout(file):
        yield
