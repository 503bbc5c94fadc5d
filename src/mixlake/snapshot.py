"""`Snapshot`: one state of a mix, to query, explain and compare."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from mixlake.catalog.reading import reading
from mixlake.catalog.recipes import recorded_overrides, recorded_recipe
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import blaming_damage
from mixlake.errors import StaleError, UsageError
from mixlake.inspect.query import connected, query_batches, script_for
from mixlake.messages.progress import Event, Progress
from mixlake.recipe.model import Recipe
from mixlake.storage.folders import PathLike
from mixlake.storage.lake_files import LakeFiles
from mixlake.workers.resources import Resources

if TYPE_CHECKING:  # the methods import these when they are called, so that a query starts quickly
    from mixlake.inspect.diff import Diff
    from mixlake.inspect.held import HeldSnapshot
    from mixlake.inspect.why import Answer


class Snapshot:
    """A recipe and its tables, from `Lake.snapshot`. It stays the same when its mix is built again.

    It holds no file open between calls. Once the lake has freed it, they raise `UsageError`.
    """

    def __init__(
        self, tables: Tables, ref: PathLike | None, resources: Resources, callback: Callable[[Event], None] | None
    ) -> None:
        self._path, self._resources, self._callback = tables.lake.folder, resources, callback
        self._record, self._label, self._mix = tables.snapshot, tables.label, tables.mix
        self._id = tables.snapshot.id
        # A run under way has no lasting id.
        self._ref = self._id if self._id and self._id in tables.catalog.snapshots else tables.mix or ref

    def __repr__(self) -> str:
        return f"<Snapshot {self.id} of {self._path}>"

    @property
    def id(self) -> str:
        """12 hex digits, the same in any lake that has the same rows under the same recipe."""
        return self._id

    @property
    def recipe(self) -> Recipe:
        """The recipe as it was, with the flags that edited it."""
        record = self._record.recipe
        return recorded_overrides(record).applied_to(recorded_recipe(record, self._path))

    def sql(
        self,
        query: str,
        params: Sequence[Any] | Mapping[str, Any] | None = None,
        tables: Mapping[str, Any] | None = None,
        *,
        against: "Snapshot | PathLike | None" = None,
    ) -> pa.Table:
        """Run a DuckDB query on the views.

        `params` fill `?` or `$name`. `tables` gives names to Arrow tables or data frames. `against` adds the view
        `changes`, from that snapshot to this one.
        """
        with self.stream(query, params, tables, against=against) as batches:
            return pa.Table.from_batches(list(batches), batches.schema)

    @contextmanager
    def stream(
        self,
        query: str,
        params: Sequence[Any] | Mapping[str, Any] | None = None,
        tables: Mapping[str, Any] | None = None,
        *,
        against: "Snapshot | PathLike | None" = None,
    ) -> Iterator[pa.RecordBatchReader]:
        """Like `sql`, for a result that may not fit in memory. Read it within the `with` block."""
        with (
            self._open(against) as [own, *before],
            query_batches(own, next(iter(before), None), query, params, tables or {}, self._resources) as batches,
        ):
            yield batches

    def views(self, *, against: "Snapshot | PathLike | None" = None) -> str:
        """The SQL that makes the views in any DuckDB client."""
        with self._open(against) as [own, *before]:
            return script_for(own, next(iter(before), None))

    def why(
        self,
        identity: str | None = None,
        *,
        key: str | None = None,
        text: str | None = None,
        like: str | None = None,
        at: str | None = None,
        original: bool = False,
    ) -> "Answer":
        """The fate of the rows with this SOURCE:ORDINAL, key or text, or of the document `at` SHARD:OFFSET.

        `like` finds the rows that hold most of a passage. A SHARD that is a file of an export is looked up in the
        snapshot that it was exported from. With `original`, each row is also read again from its input file.
        """
        from mixlake.export.places import is_validation
        from mixlake.inspect.original import original_of
        from mixlake.inspect.why import Inquiry, export_of

        ways = [(Inquiry.by_identity, identity), (Inquiry.by_key, key), (Inquiry.by_text, text)]
        ways += [(Inquiry.by_likeness, like), (Inquiry.at, at)]
        asked = [(ask, value) for ask, value in ways if value is not None]
        if len(asked) != 1:
            raise UsageError(
                "give exactly one of SOURCE:ORDINAL, --key, --text, --like and --at", "try: mixlake why --at 0:0"
            )
        [(ask, value)], progress = asked, Progress(self._callback)
        with self._open(export_of(at) if at is not None else None) as [own, *exported]:
            tables = own
            if exported and exported[0].snapshot == own.snapshot:
                tables = replace(own, export=exported[0].export)
            elif exported:
                tables = exported[0]
                progress.note(
                    f"{tables.label} was exported from the snapshot {tables.snapshot.id}, so that one answers"
                )
            if at is not None and tables.snapshot.val_from and is_validation(at.rpartition(":")[0]):
                tables = replace(tables.of(tables.snapshot.val_from), export=tables.export)
                progress.note(f"the validation split is that of {tables.label}, so that one answers")
            if not tables.snapshot.verdicts:
                raise StaleError(f"{tables.label} has no verdicts yet", "run `mixlake build`")
            stale = _stale(tables, progress, sources=False)
            with connected(tables, None, self._resources, named=()) as db, progress.step("search"):
                answer = ask(Inquiry(tables, db, self._resources), value)
            for fate in answer["documents"] if original else ():
                fate["original"] = original_of(tables, fate["source"], fate["ordinal"], self._resources.memory)
        answer["stale"] = stale
        return answer

    def report(self) -> str:
        """The funnel, the mix and sample documents as one page of HTML."""
        from mixlake.inspect.report.figures import gather_report
        from mixlake.inspect.report.page import render

        progress = Progress(self._callback)
        with self._open() as [tables]:
            stale = _stale(tables, progress, sources=True)
            with progress.step("report"):
                return render(*gather_report(tables, self._resources), stale)

    def diff(self, before: "Snapshot | PathLike") -> "Diff":
        """What has changed from `before` to this snapshot."""
        from mixlake.inspect.diff import diff_of

        with self._open(
            before,
        ) as [after, earlier]:
            return diff_of(earlier, after, self._resources, Progress(self._callback))

    @contextmanager
    def _hold(self) -> Iterator["HeldSnapshot"]:
        """Keep the snapshot's files in place during one of the explorer's requests, and give it its quick lookups."""
        from mixlake.inspect.held import HeldSnapshot
        from mixlake.pipeline.freshness import freshness

        with self._open() as [tables]:
            held = HeldSnapshot(tables, self._resources, lambda: freshness(tables).stale)
            with blaming_damage(tables.lake, held.files):
                yield held

    @contextmanager
    def _open(self, other: "Snapshot | PathLike | None" = None) -> Iterator[list[Tables]]:
        """This snapshot's tables, and those of `other` if there is one."""
        wanted = [self] if other is None else [self, other]
        refs = [each._ref if isinstance(each, Snapshot) else each for each in wanted]
        with reading(LakeFiles(self._path), *refs) as found:
            yield [
                each._named(tables) if isinstance(each, Snapshot) else tables
                for each, tables in zip(wanted, found, strict=True)
            ]

    def _named(self, tables: Tables) -> Tables:
        """The tables under the name that they were asked for by, while that still points at them."""
        mix = tables.catalog.mixes.get(self._mix or "")
        is_present = mix is not None and mix.present in (None, tables.snapshot.id)
        return replace(tables, label=self._label, mix=self._mix if is_present else None)


def _stale(tables: Tables, progress: Progress, sources: bool) -> list[str]:
    from mixlake.pipeline.freshness import freshness
    from mixlake.pipeline.survey import Reach

    stale = freshness(tables, Reach.SOURCES if sources else Reach.RECIPE).reasons
    if stale:
        progress.warn(f"the lake is out of date: {stale[0]}")
    return stale
