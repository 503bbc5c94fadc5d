"""`mixlake sql`: its formats, its files and its refusals."""

import csv
import io
import json
import os
import subprocess

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import rows
from running import COMMAND
from troubled_lake import CONTROLS, HOSTILE, SPELT_OUT, build_hostile, build_troubled, run, run_json, shared

from mixlake.catalog.views import VIEWS

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\tx", "\rx", "  =1"]
HOSTILE_QUERY = (
    "SELECT text, key, [text] AS listed FROM documents WHERE ordinal = 6 OR key IS NOT NULL ORDER BY ordinal"
)


@pytest.fixture
def lake(tmp_path_factory):
    return shared(tmp_path_factory, build_troubled)


@pytest.fixture
def hostile(tmp_path_factory):
    return shared(tmp_path_factory, build_hostile)


def cells(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def test_a_table_aligns_numbers_and_keeps_each_row_on_a_line(lake):
    query = "FROM (VALUES ('a' || chr(10) || 'b', 5, 0.25::DOUBLE), (NULL, 1000, 1/3)) AS t(name, n, share)"
    header, _, *lines = run(lake, "sql", query).splitlines()
    assert [header, *lines] == ["name     n     share", "a\\nb     5      0.25", "      1000  0.333333"]


def test_a_table_is_cut_but_other_formats_are_whole(lake):
    query = "SELECT range AS n, repeat('x', 300) AS wide FROM range(5000)"
    lines = run(lake, "sql", query).splitlines()[2:]
    assert len(lines) == 1000 and lines[-1].endswith(" " + "x" * 200 + "…")
    assert cells(run(lake, "sql", query, "--format", "csv"))[1:] == [[str(n), "x" * 300] for n in range(5000)]


def test_explain_is_drawn_on_its_own_lines(lake):
    drawing = run(lake, "sql", "EXPLAIN SELECT 1")
    assert "\\n" not in drawing and drawing.count("\n") > 2


def test_csv_disarms_formulas_unless_raw(lake):
    values = ", ".join(f"'{each}'" for each in [*FORMULAS, 'a,"b"\nc = d'])
    query = f"""SELECT unnest([{values}]) AS "=name", -1 AS n, '=2'::BLOB AS b"""
    assert cells(run(lake, "sql", query, "--format", "csv")) == [
        ["'=name", "n", "b"],
        *([f"'{each}", "-1", "'=2"] for each in FORMULAS),
        ['a,"b"\nc = d', "-1", "'=2"],
    ]
    raw = cells(run(lake, "sql", query, "--format", "csv", "--raw"))
    assert [row[0] for row in raw] == ["=name", *FORMULAS, 'a,"b"\nc = d']


def test_json_gives_hashes_as_strings_at_any_depth(lake):
    [(number,)] = rows(lake, "SELECT max(hash) FROM kept")
    query = """SELECT hash, [hash] AS list, [hash]::UBIGINT[1] AS fixed, {'h': hash} AS struct, MAP {'h': hash} AS map,
        hash::HUGEINT AS wide, 7::UBIGINT AS small, n_tokens > 0 AS flag, (SELECT sum(range) FROM range(4)) AS total
        FROM kept ORDER BY hash DESC LIMIT 1"""
    text = str(number)
    wanted = {"hash": text, "list": [text], "fixed": [text], "struct": {"h": text}, "map": {"h": text}, "wide": text}
    wanted |= {"small": "7", "flag": True, "total": 6}
    assert json.loads(run(lake, "sql", query, "--format", "json")) == [wanted]
    assert json.loads(run(lake, "sql", query, "--format", "jsonl")) == wanted
    assert run_json(lake, "sql", query) == {"ok": True, "error": None, "rows": [wanted]}


def test_json_holds_values_that_it_has_no_type_for(lake):
    query = r"""SELECT 'nan'::DOUBLE AS nan, 1.5 AS half, DATE '2020-01-02' AS day, INTERVAL 90 SECOND AS span,
        'a\x00'::BLOB AS bytes, union_value(k := {'a': 1}) AS either"""
    assert run_json(lake, "sql", query)["rows"] == [
        {"nan": None, "half": 1.5, "day": "2020-01-02", "span": "P0M0DT90S", "bytes": r"a\x00", "either": {"a": 1}}
    ]


@pytest.mark.parametrize(("format", "output"), [("json", "[]\n"), ("jsonl", ""), ("csv", "n\r\n")])
def test_an_empty_result_is_well_formed(lake, format, output):
    assert run(lake, "sql", "SELECT 1 AS n WHERE false", "--format", format) == output


def test_repeated_column_names_lose_no_value(lake, tmp_path):
    query, wanted = "SELECT 1 AS a, 2 AS a, 3 AS a_1, 4 AS a", [{"a": 1, "a_2": 2, "a_1": 3, "a_3": 4}]
    run(lake, "sql", query, "--out", tmp_path / "twice.parquet")
    assert (
        run_json(lake, "sql", query)["rows"] == pq.ParquetFile(tmp_path / "twice.parquet").read().to_pylist() == wanted
    )


def test_parquet_keeps_every_value_and_type_in_a_file_and_in_a_pipe(lake, tmp_path):
    query = "FROM documents ORDER BY source, ordinal"
    assert run(lake, "sql", query, "--out", tmp_path / "all.parquet").endswith("all.parquet: 84 rows\n")
    piped = subprocess.run([*COMMAND, "sql", query, "--format", "parquet", "--lake", lake.path], capture_output=True)
    for file in (tmp_path / "all.parquet", pa.BufferReader(piped.stdout)):
        table = pq.ParquetFile(file).read()
        assert table.to_pylist() == lake.sql(query).to_pylist()
        assert table["hash"].type == pa.uint64()
    assert "--out" in run(lake, "sql", query, "--format", "parquet", terminal=True, code=2)


@pytest.mark.parametrize(
    ("name", "flags", "content"),
    [
        ("a.CSV", [], "n\r\né\r\n"),
        ("new/a.jsonl", [], '{"n": "é"}\n'),
        ("a.csv", ["--format", "json"], '[{"n": "é"}]\n'),
    ],
)
def test_out_takes_its_format_from_the_flag_or_the_name(lake, tmp_path, name, flags, content):
    assert run_json(lake, "sql", "SELECT 'é' AS n", "--out", tmp_path / name, *flags)["count"] == 1
    assert (tmp_path / name).read_bytes().decode() == content


def test_a_query_that_fails_late_leaves_the_old_file(lake, tmp_path):
    out = tmp_path / "result.csv"
    out.write_text("old")
    query = "SELECT CASE WHEN range < 200000 THEN range ELSE error('late') END FROM range(200001)"
    assert "late" in run(lake, "sql", query, "--out", out, code=2)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("result.csv", "old")]


