"""Check near duplicates and the validation split against an exhaustive search, and time a crowd of look-alikes."""

import random
import sys
from collections import Counter, defaultdict
from pathlib import Path

from harness import (
    MIXLAKE,
    fresh_build,
    parser,
    read_corpus,
    report,
    timed,
    tokenizer_file,
    workspace,
    write_lines,
    write_recipe,
)

from mixlake import Lake

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import plain

NEAR = 0.8


def check_near(lake: Lake) -> None:
    """Measure every `near_dup` again, and find every similar pair that was kept, in plain Python."""
    rows = lake.sql(
        "SELECT source, ordinal, text, duplicate_of_source, duplicate_of_ordinal FROM documents "
        "WHERE reason IS NULL OR reason = 'near_dup'"
    ).to_pylist()
    sets = {(row["source"], row["ordinal"]): set(map(hash, plain.shingles(row["text"]))) for row in rows}
    twins = {
        (row["source"], row["ordinal"]): (row["duplicate_of_source"], row["duplicate_of_ordinal"])
        for row in rows
        if row["duplicate_of_source"]
    }
    similarities = [plain.jaccard(sets[each], sets[twin]) for each, twin in twins.items()]
    kept = [shingles for each, shingles in sets.items() if each not in twins]
    # Exhaustive: two sets this similar must share one of the rarest fifth of each.
    frequency = Counter(shingle for shingles in kept for shingle in shingles)
    holders, missed = defaultdict(list), []
    for index, shingles in enumerate(kept):
        rarest = sorted(shingles, key=lambda each: (frequency[each], each))[: int(len(shingles) * (1 - NEAR)) + 2]
        rarest = [shingle for shingle in rarest if frequency[shingle] > 1]
        others = {other for shingle in rarest for other in holders[shingle]}
        missed += (
            [best]
            if (best := max((plain.jaccard(shingles, kept[other]) for other in others), default=0)) >= NEAR
            else []
        )
        for shingle in rarest:
            holders[shingle].append(index)
    print(f"near_dup: {len(similarities)} documents, the least similar to its twin at {min(similarities):.3f}")
    for bar in (NEAR, NEAR + 0.05):
        found, lost = (sum(each >= bar for each in group) for group in (similarities, missed))
        print(f"recall at {bar:.2f} and above: {found} of {found + lost}")


def check_bare(lake: Lake, texts: list[str]) -> None:
    """Compare each validation document with all that train and share a shingle, and decode every kept document."""
    query = """SELECT text, tokens, split FROM kept
        LEFT JOIN (SELECT DISTINCT source, ordinal, split FROM plan) USING (source, ordinal)"""
    rows, decode, written = lake.sql(query), plain.decoder(tokenizer_file()), set(texts)
    kept, splits = rows["text"].to_pylist(), rows["split"].to_pylist()
    changed = [text for text, ids in zip(kept, rows["tokens"], strict=True) if decode(ids.as_py()) != text]
    print(f"{len(kept):,} kept; {len(set(kept) - written)} differ from the input, {len(changed)} from their tokens")
    held = [plain.shingles(text) for text, split in zip(kept, splits, strict=True) if split == "val"]
    holders, most = defaultdict(list), 0.0
    for index, shingles in enumerate(held):
        for shingle in shingles:
            holders[shingle].append(index)
    for own in (plain.shingles(text) for text, split in zip(kept, splits, strict=True) if split == "train"):
        shared = Counter(index for shingle in own & holders.keys() for index in holders[shingle])
        most = max([most, *(count / (len(own) + len(held[index]) - count) for index, count in shared.items())])
    print(f"of {len(held):,} validation documents, the most like one that trains is {most:.3f} similar")


def templates(folder: Path, texts: list[str]) -> None:
    """Ten times the copies of one template, each with a few words of its own."""
    words, rng, runs = max(texts, key=len).split(), random.Random(0), []
    for count in (10_000, 100_000):
        write_lines(
            folder / "crowd.jsonl", [" ".join([*words[:150], *rng.sample(words, 4), str(n)]) for n in range(count)]
        )
        runs.append(
            fresh_build(
                folder,
                write_recipe(
                    folder / "crowd.toml",
                    [{"name": "crowd", "path": "crowd.jsonl"}],
                    f"dedup.near = {NEAR}\nmix.val_stride = 0",
                ),
            )
        )
    report("100,000 copies of a template", runs[1:], [runs[0].seconds], "10,000")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("checks", nargs="+", choices=["recall", "validation", "templates"])
    arguments = options.parse_args()
    sources, texts = read_corpus(arguments.corpus)
    with workspace() as folder:
        if "recall" in arguments.checks:
            fresh_build(folder, write_recipe(folder / "near.toml", sources, f"dedup.near = {NEAR}"))
            check_near(Lake(folder / "lake"))
        if "validation" in arguments.checks:
            fresh_build(folder, write_recipe(folder / "bare.toml", sources))
            timed(*MIXLAKE, "verify", "export/bin", "--lake", "lake", cwd=folder)
            check_bare(Lake(folder / "lake"), texts)
        if "templates" in arguments.checks:
            templates(folder, texts)


if __name__ == "__main__":
    main()
