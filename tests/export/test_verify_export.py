import hashlib
import json
import os
import random
import shutil
import struct
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from decoding import FORMATS, bin_bytes, bin_shard, manifest_in
from exporting import planned
from making import build, contents, documents
from running import mixlake

from mixlake import Lake
from mixlake.cli.main import main
from mixlake.export.formats import base

VOCAB = 49_152
SHARD = "mix/shard-0001.bin"


@pytest.fixture
def verify(capsys):
    """Runs the command, and gives each faulty file's problems as one string."""

    def run(*arguments):
        capsys.readouterr()
        code = main(["verify", *map(str, arguments), "--json"])
        printed, run.warnings = capsys.readouterr()
        run.result = result = json.loads(printed)
        assert (code, result["ok"]) == ((1, False) if result["faults"] else (0, True))
        assert (result["error"] or {"code": 0})["code"] == code
        faults = result["faults"]
        return {one["file"]: "; ".join(f["problem"] for f in faults if f["file"] == one["file"]) for one in faults}

    return run


@contextmanager
def edited(out):
    """Change the manifest. Sizes and checksums are then made to fit, so that they give no forgery away."""
    manifest = manifest_in(out)
    yield manifest
    for entry in manifest["shards"] + manifest["val_shards"]:
        for each in (entry, *entry.get("companions", ())):
            data = (out / each["file"]).read_bytes()
            each |= {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    next(out.glob("manifest*.json")).write_text(json.dumps(manifest))


def overwrite(path, at, data):
    with open(path, "r+b") as file:
        file.seek(at, os.SEEK_END if at < 0 else os.SEEK_SET)
        file.write(data)


def flip(path, at):
    overwrite(path, at, bytes([path.read_bytes()[at] ^ 1]))


def first_shard(out):
    return manifest_in(out)["shards"][0]["file"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.slow
def test_a_sound_export_passes_with_its_figures(mixed, exported, verify, monkeypatch, format):
    monkeypatch.setattr(base, "READ_TOKENS", 997)  # documents and indexes then straddle the pieces read
    monkeypatch.setattr(base, "_READ_NUMBERS", 7)
    out, manifest = exported(format), manifest_in(exported(format))
    entries = manifest["shards"] + manifest["val_shards"]
    for options in ((), ("--lake", mixed.path)):
        assert verify(out, *options) == {}
        assert verify.result == {
            "ok": True,
            "error": None,
            "faults": [],
            "dataset": out.name,
            "samples": sum(entry["docs"] for entry in entries),
            "shards": len(entries),
            "tokens": manifest["total_tokens"] + manifest["val_tokens"],
            "vocab_size": VOCAB,
            "bytes": sum(len(data) for name, data in contents(out).items() if "manifest" not in name),
            "shards_sha256": hashlib.sha256(b"".join((out / e["file"]).read_bytes() for e in entries))
            .hexdigest()
            .upper(),
        }


@pytest.mark.parametrize("format", [format for format in FORMATS if format != "bin32"])
@pytest.mark.slow
def test_a_flipped_cut_missing_or_stray_file_is_named(copy_of, verify, format):
    out, rng = copy_of(format), random.Random(0)
    entry = manifest_in(out)["shards"][0]
    for name in (each["file"] for each in (entry, *entry.get("companions", ()))):
        path, data = out / name, (out / name).read_bytes()
        flip(path, rng.randrange(len(data)))
        assert "sha256" in verify(out)[name]
        for size in (len(data) - 3, rng.choice([0, 10])):
            path.write_bytes(data[:size])
            assert f"has {size:,} bytes" in verify(out)[name]
        stray = path.rename(path.with_name(f"old-{path.name}"))
        found = verify(out)
        assert found.pop(name) == "is missing" and "stray" in found.pop(str(stray.relative_to(out))) and not found
        stray.unlink()
        path.write_bytes(data)


@pytest.mark.parametrize(
    ("format", "name", "at", "data", "words"),
    [
        ("bin", SHARD, 24, struct.pack("<I", 1), "falling offsets"),
        ("bin", SHARD, 16, struct.pack("<I", 1), "first offset"),
        ("bin", SHARD, 4, struct.pack("<I", 2**32 - 1), "header"),
        ("bin", SHARD, 12, struct.pack("<I", 1), "header"),
        ("bin", SHARD, -2, struct.pack("<H", VOCAB), f"1 id beyond the vocabulary of 49,152; the first is {VOCAB}"),
        ("bin32", "val32/shard-0000.bin32", -4, struct.pack("<I", 2**31), "beyond the vocabulary"),
        ("ds", "train/shard-0000.ds.index", 8, struct.pack("<Q", 1), "falling offsets"),
        ("ds", "train/shard-0000.ds.metadata", 0, b"?", "another tokenizer"),
        ("ds", "train/shard-0000.ds", -2, struct.pack("<H", 7), "1 document without the manifest's separators"),
        ("megatron", "train.idx", 17, b"\4", "header"),
        ("megatron", "train.idx", 34, struct.pack("<i", -5), "falling offsets"),
        ("megatron", "train.idx", -8, struct.pack("<q", 0), "from 0 to N"),
        ("megatron", "val.bin", 0, b"\xff\xff", "beyond the vocabulary"),
        ("llmc", "mix_train_000000.bin", 8, struct.pack("<i", 5), "header"),
        ("llmc", "mix_train_000000.bin", 1024, struct.pack("<H", 7), "separators"),
        ("flat", "train.bin", 0, b"\xff\xff", "beyond the vocabulary"),
        ("flat", "train.bin", -2, struct.pack("<H", 7), "separator is missing"),
        ("parquet", "val/shard-0000.parquet", -4, b"????", "Parquet"),
        ("jsonl", "val/shard-0000.jsonl", 0, b"\xff", "has a line that is not"),
    ],
)
def test_a_bad_layout_is_found_without_the_checksum(copy_of, verify, format, name, at, data, words):
    out = copy_of(format)
    with edited(out):
        overwrite(out / name, at, data)
    assert words in verify(out)[name]


@pytest.mark.parametrize("format", ["bin", "flat"])
@pytest.mark.parametrize("key", ["docs", "tokens"])
@pytest.mark.parametrize("change", [-1, 1])
def test_a_wrong_count_for_a_shard(mixed, copy_of, verify, format, key, change):
    out = copy_of(format)
    with edited(out) as manifest:
        manifest["shards"][0][key] += change
    if (format, key, change) == ("flat", "docs", -1):  # a document that holds the separator would look the same
        assert verify(out) == {} and "--lake checks both" in verify.warnings
    else:
        assert f"for {first_shard(out)}, which holds" in verify(out)["manifest.json"]
    assert f"for {first_shard(out)}, which holds" in verify(out, "--lake", mixed.path)["manifest.json"]


def test_wrong_totals_and_an_empty_mix(copy_of, verify):
    out = copy_of("bin")
    keys = ("n_shards", "total_tokens", "val_tokens", "staged_tokens", "distinct_sources_per_shard_min")
    with edited(out) as manifest:
        manifest |= {key: manifest[key] + 1 for key in keys}
    found = verify(out)
    assert all(key in found["manifest.json"] for key in keys) and len(verify.result["faults"]) == len(keys)
    shutil.rmtree(out / "mix")
    with edited(out) as manifest:
        manifest |= {key: manifest[key] - 1 for key in keys}
        manifest |= {"shards": [], "n_shards": 0, "total_tokens": 0, "distinct_sources_per_shard_min": 0}
    assert verify(out) == {"manifest.json": "lists no token to train on: the mix is empty"}


def test_a_document_in_both_splits(copy_of, verify):
    out = copy_of("bin")
    leaked = bin_shard(out / "val/shard-0001.bin")[4]
    with edited(out) as manifest:
        (out / SHARD).write_bytes(bin_bytes([leaked, *bin_shard(out / SHARD)], VOCAB))
        manifest["shards"][1]["docs"] += 1
        manifest["shards"][1]["tokens"] += len(leaked)
        manifest["total_tokens"] += len(leaked)
    assert verify(out) == {
        SHARD: "shares 1 document with val/shard-0001.bin, so train and val overlap; "
        "the first is at position 0 here and 4 there"
    }


@pytest.mark.parametrize("format", FORMATS)
def test_a_train_shard_that_is_also_validation(copy_of, verify, format):
    out = copy_of(format)
    with edited(out) as manifest:
        train, val = manifest["shards"][0], manifest["val_shards"][0]
        for own, other in zip((train, *train.get("companions", ())), (val, *val.get("companions", ())), strict=True):
            shutil.copy(out / own["file"], out / other["file"])
        manifest["val_tokens"] += train["tokens"] - val["tokens"]
        val |= {"docs": train["docs"], "tokens": train["tokens"]}
    found = verify(out)
    assert f"shares {train['docs']} documents with {val['file']}" in found[train["file"]]
    assert all("overlap" in problem for problem in found.values())


def test_every_fault_is_printed(copy_of):
    out = copy_of("bin")
    with edited(out) as manifest:
        overwrite(out / SHARD, 24, bytes(4))
        overwrite(out / SHARD, -2, b"\xff\xff")
        manifest["n_shards"] = 99
    flip(out / "mix/shard-0000.bin", -2)
    os.truncate(out / "mix/shard-0002.bin", 3000)
    (out / "val/shard-0000.bin").rename(out / "mix/shard-0100.bin")
    lines = mixlake("verify", out, code=1).stdout.splitlines()
    for name, words in [
        ("manifest.json", "n_shards"),
        ("mix/shard-0000.bin", "sha256"),
        (SHARD, "falling"),
        (SHARD, "vocabulary"),
        ("mix/shard-0002.bin", "cut"),
        ("mix/shard-0100.bin", "stray"),
        ("val/shard-0000.bin", "missing"),
    ]:
        assert any(line.startswith(f"{name}: ") and words in line for line in lines), (name, lines)
    assert lines[-1] == f"failed: {len(lines) - 1} faults in {out}"


def test_only_the_lake_shows_documents_out_of_order(mixed, copy_of, verify):
    out = copy_of("bin")
    first, second, third, *rest = bin_shard(out / SHARD)
    with edited(out):
        (out / SHARD).write_bytes(bin_bytes([first, third, second, *rest], VOCAB))
    assert verify(out) == {}
    source, ordinal = next(
        row[2:] for row in planned(mixed, "train", "shard, position, source, ordinal") if row[:2] == (1, 1)
    )
    assert verify(out, "--lake", mixed.path) == {
        SHARD: f"differs from the lake's plan in 2 documents; the first is at position 1, "
        f"where the plan has {source}:{ordinal}"
    }


@pytest.mark.parametrize("format", ["megatron", "ds", "llmc", "flat", "parquet", "jsonl"])
def test_only_the_lake_shows_a_changed_document(mixed, copy_of, verify, format):
    out = copy_of(format)
    path = out / first_shard(out)
    with edited(out):
        if format == "parquet":
            rows = pq.ParquetFile(path).read()
            pq.write_table(rows.set_column(0, "text", pa.array(["other", *rows["text"].to_pylist()[1:]])), path)
        elif format == "jsonl":
            path.write_bytes(path.read_bytes().replace(b'"ordinal":', b'"ordinal":7', 1))
        else:
            flip(path, -4)
    assert verify(out) == {}
    assert "differs from the lake's plan in 1 document;" in verify(out, "--lake", mixed.path)[first_shard(out)]


def test_only_the_lake_shows_a_dropped_last_shard(mixed, copy_of, verify):
    out = copy_of("bin")
    with edited(out) as manifest:
        last = manifest["val_shards"].pop()
        manifest["val_tokens"] -= last["tokens"]
    (out / last["file"]).unlink()
    assert verify(out) == {}
    assert "of val, which the lake's plan has" in verify(out, "--lake", mixed.path)["manifest.json"]


def test_an_export_of_another_plan(wide, exported, verify):
    assert "not made from the plan" in verify(exported("bin"), "--lake", wide.path)["manifest.json"]


@pytest.mark.parametrize("content", [None, b"", b"[]", b'{"format": "bin"}', b"\xff{", b"[" * 100_000], ids=range(6))
def test_a_missing_or_damaged_manifest(copy_of, verify, content):
    out = copy_of("bin")
    (out / ".mixlake-export").unlink()
    (out / "manifest.json").unlink() if content is None else (out / "manifest.json").write_bytes(content)
    assert list(verify(out)) == ["manifest.json"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda manifest: manifest["shards"][0].update(docs=-1), "a shard's counts must be from 0"),
        (lambda manifest: manifest["shards"][0].update(docs="7"), "$.shards[0].docs"),
        (lambda manifest: manifest["tokenizer"].update(vocab_size=0), "vocab_size must be from 1"),
        (lambda manifest: manifest["layout"]["separators"].update(after=[2**32]), "separators must be from 0"),
        (lambda manifest: manifest["layout"].update(columns=['a"b']), "an impossible name"),
        (lambda manifest: manifest.pop("layout"), "layout"),
    ],
)
def test_a_manifest_with_an_impossible_value(copy_of, verify, change, said):
    with edited(out := copy_of("bin")) as manifest:
        change(manifest)
    assert said in verify(out)["manifest.json"]


