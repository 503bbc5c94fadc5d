"""`changes` is the difference of two runs of the plain loop, and `diff` says where a leak trained."""

import itertools
import random
from collections import Counter
from pathlib import Path

import plain
import pytest
from making import WORDS, documents, open_lake, prose, write_jsonl, write_recipe, write_toml
from running import mixlake, mixlake_json


def random_recipe(rng, pool, items):
    """Some of the sources in `pool`, in any order, with other settings each time."""
    choices = {"tokens": [500, 1500], "min_chars": [150, 250], "sample": [0.8], "key": ["id"]}
    sources = {
        name: {"rows": pool[name], "min_chars": 1, "min_tokens": 1}
        | {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.4}
        for name in rng.sample(sorted(pool), rng.randint(2, 3))
    }
    return sources, {"exact": rng.random() < 0.7, "near": rng.choice([False, 0.7])}, rng.sample(items, 2)


def places_in(snapshot):
    """The shard and offset of each training of each row, in the stream's order."""
    places = {}
    query = "SELECT source, ordinal, shard, token_offset FROM plan WHERE split = 'train' ORDER BY shard, position"
    for source, row, *place in map(dict.values, snapshot.sql(query).to_pylist()):
        places.setdefault((source, row), []).append(tuple(place))
    return places


@pytest.mark.slow
def test_changes_are_the_difference_of_two_plain_loops(tmp_path, tokenizer_path):
    rng, encode, lake = random.Random(0), plain.encoder(tokenizer_path), open_lake(tmp_path)
    texts = [prose(rng, rng.randint(20, 80)) for _ in range(90)]
    pool = {
        name: [
            {"text": rng.choice(texts) + rng.choice(["", "", " river"]), "id": f"k{rng.randrange(90)}"}
            for _ in range(50)
        ]
        for name in "abc"
    }
    runs, met = [], Counter()
    for number in range(6):
        sources, dedup, items = random_recipe(rng, pool, texts[:6])
        write_jsonl(tmp_path / f"quiz{number}.jsonl", [{"q": item} for item in items])
        weight = {"weight": 1, "max_epochs": 3} if number % 2 else {}
        recipe = write_recipe(
            tmp_path,
            {name: source | weight for name, source in sources.items()},
            dedup=dedup,
            mix={"val_stride": 5, "shard_tokens": 700},
            benchmark=[{"name": "quiz", "path": f"quiz{number}.jsonl", "columns": ["q"]}],
        )
        lake.stage(recipe, mix=f"m{number}")
        lake.plan()
        fates = {(name, row): reason or "kept" for name, row, reason, *_ in plain.loop(sources, encode, dedup, items)}
        runs.append((lake.snapshot(), fates, places_in(lake.snapshot())))
    for (before, old, old_places), (after, new, new_places) in itertools.pairwise(runs):
        expected = {}
        for each in old | new:
            then, now = old_places.get(each, []), new_places.get(each, [])
            fate = old.get(each, "unread"), new.get(each, "unread"), len(then), len(now)
            if fate[0] != fate[1] or fate[2] != fate[3]:
                expected[each] = (*fate, *(then[0] if then else (None, None)))
        found = after.sql("SELECT * EXCLUDE (file, key) FROM changes", against=before).to_pylist()
        assert {(source, row): tuple(fate) for source, row, *fate in map(dict.values, found)} == expected
        assert len(found) == len(expected)
        moves = Counter()
        for move in after.diff(before)["changes"]:
            moves[move["source"], move["reason_before"], move["reason_after"]] += move["documents"]
        assert moves == Counter((source, *fate[:2]) for (source, _), fate in expected.items())
        met.update(reason for fate in expected.values() for reason in fate[:2])
    assert len(met) == 8, met


def test_a_new_benchmark_names_the_places_where_its_items_trained(lake):
    leaked = documents(60, 1)[10:16]
    write_jsonl(Path("quiz.jsonl"), leaked)
    lake.build(
        write_toml(Path("twice.toml"), extends="recipe.toml", source=[{"name": "books", "weight": 2, "max_epochs": 3}])
    )
    with open("recipe.toml", "a") as recipe:
        recipe.write('benchmark = [{ name = "quiz", path = "quiz.jsonl", columns = ["text"] }]\n')
    lake.plan()
    ids = {word: number for number, word in enumerate(["[UNK]", ".", *WORDS])}
    items = {
        tuple(ids.get(word, 0) for word in row["text"].replace(".", " .").split()): n for n, row in enumerate(leaked, 1)
    }
    expected = []
    for shard, path in enumerate(sorted(Path("export/twice-bin/mix").iterdir())):
        found = plain.read_shard(path)
        offsets = itertools.accumulate(map(len, found), initial=0)
        expected += [
            (shard, at, [items[tuple(each)]]) for at, each in zip(offsets, found, strict=False) if tuple(each) in items
        ]
    assert len(expected) > len(leaked)
    diff = mixlake_json("diff", "export/twice-bin")
    assert [(each["shard"], each["offset"], each["items"]) for each in diff["trained"]] == expected
    shown = mixlake("diff", "export/twice-bin", "twice").stdout
    assert "lost, now contaminated" in shown and f"trained in {len(expected)} places" in shown


def test_a_dry_run_gives_the_diff_and_moves_no_name(lake):
    kept = lake.mixes()
    tried = lake.plan(dry_run=True, only="web,books")
    assert lake.mixes() == kept
    lake.plan(only="web,books")
    done = lake.snapshot().diff("default~1")
    assert [tried[key] for key in ("recipe", "changes", "shares")] == [
        done[key] for key in ("recipe", "changes", "shares")
    ]
    assert tried["after"]["snapshot"] == lake.snapshot().id
    assert {"source": "forums", "reason_after": "unread", "documents": 60}.items() <= done["changes"][-1].items()


def test_the_places_of_a_leak_are_found_after_its_source_is_renamed(made, tmp_path):
    write_jsonl(tmp_path / "pages.jsonl", pages := documents(20))
    write_jsonl(tmp_path / "quiz.jsonl", pages[6:7])
    [place] = places_in(made({"old": {"path": "pages.jsonl"}}).snapshot())["old", 7]
    quiz = {"name": "quiz", "path": "quiz.jsonl", "columns": ["text"]}
    trained = made({"new": {"path": "pages.jsonl"}}, benchmark=[quiz]).snapshot().diff("default~1")["trained"]
    assert [(each["source"], each["row"], each["shard"], each["offset"]) for each in trained] == [("new", 7, *place)]
