"""Tokenise a template's output, and turn its spans of characters into spans of tokens.

The tokenizer gives no offsets. But the nth special token of a text is the nth special id of its ids, and what follows
a special token is tokenised without regard to what precedes it. So the place of a character is found by tokenising
only the stretch since the last special token, which is nearly always a template's few words that were seen before.
"""

import re
from bisect import bisect_left
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from mixlake.text.strings import offsets_of
from mixlake.text.tokenizer import load_tokenizer, respelt_tokenizer, special_tokens_of

_FIRST_STAND_IN = 0x100000  # stand-ins come from Unicode's last plane, which is for private use
# The ids of so many short stretches are remembered. A template's own words are short, and recur in every chat.
_REMEMBERED_CHARS, _REMEMBERED_STRETCHES = 100, 1000


class Marked(NamedTuple):
    """A rendering to tokenise. Where a message spells a special token, one character stands in for that token."""

    text: str
    loss: list[int]
    stand_ins: Mapping[int, str]


class Tokenised(NamedTuple):
    ids: np.ndarray  # of all the chats, end to end
    lengths: np.ndarray
    loss: list[list[int]]  # for each chat, the start and the end of each span of tokens that has loss
    last_ids: list[int | None]  # the special token that each ends in, whitespace aside


def _any_of(spellings: list[str]) -> str:
    return "|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)"


class ChatTokenizer:
    def __init__(self, path: Path, sha256: str, id_type: type[np.integer]) -> None:
        self._path, self._id_type = path, id_type
        self._width = np.dtype(id_type).itemsize
        self._tokenizer = load_tokenizer(path, sha256, special_tokens=True)
        self._ids = {token: self._tokenizer.token_id(token) or 0 for token in special_tokens_of(path)}
        self._special = re.compile(f"({_any_of(list(self._ids))})")
        self._by_json = {msgspec.json.encode(token)[1:-1]: token for token in self._ids}
        self._in_json = re.compile(_any_of([each.decode() for each in self._by_json]).encode())
        self._remembered: dict[str, bytes] = {}

    def escaped(self, chat: bytes) -> tuple[bytes, dict[int, str]] | None:
        """A chat's JSON with a stand-in for each special token that it spells. None if it spells none."""
        if not self._in_json.search(chat):
            return None
        unused = (code for code in count(_FIRST_STAND_IN) if chr(code).encode() not in chat)
        codes = dict(zip(sorted(set(self._in_json.findall(chat))), unused, strict=False))
        stand_ins = {code: self._by_json[spelt] for spelt, code in codes.items()}
        return self._in_json.sub(lambda match: chr(codes[match[0]]).encode(), chat), stand_ins

    def encode(self, chats: list[Marked]) -> Tokenised:
        ids, lengths = self._tokenizer.encode([chat.text for chat in chats], self._id_type)
        if any(chat.stand_ins for chat in chats):
            pairs = zip(chats, np.split(ids, offsets_of(lengths)[1:-1]), strict=True)
            each = [self._ids_of(chat.text, chat.stand_ins) if chat.stand_ins else own for chat, own in pairs]
            ids, lengths = np.concatenate(each), np.array(list(map(len, each)), np.int64)
        offsets, data = offsets_of(lengths), ids.tobytes()
        places = np.flatnonzero(np.isin(ids, list(self._ids.values()), kind="table" if self._ids else None))
        firsts, specials, bounds = places.searchsorted(offsets).tolist(), places.tolist(), offsets.tolist()
        loss, last_ids = [], []
        for number, chat in enumerate(chats):
            matches = list(self._special.finditer(chat.text))
            ends_in_one = matches and not chat.text[matches[-1].end() :].strip()
            last_ids.append(self._ids[matches[-1][0]] if ends_in_one else None)
            chars, tokens = list(map(re.Match.start, matches)), specials[firsts[number] : firsts[number + 1]]
            if len(chars) != len(tokens):  # as when the token for unknown text is a special one
                chars = tokens = []
            loss.append(self._in_tokens(chat, data, bounds[number], bounds[number + 1], chars, tokens))
        return Tokenised(ids, lengths, loss, last_ids)

    def _in_tokens(
        self, chat: Marked, data: bytes, first: int, end: int, chars: list[int], tokens: list[int]
    ) -> list[int]:
        """A chat's spans. Its ids lie from `first` to `end` in `data`, and its special tokens at `chars` and `tokens`.

        A token that lies partly in a span has loss.
        """
        found, width, place = [], self._width, 0
        remembered = {} if chat.stand_ins else self._remembered
        for number, edge in enumerate(chat.loss):
            if edge == len(chat.text):
                found.append(end - first)
                continue
            before = bisect_left(chars, edge) - 1
            char, token = (chars[before], tokens[before]) if before >= 0 else (0, first)
            stretch = chat.text[char:edge]
            own = remembered.get(stretch) or self._bytes_of(stretch, chat.stand_ins)
            if data.startswith(own, token * width):
                token += len(own) // width
            else:
                # A token reaches across the edge. A span's start goes before that token, and its end after it.
                ours = np.frombuffer(own, self._id_type)[: end - token]
                differs = ours != np.frombuffer(data, self._id_type, len(ours), token * width)
                token += int(np.append(differs, True).argmax()) + number % 2
            if token - first > place:  # two spans may meet within a token
                place = min(token, end) - first
            found.append(place)
        return found

    def _bytes_of(self, stretch: str, stand_ins: Mapping[int, str]) -> bytes:
        found = self._ids_of(stretch, stand_ins).tobytes()
        if not stand_ins and len(stretch) <= _REMEMBERED_CHARS and len(self._remembered) < _REMEMBERED_STRETCHES:
            self._remembered[stretch] = found
        return found

    def _ids_of(self, text: str, stand_ins: Mapping[int, str]) -> np.ndarray:
        if not stand_ins:
            return self._tokenizer.encode([text], self._id_type)[0]
        # The text goes in whole, since a special token may take the spaces beside it, and a text's start may get one.
        tokenizer, spellings = respelt_tokenizer(self._path)
        respelt = self._special.sub(lambda match: spellings[match[0]], text)
        return tokenizer.encode([respelt.translate(stand_ins)], self._id_type)[0]
