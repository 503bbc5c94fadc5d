"""Benchmarks, exclusions and masks."""

import csv
import json
import random
import textwrap

import plain
import plain_gates
import pytest
from making import build, documents, prose, rows, write_jsonl, write_recipe
from running import SHARED

from mixlake import ContaminationError, StaleError, UsageError

TEMPLATE = "Answer the following question as well as you can and give only the final number in your reply:"


def benchmark(folder, items, name="quiz"):
    write_jsonl(folder / f"{name}.jsonl", [{"q": item} for item in items])
    return {"name": name, "path": f"{name}.jsonl", "columns": ["q"]}


def disguises(item):
    return [
        item,
        item.upper().replace(" ", ", ").replace("?", " !"),
        "\n".join(textwrap.wrap(item, 30, break_long_words=False)),
    ]


def test_planted_items_are_found_with_their_evidence(tmp_path):
    rng = random.Random(0)
    items = [prose(rng, size) for size in (8, 10, 12, 13, 30)] + ["小明有三个苹果，他又买了五个，现在一共有几个？"]
    hosts = [
        (number, f"{prose(rng, 900)} {form} {prose(rng, 900)}")
        for number, item in enumerate(items, 1)
        for form in disguises(item)
    ]
    misses = [
        f"zebra {' '.join(items[2].split()[:11])} zebra",
        f"zebra {' '.join(items[4].split()[:12])} zebra",
        "seven words are too few to protect",
    ]
    found = [{"text": text} for text in [*(text for _, text in hosts), *misses]]
    lake = build(
        tmp_path, {"s": {"rows": found}}, benchmark=[benchmark(tmp_path, [*items, misses[2]])], mix={"val_stride": 0}
    )
    matches = rows(lake, "SELECT ordinal, item, matches, evidence FROM contamination ORDER BY ordinal")
    expected = [plain.words(items[number - 1]) for number, _ in hosts]
    assert matches == [
        (row, number, max(1, len(words) - 12), " ".join(words[:13]))
        for row, ((number, _), words) in enumerate(zip(hosts, expected, strict=True), 1)
    ]
    assert rows(lake, "SELECT text FROM kept ORDER BY row") == [(text,) for text in misses]
    assert any("1 of 7 items unprotected" in warning for warning in lake.warnings)
    summary = json.loads((tmp_path / "out/manifest.json").read_text())["contamination_filter"]
    assert (summary["k"], summary["docs_dropped"], summary["per_source"]["s"]["docs"]) == (13, len(hosts), len(hosts))


@pytest.mark.skipif(not (SHARED / "corpus").exists(), reason="needs the corpus")
@pytest.mark.slow
def test_gsm8k_and_truthfulqa_planted_in_novels(tmp_path):
    import pyarrow.parquet as pq

    folder = SHARED / "corpus/benchmarks"
    questions = [json.loads(line)["question"] for line in (folder / "gsm8k_test.jsonl").read_text().splitlines()]
    questions += [row["Question"] for row in csv.DictReader((folder / "truthfulqa.csv").open(encoding="utf-8-sig"))]
    protected = [question for question in questions if len(plain.words(question)) >= 8]
    novels = pq.ParquetFile(SHARED / "corpus/novels/part-00.parquet").read(["text"])["text"].to_pylist()
    planted = [
        {"text": f"{novel[:1500]} {disguises(question)[at % 3]} {novel[1500:3000]}"}
        for at, (question, novel) in enumerate(zip(protected, novels, strict=False))
    ]
    benchmarks = [
        {"name": "gsm8k", "path": str(folder / "gsm8k_test.jsonl"), "columns": ["question"]},
        {"name": "truthfulqa", "path": str(folder / "truthfulqa.csv"), "columns": ["Question"]},
    ]
    clean = [{"text": novel} for novel in novels[:300]]
    lake = build(tmp_path, {"planted": {"rows": planted}, "clean": {"rows": clean}}, benchmark=benchmarks)
    assert rows(lake, "SELECT source, reason, documents FROM funnel") == [
        ("planted", "contaminated", len(protected)),
        ("clean", "kept", 300),
    ]


