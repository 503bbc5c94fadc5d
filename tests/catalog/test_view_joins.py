"""However the stage is divided into files, a query streams its text and never holds that in a join's table."""

import json

import pytest
from making import build, documents, rows, stage_files, write_jsonl

from mixlake.stage import batch, scheduler


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uneven")
    write_jsonl(folder / "web/a.jsonl", documents(1, words=(9000, 9000)))
    write_jsonl(folder / "web/b.jsonl", documents(600, 1, words=(8, 12)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scheduler, "_LARGEST_TASK", 45_000)
        patch.setattr(batch, "_FULL_BATCH_BYTES", 1)
        lake = build(folder, {"web": {"path": "web"}}, attribute=[{"name": "size", "sql": "n_chars"}])
    assert stage_files(lake.path, "web")[0].rows == 1
    return lake


def columns_read(node, is_held=False):
    """Each column that a plan reads, and whether it goes into the table of a join."""
    names = node["extra_info"].get("Projections", []) if node["name"] == "READ_PARQUET" else []
    yield from ((name, is_held) for name in ([names] if isinstance(names, str) else names))
    for number, child in enumerate(node["children"]):
        yield from columns_read(child, is_held or (number == 1 and "JOIN" in node["name"]))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(length(text)) FROM documents",
        "SELECT text, size FROM kept",
        "SELECT text, reason, detail, duplicate_of_source, copies FROM documents",
        "SELECT text, shard FROM plan JOIN documents USING (source, ordinal)",
    ],
)
def test_the_text_is_streamed(lake, query):
    [(_, plan)] = rows(lake, f"EXPLAIN (FORMAT json) {query}")
    assert {is_held for name, is_held in columns_read(json.loads(plan)[0]) if name == "text"} == {False}
