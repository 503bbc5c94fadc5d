"""A classifier, and a function in its own interpreter, give on Dask what they give on one machine."""

import sys
from contextlib import ExitStack

import psutil
import pytest
from clusters import Dask, wait_for
from making import documents, write_jsonl, write_recipe

from mixlake import Lake

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed")

SCORER = """
import os
with open(__file__ + ".log", "a") as log:
    print(os.getpid(), file=log)

def length(texts):
    return [len(text) for text in texts]
"""


def test_the_same_scores_from_one_copy(tmp_path):
    write_jsonl(tmp_path / "examples.jsonl", [{"text": f"{row['text']} Sailor river"} for row in documents(40, 8)])
    (tmp_path / "scorers.py").write_text(SCORER)
    attributes = [
        {"name": "good", "use": "classifier", "path": "examples.jsonl"},
        {"name": "size", "python": "scorers.py:length", "interpreter": sys.executable, "workers": 1},
    ]
    sources = {name: {"rows": documents(40, seed)} for seed, name in enumerate("abcd")}
    recipe = write_recipe(tmp_path, sources, attribute=attributes)
    with ExitStack() as stack:
        dask = Dask(tmp_path, stack)
        dask.worker(), dask.worker()
        stack.enter_context(distributed.Client(dask.address, set_as_default=False)).wait_for_workers(2)
        remote = Lake(tmp_path / "remote", scheduler=dask.address)
        remote.stage(recipe)
        [pid] = map(int, (tmp_path / "scorers.py.log").read_text().split())
        wait_for(lambda: not psutil.pid_exists(pid))
    local = Lake(tmp_path / "local", workers=1)
    local.stage(recipe)
    assert remote.sql("FROM documents ORDER BY source, ordinal") == local.sql("FROM documents ORDER BY source, ordinal")
