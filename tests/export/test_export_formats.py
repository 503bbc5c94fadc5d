import hashlib
import json
import shutil

import pyarrow.parquet as pq
import pytest
from decoding import FORMATS, SEPARATED, TOKEN_FORMATS, bin_shard, decoded, joined, manifest_in, stored, table
from exporting import EOS, MIX, planned
from making import build, contents, documents, write_recipe
from running import hub_tokenizer

from mixlake import Lake, ShardReader, verify
from mixlake.errors import UsageError
from mixlake.export import options


@pytest.fixture(scope="module")
def due(mixed):
    return {split: planned(mixed, split) for split in ("train", "val")}


def faults(folder, lake=None):
    return verify(folder, lake=lake).faults


@pytest.mark.parametrize("format", TOKEN_FORMATS)
@pytest.mark.slow
def test_every_format_decodes_to_the_planned_documents(exported, due, format):
    for split in ("train", "val"):
        assert len(due[split]) > 20
        assert decoded(exported(format), format, EOS, split) == due[split]


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_text_formats_hold_the_planned_text(mixed, exported, format):
    for split in ("train", "val"):
        found = table(exported(format), format, split, ["text", "source", "ordinal"])
        assert found == planned(mixed, split, "text, source, ordinal")


def test_the_plan_gives_each_documents_shard_and_offset(mixed, exported):
    shards = [joined(bin_shard(path)) for path in sorted((exported("bin") / "mix").iterdir())]
    for shard, offset, tokens in planned(mixed, "train", "shard, token_offset, tokens"):
        assert shards[shard][offset : offset + len(tokens)] == tokens


@pytest.mark.parametrize("format", FORMATS)
def test_the_manifest_lists_every_file_and_no_absolute_path(mixed, exported, due, format):
    files, manifest = contents(exported(format)), manifest_in(exported(format))
    assert str(mixed.path.parent).encode() not in files.pop("manifest32.json" if format == "bin32" else "manifest.json")
    entries = manifest["shards"] + manifest["val_shards"] + manifest.get("extra_files", [])
    listed = [each for entry in entries for each in (entry, *entry.get("companions", ()))]
    assert {each["file"]: (each["bytes"], each["sha256"]) for each in listed} == {
        name: (len(data), hashlib.sha256(data).hexdigest()) for name, data in files.items()
    }
    separators = format in SEPARATED
    assert manifest["total_tokens"] == len(joined(due["train"])) + separators * len(due["train"])
    assert sum(entry["docs"] for entry in manifest["val_shards"]) == len(due["val"])


def test_a_reader_of_bin_finds_nothing_in_bin32(exported):
    assert not list(exported("bin32").rglob("*.bin"))
    assert not any((exported("bin32") / name).exists() for name in ("manifest.json", "mix", "val"))


@pytest.mark.parametrize(
    ("format", "flags", "before", "after"),
    [
        ("megatron", {"eos": "<|im_end|>"}, [], [2]),
        ("megatron", {"no_eos": True, "bos": "<|im_start|>"}, [1], []),
        ("ds", {"bos": "<|im_start|>"}, [1], [EOS]),
        ("flat", {"bos": "<|endoftext|>"}, [EOS], [EOS]),
        ("flat", {"no_eos": True}, [], []),
        ("flat", {"eos": "."}, [], [30]),
        ("llmc", {"eos": "<|im_end|>", "bos": "<|im_start|>"}, [2, 1], []),
        ("llmc", {"eos": "Ġthe"}, [260], []),
    ],
)
@pytest.mark.slow
def test_separator_flags(mixed, due, tmp_path, format, flags, before, after):
    manifest = mixed.export(format, tmp_path, **flags)
    assert joined(stored(tmp_path, format)) == joined(due["train"], before, after)
    assert manifest["layout"]["separators"] == {"before": before, "after": after}
    assert faults(tmp_path) == faults(tmp_path, mixed.path) == []


def test_eos_on_bin_names_the_readers_eos_and_stores_none(mixed, due, tmp_path):
    mixed.export("bin", tmp_path, eos="<|im_end|>")
    assert stored(tmp_path, "bin") == due["train"] and ShardReader(tmp_path).eos_id == 2


