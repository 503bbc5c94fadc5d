"""After any run of edits, failures and collections, each mix is what a new lake gives, and each export is explained."""

import os
import random
from contextlib import suppress

import pytest
from making import contents, documents, open_lake, write_jsonl, write_recipe, write_tokenizer, write_toml

import mixlake
from mixlake import EmptyMixError, Lake, StaleError

STEPS = int(os.environ.get("HISTORY_STEPS", 16))
CHANGES = [
    {"mix": {"seed": 1}},
    {"dedup": {"near": 0.7}},
    {"clean": {"min_chars": 250}},
    {"tokenizer": "other/tokenizer.json"},
    {"source": [{"name": "a", "tokens": 900}]},
    {"source": [{"name": "a", "path": "elsewhere"}]},
    {"source": [{"name": "b", "enabled": False}]},
    {"benchmark": [{"name": "quiz", "path": "quiz.jsonl", "columns": ["text"]}]},
    {"exclude": [{"name": "odd", "where": "n_tokens % 7 = 0"}]},
    {"attribute": [{"name": "size", "sql": "length(text)"}], "filter": [{"name": "long", "keep": "size > 200"}]},
    {"attribute": [{"name": "size", "sql": "length(text)"}], "filter": [{"name": "long", "keep": "size > 300"}]},
    {"attribute": [{"name": "q", "use": "quality"}], "filter": [{"name": "wordy", "keep": "q.words > 30"}]},
    {"clean": {"min_chars": 1, "long": "split", "max_tokens": 50}},
    {"clean": {"edit": ["emails", "c4_lines"]}},
    {"pool": [{"name": "all", "by": "source", "weight": 1, "max_epochs": 2, "repeat": "copies"}]},
    {"phase": [{"name": "first", "tokens": 200}, {"name": "second", "tokens": 100}]},
]


class Interruption(BaseException):
    pass


class History:
    """A project in `folder`, and the things that its owner may do to it."""

    def __init__(self, folder, rng):
        self.folder, self.rng, self.lake = folder, rng, open_lake(folder)
        self.exports, self.ids = {}, {}  # each export's files, and each mix's snapshot
        for seed, name in enumerate(["data/0", "data/1", "elsewhere/0"]):
            write_jsonl(folder / f"{name}.jsonl", documents(20, seed))
        write_jsonl(folder / "quiz.jsonl", documents(2))
        write_tokenizer(folder), write_tokenizer(folder / "other", ["river", "stone"])
        sources = {"a": {"path": "data"}, "b": {"rows": documents(15, 1) + documents(10, 7)}}
        write_recipe(folder, sources, tokenizer="tokenizer.json", mix={"shard_tokens": 1000, "val_stride": 6})

    def recipe(self, **keys):
        changes = {
            key: value for each in self.rng.sample(CHANGES, self.rng.randint(0, 3)) for key, value in each.items()
        }
        return write_toml(self.folder / f"{self.rng.choice('xyz')}.toml", extends="recipe.toml", **changes | keys)

    def build_again(self):
        """With no edit to the recipe, only the inputs can make a mix out of date."""
        self.build(self.folder / f"{self.rng.choice(list(self.ids))}.toml" if self.ids else None)

    def build(self, recipe=None):
        recipe, out = recipe or self.recipe(), self.folder / f"out{self.rng.randrange(4)}"
        before, stale = self.ids.get(recipe.stem), self.lake.build(recipe, dry_run=True)["stale"]
        assert not before or self.lake.status(mix=recipe.stem)["stale"] == stale
        self.ids[recipe.stem] = self.lake.build(recipe, out=out, overwrite=True)["snapshot"]
        assert stale or self.ids[recipe.stem] == before
        assert self.lake.status(mix=recipe.stem)["stale"] == []
        self.exports[out] = contents(out)
        fresh = self.folder / f"fresh{self.rng.random()}"
        Lake(fresh / "lake", progress=lambda _: None).build(recipe, out=fresh / "out")
        assert self.exports[out] == contents(fresh / "out")
        everything = "FROM documents ORDER BY source, ordinal"
        assert self.lake.sql(everything) == Lake(fresh / "lake").sql(everything)

    def stage(self):
        recipe = self.recipe()
        self.ids[recipe.stem] = self.lake.stage(recipe)["snapshot"]

    def try_a_plan(self):
        with suppress(StaleError):
            self.lake.plan(self.recipe(), dry_run=True)

    def fail(self):
        with pytest.raises(EmptyMixError):
            self.lake.build(self.recipe(clean={"min_chars": 10**6}), out=self.folder / "never")

    def interrupt(self):
        events, recipe = iter(range(self.rng.randrange(1, 12))), self.recipe()

        def progress(event):
            if event.kind == "finished" and next(events, None) is None:
                raise Interruption

        with suppress(Interruption):
            self.ids[recipe.stem] = Lake(self.lake.path, progress=progress).stage(recipe)["snapshot"]

    def change_a_file(self):
        write_jsonl(self.folder / f"data/{self.rng.randrange(3)}.jsonl", documents(20, self.rng.random()))

    def collect(self):
        dropped = self.rng.choice([None, *self.ids])
        self.lake.gc(drop=dropped)
        self.ids.pop(dropped, None)

    def check_exports(self):
        assert mixlake.verify(self.lake.path).faults == []
        for out, files in self.exports.items():
            self.lake.export(out=self.folder / "again", mix=out, overwrite=True)
            assert contents(self.folder / "again") == files


@pytest.mark.parametrize("seed", os.environ.get("HISTORY_SEEDS", "0").split())
@pytest.mark.slow
def test_a_random_history(tmp_path, seed):
    rng = random.Random(seed)
    history = History(tmp_path, rng)
    others = [
        history.stage,
        history.try_a_plan,
        history.fail,
        history.interrupt,
        history.change_a_file,
        history.collect,
    ]
    steps = ([history.build, history.build_again, *others] * STEPS)[:STEPS]
    rng.shuffle(steps)
    for step in (history.build, *steps):
        step()
        named = {each["name"]: each["snapshot"] for each in history.lake.mixes() if "~" not in (each["name"] or "~")}
        assert named == history.ids, step.__name__
        assert mixlake.verify(history.lake.path).faults == [], step.__name__
        assert not [warning for warning in history.lake.warnings if "missing" in warning], step.__name__
    history.check_exports()
    history.lake.gc()
    history.check_exports()
