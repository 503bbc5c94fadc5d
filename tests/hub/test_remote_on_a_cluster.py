"""A private crawl on the Hub is extracted, edited and scored on Dask, while workers and the scheduler die."""

import gzip
import os
from contextlib import ExitStack

import pytest
from clusters import Dask
from input_files import response
from making import LENIENT, contents, documents, rows, write_recipe, write_tokenizer
from standin import TOKEN

from mixlake import Lake, MachineError

pytest.importorskip("distributed")
pytestmark = pytest.mark.slow

# Each function kills the process that a file of its name names, once. Process 0 stands for the worker itself.
FUNCTIONS = """
import os, pathlib, time

def kill_once(name):
    order = pathlib.Path(__file__).with_name(name)
    if order.exists():
        pid = int(order.read_text())
        order.unlink()
        os.kill(pid or os.getpid(), 9)
        time.sleep(1)

def shout(texts):
    kill_once("in-staging")
    return [text.replace("river", "RIVER") for text in texts]

def length(texts):
    kill_once("in-scoring")
    return [len(text) for text in texts]
"""


def test_the_same_bytes_when_a_worker_or_the_scheduler_dies_in_mid_task(hub, tmp_path, tmp_path_factory):
    hub.create("me/crawl", gated=True, granted=True, private=True)
    pages = [[f"<html><body><p>{row['text']}</p></body></html>" for row in documents(30, seed)] for seed in range(3)]
    files = {
        f"{number}.warc.gz": gzip.compress(
            b"".join(response(page, url=f"http://a.example/{hash(page)}") for page in own)
        )
        for number, own in enumerate(pages)
    }
    hub.commit("me/crawl", files)
    (tmp_path / "functions.py").write_text(FUNCTIONS)
    recipe = write_recipe(
        tmp_path,
        {"crawl": {"path": "hf://datasets/me/crawl/*.warc.gz"}},
        tokenizer=write_tokenizer(tmp_path).name,
        clean=LENIENT | {"edit": ["functions.py:shout"]},
        attribute=[{"name": "size", "python": "functions.py:length", "columns": ["text"]}],
        filter=[{"name": "long", "keep": "size > 200"}],
    )
    said = []

    def build(name, scheduler=None):
        lake = Lake(tmp_path / name, workers=1, scheduler=scheduler, progress=said.append)
        lake.build(recipe, out=tmp_path / f"{name}-out")
        return contents(tmp_path / f"{name}-out"), rows(lake, "FROM documents ORDER BY ordinal")

    # The cluster knows neither the Hub's address nor the token, and can reach only loopback.
    environment = {name: value for name, value in os.environ.items() if name not in ("HF_TOKEN", "HF_ENDPOINT")}
    environment["HF_ENDPOINT"] = "http://127.0.0.1:1"
    folder = tmp_path_factory.mktemp("dask")
    with ExitStack() as stack:
        dask = Dask(folder, stack, environment)
        workers = [dask.worker() for _ in range(3)]
        for name in ("in-staging", "in-scoring"):
            (tmp_path / name).write_text("0")
        on_the_cluster = build("cluster", dask.address)
        assert sum(worker.poll() is not None for worker in workers) == 2
        (tmp_path / "in-staging").write_text(str(dask.scheduler.pid))
        with pytest.raises(MachineError, match=r"connection to the Dask scheduler .* is lost"):
            build("resumed", dask.address)
    assert build("resumed") == on_the_cluster
    assert rows(Lake(tmp_path / "cluster"), "SELECT count(*), bool_or(text LIKE '%RIVER%') FROM documents") == [
        (90, True)
    ]
    stored = [path.read_bytes() for path in (*tmp_path.rglob("*"), folder / "dask.log") if path.is_file()]
    assert not [data for data in stored if TOKEN.encode() in data] and TOKEN not in str(said)
