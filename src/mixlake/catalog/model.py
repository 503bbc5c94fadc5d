"""What `lake.json` records. A field added later needs a default; any other change needs a new format version."""

import os
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

FORMAT_VERSION = 1
FILE_STRIDE = 10**10  # ordinal = file index × FILE_STRIDE + row


class Stored(Struct, kw_only=True):
    """An immutable file of the lake."""

    path: str  # relative to the lake
    size: int
    sha256: str
    stamp: str  # see `stamp_of`; it differs after a copy, which then costs one hashing


class Part(Stored, kw_only=True):
    """A stage file. It holds every row of its source after the previous part's `end`, up to its own."""

    end: int
    rows: int
    tokens: int  # of the rows that passed the gates
    text_bytes: int
    key_columns: list[str] = []
    scans: dict[str, Stored | None] = {}  # by scan key; None where the scan found nothing


class FileRead(Struct, array_like=True):
    """An input file as it was when it was read."""

    name: str
    digest: str
    stamp: str


class SourceStage(Struct, kw_only=True):
    settings: str  # a digest of everything but the files that shapes the staged rows
    address: str = ""  # a digest of where the recipe said the files are
    commit: str | None = None
    file_count: int = 0
    files: list[FileRead] = []  # those read so far, in order
    parts: list[Part] = []
    cursor: int = 0  # every row up to this ordinal is staged; row 0 of a file stands for the end of the one before
    cut_by_time: bool = False
    salvaging: bool = False  # whether some of it was staged under `damaged_files = "salvage"`

    @property
    def exhausted(self) -> bool:
        return self.cursor >= self.file_count * FILE_STRIDE

    @property
    def tokens(self) -> int:
        return sum(part.tokens for part in self.parts)


class TokenizerPin(Struct, kw_only=True):
    id: str
    sha256: str
    vocab_size: int
    eos_id: int | None
    eos_named: list[str | int] = []  # what the configs said, to tell when they change
    commit: str | None = None


class ListCopy(Struct, kw_only=True):
    """The lake's copy of a benchmark's items or of an exclusion's entries."""

    settings: str
    commit: str | None
    files: list[FileRead]
    table: Stored
    entries: int


class SourceVerdicts(Struct, kw_only=True):
    source: str
    identity: str  # a digest of all that decides them, the earlier sources included
    budget: int | None
    kept_tokens: int
    parts: list[Stored]  # the stage that was judged; it outlives a restage until new verdicts replace these
    table: Stored
    contamination: Stored | None = None


class Masks(Struct, kw_only=True):
    summary: Stored  # filter.json
    by_source: dict[str, Stored]


class Plan(Struct, kw_only=True):
    identity: str  # a digest of the recipe, verdicts and masks that it was made from
    digest: str  # of its content, so the same for any lake that plans the same stream
    table: Stored
    mix: Stored
    masked: Stored | None = None


class RecipeRecord(Struct, kw_only=True):
    """The recipe last used, resolved, and where it came from."""

    content: dict[str, Any]
    edits: dict[str, Any] = {}
    file_name: str | None = None
    folders: list[str] = []  # relative to the lake, then absolute: whichever survives a move is used


class Catalog(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    checksum: str = ""
    lake_id: str = field(default_factory=lambda: os.urandom(16).hex())  # tells a lake's copies from other lakes
    mirrors: dict[str, str] = field(default_factory=dict)  # for each Hub repo, what this lake last saw there
    recipe: RecipeRecord | None = None
    tokenizer: TokenizerPin | None = None
    stage: dict[str, SourceStage] = field(default_factory=dict)
    benchmarks: dict[str, ListCopy] = field(default_factory=dict)
    exclusions: dict[str, ListCopy] = field(default_factory=dict)
    verdicts: list[SourceVerdicts] = field(default_factory=list)
    pending: list[SourceVerdicts] = field(default_factory=list)  # of an unfinished run, for the next to reuse
    exclude_dir: str | None = None
    masks: Masks | None = None
    mask_subjects: dict[str, str] = field(default_factory=dict)  # by audit and mask: the documents' digest
    plan: Plan | None = None

    def stored(self) -> Iterator[Stored]:
        """Every file that this catalog needs, beside `tokenizer.json`. A stage file may come twice."""
        for stage in self.stage.values():
            for part in stage.parts:
                yield part
                yield from filter(None, part.scans.values())
        for copy in (*self.benchmarks.values(), *self.exclusions.values()):
            yield copy.table
        for verdicts in (*self.verdicts, *self.pending):
            yield from filter(None, (*verdicts.parts, verdicts.table, verdicts.contamination))
        if self.masks:
            yield from (self.masks.summary, *self.masks.by_source.values())
        if self.plan:
            yield from filter(None, (self.plan.table, self.plan.mix, self.plan.masked))
