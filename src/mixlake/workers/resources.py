"""How many workers and how much memory a run may use, and how the memory is shared out."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from mixlake.errors import UsageError
from mixlake.messages.quantities import parse_size

MINIMUM_MEMORY = 10**9
_COORDINATOR_MEMORY = 300 * 10**6  # the interpreter, its libraries, and one block of input being split
_WORKER_MEMORY = 300 * 10**6  # the interpreter, a compiled tokenizer and one batch


@dataclass(frozen=True)
class Resources:
    workers: int
    memory: int

    @classmethod
    def resolve(cls, workers: int | None = None, memory: int | str | None = None) -> "Resources":
        """The user's limits, with defaults from what this process may really use."""
        if workers is not None and workers < 1:
            raise UsageError(f"--workers must be 1 or more, not {workers}")
        if memory is None:
            return cls(workers or usable_cores(), max(MINIMUM_MEMORY, usable_memory() // 2))
        try:
            size = parse_size(memory)
        except ValueError as error:
            raise UsageError(f"--memory must be {error}, not {memory!r}") from None
        if size < MINIMUM_MEMORY:
            raise UsageError(f"--memory must be 1GB or more, not {memory}")
        return cls(workers or usable_cores(), size)

    @property
    def processes(self) -> int:
        """The workers that fit in memory."""
        return max(1, min(self.workers, (self.memory - _COORDINATOR_MEMORY) // _WORKER_MEMORY))

    @property
    def working_memory(self) -> int:
        """What a step may fill with data. The rest covers the interpreter and the allocators' slack."""
        return int((self.memory - _COORDINATOR_MEMORY) * 0.7)


def _cgroup_values(*names: str) -> list[list[str]]:
    """The named control files of this process's cgroup and of its ancestors, split into words."""
    root = Path("/sys/fs/cgroup")
    folders = [root]
    try:
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            if line.startswith("0::"):
                own = root / line[3:].lstrip("/")
                folders += [folder for folder in (own, *own.parents) if root in folder.parents]
        return [(folder / name).read_text().split() for folder in folders for name in names if (folder / name).exists()]
    except OSError:
        return []


def usable_cores() -> int:
    cores = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    version_1 = [word for words in _cgroup_values("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us") for word in words]
    for limit in (*_cgroup_values("cpu.max"), version_1):
        if len(limit) == 2 and limit[0].isdigit():
            cores.append(math.ceil(int(limit[0]) / int(limit[1])))
    return max(1, min(cores))


def usable_memory() -> int:
    limits = _cgroup_values("memory.max", "memory/memory.limit_in_bytes")
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(int(words[0]) for words in limits if words and words[0].isdigit())])
