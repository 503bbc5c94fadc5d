"""Each ready query gives the right answer on a lake whose faults are known."""

import math
from collections import Counter
from pathlib import Path

import pytest
from making import documents, rows, write_jsonl
from troubled_lake import BOOKS, WEB, build_troubled, run_json, shared

from mixlake.workers.database import SQL_FOLDER

NAMES = sorted(path.stem for path in (SQL_FOLDER / "queries").glob("*.sql"))


@pytest.fixture
def lake(tmp_path_factory):
    return shared(tmp_path_factory, build_troubled)


def ask(lake, name):
    return [tuple(row.values()) for row in run_json(lake, "sql", "-f", name)["rows"]]


def test_every_ready_query_is_tested_and_documented():
    page = (Path(__file__).parents[2] / "docs" / "inspecting.md").read_text()
    assert len(NAMES) >= 10
    assert [name for name in NAMES if f"test_{name}" not in globals() or f"`{name}`" not in page] == []


def test_drop_reasons(lake):
    web, books = round(100 / len(WEB), 1), round(100 / len(BOOKS), 1)
    assert ask(lake, "drop_reasons") == [
        ("web", "contaminated", "quiz", 3, round(300 / len(WEB), 1)),
        ("books", "exact_dup", None, 1, books),
        ("books", "near_dup", None, 1, books),
        ("web", "exact_dup", None, 1, web),
        ("web", "excluded", "takedowns", 1, web),
        ("web", "key_dup", None, 1, web),
        ("web", "near_dup", None, 1, web),
        ("web", "no_text", "missing or null", 1, web),
        ("web", "too_short", "min_chars = 20", 1, web),
    ]


def test_broken_rows(lake):
    assert ask(lake, "broken_rows") == [("web", "web.jsonl", 7, "no_text", "missing or null")]


def test_file_yield(lake):
    tokens = dict(rows(lake, "SELECT source, kept_tokens FROM mix"))
    assert ask(lake, "file_yield") == [
        ("web", "web.jsonl", 52, 43, 82.7, tokens["web"]),
        ("books", "books.jsonl", 32, 30, 93.8, tokens["books"]),
    ]


def test_most_copied(lake):
    assert ask(lake, "most_copied") == [("web", 1, 5, 2, 1, 2)]


def test_closest_calls(lake):
    # Of 196 shingles, each changed word replaces five.
    two, one = (math.floor(1000 * (196 - lost) / (196 + lost)) / 1000 for lost in (10, 5))
    assert ask(lake, "closest_calls") == [("books", 2, two, "web", 1), ("web", 4, one, "web", 1)]


def test_leaked_items(lake):
    assert ask(lake, "leaked_items") == [
        ("quiz", 2, 2, ["web"], "natalia sold clips to 48 of her friends in april and then she"),
        ("quiz", 3, 1, ["web"], " ".join("小明有五个苹果他给了小红两")),
    ]


def test_lengths(lake):
    kept = rows(lake, "SELECT len(tokens), length(text) FROM kept WHERE source = 'books'")
    tokens = sorted(count for count, _ in kept)
    ratio = round(sum(chars for _, chars in kept) / sum(tokens), 2)
    books, web = ask(lake, "lengths")
    assert books == ("books", 30, tokens[2], tokens[14], tokens[26], tokens[29], ratio)
    assert (web[1], web[5]) == (43, 500)


def test_cut_documents(lake):
    assert ask(lake, "cut_documents") == [("web", 9, "web.jsonl", 9, len(WEB[8]["text"]), 500)]


def test_odd_documents(lake):
    answer = ask(lake, "odd_documents")
    assert answer[0] == ("web", 11, 41, 1.0)
    assert len(answer) == 72  # all that are kept whole


def test_top_domains(lake):
    [(tokens,)] = rows(lake, "SELECT sum(n_tokens)::BIGINT FROM kept WHERE source = 'web' AND ordinal IN (1, 11)")
    assert ask(lake, "top_domains") == [("example.net", 1, 500), ("example.org", 2, tokens)]


def test_domains_are_those_of_urls_and_a_listed_row_is_not_among_the_most_copied(made, tmp_path):
    pages = [row | {"id": f"k{at}", "link": f"https://www.site.org/{at}"} for at, row in enumerate(documents(3))]
    write_jsonl(tmp_path / "gone.jsonl", [{"key": "k0"}])
    web = {"rows": [*pages, pages[0] | {"id": "copy"}], "key": "id", "url": "link"}
    lake = made({"web": web}, exclude=[{"name": "gone", "path": "gone.jsonl"}])
    assert rows(lake, "SELECT duplicate_of_ordinal FROM dropped WHERE key = 'copy'") == [(1,)]
    assert ask(lake, "most_copied") == []
    assert [row[:2] for row in ask(lake, "top_domains")] == [("site.org", 2)]
    assert '<td class="name">site.org</td>' in lake.snapshot().report()


def test_shard_mix(lake):
    documents, tokens, totals = Counter(), Counter(), Counter()
    for split, shard, source, count in rows(lake, "SELECT split, shard, source, n_tokens FROM plan"):
        documents[split, shard, source] += 1
        tokens[split, shard, source] += count
        totals[split, shard] += count
    assert ask(lake, "shard_mix") == [
        (*key, documents[key], tokens[key], pytest.approx(100 * tokens[key] / totals[key[:2]], abs=0.051))
        for key in sorted(documents)
    ]
