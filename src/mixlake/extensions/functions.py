"""A recipe's Python functions. Finding one runs nothing: only `check`, `load` and `call` import it."""

import hashlib
import os
import pickle
import shutil
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mixlake.errors import UsageError, WorkerDied, first_line
from mixlake.extensions.importing import called, module_of, summary, users_traceback
from mixlake.extensions.needed_files import imported_by, noting_files
from mixlake.recipe.attributes import ByFunction
from mixlake.recipe.origin import GivenFunction, Origin, function_file
from mixlake.recipe.portable import needed_pins, portable_path
from mixlake.storage.digests import digest_of, stamp_of
from mixlake.workers.executors import Lane
from mixlake.workers.guests import GUESTS, Guest

# Modules and unpickled functions, once in each process, each with the stamps of the files that importing it needed.
_loaded: dict[tuple[Path | None, str | bytes], tuple[Any, dict[str, str]]] = {}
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
    interpreter: str | None = None  # the Python that runs it, if that is not mixlake's
    workers: int | None = None  # the most processes that may run it at once

    @property
    def digest(self) -> str:
        return digest_of(self.own_digest, self.needed) if self.needed else self.own_digest

    @property
    def lane(self) -> Lane | None:
        """The functions of one file share their workers, and so their model."""
        name = f"{self.interpreter} {self.file or self.spec.rpartition(':')[0]}"
        return Lane(name, self.workers) if self.interpreter or self.workers else None

    def needed_files(self) -> list[str]:
        """The other files that it imports, or opens while it is imported, outside the installed packages."""
        if self.interpreter:
            found = set(self._asked(None)["files"])
        else:
            self.load()
            found = {*_loaded[self._cache_key][1], *(imported_by(self.file, self.folder) if self.file else ())}
        return sorted(found - {str(self.file and self.file.resolve())})

    @property
    def _cache_key(self) -> tuple[Path | None, str | bytes]:
        return self.file, self.pickled or self.file_digest or self.spec

    def check(self) -> None:
        """Import it where it will run."""
        if self.interpreter:
            self._asked(None)
        else:
            self.load()

    def load(self) -> Callable[..., Any]:
        if self.why_not_runnable:
            raise UsageError(*self.why_not_runnable)
        with _lock:
            try:
                function = self._imported()
            except (Exception, SystemExit) as error:
                raise UsageError(f"{self.spec} cannot be imported: {summary(error)}", *users_traceback(error)) from None
        if not callable(function):
            raise UsageError(f"{self.spec} is a {type(function).__name__}, not a function")
        return function

    def _imported(self) -> Any:
        if (key := self._cache_key) not in _loaded or _has_changed(_loaded[key][1]):
            with noting_files(self.folder) as files:
                place = self.spec, self.file, self.file_digest, self.folder
                loaded = pickle.loads(self.pickled) if self.pickled else module_of(*place)
            _loaded[key] = loaded, {path: stamp_of(path) for path in files}
        loaded = _loaded[key][0]
        return loaded if self.pickled else reduce(getattr, self.spec.rpartition(":")[2].split("."), loaded)

    def _asked(self, columns: Sequence[list[Any]] | None) -> dict[str, Any]:
        """The answer of extensions/guest.py, which stays running in `interpreter` for the next call."""
        assert self.interpreter and self.lane
        key, is_new = (self.lane.name, self.file_digest), False
        with _lock:
            if key not in GUESTS or not GUESTS[key].is_alive:
                try:
                    GUESTS[key], is_new = Guest(self.interpreter, str(Path(__file__).with_name("guest.py"))), True
                except OSError as error:
                    raise UsageError(f"cannot run the interpreter {self.interpreter}: {first_line(error)}") from None
            guest = GUESTS[key]
        try:
            if is_new:
                guest.ask()
        except WorkerDied as error:
            raise UsageError(
                f"the interpreter {self.interpreter} ended as it started ({error.cause})",
                "it must be Python 3.9 or later, such as the bin/python of a virtual environment",
            ) from None
        answer = guest.ask(self.spec, self.file and str(self.file), self.file_digest, str(self.folder), columns)
        if lines := answer.get("unusable"):
            raise UsageError(f"{self.spec} {lines[0]}", *lines[1:], f"it ran in the interpreter {self.interpreter}")
        return answer

    def call(self, columns: Sequence[list[Any]], rows: str) -> list[Any]:
        """One value for each row. `rows` says which these are, for a message."""
        count = len(columns[0])
        answer = self._asked(columns) if self.interpreter else called(self.load(), columns)
        if "did" in answer:
            raise FunctionFailed(f"{self.spec} {answer['did']}, on {rows}", *answer["trace"])
        if "type" in answer or len(answer["values"]) != count:
            found = f"a {answer['type']}" if "type" in answer else f"{len(answer['values']):,} values"
            raise FunctionFailed(
                f"{self.spec} was given {count:,} and returned {found}, on {rows}",
                "it must return a list with one value for each row",
            )
        return answer["values"]


