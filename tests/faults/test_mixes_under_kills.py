"""Whatever befalls a run, every name points at a whole snapshot, and the other mixes are left as they were."""

import itertools
import os
import signal

import pytest
from abuse import VIEWS
from making import contents, rows, write_toml

import mixlake

pytestmark = pytest.mark.slow

KILLED = -signal.SIGKILL
ANY_BUT_THE_BACKUP = r"(?<!backup\.json)$"


def names(site):
    return {each["name"]: each["snapshot"] for each in site.lake.mixes()}


@pytest.fixture
def ablation(built):
    """A recipe that shares one source's stage with the site's own, and stages the other again."""
    source = [{"name": "small", "min_chars": 300}]
    return write_toml(built.folder / "ablation.toml", extends=str(built.recipe), source=source, mix={"seed": 1})


@pytest.mark.parametrize("start", [1, 3, 5])
def test_a_kill_after_each_rename_of_a_second_mix(built, ablation, undisturbed, start):
    first, built.recipe = names(built), ablation
    whole = built.copy("whole")
    expected = whole.build()
    for count in itertools.count(start, 6):
        site = built.copy(count)
        code = site.run(at=ANY_BUT_THE_BACKUP, count=count)
        assert code in (0, KILLED), site.log
        assert first.items() <= names(site).items(), f"killed after rename {count}"
        assert names(site).get("ablation") in (None, names(whole)["ablation"])
        assert [tuple(row.values()) for row in site.lake.sql(VIEWS, mix="default").to_pylist()] == undisturbed[1]
        assert site.build() == expected
        assert site.litter() == []
        if code == 0:
            break
    assert count > 12


@pytest.mark.parametrize(
    ("at", "number"),
    [
        ("/parts/", signal.SIGKILL),
        ("/verdicts/", signal.SIGINT),
        ("/plan/", signal.SIGTERM),
        ("shard-", signal.SIGKILL),
    ],
)
def test_a_bad_edit_that_is_stopped_moves_no_name_and_is_undone_for_nothing(built, undisturbed, tokenised, at, number):
    built.own_inputs()
    built.lake.stage(built.recipe)
    before, good = names(built), built.recipe.read_text()
    built.recipe.write_text(good.replace("min_chars = 1", "min_chars = 300"))
    with built.paused(at=at, count=2) as pid:
        os.kill(pid, number)
    assert built.code in (-number, 128 + number), built.log
    assert names(built)["default"] == before["default"] and "default~1" not in names(built)
    assert rows(built.lake, VIEWS) == undisturbed[1]
    built.recipe.write_text(good)
    tables = {*built.path.glob("verdicts/*"), *built.path.glob("plan/*")}
    assert built.build(overwrite=True) == undisturbed
    assert tokenised == [] and {*built.path.glob("verdicts/*"), *built.path.glob("plan/*")} <= tables
    assert names(built) == before and built.litter() == []


def test_a_kill_while_a_mix_is_dropped(built, ablation, undisturbed):
    built.lake.stage(ablation)
    for count in itertools.count(1):
        site = built.copy(count)
        code = site.run(command=["gc", "--drop", "ablation"], count=count)
        assert mixlake.verify(site.path).faults == []
        assert list(names(site)) == ["default"]
        site.lake.gc()
        assert site.litter() == [] and rows(site.lake, VIEWS) == undisturbed[1]
        assert len(list(site.path.glob("stage/small/*"))) == len(site.parts("small"))
        if code == 0:
            break
    assert count > 2


def test_a_kill_at_each_rename_of_the_upgrade(site, release, undisturbed):
    release("build", site.recipe, "--lake", site.path, "--out", site.out)
    stage = contents(site.path / "stage")
    for count in itertools.count(1):
        copy = site.copy(count)
        code = copy.run(command=["gc"], count=count)
        assert code in (0, KILLED), copy.log
        assert rows(copy.lake, VIEWS) == undisturbed[1], f"killed after rename {count}"
        assert contents(copy.path / "stage") == stage
        copy.lake.gc()
        assert mixlake.verify(copy.path).faults == [] and copy.litter() == []
        assert contents(copy.path / "parts") == stage
        if code == 0:
            break
    assert count > 6
    assert copy.build() == undisturbed
