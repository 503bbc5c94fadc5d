"""`use = "classifier"`: what it learns, what it depends on, and what it refuses."""

import csv
import random
import shutil
from itertools import pairwise

import numpy as np
import plain_gates
import pyarrow.parquet as pq
import pytest
from making import WORDS, open_lake, rows, tables_of, write_jsonl, write_recipe, write_tokenizer, write_toml

from mixlake import Recipe, verify
from mixlake.attributes.learning import samples, training
from mixlake.catalog.codec import encode_catalog
from mixlake.catalog.model import Catalog
from mixlake.errors import DamageError, SourceError, UsageError
from mixlake.hub.portable import portable, with_local_recipes
from mixlake.inputs.files import InputFile
from mixlake.kernels import linear

TOPICS = {"sea": ["sailor", "harbour", "river"], "home": ["candle", "mirror", "window"], "none": ["copper", "engine"]}
COMMON = [word for word in WORDS if not any(word in own for own in TOPICS.values())]
GOOD = {"name": "good", "use": "classifier", "path": "examples.jsonl"}
SCORES = "SELECT key, good FROM documents ORDER BY key"


def text(rng, topic=None, words=60, share=0.15):
    return " ".join(rng.choice(TOPICS[topic] if topic and rng.random() < share else COMMON) for _ in range(words))


def pages(count, seed, words=60):
    """Every fifth is about the sea, and its id says so."""
    rng = random.Random(seed)
    topics = [None if at % 5 else "sea" for at in range(count)]
    return [{"id": f"{topic}-{seed}-{at}", "text": text(rng, topic, words)} for at, topic in enumerate(topics)]


class Site:
    def __init__(self, folder):
        self.folder, self.lake, rng = folder, open_lake(folder), random.Random(9)
        write_tokenizer(folder)
        write_jsonl(folder / "examples.jsonl", [{"text": text(rng, "sea") + " zanzibar"} for _ in range(80)])
        for seed in range(2):
            write_jsonl(folder / f"web/{seed}.jsonl", pages(100, seed))

    def recipe(self, attribute=GOOD, web=(), **tables):
        tables = {"tokenizer": "tokenizer.json", "mix": {"val_stride": 0}, "attribute": [attribute]} | tables
        return write_recipe(self.folder, {"web": {"path": "web", **dict(web)}}, **tables)

    def stage(self, *arguments, **tables):
        return self.lake.stage(self.recipe(*arguments, **tables))

    @property
    def model(self):
        return tables_of(self.lake.path).snapshot.classifiers["good"]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def trainings(monkeypatch):
    names, real = [], training.trained
    monkeypatch.setattr(
        training, "trained", lambda lesson, *rest: names.append(lesson.entry.name) or real(lesson, *rest)
    )
    return names


def auc(high, low):
    return np.mean(np.array(high)[:, None] > np.array(low))


def test_the_kernel_agrees_with_a_plain_loop():
    rng, bits = np.random.default_rng(0), 7
    words, offsets = rng.integers(2**64, size=60, dtype=np.uint64), np.array([0, 0, 1, 3, 3, 25, 60])
    weights, models = rng.normal(size=(2, 1 << bits, 3)).astype(np.float32), rng.integers(2, size=6)

    def bucket(before, word):
        return ((before >> 32) * 0xD6E8FEB86659FD93 + (word >> 32)) * 0x9E3779B97F4A7C15 % 2**64 >> (64 - bits)

    found, bounds = linear.buckets(words, offsets, bits)
    sums = linear.sums(words, offsets, bits, weights, models)
    for row, (start, end) in enumerate(pairwise(offsets)):
        own = words[start:end].tolist()
        plain = [*(bucket(0, word) for word in own), *(bucket(*pair) for pair in pairwise(own))]
        assert sorted(found[bounds[row] : bounds[row + 1]]) == sorted(plain)
        assert sums[row] == pytest.approx(weights[models[row], plain].sum(0), abs=1e-4)
    for bad in ([words[:5], offsets, bits, weights, models], [words, offsets, 8, weights, models]):
        with pytest.raises(ValueError):
            linear.sums(*bad)
    with pytest.raises(ValueError, match="not among"):
        linear.sums(words, offsets, bits, weights, models + 2)


