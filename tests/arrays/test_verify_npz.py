import hashlib
import json
import os
import random
import tracemalloc

import numpy as np
import pytest
from array_commands import audit, pack

from mixlake.errors import UsageError
from mixlake.verification.npz import stats

IDS, MASK = "original_input_ids", "attention_mask"
FILES = ["b.npz", "a.npz", "c.npz"]


@pytest.fixture
def teacher(tmp_path):
    folder, rng = tmp_path / "teacher", np.random.default_rng(0)
    folder.mkdir()
    np.save(folder / "token_id_map.npy", np.arange(50))
    for file, save in zip(FILES, (np.savez, np.savez, np.savez_compressed), strict=True):
        arrays = {IDS: rng.integers(0, 50, (4, 6)), MASK: np.tri(4, 6, dtype=np.uint8)}
        save(folder / file, **arrays, teacher=rng.normal(size=(4, 6, 8)).astype(np.float16))
    shards = [{"file": file, "samples": 4} for file in FILES]
    (folder / "dataset.json").write_text(json.dumps({"samples": 12, "vocab_size": 20, "shards": shards}))
    return folder


@pytest.fixture
def packed(tmp_path):
    pack(tmp_path, [{"events": [{"ids": [1, 2]}, {"ids": []}, {"ids": [3]}], "seed": 1}] * 4, "shard_samples = 2")
    return tmp_path / "out"


def edit_array(path, name, change):
    with np.load(path) as loaded:
        arrays = dict(loaded)
    arrays[name] = change(arrays.get(name))
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})


def edit_dataset(folder, change):
    dataset = json.loads((folder / "dataset.json").read_text())
    change(dataset)
    (folder / "dataset.json").write_text(json.dumps(dataset))


def ending_in(value):
    return lambda array: np.append(array.ravel()[:-1], np.array(value, array.dtype)).reshape(array.shape)


def faults(folder, **options):
    return [f"{fault['file']} {fault['problem']}" for fault in audit(folder, **options)["faults"]]


def test_a_sound_teacher_dataset(teacher):
    data = b"".join((teacher / file).read_bytes() for file in FILES)
    assert audit(teacher, width=8) == {
        "ok": True,
        "faults": [],
        "dataset": "teacher",
        "samples": 12,
        "shards": 3,
        "tokens": 30,
        "vocab_size": 20,
        "bytes": len(data),
        "shards_sha256": hashlib.sha256(data).hexdigest().upper(),
        "token_map_entries": 50,
        "teacher_dtype": "float16",
    }
    assert faults(teacher, width=768) == [f"{file} teacher has the width 8, and --width asks for 768" for file in FILES]


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (MASK, lambda mask: mask[:, :5], "the shapes differ"),
        ("teacher", lambda array: array[:, :, 0], "must have 3 axes"),
        ("teacher", lambda array: array[:, :, :7], "the width 7, and other shards have 8"),
        (IDS, ending_in(50), "the id 50, outside the 50 entries"),
        (IDS, ending_in(-1), "the id -1"),
        (IDS, lambda ids: ids.astype(float), "must be integers"),
        ("teacher", ending_in(np.nan), "NaN or infinity"),
        ("teacher", ending_in(-np.inf), "NaN or infinity"),
        (MASK, ending_in(2), "attention_mask holds 2"),
        (MASK, lambda _: None, "lacks attention_mask"),
        ("notes", lambda _: np.array([{}]), "pickled"),
    ],
)
def test_a_faulty_array_is_named(teacher, monkeypatch, name, change, words):
    monkeypatch.setattr(stats, "CHUNK_BYTES", 15)
    edit_array(teacher / "b.npz", name, change)
    [fault] = faults(teacher)
    assert fault.startswith("b.npz") and words in fault


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda dataset: dataset.update(samples=13), 'dataset.json "samples" is 13, and the shards add up to 12'),
        (lambda dataset: dataset["shards"][1].update(samples=5), "a.npz holds 4 samples, and dataset.json says 5"),
        (lambda dataset: dataset["shards"][1].update(samples="4"), 'a.npz has no count of "samples"'),
        (lambda dataset: dataset["shards"][1].update(file="../a.npz"), "../a.npz is a path that leaves"),
        (lambda dataset: dataset["shards"][1].update(file="link.npz"), "link.npz is a path that leaves"),
        (lambda dataset: dataset["shards"][1].update(file="./b.npz"), "./b.npz is listed twice"),
        (lambda dataset: dataset["shards"].append(None), 'dataset.json shard 4 has no "file"'),
        (lambda dataset: dataset.update(samples=0, shards=[]), "dataset.json lists no sample"),
        (lambda dataset: dataset.pop("vocab_size"), 'dataset.json "vocab_size" is missing'),
        (lambda dataset: dataset.clear(), 'dataset.json has no list of "shards"'),
    ],
)
def test_a_faulty_list_is_named(teacher, change, words):
    (teacher.parent / "a.npz").write_bytes((teacher / "a.npz").read_bytes())
    (teacher / "link.npz").symlink_to("../a.npz")
    edit_dataset(teacher, change)
    assert any(fault.startswith(words) for fault in faults(teacher))


