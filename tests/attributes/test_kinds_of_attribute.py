"""Each kind of attribute gives a column that SQL, `why`, filters, the report and a publication see."""

import random

import plain_gates
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import LENIENT, contents, documents, open_lake, prose, rows, write_jsonl, write_recipe, write_tokenizer
from running import mixlake

from mixlake import Recipe
from mixlake.attributes import protocol
from mixlake.errors import StaleError, UsageError

GERMAN = "Das Wetter ist heute schön, und wir gehen am Nachmittag mit den Kindern in den Wald spazieren."
ENGLISH = "The weather is lovely today, and in the afternoon we are taking the children for a walk in the woods."
SCORERS = """
import pathlib

def shape(texts, keys):
    with open(pathlib.Path(__file__).with_name("calls"), "a") as calls:
        calls.writelines(key + "\\n" for key in keys)
    return [{"length": len(text), **({"first": text.split()[0]} if "river" in text else {})} for text in texts]
"""
SHAPE = {"name": "shape", "python": "scorers.py:shape", "columns": ["text", "key"]}


def tiny_model(folder):
    fasttext = pytest.importorskip("fasttext")
    rng = random.Random(0)
    lines = [f"__label__en {prose(rng, 20)}\n__label__de {GERMAN}\n" for _ in range(200)]
    (folder / "train.txt").write_text("".join(lines))
    model = fasttext.train_supervised(str(folder / "train.txt"), dim=8, epoch=20, lr=0.5, thread=1, bucket=0, verbose=0)
    model.save_model(str(folder / "model.bin"))
    return model


@pytest.mark.slow
def test_every_kind_is_seen_everywhere(made, tmp_path):
    model = tiny_model(tmp_path)
    (tmp_path / "scorers.py").write_text(SCORERS)
    (tmp_path / "scores.csv").write_text("key,toxicity\nk1,0.25\nk2,NA\nk3,1\nk3,1.0\nelsewhere,0.5\n")
    texts = [ENGLISH + " river", GERMAN, prose(random.Random(1)), "no"]
    pq.write_table(
        pa.table({"hash": pa.array([plain_gates.hash_of(GERMAN)], pa.uint64()), "note": ["seen"]}),
        tmp_path / "notes.parquet",
    )
    attributes = [
        {"name": "lang", "use": "language"},
        {"name": "other", "use": "language", "model": "model.bin"},
        {"name": "q", "use": "quality", "sources": ["web"]},
        SHAPE,
        {"name": "dclm", "fasttext": "model.bin", "label": "__label__en"},
        {"name": "toxicity", "path": "scores.csv"},
        {"name": "rank", "path": "notes.parquet", "on": "hash", "column": "note"},
        {"name": "per_word", "sql": "shape.length / q.words"},
    ]
    sources = {
        "web": {"rows": [{"text": text, "id": f"k{at}"} for at, text in enumerate(texts, 1)], "min_chars": 5},
        "more": {"rows": [{"text": ENGLISH + " Again.", "id": "m"}]},
    }
    keep = "lang.code = 'en' AND coalesce(toxicity, 0) < 0.5 AND dclm >= 0 AND per_word IS DISTINCT FROM 0"
    lake = made(sources, attribute=attributes, filter=[{"name": "fit", "keep": keep}])

    first, german, made_up, gated, other = lake.sql("FROM documents ORDER BY source DESC, ordinal").to_pylist()
    names = [each["name"] for each in attributes]
    assert list(first)[-len(names) - 3 :] == [*names, "url", "id", "n_loss_tokens"]
    assert (first["lang"]["code"], german["lang"]["code"], german["other"]["code"]) == ("en", "de", "de")
    assert first["q"]["words"] == len(texts[0].split()) and other["q"] is other["per_word"] is None
    assert (first["shape"], german["shape"]) == (
        {"length": len(texts[0]), "first": "The"},
        {"length": len(GERMAN), "first": None},
    )
    assert made_up["dclm"] == pytest.approx(model.predict(texts[2])[1][0], abs=1e-3) and german["dclm"] < 0.1
    assert [each["toxicity"] for each in (first, german, made_up)] == [0.25, None, 1]
    assert (first["rank"], german["rank"]) == (None, "seen")
    assert first["per_word"] == len(texts[0]) / len(texts[0].split())
    assert all(gated[name] is None for name in names)
    assert [each["detail"] for each in (first, german, made_up, other)] == [None, "fit", "fit", None]

    assert lake.snapshot().why("web:2")["documents"][0]["attributes"] == {name: german[name] for name in names}
    printed = mixlake("why", "web:2", cwd=tmp_path).stdout
    assert "rejected" in printed and "(fit)" in printed and 'code "de"' in printed
    assert "rejected 2 fit 2" in " ".join(
        word for word in mixlake("status", cwd=tmp_path).stdout.split() if word != "id"
    )
    report = lake.snapshot().report()
    assert all(each in report for each in ("<h3>lang.code</h3>", "<h3>q.words</h3>", "by fit 2", "just above 0,"))

    for no_text, expected in ((False, names), (True, ["q", "dclm", "toxicity", "per_word"])):
        lake.publish("team/mix", dry_run=tmp_path / f"published-{no_text}", no_text=no_text)
        kept, dropped = (
            pq.read_table(tmp_path / f"published-{no_text}/data/web/{split}-00000.parquet")
            for split in ("train", "dropped")
        )
        assert [name for name in kept.column_names if name in names] == expected and kept.schema == dropped.schema
        assert kept.select(expected).to_pylist() == [{name: first[name] for name in expected}]
        assert all(dropped[name].null_count == 3 for name in expected)
        assert pq.read_schema(tmp_path / f"published-{no_text}/data/more/train-00000.parquet") == kept.schema


