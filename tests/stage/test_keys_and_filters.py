"""No document is dropped for a key that does not identify it, or kept by a filter that has stopped applying."""

import gzip
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import build, documents, open_lake, prose, rows, shards_in, stage_files, write_jsonl

from mixlake import SourceError, StaleError, UsageError

KEPT = "SELECT row FROM kept ORDER BY ordinal"


def with_column(name, values, seed=0):
    return [row | {name: value} for row, value in zip(documents(len(values), seed), values, strict=True)]


def write_table(path, table):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(table), path)
    elif path.suffix == ".csv":
        lines = [table[0], *(row.values() for row in table)]
        path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    else:
        write_jsonl(path, table)


def kept(lake):
    return [row for (row,) in rows(lake, KEPT)]


@pytest.mark.parametrize("column", ["repo_name", "url"])
@pytest.mark.slow
def test_an_automatic_key_that_repeats_drops_nothing_until_it_is_named(tmp_path, column):
    for number in range(2):
        write_jsonl(tmp_path / f"data/{number}.jsonl", with_column(column, ["x", "y", "x"], number))
    lake = build(tmp_path, {"a": {"path": "data"}})
    assert len(kept(lake)) == 6
    assert kept(build(tmp_path, {"a": {"path": "data", "key": column}})) == [1, 2]
    assert kept(build(tmp_path, {"a": {"path": "data"}}, dedup={"keys": "global"})) == [1, 2]


def test_a_named_key_that_is_a_url_counts_across_sources(tmp_path):
    keys = ["https://example.org/a", "http://example.org/b", "ftp://example.org/c"]
    lake = build(
        tmp_path,
        {"a": {"rows": with_column("url", keys), "key": "url"}, "b": {"rows": with_column("id", keys, 1), "key": "id"}},
    )
    assert rows(lake, "SELECT source, row, reason FROM dropped ORDER BY ALL") == [("b", n, "key_dup") for n in (1, 2)]


@pytest.mark.parametrize(
    ("suffix", "keys"),
    [
        (".jsonl", {"where": "score > 2"}),
        (".jsonl", {"min_score": 3}),
        (".csv", {"min_score": 3, "score": "score"}),
        (".parquet", {"where": "score > 2"}),
    ],
)
@pytest.mark.slow
def test_every_file_needs_the_column_that_a_filter_reads(tmp_path, suffix, keys):
    sources = {"a": {"path": "data", **keys}}
    write_table(tmp_path / f"data/1{suffix}", with_column("score", [1, 4, 5]))
    lake = build(tmp_path, sources)
    for name in (f"2{suffix}", f"1{suffix}"):  # a later file, then the first one replaced
        write_table(tmp_path / "data" / name, with_column("rating", [1, 4, 5], 1))
        with pytest.raises(UsageError, match=rf"(?s)score.*{name}"):
            build(tmp_path, sources)
        assert kept(lake) == [2, 3]
        (tmp_path / "data" / name).unlink()


def kept_by_source(folder, sources):
    lake = build(folder, sources, dedup={"exact": False}, mix={"val_stride": 0})
    found = dict(rows(lake, "SELECT source, list(row ORDER BY row) FROM kept GROUP BY 1"))
    return [found.get(name) for name in sources]


def test_a_cell_compared_with_a_quoted_string_is_text(tmp_path):
    expected = {
        "v = '3.10'": [1],
        "'3.10' = v": [1],
        "v <> '3.10'": [2, 3, 4],
        "v IN ('3.10', '007')": [1, 3],
        "v LIKE '%0'": [1],
        "starts_with(v, '00')": [3],
        "CASE v WHEN '3.10' THEN true ELSE false END": [1],
        "v IS NOT DISTINCT FROM '3.10'": [1],
        "v = 3.1": [1, 2],
        "v > 5 AND v <> '7'": [3],
    }
    write_table(tmp_path / "a.csv", with_column("v", ["3.10", "3.1", "007", "7"]))
    sources = {f"s{number}": {"path": "a.csv", "where": where} for number, where in enumerate(expected)}
    assert dict(zip(expected, kept_by_source(tmp_path, sources), strict=True)) == expected


def test_one_odd_value_changes_nothing_for_its_neighbours(tmp_path):
    odd = [[1700000000123456789, 2.5], [2**70], ["x", 1], [[1], 2], {"a": 1}, "x", 2**64, [1e400]]
    sources = {
        f"s{number}": {"rows": with_column("v", [[3, 1], [1, 1], value, [4], [0.5]]), "where": "v[1] > 2"}
        for number, value in enumerate(odd)
    }
    assert [[row for row in found if row != 3] for found in kept_by_source(tmp_path, sources)] == [[1, 4]] * len(odd)
    assert rows(open_lake(tmp_path), "SELECT DISTINCT detail FROM dropped WHERE row <> 3") == [("where is false",)]


def test_documents_without_words_resemble_nothing(tmp_path):
    found = [{"text": text} for text in ("+++ --- ###", "(*) [*] {*}", "😀 😁 😂", "+++ --- ###")]
    lake = build(tmp_path, {"a": {"rows": found}}, dedup={"near": 0.5}, mix={"val_stride": 0})
    assert rows(lake, "SELECT reason FROM documents ORDER BY row") == [(None,), (None,), (None,), ("exact_dup",)]


