"""Read an exclusion list's entries from its files."""

import ipaddress
import re
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from mixlake.catalog import schemas
from mixlake.errors import UsageError
from mixlake.inputs.files import InputFile, ReadOptions
from mixlake.inputs.reading import find_columns, require_columns
from mixlake.inputs.tables import hashes_in, whole_rows
from mixlake.recipe.model import Exclude
from mixlake.stage.columns import key_text
from mixlake.text.urls import ascii_domain

_PLAIN_DOMAIN = re.compile(r"[a-z0-9_-]++(?:\.[a-z0-9_-]++)*+", re.ASCII)
# A domain may also be written with a wildcard, or as the address of the site's front page.
_DOMAIN = re.compile(r"(?i:https?://)?(?:\*?\.)?([^\x00-,./:-@\[-^`{-~\s]+(?:\.[^\x00-,./:-@\[-^`{-~\s]+)*)\.?/?")
_MACHINE_NAME = re.compile(r"localhost(\.localdomain)?|local|broadcasthost|ip6-\w+|0\.0\.0\.0")  # in a hosts file


def read_entries(exclude: Exclude, files: list[InputFile], options: ReadOptions) -> pa.Table:
    if empty := next((file for file in files if not file.size), None):
        raise UsageError(
            f"{empty.name} has no bytes, so its entries may have been lost",
            "write it again; a list that is meant to be empty keeps its header, or has a blank line",
        )
    if exclude.domains:
        return pa.Table.from_batches(_domains(exclude, files, replace(options, by_line=True)), schemas.DOMAINS)
    columns = {file: _naming_columns(exclude, file, options) for file in files}
    wanted = [exclude.key, "hash"] if exclude.key else ["hash", "key", "url", "id"]
    batches = []
    for before, file, rows in whole_rows(files, options, wanted):
        cells = zip(*(map(key_text, rows.column(name)) for name in columns[file]), strict=True)
        names = [next((cell for cell in own if cell and cell.strip()), None) for own in cells]
        numbers = [before + number for number in rows.numbers]
        batches.append(
            pa.record_batch([[exclude.name] * len(rows), numbers, hashes_in(rows, file), names], schemas.ENTRIES)
        )
    table = pa.Table.from_batches(batches, schemas.ENTRIES)
    return table.filter(pc.or_(table["hash"].is_valid(), table["key"].is_valid()))


def _naming_columns(exclude: Exclude, file: InputFile, options: ReadOptions) -> tuple[str, ...]:
    """The columns whose first value is a row's entry. Beside any other, `id` is likely the number of a request."""
    _require_column(file, options, (exclude.key,) if exclude.key else ("hash", "url", "id", "key"))
    if exclude.key:
        return (exclude.key,)
    return ("id",) if find_columns(file, options, [("hash", "key", "url")])[0] else ("key", "url")


def _require_column(file: InputFile, options: ReadOptions, choices: tuple[str, ...]) -> None:
    """A CSV file with one entry and no header looks like a header with no entries, so that line is checked too."""
    require_columns(file, options, [choices], "key")
    if file.format in ("csv", "tsv") and find_columns(file, options, [choices])[1] is None:
        as_text = whole_rows([replace(file, format="text")], replace(options, by_line=True), ["text"])
        lines = [line for *_, rows in as_text for line in rows.column("text") if line.strip(' ,;"\t')]
        if lines and {each.lower() for each in choices}.isdisjoint(
            cell.strip(' "').lower() for line in lines for cell in re.split("[,;\t|]", line)
        ):
            raise UsageError(
                f'no column "{choices[-1]}" in {file.name}, whose first line is taken for its header: {lines[0]:.100}',
                f"put a line with {choices[-1]} above it",
            )


def _domains(exclude: Exclude, files: list[InputFile], options: ReadOptions) -> Iterator[pa.RecordBatch]:
    for _, file, rows in whole_rows(files, options, ["text"]):
        domains = []
        for number, line in zip(rows.numbers, rows.column("text"), strict=True):
            if (found := _domains_in(line)) is None:
                raise UsageError(
                    f"line {number} of {file.name} is no domain: {line:.100}",
                    "give one on each line, such as example.com; list whole URLs as keys, with path",
                )
            domains += found
        yield pa.record_batch([pa.repeat(exclude.name, len(domains)), domains], schemas.DOMAINS)


def _domains_in(line: str) -> list[str] | None:
    """The line's one domain, or those after an address as in a hosts file. None if it holds anything else."""
    if _PLAIN_DOMAIN.fullmatch(line):
        return [line]
    words = line.partition("#")[0].split()
    if len(words) > 1:
        try:
            ipaddress.ip_address(words[0])
        except ValueError:
            return None
        words = [word for word in words[1:] if not _MACHINE_NAME.fullmatch(word)]
    domains = [ascii_domain(match[1]) for match in map(_DOMAIN.fullmatch, words) if match]
    return domains if len(domains) == len(words) else None
