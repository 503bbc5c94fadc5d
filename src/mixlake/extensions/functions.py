"""A recipe's Python functions. Finding one runs nothing: only `load` and `call` import it."""

import hashlib
import importlib
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from mixlake.errors import UsageError, WorkerDied, first_line
from mixlake.extensions.needed_files import has_changed, imported_by, noting_files
from mixlake.recipe.origin import GivenFunction, Origin, function_file
from mixlake.recipe.portable import needed_by, portable_path
from mixlake.storage.digests import digest_of

# Modules and unpickled functions, once in each process, each with the stamps of the files that importing it needed.
_loaded: dict[tuple[Path | None, str | bytes], tuple[Any, dict[str, str]]] = {}
_folders: set[Path | None] = set()  # of the functions that this process has imported
_lock = threading.Lock()


class FunctionFailed(UsageError):
    """A user's function raised, exited or returned what it must not."""


@dataclass(frozen=True)
class UserFunction:
    """A reference to a user's function, with the digest of its code. It can be pickled and sent to a worker."""

    spec: str
    own_digest: str  # of its file's or module's name, its own, and the file's bytes
    file: Path | None = None
    file_digest: str = ""
    folder: Path | None = None  # where its imports are also looked for
    pickled: bytes | None = None
    why_not_runnable: tuple[str, ...] = ()
    needed: tuple[str, ...] = ()  # the digests of the other files that it needs

    @property
    def digest(self) -> str:
        return digest_of(self.own_digest, self.needed) if self.needed else self.own_digest

    def needed_files(self) -> list[str]:
        """The other files that it imports, or opens while it is imported, outside the installed packages."""
        self.load()
        found = {*_loaded[self._cache_key][1], *(imported_by(self.file, self.folder) if self.file else ())}
        return sorted(found - {str(self.file and self.file.resolve())})

    @property
    def _cache_key(self) -> tuple[Path | None, str | bytes]:
        return self.file, self.pickled or self.file_digest or self.spec

    def load(self) -> Callable[..., Any]:
        if self.why_not_runnable:
            raise UsageError(*self.why_not_runnable)
        with _lock:
            try:
                function = self._imported()
            except (Exception, SystemExit) as error:
                raise UsageError(f"{self.spec} cannot be imported: {_summary(error)}", *_traceback(error)) from None
        if not callable(function):
            raise UsageError(f"{self.spec} is a {type(function).__name__}, not a function")
        return function

    def _imported(self) -> Any:
        if (key := self._cache_key) not in _loaded or has_changed(_loaded[key][1]):
            with noting_files(self.folder) as files:
                loaded = pickle.loads(self.pickled) if self.pickled else self._module()
            _loaded[key] = loaded, files
        loaded = _loaded[key][0]
        return loaded if self.pickled else reduce(getattr, self.spec.rpartition(":")[2].split("."), loaded)

    def _module(self) -> ModuleType:
        # Its folder comes before those of other functions, whose helpers may have the same names.
        others = [str(each) for each in _folders if each != self.folder]
        sys.path[:] = dict.fromkeys([*(each for each in sys.path if each not in others), str(self.folder), *others])
        _folders.add(self.folder)
        if not (self.file and function_file(self.spec)):
            return importlib.import_module(self.spec.rpartition(":")[0])
        # Compiled from the very bytes that the digest covers: Python's cache misses an edit within a second.
        if hashlib.sha256(source := self.file.read_bytes()).hexdigest() != self.file_digest:
            raise ImportError(f"{self.file.name} changed during this run")
        name = f"{self.file.stem}_{self.file_digest[:8]}"
        module = sys.modules[name] = module_from_spec(ModuleSpec(name, None))
        module.__file__ = str(self.file)
        exec(compile(source, self.file, "exec"), module.__dict__)
        return module

    def call(self, columns: Sequence[list[Any]], rows: str) -> list[Any]:
        """One value for each row. `rows` says which these are, for a message."""
        function, count = self.load(), len(columns[0])
        try:
            result = function(*columns)
            for convert in ("to_pylist", "tolist"):  # Arrow; numpy, pandas and torch
                result = getattr(result, convert)() if hasattr(result, convert) else result
            values = list(result) if isinstance(result, list | tuple | Iterator) else None
        except (Exception, SystemExit) as error:
            what = f"exited with the status {error.code!r}" if isinstance(error, SystemExit) else None
            raise FunctionFailed(
                f"{self.spec} {what or f'raised {_summary(error)}'}, on {rows}", *_traceback(error)
            ) from None
        if values is None or len(values) != count:
            found = f"a {type(result).__name__}" if values is None else f"{len(values):,} values"
            raise FunctionFailed(
                f"{self.spec} was given {count:,} and returned {found}, on {rows}",
                "it must return a list with one value for each row",
            )
        return values


