"""What mixlake must do, written the slow and obvious way. Nothing here imports mixlake."""

import functools
import itertools
import math
import struct
import unicodedata
from collections import defaultdict

import numpy as np
import tokenizers
from plain_gates import CLEAN, gate, grams, hash_of

INVISIBLE = "\u00ad\u034f\u200b\u200c\u200d\u200e\u200f\u2060\ufe0f\ufeff"
KEYS = ("url", "id", "file_path", "doc_id", "generation_id", "repo_name")


def encoder(path):
    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    if tokenizers.__version__.startswith("0."):
        tokenizer.encode_special_tokens = True
        return lambda text: tokenizer.encode(text, add_special_tokens=False).ids
    compiled = tokenizer.compile()
    return lambda text: compiled.encode(text, add_special_tokens=False, encode_special_tokens=True).ids


def decoder(path):
    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    return (tokenizer if tokenizers.__version__.startswith("0.") else tokenizer.compile()).decode


@functools.cache
def spaced(char):
    if unicodedata.category(char)[0] not in "LMN":
        return " "
    alone = unicodedata.name(char, "").startswith(("CJK", "HIRAGANA", "KATAKANA", "THAI"))
    return f" {char} " if alone else char


def words(text):
    visible = "".join(char for char in text if char not in INVISIBLE)
    return "".join(map(spaced, unicodedata.normalize("NFKC", visible).casefold())).split()


@functools.lru_cache(4096)
def shingles(text):
    found = words(text)
    return set(grams(found, 5)) or ({tuple(found)} if found else set())


def jaccard(first, second):
    return len(first & second) / max(len(first | second), 1)


def patterns(items, ngram=13, min_words=8, template_items=10):
    holders = defaultdict(set)
    for item in map(words, items):
        for gram in grams(item, ngram) or ([tuple(item)] if len(item) >= min_words else []):
            holders[gram].add(tuple(item))
    return {gram for gram, found in holders.items() if len(found) <= template_items}


def shapes(found):
    """The 4-grams of a list of words, with every number the same word."""
    return grams(["0" if word.isdecimal() else word for word in found], 4)


def weighed_texts(items):
    """`(item, words, weights of its 4-grams)` for each distinct text. An item is a list of strings."""
    texts = {}
    for is_joined in (False, True):
        for number, strings in enumerate(items, 1):
            for text in [" ".join(strings)] if is_joined else strings:
                texts.setdefault(tuple(words(text)), number)
    holders = defaultdict(set)
    for text, number in texts.items():
        for gram in shapes(text):
            holders[gram].add(number)
    count = len(set(texts.values()))
    return [
        (
            number,
            text,
            {gram: math.log((count + 1) / len(holders[gram])) for gram in shapes(text) if gram.count("0") < 3},
        )
        for text, number in texts.items()
    ]


def is_wordy(text):
    """Whether a text, as a list of words, can match by its overlap."""
    others = sum(not word.isdecimal() for word in text)
    return len(text) >= 13 and (others >= 13 or 2 * others > len(text))


def overlap(document, text, weights):
    """The greatest share of a text's weight within a stretch of the document that is twice as long."""
    found, reach = shapes(words(document)), 2 * len(text) - 3
    stretches = (set(found[start : start + reach]) for start, gram in enumerate(found) if gram in weights)
    return max((sum(weights.get(gram, 0) for gram in each) / sum(weights.values()) for each in stretches), default=0)


