"""The quality rules and their default thresholds.

They are from Rae et al. 2021 (Gopher), appendix A; Raffel et al. 2020 (C4); and Penedo et al. 2024 (FineWeb).
A rule whose name starts with `min_` fails below its threshold; every other rule fails above it.
"""

RULE_SETS: dict[str, dict[str, float]] = {
    "gopher": {
        "min_words": 50,
        "max_words": 100_000,
        "min_mean_word_length": 3,
        "max_mean_word_length": 10,
        "hashes_per_word": 0.1,
        "ellipses_per_word": 0.1,
        "bullet_lines": 0.9,
        "ellipsis_lines": 0.3,
        "min_words_with_letter": 0.8,
        "min_stop_words": 2,
    },
    "repetition": {
        "repeated_lines": 0.3,
        "repeated_paragraphs": 0.3,
        "repeated_line_chars": 0.2,
        "repeated_paragraph_chars": 0.2,
        "top_2gram": 0.2,
        "top_3gram": 0.18,
        "top_4gram": 0.16,
        "repeated_5gram": 0.15,
        "repeated_6gram": 0.14,
        "repeated_7gram": 0.13,
        "repeated_8gram": 0.12,
        "repeated_9gram": 0.11,
        "repeated_10gram": 0.10,
    },
    "c4": {
        "lorem_ipsum": 0,
        "curly_brackets": 0,
        "min_sentences": 5,
    },
    "fineweb": {
        "min_punctuated_lines": 0.12,
        "short_lines": 0.67,
        "copied_line_chars": 0.01,
        "line_feeds_per_word": 0.3,
    },
}