def test_examples_give_a_score_its_quality_and_its_words(site):
    [found] = site.stage()["classifiers"]
    assert found | {"value": 0} == {
        **{"attribute": "good", "measure": "auc", "value": 0, "labels": []},
        **{"examples": 80, "negatives": 200, "held_out": 280},
    }
    scores = rows(site.lake, SCORES)
    sea, rest = ([score for key, score in scores if key.startswith("sea") == side] for side in (True, False))
    assert found["value"] > 0.85 and auc(sea, rest) > 0.9 and 0 <= min(rest) < max(sea) <= 1
    with site.lake.snapshot()._hold() as held:
        (_, raising), (_, lowering) = held.weighty_words("good").lists
    assert set(raising[:3]) == set(TOPICS["sea"]) and "zanzibar" not in raising and set(lowering) <= set(COMMON)
    for file in (file for file in site.lake.path.rglob("*") if file.is_file()):
        assert "zanzibar" not in (
            str(pq.read_table(file).to_pydict()) if file.suffix == ".parquet" else str(file.read_bytes())
        )


def test_length_does_not_win(site):
    rng = random.Random(1)
    write_jsonl(site.folder / "examples.jsonl", [{"text": text(rng, "sea", 30)} for _ in range(100)])
    write_jsonl(site.folder / "web/0.jsonl", pages(100, 0, words=300))
    write_jsonl(site.folder / "web/1.jsonl", [{"id": f"short-{at}", "text": text(rng, None, 30)} for at in range(10)])
    site.stage()
    scores = rows(site.lake, SCORES)
    long_and_like, short = ([score for key, score in scores if key.startswith(each)] for each in ("sea", "short"))
    assert auc(long_and_like, short) > 0.95


def test_a_row_scores_no_lower_for_having_been_a_negative(site, monkeypatch):
    """Each text has rare words, which a model that had seen it would hold against it."""
    rng = random.Random(2)
    texts = [" ".join(f"w{rng.randrange(3000)}" for _ in range(40)) for _ in range(700)]
    write_jsonl(site.folder / "examples.jsonl", [{"text": each} for each in texts[:100]])
    for file in range(2):
        write_jsonl(site.folder / f"web/{file}.jsonl", [{"text": each} for each in texts[100 + file :: 2]])
    monkeypatch.setattr(training, "_FEWEST_DRAWN", 300)
    monkeypatch.setattr(training, "_MOST_DRAWN", 300)
    drawn, real = [], training._negatives
    monkeypatch.setattr(training, "_negatives", lambda *arguments: drawn.extend(real(*arguments)) or list(drawn))
    site.stage()
    scores, hashes = rows(site.lake, "SELECT hash, good FROM documents"), {each.hash for each in drawn}
    used, others = ([score for hash, score in scores if (hash in hashes) == side] for side in (True, False))
    assert min(len(used), len(others)) > 290 and 0.42 < auc(used, others) < 0.58


def test_the_scores_depend_on_neither_budget_nor_history(site, tmp_path, trainings):
    site.stage(web={"tokens": 500})
    model, few = site.model, rows(site.lake, SCORES)
    site.stage(filter=[{"name": "best", "keep": "good > 0.3"}])
    assert trainings == ["good"] and site.model.table == model.table and set(few) < set(rows(site.lake, SCORES))

    write_jsonl(site.folder / "web/2.jsonl", pages(50, 2))
    site.stage()
    fresh = open_lake(tmp_path / "fresh")
    fresh.stage(site.recipe())
    assert rows(fresh, SCORES) == rows(site.lake, SCORES) and site.model.negatives == 250

    write_jsonl(site.folder / "examples.jsonl", pages(30, 7))
    assert site.lake.status()["stale"][0] == 'the examples of attribute "good" have changed'


def test_plan_opens_no_source_for_a_model_that_the_lake_has(site, trainings):
    site.stage()
    shutil.rmtree(site.folder / "web")
    assert site.lake.plan(site.recipe(filter=[{"name": "best", "keep": "good > 0.3"}]))["filters"]
    assert trainings == ["good"]


