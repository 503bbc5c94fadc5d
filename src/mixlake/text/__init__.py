"""Work on text, a batch at a time: tokens, whitespace, words and their hashes."""
