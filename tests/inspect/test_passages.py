"""`why --like`, the marks on an inexact match, and how often a match trains."""

import random

import pytest
from making import build, documents, prose, rows, write_jsonl, write_recipe
from troubled_lake import run

from mixlake import UsageError
from mixlake.inspect.excerpts import stretches

RNG = random.Random(3)
PASSAGE = prose(RNG, 30).replace(".", "").split()
INEXACT = " ".join("zebra" if at in (9, 20) else word for at, word in enumerate(PASSAGE))
BOOK = f"{prose(RNG, 700)}\n\n{', '.join(PASSAGE).upper()}!\n\n{prose(RNG, 700)}"
PART = f"{prose(RNG, 50)} {' '.join(PASSAGE[:28])} yak {prose(RNG, 50)}"


def marked(shown):
    return [text for text, is_marked in stretches(shown) if is_marked]


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    books = {"rows": [{"text": PART}, {"text": BOOK}], "weight": 9, "max_epochs": 2, "max_tokens": 300}
    cut = {"rows": [{"text": f"{prose(RNG, 90)} {' '.join(PASSAGE)}"}], "weight": 0.01, "long": "cut", "max_tokens": 40}
    sources = {"web": {"rows": documents(20), "weight": 1, "max_epochs": 2}, "books": books, "cut": cut}
    return build(tmp_path_factory.mktemp("passages"), sources, mix={"val_stride": 0})


@pytest.mark.filterwarnings("error")
def test_an_inexact_passage_is_found_best_first(lake):
    with pytest.raises(UsageError, match="--like"):
        lake.snapshot().why(text=INEXACT)
    answer = lake.snapshot().why(like=INEXACT)
    found = [(each["source"], each["ordinal"], each["overlap"]) for each in answer["documents"]]
    assert found == [("books", 2, 19 / 27), ("cut", 1, 19 / 27), ("books", 1, 17 / 27)]
    runs = [PASSAGE[:9], PASSAGE[10:20], PASSAGE[21:]]
    assert [each.strip(",!") for each in marked(answer["documents"][0]["excerpt"])] == [
        ", ".join(each).upper() for each in runs
    ]


def test_only_the_piece_that_has_it_counts_as_trained(lake):
    [(sizes,)] = rows(lake, "SELECT piece_chars FROM internal.stage_files WHERE source = 'books' AND ordinal = 2")
    piece = next(at for at in range(len(sizes)) if sum(sizes[: at + 1]) > BOOK.index(", ".join(PASSAGE).upper()))
    plan = rows(lake, "SELECT source, ordinal, coalesce(piece, 0), n_tokens FROM plan ORDER BY shard, position")
    for how, holders in (
        ({"like": INEXACT}, {("books", 1, 0), ("books", 2, piece)}),
        ({"text": ", ".join(PASSAGE[:5])}, {("books", 2, piece)}),
        ({"text": " ".join(PASSAGE)}, set()),
    ):
        places = [at for at, row in enumerate(plan) if row[:3] in holders]
        assert piece > 0 and len(places) >= len(holders)
        assert lake.snapshot().why(**how)["trained"] == {
            "documents": len(holders),
            "times": len(places),
            "first_token": sum(row[3] for row in plan[: places[0]]) if places else None,
            "train_tokens": sum(row[3] for row in plan),
        }
    assert run(lake, "why", "--like", INEXACT).splitlines()[-1].startswith("2 documents with a match train, ")


@pytest.mark.parametrize(("passage", "message"), [("", "too few"), ("1 2 3 4 5", "too few"), ("a b c d e", "no row")])
def test_a_passage_that_cannot_be_found(lake, passage, message):
    with pytest.raises(UsageError, match=message):
        lake.snapshot().why(like=passage)


def test_why_and_diff_mark_the_words_that_a_changed_item_shares(tmp_path):
    question = "Mara has 12 crates of 30 pears each and sells 7 crates at the market for 9 coins, so how many stay?"
    changed = question.replace("12", "8").replace("30", "45").replace("market", "fair")
    source = {"s": {"rows": [*documents(3), {"text": f"Try this. {changed} Good luck."}]}}
    lake = build(tmp_path, source, mix={"val_stride": 0})
    write_jsonl(tmp_path / "quiz.jsonl", [{"q": question, "a": "Five."}])
    quiz = {"name": "quiz", "path": "quiz.jsonl", "columns": ["q", "a"]}
    lake.plan(write_recipe(tmp_path, source, benchmark=[quiz], mix={"val_stride": 0}))
    [match] = lake.snapshot().why("s:4")["documents"][0]["contamination"]
    assert (match["column"], match["matches"], match["overlap"]) == ("q", 0, 15 / 19)
    assert marked(match["in_document"]) == changed.split(" fair ")
    assert marked(match["in_item"]) == question.split(" market ")
    [place] = lake.snapshot().diff(tmp_path / "out")["trained"]
    assert (place["overlap"], place["match"]) == (15 / 19, match)
    for printed in (run(lake, "why", "s:4"), run(lake, "diff", str(tmp_path / "out"))):
        assert "overlap 0.79" in printed and "«Mara has 8 crates" in printed
