"""The Hub's signed links, quotas and refusals, and its own Parquet copies. Waits move the stand-in's clock."""

import math
import shutil
from pathlib import Path

import pytest
from huggingface_hub import HfApi
from making import build, documents
from remote_data import DATA, jsonl, jsonl_gz, parquet, records, result, save

from mixlake import Lake
from mixlake.errors import SourceError, UsageError
from mixlake.hub import repo
from mixlake.inputs.find.locate import locate
from mixlake.inputs.remote import downloads, readers, retries
from mixlake.messages.progress import Progress
from mixlake.recipe.model import Source

CONVERTED = "refs/convert/parquet"


@pytest.fixture(autouse=True)
def waits(hub, monkeypatch):
    """The long pauses that were made."""
    made = []

    def skip(seconds):
        if seconds > 1:
            made.append(seconds)
            hub.skipped += seconds

    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(downloads, "check_cancelled", lambda pause=0: skip(pause))
    return made


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(tmp_path_factory.mktemp("built"), {"a": {"rows": documents(40)}, "b": {"rows": documents(40, 1)}})


@pytest.fixture
def lake(built, tmp_path):
    lines = []
    lake = Lake(shutil.copytree(built.path, tmp_path / "lake"), progress=lambda event: lines.append(event.text))
    lake.lines = lines
    return lake


def files_of(progress=None, **keys):
    return locate(Source(name="web", **{"hub": "me/web"} | keys), Path(), progress or Progress()).files


@pytest.fixture(scope="module", params=["parquet", "jsonl.gz", "jsonl"])
def dataset(request, tmp_path_factory):
    """An extension, two files that have it, and what a build gives when they are on disk."""
    write = {"parquet": parquet, "jsonl.gz": jsonl_gz, "jsonl": jsonl}[request.param]
    files = {f"part-{n}.{request.param}": write(records(1000, n)) for n in range(2)}
    folder = tmp_path_factory.mktemp("disk")
    return request.param, files, result(folder, path=str(save(folder / "in", files)))


@pytest.mark.parametrize("source", [{"hub": "me/web"}, {"path": "hf://datasets/me/web/*"}])
@pytest.mark.slow
def test_a_file_costs_one_call_to_the_resolver(hub, tmp_path, source, dataset):
    extension, files, from_disk = dataset
    hub.commit("me/web", files)
    hub.refuses_links_once = True
    assert result(tmp_path, **source) == from_disk
    assert hub.resolved == dict.fromkeys(files, 1)
    assert extension == "jsonl" or len(hub.requests(DATA)) > 4


def test_a_link_is_renewed_once_in_each_hour(hub, monkeypatch):
    monkeypatch.setattr(readers, "_SMALLEST_BLOCK", 1000)
    data = jsonl_gz(records(300))
    hub.commit("me/web", {"a.jsonl.gz": data})
    [file] = files_of()
    for hour in range(1, 4):
        with file.open() as reader:
            assert reader.read() == data
        file.cache.forget()
        assert hub.resolved["a.jsonl.gz"] == hour
        hub.skipped += 3600
    assert len(hub.requests(DATA)) > 48


def test_a_file_server_that_goes_on_refusing_is_quoted_without_the_signature(hub):
    hub.commit("me/web", {"a.jsonl.gz": jsonl_gz(records(3))})
    hub.link_seconds = 0
    with pytest.raises(SourceError, match=r"a\.jsonl\.gz.*403 Forbidden \(Request has expired\)") as error:
        files_of()[0].fetch(0, 10)
    assert not any(signature in str(error.value) for signature in hub.links)


def test_a_spent_quota_is_waited_out(hub, waits):
    files = {f"{n}.jsonl.gz": jsonl_gz(records(3, n)) for n in range(7)}
    hub.commit("me/web", files)
    hub.quotas, events = {"resolvers": 4, "api": 1}, []
    assert [file.fetch(0, file.size) for file in files_of(Progress(events.append))] == list(files.values())
    assert len(waits) == len([each for each in hub.log if each.status == 429]) >= 2
    assert all(290 < seconds <= 300 for seconds in waits)
    assert "(you have used your quota of api)" in events[0].text and "again in 5 min" in events[0].text


def test_the_limit_on_commits_is_waited_out_for_as_long_as_its_words_say(hub, lake, waits, monkeypatch):
    monkeypatch.setattr(repo, "FILES_PER_COMMIT", 4)
    hub.commits_an_hour = 2
    lake.push("me/lake")
    assert waits == [3600] and "lake.json" in hub.repos["me/lake"].files
    assert any("rate limit for repository commits" in line and "again in 60 min" in line for line in lake.lines)


