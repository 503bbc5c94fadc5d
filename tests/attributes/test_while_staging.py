"""Built-in attributes that staging works out are those that a later pass over the stage gives."""

import pytest
from making import build, documents, rows, write_jsonl

from mixlake import verify
from mixlake.attributes import compute, protocol, task

ATTRIBUTES = [
    {"name": "q", "use": "quality"},
    {"name": "lang", "use": "language", "sources": ["a"]},
    {"name": "good", "use": "classifier", "path": "../examples.jsonl"},
]
QUIZ = {"name": "quiz", "path": "../quiz.jsonl", "columns": ["text"]}


@pytest.fixture
def read_again(monkeypatch):
    """The kinds of attribute for which a stage file's text has been read."""
    kinds, run_task = set(), compute.run_task

    def noting(lake, tokenizer, task):
        kinds.update(type(each).__name__ for each in task.attributes if "text" in each.columns)
        return run_task(lake, tokenizer, task)

    monkeypatch.setattr(compute, "run_task", noting)
    return kinds


@pytest.mark.parametrize(
    "keys", [{}, {"tokens": 4000}, {"max_chars": 200}, {"long": "cut", "max_tokens": 40, "whitespace": "collapse"}]
)
def test_a_first_build_reads_no_text_twice_and_has_the_same_values(tmp_path, small_units, read_again, keys):
    pages = [row | {"id": f"page-{number}"} for number, row in enumerate(documents(150, words=(5, 120)))]
    write_jsonl(tmp_path / "examples.jsonl", documents(30, 7))
    write_jsonl(tmp_path / "quiz.jsonl", pages[::7])
    write_jsonl(tmp_path / "gone.jsonl", [{"key": "page-14"}])
    sources = {"a": {"rows": pages, "min_chars": 150, **keys}, "b": {"rows": documents(20, 1)}}
    erasing = {"exclude": [{"name": "gone", "path": "../gone.jsonl", "erase": True}]}

    early = build(tmp_path / "early", sources, attribute=ATTRIBUTES, benchmark=[QUIZ], **erasing)
    # A source that is read further looks costly values up, since the lake then has some.
    assert read_again <= ({"Quality", "Language"} if "tokens" in keys else set())
    build(tmp_path / "late", sources, **erasing)
    late = build(tmp_path / "late", sources, attribute=ATTRIBUTES, benchmark=[QUIZ], **erasing)
    assert read_again == {"Quality", "Language", "Learned", "Matches"}

    for view in ("documents", "contamination"):
        assert rows(early, f"FROM {view} ORDER BY ALL") == rows(late, f"FROM {view} ORDER BY ALL") != []
    assert rows(early, "SELECT DISTINCT lang IS NULL FROM kept WHERE source = 'b'") == [(True,)]
    assert verify(early.path).faults == []


def test_a_stage_file_with_a_huge_document_is_left_to_the_later_pass(tmp_path, small_units, read_again, monkeypatch):
    monkeypatch.setattr(task, "_MOST_BYTES_WHILE_STAGING", 20_000)
    pages = [*documents(30), *documents(1, 1, words=(5000, 5000)), *documents(30, 2)]
    lake = build(tmp_path, {"a": {"rows": pages}}, attribute=ATTRIBUTES[:1])
    assert read_again == {"Quality"}
    assert rows(lake, "SELECT q.words FROM documents ORDER BY ordinal") == [
        (len(row["text"].split()),) for row in pages
    ]


def test_the_scan_takes_the_words_that_staging_has_found(tmp_path, monkeypatch):
    pages = documents(40, words=(5, 120))
    write_jsonl(tmp_path / "quiz.jsonl", quiz := [row for row in pages if len(row["text"]) > 150][::3])
    monkeypatch.delattr(protocol, "words_of")
    lake = build(tmp_path / "own", {"a": {"rows": pages, "min_chars": 150}}, benchmark=[QUIZ])
    caught = rows(lake, "SELECT text FROM documents WHERE reason = 'contaminated' ORDER BY ordinal")
    assert caught == [(row["text"],) for row in quiz]


def test_a_classifier_of_no_source_is_not_needed(tmp_path):
    lake = build(tmp_path, {"a": {"rows": documents(9)}}, attribute=[ATTRIBUTES[2] | {"sources": []}])
    assert rows(lake, "SELECT count(*), count(good) FROM kept") == [(9, 0)]


def test_a_time_limit_is_not_spent_on_attributes(tmp_path, read_again):
    build(tmp_path, {"a": {"rows": documents(9)}}, {"sec_per_source": 100}, attribute=ATTRIBUTES[:1])
    assert read_again == {"Quality"}
