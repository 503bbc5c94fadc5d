"""A whole build stays within a quarter of `--memory`, over all its processes."""

import gc
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pyarrow as pa
import pytest
from making import build, documents, open_lake, rows, write_jsonl, write_recipe, write_tokenizer
from running import COMMAND


def peak_of(*arguments, cwd):
    """The most bytes that the command and its descendants hold together, mapped files aside."""
    peak = 0
    with psutil.Popen([*COMMAND, *arguments], cwd=cwd, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                sizes = [each.memory_info() for each in (process, *process.children(recursive=True))]
                peak = max(peak, sum(size.rss - size.shared for size in sizes))
            time.sleep(0.1)
    assert process.returncode == 0
    return peak


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells mapped files from other memory")
def test_a_build_with_huge_documents_and_a_long_benchmark(tmp_path):
    """Short words make the most of each byte. Worked on whole, these n-grams take about twice the promise."""
    rng = np.random.default_rng(0)

    def text(words):
        letters = rng.integers(ord("a"), ord("z") + 1, (words, 3), np.uint8)
        letters[:, 2] = ord(" ")
        return letters.tobytes().decode()

    huge, items = text(3_000_000), [text(1000) for _ in range(5000)]
    write_jsonl(tmp_path / "exam.jsonl", [{"q": item} for item in items])
    write_recipe(
        tmp_path,
        {"a": {"rows": [{"text": huge}, {"text": items[-1]}]}, "b": {"rows": [{"text": f"{huge} again"}]}},
        tokenizer=str(write_tokenizer(tmp_path)),
        clean={"max_chars": 0, "max_tokens": 0},
        dedup={"near": 0.8},
        benchmark=[{"name": "exam", "path": "exam.jsonl", "columns": ["q"]}],
        mix={"val_stride": 0},
    )
    peak = peak_of("build", "recipe.toml", "--memory", "1GB", "--workers", "2", cwd=tmp_path)
    assert 10**8 < peak <= 1.25 * 10**9
    assert rows(open_lake(tmp_path), "SELECT n_tokens, reason FROM documents ORDER BY source, row") == [
        (3_000_000, None),
        (1000, "contaminated"),
        (3_000_001, "near_dup"),
    ]


def test_no_text_waits_for_the_garbage_collector(tmp_path):
    """The command lets it run seldom, so batches in a reference cycle would pile up through a whole scan."""
    found = documents(400, words=(600, 600))
    write_jsonl(tmp_path / "exam.jsonl", found[:2])
    tables = {
        "dedup": {"near": 0.8},
        "benchmark": [{"name": "exam", "path": "exam.jsonl", "columns": ["text"]}],
        "attribute": [{"name": "q", "use": "quality"}, {"name": "size", "sql": "len(text)"}],
    }
    gc.collect()
    gc.disable()
    try:
        before = pa.total_allocated_bytes()
        build(tmp_path, {"a": {"rows": found}}, **tables)
        assert pa.total_allocated_bytes() - before < sum(len(row["text"]) for row in found) / 4
    finally:
        gc.enable()
