"""One small file for each rule in docs/inputs.md."""

import codecs
import gzip
import os

import pyarrow as pa
import pytest
from input_files import COMPRESSORS, arrow, lines, listed, parquet, read, texts, write

from mixlake import Recipe
from mixlake.errors import SourceError, UsageError
from mixlake.inputs.find.listing import list_files
from mixlake.inputs.rows import number_in
from mixlake.messages.progress import Progress

BAD, NONE = "<unreadable>", "<no_text>"
AB, CSV = lines("a", "b"), "id,text\nx,é\n"
MANY = lines(*(f"row {number}" for number in range(3000)))
RAW = pa.array([b"a", b"\xff", b"b"])

READABLE = {
    "utf-8 mark beats encoding": ("f.csv", codecs.BOM_UTF8 + "text\né\n".encode(), {"encoding": "cp1252"}, ["é"]),
    "utf-16 mark beats encoding": ("f.csv", CSV.encode("utf-16"), {"encoding": "cp1252"}, ["é"]),
    "big-endian mark": ("f.txt", "\ufeffé".encode("utf-16-be"), {}, ["é"]),
    "utf-32": ("f.jsonl", AB.decode().encode("utf-32"), {}, ["a", "b"]),
    "declared encoding": ("f.csv", CSV.encode("cp1252"), {"encoding": "cp1252"}, ["é"]),
    "undecodable line": ("f.jsonl", b'{"text":"\x81"}\n{"text":"\xe9"}', {"encoding": "cp1252"}, [BAD, "é"]),
    "case and spaces": ("f.csv", "id, TEXT \n1, a\n", {}, ["a"]),
    "exact name first": ("f.jsonl", '{"Text":"no","text":"a"}\n{"Text":"b"}', {}, ["a", "b"]),
    "dotted name first": ("f.jsonl", '{"a.b":"x","a":{"b":"no"}}\n{"a":{"b":"y"}}', {"text": "a.b"}, ["x", "y"]),
    "list step": ("f.jsonl", '{"a":[{"b":"x"}]}\n{"a":[]}', {"text": "a.0.b"}, ["x", NONE]),
    "drifting column": ("f.jsonl", '{"text":"a","n":1}\n{"text":"b","n":[]}\n{"text":"c"}', {}, ["a", "b", "c"]),
    "empty, null, number": ("f.jsonl", lines("", None, 5), {}, ["", NONE, NONE]),
    "line ends stay": ("f.csv", 'text,n\r\n"a\r\nb\rc\nd",1\r\n', {}, ["a\r\nb\rc\nd"]),
    "text line ends stay": ("f.txt", "a\r\nb\r", {}, ["a\r\nb\r"]),
    "unicode line ends": ("f.jsonl", '{"text":"a\u2028b\x85c"}', {}, ["a\u2028b\x85c"]),
    "plain under .gz": ("f.jsonl.gz", AB, {}, ["a", "b"]),
    "blank lines": ("f.jsonl", b"\n \r\n" + AB + b"\n\x1a", {}, ["a", "b"]),
    "bad lines": ("f.jsonl", b'[INFO] x\n{"text":"\xe9"}\n[1]\n' + AB + b'{"te', {}, [BAD, BAD, BAD, "a", "b", BAD]),
    "mark in mid-file": ("f.jsonl", AB + codecs.BOM_UTF8 + AB, {}, ["a", "b", "a", "b"]),
    "lone surrogate": ("f.jsonl", r'{"text":"a\ud800b\ud83d\ude00"}', {}, ["a\ufffdb😀"]),
    "NaN": ("f.jsonl", '{"text":"a","x":NaN,"y":-Infinity,"z":1e999}', {}, ["a"]),
    "array": ("f.json", '[{"text":"a],\\""}, 5,\n{"text":"\\\\"},]', {}, ['a],"', BAD, "\\"]),
    "arrays joined": ("f.json", '[\n{"text":"a"}]\n\ufeff[\n{"text":"b"}]', {}, ["a", "b"]),
    "array under a comment": ("f.json", '// saved\n[\n{"text":"a"},\n{"text":"b"}\n]', {}, [BAD, "a", "b"]),
    "lines under .json": ("f.json", AB, {}, ["a", "b"]),
    "pretty objects": ("f.jsonl", '{\n "text": "a"\n}\n{\n "text": "b"\n}\n', {}, ["a", "b"]),
    "old Mac lines": ("f.jsonl", AB.replace(b"\n", b"\r"), {}, ["a", "b"]),
    "semicolon": ("f.csv", "n;text\n1,5;a, b\n", {}, ["a, b"]),
    "pipe": ("f.csv", "n|text\n1|a, b\n", {}, ["a, b"]),
    "tab under .csv": ("f.csv", "n\ttext\n1\ta, b\n", {}, ["a, b"]),
    "sep line": ("f.csv", "sep=^\nn^text\n1^a, b\n", {}, ["a, b"]),
    "given delimiter": ("f.csv", "n:text\n1:a\n", {"delimiter": ":"}, ["a"]),
    "one column": ("f.csv", 'text\na, b\n"c, d"\n', {}, ["a, b", "c, d"]),
    "title lines": ("f.csv", 'Report "one\nMade,2024\n,\nid,text\n1,a\n', {}, ["a"]),
    "empty rows": ("f.csv", "id,text\n\n,\n1,a\n  \n", {}, ["a"]),
    "repeated header": ("f.csv", "id,text\n1,a\n\ufeffid,text\n2,b\n", {}, ["a", "b"]),
    "a cell that says text": ("f.csv", "id,text,\n1,text,x\n2,b,y\n", {}, ["text", "b"]),
    "trailing delimiter": ("f.csv", "id,text\n1,a,\n2,b,\n", {}, ["a", "b"]),
    "never retyped": ("f.csv", "text,n\nNA,1\nnull,2\n007,3\n1.50,4\n", {}, ["NA", "null", "007", "1.50"]),
    "too many or few cells": ("f.csv", "id,text\n1,a\n2,b,c\n3\n4,d\n", {}, ["a", BAD, NONE, "d"]),
    "unclosed quote": ("f.csv", 'id,text\n1,"a\n2,b\n3,"c"\n4,"d\n5,e\n', {}, [BAD, "b", "c", BAD, "e"]),
    "unquoted tsv": ("f.tsv", 'id\ttext\n1\t"a\n2\tb"\n3\t"c" d\n', {}, ['"a', 'b"', '"c" d']),
    "quoted tsv": ("f.tsv", 'id\ttext\n1\t"a\nb"\n', {}, ["a\nb"]),
    "quoted code in tsv": ("f.tsv", 'id\ttext\n1\t"if a:\n\tb"\n', {}, ["if a:\n\tb"]),
    "one-column tsv": ("f.tsv", 'text\n"a" b\n', {}, ['"a" b']),
    "large string": ("f.parquet", parquet({"text": pa.array(["a", None], pa.large_string())}), {}, ["a", NONE]),
    "dictionary": ("f.parquet", parquet({"text": pa.array(["a", "a"]).dictionary_encode()}), {}, ["a", "a"]),
    "binary": ("f.parquet", parquet({"text": RAW}), {}, ["a", BAD, "b"]),
    "bad utf-8 in strings": ("f.arrow", arrow({"text": RAW.view(pa.string())}), {}, ["a", BAD, "b"]),
    "nested": ("f.parquet", parquet({"a": [[{"b": "x"}], None]}), {"text": "a.0.b"}, ["x", NONE]),
    "string view": ("f.arrow", arrow({"text": pa.array(["a"], pa.string_view())}), {}, ["a"]),
    "arrow stream": ("f.arrow", arrow({"text": ["a", "b"]}, pa.ipc.new_stream, 1), {}, ["a", "b"]),
    "array of strings": ("f.json", '["a, [b]", null,\n"c\\""]', {}, ["a, [b]", NONE, 'c"']),
    "a string among records": ("f.json", '[{"text":"a"}, "b"]', {}, ["a", BAD]),
    "wrapped": ("f.json", '{"tags":["x"],"by":[{"n":1}],"rows":[{"text":"a"},{"text":"b"}],"n":2}', {}, ["a", "b"]),
    "wrapped, on lines": ("f.json", '{\n"data": [\n{"a":{"b":"x"}},\n{}\n]\n}\n', {"text": "a.b"}, ["x", NONE]),
    "a record with an array": ("f.json", '{"replies":[{"text":"no"},{"text":"no"}],"text":"a"}', {}, ["a"]),
    "no header": ("f.csv", '0,"a, b"\n1,1\n0,1\n', {"header": False, "text": "1"}, ["a, b", "1", "1"]),
    "no header, tabs": ("f.tsv", 'a, b\t1\n"c" d, e\t2\n', {"header": False, "text": "0"}, ["a, b", '"c" d, e']),
    "no header, semicolons": ("f.csv", "1,5;a, b\n2;c\n3;d\n", {"header": False, "text": "1"}, ["a, b", "c", "d"]),
    "no header, one column": ("f.csv", "a, b\nc\nd, e\n", {"header": False, "text": "0"}, ["a, b", "c", "d, e"]),
    "a header of places": ("f.csv", ",0,1\n0,a,b\n", {"text": "1"}, ["b"]),
    "a header with a number": ("f.csv", "id,7\nx,a\n", {"header": True, "text": "7"}, ["a"]),
    "escape": (
        "f.csv",
        r'id,text;1,"a \"b\", c";2,"d\\";3,C:\new'.replace(";", "\n"),
        {"escape": "\\"},
        ['a "b", c', "d\\", "C:\\new"],
    ),
    "a plain backslash": ("f.csv", 'id,text\n1,"C:\\"\n2,"a\\""b"\n', {}, ["C:\\", 'a\\"b']),
    "no escape": ("f.tsv", 'id\ttext\n1\t"a \\"b\\""\n', {"escape": False}, ['"a \\"b\\""']),
    "separator": ("f.txt", "a\n\nb\n--\nc --\n--\n \n--\n", {"separator": "\n--\n"}, ["a\n\nb", "c --"]),
    "separator at the ends": ("f.txt", "--\na\n-- \n--\nb\n--", {"separator": "\n--\n"}, ["a", "b"]),
    "separator on Windows": ("f.txt", "a\r\nb\r\n\r\nc\r\n", {"separator": "\n\n"}, ["a\r\nb", "c\r\n"]),
    "a line a document": ("f.txt", "a\r\n\r\nb\nc".encode("utf-16"), {"separator": "\n"}, ["a", "b", "c"]),
    "given format": ("f.dat", AB, {"format": "jsonl"}, ["a", "b"]),
    "salvaged array": ("f.json", '[{"text":"a"},{"te', {"damaged_files": "salvage"}, ["a", BAD]),
}


