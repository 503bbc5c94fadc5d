"""Run the verdict SQL for each source in turn, reusing the verdicts whose inputs have not changed."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile

import pyarrow as pa

from mixlake.catalog import tables
from mixlake.catalog.model import Catalog, Part, SourceVerdicts, Stored
from mixlake.catalog.store import Writer, add_file, is_intact
from mixlake.catalog.views import blaming_damage, view_over
from mixlake.errors import UsageError
from mixlake.recipe.fields import table_of
from mixlake.recipe.model import Recipe, Source
from mixlake.runtime.database import Connection, connect, run, script
from mixlake.runtime.files import digest_of
from mixlake.runtime.progress import Progress
from mixlake.runtime.workers import Workers
from mixlake.verdicts.near import NearIndex
from mixlake.verdicts.scans import BenchmarkScan, WhereScan, scan_parts, scans_for

_ROUNDS = 3  # each settles one more link of every chain; what is left after these goes through one ordered pass
_SETTLED = pa.schema([("ordinal", pa.int64()), ("twin", pa.int64()), ("similarity", pa.float64())])


def _entry_lists(recipe: Recipe, catalog: Catalog) -> list[Stored]:
    return [catalog.exclusions[exclude.name].table for exclude in recipe.excludes if not exclude.where]


def identities(recipe: Recipe, catalog: Catalog) -> Iterator[str]:
    """For each source, a digest of everything that decides its verdicts."""
    identity = digest_of(
        table_of(recipe.dedup),
        [scan.key for scan in scans_for(recipe, catalog)],
        [each.sha256 for each in _entry_lists(recipe, catalog)],
        [exclude.name for exclude in recipe.excludes],
    )
    for source in recipe.sources:
        parts = [part.sha256 for part in catalog.stage[source.name].parts]
        identity = digest_of(identity, source.name, source.tokens, parts)
        yield identity


def judge(writer: Writer, recipe: Recipe, workers: Workers, progress: Progress) -> list[SourceVerdicts]:
    """The verdicts on what is staged of the recipe's sources. Earlier ones that still hold are reused."""
    catalog = writer.catalog
    reusable = {
        each.identity: each
        for each in (*catalog.verdicts, *catalog.pending)
        if all(is_intact(writer.lake, stored) for stored in (each.table, each.contamination) if stored)
    }
    wanted = list(identities(recipe, catalog))
    # An identity covers the earlier sources too, so the verdicts that still hold are the leading ones.
    judged = [reusable[identity] for identity in takewhile(reusable.__contains__, wanted)]
    for verdicts in judged:
        verdicts.parts = _plain(catalog.stage[verdicts.source].parts)
    if len(judged) == len(wanted):
        return judged
    parts = [part for source in recipe.sources for part in catalog.stage[source.name].parts]
    scan_parts(writer, parts, scans_for(recipe, catalog), workers, progress)
    workers.rest()
    with (
        progress.step("verdicts", len(wanted), "sources", len(judged)) as meter,
        blaming_damage(writer.lake, catalog),
        connect(workers.resources, writer.scratch) as connection,
    ):
        judging = _Judge(connection, writer, recipe, parts, workers, progress)
        for source, identity in list(zip(recipe.sources, wanted, strict=True))[len(judged) :]:
            judged.append(judging.decide(source, identity, judged))
            catalog.pending = [each for each in catalog.pending if each.source != source.name] + judged[-1:]
            writer.checkpoint()
            meter.update(len(judged))
    return judged


def _plain(parts: Sequence[Part]) -> list[Stored]:
    return [Stored(path=part.path, size=part.size, sha256=part.sha256, stamp=part.stamp) for part in parts]


