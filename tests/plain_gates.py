"""What staging must do to one row, written the slow and obvious way. Nothing here imports mixlake."""

import hashlib
import itertools
from collections import Counter

ENGLISH = (" the ", " and ", " of ", " to ", " that ", " is ", " in ", " for ", " with ", " as ")
CLEAN = {"whitespace": "keep", "min_chars": 300, "max_chars": 100_000, "min_tokens": 16, "max_tokens": 16_384}


def hash_of(text):
    return int.from_bytes(hashlib.sha256(" ".join(text.split()).encode()).digest()[:8], "little")


def grams(sequence, size):
    return [tuple(sequence[at : at + size]) for at in range(len(sequence) - size + 1)]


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
