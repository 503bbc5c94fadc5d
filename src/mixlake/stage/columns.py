"""Which columns a source needs, and the text, key, score and meta that they give each row."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from mixlake.errors import UsageError
from mixlake.extensions.sql import columns_in
from mixlake.inputs.expressions import evaluate
from mixlake.inputs.files import DamagedFile, InputFile, ReadOptions
from mixlake.inputs.reading import find_columns, missing_column, read_rows
from mixlake.inputs.rows import AMBIGUOUS_NUMBER, Rows, number_in
from mixlake.recipe.model import Source
from mixlake.stage.chats.batch import SYSTEM_COLUMN, habits_for
from mixlake.stage.chats.templates import template_of
from mixlake.text.urls import is_url

AUTOMATIC_KEYS = ("url", "id", "file_path", "doc_id", "generation_id", "repo_name")
_AUTOMATIC_URLS = ("url", "metadata.url", "meta.url")
_FILES_SEARCHED = 20  # a named column must be in one of a source's first files, since some files may lack it

Columns = Mapping[str, Sequence[Any]]


def text_columns(source: Source) -> tuple[str, ...]:
    return columns_in(source.text_sql, "text_sql") if source.text_sql else (source.messages or source.text,)


def _chat_columns(source: Source) -> tuple[str, ...]:
    return (*filter(None, [source.tools]), SYSTEM_COLUMN) if source.messages else ()


def _key_columns(source: Source) -> tuple[str, ...]:
    return AUTOMATIC_KEYS if source.key is None else (source.key,) if source.key else ()


def _url_columns(source: Source) -> tuple[str, ...]:
    return (source.url,) if source.url else _AUTOMATIC_URLS


def _score_columns(source: Source) -> tuple[str, ...]:
    return (source.score,) if source.score else ("int_score", "score")


def _where_columns(source: Source) -> tuple[str, ...]:
    return columns_in(source.where, "where") if source.where else ()


def wanted_columns(source: Source) -> list[str]:
    groups = (text_columns, _chat_columns, _key_columns, _url_columns, _score_columns, _where_columns)
    return list(dict.fromkeys([*(name for group in groups for name in group(source)), "id", *source.keep_columns]))


def reads_file_names(source: Source) -> bool:
    """Whether the recipe makes more than a key of the columns that hold a file's name."""
    groups = (text_columns, _url_columns, _score_columns, _where_columns)
    names = {name.lower() for name in (*(name for group in groups for name in group(source)), *source.keep_columns)}
    return bool(names & {"file_path", "id"})


def _text_setting(source: Source) -> str:
    """The recipe key that says where the source's text is."""
    return "text_sql" if source.text_sql else "messages" if source.messages else "text"


def needs_of_every_file(source: Source) -> dict[tuple[str, ...], str]:
    """The choices of columns without which a file would lose its text or pass a filter, each with the recipe's key."""
    needs: dict[tuple[str, ...], str] = {text_columns(source): _text_setting(source)} if text_columns(source) else {}
    needs |= {(name,): "where" for name in _where_columns(source) if (name,) not in needs}
    return needs | ({_score_columns(source): "score"} if source.min_score is not None else {})


def staging_options(source: Source, options: ReadOptions) -> ReadOptions:
    """`options` with what staging needs of the readers."""
    return replace(options, needs=tuple(needs_of_every_file(source).items()), arrow_columns=_where_columns(source))


def check_columns(source: Source, files: Sequence[InputFile], options: ReadOptions) -> None:
    """Refuse a source whose first files lack a column that the recipe names, or whose SQL cannot run."""
    if source.has_template:
        habits_for(template_of(source), source.loss_on)
    needs: dict[Sequence[str], str] = {(name,): _text_setting(source) for name in text_columns(source)}
    needs |= {(name,): "where" for name in _where_columns(source)}
    needs |= {(name,): "keep_columns" for name in source.keep_columns}
    if source.key:
        needs[(source.key,)] = "key"
    if source.tools:
        needs[(source.tools,)] = "tools"
    if source.url:
        needs[(source.url,)] = "url"
    if source.score or source.min_score is not None:
        needs[_score_columns(source)] = "score"
    unmet, seen = list(needs), None
    for file in files[:_FILES_SEARCHED]:
        try:
            # The text column leads, because a CSV file's header is recognised by it.
            lacking, names = find_columns(file, options, list(dict.fromkeys([*list(needs)[:1], *unmet])))
            if names is not None and seen is None:
                seen = file, names
                if not lacking:
                    _check_first_rows(source, file, options)
        except DamagedFile:
            continue  # staging reports it in its turn, or salvages it
        unmet = unmet if names is None else [need for need in unmet if need in lacking]
        if seen and not unmet:
            return
    if seen:
        raise missing_column(seen[0], unmet[0], seen[1], needs[unmet[0]])


