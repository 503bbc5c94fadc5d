"""Draft a commented recipe from a look at the inputs."""

import json
import math
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from mixlake.errors import SourceError, UsageError
from mixlake.inputs.files import DamagedFile, InputFile, NoInput, ReadOptions
from mixlake.inputs.find.locate import is_hub_id, locate
from mixlake.inputs.find.naming import first_few
from mixlake.inputs.reading import read_rows
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted, show_size
from mixlake.recipe.model import DEFAULT_TOKENIZER, Contamination, Source
from mixlake.stage.tools import DEFAULT_EXTRACTOR
from mixlake.starter.groups import Group, Role, groups_in, roles_of
from mixlake.starter.samples import Sample, sample_of
from mixlake.text.main_text import main_text

T = TypeVar("T")

_FILES_SAMPLED = 20  # where each file is one document; of tables, the first that can be read is enough
_CRAWL_FILES_SAMPLED = 3
_TABLES_TRIED = 3
_BYTES_CHECKED = 200 * 10**6  # the encoding of a group's text files is checked up to this size
_SAMPLE_CHARS = 100
_GENERIC_NAMES = ("train", "data", "documents", "src")  # such a name is prefixed with its folder's

_INIT_WAY_OUT = (
    "name data files or their folder. For files with other extensions, run `mixlake init` alone, "
    "then set path and format in the recipe"
)

_HEAD = f"""\
# Paths are relative to this file. Commented keys show their defaults, or an example.
tokenizer = "{DEFAULT_TOKENIZER}"  # a Hub model, or the path of a tokenizer.json

[clean]                  # any source may set these for itself
# max_tokens = 16_384    # a longer document is trained on in pieces
# min_chars = 300        # unset, only a row with no text is too short
# language = ["en"]
# quality = ["gopher", "repetition"]

[dedup]                  # exact copies are always dropped
near = 0.8               # so is a document this similar to an earlier one

[mix]
# tokens = "1B"          # train tokens; unset: all
# shard_tokens = 8_000_000
# val_stride = 50        # one document in 50 is held out; 0 = none

# Order is priority: of two copies, the earlier is kept.
"""
_EXAMPLE_BENCHMARK = """\
# [[benchmark]]          # documents that hold 13 words in a row, or most, of an item are dropped
# name = "gsm8k"
# path = "gsm8k_test.jsonl"
# columns = ["question", "answer"]
"""
_COMMENTED_KEYS = (
    '# tokens = "100M"  # a budget; unset: everything',
    "# weight = 1  # its share of the mix; on every source or on none",
    "# max_epochs = 1  # how often its weight may repeat it",
)
_CHAT_KEYS = (
    f'chat_template = "{DEFAULT_TOKENIZER}-Instruct"  # a model, a .jinja file, or "plain"; unset: the tokenizer\'s',
    '# loss = "assistant"  # or "last", or "all"',
)
_CRAWL = ('key = "url"  # of two captures of a page, the first is kept', "min_chars = 300", "min_tokens = 16")
_ADDRESS_EDITS = 'edit = ["emails", "ips"]  # replaces personal addresses'
_ENGLISH_PROSE = (
    'edit = ["c4_lines", "emails", "ips"]  # drops menus and notices; replaces personal addresses',
    'language = ["en"]',
    'quality = ["gopher", "repetition", "c4", "fineweb"]',
)
_OTHER_PROSE = (
    _ADDRESS_EDITS,
    '# language = ["de"]',
    'quality = ["repetition"]  # the other rule sets are made for English',
)
_NO_PROSE_RULES = "# Its pages have much code, which c4_lines and the quality rules would drop."
_ENGLISH_CODE = (
    _NO_PROSE_RULES,
    _ADDRESS_EDITS,
    'language = ["en"]',
    "min_language_score = 0  # code lowers a page's score, so the likeliest language decides",
)
_OTHER_CODE = (_NO_PROSE_RULES, _ADDRESS_EDITS, '# language = ["de"]')
_CODE_ELEMENT = re.compile(r"<(pre|code)[\s>]", re.IGNORECASE)
# The share of pages with such an element from which a crawl is taken to have code. In manuals nine pages in ten have
# one, and in the news almost none.
_MUCH_CODE = 0.3
_PLACEHOLDER = '[[source]]\nname = "web"\npath = "../data"  # a file, folder, glob or URL; or hub = "owner/dataset"\n'


@dataclass(frozen=True)
class _Candidate:
    """A group of files that may become a source or a benchmark."""

    group: Group
    place: dict[str, Any]  # the keys that say where they are
    files: list[InputFile]
    sample: Sample

    @property
    def shown(self) -> str:
        return first_few(self.group.paths)

    @property
    def is_benchmark(self) -> bool:
        is_plain = self.sample.keys.keys().isdisjoint(("text_sql", "messages"))
        return self.sample.is_benchmark or (self.group.role == "benchmark" and is_plain)


