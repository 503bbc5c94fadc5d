"""What `push` carries: a lake that the first release pushed, and a lake of several mixes."""

import shutil

import pytest
from making import build, contents, documents, open_lake, write_recipe, write_toml

import mixlake

pytestmark = pytest.mark.slow

SOURCES = {"a": {"rows": documents(40, 1)}, "b": {"rows": documents(40, 2)}}


def test_a_lake_that_the_release_pushed_is_pulled_extended_and_pushed_back(hub, tmp_path, release):
    recipe = write_recipe(tmp_path / "then", SOURCES)
    release("build", recipe, "--hub-repo", "me/lake", cwd=recipe.parent)
    lake = open_lake(tmp_path)
    lake.pull("me/lake")
    lake.export(out=tmp_path / "out")
    assert contents(tmp_path / "out/mix") == contents(tmp_path / "then/export/bin/mix")
    assert mixlake.verify(tmp_path / "then/export/bin", lake=lake.path).ok
    assert mixlake.verify(lake.path).faults == []

    write_recipe(recipe.parent, SOURCES | {"c": {"rows": documents(7, 3)}})
    lake.build(recipe, out=tmp_path / "longer", hub_repo="me/lake")
    assert not [path for path in hub.repos["me/lake"].files if path.startswith("stage/")]
    third = open_lake(tmp_path / "third")
    third.pull("me/lake")
    third.export(out=tmp_path / "third/out")
    assert contents(tmp_path / "third/out") == contents(tmp_path / "longer")
    assert "format version 3" in release("pull", "me/lake", cwd=recipe.parent, code=2).stderr


def test_a_push_carries_each_mixs_present_snapshot_alone(hub, tmp_path):
    home = tmp_path / "home"
    lake = build(home, SOURCES)
    lake.build(write_toml(home / "long.toml", extends="recipe.toml", clean={"min_chars": 300}), out=home / "long")
    lake.plan(mix="default", only="a")
    lake.push("me/lake")
    present = {each["name"]: each["snapshot"] for each in lake.mixes() if each["name"] != "default~1"}
    exported = contents(home / "long")
    shutil.rmtree(home)
    pulled = open_lake(tmp_path)
    pulled.pull("me/lake")
    assert {each["name"]: each["snapshot"] for each in pulled.mixes()} == present
    pulled.export(out=tmp_path / "out", mix="long")
    assert contents(tmp_path / "out") == exported
