"""Chats with the rest: duplicates, benchmarks, filters, pools, the lake's history, erasure and publishing."""

import random
import shutil

import pyarrow.parquet as pq
import pytest
from chatting import CHATML, chats, source, turn
from making import build, contents, documents, open_lake, prose, rows, tiny_tokenizer, write_jsonl, write_recipe

from mixlake import StaleError, UsageError, verify

NO_VALIDATION = {"val_stride": 0}


def test_duplicates_contamination_filters_and_pools(tmp_path):
    shared = chats(40, system=prose(random.Random(1), 900))
    near = {"messages": [turn("system", "Other rules"), *shared[0]["messages"][1:]]}
    question = "How many lanterns did the sailor carry over the bridge"
    leak = {"messages": [turn("user", question), turn("assistant", "Seven of them")]}
    curt = {"messages": [turn("user", "Well?"), turn("assistant", "No")]}
    write_jsonl(tmp_path / "quiz.jsonl", [{"q": question}])
    lake = build(
        tmp_path,
        {"sft": source(tmp_path, [*shared, shared[1], near, leak, curt]), "web": {"rows": documents(20)}},
        dedup={"near": 0.8},
        benchmark=[{"name": "quiz", "path": "quiz.jsonl", "columns": ["q"]}],
        filter=[{"name": "says", "keep": "n_loss_tokens > 4"}],
        pool=[{"name": "masked", "where": "n_loss_tokens < n_tokens"}, {"name": "rest"}],
        mix={"val_stride": 5},
    )
    dropped = rows(lake, "SELECT row, reason FROM dropped ORDER BY row")
    assert dropped == [(41, "exact_dup"), (42, "near_dup"), (43, "contaminated"), (44, "rejected")]
    assert set(rows(lake, "SELECT pool, source FROM plan WHERE split = 'train'")) == {
        ("masked", "sft"),
        ("rest", "web"),
    }
    assert rows(lake, "SELECT count(*) FROM plan WHERE source = 'sft'") == [(40,)]  # none resembles a held-out one
    assert verify(tmp_path / "out", lake=lake.path).faults == []

    lake.publish("me/mix", dry_run=tmp_path / "published")
    [chat, *_], [text, *_] = (
        pq.read_table(tmp_path / f"published/data/{name}/train-00000.parquet").to_pylist() for name in ("sft", "web")
    )
    assert sum(chat["loss_tokens"][1::2]) - sum(chat["loss_tokens"][::2]) == chat["n_loss_tokens"] < chat["n_tokens"]
    assert (text["loss_tokens"], text["n_loss_tokens"]) == (None, text["n_tokens"])
    [fate] = lake.snapshot().why("sft:2", original=True)["documents"]
    assert fate["original"]["text"].count("<|im_end|>") == fate["chat"]["turns"]
    assert "sft" in lake.snapshot().report()


def test_the_result_follows_the_template_and_not_the_lakes_history(tmp_path):
    marked = CHATML.replace("{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}", "@").replace(
        "@",
        "{{ '<|im_start|>' + m.role + '\\n' }}{% if m.role == 'assistant' %}{% generation %}{{ m.content }}"
        "{% endgeneration %}{% else %}{{ m.content }}{% endif %}{{ '<|im_end|>\\n' }}",
    )
    options, results = {"format": "hf", "pack": 512}, []
    for name, templates in (("old", [CHATML, marked]), ("new", [marked])):
        for template in templates:
            lake = build(tmp_path / name, {"sft": source(tmp_path / name, chats(30), template)}, options)
            results.append(
                (contents(tmp_path / name / "out"), rows(lake, "SELECT text, n_loss_tokens FROM kept ORDER BY row"))
            )
    assert results[0] != results[1] == results[2]
    assert [text for text, _ in results[0][1]] == [text for text, _ in results[1][1]]
    (tmp_path / "new/chat.jinja").write_text(CHATML)
    assert 'the chat template of "sft" has changed' in lake.status()["stale"]
    with pytest.raises(StaleError):
        lake.plan()


def test_the_tokenizers_own_template_is_the_default(tmp_path):
    model = shutil.copytree(tiny_tokenizer().parent, tmp_path / "model")
    recipe = write_recipe(tmp_path, {"sft": {"rows": chats(5), "messages": "messages"}}, tokenizer="model")
    with pytest.raises(UsageError, match="has no chat template"):
        open_lake(tmp_path).stage(recipe)
    (model / "chat_template.jinja").write_text(CHATML + "{{ eos_token }}")
    with pytest.raises(UsageError, match='loss = "all"'):
        open_lake(tmp_path).build(recipe, format="flat", out=tmp_path / "out")
    assert not list(tmp_path.glob("lake/parts/*/*"))
    (lake := open_lake(tmp_path)).stage(recipe)
    assert rows(lake, "SELECT DISTINCT tokens[-1] FROM kept") == [(0,)]


def test_an_erased_chat_leaves_no_word_and_takes_its_twin_but_not_those_with_its_system_prompt(tmp_path):
    system = prose(random.Random(1), 600)
    secret = [turn("user", "Where does Quillfeather live?"), turn("assistant", "Quillfeather lives in the old mill.")]
    listed, twin = {"id": "x", "messages": [turn("system", system), *secret]}, {"messages": secret}
    write_jsonl(tmp_path / "gone.jsonl", [{"key": "x"}])
    erasing, views = [{"name": "gone", "path": "gone.jsonl", "erase": True}], []
    for name, lists in (("old", [[], erasing]), ("new", [erasing])):
        folder = tmp_path / name
        for exclude in lists:
            sources = {"sft": source(folder, [*chats(10, system=system), listed, twin])}
            lake = build(
                folder, sources, exclude=[each | {"path": "../gone.jsonl"} for each in exclude], mix=NO_VALIDATION
            )
        assert rows(lake, "SELECT row, text, tokens FROM dropped ORDER BY row") == [(11, None, None), (12, None, None)]
        assert not any(
            "Quillfeather" in str(pq.ParquetFile(each).read().to_pydict()) for each in lake.path.rglob("*.parquet")
        )
        assert (
            verify(folder / "out", lake=lake.path).faults == []
            and "chat" not in lake.snapshot().why("sft:11")["documents"][0]
        )
        views.append((rows(lake, "FROM documents ORDER BY ordinal"), contents(folder / "out/mix")))
    assert views[0] == views[1]
