"""`push`, `pull` and `--mirror`, with the real client against the stand-in."""

import json
import math
import shutil
import subprocess
import sys
import threading
import time

import pytest
from making import build, contents, documents, rows, tables_of, write_jsonl, write_recipe, write_tokenizer
from running import mixlake, mixlake_json
from standin import TOKEN

from mixlake import Lake
from mixlake.catalog.codec import decode_catalog
from mixlake.catalog.retention import files_named_in
from mixlake.errors import DamageError, EmptyMixError, SourceError, StaleError, UsageError
from mixlake.hub import repo
from mixlake.inputs.remote import retries
from mixlake.recipe.portable import portable_path
from mixlake.stage import task
from mixlake.storage.folders import PUBLICATION_MARKER

REPO = "me/lake"
SOURCES = {"a": {"rows": documents(40, 1)}, "b": {"rows": documents(40, 2)}}
COMMIT = "/commit/main"


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    build(folder, SOURCES)
    return folder


@pytest.fixture
def lake(built, tmp_path):
    return shutil.copytree(built / "lake", tmp_path / "lake")


def push(lake, name=REPO, public=False, overwrite=False):
    return Lake(lake).push(name, public=public, overwrite=overwrite)


def pull(lake, name=REPO, overwrite=False):
    return Lake(lake).pull(name, overwrite=overwrite)


def replan(lake, tokens):
    Lake(lake).plan(merge_budget_tokens=tokens)


def pushed_catalog(hub):
    return decode_catalog(hub.repos[REPO].files["lake.json"], REPO)


def pushed(hub):
    return pushed_catalog(hub).snapshots_of("default")[0]


def pushed_paths(hub):
    return {each.path for each in files_named_in(pushed_catalog(hub))}


def pushed_cursor(hub):
    return max((stage.cursor for stage in pushed_catalog(hub).all_stages()), default=0)


def assert_always_whole(hub):
    """In every commit, the catalog has all its files."""
    for commit in hub.repos[REPO].commits:
        if "lake.json" in commit.blobs:
            catalog = decode_catalog(commit.blobs["lake.json"].data, REPO)
            assert all(commit.blobs[each.path].sha256 == each.sha256 for each in files_named_in(catalog))


def test_pull_then_export_needs_nothing_but_the_repo(hub, tmp_path, tokenizer_path):
    home = tmp_path / "first-machine"
    texts = documents(60)
    shutil.copytree(tokenizer_path.parent, home / "tokenizer")
    write_jsonl(home / "masks" / "filter.json", [{"sources": {"a": {}}, "scanned_sources": ["a"]}])
    (home / "masks" / "a.u8").write_bytes(bytes([1] + [0] * 57))
    keyed = [row | {"id": f"k{index}"} for index, row in enumerate(texts)]
    build(
        home,
        {"a": {"path": str(write_jsonl(home / "data.jsonl", keyed))}},
        {"exclude_dir": home / "masks", "hub_repo": REPO},
        tokenizer=str(home / "tokenizer" / "tokenizer.json"),
        benchmark=[{"name": "quiz", "path": str(write_jsonl(home / "quiz.jsonl", texts[5:6])), "columns": ["text"]}],
        exclude=[{"name": "gone", "path": str(write_jsonl(home / "gone.jsonl", [{"key": "k7"}]))}],
    )
    expected, funnel = contents(home / "out"), rows(Lake(home / "lake"), "FROM funnel")
    shutil.rmtree(home)

    assert hub.repos[REPO].private
    for commit in hub.repos[REPO].commits:
        for blob in commit.blobs.values():
            assert b"first-machine" not in blob.data and TOKEN.encode() not in blob.data
    assert mixlake_json("pull", REPO, cwd=tmp_path)["files"] == len(pushed_paths(hub))
    again = Lake(tmp_path / "lake")
    again.export(out=tmp_path / "out")
    assert contents(tmp_path / "out") == expected
    assert rows(again, "FROM funnel") == funnel and again.status()["stale"] == []
    assert push(again.path)["files"] == pull(again.path)["files"] == 0


