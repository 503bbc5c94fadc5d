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

from mixlake import Lake, Recipe, ShardReader, recipe
from mixlake.catalog.views import VIEWS
from mixlake.cli.main import COMMANDS
from mixlake.cli.main import mixlake as group
from mixlake.export.options import FORMATS
from mixlake.recipe.fields import keys_of
from mixlake.recipe.overrides import Overrides
from mixlake.recipe.quality_rules import RULE_SETS
from mixlake.verdicts.reasons import reasons

ROOT = Path(__file__).parents[1]
PATHS = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))}
PAGES = {name: path.read_text(encoding="utf-8") for name, path in PATHS.items()}
OWN_INPUTS = {"pack.md", "index-tars.md", "npz.md"}  # tests/arrays runs these
KEY_PAGES = ("recipe.md", "inputs.md", "cleaning.md", "attributes.md", "takedowns.md", "mixing.md")
BLOCK = re.compile(r"^```(sh|python|sql|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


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


@pytest.mark.parametrize(
    "page", [name for name, text in PAGES.items() if BLOCK.search(text) and name not in OWN_INPUTS]
)
@pytest.mark.slow
def test_the_examples_run(page, demo, tmp_path):
    folder = shutil.copytree(demo[0], tmp_path / "demo")
    shutil.copy(ROOT / "export/train_example.py", folder / "export")
    if "extends" in PAGES[page]:  # a new mix can be planned only once the lake knows where the copy's sources are
        Lake(folder / "lake").stage()
    for language, body in BLOCK.findall(PAGES[page]):
        if language == "sh":
            shell(body, folder)
        elif language == "python":
            subprocess.run([sys.executable, "-c", body], cwd=folder, check=True)
        elif language == "sql":
            assert Lake(folder / "lake").sql(body).num_rows
        elif page == "recipe.md":
            assert Lake(folder / "own").build(Recipe.from_dict(tomllib.loads(body), folder), out=folder / "out")["mix"]
        else:
            assert tomllib.loads(body)


def missing(names, *pages):
    """Those that the pages neither quote nor set in an example recipe."""
    text = "".join(PAGES[page] for page in pages)
    quoted = " ".join([*re.findall(r"`([^`\n]+)`", text), *re.findall(r"(?m)^(\w+) = ", text)])
    return [name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", quoted)]


def test_nothing_is_undocumented(demo):
    lake = Lake(demo[0] / "lake")
    modules = (import_module(f"mixlake.recipe.{each.name}") for each in pkgutil.iter_modules(recipe.__path__))
    tables = {each for module in modules for each in vars(module).values() if is_dataclass(each)} - {Overrides}
    parameters = [each for name in COMMANDS for each in group.get_command(click.Context(group), name).params]
    columns = [column for view in VIEWS for column in lake.sql(f"FROM {view} LIMIT 0").column_names]
    columns = set(columns) - {each.name for each in lake.snapshot().recipe.attributes}
    rules = [rule for rules in RULE_SETS.values() for rule in rules]
    assert missing(COMMANDS, "commands.md") == []
    assert missing([each.opts[0] for each in parameters if isinstance(each, click.Option)], *PAGES) == []
    assert missing([key for table in tables for key in keys_of(table)], *KEY_PAGES) == []
    assert missing([*VIEWS, *reasons(), *columns, *rules], "reasons.md", *KEY_PAGES) == []
    assert missing(FORMATS, "formats.md") == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    folder = PATHS[page].parent
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        assert (folder / (target or page)).exists(), target
        headings = re.findall(r"^#+ (.*)", PAGES[Path(target or page).name], re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    assert page == "README.md" or str(PATHS[page].relative_to(ROOT)) in PAGES["README.md"]
