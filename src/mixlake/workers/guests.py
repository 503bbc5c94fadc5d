"""A script that runs in another Python interpreter, and answers this process's requests until that ends."""

import json
import os
import pickle
import subprocess
import threading
from contextlib import suppress
from typing import Any

from mixlake.workers.child import death

GUESTS: dict[tuple[str, str], "Guest"] = {}  # those of this process, by their lane's name and their code's digest


class Guest:
    """The script gets the descriptors of two pipes, for pickled requests and for answers as lines of JSON."""

    def __init__(self, interpreter: str, script: str) -> None:
        (their_requests, requests), (answers, their_answers) = os.pipe(), os.pipe()
        self._requests, self._answers, self._lock = open(requests, "wb"), open(answers, "rb"), threading.Lock()  # noqa: SIM115
        theirs = their_requests, their_answers
        try:
            command = [interpreter, script, *map(str, theirs)]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=theirs)
        finally:
            for each in theirs:
                os.close(each)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, *request: Any) -> Any:
        """Raises WorkerDied if it ends first."""
        with self._lock:
            try:
                pickle.dump(request, self._requests, 4)
                self._requests.flush()
                return json.loads(self._answers.readline())
            except (OSError, ValueError):
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(5)
                raise death(self.close()) from None

    def close(self) -> int:
        self._process.kill()
        with suppress(OSError), self._answers:
            self._requests.close()
        return self._process.wait()


def end_guests(lane: str) -> None:
    for key in [key for key in GUESTS if key[0] == lane]:
        GUESTS.pop(key).close()