def _summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {first_line(error)}"


def _traceback(error: BaseException) -> list[str]:
    """The user's part of it."""
    shown = traceback.TracebackException.from_exception(error)
    shown.stack[:] = [
        frame for frame in shown.stack if frame.filename != __file__ and "importlib" not in frame.filename
    ]
    return "".join(shown.format()).splitlines() if shown.stack or isinstance(error, SyntaxError) else []


def user_function(spec: str, origin: Origin) -> UserFunction:
    """Find the function that a recipe names, and hash its code without importing it."""
    needed = (digest for name, digest in origin.pins.items() if name.startswith(needed_by(spec)))
    return replace(_found(spec, origin), needed=tuple(sorted(needed)))


def _found(spec: str, origin: Origin) -> UserFunction:
    if isinstance(spec, GivenFunction):
        return UserFunction(str(spec), digest_of(str(spec)), pickled=_pickled(spec))
    if spec.startswith("<"):
        why_not_runnable = (
            f"the function {spec} was given from Python, so only that program can run it",
            "build from there",
        )
        return UserFunction(spec, digest_of(spec), why_not_runnable=why_not_runnable)
    if origin.is_pulled:
        why_not_runnable = (
            f"{spec} would have to run, and mixlake runs no code from a recipe that came by pull",
            "read the code, put it and the recipe on this machine, and name that recipe",
        )
        return UserFunction(spec, origin.pins.get(portable_path(spec), ""), why_not_runnable=why_not_runnable)
    path = function_file(spec)
    file = origin.folder / os.path.expanduser(path) if path else _module_file(spec, origin.folder)
    try:
        content = hashlib.sha256(file.read_bytes()).hexdigest() if file else ""
    except OSError as error:
        raise UsageError(
            f"{spec} cannot be imported: cannot read {file}: {first_line(error)}", "its path is relative to the recipe"
        ) from None
    folder = file.parent if file and path else origin.folder
    return UserFunction(spec, digest_of(_identity(spec), content), file, content, folder)


def _identity(spec: str) -> str:
    """Two files with the same bytes may load different neighbours, so a function is also known by where it lies.

    The steps up that `extends` puts before a path are left out, and so are the folders of this machine.
    """
    steps = [step for step in Path(os.path.normpath(spec)).parts if step != ".."]
    return "/".join(steps[-2:] if spec.startswith(("/", "~")) else steps)


def _pickled(given: GivenFunction) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(given.function)
    except Exception as error:
        raise UsageError(
            f"the function {given} cannot be sent to the workers: {_summary(error)}",
            "open its files and connections inside it, or put it in a file and name it as file.py:function",
        ) from None


def _module_file(spec: str, folder: Path) -> Path | None:
    """Found without importing its packages. None for one that is built into Python."""
    top, *below = spec.rpartition(":")[0].split(".")
    found = find_spec(top) if top != "__main__" else None
    found = found or PathFinder.find_spec(top, [str(folder)])
    for step in below:
        found = found and PathFinder.find_spec(step, list(found.submodule_search_locations or ()))
    if found is None:
        raise UsageError(
            f"{spec} cannot be imported: there is no such module", 'install it, or name its file as "file.py:function"'
        )
    return Path(found.origin) if found.has_location and found.origin else None


@contextmanager
def blaming_functions(specs: Mapping[str, str]) -> Iterator[None]:
    """If a worker dies in the block, blame these functions. `specs` maps each owner's label to its function."""
    try:
        yield
    except WorkerDied as error:
        if not specs:
            raise
        named = " or ".join(f"{spec} ({owner})" for owner, spec in specs.items())
        if error.signal == signal.SIGTERM:
            raise
        if error.signal == signal.SIGKILL:
            raise WorkerDied(
                f"a worker process was killed while it ran {named}",
                "if each copy of that code needs much memory, lower --workers; finished work is kept",
            ) from None
        raise FunctionFailed(
            f"{named} exited or crashed its worker process ({error.cause})",
            "make it return or raise instead; finished work is kept",
        ) from None
