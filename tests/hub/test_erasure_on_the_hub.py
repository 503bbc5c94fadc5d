"""After an erasure the text leaves a repo's head, and with --squash its history. And what else travels with a push."""

import io
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from making import build, contents, documents, rows, write_jsonl

from mixlake import Lake, verify
from mixlake.cli.main import main
from mixlake.errors import StaleError

pytestmark = pytest.mark.slow

SECRET = "Quillon Vexbury of Saltmarsh Lane keeps nine zebras, and asked us to forget it."
ROWS = [row | {"id": f"k{n}"} for n, row in enumerate([*documents(20), {"text": SECRET}, *documents(20, 1)])]
SOURCES = {"a": {"rows": ROWS}}
RECIPE = {"mix": {"val_stride": 0}, "attribute": [{"name": "opening", "sql": "left(text, 30)"}]}


def traces(files, ids):
    """The files that hold the secret's text or its tokens, as they are or within Parquet."""
    found = []
    for path, data in files:
        table = repr(pq.read_table(io.BytesIO(data)).to_pylist()) if data.startswith(b"PAR1") else ""
        is_in_table = "Vexbury" in table or str(ids[:6])[1:-1] in table
        if is_in_table or b"Vexbury" in data or np.array(ids[:6], "<u2").tobytes() in data:
            found.append(path)
    return found


def erase(folder, **options):
    write_jsonl(folder / "gone.jsonl", [{"key": "k20"}])
    return build(folder, SOURCES, options, **RECIPE, exclude=[{"name": "gone", "path": "gone.jsonl", "erase": True}])


@pytest.mark.parametrize("command", ["push", "publish"])
def test_erased_text_leaves_the_head_and_with_squash_the_history(hub, tmp_path, command):
    def send(lake):
        """Whether it is refused for the repo's history."""
        try:
            getattr(lake, command)("me/a", **({"with_export": tmp_path / "out"} if command == "publish" else {}))
        except StaleError as error:
            assert f"{command} me/a --squash" in str(error)
            return True
        return False

    lake = build(tmp_path, SOURCES, **RECIPE)
    [(ids,)] = rows(lake, "SELECT tokens FROM kept WHERE key = 'k20'")
    assert not send(lake) and len(traces(hub.repos["me/a"].files.items(), ids)) >= 2
    lake = erase(tmp_path)
    assert send(lake) and send(lake)
    assert not traces(hub.repos["me/a"].files.items(), ids) and traces(hub.everything_in("me/a"), ids)
    assert main([command, "me/a", "--squash", "--lake", str(lake.path)]) == 0
    assert not traces(hub.everything_in("me/a"), ids)
    assert not send(lake) and not traces(hub.everything_in("me/a"), ids)


def test_a_mirrored_build_asks_for_a_squash_and_another_machine_follows_the_squash(hub, tmp_path):
    lake = build(tmp_path, SOURCES, {"hub_repo": "me/a"}, **RECIPE)
    [(ids,)] = rows(lake, "SELECT tokens FROM kept WHERE key = 'k20'")
    (other := Lake(tmp_path / "other")).pull("me/a")
    with pytest.raises(StaleError, match="push me/a --squash"):
        erase(tmp_path, hub_repo="me/a")
    lake.push("me/a", squash=True)
    other.pull("me/a")
    assert not traces([*hub.everything_in("me/a"), *contents(other.path).items()], ids)
    other.export(out=tmp_path / "there")
    assert contents(tmp_path / "there") == contents(tmp_path / "out")


def test_a_mix_that_holds_an_erased_row_is_neither_exported_nor_published(hub, tmp_path):
    build(tmp_path / "old", SOURCES, **RECIPE)
    lake = Lake(shutil.move(tmp_path / "old/lake", tmp_path / "lake"))
    lake.build(tmp_path / "old/recipe.toml", out=tmp_path / "old/out")
    erase(tmp_path, mix="new")
    with pytest.raises(StaleError, match='the list "gone"'):
        lake.export(out=tmp_path / "again", mix="default")
    with pytest.raises(StaleError, match='the list "gone"'):
        lake.publish("me/a", mix="default")
    assert not (tmp_path / "again").exists() and "me/a" not in hub.repos
    [fault] = verify(tmp_path / "old/out", lake=lake.path).faults
    assert '1 document (such as a:21) that the list "gone" has had erased' in fault["problem"]


def test_a_pulled_lake_plans_and_exports_without_running_its_function(hub, tmp_path):
    ran = tmp_path / "ran"
    home = tmp_path / "home"
    home.mkdir()
    (home / "far_scorer.py").write_text(
        f"def score(texts):\n    open({str(ran)!r}, 'w').close()\n    return [len(t) for t in texts]\n"
    )
    tables = {
        "attribute": [{"name": "size", "python": "far_scorer.py:score", "columns": ["text"]}],
        "filter": [{"name": "long", "keep": "size > 200"}],
    }
    build(home, SOURCES, **tables).push("me/a")
    ran.unlink()
    (copy := Lake(tmp_path / "copy")).pull("me/a")
    shutil.copy(home / "far_scorer.py", copy.path)
    copy.export(out=tmp_path / "out")
    assert contents(tmp_path / "out") == contents(home / "out")
    assert sum(row["train_tokens"] for row in copy.plan(merge_budget_tokens=500)["mix"]) < 700
    copy.export("jsonl", tmp_path / "scored", columns="size")
    assert b'"size":' in (tmp_path / "scored/train/shard-0000.jsonl").read_bytes() and not ran.exists()


def test_the_run_that_a_mix_goes_on_from_travels_with_it(hub, tmp_path):
    first = build(tmp_path, SOURCES, mix={"tokens": 900}).snapshot().id
    build(tmp_path, SOURCES, {"mix": "more", "out": tmp_path / "more"}, mix={"tokens": 900, "after": first})
    lake = build(tmp_path, SOURCES, mix={"tokens": 500})  # no name points at the first run any more
    lake.push("me/a")
    (copy := Lake(tmp_path / "copy")).pull("me/a")
    assert copy.sql("FROM plan", mix=first) == lake.sql("FROM plan", mix=first)
    assert copy.export(out=tmp_path / "there", mix="more")["after"] == first
    assert contents(tmp_path / "there") == contents(tmp_path / "more")


def test_every_ref_that_still_holds_the_text_is_named(hub, tmp_path):
    build(tmp_path, SOURCES, **RECIPE).publish("me/a")
    repo = hub.repos["me/a"]
    repo.tags |= {"v1": repo.head, "refs/pr/1": repo.head}
    hub.convert("me/a", {"default/train/0000.parquet": b"the viewer's copy"})
    lake = erase(tmp_path)
    with pytest.raises(StaleError, match="refs/tags/v1, refs/pr/1, refs/convert/parquet"):
        lake.publish("me/a")
    lake.publish("me/a", squash=True)
    assert any("refs/tags/v1, refs/pr/1, refs/convert/parquet" in each for each in lake.warnings)


def test_a_pull_erases_from_the_snapshots_that_only_this_machine_has(hub, tmp_path):
    lake = build(tmp_path, SOURCES, **RECIPE)
    [(ids,)] = rows(lake, "SELECT tokens FROM kept WHERE key = 'k20'")
    lake.push("me/a")
    (other := Lake(tmp_path / "other")).pull("me/a")
    other.export(out=tmp_path / "there")
    erase(tmp_path).push("me/a", squash=True)
    other.pull("me/a")
    assert not traces(contents(other.path).items(), ids)
    assert other.sql("SELECT text FROM kept WHERE key = 'k20'", mix=tmp_path / "there")["text"].to_pylist() == [None]
