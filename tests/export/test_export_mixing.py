import math
import random
from collections import Counter, defaultdict
from fractions import Fraction

import pytest
from decoding import bin_shard, stored
from making import build, documents, rows, write_recipe

from mixlake import Lake
from mixlake.errors import EmptyMixError, UsageError

SIZES = {"web": 400, "books": 300, "notes": 60}
SHARES = {"web": 0.5, "books": 0.3, "notes": 0.2}
MIX = {"shard_tokens": 5_000, "val_stride": 8}


class Mixer:
    """One staged lake, planned again for each test."""

    def __init__(self, folder):
        self.folder = folder
        sources = {name: {"rows": documents(size, size)} for name, size in SIZES.items()}
        self.lake = build(folder, sources, mix=MIX)
        kept = rows(self.lake, "SELECT source, ordinal, tokens, split_hash FROM kept")
        self.owner = {tuple(tokens): source for source, _, tokens, _ in kept}
        self.held_out = [row for row in kept if row[3] % 8 == 0]
        self.trainable = {
            name: {row[1]: len(row[2]) for row in kept if row[0] == name and row[3] % 8} for name in SIZES
        }
        self.longest = max(map(len, self.owner))

    def recipe(self, weights=SHARES, max_epochs=5, **mix):
        sources = {
            name: {"path": f"{name}.jsonl"} | ({"weight": weights[name], "max_epochs": max_epochs} if weights else {})
            for name in SIZES
        }
        return write_recipe(self.folder, sources, mix=MIX | mix)

    def plan(self, *arguments, **options):
        self.lake.warnings.clear()
        return self.lake.plan(self.recipe(*arguments, **options))

    def build(self, out, *arguments, **options):
        return self.lake.build(self.recipe(*arguments, **options), out=out)

    def stream(self, split="train"):
        query = f"SELECT source, ordinal, epoch, n_tokens FROM plan WHERE split = '{split}' ORDER BY shard, position"
        return rows(self.lake, query)

    def supply(self, name):
        return sum(self.trainable[name].values())


@pytest.fixture(scope="module")
def mixer(tmp_path_factory):
    return Mixer(tmp_path_factory.mktemp("mixer"))


def test_weights_are_met_in_total_and_in_every_shard(mixer, tmp_path):
    result = mixer.build(tmp_path, tokens=42_000)
    shards = [bin_shard(path) for path in sorted((tmp_path / "mix").iterdir())]
    assert len(shards) == 9
    for stretch in (*shards, stored(tmp_path, "bin")):
        tokens = Counter()
        for document in stretch:
            tokens[mixer.owner[tuple(document)]] += len(document)
        for name, share in SHARES.items():
            assert abs(tokens[name] - share * tokens.total()) <= 2 * mixer.longest
    assert {row["source"]: (row["wanted_share"], row["train_tokens"]) for row in result["mix"]} == {
        name: (share, tokens[name]) for name, share in SHARES.items()
    }
    assert tokens.total() - len(shards[-1][-1]) < 42_000 <= tokens.total()


def test_another_mix_stages_nothing_and_keeps_the_validation_split(mixer, tmp_path):
    def stage():
        return {path: path.stat().st_mtime_ns for path in (mixer.lake.path / "stage").rglob("*")}

    staged, trains = stage(), []
    changes = [{"weights": None}, {}, {"weights": {"web": 1, "books": 9, "notes": 0}}, {"tokens": 900}, {"seed": 1}]
    for number, change in enumerate(changes):
        out = tmp_path / str(number)
        mixer.build(out, **change)
        val, train = stored(out, "bin", "val"), stored(out, "bin")
        assert val == [row[2] for row in sorted(mixer.held_out, key=lambda row: row[3])]
        assert not set(map(tuple, val)) & set(map(tuple, train))
        assert stage() == staged and train not in trains
        trains.append(train)