@pytest.mark.slow
def test_a_new_threshold_scores_nothing_and_a_new_function_does(made, tmp_path, tokenised):
    (tmp_path / "scorers.py").write_text(SCORERS)
    made(attribute=[SHAPE])
    tokenised.clear()
    for least in (300, 500):
        lake = made(attribute=[SHAPE], filter=[{"name": "long", "keep": f"shape.length >= {least}"}])
        assert rows(lake, f"SELECT count(*) FROM documents WHERE (reason IS NULL) <> (len(text) >= {least})") == [(0,)]
    assert len((tmp_path / "calls").read_text().split()) == 40 and not tokenised

    lengths = sorted(length for (length,) in rows(lake, "SELECT len(text) FROM documents"))
    for nearest in (max(each for each in lengths if each < 500), min(each for each in lengths if each >= 500)):
        assert f"shape.length = {nearest} " in lake.snapshot().report()

    (tmp_path / "scorers.py").write_text(SCORERS.replace("len(text)", "2 * len(text)"))
    with pytest.raises(StaleError, match=r"scorers.py:shape has changed"):
        lake.export(out=tmp_path / "again")
    lake.plan()
    assert len((tmp_path / "calls").read_text().split()) == 80
    assert rows(lake, "SELECT DISTINCT shape.length / len(text) FROM documents") == [(2,)]
    assert lake.sql("SELECT DISTINCT shape.length / len(text) AS x FROM documents", mix="default~1")[
        "x"
    ].to_pylist() == [1]


@pytest.mark.slow
def test_a_function_from_a_notebook(tmp_path):
    lake, scale = open_lake(tmp_path), 3
    write_jsonl(tmp_path / "web.jsonl", documents(5))

    def recipe(**keys):
        attributes = [
            {"name": "scaled", "python": lambda texts: [scale * len(text) for text in texts], **keys},
            {"name": "flag", "python": lambda texts: [True] * len(texts), **keys},
        ]
        data = {
            "tokenizer": str(write_tokenizer(tmp_path)),
            "clean": LENIENT,
            "mix": {"val_stride": 0},
            "attribute": attributes,
        }
        return Recipe.from_dict(data | {"source": [{"name": "web", "path": "web.jsonl"}]}, tmp_path)

    with pytest.raises(UsageError, match="no version"):
        recipe()
    lake.build(recipe(version=1), out=tmp_path / "out")
    assert rows(lake, "SELECT DISTINCT scaled / len(text), flag FROM kept") == [(3, True)]
    lake.plan(merge_budget_tokens=50)  # from the recorded recipe, which has only the function's name
    scale = 4
    lake.plan(recipe(version=2))
    assert rows(lake, "SELECT DISTINCT scaled / len(text) FROM kept") == [(4,)]
    write_jsonl(tmp_path / "web.jsonl", documents(6))
    with pytest.raises(UsageError, match="only that program can run it"):
        lake.stage()


@pytest.mark.slow
def test_values_depend_on_neither_batches_nor_stage_files(made, tmp_path, monkeypatch):
    """The source grows, so the stage has several files, and a field first appears in a later one."""
    (tmp_path / "scorers.py").write_text(
        "def late(rows): return [None if row < 4 else {'a': row} if row < 30 "
        "else {'b': ['x'], 'a': float('nan')} for row in rows]"
    )
    tables = {
        "attribute": [
            {"name": "late", "python": "scorers.py:late", "columns": ["row"]},
            {"name": "next", "sql": "late.a + 1"},
        ],
        "filter": [{"name": "odd", "keep": "next IS NULL OR next % 2 = 1"}],
    }
    for name, found in (("a", documents(3)), ("b", documents(20, 1)), ("c", documents(40, 2))):
        write_jsonl(tmp_path / "pages" / f"{name}.jsonl", found)
        lake = made({"web": {"path": "pages"}}, **tables)
    query = "SELECT ordinal, late, next, reason FROM documents ORDER BY ordinal"
    grown, shards, snapshot = rows(lake, query), contents(tmp_path / "out"), lake.snapshot().id
    assert grown[-1][1:] == ({"a": None, "b": ["x"]}, None, None) and grown[7][1:] == (
        {"a": 5, "b": None},
        6,
        "rejected",
    )

    monkeypatch.setattr(protocol, "_CHUNK_ROWS", 3)
    fresh = open_lake(tmp_path / "fresh")
    fresh.build(tmp_path / "recipe.toml", out=tmp_path / "fresh/out")
    assert (rows(fresh, query), contents(tmp_path / "fresh/out"), fresh.snapshot().id) == (grown, shards, snapshot)


