"""What a file's first rows show: where its text is, or that it is a benchmark, or why neither can be told."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from mixlake.errors import SourceError, UsageError
from mixlake.extensions.sql import columns_in
from mixlake.inputs.expressions import evaluate
from mixlake.inputs.files import InputFile, ReadOptions
from mixlake.inputs.formats.csv_dialect import is_data_row
from mixlake.inputs.formats.csv_files import NeedsEscape
from mixlake.inputs.reading import read_rows
from mixlake.inputs.rows import DECIMAL, EVERY_COLUMN, Rows, select, strings_by_path
from mixlake.stage.chats.messages import CONTENT_KEYS, SPEAKER_KEYS, Malformed, chat_in, dialogue_of
from mixlake.stage.chats.spans import Habits

_USUAL_TEXT = ("text", "content", "body", "document", "article", "story", "markdown", "raw_content", "code")
_NEVER_TEXT = re.compile(
    r"(.*[ _.-])?(id|uuid|url|uri|link|path|date|time|timestamp|hash|sha\d*|md5|checksum"
    r"|licen[cs]e|title|name|authors?|subjects?)"
)
_DATE = re.compile(r"\b(19|20)\d\d(\b|T)|\d:\d\d")
_QUESTIONS = ("question", "stem", "problem", "prompt", "input", "query", "goal", "ctx", "sentence")
_ANSWERS = re.compile(
    r"(.*[ _])?(answers?|answerkey|choices|options?\d?|endings|targets?|target_scores|sol(ution)?\d?)"
)
_ONE_ANSWER = re.compile(r"(?!incorrect|wrong|false)(.*[ _])?(answer|solution|target)")
_CHOICES = re.compile(r"choices|options?\d?|endings|sol\d")
_CHATS = ("messages", "conversations", "conversation")  # asked for by name, so that one is not taken for a wrapper
_INSTRUCTION_COLUMNS = (
    ("instruction", "input", "output"),
    ("instruction", "context", "response"),
    ("instruction", "output"),
    ("instruction", "response"),
    ("prompt", "response"),
    ("prompt", "completion"),
)
_END_OF_TEXT = "<|endoftext|>"
_BLANK_LINE = "chr(10) || chr(10)"
_SAMPLE_ROWS = 200
_SAMPLE_BATCHES = 50


@dataclass(frozen=True)
class Sample:
    """What a file's first rows show.

    `keys` are the recipe's keys that read the file. Without `texts` nothing can be drafted, and `problem` says why.
    """

    keys: dict[str, Any] = field(default_factory=dict)
    texts: Sequence[str] = ()
    names: Sequence[str] = ()  # all its columns
    is_markup: bool = False
    problem: str = ""

    @property
    def is_benchmark(self) -> bool:
        return "columns" in self.keys


def sample_of(file: InputFile, options: ReadOptions) -> Sample:
    """Read a file's first rows, and guess where its text is or that it is a benchmark."""
    try:
        rows, keys = _first_rows(file, options)
    except (SourceError, UsageError) as error:
        return Sample(problem=" ".join(f"{line}." for line in error.args[:2] if line).rstrip("."))
    if not rows.columns:
        return Sample(problem="it has no row with text")
    found = _plain_text(rows) or _benchmark(rows, keys) or _conversation(rows) or _prose_column(rows)
    return replace(found, keys=keys | found.keys, names=rows.names)


def _first_rows(file: InputFile, options: ReadOptions, **keys: Any) -> tuple[Rows, dict[str, Any]]:
    """The rows, and the keys that it took to read them rightly."""
    try:
        rows = _read(file, replace(options, **keys))
    except NeedsEscape:
        return _first_rows(file, options, **keys, escape="\\")
    if rows.untyped and "header" not in keys and _has_no_header(rows):
        return _first_rows(file, options, **keys, header=False)
    if (
        file.format == "text"
        and not keys
        and f"\n{_END_OF_TEXT}\n" in (rows.column("text") or [""])[0].replace("\r", "")
    ):
        return _first_rows(file, options, separator=f"\n{_END_OF_TEXT}\n")
    return rows, keys


