"""A snapshot's tables, and the references that lead to one."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mixlake.catalog.holds import exported_snapshot
from mixlake.catalog.model import AttributeFiles, Catalog, Computed, Part, Plan, SnapshotRecord, TokenizerPin
from mixlake.catalog.recipes import recorded_overrides, recorded_recipe
from mixlake.catalog.values import Values
from mixlake.errors import StaleError, UsageError, suggestion
from mixlake.messages.progress import Progress
from mixlake.recipe.model import Recipe, with_sources
from mixlake.storage.folders import PathLike, is_url
from mixlake.storage.lake_files import LakeFiles, Stored
from mixlake.storage.manifests import load_manifest
from mixlake.storage.places import Place, place_of


@dataclass(frozen=True)
class Tables:
    """A snapshot in its lake. Its files stay in place while `reading` or a transaction holds it."""

    lake: LakeFiles
    catalog: Catalog
    snapshot: SnapshotRecord
    label: str  # how the user referred to it
    mix: str | None = None  # the name that points at it, if it was reached by that name
    export: Place | None = None  # the export that it was reached by

    @cached_property
    def recipe(self) -> Recipe:
        """The recipe with its flags applied, and only the sources that were judged."""
        record = self.snapshot.recipe
        recipe = recorded_overrides(record).applied_to(recorded_recipe(record, self.lake.folder))
        return with_sources(recipe, [source for source in recipe.sources if source.name in self.parts])

    @cached_property
    def parts(self) -> dict[str, list[Part]]:
        """For each judged source, in order, the stage files that hold its judged rows."""
        stages = self.snapshot.stages
        return {
            each.source: stages[each.source].parts.read(self.lake)[: each.part_count] for each in self.snapshot.verdicts
        }

    @property
    def all_parts(self) -> list[Part]:
        return [part for parts in self.parts.values() for part in parts]

    def stage_files(self) -> Iterator[tuple[str, int, Part]]:
        """Each of `all_parts`, with its source and the ordinal after which it starts."""
        for source, parts in self.parts.items():
            for start, part in zip([0, *(each.end for each in parts)], parts, strict=False):
                yield source, start, part

    @property
    def files(self) -> list[Stored]:
        """Every file that the views read."""
        attributes = (file for values in self.values.values() for file, _ in values.files())
        return [*self.all_parts, *self.snapshot.small_files(), *attributes]

    @property
    def tokenizer(self) -> TokenizerPin:
        if self.snapshot.tokenizer is None or not self.snapshot.verdicts:
            raise StaleError(f"{self.label} has no verdicts yet", "run `mixlake build`")
        return self.snapshot.tokenizer

    @property
    def plan(self) -> Plan:
        if self.snapshot.plan is None:
            raise StaleError(f"{self.label} has no plan yet", f"run `mixlake plan{self.mix_flag}`, or `build`")
        return self.snapshot.plan

    def of(self, id: str) -> "Tables":
        """Another snapshot of the same lake."""
        return Tables(self.lake, self.catalog, self.catalog.snapshots[id], f"the snapshot {id}")

    @property
    def sides(self) -> "list[tuple[Tables, list[str]]]":
        """The snapshots whose plans make up an export of this one, each with the splits that it gives."""
        lender = self.snapshot.val_from
        return [(self, ["train"]), (self.of(lender), ["val"])] if lender else [(self, ["train", "val"])]

    @property
    def default_name(self) -> str:
        """What an export's folder is named after."""
        return self.mix or self.snapshot.id

    @property
    def mix_flag(self) -> str:
        """What a suggested command needs in order to reach this mix: nothing, if it is the lake's only one."""
        return f" --mix {self.mix}" if self.mix and len(self.catalog.mixes) > 1 else ""

    def note_choice(self, progress: Progress) -> None:
        """Say which mix was taken for a user who named none, if there was a choice."""
        if len(self.catalog.mixes) > 1:
            progress.note(f"using {self.label}, which was built last; --mix chooses another")

    def attribute_files(self, key: str, parts: list[Part]) -> list[Stored | None]:
        """The file of the attribute `key` for each of these stage files; None where it has no value."""
        return [each.table if each else None for each in self.computed(key, parts)]

    def computed(self, key: str, parts: list[Part]) -> list[Computed | None]:
        """The catalog's entry of the attribute `key` for each of these stage files; None where it is not computed."""
        entries = self.catalog.attributes.get(key, AttributeFiles()).by_part(self.lake)
        return [entries.get(part.id) for part in parts]

    @cached_property
    def values(self) -> dict[str, Values]:
        """Each `[[attribute]]`'s values, by name."""
        found = {}
        for column in self.snapshot.columns:
            sources = [name for name in self.parts if column.sources is None or name in column.sources]
            parts = [part for name in sources for part in self.parts[name]]
            found[column.name] = Values.of(filter(None, self.computed(column.key, parts)))
        return found


def resolve(lake: LakeFiles, catalog: Catalog, ref: PathLike | None) -> Tables:
    """The snapshot that `ref` stands for. Raises UsageError if there is none.

    `ref` is a mix's name, NAME~1, NAME~failed, a snapshot's id or an export's folder or URL.
    None is the mix last built.
    """
    if ref is None:
        if catalog.last_mix is None:
            raise UsageError(f"the lake {lake} has no mix yet", "run `mixlake build`")
        ref = catalog.last_mix
    text = os.fspath(ref)
    name, tilde, which = text.partition("~")
    if isinstance(ref, str) and (mix := catalog.mixes.get(name)):
        if not tilde:
            snapshot = mix.failed if mix.present is None else catalog.snapshots[mix.present]
            return Tables(lake, catalog, snapshot or SnapshotRecord(recipe=mix.recipe), f'the mix "{name}"', mix=name)
        if which == "1" and mix.previous is not None:
            return Tables(lake, catalog, catalog.snapshots[mix.previous], text)
        if which == "failed" and mix.failed:
            return Tables(lake, catalog, mix.failed, text)
        if not os.path.isdir(text):
            lacking = {"1": "no previous snapshot", "failed": "no failed run"}.get(
                which, f"no ~{which}, only ~1 and ~failed"
            )
            raise UsageError(f'the mix "{name}" has {lacking}', "`mixlake mixes` lists what the lake keeps")
    if isinstance(ref, str) and ref:
        for snapshot in catalog.all_snapshots():
            if snapshot.id == ref:
                return Tables(lake, catalog, snapshot, f"the snapshot {ref}")
    if is_url(text):
        return _resolve_export(lake, catalog, place_of(text, "the export"))
    if os.path.isdir(text):
        return _resolve_export(lake, catalog, Path(text))
    raise UsageError(
        f'no mix or snapshot "{text}" is in {lake}, and no export is in such a folder',
        suggestion(Path(text).stem if text.endswith(".toml") else text, catalog.mixes) if catalog.mixes else "",
        "`mixlake mixes` lists what the lake keeps",
    )


def _resolve_export(lake: LakeFiles, catalog: Catalog, folder: Place) -> Tables:
    """The snapshot that the export in `folder` was made from."""
    manifest = load_manifest(folder)
    found = exported_snapshot(catalog, manifest.get("snapshot"), manifest.get("plan"))
    if found is None:
        raise StaleError(
            f"{folder} was exported from a plan that the lake {lake} does not have ({str(manifest.get('plan'))[:12]})",
            "name its lake with --lake, or build its recipe again under a new name with --mix",
        )
    return Tables(lake, catalog, catalog.snapshots[found], str(folder), export=folder)
