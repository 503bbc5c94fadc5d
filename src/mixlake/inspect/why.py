"""Find rows by identity, key, text or place in a shard, and say what became of them."""

import re
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np

from mixlake.catalog.model import FILE_STRIDE
from mixlake.catalog.snapshots import Tables
from mixlake.errors import UsageError, suggestion
from mixlake.export.formats.bin import BIN
from mixlake.export.places import export_holding, place_in
from mixlake.inspect.excerpts import Excerpt
from mixlake.inspect.exposure import Exposure, PlaceFrom, exposure
from mixlake.inspect.fates import Fate, FindMarks, fates_of
from mixlake.inspect.passages import Passage
from mixlake.inspect.phrases import phrase_patterns
from mixlake.inspect.staged_rows import StagedRows
from mixlake.inspect.text_ends import chars_for, tokenizer_of
from mixlake.messages.quantities import counted, parse_count
from mixlake.storage.folders import is_url
from mixlake.storage.manifests import load_manifest
from mixlake.workers.database import Connection, run
from mixlake.workers.resources import Resources

_ROWS_EXPLAINED = 10
_CONTEXT_TOKENS = 40
_OF_TURNS = ("text", "turn_chars", "turn_roles", "loss_tokens")
_ONLY_PREVIEWS = "of a row dropped while staging, only the first 200 characters are stored"
_SHARD = re.compile(r"(?:(?:.*/)?(?P<folder>[^/]+)/)?(?:shard-)?(?P<number>\d{1,18})(?:\.bin(?:32)?)?", re.ASCII)


class TokenAt(TypedDict):
    """The token at an offset of a shard."""

    split: str
    shard: int
    file: str
    offset: int
    epoch: int
    token: int  # its index within the piece
    piece: NotRequired[int]  # only if the document has several
    is_separator: NotRequired[bool]  # only if the offset is a separator's; `token` is then the nearest one
    row: NotRequired[int]  # only in a packed file: its row, from 0
    turn: NotRequired[int]  # only in a chat: the number of the message, from 1, and its role
    role: NotRequired[str]
    has_loss: NotRequired[bool]
    id: int | None  # None if the document has no tokens
    excerpt: Excerpt  # the tokens around it, decoded


class Answer(TypedDict):
    """What `why` found."""

    count: int  # the rows that match
    documents: list[Fate]  # the first few of them
    at: NotRequired[TokenAt]  # only for --at
    trained: NotRequired[Exposure]  # for --text and --like, if the snapshot has a plan
    stale: NotRequired[list[str]]  # why the lake is out of date