def _read(file: InputFile, options: ReadOptions) -> Rows:
    """The first good rows, with every column; of an archive, those of its first members."""
    sample = Rows([], {}, [], 0)
    with closing(read_rows(file, options, [*_USUAL_TEXT, *_CHATS, EVERY_COLUMN])) as batches:  # type: ignore[type-var]
        for _, rows in zip(range(_SAMPLE_BATCHES), batches, strict=False):
            good = [index for index in range(len(rows)) if index not in rows.bad_rows][: _SAMPLE_ROWS - len(sample)]
            if good and sample.names in ([], rows.names):
                sample.markup |= {len(sample) + at for at, index in enumerate(good) if index in rows.markup}
                for name in rows.names:
                    values = rows.column(name)
                    sample.columns.setdefault(name, []).extend(_decoded(values[index]) for index in good)
                sample.numbers += good
                sample.names, sample.untyped = rows.names, rows.untyped
            enough = _SAMPLE_ROWS if file.format == "warc" else _SAMPLE_BATCHES if rows.member else 1
            if len(sample) >= enough:
                break
    return sample


def _decoded(value: Any) -> Any:
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        return None


def _has_no_header(rows: Rows) -> bool:
    """Whether a CSV file's first line is a row. A header is no sentence, and is no number above numbers."""
    for name in rows.names:
        cells = [cell for cell in rows.column(name) if cell]
        if name.strip().lower() in _USUAL_TEXT or (
            len(cells) > 1 and all(map(DECIMAL.fullmatch, cells)) and not DECIMAL.fullmatch(name) and len(name) != 1
        ):
            return False
    return is_data_row(rows.names) or any(" " in name.strip() and name.strip()[-1] in ".!?" for name in rows.names)


def _is_prose(text: str) -> bool:
    """Whether it is sentences or code, rather than an id, an address, a date or a checksum."""
    # From Thai (U+0E00) on, Unicode has the scripts that are written without spaces. Eight letters pass for words.
    head = text[:2000]
    letters, digits = sum(map(str.isalpha, head)), sum(map(str.isdigit, head))
    has_words = len(head.split(maxsplit=3)) >= 3 or sum(char > "\u0e00" and char.isalpha() for char in head) >= 8
    return has_words and 2 * letters > digits and not (len(head) < 50 and _DATE.search(head))


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """A column's values by their dotted names, through structs but not through lists."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, f"{path}.{name}")
    else:
        yield path, value


def _by_path(pairs: Iterator[tuple[str, Any]]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for path, value in pairs:
        found.setdefault(path, []).append(value)
    return found


def _values(rows: Rows) -> dict[str, list[Any]]:
    return _by_path(pair for name, values in rows.columns.items() for value in values for pair in _leaves(value, name))


def _last_step(path: str) -> str:
    return path.rpartition(".")[2].strip().lower()


def _plain_text(rows: Rows) -> Sample | None:
    """The sample of a text, HTML or WARC file, whose reader puts the text in `text`. None for any other."""
    if rows.names[0] != "text" or not ({"content_type", "file_path"} & set(rows.names)) or rows.untyped:
        return None
    return Sample(texts=[text for text in rows.columns["text"] if isinstance(text, str)], is_markup=bool(rows.markup))


def _benchmark(rows: Rows, keys: dict[str, Any]) -> Sample | None:
    """The sample of a file that has questions beside their answers, and no column of documents; or None."""
    columns = rows.columns.items()
    strings = _by_path(pair for name, values in columns for value in values for pair in strings_by_path(value, name))
    if keys.get("header") is False:
        last = rows.column(rows.names[-1])
        has_letter = len(rows.names) > 3 and all(cell in tuple("ABCDE") for cell in last)
        has_number = all(re.fullmatch(r"[-\d.,]+", cell or "") for cell in last)
        asks = 2 * sum("?" in cell or "？" in cell for cell in strings.get("0", ())) > len(rows)
        return Sample({"columns": ["0"]}, strings["0"]) if has_letter or (has_number and asks) else None
    steps = {step.strip().lower() for path in (*strings, *_values(rows)) for step in path.split(".")}
    if any(name.lower() in ("text", "content") for name in rows.names) or not any(map(_ANSWERS.fullmatch, steps)):
        return None
    asked = [path for wanted in _QUESTIONS for path in strings if _last_step(path) == wanted]
    return Sample({"columns": [asked[0], *_answer_columns(rows, strings)]}, strings[asked[0]]) if asked else None


def _answer_columns(rows: Rows, strings: dict[str, list[str]]) -> list[str]:
    """The columns with each row's answer or solution in words, or else with its choices. A mere letter is neither."""
    worded = [path for path in _values(rows) if any(len(text.strip()) > 1 for text in strings.get(path, ()))]
    answers = [path for path in worded if _ONE_ANSWER.fullmatch(_last_step(path))]
    return answers or [path for path in worded if any(map(_CHOICES.fullmatch, path.lower().split(".")))]


