"""`mixlake why`: finding rows, their evidence, and the way back from a shard."""

import random

import numpy as np
import plain
import pytest
from making import build, documents, rows, tables_of, write_jsonl, write_recipe
from running import mixlake
from troubled_lake import (
    CHINESE,
    CONTROLS,
    HOSTILE,
    ORIGINAL,
    PLANTED,
    QUESTION,
    SPELT_OUT,
    WEB,
    build_hostile,
    build_troubled,
    run,
    run_json,
    shared,
)

from mixlake import Lake
from mixlake.catalog import parts
from mixlake.catalog.model import FILE_STRIDE
from mixlake.errors import DamageError
from mixlake.inspect import excerpts
from mixlake.inspect.staged_rows import StagedRows
from mixlake.stage import batch, scheduler
from mixlake.text.tokenizer import Tokenizer


@pytest.fixture
def lake(tmp_path_factory):
    return shared(tmp_path_factory, build_troubled)


def fate(lake, *arguments):
    [found] = run_json(lake, "why", *arguments)["documents"]
    return found


def found(lake, *arguments):
    return [(each["source"], each["ordinal"]) for each in run_json(lake, "why", *arguments)["documents"]]


def marked(shown):
    return [shown["text"][start:end] for start, end in shown["marks"]]


def ids_in(path):
    n_docs = int(np.fromfile(path, "<u4", 2)[1])
    return np.fromfile(path, "<u2", offset=16 + 4 * (n_docs + 1)).tolist()


def test_a_kept_document_is_where_why_says(lake):
    answer = fate(lake, "web:1")
    [(tokens, digest)] = rows(lake, "SELECT tokens, hash FROM kept WHERE source = 'web' AND ordinal = 1")
    [place] = answer["plan"]
    assert (answer["reason"], answer["hash"], answer["file"], answer["row"]) == (None, str(digest), "web.jsonl", 1)
    assert ids_in(lake.path.parent / "out" / place["file"])[place["token_offset"] :][: len(tokens)] == tokens
    shown = f"{place['split']} shard {place['shard']} ({place['file']}), offset {place['token_offset']}"
    assert shown in mixlake("why", "web:1", "--lake", lake.path).stdout


@pytest.mark.parametrize(
    ("ordinal", "words"),
    [
        (6, "dropped as too_short: too few characters (min_chars = 20)"),
        (7, "dropped as no_text"),
        (8, "dropped as excluded: covered by an [[exclude]] (takedowns)"),
        (9, "500 tokens, cut by max_chars or max_tokens"),
    ],
)
def test_a_fate_is_told_with_its_detail(lake, ordinal, words):
    assert words in run(lake, "why", f"web:{ordinal}")


def test_contamination_shows_the_passage_beside_the_item(lake):
    [match] = fate(lake, "web:5")["contamination"]
    assert (match["benchmark"], match["item"], match["column"]) == ("quiz", 2, "question")
    assert marked(match["in_document"]) == [PLANTED]
    assert marked(match["in_item"]) == [QUESTION]
    lines = [line.split("│") for line in run(lake, "why", "web:5").splitlines() if "│" in line]
    left, right = (" ".join(" ".join(side).split()) for side in zip(*lines, strict=True))
    assert "«NATALIA sold clips to 48" in left and right.startswith("quiz item 2 (question)") and "«Natalia" in right


def test_the_mark_ends_where_the_document_leaves_the_item():
    text, item = "Say: one, Two three four. Nine five", "one two three four five"
    assert excerpts.shared_marks(text, item, "one two") == ([(5, 25)], [(0, 18)])


def test_a_chinese_match_is_marked(lake):
    [match] = fate(lake, "web:10")["contamination"]
    assert marked(match["in_document"]) == marked(match["in_item"]) == [CHINESE[:-1]]


def test_a_duplicate_is_shown_beside_its_twin(lake):
    near, exact = (fate(lake, name)["duplicate_of"] for name in ("web:4", "books:1"))
    assert (near["source"], near["ordinal"], near["plan"]) == ("web", 1, fate(lake, "web:1")["plan"])
    assert (marked(near["in_document"]), marked(near["in_twin"])) == (["ALTERED120"], [ORIGINAL.split()[120]])
    assert (exact["source"], exact["ordinal"], exact["in_twin"]["marks"]) == ("web", 1, [])
    output = run(lake, "why", "web:4")
    assert "«ALTERED120»" in output and "│ web:1 (kept)" in output


