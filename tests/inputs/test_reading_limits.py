"""Rows that are too large or too deep, windows that do not fit, and text that must stay text."""

import gzip
import json
import tracemalloc

import pytest
from input_files import lines, listed, parquet, read, read_ranges, source_of, texts, write
from making import build, rows

from mixlake import Recipe
from mixlake.errors import SourceError, UsageError
from mixlake.extensions.sql import columns_in, sandbox
from mixlake.inputs.expressions import evaluate
from mixlake.inputs.formats.streams import zstd

LIMIT = 64 * 2**20
LARGE = "<too_large>"


def test_a_line_of_exactly_64_mib_is_read_and_one_more_byte_is_not(tmp_path):
    def line(size):
        return b'{"text":"a","x":"' + b"x" * (size - 19) + b'"}\n'

    assert len(line(100)) == 101
    assert texts(tmp_path, "f.jsonl", line(LIMIT) + line(LIMIT + 1) + lines("b")) == ["a", LARGE, "b"]


@pytest.mark.parametrize(
    ("name", "start", "filling", "end", "expected"),
    [
        ("f.jsonl", b'{"text":"a"}\n{"text":"', b"x", b'"}\n{"text":"b"}', ["a", LARGE, "b"]),
        ("f.json", b'[{"text":"a"},{"text":[', b"{},     ", b'0]},{"text":"b"}]', ["a", LARGE, "b"]),
        ("f.csv", b'id,text\n1,a\n2,"', b"x", b'\n"\n3,b\n', ["a", LARGE, "b"]),
        ("f.txt", b"", b"x", b"", [LARGE]),
    ],
    ids=["jsonl", "json", "csv", "text"],
)
def test_a_huge_row_in_a_small_gzip_is_never_held_whole(tmp_path, name, start, filling, end, expected):
    mebibyte = gzip.compress(filling * (2**20 // len(filling)))
    write(tmp_path, {name: gzip.compress(start) + mebibyte * 140 + gzip.compress(end)})
    tracemalloc.start()
    try:
        found, fault = read_ranges(tmp_path, source_of(tmp_path, name), listed(tmp_path, name)[0])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert ([row[1] for row in found], fault) == (expected, None)
    assert peak < 1.75 * LIMIT


@pytest.mark.parametrize(("end", "expected"), [(b"0]}", "NaN \ufffd"), (b"", "<unreadable>")], ids=["NaN", "cut"])
def test_a_large_rows_other_fields_never_become_objects(tmp_path, end, expected):
    data = lines("a") + rb'{"score": NaN, "text": "NaN \ud800", "x": [' + b"{}," * 2**21 + end
    tracemalloc.start()
    try:
        assert texts(tmp_path, "f.jsonl", data) == ["a", expected]
        assert tracemalloc.get_traced_memory()[1] < 10 * len(data)
    finally:
        tracemalloc.stop()


def test_a_parquet_text_over_64_mib(tmp_path):
    data = parquet({"text": ["a", "é" * (LIMIT // 2 + 1), "b"]}, compression="zstd", use_dictionary=False)
    assert texts(tmp_path, "f.parquet", data) == ["a", LARGE, "b"]


@pytest.mark.parametrize("form", ["{}\n{}\n{}\n{}\n", "[{},{},{},{}]"], ids=["lines", "array"])
def test_json_may_be_200_deep(tmp_path, form):
    def record(depth):
        return '{"text":"a","x":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    data = form.format(record(200), record(201), record(10**6), json.dumps({"text": "[" * 999, "x": []}))
    found = read(tmp_path, "f.json", data, keep_columns=["x"])
    assert [row[1] for row in found] == ["a", "<unreadable>", "<unreadable>", "[" * 999]
    assert found[2][4].detail == "nested more than 200 deep"


def test_a_zstd_window_must_fit_the_memory(tmp_path):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    write(tmp_path, {"f.jsonl.zst": compressor.compress(lines("a")) + compressor.flush()})
    assert texts(tmp_path, "f.jsonl.zst", memory=3 * 10**9) == ["a"]
    for setting in ("stop", "salvage"):  # what is salvaged must not depend on the memory
        with pytest.raises(SourceError, match=r"f\.jsonl\.zst has a zstd window .* --memory 1"):
            read(tmp_path, "f.jsonl.zst", memory=10**9, damaged_files=setting)


@pytest.mark.parametrize("name", ["../up", "a/b", "..", ".hidden", "a'; DROP TABLE x; --", "a\n", "a" * 200])
def test_a_source_name_cannot_be_a_path_or_sql(name):
    with pytest.raises(UsageError, match="must be a letter or digit"):
        Recipe.from_dict({"source": [{"name": name, "path": "p"}]})


def test_paths_columns_and_keys_stay_text(tmp_path):
    odd = "x'\"); DROP VIEW kept; -- $a {0} %s [*]"
    folder = tmp_path / odd
    records = [{odd: f"{odd} {number}", "k'": key} for number, key in enumerate([odd, odd, "../../out"])]
    write(folder, {f"d/{odd}.jsonl": "\n".join(map(json.dumps, records)), "x.jsonl": '{"key":"../../out"}'})
    source = {"path": "d", "text": odd, "key": "k'", "keep_columns": ["k'"]}
    lake = build(folder, {"s": source}, mix={"val_stride": 0}, exclude=[{"name": "x", "path": "x.jsonl"}])
    assert rows(lake, "SELECT file, key, reason FROM documents ORDER BY ordinal") == [
        (f"{odd}.jsonl", odd, None),
        (f"{odd}.jsonl", odd, "key_dup"),
        (f"{odd}.jsonl", "../../out", "excluded"),
    ]
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize(
    "expression",
    [
        "(SELECT content FROM read_text('{0}')) = ''",
        "EXISTS (FROM '{0}')",
        "true FROM read_text('{0}')",
        "true; COPY (SELECT 1) TO '{0}'",
        "true)) FROM source_rows; COPY (SELECT 1) TO '{0}'; SELECT ((1",
        "true UNION SELECT true",
        "true WHERE false",
        "true, false",
        "random() < 0.5",
        "now() > '2020-01-01'",
        "count(*) > 0",
        "row_number() OVER () = 1",
    ],
)
def test_a_recipes_sql_is_one_expression_over_one_row(tmp_path, expression):
    write(tmp_path, {"mine.txt": "mine"})
    with pytest.raises(UsageError, match="where"):
        columns_in(expression.format(tmp_path / "mine.txt"), "where")
    assert (tmp_path / "mine.txt").read_text() == "mine"


@pytest.mark.parametrize(
    "statement", ["FROM read_text('{0}')", "COPY (SELECT 1) TO '{0}'", "SET enable_external_access = true"]
)
def test_the_database_behind_it_reaches_no_file_either(tmp_path, statement):
    import duckdb

    write(tmp_path, {"mine.txt": "mine"})
    with pytest.raises(duckdb.Error, match=r"disabled|locked"):
        sandbox().execute(statement.format(tmp_path / "mine.txt")).fetchall()
    assert (tmp_path / "mine.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("LANG || lang", "enen"),
        ("Meta.A || meta.b", "12"),
        ('"x.y" || x.z', "34"),
        ("x.y", "3"),
        ("Row || row", "55"),
        ('"Été" || "a b"', "67"),
        ("meta.a || (meta IS NULL)::VARCHAR", "1false"),
        ("list_transform(tags, lambda tag: tag || lang)[1]", "ten"),
        ("'fixed'", "fixed"),
    ],
)
def test_sql_finds_columns_as_the_recipe_does(tmp_path, expression, expected):
    record = {"Lang": "en", "meta": {"a": "1", "B": "2"}, "x.y": "3", "x": {"z": "4"}, "row": "5", "tags": ["t"]}
    data = json.dumps(record | {"Été": "6", "a b": "7"})
    assert texts(tmp_path, "f.jsonl", data, text_sql=expression) == [expected]


def test_a_rows_value_does_not_depend_on_the_rows_beside_it():
    values = [10, "10", "9", 9.5, "007", "many", None, [1], 2**70, "1,234.5"]
    together, _ = evaluate("n > 9", "where", {"n": values}, len(values))
    assert together == [evaluate("n > 9", "where", {"n": [value]}, 1)[0][0] for value in values]
    assert together == [True, True, False, True, False, None, None, None, True, True]
