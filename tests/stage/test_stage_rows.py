"""What a stage row holds, what the funnel warns of, and the edits from the command line."""

import hashlib
import json
import struct

import duckdb
import plain
import plain_gates
import pytest
from making import build, documents, rows, write_jsonl
from running import hub_tokenizer

from mixlake import UsageError

NO_VAL = {"val_stride": 0}


def test_the_columns_of_a_cut_document(tmp_path, tokenizer_path):
    text = "The  lantern\nand the bridge. " * 20
    source = {"rows": [{"text": text, "url": "u", "int_score": 4, "m": {"a": [1]}}], "max_chars": 100, "max_tokens": 9}
    lake = build(tmp_path, {"s": source | {"keep_columns": ["m.a", "url"]}}, mix=NO_VAL)
    tokens = plain.encoder(tokenizer_path)(text[:100])[:9]
    assert lake.sql("FROM documents").to_pylist() == [
        {
            **{"source": "s", "ordinal": 1, "file": "s.jsonl", "row": 1, "key": "u", "score": 4.0},
            **{
                "hash": plain_gates.hash_of(text),
                "text": text[:100],
                "tokens": tokens,
                "n_tokens": 9,
                "truncated": True,
            },
            "split_hash": int.from_bytes(hashlib.sha256(struct.pack("<9I", *tokens)).digest()[:8], "little"),
            "n_chars": len(" ".join(text.split())),
            "meta": '{"m.a": [1], "url": "u"}',
            **dict.fromkeys(["gate", "gate_detail", "reason", "detail", "duplicate_of_source", "duplicate_of_ordinal"]),
            **{"copies": 1, "edits": None, "url": None, "id": None, "n_loss_tokens": 9},
        }
    ]
    assert any("cut 1 document" in warning for warning in lake.warnings)
    assert duckdb.sql(f"SELECT tokens FROM '{lake.path}/stage/s/*.parquet'").fetchall() == [(tokens,)]


def test_a_gated_row_keeps_its_first_200_characters(tmp_path):
    lake = build(
        tmp_path, {"s": {"rows": [{"text": "é" * 400}, {"text": "word " * 200}], "min_chars": 500}}, mix=NO_VAL
    )
    assert rows(lake, "SELECT text, n_chars, tokens, detail FROM dropped") == [
        ("é" * 200, 400, None, "min_chars = 500")
    ]
    assert rows(lake, "SELECT tokens FROM funnel WHERE reason = 'too_short'") == [(None,)]


def test_special_tokens_truncation_and_padding_in_the_tokenizer_do_nothing(tmp_path):
    definition = json.loads(hub_tokenizer("openai-community/gpt2").read_text())
    definition["truncation"] = {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 64}, "direction": "Right", "pad_to_multiple_of": None}
    definition["padding"] = padding | {"pad_id": 50256, "pad_type_id": 0, "pad_token": "<|endoftext|>"}
    (tmp_path / "cutting.json").write_text(json.dumps(definition))
    lake = build(tmp_path, {"s": {"rows": [{"text": "a <|endoftext|> b"}]}}, tokenizer="cutting.json", mix=NO_VAL)
    assert rows(lake, "SELECT tokens FROM kept") == [([64, 1279, 91, 437, 1659, 5239, 91, 29, 275],)]
    assert (lake.path / "tokenizer.json").read_bytes() == (tmp_path / "cutting.json").read_bytes()


def test_text_sql_and_a_numeric_key(tmp_path):
    found = [{"q": "Why?", "a": "So.", "n": 1}, {"q": "How?", "a": "Thus.", "n": 1.0}, {"q": "Who?", "n": 2}]
    lake = build(tmp_path, {"s": {"rows": found, "text_sql": "q || chr(10) || a", "key": "n"}}, mix=NO_VAL)
    assert rows(lake, "SELECT text, key, reason FROM documents ORDER BY row") == [
        ("Why?\nSo.", "1", None),
        ("How?\nThus.", "1", "key_dup"),
        (None, "2", "no_text"),
    ]
    assert any("dropped for their key (n)" in warning for warning in lake.warnings)


