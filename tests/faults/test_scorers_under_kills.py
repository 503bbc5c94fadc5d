"""Training a classifier, and scoring in another interpreter, killed at their renames."""

import signal
import sys

import pytest
from making import documents, tables_of, write_jsonl

from mixlake.attributes.learning import training

pytestmark = pytest.mark.slow

SCORER = """
def length(texts):
    with open(__file__ + ".log", "a") as log:
        log.writelines(text + "\\n" for text in texts)
    return [len(text) for text in texts]
"""


@pytest.mark.parametrize(("at", "is_kept"), [("/attributes/model", False), ("/attributes/values", True)])
def test_a_kill_costs_a_model_only_before_its_commit(built, monkeypatch, at, is_kept):
    write_jsonl(built.folder / "examples.jsonl", [{"text": f"{row['text']} Sailor river"} for row in documents(40, 8)])
    built.extend("scored", attribute=[{"name": "good", "use": "classifier", "path": "examples.jsonl"}])
    expected = built.copy("whole").build()
    assert built.run(at=at, count=1) == -signal.SIGKILL, built.log
    if is_kept:
        monkeypatch.delattr(training, "trained")
    assert built.build() == expected and built.litter() == []


def test_another_interpreter_goes_on_from_the_last_finished_file(built):
    (built.folder / "scorer.py").write_text(SCORER)
    log, known = built.folder / "scorer.py.log", tables_of(built.path).catalog.attributes
    keys = {"python": "scorer.py:length", "sources": ["big"], "interpreter": sys.executable, "workers": 1}
    built.extend("scored", attribute=[{"name": "size", **keys}])
    expected = built.copy("whole").build()
    assert built.run(at=r"/lake\.json$", count=3) == -signal.SIGKILL, built.log
    tables = tables_of(built.path)
    [scored] = (files for key, files in tables.catalog.attributes.items() if key not in known)
    done = sum(part.rows for part in built.parts() if part.id in scored.by_part(tables.lake))
    assert done
    log.rename(built.folder / "before.log")
    assert built.build() == expected and built.litter() == []
    assert len(log.read_text().splitlines() if log.exists() else ()) == 600 - done