@pytest.mark.parametrize("rule", READABLE)
def test_readable(tmp_path, rule):
    name, data, keys, expected = READABLE[rule]
    assert texts(tmp_path, name, data, **keys) == expected


POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
REFUSED = {
    "misspelt column": ("f.jsonl", '{"txet":"a"}', 2, 'did you mean "txet"'),
    "a value is no header": ("f.csv", "id,type,body\n1,text,a\n2,text,b\n", 2, "columns: id, type, body"),
    "two text columns": ("f.csv", "text,text\na,b\n", 2, "two columns"),
    "two arrays of records": ("f.json", '{"train":[{"text":"a"}],"test":[{"text":"b"}]}', 2, '"train" and "test"'),
    "wrapped, other columns": ("f.json", '{"v":1,"data":[{"id":1,"body":"a"}]}', 2, "columns: body, id"),
    "records by their ids": ("f.json", '{"x":{"text":"a"},"y":{"text":"b"}}', 2, "columns: x, y"),
    "lists in each line": ("f.jsonl", '{"a":[{"text":"a"}]}\n{"a":[{"text":"b"}]}', 2, "columns: a"),
    "cut wrapped array": ("f.json", '{"data":[{"text":"a"},{"te', 3, "cut short"),
    "cut wrapper": ("f.json", '{"data":[{"text":"a"}], "n": 1', 3, "cut short"),
    "array of arrays": ("f.json", '[\n["a", 1],\n["b", 2]\n]', 3, "no row"),
    "no header": ("f.csv", "1,The tide turned at noon today.\n2,b\n", 2, "header = false"),
    "backslashes": ("f.csv", 'id,text\n1,a\n2,"say \\"no\\" twice"\n', 2, "escape = "),
    "backslashes, then a comma": ("f.csv", 'id,text\n1,a\n2,"5\\",\n6"\n', 2, "escape = "),
    "backslashes in a tsv": ("f.tsv", 'id\ttext\n2\t"say \\"no\\" twice"\n', 2, "escape = "),
    "columns, not records": ("f.json", '{"text":{"0":"a","1":"b"}}', 2, "orient"),
    "no readable row": ("f.jsonl", "{'text': 'a'}\n{'text': 'b'}\n", 3, "no row"),
    "cut parquet": ("f.parquet", parquet({"text": ["a"]})[:-9], 3, "cut short"),
    "cut arrow": ("f.arrow", arrow({"text": ["a"]})[:-9], 3, "cut short"),
    "cut array": ("f.json", '[{"text":"a"}', 3, "cut short"),
    "unpaired bracket": ("f.json", '[{"text":"a"}]]', 3, "brackets"),
    "pointer as parquet": ("f.parquet", POINTER, 3, "Git LFS"),
    "pointer as gzip": ("f.jsonl.gz", POINTER, 3, "Git LFS"),
    "web page": ("f.csv", "\n<!DOCTYPE html><html>", 3, "web page"),
    "gif": ("f.txt", b"GIF89a\x01\x00\x01\x00\x80\xff", 3, "GIF image"),
    "parquet as csv": ("f.csv", parquet({"text": ["a"]}), 3, 'format = "parquet"'),
    "undeclared csv": ("f.csv", CSV.encode("cp1252"), 3, "encoding"),
    "undeclared text": ("f.txt", "é".encode("cp1252"), 3, "encoding"),
    "utf-16 without a mark": ("f.csv", CSV.encode("utf-16-le"), 3, "UTF-16"),
    "quotes that never end": ("f.csv", "id,text\n1,a\n" + '5","x\n' * 2000, 3, "never closed"),
}


