"""Each printed setting, followed to the letter by the rules that the trainer's own loader was found to have."""

import os
import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from decoding import files, manifest_in, stored, table
from making import build, contents, documents

from mixlake import StaleError, UsageError, verify
from mixlake.export import options
from mixlake.export.advice import advice_for
from mixlake.export.formats.parquet import HF_OF_IDS_ALONE

BOOKS = [{"text": " ".join(row["text"] for row in documents(10 * size, 20 + size))} for size in range(1, 7)]
SOURCES = {"web": {"rows": documents(150)}, "books": {"rows": BOOKS}}
RECIPE = {
    "mix": {"shard_tokens": 3_000, "val_stride": 8},
    "phase": [
        {"name": "stable", "tokens": 7_000, "weights": {"web": 1}},
        {"name": "anneal", "tokens": 7_000, "weights": {"books": 1}},
    ],
}


@pytest.fixture(scope="module")
def lake(tmp_path_factory, real_tokenizer):
    return build(tmp_path_factory.mktemp("advised"), SOURCES, tokenizer=str(real_tokenizer), **RECIPE)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "my $hards"


def settings(manifest, out, start):
    """What follows the colon in each line of advice that starts so."""
    return [line.partition(": ")[2] for line in advice_for(manifest, str(out)) if re.match(f"{start}[:,]", line)]


def said(manifest):
    return "\n".join(advice_for(manifest, "out"))


