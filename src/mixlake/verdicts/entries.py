"""Read an exclusion list's entries from its files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from mixlake.catalog import schemas
from mixlake.errors import UsageError
from mixlake.recipe.model import Exclude
from mixlake.sources.files import InputFile, ReadOptions
from mixlake.sources.reading import find_columns, require_columns
from mixlake.stage.columns import key_text
from mixlake.stage.tables import hashes_in, whole_rows

_PLAIN_DOMAIN = re.compile(r"[a-z0-9_-]++(?:\.[a-z0-9_-]++)*+", re.ASCII)
# Also as a hosts file has it, with a wildcard, or as the address of the site's front page.
_DOMAIN = re.compile(
    r"(?:(?:0\.0\.0\.0|127\.0\.0\.1)\s+)?(?:https?://)?(?:\*?\.)?([^\x00-,./:-@\[-^`{-~\s]+(?:\.[^\x00-,./:-@\[-^`{-~\s]+)*)\.?/?"
)


def read_entries(exclude: Exclude, files: list[InputFile], options: ReadOptions) -> pa.Table:
    if exclude.domains:
        return pa.Table.from_batches(_domains(exclude, files, replace(options, by_line=True)), schemas.DOMAINS)
    key = exclude.key or "key"
    for file in files:
        _require_column(file, options, (key,) if exclude.key else ("hash", "key"))
    batches = []
    for before, file, rows in whole_rows(files, options, [key, "hash"] if exclude.key else ["hash", key]):
        numbers, keys = [before + number for number in rows.numbers], list(map(key_text, rows.column(key)))
        batches.append(
            pa.record_batch([[exclude.name] * len(rows), numbers, hashes_in(rows, file), keys], schemas.ENTRIES)
        )
    return pa.Table.from_batches(batches, schemas.ENTRIES)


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
            if _PLAIN_DOMAIN.fullmatch(line) and "xn--" not in line:
                domains.append(line)
            elif written := line.partition("#")[0].strip().lower():
                if not (match := _DOMAIN.fullmatch(written)):
                    raise UsageError(
                        f"line {number} of {file.name} is no domain: {line:.100}",
                        "give one on each line, such as example.com; list whole URLs as keys, with path",
                    )
                domains += _spellings(match[1])
        yield pa.record_batch([pa.repeat(exclude.name, len(domains)), domains], schemas.DOMAINS)


def _spellings(domain: str) -> list[str]:
    """A URL may have an international domain in its own script or in Punycode."""
    with suppress(UnicodeError):
        return list(dict.fromkeys([domain, domain.encode("idna").decode(), domain.encode("idna").decode("idna")]))
    return [domain]
