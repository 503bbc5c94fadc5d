"""Benchmarks are declared in the shapes in which they are published."""

import json

import pytest
from input_files import listed, parquet, tarred, write

from mixlake import Recipe
from mixlake.errors import UsageError
from mixlake.inputs.find.locate import read_options
from mixlake.verdicts.items import read_items

A, B, C = "Which way, then, does the vane point?", 'Who said "stop"?', "How many?"
SQUAD = {
    "version": "2",
    "data": [
        {"title": "t", "paragraphs": [{"context": "c", "qas": [{"question": A}, {"question": B}]}]},
        {"title": "u", "paragraphs": [{"context": "d", "qas": []}, {"context": "e", "qas": [{"question": C}]}]},
    ],
}
TASK = {"name": "n", "keywords": ["k"], "examples": [{"input": each, "target_scores": {"x": 1}} for each in (A, B, C)]}
ARC = [{"id": "q", "question": {"stem": each, "choices": [{"text": "x", "label": "A"}]}} for each in (A, B, C)]
MMLU = {"a_test.csv": f'"{A}",0,1,2,3,A\n"Who said ""stop""?",a,b,c,d,B\n', "b_test.csv": f"{C},a,b,c,d,C\n"}
SHAPES = {
    "MMLU": (MMLU, {"columns": ["0"], "header": False}),
    "MMLU's archive": ({"data.tar": tarred(MMLU)}, {"columns": ["0"], "header": False}),
    "MGSM": ({"en.tsv": f"{A}\t1,200\n{B}\t3\n{C}\t70,000\n"}, {"columns": ["0"], "header": False}),
    "SQuAD": ({"dev.json": json.dumps(SQUAD)}, {"columns": ["data.paragraphs.qas.question"]}),
    "SQuAD, from its records": ({"dev.json": json.dumps(SQUAD, indent=1)}, {"columns": ["paragraphs.qas.question"]}),
    "SQuAD in Parquet": ({"dev.parquet": parquet({"a": SQUAD["data"]})}, {"columns": ["a.paragraphs.qas.question"]}),
    "BIG-bench": ({"task.json": json.dumps(TASK, indent=2)}, {"columns": ["examples.input"]}),
    "BIG-bench, from its records": ({"task.json": json.dumps(TASK, indent=2)}, {"columns": ["input"]}),
    "ARC": ({"test.jsonl": "\n".join(map(json.dumps, ARC))}, {"columns": ["question.stem"]}),
    "parted text": ({"q.txt": f"{A}\n\n{B}\n\n{C}"}, {"columns": ["text"], "separator": "\n\n"}),
}


def items(folder, files, keys):
    write(folder, files)
    tables = {"source": [{"name": "s", "path": "s"}], "benchmark": [{"name": "b", "path": ".", **keys}]}
    [benchmark] = Recipe.from_dict(tables, folder).benchmarks
    table = read_items(benchmark, listed(folder)[0], read_options(benchmark, 10**9))
    return [(row["item"], row["text"]) for row in table.to_pylist()]


@pytest.mark.parametrize("shape", SHAPES)
def test_each_question_is_an_item(tmp_path, shape):
    assert items(tmp_path, *SHAPES[shape]) == [(1, A), (2, B), (3, C)]


def test_a_rows_own_columns_are_one_item_and_listed_strings_are_more(tmp_path):
    files = SHAPES["ARC"][0]
    assert items(tmp_path, files, {"columns": ["id", "question"]})[:5] == [
        (1, "q"),
        (1, A),
        (1, "x"),
        (1, "A"),
        (2, "q"),
    ]
    assert items(tmp_path, files, {"columns": ["question.stem", "question.choices.text"]})[:3] == [
        (1, A),
        (2, "x"),
        (3, B),
    ]


def test_a_wrong_path_is_refused_with_the_right_one(tmp_path):
    with pytest.raises(UsageError, match=r'did you mean "data\.paragraphs\.qas\.question"'):
        items(tmp_path, SHAPES["SQuAD"][0], {"columns": ["data.paragraphs.qas.query"]})


@pytest.mark.parametrize("shape", ["MMLU", "MGSM"])
def test_a_first_question_is_never_lost_as_a_header(tmp_path, shape):
    with pytest.raises(UsageError, match="header = false"):
        items(tmp_path, SHAPES[shape][0], {"columns": ["0"]})
