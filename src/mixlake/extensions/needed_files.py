"""Find the files that a user's function needs besides its own: its helper modules, and what they read on import.

Another interpreter runs this too, so it needs only Python 3.9.
"""

from __future__ import annotations

import importlib
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share")
_noting = threading.local()
_helper_modules: set[str] = set()  # the names of those that functions have imported into this process


@cache
def _installed_folders() -> tuple[str, ...]:
    own = os.path.dirname(os.path.dirname(__file__))
    packages = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    return tuple(os.path.realpath(each) + "/" for each in (own, *packages, *_SYSTEM_FOLDERS))


def _is_users(path: str, folder: Path | None) -> bool:
    """Hidden folders elsewhere hold libraries' caches and credentials."""
    if f"{path}/".startswith(_installed_folders()) or re.search(
        "/(site-packages|dist-packages|__pycache__)(/|$)", path
    ):
        return False
    return "/." not in path.removeprefix(os.path.realpath(folder) if folder else "")


@cache
def _listen() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (opened := getattr(_noting, "opened", None)) is not None:
            path, _, flags = arguments
            if not isinstance(path, int) and flags & os.O_ACCMODE == os.O_RDONLY:
                opened.add(os.fsdecode(path))

    sys.addaudithook(note)


@contextmanager
def noting_files(folder: Path | None) -> Iterator[list[str]]:
    """Afterwards, the list has each user's file that the block imported or opened for reading.

    Helpers that another function has imported are imported again, so that what they read is seen again.
    """
    _listen()
    while _helper_modules:
        sys.modules.pop(_helper_modules.pop(), None)
    importlib.invalidate_caches()
    sys.dont_write_bytecode = True  # Python's cache misses an edit within a second
    before, files = set(sys.modules), list[str]()
    _noting.opened = opened = set[str]()
    try:
        yield files
    finally:
        _noting.opened = None
    for name in sys.modules.keys() - before:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if isinstance(file, str) and _is_users(os.path.realpath(file), folder):
            opened.add(file)
            _helper_modules.update([name] if file.endswith(".py") and sys.modules[name].__spec__.loader else [])  # type: ignore[union-attr]
    paths = map(os.path.realpath, opened)
    files.extend(path for path in paths if os.path.isfile(path) and _is_users(path, folder))


def imported_by(file: Path, folder: Path | None) -> list[str]:
    """The user's modules that a file's import statements lead to, those inside its functions too."""
    if not _is_users(os.path.realpath(file), folder):
        return []
    finder = ModuleFinder(
        [each for each in sys.path if _is_users(os.path.realpath(each), folder)], excludes=["mixlake"]
    )
    with suppress(ImportError, SyntaxError):  # the function reports that when it gets there
        finder.run_script(str(file))
    found = (getattr(module, "__file__", None) for module in finder.modules.values())
    return [path for path in map(os.path.realpath, filter(None, found)) if _is_users(path, folder)]
