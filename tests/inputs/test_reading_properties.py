"""Seeded random files. MIXLAKE_FUZZ=N runs N times as many."""

import csv
import io
import json
import os
import random
import sys

import pyarrow as pa
import pytest
from input_files import COMPRESSORS, arrow, listed, parquet, read, read_ranges, source_of, texts, write

from mixlake import Recipe
from mixlake.catalog.model import FILE_STRIDE
from mixlake.errors import MixlakeError, UsageError
from mixlake.extensions.sql import columns_in
from mixlake.inputs import row_ranges
from mixlake.inputs import rows as batches
from mixlake.inputs.expressions import evaluate
from mixlake.inputs.files import ReadOptions
from mixlake.inputs.formats import arrow_files, csv_files, json_files, json_records, json_wrappers, streams, text_files
from mixlake.inputs.reading import read_rows
from mixlake.stage.batch import Batch
from mixlake.stage.columns import staging_options, wanted_columns
from mixlake.text.whitespace import collapse

ROUNDS = int(os.environ.get("MIXLAKE_FUZZ", "1"))
PIECES = [*"ab ,;|\t\"'\\[]{}:\n", "\r\n", "\r", "é", "語", "😀", "\u2028", "text", "null", '""', '\\"', "word " * 5]
KINDS = ["jsonl", "json", "pretty.json", "csv", "tsv", "parquet", "arrow"]


@pytest.fixture
def small_buffers(monkeypatch):
    """Chunks, batches and the row limit so small that a few rows cross every kind of boundary."""
    monkeypatch.setattr(streams, "_CHUNK", 64)
    monkeypatch.setattr(streams, "_HEAD", 400)
    monkeypatch.setattr(json_records, "_LARGE", 80)
    for module in (arrow_files, csv_files, json_files, batches, row_ranges):
        monkeypatch.setattr(module, "BATCH_BYTES", 90)
    for module in (csv_files, json_files, json_records, json_wrappers):
        monkeypatch.setattr(module, "MAX_ROW_BYTES", 1500)


def random_records(rng, long=False):
    def text():
        return "".join(rng.choices(PIECES, k=1000 if long and rng.random() < 0.05 else rng.randint(1, 12)))

    return [{"id": f"k{n}", "text": text(), "score": rng.randint(0, 5)} for n in range(rng.randint(1, 30))]


def encoded(rng, records, kind):
    if kind in ("parquet", "arrow"):
        table, rows = pa.Table.from_pylist(records), rng.randint(1, 9)
        writer = rng.choice([pa.ipc.new_file, pa.ipc.new_stream])
        return parquet(table, row_group_size=rows) if kind == "parquet" else arrow(table, writer, rows)
    plain = rng.random() < 0.5
    if kind == "jsonl":
        text = "".join(json.dumps(each, ensure_ascii=plain) + rng.choice(["\n", "\r\n", "\n\n"]) for each in records)
    elif kind == "json":
        text = json.dumps(records, ensure_ascii=plain, indent=rng.choice([None, 1]))
    elif kind == "pretty.json":
        text = "\n".join(json.dumps(each, ensure_ascii=plain, indent=1) for each in records)
    else:
        sink = io.StringIO()
        delimiter = "\t" if kind == "tsv" else rng.choice(",;|")
        writer = csv.DictWriter(sink, list(records[0]), delimiter=delimiter, quoting=int(plain))
        writer.writeheader()
        writer.writerows(records)
        text = sink.getvalue()
    return text.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))


def packed(rng, data, kind):
    if kind in ("parquet", "arrow") or rng.random() < 0.5:
        return data
    compress, middle = rng.choice(list(COMPRESSORS.values())), rng.randint(0, len(data))
    return compress(data[:middle]) + compress(data[middle:])


def mangled(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([0, 0, 1, 3])):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 1, 20, 10**6])] = rng.choice([*map(str.encode, PIECES), b"\xff", b"\0", b""])
    return bytes(data)


