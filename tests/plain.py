"""What mixlake must do, written the slow and obvious way. Nothing here imports mixlake."""

import hashlib
import itertools
import struct
import unicodedata
from collections import Counter, defaultdict

import numpy as np
import tokenizers

ENGLISH = (" the ", " and ", " of ", " to ", " that ", " is ", " in ", " for ", " with ", " as ")
INVISIBLE = "\u00ad\u034f\u200b\u200c\u200d\u200e\u200f\u2060\ufe0f\ufeff"
KEYS = ("url", "id", "file_path", "doc_id", "generation_id", "repo_name")
CLEAN = {"whitespace": "keep", "min_chars": 300, "max_chars": 100_000, "min_tokens": 16, "max_tokens": 16_384}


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


def hash_of(text):
    return int.from_bytes(hashlib.sha256(" ".join(text.split()).encode()).digest()[:8], "little")


def words(text):
    def spaced(char):
        if unicodedata.category(char)[0] not in "LMN":
            return " "
        alone = unicodedata.name(char, "").startswith(("CJK", "HIRAGANA", "KATAKANA", "THAI"))
        return f" {char} " if alone else char

    visible = "".join(char for char in text if char not in INVISIBLE)
    return "".join(map(spaced, unicodedata.normalize("NFKC", visible).casefold())).split()


def grams(sequence, size):
    return [tuple(sequence[at : at + size]) for at in range(len(sequence) - size + 1)]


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


def loop(
    sources,
    encode,
    dedup=(),
    benchmark=(),
    excluded=lambda source, hash, key, tokens: False,
    listed_keys=(),
    decode=None,
):
    """Yield `(source, row, reason, twin, tokens)` for every row read. A source's `where` is a Python function.

    `listed_keys` are those of an exclusion list. `decode` is needed where `max_tokens` cuts and `near` is on.
    """
    dedup = {"exact": True, "keys": "auto", "near": False, **dict(dedup)}
    banned = patterns(benchmark)
    hashes, keys, kept, barred = {}, {}, [], set()
    for name, source in sources.items():
        settings, total = CLEAN | source, 0
        for number, row in enumerate(source["rows"], 1):
            if total >= settings.get("tokens", float("inf")):
                break
            reason, body, tokens = gate(row, settings, encode)
            twin = None
            if not reason:
                digest, columns = hash_of(row["text"]), [source["key"]] if source.get("key") else KEYS
                key = next(
                    (row[column] for column in columns if isinstance(row.get(column), str) and row[column]), None
                )
                everywhere = dedup["keys"] == "global" or (key or "").startswith(("http://", "https://"))
                counts = key and dedup["keys"] != "off" and (everywhere or source.get("key"))
                scoped = counts and (None if everywhere else name, key)
                own = shingles(decode(tokens) if decode else body) if dedup["near"] else None
                if key in listed_keys or digest in barred or excluded(name, digest, key, tokens):
                    reason = "excluded"
                    barred |= {digest} if key in listed_keys else set()
                elif any(
                    gram in banned for size in {len(each) for each in banned} for gram in grams(words(body), size)
                ):
                    reason = "contaminated"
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


def gate(row, settings, encode):
    if not isinstance(row, dict):
        return "unreadable", None, None
    text = row.get("text")
    if not isinstance(text, str):
        return "no_text", None, None
    collapsed = " ".join(text.split())
    body = (collapsed if settings["whitespace"] == "collapse" else text)[: settings["max_chars"] or None]
    score = row.get("score")
    failed = {
        "filtered": "where" in settings and not settings["where"](row),
        "not_sampled": hash_of(text) >= settings.get("sample", 1) * 2**64,
        "too_short": len(collapsed) < settings["min_chars"],
        "low_score": "min_score" in settings and score not in (None, "n/a") and float(score) < settings["min_score"],
        "non_english": settings.get("english") and sum(word in collapsed[:600].lower() for word in ENGLISH) < 3,
        "low_quality": any(
            fails(rule, measures(text)[rule], limit) for rule, limit in settings.get("rules", {}).items()
        ),
    }
    if reason := next((reason for reason, holds in failed.items() if holds), None):
        return reason, body, None
    tokens = encode(body)[: settings["max_tokens"] or None]
    return "too_few_tokens" if len(tokens) < settings["min_tokens"] else None, body, tokens


def fails(rule, value, limit):
    return value < limit if rule.startswith("min_") else value > limit


def measures(text):
    """The quality measures of one text."""
    split = text.split()
    count, chars = max(len(split), 1), max(sum(map(len, split)), 1)
    every_line = [" ".join(line.split()) for line in text.split("\n")]
    lines = [line for line in every_line if line]
    paragraphs = [tuple(group) for filled, group in itertools.groupby(every_line, bool) if filled]
    stop_words = {"the", "be", "to", "of", "and", "that", "have", "with"}
    found = {
        "min_words": len(split),
        "max_words": len(split),
        "min_mean_word_length": sum(map(len, split)) / count,
        "max_mean_word_length": sum(map(len, split)) / count,
        "hashes_per_word": text.count("#") / count,
        "ellipses_per_word": (text.count("...") + text.count("…")) / count,
        "bullet_lines": sum(line[0] in "•‣⁃◦▪●·*-" for line in lines) / max(len(lines), 1),
        "ellipsis_lines": sum(line.endswith(("...", "…")) for line in lines) / max(len(lines), 1),
        "min_words_with_letter": sum(any(map(str.isalpha, word)) for word in split) / count,
        "min_stop_words": len(stop_words & {word.lower() for word in split}),
    }
    for name, units in (("line", [(line,) for line in lines]), ("paragraph", paragraphs)):
        again = [unit for at, unit in enumerate(units) if unit in units[:at]]
        found[f"repeated_{name}s"] = len(again) / max(len(units), 1)
        found[f"repeated_{name}_chars"] = sum(len("".join(unit)) for unit in again) / max(len("".join(lines)), 1)
    for size in range(2, 5):
        repeats = [(times, len("".join(gram))) for gram, times in Counter(grams(split, size)).items() if times > 1]
        times, length = max(repeats, default=(0, 0))
        found[f"top_{size}gram"] = times * length / chars
    for size in range(5, 11):
        seen, covered = set(), set()
        for at, gram in enumerate(grams(split, size)):
            covered |= set(range(at, at + size)) if gram in seen else set()
            seen.add(gram)
        found[f"repeated_{size}gram"] = sum(len(split[at]) for at in covered) / chars
    return found


def read_shard(path):
    """The documents of a `bin` shard."""
    data = path.read_bytes()
    _, n_docs, n_tokens, flags = struct.unpack_from("<4I", data)
    offsets = np.frombuffer(data, "<u4", n_docs + 1, 16)
    ids = np.frombuffer(data, "<u2", offset=16 + offsets.nbytes)
    assert (flags, offsets[0], offsets[-1], len(ids)) == (0, 0, n_tokens, n_tokens)
    return [ids[start:end].tolist() for start, end in itertools.pairwise(offsets)]
