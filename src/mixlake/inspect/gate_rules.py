"""The rule by which a gate dropped a row: what it measures, the row's value, and the threshold."""

from typing import Any, TypedDict

import pyarrow as pa

from mixlake.recipe.model import Source
from mixlake.text.quality import measures

GATE_COLUMNS = ("gate", "gate_detail", "hash", "n_chars", "n_tokens", "score")

_MEANINGS = {
    "words": "the number of words",
    "mean_word_length": "the mean length of a word",
    "hashes_per_word": "the number of # signs for each word",
    "ellipses_per_word": "the number of ellipses for each word",
    "bullet_lines": "the share of lines that start with a bullet",
    "ellipsis_lines": "the share of lines that end with an ellipsis",
    "words_with_letter": "the share of words that have a letter",
    "stop_words": "how many of eight common English words occur",
    "repeated_lines": "the share of lines that repeat an earlier one",
    "repeated_paragraphs": "the share of paragraphs that repeat an earlier one",
    "repeated_line_chars": "the share of characters in lines that repeat an earlier one",
    "repeated_paragraph_chars": "the share of characters in paragraphs that repeat an earlier one",
    **{f"top_{n}gram": f"the share of characters in the commonest run of {n} words" for n in range(2, 5)},
    **{f"repeated_{n}gram": f"the share of characters in repeated runs of {n} words" for n in range(5, 11)},
    "lorem_ipsum": 'how often "lorem ipsum" occurs',
    "curly_brackets": "how often { occurs",
    "sentences": "the number of sentences",
    "punctuated_lines": "the share of lines that end as a sentence does",
    "short_lines": "the share of lines of 30 characters or fewer",
    "copied_line_chars": "the share of characters in lines that repeat an earlier one",
    "line_feeds_per_word": "the number of line feeds for each word",
}


class GateRule(TypedDict):
    """A row passes when what the rule `measures` stands to the `threshold` as `wants` says."""

    name: str  # as the recipe has it
    measures: str
    value: float | str | None  # None if it can be measured only on a text that is not at hand
    wants: str  # such as "at least"
    threshold: float | str


def broken_rule(source: Source, row: dict[str, Any], text: str | None = None) -> GateRule | None:
    """`row` has the `GATE_COLUMNS`, and `text` is what the gates saw. None if no rule of the recipe dropped the row."""
    clean, detail = source.clean, row["gate_detail"] or ""

    def rule(name: str, measured: str, value: Any, wants: str, threshold: Any) -> GateRule:
        return GateRule(name=name, measures=measured, value=value, wants=wants, threshold=threshold)

    match row["gate"]:
        case "filtered":
            return rule("where", source.where or "", detail.rpartition(" ")[2], "exactly", "true")
        case "not_sampled" if row["hash"] is not None:
            return rule("sample", "the text's hash, from 0 to 1", row["hash"] / 2**64, "below", source.sample)
        case "too_short":
            return rule("min_chars", "the number of characters", row["n_chars"], "at least", clean.min_chars)
        case "too_few_tokens":
            return rule("min_tokens", "the number of tokens", row["n_tokens"], "at least", clean.min_tokens)
        case "too_long":
            return rule("max_tokens", "the number of tokens", row["n_tokens"], "at most", clean.max_tokens)
        case "low_score":
            score = "no score" if row["score"] is None else row["score"]
            return rule("min_score", "the row's score", score, "at least", source.min_score)
        case "non_english":
            return rule("english", "the common English words in the first 600 characters", detail, "at least", 3)
        case "wrong_language":
            wanted = f"{', '.join(clean.language)}, with a score of at least {clean.min_language_score:g}"
            return rule("language", "the likeliest language, with its score", detail, "one of", wanted)
        case "low_quality" if detail in clean.rules:
            name = detail.removeprefix("min_").removeprefix("max_")
            value = None if text is None else float(measures(pa.array([text], pa.string()))[name][0])
            wants = "at least" if detail.startswith("min_") else "at most"
            return rule(detail, _MEANINGS[name], value, wants, clean.rules[detail])
    return None


def describe_rule(rule: GateRule) -> str:
    """The rule as sentences. A value is never rounded onto its threshold."""
    value, threshold = rule["value"], rule["threshold"]
    if isinstance(value, float):
        short = f"{value:.0f}" if value.is_integer() else f"{value:.4g}"
        value = repr(value) if float(short) == threshold else short
    found = "" if value is None else f" Here it is {value}."
    return f"{rule['name']} measures {rule['measures']}.{found} It must be {rule['wants']} {threshold}."
