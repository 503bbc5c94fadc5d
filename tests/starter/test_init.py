import gzip
import json
import os
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from making import documents, write_jsonl, write_recipe
from running import mixlake, mixlake_json

import mixlake as package


def test_a_mixed_folder_becomes_a_recipe_that_builds(tmp_path):
    data = tmp_path / "my däta"
    for number in range(7):
        write_jsonl(data / f"part-{number}.jsonl", documents(5, number, (80, 120)))
    pq.write_table(pa.table({"id": ["a"], "Prose": [documents(1, 20, (90, 90))[0]["text"]]}), data / "book.parquet")
    (data / "default.csv.gz").write_bytes(gzip.compress(b"n;content\n1;A short line.\n2;Another one.\n"))
    (data / "numbers.json").write_text(json.dumps([{"n": 1}]))
    (data / "note.txt").write_text(documents(1, 21, (90, 90))[0]["text"])
    assert "left my däta/numbers.json out" in mixlake("init", data.name, cwd=tmp_path).stderr
    sources = tomllib.loads((tmp_path / "lake/recipe.toml").read_text())["source"]
    assert [(each["path"], each.get("text")) for each in sources] == [
        ("../my däta/book.parquet", "Prose"),
        ("../my däta/default.csv.gz", "content"),
        ("../my däta/*.txt", None),
        ("../my däta/*.jsonl", "text"),
    ]
    funnel = mixlake_json("build", cwd=tmp_path)["funnel"]
    assert [(row["reason"], row["documents"]) for row in funnel] == [("kept", count) for count in (1, 2, 1, 35)]


def test_a_recipe_is_replaced_only_when_asked(tmp_path):
    mixlake("init", cwd=tmp_path)
    before = (tmp_path / "lake/recipe.toml").read_text()
    write_jsonl(tmp_path / "a.jsonl", documents(3))
    assert "--overwrite" in mixlake("init", "a.jsonl", cwd=tmp_path, code=6).stderr
    assert "--lake" in mixlake("demo", cwd=tmp_path, code=6).stderr
    refusal = mixlake("init", "b.jsonl", "--overwrite", cwd=tmp_path, code=3).stderr
    assert "no file matches" in refusal and "relative to the recipe" not in refusal
    assert (tmp_path / "lake/recipe.toml").read_text() == before
    mixlake("init", "a.jsonl", "--overwrite", cwd=tmp_path)
    assert 'path = "../a.jsonl"' in (tmp_path / "lake/recipe.toml").read_text()


def test_help_version_and_completion_load_no_heavy_library():
    assert mixlake("--version").stdout == f"mixlake {package.__version__}\n"
    imported = mixlake("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "click" in imported and not any(name in imported for name in ("numpy", "pyarrow", "duckdb", "huggingface"))
    assert completed("build --ov") == ["plain,--overwrite"]


def completed(words, cwd=None):
    line = {"COMP_WORDS": f"mixlake {words}", "COMP_CWORD": str(len(words.split(" ")))}
    asking = os.environ | line | {"_MIXLAKE_COMPLETE": "bash_complete"}
    return subprocess.check_output([Path(sys.executable).with_name("mixlake")], env=asking, cwd=cwd, text=True).split()


def test_the_shell_completes_values(tmp_path):
    assert completed("build --only ", tmp_path) == []
    write_recipe(tmp_path / "lake", {name: {"path": "x"} for name in ("web", "wiki", "books")})
    assert completed("build --only web,w", tmp_path) == ["plain,web,wiki"]
    assert completed("export --format bi") == ["plain,bin", "plain,bin32"]
    assert completed("init da") == ["file,da"]


def test_the_command_that_init_suggests_works_after_an_earlier_build(tmp_path):
    for number, name in enumerate("ab"):
        write_jsonl(tmp_path / f"{name}.jsonl", documents(5, number, (80, 120)))
        said = mixlake("init", f"{name}.jsonl", "--overwrite", cwd=tmp_path)
        assert f'source "{name}": {name}.jsonl' in said.stderr
        mixlake(*shlex.split(said.stdout.splitlines()[-1], comments=True)[1:], cwd=tmp_path)
        assert ("--overwrite" in said.stdout) == bool(number)
