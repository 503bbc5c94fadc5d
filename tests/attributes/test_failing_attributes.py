"""A function or an expression that goes wrong says so, and costs no finished work."""

import pytest
from making import documents, rows, write_jsonl

from mixlake.errors import UsageError

BODIES = {
    "return [1 / (row - 7) for row in rows]": [
        "raised ZeroDivisionError",
        "on the row web:7",
        'scorers.py", line 3, in score',
    ],
    "sys.exit(3)": ["exited with the status 3"],
    "os._exit(3)": ["scorers.py:score", "exited or crashed its worker process (exit code 3)"],
    "os.abort()": ["exited or crashed its worker process (Aborted)"],
    "return [1] * (len(rows) - 1)": ["returned 0 values"],
    "return [1]": ["was given 2 and returned 1 values"],
    "return 'x' * len(rows)": ["returned a str"],
    "return [row if row < 9 else 'high' for row in rows]": ["changes from a number to text"],
    "return [object() for row in rows]": ["returned a object"],
    "return []\nimport not_installed": ["cannot be imported: ModuleNotFoundError", "not_installed"],
    "return [": ["cannot be imported: SyntaxError"],
}
SCORE = {"name": "edu", "python": "scorers.py:score", "columns": ["row"]}


def write_function(folder, body):
    (folder / "scorers.py").write_text(f"import os, sys\ndef score(rows):\n    {body}\n")


@pytest.mark.parametrize(("body", "words"), BODIES.items())
@pytest.mark.slow
def test_a_function_that_goes_wrong(made, tmp_path, body, words):
    write_function(tmp_path, body)
    with pytest.raises(UsageError) as error:
        made(attribute=[SCORE])
    assert [each for each in words if each not in str(error.value)] == []
    assert "memory" not in str(error.value)


def test_a_type_that_changes_between_stage_files(made, tmp_path):
    write_function(tmp_path, "return [1 if row < 10**10 else 'high' for row in rows]")
    tables = {"attribute": [SCORE | {"columns": ["ordinal"]}]}
    write_jsonl(tmp_path / "pages/a.jsonl", documents(3))
    made({"web": {"path": "pages"}}, **tables)
    write_jsonl(tmp_path / "pages/b.jsonl", documents(3, 1))
    with pytest.raises(UsageError, match='attribute "edu": the type of its values changes from a number to text'):
        made({"web": {"path": "pages"}}, **tables)


@pytest.mark.slow
def test_a_failure_among_rows_read_ahead_waits_for_the_budget(made, tmp_path):
    write_function(
        tmp_path, "return [1 / (row - 30) if not os.path.exists(__file__ + '.mended') else 1 for row in rows]"
    )
    tables = {"attribute": [SCORE], "filter": [{"name": "any", "keep": "edu <> 0"}]}
    lake = made({"web": {"rows": documents(40), "tokens": 500}}, **tables)
    assert rows(lake, "SELECT count(*) FROM internal.stage_files") == [(40,)]
    assert rows(lake, "SELECT bool_and(reason IS NULL AND edu = 1 / (row - 30)) FROM documents") == [(True,)]
    with pytest.raises(UsageError, match="on the row web:30"):
        made({"web": {"rows": documents(40), "tokens": 2600}}, **tables)
    assert rows(lake, "SELECT count(edu) = count(*) FROM documents") == [(True,)]
    (tmp_path / "scorers.py.mended").touch()  # a failure may pass, so it is tried again
    assert rows(made({"web": {"rows": documents(40)}}, **tables), "SELECT count(edu) FROM kept") == [(40,)]


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        (
            {"attribute": [{"name": "edu", "sql": "1"}], "filter": [{"name": "f", "keep": "eud > 1"}]},
            ['filter "f"', 'no column "eud"', 'did you mean "edu"'],
        ),
        (
            {"attribute": [{"name": "lang", "use": "language"}], "filter": [{"name": "f", "keep": "lang.cod = 'en'"}]},
            ["cod", "Candidate"],
        ),
        ({"filter": [{"name": "f", "keep": "copies > 1"}]}, ["copies", "[[pool]]"]),
        ({"filter": [{"name": "f", "keep": "n_tokens"}]}, ["not true or false"]),
        ({"filter": [{"name": "f", "keep": "random() < 0.5"}]}, ["random()"]),
        ({"filter": [{"name": "f", "keep": "true", "sources": ["wbe"]}]}, ['names the source "wbe"']),
        ({"attribute": [{"name": "a", "sql": "b + 1"}, {"name": "b", "sql": "1"}]}, ['no column "b"']),
        ({"attribute": [{"name": "a", "sql": "(SELECT 1)"}]}, ["no subquery"]),
        ({"attribute": [{"name": "Epoch", "sql": "1"}]}, ["name of a column"]),
        ({"attribute": [{"name": "my-score", "sql": "1"}]}, ["plain identifier"]),
        ({"attribute": [{"name": "a", "sql": "1", "use": "quality"}]}, ["exactly one of"]),
        ({"attribute": [{"name": "a", "python": "absent.py:f"}]}, ["cannot be imported", "relative to the recipe"]),
        ({"attribute": [{"name": "a", "python": "no.such.module:f"}]}, ["no such module"]),
        ({"attribute": [{"name": "a", "python": "json:nothing"}]}, ["cannot be imported: AttributeError"]),
        ({"attribute": [{"name": "a", "python": "json:loads", "columns": ["txt"]}]}, ['did you mean "text"']),
        ({"attribute": [{"name": "a", "fasttext": "absent.bin", "label": "x"}]}, ["cannot read the model"]),
        ({"attribute": [{"name": "a", "path": "web.jsonl"}]}, ['attribute "a"', "key"]),
    ],
)
def test_a_mistake_is_refused_before_any_work(made, tmp_path, tokenised, tables, words):
    with pytest.raises(UsageError) as error:
        made(**tables)
    assert [each for each in words if each not in str(error.value)] == []
    assert not list(tmp_path.glob("lake/parts/*/*"))
