"""The keys of tables stay what they were, since another key has every lake staged again."""

import itertools
import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from making import build, documents, stamps, write_jsonl
from running import mixlake_json

import mixlake
from mixlake import Recipe
from mixlake.catalog.format1 import stage_digest
from mixlake.stage.reuse import stage_key

PACKAGE = Path(mixlake.__file__).parent
DEFAULTS = "69cccd3e273122fd5e07e4ef4e5ee8dd981b8e734b404ba6f05376ab15d7a90c", "bc97fa8aa25efecc833c53422e9c195c"


@pytest.mark.parametrize(
    ("settings", "format1", "format2"),
    [
        ({}, *DEFAULTS),
        ({"tokens": 5, "weight": 2, "file_order": "shuffled", "min_chars": 300}, *DEFAULTS),
        (
            {"min_chars": 10, "whitespace": "collapse", "english": True, "max_tokens": 99},
            "72a2dd0940f3dca2e50f52548a67f7f79a36238aab06877057a9c43616d67e06",
            "6cae4503771f5c49efff0b3b6a7f5430",
        ),
        (
            {"quality": ["gopher", "repetition"], "quality_limits": {"min_words": 10}},
            "608fe2676d24284848a4f6e0e70fa6851a6443e6a082a6bea13dc164e4152bee",
            "ffea5ee364d1ab31f8fa981f6f9b7435",
        ),
        (
            {"text": "content", "key": False, "sample": 0.5, "keep_columns": ["url"]},
            "67193659323144ac9e65410079ac77eca8da82ac5be893c85c4de9333aa354e8",
            "6b3ff408afebc21dc69bf03ae004ff79",
        ),
        (
            {"format": "csv", "encoding": "cp1252", "delimiter": ";"},
            "86c670604739a21d39acbb16f536d5e6d12d5f9985b5bb09d75515c67fcff143",
            "bd78beda7cf765faa63816e0042f134e",
        ),
    ],
)
def test_a_stages_key_in_each_format(settings, format1, format2):
    [source] = Recipe.from_dict({"source": [{"name": "a", "path": "a", **settings}]}).sources
    assert stage_digest(source, "0" * 64) == format1
    assert stage_key(source, SimpleNamespace(sha256="0" * 64)) == format2


@pytest.mark.slow
def test_a_new_recipe_key_with_a_default_makes_nothing_stale(tmp_path):
    """A copy of the package gains a key beside each one that it has."""
    later, numbers = shutil.copytree(PACKAGE, tmp_path / "later/src/mixlake"), itertools.count()
    shutil.copytree(PACKAGE.parents[1] / "sql", tmp_path / "later/sql")
    for path in later.glob("recipe/*.py"):
        add_key = lambda _: f"    later{next(numbers)}: int = setting(int, 7)\n"  # noqa: E731
        path.write_text(re.sub(r"(?m)^(?=    \w+: .* = setting\()", add_key, path.read_text()))
    assert next(numbers) > 40

    write_jsonl(tmp_path / "quiz.jsonl", documents(2))
    write_jsonl(tmp_path / "gone.jsonl", [{"key": "x"}])
    lake = build(
        tmp_path,
        {"a": {"rows": documents(30)}},
        dedup={"near": 0.8},
        benchmark=[{"name": "quiz", "path": "quiz.jsonl", "columns": ["text"]}],
        exclude=[{"name": "gone", "path": "gone.jsonl"}, {"name": "third", "where": "row = 3"}],
    )

    def tables():
        return {path: stamp for path, stamp in stamps(tmp_path).items() if path.suffix in (".parquet", ".bin")}

    before, id = tables(), lake.snapshot().id
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(later.parent)}}
    assert mixlake_json("status", **options)["stale"] == []
    assert mixlake_json("build", "--out", "out", **options)["snapshot"] == id
    assert "later0" in (lake.path / "lake.json").read_text(), "it was the copy that ran"
    assert tables() == before


def test_one_module_commits_the_catalog():
    callers = [path.name for path in PACKAGE.rglob("*.py") if re.search(r"\.write_catalog\(", path.read_text())]
    assert callers == ["transaction.py"]
