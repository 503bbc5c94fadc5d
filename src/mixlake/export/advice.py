"""The settings with which each trainer trains on an export's tokens once, and in the order of its phases."""

import json
import os
import shlex
from collections.abc import Callable, Iterator
from itertools import accumulate

from mixlake.export.formats.flat import META
from mixlake.export.formats.llmc import MODDED_CROPS
from mixlake.export.formats.parquet import AXOLOTL_CROP, NANOCHAT_CROP, TRL_CROP
from mixlake.storage.folders import is_url
from mixlake.storage.manifest_types import Manifest, ShardEntry

_FETCH = 'import sys, fsspec; fs, at = fsspec.url_to_fs(sys.argv[1]); fs.get(at + "/", sys.argv[2], recursive=True)'
_GPT2_EOS = 50256  # also its last id
_USUAL_STEP = 524_288  # tokens, as in llm.c's script for 8 GPUs
_FEWEST_STEPS = 100  # in a phase, so that the short step at its end, which trainers drop, is under 1% of it
_LLMC_MOST_TOKENS = 2**30 - 512  # it seeks in a shard by a signed 32-bit offset
_MODDED_BATCH, _MODDED_VAL_BATCHES = 2_097_152, 5  # in validation; a batch must lie within one file
_MODDED_MIN_TOKENS = 400  # it has room for 127 documents in 49,152 tokens
_MODDED_SAFE_MEAN = 600  # under this mean length, some batch is likely to hold more documents than that
_NANOCHAT_MAX_TOKENS = 256  # it crops a document to fill each row, so short ones lose least
_NANOCHAT_KEEPS = 0.95  # of the tokens, at that length and with what stays in its buffer


def advice_for(manifest: Manifest, out: str) -> Iterator[str]:
    """Lines for the user. A setting starts with its trainer's name, and what explains it is indented."""
    if is_url(out):
        url, out = out.rstrip("/"), os.path.join("export", out.rstrip("/").rpartition("/")[2])
        fetch = "aws s3 sync" if url.startswith("s3://") else f"python -c {shlex.quote(_FETCH)}"
        yield f"Fetch it first, into an empty folder: {fetch} {shlex.quote(url)} {_in_shell(out)}"
    yield from _ADVICE[manifest["format"]](manifest, out)


def _quoted(*steps: str) -> str:
    """A path as a string in Python or YAML."""
    return json.dumps(os.path.join(*steps), ensure_ascii=False)


def _in_shell(*steps: str) -> str:
    return shlex.quote(os.path.abspath(os.path.join(*steps)))


def _phases(manifest: Manifest) -> list[tuple[str, list[ShardEntry]]]:
    """The words that name each phase after a trainer's name, and its shards. A single phase needs no words."""
    phases, shards = manifest.get("phases", []), manifest["shards"]
    if len(phases) < 2:
        return [("", shards)]
    ends = [phase["first_shard"] for phase in phases[1:]] + [len(shards)]
    return [
        (f", for {each['name']}", shards[each["first_shard"] : end]) for each, end in zip(phases, ends, strict=True)
    ]