def test_a_pulled_lake_joins_its_recipe_file_with_absolute_paths(hub, tmp_path):
    sources = {"a": {"path": str(write_jsonl(tmp_path / "a.jsonl", documents(30)))}}
    Lake(tmp_path / "one").build(write_recipe(tmp_path / "one", sources), out=tmp_path / "out", hub_repo=REPO)
    write_recipe(tmp_path / "two", sources)
    pull(tmp_path / "two")
    assert Lake(tmp_path / "two").status()["stale"] == []
    assert push(tmp_path / "two")["files"] == 0


# Small tasks, each pushed at once; the third task never ends, so the kill is sure to come in mid-source.
_STUCK_BUILD = """
import itertools, sys, threading
from mixlake import Lake
from mixlake.hub import mirror
from mixlake.stage import scheduler, task_state
scheduler._LARGEST_TASK, mirror.PUSH_SECONDS = 1, 0
real, calls = task_state.stage_task, itertools.count()
task_state.stage_task = lambda task: real(task) if next(calls) < 2 else threading.Event().wait()
Lake("lake", workers=1).build("recipe.toml", out="out", hub_repo=sys.argv[1])
"""


def test_a_killed_build_whose_lake_is_lost_goes_on_from_the_repo(hub, tmp_path, monkeypatch):
    for number in range(6):
        write_jsonl(tmp_path / "in" / f"{number}.jsonl", documents(350, number))
    recipe = write_recipe(tmp_path, {"a": {"path": "in"}})
    Lake(tmp_path / "plain").build(recipe, out=tmp_path / "expected")
    with subprocess.Popen([sys.executable, "-c", _STUCK_BUILD, REPO], cwd=tmp_path) as process:
        try:
            deadline = time.monotonic() + 120
            while not (REPO in hub.repos and "lake.json" in hub.repos[REPO].files and pushed_cursor(hub)):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
        finally:
            process.kill()
    shutil.rmtree(tmp_path / "lake")

    staged, real = [], task.stage_rows
    monkeypatch.setattr(task, "stage_rows", lambda batch, *rest: staged.extend(batch.ordinals) or real(batch, *rest))
    restored = []
    watch = lambda event: "restored" in event.text and restored.append(pushed_cursor(hub))  # noqa: E731
    Lake(tmp_path / "lake", workers=1, progress=watch).build(recipe, out=tmp_path / "out", hub_repo=REPO)
    unpushed = rows(Lake(tmp_path / "plain"), f"SELECT ordinal FROM documents WHERE ordinal > {restored[0]} ORDER BY 1")
    assert 0 < len(unpushed) < 6 * 350 and sorted(staged) == [ordinal for (ordinal,) in unpushed]
    assert contents(tmp_path / "out") == contents(tmp_path / "expected")
    assert pushed(hub).plan
    assert_always_whole(hub)


def test_a_build_makes_few_commits_and_its_rerun_none(hub, tmp_path):
    build(tmp_path, SOURCES, {"hub_repo": REPO})
    commits = len(hub.requests(COMMIT))
    assert 1 <= commits <= len(SOURCES) + 1
    build(tmp_path, SOURCES, {"hub_repo": REPO})
    assert len(hub.requests(COMMIT)) == commits


@pytest.mark.parametrize("fault", ["read-only", "no token", "may not create"])
def test_an_unwritable_repo_fails_before_any_work(hub, tmp_path, monkeypatch, fault):
    if fault == "read-only":
        hub.create(REPO, private=True, writable=False)
    hub.may_create = fault != "may not create"
    monkeypatch.setenv("HF_TOKEN", "" if fault == "no token" else TOKEN)
    with pytest.raises(SourceError, match=r"(?s)cannot write to the Hub repo me/lake.*hf auth login"):
        build(tmp_path, SOURCES, {"hub_repo": REPO})
    assert contents(tmp_path / "lake") == {}


def test_a_public_repo_needs_the_flag(hub, lake):
    hub.create(REPO)
    assert "--public" in mixlake("push", REPO, "--lake", lake, code=2).stderr
    assert not hub.requests("/upload|/commit")
    assert push(lake, public=True)["private"] is False
    assert pushed(hub).plan


