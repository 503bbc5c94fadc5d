"""Sort the trainable documents into pools, by the recipe's expressions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from itertools import groupby

import duckdb

from mixlake.attributes.sql import refusal
from mixlake.catalog import schemas
from mixlake.catalog.views import attribute_joins
from mixlake.errors import UsageError, first_line
from mixlake.extensions.sql import columns_in, names_in
from mixlake.messages.quantities import counted
from mixlake.recipe.mixing import Pool
from mixlake.recipe.model import Recipe
from mixlake.workers.database import Connection, run

_MOST_VALUES = 1000
_MOST_REPEATS = 1000
_NARROW = [name for name in (*schemas.PUBLIC_STAGE_COLUMNS, *schemas.JUDGED_COLUMNS) if name not in ("text", "tokens")]
_OWN = '''{
    'rank': verdict.rank, 'source': source, 'ordinal': ordinal, 'hash': verdict.hash,
    'text_hash': verdict.text_hash, 'n_tokens': verdict.n_tokens
} AS "(row)"'''


def check_pools(recipe: Recipe, attributes: Sequence[str]) -> None:
    """Refuse, before any work, an expression that reads what a pool cannot see, and a key that pools would ignore."""
    pools, known = recipe.pools, [*_NARROW, *attributes]
    if pools and (source := next((each for each in recipe.sources if each.max_epochs != 1), None)):
        raise UsageError(f"{source.label} sets max_epochs, but the mix draws from pools", "set it on the pools instead")
    for pool in pools:
        for key, sql in pool.expressions.items():
            try:
                names = {name.partition(".")[0].lower() for name in columns_in(sql, key)}
            except UsageError as error:
                raise UsageError(f"{pool.label}: {error.args[0]}", *error.args[1:]) from None
            if wide := sorted(names & {"text", "tokens"}):
                raise UsageError(
                    f"{pool.label}: {key} reads {wide[0]}, which a pool cannot see",
                    "work that out in an [[attribute]] with sql, and use the attribute here",
                )
            if names - set(map(str.lower, known)):
                raise refusal(pool.label, key, sql, KeyError(), known)


def fill_pools(db: Connection, pools: Sequence[Pool], attributes: Sequence[str]) -> Iterator[str]:
    """Make `member`, and yield the warnings about it."""
    if not pools:
        run(db, "plan/by_source")
        return
    run(db, "plan/members")
    db.execute(
        _described({name for pool in pools for sql in pool.expressions.values() for name in names_in(sql)}, attributes)
    )
    for pool in pools:
        _check_types(db, pool, attributes)
    # Pools in a row that take all that they are offered share one pass over the documents.
    for _, group in groupby(enumerate(pools), lambda pair: pair[0] if pair[1].top else None):
        together = dict(group)
        first = next(iter(together.values()))
        with _failing_rows(list(together.values())):
            db.execute(_offer(db, together))
            if first.top:
                top = Fraction(str(first.top))
                run(db, "plan/top", numerator=top.numerator, denominator=top.denominator)
            else:
                run(db, "plan/pools")
    for entry, values, source, ordinal, repeat in run(
        db, "plan/invalid_pools", values=_MOST_VALUES, repeats=_MOST_REPEATS
    ).fetchall():
        label = pools[entry].label
        if values > _MOST_VALUES:
            raise UsageError(
                f"{label}: by gives {values:,} values, and at most {_MOST_VALUES:,} can be pools",
                "group the rare ones with CASE, or narrow the pool with where",
            )
        raise UsageError(
            f"{label}: repeat is {'null' if repeat is None else f'{repeat:g}'} for the row {source}:{ordinal}",
            f"it must be a whole number from 0 to {_MOST_REPEATS:,}: see to that with coalesce, round or least",
        )
    documents, tokens = run(db, "plan/unpooled").fetchall()[0]
    if documents:
        yield (
            f"{counted(documents, 'kept document')} ({tokens:,} tokens) in no pool will not train; "
            "to use them, end with a [[pool]] that has no where"
        )


def _described(named: set[str], attributes: Sequence[str]) -> str:
    """The view of the trainable documents. It has only the columns that are `named`, since each join costs time."""
    own = [name for name in attributes if name.lower() in named]
    columns, joins = attribute_joins(own)
    named = named - set(map(str.lower, own))
    for name in (name for name in _NARROW if name in named):
        if name == "copies":
            columns += ", 1 + coalesce(copied.duplicates, 0) AS copies"
            joins += "\nLEFT JOIN internal.duplicates AS copied USING (source, ordinal)"
        else:
            columns += f', {"verdict" if name in schemas.VERDICTS.names else "stage"}."{name}"'
    if named & (set(_NARROW) - {*schemas.VERDICTS.names, "copies"}):
        joins += "\nJOIN internal.stage_files AS stage USING (source, ordinal)"
    return (
        f"CREATE VIEW described AS SELECT {_OWN}{columns} FROM kept_row AS verdict {joins} WHERE NOT verdict.held_out"
    )


def _check_types(db: Connection, pool: Pool, attributes: Sequence[str]) -> None:
    for key, sql in pool.expressions.items():
        try:
            [type] = db.sql(f"SELECT ({sql}\n) FROM described").types
        except duckdb.Error as error:
            raise refusal(pool.label, key, sql, error, [*_NARROW, *attributes]) from None
        if key == "where" and type.id != "boolean":
            raise UsageError(f"{pool.label}: where is not true or false", sql, "compare it with a value")
        if key in ("by", "order_by") and type.id == "struct":
            raise UsageError(
                f"{pool.label}: {key} gives a struct", f"name one of its fields: {', '.join(dict(type.children))}"
            )


def _offer(db: Connection, pools: dict[int, Pool]) -> str:
    """The view of the documents that are in no pool yet, and that one of these would take."""
    cases = []
    for entry, pool in pools.items():
        value = f"({pool.by}\n)::VARCHAR" if pool.by else "NULL::VARCHAR"
        condition = f"({pool.where or 'true'}\n)" + (f" AND {value} IS NOT NULL" if pool.by else "")
        priority = f"({pool.order_by}\n)" if pool.order_by else "NULL::INTEGER"
        level = priority
        if db.sql(f"SELECT {priority} FROM described").types[0].id in ("float", "double"):
            priority = f"nullif({priority}, 'nan'::DOUBLE)"  # DuckDB sorts NaN above every number
            level = f"floor({priority} * 1024)"
        fields = f"'entry': {entry}, 'value': {value}, 'repeat': ({pool.repeat or 1}\n)::DOUBLE, 'priority': {priority}"
        fields += f", 'level': {level}"
        cases.append(f"WHEN {condition} THEN {{{fields}}}")
    return f"""
        CREATE OR REPLACE VIEW offer AS
        SELECT * FROM (
            SELECT unnest("(row)"), unnest(taken)
            FROM (SELECT "(row)", CASE {" ".join(cases)} END AS taken FROM described)
        )
        ANTI JOIN member USING (rank, ordinal)
        WHERE entry IS NOT NULL
    """


@contextmanager
def _failing_rows(pools: Sequence[Pool]) -> Iterator[None]:
    try:
        yield
    except (duckdb.DataError, duckdb.ProgrammingError) as error:
        if "parquet" in str(error).lower():  # a damaged file, which the caller looks for
            raise
        labels = " or ".join(pool.label for pool in pools if pool.expressions)
        raise UsageError(
            f"an expression of {labels} fails on some row: {first_line(error)}",
            "make it hold for every row, for example with TRY_CAST",
        ) from None
