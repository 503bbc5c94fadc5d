"""The keys of tables stay what they were, since another key has every lake staged again."""

import itertools
import os
import re
import shutil
from pathlib import Path

import pytest
from making import build, documents, stamps, write_jsonl
from running import mixlake_json

import mixlake
from mixlake import Recipe
from mixlake.catalog.keys import stage_settings

PACKAGE = Path(mixlake.__file__).parent


@pytest.mark.parametrize(
    ("settings", "digest"),
    [
        ({}, "7e1e706fe73f758e392eaf7c7e2377ec"),
        (
            {"tokens": 5, "weight": 2, "file_order": "path", "min_chars": 1, "license": "MIT"},
            "7e1e706fe73f758e392eaf7c7e2377ec",
        ),
        (
            {"min_chars": 10, "whitespace": "collapse", "english": True, "max_tokens": 99},
            "be9a3e387f3f0ce3fa31e890031f5efd",
        ),
        (
            {"quality": ["gopher", "repetition"], "quality_limits": {"min_words": 10}},
            "271b499b2608d2cfeb773af7e95e7294",
        ),
        ({"text": "content", "key": False, "sample": 0.5, "keep_columns": ["url"]}, "4740100ab6d9997e832ef93d9c70db4e"),
        ({"format": "csv", "encoding": "cp1252", "delimiter": ";"}, "c99088179c045735f05cdf7c46c6f042"),
    ],
)
def test_the_digest_of_a_sources_settings(settings, digest):
    [source] = Recipe.from_dict({"source": [{"name": "a", "path": "a", **settings}]}).sources
    assert stage_settings(source, "0" * 64, {}) == digest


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
