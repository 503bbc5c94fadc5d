"""Read a format 1 catalog as one mix named "default"."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mixlake.catalog import model
from mixlake.catalog.keys import LOCATION_KEYS, address, masks_digest
from mixlake.catalog.legacy.format2 import DEFAULTS, modernised
from mixlake.catalog.recipes import recorded_overrides, recorded_recipe
from mixlake.recipe.fields import non_default
from mixlake.recipe.location import Location
from mixlake.recipe.model import Source
from mixlake.storage.digests import digest_of
from mixlake.storage.folders import DEFAULT_MIX
from mixlake.storage.lake_files import TOKENIZER, LakeFiles, Stored
from mixlake.text.minhash import band_width


class _Record(Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class _File(_Record, kw_only=True):
    path: str
    size: int
    sha256: str
    stamp: str


class _Part(_File, kw_only=True):
    end: int
    rows: int
    tokens: int
    text_bytes: int
    key_columns: tuple[str, ...] = ()
    scans: Any = None  # made by rules that have since been corrected


class _Stage(_Record, kw_only=True):
    settings: str
    address: str = ""
    commit: str | None = None
    file_count: int = 0
    files: list[tuple[str, str, str]] = []  # name, digest and stamp
    parts: list[_Part] = []
    cursor: int = 0
    cut_by_time: bool = False
    salvaging: bool = False


class _Tokenizer(_Record, kw_only=True):
    id: str
    sha256: str
    vocab_size: int
    eos_id: int | None
    eos_named: tuple[str | int, ...] = ()
    commit: str | None = None


class _List(_Record, kw_only=True):
    settings: str
    commit: str | None
    files: list[tuple[str, str, str]]
    table: _File
    entries: int


class _Verdicts(_Record, kw_only=True):
    source: str
    identity: str
    budget: int | None
    kept_tokens: int
    parts: list[_File]
    table: _File
    contamination: _File | None = None


class _Masks(_Record, kw_only=True):
    summary: _File
    by_source: dict[str, _File]


class _Plan(_Record, kw_only=True):
    identity: str
    digest: str
    table: _File
    mix: _File
    masked: _File | None = None


class _Catalog(_Record, kw_only=True):
    format_version: int
    checksum: str
    lake_id: str
    mirrors: dict[str, str] = {}
    recipe: model.RecipeRecord | None = None
    tokenizer: _Tokenizer | None = None
    stage: dict[str, _Stage] = {}
    benchmarks: dict[str, _List] = {}
    exclusions: dict[str, _List] = {}
    verdicts: list[_Verdicts] = []
    pending: Any = None
    exclude_dir: str | None = None
    masks: _Masks | None = None
    mask_subjects: dict[str, str] = {}
    plan: _Plan | None = None


def _address_digest(source: Source) -> str:
    return digest_of([getattr(source, key) for key in LOCATION_KEYS], source.file_order)


def with_size(lake: LakeFiles, tokenizer: Stored) -> Stored:
    """The tokenizer's file with its size, which format 1 did not record."""
    path = lake.local(tokenizer)
    return replace(tokenizer, size=path.stat().st_size) if path.exists() else tokenizer


def decode(data: bytes, lake: LakeFiles | None) -> model.Catalog:
    """Its files are listed where format 1 has them."""
    old = msgspec.json.decode(data, type=_Catalog)
    catalog = model.Catalog(
        format_version=1, checksum="", lake_id=old.lake_id, mirrors=old.mirrors, mask_subjects=old.mask_subjects
    )
    return modernised(_Converter(old, lake).with_mix(catalog)) if old.recipe else catalog


