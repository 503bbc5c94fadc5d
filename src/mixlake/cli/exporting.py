"""Print what an export holds, and the setting with which its trainer reads it."""

import json
import os
import shlex
from collections.abc import Callable, Iterator

from mixlake.cli.terminal import say
from mixlake.export.manifest_types import Manifest
from mixlake.messages.quantities import counted, show_size

_GPT2_EOS = 50256
_LLMC_BATCH = 524_288  # processes × B × T in llm.c's script for 8 GPUs
_MODDED_BATCH, _MODDED_VAL_BATCHES = 2_097_152, 5  # in validation; a batch must lie within one file
_MODDED_MIN_TOKENS = 400  # it has room for 127 documents in 49,152 tokens


def show_export(manifest: Manifest, out: str) -> None:
    """Print the size of the export in `out`, its phases, and how a trainer reads it."""
    shards = manifest["shards"]
    size = sum(shard["bytes"] for shard in shards + manifest["val_shards"])
    say(
        f"{out}: {manifest['total_tokens']:,} train tokens in {counted(manifest['n_shards'], 'shard')}, "
        f"{manifest['val_tokens']:,} for validation ({manifest['format']}, {show_size(size)})"
    )
    for phase in manifest.get("phases", ()):
        first = shards[phase["first_shard"]]["file"]
        say(f"  phase {phase['name']}: {phase['tokens']:,} tokens, from {first} (token {phase['first_token']:,}) on")
    if parts := manifest.get("val_parts"):
        say(f"  validation by {manifest['val_by']}: {counted(len(parts), 'part')}, such as {parts[0]['file']}")
    for line in _TRAINER_ADVICE[manifest["format"]](manifest, out):
        say(line)


def _quoted(*steps: str) -> str:
    """A path as a string in Python or YAML."""
    return json.dumps(os.path.join(*steps), ensure_ascii=False)


def _in_shell(*steps: str) -> str:
    return shlex.quote(os.path.abspath(os.path.join(*steps)))


def _shuffle_warning(manifest: Manifest) -> Iterator[str]:
    if len(manifest.get("phases", [])) > 1:
        yield "  It shuffles all that it is given: to keep the phases apart, give it one phase's files at a time."


def _reader(manifest: Manifest, out: str) -> Iterator[str]:
    yield f"Read it with: mixlake.ShardReader({_quoted(out)})"


def _datasets(manifest: Manifest, out: str) -> Iterator[str]:
    yield f'Read it with: datasets.load_dataset({_quoted(out)}, split="train")'
    if manifest["format"] == "hf" and len(phases := manifest.get("phases", [])) > 1:
        config = f"train-{phases[0]['name']}"
        yield f'  Trainer shuffles all that it is given: load one phase at a time, as in the config "{config}".'


def _megatron(manifest: Manifest, out: str) -> Iterator[str]:
    val = f" --valid-data-path {_in_shell(out, 'val')}" if manifest["val_shards"] else ""
    for phase, shard in zip(manifest.get("phases", [None]), manifest["shards"], strict=True):
        train = _in_shell(out, shard["file"].removesuffix(".bin"))
        when = f", for {phase['name']}" if phase else ""
        yield f"Megatron-LM{when}: --train-data-path {train}{val}"


def _nanotron(manifest: Manifest, out: str) -> Iterator[str]:
    tokenizer, folder = manifest["tokenizer"], _quoted(os.path.abspath(out), "train")
    yield f"nanotron: dataset_folder: {folder}, with vocab_size: {tokenizer['vocab_size']}"
    if tokenizer["id"].endswith(".json") or os.path.exists(tokenizer["id"]):
        yield (
            f"  It gives the name in .ds.metadata, {tokenizer['id']}, to AutoTokenizer, which needs a Hub model or a"
            " folder of that name where nanotron runs."
        )


def _llmc(manifest: Manifest, out: str) -> Iterator[str]:
    train, val = ([shard["tokens"] for shard in manifest[key]] for key in ("shards", "val_shards"))
    if manifest["layout"]["dtype"] != "uint16":
        yield "llm.c's C loader and modded-nanogpt refuse these uint32 ids; its train_llama3.py reads them."
        return
    yield f"llm.c: -i {_in_shell(out, 'mix_train_*.bin')} -j {_in_shell(out, 'mix_val_*.bin')}"
    yield from _shuffle_warning(manifest)
    if not val:
        yield "  It needs a validation split, and there is none: set val_stride."
    elif min(train + val) <= _LLMC_BATCH:
        yield f"  It aborts unless processes × B × T is below {min(train + val):,}, the smallest shard."
    if manifest["layout"]["separators"]["before"][:1] != [_GPT2_EOS]:
        yield "modded-nanogpt needs GPT-2's ids: export with --tokenizer openai-community/gpt2"
        return
    patterns = (_quoted(os.path.abspath(out), f"mix_{split}_*.bin") for split in ("train", "val"))
    yield "modded-nanogpt: train_files = {}; val_files = {}".format(*patterns)
    if len(train) < 2:
        yield "  It needs two train shards or more: lower shard_tokens."
    if sum(train) < 2 * _MODDED_MIN_TOKENS * sum(shard["docs"] for shard in manifest["shards"]):
        yield f"  It crashes on a batch of short documents: set min_tokens = {_MODDED_MIN_TOKENS} under [clean]."
    if sum(max(0, tokens - 2) // _MODDED_BATCH for tokens in val) < _MODDED_VAL_BATCHES:
        yield '  It validates on 10,485,760 tokens of one file: lower val_stride, and set val_shard_tokens = "100M".'


def _nanogpt(manifest: Manifest, out: str) -> Iterator[str]:
    yield f"nanoGPT: --dataset={_in_shell(out)}"
    if len(manifest["shards"]) > 1:
        yield "  It reads only train.bin: link each phase's file to that name in turn."


def _olmo(manifest: Manifest, out: str) -> Iterator[str]:
    size, eos = manifest["tokenizer"]["vocab_size"], manifest["tokenizer"]["eos_id"]
    pattern = _quoted(os.path.abspath(out), "train", "*.npy")
    yield (
        f"OLMo-core: NumpyFSLDatasetConfig.glob({pattern}, sequence_length=2048,"
        f' dtype="{manifest["layout"]["dtype"]}",'
        f" tokenizer=TokenizerConfig(vocab_size={size}, eos_token_id={eos}, pad_token_id={eos}))"
    )
    yield from _shuffle_warning(manifest)


def _nanochat(manifest: Manifest, out: str) -> Iterator[str]:
    yield f"nanochat: ln -sn {_in_shell(out)} ~/.cache/nanochat/base_data_climbmix"


_TRAINER_ADVICE: dict[str, Callable[[Manifest, str], Iterator[str]]] = {
    **dict.fromkeys(("bin", "bin32"), _reader),
    **dict.fromkeys(("hf", "parquet", "jsonl"), _datasets),
    "megatron": _megatron,
    "ds": _nanotron,
    "llmc": _llmc,
    "flat": _nanogpt,
    "olmo": _olmo,
    "nanochat": _nanochat,
}
