"""Find rows by identity, key, text or place in a shard, and say what became of them."""

import re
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
from mixlake.inspect.fates import Fate, FindMarks, fates_of
from mixlake.inspect.phrases import phrase_patterns
from mixlake.inspect.staged_rows import StagedRows
from mixlake.inspect.text_ends import tokenizer_of
from mixlake.messages.quantities import counted, parse_count
from mixlake.storage.manifests import load_manifest
from mixlake.workers.database import Connection, run

_ROWS_EXPLAINED = 10
_CONTEXT_TOKENS = 40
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
    id: int | None  # None if the document has no tokens
    excerpt: Excerpt  # the tokens around it, decoded


class Answer(TypedDict):
    """What `why` found."""

    count: int  # the rows that match
    documents: list[Fate]  # the first few of them
    at: NotRequired[TokenAt]  # only for --at
    stale: NotRequired[list[str]]  # why the lake is out of date


@dataclass(frozen=True)
class Inquiry:
    """The four ways to ask `why` of a snapshot. `db` must have its views. Each raises UsageError if it finds no row."""

    tables: Tables
    db: Connection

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
        found = run(
            self.db, "why/by_identity", hash=None, key=_require_utf8(key, "--key"), most=_ROWS_EXPLAINED
        ).fetchall()
        if not found:
            similar = [f'"{each}"' for (each,) in run(self.db, "why/similar_keys", key=key).fetchall()]
            raise UsageError(
                f'no row read has the key "{key}"',
                f"did you mean {' or '.join(similar)}?" if similar else "",
                "keys match exactly; `mixlake status` names the column",
            )
        return self._explained(found)

    def by_text(self, text: str) -> Answer:
        """The rows with this whole text, or else those that hold it, in any case and spacing."""
        collapsed = " ".join(_require_utf8(text, "--text").split())
        digest = int.from_bytes(sha256(collapsed.encode()).digest()[:8], "little")
        if found := run(self.db, "why/by_identity", hash=digest, key=None, most=_ROWS_EXPLAINED).fetchall():
            return self._explained(found)
        if not collapsed:
            raise UsageError("--text is empty", "give a document's whole text, or a phrase from it")
        pattern, phrase = phrase_patterns(collapsed)
        found = run(self.db, "why/by_phrase", pattern=pattern, most=_ROWS_EXPLAINED).fetchall()
        if not found:
            raise UsageError(
                "no row read has this text or holds it as a phrase",
                "try a shorter phrase; of a row dropped while staging, only the first 200 characters are stored",
            )
        answer = self._explained(found, lambda text: [match.span()] if (match := phrase.search(text)) else [])
        for fate in answer["documents"]:
            fate["past_cut"] = self._is_past_cut(fate, phrase)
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
        row = StagedRows(self.tables).get(found.source, found.ordinal, ["tokens", "piece_tokens"])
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
        return {"count": 1, "documents": fates, "at": at}

    def _file_of(self, name: str) -> str:
        """The file that SHARD stands for. A bare number or a name of the format `bin` is looked up in the export."""
        if self.tables.export and export_holding(Path(name)):
            return name
        if not (match := _SHARD.fullmatch(name)):
            return name
        split, shard = "val" if match["folder"] in ("val", "val32") else "train", int(match["number"])
        sizes = {row[0]: row[1:] for row in run(self.db, "why/shards", split=split, shard=shard).fetchall()}
        shards, tokens = sizes.get(split, (0, None))
        if tokens is None:
            raise UsageError(f"there is no {split} shard {shard}", f"the plan has {counted(shards, 'shard')}, from 0")
        manifest = load_manifest(self.tables.export) if self.tables.export else {}
        listed = manifest.get("shards" if split == "train" else "val_shards", [])
        return listed[shard]["file"] if len(listed) == shards else BIN.files(split, shard, shards)[0]

    def _explained(self, found: list[tuple[str, int, int]], sought: FindMarks = lambda text: []) -> Answer:
        identities = [(source, ordinal) for source, ordinal, _ in found]
        return {"count": found[0][2], "documents": fates_of(self.tables, self.db, identities, sought)}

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


def export_of(place: str) -> Path | None:
    """The export that SHARD:OFFSET lies in, if SHARD is a file that has not been copied away from its manifest."""
    return export_holding(Path(_parse_place(place)[0]))