class _Judge:
    """One DuckDB connection, at work on one source after another."""

    def __init__(
        self,
        connection: Connection,
        writer: Writer,
        recipe: Recipe,
        parts: Sequence[Part],
        workers: Workers,
        progress: Progress,
    ) -> None:
        self._db, self._writer, self._recipe = connection, writer, recipe
        self._workers, self._progress = workers, progress
        self._admitted = 0  # the sources whose kept documents the near index knows
        self._attach("whole_stage", parts, tables.stage_schema())
        run(connection, "verdicts/setup", exact=recipe.dedup.exact, keys=recipe.dedup.keys)
        self._attach("entries", _entry_lists(recipe, writer.catalog), tables.ENTRIES)

    def _attach(self, name: str, files: Sequence[Stored | None], schema: pa.Schema) -> None:
        self._db.execute(view_over(name, self._writer.lake, files, schema))

    @cached_property
    def _near(self) -> NearIndex | None:
        writer, recipe = self._writer, self._recipe
        if not recipe.dedup.near:
            return None
        stage = [(source.name, writer.catalog.stage[source.name].parts) for source in recipe.sources]
        return NearIndex(self._db, writer.lake, writer.scratch, stage, recipe.dedup.near, self._workers, self._progress)

    def decide(self, source: Source, identity: str, earlier: Sequence[SourceVerdicts]) -> SourceVerdicts:
        db, lake, rank, near = self._db, self._writer.lake, len(earlier), self._near
        parts = self._writer.catalog.stage[source.name].parts
        scans = scans_for(self._recipe, self._writer.catalog)
        found = {
            kind: [part.scans[scan.key] for scan in scans if isinstance(scan, kind) for part in parts]
            for kind in (BenchmarkScan, WhereScan)
        }
        self._attach("staged", parts, tables.stage_schema())
        self._attach("earlier_verdicts", [each.table for each in earlier], tables.VERDICTS)
        self._attach("matches", found[BenchmarkScan], tables.CONTAMINATION)
        self._attach("caught", found[WhereScan], tables.CAUGHT)
        contested = run(
            db,
            "verdicts/candidates",
            rank=rank,
            source=source.name,
            lists=[exclude.name for exclude in self._recipe.excludes],
            benchmarks=[benchmark.name for benchmark in self._recipe.benchmarks],
        ).fetchall()[0][0]
        if contested:
            self._settle_duplicates(rank)
        kept_tokens = run(db, "verdicts/budget", budget=source.tokens).fetchall()[0][0]
        for name, ordinal in run(db, "verdicts/unevaluated").fetchall():
            raise UsageError(
                f'exclude "{name}": its where fails on the row {source.name}:{ordinal}',
                "make it hold for every row, for example with TRY_CAST",
            )
        if near and contested and source.tokens:
            for document in self._column("near/beyond_budget"):
                near.withdraw(document)

        def write(name: str, stem: str) -> Stored:
            return add_file(lake, stem, lambda path: run(db, name, path=str(path)))

        return SourceVerdicts(
            source=source.name,
            identity=identity,
            budget=source.tokens,
            kept_tokens=kept_tokens,
            parts=_plain(parts),
            table=write("verdicts/reasons", "verdicts/source"),
            contamination=write("verdicts/matches", "contamination/source") if any(found[BenchmarkScan]) else None,
        )

    def _settle_duplicates(self, rank: int) -> None:
        db, near = self._db, self._near
        undecided = run(db, "verdicts/contenders").fetchall()[0][0]
        for _ in range(_ROUNDS):
            if undecided:
                undecided = run(db, "verdicts/round").fetchall()[0][0]
        if near:
            for document in self._column("near/kept", admitted=self._admitted):
                near.admit(document)
            self._admitted = rank + 1
        if undecided:
            self._settle_in_order(undecided)
        run(db, "verdicts/duplicates")

    def _column(self, name: str, **values: int) -> Iterator[int]:
        result = run(self._db, name, **values)
        while rows := result.fetchmany(65_536):
            yield from (value for (value,) in rows)

    def _settle_in_order(self, count: int) -> None:
        """The plain loop, over the few rows that the rounds left: long chains, and those that resemble another."""
        near = self._near
        hash_taken, key_taken = bytearray(count + 1), bytearray(count + 1)
        with self._db.cursor() as inserter:
            for batch in self._db.sql(script("verdicts/undecided")).to_arrow_reader(65_536):
                settled = []
                for ordinal, hash_group, key_group, document in zip(*batch.to_pydict().values(), strict=True):
                    if hash_taken[hash_group] or key_taken[key_group]:
                        continue
                    twin = near.twin(document) if near and document else None
                    if not twin:
                        hash_taken[hash_group], key_taken[key_group] = hash_group > 0, key_group > 0
                        if near and document:
                            near.admit(document)
                    settled.append(dict(zip(_SETTLED.names, (ordinal, *(twin or (None, None))), strict=True)))
                inserter.from_arrow(pa.Table.from_pylist(settled, _SETTLED)).insert_into("settled")
        run(self._db, "verdicts/settled")


def adopt(catalog: Catalog, judged: list[SourceVerdicts]) -> None:
    """Make these the verdicts that the views show. A plan made from other verdicts goes."""
    if [each.identity for each in judged] != [each.identity for each in catalog.verdicts]:
        catalog.plan = None
    catalog.verdicts, catalog.pending = judged, []
