"""Scoring, erasing and planning in phases, killed at their renames."""

import itertools
import signal

import plain_gates
import pyarrow.parquet as pq
import pytest
from making import contents, documents, rows, tables_of, write_jsonl

import mixlake
from mixlake.storage.lake_files import LakeFiles

pytestmark = pytest.mark.slow

KILLED = -signal.SIGKILL
SCORER = """
def length(texts):
    with open(__file__ + ".log", "a") as log:
        log.writelines(text + "\\n" for text in texts)
    return [len(text) for text in texts]
"""


def test_a_kill_while_scoring_costs_only_the_files_under_way(built):
    (built.folder / "scorer.py").write_text(SCORER)
    log, known = built.folder / "scorer.py.log", tables_of(built.path).catalog.attributes
    built.extend(
        "scored",
        attribute=[{"name": "size", "python": "scorer.py:length", "columns": ["text"], "sources": ["big"]}],
        filter=[{"name": "long", "keep": "size > 250", "sources": ["big"]}],
    )
    expected = built.copy("whole").build()
    assert built.run(at=r"/lake\.json$", count=3) == KILLED, built.log
    [scored] = (files for key, files in tables_of(built.path).catalog.attributes.items() if key not in known)
    done = sum(part.rows for part in built.parts() if part.id in scored.by_part(LakeFiles(built.path)))
    assert 0 < done < 600
    (built.folder / "scorer.py.log").rename(built.folder / "before.log")
    assert built.build() == expected and built.litter() == []
    assert len(log.read_text().splitlines()) == 600 - done
    assert rows(built.lake, "SELECT count(*) > 100 FROM dropped WHERE reason = 'rejected'") == [(True,)]


def test_a_kill_at_each_rename_of_a_plan_in_phases_that_goes_on_from_another(built):
    built.extend(
        "anneal",
        mix={"after": "default", "after_tokens": 10_000},
        pool=[
            {"name": "long", "top": 0.3, "order_by": "n_tokens", "weight": 1, "max_epochs": 4},
            {"name": "rest", "by": "source", "weight": 1, "max_epochs": 4},
        ],
        phase=[{"name": "stable", "tokens": 8000}, {"name": "last", "tokens": 4000, "weights": {"long": 1}}],
    )
    expected = built.copy("whole").build()
    for count in itertools.count(1, 2):
        site = built.copy(count)
        code = site.run(at="/plan/|/out/", count=count)
        assert code in (0, KILLED), site.log
        assert site.build() == expected and site.litter() == []
        if code == 0:
            break
    assert count > 6


def traces(folder, texts, tokens):
    """The files below `folder` that hold the start of one of these texts or lists of tokens."""
    needles = [*(text[:50] for text in texts), *(str(ids[:12])[1:-1] for ids in tokens)]

    def readable(path):
        if path.read_bytes()[-4:] == b"PAR1":
            return str(pq.ParquetFile(path).read().to_pydict())
        return path.read_text(errors="replace")

    files = {path.resolve() for path in folder.rglob("*") if path.is_file()}
    return [path for path in files if any(map(readable(path).__contains__, needles))]


@pytest.mark.parametrize("first", [1, 6])
def test_a_kill_at_each_rename_of_an_erasure(built, first):
    texts = [documents(600, seed=1)[number]["text"] for number in (0, 400)]  # the first has a copy in `small`
    tokens = built.lake.snapshot().sql("SELECT tokens FROM kept WHERE list_contains(?, text)", [texts])[0].to_pylist()
    built.extend("other", clean={"min_chars": 2}, attribute=[{"name": "opening", "sql": "left(text, 80)"}])
    built.lake.stage(built.recipe)
    assert len(traces(built.path, texts, [])) > len(traces(built.path, [], tokens)) >= 3
    write_jsonl(built.folder / "gone.jsonl", [{"hash": plain_gates.hash_of(text)} for text in texts])
    built.extend("erasing", name="other", exclude=[{"name": "gone", "path": "gone.jsonl", "erase": True}])
    whole = built.copy("whole")
    expected = whole.build()
    for count in itertools.count(first, 10):
        site = built.copy(count)
        code = site.run(at=r"(?<!backup\.json)$", count=count)
        assert code in (0, KILLED), site.log
        assert mixlake.verify(site.path).faults == [], f"killed after rename {count}"
        assert site.build() == expected and site.litter() == []
        assert traces(site.path, texts, tokens) == [], f"killed after rename {count}"
        assert contents(site.path / "parts") == contents(whole.path / "parts")
        if code == 0:
            break
    assert count > 12