@pytest.mark.parametrize("rule", REFUSED)
def test_refused(tmp_path, rule):
    name, data, code, words = REFUSED[rule]
    with pytest.raises((SourceError, UsageError)) as caught:
        read(tmp_path, name, data)
    assert (caught.value.exit_code, name in str(caught.value), words in str(caught.value)) == (code, True, True)


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_compression(tmp_path, kind):
    first, second = COMPRESSORS[kind](AB), COMPRESSORS[kind](MANY)
    assert len(read(tmp_path, "misnamed.jsonl", first + second + bytes(8))) == 3002
    damaged = bytearray(second)
    damaged[12:40] = b"\xa5" * 28
    for data in (first + second[:-5], first + second[:3], first + damaged, first + b"not a member" * 9):
        with pytest.raises(SourceError, match=r"f\.jsonl is a .* that is (cut short|damaged)"):
            read(tmp_path, "f.jsonl", data)
        salvaged = texts(tmp_path, "f.jsonl", damaged_files="salvage")
        assert (salvaged[:2], salvaged[-1]) == (["a", "b"], BAD)


def test_a_row_is_not_taken_for_the_header_that_names_a_place(tmp_path):
    with pytest.raises(UsageError, match="header = false"):
        read(tmp_path, "f.csv", '1,"The tide turned at noon."\n2,"It rained."\n', text="1")


