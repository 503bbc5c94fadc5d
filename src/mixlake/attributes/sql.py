"""What a SQL expression gives: a column, the rows that an exclusion catches, or those that a filter rejects."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from mixlake.attributes.protocol import Attribute, Chunk, RowsFailed
from mixlake.catalog import schemas
from mixlake.catalog.keys import table_key
from mixlake.catalog.kinds import Kind, KindsDiffer, arrow_type, conformed, kind_of
from mixlake.errors import UsageError, first_line, suggestion
from mixlake.extensions.sql import columns_in, names_in, sandbox
from mixlake.storage.lake_files import LakeFiles

_STAGE = schemas.stage_schema(extra_columns=["edits", *schemas.LAST_COLUMNS])


def refusal(title: str, key: str, expression: str, error: Exception, known: list[str]) -> UsageError:
    """The error for an expression that DuckDB cannot bind to the columns `known`."""
    for name in (name.partition(".")[0] for name in columns_in(expression, key)):
        if name.lower() == "copies" and "copies" not in known:
            return UsageError(f"{title}: {key} reads copies, which only the verdicts tell", "use it in a [[pool]]")
        if name.lower() not in map(str.lower, known):
            lines = (expression, suggestion(name, known), f"columns: {', '.join(known)}")
            return UsageError(f'{title}: {key} cannot be evaluated: there is no column "{name}"', *dict.fromkeys(lines))
    candidates = [line for line in str(error).splitlines()[1:3] if line.startswith("Candidate Entries")]
    return UsageError(f"{title}: {key} cannot be evaluated: {first_line(error)}", expression, *candidates)


@dataclass(frozen=True, kw_only=True)
class Expression(Attribute):
    sql: str

    setting = "sql"  # the recipe's key
    template = "({}\n)"

    @property
    def columns(self) -> list[str]:
        named = names_in(self.sql) - {each.name.lower() for each in self.inputs}
        return [name for name in _STAGE.names if name in named]

    def evaluated(self, rows: pa.RecordBatch) -> pa.Array:
        import duckdb  # the workers of most builds never need it

        try:
            columns_in(self.sql, self.setting)
        except UsageError as error:
            raise UsageError(f"{self.title}: {error.args[0]}", *error.args[1:]) from None
        connection = sandbox()
        connection.register("stage", rows)
        try:
            return (
                connection.sql(f"SELECT {self.template.format(self.sql)} FROM stage")
                .to_arrow_table()[0]
                .combine_chunks()
            )
        except duckdb.OutOfMemoryException as error:
            raise MemoryError from error
        except duckdb.Error as error:
            if len(rows) and not isinstance(error, duckdb.BinderException | duckdb.CatalogException):
                raise RowsFailed(
                    f"{self.title}: its {self.setting} fails on {Chunk(rows).row_range}: {first_line(error)}",
                    "make it hold for every row, for example with TRY_CAST",
                ) from None
            known = [*schemas.PUBLIC_STAGE_COLUMNS, *(name for name in rows.schema.names if name not in _STAGE.names)]
            raise refusal(self.title, self.setting, self.sql, error, known) from None
        finally:
            connection.unregister("stage")

    def bind(self, offered: list[Attribute]) -> pa.Array:
        """Evaluate it on no rows, which have the attributes `offered`."""
        taken = {each.name.lower() for each in offered}
        fields = [
            *(each for each in _STAGE if each.name not in taken),
            *((each.name, arrow_type(each.kind)) for each in offered),
        ]
        return self.evaluated(pa.RecordBatch.from_pylist([], pa.schema(fields)))


@dataclass(frozen=True, kw_only=True)
class SqlColumn(Expression):
    @cached_property
    def key(self) -> str:
        return table_key("sql", 2, {"sql": self.sql}, self.input_keys)

    @cached_property
    def kind(self) -> Kind:
        if any(each.kind is None for each in self.inputs):
            return None
        return self._kind_of(self.bind(list(self.inputs)))

    def _kind_of(self, values: pa.Array) -> Kind:
        try:
            return kind_of(values.type)
        except KindsDiffer:
            raise UsageError(
                f"{self.title}: sql gives the type {values.type}, which an attribute cannot have",
                "cast it to a number, a text, a date, a list or a struct",
            ) from None

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        values = self.evaluated(chunk.rows)
        kind = self._kind_of(values)
        return chunk.with_values(conformed(values, kind if self.kind else _widened(values, kind)))


def _widened(values: pa.Array, kind: Kind) -> Kind:
    """The kind for an expression whose inputs have no type until they have a value, so that DuckDB guesses one."""
    if values.null_count == len(values):
        return None
    if isinstance(kind, dict):
        return {name: _widened(field, kind[name]) for name, field in zip(kind, values.flatten(), strict=True)}
    if isinstance(kind, list):
        return [_widened(values.flatten(), kind[0])]
    return "DOUBLE" if kind == "BIGINT" else kind


@dataclass(frozen=True, kw_only=True)
class Condition(Expression):
    @property
    def sees_erased_rows(self) -> bool:
        """Whether it reads only what such a row still has."""
        return not self.inputs and {"text", "tokens", "meta"}.isdisjoint(self.columns)


@dataclass(frozen=True, kw_only=True)
class ExcludeCondition(Condition):
    exclude: str

    setting = "where"
    template = "({}\n)::BOOLEAN"

    @cached_property
    def key(self) -> str:
        return table_key("caught", 3, {"where": self.sql}, self.exclude, self.input_keys)

    @property
    def title(self) -> str:
        return f'exclude "{self.exclude}"'

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        values = self.evaluated(chunk.rows)
        undecided = chunk.rows.filter(values.is_null())
        for each in self.inputs if len(undecided) else ():
            is_expected = each.is_for(undecided["source"][0].as_py())
            if is_expected and undecided[each.name].null_count:
                raise RowsFailed(
                    f'{self.title}: where is null for {chunk.row_range}, which has no value of "{each.name}"',
                    each.why_missing,
                    f"say what a missing value means with coalesce: coalesce({self.sql}, true) excludes such rows",
                    "or limit the attribute to the sources that have it, with sources",
                )
        rows = pc.indices_nonzero(values.fill_null(False))
        return pa.record_batch([*chunk.identities(rows), pa.repeat(self.exclude, len(rows))], schemas.CAUGHT)


@dataclass(frozen=True, kw_only=True)
class FilterCondition(Condition):
    filter: str

    setting = "keep"

    @cached_property
    def key(self) -> str:
        return table_key("rejected", 2, {"keep": self.sql}, self.filter, self.input_keys)

    @property
    def title(self) -> str:
        return f'filter "{self.filter}"'

    def evaluated(self, rows: pa.RecordBatch) -> pa.Array:
        values = super().evaluated(rows)
        has_unknown_type = values.null_count == len(values) and any(
            pa.types.is_null(each) for each in rows.schema.types
        )
        if not (pa.types.is_boolean(values.type) or has_unknown_type):
            raise UsageError(f"{self.title}: keep is not true or false", self.sql, "compare it with a threshold")
        return values.cast(pa.bool_())

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        values = self.evaluated(chunk.rows)
        rows = pc.indices_nonzero(pc.invert(values.fill_null(False)))
        columns = [*chunk.identities(rows), pa.repeat(self.filter, len(rows)), values.is_null().take(rows)]
        return pa.record_batch(columns, schemas.REJECTED)
