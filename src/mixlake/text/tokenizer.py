"""One interface over tokenizers 1.x and 0.x, which give the same ids."""

import hashlib
import json
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tokenizers

from mixlake.errors import SourceError, first_line

MAJOR_VERSION = tokenizers.__version__.partition(".")[0]
IS_FAST = MAJOR_VERSION != "0"
SLOW_WARNING = (
    f"tokenizers {tokenizers.__version__} is installed, and 1.x gives the same ids about 8 times as fast. transformers"
    " holds it below 1, so give mixlake an environment of its own: in its folder, run `uv tool install .` or"
    " `pipx install .`"
)
_AFTER_WORD = re.compile(r"(?<=\w)[ \n。，]")
_SECTION_CHARS = 1 << 20
_TRIES = 8  # so many places to end a section at are tried, and then the section grows by `_SECTION_CHARS`
_CONTEXT_CHARS = 1000  # so much is read on either side of a section's start, which is far more than any token has


class _AddedTokens(msgspec.Struct):
    added_tokens: list[dict[str, Any]] = []


class Tokenizer:
    """Encodes text with no token added and nothing cut or padded.

    Text that spells a special token is ordinary text, unless `special_tokens` is set.
    """

    def __init__(self, definition: bytes, name: str = "tokenizer.json", special_tokens: bool = False) -> None:
        self._special_as_text = not special_tokens
        try:
            text = definition.decode("utf-8-sig")
            inner = tokenizers.Tokenizer.from_str(text)
            added = msgspec.json.decode(text, type=_AddedTokens).added_tokens
            special = {each["id"]: each["content"] for each in added if each.get("special")}
            self._inner = self._encoder = _prepared(inner, self._special_as_text)
            # Unigram and word-level models hold special tokens in their own vocabulary, and match them in any text.
            spelt = self.encode([f"{token} {token}" for token in special.values()], np.uint32)[0]
            unknown = getattr(inner.model, "unk_token", None)
            reached = {special[id] for id in special.keys() & set(spelt.tolist())} - {unknown}
            if reached and self._special_as_text:
                hidden = set(special.values()) - {unknown}
                self._encoder = _prepared(tokenizers.Tokenizer.from_str(_respelt(text, hidden)[0]), True)
        except Exception as error:  # the library raises the base class
            raise SourceError(
                f"tokenizers {tokenizers.__version__} cannot load {name}: {first_line(error)}",
                "set tokenizer to a Hub model or to the path of a tokenizer.json",
            ) from None

    def vocab_size(self) -> int:
        """One more than the highest id, added tokens included."""
        count = self._inner.get_vocab_size(with_added_tokens=True)
        if None not in map(self._inner.id_to_token, range(count)):  # no gaps; a tenth of the time of `get_vocab`
            return count
        return max(self._inner.get_vocab(with_added_tokens=True).values()) + 1

    def token_id(self, token: str) -> int | None:
        return self._inner.token_to_id(token)

    def decode(self, ids: Sequence[int]) -> str:
        return self._inner.decode(list(ids), skip_special_tokens=False)

    def encode(self, texts: list[str], dtype: type[np.integer], limit: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The texts' ids end to end, each text's cut to `limit` (0: none), and each text's length before the cut."""
        if not texts:
            return np.empty(0, dtype), np.empty(0, np.int64)
        if max(map(len, texts)) <= 2 * _SECTION_CHARS:
            return self._encode(texts, dtype, limit)
        each = [self._in_sections(text, dtype) for text in texts]
        return np.concatenate([ids[: limit or None] for ids in each]), np.array(list(map(len, each)), np.int64)

    def _in_sections(self, text: str, dtype: type[np.integer]) -> np.ndarray:
        """The ids of the whole text, for which the library would need 25 bytes a token."""
        found = []
        for section in _sections(text, lambda at: self._behind(text, at, at + _CONTEXT_CHARS, dtype) is not None):
            if (ids := self._behind(text, section.start, section.stop, dtype)) is None:
                return self._encode([text], dtype)[0]
            found.append(ids)
        return np.concatenate(found)

    def prefixes(self, text: str, start: int, shared: int, dtype: type[np.integer]) -> Callable[[int], np.ndarray]:
        """A function for the ids of so many characters from `start` on. About `shared` of them are encoded once."""
        match = _AFTER_WORD.search(text, start + shared, start + shared + _CONTEXT_CHARS)
        cut = match.start() if match and shared > 4 * _CONTEXT_CHARS else len(text)
        whole = cache(lambda end: self.encode([text[start:end]], dtype)[0])

        @cache
        def ids_of(chars: int) -> np.ndarray:
            tail = self._behind(text, cut, start + chars, dtype) if 0 < start + chars - cut < _SECTION_CHARS else None
            return whole(start + chars) if tail is None else np.concatenate([whole(cut), tail])

        return ids_of

    def _behind(self, text: str, start: int, end: int, dtype: type[np.integer]) -> np.ndarray | None:
        """The ids that a stretch has as part of its text. None if it changes the tokens before it.

        It is encoded behind some of that text, so that nothing is put before it as it would be at a text's start.
        """
        context = text[max(0, start - _CONTEXT_CHARS) : start]
        ids, (count, _) = self._encode([context, context + text[start:end]], dtype)
        return ids[2 * count :] if np.array_equal(ids[:count], ids[count : 2 * count]) else None

    def _encode(self, texts: list[str], dtype: type[np.integer], limit: int = 0) -> tuple[np.ndarray, np.ndarray]:
        if IS_FAST:
            encodings = self._encoder.encode_batch(
                texts,
                add_special_tokens=False,
                encode_special_tokens=self._special_as_text,
                truncation=None,
                padding=None,
            )
        else:
            encodings = self._encoder.encode_batch_fast(texts, add_special_tokens=False)
        lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
        if not IS_FAST:
            return np.fromiter(chain.from_iterable(each.ids[: limit or None] for each in encodings), dtype), lengths
        arrays = [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
        if limit:
            for index in np.flatnonzero(lengths > limit):
                arrays[index] = arrays[index][:limit]
        return np.concatenate(arrays, dtype=dtype, casting="unsafe"), lengths


def _sections(text: str, allowed: Callable[[int], bool]) -> Iterator[slice]:
    """Ranges that cover the text. Each ends after a word, at a place that is `allowed`."""
    start, reach, refused = 0, _SECTION_CHARS, 0
    while reach < len(text) and (match := _AFTER_WORD.search(text, reach)):
        if allowed(end := match.start()):
            yield slice(start, end)
            start, reach, refused = end, end + _SECTION_CHARS, 0
        else:
            refused += 1
            reach = end + (1 if refused % _TRIES else _SECTION_CHARS)
    yield slice(start, len(text))


def _prepared(inner: Any, special_as_text: bool) -> Any:
    if getattr(inner.model, "dropout", None):
        inner.model.dropout = None  # it would make the ids random
    if IS_FAST:
        if os.environ.get("TOKENIZERS_PARALLELISM") == "false":
            tokenizers.set_max_threads(1)
        return inner.compile()
    inner.no_truncation()
    inner.no_padding()
    inner.encode_special_tokens = special_as_text
    return inner


def _respelt(definition: str, tokens: set[str]) -> tuple[str, dict[str, str]]:
    """The definition with these tokens spelt as no text spells them, and their new spellings. No id changes."""
    settings, salt = json.loads(definition), hashlib.sha256(definition.encode()).hexdigest()
    respelt = {token: f"\U0010fffd{number}x{salt}" for number, token in enumerate(sorted(tokens))}
    model = settings["model"]
    if isinstance(model["vocab"], dict):
        model["vocab"] = {respelt.get(token, token): id for token, id in model["vocab"].items()}
    else:
        model["vocab"] = [[respelt.get(token, token), score] for token, score in model["vocab"]]
    if model.get("unk_token") in respelt:
        model["unk_token"] = respelt[model["unk_token"]]
    if "merges" in model:
        pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
        model["merges"] = [pair for pair in pairs if tokens.isdisjoint([*pair, "".join(pair)])]
    for added in settings["added_tokens"]:
        added["content"] = respelt.get(added["content"], added["content"])
    return json.dumps(settings | {"post_processor": None}), respelt


@lru_cache(maxsize=1)
def respelt_tokenizer(path: Path) -> tuple[Tokenizer, dict[str, str]]:
    """A tokenizer that takes the special tokens' usual spellings for text, and the spellings that it knows them by."""
    definition, spellings = _respelt(path.read_text("utf-8-sig"), set(special_tokens_of(path)))
    return Tokenizer(definition.encode(), str(path), special_tokens=True), spellings


@lru_cache(maxsize=2)
def special_tokens_of(path: Path) -> tuple[str, ...]:
    """How a definition spells its special tokens. This does not compile the tokenizer."""
    added = msgspec.json.decode(path.read_text("utf-8-sig"), type=_AddedTokens).added_tokens
    return tuple(each["content"] for each in added if each.get("special"))


def id_type(vocab_size: int) -> type[np.integer]:
    return np.uint16 if vocab_size <= 2**16 else np.uint32


_loaded: dict[tuple[str, bool], Tokenizer] = {}
_loading = threading.Lock()


def load_tokenizer(path: Path, sha256: str, name: str | None = None, special_tokens: bool = False) -> Tokenizer:
    """The tokenizer with this digest, compiled once in each process."""
    with _loading:
        if (key := (sha256, special_tokens)) not in _loaded:
            if len(_loaded) >= 2:  # a build needs one with special tokens and one without
                _loaded.clear()
            _loaded[key] = Tokenizer(path.read_bytes(), name or str(path), special_tokens)
        return _loaded[key]
