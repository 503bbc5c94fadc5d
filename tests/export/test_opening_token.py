"""A chat whose template writes the opening token never gets a second one."""

import pytest
from making import build

from mixlake import UsageError


def test_bos_is_refused_only_where_the_template_writes_it(tmp_path):
    turns = "<|im_start|>{{ each.role }}\n{{ each.content }}<|im_end|>"
    (tmp_path / "turns.jinja").write_text("{% for each in messages %}" + turns + "{% endfor %}")
    chat = {"messages": [{"role": "user", "content": "the river"}, {"role": "assistant", "content": "a bridge"}]}
    source = {"rows": [chat], "messages": "messages", "chat_template": "turns.jinja"}
    lake = build(tmp_path, {"sft": source}, mix={"val_stride": 0})
    with pytest.raises(UsageError, match="would come twice"):
        lake.export("hf", tmp_path / "twice", bos="<|im_start|>")
    assert lake.export("hf", tmp_path / "once", bos="<|endoftext|>")["shards"]