@pytest.mark.parametrize("files", [{"data/train.csv": "a\n"}, {PUBLICATION_MARKER: "x"}])
def test_a_repo_of_another_kind_is_left_alone(hub, lake, files):
    hub.create(REPO, private=True)
    head = hub.commit(REPO, files)
    with pytest.raises(SourceError, match=r"not a lake"):
        push(lake, overwrite=True)
    assert hub.repos[REPO].head == head


def test_pull_names_a_missing_an_empty_and_a_misspelt_repo(hub, tmp_path):
    with pytest.raises(SourceError, match="cannot read the Hub repo me/lake"):
        pull(tmp_path / "lake")
    hub.create(REPO)
    with pytest.raises(SourceError, match="holds no lake"):
        pull(tmp_path / "lake")
    with pytest.raises(UsageError, match="OWNER/NAME"):
        pull(tmp_path / "lake", "lake")


@pytest.mark.parametrize("name", ["parts/a/", "lake.json", "tokenizers/"])
@pytest.mark.slow
def test_a_damaged_download_is_fetched_again_or_refused(hub, lake, tmp_path, name):
    push(lake)
    fault = hub.fail("corrupt", f"/resolve/.*{name}", times=math.inf)
    with pytest.raises(SourceError, match=f"cannot download {name}.*damaged"):
        pull(tmp_path / "copy")
    assert not (tmp_path / "copy/lake.json").exists()
    fault.times = fault.fired + 1
    pull(tmp_path / "copy")
    ours, theirs = (
        {name: data for name, data in contents(each).items() if name != "lake.json"}
        for each in (tmp_path / "copy", lake)
    )
    assert ours == theirs


@pytest.mark.slow
def test_broken_and_stalled_downloads_go_on_where_they_stopped(hub, tmp_path, monkeypatch):
    large = write_tokenizer(tmp_path, [f"word{number}" for number in range(50_000)])
    lake = build(tmp_path, SOURCES, tokenizer=str(large)).path
    push(lake)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DOWNLOAD_TIMEOUT", 1)
    faults = [hub.fail(kind, "/resolve/.*tokenizer", seconds=600 * (kind == "stall")) for kind in ("cut", 429, "stall")]
    pull(tmp_path / "copy")
    assert [fault.fired for fault in faults] == [1, 1, 1]
    assert hub.sent("/resolve/.*tokenizer") < 1.01 * (lake / "tokenizer.json").stat().st_size
    assert (tmp_path / "copy" / "tokenizer.json").read_bytes() == (lake / "tokenizer.json").read_bytes()


def test_a_damaged_local_file_is_not_pushed_and_is_mended_by_pull(hub, lake):
    push(lake)
    part = next(lake.glob("parts/a/*"))
    whole = part.read_bytes()
    part.write_bytes(whole[::-1])
    with pytest.raises(DamageError, match="damaged or missing"):
        push(lake, "me/other")
    assert "lake.json" not in hub.repos["me/other"].files
    assert pull(lake)["files"] == 1 and part.read_bytes() == whole


@pytest.mark.parametrize("kind", ["landed", "unheard", "drop", 429, 503])
def test_a_commit_lands_once_whatever_becomes_of_its_answer(hub, lake, kind):
    fault = hub.fail(kind, COMMIT)
    push(lake)
    assert fault.fired == 1 and len(hub.repos[REPO].commits) == 2
    assert len(hub.requests("/upload/")) == sum(path.endswith(".parquet") for path in pushed_paths(hub))


def test_a_push_that_landed_as_its_machine_died_is_known_as_its_own(hub, lake, tmp_path):
    hub.fail(lambda: shutil.copytree(lake, tmp_path / "as-it-died"), COMMIT)
    push(lake)
    replan(tmp_path / "as-it-died", 900)
    push(tmp_path / "as-it-died")
    assert pushed(hub).recipe.edits == {"merge_budget_tokens": 900}


