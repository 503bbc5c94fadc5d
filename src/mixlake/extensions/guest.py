"""The script that an attribute's `interpreter` runs. It has no mixlake there, and imports only its two neighbours."""

from __future__ import annotations

import json
import os
import pickle
import queue
import sys
import threading
from decimal import Decimal
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist") or isinstance(value, Decimal):
        return value.tolist() if hasattr(value, "tolist") else float(value)
    raise TypeError(f"one is a {type(value).__name__}")


def _listen(descriptor: int, requests: queue.SimpleQueue[Any]) -> None:
    """The pipe closes when mixlake's process ends, however it does, and this process then ends too."""
    try:
        with open(descriptor, "rb") as pipe:
            while True:
                requests.put(pickle.load(pipe))
    finally:
        os._exit(0)


def serve() -> None:
    own = os.path.dirname(os.path.realpath(__file__))
    sys.path.insert(0, own)
    importing, needed_files = import_module("importing"), import_module("needed_files")
    # The user's code must find its own `tokenizers` and `models`, not the files beside this one.
    sys.path[:] = [each for each in sys.path if os.path.realpath(each) != own]
    del sys.modules["importing"], sys.modules["needed_files"]
    theirs, ours = map(int, sys.argv[1:])
    del sys.argv[1:]
    for descriptor in (theirs, ours):
        os.set_inheritable(descriptor, False)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(theirs, requests), daemon=True).start()
    module, files = None, []

    def answer(spec: str, path: str | None, digest: str, place: str, columns: list[list[Any]] | None) -> dict[str, Any]:
        """Without `columns`, it only imports the function."""
        nonlocal module, files
        file, folder = Path(path) if path else None, Path(place)
        try:
            if module is None:
                with needed_files.noting_files(folder) as files:
                    module = importing.module_of(spec, file, digest, folder)
                files += needed_files.imported_by(file, folder) if file else []
            function: Any = reduce(getattr, spec.rpartition(":")[2].split("."), module)
        except (Exception, SystemExit) as error:
            return {"unusable": [f"cannot be imported: {importing.summary(error)}", *importing.users_traceback(error)]}
        if not callable(function):
            return {"unusable": [f"is a {type(function).__name__}, not a function"]}
        return {"files": files} if columns is None else importing.called(function, columns)

    with open(ours, "w", encoding="ascii") as answers:
        while True:
            request = requests.get()
            result = answer(*request) if request else {}  # an empty request asks whether this script runs at all
            try:
                line = json.dumps(result, default=_plain)
            except (TypeError, ValueError, RecursionError) as error:
                line = json.dumps({"did": f"gave values that cannot be stored ({error})", "trace": []})
            sys.stdout.flush()
            print(line, file=answers, flush=True)


if __name__ == "__main__":
    serve()
