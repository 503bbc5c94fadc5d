"""What the trainers' own loaders turned out to need."""

import json
import pickle
import shutil
from dataclasses import replace
from unittest import mock

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from decoding import FORMATS, decoded, files, joined, manifest_in, stored, table
from exporting import EOS, planned
from making import build, contents, documents, rows

from mixlake import Lake, verify
from mixlake.cli.exporting import show_export
from mixlake.cli.main import main
from mixlake.errors import StaleError, UsageError
from mixlake.export import options


def watched(lake):
    warnings = []
    return Lake(lake.path, progress=lambda event: event.kind == "warning" and warnings.append(event.text)), warnings


def test_nanochat_takes_the_last_name_for_all_of_validation(mixed, exported):
    *train, val = sorted(path for path in exported("nanochat").iterdir() if path.suffix == ".parquet")
    assert len(train) > 1 and rows(mixed, "SELECT max(shard) FROM plan WHERE split = 'val'") != [(0,)]
    assert joined(pq.read_table(path)["text"].to_pylist() for path in train) == planned(mixed, "train", "text")
    assert pq.read_table(val).to_pydict() == {"text": planned(mixed, "val", "text")}


def test_every_rank_of_nanochat_gets_an_even_share_of_every_file(tmp_path):
    texts = [{"text": f"document {number}"} for number in range(70_000)]
    lake = build(tmp_path, {"a": {"rows": texts}}, {"format": "nanochat"}, mix={"val_stride": 2_000})
    sizes = {}
    for path in (tmp_path / "out").glob("*.parquet"):
        metadata = pq.ParquetFile(path).metadata
        sizes[path.name] = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    train, val = sizes["train-0000.parquet"], sizes["val.parquet"]
    assert len(train) == 128 and max(train) - min(train) == 1
    assert 8 < len(val) < 64 and set(val) == {1}
    assert f"no val file has more than {len(val)} documents, and nanochat hangs" in lake.warnings[-1]


def test_nanochat_refuses_what_it_would_mistake_for_validation(mixed, tmp_path):
    lake = build(tmp_path, {"a": {"rows": documents(5)}}, mix={"val_stride": 0})
    with pytest.raises(UsageError, match=r"(?s)no validation document.*val_stride"):
        lake.export("nanochat", tmp_path / "none")
    assert not (tmp_path / "none").exists()
    (tmp_path / "shard_06542.parquet").touch()
    with pytest.raises(StaleError, match=r"shard_06542\.parquet"):
        mixed.export("nanochat", tmp_path, overwrite=True)


def test_verify_finds_a_nanochat_file_that_would_hang(copy_of):
    path = copy_of("nanochat") / "val.parquet"
    pq.write_table(pq.read_table(path), path)
    assert any("too few row groups" in fault["problem"] for fault in verify(path.parent).faults)


@pytest.fixture(scope="module")
def short_ends(tmp_path_factory):
    """A lake whose last train shard is under half of the target, and whose last validation shard is not."""
    folder = tmp_path_factory.mktemp("short")
    mix = {"tokens": 6_300, "shard_tokens": 2_000, "val_stride": 4, "val_shard_tokens": 10**6}
    return build(folder, {"a": {"rows": documents(200)}}, mix=mix)


def test_llmc_gets_no_short_last_shard(short_ends, tmp_path):
    sizes = rows(short_ends, "SELECT sum(n_tokens + 1) FROM plan WHERE split = 'train' GROUP BY shard ORDER BY shard")
    [(first,), (second,), (third,), (last,)] = sizes
    short_ends.export("llmc", tmp_path)
    assert last < 1_000 and list(map(len, stored(tmp_path, "llmc"))) == [first, second, third + last]
    assert decoded(tmp_path, "llmc", EOS) == planned(short_ends) and len(files(tmp_path, "llmc", "val")) == 1
    assert verify(tmp_path, lake=short_ends.path).ok


def test_a_released_llmc_export_verifies(short_ends, tmp_path):
    with mock.patch.dict(options.FORMATS, llmc=replace(options.FORMATS["llmc"], joins_short_shards=False)):
        assert short_ends.export("llmc", tmp_path / "old")["n_shards"] == 4
    assert verify(tmp_path / "old", lake=short_ends.path).ok


