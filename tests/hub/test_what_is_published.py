"""A publication and a report show nothing of text that the recipe does not want."""

import pyarrow.parquet as pq
import pytest
from making import build, documents, write_jsonl, write_toml

from mixlake import UsageError

QUESTION = "how many baskets of pears did the miller carry up the steep hill on that grey morning in March"


def row(marker, text="", **columns):
    text = f"{marker} {text or documents(1, sum(marker.encode()), (40, 60))[0]['text']}"
    return {"text": text, "url": f"https://{marker.lower()}.example/", "private": False, "score": 5} | columns


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    write_jsonl(folder / "quiz.jsonl", [{"text": QUESTION}])
    found = [
        *(each | {"private": False, "score": 5} for each in documents(30)),
        row("HIDDENwhere", private=True),
        row("HIDDENfilter", meta="x") | {"id": "spam"},
        row("HIDDENexclusion", id="gone"),
        row("HIDDENbenchmark", QUESTION),
        # A gate drops these first.
        row("HIDDENgatedfilter", id="spam", score=1),
        row("HIDDENgatedexclusion", id="gone", score=1),
        row("HIDDENgatedbenchmark", QUESTION, score=1),
        row("SHOWNgated", id="fine", score=1),
    ]
    web = {"rows": found, "where": "NOT private", "min_score": 3, "weight": 1, "license": "CC-BY-4.0", "origin": "Us"}
    return build(
        folder,
        {"web": web, "idle": {"rows": [row("HIDDENidle")], "weight": 0}},
        benchmark=[{"name": "quiz", "path": "quiz.jsonl", "columns": ["text"]}],
        exclude=[{"name": "gone", "where": "coalesce(id = 'gone', false)"}],
        filter=[{"name": "wanted", "keep": "id IS DISTINCT FROM 'spam'"}],
        attribute=[{"name": "opening", "sql": "left(text, 30)"}],
    )


def published(lake, folder, **options):
    lake.publish("a/b", dry_run=folder, mix="default", **options)
    tables = {path.name: pq.read_table(path).to_pylist() for path in folder.glob("data/*/*.parquet")}
    return tables, str(tables) + (folder / "README.md").read_text()


def test_a_dropped_row_shows_its_identity_reason_and_sizes(lake, tmp_path):
    tables, everything = published(lake, tmp_path)
    shown = {name for each in tables["dropped-00000.parquet"] for name, value in each.items() if value is not None}
    assert shown == {"source", "ordinal", "reason", "n_chars", "n_tokens"}
    assert "hidden" not in everything.lower() and "SHOWN" not in everything and "idle" not in everything
    assert "| web | `Us` | `CC-BY-4.0` |" in everything


def test_previews_and_the_report_show_only_rows_that_are_not_unwanted(lake, tmp_path):
    everything, report = published(lake, tmp_path, previews=True)[1], lake.snapshot("default").report()
    assert "SHOWNgated" in everything and "showngated.example" in report
    for each in (everything, report):
        assert "hidden" not in each.lower().replace("overflow: hidden", "").replace("aria-hidden", "")
        assert "baskets of pears" not in each


def test_publish_needs_to_be_told_which_of_several_mixes(lake, tmp_path):
    lake.plan(write_toml(lake.path.parent / "trial.toml", extends="recipe.toml", mix={"seed": 1}))
    with pytest.raises(UsageError, match="--mix"):
        lake.publish("a/b", dry_run=tmp_path)