def draft_recipe(inputs: Sequence[str], folder: Path, progress: Progress) -> str:
    """The text of a recipe for `folder`, with an entry for each input, or for each kind of file in a mixed folder."""
    own_names = [os.path.basename(given.rstrip("/")) for given in inputs]
    roles = roles_of(own_names) if len(inputs) > 1 else {}  # what is named alone is wanted, whatever it is called
    candidates = [
        each
        for given, name in zip(inputs, own_names, strict=True)
        for each in _candidates(given, roles.get(name, "training"), folder, progress)
    ]
    # Of two rows with one URL the earlier is kept, and a crawl has the page itself.
    candidates.sort(key=lambda each: not each.files or each.files[0].format != "warc")
    sources, benchmarks, names = [], [], {"default"}
    for each in candidates:
        if not each.sample.texts:
            progress.warn(f"left {each.shown} out: {each.sample.problem}")
        elif each.is_benchmark:
            benchmarks += _benchmark(each, names, progress)
        elif each.group.role != "training":
            progress.warn(
                f"left {each.shown} out: by its name it is held out, not training text; to use it, name it alone"
            )
        else:
            sources.append(_source(each, names, progress))
    if inputs and not sources:
        raise SourceError(
            f"no training text was found in {', '.join(inputs)}",
            "the lines above say why; add an input that has some, or run `mixlake init` alone and fill in the source",
        )
    return _HEAD + "\n".join([*(sources or [_PLACEHOLDER]), *(benchmarks or [_EXAMPLE_BENCHMARK])])


def _candidates(given: str, role: Role, folder: Path, progress: Progress) -> Iterator[_Candidate]:
    """The groups of files that one of the user's inputs stands for, each with a sample of its rows."""
    dataset, _, config = given.removeprefix("hf://datasets/").partition(":")
    is_hub = is_hub_id(dataset, Path.cwd())
    # `groups_in` warns of every file that it leaves out, so its groups are then listed silently.
    groups = groups_in(given, progress.warn) if not is_hub and os.path.isdir(given) else []
    for group in groups or [Group((given,))]:
        group = group if role == "training" or group.is_code else replace(group, role=role)
        format = "text" if group.is_code else None
        place: dict[str, Any] = {"hub": dataset, "config": config or None} if is_hub else {"path": group.paths}
        try:
            entry = Source(name=given, format=format, **place)
            files = locate(entry, Path.cwd(), Progress.silent() if groups else progress).files
        except UsageError as error:
            raise UsageError(*error.args, "here, name a config as OWNER/NAME:CONFIG" if is_hub else "") from None
        except NoInput as error:
            raise SourceError(*error.args[:-1], _INIT_WAY_OUT) from None
        others = [name for name, each in roles_of([file.name for file in files]).items() if each != "training"]
        if not groups and 0 < len(others) < len(files):
            progress.warn(
                f"{given} takes in {first_few(others)}, which seem to be held out; narrow its path in the recipe"
            )
        if not is_hub:
            paths = [_relative(path, folder) for path in group.paths]
            place = {"path": paths if len(paths) > 1 else paths[0], "format": format}
        yield _Candidate(group, {key: value for key, value in place.items() if value}, files, _sample(files))


def _sample(files: list[InputFile]) -> Sample:
    """A sample of a group's texts: from its first readable table, or from several of its documents or WARC files."""
    are_documents = bool(files) and files[0].format in ("text", "html")
    is_crawl = bool(files) and files[0].format == "warc"
    wanted = _FILES_SAMPLED if are_documents else _CRAWL_FILES_SAMPLED
    samples = []
    for file in _spread(files, wanted) if are_documents or is_crawl else files[:_TABLES_TRIED]:
        samples.append(sample_of(file, ReadOptions()))
        if samples[-1].texts and not (are_documents or is_crawl):
            break
    good = [sample for sample in samples if sample.texts]
    if not good:
        return samples[0] if samples else Sample(problem="it is empty")
    return replace(good[0], texts=[text for sample in good for text in sample.texts])


def _spread(items: Sequence[T], count: int) -> Sequence[T]:
    """At most `count` of them, at even steps."""
    return items[:: max(1, math.ceil(len(items) / count))]


def _source(candidate: _Candidate, names: set[str], progress: Progress) -> str:
    """The text of a `[[source]]`, with the settings that suit its sample."""
    sample, is_crawl = candidate.sample, candidate.files[0].format == "warc"
    texts = _main_texts(sample.texts) if sample.is_markup else sample.texts
    where = "made by text_sql" if "text_sql" in sample.keys else f'in "{sample.keys.get("text", "text")}"'
    what = f'chats in "{sample.keys["messages"]}"' if "messages" in sample.keys else f"text {where}"
    lines = _entry("source", candidate, sample.keys, what, texts, names, progress)
    lines += _CHAT_KEYS if "messages" in sample.keys else ()
    if "text" in sample.keys:
        lines.append(f"# its columns: {_printable(', '.join(sample.names[:12]))}")
        lines += [f'extract = "{DEFAULT_EXTRACTOR}"  # the main text of its HTML'] * sample.is_markup
    if is_crawl:
        lines += [*_CRAWL, *_crawl_rules(sample.texts, texts, progress)]
    if undecodable := _undecodable(candidate.files):
        progress.warn(
            f"{counted(len(undecodable), 'file')} cannot be read as UTF-8 text: {first_few(undecodable)}; "
            "the build stops there until you save them as UTF-8, set encoding, or narrow path"
        )
        lines.append('# encoding = "cp1252"  # some of its files are not UTF-8')
    return "\n".join([*lines, *_COMMENTED_KEYS, ""])