@pytest.mark.slow
def test_nanogpt_is_told_the_vocabulary(mixed, wide, tmp_path):
    for lake, size in ((mixed, 49_152), (wide, 250_002)):
        lake.export("flat", tmp_path / str(size), wide_ids=lake is wide)
        assert pickle.loads((tmp_path / str(size) / "meta.pkl").read_bytes()) == {"vocab_size": size}
    shutil.copy(tmp_path / "49152/meta.pkl", tmp_path / "250002")
    assert [fault["file"] for fault in verify(tmp_path / "250002").faults] == ["meta.pkl"] * 2


def test_a_released_flat_export_verifies_and_gains_its_meta(mixed, exported, copy_of):
    out = copy_of("flat")
    (out / "meta.pkl").unlink()
    for name in ("manifest.json", ".mixlake-export"):
        record = json.loads((out / name).read_text())
        record["files"].pop("meta.pkl") if "files" in record else record.pop("extra_files")
        (out / name).write_text(json.dumps(record))
    assert verify(out, lake=mixed.path).ok
    mixed.export("flat", out)
    assert contents(out) == contents(exported("flat"))


def test_olmo_core_finds_the_same_documents_by_eos_and_by_the_index(exported):
    path = exported("olmo") / "train/shard-0000.npy"
    assert path.stat().st_size == 2 * manifest_in(exported("olmo"))["shards"][0]["tokens"]
    assert all(document.index(EOS) == len(document) - 1 for document in stored(exported("olmo"), "olmo"))


@pytest.mark.parametrize("format", ["hf", "parquet", "jsonl"])
def test_load_dataset_takes_the_folder_and_counts_no_part_twice(mixed, tmp_path, format):
    mixed.export(format, tmp_path / "out", val_by="source")
    loaded = datasets.load_dataset(str(tmp_path / "out"), cache_dir=tmp_path / "cache")
    notes = datasets.load_dataset(str(tmp_path / "out"), "val-notes", split="validation", cache_dir=tmp_path / "cache")
    column = "input_ids" if format == "hf" else "text"
    for found, split in ((loaded["train"], "train"), (loaded["validation"], "val"), (notes, "val/notes")):
        assert [(value,) for value in found[column]] == table(tmp_path / "out", format, split, [column])
    if format == "hf":  # a collator takes every column for a tensor, and PyTorch has few operations on uint16
        assert notes.data.schema.types == [pa.list_(each) for each in (pa.int32(), pa.int8(), pa.int32())]


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_ends_with_its_trainers_setting(mixed, tmp_path, capsys, format):
    out = tmp_path / "my shards"
    assert main(["export", "--lake", str(mixed.path), "--format", format, "--out", str(out)]) == 0
    due = {
        "megatron": f"--train-data-path '{out}/train' --valid-data-path '{out}/val'",
        "ds": f'dataset_folder: "{out}/train"',
        "llmc": f"-i '{out}/mix_train_*.bin' -j '{out}/mix_val_*.bin'\n  It aborts unless",
        "flat": f"--dataset='{out}'",
        "olmo": f'glob("{out}/train/*.npy", sequence_length=2048, dtype="uint16"',
        "nanochat": f"ln -s '{out}' ",
    }
    assert due.get(format, f'("{out}"') in capsys.readouterr().out.partition("\n")[2]


def test_modded_nanogpts_user_is_told_what_would_crash_it(exported, capsys):
    def told(train, val, documents=1, eos=50_256):
        manifest = manifest_in(exported("llmc"))
        manifest["layout"]["separators"]["before"] = [eos]
        for key, sizes in (("shards", train), ("val_shards", val)):
            manifest[key] = [{"tokens": size, "docs": documents, "bytes": 2 * size} for size in sizes]
        show_export(manifest, "out")
        return capsys.readouterr().out

    assert told([8_000_000] * 2, [10_500_000]).splitlines()[-1].startswith("modded-nanogpt: train_files")
    assert "--tokenizer openai-community/gpt2" in told([8_000_000] * 2, [10_500_000], eos=0)
    assert "two train shards" in told([8_000_000], [10_500_000])
    assert "val_shard_tokens" in told([8_000_000] * 2, [2_000_000] * 6)
    assert "min_tokens = 400" in told([8_000_000] * 2, [10_500_000], documents=40_000)


def test_the_user_is_told_of_ids_and_names_that_a_trainer_refuses(mixed, exported, capsys):
    show_export(manifest_in(exported("ds")), "out")
    assert "tokenizer.json, to AutoTokenizer" in capsys.readouterr().out
    manifest = manifest_in(exported("llmc"))
    manifest["layout"]["dtype"] = "uint32"
    show_export(manifest, "out")
    assert "refuse these uint32 ids" in capsys.readouterr().out
