"""`interpreter` and `workers`: a function in an environment that has no mixlake."""

import venv

import psutil
import pytest
from making import documents, rows, tables_of

from mixlake import Lake
from mixlake.catalog.codec import encode_catalog
from mixlake.catalog.model import Catalog
from mixlake.errors import UsageError
from mixlake.hub.portable import portable, with_local_recipes

SCORER = """
import importlib.util, os, only_there, helper
print("loading")
with open(__file__ + ".log", "a") as log:
    print(os.getpid(), file=log)

def facts(texts):
    strangers = [name for name in ("mixlake", "tokenizers", "models", "importing") if importlib.util.find_spec(name)]
    return [{"size": len(text) * only_there.FACTOR + helper.MORE, "strangers": len(strangers)} for text in texts]

def one(texts):
    return [1] * len(texts)

def fails(texts):
    return [1 / (text != "bad") for text in texts]

def crashes(texts):
    os._exit(7)

def odd(texts):
    return [object()] * len(texts)
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    (next(folder.glob("lib/*/site-packages")) / "only_there.py").write_text(
        "FACTOR = 2\ndef two(texts): return [2] * len(texts)"
    )
    return str(folder / "bin/python")


@pytest.fixture(autouse=True)
def _scorer(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    (tmp_path / "scorers.py").write_text(SCORER)
    (tmp_path / "helper.py").write_text("MORE = 0")


def attribute(function, python, /, **keys):
    return {"name": function, "python": f"scorers.py:{function}", "interpreter": python, "workers": 1} | keys


def test_it_runs_there_and_loads_once(made, python, tmp_path):
    sources = {name: {"rows": documents(20, seed)} for seed, name in enumerate("abc")}
    attributes = [
        attribute("facts", python),
        attribute("one", python),
        attribute("two", python, python="only_there:two"),
    ]
    query = "SELECT DISTINCT facts.size - 2 * len(text), facts.strangers, one, two FROM kept"
    assert rows(made(sources, attribute=attributes), query) == [(0, 0, 1, 2)]
    [pid] = map(int, (tmp_path / "scorers.py.log").read_text().split())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie" or psutil.Process(pid).wait(5) is None
    assert python not in (tmp_path / "out/manifest.json").read_text()
    (tmp_path / "helper.py").write_text("MORE = 5")
    assert rows(made(sources, attribute=attributes), query) == [(5, 0, 1, 2)]


def test_workers_limits_the_copies_without_an_interpreter(made, tmp_path):
    (tmp_path / "only_there.py").write_text("")
    sources = {name: {"rows": documents(20, seed)} for seed, name in enumerate("abc")}
    made(sources, attribute=[{"name": "one", "python": "scorers.py:one", "workers": 1}])
    assert len((tmp_path / "scorers.py.log").read_text().split()) == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("fails", r'ZeroDivisionError: division by zero, on the row web:3(.|\n)*scorers.py", line 15, in fails'),
        ("crashes", r"exited or crashed its worker process \(exit code 7\)"),
        ("odd", r"values that cannot be stored \(one is a object\)"),
    ],
)
def test_its_failures_are_its_own(made, python, function, message):
    with pytest.raises(UsageError, match=message) as error:
        made({"web": {"rows": [*documents(2), {"text": "bad"}]}}, attribute=[attribute(function, python)])
    assert "guest.py" not in str(error.value)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"interpreter": "nowhere/python"}, "its interpreter .*nowhere/python is not there"),
        ({"interpreter": "false"}, "ended as it started"),
        ({"python": "absent:score"}, "No module named 'absent'"),
        ({"python": "scorers.py:absent"}, "has no attribute 'absent'"),
    ],
)
def test_what_is_missing_is_refused_before_any_work(made, python, tmp_path, keys, message):
    with pytest.raises(UsageError, match=message):
        made(attribute=[attribute("one", python) | keys])
    assert not (tmp_path / "lake/parts").exists()


def test_a_pulled_recipe_starts_no_interpreter(made, python, tmp_path):
    lake = made(attribute=[attribute("one", python)])
    (tmp_path / "recipe.toml").unlink()
    catalog = portable(tables_of(lake.path).catalog)
    assert python.encode() not in encode_catalog(catalog)
    pulled = with_local_recipes(tables_of(lake.path).catalog, lake.path, Catalog.new())
    (lake.path / "lake.json").write_bytes(encode_catalog(pulled))
    for file in lake.path.glob("attributes/*"):
        file.unlink()
    with pytest.raises(UsageError, match="came by pull"):
        Lake(lake.path).plan()
    assert len((tmp_path / "scorers.py.log").read_text().split()) == 1
