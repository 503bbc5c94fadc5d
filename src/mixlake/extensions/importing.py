"""Import a user's function and call it. Another interpreter runs this too, so it needs only Python 3.9."""

from __future__ import annotations

import hashlib
import importlib
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

_folders: set[Path | None] = set()  # of the functions that this process has imported


def module_of(spec: str, file: Path | None, file_digest: str, folder: Path | None) -> ModuleType:
    # Its folder comes before those of other functions, whose helpers may have the same names.
    others = [str(each) for each in _folders if each != folder]
    sys.path[:] = dict.fromkeys([*(each for each in sys.path if each not in others), str(folder), *others])
    _folders.add(folder)
    place = spec.rpartition(":")[0]
    if not (file and place.endswith(".py")):
        return importlib.import_module(place)
    # Compiled from the very bytes that the digest covers: Python's cache misses an edit within a second.
    if hashlib.sha256(source := file.read_bytes()).hexdigest() != file_digest:
        raise ImportError(f"{file.name} changed during this run")
    name = f"{file.stem}_{file_digest[:8]}"
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None))
    module.__file__ = str(file)
    exec(compile(source, file, "exec", dont_inherit=True), module.__dict__)
    return module


def called(function: Callable[..., Any], columns: Sequence[list[Any]]) -> dict[str, Any]:
    """Either `values`, or the `type` of a result that is no list, or what the function `did` and its `trace`."""
    handled = sys.exc_info()[1]  # an earlier failure of the caller's, which is no part of this one's story
    try:
        result = function(*columns)
        for convert in ("to_pylist", "tolist"):  # Arrow; numpy, pandas and torch
            result = getattr(result, convert)() if hasattr(result, convert) else result
        is_list = isinstance(result, (list, tuple, Iterator))
        return {"values": list(result)} if is_list else {"type": type(result).__name__}
    except (Exception, SystemExit) as error:
        link: BaseException = error
        while link.__context__ not in (None, handled):
            link = link.__context__
        link.__context__ = None
        exited = f"exited with the status {error.code!r}" if isinstance(error, SystemExit) else None
        return {"did": exited or f"raised {summary(error)}", "trace": users_traceback(error)}


def summary(error: BaseException) -> str:
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    line = text.strip().partition("\n")[0][:300]
    return f"{type(error).__name__}: {line or type(error).__name__}"


def users_traceback(error: BaseException) -> list[str]:
    shown, own = traceback.TracebackException.from_exception(error), Path(__file__).parent
    shown.stack[:] = [
        frame for frame in shown.stack if Path(frame.filename).parent != own and "importlib" not in frame.filename
    ]
    return "".join(shown.format()).splitlines() if shown.stack or isinstance(error, SyntaxError) else []
