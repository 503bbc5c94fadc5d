"""The SQL plans what the plain planner plans, through pools, phases, repeats, pieces and chains of runs."""

import random
from collections import Counter

import plain_planner
import pytest
from making import documents, open_lake, rows, write_recipe, write_tokenizer

from mixlake.errors import EmptyMixError, UsageError
from mixlake.workers.resources import Resources

SEED, LONGEST = 7, 40
ATTRIBUTES = [
    {"name": "edu", "sql": "nullif(hash % 13, 12)::DOUBLE"},
    {"name": "lang", "sql": "{'code': ['de', 'en', 'en', 'en', 'fr', NULL][(hash // 13 % 6 + 1)::INTEGER]}"},
]
# Each expression in SQL and in Python.
CHOICES = {
    "where": {
        "source = 'a'": lambda each: each["source"] == "a",
        "edu > 4": lambda each: (each["edu"] or 0) > 4,
        "row % 2 = 0": lambda each: each["ordinal"] % 2 == 0,
    },
    "by": {"lang.code": lambda each: each["lang"]["code"], "source": lambda each: each["source"]},
    "repeat": {"least(copies, 3)": lambda each: min(each["copies"], 3), "2": lambda each: 2},
    "order_by": {"edu": lambda each: each["edu"]},
}


def random_pool(rng, name):
    pool = {"name": name, "weight": rng.choice([1, 1.7, 3.1]), "max_epochs": rng.choice([1, 2.5, 4, 6])}
    for key in ("where", "by", "repeat"):
        pool |= {key: rng.choice(list(CHOICES[key]))} if rng.random() < 0.45 else {}
    pool |= {"temperature": rng.choice([1, 3.3])} if "by" in pool else {}
    return pool | ({"top": rng.choice([0.3, 0.5]), "order_by": "edu"} if rng.random() < 0.4 else {})


def trainable(lake):
    found = lake.sql(
        "SELECT source, ordinal, hash, n_tokens, copies, edu, lang FROM kept WHERE split_hash % 9 <> 0"
    ).to_pylist()
    pieces = dict(rows(lake, "SELECT source || ordinal, piece_tokens FROM internal.stage_files"))
    return [
        each
        | {
            "rank": "ab".index(each["source"]),
            "pieces": pieces[f"{each['source']}{each['ordinal']}"] or [each["n_tokens"]],
        }
        for each in found
    ]


def check_every_stretch(stream, wanted):
    for phase in dict.fromkeys(each[0] for each in stream):
        given = Counter()
        for _, pool, *_, tokens in (each for each in stream if each[0] == phase):
            given[pool] += tokens
            slack = LONGEST * (1 + len(wanted[phase]) / 2)
            assert all(abs(given[name] - share * given.total()) <= slack for name, share in wanted[phase].items())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_random_chains_of_runs(tmp_path, monkeypatch, seed):
    if seed == 2:  # a sort may hold some tens of rows, so that the order is made in slices
        monkeypatch.setattr("mixlake.plan.stream._BYTES_PER_SORTED_ROW", Resources.resolve().working_memory // 60)
    rng, lake = random.Random(seed), open_lake(tmp_path)
    texts = documents(220, seed, words=(5, 90))
    sources = {name: {"rows": rng.choices(texts, k=200)} for name in "ab"}
    shared = {
        "tokenizer": str(write_tokenizer(tmp_path)),
        "clean": {"min_chars": 1, "min_tokens": 1, "long": "split", "max_tokens": LONGEST},
        "dedup": {"exact": seed != 1},
        "attribute": ATTRIBUTES,
    }
    uses, after, planned = Counter(), {}, 0
    for attempt in range(40):
        pools = [random_pool(rng, f"p{number}") for number in range(rng.randint(1, 3))]
        phases = [{"name": f"f{number}", "tokens": rng.randint(300, 2500)} for number in range(rng.randint(1, 3))]
        for phase in phases[1:]:
            phase["weights"] = {
                pool["name"]: rng.choice([0.9, 2.3]) for pool in rng.sample(pools, rng.randint(1, len(pools)))
            }
        mix = {"seed": SEED, "val_stride": 9, "shard_tokens": 700, **after}
        recipe = write_recipe(tmp_path, sources, **shared, mix=mix, pool=pools, phase=phases)
        try:
            attempt or lake.stage(recipe)
            lake.plan(recipe, mix=f"run{attempt}")
        except (UsageError, EmptyMixError) as error:
            assert "impossible" in str(error) or "no token" in str(error) or "as often as allowed" in str(error)
            continue
        in_python = [
            {key: CHOICES[key][value] if key in CHOICES else value for key, value in pool.items()} for pool in pools
        ]
        expected = list(plain_planner.plan(trainable(lake), in_python, phases, SEED, uses))
        order = "FROM plan WHERE split = 'train' ORDER BY shard, position"
        stream = rows(lake, f"SELECT phase, pool, source, ordinal, piece, epoch, n_tokens {order}")
        assert stream == [
            (phase, pool, each["source"], each["ordinal"], piece, epoch, each["pieces"][piece])
            for phase, pool, each, piece, epoch in expected
        ]
        assert rows(lake, "SELECT max(n) FROM (SELECT count(DISTINCT phase) AS n FROM plan GROUP BY split, shard)") == [
            (1,)
        ]
        wanted = {phase["name"]: {} for phase in phases}
        for phase, pool, share in rows(lake, "SELECT phase, pool, wanted_share FROM pools"):
            wanted[phase][pool] = share
        check_every_stretch(stream, wanted)

        reached, so_far = rng.choice([None, rng.randint(1, 2000)]), 0
        for *_, each, piece, _ in expected:
            uses[each["hash"], piece] += reached is None or so_far < reached
            so_far += each["pieces"][piece]
        after = {"after": f"run{attempt}"} | ({"after_tokens": reached} if reached else {})
        if (planned := planned + 1) == 4:
            return
    pytest.fail("too few of the cases could be planned")
