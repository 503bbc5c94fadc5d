"""Runs mixlake commands in forked processes that signal themselves at a chosen rename.

Each line of standard input is a job; each line of output is a process id or a wait status. Forking
from a process that has imported everything makes a real, killable run cost a fraction of a second.
"""

import json
import os
import re
import resource
import sys
import threading
from pathlib import Path

from mixlake.workers.startup import import_arrow_alone, tune_process

tune_process()
import_arrow_alone()

from mixlake.catalog.transaction import Transaction  # noqa: E402
from mixlake.cli.main import run  # noqa: E402
from mixlake.stage import batch, scheduler  # noqa: E402
from mixlake.workers import executors  # noqa: E402


def child(arguments, log, at, count, before, signal, processes, file_limit):
    os.setsid()
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(output, 1)
    os.dup2(output, 2)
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
    sys.argv = ["mixlake", *arguments]
    run()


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