@pytest.mark.parametrize(
    ("name", "data", "keys", "true", "untrue"),
    [
        ("a.gif", b"GIF89a\x01\x00\x01\x00\x80\xff", {"format": "text"}, "leave it out", "encoding"),
        ("a.txt", b"\x7fELF\x02\x01\0\0\0\0\xff\xfe more", {}, "binary data", "encoding"),
        ("a.txt", "Plain words".encode("utf-16-be"), {}, '"utf-16-be"', "cp1252"),
        ("a.csv", POINTER, {}, "git lfs pull", "salvage"),
        ("a.jsonl", AB, {"min_score": 3}, "the recipe's score", "wrapped"),
    ],
    ids=["gif", "program", "utf-16", "pointer", "score"],
)
def test_advice_is_true_for_its_cause(tmp_path, name, data, keys, true, untrue):
    with pytest.raises((SourceError, UsageError)) as caught:
        read(tmp_path, name, data, **keys)
    assert true in str(caught.value) and untrue not in str(caught.value)


def test_each_document_of_a_text_file_has_a_key_of_its_own(tmp_path):
    assert [row[:3] for row in read(tmp_path, "f.txt", "a||b", separator="|")] == [
        (1, "a", "f.txt#1"),
        (2, "b", "f.txt#2"),
    ]


