"""Who may ask, and what the SQL box may do."""

import csv
import io
import socket
from pathlib import Path

import duckdb
import pytest
from explored_lake import reading, words
from making import contents, rows, stage_files

from mixlake.cli.main import main
from mixlake.explore import sandbox, sql_box
from mixlake.workers.database import SQL_FOLDER


@pytest.mark.slow
def test_the_token_is_wanted_and_moves_into_a_cookie(reader):
    stranger = reader.app.test_client()
    for address in ("/", reader.base, "/style.css", "/static/explorer.js", "/nowhere", "/?token=", "/?token=wröng"):
        refusal = stranger.get(address)
        assert refusal.status_code == 403 and "mixlake explore" in refusal.text
    moved = stranger.get(f"{reader.base}documents?source=web&token={reader.token}", base_url="http://localhost:9000")
    assert moved.location == f"{reader.base}documents?source=web"
    assert moved.headers["Set-Cookie"] == f"mixlake-9000={reader.token}; HttpOnly; Path=/; SameSite=Lax"
    assert moved.headers["Referrer-Policy"] == "no-referrer"
    assert "script-src 'self';" in moved.headers["Content-Security-Policy"]
    assert stranger.get("/style.css", base_url="http://localhost:9000").status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "127.0.0.1:9000", "Origin": "http://127.0.0.1:9000"}, 302),
        ({"Host": "[::1]:9000"}, 302),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, 302),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example:8642"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://localhost:9000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "no-cors"}, 403),
    ],
)
def test_a_foreign_host_or_origin_is_refused_even_with_the_token(reader, headers, status):
    assert reader.app.test_client().get(f"/?token={reader.token}", headers=headers).status_code == status


def test_on_all_interfaces_only_addresses_and_the_machines_name_are_answered(lake):
    with reading(lake, "default~1", host="0.0.0.0") as reader:  # the application alone, which opens no socket
        assert reader.base == f"/mix/default@{lake.snapshot('default~1').id}/"
        for host, status in (("192.0.2.1:8642", 302), (socket.gethostname(), 302), ("other.example", 403)):
            assert reader.client.get(f"/?token={reader.token}", headers={"Host": host}).status_code == status


def test_a_port_in_use_and_a_missing_lake_are_named(lake, tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["explore", "--lake", str(lake.path), "--port", str(port)]) == 2
    assert f"the port {port} is in use" in capsys.readouterr().err
    assert main(["explore", "--lake", str(tmp_path), "--port", "0"]) == 2
    assert "there is no lake" in capsys.readouterr().err


@pytest.fixture
def files(lake, tmp_path):
    """A file outside the lake, and one of the snapshot's own. Nothing in either place may change."""
    (tmp_path / "private.csv").write_text("word\nZanzibar\n")
    before = contents(tmp_path), contents(lake.path)
    yield {"other": tmp_path / "private.csv", "own": lake.path / stage_files(lake.path, "web")[0].path}
    assert (contents(tmp_path), contents(lake.path)) == before


@pytest.mark.parametrize(
    "query",
    [
        "FROM '{other}'",
        "FROM '{own}'",
        "SELECT (SELECT content FROM read_text('{other}'))",
        "FROM query('FROM internal.stage_files')",
        "DESCRIBE FROM internal.stage_files",
        "FROM duckdb_views",
        'WITH "{own}" AS (FROM "{own}") FROM "{own}"',
        'FROM (WITH "{own}" AS (SELECT 1) SELECT 1), "{own}"',
        "SELECT json_serialize_plan('FROM \"{other}\"')",
        "COPY (SELECT 1) TO '{own}'",
        "WITH written AS (COPY (SELECT 1) TO '{own}' (USE_TMP_FILE false)) FROM written",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{other}'",
        "SELECT 1; ATTACH '{other}.db'",
        "SET enable_external_access = true",
    ],
)
def test_the_sql_box_reads_no_other_file_and_writes_none(reader, files, query):
    said = words(reader.get("sql", 400, q=query.format(**files)))
    assert "Zanzibar" not in said
    assert any(each in said for each in ("There is no view", "cannot be used here", "Only one query that reads"))


