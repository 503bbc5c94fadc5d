"""Builds on a real Dask cluster."""

import shutil
import subprocess
from contextlib import ExitStack

import pytest
from clusters import Dask, wait_for
from making import contents, documents, write_jsonl, write_recipe
from running import COMMAND, mixlake

pytestmark = pytest.mark.slow

pytest.importorskip("distributed")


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