def _crawl_rules(pages: Sequence[str], texts: Sequence[str], progress: Progress) -> Sequence[str]:
    """The edits and rules that suit these pages and their main texts. A note says which were chosen."""
    is_english = 4 * sum(" the " in text and " and " in text for text in texts) > len(texts)
    with_code = sum(bool(_CODE_ELEMENT.search(page)) for page in pages)
    if with_code < _MUCH_CODE * len(pages):
        chosen = "English prose: c4_lines and four sets of quality rules" if is_english else "prose: repetition alone"
        progress.note(f"  chose the rules for {chosen}")
        return _ENGLISH_PROSE if is_english else _OTHER_PROSE
    progress.note(
        f"  found code in {with_code:,} of {counted(len(pages), 'sampled page')}, so chose gentler rules: "
        f"no c4_lines, no quality rules, and {'English at any score' if is_english else 'any language'}"
    )
    return _ENGLISH_CODE if is_english else _OTHER_CODE


def _benchmark(candidate: _Candidate, names: set[str], progress: Progress) -> list[str]:
    """The text of a `[[benchmark]]`, in a list; an empty list if its items are too short."""
    sample = candidate.sample
    longest, has_answers = max(len(text.split()) for text in sample.texts), len(sample.keys.get("columns", ())) > 1
    if longest < Contamination().min_words and sample.texts[0].isascii() and not has_answers:
        progress.warn(f"left {candidate.shown} out: it looks like a benchmark, but its items are too short to look for")
        return []
    keys = {key: value for key, value in sample.keys.items() if key != "text"}
    keys.setdefault("columns", [sample.keys.get("text", "text")])
    what = "not trained on, and protected: " + ", ".join(f'"{name}"' for name in keys["columns"])
    return ["\n".join([*_entry("benchmark", candidate, keys, what, sample.texts, names, progress), ""])]


def _entry(
    kind: str,
    candidate: _Candidate,
    keys: dict[str, Any],
    what: str,
    texts: Sequence[str],
    names: set[str],
    progress: Progress,
) -> list[str]:
    """The lines that every entry starts with. A note tells the user of the entry, with a sample of its text."""
    name, files = _name(candidate, names), candidate.files
    usual = sorted(texts, key=len)[len(texts) // 2]
    words = " ".join(usual[: 50 * _SAMPLE_CHARS].split())
    shown = _printable(words[:_SAMPLE_CHARS] + "…" * (len(words) > _SAMPLE_CHARS))
    size = show_size(sum(file.size for file in files))
    progress.note(f'{kind} "{name}": {candidate.shown}, {counted(len(files), "file")}, {size}, {what}\n  “{shown}”')
    settings = {"name": name, **candidate.place, **keys}
    return [f"[[{kind}]]", *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items())]


def _main_texts(pages: Sequence[str]) -> list[str]:
    texts = (main_text(page, DEFAULT_EXTRACTOR) for page in _spread(pages, _FILES_SAMPLED))
    return [text for text in texts if isinstance(text, str)] or [""]


def _undecodable(files: list[InputFile]) -> list[str]:
    """The local text files that would stop a build. Books and code are often in mixed encodings."""
    found, checked = [], 0
    for file in files:
        if file.format == "text" and not file.is_remote and (checked := checked + file.size) < _BYTES_CHECKED:
            try:
                deque(read_rows(file, ReadOptions(), ["text"]), maxlen=0)
            except DamagedFile:
                found.append(file.name)
    return found


def _name(candidate: _Candidate, taken: set[str]) -> str:
    """A name for the entry, made from its path. It is added to `taken`."""
    if "hub" in candidate.place:
        stem = "__".join([candidate.place["hub"].rpartition("/")[2], *filter(None, [candidate.place.get("config")])])
    else:
        paths = candidate.group.paths
        path = os.path.abspath(os.path.commonpath(paths))
        stems = [re.split(r"[.*?[{]", part.lstrip("."))[0].rstrip("-_") for part in Path(path).parts[1:]]
        *above, stem = [each for each in stems if each] or ["source"]
        stem = f"{above[-1]}-{stem}" if stem in _GENERIC_NAMES and above and "/" in paths[0].rstrip("/") else stem
    stem = re.sub(r"[^A-Za-z0-9_-]+", "-", stem).strip("-_")[:100] or "source"
    stem += candidate.group.suffix
    choices = (stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 3)))
    name = next(name for name in choices if name.lower() not in taken)
    taken.add(name.lower())
    return name


def _relative(path: str, folder: Path) -> str:
    return path if "://" in path or os.path.isabs(path) else os.path.relpath(path, folder)


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else "\ufffd" for char in text)
