"""`ShardReader.loader`. Set MIXLAKE_TORCH_PYTHON to the Python of an environment with torch to run it for real."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from decoding import joined
from exporting import EOS, planned

import mixlake
from mixlake import ShardReader, UsageError

PYTHON = os.environ.get("MIXLAKE_TORCH_PYTHON")


def assert_each_token_once(lake, ranks):
    """The ranks' batches of 2 × 16, taken step by step, are the plan up to its last whole step."""
    stream = joined(planned(lake), after=[EOS])
    steps = list(zip(*ranks, strict=True))
    assert joined(row[:-1] for step in steps for batch, _ in step for row in batch) == stream[: 64 * len(steps)]
    assert len(steps) == (len(stream) - 1) // 64 and all(first[1] == second[1] for first, second in steps)


@pytest.mark.slow
@pytest.mark.skipif(not PYTHON, reason="MIXLAKE_TORCH_PYTHON is not set")
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_two_ranks_with_two_workers_resume_from_a_cursor(mixed, exported, tmp_path, start_method):
    command = [PYTHON, Path(__file__).with_name("torch_ranks.py"), exported("bin"), tmp_path, start_method]
    shared = os.environ | {"PYTHONPATH": str(Path(mixlake.__file__).parents[1]), "WORLD_SIZE": "2"}
    shared["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    ranks = [subprocess.Popen(command, env=shared | {"RANK": str(rank)}) for rank in range(2)]
    try:
        assert [each.wait(300) for each in ranks] == [0, 0]
    finally:
        for each in ranks:
            each.kill()
    found = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for way in ("by the environment", "resumed", "by hand"):
        assert_each_token_once(mixed, [each[way] for each in found])


@pytest.fixture
def distributed(monkeypatch):
    """Stands in for the little of torch that the loader calls, and gives its `distributed`."""

    def loader(dataset, batch_size, collate_fn):
        return [collate_fn(dataset[number]) for number in range(len(dataset))]

    state = SimpleNamespace(is_available=lambda: True, is_initialized=lambda: False, get_world_size=lambda: 2)
    data = SimpleNamespace(DataLoader=loader)
    torch = SimpleNamespace(distributed=state, from_numpy=np.ndarray.tolist, utils=SimpleNamespace(data=data))
    monkeypatch.setitem(sys.modules, "torch", torch)
    for name in ("RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
    return state


def test_each_rank_gets_its_own_batches_unasked(mixed, exported, distributed, monkeypatch):
    reader, ranks = ShardReader(exported("bin")), []
    assert reader.loader(2, 16) == [(batch.tolist(), cursor) for batch, cursor in reader.batches(2, 16)]
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UsageError, match="RANK is not"):
        reader.loader(2, 16)
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        ranks.append(reader.loader(2, 16))
    assert_each_token_once(mixed, ranks)
    distributed.is_initialized, distributed.get_rank = lambda: True, lambda: 0
    assert reader.loader(2, 16, ranks[0][6][1]) == ranks[0][7:] and reader.loader(2, 16, ranks[0][-1][1]) == []


@pytest.mark.parametrize("options", [{"rank": 1}, {"world_size": 2}, {"shuffle": True}, {"in_order": False}])
def test_what_would_lose_the_order_is_refused(exported, distributed, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        ShardReader(exported("bin")).loader(2, 16, **options)
