"""The manual's examples run, and it leaves nothing out."""

import os
import pkgutil
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path

import click
import pytest
from running import mixlake

import mixlake as package
from mixlake import Lake, Recipe, ShardReader, recipe
from mixlake.catalog.views import VIEWS
from mixlake.cli.main import COMMANDS
from mixlake.cli.main import mixlake as group
from mixlake.export.options import FORMATS
from mixlake.recipe.attributes import Declared
from mixlake.recipe.clean import EDITS
from mixlake.recipe.fields import keys_of
from mixlake.recipe.location import Location
from mixlake.recipe.overrides import Overrides
from mixlake.recipe.quality_rules import RULE_SETS
from mixlake.verdicts.reasons import reasons

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
}
OWN_INPUTS = {"docs/pack.md", "docs/index-tars.md", "docs/npz.md"}  # tests/arrays runs these
RUNNABLE = re.compile(r"^```(sh|python|sql)\n(.*?)^```", re.MULTILINE | re.DOTALL)
TOML = re.compile(r"^```toml\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, mixlake("demo", cwd=folder).stdout


def shell(script, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
def test_the_demo_shows_several_reasons_and_a_query_that_works(demo):
    folder, printed = demo
    funnel = Lake(folder / "lake").status()["funnel"]
    assert len({row["source"] for row in funnel}) == 3
    assert {row["reason"] for row in funnel} >= {"too_short", "contaminated", "rejected", "exact_dup", "near_dup"}
    assert list(ShardReader(folder / "export/bin").phases) == ["stable", "anneal"]
    *_, query, _, explore = printed.splitlines()
    assert "near_dup" in shell(query, folder) and explore.endswith("mixlake explore")
    assert "kept" in shell('mixlake sql "FROM funnel" && mixlake export --format bin', folder)


@pytest.mark.parametrize("page", [name for name in PAGES if RUNNABLE.search(PAGES[name]) and name not in OWN_INPUTS])
@pytest.mark.slow
def test_the_examples_run(page, demo, tmp_path):
    folder = shutil.copytree(demo[0], tmp_path / "demo")
    blocks = RUNNABLE.findall(PAGES[page])
    if any("extends" in body for _, body in blocks):  # `plan` must know where the copy's sources are
        Lake(folder / "lake").stage()
    for language, body in blocks:
        if language == "sh":
            shell(body, folder)
        elif language == "python":
            subprocess.run([sys.executable, "-c", body], cwd=folder, check=True)
        else:
            assert Lake(folder / "lake").sql(body).num_rows


@pytest.mark.slow
def test_the_first_recipe_builds(demo, tmp_path):
    keys = tomllib.loads(TOML.findall(PAGES["docs/recipe.md"])[0])
    built = Lake(tmp_path / "lake").build(Recipe.from_dict(keys, demo[0]), out=tmp_path / "out")
    assert [each["wanted_share"] for each in built["mix"]] == [0.25, 0.75]


@pytest.mark.parametrize("page", [name for name in PAGES if TOML.search(PAGES[name])])
def test_the_recipes_are_valid(page, tmp_path):
    (tmp_path / "recipe.toml").write_text('[[source]]\nname = "web"\npath = "web"\n')
    for keys in map(tomllib.loads, TOML.findall(PAGES[page])):
        assert Recipe.from_dict(keys if "source" in keys else {"extends": "recipe.toml"} | keys, tmp_path).sources


def quoted(text):
    """The first word of each span of code."""
    return set(re.findall(r"`([\w-]+)[^`\n]*`", text))


def table_rows(text):
    return [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| `")]


def test_the_recipe_page_lists_each_key_under_its_table():
    sections = dict(each.split("\n", 1) for each in PAGES["docs/recipe.md"].split("\n## ")[1:])
    listed = {
        heading.strip("`[]"): {key for row in table_rows(text) for key in quoted(row[0])}
        for heading, text in sections.items()
    }
    modules = (import_module(f"mixlake.recipe.{each.name}") for each in pkgutil.iter_modules(recipe.__path__))
    tables = {each for module in modules for each in vars(module).values() if is_dataclass(each)}
    expected = {"Top-level keys": {"name", "extends", "tokenizer"}, "Keys that locate files": set(keys_of(Location))}
    expected["Keys that locate files"].remove("name")
    for table in filter(keys_of, tables - {Overrides, Location}):
        heading = "attribute" if issubclass(table, Declared) else table.__name__.lower()
        shared = keys_of(Location) if issubclass(table, Location) else ["name"]
        expected.setdefault(heading, set()).update(set(keys_of(table)) - set(shared))
    assert {heading: keys for heading, keys in listed.items() if keys} == expected


def test_the_commands_page_lists_each_command_and_its_flags():
    rows = table_rows(PAGES["docs/commands.md"])
    flag_rows = [row for row in rows if row[0].startswith("`-")]
    shared = {flag for row in flag_rows if len(row) == 2 for flag in quoted(row[0])}
    listed = {
        (command, flag)
        for row in flag_rows
        if len(row) == 3
        for command in row[1].split(", ")
        for flag in quoted(row[0])
    }
    flags = {
        (name, flag)
        for name in COMMANDS
        for each in group.get_command(click.Context(group), name).params
        if isinstance(each, click.Option)
        for flag in each.opts
    }
    assert {name for row in rows if row not in flag_rows for name in quoted(row[0])} == set(COMMANDS)
    assert listed == {(name, flag) for name, flag in flags if flag not in shared}
    assert shared <= {flag for _, flag in flags}


def missing(names, *pages):
    return set(names) - quoted("".join(PAGES[f"docs/{page}"] for page in pages))


def test_the_other_public_names_are_documented():
    assert not missing(reasons(), "reasons.md")
    assert not missing([*EDITS, *(rule for rules in RULE_SETS.values() for rule in rules)], "cleaning.md")
    assert not missing(FORMATS, "formats.md") | missing(FORMATS, "layouts.md")
    assert not missing(package.__all__, "python.md", "commands.md")


@pytest.mark.slow
def test_the_views_and_their_columns_are_documented(demo):
    lake = Lake(demo[0] / "lake")
    columns = {column for view in VIEWS for column in lake.sql(f"FROM {view} LIMIT 0").column_names}
    assert missing([*VIEWS, *columns], "reasons.md") == {each.name for each in lake.snapshot().recipe.attributes}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    assert page == "README.md" or page in PAGES["README.md"]
