"""The formats, and the checks that an export can be made, which come before any work."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mixlake.catalog.model import TokenizerPin
from mixlake.errors import UsageError, suggestion
from mixlake.export.formats import bin, ds, flat, jsonl, llmc, megatron, olmo, parquet
from mixlake.export.formats.base import Encoding, Format
from mixlake.extensions.sql import columns_in
from mixlake.extensions.tokenizers import fetch_tokenizer
from mixlake.messages.progress import Progress
from mixlake.recipe.portable import tokenizer_name
from mixlake.stage.tokenizer import chosen_eos, eos_candidates, known_ids
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.tokenizer import Tokenizer

FORMATS = {
    each.name: each
    for each in (
        *(bin.BIN, bin.BIN32, megatron.MEGATRON, ds.DS, llmc.LLMC, flat.FLAT, olmo.OLMO),
        *(parquet.HF, parquet.NANOCHAT, parquet.PARQUET, jsonl.JSONL),
    )
}


@dataclass(frozen=True)
class Vocabulary:
    """The tokenizer whose ids an export holds: the lake's, or the one that --tokenizer names."""

    id: str
    size: int
    sha256: str
    eos_id: int | None
    definition: Callable[[], bytes]

    @classmethod
    def pinned(cls, pin: TokenizerPin, lake: LakeFiles) -> "Vocabulary":
        return cls(pin.id, pin.vocab_size, pin.sha256, pin.eos_id, lambda: lake.read(pin.file))

    @classmethod
    def fetched(cls, name: str, progress: Progress) -> "Vocabulary":
        found = fetch_tokenizer(name, Path.cwd(), setting="--tokenizer")
        tokenizer = Tokenizer(found.definition, name)
        size = tokenizer.vocab_size()
        eos_id = chosen_eos(found, known_ids(tokenizer, size, eos_candidates(found)), progress)
        return cls(tokenizer_name(name), size, found.sha256, eos_id, lambda: found.definition)


@dataclass(frozen=True)
class ExportOptions:
    """What the user asked for."""

    format_name: str = "bin"
    eos: str | None = None
    bos: str | None = None
    no_eos: bool = False
    columns: tuple[str, ...] = ()
    val_by: str | None = None
    tokenizer: str | None = None
    wide_ids: bool = False

    def __post_init__(self) -> None:
        if self.format_name not in FORMATS:
            raise UsageError(f'there is no export format "{self.format_name}"', suggestion(self.format_name, FORMATS))
        if self.eos is not None and self.no_eos:
            raise UsageError("--eos and --no-eos contradict each other", "leave one of them out")
        if self.bos is not None and not self.format.eos:
            raise UsageError(f"the format {self.format_name} has no separators", "leave --bos out")
        if self.columns and not self.format.is_table:
            tables = ", ".join(name for name, format in FORMATS.items() if format.is_table)
            raise UsageError(f"the format {self.format_name} takes no more columns", f"--columns is for {tables}")
        if self.val_by is not None:
            columns_in(self.val_by, "--val-by")
        if self.tokenizer == "":
            raise UsageError("--tokenizer is empty", "name a Hub model or a tokenizer.json, or leave it out")

    @property
    def format(self) -> Format:
        return FORMATS[self.format_name]

    def resolve(self, vocabulary: Vocabulary) -> tuple[Encoding, int | None]:
        """How the ids are stored, and the EOS id for the manifest."""
        dtype = self.format.dtype(vocabulary.size)
        if vocabulary.size - 1 > np.iinfo(dtype).max:
            raise UsageError(
                f"the tokenizer {vocabulary.id} has {vocabulary.size:,} ids, and the format {self.format_name} holds "
                f"only 65,536 ({dtype})",
                "use --format bin32, which is the same layout with uint32 ids",
            )
        if self.format is flat.FLAT and dtype != "uint16" and not self.wide_ids:
            raise UsageError(
                f"the tokenizer {vocabulary.id} has {vocabulary.size:,} ids, so flat would hold {dtype}, "
                "which nanoGPT reads as uint16 and trains on noise",
                "change np.uint16 to np.uint32 in its get_batch, and add --wide-ids",
            )
        named = {flag: token for flag, token in (("--eos", self.eos), ("--bos", self.bos)) if token is not None}
        tokenizer = Tokenizer(vocabulary.definition()) if named else None
        ids = {flag: _token_id(tokenizer, flag, token) for flag, token in named.items() if tokenizer}
        eos_id = ids.get("--eos", vocabulary.eos_id)
        separators: dict[str | None, list[int]] = {"before": [], "after": [], None: []}
        if self.format.eos and not self.no_eos:
            if eos_id is None:
                raise UsageError(
                    f"the format {self.format_name} separates documents with EOS, and the config of the tokenizer "
                    f"{vocabulary.id} names none",
                    "name the token with --eos TOKEN, or do without with --no-eos",
                )
            separators[self.format.eos].append(eos_id)
        if "--bos" in ids:
            separators["before"].append(ids["--bos"])
        before, after = tuple(separators["before"]), tuple(separators["after"])
        return Encoding(vocabulary.id, vocabulary.size, dtype, before, after), eos_id


def _token_id(tokenizer: Tokenizer, flag: str, token: str) -> int:
    found = tokenizer.token_id(token)
    if found is None:
        raise UsageError(f'{flag}: the tokenizer has no token "{token}"', "give it as it is spelt in tokenizer.json")
    return found