def test_rows_are_found_by_key_whole_text_and_phrase(lake):
    assert found(lake, "--key", "https://www.example.org/1") == [("web", 1), ("web", 3)]
    assert found(lake, "--text", f"  {ORIGINAL}\n") == [("web", 1), ("web", 2), ("books", 1)]
    assert found(lake, "--text", WEB[8]["text"]) == [("web", 9)]
    assert found(lake, "--text", WEB[8]["text"][10:]) == [("web", 9)]
    assert found(lake, "--text", "natalia  sold clips to") == [("web", 5), ("web", 12)]
    assert found(lake, "--text", "小红两个") == [("web", 10)]
    assert marked(fate(lake, "--text", "CLIPS TO 48 of her friends --")["excerpt"]) == [
        "clips\nto 48 of her friends --"
    ]


def test_many_matches_are_counted_and_the_first_shown(lake):
    [(count,)] = rows(lake, "SELECT count(*) FROM documents WHERE contains(lower(text), 'river')")
    assert f"the first 10 of {count} rows" in run(lake, "why", "--text", "river")


@pytest.mark.slow
def test_at_agrees_with_the_exported_shards(lake, tokenizer_path):
    out, decode = lake.path.parent / "out", Tokenizer(tokenizer_path.read_bytes()).decode
    files, rng = sorted(out.glob("*/shard-*.bin")), random.Random(0)
    assert {path.parent.name for path in files} == {"mix", "val"}
    tokens = {(source, ordinal): ids for source, ordinal, ids in rows(lake, "SELECT source, ordinal, tokens FROM kept")}
    snapshot = lake.snapshot()
    for path in files:
        ids, second = ids_in(path), int(np.fromfile(path, "<u4", 6)[5])
        for offset in {0, second - 1, second % len(ids), rng.randrange(len(ids)), len(ids) - 1}:
            answer = snapshot.why(at=f"{path}:{offset}")
            at, [document] = answer["at"], answer["documents"]
            own = tokens[document["source"], document["ordinal"]]
            assert ids[offset - at["token"] :][: len(own)] == own
            assert (at["id"], marked(at["excerpt"])) == (ids[offset], [decode([ids[offset]])])
            assert decode(own[max(at["token"] - 5, 0) : at["token"] + 5]) in at["excerpt"]["text"]


def test_a_shard_is_named_by_number_or_file(lake):
    names = ["1", "shard-0001.bin", "mix/shard-0001.bin", "a:b/mix32/shard-0001.bin32", "val/1", "val/shard-0001.bin"]
    files = [run_json(lake, "why", "--at", f"{name}:7")["at"]["file"] for name in names]
    assert files == ["mix/shard-0001.bin"] * 4 + ["val/shard-0001.bin"] * 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "exactly one"),
        (["web:1", "--key", "k"], "exactly one"),
        (["web"], "not SOURCE:ORDINAL"),
        (["web:" + "9" * 30], "not SOURCE:ORDINAL"),
        (["wbe:1"], 'did you mean "web"'),
        (["web:0"], "not among the rows read"),
        (["web:53"], "not among the rows read"),
        (["--key", "' OR true --"], "no row read has the key"),
        (["--key", "\udcff"], "not UTF-8"),
        (["--text", "r.ver (*"], "no row read has this text"),
        (["--text", " "], "empty"),
        (["--at", "3"], "not SHARD:OFFSET"),
        (["--at", "0:-1"], "not SHARD:OFFSET"),
        (["--at", "train/shard-0000.ds:0"], "not a file of an export"),
        (["--at", "99:0"], "no train shard 99"),
        (["--at", "0:1M"], "no offset 1,000,000"),
    ],
)
def test_a_question_without_an_answer_is_exit_2(lake, arguments, words):
    assert words in run(lake, "why", *arguments, code=2)


