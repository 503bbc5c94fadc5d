import json
import shutil
import signal
import subprocess
import sys
from unittest import mock

import exporting
import pytest
from decoding import FORMATS
from exporting import cramped
from making import contents

from mixlake import Lake
from mixlake.cli.main import main
from mixlake.errors import BusyError, StaleError
from mixlake.export import routing
from mixlake.export.stretches import Stretch
from mixlake.storage.locks import sole_writer


def identities(folder):
    """What changes when a visible file is written again."""
    return {name: ((folder / name).stat().st_ino, (folder / name).stat().st_mtime_ns) for name in contents(folder)}


def hidden(folder):
    return [path.name for path in folder.rglob(".*")]


def kill(mixed, format, out, moment):
    result = subprocess.run([sys.executable, exporting.__file__, mixed.path, format, out, str(moment)])
    assert result.returncode == -signal.SIGKILL


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.slow
def test_the_bytes_depend_on_neither_workers_nor_memory(mixed, exported, tmp_path, format):
    spy = mock.patch.object(routing, "write", wraps=routing.write)
    with cramped(mixed.path, 100_000, workers=3) as lake, spy as write:
        lake.export(format, tmp_path / "cramped")
    tasks = [call.args[-1] for call in write.call_args_list]
    assert any(task.stretch if format in ("flat", "megatron") else len(task.buckets) > 1 for task in tasks)
    assert contents(tmp_path / "cramped") == contents(exported(format))
    assert hidden(tmp_path / "cramped") == [".mixlake-export"]


@pytest.mark.parametrize(
    ("format", "room", "spooled"), [("bin", 10**9, False), ("bin", 100_000, True), ("parquet", 10**9, True)]
)
def test_only_text_and_a_mix_that_is_larger_than_memory_go_through_the_disk(mixed, tmp_path, format, room, spooled):
    spools = []
    with cramped(mixed.path, room, progress=lambda _: spools.extend(tmp_path.rglob("*.arrow"))) as lake:
        lake.export(format, tmp_path)
    assert bool(spools) == spooled


def test_a_second_export_writes_only_what_is_missing_or_damaged(mixed, exported, copy_of):
    out = copy_of("ds")
    before = identities(out)
    mixed.export("ds", out)
    assert identities(out) == before
    (out / "train/shard-0001.ds.index").unlink()
    (out / "val/shard-0000.ds").write_bytes(bytes((out / "val/shard-0000.ds").stat().st_size))
    with cramped(mixed.path) as lake:
        lake.export("ds", out)
    rewritten = {name.partition(".")[0] for name, identity in identities(out).items() if identity != before[name]}
    assert rewritten == {"train/shard-0001", "val/shard-0000", "manifest"}
    assert contents(out) == contents(exported("ds"))


@pytest.mark.parametrize(("format", "moment"), [("bin", 1), ("parquet", 3), ("megatron", 6), ("olmo", 9)])
@pytest.mark.slow
def test_a_killed_export_resumes_to_the_same_bytes(mixed, exported, copy_of, format, moment):
    out = copy_of("llmc")
    kill(mixed, format, out, moment)
    assert not (out / "manifest.json").exists()
    mixed.export(format, out)
    assert contents(out) == contents(exported(format)) and hidden(out) == [".mixlake-export"]


def test_a_killed_export_keeps_its_finished_shards(mixed, exported, tmp_path):
    kill(mixed, "bin", tmp_path, "writing")
    first = identities(tmp_path)["mix/shard-0000.bin"]
    assert not (tmp_path / "manifest.json").exists()
    with cramped(mixed.path) as lake:
        lake.export("bin", tmp_path)
    assert identities(tmp_path)["mix/shard-0000.bin"] == first
    assert contents(tmp_path) == contents(exported("bin")) and hidden(tmp_path) == [".mixlake-export"]