def test_a_template_drops_nothing_but_a_repeated_question_does(tmp_path):
    rng = random.Random(0)
    repeated, boilerplate = prose(rng, 14), prose(rng, 15)
    items = [f"{TEMPLATE} q{n} {prose(rng, 5)}" for n in range(11)] + [repeated] * 30 + [boilerplate]
    found = [{"text": f"Look. {text} zebra"} for text in (TEMPLATE, boilerplate, items[3], repeated)]
    tables = {
        "benchmark": [benchmark(tmp_path, items)],
        "contamination": {"ignore": [boilerplate]},
        "mix": {"val_stride": 0},
    }
    lake = build(tmp_path, {"s": {"rows": found}}, **tables)
    assert rows(lake, "SELECT ordinal, item FROM contamination ORDER BY 1") == [(3, 4), (4, 12)]
    assert any("1 of 42 items unprotected" in warning for warning in lake.warnings)


def test_a_new_benchmark_scans_only_for_itself_and_the_budget_is_topped_up(tmp_path, monkeypatch):
    from mixlake.attributes.matches import Matches

    found = documents(1500, words=(300, 500))
    write_jsonl(tmp_path / "s.jsonl", found)
    source = {"s": {"path": "s.jsonl", "tokens": "40k"}}
    first = benchmark(tmp_path, [found[0]["text"]], "first")
    build(tmp_path, source, benchmark=[first])
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "lake/stage/s").iterdir()}
    scanned, run = [], Matches.compute

    def recording(scan, lake, chunk):
        scanned.append((scan.benchmark, chunk.rows["ordinal"][0].as_py()))
        return run(scan, lake, chunk)

    monkeypatch.setattr(Matches, "compute", recording)
    lake = build(
        tmp_path, source, benchmark=[first, benchmark(tmp_path, [row["text"][:200] for row in found[1:600]], "second")]
    )
    assert ("second", 1) in scanned and ("first", 1) not in scanned
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in before.items())
    assert rows(lake, "SELECT min(row), sum(n_tokens) >= 40000 FROM kept") == [(601, True)]


@pytest.mark.parametrize("content", ["", '{"q": "too short"}\n', '{"q": "' + TEMPLATE + '"}\nnot json\n', None])
def test_a_benchmark_that_protects_nothing_stops_the_build(tmp_path, content):
    entry = benchmark(tmp_path, [])
    (tmp_path / "quiz.jsonl").unlink() if content is None else (tmp_path / "quiz.jsonl").write_text(content)
    with pytest.raises(ContaminationError, match='benchmark "quiz"'):
        build(tmp_path, {"s": {"rows": documents(3)}}, benchmark=[entry])
    assert not (tmp_path / "lake/stage").exists()


def test_exclusions_by_table(tmp_path):
    found = [row | {"id": f"{n:03}x"} for n, row in enumerate(documents(9))]
    table = tmp_path / "gone.csv"
    table.write_text(f"hash,key\n{plain_gates.hash_of(found[0]['text'])},\n,001x\n,1x\n12345,\n")
    tables = {"exclude": [{"name": "gone", "path": "gone.csv"}], "mix": {"val_stride": 0}}
    lake = build(tmp_path, {"s": {"rows": found}}, **tables)
    assert rows(lake, "SELECT row, reason, detail FROM dropped ORDER BY 1") == [
        (1, "excluded", "gone"),
        (2, "excluded", "gone"),
    ]
    assert any("2 of its 4 entries match nothing" in warning for warning in lake.warnings)
    table.write_text("hash\n1.8446E+19\n")
    with pytest.raises(StaleError, match='exclude "gone" is new or has changed'):
        lake.export("bin", tmp_path / "out")
    with pytest.raises(UsageError, match=r"row 1 of gone\.csv"):
        lake.plan()


