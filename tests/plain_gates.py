"""What staging must do to one row, written the slow and obvious way. Nothing here imports mixlake."""

import functools
import hashlib
import ipaddress
import itertools
import re
from collections import Counter

from xxhash import xxh3_64_intdigest

ENGLISH = (" the ", " and ", " of ", " to ", " that ", " is ", " in ", " for ", " with ", " as ")
BOILERPLATE = (
    "javascript",
    "terms of use",
    "privacy policy",
    "cookie policy",
    "uses cookies",
    "use of cookies",
    "use cookies",
)
TERMINALS = ".?!。！？।؟"  # those that the tests' texts have
CLEAN = {"whitespace": "keep", "min_chars": 1, "max_chars": 100_000, "min_tokens": 1, "max_tokens": 16_384}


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
    text = edited(text, settings.get("edit", ()))[0]
    collapsed = " ".join(text.split())
    body = (collapsed if settings["whitespace"] == "collapse" else text)[: settings["max_chars"] or None]
    score = row.get("score")
    failed = {
        "filtered": "where" in settings and not settings["where"](row),
        "not_sampled": hash_of(text) >= settings.get("sample", 1) * 2**64,
        "too_short": len(collapsed) < settings["min_chars"],
        "low_score": "min_score" in settings and (score in (None, "n/a") or float(score) < settings["min_score"]),
        "non_english": settings.get("english") and sum(word in collapsed[:600].lower() for word in ENGLISH) < 3,
        "wrong_language": "language" in settings and not is_wanted(text, settings),
        "low_quality": any(
            fails(rule, measures(text)[rule], limit) for rule, limit in settings.get("rules", {}).items()
        ),
    }
    if reason := next((reason for reason, holds in failed.items() if holds), None):
        return reason, body, None
    tokens = encode(body)[: settings["max_tokens"] or None]
    return "too_few_tokens" if len(tokens) < settings["min_tokens"] else None, body, tokens


def is_wanted(text, settings):
    """The test supplies `identify`, which gives one text's code and score."""
    code, score = settings["identify"](text)
    return code in settings["language"] and score >= settings.get("min_language_score", 0.65)


def edited(text, names):
    """The text after these edits; and for each that changed it, the lines or matches, and the characters."""
    changes, chars = {}, {}
    for name in names:
        new, count, size = EDITS[name](text)
        if new != text:
            text, changes[name], chars[name] = new, count, size
    return text, changes, chars


def by_line(text, change):
    lines = text.split("\n")
    new = "\n".join(line for line in map(change, lines) if line is not None)
    return new, sum(change(line) != line for line in lines), len(text) - len(new)


def c4_line(line):
    words, line = line.split(), re.sub(r"\[\d*\]|\[edit\]|\[citation needed\]", "", line.strip())
    if len(words) < 3 or max(map(len, words)) > 1000 or any(phrase in line.lower() for phrase in BOILERPLATE):
        return None
    return line


def punctuated_line(line):
    return line if line.rstrip().endswith(tuple(".?!\"'")) and not line.rstrip().endswith("...") else None


def by_word(text, stand_in):
    """Enough for texts whose addresses stand between spaces. Other surroundings have tests of their own."""
    found = [word for word in text.split() if stand_in(word)]
    return re.sub(r"\S+", lambda word: stand_in(word[0]) or word[0], text), len(found), len("".join(found))


def number_of(address):
    return xxh3_64_intdigest(address.lower().encode()) % 256


def email_stand_in(word):
    return re.fullmatch(r"\w[\w.+-]*@([\w-]+\.)+[a-zA-Z]{2,}", word) and f"person{number_of(word)}@example.com"


def ip_stand_in(word):
    try:
        address = ipaddress.ip_address(word)
    except ValueError:
        return None
    if address.is_global and not address.is_multicast:
        return f"192.0.2.{number_of(word)}" if address.version == 4 else f"2001:db8::{number_of(word):x}"


EDITS = {
    "c4_lines": lambda text: by_line(text, c4_line),
    "c4_punctuation": lambda text: by_line(text, punctuated_line),
    "emails": lambda text: by_word(text, email_stand_in),
    "ips": lambda text: by_word(text, ip_stand_in),
}


def sentences_in(line):
    count = 1
    for at, char in enumerate(line):
        following = line[at + 1 :].lstrip("\"')]”’»」』）")[:1]
        if char in ".?!":
            count += following == " "
        elif char in TERMINALS:
            count += following not in ("", *TERMINALS)
    return count


def fails(rule, value, limit):
    return value < limit if rule.startswith("min_") else value > limit


@functools.lru_cache(1024)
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
        "lorem_ipsum": text.lower().count("lorem ipsum"),
        "curly_brackets": text.count("{"),
        "min_sentences": sum(map(sentences_in, lines)),
        "min_punctuated_lines": sum(line[-1] in TERMINALS for line in lines) / max(len(lines), 1),
        "short_lines": sum(len(line) <= 30 for line in lines) / max(len(lines), 1),
        "copied_line_chars": sum(len(line) for at, line in enumerate(lines) if line in lines[:at])
        / max(len("".join(lines)), 1),
        "line_feeds_per_word": text.count("\n") / count,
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
