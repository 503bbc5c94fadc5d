import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from decoding import bin_shard, joined, stored
from exporting import EOS
from making import build, documents

from mixlake import ShardReader
from mixlake.errors import DamageError, UsageError

EXAMPLE = Path(__file__).parents[2] / "export" / "train_example.py"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """An export of many shards, each of a few short documents, so that one batch may span several."""
    folder = tmp_path_factory.mktemp("tiny")
    build(folder, {"a": {"rows": documents(200, words=(1, 6))}}, mix={"shard_tokens": 12, "val_stride": 0})
    return folder / "out"


def listed(batches):
    return [(batch.tolist(), cursor) for batch, cursor in batches]


def plain_batches(shards, batch_size, seq_len, rank, world_size):
    """`batches`, one token at a time."""
    stream = joined(shards)
    cursors = [(number, offset) for number, shard in enumerate(shards) for offset in range(len(shard))]
    rows = [stream[at : at + seq_len + 1] for at in range(0, len(stream) - seq_len, seq_len)]
    size = batch_size * world_size
    return [
        (rows[first + rank * batch_size :][:batch_size], cursors[(first + size) * seq_len])
        for first in range(0, len(rows) - size + 1, size)
    ]


@pytest.mark.parametrize("format", ["bin", "bin32"])
@pytest.mark.parametrize("split", ["train", "val"])
def test_documents_by_index(exported, format, split):
    reader, due = ShardReader(exported(format), split), stored(exported(format), format, split)
    assert len(reader) == len(due) and reader.eos_id == EOS
    assert [document.tolist() for document in reader] == due
    assert reader[-1].tolist() == due[-1] and reader[np.int64(3)].tolist() == due[3]
    for index in (len(due), -len(due) - 1):
        with pytest.raises(IndexError):
            reader[index]


@pytest.mark.parametrize("eos", [None, 0, 70_000])
def test_ranks_cover_each_position_once(tiny, eos):
    shards = [joined(bin_shard(path), after=[eos] * (eos is not None)) for path in sorted((tiny / "mix").iterdir())]
    stream, reader, rng = joined(shards), ShardReader(tiny), random.Random(eos or 0)
    assert len(shards) > 64  # more than the reader keeps open
    shapes = [(1, 1, 1), (1, len(stream) - 1, 1), (1, len(stream), 1)]
    for batch_size, seq_len, world in shapes + [
        (rng.randint(1, 4), rng.randint(1, 30), rng.randint(1, 4)) for _ in range(12)
    ]:
        ranks = [listed(reader.batches(batch_size, seq_len, None, rank, world, eos)) for rank in range(world)]
        assert ranks == [plain_batches(shards, batch_size, seq_len, rank, world) for rank in range(world)]
        inputs = joined(row[:-1] for step in zip(*ranks, strict=True) for batch, _ in step for row in batch)
        assert inputs == stream[: len(inputs)] and len(stream) - len(inputs) <= batch_size * seq_len * world


@pytest.mark.parametrize("ahead", [0, 100, 1_000])
def test_eos_is_inserted_alike_however_far_ahead(exported, monkeypatch, ahead):
    monkeypatch.setattr("mixlake.export.reader._AHEAD_TOKENS", ahead)
    shards = [joined(bin_shard(path), after=[9]) for path in sorted((exported("bin") / "mix").iterdir())]
    found = listed(ShardReader(exported("bin")).batches(3, 11, eos=np.uint16(9)))
    assert found == plain_batches(shards, 3, 11, 0, 1)


@pytest.mark.parametrize("eos", [None, EOS])
@pytest.mark.slow
def test_resuming_from_any_cursor_is_never_stopping(tiny, eos):
    reader = ShardReader(tiny)
    whole = listed(reader.batches(2, 3, rank=1, world_size=2, eos=eos))
    assert any(offset == 0 for _, (_, offset) in whole)
    for step, (_, cursor) in enumerate(whole):
        assert listed(reader.batches(2, 3, cursor, 1, 2, eos)) == whole[step + 1 :]


def test_a_cursor_survives_a_checkpoint(tiny):
    reader = ShardReader(tiny)
    first, *rest = listed(reader.batches(2, 20))
    for cursor in (list(first[1]), np.array(first[1], np.uint8)):
        again = listed(reader.batches(2, 20, cursor))
        assert again == rest and type(again[0][1][1]) is int


def test_batches_are_int64_and_the_callers_own(tiny):
    for eos in (None, EOS):
        batch, _ = next(ShardReader(tiny).batches(2, 2, eos=eos))
        assert batch.dtype == np.int64 and batch.shape == (2, 3) and batch.flags.c_contiguous and batch.flags.owndata


def test_a_pickle_carries_no_tokens(exported):
    reader = ShardReader(exported("bin"))
    size, first = len(pickle.dumps(reader)), reader[0].tolist()
    assert len(pickle.dumps(reader)) == size and pickle.loads(pickle.dumps(reader))[0].tolist() == first


def test_it_needs_only_numpy(exported):
    code = (
        "import sys; from mixlake import ShardReader; next(ShardReader(sys.argv[1]).batches(1, 8)); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code, exported("bin")], text=True).split()
    assert "numpy" in modules and not {"pyarrow", "duckdb", "tokenizers", "msgspec", "click", "torch"} & set(modules)


@pytest.mark.parametrize(
    "options", [{"cursor": (999, 0)}, {"cursor": (0, 999)}, {"cursor": (0, -1)}, {"rank": 1}, {"eos": True}]
)
def test_bad_arguments_are_refused_at_the_call(tiny, options):
    with pytest.raises(UsageError):
        ShardReader(tiny).batches(1, 4, **options)


def test_what_it_cannot_read(exported, copy_of, tmp_path):
    with pytest.raises(UsageError, match="--format bin"):
        ShardReader(exported("ds"))
    with pytest.raises(UsageError, match="no finished export"):
        ShardReader(tmp_path)
    out = copy_of("bin")
    shard = out / "mix/shard-0001.bin"
    shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.raises(DamageError, match=r"shard-0001\.bin has the header"):
        list(ShardReader(out).batches(1, 1000))
    shard.write_bytes(b"cut")
    with pytest.raises(DamageError, match=r"shard-0001\.bin"):
        ShardReader(out)
    (out / "manifest.json").write_text('{"format": "bin"}')
    with pytest.raises(DamageError, match="manifest"):
        ShardReader(out)


def test_the_example_learns_and_resumes_exactly(exported, tmp_path):
    def train(steps, name):
        command = [sys.executable, EXAMPLE, exported("bin"), "--steps", str(steps), "--checkpoint", tmp_path / name]
        return [line for line in subprocess.check_output(command, text=True).splitlines() if "loss" in line]

    whole = train(8, "whole.npz")
    assert train(3, "stopped.npz") + train(5, "stopped.npz") == whole
    assert float(whole[-1].split()[-1]) < float(whole[0].split()[-1]) - 1
    with np.load(tmp_path / "whole.npz") as one, np.load(tmp_path / "stopped.npz") as other:
        assert all(np.array_equal(one[name], other[name]) for name in one)


def test_a_batch_larger_than_the_split_is_warned_of(tiny, caplog):
    assert next(ShardReader(tiny).batches(1, 8)) and not caplog.text
    assert list(ShardReader(tiny).batches(8, 1024)) == []
    assert "there is no batch: one takes 8,193 tokens" in caplog.text
