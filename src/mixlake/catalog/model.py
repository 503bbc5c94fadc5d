"""What `lake.json` records. Every record is frozen: a change makes a new one, which a transaction commits.

A release refuses a catalog that has a field which it does not know. Defaults are not written, so a field added
later needs only a default; any other change needs a new format version.
"""

import json
import os
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from mixlake.catalog.paged import Paged
from mixlake.storage.folders import DEFAULT_MIX
from mixlake.storage.lake_files import LakeFiles, Stored

FORMAT_VERSION = 3
FILE_STRIDE = 10**10  # ordinal = file index × FILE_STRIDE + row


def files_begun(cursor: int) -> int:
    """The number of input files that have a row at or before the ordinal `cursor`."""
    return -(-cursor // FILE_STRIDE)


class Record(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The base of the catalog's records."""


class Part(Stored, frozen=True, kw_only=True):
    """A stage file. It holds every row of its source after the previous part's `end`, up to its own."""

    end: int
    rows: int
    tokens: int  # of the rows that passed the gates
    text_bytes: int
    key_columns: tuple[str, ...] = ()
    extra_columns: tuple[str, ...] = ()  # those that not every stage file has
    erased: int = 0  # the number of its rows that have been erased
    is_outdated: bool = False  # whether it lacks a row that has since been restored, so that no new stage may take it

    @property
    def id(self) -> str:
        return self.sha256[:16]


class Parts(Paged[Part], frozen=True, kw_only=True):
    """A stage's files, in order."""

    def own_files(self) -> Iterator[Stored]:
        yield from (*self.older, *self.newest)


class FileRead(Struct, frozen=True, array_like=True):
    """An input file as it was when it was read."""

    name: str
    digest: str  # a second line has the release that parsed it, where that shapes the rows
    size: int = 0

    @property
    def content(self) -> str:
        return self.digest.partition("\n")[0]


class FilesRead(Paged[FileRead], frozen=True, kw_only=True):
    """The input files read so far, in order."""


class Address(Record, frozen=True, kw_only=True):
    """Digests of where a recipe said that some files are, for recognising them without opening them."""

    portable: str = ""  # without absolute folders and credentials; a pushed lake has only this one
    written: str = ""
    absolute: str = ""

    def matches(self, wanted: "Address", is_same_mix: bool) -> bool:
        """Whether both stand for the same files.

        Two recipes may write the same relative path for different files, so only the absolute one counts between mixes.
        One recipe may move with its files, so the written one counts within a mix.
        """
        if self.absolute == wanted.absolute:
            return True
        return is_same_mix and (self.written == wanted.written if self.written else self.portable == wanted.portable)


class Stage(Record, frozen=True, kw_only=True):
    """Consecutive rows of a source. Stages share the files that they have in common."""

    source: str
    key: str  # covers everything but the input files that shapes the rows; empty if no code of today's made them
    settings: str = ""  # covers only what the recipe says of that, and so is the same in every release
    address: Address = Address()
    commit: str | None = None  # of a Hub dataset
    file_count: int = 0  # of the source's input files, read or not
    files: FilesRead = FilesRead()
    parts: Parts = Parts()
    # It has every row after the ordinal `start`, up to `cursor`. Row 0 of a file stands for the end of the one before.
    start: int = 0  # 0 in a snapshot. The first of `files` is the input file that has this ordinal
    cursor: int = 0
    checked: int = 0  # the checksums that cover the rows up to this ordinal have passed
    cut_by_time: bool = False  # whether --sec-per-source stopped it
    salvaging: bool = False  # whether some of it was staged under `damaged_files = "salvage"`

    @property
    def exhausted(self) -> bool:
        """Whether every input file has been read to its end."""
        return self.cursor >= self.file_count * FILE_STRIDE

    def spans(self, lake: LakeFiles) -> list[tuple[int, Part]]:
        """Each stage file, with the ordinal after which it starts."""
        parts = self.parts.read(lake)
        return list(zip([self.start, *(part.end for part in parts)], parts, strict=False))


class Computed(Struct, frozen=True, array_like=True):
    """An attribute's values for one stage file."""

    part: str  # the stage file's id
    table: Stored | None  # None where no row has a value
    structure: str = "null"  # `kind`, as JSON
    stops_at: int | None = None  # the ordinal of the first row that is still to be computed

    @property
    def kind(self) -> Any:
        """The type of the values, as catalog/kinds.py describes it."""
        return json.loads(self.structure)


class AttributeFiles(Paged[Computed], frozen=True, kw_only=True):
    """In the order in which they were made. Of two entries for one stage file, the later counts."""

    def own_files(self) -> Iterator[Stored]:
        yield from filter(None, (*self.older, *(each.table for each in self.newest)))

    def by_part(self, lake: LakeFiles) -> dict[str, Computed]:
        return {each.part: each for each in self.read(lake)}


class TokenizerPin(Record, frozen=True, kw_only=True):
    """A snapshot's tokenizer: the lake's copy of its file, and what was found out about it."""

    id: str
    file: Stored
    vocab_size: int
    eos_id: int | None
    eos_named: tuple[str | int, ...] = ()  # what the configs said, to tell when they change
    commit: str | None = None

    @property
    def sha256(self) -> str:
        return self.file.sha256


class Protection(Record, frozen=True, kw_only=True):
    """Which of a benchmark's items can be recognised in a document."""

    key: str
    table: Stored
    unprotected: int  # the number of items that cannot be recognised
    items: int = 0  # 0 in a lake of format 2, which did not record it


class ListCopy(Record, frozen=True, kw_only=True):
    """The lake's copy of a benchmark's items or of an exclusion's entries."""

    key: str
    address: Address
    commit: str | None
    files: tuple[FileRead, ...]
    table: Stored
    entries: int
    version: int = 0  # of the code that read the files
    of_domains: bool = False
    protection: Protection | None = None  # of a benchmark
    prints: Stored | None = None  # of an exclusion's entries

    def own_files(self) -> Iterator[Stored]:
        yield from filter(None, (self.table, self.prints, self.protection.table if self.protection else None))


class Tombstones(Record, frozen=True, kw_only=True):
    """What the lake must not hold: the entries of erasing lists, and the fingerprints of the rows that they caught."""

    copies: tuple[Stored, ...] = ()  # the table, twice, since nothing could make it again
    entries: str = ""  # a digest of the entries that take twins
    tag: str = ""  # it changes whenever a copy that was made of the lake before may hold erased text
    is_applied: bool = False  # whether every table is known to be without what they cover
    lists_to_enter: tuple[ListCopy, ...] = ()  # lists that erase, and that the table does not have yet

    def own_files(self) -> Iterator[Stored]:
        yield from (*self.copies, *(each.table for each in self.lists_to_enter))


class Column(Record, frozen=True, kw_only=True):
    """An `[[attribute]]` in a snapshot's views."""

    name: str
    key: str
    sources: tuple[str, ...] | None = None


class Trained(Record, frozen=True, kw_only=True):
    """A classifier's model. Its table has weights by hash, and no word of any text."""

    key: str  # covers the settings, the examples and the files that the negatives were drawn from
    # The next five fields recognise the model without opening the examples or the sources.
    settings: str
    address: Address
    commit: str | None
    examples_digest: str
    sources_digest: str
    table: Stored
    bits: int  # of a bucket's number
    folds: int
    biases: tuple[float, ...]  # one for each output
    labels: tuple[str, ...] = ()
    measure: str  # "auc" for a probability, "spearman" for a number, "accuracy" for labels
    quality: float  # by that measure, on the held-out texts
    examples: int
    negatives: int
    held_out: int


class Verdicts(Record, frozen=True, kw_only=True):
    """The fate of one source's rows, up to its budget."""

    source: str
    key: str  # covers the rules, the budget and the earlier sources' rows
    part_count: int  # the leading stage files that hold its rows
    parts: str  # a digest of those
    rows: str  # a digest of the rows and their fates, wherever stage files end
    budget: int | None
    kept_tokens: int
    table: Stored
    contamination: Stored | None = None
    last_ordinal: int = 0  # no judged row comes after it
    warnings: tuple[str, ...] = ()  # found while judging, and repeated whenever these verdicts are reused

    @property
    def meets_budget(self) -> bool:
        return self.budget is not None and self.kept_tokens >= self.budget


class Masks(Record, frozen=True, kw_only=True):
    """The lake's copy of an outside audit's masks, from --exclude-dir."""

    summary: Stored  # filter.json
    by_source: dict[str, Stored]

    @property
    def by_name(self) -> dict[str, Stored]:
        """The files, by their names in the audit's folder."""
        return {"filter.json": self.summary} | {f"{name}.u8": mask for name, mask in self.by_source.items()}


class Plan(Record, frozen=True, kw_only=True):
    """The tables that say which document goes where in which shard."""

    key: str
    digest: str  # of its content, so the same for any lake that plans the same stream
    table: Stored
    mix: Stored
    masked: Stored | None = None
    # The documents that are not where their `split_hash` would put them. With `val_from`, those that may not train.
    leaked: Stored | None = None
    split_key: str = ""  # covers all that decides `leaked`
    pools: Stored | None = None  # without it, `table` has no phase, pool or piece
    warnings: tuple[str, ...] = ()  # found while planning, and repeated whenever this plan is reused

    def files(self) -> Iterator[Stored]:
        yield from filter(None, (self.table, self.mix, self.masked, self.leaked, self.pools))


class RecipeRecord(Record, frozen=True, kw_only=True):
    """A resolved recipe, the flags that go with it, and where it came from."""

    content: dict[str, Any]
    edits: dict[str, Any] = {}  # the flags that override the recipe, as the fields of `Overrides`
    exclude_dir: str | None = None  # "" if the user has said that there are no masks
    defaults: dict[str, Any] = {}  # those that its file was read with, where they are not today's
    name: str = DEFAULT_MIX  # the recipe's own, which --mix may have overridden
    file_name: str | None = None
    folders: tuple[str, ...] = ()  # relative to the lake, then absolute: whichever survives a move. Empty if pulled
    is_pulled: bool = False  # whether `content` came from the Hub, though a file here may have `file_name`
    pins: dict[str, str] = {}  # the digest of each function, file that one needs, model and outside table


class SnapshotRecord(Record, frozen=True, kw_only=True):
    """A recipe and its tables. Only a failed run's may lack a tokenizer or verdicts."""

    id: str = ""
    recipe: RecipeRecord
    tokenizer: TokenizerPin | None = None
    stages: dict[str, Stage] = {}
    benchmarks: dict[str, ListCopy] = {}
    exclusions: dict[str, ListCopy] = {}
    attributes: tuple[str, ...] = ()  # their keys
    columns: tuple[Column, ...] = ()
    classifiers: dict[str, Trained] = {}  # by the attribute's name
    conditions: dict[str, str] = {}  # the key of each exclusion's `where`, by its title
    after: str | None = None  # the id of the snapshot that `mix.after` stands for
    val_from: str | None = None  # the id of the snapshot whose validation split it has
    verdicts: tuple[Verdicts, ...] = ()
    masks: Masks | None = None
    plan: Plan | None = None
    mixes: tuple[str, ...] = ()  # the names that it has been built under
    lost: str = ""  # for a warning about its exports: which of their documents have been erased
    superseded: bool = False  # whether `recipe` is that of a later run, and not the one that made these tables

    @property
    def builds_on(self) -> list[str]:
        """The ids of the other snapshots that it needs."""
        return list(filter(None, (self.after, self.val_from)))

    def small_files(self) -> Iterator[Stored]:
        """Its files apart from the stage and the attributes."""
        yield from (
            file for each in (*self.benchmarks.values(), *self.exclusions.values()) for file in each.own_files()
        )
        yield from (file for each in self.verdicts for file in (each.table, each.contamination) if file)
        yield from (each.table for each in self.classifiers.values())
        yield from [self.tokenizer.file] if self.tokenizer else ()
        yield from self.masks.by_name.values() if self.masks else ()
        yield from self.plan.files() if self.plan else ()


class MixRecord(Record, frozen=True, kw_only=True):
    """A name's snapshots, and the work that its next run can go on from."""

    recipe: RecipeRecord  # what `build` uses when no recipe is named
    present: str | None = None
    previous: str | None = None
    failed: SnapshotRecord | None = None  # the run since `present` that has not succeeded
    stages: tuple[Stage, ...] = ()  # those that its runs have written and `present` does not hold, the latest first
    verdicts: tuple[Verdicts, ...] = ()  # that its runs have made on the way, and no snapshot holds
    classifiers: dict[str, Trained] = {}  # that its runs have trained, by the attribute's name


class Catalog(Record, frozen=True, kw_only=True):
    """All that `lake.json` records."""

    format_version: int
    checksum: str
    lake_id: str  # tells a lake's copies from other lakes
    mirrors: dict[str, str] = {}  # for each Hub repo, what this lake last saw there
    last_mix: str | None = None  # the one last built; while none is, the one last tried
    mixes: dict[str, MixRecord] = {}
    snapshots: dict[str, SnapshotRecord] = {}
    attributes: dict[str, AttributeFiles] = {}  # by key
    mask_subjects: dict[str, str] = {}  # by audit and mask: the digest of the documents that it was first applied to
    exports: dict[str, str] = {}  # the snapshot at each URL. A push moves these here from their side files
    tombstones: Tombstones | None = None  # None until a list erases

    @classmethod
    def new(cls) -> "Catalog":
        return cls(format_version=FORMAT_VERSION, checksum="", lake_id=os.urandom(16).hex())

    @property
    def is_upgraded(self) -> bool:
        """Whether the lake is stored in today's format. Until it is, a reader writes nothing in it."""
        return self.format_version == FORMAT_VERSION

    def all_snapshots(self) -> list[SnapshotRecord]:
        """The kept snapshots, and those of failed runs."""
        return [*self.snapshots.values(), *(mix.failed for mix in self.mixes.values() if mix.failed)]

    def all_stages(self) -> list[Stage]:
        """Every stage, whether or not a snapshot has it yet. One that several have comes several times."""
        loose = (stage for mix in self.mixes.values() for stage in mix.stages)
        return [*loose, *(stage for snapshot in self.all_snapshots() for stage in snapshot.stages.values())]

    def stages_for(self, name: str) -> list[tuple[Stage, bool]]:
        """Each distinct stage, and whether it is the mix `name`'s own. Those come first, the present ones leading."""
        own = [stage for snapshot in self.snapshots_of(name)[:1] for stage in snapshot.stages.values()]
        own += self.mixes[name].stages if name in self.mixes else ()
        own += [stage for snapshot in self.snapshots_of(name)[1:] for stage in snapshot.stages.values()]
        is_own = dict.fromkeys(own, True)
        return [*is_own.items(), *((stage, False) for stage in dict.fromkeys(self.all_stages()) if stage not in is_own)]

    def all_verdicts(self) -> list[Verdicts]:
        return [verdicts for holder in (*self.all_snapshots(), *self.mixes.values()) for verdicts in holder.verdicts]  # type: ignore[attr-defined]

    def snapshots_of(self, name: str) -> list[SnapshotRecord]:
        """A mix's present snapshot, its failed run and its previous snapshot, as far as it has them."""
        if (mix := self.mixes.get(name)) is None:
            return []
        present, previous = (None if id is None else self.snapshots[id] for id in (mix.present, mix.previous))
        return list(filter(None, (present, mix.failed, previous)))
