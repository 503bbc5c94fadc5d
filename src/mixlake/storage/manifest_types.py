"""The keys of an export's `manifest.json`, which is also what `Lake.export` returns. `verify` checks a file by them."""

from typing import Any, NotRequired, TypedDict


class FileEntry(TypedDict):
    file: str  # relative to the export's folder
    # Every export writes these two. `verify` reports an entry that lacks them, and goes on.
    sha256: NotRequired[str]
    bytes: NotRequired[int]


class ShardEntry(FileEntry):
    docs: int
    tokens: int
    sources: list[str]
    ended: NotRequired[int]  # how many of its documents are chats that end in `chat_eos` of themselves
    companions: NotRequired[list[FileEntry]]  # the shard's other files, such as its index
    value: NotRequired[str]  # of `val_by`, in `val_parts`


class TokenizerEntry(TypedDict):
    id: str
    vocab_size: int
    sha256: str
    eos_id: int | None
    file: NotRequired[str]  # only if the export was made with another tokenizer than the lake's


class Separators(TypedDict):
    """The token ids that the shards hold around each document."""

    before: list[int]
    after: list[int]


class LayoutEntry(TypedDict):
    """How to read a shard."""

    dtype: str
    header: str
    offsets: str
    doc_slice: str
    resume_cursor: str
    tokens_per_shard_target: int
    row_token_cap: int  # the most tokens that a document can have; 0 if there is no limit
    shuffle_seed_base: int
    separators: Separators
    columns: NotRequired[list[str]]
    masks: NotRequired[bool]  # true if some tokens have no loss
    chat_eos: NotRequired[int]  # the id that is not put after a chat which ends in it
    pack: NotRequired[int]  # the most ids in a packed row


class HoldoutEntry(TypedDict):
    stride: int
    note: str


class StageEntry(TypedDict):
    """What became of one source's rows."""

    tokens: int  # of its kept documents
    docs_seen: int
    dropped: dict[str, int]  # by reason
    target: int | None  # its budget
    complete: bool  # false if a time limit stopped it short of that


class PhaseEntry(TypedDict):
    name: str | None
    first_shard: int
    first_token: int
    tokens: int


class DroppedEntry(TypedDict):
    docs: int
    tokens: int


class LengthsEntry(TypedDict):
    """How long the train documents are, with their separators."""

    longest: int
    over: dict[str, DroppedEntry]  # the documents that are longer than each length at which a trainer crops
    packed_rows: NotRequired[int]  # how many rows they fill, with `pack`


class ContaminationEntry(TypedDict):
    """What the benchmarks and masks have dropped."""

    # With masks, these two may be whatever the outside audit has stated.
    criterion: Any
    k: Any  # the words in an n-gram
    docs_dropped: int
    tokens_dropped: int
    per_source: dict[str, DroppedEntry]


class Manifest(TypedDict):
    """What an export holds, and what it was made from."""

    format: str
    format_version: int
    plan: str  # the plan's digest
    snapshot: NotRequired[str]  # the first release wrote neither this nor `recipe`
    tokenizer: TokenizerEntry
    layout: LayoutEntry
    val_holdout: HoldoutEntry
    stage: dict[str, StageEntry]  # by source
    staged_tokens: int
    shards: list[ShardEntry]
    val_shards: list[ShardEntry]
    n_shards: int
    total_tokens: int
    val_tokens: int
    distinct_sources_per_shard_min: int
    recipe: NotRequired[dict[str, Any]]
    after: NotRequired[str]  # the snapshot that this one goes on from
    phases: NotRequired[list[PhaseEntry]]
    lengths: NotRequired[LengthsEntry]  # in a format whose trainers crop documents
    val_by: NotRequired[str]
    val_parts: NotRequired[list[ShardEntry]]
    extra_files: NotRequired[list[FileEntry]]
    contamination_filter: NotRequired[ContaminationEntry]
