"""Runs each mixlake command in a process that is forked from this one, which spares it half a second of imports.

Each line of standard input is a job, and each line of output its exit code.
"""

import json
import os
import sys

from mixlake.workers.startup import import_arrow_alone, tune_process

tune_process()
import_arrow_alone()

from mixlake.cli.main import run  # noqa: E402

assert "huggingface_hub" not in sys.modules, "it reads the environment once, when it is imported"


def child(arguments, cwd, environment, outputs):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["mixlake", *arguments]
    run()


if __name__ == "__main__":
    for line in sys.stdin:
        if not (pid := os.fork()):
            child(**json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