@pytest.mark.parametrize(
    ("format", "flags", "words"),
    [
        ("flat", {"eos": "<nothing>"}, 'no token "<nothing>"'),
        ("flat", {"eos": "<|im_end|>", "no_eos": True}, "contradict"),
        ("bin", {"bos": "<|im_start|>"}, "has no separators"),
        ("megatorn", {}, 'did you mean "megatron"'),
    ],
)
def test_bad_flags_are_refused_before_any_work(mixed, tmp_path, format, flags, words):
    with pytest.raises(UsageError, match=words):
        mixed.export(format, tmp_path / "out", **flags)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("format", TOKEN_FORMATS[1:])
@pytest.mark.slow
def test_ids_above_65535_survive(wide, tmp_path, format):
    due = planned(wide)
    assert max(joined(due)) > 65_535
    wide.export(format, tmp_path, wide_ids=True)
    assert decoded(tmp_path, format, eos=2) == due
    assert faults(tmp_path, wide.path) == []


def test_the_reader_keeps_ids_above_65535(wide):
    reader, due = ShardReader(wide.path.parent / "out"), planned(wide)
    assert [document.tolist() for document in reader] == due
    for eos in ((), (2,)):
        rows = [batch[0, :-1].tolist() for batch, _ in reader.batches(1, 50, eos=eos[0] if eos else None)]
        assert len(rows) > 40 and joined(rows) == joined(due, after=eos)[: 50 * len(rows)]


def test_bin_refuses_a_wide_vocabulary_before_any_work(wide, tmp_path):
    with pytest.raises(UsageError, match="bin32"):
        wide.export("bin", tmp_path / "out")
    with pytest.raises(UsageError, match="bin32"):
        Lake(tmp_path / "lake").build(wide.path.parent / "recipe.toml", out=tmp_path / "out")
    assert not (tmp_path / "out").exists() and not list(tmp_path.rglob("*.parquet"))


@pytest.mark.parametrize(
    ("format", "vocab_size", "dtype"),
    [
        ("megatron", 65_499, "uint16"),
        ("megatron", 65_500, "int32"),
        ("flat", 65_536, "uint16"),
        ("flat", 65_537, "uint32"),
    ],
)
def test_where_the_dtype_widens(format, vocab_size, dtype):
    assert options.FORMATS[format].dtype(vocab_size) == dtype


def test_a_tokenizer_without_eos(tmp_path):
    tokenizer = str(hub_tokenizer("google-bert/bert-base-uncased"))
    lake = build(tmp_path, {"a": {"rows": documents(20)}}, tokenizer=tokenizer, mix=MIX)
    assert ShardReader(tmp_path / "out").eos_id is None
    for format in ("megatron", "ds", "llmc", "flat"):
        with pytest.raises(UsageError, match=r"(?s)names none.*--eos TOKEN.*--no-eos"):
            lake.export(format, tmp_path / format)
        assert not (tmp_path / format).exists()
    lake.export("flat", tmp_path / "flat", eos="[SEP]")
    assert decoded(tmp_path / "flat", "flat", eos=102) == planned(lake)


def test_eos_is_not_guessed_from_a_lone_tokenizer_file(tmp_path, tokenizer_path):
    lone = shutil.copy(tokenizer_path, tmp_path)
    recipe = write_recipe(tmp_path, {"a": {"rows": documents(5)}}, tokenizer=lone)
    with pytest.raises(UsageError, match="names none"):
        Lake(tmp_path / "lake").build(recipe, format="ds", out=tmp_path / "out")
    assert not list(tmp_path.rglob("*.parquet"))


def test_no_validation_split_and_documents_without_tokens(tmp_path):
    rows = [*documents(5), {"text": ""}]
    clean = {"min_chars": 0, "min_tokens": 0}
    lake = build(tmp_path, {"a": {"rows": rows}}, clean=clean, mix={"val_stride": 0, "shard_tokens": 1})
    due = planned(lake)
    assert [] in due and len(ShardReader(tmp_path / "out", "val")) == 0
    for format in ("bin", "megatron", "llmc", "parquet"):
        assert lake.export(format, tmp_path / format)["val_shards"] == []
        assert decoded(tmp_path / format, format, EOS) == due
        assert faults(tmp_path / format) == []


def test_parquet_row_groups_have_1024_rows(tmp_path):
    rows = [{"text": f"document {number}"} for number in range(2_500)]
    build(tmp_path, {"a": {"rows": rows}}, {"format": "parquet"}, mix={"val_stride": 0})
    metadata = pq.ParquetFile(tmp_path / "out/train/shard-0000.parquet").metadata
    assert [metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)] == [1024, 1024, 452]
    assert json.loads((tmp_path / "out/manifest.json").read_text())["shards"][0]["docs"] == 2_500