def test_the_database_is_locked_too(lake, files):
    previous = lake.snapshot("default~1").views()
    plan = next(line.strip() for line in previous.splitlines() if "/plan/" in line)
    with lake.snapshot()._hold() as held, duckdb.connect() as db:
        sandbox.lock(db, held.paths())
        for query in (f"FROM '{files['other']}'", f"FROM {plan}", "SET enable_external_access = true"):
            with pytest.raises(duckdb.Error, match=r"Permission|locked"):
                db.execute(query)


def test_queries_that_only_read_run(lake, reader):
    ready = [path.read_text().rstrip().removesuffix(";") for path in (SQL_FOLDER / "queries").glob("*.sql")]
    counts = ", ".join(f"(SELECT count(*) FROM ({query}\n))" for query in ready)
    recursive = "WITH RECURSIVE n AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM n WHERE i < 3) FROM n, range(2);"
    assert "1 row in" in reader.get("sql", q=f"SELECT {counts}") and "6 rows in" in reader.get("sql", q=recursive)
    assert "duplicate_of_ordinal" in reader.get("sql", q="DESCRIBE kept")
    assert "documents/web:1" in reader.get("sql", ready="most_copied")
    changed = lake.snapshot().sql("FROM changes", against="default~1").num_rows
    assert f"{changed} rows in" in reader.get("sql", q="FROM changes", against="default~1")


def test_a_bad_query_gets_its_message_and_stays_in_the_box(reader):
    for query, message in [
        ("SELECT txt FROM kept", 'column "txt" not found'),
        ("SELEC 1", "syntax error"),
        ("FROM document", 'did you mean "documents"?'),
        ("SELECT text::INTEGER FROM kept", "Could not convert"),
    ]:
        page = reader.get("sql", 400, q=query)
        assert message in words(page) and f"{query}</textarea>" in page


def test_rows_memory_and_time_are_limited(reader, monkeypatch):
    assert "These are the first 500 rows" in reader.get("sql", q="FROM range(1000000000000)")
    monkeypatch.setattr(sql_box, "DOWNLOAD_ROWS", 1000)
    assert len(reader.get("sql.csv", q="FROM range(1000)").split()) == 1001
    assert "A download may have 1,000 rows" in reader.get("sql.csv", 400, q="FROM range(1001)")
    assert "late" in reader.get("sql.csv", 400, q="SELECT if(range = 9, error('late'), 1) FROM range(10)")
    if Path("/proc/self/statm").exists():
        assert "needs more memory" in reader.get("sql", 400, q="SELECT repeat('x', 300000000 + range) FROM range(3)")
    monkeypatch.setattr(sql_box, "SECONDS", 0.2)
    assert "at the limit of 0.2 seconds" in reader.get("sql", 400, q="SELECT sleep_ms(100000)")


def test_a_query_runs_as_it_stands_in_the_box(reader):
    query = "; SELECT length('é\r\n;') AS n, [1, 2] AS l, {'a': 'b', 'ok': true} AS s; -- the end\r\n"
    [_, line] = csv.reader(io.StringIO(reader.get("sql.csv", q=query), newline=""))
    assert line == ["3", "[1, 2]", '{"a": "b", "ok": true}']


def test_the_download_is_exact_but_for_formulas(lake, reader):
    query = "SELECT text AS \"=name\", -ordinal AS n, hash, hash FROM documents WHERE source = 'web' ORDER BY ordinal"
    header, *lines = csv.reader(io.StringIO(reader.get("sql.csv", q=query), newline=""))
    assert header[:2] == ["'=name", "n"] and len(header) == 4
    assert [line[:3] for line in lines] == [
        ["'" * (text or "").startswith("=") + (text or ""), str(n), str(hash or "")]
        for text, n, hash in rows(lake, query)
    ]
    assert lines[10][0].startswith("'=SUM")
