"""`push`, `pull` and `--mirror` with a bucket, through s3fs against moto."""

import json
import math
import shutil
import subprocess
import sys
import traceback

import pytest
from making import build, contents, documents, rows, tables_of, write_jsonl, write_recipe
from test_erasure_on_the_hub import RECIPE, erase, traces
from test_erasure_on_the_hub import SOURCES as WITH_SECRET

from mixlake import Lake
from mixlake.cli.main import main
from mixlake.errors import DamageError, SourceError, StaleError, UsageError
from mixlake.storage.buckets import Bucket

SOURCES = {"a": {"rows": documents(40, 1)}, "b": {"rows": documents(40, 2)}}
COMMIT = "PUT .*/catalogs/"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    build(folder, SOURCES)
    return folder


@pytest.fixture
def lake(built, tmp_path):
    return Lake(shutil.copytree(built / "lake", tmp_path / "lake"))


def pulled(url, folder):
    (lake := Lake(folder)).pull(url)
    return lake


def budget_of(lake):
    return tables_of(lake.path).snapshot.recipe.edits.get("merge_budget_tokens")


def assert_only_the_head_is_left(s3):
    [(_, head)] = [each for each in s3.everything() if "/catalogs/" in each[0]]
    files = {f"Lake/files/{entry[0]:010}/{path}" for path, entry in json.loads(head)["files"].items()}
    assert {key for key in s3.objects() if "/files/" in key} == files


@pytest.mark.parametrize("kind", ["s3", "file"])
def test_a_pulled_lake_exports_the_same_bytes(s3, built, lake, tmp_path, kind):
    url = s3.url if kind == "s3" else f"file://{tmp_path}/mirror"
    sent = lake.push(url)
    (copy := pulled(url + "/", tmp_path / "copy")).export(out=tmp_path / "out")
    assert contents(tmp_path / "out") == contents(built / "out")
    assert sent["files"] > 0 == copy.push(url)["files"] == copy.pull(url)["files"]
    copy.plan(merge_budget_tokens=900)
    assert copy.push(url)["removed"] == 3  # the plan's tables
    lake.pull(url)
    assert budget_of(lake) == 900
    for _, data in [*s3.everything(), *contents(lake.path).items()]:
        assert b"AKIADUMMY" not in data and b"dummy-secret" not in data


@pytest.mark.parametrize("moment", ["PUT .*/files/", COMMIT])
@pytest.mark.parametrize("turns", [1, 2])  # after two, the loser's number is free again
@pytest.mark.slow
def test_of_two_machines_that_push_at_once_one_wins_and_the_other_is_told(s3, lake, tmp_path, moment, turns):
    lake.push(s3.url)
    other = pulled(s3.url, tmp_path / "other")
    lake.plan(merge_budget_tokens=800)

    def get_ahead():
        for tokens in (600, 700)[-turns:]:
            other.plan(merge_budget_tokens=tokens)
            other.push(s3.url)

    s3.fail(get_ahead, moment)
    with pytest.raises(SourceError, match="changes from another machine"):
        lake.push(s3.url)
    assert budget_of(pulled(s3.url, tmp_path / "third")) == 700 and budget_of(lake) == 800
    assert_only_the_head_is_left(s3)
    with pytest.raises(StaleError, match="another machine"):
        lake.pull(s3.url)
    lake.push(s3.url, overwrite=True)
    assert budget_of(pulled(s3.url, tmp_path / "fourth")) == 800


@pytest.mark.slow
def test_a_slow_deletion_takes_no_file_that_a_later_push_needs(s3, lake, tmp_path):
    lake.push(s3.url)
    other = pulled(s3.url, tmp_path / "other")
    lake.plan(merge_budget_tokens=800)
    s3.fail(lambda: other.push(s3.url, overwrite=True), "DELETE .*/plan/")  # which wants that very file back
    lake.push(s3.url)
    assert budget_of(pulled(s3.url, tmp_path / "third")) is None


