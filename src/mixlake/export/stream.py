"""The view `stream`: the documents that an export holds, in order. Exporting, `verify` and `why` all start from it."""

from collections.abc import Sequence

import duckdb

from mixlake.catalog.snapshots import Tables
from mixlake.errors import UsageError, first_line, suggestion
from mixlake.export.formats.base import Encoding, Format
from mixlake.extensions.sql import columns_in, names_in
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.workers.database import Connection, run

_MOST_PARTS = 1000


def names_for(columns: Sequence[str], val_by: str | None) -> set[str]:
    """The names in `kept` that an export with these options reads."""
    return {*map(str.lower, columns), *(names_in(val_by) if val_by else ())}


def open_stream(
    db: Connection, encoding: Encoding, val_by: str | None, progress: Progress, splits: Sequence[str] = ("train", "val")
) -> None:
    """Make the view in a connection that has the snapshot's."""
    run(db, "export/stream", splits=list(splits))
    if encoding.chat_eos is not None:
        run(db, "export/ended_chats", eos=encoding.chat_eos, spared=len(encoding.after))
    if val_by is None or "val" not in splits:
        return
    columns_in(val_by, "--val-by")
    if not db.execute("FROM planned_stream WHERE split = 'val' LIMIT 1").fetchone():
        raise no_validation("--val-by has nothing to divide")
    try:
        db.execute(f"""
            CREATE TABLE val_value AS
            SELECT source, ordinal, ({val_by}\n)::VARCHAR AS value
            FROM (FROM kept SEMI JOIN (FROM planned_stream WHERE split = 'val') USING (source, ordinal))""")
    except (duckdb.ProgrammingError, duckdb.DataError) as error:
        raise UsageError(
            f"--val-by cannot be worked out: {first_line(error)}", f"the columns are {', '.join(_kept_columns(db))}"
        ) from None
    [(values, without)] = db.execute(
        "SELECT count(DISTINCT nullif(value, '')), count(*) - count(nullif(value, '')) FROM val_value"
    ).fetchall()
    if not 0 < values <= _MOST_PARTS:
        raise UsageError(
            f"--val-by gives {counted(values, 'value')} in the validation split, and must give 1 to {_MOST_PARTS:,}",
            "use a column with a few values, such as source, or round a number",
        )
    if without:
        progress.warn(f"--val-by is null or empty for {counted(without, 'validation document')}, left out of its parts")
    run(db, "export/val_parts")


def check_chats_fit(db: Connection, tables: Tables, encoding: Encoding) -> None:
    """Refuse to pack a chat that is longer than a row."""
    separators = len(encoding.before) + len(encoding.after)
    if not (encoding.pack and (sources := [source.name for source in tables.recipe.sources if source.messages])):
        return
    most = encoding.pack - separators
    for names, chats, longest in run(db, "export/long_chats", sources=sources, most=most).fetchall():
        raise UsageError(
            f"a row of {encoding.pack:,} ids cannot hold {counted(chats, 'chat')}, and a chat is never divided",
            f"set max_tokens = {most} for {', '.join(names)} to drop those, or raise --pack to {longest + separators}",
        )


def no_validation(consequence: str) -> UsageError:
    return UsageError(
        f"the plan has no validation document, so {consequence}",
        "set val_stride under [mix] to a number well below the count of kept documents, and build again",
    )


def more_columns(db: Connection, tables: Tables, format: Format, wanted: tuple[str, ...]) -> tuple[str, ...]:
    """The `wanted` columns as `kept` spells them, less those that the format has anyway."""
    known = {name.casefold(): name for name in (*_kept_columns(db), *tables.values, "piece")} if wanted else {}
    for name in wanted:
        if name.casefold() not in known:
            raise UsageError(f'--columns: `kept` has no column "{name}"', suggestion(name, known.values()))
    names = dict.fromkeys(known[name.casefold()] for name in wanted)
    for name in ("tokens", "input_ids"):
        if name in names and format.name != "parquet":
            raise UsageError(f"--columns cannot add {name} to {format.name}", "--format parquet has text and tokens")
    if taken := [name for name in names if name != "tokens" and name.casefold() in format.made_columns]:
        raise UsageError(f"{format.name} has a column {taken[0]} of its own", "give the attribute another name")
    return tuple(name for name in names if name not in (*format.columns, "tokens"))


def _kept_columns(db: Connection) -> list[str]:
    return db.table("kept").columns