def test_a_manifest_with_bad_entries(copy_of, verify):
    out = copy_of("bin")
    manifest = manifest_in(out)
    manifest["shards"][0]["file"] = "../elsewhere.bin"
    del manifest["shards"][1]["sha256"]
    manifest["shards"][3] = manifest["shards"][2]
    manifest["val_shards"].reverse()
    (out / "manifest.json").write_text(json.dumps(manifest))
    found = verify(out)
    assert all(words in found["manifest.json"] for words in ("leaves the folder", "lacks the sha256", "is due"))
    assert "twice" in found["mix/shard-0002.bin"]


def test_what_is_no_export_is_bad_usage(exported, tmp_path, capsys):
    def refusal(*arguments):
        assert main(["verify", *map(str, arguments)]) == 2
        return capsys.readouterr().err

    assert "not an export, a lake or an npz dataset" in refusal(tmp_path)
    assert "not a folder" in refusal(tmp_path / "absent")
    assert "no dataset.json" in refusal(exported("bin"), "--width", 768)
    assert "no lake" in refusal(exported("bin"), "--lake", tmp_path)
    (tmp_path / "val.npz").touch()
    (tmp_path / "manifest.json").write_text('{"format": "mixlake-tar-index", "format_version": 1}')
    assert "an index of TARs, not an export" in refusal(tmp_path)
    (tmp_path / "manifest.json").write_text('{"format": "bin", "format_version": 99}')
    assert "upgrade mixlake" in refusal(tmp_path)


