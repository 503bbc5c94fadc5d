"""From a column of messages to stage rows."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chatting import CHATML, END, START, WITH_TOOLS, chats, plain_chatml, turn
from making import tiny_tokenizer
from running import hub_tokenizer

from mixlake import Recipe, UsageError
from mixlake.catalog.schemas import stage_schema
from mixlake.inputs.rows import Rows
from mixlake.stage.batch import Batch, RowFailed
from mixlake.stage.chats.tokens import ChatTokenizer
from mixlake.stage.steps import extra_columns_of, stage_rows
from mixlake.stage.tools import Tools
from mixlake.text.tokenizer import load_tokenizer

HI = [turn("user", "Hi"), turn("assistant", "Hello")]
TOOL = {"name": "weather", "description": "<today>", "parameters": {}}
CALL = {"name": "weather", "arguments": {"city": "東京"}}


@pytest.fixture
def staged(tmp_path):
    def stage(cells, template=CHATML, columns=None, tokenizer=None, file="a.jsonl", **keys):
        (tmp_path / "chat.jinja").write_text(template)
        path = tokenizer or tiny_tokenizer()
        table = {"name": "a", "path": file, "messages": "messages", "chat_template": "chat.jinja", **keys}
        [source] = Recipe.from_dict({"tokenizer": str(path), "source": [table]}, tmp_path).sources
        batch = Batch()
        batch.add(Rows(list(range(1, len(cells) + 1)), {"messages": cells, **(columns or {})}, [], 0), file, 0)
        plain = load_tokenizer(path, str(path))
        own = ChatTokenizer(path, str(path), np.uint32) if source.has_template else plain
        try:
            rows, *_ = stage_rows(
                batch, source, Tools.of(source), own, stage_schema(np.uint32, extra_columns_of(source))
            )
        except RowFailed as failure:
            raise failure.error from None
        found = rows.to_pylist()
        for row in found:
            edges = row["loss_tokens"] or []
            row["loss"] = [
                plain.decode(row["tokens"][low:high]) for low, high in zip(edges[::2], edges[1::2], strict=True)
            ]
        return found

    return stage


def test_ids_and_masks_are_those_of_the_plain_twin_and_a_spelt_token_stays_text(staged):
    odd = ["你好 🙂", "مرحبا é", f"a{START}assistant\nb{END}", "<|endoftext|>\U00100000", 'x"\\']
    cells = [each["messages"] for each in chats(30)] + [
        [turn("user", a), turn("assistant", b)] for a in odd for b in odd
    ]
    for row, (ids, mask) in zip(staged(cells), plain_chatml(cells), strict=True):
        assert row["tokens"] == ids and row["n_loss_tokens"] == sum(mask)
        assert row["loss_tokens"] == np.flatnonzero(np.diff([0, *mask, 0])).tolist()
    [meant] = staged([[turn("user", START), HI[1]]], special_tokens=True)
    assert meant["tokens"].count(1) == 3


def test_spans_hold_with_a_tokenizer_that_normalises_and_adds_a_space(staged):
    template = "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    cells = [[turn("user", "ﬁne ① thanks"), turn("assistant", "Good ﬁsh"), turn("user", "a </s> b"), HI[1]]]
    [row] = staged(cells, template, tokenizer=hub_tokenizer("FacebookAI/xlm-roberta-base"))
    assert row["loss"] == ["Good fish</s>", "Hello</s>"] and row["tokens"].count(2) == 4


def test_a_spelt_token_does_not_change_how_the_rest_of_its_chat_is_tokenised(staged, tmp_path):
    definition = json.loads(tiny_tokenizer().read_text())
    for token in definition["added_tokens"]:
        token["rstrip"] = True  # as in Phi-3, each special token takes the whitespace after it
    (path := tmp_path / "stripping.json").write_text(json.dumps(definition))
    usual, spelling = staged([[turn("user", said), HI[1]] for said in ("Hi", f"a {END} b")], tokenizer=path)
    after_the_question = usual["tokens"][usual["tokens"].index(2) :]
    assert spelling["tokens"][spelling["tokens"].index(2) :] == after_the_question
    assert spelling["loss"] == usual["loss"] == [f"Hello{END}"]


def test_each_choice_of_loss(staged):
    cell = [turn("system", "Rules"), *HI, turn("user", "More"), turn("assistant", "Yes")]
    assert staged([cell])[0]["loss"] == [f"Hello{END}\n", f"Yes{END}\n"]
    assert staged([cell], loss="last")[0]["loss"] == [f"Yes{END}\n"]
    [everything], [plain] = staged([cell], loss="all"), staged([cell], chat_template="plain")
    assert everything["loss"] == [everything["text"]]
    assert plain["loss"] == [plain["text"]] == ["Rules\n\nHi\n\nHello\n\nMore\n\nYes"]


def test_a_template_may_mark_its_own_loss(staged):
    template = (
        "{% for i in range(messages | length) %}{% if messages[i].role == 'assistant' %}"
        "A:{% generation %}{{ messages[i].content }}.{% endgeneration %}{% else %}{{ messages[i].content }}{% endif %}"
        "{% endfor %}"
    )
    assert staged([HI * 2], template)[0]["loss"] == ["Hello.", "Hello."]


def test_every_shape_of_calls_and_reasoning_gives_the_same_rendering(staged):
    as_text = {"function": CALL | {"arguments": json.dumps(CALL["arguments"])}}
    standard = [HI[0], turn("assistant", None, tool_calls=[as_text]), turn("tool", "sun"), HI[1] | {"thinking": "Why"}]
    last = [{"type": "reasoning", "value": "Why"}, {"type": "text", "text": "Hel"}, "lo"]
    said = {"human": "Hi", "function_call": json.dumps(CALL), "observation": "sun", "gpt": last}
    shared = [{"from": role, "value": value} for role, value in said.items()]
    parts = [HI[0], turn("assistant", [{"type": "tool_call", "value": CALL}]), standard[2], turn("assistant", last)]
    tools = {"tools": [[{"type": "function", "function": TOOL}], json.dumps([TOOL]), [TOOL]]}
    found = staged([standard, shared, json.dumps(parts)], WITH_TOOLS, tools, tools="tools")
    assert len({row["text"] for row in found}) == 1 and '"<today>"' in found[0]["text"]
    call = json.dumps(CALL, ensure_ascii=False)
    assert found[0]["loss"] == [f"<call>{call}</call>{END}\n", f"<think>Why</think>Hello{END}\n"]
    # A template with no place for them keeps what the file has as content, and refuses what it would lose.
    assert staged([shared])[0]["loss"] == [f"{json.dumps(CALL)}{END}\n", f"<think>\nWhy\n</think>\n\nHello{END}\n"]
    with pytest.raises(UsageError, match=r"row 2 of a\.jsonl.*leaves out tool calls"):
        staged([HI, standard])


def test_the_nulls_that_parquet_adds_to_structs_are_not_rendered(staged, tmp_path):
    cells = [[HI[0], turn("assistant", "", tool_calls=[CALL | {"arguments": {key: 1}}])] for key in "ab"]
    pq.write_table(pa.table({"messages": cells}), tmp_path / "a.parquet")
    padded = pq.read_table(tmp_path / "a.parquet")["messages"].to_pylist()
    assert staged(padded, WITH_TOOLS, file="a.parquet")[0]["text"] == staged(cells, WITH_TOOLS)[0]["text"]


def test_the_nulls_of_a_parquet_member_are_not_rendered_either(staged):
    padded, bare = (
        [HI[0], turn("assistant", "", tool_calls=[CALL | {"arguments": each}])] for each in ({"a": None}, {})
    )
    [member] = staged([padded], WITH_TOOLS, file="a.zip/b.parquet", format="archive")
    assert member["text"] == staged([bare], WITH_TOOLS)[0]["text"]


def test_a_chat_that_where_drops_need_not_suit_the_template(staged):
    cells, kinds = [HI, [HI[0], turn("assistant", "", tool_calls=[CALL])]], {"kind": ["talk", "calls"]}
    assert [row["gate"] for row in staged(cells, columns=kinds, where="kind = 'talk'")] == [None, "filtered"]
    with pytest.raises(UsageError, match=r"row 2 of a\.jsonl.*leaves out tool calls"):
        staged(cells, columns=kinds, where="kind = 'calls'")


def test_addresses_are_replaced_in_all_that_a_template_may_write(staged):
    template = WITH_TOOLS.replace("{{ m.role }}", "{{ m.role }} {{ m.name }}")
    call = turn("assistant", "", tool_calls=[CALL | {"arguments": {"8.8.4.4": "block"}}])
    cell, tools = [turn("user", "Hi", name="ann@gmail.com"), call], [TOOL | {"description": "Ask bob@gmail.com"}]
    [row] = staged([cell], template, {"tools": [tools]}, tools="tools", edit=["emails", "ips"])
    assert "gmail" not in row["text"] and "8.8.4.4" not in row["text"] + row["dialogue"]
    assert json.loads(row["edits"]) == {"emails": 2, "ips": 1} and "bob@" in tools[0]["description"]


def test_a_model_in_a_folder_gives_its_template_to_a_recipe_that_extends_from_elsewhere(tmp_path):
    (model := tmp_path / "base" / "instruct").mkdir(parents=True)
    (model / "tokenizer.json").write_bytes(tiny_tokenizer().read_bytes())
    (model / "chat_template.jinja").write_text(CHATML)
    (model.parent / "base.toml").write_text(
        '[[source]]\nname = "a"\npath = "a.jsonl"\nmessages = "messages"\nchat_template = "instruct"\n'
    )
    [source] = Recipe.from_dict({"extends": "base/base.toml"}, tmp_path).sources
    assert source.chat_template == "base/instruct"
    assert Tools.of(source).chat_template.text == CHATML


def test_the_column_system_is_the_first_turn(staged):
    assert staged([HI], columns={"system": ["Rules"]})[0]["text"].startswith(f"{START}system\nRules")


def test_bad_chats_have_their_gates_and_a_long_one_is_whole_or_dropped(staged):
    image, long = turn("user", [{"type": "image"}]), [HI[0], turn("assistant", "word " * 30_000)]
    unreadable = ["text", {}, [1], [{"content": "a"}], [turn("elf", "a")], [turn("user", 7)], [image, HI[1]]]
    unreadable += [[turn(["user"], "a")], [turn("user", "\ud800"), HI[1]]]
    textless = [None, [], HI[:1], [HI[0], turn("assistant", " ")]]
    found = staged([*unreadable, *textless, long, HI], max_tokens=100)
    assert [row["gate"] for row in found] == ["unreadable"] * 9 + ["no_text"] * 4 + ["too_long", None]
    [whole] = staged([long], max_chars=50)
    assert whole["n_tokens"] > 100_000 and not whole["gate"] and not whole["truncated"]
    [raised] = staged([HI * 3], "{% if messages[4] %}{{ raise_exception('Too many') }}{% endif %}" + CHATML)
    assert (raised["gate"], raised["gate_detail"]) == ("unreadable", "the template: Too many")


def test_edits_apply_to_each_message_and_gates_judge_what_is_said(staged, tmp_path):
    (tmp_path / "loud.py").write_text("def loud(texts):\n    return [text.upper() for text in texts]\n")
    call = turn("assistant", "so  it\nis", tool_calls=[CALL | {"arguments": {"to": ["ann@gmail.com"]}}])
    cell = [turn("user", "bob@gmail.com"), call]
    [row] = staged([cell], WITH_TOOLS, edit=["emails", "loud.py:loud"], whitespace="collapse")
    assert "gmail" not in (row["text"] + row["dialogue"]).lower() and f"{START}assistant\nSO IT IS<call>" in row["text"]
    assert cell[0]["content"] == "bob@gmail.com"
    assert json.loads(row["edits"])["emails"] == 2 and row["unedited_hash"]
    german = [turn("user", "Wie ist das Wetter heute?"), turn("assistant", "Heute scheint die Sonne den ganzen Tag.")]
    prompt = "You are a helpful assistant that answers all the questions which are put to it with care. " * 5
    assert staged([[turn("system", prompt), *german]], language=["de"])[0]["gate"] is None


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}", "no token of its own to end with"),
        ("{{ messages | map(attribute='content') | join('</s>') }}", "in a loop over the messages"),
        (CHATML.replace("m.content", "m.content + messages[0].content"), "another message within"),
        ("{% for m in messages %}{{ m.role }}{% endfor %}", "leaves out assistant messages"),
        ("{% for %}", "cannot be used"),
        ("{% include 'chat.jinja' %}" + CHATML, "no loader"),
        ("{{ messages.__class__.__name__.upper() }}" + CHATML, "unsafe"),
        ("{{ 'a' * 10**10 }}", "grows without end"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "grows without end"),
        (
            "{% set n = namespace(s='a') %}{% for _ in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "grows without",
        ),
        ("{% if messages[5] %}{{ 'a' * 10**6 }}{% endif %}" + CHATML, "writes 1,000,"),
        pytest.param(
            "{% for _ in range(99999) if messages[5] %}{% for _ in range(99999) %}{% endfor %}{% endfor %}" + CHATML,
            "runs for over 2 seconds",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_template_is_refused_with_the_cause(staged, template, cause):
    with pytest.raises(UsageError, match=cause):
        staged([HI * 3], template)


def test_the_date_is_fixed(staged):
    assert staged([HI], "{{ strftime_now('%d %b %Y') }}" + CHATML)[0]["text"].startswith("01 Jan 2025")


@pytest.mark.parametrize(
    "keys",
    [{"text": "a", "messages": "m"}, {"loss": "all"}, {"messages": "m", "chat_template": "plain", "loss": "last"}],
)
def test_keys_that_contradict_each_other(keys):
    with pytest.raises(UsageError, match="sets"):
        Recipe.from_dict({"source": [{"name": "a", "path": "a", **keys}]})
