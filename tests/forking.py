"""The tests' fork server. It has imported mixlake, so a real command that can be killed starts in milliseconds.

Each line of standard input is a job. The lines of output are its process id and then each of its wait statuses.
"""

import json
import os
import re
import resource
import sys
import threading
from importlib import import_module
from pathlib import Path

from mixlake.workers.startup import import_arrow_alone, tune_process

tune_process()
import_arrow_alone()

from mixlake.catalog.transaction import Transaction  # noqa: E402
from mixlake.cli.main import COMMANDS, run  # noqa: E402
from mixlake.stage import batch, scheduler  # noqa: E402
from mixlake.workers import database, executors, resources  # noqa: E402

for name in (*COMMANDS.values(), "results", "fates"):
    import_module(f"mixlake.cli.{name}")
for name in ("lake", "pipeline.jobs", "inspect.why", "verification.export"):
    import_module(f"mixlake.{name}")
import_module("numpy.ma")
with database.connect(resources.Resources(1, 10**9)):  # which leaves one open for each command
    pass
os.fsync = lambda _: None  # as in conftest.py
assert "huggingface_hub" not in sys.modules, "it reads the environment once, when it is imported"


def child(arguments, cwd, environment, outputs, fault):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    if fault:
        doom(**fault)
    sys.argv = ["mixlake", *arguments]
    run()


def doom(signal, at="", count=0, before=False, processes=False, file_limit=None):
    """Make this process signal itself at rename number `count` of those to a path that matches `at`."""
    os.setsid()
    # A small corpus is to behave like a large one: many stage files, each committed.
    scheduler._LARGEST_TASK = scheduler._TAIL_TASK = batch._FULL_BATCH_BYTES = 1
    scheduler._POLL_SECONDS = 0.01
    Transaction.is_checkpoint_due = lambda _: True
    if processes:
        executors.WORTH_PROCESSES = 1
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    replace, lock, seen = os.replace, threading.Lock(), 0
    committed = threading.Event()

    def doomed(draft, path):
        nonlocal seen
        if Path(path).name == "report":  # a long task stands still until the stage file that it reports is committed
            committed.clear()
            replace(draft, path)
            committed.wait(1)
            return
        if Path(draft).is_dir():  # a task's mailbox is closed
            replace(draft, path)
            return
        with lock:
            matches = bool(re.search(at, str(path)))
            seen += matches
            if matches and seen == count and before:
                os.kill(os.getpid(), signal)
            replace(draft, path)
            if matches and seen == count and not before:
                os.kill(os.getpid(), signal)
            if Path(path).name == "lake.json":
                committed.set()

    os.replace = os.rename = doomed


if __name__ == "__main__":
    for line in sys.stdin:
        pid = os.fork()
        if not pid:
            child(**json.loads(line))
        print(pid, flush=True)
        while True:
            status = os.waitpid(pid, os.WUNTRACED)[1]
            print(status, flush=True)
            if not os.WIFSTOPPED(status):
                break
