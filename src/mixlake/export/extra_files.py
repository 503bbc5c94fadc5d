"""The files of an export that hold no documents, apart from the manifest and the masks."""

import json
from itertools import groupby
from pathlib import PurePosixPath

from mixlake.export.formats import flat
from mixlake.export.layout import Shard
from mixlake.export.options import ExportOptions, Vocabulary

TOKENIZER = "tokenizer.json"
CARD = "README.md"
EXTRA_FILES = (flat.META, TOKENIZER, CARD)


def extra_files(options: ExportOptions, vocabulary: Vocabulary, shards: list[Shard]) -> dict[str, bytes]:
    files = {}
    if options.format is flat.FLAT:
        files[flat.META] = flat.meta(vocabulary.size)
    if options.tokenizer:  # the lake does not keep it, and `verify --lake` needs it
        files[TOKENIZER] = vocabulary.definition()
    # Left to itself, `datasets` would take the parts of validation for more of the split.
    if options.format_name == "hf" or (options.format.is_table and options.val_by):
        files[CARD] = _card(shards)
    return files


def _card(shards: list[Shard]) -> bytes:
    """Tells `datasets.load_dataset` the splits, with a config for each phase and each part of validation."""
    configs: dict[str, list[dict[str, object]]] = {"default": []}
    for split, group in groupby(shards, lambda shard: shard.split):
        own = list(group)
        first = PurePosixPath(own[0].names[0])
        files: dict[str, object] = {
            "split": "train" if split == "train" else "validation",
            "path": f"{first.parent}/shard-*{first.suffix}",
        }
        configs.setdefault(split.replace("/", "-") if "/" in split else "default", []).append(files)
        for phase, stretch in groupby(own, lambda shard: shard.phase):
            if phase is not None:
                configs[f"train-{phase}"] = [files | {"path": [shard.names[0] for shard in stretch]}]
    lines = [f"- {json.dumps({'config_name': name, 'data_files': files})}\n" for name, files in configs.items()]
    return f"---\nconfigs:\n{''.join(lines)}---\n\nAn export of mixlake. manifest.json describes it.\n".encode()