def test_a_pull_costs_one_call_for_each_file(hub, lake, tmp_path):
    lake.push("me/lake")
    hub.refuses_links_once = True
    hub.fail("cut", r"/resolve/.*parts/a/", skip=1)
    assert Lake(tmp_path / "copy").pull("me/lake")["files"] + 1 == len(hub.resolved)
    assert set(hub.resolved.values()) == {1}


def test_a_full_folder_is_refused_at_once_and_in_the_hubs_own_words(hub, lake, monkeypatch):
    hub.folder_limit = 1
    with pytest.raises(SourceError, match=r"400 Bad Request \(too many files per directory"):
        lake.push("me/lake")
    assert len(hub.requests("/commit/")) == 1
    monkeypatch.setattr(repo, "FILES_PER_FOLDER", 1)
    with pytest.raises(SourceError, match="files, and the Hub takes 1"):
        lake.push("me/other")
    assert not hub.requests("/upload/me/other")


@pytest.mark.parametrize(("status", "attempts"), [("403 Forbidden", 1), ("400 Bad Request", 1), ("503 Busy", 9)])
def test_xets_refusals_are_not_taken_for_network_faults(hub, lake, monkeypatch, status, attempts):
    calls = []

    def upload(*_, **__):
        calls.append(1)
        raise ConnectionError(f"Network error: HTTP status client error ({status}), domain: https://a/b?sig=secret")

    monkeypatch.setattr(HfApi, "preupload_lfs_files", upload)
    with pytest.raises(SourceError, match=status) as error:
        lake.push("me/lake")
    assert len(calls) == attempts and "secret" not in str(error.value)


def test_a_refused_xet_token_keeps_the_hubs_reason(hub, lake, monkeypatch):
    pytest.importorskip("hf_xet")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", False)
    monkeypatch.setenv("HF_XET_DATA_DEFAULT_CAS_ENDPOINT", hub.url)
    hub.xet_refusal = "Private repository storage limit reached"
    with pytest.raises(SourceError, match=r"403 Forbidden \(Private repository storage limit reached"):
        lake.push("me/lake")
    assert len(hub.requests("/xet-write-token/")) == 2


def test_a_source_is_refused_in_the_hubs_own_words(hub):
    hub.commit("me/web", {"a.jsonl": "{}"})
    hub.fail(451, "/tree/", times=math.inf)
    with pytest.raises(SourceError, match=r"451 .*\(injected\)"):
        files_of()


def test_config_chooses_a_folder_of_the_hubs_own_copy(hub, tmp_path):
    paths = ["en/train/0000.parquet", "en/test/0000.parquet", "de/partial-train/0000.parquet", "old/web-train.parquet"]
    paths += [f"big/train-part{n}/0000.parquet" for n in range(2)]
    hub.commit("me/web", {"web.py": "raise SystemExit"})
    commit = hub.convert("me/web", {path: parquet(records(5 + n, n)) for n, path in enumerate(paths)})
    events = []

    def names(**keys):
        return [file.name for file in files_of(Progress(events.append), **{"revision": CONVERTED} | keys)]

    assert names(config="en") == paths[:1] and names(config="en", split=("test",)) == paths[1:2]
    assert names(config="old") == paths[3:4] and names(config="big") == paths[4:] and not events
    assert names(config="de") == paths[2:3] and "only the start" in events[-1].text
    assert len(names(revision=commit)) > 1 and "folders are read as one" in events[-1].text
    with pytest.raises(UsageError, match=r"(?s)several configs.*big, de, en, old"):
        names()
    with pytest.raises(SourceError, match=f'(?s)made by a script.*revision = "{CONVERTED}"'):
        names(revision=None)
    for _ in range(2):  # the second build reads at the pinned commit
        assert len(result(tmp_path, hub="me/web", revision=CONVERTED, config="en")[1]) == 5


@pytest.mark.parametrize("command", ["push", "publish"])
@pytest.mark.slow
def test_squash_leaves_only_the_head_and_names_a_tag_that_keeps_more(hub, tmp_path, command):
    lake = build(tmp_path, {"a": {"rows": documents(5)}})
    getattr(lake, command)("me/a")
    before = {data for path, data in hub.repos["me/a"].files.items() if path.endswith(".parquet")}
    lake = build(tmp_path, {"a": {"rows": documents(6, 1)}})
    getattr(lake, command)("me/a")
    assert before <= {data for _, data in hub.everything_in("me/a")}
    head = hub.repos["me/a"].files
    assert getattr(lake, command)("me/a", squash=True)["files"] == 0
    assert {data for _, data in hub.everything_in("me/a")} == set(head.values()) and not before & set(head.values())
    assert not [warning for warning in lake.warnings if "me/a" in warning]
    hub.repos["me/a"].tags["v1"] = hub.repos["me/a"].head
    getattr(lake, command)("me/a", squash=True)
    assert "earlier files under refs/tags/v1" in lake.warnings[-1]
