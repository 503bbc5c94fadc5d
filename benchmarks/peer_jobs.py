"""The jobs that `peers.py` and `crawl.py` run beside mixlake.

Each is a process: `python peer_jobs.py JOB INPUT WORK TOKENIZER`.
The datatrove jobs run in datatrove's own environment, with a task on each core.
"""

import hashlib
import json
import os
import random
import struct
import sys
from pathlib import Path

CORES = len(os.sched_getaffinity(0))


def plain_loop(source: Path, work: Path, tokenizer_file: str) -> None:
    """One document at a time: length gate, exact and key dedup, tokenise, shuffle, shards."""
    import numpy as np
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(tokenizer_file).compile()
    hashes, keys, kept = set(), set(), []
    for path in sorted(source.iterdir()):
        for row in map(json.loads, path.open(encoding="utf-8")):
            collapsed = " ".join(row["text"].split())
            digest = hashlib.sha256(collapsed.encode()).digest()[:8]
            if len(collapsed) < 300:
                continue
            ids = tokenizer.encode(row["text"][:100_000], add_special_tokens=False, encode_special_tokens=True).ids[
                :16_384
            ]
            if len(ids) >= 16 and digest not in hashes and row["id"] not in keys:
                hashes.add(digest)
                keys.add(row["id"])
                kept.append(np.array(ids, "<u2"))
    random.Random(0).shuffle(kept)
    for start in range(0, len(kept), 4000):
        shard = kept[start : start + 4000]
        offsets = np.cumsum([0, *map(len, shard)]).astype("<u4")
        header = struct.pack("<4I", 49152, len(shard), offsets[-1], 0)
        (work / f"shard-{start}.bin").write_bytes(header + offsets.tobytes() + np.concatenate(shard).tobytes())


def _run(steps: list, work: Path, name: str, tasks: int = CORES) -> None:
    from datatrove.executor import LocalPipelineExecutor

    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    LocalPipelineExecutor(steps, tasks, min(tasks, CORES), str(work / f"log-{name}"), start_method="fork").run()


def _reader(source: Path) -> object:
    from datatrove.pipeline.readers import JsonlReader

    return JsonlReader(str(source))


def _collapsed(document) -> str:
    return " ".join(document.text.split())


def datatrove_build(source: Path, work: Path, tokenizer_file: str) -> None:
    from datatrove.pipeline.dedup import exact_dedup as dedup
    from datatrove.pipeline.filters import LambdaFilter
    from datatrove.pipeline.tokens import DocumentTokenizer

    config, gate = dedup.ExactDedupConfig(content_getter=_collapsed), LambdaFilter(lambda each: len(each.text) >= 300)
    _run([_reader(source), gate, dedup.ExactDedupSignature(str(work / "signatures"), config)], work, "sign")
    _run([dedup.ExactFindDedups(str(work / "signatures"), str(work / "copies"), config)], work, "find", 1)
    shards = DocumentTokenizer(
        str(work / "shards"), tokenizer_file, batch_size=64, max_tokens_per_file=8_000_000, seed=0
    )
    _run([_reader(source), gate, dedup.ExactDedupFilter(str(work / "copies"), config), shards], work, "tokenise")


def datatrove_index(questions: Path, work: Path, _: str) -> None:
    """The benchmark's n-grams as datatrove's filter wants them. This is not timed."""
    import numpy as np
    from datatrove.pipeline.decont.n_grams import NGramsDecontConfig, NGramsDecontFilter
    from datatrove.utils.text import ngrams, simplify_text

    scan = NGramsDecontFilter(str(work), NGramsDecontConfig(n_grams=13))
    texts = (simplify_text(json.loads(line)["question"], scan.config.norm_config) for line in questions.open())
    hashes = {
        scan.hash_func(" ".join(gram)) for text in texts for gram in ngrams(scan.tokenizer.word_tokenize(text), 13)
    }
    np.array(list(hashes), scan.config.hash_config.np_descr).tofile(work / "quiz.index.hashes")


def datatrove_contamination(source: Path, work: Path, _: str) -> None:
    from datatrove.pipeline.decont.n_grams import NGramsDecontConfig, NGramsDecontFilter

    _run(
        [_reader(source), NGramsDecontFilter(str(work.parent / "index"), NGramsDecontConfig(n_grams=13))], work, "scan"
    )


def datatrove_near(source: Path, work: Path, _: str) -> None:
    from datatrove.pipeline.dedup import minhash

    config = minhash.MinhashConfig()
    signatures, buckets, copies = (str(work / name) for name in ("signatures", "buckets", "copies"))
    _run([_reader(source), minhash.MinhashDedupSignature(signatures, config)], work, "sign")
    _run([minhash.MinhashDedupBuckets(signatures, buckets, config=config)], work, "buckets", config.num_buckets)
    _run([minhash.MinhashDedupCluster(buckets, copies, config)], work, "cluster", 1)
    _run([_reader(source), minhash.MinhashDedupFilter(copies)], work, "filter")


def _fineweb_filters() -> dict[str, object]:
    """Under the names of mixlake's rule sets, in FineWeb's order."""
    from datatrove.pipeline import filters

    return {
        "repetition": filters.GopherRepetitionFilter(),
        "gopher": filters.GopherQualityFilter(),
        "c4": filters.C4QualityFilter(filter_no_terminal_punct=False),
        "fineweb": filters.FineWebQualityFilter(),
    }


def datatrove_crawl(source: Path, work: Path, tokenizer_file: str) -> None:
    """From WARC files to shards. It has no language filter, whose model would have to be downloaded."""
    from datatrove.pipeline.extractors import Trafilatura
    from datatrove.pipeline.formatters import PIIFormatter
    from datatrove.pipeline.readers import WarcReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    # With its default `deduplicate`, it would delete the paragraphs of the pages' later copies.
    extractor = Trafilatura(favour_precision=True, timeout=10, deduplicate=False)
    shards = DocumentTokenizer(str(work / "shards"), tokenizer_file, batch_size=64, seed=0)
    _run([WarcReader(str(source)), extractor, *_fineweb_filters().values(), PIIFormatter(), shards], work, "crawl")


def datatrove_verdicts(source: Path, work: Path, _: str) -> None:
    """For each text of a JSON array: whether it passes each filter alone, and what C4's filter makes of it."""
    from datatrove.data import Document

    filters, results = _fineweb_filters(), []
    for text in json.loads(source.read_text()):
        document = Document(text, "")  # C4's filter edits one that it passes, and FineWeb's then sees the edited text
        results.append(
            {name: each.filter(document) is True for name, each in filters.items()} | {"text": document.text}
        )
    (work / "verdicts.json").write_text(json.dumps(results))


if __name__ == "__main__":
    job, source, work, tokenizer_file = sys.argv[1:]
    Path(work).mkdir()
    globals()[job](Path(source), Path(work), tokenizer_file)
