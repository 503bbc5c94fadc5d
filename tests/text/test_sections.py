"""A huge text gives the same ids in sections as it would whole. Here, any text of some dozen bytes is huge."""

import numpy as np
import pytest
from running import hub_tokenizer
from test_word_kernels import random_texts

from mixlake.recipe.model import DEFAULT_TOKENIZER
from mixlake.text.tokenizer import Tokenizer


@pytest.mark.parametrize("model", [DEFAULT_TOKENIZER, "google-t5/t5-small"])
def test_token_ids(monkeypatch, model):
    tokenizer, texts = Tokenizer(hub_tokenizer(model).read_bytes()), [*random_texts(1, 30), "a <|endoftext|> b " * 9]
    whole = [tokenizer.encode(texts, np.uint16, limit) for limit in (0, 20)]
    monkeypatch.setattr("mixlake.text.tokenizer._SECTION_CHARS", 20)
    np.testing.assert_equal([tokenizer.encode(texts, np.uint16, limit) for limit in (0, 20)], whole)


@pytest.mark.parametrize("model", [DEFAULT_TOKENIZER, "google-t5/t5-small"])
def test_prefixes_that_share_their_start(model):
    tokenizer, text = Tokenizer(hub_tokenizer(model).read_bytes()), " ".join(random_texts(2, 400))
    assert len(text) > 9000
    for shared in range(4100, 8000, 500):
        ids_of = tokenizer.prefixes(text, 7, shared, np.uint16)
        for chars in (0, 50, *range(shared, shared + 40), shared + 900):
            assert ids_of(chars).tolist() == tokenizer.encode([text[7 : 7 + chars]], np.uint16)[0].tolist()
