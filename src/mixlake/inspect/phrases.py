"""Find a phrase as a reader would: whatever its case, its spacing and the shape of its quotation marks."""

import re

_PHRASE_CHARS = 2000  # a longer phrase is sought by its start, which keeps the pattern within RE2's limits
_RE2_SPACE = r"[\s\pZ\x0b\x1c-\x1f\x85]"  # what `str.split` splits on
# Thai, Lao, Burmese, Khmer, Chinese and Japanese put no spaces between words, so a line may break anywhere.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U0003ffff]"
)
_ALIKE = {char: f"[{chars}]" for chars in ("'\u2018\u2019\u02bc", '"\u201c\u201d\u201e') for char in chars}


def phrase_patterns(phrase: str) -> tuple[str, re.Pattern[str]]:
    """The phrase as a pattern for RE2, which must be told to ignore case, and as one for Python."""
    return _pattern(phrase, _RE2_SPACE), re.compile(_pattern(phrase, r"\s"), re.IGNORECASE)


def _pattern(phrase: str, space: str) -> str:
    parts, previous = [], ""
    for gap, char in re.findall(r"(\s*)(\S)", phrase[:_PHRASE_CHARS].strip()):
        if previous and _UNSPACED.search(previous + char):
            parts.append(f"{space}*")
        elif gap:
            parts.append(f"{space}+")
        parts.append(_ALIKE.get(char) or re.escape(char))
        previous = char
    return "".join(parts)
