"""A database that serves one step after another shows each of them nothing of the last."""

import re
import subprocess
import sys

import pytest

from mixlake.workers import database
from mixlake.workers.database import SQL_FOLDER, connect
from mixlake.workers.resources import Resources

SMALL, LARGE = Resources(1, 10**9), Resources(2, 4 * 10**9)
STATE = """
    SELECT name, value FROM duckdb_settings() WHERE name != 'temp_directory'
    UNION ALL SELECT 'table', table_name FROM information_schema.tables
    UNION ALL SELECT 'database', database_name FROM duckdb_databases()
    UNION ALL SELECT 'variable', name FROM duckdb_variables()
    ORDER BY ALL
"""


@pytest.fixture(autouse=True)
def _every_block_is_brief(monkeypatch):
    monkeypatch.setattr(database, "_BRIEF_SECONDS", 600)
    monkeypatch.setattr(database, "_idle", [])


def test_a_reused_database_is_like_a_new_one():
    scripts = "\n".join(path.read_text() for path in SQL_FOLDER.rglob("*.sql"))
    settings = re.findall(r"^SET (?!VARIABLE).*;$", scripts, re.MULTILINE)
    with connect(SMALL) as db:
        db.execute("".join(settings) + "SET TimeZone = 'Asia/Tokyo'; SET VARIABLE left_behind = 1")
        db.execute("CREATE TABLE t AS SELECT 1; CREATE TEMP VIEW v AS FROM t; ATTACH ':memory:' AS other; USE other")
    assert settings and len(database._idle) == 1
    with connect(LARGE) as reused, connect(LARGE, private=True) as new:
        assert not database._idle
        assert reused.execute(STATE).fetchall() == new.execute(STATE).fetchall()


def test_each_block_spills_into_its_own_folder(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        with connect(SMALL, tmp_path / name) as db:
            db.execute("SET memory_limit = '20MB'; CREATE TABLE t AS SELECT hash(range) FROM range(5_000_000)")
            assert list((tmp_path / name).glob("*/*"))
    assert not list(tmp_path.glob("*/*"))


def test_a_failed_or_a_private_database_is_not_reused():
    with pytest.raises(ZeroDivisionError), connect(SMALL):
        raise ZeroDivisionError
    with connect(SMALL, private=True):
        pass
    assert not database._idle


def test_a_process_that_forks_afterwards_can_go_on_and_end():
    program = """if True:
        import os
        from mixlake.workers import database
        from mixlake.workers.resources import Resources

        database._BRIEF_SECONDS = 600
        for forks in (True, False):
            with database.connect(Resources(2, 4 * 10**9)) as db:
                os.write(1, b"%d " % db.execute("SELECT sum(range) FROM range(1000)").fetchone())
            if forks and os.fork():
                assert os.wait()[1] == 0
    """
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60) == b"499500 " * 3