def test_every_fault_is_reported_at_once(teacher):
    (teacher / "a.npz").unlink()
    os.truncate(teacher / "b.npz", 700)
    os.truncate(teacher / "token_id_map.npy", 200)
    edit_array(teacher / "c.npz", MASK, ending_in(2))
    starts = ["token_id_map.npy is no usable", "a.npz is missing", "b.npz is cut short", "c.npz attention_mask"]
    assert all(map(str.startswith, found := faults(teacher), starts)) and len(found) == 4


def test_damage_anywhere_is_a_fault_or_changes_no_array(teacher):
    rng = random.Random(0)
    for path in (teacher / "a.npz", teacher / "c.npz"):
        sound, arrays = path.read_bytes(), dict(np.load(path))
        for at in rng.sample(range(len(sound)), 100):
            path.write_bytes(sound[:at] + bytes([sound[at] ^ 1 << rng.randrange(8)]) + sound[at + 1 :])
            if not faults(teacher):
                np.testing.assert_equal(dict(np.load(path)), arrays)
        path.write_bytes(sound)


def test_arrays_may_have_other_names(teacher):
    for file in FILES:
        with np.load(teacher / file) as old:
            arrays = {"x": old[IDS], "m": old[MASK].astype(bool), "h": old["teacher"]}
        np.savez(teacher / file, **arrays)
    (teacher / "token_id_map.npy").rename(teacher / "map.npy")
    assert audit(teacher, ids="x", mask="m", teacher="h", token_map="map.npy")["ok"]
    assert len(faults(teacher)) == 4


def test_a_large_shard_is_checked_in_chunks(teacher):
    large = np.zeros((4, 6, 2**19), np.float32)
    large[-1, -1, -1] = np.nan
    edit_array(teacher / "a.npz", "teacher", lambda _: large)
    tracemalloc.start()
    try:
        assert "a.npz teacher holds NaN or infinity, in 1 of its values" in faults(teacher)
        assert tracemalloc.get_traced_memory()[1] < large.nbytes / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        ("events.offsets", [1, 3, 6], "events.offsets is broken: it starts at 1"),
        ("events.ids.offsets", [0, 2, 1, 3, 5, 5, 6], "events.ids.offsets is broken: an offset is below"),
        ("events.ids.offsets", [0, 2, 2, 3, 5, 5, 7], "events.ids covers 6 items, and events.ids.offsets ends at 7"),
        ("events.offsets", [0, 3, 5], "events.ids.offsets covers 6 items, and events.offsets ends at 5"),
        ("seed", [1], "seed covers 1 samples, and dataset.json says 2"),
        ("seed", [1.0, 1.0], "seed is float64, and dataset.json says int64"),
        ("seed", [[1], [1]], "seed has the shape (2, 1)"),
        ("other", [1], "holds the array other"),
    ],
)
def test_faults_in_packed_shards_are_named(packed, monkeypatch, name, values, words):
    monkeypatch.setattr(stats, "CHUNK_BYTES", 16)
    assert faults(packed) == []
    edit_array(packed / "shard-0001.npz", name, lambda _: np.array(values))
    checksum, fault = faults(packed)
    assert checksum.startswith("shard-0001.npz does not have the sha256")
    assert fault.startswith(f"shard-0001.npz {words}")


def test_packed_token_ids_must_be_in_the_vocabulary_but_pads_need_not(packed):
    edit_dataset(packed, lambda dataset: dataset["arrays"]["events.ids"].update(kind="tokens"))
    edit_dataset(packed, lambda dataset: dataset.update(vocab_size=3))
    assert "shard-0000.npz events.ids holds the id 3, outside the vocabulary of 3" in faults(packed)
    edit_dataset(packed, lambda dataset: dataset["arrays"]["events.ids"].update(pad=3))
    assert faults(packed) == []


def test_a_newer_format_is_refused(packed):
    edit_dataset(packed, lambda dataset: dataset.update(format_version=2))
    with pytest.raises(UsageError, match="format version 2"):
        audit(packed)