def _step_sizes(manifest: Manifest, usual_length: int) -> tuple[int, int]:
    """A sequence length and a global batch size: the usual ones, or smaller where a phase is too short for those."""
    shortest = min(sum(shard["tokens"] for shard in shards) for _, shards in _phases(manifest))
    step = min(_USUAL_STEP, 1 << max(0, (shortest // _FEWEST_STEPS).bit_length() - 1))
    return min(usual_length, step), max(1, step // usual_length)


def _cropped(manifest: Manifest, crop: int) -> int:
    """The train tokens that lie past the first `crop` of their document."""
    over = manifest["lengths"]["over"][str(crop)]
    return over["tokens"] - crop * over["docs"]


def _share(manifest: Manifest, tokens: int) -> str:
    share = tokens / manifest["total_tokens"]
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def _max_tokens(manifest: Manifest, length: int) -> str:
    """The recipe's keys that divide documents so that, with their separators, they have at most `length` tokens."""
    separators = manifest["layout"]["separators"]
    most = length - len(separators["before"]) - len(separators["after"])
    tokenizer = ", with this tokenizer as the recipe's" if "file" in manifest["tokenizer"] else ""
    return f'max_tokens = {most} and long = "split" for every source{tokenizer}'


def _reader(manifest: Manifest, out: str) -> Iterator[str]:
    yield f"Read it with: mixlake.ShardReader({_quoted(out)})"
    if manifest["layout"].get("masks"):
        yield "  It has loss masks: reader.batches(batch_size, seq_len, mask=True) yields (array, mask, cursor)."


def _datasets(manifest: Manifest, out: str) -> Iterator[str]:
    yield f'Read it with: datasets.load_dataset({_quoted(out)}, split="train")'


def _hf(manifest: Manifest, out: str) -> Iterator[str]:
    longest, once = manifest["lengths"]["longest"], 'train_sampling_strategy="sequential", num_train_epochs=1'
    yield from _datasets(manifest, out)
    if len(phases := manifest.get("phases", [])) > 1:
        yield f'  To shuffle it, load one phase at a time, as in the config "train-{phases[0]["name"]}".'
    if manifest["layout"].get("pack"):
        yield f"TRL: SFTConfig(max_length=None, padding_free=True, {once})"
        yield "  The plain Trainer and axolotl ignore seq_lengths: for those, export without --pack."
        return
    yield f"Trainer: TrainingArguments({once})"
    yield f"TRL: SFTConfig(max_length=None, {once})"
    if lost := _cropped(manifest, TRL_CROP):
        yield f"  At its default max_length of {TRL_CROP:,}, it would lose {_share(manifest, lost)} of the tokens."
    yield (
        f"axolotl: {{datasets: [{{path: {_quoted(os.path.abspath(out))}, split: train}}], sequence_len: {longest},"
        " excess_length_strategy: raise, curriculum_sampling: true, num_epochs: 1}"
    )
    if lost := manifest["lengths"]["over"][str(AXOLOTL_CROP)]["tokens"]:
        yield f"  At its default sequence_len of {AXOLOTL_CROP}, it would lose {_share(manifest, lost)} of the tokens."
    if longest > TRL_CROP and any("messages" in source for source in manifest["recipe"]["source"]):
        yield (
            f"The longest document has {longest:,} tokens. For a shorter context, max_tokens in the recipe divides"
            " longer texts, and drops longer chats."
        )
    elif longest > TRL_CROP:
        yield (
            f"The longest document has {longest:,} tokens. For a shorter context, such as {TRL_CROP:,}, nothing is"
            f" lost if you set {_max_tokens(manifest, TRL_CROP)}."
        )


def _megatron(manifest: Manifest, out: str) -> Iterator[str]:
    length, batch = _step_sizes(manifest, 2048)
    *changes, end = accumulate((shard["tokens"] - 1) // (length * batch) for shard in manifest["shards"])
    run = f"--seq-length {length} --global-batch-size {batch} --train-samples {end * batch}"
    if changes:
        run += f" --phase-transition-iterations {','.join(map(str, changes))}"
    val = f" --valid-data-path {_in_shell(out, 'val')}" if manifest["val_shards"] else ""
    for when, [shard] in _phases(manifest):
        yield f"Megatron-LM{when}: --train-data-path {_in_shell(out, shard['file'].removesuffix('.bin'))}{val} {run}"
    if changes:
        yield "  It saves and exits as each phase ends: start it again with the next line, and --load what it saved."
    yield (
        "  With other sizes, work the numbers out again: a file lasts (its tokens - 1) // (seq-length × batch size)"
        " iterations, and --train-samples is all the iterations × the batch size."
    )


def _nanotron(manifest: Manifest, out: str) -> Iterator[str]:
    tokenizer, folder = manifest["tokenizer"], os.path.join(os.path.abspath(out), "train")
    length, batch = _step_sizes(manifest, 2048)
    samples = sum(shard["tokens"] // (length + 1) for shard in manifest["shards"])
    yield (
        f"nanotron: dataset_folder: {_quoted(folder)}, with vocab_size: {tokenizer['vocab_size']},"
        f" sequence_length: {length} and train_steps: {samples // batch}"
    )
    yield f"  That is for a global batch of {batch}. With another, take {samples:,} // its size for train_steps."
    yield "  Its default loader needs datatrove's branch nouamane/avoid-s3; or set use_old_brrr_dataloader: true."
    if "s3" not in folder:
        yield '  Its trainer stops unless the folder\'s path holds "s3": give it a link with such a name.'
    if tokenizer["id"].endswith(".json") or os.path.exists(tokenizer["id"]):
        yield (
            f"  It gives the name in .ds.metadata, {tokenizer['id']}, to AutoTokenizer, which needs a Hub model or a"
            " folder of that name where nanotron runs."
        )


def _llmc(manifest: Manifest, out: str) -> Iterator[str]:
    if manifest["layout"]["dtype"] != "uint16":
        yield "llm.c's C loader and modded-nanogpt refuse these uint32 ids; its train_llama3.py reads them."
        return
    yield from _llmc_itself(manifest, out)
    yield from _modded_nanogpt(manifest, out)


def _llmc_itself(manifest: Manifest, out: str) -> Iterator[str]:
    (length, batch), phases = _step_sizes(manifest, 1024), _phases(manifest)
    step, sizes = length * batch, [shard["tokens"] for shard in manifest["shards"] + manifest["val_shards"]]
    for when, shards in phases:
        train = _in_shell(out, "mix_train_*.bin")
        if when:  # it takes one pattern, and none can match a range of numbers
            first, last = (shard["file"].removesuffix(".bin").rpartition("_")[2] for shard in (shards[0], shards[-1]))
            files = f"{_in_shell(out, 'mix_train_')}{{{first}..{last}}}.bin"
            yield f'In bash{when}: DATA=$(mktemp -d) && ln -s {files} "$DATA"'
            train = '"$DATA/mix_train_*.bin"'
        steps = sum((shard["tokens"] - 1) // step for shard in shards)
        run = f"-b {min(4, batch)} -t {length} -d {step} -x {steps}"
        yield f"llm.c{when}: {run} -i {train} -j {_in_shell(out, 'mix_val_*.bin')}"
    yield f"  It aborts unless processes × B × T divides -d and is below {min(sizes):,}, the smallest shard."
    if len(phases) > 1:
        yield "  It shuffles, so it takes one phase's files at a time: start each later run from the last, with -e."
    if not manifest["val_shards"]:
        yield "  It needs a validation split, and there is none: set val_stride."
    if max(sizes) > _LLMC_MOST_TOKENS:
        yield '  It cannot read a shard past 2 GiB: set shard_tokens and val_shard_tokens to "500M" or less.'
    if (size := manifest["tokenizer"]["vocab_size"]) > _GPT2_EOS + 1:
        yield (
            f"  Its GPT-2 trainer aborts on an id over {_GPT2_EOS:,}, and this tokenizer has {size:,} ids:"
            " export with --tokenizer openai-community/gpt2"
        )


def _modded_nanogpt(manifest: Manifest, out: str) -> Iterator[str]:
    if manifest["layout"]["separators"]["before"][:1] != [_GPT2_EOS]:
        yield "modded-nanogpt needs GPT-2's ids: export with --tokenizer openai-community/gpt2"
        return
    train, (early, late) = manifest["shards"], MODDED_CROPS
    patterns = (_quoted(os.path.abspath(out), f"mix_{split}_*.bin") for split in ("train", "val"))
    yield "modded-nanogpt: train_files = {}; val_files = {}".format(*patterns)
    if lost := _cropped(manifest, early):
        yield (
            f"  It crops documents to {early} tokens, which loses {_share(manifest, lost)} of these, and later to"
            f" {late:,} ({_share(manifest, _cropped(manifest, late))}): set {_max_tokens(manifest, early)}."
            " It then crops only the last document of each batch."
        )
    if len(_phases(manifest)) > 1:
        yield "  It reads in order, for a fixed number of steps: size the phases to its run, or it may miss the last."
    if len(train) < 2:
        yield "  It needs two train shards or more: lower shard_tokens."
    kept = sum(shard["tokens"] for shard in train) - _cropped(manifest, late)
    if kept < _MODDED_SAFE_MEAN * sum(shard["docs"] for shard in train):
        yield f"  It crashes on a batch of short documents: set min_tokens = {_MODDED_MIN_TOKENS} under [clean]."
    if sum(max(0, shard["tokens"] - 2) // _MODDED_BATCH for shard in manifest["val_shards"]) < _MODDED_VAL_BATCHES:
        yield '  It validates on 10,485,760 tokens of one file: lower val_stride, and set val_shard_tokens = "100M".'


def _nanogpt(manifest: Manifest, out: str) -> Iterator[str]:
    others = " ".join(_in_shell(out, name) for name in (META, *(shard["file"] for shard in manifest["val_shards"])))
    for number, (when, [shard]) in enumerate(_phases(manifest)):
        if when:  # it reads only a file named train.bin
            train = _in_shell(out, shard["file"])
            yield f'In bash{when}: DATA=$(mktemp -d) && ln -s {others} "$DATA" && ln -s {train} "$DATA/train.bin"'
        folder = '"$DATA"' if when else _in_shell(out)
        yield f"nanoGPT{when}: --dataset={folder}{' --init_from=resume' if number else ''}"
    yield "  It draws windows at random: in a run as long as the file, about 37% of the tokens never come up."


def _olmo(manifest: Manifest, out: str) -> Iterator[str]:
    size, eos = manifest["tokenizer"]["vocab_size"], manifest["tokenizer"]["eos_id"]
    has_masks = manifest["layout"].get("masks")
    # Its packing finds documents by their EOS, which must then not end each turn of a chat too.
    packs = has_masks and not any(shard.get("ended") for shard in manifest["shards"])
    kind = "NumpyPackedFSLDatasetConfig" if packs else "NumpyFSLDatasetConfig"
    settings = 'long_doc_strategy="fragment", ' * bool(packs) + (
        f'sequence_length=2048, dtype="{manifest["layout"]["dtype"]}",'
        f" tokenizer=TokenizerConfig(vocab_size={size}, eos_token_id={eos}, pad_token_id={eos})"
    )
    folder, first = os.path.join(os.path.abspath(out), "train"), 0
    for when, shards in _phases(manifest):
        files = f".glob({_quoted(folder, '*.npy')}"
        if when or has_masks:
            digits, numbers = sum(map(str.isdigit, shards[0]["file"])), f"range({first}, {first + len(shards)})"
            ids, masks = (
                f'[{_quoted(folder, "shard-")} + f"{{n:0{digits}}}.{suffix}" for n in {numbers}]'
                for suffix in ("npy", "mask")
            )
            files = f"(paths={ids}" + f", label_mask_paths={masks}" * bool(has_masks)
        yield f"OLMo-core{when}: {kind}{files}, {settings})"
        first += len(shards)
    if packs:
        yield "  It divides a chat that is longer than sequence_length: raise that, or set max_tokens to drop those."
    elif has_masks:
        yield (
            "  That cuts chats where a sequence ends. To pack them whole, export with an --eos that does not end each"
            " turn, such as --eos '<|endoftext|>'."
        )
    yield "  It shuffles all that it is given. Train on each dataset once, with max_duration=Duration.epochs(1)."


def _nanochat(manifest: Manifest, out: str) -> Iterator[str]:
    # A folder of its own holds none of nanochat's downloads. `rm` fails on a real folder, where `ln` would link inside.
    link, lost = '"$NANOCHAT_BASE_DIR/base_data_climbmix"', _cropped(manifest, NANOCHAT_CROP)
    yield (
        f"nanochat: export NANOCHAT_BASE_DIR={_in_shell(os.path.abspath(out) + '.run')} &&"
        f' mkdir -p "$NANOCHAT_BASE_DIR" && rm -f {link} && ln -s {_in_shell(out)} {link}'
    )
    yield (
        "  Then run scripts.tok_train and scripts.base_train yourself: runs/speedrun.sh sets another folder, and"
        " nanochat.dataset would download other text into this one."
    )
    yield (
        "  It does not stop where the data ends: set --total-batch-size, and --num-iterations to at most"
        f" {int(_NANOCHAT_KEEPS * (manifest['total_tokens'] - lost)):,} // that size."
    )
    if manifest["lengths"]["longest"] > _NANOCHAT_MAX_TOKENS:
        loss = f", which loses at least {_share(manifest, lost)} of the tokens," if lost else ""
        yield (
            f"  It crops documents to {NANOCHAT_CROP:,} tokens{loss} and it always crops one to fill a row."
            f" To lose only a few percent, set {_max_tokens(manifest, _NANOCHAT_MAX_TOKENS)}."
        )


_ADVICE: dict[str, Callable[[Manifest, str], Iterator[str]]] = {
    **dict.fromkeys(("bin", "bin32"), _reader),
    **dict.fromkeys(("parquet", "jsonl"), _datasets),
    "hf": _hf,
    "megatron": _megatron,
    "ds": _nanotron,
    "llmc": _llmc,
    "flat": _nanogpt,
    "olmo": _olmo,
    "nanochat": _nanochat,
}
