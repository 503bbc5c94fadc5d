"""Read a file of any format. A new format is one reader and one line in `READERS`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any
from urllib.parse import unquote

from mixlake.errors import UsageError, nearest
from mixlake.sources.arrow_files import read_arrow, read_parquet
from mixlake.sources.csv_files import read_csv
from mixlake.sources.files import DamagedFile, InputFile, ReadOptions
from mixlake.sources.json_files import read_json
from mixlake.sources.rows import Fault, Rows, spellings
from mixlake.sources.text_files import read_text
from mixlake.sources.warc_files import read_warc
from mixlake.sources.web_pages import read_html

READERS: dict[str, Callable[[InputFile, ReadOptions, Sequence[str]], Iterator[Rows]]] = {
    "parquet": read_parquet,
    "arrow": read_arrow,
    "jsonl": read_json,
    "json": read_json,
    "csv": read_csv,
    "tsv": read_csv,
    "text": read_text,
    "warc": read_warc,
    "html": read_html,
}


SEARCH_BYTES = 256 * 10**6  # a column that is in none of this much of a file is taken to be absent


class MissingColumn(UsageError):
    """No row of a file has a column that is needed."""


def read_rows(file: InputFile, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
    """The file's rows in order, with those of the `wanted` columns that it has. List the chief column first."""
    for rows in READERS[file.format](file, options, wanted):
        if len(rows):
            yield with_partitions(rows, file, wanted)


def with_partitions(rows: Rows, file: InputFile, wanted: Sequence[str]) -> Rows:
    """Add the columns that Hive-style folders (`lang=en/`) stand for. A row's own value comes first."""
    if "=" in file.name:
        pairs = (folder.split("=", 1) for folder in file.name.split("/")[:-1] if "=" in folder)
        partitions = {unquote(name): unquote(value) for name, value in pairs}
        rows.names = list(dict.fromkeys([*rows.names, *partitions]))
        for name in wanted:
            if found := spellings(name, partitions):
                value = None if partitions[found[0]] == "__HIVE_DEFAULT_PARTITION__" else partitions[found[0]]
                # Row by row, so that a row's value does not depend on which rows share its batch.
                rows.columns[name] = [value if own is None else own for own in rows.column(name)]
    return rows


def find_columns(
    file: InputFile, options: ReadOptions, needs: Sequence[Sequence[str]]
) -> tuple[list[Sequence[str]], list[str] | None]:
    """Read until each need, a choice of columns, has been met by some row.

    Returns the unmet needs and the columns seen, which are None for a file without rows.
    """
    unmet = list(needs)
    nested = any("." in name for need in needs for name in need)
    names: dict[str, None] | None = None
    fault: Fault | None = None
    readable, searched = False, 0
    batches: Any = read_rows(file, options, [name for need in needs for name in need])
    with closing(batches):
        for rows in batches:
            fault = fault or next((each for each in rows.faults.values() if each.gate == "unreadable"), None)
            if len(rows.faults) == len(rows):
                readable = readable or any(each.gate != "unreadable" for each in rows.faults.values())
                continue
            readable = True
            names = (names or {}) | dict.fromkeys(rows.names[:100])
            unmet = [need for need in unmet if not any(name in rows.columns for name in need)]
            searched += rows.size
            if not unmet or searched > SEARCH_BYTES or (file.format not in ("json", "jsonl") and not nested):
                break
    if fault and not readable:
        raise DamagedFile(
            f"no row of {file.name} can be read as {file.format}; the first is {fault.detail}: {fault.preview!r:.100}",
            "check the file, or set format or encoding in the recipe",
        )
    return (unmet, list(names)) if names is not None else ([], None)


def missing_column(file: InputFile, need: Sequence[str], names: Sequence[str], key: str) -> MissingColumn:
    """The error for an unmet need, which the recipe's `key` asked for."""
    close = nearest(need[0], names)
    wrapped = file.format in ("json", "jsonl") and len(names) <= 3 and not close
    return MissingColumn(
        f"""no column {" or ".join(f'"{name}"' for name in need)} in {file.name}""",
        f"columns: {', '.join(names)[:1000]}",
        f'did you mean "{close}"? Correct {key} in the recipe' if close else f"name one of them in the recipe's {key}",
        'records wrapped as in {"data": […]} must first be saved as an array or as lines' if wrapped else "",
    )


def require_columns(file: InputFile, options: ReadOptions, needs: Sequence[Sequence[str]], key: str) -> None:
    """Refuse a file of which no row can be read, or no row has a needed column."""
    unmet, names = find_columns(file, options, needs)
    if unmet:
        raise missing_column(file, unmet[0], names or [], key)
