"""The reasons for which a row is dropped."""

from mixlake.stage.gates import GATES


def reasons() -> dict[str, str]:
    """Each reason with its meaning, in the order in which they are tried."""
    return {
        "unreadable": "cannot be parsed or decoded",
        "too_large": "too large to read",
        "no_text": "it has no usable text",
        **{name: gate.meaning for name, gate in GATES.items()},
        "too_few_tokens": "too few tokens",
        "too_long": "a chat with too many tokens",
        "excluded": "covered by an [[exclude]]",
        "contaminated": "shares words with a benchmark",
        "rejected": "a [[filter]] is not true of it",
        "exact_dup": "a kept document has the same text",
        "key_dup": "a kept document has the same key",
        "near_dup": "a kept document is nearly the same",
        "masked": "marked in an outside audit's mask",
    }
