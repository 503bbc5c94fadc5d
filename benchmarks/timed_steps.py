"""Build `recipe.toml` in the working folder, and print as JSON what each step cost. `feeding.py` runs this.

For each step it gives the processor seconds of this process (the coordinator), those of the workers, the seconds
on the clock, and the processor seconds of this process's main thread alone. Imports come before the first step.
"""

import json
import os
import sys
import time
from collections import defaultdict

import psutil

from mixlake.messages.progress import Event
from mixlake.workers.startup import import_arrow_alone, tune_process

# By how their progress labels start. Any other label belongs to the step that is under way.
STEPS = {
    "stage": ("stage ", "check "),
    "attributes": ("work out ", "scan"),
    "verdicts": ("verdicts",),
    "plan": ("plan",),
    "export": ("route the documents", "gather documents", "write shards"),
}


def spent() -> list[float]:
    ended = os.times()
    alive = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return [
        time.process_time(),
        alive + ended.children_user + ended.children_system,
        time.perf_counter(),
        time.thread_time(),
    ]


class Clock:
    def __init__(self) -> None:
        self.steps: dict[str, list[float]] = defaultdict(lambda: [0.0] * 4)
        self.rounds = 0  # of verdicts
        self._step, self._since = "stage", spent()

    def __call__(self, event: Event) -> None:
        self.rounds += (event.kind, event.text) == ("finished", "verdicts")
        step = next((step for step, starts in STEPS.items() if event.text.startswith(starts)), self._step)
        if event.kind == "progress" and step != self._step:
            self.enter(step)

    def enter(self, step: str) -> None:
        now, totals = spent(), self.steps[self._step]
        totals[:] = (total + after - before for total, after, before in zip(totals, now, self._since, strict=True))
        self._step, self._since = step, now


def main() -> None:
    tune_process()
    import_arrow_alone()
    import mixlake.inputs.remote.urls
    import mixlake.pipeline.build
    import mixlake.pipeline.jobs

    clock = Clock()
    mixlake.Lake("lake", progress=clock, workers=int(sys.argv[1])).build("recipe.toml")
    clock.enter("")
    print(json.dumps({"steps": clock.steps, "rounds": clock.rounds}))


if __name__ == "__main__":
    main()