def test_epochs_unused_rows_and_an_export_of_another_plan(tmp_path):
    sources = {
        "small": {"rows": documents(3), "weight": 1, "max_epochs": 9},
        "large": {"rows": documents(200, seed=1), "weight": 1, "tokens": 5000},
    }
    lake = build(tmp_path, sources, mix={"tokens": 2000, "val_stride": 0})
    places = fate(lake, "small:1")["plan"]
    assert len(places) > 1 and [place["epoch"] for place in places] == list(range(len(places)))
    assert run_json(lake, "why", "--at", f"0:{places[1]['token_offset']}")["at"]["epoch"] == 1
    [(unused,)] = rows(lake, "SELECT min(ordinal) FROM kept ANTI JOIN plan USING (source, ordinal)")
    assert "in no shard" in run(lake, "why", f"large:{unused}")
    [(last,)] = rows(lake, "SELECT max(ordinal) FROM documents")
    assert "budget was met before it" in run(lake, "why", f"large:{last + 1}", code=2)

    write_recipe(tmp_path, sources, mix={"tokens": 2000, "val_stride": 0, "seed": 1})
    assert run_json(lake, "why", "small:1")["stale"] == ["the recipe has changed: mix.seed: 20260919 → 1"]
    lake.plan()
    at_old_place = f"{tmp_path}/out/mix/shard-0000.bin:{places[1]['token_offset']}"
    assert run_json(lake, "why", "--at", at_old_place)["documents"][0]["plan"] == places


def test_a_lake_that_is_only_staged_has_no_shards(tmp_path):
    write_jsonl(tmp_path / "pages" / "a.jsonl", documents(2))
    write_jsonl(tmp_path / "pages" / "b.jsonl", documents(2, seed=1))
    lake = Lake(tmp_path / "lake")
    lake.stage(write_recipe(tmp_path, {"web": {"path": "pages"}}))
    assert "yet\n  run `mixlake" in run(lake, "why", "--at", "0:0", code=6)
    lake.plan()
    assert "b.jsonl, row 2" in run(lake, "why", f"web:{FILE_STRIDE + 2}")


@pytest.mark.parametrize(
    "arguments",
    [
        *([f"pages:{ordinal}"] for ordinal in range(1, 7)),
        ["--key", HOSTILE],
        ["--text", "[/unopened]"],
        ["--at", "0:45"],
    ],
)
def test_markup_and_escapes_show_as_plain_text(tmp_path_factory, arguments):
    hostile = shared(tmp_path_factory, build_hostile)
    output = run(hostile, "why", *arguments, terminal=True)
    assert not set(output + run(hostile, "why", *arguments, "--json")) & set(CONTROLS)
    assert r"<img src=x>\x1b[31m[red].jsonl" in output
    left = "".join(line.partition("│")[0] for line in output.splitlines())
    assert "".join(SPELT_OUT.split()) in left.translate(dict.fromkeys(map(ord, " «»")))


def test_any_run_of_words_is_found_again_in_the_original_text(monkeypatch):
    monkeypatch.setattr(excerpts, "WORDS_PER_BLOCK", 7)
    rng = random.Random(0)
    fragments = [
        "ﬁne",
        "Straße",
        "e\u0301",
        "ＡＢ",
        "½",
        "漢字",
        "か\u3099",
        "ｶﾞ",
        "น้ำ",
        "x",
        "İ",
        "a-b",
        " ",
        " ",
        "\n",
        "。",
        "--",
    ]

    words = plain.words
    for _ in range(150):
        text = "".join(rng.choices(fragments, k=60))
        first = rng.randrange(len(words(text)))
        evidence = " ".join(words(text)[first : first + 13])
        [(start, end)] = excerpts.find_words(text, evidence)
        assert evidence in " ".join(words(text[start:end]))
        assert excerpts.find_words(text, f"{evidence} absent") == []


def test_rows_are_fetched_across_files_and_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "ROW_GROUP_BYTES", 1)
    monkeypatch.setattr(batch, "_FULL_BATCH_BYTES", 1)
    monkeypatch.setattr(scheduler, "_LARGEST_TASK", 1)
    (tmp_path / "in").mkdir()
    for number in range(40):  # each has a blank line, which is no row
        (tmp_path / f"in/{number:02}.jsonl").write_text(f'{{"text": "{number} a"}}\n\n{{"text": "{number} b"}}\n')
    tables = tables_of(build(tmp_path, {"web": {"path": "in"}}).path)
    stage = StagedRows(tables)
    assert len(tables.parts["web"]) > 1
    fetched = [stage.get("web", file * FILE_STRIDE + row, ["text"]) for file in range(41) for row in range(5)]
    assert [row["text"] for row in fetched if row] == [f"{number} {row}" for number in range(40) for row in "ab"]
    tables.lake.local(tables.parts["web"][0]).write_bytes(b"damaged")
    with pytest.raises(DamageError):
        stage.get("web", 1, ["text"])
