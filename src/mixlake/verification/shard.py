"""Read one shard through its format's reader, and check its ids, separators and counts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from mixlake.export.formats.base import Documents, Encoding, Format, ShardFault, ShardFiles, split_into_documents
from mixlake.export.packing import unpacked
from mixlake.messages.quantities import counted
from mixlake.text.strings import offsets_of

_LONGEST_DOCUMENT = 1 << 26  # a row has at most this many bytes


@dataclass
class Findings:
    """What reading one shard has found so far."""

    flaws: list[ShardFault]
    documents: int = 0
    tokens: int | None = None  # None in a format without tokens
    delimited: bool = True  # whether the documents' ends were found


def read_shard(
    format: Format, target: ShardFiles, planned: Iterable[np.ndarray] | None, chats_ended: int, findings: Findings
) -> Iterator[Documents]:
    """Yield the shard's whole documents, and fill in `findings`. `planned` are their lengths in the lake.

    The manifest says that `chats_ended` of them have their own EOS, and so no separator after them.
    """
    encoding = target.encoding
    batches = _checked_ids(format, target, findings)
    guessed = not format.indexed and planned is None
    if encoding.pack and planned is not None:
        lengths = np.concatenate([np.empty(0, np.int64), *planned])
        batches = unpacked(batches, lengths, encoding.pack, target.seed)
    elif encoding.pack or (guessed and encoding.chat_eos is not None):  # only the plan tells where documents end
        batches, guessed = (Documents(batch.ids, None) for batch in batches), False
    elif not format.indexed:
        chunks = (batch.ids for batch in batches if batch.ids is not None)
        batches = _split_at_separators(chunks, encoding) if planned is None else split_into_documents(chunks, planned)
    unseparated = ended = 0
    for batch in batches:
        if batch.ids is None:
            findings.documents += len(batch.rows)
        elif batch.lengths is None:
            findings.delimited = False
            continue
        else:
            findings.documents += len(batch.lengths)
            unseparated += _count_unseparated(batch.ids, batch.lengths, encoding)
            ended += 0 if batch.ended is None else int(batch.ended.sum())
        yield batch
    if encoding.pack and not findings.documents:
        findings.delimited = False
    if ended and ended != chats_ended:
        findings.flaws.append(
            ShardFault(f"has {ended:,} chats marked as ended, and the manifest gives {chats_ended:,}")
        )
    if guessed and findings.documents > target.documents:
        findings.delimited = False  # the separator is an ordinary token, and documents hold it too
    elif (unseparated := unseparated - chats_ended) > 0:
        findings.flaws.append(ShardFault(f"has {counted(unseparated, 'document')} without the manifest's separators"))
    elif guessed and not findings.delimited and (encoding.before or encoding.after):
        findings.flaws.append(ShardFault("ends within a document: a separator is missing"))


def _checked_ids(format: Format, target: ShardFiles, findings: Findings) -> Iterator[Documents]:
    """The format's reader, with its faults and any id beyond the vocabulary recorded in `findings`."""
    vocab_size, beyond, first = target.encoding.vocab_size, 0, ""
    for found in format.read(target):
        if isinstance(found, ShardFault):
            findings.flaws.append(found)
            continue
        if (ids := found.ids) is not None:
            done = findings.tokens or 0
            if len(ids) and (int(ids.max()) >= vocab_size or ids.min() < 0):
                places = np.flatnonzero((ids >= vocab_size) | (ids < 0))
                beyond, first = beyond + len(places), first or f"{ids[places[0]]}, at token {done + places[0]:,}"
            findings.tokens = done + len(ids)
        yield found
    if beyond:
        findings.flaws.append(
            ShardFault(f"has {counted(beyond, 'id')} beyond the vocabulary of {vocab_size:,}; the first is {first}")
        )


def _count_unseparated(ids: np.ndarray, lengths: np.ndarray, encoding: Encoding) -> int:
    """How many of these documents lack a separator that the encoding calls for."""
    offsets, roomy = offsets_of(lengths), lengths >= len(encoding.before) + len(encoding.after)
    starts, ends = offsets[:-1][roomy], offsets[1:][roomy]
    right = np.ones(len(starts), bool)
    for places, separators in ((starts, encoding.before), (ends - len(encoding.after), encoding.after)):
        for step, separator in enumerate(separators):
            right &= ids[places + step] == separator
    return len(lengths) - int(right.sum())


def _split_at_separators(chunks: Iterator[np.ndarray], encoding: Encoding) -> Iterator[Documents]:
    """The documents of a format that has no index. Ids that make no whole document come without lengths."""
    separators = encoding.before + encoding.after
    if not separators:
        yield from split_into_documents(chunks, ())
        return
    mark = separators[-1] if encoding.after else separators[0]
    each = separators.count(mark)  # BOS may be the same token as EOS
    held = np.empty(0, encoding.stored)
    for chunk in chunks:
        held = np.concatenate([held, chunk])
        marks = np.flatnonzero(held == mark)
        ends = marks[each - 1 :: each] + 1 if encoding.after else marks[each::each]
        if len(ends):
            yield Documents(held[: ends[-1]], np.diff(ends, prepend=0))
            held = held[ends[-1] :]
        elif len(held) > _LONGEST_DOCUMENT:
            yield Documents(held, None)
            held = held[:0]
    if len(held):
        yield Documents(held, None if encoding.after else np.array([len(held)]))