@dataclass(frozen=True)
class Inquiry:
    """The ways to ask `why` of a snapshot. `db` must have its views. Each raises UsageError if it finds no row."""

    tables: Tables
    db: Connection
    resources: Resources

    def by_identity(self, identity: str) -> Answer:
        """The row SOURCE:ORDINAL."""
        source, _, digits = identity.rpartition(":")
        if not source or not re.fullmatch("[0-9]{1,18}", digits):
            raise UsageError(f'"{identity}" is not SOURCE:ORDINAL', "write it as in web:1207, or use --key or --text")
        names, ordinal = list(self.tables.parts), int(digits)
        if source not in names:
            raise UsageError(f'the lake has no verdicts for a source "{source}"', suggestion(source, names))
        if fates := fates_of(self.tables, self.db, [(source, ordinal)]):
            return {"count": 1, "documents": fates}
        if StagedRows(self.tables).get(source, ordinal, ["row"]):
            raise UsageError(
                f"{identity} has no verdict: its source's budget was met before it",
                "it waits in the stage; raise the source's tokens to use it",
            )
        raise UsageError(
            f"{identity} is not among the rows read",
            f"an ordinal is the file's index (from 0) × {FILE_STRIDE:,} + the row (from 1)",
        )

    def by_key(self, key: str) -> Answer:
        """The rows with exactly this key."""
        run(self.db, "why/by_identity", hash=None, key=_require_utf8(key, "--key"))
        if not (answer := self._explained()):
            similar = [f'"{each}"' for (each,) in run(self.db, "why/similar_keys", key=key).fetchall()]
            raise UsageError(
                f'no row read has the key "{key}"',
                f"did you mean {' or '.join(similar)}?" if similar else "",
                "keys match exactly; `mixlake status` names the column",
            )
        return answer

    def by_text(self, text: str) -> Answer:
        """The rows with this whole text, or else those that hold it, in any case and spacing."""
        collapsed = " ".join(_require_utf8(text, "--text").split())
        digest = int.from_bytes(sha256(collapsed.encode()).digest()[:8], "little")
        run(self.db, "why/by_identity", hash=digest, key=None)
        if answer := self._explained(place_from=lambda _, start: None if start else 0):
            return answer
        if not collapsed:
            raise UsageError("--text is empty", "give a document's whole text, or a phrase from it")
        pattern, phrase = phrase_patterns(collapsed)
        run(self.db, "why/by_phrase", pattern=pattern)
        answer = self._explained(
            lambda text: [match.span()] if (match := phrase.search(text)) else [],
            lambda text, start: match.start() if (match := phrase.search(text, start)) else None,
        )
        if not answer:
            raise UsageError(
                "no row read has this text or holds it as a phrase",
                f"try a shorter phrase, or --like if some words may differ; {_ONLY_PREVIEWS}",
            )
        for fate in answer["documents"]:
            fate["past_cut"] = self._is_past_cut(fate, phrase)
        return answer

    def by_likeness(self, text: str) -> Answer:
        """The rows that hold most of this passage, best first."""
        passage = Passage(_require_utf8(text, "--like"))
        self.db.register("holders", passage.holders(self.tables, self.resources))
        run(self.db, "why/by_passage")
        if not (answer := self._explained(passage.marks, passage.place_from)):
            raise UsageError("no row read holds half of this passage", f"try a part of it; {_ONLY_PREVIEWS}")
        return answer

    def _is_past_cut(self, fate: Fate, phrase: re.Pattern[str]) -> bool:
        """Whether some of the phrase lies in text that `max_tokens` cut off, so that no shard has it."""
        row = (
            StagedRows(self.tables).get(fate["source"], fate["ordinal"], ["text", "tokens"])
            if fate["truncated"]
            else None
        )
        if not (row and row["tokens"] and (match := phrase.search(row["text"]))):
            return False
        # Tokens are counted, since not every tokenizer decodes to the text that it was given.
        needed = tokenizer_of(self.tables).encode([row["text"][: match.end()]], np.uint32)[1][0]
        return bool(needed > len(row["tokens"]))

    def at(self, place: str) -> Answer:
        """The document at SHARD:OFFSET of an export. The result also has `at`, with the tokens around it."""
        name, offset = _parse_place(place)
        self.tables.lake.require_intact(self.tables.plan.table)
        found = place_in(self.db, self.tables, self._file_of(name), offset)
        fates = fates_of(self.tables, self.db, [(found.source, found.ordinal)])
        row = StagedRows(self.tables).get(found.source, found.ordinal, ["tokens", "piece_tokens", *_OF_TURNS])
        assert row  # the plan is made from this very stage
        ids, token = row["tokens"], found.token + sum((row["piece_tokens"] or [])[: found.piece])
        at = TokenAt(
            split=found.split,
            shard=found.shard,
            file=found.file,
            offset=offset,
            epoch=found.epoch,
            token=found.token,
            id=ids[token] if ids else None,
            excerpt=self._decoded(ids, token) if ids else Excerpt(text="", marks=[]),
        )
        if row["piece_tokens"]:
            at["piece"] = found.piece
        if found.is_separator:
            at["is_separator"] = True
        if found.row is not None:
            at["row"] = found.row
        if ids and row["turn_roles"]:
            place_in_text = chars_for(tokenizer_of(self.tables, special_tokens=True), ids[:token], row["text"])
            # The last turn to start by then. A message that the template writes elsewhere has the start 0.
            starts = enumerate(row["turn_chars"])
            turn = max((turn for turn, start in starts if 0 < start <= place_in_text), default=0)
            at["turn"], at["role"] = turn + 1, row["turn_roles"].split()[turn]
            at["has_loss"] = bisect_right(row["loss_tokens"], token) % 2 == 1
        return {"count": 1, "documents": fates, "at": at}

    def _file_of(self, name: str) -> str:
        """The file that SHARD stands for. A bare number or a name of the format `bin` is looked up in the export."""
        if self.tables.export and (is_url(name) or export_holding(name)):
            return name
        if not (match := _SHARD.fullmatch(name)):
            return name
        split, shard = "val" if match["folder"] in ("val", "val32") else "train", int(match["number"])
        sizes = {row[0]: row[1:] for row in run(self.db, "why/shards", split=split, shard=shard).fetchall()}
        shards, tokens = sizes.get(split, (0, None))
        if tokens is None:
            raise UsageError(f"there is no {split} shard {shard}", f"the plan has {counted(shards, 'shard')}, from 0")
        listed = []
        if self.tables.export:
            manifest = load_manifest(self.tables.export)
            listed = manifest.get("shards", []) if split == "train" else manifest.get("val_shards", [])
        return listed[shard]["file"] if len(listed) == shards else BIN.files(split, shard, shards)[0]

    def _explained(self, sought: FindMarks = lambda text: [], place_from: PlaceFrom | None = None) -> Answer | None:
        """The answer for the rows of the table `found`, if it has any."""
        if not (best := run(self.db, "why/best", most=_ROWS_EXPLAINED).fetchall()):
            return None
        fates = fates_of(self.tables, self.db, [(source, ordinal) for source, ordinal, *_ in best], sought)
        for fate, (_, _, overlap, _) in zip(fates, best, strict=True):
            if overlap is not None:
                fate["overlap"] = overlap
        answer = Answer(count=best[0][3], documents=fates)
        if place_from and self.tables.snapshot.plan:
            answer["trained"] = exposure(self.tables, self.db, place_from)
        return answer

    def _decoded(self, ids: list[int], token: int) -> Excerpt:
        """The text around the token at this index, with that token marked."""
        decode = tokenizer_of(self.tables).decode
        first, last = max(token - _CONTEXT_TOKENS, 0), token + 1 + _CONTEXT_TOKENS
        text = decode(ids[first:last])
        # A token decoded alone may lose its space or be part of a character, so it is found by what precedes it.
        before, through = decode(ids[first:token]), decode(ids[first : token + 1])
        start, end = _shared_length(text, before), _shared_length(text, through)
        end = min(end + (not text.startswith(through)), len(text))
        lead, tail = "…" * bool(first), "…" * (last < len(ids))
        return Excerpt(text=lead + text + tail, marks=[(len(lead) + start, len(lead) + end)])


def _shared_length(text: str, other: str) -> int:
    """How many characters the two start with in common."""
    shorter = min(len(text), len(other))
    return next((at for at in range(shorter) if text[at] != other[at]), shorter)


def _require_utf8(value: str, flag: str) -> str:
    try:
        value.encode()
    except UnicodeEncodeError:
        raise UsageError(f"{flag} is not UTF-8", "the lake's text and keys always are") from None
    return value


def _parse_place(place: str) -> tuple[str, int]:
    name, _, digits = place.rpartition(":")
    with suppress(ValueError):
        if name:
            return name, parse_count(digits.replace(",", ""))
    raise UsageError(
        f'"{place}" is not SHARD:OFFSET', "write it as in 3:120000, mix/shard-0003.bin:120000 or val/shard-0000.bin:512"
    )


def export_of(place: str) -> Path | str | None:
    """The export that SHARD:OFFSET lies in, if SHARD is a file that has not been copied away from its manifest."""
    return export_holding(_parse_place(place)[0])
