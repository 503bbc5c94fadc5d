import datetime
import decimal
import gzip
import json
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from array_commands import contents, first_shard, pack, run
from making import write_tokenizer
from running import mixlake

from mixlake.arrays.npz import open_npz
from mixlake.storage.locks import sole_writer

FILLER = json.dumps({"a": 1, "note": "x" * 2000}) + "\n"  # 600 of these fill the block that is parsed at once


@pytest.mark.parametrize(
    ("lines", "spec", "code", "words"),
    [
        ('{"e":[{"dt":1}]}\n{"e":[]}\n{"e":[{"dt":1},{}]}', "", 2, '"e.dt" in record 3 of in.jsonl is null'),
        ('{"t":"a"}\n{"t":null}', "field.t.hash = true", 2, 'fill = ""'),
        ('{"a":[1]}\n{"a":[2,300]}', 'field.a.dtype = "int8"', 2, "record 2 of in.jsonl holds 300"),
        ('{"a":1.5}', 'field.a.dtype = "int8"', 2, "holds 1.5, which does not fit int8"),
        ('{"a":1e9}', 'field.a.dtype = "float16"', 2, "does not fit float16"),
        ('{"a":2}', 'field.a.dtype = "bool"', 2, "does not fit bool"),
        ('{"a":1}', 'field.a = {dtype = "uint8", fill = -1}', 2, "fill = -1"),
        ('{"a":[1]}', 'field.a = {dtype = "uint8", width = 2, pad = -1}', 2, "pad = -1"),
        ('{"a":[64]}', "field.a.bitmask = 64", 2, "has bits 0 to 63"),
        ('{"a":[-1]}', "field.a.bitmask = 64", 2, "has bits 0 to 63"),
        ('{"a":1}', "field.a.width = 2", 2, "width needs lists"),
        ('{"a":1}', "field.a.tokenize = true", 2, "tokenize needs text"),
        ('{"a":"1"}', 'field.a.dtype = "int8"', 2, "dtype needs numbers"),
        ('{"a":"x"}', "field.a.fill = 0", 2, "fill must be text"),
        ('{"a":"x"}', "field.a.max_tokens = 5", 2, "max_tokens needs tokenize"),
        ('{"e":[{"a":1}]}', 'field.e.dtype = "int8"', 2, '[field."e.a"]'),
        ('{"seed":1}', "field.sed.fill = 0", 2, 'did you mean "seed"'),
        ('{"a":1}', "field.a.dtpye = 0", 2, 'did you mean "dtype"'),
        ('{"a":1}', "[field.a]\nshard_samples = 5", 2, "move it to the top"),
        ('{"a":[{"offsets":1}]}', "", 2, 'two arrays would be named "a.offsets"'),
        ('{"a":[1],"kind":1}', 'field.a = {width = 1, never_truncate = "knd = 1"}', 2, 'did you mean "kind"'),
        ('{"a":[1],"kind":1}', 'field.a = {width = 1, never_truncate = "kind"}', 2, "must be true or false"),
        ('{"a":1}\n\n{"a":"x"}', "", 3, 'line 3 of in.jsonl: "a" changes from int64 to text'),
        ('{"a":1}\n{"a":2,\n{"a":3}\n', "", 3, "line 2 of in.jsonl: not JSON"),
        ('{"a":1}\n{"a":2}\nnull', "", 3, "line 3 of in.jsonl: not a JSON object"),
        ('{"a":1,"a":2}', "", 3, '"a" is given twice'),
        ('{"a":NaN}', "", 3, "fill = nan"),
        ('{"a":0.5}\n{"a":9007199254740993}', "", 3, "a float would round"),
        ('{"a":-1}\n{"a":18446744073709551615}', "", 3, "line 1 of in.jsonl: -1 does not fit uint64"),
        ('{"a":18446744073709551616}', "", 3, "more than 64 bits"),
        ('[{"a":1},\n{"a":2}]', "", 3, "is a JSON array"),
        ("\n", "", 4, "no record"),
        ("{}\n", "", 4, "no record"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, lines, spec, code, words):
    assert words in pack(tmp_path, lines, spec, code=code)["error"]["message"]
    assert not list(tmp_path.glob("out/*"))


def test_a_key_a_fraction_and_a_huge_number_may_first_appear_late(tmp_path):
    lines = FILLER * 600 + '{"a": 18446744073709551615, "note": "", "late": [0.5]}\n'
    result = pack(tmp_path, lines, "field.note.hash = true")
    shard = first_shard(tmp_path)
    assert shard["a"] == [1] * 600 + [2**64 - 1]
    assert (shard["late"], shard["late.offsets"]) == ([0.5], [0] * 601 + [1])
    assert '"late": 600 null lists packed as empty' in result["stderr"]


def test_a_type_that_changes_between_blocks_is_found_by_line(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "1.jsonl").write_text(FILLER)
    (tmp_path / "in" / "2.jsonl").write_text('{"b": 1}\n{"a": [1]}\n')
    message = pack(tmp_path, tmp_path / "in", code=3)["error"]["message"]
    assert 'line 2 of 2.jsonl: "a" changes from int64 to a list' in message


@pytest.mark.parametrize("condition", ["kind = 'q'", "events.kind = 'q'", "strict AND KIND LIKE 'q%'"])
def test_never_truncate_sees_the_fields_beside_and_above(tmp_path, condition):
    spec = f'[field."events.ids"]\nwidth = 2\nnever_truncate = "{condition}"'
    events = [{"kind": "q", "ids": [1, 2]}, {"kind": "fact", "ids": [1, 2, 3]}]
    fine = {"kind": "outer", "strict": True, "events": events}
    assert pack(tmp_path, [fine], spec)["truncated"] == 1
    cut = fine | {"events": [*events, {"kind": "q", "ids": [1, 2, 3]}]}
    message = pack(tmp_path, [fine, fine | {"events": []}, cut], spec, code=2)["error"]["message"]
    assert "record 3 of in.jsonl has 3 items, over its limit of 2" in message


def test_a_question_is_never_cut(tmp_path):
    tokenizer = write_tokenizer(tmp_path)
    spec = f'tokenizer = "{tokenizer}"\nfield.text = {{tokenize = true, max_tokens = 3, never_truncate = "ask"}}'
    records = [{"text": "one two three four", "ask": ask} for ask in (False, True)]
    assert "record 2 of in.jsonl has 4 tokens" in pack(tmp_path, records, spec, code=2)["error"]["message"]


def test_fields_that_are_always_null_take_their_type_from_the_spec(tmp_path):
    spec = '[field]\na = {width = 2, pad = 7, fill = []}\nb = {hash = true, fill = ""}\nc = {fill = 0.5}'
    assert "warning" not in pack(tmp_path, [{"a": None, "b": None, "c": None}], spec)["stderr"]
    assert first_shard(tmp_path) == {"a": [[7, 7]], "b": [0], "c": [0.5]}


def test_modulo_comes_before_dtype_and_spares_the_fill(tmp_path):
    spec = '[field]\na = {modulo = 10, dtype = "int8", fill = -1}\nh = {hash = true, modulo = 256, dtype = "uint8"}'
    pack(tmp_path, [{"a": 1003, "h": "abc"}, {"a": -3, "h": ""}, {"h": "abc"}], spec)
    assert first_shard(tmp_path) == {"a": [3, 7, -1], "h": [0xBA, 0, 0xBA]}


def test_parquet_types_and_files_that_differ(tmp_path):
    (tmp_path / "in").mkdir()
    columns = {
        "day": pa.array([datetime.date(1970, 1, 3)]),
        "price": pa.array([decimal.Decimal("1.25")]),
        "label": pa.array(["é"]).dictionary_encode(),
        "digest": pa.array([b"\0\xff"], pa.binary(2)),
        "counts": pa.array([[(5, 6)]], pa.map_(pa.int8(), pa.int8())),
        "pair": pa.array([[1.0, 2.0]], pa.list_(pa.float16(), 2)),
    }
    pq.write_table(pa.table(columns | {"n": pa.array([1], pa.int8())}), tmp_path / "in" / "1.parquet")
    pq.write_table(pa.table(columns | {"n": [1000], "new": [True]}), tmp_path / "in" / "2.parquet")
    dataset = pack(tmp_path, tmp_path / "in", "[field]\ndigest.width = 2\npair.width = 2\nnew.fill = false")
    assert dataset["arrays"]["day"]["unit"] == "date32[day]"
    assert first_shard(tmp_path) == {
        "day": [2, 2],
        "price": [1.25, 1.25],
        "label": list("éé".encode()),
        "label.offsets": [0, 2, 4],
        "digest": [[0, 255]] * 2,
        "counts.offsets": [0, 1, 2],
        "counts.key": [5, 5],
        "counts.value": [6, 6],
        "pair": [[1.0, 2.0]] * 2,
        "n": [1, 1000],
        "new": [False, True],
    }


def test_compressed_lines_from_windows(tmp_path):
    (tmp_path / "in.jsonl.gz").write_bytes(gzip.compress('{"a": 1}\r\n\r\n{"a": 2}'.encode("utf-16")))
    pack(tmp_path, tmp_path / "in.jsonl.gz")
    assert first_shard(tmp_path) == {"a": [1, 2]}


@pytest.mark.parametrize("lines", ['{"a": 1}\r{"a": 2}\r', '\ufeff{"a": 1}\n\ufeff{"a": 2}\n'])
def test_old_line_ends_and_joined_files(tmp_path, lines):
    pack(tmp_path, lines)
    assert first_shard(tmp_path) == {"a": [1, 2]}


def test_other_output_is_lost_only_when_asked_and_others_files_never(tmp_path):
    records, out = [{"a": number} for number in range(3)], tmp_path / "out"
    pack(tmp_path, records, "shard_samples = 1")
    (out / "shard-0007.npz").write_text("the user's")
    before = contents(out)
    pack(tmp_path, records, "shard_samples = 1")
    assert "--overwrite" in pack(tmp_path, records[:2], "shard_samples = 1", code=6)["error"]["message"]
    pack(tmp_path, [{"a": 5}, {"a": None}], "shard_samples = 1", "--overwrite", code=2)
    assert "no record of writing" in pack(tmp_path, records * 3, "shard_samples = 1", "--overwrite", code=6)["stderr"]
    with sole_writer(out):
        pack(tmp_path, records, code=7)
    assert contents(out) == before
    pack(tmp_path, records, "", "--overwrite")
    assert sorted(contents(out)) == [".mixlake-arrays", "dataset.json", "shard-0000.npz", "shard-0007.npz"]


def test_a_folder_of_a_newer_release_is_refused(tmp_path):
    pack(tmp_path, [{"a": 1}])
    (tmp_path / "out" / ".mixlake-arrays").write_text('{"format_version": 2}')
    assert "upgrade mixlake" in pack(tmp_path, [{"a": 1}], "", "--overwrite", code=2)["stderr"]


def test_output_inside_the_input_folder_is_not_read_as_input(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"a": 1}')
    assert [run("pack", tmp_path, "--out", tmp_path / "out")["samples"] for _ in range(2)] == [1, 1]


def test_numpy_memory_does_not_grow_with_the_shards(tmp_path):
    def peak(shards):
        lists = pa.FixedSizeListArray.from_arrays(np.zeros(shards * 200_000, np.int16), 200)
        pq.write_table(pa.table({"a": lists}), tmp_path / "in.parquet", row_group_size=1000)
        tracemalloc.start()
        try:
            pack(tmp_path, tmp_path / "in.parquet", 'shard_samples = 1000\nfield.a.dtype = "int32"', out=str(shards))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(12) < 1.5 * peak(3)


def test_a_query_packs_the_tokens_of_a_lake(tmp_path, tokenizer_path):
    texts = [f"Document {number} says " + "something else " * number for number in range(12)]
    (tmp_path / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    (tmp_path / "recipe.toml").write_text(
        f'tokenizer = "{tokenizer_path}"\n[clean]\nmin_chars = 0\nmin_tokens = 0\n[mix]\nval_stride = 0\n'
        '[[source]]\nname = "texts"\npath = "texts.jsonl"\n'
    )
    mixlake("build", "recipe.toml", cwd=tmp_path)
    lake, query = ("--lake", tmp_path / "lake"), "SELECT tokens FROM kept ORDER BY source, ordinal"
    assert "warning" not in run("pack", "--sql", query, *lake, "--out", tmp_path / "from-lake")["stderr"]
    pack(tmp_path, tmp_path / "texts.jsonl", f'tokenizer = "{tokenizer_path}"\nfield.text.tokenize = true')
    shard, direct = open_npz(tmp_path / "from-lake" / "shard-0000.npz"), first_shard(tmp_path)
    assert (shard["tokens"].tolist(), shard["tokens.offsets"].tolist()) == (direct["text"], direct["text.offsets"])
    assert shard["tokens"].dtype == np.uint16

    unordered = ("pack", "--sql", "SELECT tokens FROM kept", *lake, "--out", tmp_path / "unordered")
    assert "no ORDER BY" in run(*unordered)["stderr"]
    assert run(*unordered)["samples"] == 12  # other bytes would be exit 6
    assert "tokns" in run("pack", "--sql", "SELECT tokns FROM kept", *lake, "--out", tmp_path / "x", code=2)["stderr"]
