"""A real Dask scheduler and workers, as processes of their own on loopback."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from making import contents, documents, write_jsonl, write_recipe
from running import COMMAND, mixlake

pytest.importorskip("distributed")
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Dask:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self._start(
            [sys.executable, "-m", "dask", "scheduler", "--port", "0", *LOOPBACK, "--scheduler-file", "dask.json"]
        )
        wait_for(lambda: (folder / "dask.json").exists() and (folder / "dask.json").read_text().endswith("}"))
        self.address = json.loads((folder / "dask.json").read_text())["address"]

    def _start(self, command):
        process = self._stack.enter_context(subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL))
        self._stack.callback(process.kill)
        return process

    def worker(self, *prefix):
        return self._start(
            [*prefix, sys.executable, "-m", "dask", "worker", self.address, *LOOPBACK, "--nthreads", "1", "--no-nanny"]
        )


@pytest.fixture
def dask(tmp_path_factory):
    with ExitStack() as stack:
        yield Dask(tmp_path_factory.mktemp("dask"), stack)


def test_the_same_bytes_while_workers_come_and_go(tmp_path, dask):
    found = documents(5000, words=(300, 900))
    write_jsonl(tmp_path / "quiz.jsonl", [{"q": row["text"][:150]} for row in found[::500]])
    sources = {"a": {"rows": found}, "b": {"rows": [{"text": row["text"] + " more"} for row in found[:200]]}}
    tables = {"benchmark": [{"name": "quiz", "path": "quiz.jsonl", "columns": ["q"]}], "dedup": {"near": 0.8}}
    write_recipe(tmp_path, sources, mix={"shard_tokens": "500k"}, **tables)
    first = dask.worker()
    mixlake("build", "recipe.toml", "--lake", "local", "--out", "expected", cwd=tmp_path)
    command = [*COMMAND, "build", "recipe.toml", "--scheduler", dask.address, "--out", "out"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as run:
        wait_for(lambda: run.poll() is not None or any(tmp_path.glob("lake/parts/a/part-*")))
        first.kill()
        assert not (tmp_path / "out").exists()
        dask.worker()
        assert run.wait(180) == 0, run.stderr.read()
    assert contents(tmp_path / "out") == contents(tmp_path / "expected")
    assert "near_dup" in (tmp_path / "out/manifest.json").read_text()

    from distributed import Client

    with Client(dask.address) as client:
        prefixes = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert {"stage_task", "run_task", "measure", "gather", "write"} <= set(prefixes)


def test_a_worker_that_cannot_see_the_lake(tmp_path, dask):
    hiding = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs none "$0" && exec "$@"',
        str(tmp_path),
    ]
    if not shutil.which("unshare") or subprocess.run([*hiding, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    dask.worker(*hiding)
    write_recipe(tmp_path, {"a": {"rows": documents(5)}})
    error = mixlake("build", "recipe.toml", "--scheduler", dask.address, cwd=tmp_path, code=1).stderr
    assert "cannot see" in error and "same path" in error