def test_an_exclusion_with_a_bad_where(tmp_path):
    with pytest.raises(UsageError, match="n_token"):
        build(tmp_path, {"s": {"rows": documents(3)}}, exclude=[{"name": "x", "where": "n_token < 5"}])


@pytest.fixture
def audited(tmp_path):
    found = documents(12)
    lake = build(
        tmp_path,
        {"a": {"rows": [found[0], *found[:5]]}, "b": {"rows": found[4:], "tokens": 300}},
        mix={"val_stride": 0},
    )
    folder = tmp_path / "audit"
    folder.mkdir()
    (folder / "a.u8").write_bytes(bytes([0, 1, 0, 0, 7]))
    (folder / "b.u8").write_bytes(bytes(rows(lake, "SELECT count(*) FROM kept WHERE source = 'b'")[0][0]))
    summary = {"criterion": "own", "k": 8, "sources": {"a": {"dropped_docs": 2}}, "scanned_sources": ["a", "b"]}
    (folder / "filter.json").write_text(json.dumps(summary))
    return lake, folder


@pytest.mark.slow
def test_masks_drop_kept_documents_and_stay_in_force(tmp_path, audited):
    lake, folder = audited
    unmasked = lake.export("bin", tmp_path / "out")
    lake.plan(exclude_dir=folder)
    manifest = lake.build(out=tmp_path / "masked")["manifest"]
    assert rows(lake, "SELECT source, row, reason FROM dropped ORDER BY 1, 2") == [
        ("a", 2, "exact_dup"),
        ("a", 3, "masked"),
        ("a", 6, "masked"),
        ("b", 1, "exact_dup"),
    ]
    summary = manifest["contamination_filter"]
    assert (summary["criterion"], summary["k"], summary["docs_dropped"]) == ("own", 8, 2)
    assert manifest["total_tokens"] == unmasked["total_tokens"] - summary["tokens_dropped"]
    assert manifest["staged_tokens"] == unmasked["staged_tokens"]
    assert (tmp_path / "masked/filter/a.u8").read_bytes() == (folder / "a.u8").read_bytes()
    (folder / "a.u8").write_bytes(bytes([0, 2, 0, 0, 7]))
    with pytest.raises(StaleError, match="masks"):
        lake.export("bin", tmp_path / "masked")
    assert lake.build(out=tmp_path / "other")["manifest"]["plan"] != manifest["plan"]
    assert lake.build(exclude_dir="", out=tmp_path / "out")["manifest"] == unmasked


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("filter.json", None, "filter.json"),
        ("filter.json", b'{"sources": {}}', "names no source"),
        ("filter.json", b'{"sources": {"a": {}}, "scanned_sources": ["a"]}', "lacks: b"),
        ("b.u8", None, 'mask of source "b"'),
        ("a.u8", bytes(6), "has 6 bytes"),
    ],
)
@pytest.mark.slow
def test_masks_that_cannot_be_trusted(tmp_path, audited, name, content, message):
    lake, folder = audited
    (folder / name).unlink() if content is None else (folder / name).write_bytes(content)
    with pytest.raises(ContaminationError, match=message):
        lake.plan(exclude_dir=folder)
    assert "contamination_filter" not in lake.export("bin", tmp_path / "unvouched")
    assert "did not succeed, so this is the snapshot from before it" in lake.warnings[-1]


def test_a_mask_is_bound_to_its_documents(tmp_path, audited):
    lake, folder = audited
    (folder / "filter.json").write_text('{"sources": {"a": {}}}')
    lake.plan(exclude_dir=folder)
    assert any("scanned_sources" in warning for warning in lake.warnings)
    write_recipe(tmp_path, {"a": {"rows": documents(5, seed=8)}}, mix={"val_stride": 0})
    with pytest.raises(ContaminationError, match="have changed since"):
        lake.build(out=tmp_path / "other")