def bash(script, tmp_path):
    environment = os.environ | {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    return subprocess.check_output(["bash", "-c", script], env=environment, text=True, cwd=tmp_path).splitlines()


def flags(words):
    return dict(zip(words[::2], words[1::2], strict=True))


def phases_files(manifest, out):
    names, first = [out / shard["file"] for shard in manifest["shards"]], manifest["phases"][1]["first_shard"]
    return [names[:first], names[first:]]


@pytest.mark.parametrize("scale", [1, 10**6])
def test_megatron_asks_each_phase_for_one_epoch_of_its_file(lake, out, scale):
    manifest = lake.export("megatron", out)
    for shard in manifest["shards"]:
        shard["tokens"] *= scale
    lines = [flags(shlex.split(line)) for line in settings(manifest, out, "Megatron-LM")]
    assert [line.pop("--train-data-path") for line in lines] == [f"{out}/train-0000", f"{out}/train-0001"]
    assert lines[0] == lines[1]
    length, batch, samples, change = (
        int(lines[0][f"--{name}"])
        for name in ("seq-length", "global-batch-size", "train-samples", "phase-transition-iterations")
    )
    for asked, shard in zip((change * batch, samples - change * batch), manifest["shards"], strict=True):
        assert 0.99 * shard["tokens"] < asked * length + 1 <= shard["tokens"] and asked % batch == 0


@pytest.mark.parametrize("following", ["megatron", "bin"])
def test_overwriting_removes_megatrons_cache_and_resuming_keeps_it(lake, out, following):
    lake.export("megatron", out)
    names = ("description.txt", "document_index.npy", "sample_index.npy", "shuffle_index.npy")
    cached = [out / f"{at}/cache/GPTDataset_indices/0a-{name}" for at in ("train-0001", "val") for name in names]
    for path in (*cached, out / "val/cache/notes.txt"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    lake.export("megatron", out)
    with pytest.raises(StaleError):
        lake.export(following, out, no_eos=True)
    assert all(path.exists() for path in cached)
    lake.export(following, out, no_eos=True, overwrite=True)
    assert not (out / "train-0001").exists() and os.listdir(out / "val/cache") == ["notes.txt"]


def test_nanochat_finds_only_the_export_on_a_new_machine_and_on_a_used_one(lake, out, tmp_path):
    [setting] = settings(lake.export("nanochat", out), out, "nanochat")
    own, script = contents(out), f'{setting} && echo "$NANOCHAT_BASE_DIR/base_data_climbmix"'
    for _ in ("new", "used"):
        [folder] = bash(script, tmp_path)
        assert Path(folder).resolve() == out and contents(out) == own and not (out / out.name).exists()
        (tmp_path / "home/.cache/nanochat/base_data_climbmix").mkdir(parents=True, exist_ok=True)
    Path(folder).unlink()
    Path(folder).mkdir()  # as nanochat's own download would
    with pytest.raises(subprocess.CalledProcessError):
        bash(script, tmp_path)
    assert os.listdir(folder) == []


def test_llmc_is_given_one_phase_at_a_time_and_no_step_too_many(lake, out, tmp_path):
    manifest = lake.export("llmc", out)
    lines = zip(*(settings(manifest, out, start) for start in ("In bash", "llm.c")), strict=True)
    for (links, line), due in zip(lines, phases_files(manifest, out), strict=True):
        given = flags(bash(f"{links} && printf '%s\\n' {line}", tmp_path))
        pattern, step = Path(given["-i"]), int(given["-d"])
        assert sorted(path.resolve() for path in pattern.parent.glob(pattern.name)) == due
        assert int(given["-x"]) == sum(((path.stat().st_size - 1024) // 2 - 1) // step for path in due) > 90
        assert step % (int(given["-b"]) * int(given["-t"])) == 0
    assert "aborts on an id" not in said(manifest) and "2 GiB" not in said(manifest)
    manifest["tokenizer"]["vocab_size"], manifest["shards"][0]["tokens"] = 50_258, 2**30
    assert "aborts on an id over 50,256" in said(manifest) and "past 2 GiB" in said(manifest)


def test_nanogpt_and_olmo_core_are_given_one_phase_at_a_time(lake, out, tmp_path):
    manifest = lake.export("flat", out)
    for links, [due] in zip(settings(manifest, out, "In bash"), phases_files(manifest, out), strict=True):
        [folder] = bash(f'{links} && echo "$DATA"', tmp_path)
        found = {path.name: path.resolve() for path in Path(folder).iterdir()}
        assert found == {"train.bin": due, "val.bin": out / "val.bin", "meta.pkl": out / "meta.pkl"}
    manifest, names = lake.export("olmo", out, overwrite=True), {"NumpyFSLDatasetConfig": dict, "TokenizerConfig": dict}
    found = [list(map(Path, eval(line, names)["paths"])) for line in settings(manifest, out, "OLMo-core")]
    assert found == phases_files(manifest, out)


def test_nanotron_stops_where_the_files_end_and_its_limits_are_named(lake, out):
    manifest = lake.export("ds", out)
    length, steps = map(int, re.findall(r"(?:sequence_length|train_steps): (\d+)", said(manifest)))
    assert steps == sum(path.stat().st_size // 2 // (length + 1) for path in files(out, "ds", "train"))
    assert "nouamane/avoid-s3" in said(manifest)
    assert 'holds "s3"' in "".join(advice_for(manifest, "/a")) and '"s3"' not in "".join(advice_for(manifest, "/s3"))


def test_a_trainer_that_crops_is_told_what_it_would_lose(lake, out):
    manifest = lake.export("hf", out)
    lengths = list(map(len, stored(out, "hf")))

    def share(lost):
        assert 0 < sum(lost) < sum(lengths)
        return f"{sum(lost) / sum(lengths):.1%}"

    once = {"train_sampling_strategy": "sequential", "num_train_epochs": 1}
    assert eval(settings(manifest, out, "TRL")[0], {"SFTConfig": dict}) == {"max_length": None, **once}
    assert f"1,024, it would lose {share([max(0, length - 1024) for length in lengths])}" in said(manifest)
    axolotl = SimpleNamespace(**yaml.safe_load(settings(manifest, out, "axolotl")[0]))
    assert (axolotl.datasets[0]["path"], axolotl.sequence_len) == (str(out), max(lengths))
    assert f"512, it would lose {share([length for length in lengths if length > 512])}" in said(manifest)
    manifest = lake.export("llmc", out, overwrite=True)
    manifest["layout"]["separators"]["before"] = [50_256]
    assert f"896 tokens, which loses {share([max(0, length - 896) for length in lengths])}" in said(manifest)
    assert "max_tokens = 895 " in said(manifest)
    assert "2,048 tokens, which loses at least" in said(lake.export("nanochat", out, overwrite=True))


def test_the_printed_max_tokens_loses_nothing(lake, out, tmp_path, real_tokenizer):
    most = int(re.findall(r"max_tokens = (\d+)", said(lake.export("hf", out, bos="<|im_start|>")))[0])
    book = {"a": {"rows": BOOKS[-1:]}}
    build(
        tmp_path,
        book,
        {"format": "hf", "bos": "<|im_start|>"},
        tokenizer=str(real_tokenizer),
        clean={"max_tokens": most},
    )
    lengths = list(map(len, stored(tmp_path / "out", "hf")))
    assert most == 1022 and len(lengths) > 1 and max(lengths) <= 1024
    assert "max_length of" not in said(manifest_in(tmp_path / "out"))


def test_hf_has_the_three_columns_that_axolotl_needs(lake, out):
    lake.export("hf", out)
    path = out / "train/shard-0000.parquet"
    rows = pq.read_table(path)
    assert rows.column_names == ["input_ids", "attention_mask", "labels"]
    for ids, mask, labels in table(out, "hf", "train", rows.column_names):
        assert labels == ids and mask == [1] * len(ids)
    for place in (1, 2):
        field, values = rows.field(place), rows[place].to_pylist()
        values[-1][-1] = -100
        pq.write_table(rows.set_column(place, field, pa.array(values, field.type)), path)
        assert any("do not follow from its input_ids" in fault["problem"] for fault in verify(out).faults)


def test_a_released_hf_export_verifies_and_is_never_resumed(lake, out):
    with mock.patch.dict(options.FORMATS, hf=replace(HF_OF_IDS_ALONE, crops=())):
        lake.export("hf", out)
    assert pq.read_schema(out / "train/shard-0000.parquet").names == ["input_ids"]
    assert manifest_in(out)["layout"]["header"] == "columns input_ids" and verify(out, lake=lake.path).ok
    with pytest.raises(StaleError, match="lacks the columns attention_mask and labels"):
        lake.export("hf", out)


def test_an_attribute_cannot_take_the_place_of_the_labels(tmp_path):
    attribute = [{"name": "labels", "sql": "n_chars"}]
    with pytest.raises(UsageError, match="hf has a column labels of its own"):
        build(
            tmp_path,
            {"a": {"rows": documents(3)}},
            {"format": "hf", "columns": "labels", "eos": "a"},
            attribute=attribute,
        )