def test_epochs_are_whole_and_newly_shuffled(mixer):
    mixer.plan(max_epochs=2.5)
    notes = [row for row in mixer.stream() if row[0] == "notes"]
    assert [row[2] for row in notes] == sorted(row[2] for row in notes)
    epochs = defaultdict(list)
    for _, ordinal, epoch, _ in notes:
        epochs[epoch].append(ordinal)
    assert sorted(epochs[0]) == sorted(epochs[1]) == sorted(mixer.trainable["notes"])
    assert len(epochs) == 3 and epochs[0] != epochs[1] and len(set(epochs[2])) == len(epochs[2])
    assert abs(sum(row[3] for row in notes) - 2.5 * mixer.supply("notes")) <= mixer.longest


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_smaller_mix_is_a_prefix_and_every_prefix_has_the_mix(mixer, seed):
    rng = random.Random(seed)
    weights = {name: rng.randint(1, 30) for name in SIZES} if seed else None
    limit = rng.choice([0.5, 1, 3]) if seed else 1
    mixer.plan(weights, limit)
    whole = mixer.stream()
    weights_used = weights or {name: mixer.supply(name) for name in SIZES}
    shares = {name: Fraction(weight, sum(weights_used.values())) for name, weight in weights_used.items()}
    tokens = Counter()
    for source, _, _, length in whole:
        tokens[source] += length
        assert all(abs(tokens[name] - shares[name] * tokens.total()) <= 1.5 * mixer.longest for name in SIZES)
    largest = min(limit * mixer.supply(name) / shares[name] for name in SIZES)
    assert abs(tokens.total() - largest) <= 2 * mixer.longest
    for size in (1, rng.randrange(2, tokens.total() - 2 * mixer.longest)):
        mixer.plan(weights, limit, tokens=size)
        part = mixer.stream()
        assert part == whole[: len(part)]
        assert sum(row[3] for row in part[:-1]) < size <= sum(row[3] for row in part)


def test_shards_follow_the_earlier_tokens_without_gaps(mixer):
    mixer.plan(tokens=3_000, shard_tokens=50)
    earlier, slots = 0, {}
    for shard, length in rows(
        mixer.lake, "SELECT shard, n_tokens FROM plan WHERE split = 'train' ORDER BY 1, position"
    ):
        assert shard == slots.setdefault(earlier // 50, len(slots))
        earlier += length
    assert max(slots) >= len(slots)


def test_the_validation_cap_takes_the_same_fraction_of_each_source(mixer):
    total = sum(len(row[2]) for row in mixer.held_out)
    mixer.plan(val_tokens=total // 2)
    val = mixer.stream("val")
    assert sum(row[3] for row in val) <= total // 2
    for name in SIZES:
        own = sorted((row for row in mixer.held_out if row[0] == name), key=lambda row: row[3])
        taken = [row for row in val if row[0] == name]
        assert [row[1] for row in taken] == [row[1] for row in own[: len(taken)]]
        assert 0 <= sum(len(row[2]) for row in own) / 2 - sum(row[3] for row in taken) <= mixer.longest + 1
    assert not {row[:2] for row in mixer.stream()} & {row[:2] for row in mixer.held_out}


def test_impossible_weights_name_the_epochs_needed_and_the_size_that_fits(mixer):
    with pytest.raises(UsageError) as refusal:
        mixer.plan(max_epochs=1, tokens=40_000)
    needed, largest = math.ceil(100 * 8_000 / mixer.supply("notes")) / 100, 5 * mixer.supply("notes")
    message = str(refusal.value)
    assert refusal.value.exit_code == 2 and "web" not in message
    assert "notes" in message and f"{needed:g} epochs" in message and f"{largest:_}" in message
    mixer.plan(max_epochs=1, tokens=largest)
    mixer.plan(max_epochs=needed, tokens=40_000)
    assert sum(row[3] for row in mixer.stream()) >= 40_000 - mixer.longest


def test_a_weight_on_a_source_with_nothing_kept(tmp_path):
    sources = {"a": {"rows": documents(9), "weight": 1}, "copy": {"path": "a.jsonl", "weight": 1}}
    with pytest.raises(UsageError, match=r"copy.*no token to train on"):
        build(tmp_path, sources)
    with pytest.raises(EmptyMixError, match="held out"):
        Lake(tmp_path / "lake").build(write_recipe(tmp_path, {"a": {"rows": documents(60)}}, mix={"val_stride": 1}))
