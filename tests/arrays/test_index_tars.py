import gzip
import json
import os
import pickle
import shutil
import subprocess
import tarfile
import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from array_commands import contents, run
from audio_corpus import rows_of, tone, write_corpus, write_pair

from mixlake.arrays.tar_index import TarIndex
from mixlake.arrays.tars import headers, indexing
from mixlake.arrays.tars.spec import load_spec
from mixlake.arrays.tars.statistics import draw_validation, weights_of
from mixlake.errors import SourceError, UsageError
from mixlake.messages.progress import Progress

SPEC = """
index_root = "meta"
data_root = "audio"
suffix = ".wav"
cells = ["language", "origin"]
targets = ["valence", "arousal"]
extra = ["seconds", "language"]
heldout = "test"
stats_tier = "train"
val_size = 16
[tiers]
train = "train/*.parquet"
more = "more"
test = "test/*"
"""


@pytest.fixture
def audio(tmp_path):
    return write_corpus(tmp_path)


def index(folder, *flags, spec=SPEC, out="out", code=0):
    (folder / "spec.toml").write_text(spec)
    return run("index-tars", folder / "spec.toml", "--out", folder / out, *flags, code=code)


def test_every_member_reads_back_with_its_row(tmp_path, audio):
    manifest = index(tmp_path)
    assert manifest["rows"] == {"train": 21, "more": 5, "val": 16}
    for tier in manifest["rows"]:
        tars = pickle.loads(pickle.dumps(TarIndex(tmp_path / "out", tier)))
        assert list(tars) == [audio[uid] for uid in tars.arrays["uid"]]
    rows, arrays = rows_of("a", 12) + rows_of("b", 9), TarIndex(tmp_path / "out", "train").arrays
    for name in ("uid", "seconds", "language"):
        assert arrays[name].tolist() == [row[name] for row in rows]
    assert [manifest["cells"][at] for at in arrays["cell"]] == [f"{row['language']}/{row['origin']}" for row in rows]
    assert [manifest["sources"][at] for at in arrays["source"]] == [row["source"] for row in rows]
    targets = np.array([[row["valence"], row["arousal"]] for row in rows], float)
    np.testing.assert_array_equal(arrays["y"], targets.astype(np.float32), strict=True)
    assert manifest["mean"] == pytest.approx(np.nanmean(targets, axis=0))
    assert manifest["std"] == pytest.approx([np.nanstd(targets[:, 0]), 0.25])
    everything = pq.ParquetFile(tmp_path / "out" / "index.parquet").read().to_pylist()
    assert [row["uid"] for row in everything] == list(audio)
    for row in everything:
        data = (tmp_path / "audio" / row["path"]).read_bytes()
        assert data[row["offset"] : row["offset"] + row["size"]] == audio[row["uid"]]


def test_only_headers_are_read_and_several_tars_at_once(tmp_path, audio, monkeypatch):
    reads, real_read, real_locate, meeting = [], os.pread, indexing.locate, threading.Barrier(5, timeout=10)

    def read(descriptor, size, position):
        reads.append((os.fstat(descriptor).st_ino, position, position + size))
        return real_read(descriptor, size, position)

    def locate(*arguments):
        meeting.wait()
        return real_locate(*arguments)

    monkeypatch.setattr(os, "pread", read)
    monkeypatch.setattr(indexing, "locate", locate)
    index(tmp_path, "--workers", 5)
    assert len(reads) > len(audio)
    for row in pq.ParquetFile(tmp_path / "out" / "index.parquet").read().to_pylist():
        tar, first, last = (tmp_path / "audio" / row["path"]).stat().st_ino, row["offset"], row["offset"] + row["size"]
        assert not any(file == tar and start < last and first < end for file, start, end in reads)