@pytest.mark.parametrize(("same_head", "reason"), [(True, "near_dup"), (False, None)])
def test_near_compares_what_trains_and_not_what_was_cut_off(tmp_path, same_head, reason):
    rng = random.Random(0)
    head, tail = prose(rng, 100), prose(rng, 1500)
    other = f"Indeed {head} {prose(rng, 1500)}" if same_head else f"{prose(rng, 100)} {tail}"
    source = {"rows": [{"text": f"{head} {tail}"}, {"text": other}], "max_tokens": 90, "long": "cut"}
    lake = build(tmp_path, {"a": source}, dedup={"near": 0.8}, mix={"val_stride": 0})
    assert rows(lake, "SELECT reason FROM documents ORDER BY row") == [(None,), (reason,)]


QUESTION = "how many baskets of pears did the miller carry up the steep hill before the winter market"


def test_invisible_characters_hide_no_benchmark_item(tmp_path):
    marks = "\u00ad\u034f\u200b\u200c\u200d\u200e\u2060\u202a\ufe0f\ufeff"
    hidden = [{"text": QUESTION.replace("ll", f"l{mark}l")} for mark in marks]
    write_jsonl(tmp_path / "plain.jsonl", [{"text": QUESTION}])
    write_jsonl(tmp_path / "hidden.jsonl", hidden[:1])
    for path in ("plain.jsonl", "hidden.jsonl"):
        quiz = [{"name": "quiz", "path": path, "columns": ["text"]}]
        lake = build(tmp_path, {"a": {"rows": [*documents(3), *hidden, {"text": QUESTION}]}}, benchmark=quiz)
        assert kept(lake) == [1, 2, 3]


def test_a_text_benchmark_has_an_item_on_each_line(tmp_path):
    items = ["which river runs past the old copper mill", "who painted the narrow bridge by the harbour"]
    (tmp_path / "quiz.txt").write_bytes("\r\n".join(items).encode())
    found = [*documents(3), *({"text": f"She asked: {item}?"} for item in items)]
    lake = build(tmp_path, {"a": {"rows": found}}, benchmark=[{"name": "q", "path": "quiz.txt", "columns": ["text"]}])
    assert rows(lake, "SELECT ordinal, item FROM contamination ORDER BY 1") == [(4, 1), (5, 2)]


def test_a_glob_finds_what_it_names(tmp_path):
    expected = {
        "t/**/*.py": ["t/license.py", "t/main.py", "t/sub/readme.py"],
        "t/*.{py,c}": ["t/license.py", "t/main.c", "t/main.py"],
        "{t/sub,dump1}/*.py": ["dump1/one.py", "t/sub/readme.py"],
        "dump[12]/*.py": ["dump[12]/literal.py"],
        "dump[13]/*.py": ["dump1/one.py"],
    }
    for name in {name for names in expected.values() for name in names}:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    sources = {f"s{number}": {"path": pattern, "format": "text"} for number, pattern in enumerate(expected)}
    lake = build(tmp_path, sources, mix={"val_stride": 0})
    found = rows(lake, "SELECT list(text ORDER BY text) FROM documents GROUP BY source ORDER BY source")
    assert [names for (names,) in found] == list(expected.values())


@pytest.fixture
def garbled(tmp_path):
    """A gzip file of several tasks' size, one letter of whose first row has changed. Gives its clean bytes."""
    lines = "".join(json.dumps(row | {"padding": "-" * 8000}) + "\n" for row in documents(500))
    clean = gzip.compress(lines.encode(), 0, mtime=0)  # stored, so that only the checksum tells
    at = clean.index(b'"text": "') + 10
    (tmp_path / "a.jsonl.gz").write_bytes(clean[:at] + bytes([clean[at] ^ 1]) + clean[at + 1 :])
    return clean


@pytest.mark.parametrize("budget", [{}, {"tokens": 300}], ids=["whole", "budget"])
@pytest.mark.slow
def test_no_row_outlives_the_checksum_that_covers_it(tmp_path, garbled, budget):
    for keys in (budget, {"tokens": 100}):
        with pytest.raises(SourceError, match=r"a\.jsonl\.gz"):
            build(tmp_path, {"a": {"path": "a.jsonl.gz", **keys}})
        assert stage_files(tmp_path / "lake", "a") == []
        assert not list(tmp_path.glob("lake/stage/a/*"))
        with pytest.raises(StaleError):
            open_lake(tmp_path).plan()
    (tmp_path / "a.jsonl.gz").write_bytes(garbled)
    build(tmp_path, {"a": {"path": "a.jsonl.gz", **budget}})
    build(tmp_path / "fresh", {"a": {"path": "../a.jsonl.gz", **budget}})
    assert shards_in(tmp_path / "out") == shards_in(tmp_path / "fresh/out")


def test_salvage_keeps_the_members_whose_checksums_pass(tmp_path, garbled):
    sound = gzip.compress("".join(json.dumps(row) + "\n" for row in documents(5, 1)).encode())
    (tmp_path / "a.jsonl.gz").write_bytes(sound + (tmp_path / "a.jsonl.gz").read_bytes())
    lake = build(tmp_path, {"a": {"path": "a.jsonl.gz", "damaged_files": "salvage"}})
    assert rows(lake, "SELECT reason FROM documents ORDER BY row") == [(None,)] * 5 + [("unreadable",)]
