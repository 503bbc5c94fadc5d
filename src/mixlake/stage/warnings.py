"""Warnings about settings that do not suit a source's text, judged from a sample of its stage."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from mixlake.catalog.model import Part, TokenizerPin
from mixlake.catalog.parts import open_part
from mixlake.errors import DamageError, MixlakeError
from mixlake.recipe.model import Source
from mixlake.stage.chats.batch import habits_for
from mixlake.stage.chats.templates import template_of
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.language import identify
from mixlake.text.tokenizer import special_tokens_of

_ENGLISH_GATES = ("non_english", "low_quality")
_SAMPLED_FILES = 4
# How many rows are read from the head of each sampled file. A glance that finds nothing spares the full sample.
_GLANCE, _SAMPLE = 32, 2048


def stage_warnings(
    lake: LakeFiles, source: Source, parts: Sequence[Part], tokenizer: TokenizerPin, counts: Mapping[str, int]
) -> Iterator[str]:
    """`parts` are the source's judged stage files, and `counts` its rows by reason, as the funnel has them."""
    with suppress(DamageError, OSError, ValueError):  # whatever needs a damaged file reports it
        if parts:
            yield from _english_rules(lake, source, parts, counts)
            yield from _spelt_tokens(lake, source, parts, tokenizer)
    with suppress(MixlakeError):  # a lake that was pulled may lack the template
        if source.tools and not (source.has_template and habits_for(template_of(source), source.loss_on).shows_tools):
            yield (
                f"{source.label}: its chat template has no place for tools, so the chats do not list theirs; "
                "choose a chat_template that has, or remove tools"
            )


def _sample(lake: LakeFiles, parts: Sequence[Part], rows: int) -> pa.Table:
    batches = []
    for part in parts[:: -(-len(parts) // _SAMPLED_FILES)]:
        with open_part(lake, part) as file:
            batches.append(next(file.iter_batches(rows, [0], ["text", "gate"], use_threads=False)))
    return pa.Table.from_batches(batches)


def _english_rules(lake: LakeFiles, source: Source, parts: Sequence[Part], counts: Mapping[str, int]) -> Iterator[str]:
    share = sum(counts.get(gate, 0) for gate in _ENGLISH_GATES) / max(sum(counts.values()), 1)
    if share <= 0.5:
        return
    sample = _sample(lake, parts, _SAMPLE)
    texts = sample["text"].filter(pc.is_in(sample["gate"], pa.array(_ENGLISH_GATES))).drop_null().to_pylist()
    found = zip(*identify(texts, None), strict=True)
    others = Counter(str(code) for code, score in found if code != "en" and score >= 0.5)
    if others.total() > len(texts) / 2:
        settings = ["english = false"] * ("non_english" in counts) + ["quality = []"] * ("low_quality" in counts)
        yield (
            f"{source.label}: rules made for English drop {share:.0%} of its rows, mostly in other languages "
            f"({', '.join(code for code, _ in others.most_common(3))}); to keep them, set {' and '.join(settings)}"
        )


def _spelt_tokens(lake: LakeFiles, source: Source, parts: Sequence[Part], tokenizer: TokenizerPin) -> Iterator[str]:
    if source.clean.special_tokens or source.messages or not (tokens := special_tokens_of(lake.local(tokenizer.file))):
        return
    pattern = "|".join(map(re.escape, tokens))
    for rows in (_GLANCE, _SAMPLE):
        sample = _sample(lake, parts, rows)
        texts = sample["text"].filter(sample["gate"].is_null()).drop_null()
        spelt = texts.filter(pc.match_substring_regex(texts, pattern))
        if not len(spelt):
            return
    if len(spelt) > len(texts) / 2:
        which = "documents" if len(sample) == sum(part.rows for part in parts) else "sampled documents"
        yield (
            f"{source.label}: {len(spelt):,} of its {len(texts):,} {which} spell a special token, such as "
            f"{re.findall(pattern, spelt[0].as_py())[0]}, which is tokenised as plain text; "
            "for chats, set messages in place of the text; or else set special_tokens = true"
        )