def test_out_writes_through_a_link_and_into_a_pipe(lake, tmp_path):
    (tmp_path / "link.csv").symlink_to("real.csv")
    run(lake, "sql", "SELECT 1 AS n", "--out", tmp_path / "link.csv")
    assert (tmp_path / "real.csv").read_bytes() == b"n\r\n1\r\n"
    os.mkfifo(pipe := tmp_path / "pipe.csv")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        run(lake, "sql", "SELECT 1 AS n", "--out", pipe)
        assert reader.read() == b"n\r\n1\r\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_may_hold_several_statements(lake, tmp_path, encoding):
    (tmp_path / "q.sql").write_text("CREATE MACRO m() AS 'é';\nSELECT m() AS n; -- the end\n", encoding)
    assert run_json(lake, "sql", "-f", tmp_path / "q.sql")["rows"] == [{"n": "é"}]


def test_the_views_work_in_a_plain_connection(lake, tmp_path):
    script = run(lake, "sql", "--views")
    run(lake, "sql", "--views", "--out", tmp_path / "views.sql")
    assert (tmp_path / "views.sql").read_text() == script
    with duckdb.connect() as plain:
        plain.execute(script)
        for view in VIEWS:
            query = f"FROM {view} ORDER BY ALL"
            assert plain.execute(query).fetchall() == rows(lake, query) != []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["SELEC 1"], "syntax error"),
        (["SELECT txt FROM kept"], '"text"'),
        (["FROM funel"], "the views are: documents"),
        (["SELECT text::INTEGER FROM kept"], "Conversion"),
        (["SELECT 'infinity'::DATE AS day"], 'the column "day"'),
        (["SELECT INTERVAL 1 DAY", "--out", "x.parquet"], "cast the column"),
        (["SELECT 1", "--out", "x.xlsx"], "add --format"),
        (["SELECT 1", "--out", "."], "is a directory"),
        ([" "], "the query is empty"),
        ([], "exactly one"),
        (["SELECT 1", "--views"], "exactly one"),
        (["-f", "lenghts"], "lengths"),
    ],
)
def test_a_bad_query_is_exit_2(lake, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    assert words in run(lake, "sql", *arguments, code=2)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "terminal"),
    [([], False), ([], True), (["--format", "csv"], True), (["--format", "csv", "--raw"], True)],
)
def test_markup_and_escapes_show_as_plain_text(hostile, monkeypatch, flags, terminal):
    monkeypatch.setenv("COLUMNS", "2000")
    output = run(hostile, "sql", HOSTILE_QUERY, *flags, terminal=terminal)
    output = output.replace("\x1b[1m", "").replace("\x1b[0m", "")  # the table's own bold header
    assert not set(output) & set(CONTROLS)
    assert SPELT_OUT in output.replace('""', '"')


def test_json_is_exact_and_yet_holds_no_control(hostile):
    output = run(hostile, "sql", HOSTILE_QUERY, "--format", "jsonl")
    assert not set(output) & set(CONTROLS)
    assert json.loads(output.splitlines()[-1])["text"] == HOSTILE


def test_csv_in_a_pipe_is_exact(hostile):
    assert cells(run(hostile, "sql", HOSTILE_QUERY, "--format", "csv"))[-1][0] == HOSTILE


def test_an_error_that_quotes_a_document_is_plain_too(hostile):
    assert SPELT_OUT in run(hostile, "sql", "SELECT error(text) FROM documents WHERE ordinal = 6", code=2)