def test_quality_names_the_rule_and_takes_other_limits(tmp_path):
    found = [*documents(5, words=(60, 80)), {"text": "the short and plain"}, {"text": "the and " + "#tag " * 60}]
    lake = build(tmp_path, {"s": {"rows": found, "quality": ["gopher"]}}, mix=NO_VAL)
    assert rows(lake, "SELECT detail FROM dropped ORDER BY row") == [("min_words",), ("hashes_per_word",)]
    limits = {"min_words": 4, "hashes_per_word": False}
    lake = build(tmp_path, {"s": {"rows": found, "quality": ["gopher"], "quality_limits": limits}}, mix=NO_VAL)
    assert rows(lake, "FROM dropped") == []


def test_budgets_warn_of_a_shortfall_and_of_a_narrow_head(tmp_path):
    for number in range(20):
        write_jsonl(tmp_path / f"data/{number:02}.jsonl", documents(10, number))
    lake = build(
        tmp_path,
        {
            "head": {"path": "data", "tokens": 300, "file_order": "path"},
            "dry": {"rows": documents(2, 99), "tokens": 5000},
        },
    )
    short = 5000 - rows(lake, "SELECT kept_tokens FROM mix WHERE source = 'dry'")[0][0]
    assert any(f"ran out {short:,} tokens short" in warning for warning in lake.warnings)
    assert any("first 1 of its 20 files" in warning and "file_order" in warning for warning in lake.warnings)
    lake = build(tmp_path, {"head": {"path": "data", "tokens": 300, "file_order": "shuffled"}})
    first = min((f"{number:02}.jsonl" for number in range(20)), key=lambda name: hashlib.sha256(name.encode()).digest())
    assert rows(lake, "SELECT DISTINCT file FROM documents") == [(first,)]


def test_edits_hold_until_the_next_stage(tmp_path):
    sources = {name: {"rows": documents(60, seed)} for seed, name in enumerate("abc")}
    lake = build(tmp_path, sources, {"only": "c, a", "cap_tokens_per_source": "1k", "merge_budget_tokens": 700})
    assert [(row["source"], row["budget"]) for row in lake.plan()["mix"]] == [("a", 1000), ("c", 1000)]
    assert 700 <= lake.export("bin", tmp_path / "out")["total_tokens"] < 900
    assert [row["source"] for row in lake.build(budget_tokens=6000, out=tmp_path / "two")["mix"]] == ["a", "b"]
    assert lake.plan()["stale"] == []
    assert len(lake.build(out=tmp_path / "all")["mix"]) == 3
    with pytest.raises(UsageError, match='no source "d"'):
        lake.stage(only="d")


@pytest.mark.slow
def test_a_source_cut_by_time_says_so(tmp_path):
    found = documents(2500, words=(300, 700))
    lake = build(tmp_path, {"s": {"rows": found}}, {"sec_per_source": 1e-6})
    assert json.loads((tmp_path / "out/manifest.json").read_text())["stage"]["s"]["complete"] is False
    assert 0 < rows(lake, "SELECT count(*) FROM documents")[0][0] < len(found)
    manifest = lake.build(out=tmp_path / "out", overwrite=True)["manifest"]
    assert (manifest["stage"]["s"]["complete"], manifest["stage"]["s"]["docs_seen"]) == (True, len(found))


@pytest.mark.parametrize(
    ("name", "token"), [("HuggingFaceTB/SmolLM2-135M", "<|im_end|>"), ("google-t5/t5-small", "</s>")]
)
def test_special_tokens_are_recognised_only_in_the_source_that_asks(tmp_path, name, token):
    definition = hub_tokenizer(name)
    [id] = [each["id"] for each in json.loads(definition.read_text())["added_tokens"] if each["content"] == token]
    chat = {"rows": [{"q": "Why?"}], "text_sql": f"q || '{token}'", "special_tokens": True}
    sources = {"chat": chat, "web": {"rows": [{"text": f"How?{token}"}]}}
    lake = build(tmp_path, sources, tokenizer=str(definition), mix=NO_VAL)
    assert dict(rows(lake, f"SELECT source, list_contains(tokens, {id}) FROM kept")) == {"chat": True, "web": False}