@pytest.mark.skipif(not shutil.which("tar"), reason="needs the tar program")
@pytest.mark.parametrize("format", ["ustar", "pax"])
def test_archives_of_the_tar_program(tmp_path, format):
    name = f"{'folder/' * 16}clip.wav"
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_bytes(tone(300, 440))
    subprocess.run(["tar", f"--format={format}", "-cf", "a.tar", "folder"], cwd=tmp_path, check=True)
    [entry] = [each for each in headers.entries(tmp_path / "a.tar") if each.name == name.encode()]
    assert (tmp_path / "a.tar").read_bytes()[entry.offset :][: entry.size] == tone(300, 440)


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_member_of_over_8_gib(tmp_path, format):
    huge, after = tarfile.TarInfo("huge.wav"), tarfile.TarInfo("after.wav")
    huge.size = 2**33 + 512
    with open(tmp_path / "a.tar", "wb") as file:
        start = file.write(huge.tobuf(format))
        file.seek(start + huge.size)  # a hole, which takes no disk
        file.write(after.tobuf(format) + bytes(1024))
    expected = [(b"huge.wav", start, huge.size, True), (b"after.wav", start + huge.size + 512, 0, True)]
    assert list(headers.entries(tmp_path / "a.tar")) == expected


def test_validation_is_steady_and_even_and_other_tiers_move_nothing(tmp_path, audio):
    first = index(tmp_path, "--workers", 1)
    index(tmp_path, "--workers", 3, out="again")
    assert contents(tmp_path / "out") == contents(tmp_path / "again")
    val = TarIndex(tmp_path / "out", "val").arrays
    assert Counter(val["cell"].tolist()) == dict.fromkeys(range(4), 4)
    assert val["uid"].tolist() == [uid for uid in audio if uid[0] in "de" and uid in val["uid"]]

    write_pair(tmp_path, "more/000", [row | {"valence": 1e6} for row in rows_of("z", 8)])
    index(tmp_path, code=6)
    index(tmp_path, "--overwrite")
    assert TarIndex(tmp_path / "out", "val").arrays["uid"].tolist() == val["uid"].tolist()
    write_pair(tmp_path, "test/001", [row | {"valence": -1e6} for row in rows_of("y", 8)])
    changed = index(tmp_path, "--overwrite")
    assert (changed["mean"], changed["std"]) == (first["mean"], first["std"])
    write_pair(tmp_path, "train/001", rows_of("x", 9))
    assert index(tmp_path, "--overwrite")["mean"] != first["mean"]


def test_the_weighted_half_favours_tails_and_rare_sources(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC)
    spec, count = replace(load_spec(tmp_path / "spec.toml"), val_size=200), 4000
    value, rare = np.arange(count, dtype=float), np.arange(count) % 10 == 0
    tail = (value < 400) | (value >= 3600)
    columns = {"uid": value.astype(str), "cell": ["all"] * count, "source": np.where(rare, "rare", "common")}
    rows = pa.table(columns | {"valence": value, "arousal": -value})
    weights = np.sqrt(1 + 2 * tail) * np.where(rare, 3, 1)
    np.testing.assert_allclose(weights_of(rows, spec.targets), weights)
    np.testing.assert_allclose(weights_of(rows, ()), np.where(rare, 3, 1))

    drawn = sum(draw_validation(rows, replace(spec, seed=seed), Progress()) for seed in range(40))
    assert drawn.sum() == 8000
    for group in (tail, rare):
        share, uniform, weighted = drawn[group].sum() / 8000, group.mean(), weights[group].sum() / weights.sum()
        assert share == pytest.approx((uniform + weighted) / 2, abs=0.015)
        assert share > uniform + 0.03


def rewrite(change):
    return lambda tar, _: tar.write_bytes(change(tar.read_bytes()))


def repair(rows, members=None, name="train/001"):
    return lambda _, folder: write_pair(folder, name, rows, members=members)


B = rows_of("b", 4)
FAULTS = {
    "001.tar is missing": lambda tar, _: tar.unlink(),
    "001.tar.gz is compressed": lambda tar, _: tar.rename(tar.with_suffix(".tar.gz")),
    "001.tar is compressed": rewrite(gzip.compress),
    "001.tar is cut short: it ends inside clips/": rewrite(lambda data: data[: data.index(b"RIFF") + 50]),
    "001.tar is cut short: it ends before": rewrite(lambda data: data[: data.index(b"clips/b-2.json")]),
    "001.tar is damaged": rewrite(lambda data: data.replace(b"clips/b-2.json", b"clips/b-7.json")),
    "001.tar is not a TAR": rewrite(lambda _: b"<html>" * 200),
    'out of order: row 3 is "b-2", but member 3 is b-3.wav': repair(B, [B[0], B[1], B[3], B[2]]),
    'the uid "b-3" in row 4 has no member': repair(B, B[:3]),
    "the member b-3.wav has no row": repair(B[:3], B),
    'the uid "b-0" is repeated: in train/001.tar': repair([*B, B[0]]),
    'the uid "a-0" is repeated: in train/000.tar (tier "train") and in train/001.tar': repair(rows_of("a", 1)),
    'the uid "d-0" is held out and also in training: in test/000.tar': repair(rows_of("d", 1), name="more/000"),
    '"source" in row 2 of train/001.parquet is null': repair([B[0], B[2] | {"source": None}]),
    '"arousal" in row 1 of train/001.parquet is not finite': repair([B[0] | {"arousal": float("inf")}]),
}


