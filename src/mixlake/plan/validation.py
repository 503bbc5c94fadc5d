"""Divide the kept documents between training and validation, so that nothing like a validation document trains."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.attributes.pieces import Pieces
from mixlake.attributes.token_hash import TokenHash
from mixlake.catalog.keys import masks_digest, table_key
from mixlake.catalog.schemas import IDENTITIES, PIECES, TOKEN_HASHES
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import view_over, views_script
from mixlake.errors import UsageError
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.plan.after import earlier_runs
from mixlake.plan.resemblance import Portion, resembling
from mixlake.storage.lake_files import Stored
from mixlake.workers.database import Connection, run
from mixlake.workers.executors import Workers


@dataclass(frozen=True)
class _Documents:
    """Some kept documents of a snapshot."""

    tables: Tables
    database: str  # that has the snapshot's views
    query: str  # of their sources and ordinals


def split_key(tables: Tables) -> str:
    snapshot, mix = tables.snapshot, tables.recipe.mix
    verdicts = [(each.key, each.rows) for each in snapshot.verdicts]
    settings = {"val_stride": mix.val_stride, "after_tokens": mix.after_tokens}
    return table_key("split", 1, settings, verdicts, masks_digest(snapshot.masks), snapshot.after, snapshot.val_from)


@dataclass(frozen=True)
class Divider:
    """Makes `kept_row`, `leaked`, `source_total`, `borrowed` and `earlier_use` in a database that has the views."""

    db: Connection
    tables: Tables
    scratch: Path
    workers: Workers
    progress: Progress

    def divide(self) -> tuple[Stored | None, list[str]]:
        """The table for `Plan.leaked`, and warnings. Twins are not sought again if a kept plan has the same split."""
        db, tables, lake, lender = self.db, self.tables, self.tables.lake, self.tables.snapshot.val_from
        key = split_key(tables)
        plans = (each.plan for each in tables.catalog.all_snapshots() if each.plan and each.plan.split_key == key)
        known = next((each for each in plans if not each.leaked or lake.is_intact(each.leaked)), None)
        _add_prints(db, tables)
        db.execute("CREATE VIEW pieces AS FROM internal.pieces")
        db.execute("CREATE TABLE earlier_use (hash UBIGINT, piece INTEGER)")
        db.execute("CREATE TABLE borrowed (source VARCHAR, tokens BIGINT)")
        run(db, "plan/validation", val_stride=tables.recipe.mix.val_stride, is_borrowed=bool(lender))
        validation = _Documents(tables, "memory", "FROM memory.kept_row WHERE held_out")
        trainable = _Documents(tables, "memory", "FROM memory.kept_row WHERE NOT held_out")
        if lender:
            self._attach(tables.of(lender), "lender")
            db.execute("INSERT INTO borrowed SELECT source, val_tokens FROM lender.mix")
            validation = _Documents(tables.of(lender), "lender", "FROM lender.plan WHERE split = 'val'")
        if known:
            db.execute(
                view_over("known_leaks", lake, [known.leaked], IDENTITIES) + "INSERT INTO leaked FROM known_leaks"
            )
        else:
            db.from_arrow(self._twinned(validation, trainable, of_few=not lender)).insert_into("leaked")
        warnings = list(self._go_through_earlier_runs(None if known else validation))
        if (count := run(db, "plan/totals").fetchall()[0][0]) and not (known or lender):
            self.progress.note(f"{counted(count, 'document')} left out of validation, since a twin trains")
        if not len(rows := db.sql("FROM leaked UNION FROM too_large ORDER BY ALL").to_arrow_table()):
            return None, warnings
        return lake.trust(lake.add("plan/leaked", partial(pq.write_table, rows.combine_chunks()))), warnings

    def _go_through_earlier_runs(self, validation: _Documents | None) -> Iterator[str]:
        """Count what they used, and take what they trained on out of `validation`. Yields warnings."""
        db = self.db
        for number, (earlier, tokens) in enumerate(earlier_runs(self.tables)):
            self._attach(earlier, "other")
            [(size,)] = run(db, "plan/uses", tokens=tokens).fetchall()
            if not number and (tokens or 0) > size:
                yield f"mix.after_tokens is {tokens:,}, but that run had {size:,} without separators, so all count"
            if validation:
                seen = self._twinned(validation, _Documents(earlier, "other", "FROM memory.earlier_unit"), of_few=True)
                if len(seen) and self.tables.snapshot.val_from:
                    raise UsageError(
                        f"mix.after leads to {earlier.label}, which trained on {counted(len(seen), 'document')} of the "
                        "validation split of mix.val_from, or on their twins",
                        f'set val_from = "{earlier.snapshot.id}", or remove it',
                    )
                db.from_arrow(seen).insert_into("leaked")
            db.execute("DROP TABLE earlier_unit; DETACH other")

    def _attach(self, other: Tables, name: str) -> None:
        self.db.execute(f"ATTACH ':memory:' AS {name}; USE {name}; {views_script(other, ())}")
        _add_prints(self.db, other)
        self.db.execute("USE memory")

    def _twinned(self, few: _Documents, many: _Documents, of_few: bool) -> pa.Table:
        """The documents of one set that train alike with one of the other, or are 0.8 similar to one."""
        db = self.db
        if not (portions := list(self._portions(few, "few"))):
            return IDENTITIES.empty_table()
        with TemporaryDirectory(dir=self.scratch) as folder:
            others = self._portions(many, "many")
            similar = resembling(portions, others, of_few, Path(folder), self.workers, self.progress)
        equal = run(db, "plan/sharing_prints", of_few=of_few).sql("FROM equal").to_arrow_table().cast(IDENTITIES)
        return pa.concat_tables([similar, equal]).group_by(IDENTITIES.names).aggregate([])

    def _portions(self, documents: _Documents, name: str) -> Iterator[Portion]:
        """The documents by stage file. Makes the table `name` of them, and the view `<name>_prints`."""
        db, tables = self.db, documents.tables
        db.execute(f"CREATE OR REPLACE TABLE {name} AS SELECT source, ordinal {documents.query}")
        db.execute(f"CREATE OR REPLACE VIEW {name}_prints AS FROM {documents.database}.internal.prints")
        query = (
            f"SELECT DISTINCT ordinal FROM {name} WHERE source = ? AND ordinal > ? AND ordinal <= ? ORDER BY ordinal"
        )
        for source, start, part in tables.stage_files():
            if len(ordinals := db.execute(query, [source, start, part.end]).fetchnumpy()["ordinal"]):
                yield tables, source, part, ordinals


def _add_prints(db: Connection, tables: Tables) -> None:
    lake, parts = tables.lake, tables.all_parts
    for name, attribute, schema in (("older_token_hashes", TokenHash, TOKEN_HASHES), ("pieces", Pieces, PIECES)):
        files = filter(lake.is_intact, filter(None, tables.attribute_files(attribute.key, parts)))
        db.execute(view_over(f"internal.{name}", lake, files, schema))
    run(db, "plan/prints")