@pytest.mark.parametrize("kind", KINDS)
def test_what_was_written_is_read(tmp_path, small_buffers, kind):
    for seed in range(60 * ROUNDS):
        rng = random.Random(seed)
        records = random_records(rng)
        for each in records:  # quoted lines with as many tabs as the header are taken for rows
            if kind == "tsv" and {"\r", "\n"} & set(each["text"]):
                each["text"] = each["text"].replace("\t", " ")
        found = read(tmp_path, f"f.{kind}", packed(rng, encoded(rng, records, kind), kind))
        assert [row[1:4] for row in found] == [(each["text"], each["id"], each["score"]) for each in records], seed


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_rows_are_the_same_whole_cut_and_resumed(tmp_path, small_buffers, kind):
    """Damaged files too: they end in a named error or a salvage, after the same rows."""
    for seed in range(40 * ROUNDS):
        rng = random.Random(seed)
        data = mangled(rng, packed(rng, mangled(rng, encoded(rng, random_records(rng, long=True), kind)), kind))
        write(tmp_path, {f"f.{kind}": data})
        source = source_of(tmp_path, f"f.{kind}", damaged_files=rng.choice(["stop", "salvage"]))
        files, _ = listed(tmp_path, f"f.{kind}")
        whole, fault = read_ranges(tmp_path, source, files)
        ordinals = [row[0] for row in whole]
        assert ordinals == sorted(set(ordinals)), seed
        # A salvaged file's last row takes the cursor to the file's end, so no run resumes at that row.
        for after in (0, *rng.sample(ordinals[:-1], min(2, len(ordinals[:-1]))), FILE_STRIDE * len(files)):
            found, again = read_ranges(
                tmp_path, source, files, rng.choice([1, 300]), after, largest_whole=rng.choice([0, 0, 10**9])
            )
            assert found == [row for row in whole if row[0] > after], seed
            assert after == FILE_STRIDE or str(again) == str(fault), seed


def test_a_bad_line_costs_that_line_alone(tmp_path, small_buffers):
    for seed in range(100 * ROUNDS):
        rng = random.Random(seed)
        records = random_records(rng) + random_records(rng) + random_records(rng)
        lines = [json.dumps(each).encode() for each in records]
        at = rng.randrange(len(lines))
        lines[at] = lines[at][: rng.randrange(1, len(lines[at]))]
        expected = ["<unreadable>" if index == at else each["text"] for index, each in enumerate(records)]
        assert texts(tmp_path, "f.jsonl", b"\n".join(lines)) == expected, seed


def test_a_mangled_recipe_loads_or_names_its_fault(tmp_path):
    values = ["1", "-1", "1e999", "nan", "true", '""', '"1e999B"', '"\\u0000"', "[]", "[[1]]", "{}", "{a=1}", '"hex"']
    values += ["1979-05-27", '"a"', '["a"]', "9" * 400]
    tables = Recipe.from_dict({"source": [{"name": "s", "path": "p"}]}).to_dict()
    keys = [*tables["source"][0], "tokens", "encoding", "delimiter", "format", "key", "weight", "quality_limits", "hub"]
    outcomes = set()
    for seed in range(400 * ROUNDS):
        rng = random.Random(seed)
        table = rng.choice(["mix", "dedup", "contamination"])
        text = f'[[source]]\nname = "s"\npath = "p"\n{rng.choice(keys)} = {rng.choice(values)}\n'
        text += f"[{table}]\n{rng.choice(list(tables[table]))} = {rng.choice(values)}\n" * rng.randint(0, 1)
        write(tmp_path, {"r.toml": mangled(rng, text.encode())})
        try:
            outcomes.add(type(Recipe.load(tmp_path / "r.toml")))
        except MixlakeError as error:
            outcomes.add(type(error))
    assert outcomes == {Recipe, UsageError}


def collapsed(strings):
    return collapse(pa.array(strings, pa.string())).strings().to_pylist()


def test_collapsing_equals_split_and_join_for_all_of_unicode():
    characters = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code <= 0xDFFF]
    strings = [f"{char}a{char}{char}b {char}" for char in characters]
    assert collapsed(strings) == [" ".join(string.split()) for string in strings]


