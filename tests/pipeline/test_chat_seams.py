"""Chats whose template is on the Hub, chats that may not fit a packed row, and a build in a pulled lake."""

import pytest
from chatting import CHATML, chats, source
from making import build, contents, documents, open_lake, rows, tiny_tokenizer, write_jsonl, write_recipe

from mixlake import SourceError, UsageError
from mixlake.extensions.tokenizers import FetchedTokenizer
from mixlake.stage.chats import templates


def test_a_template_on_the_hub_stays_pinned_until_refresh(tmp_path, monkeypatch):
    template = tmp_path / "chat_template.jinja"

    def on_hub(name, setting):
        if not template.exists():
            raise SourceError("the Hub is out of reach")
        return FetchedTokenizer(tiny_tokenizer().read_bytes(), "0" * 40, {template.name: template}.get)

    monkeypatch.setattr(templates, "_on_hub", on_hub)
    template.write_text(CHATML)
    write_jsonl(tmp_path / "sft" / "a.jsonl", chats(20))
    lake = build(tmp_path, {"sft": {"path": "sft", "messages": "messages", "chat_template": "lab/chat"}})
    recipe = tmp_path / "recipe.toml"

    template.unlink()
    lake.build(recipe, mix="other", out=tmp_path / "again")
    assert rows(lake, "SELECT count(*) FROM kept") == [(20,)]
    assert contents(tmp_path / "again")["mix/shard-0000.bin"] == contents(tmp_path / "out")["mix/shard-0000.bin"]

    template.write_text("Rules. " + CHATML)
    write_jsonl(tmp_path / "sft" / "b.jsonl", chats(5, seed=1))
    with pytest.raises(UsageError, match="--refresh"):
        lake.build(recipe, out=tmp_path / "more")
    lake.build(recipe, out=tmp_path / "more", refresh=True)
    assert rows(lake, "SELECT count(*) FROM kept WHERE text LIKE 'Rules. %'") == [(25,)]


@pytest.mark.parametrize(("limit", "warnings"), [({}, 1), ({"max_tokens": 1024}, 1), ({"max_tokens": 1023}, 0)])
def test_packing_warns_before_it_reads_chats_that_may_not_fit(tmp_path, limit, warnings):
    lake = open_lake(tmp_path)
    recipe = write_recipe(tmp_path, {"sft": source(tmp_path, chats(20), **limit)})
    for _ in range(2):  # the second build reads nothing
        lake.build(recipe, format="hf", pack=1024, out=tmp_path / "out")
    assert sum("set max_tokens = 1023" in each for each in lake.warnings) == warnings


def test_a_build_in_a_pulled_lake_asks_for_the_recipes_file(tmp_path):
    mirror = (tmp_path / "mirror").as_uri()
    build(tmp_path / "a", {"web": {"rows": documents(20)}}).push(mirror)
    (lake := open_lake(tmp_path / "b")).pull(mirror)
    with pytest.raises(SourceError, match="name the recipe's file"):
        lake.build(out=tmp_path / "out")
