"""Attributes on a real Dask cluster are those of one machine."""

from contextlib import ExitStack

import pytest
from clusters import Dask
from making import LENIENT, documents, write_jsonl, write_tokenizer

from mixlake import Lake, Recipe

pytestmark = pytest.mark.slow

pytest.importorskip("distributed")


def test_every_kind_runs_on_dask(tmp_path):
    write_jsonl(tmp_path / "web.jsonl", [row | {"id": f"k{at}"} for at, row in enumerate(documents(50))])
    write_jsonl(tmp_path / "scores.jsonl", [{"key": f"k{at}", "edu": at / 7} for at in range(40)])
    (tmp_path / "scorers.py").write_text("def words(texts): return [len(text.split()) for text in texts]")
    attributes = [
        {"name": "lang", "use": "language"},
        {"name": "q", "use": "quality"},
        {"name": "words", "python": "scorers.py:words"},
        {"name": "first", "python": lambda texts: [text[:5] for text in texts], "version": 1},
        {"name": "edu", "path": "scores.jsonl"},
        {"name": "both", "sql": "edu * words"},
    ]
    tables = {"attribute": attributes, "filter": [{"name": "good", "keep": '"both" > 50'}], "clean": LENIENT}
    data = {"tokenizer": str(write_tokenizer(tmp_path)), "source": [{"name": "web", "path": "web.jsonl"}], **tables}
    local = Lake(tmp_path / "local")
    local.stage(Recipe.from_dict(data, tmp_path))
    with ExitStack() as stack:
        dask = Dask(tmp_path, stack)
        dask.worker()
        remote = Lake(tmp_path / "remote", scheduler=dask.address)
        remote.stage(Recipe.from_dict(data, tmp_path))
    found = remote.sql("FROM documents ORDER BY ordinal")
    assert found == local.sql("FROM documents ORDER BY ordinal")
    assert set(found["reason"].to_pylist()) == {None, "rejected"}