def test_rows_rejected_for_a_null_are_counted(made, tmp_path):
    write_jsonl(tmp_path / "scores.jsonl", [{"key": f"k{at}", "edu": at} for at in range(1, 31)])
    lake = made(attribute=[{"name": "edu", "path": "scores.jsonl"}], filter=[{"name": "good", "keep": "edu > 5"}])
    assert rows(lake, "SELECT reason, documents FROM funnel") == [("kept", 25), ("rejected", 15)]
    assert any('filter "good" rejects 10 rows of source "web" for a null' in each for each in lake.warnings)
    write_jsonl(tmp_path / "scores.jsonl", [{"key": "k1", "edu": 1}, {"key": "k1", "edu": 2}])
    assert "has changed" in lake.status()["stale"][0]
    with pytest.raises(UsageError, match=r"conflicting entries for the key k1: 1.0 and 2.0"):
        lake.plan()


def test_an_exclusion_that_reads_an_attribute_withholds_gated_rows(made, tmp_path):
    found = [*documents(5), {"text": "secret"}, {"text": "a secret " * 9}]
    tables = {
        "attribute": [{"name": "hot", "sql": "text LIKE '%secret%'"}],
        "exclude": [{"name": "hot", "where": "hot"}],
    }
    lake = made({"web": {"rows": found, "min_chars": 10}}, **tables)
    assert rows(lake, "SELECT reason FROM dropped ORDER BY row") == [("too_short",), ("excluded",)]
    lake.publish("team/mix", dry_run=tmp_path / "published")
    assert pq.read_table(tmp_path / "published/data/web/dropped-00000.parquet")["text"].to_pylist() == [None, None]


def test_paths_stay_with_the_file_that_has_them(made, tmp_path):
    (tmp_path / "scorers.py").write_text(SCORERS)
    lake = made(attribute=[SHAPE], filter=[{"name": "long", "keep": "shape.length > 0"}])
    (tmp_path / "tries").mkdir()
    (tmp_path / "tries/strict.toml").write_text(
        'extends = "../recipe.toml"\n[[filter]]\nname = "long"\nkeep = "shape.length > 400"'
    )
    lake.plan(tmp_path / "tries/strict.toml")
    assert rows(lake, "SELECT min(len(text)) > 400 FROM kept") == [(True,)]
    assert len((tmp_path / "calls").read_text().split()) == 40


def test_a_benchmark_has_its_own_settings(tmp_path):
    words = [f"w{number}" for number in range(40)]
    items = [" ".join(words[:10]), " ".join(words[20:25]), "too short"]
    write_jsonl(tmp_path / "quiz.jsonl", [{"q": item} for item in items])
    texts = [
        " ".join(words[:5]) + " and " + " ".join(words[:5]),
        " ".join(words[:7]),
        " ".join(words[20:25]),
        "nothing",
    ]
    lake = open_lake(tmp_path)
    for keys, expected in (({}, [1, 2, 3]), ({"min_matches": 3}, [2, 3])):
        benchmark = {"name": "quiz", "path": "quiz.jsonl", "columns": ["q"], "ngram": 5, "min_words": 4, **keys}
        sources = {"web": {"rows": [{"text": text} for text in texts]}}
        lake.stage(write_recipe(tmp_path, sources, tokenizer=str(write_tokenizer(tmp_path)), benchmark=[benchmark]))
        assert rows(lake, "SELECT row FROM dropped WHERE reason = 'contaminated' ORDER BY row") == [
            (row,) for row in expected
        ]
    assert rows(lake, "FROM benchmark_items ORDER BY item") == [
        ("quiz", 1, items[0], True, 1), ("quiz", 2, items[1], True, 1), ("quiz", 3, items[2], False, 0),
    ]  # fmt: skip


def test_two_files_with_the_same_bytes_are_two_functions(made, tmp_path):
    for name, score in (("a", "1"), ("b", "2")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "model").write_text(score)
        (tmp_path / name / "s.py").write_text(
            "def f(texts): return [float(open(__file__[:-4] + 'model').read())] * len(texts)"
        )
    lake = made(attribute=[{"name": name, "python": f"{name}/s.py:f"} for name in "ab"])
    assert rows(lake, "SELECT DISTINCT a, b FROM kept") == [(1, 2)]