def _conversation(rows: Rows) -> Sample | None:
    """The sample of a file of chats, or of instructions and responses with the SQL that joins them; or None."""
    values = _values(rows)
    if any(isinstance(value, str) and _is_prose(value) for value in values.get("text", ())):
        return None
    for path, cells in sorted(values.items(), key=lambda each: _last_step(each[0]) not in _CHATS):
        if 2 * len(texts := [text for text in map(_dialogue, cells) if text]) >= len(cells):
            return Sample({"messages": path} | ({"tools": "tools"} if any(values.get("tools", ())) else {}), texts)
        if joined := _turns_joined(rows, path, cells):
            return joined
    for names in _INSTRUCTION_COLUMNS:
        if all(any(isinstance(value, str) for value in values.get(name, ())) for name in names):
            parts = ", ".join(f"nullif({name}, '')" for name in names)
            return _joined(rows, f"concat_ws({_BLANK_LINE}, {parts})")
    return None


def _dialogue(cell: Any) -> str:
    """What is said in a cell that holds a chat with an assistant's turn; nothing for any other cell."""
    try:
        messages = chat_in(cell, None, None, Habits(wants_json_arguments=True), pads_with_nulls=False).messages
    except (Malformed, RecursionError):
        return ""
    return dialogue_of(messages) if any(each["role"] == "assistant" for each in messages) else ""


def _turns_joined(rows: Rows, path: str, cells: list[Any]) -> Sample | None:
    """The sample of a column of turns between people, which no chat template takes; or None."""
    turns = [turn for cell in cells if isinstance(cell, list) for turn in cell if isinstance(turn, dict)]
    speaker, message = (
        next((key for key in keys if turns and key in turns[0]), None) for keys in (SPEAKER_KEYS, CONTENT_KEYS)
    )
    if not (speaker and message):
        return None
    if any(isinstance(turn.get(message), list | dict) for turn in turns):
        return Sample(problem=f'the turns of its chats ("{path}") are in parts; write a text_sql that joins them')
    line = f"turn.{_sql_name(speaker)} || ': ' || turn.{_sql_name(message)}"
    return _joined(rows, f"array_to_string(list_transform({_sql_name(path)}, lambda turn: {line}), {_BLANK_LINE})")


def _sql_name(path: str) -> str:
    quoted = ('"' + step.replace('"', '""') + '"' for step in path.split("."))
    return path if path in ("role", "content", "messages", "conversations", "value", "text") else ".".join(quoted)


def _joined(rows: Rows, sql: str) -> Sample:
    """The sample with `sql` as its `text_sql`, if that gives a text for most of the rows."""
    columns = select(columns_in(sql, "text_sql"), rows.names, lambda name, _: rows.column(name))
    texts = [text for text in evaluate(sql, "text_sql", columns, len(rows))[0] if isinstance(text, str) and text]
    if 2 * len(texts) < len(rows):
        return Sample(problem="it holds chats in a shape for which no text_sql could be drafted; write one")
    return Sample({"text_sql": sql}, texts)


def _prose_column(rows: Rows) -> Sample:
    """The sample whose text is a column with a usual name and some prose, or else the one with the most prose."""
    strings = {path: [v for v in cells if isinstance(v, str) and v.strip()] for path, cells in _values(rows).items()}
    shares = {path: sum(map(_is_prose, texts)) / len(texts) for path, texts in strings.items() if texts}
    usual = [path for name in _USUAL_TEXT for path, share in shares.items() if _last_step(path) == name and share > 0.1]
    sizes = {
        path: sum(map(len, set(strings[path])))  # a label or a licence that every row repeats counts once
        for path, share in shares.items()
        if share >= 0.5 and not _NEVER_TEXT.fullmatch(path.lower()) and 3 * len(set(strings[path])) > len(strings[path])
    }
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)
    if not usual and not largest:
        return Sample(problem=f"none of its columns holds prose or code ({', '.join(rows.names[:12]):.200})")
    if not usual and len(largest) > 1 and sizes[largest[1]] > 0.7 * sizes[largest[0]]:
        return Sample(
            problem=f'either "{largest[0]}" or "{largest[1]}" could be its text; add it, with text or text_sql'
        )
    path = min(usual, key=lambda path: path.count(".")) if usual else largest[0]
    is_markup = 2 * sum(bool(re.match(r"(?i)\s*<(!doctype html|html)", text)) for text in strings[path]) > len(rows)
    return Sample({"text": path}, strings[path], is_markup=is_markup)