def test_many_files_go_in_several_commits_with_the_catalog_last(hub, lake, monkeypatch):
    monkeypatch.setattr(repo, "FILES_PER_COMMIT", 3)
    hub.page_size = 4
    push(lake)
    replan(lake, 900)
    assert push(lake)["removed"] == 3  # the plan's tables
    assert max(len(commit.changed) for commit in hub.repos[REPO].commits) == 3
    assert_always_whole(hub)
    assert {path for path in hub.repos[REPO].files if "/" in path} == pushed_paths(hub)


@pytest.mark.slow
def test_two_machines_take_turns_but_cannot_overwrite_each_other(hub, lake, tmp_path):
    other = tmp_path / "other"
    push(lake)
    pull(other)
    replan(other, 900)
    push(other)
    with pytest.raises(SourceError, match="is ahead"):
        push(lake)
    pull(lake)
    assert tables_of(lake).snapshot.plan.digest == tables_of(other).snapshot.plan.digest

    replan(lake, 800)
    replan(other, 700)
    assert pull(lake)["files"] == 0 and tables_of(lake).snapshot.recipe.edits == {"merge_budget_tokens": 800}
    hub.fail(lambda: push(other), COMMIT)  # between this machine's look at the repo and its commit
    with pytest.raises(SourceError, match="another machine"):
        push(lake)
    with pytest.raises(SourceError, match="another machine"):
        Lake(lake).stage(hub_repo=REPO)
    with pytest.raises(StaleError, match="another machine"):
        pull(lake)
    assert pushed(hub).recipe.edits == {"merge_budget_tokens": 700}
    push(lake, overwrite=True)
    assert pushed(hub).recipe.edits == {"merge_budget_tokens": 800}
    assert_always_whole(hub)


def test_a_different_lake_is_replaced_only_when_asked(hub, lake, tmp_path):
    push(lake)
    stranger = build(tmp_path / "stranger", {"c": {"rows": documents(20, 3)}}).path
    with pytest.raises(SourceError, match="a different lake"):
        push(stranger)
    push(stranger, overwrite=True)
    with pytest.raises(StaleError, match="a different lake"):
        pull(lake)
    assert list(tables_of(lake).parts) == ["a", "b"]
    pull(lake, overwrite=True)
    assert [path.name for path in (lake / "stage").iterdir()] == ["c"]


def test_a_build_outlasts_an_outage_but_fails_while_anything_is_unpushed(hub, tmp_path):
    outage = hub.fail(503, COMMIT, times=math.inf)
    with pytest.raises(SourceError, match="the Hub answered 503"):
        build(tmp_path, SOURCES, {"hub_repo": REPO})
    assert json.loads((tmp_path / "out" / "manifest.json").read_text())["n_shards"] == 1
    outage.times = outage.fired + 2
    build(tmp_path, SOURCES, {"hub_repo": REPO})
    assert pushed(hub).plan
    assert "mixlake-push" not in {thread.name for thread in threading.enumerate()}


def test_a_build_that_fails_still_pushes_what_it_finished(hub, tmp_path):
    with pytest.raises(EmptyMixError):
        build(tmp_path, SOURCES, {"hub_repo": REPO}, clean={"min_chars": 5000})
    assert [each.source for each in pushed(hub).verdicts] == ["a", "b"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("crawl/*.jsonl", "crawl/*.jsonl"),
        ("/home/ann/crawl/*.jsonl", "(elsewhere)/*.jsonl"),
        ("~/crawl/", "(elsewhere)/crawl"),
        ("file:///home/ann/a.csv", "(elsewhere)/a.csv"),
        ("https://ann:pw@example.org:8443/a.csv?signature=x#y", "https://example.org:8443/a.csv"),
        ("https://example.org:8443/@ann/a.csv", "https://example.org:8443/@ann/a.csv"),
        ("s3://key:se/cret@bucket/part-?.csv", "s3://bucket/part-?.csv"),
        ("hf://datasets/me/set@v1/a.csv", "hf://datasets/me/set@v1/a.csv"),
        ("zip://a.csv::/home/ann/all.zip", "zip://a.csv::(elsewhere)/all.zip"),
    ],
)
def test_paths_lose_what_is_local_or_secret(path, expected):
    assert portable_path(path) == portable_path(expected) == expected
