"""The formats, and the checks that an export can be made, which come before any work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mixlake.catalog.model import TokenizerPin
from mixlake.errors import UsageError, suggestion
from mixlake.export.formats import bin, ds, flat, jsonl, llmc, masks, megatron, olmo, parquet
from mixlake.export.formats.base import Encoding, Format
from mixlake.extensions.sql import columns_in
from mixlake.extensions.tokenizers import fetch_tokenizer
from mixlake.messages.progress import Progress
from mixlake.recipe.model import Source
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
_LONGEST_ROW = 1 << 24


def format_for(name: str, encoding: Encoding) -> Format:
    """The format with the columns and the files that packing and chats add to it."""
    format = FORMATS[name]
    if format.masks == "beside":
        has_ends = encoding.chat_eos is not None and not format.eos
        return masks.with_files_beside(format, (masks.MASK,) * encoding.has_masks + (masks.ENDS,) * has_ends)
    return parquet.HF_PACKED if format is parquet.HF and encoding.pack else format


def is_shard_file(name: str) -> bool:
    """Whether some export could have a shard with a file of this name."""
    with_chats = Encoding("", 0, "", has_masks=True, chat_eos=0)
    return any(format_for(each, with_chats).split_and_number(name) for each in FORMATS)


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
    pack: int | None = None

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
        if self.pack is not None:
            if self.format is not parquet.HF:
                raise UsageError(f"the format {self.format_name} has no rows to pack", "--pack is for --format hf")
            if type(self.pack) is not int or not 2 <= self.pack <= _LONGEST_ROW:
                raise UsageError(f"--pack must be a whole number from 2 to {_LONGEST_ROW:,}, not {self.pack!r}")
            if self.columns:
                raise UsageError(
                    "a packed row holds several documents, so it has no --columns", "leave one of them out"
                )

    def check_sources(self, sources: Sequence[Source]) -> None:
        """Refuse what would lose a chat's mask or its control tokens."""
        for source in sources:
            if source.loss_on != "all" and not self.format.masks and self.format is not jsonl.JSONL:
                able = ", ".join(name for name, format in FORMATS.items() if format.masks)
                raise UsageError(
                    f"{source.label} has a loss mask, for which the format {self.format_name} has no place",
                    f'to train on every token, set loss = "all" in that source; or choose one of: {able}',
                )
            if source.has_template and self.tokenizer:
                raise UsageError(
                    f"--tokenizer cannot tokenise the chats of {source.label}, whose template belongs to one tokenizer",
                    "set tokenizer in a recipe that extends this one, and build that",
                )

    def for_sources(self, encoding: Encoding, eos_id: int | None, sources: Sequence[Source], seed: int) -> Encoding:
        """`encoding` with what packing and these sources' chats add to it."""
        self.check_sources(sources)
        has_templates = any(source.has_template for source in sources)
        # In a format without separators, it is `ShardReader` that puts EOS after each document.
        gets_eos = bool(encoding.after) or (self.format.masks and not self.format.eos)
        return replace(
            encoding,
            has_masks=bool(self.format.masks) and any(source.loss_on != "all" for source in sources),
            chat_eos=eos_id if has_templates and gets_eos else None,
            pack=self.pack,
            seed=seed if self.pack else 0,
        )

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
