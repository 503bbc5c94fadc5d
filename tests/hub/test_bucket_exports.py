"""`--out URL`, and the commands that take an export's URL, through s3fs against moto."""

import json
import math
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pyarrow as pa
import pytest
from clusters import Dask
from making import build, contents, documents, open_lake, write_jsonl, write_recipe, write_toml
from test_erasure_on_the_hub import RECIPE, erase
from test_erasure_on_the_hub import SOURCES as WITH_SECRET

from mixlake import Lake, Recipe, ShardReader, verify
from mixlake.cli.main import main
from mixlake.errors import BusyError, SourceError, StaleError, UsageError
from mixlake.export import routing
from mixlake.export.options import FORMATS
from mixlake.storage import multipart
from mixlake.storage.buckets import Bucket
from mixlake.storage.uploads import BucketOutput
from mixlake.workers.executors import Workers

SOURCES = {"a": {"rows": documents(60, 1)}, "b": {"rows": documents(60, 2)}}
MIX = {"shard_tokens": 3000, "val_stride": 6}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    build(folder, SOURCES, mix=MIX)
    return folder


@pytest.fixture
def lake(built, tmp_path):
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    return open_lake(tmp_path)


def stored(s3, folder="Lake/"):
    """Like `contents`, for a folder of the bucket."""
    keys = (key for key in s3.objects() if key.startswith(folder) and "/." not in key)
    return {key.removeprefix(folder): s3.client.get_object(Bucket=s3.bucket, Key=key)["Body"].read() for key in keys}


def put(s3, name, data):
    s3.client.put_object(Bucket=s3.bucket, Key=f"Lake/{name}", Body=data)


def writes(s3):
    """The files that have been written or deleted since the last call, apart from the marker."""
    lines, s3.log[:] = list(s3.log), []
    found = (line.partition("?")[0].replace(f"/{s3.bucket}/Lake/", "") for line in lines if "/Lake/" in line)
    return [line for line in found if line.startswith(("PUT", "DELETE")) and "mixlake-export" not in line]


@pytest.fixture
def small_parts(monkeypatch):
    """A small mix is written as a large one is: through the disk, in several stretches, and in several parts."""
    monkeypatch.setattr(routing, "_SMALLEST_BUCKET", 1500)
    monkeypatch.setattr(Workers, "are_local", False)
    monkeypatch.setattr(multipart, "PART_BYTES", 4000)
    monkeypatch.setattr("moto.s3.models.S3_UPLOAD_PART_MIN_SIZE", 1)


@pytest.mark.parametrize(
    "format", [each if each in ("bin", "megatron") else pytest.param(each, marks=pytest.mark.slow) for each in FORMATS]
)
def test_a_bucket_gets_the_bytes_of_a_folder_and_the_manifest_last(s3, lake, tmp_path, format):
    lake.export(format, tmp_path / "local", val_by="source")
    lake.export(format, s3.url, val_by="source")
    assert stored(s3) == contents(tmp_path / "local") and writes(s3)[-1] == f"PUT {FORMATS[format].manifest}"
    audit = verify(s3.url, lake=lake.path)
    assert audit.ok and audit.shards_sha256 == verify(tmp_path / "local").shards_sha256
    assert not list(lake.path.glob(".upload-*"))


