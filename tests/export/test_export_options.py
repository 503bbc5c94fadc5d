"""--tokenizer, --columns and --val-by."""

import json
import shutil

import numpy as np
import pytest
from decoding import FORMATS, TOKEN_FORMATS, decoded, manifest_in, table
from exporting import EOS, MIX, cramped, planned
from making import build, contents, documents
from running import hub_tokenizer
from test_verify_export import edited

from mixlake import ShardReader, verify
from mixlake.errors import SourceError, StaleError, UsageError
from mixlake.text.tokenizer import Tokenizer

GPT2_EOS = 50_256


@pytest.fixture(scope="module")
def gpt2():
    return hub_tokenizer("openai-community/gpt2")


def ids_of(path, texts):
    ids, lengths = Tokenizer(path.read_bytes()).encode(texts, np.uint32)
    return [each.tolist() for each in np.split(ids, np.cumsum(lengths)[:-1])]


def problems(folder, lake=None):
    return "; ".join(f"{fault['file']} {fault['problem']}" for fault in verify(folder, lake=lake and lake.path).faults)


@pytest.mark.parametrize("format", ["bin", "llmc", "parquet"])
@pytest.mark.slow
def test_another_tokenizer_gives_the_same_documents_in_the_same_order(mixed, exported, gpt2, tmp_path, format):
    manifest = mixed.export(format, tmp_path, tokenizer=gpt2)
    for split in ("train", "val"):
        assert decoded(tmp_path, format, GPT2_EOS, split) == ids_of(gpt2, planned(mixed, split, "text"))
    assert [each["docs"] for each in manifest["shards"]] == [e["docs"] for e in manifest_in(exported(format))["shards"]]
    assert (manifest["tokenizer"]["vocab_size"], manifest["tokenizer"]["eos_id"]) == (50_257, GPT2_EOS)
    assert problems(tmp_path) == problems(tmp_path, mixed) == ""


@pytest.mark.slow
def test_another_tokenizer_does_not_cut_again_and_resumes(gpt2, tmp_path):
    lake = build(
        tmp_path, {"a": {"rows": documents(80)}}, clean={"min_chars": 1, "max_tokens": 60, "long": "cut"}, mix=MIX
    )
    with pytest.raises(StaleError, match="another --tokenizer"):
        lake.export("bin", tmp_path / "out", tokenizer=gpt2)
    lake.export("bin", tmp_path / "out", tokenizer=gpt2, overwrite=True)
    found, whole = decoded(tmp_path / "out", "bin", None), contents(tmp_path / "out")
    assert found == ids_of(gpt2, planned(lake, "train", "text")) and max(map(len, found)) > 60
    (tmp_path / "out/mix/shard-0000.bin").unlink()
    with cramped(lake.path) as little:
        little.export("bin", tmp_path / "out", tokenizer=gpt2)
    assert contents(tmp_path / "out") == whole
    (tmp_path / "out/tokenizer.json").write_text("{}")
    assert "no document was compared" in problems(tmp_path / "out", lake)
    lake.export("bin", tmp_path / "out", overwrite=True)
    assert not (tmp_path / "out/tokenizer.json").exists()


def test_another_tokenizer_with_more_columns_and_parts(mixed, gpt2, tmp_path):
    mixed.export("hf", tmp_path, tokenizer=gpt2, columns="n_tokens,text", val_by="source")
    texts, counts = zip(*table(tmp_path, "hf", "train", ["text", "n_tokens"]), strict=True)
    assert decoded(tmp_path, "hf", GPT2_EOS) == ids_of(gpt2, list(texts))
    assert list(counts) == planned(mixed, "train", "kept.n_tokens") and problems(tmp_path, mixed) == ""


def test_a_hub_tokenizer_that_lacks_one_of_the_configs(mixed, gpt2, tmp_path):
    tokenizer = mixed.export("llmc", tmp_path, tokenizer="openai-community/gpt2")["tokenizer"]
    assert (tokenizer["id"], tokenizer["eos_id"]) == ("openai-community/gpt2", GPT2_EOS)


def test_a_tokenizer_that_cannot_serve_is_refused_before_any_work(mixed, tmp_path):
    with pytest.raises(SourceError, match="set --tokenizer to"):
        mixed.export("bin", tmp_path / "out", tokenizer="absent/tokenizer.json")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("format", ["parquet", "jsonl", "hf"])
@pytest.mark.slow
def test_more_columns(mixed, tmp_path, format):
    mixed.export(format, tmp_path / "out", columns="hash, KEY,source,text,n_chars,hash")
    names = ["hash", "key", "source", "text", "n_chars"]
    assert table(tmp_path / "out", format, "train", names) == planned(mixed, "train", ", ".join(names))
    assert problems(tmp_path / "out", mixed) == ""
    with cramped(mixed.path, 100_000, workers=3) as lake:
        lake.export(format, tmp_path / "cramped", columns=names)
    assert contents(tmp_path / "cramped") == contents(tmp_path / "out")
    with pytest.raises(StaleError, match="other --columns"):
        mixed.export(format, tmp_path / "out")