class _Converter:
    def __init__(self, old: _Catalog, lake: LakeFiles | None) -> None:
        assert old.recipe
        self._old, self._lake = old, lake
        self._record = replace(old.recipe, exclude_dir=old.exclude_dir, defaults=DEFAULTS)
        self._recipe = recorded_recipe(self._record, lake.folder) if lake else recorded_recipe(self._record)

    def with_mix(self, catalog: model.Catalog) -> model.Catalog:
        old, recipe = self._old, self._recipe
        stages = {name: self._stage(name, stage) for name, stage in old.stage.items()}
        judged = {each.source: self._judged_stage(each, stages.get(each.source)) for each in old.verdicts}
        id = digest_of([each.identity for each in old.verdicts], old.plan and old.plan.digest)[:12]
        snapshot = model.SnapshotRecord(
            id=id,
            recipe=self._record,
            tokenizer=self._tokenizer(old.tokenizer) if old.tokenizer else None,
            stages=judged,
            benchmarks=self._lists(old.benchmarks, recipe.benchmarks),
            exclusions=self._lists(old.exclusions, recipe.excludes),
            verdicts=tuple(map(self._verdicts, old.verdicts)),
            masks=self._masks(old.masks) if old.masks else None,
            plan=self._plan(old.plan) if old.plan else None,
            superseded=bool(old.verdicts) and not self._fits_recipe(),
        )
        mix = model.MixRecord(
            recipe=self._record,
            present=id if judged else None,
            failed=None if judged else snapshot,
            stages=tuple(stage for name, stage in stages.items() if stage != judged.get(name)),
        )
        return replace(
            catalog, last_mix=DEFAULT_MIX, mixes={DEFAULT_MIX: mix}, snapshots={id: snapshot} if judged else {}
        )

    def _fits_recipe(self) -> bool:
        """Whether the verdicts and the plan are those of the recorded recipe, by the digests that format 1 kept."""
        old, content = self._old, self._record.content
        recipe = recorded_overrides(self._record).applied_to(self._recipe)
        sources = recipe.sources[: len(old.verdicts)]
        try:
            scans = [
                *(
                    ("benchmark", each.name, old.benchmarks[each.name].table.sha256, content["contamination"])
                    for each in recipe.benchmarks
                ),
                *(("where", each.name, each.where) for each in recipe.excludes if each.where),
                *([("sketch", band_width(recipe.dedup.near))] if recipe.dedup.near else []),
            ]
            lists = [old.exclusions[each.name].table.sha256 for each in recipe.excludes if not each.where]
            stages = [old.stage[source.name] for source in sources]
        except KeyError:
            return False
        names = [each.name for each in recipe.excludes]
        identity = digest_of(content["dedup"], [digest_of(*scan)[:16] for scan in scans], lists, names)
        identities = [
            identity := digest_of(identity, source.name, source.tokens, [part.sha256 for part in stage.parts])
            for source, stage in zip(sources, stages, strict=True)
        ]
        masks = masks_digest(self._masks(old.masks)) if old.masks and old.exclude_dir else None
        mix = content["mix"] | ({"tokens": recipe.mix.tokens} if recipe.mix.tokens else {})
        plan = digest_of(identities, mix, [(source.weight, source.max_epochs) for source in sources], masks)
        return identities == [each.identity for each in old.verdicts] and (not old.plan or old.plan.identity == plan)

    def _stored(self, file: _File) -> Stored:
        return Stored(path=file.path, size=file.size, sha256=file.sha256)

    def _files_read(self, files: list[tuple[str, str, str]]) -> tuple[model.FileRead, ...]:
        return tuple(model.FileRead(name, digest) for name, digest, _ in files)

    def _address(self, entry: Location) -> model.Address:
        found = address(entry, self._recipe.folder)
        return found if self._record.folders else model.Address(portable=found.portable)

    def _stage(self, name: str, old: _Stage) -> model.Stage:
        source = next((each for each in self._recipe.sources if each.name == name), None)
        parts = tuple(
            model.Part(
                **msgspec.structs.asdict(self._stored(each)),
                **{key: getattr(each, key) for key in ("end", "rows", "tokens", "text_bytes", "key_columns")},
            )
            for each in old.parts
        )
        return model.Stage(
            source=name,
            key=old.settings,
            address=self._address(source) if source and _address_digest(source) == old.address else model.Address(),
            files=model.FilesRead(count=len(old.files), newest=self._files_read(old.files)),
            parts=model.Parts(count=len(parts), newest=parts),
            checked=old.cursor,
            **{key: getattr(old, key) for key in ("commit", "file_count", "cursor", "cut_by_time", "salvaging")},
        )

    def _judged_stage(self, verdicts: _Verdicts, stage: model.Stage | None) -> model.Stage:
        """The stage that the verdicts were made from. An interrupted run may since have begun another."""
        judged = [each.path for each in verdicts.parts]
        if stage and [part.path for part in stage.parts.newest[: len(judged)]] == judged:
            return stage
        # Only the files' names say where each ends: where the next begins.
        ends = [int(path.rpartition("/part-")[2].partition("-")[0]) for path in judged[1:]] + [2**62]
        parts = tuple(
            model.Part(**msgspec.structs.asdict(self._stored(each)), end=end, rows=0, tokens=0, text_bytes=each.size)
            for each, end in zip(verdicts.parts, ends, strict=False)
        )
        return model.Stage(source=verdicts.source, key="", parts=model.Parts(count=len(parts), newest=parts))

    def _tokenizer(self, old: _Tokenizer) -> model.TokenizerPin:
        file = Stored(path=TOKENIZER, size=0, sha256=old.sha256)
        file = with_size(self._lake, file) if self._lake else file
        facts = {key: getattr(old, key) for key in ("id", "vocab_size", "eos_id", "eos_named", "commit")}
        return model.TokenizerPin(file=file, **facts)

    def _lists(self, copies: dict[str, _List], entries: tuple[Location, ...]) -> dict[str, model.ListCopy]:
        return {
            entry.name: model.ListCopy(
                key=old.settings if old.settings == digest_of(non_default(entry)) else "",
                address=self._address(entry),
                commit=old.commit,
                files=self._files_read(old.files),
                table=self._stored(old.table),
                entries=old.entries,
            )
            for entry in entries
            if (old := copies.get(entry.name))
        }

    def _verdicts(self, old: _Verdicts) -> model.Verdicts:
        return model.Verdicts(
            source=old.source,
            key=old.identity,
            part_count=len(old.parts),
            parts="",
            rows=old.identity,
            last_ordinal=2**62,
            budget=old.budget,
            kept_tokens=old.kept_tokens,
            table=self._stored(old.table),
            contamination=self._stored(old.contamination) if old.contamination else None,
        )

    def _masks(self, old: _Masks) -> model.Masks:
        by_source = {name: self._stored(mask) for name, mask in old.by_source.items()}
        return model.Masks(summary=self._stored(old.summary), by_source=by_source)

    def _plan(self, old: _Plan) -> model.Plan:
        return model.Plan(
            key=old.identity,
            digest=old.digest,
            table=self._stored(old.table),
            mix=self._stored(old.mix),
            masked=self._stored(old.masked) if old.masked else None,
        )
