"""Start-up for the processes that mixlake owns: the command line and its workers."""

import ctypes
import gc
import os
import sys
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *_: Any) -> None:
        if name == "pandas":
            raise ImportError("pandas is not needed here")


def tune_process() -> None:
    """Set the allocators and thread pools up. Call it before numpy and Arrow are imported."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing here multiplies matrices
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # one allocator, so freed memory is reused
    gc.set_threshold(100_000)  # batches are full of small objects that are never in a cycle
    # glibc returns each freed array of over 128 kB to the kernel, and the next batch then pays a page
    # fault for every 4 kB of the same memory.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)


def share_heaps() -> None:
    """Keep each thread from holding on to a heap of the memory that it has freed. Call it before many are started."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 2)


def import_arrow_alone() -> None:
    """Let Arrow's one probe for pandas fail, which saves each process 0.3 s and 50 MB.

    Arrow probes again when asked for a DataFrame, so `datasets` still works afterwards.
    """
    import pyarrow

    sys.meta_path.insert(0, _NoPandas)
    try:
        pyarrow.array([])
    finally:
        sys.meta_path.remove(_NoPandas)
