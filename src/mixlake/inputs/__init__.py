"""Input files: finding them, and reading their rows.

find/      from a recipe's entry to its files
formats/   a reader for each format. `reading.py` chooses one, and gives `Rows`
remote/    files on other machines, read by ranges
`splitting.py` divides files into the ranges of `row_ranges.py`, which workers read on their own.
"""
