"""ZIP and TAR archives are read as folders are, in place."""

import gzip
import io
import random
import tarfile
import tracemalloc
import zipfile

import pytest
from input_files import (
    COMPRESSORS,
    arrow,
    lines,
    listed,
    parquet,
    read,
    read_ranges,
    source_of,
    tarred,
    texts,
    write,
    zipped,
)
from making import rows

from mixlake import Lake, Recipe
from mixlake.errors import SourceError, UsageError

BAD = "<unreadable>"
FOLDER = {
    "README.md": "About the data",
    "a.jsonl": lines("a1", "a2"),
    "b/.hidden/x.jsonl": lines("no"),
    "b/c.csv": "id,text\nk,c1\n",
    "d.parquet": parquet({"text": ["d1", "d2"]}),
    "e.arrow": arrow({"text": ["e1"]}),
    "empty.parquet": "",
    "f.jsonl.gz": gzip.compress(lines("f1")),
    "g.json": '{"data": [{"text": "g1"}]}',
    "h.txt": "h1",
    "logo.png": b"\x89PNG\r\n",
}
EXPECTED = ["a1", "a2", "c1", "d1", "d2", "e1", "f1", "g1", "h1"]
ARCHIVES = {
    **{f"{method}.zip": zipped(dict(reversed(FOLDER.items())), method) for method in (0, 8, 12, 14)},
    "plain.tar": tarred(FOLDER, tarfile.GNU_FORMAT),
    **{f"packed.tar.{kind}": pack(tarred(FOLDER)) for kind, pack in COMPRESSORS.items()},
    "short.tgz": gzip.compress(tarred({f"./{name}": data for name, data in FOLDER.items()})),
    "misnamed.jsonl": zipped(FOLDER),
    "misnamed.txt.gz": gzip.compress(tarred(FOLDER)),
    "nameless": gzip.compress(tarred(FOLDER)),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_gives_its_folders_rows_from_any_cursor(tmp_path, name):
    write(tmp_path / "d", FOLDER)
    whole = read(tmp_path, name, ARCHIVES[name])
    assert [row[1] for row in whole] == texts(tmp_path, "d") == EXPECTED
    assert [row[0] for row in whole] == list(range(1, 10))
    for after in (0, 1, 4):
        found = read_ranges(tmp_path, source_of(tmp_path, name), listed(tmp_path, name)[0], size=1, after=after)
        assert found == (whole[after:], None)


def test_a_row_names_its_member_and_what_was_passed_over_is_counted(tmp_path, tokenizer_path):
    shard = [("7.json", '{"text": "no"}'), ("8.txt", "old"), ("lang=de/9.txt", "neun"), ("7.txt", "seven")]
    write(tmp_path, {"d/s.tar": tarred([*shard, ("8.txt", "eight"), ("8.jpg", "x"), ("in.zip", zipped(FOLDER))])})
    source = {"name": "s", "path": "d", "min_chars": 1, "min_tokens": 1}
    said = []
    lake = Lake(tmp_path / "lake", progress=said.append)
    lake.stage(Recipe.from_dict({"tokenizer": str(tokenizer_path), "source": [source]}, tmp_path))
    assert rows(lake, "SELECT file, row, key, text FROM documents ORDER BY ordinal") == [
        (f"s.tar/{name}", row, f"s.tar/{name}", text)
        for row, (name, text) in enumerate([("lang=de/9.txt", "neun"), ("7.txt", "seven"), ("8.txt", "eight")], 1)
    ]
    assert any("3 files in archives by name or extension: s.tar/8.jpg, s.tar/8.txt" in each.text for each in said)


def test_format_and_the_other_keys_apply_to_the_members(tmp_path):
    code = {"x/a.py": "é = 1".encode("cp1252"), "x/b.rs": "let b;", "x/c.png": b"\x89PNG\r\n\x1a\n\0"}
    for name, data in {"a.zip": zipped(code), "a.tar.gz": gzip.compress(tarred(code))}.items():
        assert texts(tmp_path, name, data, format="text", encoding="cp1252") == ["é = 1", "let b;"]
    with pytest.raises(SourceError, match="holds no data file"):
        read(tmp_path, "a.zip")


def test_a_member_is_checked_and_salvaged_as_a_file_is(tmp_path):
    with pytest.raises(UsageError, match=r'no column "text" in a\.zip/2\.jsonl'):
        read(tmp_path, "a.zip", zipped({"1.jsonl": lines("a"), "2.jsonl": '{"body": "b"}'}))
    with pytest.raises(SourceError, match=r"b\.tar/2\.txt is not valid UTF-8"):
        read(tmp_path, "b.tar", tarred({"1.txt": "a", "2.txt": b"\xe9", "3.txt": "c"}))
    assert texts(tmp_path, "b.tar", damaged_files="salvage") == ["a", BAD, "c"]


def test_a_name_is_only_a_label(tmp_path):
    names = ["../../up.txt", "/abs.txt", "esc\x1b[2J\n.txt", "\udce9.txt"]
    sink = io.BytesIO(tarred(dict.fromkeys(names, "a")))
    with tarfile.open(fileobj=sink, mode="a") as archive:
        link = tarfile.TarInfo("link.txt")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside.txt")
        archive.addfile(link)
    write(tmp_path, {"outside.txt": "no"})
    keys = [row[2] for row in read(tmp_path / "x/y", "a.tar", sink.getvalue())]
    assert keys == ["a.tar/../../up.txt", "a.tar/abs.txt", "a.tar/esc\\x1b[2J\\n.txt", "a.tar/\\xe9.txt"]
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.tar", "outside.txt", "x", "y"]


def test_a_cut_or_changed_archive_never_passes_for_whole(tmp_path):
    files = {f"{number}.txt": f"text {number} " * 9 for number in range(3)}
    tar, stored = tarred(files, tarfile.GNU_FORMAT), zipped(files, zipfile.ZIP_STORED)
    damaged = [("a.tar", tar[:size]) for size in (100, 512, 550, 1024, 1100, 3072)]
    damaged += [("a.tar", tar[:1030] + b"?" + tar[1031:]), ("a.tar", tar + tar), ("a.tgz", gzip.compress(tar)[:-9])]
    damaged += [("a.zip", stored[:-30]), ("a.zip", stored.replace(b"text 1", b"test 1"))]
    for name, data in damaged:
        with pytest.raises(SourceError, match=name):
            read(tmp_path, name, data)
    assert texts(tmp_path, "a.tar", tar[:1550], damaged_files="salvage") == [files["0.txt"], BAD]


def test_no_row_of_a_large_member_is_given_before_its_checksum_passes(tmp_path):
    data = zipped({"a.jsonl": lines(*["word " * 200] * 3000, "last")}, zipfile.ZIP_STORED).replace(b"last", b"lost")
    assert texts(tmp_path, "a.zip", data, damaged_files="salvage") == [BAD]


def test_changed_bytes_give_an_error_or_rows_and_never_a_crash(tmp_path):
    rng = random.Random(0)
    for number in range(150):
        name = rng.choice(["8.zip", "12.zip", "14.zip", "plain.tar"])
        data = bytearray(ARCHIVES[name])
        for _ in range(3):
            data[rng.randrange(len(data.rstrip(b"\0")))] = rng.randrange(256)
        try:
            assert len(read(tmp_path, f"{number}-{name}", bytes(data))) <= len(EXPECTED) + 3
        except (SourceError, UsageError) as error:
            assert name in str(error)


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_member_that_unpacks_to_a_great_size_costs_its_row_alone(tmp_path, monkeypatch, method):
    monkeypatch.setattr("mixlake.inputs.formats.text_files.MAX_ROW_BYTES", 1 << 20)
    write(tmp_path, {"a.zip": zipped({"a.txt": b"a" * 30_000_000, "b.txt": "b"}, method)})
    tracemalloc.start()
    try:
        assert texts(tmp_path, "a.zip") == ["<too_large>", "b"]
        assert tracemalloc.get_traced_memory()[1] < (80 if method == zipfile.ZIP_LZMA else 20) * 10**6
    finally:
        tracemalloc.stop()


def test_the_limits_follow_the_memory(tmp_path):
    many = {f"{number:04}{'x' * 3000}.txt": "a" for number in range(800)}
    for name, data in {"a.zip": zipped(many), "a.tar": tarred(many)}.items():
        with pytest.raises(SourceError, match="more members, or longer names, than --memory"):
            read(tmp_path, name, data, memory=64 * 10**6)
    with pytest.raises(SourceError, match="an eighth of --memory"):
        read(tmp_path, "b.zip", zipped({"a.parquet": bytes(9 * 10**6)}), memory=64 * 10**6)


def test_what_cannot_be_read_is_named(tmp_path):
    locked = bytearray(zipped({"a.txt": "a"}))
    locked[locked.index(b"PK\x01\x02") + 8] |= 1
    sheet = zipped({"[Content_Types].xml": "<a/>", "xl/workbook.xml": "<a/>"})
    for name, data, words in [
        ("a.zip", locked, "encrypted"),
        ("a.csv", sheet, "save it as CSV"),
        ("a.tar", "x", "neither"),
    ]:
        with pytest.raises(SourceError, match=words):
            read(tmp_path, name, bytes(data, "ascii") if isinstance(data, str) else bytes(data))


@pytest.mark.parametrize("pack", [zipped, lambda files: tarred(files, tarfile.GNU_FORMAT)], ids=["zip", "tar"])
@pytest.mark.parametrize("name", ["ソ表".encode("shift_jis"), "ｱ能".encode("shift_jis"), "許功".encode("big5")])
def test_a_byte_inside_a_character_is_no_separator(tmp_path, pack, name):
    if pack is zipped:
        data = zipped({"Q" * len(name) + ".txt": "kept"}).replace(b"Q" * len(name) + b".txt", name + b".txt")
    else:
        data = pack({name.decode(errors="surrogateescape") + ".txt": "kept"})
    assert texts(tmp_path, "a.zip", data) == ["kept"]


def test_a_name_that_is_utf8_without_the_flag(tmp_path):
    data = zipped({"d\\QQQQQ.txt": "kept"}).replace(b"QQQQQ", "été".encode())
    assert [row[2] for row in read(tmp_path, "a.zip", data)] == ["a.zip/d/été.txt"]
