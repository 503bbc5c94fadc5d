"""DuckDB's parser is the one reader of users' SQL."""

import pytest
from making import rows

from mixlake import UsageError
from mixlake.extensions.sql import conditions_in, names_in, names_read_by


def test_names_are_found_outside_any_kind_of_string():
    assert names_in("""contains(Text, $$it's$$) AND "q".words > 1 /* key */ AND url.lower() <> 'meta'""") == {
        "text",
        "q",
        "words",
        "url",
    }


@pytest.mark.parametrize(
    ("keep", "expected"),
    [
        ("edu >= -3.5 AND 10 > Q.words", [("edu", ">=", (-3.5,)), ("q.words", "<", (10,))]),
        ("n BETWEEN 1 AND 2e3", [("n", ">=", (1,)), ("n", "<=", (2000,))]),
        ("lang.code IN ('de', $$f'r$$) AND ok = true", [("lang.code", "IN", ("de", "f'r")), ("ok", "IN", ("true",))]),
        ("2 * edu > 3", [None]),
        ("NOT (ppl > 5000)", [None]),
        ("edu > 3 OR source = 'a'", [None]),
    ],
)
def test_only_a_plain_comparison_is_a_threshold(keep, expected):
    assert conditions_in(keep) == expected


@pytest.mark.parametrize(
    "query",
    [
        *(
            "FROM kept",
            "SELECT k FROM kept k",
            "SELECT COLUMNS('x.*') FROM kept",
            "SELECT #30 FROM kept",
            "DESCRIBE kept",
        ),
        *(
            "SELECT 1 FROM kept NATURAL JOIN mine",
            "SELECT b FROM kept t(a, b)",
            "SELECT column_name FROM duckdb_columns",
        ),
        "CREATE TABLE t AS SELECT 1",
    ],
)
def test_a_query_that_may_read_any_column_gets_every_attribute(query):
    assert names_read_by(query) is None


def test_a_query_joins_only_the_attributes_that_it_names(made):
    lake = made(attribute=[{"name": f"x{n}", "sql": f"x{n - 1} + x{n - 2}" if n > 1 else "row"} for n in range(30)])
    assert names_read_by("SELECT count(*), max(X3) FROM kept JOIN plan USING (ordinal)") == {"x3", "ordinal"}
    assert rows(lake, "SELECT max(x3), count(*) FROM kept") == [(120, 40)]
    assert len(lake.sql("FROM kept LIMIT 1").column_names) > 50
    with pytest.raises(UsageError, match='"x29"'):
        lake.sql("SELECT x29x FROM kept")