def test_a_lake_is_audited_and_build_mends_it(mixed, exported, verify, tmp_path):
    lake = shutil.copytree(mixed.path.parent, tmp_path / "copy") / "lake"
    assert verify(lake) == {} and (verify.result["samples"], verify.result["shards"]) == (394, 3)
    part, plan, verdicts = (next(lake.glob(f"{home}*.parquet")) for home in ("parts/web/", "plan/shards", "verdicts/"))
    flip(part, 100)
    assert str(part) in verify(exported("bin"), "--lake", lake)
    plan.unlink()
    os.truncate(verdicts, 50)
    stray = shutil.copy(part, lake / "stage/web/part-copy.parquet")
    shutil.copy(part, part.with_name(f"part-99-{'0' * 16}.parquet"))  # as a killed build leaves
    (tokenizer := next(lake.glob("tokenizers/*"))).write_text("{}")
    due = {str(path.relative_to(lake)) for path in (part, plan, verdicts, stray, tokenizer)}
    assert set(verify(lake)) == due
    catalog = (lake / "lake.json").read_bytes()
    (lake / "lake.json").write_bytes(catalog.replace(b'"rows": 40', b'"rows": 41'))
    assert set(verify(lake)) == due | {"lake.json"}
    (lake / "lake.json").write_bytes(catalog)
    stray.unlink()
    Lake(lake).build(out=tmp_path / "out")
    assert verify(lake) == {} and contents(tmp_path / "out") == contents(exported("bin"))