def test_only_the_lake_shows_a_changed_column(mixed, tmp_path):
    mixed.export("jsonl", tmp_path, columns="n_chars")
    with edited(tmp_path):
        path = tmp_path / "train/shard-0000.jsonl"
        path.write_bytes(path.read_bytes().replace(b'"n_chars":', b'"n_chars":7', 1))
    assert problems(tmp_path) == "" and "differs from the lake's plan in 1 document" in problems(tmp_path, mixed)


@pytest.mark.parametrize(
    ("format", "flags", "words"),
    [
        ("bin", {"columns": "key"}, "--columns is for hf, parquet, jsonl"),
        ("hf", {"columns": "kee"}, 'did you mean "key"'),
        ("jsonl", {"columns": "tokens"}, "--format parquet"),
        ("bin", {"val_by": "sorce"}, "the columns are source, ordinal"),
        ("bin", {"val_by": "text::INT"}, "cannot be worked out"),
        ("bin", {"val_by": "random() < 0.5"}, "random"),
        ("bin", {"val_by": "(SELECT 1)"}, "subquery"),
        ("bin", {"val_by": "key"}, "gives 0 values"),
        ("bin", {"val_by": "repeat(source, 100)"}, "too long for a folder"),
    ],
)
def test_bad_options_are_refused_before_any_work(mixed, tmp_path, format, flags, words):
    with pytest.raises(UsageError, match=words):
        mixed.export(format, tmp_path / "out", **flags)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.slow
def test_validation_in_parts(mixed, exported, tmp_path, format):
    manifest = mixed.export(format, tmp_path, val_by="source")
    assert [part["value"] for part in manifest["val_parts"]] == ["books", "notes", "web"]
    for name in ("books", "notes", "web"):
        due = [row[1:] for row in planned(mixed, "val", "source, tokens, text") if row[0] == name]
        if format in TOKEN_FORMATS:
            assert decoded(tmp_path, format, EOS, f"val/{name}") == [tokens for tokens, _ in due]
        else:
            assert table(tmp_path, format, f"val/{name}", ["text"]) == [(text,) for _, text in due]
    plain = manifest_in(exported(format))
    assert all(manifest[key] == plain[key] for key in ("shards", "val_shards", "val_tokens"))
    assert problems(tmp_path) == problems(tmp_path, mixed) == ""


def test_any_value_names_a_part_that_the_reader_finds(tmp_path):
    values = ["../up", "..", "a b/c", "日本語", "DE", "de", "shard-0000.bin", "%44%45", "*", "", None]
    rows = [row | {"url": values[number % len(values)]} for number, row in enumerate(documents(110))]
    options = {"val_by": "key -- the URL"}
    lake = build(tmp_path, {"a": {"rows": rows, "key": "url"}}, options, mix={"val_stride": 2}, dedup={"keys": "off"})
    due = planned(lake, "val", "key, tokens")
    assert "null or empty for" in lake.warnings[-1]
    assert len({path.name.lower() for path in (tmp_path / "out/val").glob("[!.]*/")}) == len(values) - 2
    for value in values[:-2]:
        found = [ids.tolist() for ids in ShardReader(tmp_path / "out", f"val/{value}")]
        assert found == [tokens for key, tokens in due if key == value] != []
    assert problems(tmp_path / "out", lake) == ""
    with pytest.raises(UsageError, match="did you mean"):
        ShardReader(tmp_path / "out", "val/dee")
    (tmp_path / "out/.mixlake-export").unlink()
    lake.export("bin", tmp_path / "out", overwrite=True)
    assert not list((tmp_path / "out/val").glob("*/"))


def test_verify_finds_parts_that_are_swapped_or_not_validation(mixed, tmp_path):
    mixed.export("bin", tmp_path, val_by="source")
    manifest = manifest_in(tmp_path)
    books, notes, _ = manifest["val_parts"]

    def forge(part, entry, data):
        (tmp_path / part["file"]).write_bytes(data)
        part |= {key: entry[key] for key in ("docs", "tokens", "sha256", "bytes")}
        (tmp_path / "manifest.json").write_text(json.dumps(manifest))

    first, second = ((dict(part), (tmp_path / part["file"]).read_bytes()) for part in (books, notes))
    forge(books, *second)
    assert "another part has too" in problems(tmp_path)
    forge(notes, *first)
    assert problems(tmp_path) == "" and "val/books/shard-0000.bin differs" in problems(tmp_path, mixed)
    forge(notes, manifest["shards"][0], (tmp_path / "mix/shard-0000.bin").read_bytes())
    assert "that the validation split lacks" in problems(tmp_path)
    shutil.copytree(tmp_path / "val/web", tmp_path / "val/old")
    assert "val/old/shard-0000.bin is a stray" in problems(tmp_path)


@pytest.mark.parametrize("format", ["bin", "flat"])
def test_an_expression_that_quotes_text_stays_out_of_the_folder(mixed, tmp_path, format):
    mixed.export(format, tmp_path, val_by="text LIKE '%copper meadow%' OR source = 'a secret'")
    assert not any(b"a secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert problems(tmp_path, mixed) == ""