def test_rows_are_numbered_by_line_in_json_lines_and_by_record_elsewhere(tmp_path):
    assert [row[0] for row in read(tmp_path, "f.jsonl", b"\n" + AB)] == [2, 3]
    assert [row[0] for row in read(tmp_path, "f.csv", 'Title\nid,text\n1,"a\nb"\n\n2,c\n')] == [1, 2]


def test_a_later_file_without_the_text_column_is_refused(tmp_path):
    write(tmp_path, {"d/1.jsonl": AB, "d/2.jsonl": '{"body":"a"}'})
    with pytest.raises(UsageError, match=r'no column "text" in 2\.jsonl'):
        read(tmp_path, "d")


def test_keys(tmp_path):
    def keys(*arguments, **settings):
        return [row[2] for row in read(tmp_path, *arguments, **settings)]

    assert keys("f.csv", "id,url,text\n7,,a\nx7,,b\nx,u,c\n") == [None, "x7", "u"]
    assert keys("f.csv", key="id") == ["7", "x7", "x"]
    assert keys("f.jsonl", '{"id":7,"text":""}\n{"id":7.0,"text":""}', key="id") == ["7", "7"]
    write(tmp_path, {"d/é e/a.txt.gz": gzip.compress(b"a")})
    assert keys("d") == ["é e/a.txt.gz"]


def test_nanoseconds_are_cut_to_microseconds(tmp_path):
    moments = pa.array([1_700_000_000_123_456_789], pa.timestamp("ns", "UTC"))
    nested = pa.StructArray.from_arrays([pa.ListArray.from_arrays([0, 1], moments)], ["times"])
    write(tmp_path, {"f.parquet": parquet({"text": ["a"], "time": moments, "log": nested})})
    for key in ("time", "log.times.0"):
        assert read(tmp_path, "f.parquet", key=key)[0][2] == "2023-11-14 22:13:20.123456+00:00"


def test_numbers_in_cells():
    cells = {"4": 4, " -4.5 ": -4.5, "4,5": 4.5, "0,125": 0.125, "1e3": 1000, "４．５": 4.5, "1.200": 1.2}
    cells |= {"1,234.5": 1234.5, "1.234,5": 1234.5, "1\xa0234,5": 1234.5, "1,234,567": 1234567, "1'234": 1234}
    cells |= dict.fromkeys(["1,200", "", "NaN", "1_0", "1,23,4", "4 stars", "1" * 10**6 + "x"])
    assert {cell: number_in(cell) for cell in cells} == cells