def test_the_lake_vouches_for_the_masks_in_an_export(verify, tmp_path):
    audit = tmp_path / "audit"
    audit.mkdir()
    (audit / "a.u8").write_bytes(bytes([1, 0, 0, 0, 0]))
    (audit / "filter.json").write_text('{"criterion": "any", "k": 13, "sources": {"a": {"dropped_docs": 1}}}')
    lake = build(tmp_path, {"a": {"rows": documents(5)}}, {"exclude_dir": audit}, mix={"val_stride": 0})
    assert verify(tmp_path / "out", "--lake", lake.path) == {} and verify.result["samples"] == 4
    flip(tmp_path / "out/filter/a.u8", 0)
    assert list(verify(tmp_path / "out", "--lake", lake.path)) == ["filter/a.u8"]


def test_an_npz_dataset_gets_the_array_flags(verify, tmp_path):
    ids = np.ones((2, 3), np.int32)
    np.savez(tmp_path / "0.npz", i=ids, m=ids, t=np.zeros((2, 3, 4), np.float16))
    np.save(tmp_path / "map.npy", np.arange(5))
    flags = ["--ids-array", "i", "--mask-array", "m", "--teacher-array", "t", "--token-map", "map.npy"]
    assert list(verify(tmp_path, *flags)) == ["dataset.json"]
    dataset = {"samples": 2, "vocab_size": 5, "shards": [{"file": "0.npz", "samples": 2}]}
    (tmp_path / "dataset.json").write_text(json.dumps(dataset))
    assert verify(tmp_path, *flags, "--width", 4) == {} and verify.result["token_map_entries"] == 5
    assert list(verify(tmp_path, *flags, "--width", 768)) == ["0.npz"]