@pytest.mark.parametrize("kind", ["landed", (503, "SlowDown"), (409, "ConditionalRequestConflict")])
def test_a_catalog_lands_once_whatever_becomes_of_its_answer(s3, lake, kind):
    faults = [s3.fail(kind, each) for each in (COMMIT, "PUT .*/files/", "PUT .*mixlake-mirror", "list-type")]
    lake.push(s3.url)
    assert [each.fired for each in faults] == [1] * 4 and "Lake/catalogs/0000000001.json" in s3.objects()
    assert_only_the_head_is_left(s3)


@pytest.mark.parametrize(
    ("answer", "attempts", "way_out"),
    [
        ((400, "ExpiredToken"), 1, "AWS_ACCESS_KEY_ID"),
        ((403, "SignatureDoesNotMatch"), 1, "AWS_ACCESS_KEY_ID"),
        ((503, "ServiceUnavailable"), 9, "run this again"),
    ],
)
def test_a_refusal_is_named_without_keys_and_finished_uploads_are_kept(s3, lake, answer, attempts, way_out):
    fault = s3.fail(answer, COMMIT, times=math.inf)
    with pytest.raises(SourceError, match=f"(?s)answered {answer[0]} {answer[1]}.*{way_out}") as error:
        lake.push(s3.url)
    printed = "".join(traceback.format_exception(error.value))
    assert fault.fired == attempts and "AKIADUMMY" not in printed and "Signature=" not in printed
    fault.times = 0
    assert lake.push(s3.url)["files"] == 1


def test_listings_go_on_past_a_full_page(s3, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "4")
    s3.keep_versions()
    bucket, paths = Bucket(s3.url), [f"files/{number}" for number in range(8)]
    for path in paths * 2:
        bucket.put(path, b"abc")
    assert bucket.sizes("files") == dict.fromkeys(paths, 3)
    bucket.remove(paths[0])
    assert len(bucket.old_versions("files")) == 10
    assert any("continuation-token" in line for line in s3.log) and any("key-marker" in line for line in s3.log)
    bucket.remove_versions(bucket.old_versions("files"))
    assert sorted(key for key, _ in s3.everything()) == [f"Lake/{path}" for path in paths[1:]]


@pytest.mark.parametrize("is_versioned", [False, True])
@pytest.mark.slow
def test_after_an_erasure_no_object_holds_the_text(s3, tmp_path, is_versioned):
    if is_versioned:
        s3.keep_versions()
    lake = build(tmp_path, WITH_SECRET, {"mirror": s3.url}, **RECIPE)
    [(ids,)] = rows(lake, "SELECT tokens FROM kept WHERE key = 'k20'")
    assert traces(s3.everything(), ids)
    lake = erase(tmp_path)
    refusal = s3.fail((403, "AccessDenied"), "DELETE ", times=math.inf)
    with pytest.raises(SourceError, match="cannot delete"):
        lake.push(s3.url)
    refusal.times = 0
    if is_versioned:
        for _ in range(2):
            with pytest.raises(StaleError, match=f"mixlake push {s3.url} --squash"):
                lake.push(s3.url)
        assert traces(s3.everything(), ids)
    lake.push(s3.url, squash=is_versioned)
    assert not traces(s3.everything(), ids)
    pulled(s3.url, tmp_path / "copy").export(out=tmp_path / "there")
    assert contents(tmp_path / "there") == contents(tmp_path / "out")
    for tokens in (900, 800):  # the old versions that these leave are from after the erasure
        lake.plan(merge_budget_tokens=tokens)
        assert lake.push(s3.url)["removed"]


def test_a_store_that_ignores_the_condition_is_refused(s3, lake):
    s3.honours_conditions = False
    with pytest.raises(SourceError, match="only if it is absent"):
        lake.push(s3.url)
    assert s3.objects() == []


