"""What a release has stored or named keeps working."""

import functools
import inspect
import json
import pkgutil
import re
import shutil
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path

import click
import freeze
import pytest
from making import contents, open_lake
from running import mixlake, mixlake_json

import mixlake as package
from mixlake import Lake, ShardReader, UsageError, recipe
from mixlake.catalog.model import FORMAT_VERSION
from mixlake.catalog.transaction import transaction
from mixlake.catalog.views import VIEWS
from mixlake.cli.main import COMMANDS
from mixlake.cli.main import mixlake as group
from mixlake.explore.app import PAGES
from mixlake.export.options import FORMATS
from mixlake.recipe.fields import keys_of
from mixlake.storage.lake_files import LakeFiles
from mixlake.verdicts.reasons import reasons

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(path.name for path in HERE.glob("v*")))
def stored(request, tmp_path):
    return shutil.copytree(HERE / request.param, tmp_path / "copy", symlinks=True)


def assert_views(found, expected):
    for view, rows in expected.items():  # a view's new columns come last
        assert [list(row.items())[: len(rows[0])] for row in found[view]] == [list(row.items()) for row in rows], view


def test_a_stored_lake_and_export_open_whole(stored):
    lake, expected = Lake(stored / "lake"), json.loads((stored / "views.json").read_text())
    assert_views(freeze.views_of(lake), expected)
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


@pytest.mark.slow
def test_each_stored_snapshot_is_whole_before_and_after_the_upgrade(tmp_path, tokenised):
    """Only a lake of format 2 or later has several, and its sources beside it."""
    for listed in HERE.glob("v*/snapshots.json"):
        stored = shutil.copytree(listed.parent, tmp_path / listed.parent.name, symlinks=True)
        lake, snapshots = open_lake(stored), json.loads(listed.read_text())
        ids = {name: views.pop("id") for name, views in snapshots.items()}
        assert {each["name"]: each["snapshot"] for each in lake.mixes()} == ids
        tables = contents(lake.path)
        for moment in ("before", "after"):
            for name, expected in snapshots.items():
                assert_views(freeze.views_of(lake, name), expected)
            assert package.verify(stored / "phases", lake=lake.path).ok and lake.status(mix="anneal")["stale"] == []
            lake.export("megatron", stored / moment, mix="anneal")
            assert contents(stored / moment) == contents(stored / "phases")
            with transaction(LakeFiles(lake.path)):
                assert json.loads((lake.path / "lake.json").read_text())["format_version"] == FORMAT_VERSION
        now = contents(lake.path)
        assert all(now[name] == tables[name] for name in now.keys() & tables.keys() - {"lake.json"})
        for name in ("anneal", "further"):
            lake.plan(mix=name, exclude_dir="")
        assert not any(tokenised)
        lake.build(stored / "anneal.toml", out=stored / "anew", exclude_dir="")
        assert sum("staged anew" in note for note in lake.notes) == (2 if stored.name == "v2" else 0)
        lake.export("megatron", stored / "again", mix=stored / "phases")
        assert contents(stored / "again") == contents(stored / "phases")
    assert len(snapshots) >= 4


def test_stored_chats_and_a_stored_classifier(tmp_path):
    stored = shutil.copytree(HERE / "v3", tmp_path / "copy", symlinks=True)
    lake = Lake(stored / "lake")
    for folder, options in (("packed", {"format": "hf", "pack": 32}), ("masked", {"format": "bin"})):
        assert package.verify(stored / folder, lake=lake.path).ok
        lake.export(out=stored / f"{folder} again", mix="tune", **options)
    assert contents(stored / "masked again") == contents(stored / "masked")
    assert lake.status(mix="tune")["classifiers"][0]["labels"] == ["home", "travel"]
    reader = ShardReader(stored / "masked")
    with_loss = lake.sql("SELECT sum(coalesce(n_loss_tokens, n_tokens))::INTEGER AS n FROM kept", mix="tune")["n"]
    assert sum(reader.mask(at).sum() for at in range(len(reader))) == with_loss[0].as_py()


def test_a_stored_lake_is_planned_anew_without_its_sources(stored):
    for name in freeze.SOURCES:
        (stored / f"{name}.jsonl").unlink(missing_ok=True)
    lake = Lake(stored / "lake")
    assert sum(row["train_tokens"] for row in lake.plan(merge_budget_tokens=1, exclude_dir="")["mix"]) < 20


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
    """A line for each public name. The stored lakes' views pin the columns."""

    def is_property(member):
        return isinstance(member, property | functools.cached_property)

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
            yield from (f"{name}.{each}" for each, _ in inspect.getmembers(value, is_property) if each[0] != "_")
    modules = (import_module(f"mixlake.recipe.{each.name}") for each in pkgutil.iter_modules(recipe.__path__))
    tables = {each for module in modules for each in vars(module).values() if is_dataclass(each)}
    yield from (f"key {key}" for key in sorted({key for table in tables for key in keys_of(table)}))
    yield from (f"format {name}" for name in FORMATS)
    yield from (f"reason {name}" for name in reasons())
    yield from (f"view {name}" for name in VIEWS)
    yield from (f"route /mix/<ref>/{address}" for address in PAGES)
    for name in COMMANDS:
        parameters = group.get_command(click.Context(group), name).params
        yield " ".join(["mixlake", name, *sorted(flag for each in parameters for flag in each.opts)])


def test_the_public_surface_is_what_was_released():
    """A line of surface.txt may gain optional arguments or flags. None may lose one, or change one's place."""
    now, released = list(surface()), (HERE / "surface.txt").read_text().splitlines()
    for line in released:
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


def is_in_the_manual(line):
    """Whether the manual shows the name that a line of `surface` is about."""
    root = HERE.parents[1]
    manual = "".join(page.read_text() for page in (root / "README.md", *root.glob("docs/**/*.md")))
    if line.startswith("route "):  # users keep the explorer's addresses
        return "`/mix/" in manual
    name = line.split()[1] if line.split()[0] in ("key", "format", "reason", "view", "mixlake") else line
    *_, owner, last = ["", *re.split(r"[(:]", name)[0].split(".")]
    return re.search(rf"(?<!\w){re.escape(owner if last == '__init__' else last)}(?!\w)", manual) is not None


def test_only_what_the_manual_shows_is_pinned():
    assert [line for line in (HERE / "surface.txt").read_text().splitlines() if not is_in_the_manual(line)] == []


def parameters_in(line):
    name, _, listed = line.partition("(")
    return name, listed.removesuffix(")").split(", ")