def test_collapsing_equals_split_and_join_across_texts_and_blocks():
    alphabet = [*filter(str.isspace, map(chr, range(0x3001))), *"ab\0é\u200b\u180e\u2060😀\xa1…" * 3]
    for seed in range(300 * ROUNDS):
        rng = random.Random(seed)
        strings = ["".join(rng.choices(alphabet, k=rng.randint(0, 6 + seed % 90))) for _ in range(rng.randint(0, 6))]
        expected = [" ".join(string.split()) for string in strings]
        assert collapsed(strings) == expected
        sliced = collapse(pa.array(["x ", *strings], pa.string())[1:])
        assert sliced.strings().to_pylist() == expected
        assert sliced.lengths.tolist() == list(map(len, expected))


@pytest.mark.parametrize("separator", ["\n", "\n\n", "<|end|>", "\n--\n", "é\n"])
def test_parted_text_is_the_same_wherever_the_chunks_end(tmp_path, small_buffers, monkeypatch, separator):
    monkeypatch.setattr(text_files, "MAX_ROW_BYTES", 1500)
    for seed in range(10 * ROUNDS):
        rng = random.Random(seed)
        written = ["a" + "".join(rng.choices("ab -<|語", k=rng.choice([3, 60, 200, 3000]))) + "b" for _ in range(12)]
        data = separator.join(written).replace("\n", rng.choice(["\n", "\r\n"]))
        expected = ["<too_large>" if len(text) > 1500 else text for text in written]
        assert texts(tmp_path, "f.txt", data, separator=separator) == expected, seed


def test_wrapped_records_are_those_of_the_bare_array(tmp_path, small_buffers):
    for seed in range(30 * ROUNDS):
        rng = random.Random(seed)
        records = [*random_records(rng), *random_records(rng) * 3]
        fields = [("about", "".join(rng.choices(PIECES, k=30))), ("by", [{"name": "]"}]), ("rows", records)]
        data = json.dumps(dict(rng.sample(fields, 3)), indent=rng.choice([None, 0, 1]))
        assert texts(tmp_path, "f.json", data) == [record["text"] for record in records], seed
        with pytest.raises(MixlakeError, match="cut short"):
            read(tmp_path, "f.json", data[:-1])
    with pytest.raises(UsageError, match='several arrays: "a" and "b"'):
        read(tmp_path, "f.json", json.dumps({"a": records * 9, "b": records}))


WHERES = [
    "small > 2 AND ratio > 0.7",
    "small * 100 + 1 > 250",
    "ratio = 0.5 OR label = 'en'",
    "label IN ('en', '3') OR label > 2",
    "label > 2",
    "coalesce(meta.n, 0) < 2",
    "meta.n IS NULL OR flag",
    "list_contains(tags, 'a')",
    "year(made) > 2000",
    "small LIKE '1%'",
]


@pytest.mark.parametrize("where", WHERES)
def test_where_on_arrow_columns_agrees_with_where_on_their_values(tmp_path, where):
    rng = random.Random(where)

    def column(values, kind=None):
        return pa.array(rng.choices([*values, None], k=60), kind)

    table = {
        "text": ["a"] * 60,
        "small": column(range(5), pa.int8()),
        "ratio": column([0.5, 0.7, 0.9, float("nan")], pa.float32()),
        "label": column(["en", "de", "3", "1", ""]).dictionary_encode(),
        "meta": column([{"n": 1}, {"n": 3}, {"n": None}]),
        "flag": column([True, False]),
        "tags": column([["a"], ["b", None], []], pa.large_list(pa.large_string())),
        "made": column([0, 1_700_000_000_000], pa.timestamp("ms", "UTC")),
    }
    write(tmp_path, {"f.parquet": parquet(table, row_group_size=25)})
    source, batch = source_of(tmp_path, "f.parquet", where=where), Batch()
    for rows in read_rows(listed(tmp_path)[0][0], staging_options(source, ReadOptions()), wanted_columns(source)):
        batch.add(rows, "f", 0)
    expected, _ = evaluate(where, "where", batch.columns, len(batch))
    assert set(batch.arrays) == set(columns_in(where, "where")) and {True, False} <= set(expected)
    assert batch.where(where) == expected