def test_an_ambiguous_number_is_refused_only_where_it_matters(tmp_path):
    write(tmp_path, {"f.csv": 'text,score\na,7\nb,"1,200"\n'})
    for keys in ({"min_score": 5}, {"where": "score > 5"}):
        with pytest.raises(UsageError, match=r'"1,200" in column "score", row 2 of f\.csv'):
            read(tmp_path, "f.csv", **keys)
    assert texts(tmp_path, "f.csv") == ["a", "b"]
    assert texts(tmp_path, "f.csv", where="replace(score, ',', '')::DOUBLE > 5") == ["a", "b"]


def names(folder, path="."):
    return [file.name for file in listed(folder, path)[0]]


@pytest.mark.parametrize("path", [".", "**", "**/*.jsonl", "*"])
def test_folders(tmp_path, path):
    hidden = [".git/a.jsonl", "._b.jsonl", "~$b.jsonl", "__MACOSX/c.jsonl", "_SUCCESS", "b.jsonl.crc"]
    ours = ["lake/.lake-backup.json", "lake/stage/a.jsonl", "out/.mixlake-export", "out/train/a.jsonl"]
    ours += ["preview/.mixlake-publication", "preview/data/a/train-0.jsonl"]
    write(tmp_path, dict.fromkeys(["d/b.jsonl", "d/Z.jsonl", "d/s/é.jsonl", "far/x.jsonl"], AB))
    write(tmp_path / "d", dict.fromkeys(hidden + ours, AB))
    for link, target in {"s/loop": "..", "s/loop2": ".", "t": "../far", "twin.jsonl": "b.jsonl"}.items():
        os.symlink(target, tmp_path / "d" / link)
    assert names(tmp_path / "d", path) == ["Z.jsonl", "b.jsonl", "s/é.jsonl", "t/x.jsonl"]


def test_what_is_passed_over_is_counted(tmp_path):
    papers = dict.fromkeys(["README.md", "LICENSE", "dataset_info.json", "logo.png"], "x")
    write(tmp_path, papers | {"a.jsonl": AB, "empty.jsonl": ""})
    files, warnings = listed(tmp_path)
    assert [file.name for file in files] == ["a.jsonl"]
    assert ["passed over 4 files" in warnings[0], "1 empty file: empty.jsonl" in warnings[1]] == [True, True]


def test_a_source_trees_papers_are_data_and_what_is_hidden_is_counted(tmp_path):
    papers = ["LICENSE", "README.md", "config.json"]
    write(tmp_path, dict.fromkeys([*papers, "main.py", ".gitignore", ".github/ci.yml"], "x"))
    files, [warning] = listed(tmp_path, ".", "text")
    assert [file.name for file in files] == [*papers, "main.py"]
    assert "hidden files and folders, 2 in all: .github, .gitignore;" in warning
    write(tmp_path / "books", dict.fromkeys([*papers, "emma.txt"], "x"))
    assert [file.name for file in listed(tmp_path, "books", "text")[0]] == ["emma.txt"]


def test_a_compressed_file_that_holds_nothing_is_counted_as_empty(tmp_path):
    write(
        tmp_path,
        {f"a.jsonl.{kind}": pack(b"") for kind, pack in COMPRESSORS.items()} | {"b.jsonl.gz": gzip.compress(AB)},
    )
    assert "skipped 4 empty files" in listed(tmp_path)[1][0]
    assert texts(tmp_path, ".") == ["a", "b"]


def test_binary_files_among_code_are_passed_over_and_counted(tmp_path):
    write(tmp_path, {"a.c": "int a;", "Makefile": "all:", "b.png": b"\x89PNG\r\n\x1a\n", "a.o": b"\x7fELF\0\0\0\xff1"})
    write(tmp_path, {"wide.c": "int é;".encode("utf-16"), "packed.c.gz": gzip.compress(b"int b;")})
    assert texts(tmp_path, ".", format="text") == ["all:", "int a;", "int b;", "int é;"]
    assert listed(tmp_path, ".", "text")[1] == ["s: passed over 2 files of binary data: a.o, b.png"]