@pytest.mark.parametrize(("format", "draft_is_lost"), [("flat", False), ("megatron", False), ("megatron", True)])
@pytest.mark.slow
def test_a_killed_export_keeps_the_finished_stretches_of_a_file(mixed, exported, tmp_path, format, draft_is_lost):
    kill(mixed, format, tmp_path, "writing")
    finished = set(tmp_path.rglob("written-*"))
    assert finished
    if draft_is_lost:
        next(tmp_path.rglob("shard-0/draft-0")).unlink()
    with cramped(mixed.path) as lake, mock.patch.object(Stretch, "record", autospec=True) as record:
        lake.export(format, tmp_path)
    assert contents(tmp_path) == contents(exported(format)) and hidden(tmp_path) == [".mixlake-export"]
    assert finished.isdisjoint(call.args[0].receipt for call in record.call_args_list) != draft_is_lost


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--format", "bin32"], "in the format flat"), (["--format", "flat", "--no-eos"], "separators")],
)
def test_another_export_in_the_way_is_exit_6(mixed, copy_of, capsys, flags, words):
    out = copy_of("flat")
    before, command = contents(out), ["export", "--lake", str(mixed.path), "--out", str(out), *flags]
    assert main(command) == 6
    message = capsys.readouterr().err
    assert words in message and "--overwrite" in message and contents(out) == before
    assert main([*command, "--overwrite"]) == 0
    assert main(["verify", str(out)]) == 0 and contents(out) != before


def test_overwriting_deletes_only_the_files_that_were_listed(mixed, copy_of, tmp_path):
    out, lake = copy_of("bin"), Lake(shutil.copytree(mixed.path.parent, tmp_path / "copy") / "lake")
    mine = {"notes.txt": b"a", "mix/mine.bin": b"b", "val/shard-0000.bin.bak": b"c"}
    for name, data in mine.items():
        (out / name).write_bytes(data)
    lake.plan(merge_budget_tokens=500)
    with pytest.raises(StaleError, match="another plan"):
        lake.export("bin", out)
    lake.export("bin", out, overwrite=True)
    lake.export("bin", tmp_path / "fresh")
    assert contents(out) == contents(tmp_path / "fresh") | mine
    assert "mix/shard-0001.bin" not in contents(out)


@pytest.mark.parametrize("name", ["manifest.json", "mix/shard-0000.bin", "mix/shard-0099.bin"])
def test_files_from_elsewhere_are_not_replaced_or_joined_unasked(mixed, tmp_path, name):
    (tmp_path / "mix").mkdir()
    (tmp_path / name).write_text("{}")
    with pytest.raises(StaleError, match=name):
        mixed.export("bin", tmp_path)
    assert contents(tmp_path) == {name: b"{}"}


def test_an_unlisted_shard_stops_even_an_overwrite_and_nothing_is_deleted(mixed, copy_of):
    out = copy_of("llmc")
    (out / "mix_train_000099.bin").write_text("stale")
    before = contents(out)
    for flags in ({}, {"no_eos": True}):
        with pytest.raises(StaleError, match=r"mix_train_000099\.bin"):
            mixed.export("llmc", out, overwrite=True, **flags)
    assert contents(out) == before


def test_a_copy_without_the_marker_is_replaced_by_way_of_its_manifest(mixed, exported, copy_of):
    out = copy_of("ds")
    (out / ".mixlake-export").unlink()
    (out / "notes.txt").write_text("mine")
    manifest = json.loads((out / "manifest.json").read_text())
    manifest["shards"].append({"file": "notes.txt"})
    (out / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(StaleError, match="--overwrite"):
        mixed.export("bin", out)
    mixed.export("bin", out, overwrite=True)
    assert contents(out) == contents(exported("bin")) | {"notes.txt": b"mine"}


def test_a_marker_cannot_have_files_outside_the_folder_deleted(mixed, copy_of, tmp_path):
    out, outside = copy_of("flat"), tmp_path / "outside.bin"
    outside.write_text("mine")
    marker = json.loads((out / ".mixlake-export").read_text())
    marker["files"] |= {"../outside.bin": None, str(outside): None}
    (out / ".mixlake-export").write_text(json.dumps(marker))
    mixed.export("megatron", out, overwrite=True)
    assert outside.read_text() == "mine"


def test_two_exports_cannot_share_a_folder(mixed, tmp_path):
    with sole_writer(tmp_path), pytest.raises(BusyError):
        mixed.export("bin", tmp_path)