def _check_first_rows(source: Source, file: InputFile, options: ReadOptions) -> None:
    if not (source.where or source.text_sql or source.min_score is not None or file.format == "json"):
        return
    with closing(read_rows(file, options, wanted_columns(source))) as batches:  # type: ignore[type-var]
        rows = next(batches)
        # `{"text": […]}`, as pandas' `to_json` writes by default, would pass for one row that has no text.
        columnar = (
            len(rows) == 1 and _text_setting(source) == "text" and isinstance(rows.column(source.text)[0], list | dict)
        )
        if columnar and file.format == "json" and next(batches, None) is None:
            raise UsageError(
                f'{file.name} is one record whose "{source.text}" holds many values, not a record for each document',
                'save it as an array or as lines (in pandas: to_json(orient="records")), or reach inside with text',
            )
    _check_numbers(source, file, rows)
    for key, expression, kind in (("where", source.where, bool), ("text_sql", source.text_sql, str | bytes)):
        if expression:
            values, complaint = evaluate(expression, key, rows.columns, len(rows), rows.untyped and key == "where")
            if complaint:
                raise UsageError(f"{key} cannot be evaluated on {file.name}: {complaint}", expression)
            given = [value for value in values if value is not None]
            if given and not any(isinstance(value, kind) for value in given):
                wanted = "true or false" if key == "where" else "text"
                raise UsageError(f"{key} must give {wanted}, but gives {given[0]!r:.60}", expression)


def _check_numbers(source: Source, file: InputFile, rows: Rows) -> None:
    """Refuse a cell such as 1,200 where it is needed as a number, rather than guess."""

    def is_decided(cells: Columns) -> bool:
        return not source.where or evaluate(source.where, "where", cells, 1, rows.untyped)[0][0] is not None

    scores = _score_columns(source) if source.min_score is not None else ()
    for name in (*scores, *_where_columns(source)):
        values = rows.column(name)
        at = next((at for at, v in enumerate(values) if isinstance(v, str) and AMBIGUOUS_NUMBER.fullmatch(v)), None)
        if at is None:
            continue
        row = {each: cells[at : at + 1] for each, cells in rows.columns.items()}
        if name in scores or (not is_decided(row) and is_decided(row | {name: [values[at].replace(",", "")]})):
            raise UsageError(
                f'"{values[at]}" in column "{name}", row {rows.numbers[at]} of {file.name}, can be read as two numbers',
                f"save the file with plain numbers, or say which in where: replace({name}, ',', '')::DOUBLE drops "
                "thousands commas",
            )


def row_keys(source: Source, columns: Columns, count: int, untyped: bool) -> tuple[list[str | None], set[str]]:
    """Each row's key, and the columns that gave any."""
    keys: list[str | None] = [None] * count
    used = set()
    for name in (name for name in _key_columns(source) if name in columns):
        values: list[str | None]
        if source.key:
            values = [key_text(value) for value in columns[name]]
        else:  # a CSV cell of digits is a number, and most likely a row's count in its own file
            values = [
                v if type(v) is str and v and not (untyped and v.strip().isdigit()) else None for v in columns[name]
            ]
        merged = [key or value for key, value in zip(keys, values, strict=True)]
        if merged != keys:
            used.add(name)
        keys = merged
    return keys, used


def row_urls(source: Source, columns: Columns, keys: Sequence[str | None]) -> list[str | None]:
    """Each row's first http(s) URL, in the columns that may hold one or else in its key."""
    urls: list[str | None] = [None] * len(keys)
    for values in [*(columns[name] for name in _url_columns(source) if name in columns), keys]:
        urls = [url or (value.strip() if is_url(value) else None) for url, value in zip(urls, values, strict=True)]
    return urls


def row_ids(columns: Columns, count: int) -> list[str | None]:
    return list(map(key_text, columns["id"])) if "id" in columns else [None] * count


def key_text(value: Any) -> str | None:
    """The key that a cell stands for, where a column is known to hold keys."""
    if isinstance(value, float):
        return None if not math.isfinite(value) else str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace") or None
    return None if value is None or isinstance(value, bool | list | dict) else str(value) or None


def row_scores(source: Source, columns: Columns, count: int) -> list[float | None]:
    scores: list[float | None] = [None] * count
    for name in (name for name in _score_columns(source) if name in columns):
        scores = [_number(value) if old is None else old for old, value in zip(scores, columns[name], strict=True)]
    return scores


def _number(value: Any) -> float | None:
    if isinstance(value, str):
        value = number_in(value)
    try:
        return None if isinstance(value, bool | bytes) or math.isnan(value) else float(value)
    except (TypeError, OverflowError):
        return None


def row_metas(source: Source, columns: Columns, count: int) -> list[str | None]:
    if not source.keep_columns:
        return [None] * count
    kept = {name: columns.get(name) or [None] * count for name in source.keep_columns}
    return [
        json.dumps({name: _jsonable(values[index]) for name, values in kept.items()}, ensure_ascii=False, default=str)
        for index in range(count)
    ]


def _jsonable(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if isinstance(value, float) and not math.isfinite(value) else value
