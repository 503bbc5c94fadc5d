"""The SQL keeps what the plain loop keeps, and gives every other row the same reason and twin."""

import random
from collections import Counter

import plain
import plain_gates
import pyarrow as pa
import pytest
from making import WORDS, build, prose, rows, write_jsonl

from mixlake.recipe.quality_rules import RULE_SETS
from mixlake.text.signatures import signatures_of

VERDICTS = "SELECT source, row, reason, duplicate_of_source, duplicate_of_ordinal, tokens FROM documents"


@pytest.fixture(scope="module")
def encode(tokenizer_path):
    return plain.encoder(tokenizer_path)


def check(lake, out, expected, decode=None):
    expected = [(name, row, reason, *(twin or (None, None)), tokens) for name, row, reason, twin, tokens in expected]
    # An excluded twin may resemble several listed rows, and can name any of them.
    found = [(*row[:3], None, None, row[5]) if row[2] == "excluded" else row for row in rows(lake, VERDICTS)]
    assert sorted(found, key=lambda row: row[:2]) == sorted(expected, key=lambda row: row[:2])
    kept = {(name, row): tokens for name, row, reason, _, _, tokens in expected if reason is None}
    copies = Counter(row[3:5] for row in expected)
    assert set(rows(lake, "SELECT source, row, copies FROM kept")) == {(*each, 1 + copies[each]) for each in kept}
    planned = rows(lake, "SELECT source, ordinal FROM plan ORDER BY split, shard, position")
    trained = [kept[each] for each in rows(lake, "SELECT source, ordinal FROM plan WHERE split = 'train'")]
    held_out = [kept[each] for each in rows(lake, "SELECT source, ordinal FROM plan WHERE split = 'val'")]
    assert not any(tokens in trained for tokens in held_out)
    assert len(set(planned)) == len(planned) and set(planned) <= set(kept)
    hashes = {(name, row): digest for name, row, digest in rows(lake, "SELECT source, row, hash FROM kept")}
    trained_hashes = {hashes[each] for each in rows(lake, "SELECT source, ordinal FROM plan WHERE split = 'train'")}
    trained_shingles = [plain.shingles(decode(tokens)) for tokens in trained] if decode else []

    def has_twin(tokens):
        own = plain.shingles(decode(tokens)) if decode else set()
        return any(plain.jaccard(own, other) >= 0.8 for other in trained_shingles)

    for left_out in set(kept) - set(planned):  # only for the sake of a twin that trains
        assert kept[left_out] in trained or hashes[left_out] in trained_hashes or has_twin(kept[left_out])
    assert not any(map(has_twin, held_out))
    shards = sorted(out.glob("mix/*.bin")) + sorted(out.glob("val/*.bin"))
    assert [document for shard in shards for document in plain.read_shard(shard)] == [kept[each] for each in planned]
    return {reason for _, _, reason, *_ in expected}


def random_row(rng, texts, keys, items):
    text = rng.choice(texts)
    text = rng.choices(
        [
            text,
            " \n" + text.replace(" ", "\u2003 ", 2),  # the same hash
            text + " " + rng.choice(WORDS),  # a near duplicate
            f"{text} {rng.choice(items).upper()} {text}",
            "short",
            "information " * 3,
            "viel Regen heute, morgen wieder Sonne und Wind",
            text + " again and again" * 30,
            f"{text} {chr(0xAD).join(rng.choice(items))}",  # soft hyphens hide no word
            " ".join(rng.choices("+-<>[]", k=20)),  # no words, so it resembles nothing
            None,
            7,
        ],
        [30, 4, 8, 2, 1, 1, 1, 1, 1, 2, 1, 1],
    )[0]
    row = {
        "text": text,
        "lang": rng.choice(["en"] * 9 + ["de"]),
        "score": rng.choice([5, 4, 4.5, "4", 1, "2", "n/a", None]),
    }
    if rng.random() < 0.8:
        row[rng.choice(["url", "id"])] = rng.choice(keys)
    return row if rng.random() < 0.98 else [row]


def random_case(rng):
    texts = [prose(rng, rng.randint(60, 110)) for _ in range(rng.choice([15, 60, 200]))]
    keys = [f"{rng.choice(['', 'https://example.org/'])}k{n}" for n in range(rng.choice([15, 60, 200]))] + [""]
    items = [prose(rng, size) for size in (5, 9, 12, 20)]
    options = {
        "tokens": lambda: rng.randint(1, 3000),
        "sample": lambda: 0.9,
        "min_score": lambda: 3,
        "english": lambda: True,
        "whitespace": lambda: "collapse",
        "max_tokens": lambda: 90,
        "max_chars": lambda: 5000,
        "quality": lambda: ["repetition"],
        "key": lambda: "id",
        "where": lambda: "lang = 'en'",
    }
    sources = {
        name: {
            "rows": [{"text": prose(rng), "score": 5, "lang": "en", "id": "first"}]
            + [random_row(rng, texts, keys, items) for _ in range(120)],
            "min_chars": 10,
            "min_tokens": 6,
            "long": "cut",
            **{key: make() for key, make in options.items() if rng.random() < 0.5},
        }
        for name in ("b", "a", "c")
    }
    dedup = {
        "exact": rng.random() < 0.85,
        "keys": rng.choice(["auto", "global", "off"]),
        "near": rng.choice([False, 0.7]),
    }
    return sources, dedup, items, texts, keys