@pytest.mark.parametrize("words", FAULTS)
def test_faulty_data_is_refused_by_name(tmp_path, audio, words):
    FAULTS[words](tmp_path / "audio" / "train" / "001.tar", tmp_path)
    assert words in index(tmp_path, code=3)["error"]["message"]
    assert not list(tmp_path.glob("out/*"))


def test_a_link_is_no_member(tmp_path, audio):
    write_pair(tmp_path, "more/000", rows_of("c", 1), members=[])
    with tarfile.open(tmp_path / "audio" / "more" / "000.tar", "a") as tar:
        link = tarfile.TarInfo("c-0.wav")
        link.type, link.linkname = tarfile.LNKTYPE, "other"
        tar.addfile(link)
    assert "is a link" in index(tmp_path, code=3)["error"]["message"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("val_size = 16", "val_size = 40", 'the cell "de/real" is too small: it has 9 rows'),
        ("val_size = 16", "val_size = 3", "less than the 4 cells"),
        ('"arousal"]', '"arousel"]', 'did you mean "arousal"'),
        ('"arousal"]', '"origin"]', "name a column of numbers"),
        ('"seconds"', '"size"', "the index has a column of that name"),
        ('heldout = "test"', 'heldout = "tests"', 'did you mean "test"'),
        ('more = "more"', 'val = "more"', "would share val.npz"),
        ('more = "more"', "seed = 1", "move it above [tiers]"),
    ],
)
def test_a_faulty_spec_is_refused(tmp_path, audio, old, new, words):
    assert words in index(tmp_path, spec=SPEC.replace(old, new), code=2)["error"]["message"]


def test_a_target_with_no_value_has_no_mean(tmp_path, audio):
    write_pair(tmp_path, "more/000", [row | {"valence": None} for row in rows_of("c", 2)])
    spec = SPEC.replace('stats_tier = "train"', 'stats_tier = "more"')
    assert '"valence" has no finite mean' in index(tmp_path, spec=spec, code=2)["error"]["message"]


def test_the_least_spec_and_an_uneven_size(tmp_path, audio):
    least = "\n".join(line for line in SPEC.split("\n") if not line.startswith(("cells", "targets", "extra")))
    assert index(tmp_path, spec=least)["cells"] == ["all"]
    assert TarIndex(tmp_path / "out", "val").arrays["y"].shape == (16, 0)
    uneven = index(tmp_path, "--overwrite", spec=SPEC.replace("= 16", "= 15"))
    assert uneven["rows"]["val"] == 12 and "does not divide among 4 cells" in uneven["stderr"]


def test_the_reader_notices_moved_and_changed_tars_and_newer_formats(tmp_path, audio):
    manifest, out = index(tmp_path), tmp_path / "out"
    (tmp_path / "audio").rename(tmp_path / "moved")
    with pytest.raises(SourceError, match="pass data_root"):
        TarIndex(out, "more")[0]
    assert TarIndex(out, "more", tmp_path / "moved")[0] == audio["c-0"]
    os.truncate(tmp_path / "moved" / "more" / "000.tar", 5000)
    with pytest.raises(SourceError, match="has changed"):
        TarIndex(out, "more", tmp_path / "moved")[0]
    with pytest.raises(UsageError, match="choose from: train, more, val"):
        TarIndex(out, "test")
    (out / "manifest.json").write_text(json.dumps(manifest | {"format_version": 2}))
    with pytest.raises(UsageError, match="upgrade mixlake"):
        TarIndex(out, "val")