def test_examples_that_have_become_two_kinds_of_file_are_not_taken_to_be_out_of_reach(site):
    (folder := site.folder / "examples").mkdir()
    for number, row in enumerate(pages(30, 5)):
        (folder / f"{number}.txt").write_text(row["text"])
    site.stage(GOOD | {"path": "examples"})
    (folder / "page.html").write_text("<p>a page</p>")
    assert site.lake.status()["stale"] == ['the examples of attribute "good" have changed']
    with pytest.raises(UsageError, match="format"):
        site.lake.stage()


def test_a_damaged_model_is_trained_again(site):
    site.stage()
    scores, path = rows(site.lake, SCORES), site.lake.path / site.model.table.path
    path.write_bytes(b"damaged")
    assert verify(site.lake.path).faults
    site.stage()
    assert rows(site.lake, SCORES) == scores and not verify(site.lake.path).faults


def test_a_pulled_lake_scores_new_files_without_the_examples(site, tmp_path_factory, trainings):
    site.stage()
    there = Site(tmp_path_factory.mktemp("there"))
    (there.folder / "examples.jsonl").unlink()
    shutil.copytree(site.lake.path, there.lake.path, symlinks=True)
    pulled = with_local_recipes(portable(tables_of(site.lake.path).catalog), there.lake.path, Catalog.new())
    (there.lake.path / "lake.json").write_bytes(encode_catalog(pulled))
    write_jsonl(there.folder / "web/2.jsonl", pages(50, 2))
    there.stage()
    scores = rows(there.lake, SCORES)
    assert trainings == ["good"] and set(rows(site.lake, SCORES)) < set(scores)
    assert len([score for _, score in scores if score is not None]) == 250
    with pytest.raises(SourceError, match='attribute "good"'):
        there.stage(GOOD | {"path": "misspelt.jsonl"})


def test_without_the_examples_each_attribute_keeps_its_own_model(site):
    sources = {"web": {"path": "web/0.jsonl"}, "more": {"path": "web/1.jsonl"}}
    attributes = [GOOD, GOOD | {"name": "local", "sources": ["more"]}]
    recipe = write_recipe(site.folder, sources, tokenizer="tokenizer.json", attribute=attributes)
    assert site.lake.build(recipe, dry_run=True, format="bin32", no_eos=True)["attributes"]
    before = site.lake.stage(recipe)
    (site.folder / "examples.jsonl").unlink()
    assert site.lake.stage(recipe) == before and [each["negatives"] for each in before["classifiers"]] == [200, 100]
    (site.lake.path / site.model.table.path).unlink()
    with pytest.raises(DamageError, match="examples are out of reach"):
        site.lake.stage(recipe)


def test_an_erasure_takes_a_negatives_score_and_words_and_leaves_the_other_scores(site, tmp_path):
    secret = [{"id": f"secret-{at}", "text": f"quillfeather {at} " * 20} for at in range(5)]
    write_jsonl(site.folder / "web/2.jsonl", secret)
    write_jsonl(site.folder / "gone.jsonl", [{"hash": plain_gates.hash_of(each["text"])} for each in secret])

    def shown():
        with site.lake.snapshot()._hold() as held:
            return str(held.weighty_words("good").lists)

    site.stage()
    before = rows(site.lake, SCORES)
    assert "quillfeather" in shown()
    site.stage(exclude=[{"name": "gone", "path": "gone.jsonl", "erase": True}])
    assert rows(site.lake, SCORES) == [(key, None if "secret" in key else score) for key, score in before]
    assert "quillfeather" not in shown()
    fresh = open_lake(tmp_path / "fresh")
    fresh.stage(site.folder / "recipe.toml")
    assert rows(fresh, SCORES) == rows(site.lake, SCORES)


