"""Find the model that a classifier's recipe and inputs call for: among the lake's, or by training it."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import accumulate
from typing import Any

import numpy as np

from mixlake.attributes.external import cell_value
from mixlake.attributes.learning.samples import MOST_EXAMPLES, Draw, Examples, Text, drawn
from mixlake.catalog.keys import LOCATION_KEYS, stage_settings, table_key
from mixlake.catalog.model import Address, Trained
from mixlake.errors import SourceError, UsageError
from mixlake.extensions.functions import blaming_functions
from mixlake.inputs.files import InputFile
from mixlake.inputs.find.listing import shuffled
from mixlake.inputs.find.locate import Listing, read_options
from mixlake.inputs.reading import MissingColumn
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.recipe.attributes import ByExamples
from mixlake.recipe.fields import non_default, table_of
from mixlake.recipe.model import Source
from mixlake.stage.columns import check_columns
from mixlake.stage.identity import file_read
from mixlake.stage.tools import Tools, tool_versions
from mixlake.storage.digests import digest_of
from mixlake.storage.lake_files import LakeFiles
from mixlake.workers.executors import WORTH_PROCESSES, Workers

_VERSION = 1
_FEWEST_EXAMPLES, _FEWEST_NEGATIVES, _MOST_LABELS = 20, 10, 256
# The sources give as many negatives as there are examples, within these bounds.
_FEWEST_DRAWN, _MOST_DRAWN = 10_000, 100_000
_NEGATIVE_WORDS = 12_000_000  # in all the negatives together
_FILES_DRAWN_FROM, _BYTES_DRAWN_FROM = 32, 512 * 10**6
_LEAST_BYTES = 32 * 10**6  # where each file is one document, it takes more files to give a sample


def settings_digest(entry: ByExamples) -> str:
    return digest_of(non_default(entry, (*LOCATION_KEYS, "name", "sources")))[:32]


def files_digest(lake: LakeFiles, files: Sequence[InputFile]) -> str:
    return digest_of([(file.name, file_read(lake, file).digest) for file in files])[:32]


def source_settings(source: Source) -> list[object]:
    """What shapes a source's texts. No budget is among it."""
    return [stage_settings(source, "", source.recipe_origin.pins), tool_versions(source) | {"tokenizers": None}]


