"""Run the verdict SQL for each source in turn."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from mixlake.attributes.declared import Declarations
from mixlake.attributes.matches import Matches
from mixlake.attributes.protocol import Attribute
from mixlake.attributes.sketch import Sketch
from mixlake.attributes.sql import ExcludeCondition, FilterCondition
from mixlake.catalog import schemas
from mixlake.catalog.keys import parts_digest, table_key
from mixlake.catalog.model import AttributeFiles, Part, SnapshotRecord, Verdicts
from mixlake.catalog.views import blaming_damage, rows_digest, stage_view, view_over
from mixlake.erasure.matching import Listed, Twins
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.recipe.fields import non_default
from mixlake.recipe.model import Recipe, Source
from mixlake.storage.lake_files import LakeFiles, Stored
from mixlake.text.minhash import band_width
from mixlake.verdicts.near import NearIndex
from mixlake.workers.database import Connection, connect, run, script
from mixlake.workers.executors import Workers

_SMALL_VERDICTS_BYTES = 256_000  # about 10,000 rows, which take no longer to read than their file does to open
_ROUNDS = 3  # each resolves one more link of every chain; what is left after these goes through one ordered pass
_RESOLVED = pa.schema([("ordinal", pa.int64()), ("twin", pa.int64()), ("similarity", pa.float64())])


def benchmark_scans(recipe: Recipe, snapshot: SnapshotRecord) -> list[Matches]:
    return [
        Matches(each.name, snapshot.benchmarks[each.name].table, each.matching(recipe.contamination), each.min_matches)
        for each in recipe.benchmarks
    ]


@dataclass(frozen=True)
class VerdictInputs:
    """What verdicts are made from: the recipe, and a snapshot that has its tokenizer, stages and lists."""

    lake: LakeFiles
    recipe: Recipe
    snapshot: SnapshotRecord
    declared: Declarations
    lists: Sequence[Attribute] = ()  # those that find the listed rows and their twins
    part_counts: Mapping[str, int] = field(default_factory=dict)  # by source, where only leading stage files are tried

    @cached_property
    def parts(self) -> dict[str, list[Part]]:
        stages = ((each.name, self.snapshot.stages[each.name]) for each in self.recipe.sources)
        return {name: stage.parts.read(self.lake)[: self.part_counts.get(name)] for name, stage in stages}

    @cached_property
    def attributes(self) -> list[Attribute]:
        """Those that the verdicts read."""
        recipe = self.recipe
        return [
            *benchmark_scans(recipe, self.snapshot),
            *self.lists,
            *self.declared.conditions,
            *([Sketch(band_width(recipe.dedup.near))] if recipe.dedup.near else []),
        ]

    def key(self, source: Source, before: Verdicts | None) -> str:
        """The key of the verdicts on `source`, after the verdicts on the source `before` it."""
        stage = self.snapshot.stages[source.name]
        return table_key(
            "verdicts",
            3,
            non_default(self.recipe.dedup) | ({"budget": source.tokens} if source.tokens else {}),
            [each.key for each in self.attributes if each.is_for(source.name)],
            [each.name for each in self.recipe.excludes],
            (source.name, stage.key, stage.settings),
            before and (before.key, before.rows),
        )


def reusable_verdicts(inputs: VerdictInputs, known: Iterable[Verdicts]) -> list[Verdicts]:
    """The verdicts on the leading sources that the lake already has."""
    by_key: dict[str, list[Verdicts]] = {}
    for each in known:
        by_key.setdefault(each.key, []).append(each)

    def holds(verdicts: Verdicts) -> bool:
        parts = inputs.parts[verdicts.source]
        read = parts[: verdicts.part_count] if verdicts.meets_budget else parts  # later rows do not matter to it
        files = filter(None, (verdicts.table, verdicts.contamination))
        return verdicts.parts == parts_digest(read) and all(map(inputs.lake.is_intact, files))

    judged: list[Verdicts] = []
    for source in inputs.recipe.sources:
        candidates = by_key.get(inputs.key(source, judged[-1] if judged else None), ())
        if (found := next(filter(holds, candidates), None)) is None:
            break
        judged.append(found)
    return judged


def judge(
    inputs: VerdictInputs,
    values: Mapping[str, AttributeFiles],
    reused: Sequence[Verdicts],
    scratch: Path,
    workers: Workers,
    progress: Progress,
    check: Callable[[str, int], None],
) -> Generator[Verdicts, None, None]:
    """The verdicts on each source after those of `reused`. `values` must have the attributes that `inputs` names.

    `check` is told each source and the ordinal at which its budget is met, and may refuse.
    """
    judged, sources = list(reused), inputs.recipe.sources
    parts = [part for own in inputs.parts.values() for part in own]
    workers.rest()
    with (
        progress.step("verdicts", len(sources), "sources", len(judged)) as meter,
        blaming_damage(inputs.lake, parts),
        connect(workers.resources, scratch) as connection,
    ):
        connection.execute(stage_view("whole_stage", inputs.lake, parts))
        judging = _Judge(connection, inputs, values, scratch, workers, progress, check)
        for source in sources[len(judged) :]:
            judged.append(judging.decide(source, judged))
            meter.update(len(judged))
            yield judged[-1]


class _Judge:
    """One DuckDB connection, at work on one source after another."""

    def __init__(
        self,
        connection: Connection,
        inputs: VerdictInputs,
        values: Mapping[str, AttributeFiles],
        scratch: Path,
        workers: Workers,
        progress: Progress,
        check: Callable[[str, int], None],
    ) -> None:
        self._db, self._inputs, self._lake, self._recipe = connection, inputs, inputs.lake, inputs.recipe
        self._scratch, self._workers, self._progress, self._check = scratch, workers, progress, check
        self._values = [
            (each, values.get(each.key, AttributeFiles()).by_part(self._lake)) for each in inputs.attributes
        ]
        self._copied = 0  # the sources whose verdicts `_attach_earlier` has seen
        self._indexed = 0  # the sources whose kept documents the near index knows
        dedup, keyed = self._recipe.dedup, [source.name for source in self._recipe.sources if source.key]
        run(connection, "verdicts/setup", exact=dedup.exact, keys=dedup.keys, keyed=keyed)

    def _attach(self, name: str, files: Sequence[Stored | None], schema: pa.Schema) -> None:
        self._db.execute(view_over(name, self._lake, files, schema))

    def _attach_earlier(self, tables: Sequence[Stored]) -> None:
        """Small tables are copied into the database once. Otherwise each source would open every earlier one's file."""
        new = [each for each in tables[self._copied :] if each.size <= _SMALL_VERDICTS_BYTES]
        self._copied = len(tables)
        self._attach("new_verdicts", new, schemas.VERDICTS)
        self._attach("large_verdicts", [each for each in tables if each.size > _SMALL_VERDICTS_BYTES], schemas.VERDICTS)
        run(self._db, "verdicts/earlier")

    def _files_of(self, kind: type, parts: Mapping[str, Sequence[Part]]) -> list[Stored | None]:
        return [
            entries[part.id].table
            for each, entries in self._values
            if isinstance(each, kind)
            for source, own in parts.items()
            for part in own
            if each.applies_to(source, part)
        ]

    @cached_property
    def _near(self) -> NearIndex | None:
        threshold, stage, tokenizer = self._recipe.dedup.near, self._inputs.parts, self._inputs.snapshot.tokenizer
        if not (threshold and tokenizer):
            return None
        self._attach("sketches", self._files_of(Sketch, stage), schemas.SKETCHES)
        return NearIndex(
            self._db,
            self._lake,
            tokenizer,
            self._scratch,
            list(stage.items()),
            threshold,
            self._workers,
            self._progress,
        )

    def decide(self, source: Source, earlier: Sequence[Verdicts]) -> Verdicts:
        db, lake, rank, near = self._db, self._lake, len(earlier), self._near
        parts = self._inputs.parts[source.name]
        db.execute(stage_view("staged", lake, parts))
        self._attach_earlier([each.table for each in earlier])
        self._attach("matches", matches := self._files_of(Matches, own := {source.name: parts}), schemas.CONTAMINATION)
        self._attach("caught", self._files_of(ExcludeCondition, own), schemas.CAUGHT)
        self._attach("rejections", self._files_of(FilterCondition, own), schemas.REJECTED)
        self._attach("listed", self._files_of(Listed, own), schemas.LISTED)
        self._attach("twins", self._files_of(Twins, own), schemas.TWINS)
        contested = run(
            db,
            "verdicts/candidates",
            rank=rank,
            source=source.name,
            lists=[exclude.name for exclude in self._recipe.excludes],
            filters=[each.name for each in self._recipe.filters],
            benchmarks=[benchmark.name for benchmark in self._recipe.benchmarks],
        ).fetchall()[0][0]
        if contested:
            self._resolve_duplicates(rank)
        kept_tokens, last_ordinal = run(db, "verdicts/budget", budget=source.tokens).fetchall()[0]
        self._check(source.name, last_ordinal)
        if near and contested and source.tokens:
            for documents in self._documents("near/beyond_budget"):
                near.remove(documents)

        def write(name: str, stem: str) -> Stored:
            return lake.trust(lake.add(stem, lambda path: run(db, name, path=str(path))))

        read = parts[: 1 + sum(part.end < last_ordinal for part in parts)]
        table = write("verdicts/reasons", "verdicts/source")
        contamination = write("verdicts/matches", "contamination/source") if any(matches) else None
        return Verdicts(
            source=source.name,
            key=self._inputs.key(source, earlier[-1] if earlier else None),
            part_count=len(read),
            parts=parts_digest(read),
            rows=rows_digest(db, lake, read, table, contamination),
            budget=source.tokens,
            kept_tokens=kept_tokens,
            last_ordinal=min(last_ordinal, read[-1].end if read else 0),
            table=table,
            contamination=contamination,
            warnings=tuple(self._warnings(source)),
        )

    def _warnings(self, source: Source) -> Iterator[str]:
        """Warnings about rows that a rule let through, which the recipe's author may not expect."""
        for name, count in run(self._db, "verdicts/rejected_for_null").fetchall() if self._recipe.filters else ():
            yield (
                f'filter "{name}" rejects {counted(count, "row")} of {source.label} for a null; '
                "to keep such rows, use coalesce or IS NULL in keep, or limit the filter with sources"
            )

    def _resolve_duplicates(self, rank: int) -> None:
        db, near = self._db, self._near
        undecided = run(db, "verdicts/contenders").fetchall()[0][0]
        for _ in range(_ROUNDS):
            if undecided:
                undecided = run(db, "verdicts/round").fetchall()[0][0]
        if near:
            for documents in self._documents("near/kept", indexed=self._indexed):
                near.add_all(documents)
            self._indexed = rank + 1
            if undecided:
                near.measure_ahead(self._documents("near/undecided"), undecided)
        if undecided:
            self._resolve_in_order(undecided)
        run(db, "verdicts/duplicates")

    def _documents(self, name: str, **values: int) -> Iterator[np.ndarray]:
        for batch in self._db.sql(script(name), params=values).to_arrow_reader(8192):
            yield batch["document"].to_numpy().astype(np.uint32)

    def _resolve_in_order(self, count: int) -> None:
        """The plain loop, over the few rows that the rounds left: long chains, and those that resemble another."""
        near = self._near
        hash_taken, key_taken = bytearray(count + 1), bytearray(count + 1)
        with self._db.cursor() as inserter:
            for batch in self._db.sql(script("verdicts/undecided")).to_arrow_reader(65_536):
                resolved = []
                for ordinal, hash_group, key_group, document in zip(*batch.to_pydict().values(), strict=True):
                    if hash_taken[hash_group] or key_taken[key_group]:
                        continue
                    twin = near.nearest_kept(document) if near and document else None
                    if not twin:
                        hash_taken[hash_group], key_taken[key_group] = hash_group > 0, key_group > 0
                        if near and document:
                            near.add(document)
                    resolved.append(dict(zip(_RESOLVED.names, (ordinal, *(twin or (None, None))), strict=True)))
                inserter.from_arrow(pa.Table.from_pylist(resolved, _RESOLVED)).insert_into("resolved")
        run(self._db, "verdicts/resolved")
