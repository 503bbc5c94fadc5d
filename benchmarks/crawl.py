"""From web pages to shards: how good the main text is, how far the rules agree with datatrove's, and the speed.

CRAWL has the pages of Scrapinghub's article extraction benchmark as articles-*.warc.gz, and their labelled
bodies as articles-truth.jsonl.gz, with `url` and `text`.
"""

import argparse
import gzip
import json
import re
import statistics
import time
from collections import Counter
from pathlib import Path

import pyarrow as pa
from harness import Run, floor, fresh_build, megabytes, timed, tokenizer_file, workspace, write_recipe

from mixlake import Lake
from mixlake.recipe.quality_rules import RULE_SETS
from mixlake.text.addresses import emails, ips
from mixlake.text.lines import c4_lines
from mixlake.text.quality import failed_rules
from mixlake.workers.resources import usable_cores

EXTRACTORS = ("resiliparse", "trafilatura")
FILTERS = {"edit": ["c4_lines", "emails", "ips"], "quality": list(RULE_SETS), "key": False}
WHOLE = {"min_chars": 0, "min_tokens": 0, "max_chars": 0, "max_tokens": 0}


def staged_texts(folder: Path, files: list[Path], extract: str | bool) -> dict[str, str]:
    source = {"name": "web", "path": list(map(str, files)), "extract": extract, **WHOLE}
    lake = Lake(folder / "texts")
    lake.stage(write_recipe(folder / "texts.toml", [source]))
    return {
        row["key"]: row["text"] for row in lake.sql("SELECT key, text FROM documents WHERE gate IS NULL").to_pylist()
    }


def f1(found: str, wanted: str) -> float:
    def grams(text: str) -> Counter:
        words = re.findall(r"\w+", text)
        return Counter(zip(words, words[1:], words[2:], words[3:], strict=False))

    ours, theirs = grams(found), grams(wanted)
    return 2 * (ours & theirs).total() / max(1, ours.total() + theirs.total())


def edited(texts: list[str], *edits) -> list[str]:
    for edit in edits:
        changed = edit(pa.array(texts)).texts
        texts = [changed.get(row, text) for row, text in enumerate(texts)]
    return texts


def peer(python: str, job: str, source: Path, work: Path) -> Run:
    return timed(python, Path(__file__).with_name("peer_jobs.py"), job, source, work, tokenizer_file())


def agreement(texts: list[str], python: str, work: Path) -> dict[str, str]:
    """Each filter is given the same text on both sides. datatrove edits only the texts that pass its C4 filter."""
    work.with_suffix(".json").write_text(json.dumps(texts))
    peer(python, "datatrove_verdicts", work.with_suffix(".json"), work)
    theirs, lines = json.loads((work / "verdicts.json").read_text()), edited(texts, c4_lines)
    given = {"gopher": texts, "repetition": texts, "c4": lines, "fineweb": [each["text"] for each in theirs]}
    same = {
        name: [
            (rule is None) == each[name]
            for rule, each in zip(failed_rules(pa.array(own), RULE_SETS[name]), theirs, strict=True)
        ]
        for name, own in given.items()
    }
    same["lines"] = [text.strip() == each["text"] for text, each in zip(lines, theirs, strict=True) if each["c4"]]
    return {name: f"{sum(flags)}/{len(flags)}" for name, flags in same.items()}


def processor_floor(texts: list[str]) -> float:
    """The floor in seconds of one core, less the time to load the tokenizer."""
    marks = [time.process_time()]
    for some in ([], texts):
        floor(some)
        marks.append(time.process_time())
    return (marks[2] - marks[1]) - (marks[1] - marks[0])


def cost_of_rules(texts: list[str]) -> float:
    """The processor time of the edits and of C4's and FineWeb's rules, over that of the floor."""
    base, started = processor_floor(texts), time.process_time()
    for start in range(0, len(texts), 600):
        failed_rules(
            pa.array(edited(texts[start : start + 600], c4_lines, emails, ips)), RULE_SETS["c4"] | RULE_SETS["fineweb"]
        )
    return (time.process_time() - started) / base


def shard_megabytes(folder: Path, pattern: str) -> float:
    return sum(file.stat().st_size for file in folder.rglob(pattern)) / 1e6


def race(folder: Path, files: list[Path], copies: int, python: str, runs: int) -> None:
    """Copies of the pages, a file for each core. Duplicates are kept, so that both sides export every copy."""
    pages = b"".join(file.read_bytes() for file in files)
    (folder / "input").mkdir()
    for core in range(usable_cores()):
        (folder / f"input/{core}.warc.gz").write_bytes(pages * len(range(core, copies, usable_cores())))
    theirs = peer(python, "datatrove_crawl", folder / "input", folder / "work")
    print(
        f"datatrove: {theirs.seconds:.1f} s, {theirs.processor:.1f} s of processor time, peak {theirs.peak:.0f} MB, "
        f"{shard_megabytes(folder / 'work/shards', '*.ds'):.1f} MB of shards"
    )
    for extract in EXTRACTORS:
        source = {"name": "web", "path": "input", "extract": extract, **FILTERS}
        recipe = write_recipe(folder / "recipe.toml", [source], "dedup.exact = false")
        ours = [fresh_build(folder, recipe) for _ in range(runs)]
        seconds, peak = statistics.median(each.seconds for each in ours), max(each.peak for each in ours)
        print(
            f"mixlake with {extract}: {seconds:.1f} s, {theirs.seconds / seconds:.1f} times as fast, "
            f"peak {peak:.0f} MB, {shard_megabytes(folder / 'export/bin', '*.bin'):.1f} MB of shards"
        )


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("crawl", type=Path)
    options.add_argument("jobs", nargs="+", choices=("f1", "agreement", "rules", "race"))
    options.add_argument("--datatrove", help="the Python of an environment with datatrove and its extractors")
    options.add_argument(
        "--megabytes", type=float, default=300, help="of HTML in the race; a tenth as much text for rules"
    )
    options.add_argument("--runs", type=int, default=3)
    arguments = options.parse_args()
    files = sorted(arguments.crawl.absolute().glob("articles-*.warc.gz"))
    with workspace() as folder, gzip.open(arguments.crawl / "articles-truth.jsonl.gz") as labelled:
        truth = {row["url"]: row["text"] for row in map(json.loads, labelled)}
        for extract in EXTRACTORS if set(arguments.jobs) != {"race"} else ():
            found = staged_texts(folder, files, extract)
            texts = list(found.values())
            if "f1" in arguments.jobs:
                score = statistics.mean(f1(found.get(url, ""), text) for url, text in truth.items())
                print(f"{extract}: F1 {score:.3f} over {len(truth)} pages")
            if "agreement" in arguments.jobs:
                print(f"{extract}: agrees with datatrove on", agreement(texts, arguments.datatrove, folder / extract))
            if "rules" in arguments.jobs:
                many = texts * round(arguments.megabytes / 10 / megabytes(texts) + 0.5)
                print(f"{extract}: edits and rules take {cost_of_rules(many):.1f} times the floor")
        if "race" in arguments.jobs:
            size = megabytes(list(staged_texts(folder, files, False).values()))
            copies = round(arguments.megabytes / size + 0.5)
            print(f"{copies * size:.0f} MB of HTML")
            race(folder, files, copies, arguments.datatrove, arguments.runs)


if __name__ == "__main__":
    main()
