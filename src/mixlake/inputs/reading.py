"""Read a file of any format. A new format is one reader and one line in `READERS`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from mixlake.errors import UsageError, nearest
from mixlake.inputs.files import DamagedFile, InputFile, IsArchive, ReadOptions
from mixlake.inputs.formats.archives import DamagedArchive, members
from mixlake.inputs.formats.arrow_files import read_arrow, read_parquet
from mixlake.inputs.formats.csv_dialect import is_data_row
from mixlake.inputs.formats.csv_files import read_csv
from mixlake.inputs.formats.json_files import read_json
from mixlake.inputs.formats.text_files import read_text
from mixlake.inputs.formats.warc_files import read_warc
from mixlake.inputs.formats.web_pages import read_html
from mixlake.inputs.rows import BadRow, Rows, spellings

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
    if file.format != "archive":
        with suppress(IsArchive):  # raised on opening, so before any row
            yield from _read_file(file, options, wanted)
            return
    yield from _read_archive(replace(file, format="archive"), replace(options, skip_rows=0), wanted)


def _read_file(file: InputFile, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
    for rows in READERS[file.format](file, options, wanted):
        if len(rows):
            yield with_partitions(rows, file, wanted)


def _read_archive(file: InputFile, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
    """The members' rows, numbered on from one member to the next."""
    last = 0
    try:
        for member, position in members(file, options):
            before = last
            for rows in _read_member(member, options, wanted):
                rows.numbers = [before + number for number in rows.numbers]
                rows.member, rows.position, last = member.name, position, rows.numbers[-1]
                yield rows
    except DamagedFile as error:
        error.row = None  # it was counted within the member
        raise


def _read_member(member: InputFile, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
    """A member is checked for its columns, and salvaged, as it would be in a folder."""
    survey, last = _Survey([need for need, _ in options.needs]), 0
    try:
        for rows in _read_file(member, options, wanted):
            survey.add(rows)
            last = rows.numbers[-1]
            yield rows
        unmet, names = survey.result(member)
    except DamagedFile as error:
        if isinstance(error, DamagedArchive):
            raise
        if not options.salvage:
            raise DamagedFile(*error.args) from None
        yield Rows([error.row or last + 1], {}, [], 0, {0: rest_of_file(error)})
    else:
        if unmet:
            raise missing_column(member, unmet[0], names or [], dict(options.needs)[tuple(unmet[0])])


REST_OF_FILE = "this row and the rest of the file: "


def rest_of_file(error: DamagedFile) -> BadRow:
    """The row that stands for what a salvaged file has lost."""
    return BadRow("unreadable", REST_OF_FILE + error.args[0])


def with_partitions(rows: Rows, file: InputFile, wanted: Sequence[str]) -> Rows:
    """Add the columns that Hive-style folders (`lang=en/`) or a table's index give. A row's own value comes first."""
    if "=" in file.name or file.partitions:
        pairs = (folder.split("=", 1) for folder in file.name.split("/")[:-1] if "=" in folder)
        partitions = {unquote(name): unquote(value) for name, value in pairs} | dict(file.partitions)
        rows.names = list(dict.fromkeys([*rows.names, *partitions]))
        for name in wanted:
            if found := spellings(name, partitions):
                value = None if partitions[found[0]] == "__HIVE_DEFAULT_PARTITION__" else partitions[found[0]]
                # Row by row, so that a row's value does not depend on which rows share its batch.
                rows.columns[name] = [value if own is None else own for own in rows.column(name)]
                rows.arrays.pop(name, None)
    return rows


class _Survey:
    """Follows a file's rows, to tell which needs none of them meets. A need is a choice of columns."""

    def __init__(self, needs: Sequence[Sequence[str]]) -> None:
        self.unmet = list(needs)
        self.names: dict[str, None] | None = None
        self._first_unreadable: BadRow | None = None
        self._readable = False

    def add(self, rows: Rows) -> None:
        unreadable = [each for each in rows.bad_rows.values() if each.gate == "unreadable"]
        self._first_unreadable = self._first_unreadable or next(iter(unreadable), None)
        self._readable = self._readable or len(unreadable) < len(rows)
        if len(rows.bad_rows) < len(rows):
            self.names = (self.names or {}) | dict.fromkeys(rows.names[:100])
            self.unmet = [need for need in self.unmet if not any(name in rows.columns for name in need)]

    def result(self, file: InputFile) -> tuple[list[Sequence[str]], list[str] | None]:
        # A web page that cannot be decoded says nothing against the WARC file that holds it.
        if self._first_unreadable and not self._readable and file.format != "warc":
            raise DamagedFile(
                f"no row of {file.name} can be read as {file.format}; "
                f"the first is {self._first_unreadable.detail}: {self._first_unreadable.preview!r:.100}",
                "check the file, or set format or encoding in the recipe",
            )
        return (self.unmet, list(self.names)) if self.names is not None else ([], None)


def find_columns(
    file: InputFile, options: ReadOptions, needs: Sequence[Sequence[str]]
) -> tuple[list[Sequence[str]], list[str] | None]:
    """Read until each need, a choice of columns, has been met by some row.

    Returns the unmet needs and the columns seen, which are None for a file without rows.
    """
    survey, searched = _Survey(needs), 0
    rows_differ = file.format in ("json", "jsonl") or any("." in name for need in needs for name in need)
    batches: Any = read_rows(file, replace(options, needs=()), [name for need in needs for name in need])
    with closing(batches):
        for rows in batches:
            survey.add(rows)
            searched += rows.size if survey.names is not None else 0
            if survey.names is not None and (
                not survey.unmet or searched > SEARCH_BYTES or not (rows_differ or rows.member)
            ):
                break
    return survey.result(file)


def missing_column(file: InputFile, need: Sequence[str], names: Sequence[str], key: str) -> MissingColumn:
    """The error for an unmet need, which the recipe's `key` asked for."""
    if close := nearest(need[0], names):
        way_out = f'did you mean "{close}"? Correct {key} in the recipe'
    elif file.format in ("csv", "tsv") and is_data_row(names):
        way_out = f'if that is a row and the file has no header, set header = false, and {key} to a place: "0", "1"…'
    else:
        way_out = f"name one of them in the recipe's {key}"
    return MissingColumn(
        f"""no column {" or ".join(f'"{name}"' for name in need)} in {file.name}""",
        f"columns: {', '.join(names)[:1000]}",
        way_out,
    )


def require_needs(file: InputFile, options: ReadOptions, needs: Mapping[tuple[str, ...], str]) -> None:
    """Refuse a file of which no row can be read, or no row meets a need. Each need comes with its recipe key."""
    unmet, names = find_columns(file, options, list(needs))
    if unmet:
        raise missing_column(file, unmet[0], names or [], needs[tuple(unmet[0])])


def require_columns(file: InputFile, options: ReadOptions, needs: Sequence[Sequence[str]], key: str) -> None:
    """Like `require_needs`, where one recipe key asks for them all."""
    require_needs(file, options, dict.fromkeys(map(tuple, needs), key))