def test_crawls_pages_and_archives_beside_other_data_are_read_only_when_named(tmp_path):
    write(tmp_path, dict.fromkeys(["README.md", "a.html", "b.warc.gz", "c.zip"], "x"))
    assert names(tmp_path) == ["a.html", "b.warc.gz", "c.zip"]
    write(tmp_path, {"d.jsonl": AB})
    for path in (".", "*"):
        with pytest.raises(UsageError, match="1 html, 1 warc, 1 archive, 1 jsonl"):
            names(tmp_path, path)
    files, warnings = listed(tmp_path, ".", "jsonl")
    assert [file.name for file in files] == ["d.jsonl"] and "passed over 4 files" in warnings[0]
    assert names(tmp_path, "*.{zip,jsonl}") == ["c.zip", "d.jsonl"]
    assert [file.name for file in listed(tmp_path, ".", "warc")[0]] == ["b.warc.gz"]


def test_a_file_that_was_passed_over_is_named_by_its_path_and_can_be_asked_for(tmp_path):
    write(tmp_path, {"d/a.jsonl": AB, "d/x/README.md": "x", "d/y/README.md": "y"})
    assert "x/README.md, y/README.md; to read one, add its own name to path" in listed(tmp_path, "d")[1][0]
    warnings = []
    files = list_files(["d", "d/x/README.md"], tmp_path, "s", Progress(lambda event: warnings.append(event.text)))
    assert [file.name for file in files] == ["a.jsonl", "x/README.md"]
    assert "1 file by name or extension: y/README.md;" in warnings[0]


def test_odd_paths(tmp_path):
    write(tmp_path, {"[a] b/" + os.fsdecode(b"\xe9.jsonl"): AB})
    assert names(tmp_path, "[a] b") == names(tmp_path / "[a] b", "*.jsonl") == ["\\xe9.jsonl"]
    os.symlink("nowhere", tmp_path / "broken.jsonl")
    with pytest.raises(SourceError, match=r"broken\.jsonl"):
        listed(tmp_path)
    with pytest.raises(SourceError, match='no file matches "missing/'):
        listed(tmp_path, "missing/**/*.csv")


def test_partition_folders_are_columns(tmp_path):
    write(tmp_path, {"d/lang=e%20n/a.jsonl": '{"text":"a"}\n{"text":"b","lang":"de"}'})
    assert texts(tmp_path, "d", text_sql="lang || text") == ["e na", "deb"]


RECIPE = '# é\n[[source]]\nname = "s"\npath = "é.csv"\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_recipe_however_it_was_saved(tmp_path, encoding, end):
    write(tmp_path, {"r.toml": RECIPE.replace("\n", end).encode(encoding)})
    assert Recipe.load(tmp_path / "r.toml").sources[0].path == ("é.csv",)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (RECIPE.encode("cp1252"), "save it as UTF-8"),
        (RECIPE.replace(" = ", " =\xa0"), "invisible character U.00A0"),
        (RECIPE.replace('"s"', "“s”"), "straight quotes"),
        (RECIPE + "tokens = " + "9" * 5000, "not valid TOML"),
        (RECIPE + "tokens = 57,632\n", "write 57_632"),
        (RECIPE + "weight = 30%", "0.3, not 30%"),
        (RECIPE + "english = True\n", "lower case"),
        (RECIPE + '# [[benchmark]]\nname = "b"\n', "set twice in one table"),
        ("[source]\n[source]\n", "double brackets"),
    ],
    ids=["cp1252", "no-break space", "curly quotes", "endless number", "comma", "percent", "True", "header", "table"],
)
def test_a_recipe_that_cannot_be_read_names_the_cause(tmp_path, data, words):
    write(tmp_path, {"r.toml": data})
    with pytest.raises(UsageError, match=words):
        Recipe.load(tmp_path / "r.toml")
