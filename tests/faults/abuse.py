"""A small corpus, and builds of it that are killed, paused or starved."""

import gzip
import json
import os
import shutil
import signal
from contextlib import contextmanager, suppress

from making import (
    contents,
    documents,
    listed_files,
    rows,
    stage_files,
    write_jsonl,
    write_recipe,
    write_tokenizer,
    write_toml,
)
from running import next_status, start

from mixlake import Lake

VIEWS = """SELECT (SELECT md5(string_agg(d::VARCHAR, '' ORDER BY source, ordinal))
                   FROM (SELECT * EXCLUDE (tokens) FROM documents) d),
                  (SELECT md5(string_agg(plan::VARCHAR, '' ORDER BY split, shard, position)) FROM plan)"""


def write_corpus(folder):
    """Two sources with duplicates and a benchmark. `big` is one gzip file that takes four pieces."""
    write_tokenizer(folder)
    big = documents(600, seed=1)
    lines = "".join(json.dumps(row | {"padding": os.urandom(300).hex() + "-" * 6000}) + "\n" for row in big)
    (folder / "big.jsonl.gz").write_bytes(gzip.compress(lines.encode(), 1))
    for number in range(3):
        write_jsonl(folder / "small" / f"{number}.jsonl", [*documents(20, seed=2 + number), big[number]])
    write_jsonl(folder / "quiz.jsonl", [big[10], big[500]])
    return write_recipe(
        folder,
        {"big": {"path": "big.jsonl.gz"}, "small": {"path": "small"}},
        tokenizer="tokenizer.json",
        mix={"shard_tokens": 20_000, "val_stride": 10},
        benchmark=[{"name": "quiz", "path": "quiz.jsonl", "columns": ["text"]}],
    )


class Site:
    """A recipe, with a lake and an export of its own."""

    def __init__(self, folder, recipe):
        folder.mkdir(exist_ok=True)
        self.folder, self.recipe = folder, recipe
        self.path, self.out, self.warnings = folder / "lake", folder / "out", []

    @property
    def lake(self):
        return Lake(self.path, progress=lambda event: event.kind == "warning" and self.warnings.append(event.text))

    @property
    def log(self):
        text = (self.folder / "log").read_text()
        assert "Traceback" not in text, text
        return text

    def parts(self, source="big"):
        return stage_files(self.path, source)

    def own_inputs(self):
        """Copy the inputs, so that a test may change them."""
        self.recipe = shutil.copytree(self.recipe.parent, self.folder / "inputs") / self.recipe.name
        return self.recipe.parent

    def copy(self, name):
        """Another site with the same recipe, and a copy of the lake."""
        other = Site(self.folder.with_name(str(name)), self.recipe)
        shutil.copytree(self.path, other.path, symlinks=True)
        return other

    def extend(self, stem, **keys):
        """Write a recipe that extends the site's, and make it the site's."""
        self.recipe = write_toml(self.folder / f"{stem}.toml", extends=str(self.recipe), **keys)

    def build(self, **options):
        """Build in this process. Gives all that must not depend on the lake's history."""
        self.lake.build(self.recipe, out=self.out, **options)
        return self.result()

    def result(self):
        return contents(self.out), rows(self.lake, VIEWS)

    def litter(self):
        """Files that a finished build should not have left."""
        listed = {self.path / path for path in listed_files(self.path)}
        linked = {
            path for path in self.path.glob("stage/*/*") if self.path / "parts" / path.parent.name / path.name in listed
        }
        inner = {path for path in self.path.glob("[a-z]*/**/*") if not path.is_dir()} - linked
        return sorted((inner - listed) | {*self.folder.rglob("*.tmp"), *self.out.glob(".mixlake-work")})

    def run(self, **options):
        """Build in a process of its own, which is killed at rename number `count`. Gives its exit code."""
        self._start(signal.SIGKILL, **options)
        return os.waitstatus_to_exitcode(next_status())

    @contextmanager
    def paused(self, **options):
        """A build that stands still at a rename until the block ends. Its exit code is then `self.code`."""
        pid = self._start(signal.SIGSTOP, **options)
        assert os.WIFSTOPPED(next_status()), self.log
        try:
            yield pid
        finally:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
            self.code = os.waitstatus_to_exitcode(next_status())

    def _start(self, signal, command=None, **fault):
        command = command or ["build", self.recipe, "--out", self.out, "--workers", 1 + fault.get("processes", False)]
        (log := self.folder / "log").write_text("")
        return start([*command, "--lake", self.path], [log, log], signal=signal, **fault)
