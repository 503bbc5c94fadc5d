"""The recipes of docs/mixing.md, at a ten-thousandth of their size."""

import random
import re
from pathlib import Path

import pytest
from making import build, documents, rows, write_jsonl, write_tokenizer

PAGE = (Path(__file__).parents[2] / "docs/mixing.md").read_text()
RECIPES = [each for each in re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL) if each.startswith("extends")]
TRAINED = "FROM plan JOIN kept USING (source, ordinal) WHERE split = 'train'"
GERMAN = "der die und nicht mit sich auch werden zwischen wieder müssen können heute Kinder Straße über".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("mixing"), random.Random(0)
    english = documents(1300)
    found = english + english[:30] + [{"text": " ".join(rng.choices(GERMAN, k=50))} for _ in range(100)]
    write_jsonl(folder / "books/a.jsonl", documents(200, seed=1))
    attributes = [{"name": "edu", "sql": "hash % 100"}, {"name": "lang", "use": "language"}]
    lake = build(folder, {"web": {"rows": found}}, tokenizer=str(write_tokenizer(folder)), attribute=attributes)
    [(last,)] = rows(
        lake,
        f"SELECT hash {TRAINED} ORDER BY position DESC LIMIT 1",
    )
    (folder / "takedowns.csv").write_text(f"hash\n{last}\n")
    return lake


def built(lake, word):
    [recipe] = [each for each in RECIPES if word in each]
    path = lake.path.parent / f"{word}.toml"
    path.write_text(re.sub(r'"(\d+)M"', r"\g<1>00", recipe))
    return lake.build(path, out=lake.path.parent / word)


def test_temperature(lake):
    pools = {each["pool"]: each for each in built(lake, "temperature")["pools"]}
    assert pools["web/de"]["epochs"] == pytest.approx(4, abs=0.05) and pools["web/en"]["epochs"] < 1


def test_repeats(lake):
    built(lake, "repeat")
    query = f"SELECT copies, count(*) AS times {TRAINED} GROUP BY ordinal, copies"
    assert set(rows(lake, query)) == {(1, 1), (2, 2)}


def test_an_anneal(lake):
    assert [each["name"] for each in built(lake, "anneal")["manifest"]["phases"]] == ["stable", "anneal"]
    assert rows(lake, "SELECT min(edu) >= 65 FROM plan JOIN kept USING (source, ordinal) WHERE phase = 'anneal'") == [
        (True,)
    ]


def test_going_on(lake):
    shares = {each["source"]: each["share"] for each in built(lake, "after_tokens")["mix"]}
    query = f"SELECT hash {TRAINED}"
    seen = lake.sql(f"{query} AND token_offset < 60000", mix="default")["hash"].to_pylist()
    assert len(seen) > 500 and not set(seen) & set(lake.sql(query)["hash"].to_pylist())
    assert shares["books"] == pytest.approx(0.25, abs=0.01)
    assert rows(lake, "SELECT detail FROM dropped WHERE reason = 'excluded'") == [("requests",)]
