"""The formats, and the checks that an export can be made, which come before any work."""

from dataclasses import dataclass

import numpy as np

from mixlake.catalog.model import TokenizerPin
from mixlake.errors import UsageError, suggestion
from mixlake.export.formats import bin, ds, flat, jsonl, llmc, megatron, parquet
from mixlake.export.formats.base import Encoding, Format
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.tokenizer import Tokenizer

FORMATS = {
    each.name: each
    for each in (bin.BIN, bin.BIN32, megatron.MEGATRON, ds.DS, llmc.LLMC, flat.FLAT, parquet.PARQUET, jsonl.JSONL)
}


@dataclass(frozen=True)
class ExportOptions:
    """What the user asked for."""

    format_name: str = "bin"
    eos: str | None = None
    bos: str | None = None
    no_eos: bool = False

    def __post_init__(self) -> None:
        if self.format_name not in FORMATS:
            raise UsageError(f'there is no export format "{self.format_name}"', suggestion(self.format_name, FORMATS))
        if self.eos is not None and self.no_eos:
            raise UsageError("--eos and --no-eos contradict each other", "leave one of them out")
        if self.bos is not None and not self.format.eos:
            raise UsageError(f"the format {self.format_name} has no separators", "leave --bos out")

    @property
    def format(self) -> Format:
        return FORMATS[self.format_name]

    def resolve(self, pin: TokenizerPin, lake: LakeFiles) -> tuple[Encoding, int | None]:
        """How the ids are stored, and the EOS id for the manifest."""
        dtype = self.format.dtype(pin.vocab_size)
        if pin.vocab_size - 1 > np.iinfo(dtype).max:
            raise UsageError(
                f"the tokenizer {pin.id} has {pin.vocab_size:,} ids, and the format {self.format_name} holds "
                f"only 65,536 ({dtype})",
                "use --format bin32, which is the same layout with uint32 ids",
            )
        named = {flag: token for flag, token in (("--eos", self.eos), ("--bos", self.bos)) if token is not None}
        tokenizer = Tokenizer(lake.read(pin.file)) if named else None
        ids = {flag: _token_id(tokenizer, flag, token) for flag, token in named.items() if tokenizer}
        eos_id = ids.get("--eos", pin.eos_id)
        separators: dict[str | None, list[int]] = {"before": [], "after": [], None: []}
        if self.format.eos and not self.no_eos:
            if eos_id is None:
                raise UsageError(
                    f"the format {self.format_name} separates documents with EOS, and the config of the tokenizer "
                    f"{pin.id} names none",
                    "name the token with --eos TOKEN, or do without with --no-eos",
                )
            separators[self.format.eos].append(eos_id)
        if "--bos" in ids:
            separators["before"].append(ids["--bos"])
        return Encoding(pin.id, pin.vocab_size, dtype, tuple(separators["before"]), tuple(separators["after"])), eos_id


def _token_id(tokenizer: Tokenizer, flag: str, token: str) -> int:
    found = tokenizer.token_id(token)
    if found is None:
        raise UsageError(f'{flag}: the tokenizer has no token "{token}"', "give it as it is spelt in tokenizer.json")
    return found
