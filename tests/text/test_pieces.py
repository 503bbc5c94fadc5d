"""Long documents lose no character, and are divided where the docs say."""

import random
import re
from itertools import accumulate, pairwise

import numpy as np
import plain
import pyarrow.parquet as pq
import pytest
from making import WORDS, build, prose
from running import hub_tokenizer

from mixlake.text.pieces import encode_in_pieces
from mixlake.text.tokenizer import Tokenizer

BOUNDARIES = (r"\n(?:[^\S\n]*\n)+", r"\n", r"\s")


def made_up(rng):
    """A book, a source file, Chinese with no spaces, or a mixture."""
    makers = [
        lambda: prose(rng, rng.randint(1, 90)) + rng.choice(["\n\n", "\r\n\r\n", "\n \n\n", "\n", " "]),
        lambda: "    " * rng.randint(0, 3) + f"{rng.choice(WORDS)}[{rng.randint(0, 999)}] += f(x)\n",
        lambda: "".join(rng.choices("天地玄黄宇宙洪荒日月盈昃辰宿列张，。😀", k=rng.randint(1, 60))),
    ]
    chosen = rng.sample(makers, rng.choice([1, 1, 3]))
    return "".join(rng.choice(chosen)() for _ in range(rng.randint(1, 25)))


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2"])
def test_each_piece_ends_at_the_last_best_boundary_that_fits(name):
    tokenizer, encode = Tokenizer(hub_tokenizer(name).read_bytes()), plain.encoder(hub_tokenizer(name))
    rng = random.Random(1)
    for limit in (8, 33, 100):
        texts = [made_up(rng) for _ in range(15)]
        for text, pieces in zip(texts, encode_in_pieces(texts, tokenizer, np.uint16, limit), strict=True):
            assert "".join(tokenizer.decode(piece.ids.tolist()) for piece in pieces) == text
            assert (len(pieces) == 1) == (len(encode(text)) <= limit)
            for piece, (start, end) in zip(pieces, pairwise([0, *accumulate(p.chars for p in pieces)]), strict=True):
                assert piece.ids.tolist() == encode(text[start:end]) and 0 < len(piece.ids) <= limit
                if end < len(text):
                    check_end(text[start:], end - start, encode, limit)


def check_end(text, end, encode, limit):
    assert len(encode(text)) > limit
    for boundary in BOUNDARIES:
        ends = [match.end() for match in re.finditer(boundary, text[: 20 * limit])]
        sizes = {each: len(encode(text[:each])) for each in ends}
        last = max((each for each in ends if sizes[each] <= limit), default=None)
        if last and 2 * sizes[last] >= limit:
            assert end == last
            return
    assert len(encode(text[: end + 1])) > limit


def test_odd_texts_and_limits(tokenizer_path):
    tokenizer = Tokenizer(tokenizer_path.read_bytes())
    texts = ["", " " * 5000, "\n" * 5000, "a" * 5000, "𓀀𓀁", " " * 3000 + "𓀀" * 300]
    for limit in (0, 2, 64):
        for text, pieces in zip(texts, encode_in_pieces(texts, tokenizer, np.uint16, limit), strict=True):
            assert "".join(tokenizer.decode(piece.ids.tolist()) for piece in pieces) == text
            assert all(len(piece.ids) <= limit or piece.chars == 1 for piece in pieces) if limit else len(pieces) == 1


def test_a_split_row_is_stored_whole(tmp_path, tokenizer_path):
    rng, encode = random.Random(2), plain.encoder(tokenizer_path)
    paragraphs = [prose(rng, 30) + "\n\n" for _ in range(3)]
    found = [{"text": "".join(paragraphs)}, {"text": "A short one."}, {"other": 1}]
    source = {"rows": found, "long": "split", "max_tokens": 50, "max_chars": 10}
    lake = build(tmp_path, {"s": source, "plain": {"rows": [{"text": "Uncut."}], "long": "cut"}}, mix={"val_stride": 0})
    book, short, textless = pq.read_table(lake.path / "stage/s").to_pylist()
    assert (book["text"], book["truncated"], book["split_hash"]) == (found[0]["text"], False, book["hash"])
    assert book["tokens"] == [token for each in paragraphs for token in encode(each)]
    assert book["piece_tokens"] == [len(encode(each)) for each in paragraphs]
    assert book["piece_chars"] == list(map(len, paragraphs))
    assert (short["text"], short["piece_tokens"], textless["piece_chars"]) == ("A short one.", None, None)
    assert "piece_tokens" not in pq.read_table(lake.path / "stage/plain").column_names