def are_alike(*texts):
    """By their signatures, which have a plain twin of their own."""
    first, second = signatures_of(pa.array(texts)).to_pylist()
    return bool(first and second) and sum(a == b for a, b in zip(first, second, strict=True)) >= 96


def for_loop(sources):
    def translated(source):
        where = {"where": lambda row: row["lang"] == "en"} if "where" in source else {}
        return source | where | {"rules": RULE_SETS["repetition"] if "quality" in source else {}}

    return {name: translated(source) for name, source in sources.items()}


@pytest.mark.slow
def test_random_recipes(tmp_path, real_tokenizer):
    reasons, encode, decode = set(), plain.encoder(real_tokenizer), plain.decoder(real_tokenizer)
    for seed in range(5):
        rng, folder = random.Random(seed), tmp_path / str(seed)
        sources, dedup, items, texts, keys = random_case(rng)
        write_jsonl(folder / "items.jsonl", [{"q": item} for item in items])
        write_jsonl(folder / "gone.jsonl", [{"hash": plain_gates.hash_of(texts[0])}, {"key": keys[0]}])
        tables = {
            "tokenizer": str(real_tokenizer),
            "dedup": dedup,
            "mix": {"val_stride": 7, "shard_tokens": 900, "val_shard_tokens": 300},
            "benchmark": [{"name": "quiz", "path": "items.jsonl", "columns": ["q"]}],
            "exclude": [
                {"name": "gone", "path": "gone.jsonl"},
                {"name": "odd", "where": "source = 'a' AND n_tokens % 9 = 0"},
            ],
            "attribute": [
                {"name": "stones", "sql": "len(regexp_extract_all(text, 'stone'))", "sources": ["a", "c"]},
                {"name": "rare", "sql": "{'few': stones < 3 OR n_tokens % 2 = 0, 'odd': nullif(n_tokens % 11, 0)}"},
            ],
            "filter": [
                {"name": "few", "keep": "rare.few", "sources": ["a"]},
                {"name": "known", "keep": "rare.odd > 0"},
            ],
        }

        def keeps(source, text, tokens):
            return bool(len(tokens) % 11) and (source != "a" or text.count("stone") < 3 or len(tokens) % 2 == 0)

        def excluded(source, digest, key, tokens):
            return source == "a" and len(tokens) % 9 == 0

        entries = {plain_gates.hash_of(texts[0]), keys[0]}
        rules = {
            "encode": encode,
            "dedup": dedup,
            "benchmark": items,
            "excluded": excluded,
            "decode": decode,
            "keeps": keeps,
        }

        # The second round changes one budget on the built lake, so it meets rows read ahead and reused verdicts.
        for _ in range(2):
            lake = build(folder, sources, **tables)
            reasons |= check(
                lake,
                folder / "out",
                plain.loop_with_list(for_loop(sources), entries, are_alike, **rules),
                decode,
            )
            sources[rng.choice("ac")]["tokens"] = rng.randint(1, 3000)
    assert len(reasons) == 16, "the cases must meet every reason but too_large, wrong_language and masked"


def test_a_long_chain_of_hashes_and_keys(tmp_path, encode):
    """Each row shares its text with one neighbour and its key with the other, so every verdict hangs on the last."""
    rng = random.Random(0)
    texts = [prose(rng) for _ in range(101)]
    sources = {
        "s": {
            "rows": [{"text": texts[n // 2], "id": f"k{(n + 1) // 2}"} for n in range(200)],
            "min_chars": 1,
            "key": "id",
        }
    }
    lake = build(tmp_path, sources)
    assert check(lake, tmp_path / "out", plain.loop(sources, encode)) == {None, "exact_dup"}
    assert rows(lake, "SELECT count(*) FROM kept") == [(100,)]


def test_a_row_dropped_for_its_key_leaves_its_text_free(tmp_path):
    found = [{"text": "one", "id": "x"}, {"text": "two", "id": "x"}, {"text": "two", "id": "y"}]
    lake = build(tmp_path, {"s": {"rows": found, "key": "id"}}, mix={"val_stride": 0})
    assert rows(lake, "SELECT reason FROM documents ORDER BY row") == [(None,), ("key_dup",), (None,)]


def test_a_source_full_of_copies_is_read_further(tmp_path, encode):
    rng = random.Random(1)
    texts = [prose(rng, 400) for _ in range(300)]
    crowd = [{"text": texts[n // 10 if n % 10 == 0 else 0]} for n in range(3000)]
    sources = {
        "s": {"rows": crowd, "tokens": 70_000},
        "t": {"rows": [{"text": text} for text in texts[100:]], "tokens": 9000},
    }
    lake = build(tmp_path, sources)
    check(lake, tmp_path / "out", plain.loop(sources, encode))
    assert all(kept >= budget for kept, budget in rows(lake, "SELECT kept_tokens, budget FROM mix"))