def test_a_wrong_place_is_refused_and_left_alone(s3, lake):
    with pytest.raises(SourceError, match="make the bucket first"):
        lake.push("s3://no-such-bucket/lake")
    with pytest.raises(SourceError, match="holds no lake"):
        lake.pull(s3.url)
    Bucket(s3.url).put("files/notes.txt", b"mine")
    with pytest.raises(SourceError, match="not a mirror's"):
        lake.push(s3.url, overwrite=True)
    with pytest.raises(UsageError, match="no password") as error:
        lake.push(f"s3://me:se/cret@{s3.bucket}/x")
    assert "cret" not in str(error.value) and s3.objects() == ["Lake/files/notes.txt"]


def test_a_public_bucket_needs_the_flag(s3, lake):
    s3.client.put_bucket_acl(Bucket=s3.bucket, ACL="public-read")
    with pytest.raises(UsageError, match="--public"):
        lake.push(s3.url)
    assert s3.objects() == [] and lake.push(s3.url, public=True)["private"] is False


def test_damage_on_either_side_is_named_and_a_lost_object_is_sent_again(s3, lake, tmp_path):
    lake.push(s3.url)
    key = next(key for key in s3.objects() if "/parts/" in key)
    part = lake.path / key.split("/", 3)[3]
    s3.client.put_object(Bucket=s3.bucket, Key=key, Body=part.read_bytes()[::-1])
    with pytest.raises(SourceError, match="is damaged"):
        pulled(s3.url, tmp_path / "copy")
    s3.client.delete_object(Bucket=s3.bucket, Key=key)
    assert lake.push(s3.url)["files"] == 2
    pulled(s3.url, tmp_path / "copy")
    part.write_bytes(part.read_bytes()[::-1])
    with pytest.raises(DamageError):
        lake.push(s3.url + "2")


def test_a_missing_extra_is_named(lake, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    with pytest.raises(SourceError, match=r"pip install 'mixlake\[s3\]'"):
        lake.push("s3://lab/lake")


def test_a_lake_at_a_url_is_pointed_to_the_mirror(capsys):
    assert main(["status", "--lake", "s3://me:secret@lab/lake"]) == 2
    assert "--mirror URL" in (printed := capsys.readouterr().err) and "secret" not in printed


_EAGER_BUILD = """
import sys
from mixlake import Lake
from mixlake.hub import mirror
from mixlake.stage import scheduler
scheduler._LARGEST_TASK, mirror.PUSH_SECONDS = 1, 0
Lake("lake", workers=1).build("recipe.toml", out="out", mirror=sys.argv[1])
"""


@pytest.mark.slow
def test_builds_whose_machines_vanish_end_with_the_bytes_of_a_local_one(s3, tmp_path):
    for number in range(4):
        write_jsonl(tmp_path / "in" / f"{number}.jsonl", documents(300, number))
    recipe = write_recipe(tmp_path, {"a": {"path": "in"}})
    Lake(tmp_path / "plain", workers=1).build(recipe, out=tmp_path / "expected")
    for moment, skip in (("PUT .*/files/", 1), (COMMIT, 0), ("DELETE ", 0)):
        with subprocess.Popen([sys.executable, "-c", _EAGER_BUILD, s3.url], cwd=tmp_path) as process:
            fault = s3.fail(process.kill, moment, skip=skip)
        fault.times = 0
        assert process.returncode == -9 or moment == "DELETE "  # the last run may have nothing to delete
        for folder in ("lake", "out"):
            shutil.rmtree(tmp_path / folder, ignore_errors=True)
    events = []
    Lake(tmp_path / "lake", workers=1, progress=events.append).build(recipe, out=tmp_path / "out", mirror=s3.url)
    assert any("restored" in event.text for event in events)
    assert contents(tmp_path / "out") == contents(tmp_path / "expected")
    assert_only_the_head_is_left(s3)
