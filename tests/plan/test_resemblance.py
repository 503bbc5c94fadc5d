"""In a crowd of look-alikes, the pairs that are measured are the likeliest, however the stage is divided."""

import random

import numpy as np
import pytest
from making import build, prose, write_jsonl

from mixlake.plan import resemblance


@pytest.mark.parametrize("seed", range(5))
def test_raising_the_bars_loses_none_of_the_likeliest(monkeypatch, seed):
    monkeypatch.setattr(resemblance, "_MOST_MEASURED", 3)
    rng, likeliest = random.Random(seed), resemblance._Likeliest(np.full(6, 76, np.uint8))
    every, offered = [], 0
    for portion in range(40):
        own = [(each, portion, row, rng.randint(77, 84)) for row in range(5) for each in rng.sample(range(6), 2)]
        passing = [pair for pair in own if pair[3] > likeliest.bars[pair[0]]]
        likeliest.add(np.array(passing, np.int64).reshape(-1, 4))
        every, offered = every + own, offered + len(passing)
    ranked = sorted(every, key=lambda pair: -pair[3])
    expected = [pair for each in range(6) for pair in [list(pair) for pair in ranked if pair[0] == each][:4]]
    assert likeliest.pairs().tolist() == expected and offered < len(every) / 2


def test_the_same_pairs_are_measured_for_any_stage_files(tmp_path, monkeypatch, request):
    rng, seen, measure = random.Random(0), [], resemblance._measured
    template = prose(rng, 80)
    path = write_jsonl(tmp_path / "in.jsonl", [{"text": f"{template} {prose(rng, 12)}"} for _ in range(400)])
    monkeypatch.setattr(resemblance, "_MOST_MEASURED", 5)
    monkeypatch.setattr(resemblance, "_measured", lambda *given: seen.append(given[0]) or measure(*given))
    build(tmp_path / "one", sources := {"web": {"path": str(path)}}, mix={"val_stride": 10})
    request.getfixturevalue("small_units")
    build(tmp_path / "many", sources, mix={"val_stride": 10})
    assert [len(np.unique(pairs[:, 2])) > 3 for pairs in seen] == [False, True]
    assert seen[0][:, [1, 3, 4]].tolist() == seen[1][:, [1, 3, 4]].tolist()