def _has_changed(stamps: Mapping[str, str]) -> bool:
    """Whether one of these files has changed. A cluster's worker outlives a build, so it has to ask."""
    return any(not os.path.exists(path) or stamp_of(path) != stamp for path, stamp in stamps.items())


def function_of(entry: ByFunction, origin: Origin) -> UserFunction:
    """An attribute's function, with where it is to run."""
    function = user_function(entry.python, origin, is_elsewhere=bool(entry.interpreter))
    if function.why_not_runnable:
        return function
    if not (name := entry.interpreter):
        return replace(function, workers=entry.workers)
    # Links are not followed: a virtual environment's python is a link, and finds its packages by where that lies.
    wanted = os.path.abspath(origin.folder / os.path.expanduser(name)) if "/" in name else name
    if not (interpreter := shutil.which(wanted)):
        raise UsageError(
            f"{entry.title}: its interpreter {wanted} is not there, or cannot be run",
            'give the path of an environment\'s python, relative to the recipe, as in "../torch-env/bin/python"',
        )
    return replace(function, interpreter=os.path.abspath(interpreter), workers=entry.workers)


def user_function(spec: str, origin: Origin, is_elsewhere: bool = False) -> UserFunction:
    """Find the function that a recipe names, and hash its code without importing it.

    If it `is_elsewhere`, another interpreter runs it, and only that one knows its installed packages.
    """
    return replace(_found(spec, origin, is_elsewhere), needed=tuple(needed_pins(spec, origin.pins)))


def _found(spec: str, origin: Origin, is_elsewhere: bool) -> UserFunction:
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
    file = origin.folder / os.path.expanduser(path) if path else _module_file(spec, origin.folder, is_elsewhere)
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
            f"the function {given} cannot be sent to the workers: {summary(error)}",
            "open its files and connections inside it, or put it in a file and name it as file.py:function",
        ) from None


def _module_file(spec: str, folder: Path, is_elsewhere: bool) -> Path | None:
    """Found without importing its packages. None for one that is built into Python, or installed elsewhere."""
    top, *below = spec.rpartition(":")[0].split(".")
    found = find_spec(top) if top != "__main__" and not is_elsewhere else None
    found = found or PathFinder.find_spec(top, [str(folder)])
    for step in below:
        found = found and PathFinder.find_spec(step, list(found.submodule_search_locations or ()))
    if found is None and is_elsewhere:
        return None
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
        if not specs or error.signal == signal.SIGTERM:
            raise
        named = " or ".join(f"{spec} ({owner})" for owner, spec in specs.items())
        if error.signal == signal.SIGKILL:
            raise WorkerDied(
                f"a worker process was killed while it ran {named}",
                "if each copy of that code needs much memory, lower --workers; finished work is kept",
            ) from None
        raise FunctionFailed(
            f"{named} exited or crashed its worker process ({error.cause})",
            "make it return or raise instead; finished work is kept",
        ) from None
