"""A real Dask scheduler and workers, as processes of their own on loopback."""

import json
import subprocess
import sys
import time

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Dask:
    def __init__(self, folder, stack, environment=None):
        self.folder, self._stack, self._environment = folder, stack, environment
        self.scheduler = self._start(
            [sys.executable, "-m", "dask", "scheduler", "--port", "0", *LOOPBACK, "--scheduler-file", "dask.json"]
        )
        wait_for(lambda: (folder / "dask.json").exists() and (folder / "dask.json").read_text().endswith("}"))
        self.address = json.loads((folder / "dask.json").read_text())["address"]

    def _start(self, command):
        with open(self.folder / "dask.log", "ab") as log:
            process = subprocess.Popen(command, cwd=self.folder, env=self._environment, stderr=log)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def worker(self, *prefix):
        return self._start(
            [*prefix, sys.executable, "-m", "dask", "worker", self.address, *LOOPBACK, "--nthreads", "1", "--no-nanny"]
        )
