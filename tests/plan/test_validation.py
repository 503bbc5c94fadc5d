"""Nothing like a validation document trains, and mixes can share one validation split."""

import json
import random

import plain
import pytest
from making import WORDS, build, contents, documents, open_lake, prose, rows, write_jsonl, write_tokenizer, write_toml

from mixlake import UsageError, verify

TEXTS = "SELECT DISTINCT text FROM plan JOIN kept USING (source, ordinal) WHERE split = '{}'"


def families(seed, count=40):
    """Texts with copies that are from about 0.6 to 0.95 similar, short ones too."""
    rng, found = random.Random(seed), []
    for _ in range(count):
        words = prose(rng, rng.choice([12, 40, 200])).split()
        for _ in range(rng.choice([1, 2, 3, 12])):
            copy = [*words, *rng.choices(WORDS, k=rng.randint(0, 2))]
            for at in rng.sample(range(len(words)), rng.randint(0, len(words) // 40)):
                copy[at] = rng.choice(WORDS)
            found.append({"text": " ".join(copy)})
    return found


def texts(lake, split, mix=None):
    return set(lake.sql(TEXTS.format(split), mix=mix)["text"].to_pylist())


def has_twin(text, others):
    return any(plain.jaccard(plain.shingles(text), other) >= 0.8 for other in others)


@pytest.mark.parametrize("seed", range(3))
def test_validation_is_the_held_out_documents_that_have_no_twin(tmp_path, seed):
    found = families(seed)
    lake = build(tmp_path, {"a": {"rows": found[::2]}, "b": {"rows": found[1::2]}}, mix={"val_stride": 3})
    held = {text for (text,) in rows(lake, "SELECT text FROM kept WHERE split_hash % 3 = 0")}
    trained = list(map(plain.shingles, texts(lake, "train")))
    assert not held & texts(lake, "train")
    assert set() < texts(lake, "val") == {text for text in held if not has_twin(text, trained)} < held


def test_a_twin_is_found_in_a_crowd_of_look_alikes(tmp_path):
    rng = random.Random(0)
    template = prose(rng, 150)
    found = [{"text": f"{template} {prose(rng, rng.choice([18, 24, 40]))}"} for _ in range(400)]
    lake = build(tmp_path, {"a": {"rows": found}}, mix={"val_stride": 10})
    trained = list(map(plain.shingles, texts(lake, "train")))
    assert texts(lake, "val") and not any(has_twin(text, trained) for text in texts(lake, "val"))


def test_documents_that_a_limit_cuts_are_compared_by_what_trains(tmp_path):
    rng = random.Random(0)
    heads = [prose(rng, 100) for _ in range(30)]
    found = [{"text": f"{word} {head} {prose(rng, 300)}"} for head in heads for word in WORDS[:6]]
    lake = build(tmp_path, {"a": {"rows": found, "long": "cut", "max_tokens": 100}}, mix={"val_stride": 9})
    assert rows(lake, "SELECT count(*) > 9 FROM kept WHERE split_hash % 9 = 0") == [(True,)]
    assert not texts(lake, "val")


def test_a_document_over_a_tenth_of_its_source_is_never_held_out(tmp_path):
    lake = build(tmp_path, {"a": {"rows": [*documents(30), *documents(1, 1, (900, 900))]}}, mix={"val_stride": 1})
    assert rows(lake, "SELECT ordinal FROM plan WHERE split = 'train'") == [(31,)]
    assert lake.publish("a/b", dry_run=tmp_path / "public")["rows"] == {"a": {"train": 1, "validation": 30}}


def test_what_an_earlier_run_trained_on_never_validates(tmp_path):
    seen = documents(60, words=(80, 120))
    lake = build(tmp_path, {"a": {"rows": seen}}, mix={"val_stride": 0})
    later = [*seen[:30], *({"text": row["text"] + " again"} for row in seen[30:]), *documents(40, 1)]
    keys = {"after": "default", "val_stride": 3}
    build(tmp_path, {"b": {"rows": later}}, {"mix": "anneal", "out": tmp_path / "anneal"}, mix=keys)
    validated = rows(lake, "SELECT ordinal FROM plan WHERE split = 'val'")
    assert validated and validated == [each for each in validated if each[0] > 60]


def test_a_near_copy_of_what_an_earlier_run_trained_on_does_not_validate_once_that_is_erased(tmp_path):
    seen = [row | {"id": f"seen{at}"} for at, row in enumerate(documents(30, words=(80, 120)))]
    lake = build(tmp_path, {"a": {"rows": seen}}, mix={"val_stride": 0})
    write_jsonl(tmp_path / "gone.jsonl", [{"key": row["id"]} for row in seen])
    later = [*({"text": row["text"] + " again"} for row in seen), *documents(40, 1)]
    tables = {
        "mix": {"after": "default", "val_stride": 3},
        "exclude": [{"name": "gone", "path": "gone.jsonl", "erase": True, "twins": False}],
    }
    build(tmp_path, {"b": {"rows": later}}, {"mix": "anneal", "out": tmp_path / "anneal"}, **tables)
    assert rows(lake, "SELECT min(ordinal) > 30 FROM plan WHERE split = 'val'") == [(True,)]


def ablation(folder, **options):
    """A mix that lacks one source of its base, and has near copies of the other's documents under new ordinals."""
    web, code = documents(90, words=(80, 120)), documents(60, 1)
    lake = build(folder, {"web": {"rows": web}, "code": {"rows": code}}, options, mix={"val_stride": 5})
    write_jsonl(folder / "more.jsonl", [*documents(20, 2), *({"text": row["text"] + " again"} for row in web), *web])
    sources = [{"name": "code", "enabled": False}, {"name": "web", "path": "more.jsonl"}]
    recipe = write_toml(folder / "less.toml", extends="recipe.toml", source=sources, mix={"val_from": "default"})
    lake.build(recipe, out=folder / "less", **options)
    return lake


@pytest.mark.parametrize(
    "options", [{}, {"format": "megatron", "val_by": "source"}, {"format": "parquet", "columns": "file,key"}], ids=str
)
def test_val_from_gives_the_same_validation_files(tmp_path, options):
    lake = ablation(tmp_path, **options)
    base, less = (
        {name: data for name, data in contents(tmp_path / each).items() if "val" in name} for each in ("out", "less")
    )
    assert base and base == less
    assert verify(tmp_path / "less", lake=lake.path).faults == []


def test_val_from_trains_on_all_but_those_documents_and_their_twins(tmp_path):
    lake = ablation(tmp_path)
    validated = list(map(plain.shingles, texts(lake, "val", "default")))
    kept = {text for (text,) in rows(lake, "SELECT text FROM kept")}
    assert texts(lake, "train") == {text for text in kept if not has_twin(text, validated)} < kept
    assert lake.snapshot().diff("default")["same_validation"]
    answers = [lake.snapshot().why(at=f"{tmp_path / each}/val/shard-0000.bin:500") for each in ("out", "less")]
    assert answers[0]["documents"] == answers[1]["documents"]
    lake.gc(drop="default")
    lake.gc(drop=json.loads((tmp_path / "out/manifest.json").read_text())["snapshot"])
    assert verify(tmp_path / "less", lake=lake.path).ok, "the lake keeps the snapshot that has the split"


def test_diff_says_when_two_splits_differ(tmp_path):
    build(tmp_path, {"a": {"rows": documents(60)}}, mix={"val_stride": 4})
    lake = build(tmp_path, {"a": {"rows": documents(60)}}, mix={"val_stride": 4, "seed": 1})
    assert lake.snapshot().diff("default~1")["same_validation"] is True
    build(tmp_path, {"a": {"rows": documents(90)}}, mix={"val_stride": 4})
    assert lake.snapshot().diff("default~1")["same_validation"] is False


def test_val_from_is_refused_where_it_cannot_hold(tmp_path):
    build(tmp_path, {"a": {"rows": documents(60)}}, mix={"val_stride": 4})
    lake = open_lake(tmp_path)
    lake.plan(write_toml(tmp_path / "all.toml", extends="recipe.toml", mix={"val_stride": 0}))
    for keys, words in (
        ({"mix": {"val_from": "default"}, "tokenizer": str(write_tokenizer(tmp_path))}, "tokenizer"),
        ({"mix": {"val_from": "all"}}, "no validation split"),
        ({"mix": {"val_from": "default", "after": "all"}}, "trained on"),
    ):
        with pytest.raises(UsageError, match=words):
            lake.build(write_toml(tmp_path / "new.toml", extends="recipe.toml", **keys), out=tmp_path / "new")
