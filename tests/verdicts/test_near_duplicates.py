import random
import threading

import plain
from making import build, prose, rows, write_recipe, write_tokenizer

from mixlake import Lake
from mixlake.verdicts import near, shingles


def test_similarity_is_not_transitive(tmp_path):
    """Each text resembles its neighbours only, so every second one is kept."""
    words = prose(random.Random(0), 400).split()
    texts = [" ".join(words[start : start + 200]) for start in range(0, 120, 15)]
    lake = build(
        tmp_path, {"s": {"rows": [{"text": text} for text in texts]}}, dedup={"near": 0.8}, mix={"val_stride": 0}
    )
    dropped = rows(lake, "SELECT row, duplicate_of_ordinal, detail FROM dropped ORDER BY row")
    assert [(row, twin) for row, twin, _ in dropped] == [(2, 1), (4, 3), (6, 5), (8, 7)]
    for row, twin, detail in dropped:
        assert (
            0
            <= plain.jaccard(plain.shingles(texts[row - 1]), plain.shingles(texts[twin - 1])) - float(detail.split()[1])
            < 1e-3
        )


def test_a_short_document_is_one_shingle(tmp_path):
    found = [{"text": text} for text in ("Good morning, all!", "good MORNING all", "good morning")]
    lake = build(tmp_path, {"s": {"rows": found}}, dedup={"near": 0.5}, mix={"val_stride": 0})
    assert rows(lake, "SELECT reason FROM documents ORDER BY row") == [(None,), ("near_dup",), (None,)]


def test_a_crowd_of_look_alikes_costs_each_a_bounded_number_of_comparisons(tmp_path, monkeypatch):
    rng, compared = random.Random(0), []
    monkeypatch.setattr(shingles, "jaccard", lambda *sets, real=shingles.jaccard: compared.append(1) or real(*sets))
    template = prose(rng, 100)
    crowd = [f"{template} {prose(rng, 30)}" for _ in range(1500)]
    copies = [f"{text} indeed" for text in crowd[-200:]]
    lake = build(
        tmp_path,
        {"s": {"rows": [{"text": text} for text in crowd + copies]}},
        dedup={"near": 0.8},
        mix={"val_stride": 0},
    )
    assert rows(lake, "SELECT row, duplicate_of_ordinal FROM dropped ORDER BY row") == [
        (n + 200, n) for n in range(1301, 1501)
    ]
    assert len(compared) <= 8 * 1700


def test_the_workers_measure_most_candidates_and_change_no_verdict(tmp_path, monkeypatch):
    """The texts are chains, crowds and clusters, so that some guesses at the kept set are wrong."""
    rng, threads = random.Random(0), []
    words, template = prose(rng, 1000).split(), prose(rng, 100)
    texts = [" ".join(words[start : start + 200]) for start in range(0, 600, 15)]
    texts += [f"{template} {prose(rng, rng.choice([2, 30]))}" for _ in range(400)]
    rng.shuffle(texts)
    found = [{"text": text} for text in texts]
    sources = {"a": {"rows": found[:250], "tokens": 12_000}, "b": {"rows": found[250:]}}
    recipe = write_recipe(tmp_path, sources, tokenizer=str(write_tokenizer(tmp_path)), dedup={"near": 0.8})
    alone, shared = Lake(tmp_path / "alone", workers=1), Lake(tmp_path / "shared", workers=2)
    alone.stage(recipe)

    def counted(*sets, real=shingles.jaccard):
        threads.append(threading.current_thread())
        return real(*sets)

    monkeypatch.setattr(shingles, "jaccard", counted)
    monkeypatch.setattr(near, "WORTH_PROCESSES", 0)
    shared.stage(recipe)
    query = "SELECT source, row, reason, detail, duplicate_of_source, duplicate_of_ordinal FROM documents ORDER BY ALL"
    assert rows(shared, query) == rows(alone, query)
    assert threads.count(threading.main_thread()) < len(threads) / 4