def files_to_draw_from(files: Sequence[InputFile], examples: Sequence[InputFile], sources: int) -> list[InputFile]:
    """A file's name decides whether it is among them, so a new file of a large source seldom changes the model."""
    taken = {file.location for file in examples}
    others = shuffled(sorted((file for file in files if file.location not in taken), key=lambda file: file.location))
    sizes = list(accumulate(file.size for file in others))
    enough = min(1 + bisect_left(sizes, _LEAST_BYTES // sources), _FEWEST_DRAWN // sources)
    return others[: max(2, _FILES_DRAWN_FROM // sources, enough)]


@dataclass(frozen=True)
class Lesson:
    """All that a model is trained from."""

    entry: ByExamples
    address: Address
    listing: Listing  # of the examples
    examples: str  # a digest of those
    sources: str  # a digest of what the recipe says of the sources that give the negatives
    negatives: Sequence[tuple[Source, list[InputFile]]]

    def key(self, lake: LakeFiles) -> str:
        negatives = [(source_settings(source), files_digest(lake, files)) for source, files in self.negatives]
        return table_key("classifier", _VERSION, {}, settings_digest(self.entry), self.examples, negatives)

    @property
    def reading(self) -> Source:
        """The examples as a source."""
        keys = {key: value for key, value in table_of(self.entry).items() if key not in ("use", "column", "sources")}
        return Source(**keys, key=False, keep_columns=(self.entry.column,) if self.entry.column else ())

    def check(self, memory: int) -> None:
        try:
            check_columns(self.reading, self.listing.files, read_options(self.reading, memory))
        except UsageError as error:
            lines = (line.replace("keep_columns", "column") for line in error.args)
            raise (MissingColumn if isinstance(error, MissingColumn) else UsageError)(
                *self.entry.labelled(tuple(lines))
            ) from None


def trained(lesson: Lesson, lake: LakeFiles, workers: Workers, progress: Progress) -> Trained:
    entry = lesson.entry
    texts, untyped = _examples(lesson, workers.resources.memory, progress)
    labels: tuple[str, ...] = ()
    if entry.column:
        texts, truth, measure, labels = _targets(entry, texts, untyped)
        examples = len(texts)
    else:
        examples = _require_enough(entry, len(texts))
        texts += _negatives(lesson, texts, workers, progress)
        truth, measure = (np.arange(len(texts)) < examples).astype(np.int64), "auc"
    words, hashes = [each.words for each in texts], np.array([each.hash for each in texts], np.uint64)
    del texts
    workers.rest()
    with progress.step(f"train {entry.name}", unit="fits") as meter:
        from mixlake.attributes.learning.fitting import fitted

        fit = fitted(words, hashes, truth, measure, not entry.column, meter)
    return Trained(
        key=lesson.key(lake),
        settings=settings_digest(entry),
        address=lesson.address,
        commit=lesson.listing.commit,
        examples_digest=lesson.examples,
        sources_digest=lesson.sources,
        table=lake.add_table("attributes/model", fit.table),
        bits=fit.bits,
        folds=fit.folds,
        biases=fit.biases,
        labels=labels,
        measure=measure,
        quality=round(fit.quality, 4),
        examples=examples,
        negatives=len(hashes) - examples,
        held_out=fit.held_out,
    )


def _examples(lesson: Lesson, memory: int, progress: Progress) -> tuple[list[Text], bool]:
    entry, files = lesson.entry, shuffled(lesson.listing.files)
    with progress.step(f"read the examples of {entry.name}", sum(file.size for file in files), "B") as meter:
        try:
            found = Examples(lesson.reading, files, read_options(lesson.reading, memory), meter)
        except (SourceError, UsageError) as error:
            raise type(error)(*entry.labelled(error.args)) from None
    if found.unreadable:
        progress.warn(f"{entry.title}: {counted(found.unreadable, 'row')} of its examples could not be read")
    if found.is_sampled:
        progress.note(f"{entry.title} learns from a sample of {MOST_EXAMPLES:,} of the {found.rows:,} examples read")
    if found.longest:
        progress.note(f"{entry.title} learns from the middle {found.longest:,} words of each longer example")
    return found.taken(), found.untyped


def _require_enough(entry: ByExamples, count: int) -> int:
    if count < _FEWEST_EXAMPLES:
        with_column = f' and a value in "{entry.column}"' if entry.column else ""
        raise UsageError(
            f"{entry.title} has {counted(count, 'distinct example')} with words{with_column}, "
            f"and needs at least {_FEWEST_EXAMPLES}",
            "give it more; a text file is one example, unless separator divides it",
        )
    return count


def _value(cell: Any, untyped: bool) -> Any:
    value = cell_value(cell) if untyped and isinstance(cell, str) else cell
    value = float(value) if isinstance(value, Decimal) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _targets(
    entry: ByExamples, texts: list[Text], untyped: bool
) -> tuple[list[Text], np.ndarray, str, tuple[str, ...]]:
    """The examples that have a value, their values as `fitted` takes them, the measure, and the labels."""
    values, what = [_value(each.cell, untyped) for each in texts], f'{entry.title}: the column "{entry.column}"'
    if odd := [each for each in values if not isinstance(each, str | int | float | None)]:
        raise UsageError(
            f"{what} holds a {type(odd[0]).__name__}", "name a column of numbers, true and false, or texts"
        )
    names = sorted({each for each in values if isinstance(each, str)})
    if names and len(names) <= len({each for each in values if isinstance(each, int | float)}):
        raise UsageError(f'{what} holds numbers, but "{names[0]:.60}" is none', "mend that cell or leave it empty")
    if names:  # a label may be spelt "none" or "1"
        values = [str(each.cell).strip() or None for each in texts]
    texts = [text for text, value in zip(texts, values, strict=True) if value is not None]
    values = [value for value in values if value is not None]
    _require_enough(entry, len(texts))
    if len(distinct := sorted(set(values))) == 1:
        raise UsageError(
            f"{what} is {distinct[0]!r:.60} in every example, so there is nothing to learn",
            "add examples of another value, or remove column to learn the examples against the sources",
        )
    if not names:
        is_flag = all(isinstance(each, bool) for each in values)
        return texts, np.array(values, np.int64 if is_flag else np.float64), "auc" if is_flag else "spearman", ()
    if len(distinct) > min(_MOST_LABELS, len(texts) // 2):
        raise UsageError(
            f"{what} has {len(distinct):,} different texts in {len(texts):,} examples",
            f"merge the rare ones: a classifier takes at most {_MOST_LABELS} labels, and one for every two examples",
        )
    indexes = {label: index for index, label in enumerate(distinct)}
    return texts, np.array([indexes[each] for each in values]), "accuracy", tuple(distinct)


def _negatives(lesson: Lesson, examples: Sequence[Text], workers: Workers, progress: Progress) -> list[Text]:
    """Each source gives the same number of rows, if it has them, and each of its files a share by its size."""
    entry, sources = lesson.entry, [(source, files) for source, files in lesson.negatives if files]
    wanted, draws = int(np.clip(len(examples), _FEWEST_DRAWN, _MOST_DRAWN)), []
    for source, files in sources:
        tools, options = Tools.of(source), read_options(source, workers.resources.memory)
        size = sum(file.size for file in files)
        for file in files:
            share = file.size / size / len(sources)
            sent = file.for_worker() if file.is_remote else file  # type: ignore[attr-defined]
            count, reach = math.ceil(wanted * share), int(_BYTES_DRAWN_FROM * share)
            draws.append(Draw(source, tools, sent, options, count, reach, _NEGATIVE_WORDS // wanted))
    edits = {f"an edit of {each.label}": ", ".join(each.clean.functions) for each, _ in sources if each.clean.functions}
    size, found = sum(draw.file.size for draw in draws), list[Text]()
    with progress.step(f"sample the sources for {entry.name}", len(draws), "files") as meter, blaming_functions(edits):
        try:
            for _, texts in workers.each(drawn, draws, WORTH_PROCESSES if edits else size):
                found += texts
                meter.advance()
        except (SourceError, UsageError) as error:
            raise type(error)(*entry.labelled(error.args)) from None
    known = {each.hash for each in examples}
    by_hash = {each.hash: each for each in sorted(found, key=lambda each: each[:2]) if each.hash not in known}
    if len(by_hash) < _FEWEST_NEGATIVES:
        raise UsageError(
            f"{entry.title}: its sources give {counted(len(by_hash), 'document')} beside the examples, "
            f"and it needs {_FEWEST_NEGATIVES} to learn against",
            "give it more sources, or give the examples a column to learn",
        )
    return [by_hash[hash] for hash in sorted(by_hash)]
