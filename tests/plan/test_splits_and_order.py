"""What trains is never in validation, repeats are spread, and a source that gets nothing is named."""

import itertools
import random

import plain
import pytest
import running
from making import build, documents, prose, rows

import mixlake


@pytest.mark.parametrize("limit", ["max_tokens", "max_chars"])
def test_a_cut_document_and_a_whole_one_with_its_tokens_are_never_in_two_splits(tmp_path, tokenizer_path, limit):
    rng, encode, decode = random.Random(0), plain.encoder(tokenizer_path), plain.decoder(tokenizer_path)
    long = [prose(rng, 200) for _ in range(40)]
    heads = [decode(encode(text)[:50]) if limit == "max_tokens" else text[:250] for text in long]
    size = 50 if limit == "max_tokens" else 250
    sources = {"cut": {"rows": [{"text": each} for each in long], limit: size, "long": "cut"}}
    lake = build(tmp_path, sources | {"whole": {"rows": [{"text": each} for each in heads]}}, mix={"val_stride": 3})
    placed = rows(lake, "SELECT split, tokens, split_hash % 3 FROM kept LEFT JOIN plan USING (source, ordinal)")
    train, val, unused = ([tokens for split, tokens, _ in placed if split == each] for each in ("train", "val", None))
    assert val and not any(tokens in train for tokens in val)
    assert len(unused) > 5 and all(tokens in train for tokens in unused)
    assert all((split == "train") == (remainder != 0) for split, _, remainder in placed), "no document changes sides"
    assert mixlake.verify(tmp_path / "out", lake=lake.path).faults == []


@pytest.mark.parametrize("spread_over", [1, 2], ids=["one source", "two sources"])
def test_the_copies_of_a_text_are_spread_through_the_stream(tmp_path, spread_over):
    sources = {f"s{number}": {"rows": documents(100) * 4} for number in range(spread_over)}
    lake = build(tmp_path, sources, dedup={"exact": False}, mix={"val_stride": 0})
    stream = rows(lake, "SELECT hash FROM plan JOIN kept USING (source, ordinal) ORDER BY shard, position")
    assert len(stream) == 400 * spread_over
    assert sum(first == second for first, second in itertools.pairwise(stream)) < len(stream) / 30


def test_a_weighted_source_that_gets_no_tokens_is_the_one_named(tmp_path):
    sources = {
        "big": {"rows": documents(50), "weight": 1},
        "single": {"rows": documents(1, 1, (900, 900)), "weight": 1, "max_epochs": 0.4},
    }
    lake = build(tmp_path, sources, mix={"val_stride": 0})
    assert rows(lake, "SELECT train_tokens FROM mix WHERE source = 'single'") == [(0,)]
    assert any('"single" has a weight, but gets no tokens' in warning for warning in lake.warnings)
    assert not any('"big"' in warning for warning in lake.warnings)


def test_a_phrase_past_the_cut_is_placed_in_no_shard(tmp_path):
    text = f"Alpha beta gamma. {prose(random.Random(0), 200)} Omega psi chi."
    lake = build(tmp_path, {"a": {"rows": [{"text": text}], "max_tokens": 40, "long": "cut"}}, mix={"val_stride": 0})
    [early], [late] = (lake.snapshot().why(text=each)["documents"] for each in ("alpha beta", "omega psi"))
    assert (early["past_cut"], late["past_cut"]) == (False, True)
    assert "does not train" in running.mixlake("why", "--text", "omega psi", cwd=tmp_path).stdout