@pytest.mark.parametrize(("format", "kind"), [("megatron", "s3"), ("flat", "file"), ("jsonl", "s3")])
def test_a_disk_with_little_room_never_holds_the_whole_export(
    s3, lake, tmp_path, small_parts, monkeypatch, format, kind
):
    lake.export(format, tmp_path / "local")
    size, spooled, write = sum(map(len, contents(tmp_path / "local").values())), [], routing.write

    def measuring(destination, spools, task):
        files = map(pa.ipc.open_file, destination.out.rglob("*.arrow"))
        spooled.append(sum(file.read_all().num_rows for file in files))
        return write(destination, spools, task)

    monkeypatch.setattr(routing, "write", measuring)
    monkeypatch.setattr(BucketOutput, "spool_room", lambda _: size // 4)
    lake.export(format, s3.url if kind == "s3" else f"file://{tmp_path}/there")
    assert (stored(s3) if kind == "s3" else contents(tmp_path / "there")) == contents(tmp_path / "local")
    assert 0 < max(spooled) < 60 and "little room" in lake.notes[-1]  # of 120 documents
    assert any("partNumber=3" in line for line in s3.log) == (format == "megatron")


def test_a_second_export_uploads_only_what_is_missing_or_damaged(s3, lake, built):
    lake.export(out=s3.url)
    shard = stored(s3)["mix/shard-0001.bin"]
    writes(s3)
    lake.export(out=s3.url + "/")
    assert writes(s3) == []
    put(s3, "mix/shard-0001.bin", shard[:-2] + b"\1\0")
    s3.client.delete_object(Bucket=s3.bucket, Key="Lake/val/shard-0000.bin")
    put(s3, "mix/shard-0099.bin", b"")
    faults = {each["file"]: each["problem"] for each in reversed(verify(s3.url).faults)}
    assert "sha256" in faults["mix/shard-0001.bin"] and faults["val/shard-0000.bin"] == "is missing"
    assert "stray" in faults["mix/shard-0099.bin"]
    with pytest.raises(StaleError, match="no export lists"):
        lake.export(out=s3.url, overwrite=True)
    s3.client.delete_object(Bucket=s3.bucket, Key="Lake/mix/shard-0099.bin")
    writes(s3)
    lake.export(out=s3.url)
    first, *shards, last = writes(s3)
    assert (first, last) == ("DELETE manifest.json", "PUT manifest.json")
    assert sorted(shards) == ["PUT mix/shard-0001.bin", "PUT val/shard-0000.bin"]
    assert stored(s3) == contents(built / "out")


def test_overwriting_deletes_only_the_files_that_were_listed(s3, lake, tmp_path):
    lake.export(out=s3.url)
    put(s3, "mix/mine.txt", b"mine")
    with pytest.raises(StaleError, match=f"{s3.url} holds another export: it is in the format bin"):
        lake.export("llmc", s3.url)
    lake.export("llmc", s3.url, overwrite=True)
    lake.export("llmc", tmp_path / "local")
    assert stored(s3) == contents(tmp_path / "local") | {"mix/mine.txt": b"mine"}


def test_a_forgotten_overwrite_is_refused_before_a_row_is_read(s3, lake, tmp_path):
    lake.build(out=s3.url)
    write_jsonl(tmp_path / "a.jsonl", documents(60, 3))
    parts = set(lake.path.glob("parts/*/*"))
    with pytest.raises(StaleError, match="--overwrite"):
        lake.build(out=s3.url)
    assert set(lake.path.glob("parts/*/*")) <= parts


def test_an_expired_key_is_named_and_finished_uploads_are_kept(s3, lake, built):
    fault = s3.fail((400, "ExpiredToken"), "PUT .*val/shard-0000", times=math.inf)
    with pytest.raises(SourceError, match=r"(?s)ExpiredToken.*AWS_ACCESS_KEY_ID") as error:
        lake.export(out=s3.url)
    assert "AKIADUMMY" not in str(error.value) and "manifest.json" not in stored(s3)
    assert "unfinished" in verify(s3.url).faults[0]["problem"]
    fault.times = 0
    landed = {f"PUT {name}" for name in stored(s3) if name.endswith(".bin")}
    writes(s3)
    lake.export(out=s3.url)
    assert landed and landed.isdisjoint(writes(s3)) and stored(s3) == contents(built / "out")


@pytest.mark.parametrize("kind", ["landed", (503, "SlowDown")])
def test_a_passing_failure_changes_no_byte(s3, lake, tmp_path, small_parts, kind):
    moments = ("PUT .*mixlake-export", "partNumber=2", "POST .*uploadId", r"PUT .*\.idx", "PUT .*manifest", "list-type")
    faults = [s3.fail(kind, each) for each in moments]
    lake.export("megatron", s3.url)
    lake.export("megatron", tmp_path / "local")
    assert all(each.fired for each in faults) and stored(s3) == contents(tmp_path / "local")


def test_the_parts_of_a_killed_upload_are_deleted_and_no_others(s3, lake):
    lake.export("flat", s3.url)
    for name in ("train.bin", "mine.bin"):
        s3.client.create_multipart_upload(Bucket=s3.bucket, Key=f"Lake/{name}")
    with pytest.raises(StaleError):
        lake.export("bin", s3.url)
    assert len(s3.client.list_multipart_uploads(Bucket=s3.bucket)["Uploads"]) == 2  # they may be a live export's
    lake.export("flat", s3.url)
    assert [each["Key"] for each in s3.client.list_multipart_uploads(Bucket=s3.bucket)["Uploads"]] == ["Lake/mine.bin"]


def test_of_two_machines_that_export_at_once_the_overtaken_one_is_told(s3, lake, built, tmp_path):
    other = Lake(shutil.copytree(built, tmp_path / "other") / "lake")
    s3.fail(lambda: other.export("llmc", s3.url, overwrite=True), "PUT .*shard-0001")
    with pytest.raises(BusyError, match=s3.url):
        lake.export(out=s3.url)
    assert json.loads(stored(s3)["manifest.json"])["format"] == "llmc"


def test_the_url_stands_for_its_snapshot(s3, lake, tmp_path, capsys):
    first = lake.export(out=s3.url)["snapshot"]
    expected = lake.snapshot().why(at=f"{tmp_path}/out/mix/shard-0001.bin:77")
    lake.gc(drop=tmp_path / "out")
    lake.export(out=s3.url)
    lake.plan(merge_budget_tokens=900)
    lake.gc()
    assert [each["exports"] for each in lake.mixes() if each["snapshot"] == first] == [[s3.url]]
    assert lake.snapshot().diff(s3.url)["before"]["snapshot"] == first
    assert main(["why", "--lake", str(lake.path), "--json", "--at", f"{s3.url}/mix/shard-0001.bin:77"]) == 0
    assert json.loads(capsys.readouterr().out)["at"]["id"] == expected["at"]["id"]
    assert lake.snapshot(s3.url).why(at="1:77")["documents"] == expected["documents"]
    with pytest.raises(UsageError, match="no finished export"):
        lake.snapshot().why(at=f"s3://{s3.bucket}/else/shard-0001.bin:77")
    with pytest.raises(UsageError, match=f"did you mean {s3.url}"):
        lake.snapshot(f"s3://{s3.bucket}")
    more = SOURCES | {"c": {"rows": documents(30, 3)}}
    recipe = write_recipe(tmp_path, more, "next.toml", mix={"after": s3.url, "val_from": s3.url})
    assert lake.build(recipe, mix="next", out=tmp_path / "next")["manifest"]["after"] == first
    lake.gc(drop="next"), lake.gc(drop=tmp_path / "next")
    assert lake.gc(drop=s3.url + "/")["snapshots"] == [first]


def test_a_takedown_names_the_export_and_then_its_old_versions(s3, tmp_path):
    s3.keep_versions()
    build(tmp_path, WITH_SECRET, {"out": s3.url}, **RECIPE)
    lake = erase(tmp_path)
    assert any(f"the export {s3.url} holds 1 document" in each for each in lake.warnings)
    assert "has had erased" in verify(s3.url, lake=lake.path).faults[0]["problem"]
    lake.warnings.clear()
    lake.build(out=s3.url, overwrite=True)
    assert [each for each in lake.warnings if s3.url in each and "old version" not in each] == []
    assert any("old version" in each for each in lake.warnings) and stored(s3) == contents(tmp_path / "out")


def test_the_record_of_an_export_outlives_the_machine(s3, tmp_path):
    mirror = {"mirror": s3.url + "-mirror"}
    first = build(tmp_path, WITH_SECRET, {"out": s3.url} | mirror, **RECIPE).snapshot().id
    build(tmp_path, WITH_SECRET, {"merge_budget_tokens": 500} | mirror, **RECIPE)
    shutil.rmtree(tmp_path / "lake")
    lake = erase(tmp_path, **mirror)
    assert any(f"the export {s3.url} holds 1 document" in each for each in lake.warnings)
    assert lake.snapshot(s3.url).id == first
    second = lake.export(out=s3.url, overwrite=True)["snapshot"]
    for name, drop in (("other", None), ("third", s3.url)):
        lake.gc(drop=drop)
        lake.push(mirror["mirror"])
        (other := Lake(tmp_path / name)).pull(mirror["mirror"])
        assert {each["snapshot"]: each["exports"] for each in other.mixes()} == {second: [] if drop else [s3.url]}


def test_a_base_recipe_in_another_folder_may_name_a_url(tmp_path):
    write_recipe(tmp_path / "base", SOURCES, mix={"after": "s3://lab/run"})
    assert Recipe.load(write_toml(tmp_path / "recipe.toml", extends="base/recipe.toml")).mix.after == "s3://lab/run"


def test_the_work_folder_of_a_killed_export_is_swept_and_a_live_one_is_not(lake):
    (dead := lake.path / ".upload-0123456789abcdef").mkdir()
    (dead / "spool.arrow").write_text("erased text")
    with lake._files().uploading("s3://lab/x") as live:
        with pytest.raises(BusyError, match="s3://lab/x"), lake._files().uploading("s3://lab/x"):
            pass
        dead.mkdir()
        lake.gc()
        assert live.exists() and not dead.exists()


def test_the_printed_command_fetches_the_folder_that_the_settings_name(lake, built, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["export", "--out", f"file://{tmp_path}/a run"]) == 0
    *_, fetch, read = capsys.readouterr().out.splitlines()
    subprocess.run([sys.executable, *shlex.split(fetch.partition(": ")[2])[1:]], check=True)
    assert '"export/a run"' in read and contents(tmp_path / "export/a run") == contents(built / "out")
    with pytest.raises(UsageError, match="fetch its files first"):
        ShardReader(f"file://{tmp_path}/a run")


def test_a_wrong_place_is_refused_before_any_work(s3, tmp_path):
    recipe, lake = write_recipe(tmp_path, SOURCES), Lake(tmp_path / "lake")
    with pytest.raises(SourceError, match="make the bucket first"):
        lake.build(recipe, out="s3://no-such-bucket/x")
    with pytest.raises(UsageError, match="no password") as error:
        lake.build(recipe, out=f"s3://me:secret@{s3.bucket}/x")
    assert "secret" not in str(error.value)
    Bucket(s3.url).put(".mixlake-mirror", b"")
    with pytest.raises(StaleError, match="holds the mirror of a lake"):
        lake.build(recipe, out=s3.url)
    s3.client.put_bucket_acl(Bucket=s3.bucket, ACL="public-read")
    with pytest.raises(UsageError, match="--public"):
        lake.build(recipe, out=s3.url + "2")
    assert not list(lake.path.glob("parts/*/*"))
    assert lake.build(recipe, out=s3.url + "2", public=True)["out"] == s3.url + "2"


@pytest.mark.slow
def test_a_cluster_exports_to_a_bucket_without_its_keys(s3, lake, tmp_path, small_parts):
    pytest.importorskip("distributed")
    with ExitStack() as stack:
        keyless = {name: value for name, value in os.environ.items() if "ACCESS_KEY" not in name}
        dask = Dask(tmp_path, stack, keyless)
        dask.worker()
        for format in FORMATS:
            Lake(lake.path, scheduler=dask.address).export(format, s3.url, overwrite=True)
            lake.export(format, tmp_path / format)
            assert stored(s3) == contents(tmp_path / format)


_EAGER_BUILD = """
import sys
from mixlake import Lake
from mixlake.hub import mirror
from mixlake.storage import output, uploads
mirror.PUSH_SECONDS, uploads._CONNECTIONS, add = 0, 1, output.OutputFolder.add
output.OutputFolder.add = lambda self, written, at_once=False: add(self, written, True)
Lake("lake", workers=1).build("recipe.toml", out=sys.argv[1], mirror=sys.argv[1] + "-mirror")
"""


@pytest.mark.slow
def test_builds_whose_machines_vanish_end_with_the_bytes_of_a_local_one(s3, tmp_path):
    recipe = write_recipe(tmp_path, SOURCES, mix=MIX)
    Lake(tmp_path / "plain", workers=1).build(recipe, out=tmp_path / "expected")
    for moment in ("PUT .*mixlake-export", "PUT .*/mix/shard-0002"):
        with subprocess.Popen([sys.executable, "-c", _EAGER_BUILD, s3.url], cwd=tmp_path) as process:
            s3.fail(process.kill, moment)
        assert process.returncode == -9
        shutil.rmtree(tmp_path / "lake")
    writes(s3)
    Lake(tmp_path / "lake", workers=1).build(recipe, out=s3.url, mirror=s3.url + "-mirror")
    assert "PUT mix/shard-0000.bin" not in writes(s3) and stored(s3) == contents(tmp_path / "expected")