def test_grades_flags_and_topics_from_a_csv_file(site):
    rng, table = random.Random(3), [("body", "grade", "flag", "topic")]
    for at in range(240):
        topic, grade = list(TOPICS)[at % 3], at // 3 % 6
        table.append((text(rng, topic, share=0.1 + grade / 20), grade if at else "NA", topic == "sea", topic))
    with open(site.folder / "graded.csv", "w") as file:
        csv.writer(file).writerows(table)
    attributes = [GOOD | {"name": name, "path": "graded.csv", "text": "body", "column": name} for name in table[0][1:]]
    pools = [{"name": "topics", "by": "topic.label", "weight": 1}]
    site.recipe()
    site.lake.stage(write_toml(site.folder / "more.toml", extends="recipe.toml", attribute=attributes, pool=pools))
    result = site.lake.plan()
    found = {each["attribute"]: each for each in result["classifiers"]}
    assert [(found[name]["measure"], found[name]["examples"]) for name in table[0][1:]] == [
        ("spearman", 239),
        ("auc", 240),
        ("accuracy", 240),
    ]
    assert found["topic"]["labels"] == sorted(TOPICS) and min(each["value"] for each in found.values()) > 0.6
    assert "topics/sea" in {row["pool"] for row in result["pools"]}
    query = (
        "SELECT avg(grade), avg(flag), avg((topic.label = 'sea')::INT) FROM kept GROUP BY key LIKE 'sea%' ORDER BY 2"
    )
    (plain_grade, plain_flag, _), (grade, flag, share) = rows(site.lake, query)
    assert plain_grade < grade < 3 and plain_flag < 0.5 < flag and share > 0.9


def test_many_small_files_beside_a_large_one_give_a_whole_sample():
    files = [InputFile(f"{at}.txt", f"/{at}.txt", "text", 2000 if at else 10**6, "") for at in range(1000)]
    assert len(training.files_to_draw_from(files, files[:10], 1)) == 990
    large = [InputFile(f"{at}.parquet", f"/{at}.parquet", "parquet", 10**9, "") for at in range(1000)]
    chosen = training.files_to_draw_from(large, [], 2)
    assert len(chosen) == 16 and training.files_to_draw_from(large[::-1], [], 2) == chosen


def test_too_many_examples_are_sampled_with_a_note(site, monkeypatch):
    monkeypatch.setattr(samples, "MOST_EXAMPLES", 30)
    monkeypatch.setattr(samples, "_EXAMPLE_WORDS", 900)
    assert site.stage()["classifiers"][0]["examples"] == 30
    assert "of the 80 examples read" in site.lake.notes[0] and "the middle" in site.lake.notes[1]


@pytest.mark.parametrize(
    ("values", "column", "message"),
    [
        (range(19), None, "has 19 distinct examples with words, and needs at least 20"),
        ([3] * 30, "y", "is 3 in every example"),
        ([*range(29), "#N/A"], "y", 'holds numbers, but "#N/A" is none'),
        ([[1]] * 30, "y", "holds a list"),
        (range(30), "text", "30 different texts in 30 examples"),
        (range(30), "grade", r'attribute "good": no column "grade"(.|\n)*recipe\'s column'),
    ],
)
def test_examples_that_cannot_teach_are_refused_before_staging(site, values, column, message):
    write_jsonl(site.folder / "examples.jsonl", [{"text": f"text {at}", "y": y} for at, y in enumerate(values)])
    with pytest.raises(UsageError, match=message):
        site.stage(GOOD | ({"column": column} if column else {}))
    assert not list(site.lake.path.glob("parts/*/*"))


def test_extends_keeps_the_kind_and_moves_the_paths(site):
    site.recipe()
    function = {"name": "edu", "python": "a.py:f", "interpreter": "env/bin/python", "workers": 1}
    write_toml(site.folder / "base.toml", extends="recipe.toml", attribute=[function])

    def extended(**keys):
        path = write_toml(site.folder / "sub/own.toml", extends="../base.toml", attribute=[{"name": "good", **keys}])
        return Recipe.load(path).to_dict()["attribute"]

    good, edu = extended(column="grade")
    assert (good["use"], good["path"], edu["interpreter"]) == (
        "classifier",
        ("../examples.jsonl",),
        "./../env/bin/python",
    )
    assert extended(hub="a/b")[0] == {"name": "good", "hub": "a/b", "use": "classifier", "text": "text"}
    assert extended(sql="1")[0] == {"name": "good", "sql": "1"}
