"""What the contamination scan, near duplicates and the quality rules each add, beside the floor.

A scan is the time of a `mixlake stage` that adds it to a staged lake, less one that has nothing to do.
That includes reading the benchmarks and making the verdicts again, so the pass over the text is also
timed alone, from its first progress event to its last.
Quality is a whole build with both rule sets, less one without.
"""

import json
import random
import shutil
import sys
from collections import Counter, defaultdict
from pathlib import Path

from harness import (
    MIXLAKE,
    Run,
    bodies,
    floor,
    fresh_build,
    parser,
    read_corpus,
    report,
    timed,
    workspace,
    write_lines,
    write_recipe,
)

from mixlake import Lake

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import plain

NEAR = 0.8
TIME_SCAN = """
import pathlib, time, mixlake, mixlake.workers.startup
mixlake.workers.startup.tune_process()
times = []
note = lambda event: event.text == "scan" and times.append(time.perf_counter())
mixlake.Lake("copy", progress=note).stage("more.toml")
pathlib.Path("seconds").write_text(str(times[-1] - times[0]))
"""


def benchmark_tables(corpus: Path) -> str:
    files = {"gsm8k": ("gsm8k_*.jsonl", "question"), "truthfulqa": ("truthfulqa.csv", "Question")}
    return "".join(
        f'[[benchmark]]\nname = "{name}"\ncolumns = ["{column}"]\n'
        f"path = {json.dumps(str(corpus.absolute() / 'benchmarks' / pattern))}\n"
        for name, (pattern, column) in files.items()
    )


def added(folder: Path, sources: list[dict[str, object]], more: str) -> Run:
    """What `more` adds to staging the lake in `folder`, which is left as it was."""
    shutil.rmtree(folder / "copy", ignore_errors=True)
    shutil.copytree(folder / "lake", folder / "copy", symlinks=True)
    stage = [*MIXLAKE, "stage", "--lake", folder / "copy"]
    timed(*stage)  # a copy is hashed once
    idle = timed(*stage)
    run = timed(*stage, write_recipe(folder / "more.toml", sources, more))
    return Run(run.seconds - idle.seconds, run.peak)


def near_alone(folder: Path, sources: list[dict[str, object]]) -> Run:
    """Scan, buckets and comparisons: what `near` adds beyond a change that makes only the ordinary verdicts again."""
    ordinary, run = (added(folder, sources, more) for more in ('dedup.keys = "global"', f"dedup.near = {NEAR}"))
    return Run(run.seconds - ordinary.seconds, run.peak)


def scan_alone(folder: Path) -> Run:
    """The scan within a `stage` of the recipe that `added` last wrote, in a fresh process."""
    shutil.rmtree(folder / "copy")
    shutil.copytree(folder / "lake", folder / "copy")
    run = timed(sys.executable, "-c", TIME_SCAN, cwd=folder)
    return Run(float((folder / "seconds").read_text()), run.peak)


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
    options.add_argument("--recall", action="store_true", help="instead, check near duplicates against brute force")
    arguments = options.parse_args()
    sources, texts = read_corpus(arguments.corpus)
    tokenised, runs, near = bodies(texts), range(arguments.runs), f"dedup.near = {NEAR}"
    with workspace() as folder:
        if arguments.recall:
            fresh_build(folder, write_recipe(folder / "near.toml", sources, near))
            return check_near(Lake(folder / "lake"))
        recipe = write_recipe(folder / "recipe.toml", sources)
        quality = write_recipe(folder / "quality.toml", sources, 'clean.quality = ["gopher", "repetition"]')
        pairs = [(fresh_build(folder, quality), fresh_build(folder, recipe)) for _ in runs]
        floors = [floor(tokenised) for _ in runs]
        report("both quality sets", [Run(both.seconds - none.seconds, both.peak) for both, none in pairs], floors)
        for label, more in (("contamination", benchmark_tables(arguments.corpus)), ("near duplicates", near)):
            report(label, *zip(*((added(folder, sources, more), floor(tokenised)) for _ in runs), strict=True))
            report("  its scan alone", *zip(*((scan_alone(folder), floor(tokenised)) for _ in runs), strict=True))
        pairs_alone = ((near_alone(folder, sources), floor(tokenised)) for _ in runs)
        report("  without the ordinary verdicts", *zip(*pairs_alone, strict=True))
        templates(folder, texts)


if __name__ == "__main__":
    main()
