"""A chat's page."""

import re

from chatting import source, turn
from explored_lake import element, reading, words
from making import build


def test_the_text_with_loss_is_marked_and_stays_text(tmp_path):
    messages = [turn("user", "Hi"), turn("assistant", "<b>Hello</b>")] * 2
    lake = build(tmp_path, {"sft": source(tmp_path, [{"messages": messages}])}, mix={"val_stride": 0})
    with reading(lake) as reader:
        page = reader.get("documents/sft:1")
    marks = re.findall("<mark[^>]*>(.*?)</mark>", element(page, "text", "section"), re.DOTALL)
    assert list(map(words, marks)) == ["<b>Hello</b><|im_end|>"] * 2 and "<b>Hello" not in page
    assert re.search(r"tokens with loss\s*28", words(page))
