"""A huge text gives the same results in sections as it would whole. Here, any text of some dozen bytes is huge."""

import random

import numpy as np
import pyarrow as pa
import pytest
from making import build, prose, rows, write_jsonl, write_tokenizer
from running import hub_tokenizer
from test_word_kernels import random_texts

from mixlake.recipe.model import DEFAULT_TOKENIZER
from mixlake.text import sections
from mixlake.text.lines import c4_lines, c4_punctuation
from mixlake.text.tokenizer import Tokenizer


@pytest.mark.parametrize("model", [DEFAULT_TOKENIZER, "google-t5/t5-small"])
def test_token_ids(monkeypatch, model):
    tokenizer, texts = Tokenizer(hub_tokenizer(model).read_bytes()), [*random_texts(1, 30), "a <|endoftext|> b " * 9]
    whole = [tokenizer.encode(texts, np.uint16, limit) for limit in (0, 20)]
    monkeypatch.setattr(sections, "SECTION_SIZE", 20)
    np.testing.assert_equal([tokenizer.encode(texts, np.uint16, limit) for limit in (0, 20)], whole)


@pytest.mark.parametrize("edit", [c4_lines, c4_punctuation])
def test_edits_of_lines(monkeypatch, edit):
    emptied = "[citation needed][citation needed]\n"
    texts = pa.array([*random_texts(2, 30), emptied * 3, "It stays as it is.\n" * 5 + "So does this.", "\n" * 50])
    whole = edit(texts)
    monkeypatch.setattr(sections, "SECTION_SIZE", 20)
    np.testing.assert_equal(tuple(edit(texts)), tuple(whole))


def test_a_whole_build(tmp_path, monkeypatch):
    rng = random.Random(0)
    texts = [prose(rng, rng.choice([3, 150])) for _ in range(12)]
    found = [{"text": text} for text in texts + [f"{text} indeed" for text in texts]]
    write_jsonl(tmp_path / "quiz.jsonl", [{"q": max(texts, key=len)[200:400]}])
    tables = {
        "tokenizer": str(write_tokenizer(tmp_path)),
        "benchmark": [{"name": "quiz", "path": str(tmp_path / "quiz.jsonl"), "columns": ["q"]}],
        "attribute": [{"name": "q", "use": "quality"}],
        "dedup": {"near": 0.8},
    }
    whole = build(tmp_path / "whole", {"s": {"rows": found}}, **tables)
    monkeypatch.setattr(sections, "SECTION_SIZE", 200)
    divided = build(tmp_path / "divided", {"s": {"rows": found}}, **tables)
    for view in ("documents", "contamination"):
        assert rows(divided, f"FROM {view} ORDER BY ordinal") == rows(whole, f"FROM {view} ORDER BY ordinal")
    assert set(rows(divided, "SELECT reason FROM documents")) == {(None,), ("contaminated",), ("near_dup",)}
