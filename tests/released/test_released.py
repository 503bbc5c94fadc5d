"""What a release has stored or named keeps working."""

import inspect
import json
import shutil
from pathlib import Path

import click
import freeze
import pytest
from making import contents
from running import mixlake, mixlake_json

import mixlake as package
from mixlake import Lake, ShardReader, UsageError
from mixlake.cli.main import COMMANDS
from mixlake.cli.main import mixlake as group

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(path.name for path in HERE.glob("v*")))
def stored(request, tmp_path):
    return shutil.copytree(HERE / request.param, tmp_path / "copy")


def test_a_stored_lake_and_export_open_whole(stored):
    lake, expected = Lake(stored / "lake"), json.loads((stored / "views.json").read_text())
    found = freeze.views_of(lake)
    for view, rows in expected.items():  # a view's new columns come last
        assert [list(row.items())[: len(rows[0])] for row in found[view]] == [list(row.items()) for row in rows], view
    assert len({row["reason"] for row in expected["documents"]}) == 8
    assert lake.status()["stale"] == []
    assert mixlake_json("verify", "lake", cwd=stored)["ok"]
    assert mixlake_json("verify", "shards", "--lake", "lake", cwd=stored)["ok"]
    tokens = {(row["source"], row["ordinal"]): row["tokens"] for row in expected["kept"]}
    for split in ("train", "val"):
        planned = [tokens[row["source"], row["ordinal"]] for row in expected["plan"] if row["split"] == split]
        assert planned and [ids.tolist() for ids in ShardReader(stored / "shards", split)] == planned
    lake.export("bin", stored / "again")
    again, released = contents(stored / "again"), contents(stored / "shards")
    manifest, old = (json.loads(each.pop("manifest.json")) for each in (again, released))
    assert again == released and {key: manifest[key] for key in old} == old


def test_a_stored_lake_is_planned_anew_without_its_sources(stored):
    lake = Lake(stored / "lake")
    assert sum(row["train_tokens"] for row in lake.plan(merge_budget_tokens=1)["mix"]) < 20


def test_a_newer_format_is_refused(stored):
    for path in (stored / "lake/lake.json", stored / "shards/manifest.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    before = contents(stored)
    for command in (["status"], ["build"], ["verify", "shards"]):
        assert "format version 99" in mixlake(*command, cwd=stored, code=2).stderr
    with pytest.raises(UsageError, match="upgrade mixlake"):
        ShardReader(stored / "shards")
    assert contents(stored) == before


def surface():
    def signature(function):
        bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
        return str(inspect.Signature(bare))

    for name in package.__all__:
        value = getattr(package, name)
        if not inspect.isclass(value):
            yield name + signature(value)
        elif issubclass(value, Exception):
            yield f"{name}: exit {value.exit_code}"
        else:
            methods = inspect.getmembers(value, lambda member: inspect.isfunction(member) or inspect.ismethod(member))
            for method, function in methods:
                if not method.startswith("_") or (method == "__init__" and name not in ("Recipe", "Event", "Snapshot")):
                    yield f"{name}.{method}{signature(function)}"
    for name in COMMANDS:
        parameters = group.get_command(click.Context(group), name).params
        yield " ".join(["mixlake", name, *sorted(flag for each in parameters for flag in each.opts)])


def test_the_public_surface_is_what_was_released():
    """A line of surface.txt may gain optional arguments or flags. None may lose one, or change one's place."""
    now = list(surface())
    for line in (HERE / "surface.txt").read_text().splitlines():
        if line.startswith("mixlake "):
            assert any(
                each.split()[:2] == line.split()[:2] and set(each.split()) >= set(line.split()) for each in now
            ), line
        elif "(" not in line:
            assert line in now
        else:
            name, old = parameters_in(line)
            new = next(listed for each, listed in map(parameters_in, now) if each == name)
            by_place = old[: old.index("*")] if "*" in old else [each for each in old if not each.startswith("**")]
            assert new[: len(by_place)] == by_place and set(old) <= set(new), line
            assert all("=" in each or each.startswith("*") for each in set(new) - set(old)), line


def parameters_in(line):
    name, _, listed = line.partition("(")
    return name, listed.removesuffix(")").split(", ")