def loop(
    sources,
    encode,
    dedup=(),
    benchmark=(),
    excluded=lambda source, hash, key, tokens: False,
    covered=lambda text, names: False,
    decode=None,
    keeps=lambda source, text, tokens: True,
):
    """Yield `(source, row, reason, twin, tokens)` for every row read. A source's `where` is a Python function.

    `covered` stands for the exclusion lists. `decode` is needed where `max_tokens` cuts and `near` is on.
    `keeps` stands for the filters.
    """
    dedup = {"exact": True, "keys": "auto", "near": False, **dict(dedup)}
    banned = patterns(benchmark)
    weighed = [each[1:] for each in weighed_texts([[item] for item in benchmark]) if is_wordy(each[1])]
    hashes, keys, kept = {}, {}, []
    for name, source in sources.items():
        settings, total = CLEAN | source, 0
        for number, row in enumerate(source["rows"], 1):
            if total >= settings.get("tokens", float("inf")):
                break
            reason, body, tokens = gate(row, settings, encode)
            twin = None
            if body is not None:
                digest, columns = hash_of(row["text"]), [source["key"]] if source.get("key") else KEYS
                key = next(
                    (row[column] for column in columns if isinstance(row.get(column), str) and row[column]), None
                )
            if not reason:
                everywhere = dedup["keys"] == "global" or (key or "").startswith(("http://", "https://"))
                counts = key and (dedup["keys"] == "global" or (dedup["keys"] == "auto" and source.get("key")))
                scoped = counts and (None if everywhere else name, key)
                own = shingles(decode(tokens) if decode else body) if dedup["near"] else None
                if covered(row["text"], names_of(row, source)) or excluded(name, digest, key, tokens):
                    reason = "excluded"
                elif any(
                    gram in banned for size in {len(each) for each in banned} for gram in grams(words(body), size)
                ) or any(overlap(body, *each) >= 0.5 for each in weighed):
                    reason = "contaminated"
                elif keeps(name, body, tokens) is not True:
                    reason = "rejected"
                elif dedup["exact"] and (twin := hashes.get(digest)):
                    reason = "exact_dup"
                elif twin := keys.get(scoped):
                    reason = "key_dup"
                elif own and (twin := next((who for who, other in kept if jaccard(own, other) >= dedup["near"]), None)):
                    reason = "near_dup"
                else:
                    hashes[digest] = (name, number)
                    keys |= {scoped: (name, number)} if scoped else {}
                    kept.append(((name, number), own))
                    total += len(tokens)
            yield name, number, reason, twin, tokens


def names_of(row, source):
    """A row's key, URL and id."""
    columns = [source["key"]] if source.get("key") else KEYS
    key = next((row[column] for column in columns if isinstance(row.get(column), str) and row[column]), None)
    url = next((each for each in (row.get("url"), key) if (each or "").startswith(("http://", "https://"))), None)
    return key, url, row.get("id")


def loop_with_list(sources, entries, are_alike, **options):
    """`loop`, with an exclusion list of hashes and names. It runs again until it has read no new listed row."""

    def is_listed(text, names):
        return not entries.isdisjoint([hash_of(text) if isinstance(text, str) else None, *names])

    def covered(text, names):
        return is_listed(text, names) or any(
            (names[1] and names[1] == url)
            or (isinstance(other, str) and (hash_of(text) == hash_of(other) or are_alike(text, other)))
            for other, url in listed
        )

    listed, read = (
        set(),
        [(name, row) for name, source in sources.items() if "tokens" not in source for row in source["rows"]],
    )
    verdicts = None
    while True:
        named = ((row.get("text"), names_of(row, sources[name])) for name, row in read if isinstance(row, dict))
        before, listed = listed, listed | {(text, names[1]) for text, names in named if is_listed(text, names)}
        if listed == before and verdicts is not None:
            return verdicts
        verdicts = list(loop(sources, covered=covered, **options))
        read = [(name, sources[name]["rows"][number - 1]) for name, number, *_ in verdicts]


def read_shard(path):
    """The documents of a `bin` shard."""
    data = path.read_bytes()
    _, n_docs, n_tokens, flags = struct.unpack_from("<4I", data)
    offsets = np.frombuffer(data, "<u4", n_docs + 1, 16)
    ids = np.frombuffer(data, "<u2", offset=16 + offsets.nbytes)
    assert (flags, offsets[0], offsets[-1], len(ids)) == (0, 0, n_tokens, n_tokens)
    return [ids[start:end].tolist() for start, end in itertools.pairwise(offsets)]
