"""After each step of a random history, no erased row is in the lake, and a mix is what a new lake would make of it.

ERASURE_SEEDS="0 2000" runs that range of histories, and ERASURE_STEPS sets their length.
"""

import json
import os
import random
import shutil
import signal
from contextlib import suppress

import pyarrow.parquet as pq
import pytest
from making import WORDS, contents, documents, listed_files, prose, write_jsonl, write_recipe, write_tokenizer
from msgspec.structs import replace
from running import next_status, start

from mixlake import EmptyMixError, Lake, StaleError
from mixlake.catalog.codec import load_catalog
from mixlake.catalog.transaction import transaction
from mixlake.storage.lake_files import LakeFiles

STEPS = int(os.environ.get("ERASURE_STEPS", 12))
MARKERS = [f"marker{letter}" for letter in "abcd"]
EVERYTHING = "SELECT *, (SELECT count(*) FROM contamination) FROM documents ORDER BY source, ordinal"


def url_of(marker):
    return f"https://listed.org/{MARKERS.index(marker)}"


class History:
    """Each marker stands in one page, in a copy of it, in a near copy, and in another text at the page's URL."""

    def __init__(self, folder, rng, run_until_killed):
        self.folder, self.rng, self._run_until_killed = folder, rng, run_until_killed
        self.lake = Lake(folder / "lake", workers=1, progress=lambda _: None)
        self.stories = {marker: f"{marker} {prose(rng, 150)}" for marker in MARKERS}
        self.listed, self.erased = set(), set()
        write_tokenizer(folder, [*MARKERS, *WORDS])
        # The pages come first, so that every budget reads them.
        write_jsonl(
            folder / "pages.jsonl",
            [{"text": text, "url": url_of(each)} for each, text in self.stories.items()] + documents(3),
        )
        write_jsonl(folder / "quiz.jsonl", [{"q": text.partition(" ")[2]} for text in list(self.stories.values())[:1]])
        self.change_a_file(), self.change_a_file(), self.edit_the_list()

    def change_a_file(self):
        rng, found = self.rng, documents(8, self.rng.random())
        for marker in rng.sample(MARKERS, 2):
            story = self.stories[marker]
            other = {"text": f"{marker} {prose(rng)}", "url": url_of(marker).replace("https", "http")}
            found.insert(rng.randrange(9), rng.choice([{"text": story}, {"text": story + " river"}, other]))
        write_jsonl(
            self.folder / f"data/{rng.choice('abc')}.jsonl", [row | {"note": row["text"][:12]} for row in found]
        )

    def edit_the_list(self):
        self.listed ^= {self.rng.choice(MARKERS)}
        (self.folder / "gone.csv").write_text("\n".join(["url", *map(url_of, sorted(self.listed))]))

    def recipe(self, **keys):
        rng = self.rng
        web = {"path": "data", "keep_columns": ["note"]}
        web |= rng.choice([{}, {}, {"tokens": rng.choice([200, 900])}, {"max_tokens": 40}, {"min_chars": 200}])
        sources = [("pages", {"path": "pages.jsonl"}), (rng.choice(["web", "crawl"]), web)]
        tables = {"tokenizer": "tokenizer.json", "mix": {"val_stride": rng.choice([0, 5])}}
        tables |= rng.choice([{}, {"attribute": [{"name": "start", "sql": "text[:9]"}]}, {"dedup": {"near": 0.8}}])
        tables |= rng.choice([{}, {}, {"benchmark": [{"name": "quiz", "path": "quiz.jsonl", "columns": ["q"]}]}])
        self.has_list = rng.random() < 0.85
        tables |= {"exclude": [{"name": "gone", "path": "gone.csv", "erase": True}]} if self.has_list else {}
        self.name = rng.choice("xyz")
        return write_recipe(self.folder, dict(rng.sample(sources, 2)), name=f"{self.name}.toml", **tables | keys)

    def _has_begun(self):
        """A run erases what its list names, whatever then becomes of it."""
        own = set(self.listed) if self.has_list else set()
        self.erased |= own
        return own

    def build(self, restore=False):
        recipe = self.recipe()
        own = self._has_begun()
        try:
            built = self.lake.build(
                recipe, mix=self.name, out=self.folder / f"out-{self.name}", overwrite=True, restore=restore
            )
        except StaleError as error:
            assert "would keep" in str(error) and own != set(MARKERS)
            return
        if restore:
            self.erased = own  # other mixes may list more, as far as their runs have got
        fresh = self.fresh_lake()
        assert fresh.build(recipe, mix=self.name, out=fresh.path.with_name("out"))["snapshot"] == built["snapshot"]
        assert contents(fresh.path.with_name("out")) == contents(self.folder / f"out-{self.name}")
        assert fresh.sql(EVERYTHING) == self.lake.sql(EVERYTHING, mix=self.name)

    def fresh_lake(self):
        """One that has nothing but this lake's tombstones."""
        shutil.rmtree(self.folder / "fresh", ignore_errors=True)
        tombstones = load_catalog(LakeFiles(self.lake.path)).tombstones
        with transaction(LakeFiles(self.folder / "fresh/lake")) as change:
            for copy in tombstones.copies if tombstones else ():
                change.lake.local(copy).parent.mkdir()
                shutil.copy(self.lake.path / copy.path, change.lake.local(copy))
            change.update(tombstones=tombstones and replace(tombstones, is_applied=True))
            change.commit()
        return Lake(self.folder / "fresh/lake", workers=1, progress=lambda _: None)

    def restore(self):
        self.build(restore=True)

    def fail(self):
        recipe = self.recipe(filter=[{"name": "none", "keep": "false"}])
        if not (restore := self.rng.random() < 0.3):  # a restoring run that fails keeps nothing, so it finds no twin
            self._has_begun()
        with pytest.raises(EmptyMixError):
            self.lake.build(recipe, mix=self.name, out=self.folder / "never", restore=restore)

    def kill(self):
        """What a killed run has erased is not known, but it must not bring anything back."""
        arguments = ["stage", self.recipe(), "--mix", self.name, "--workers", 1, "--lake", self.lake.path]
        assert self._run_until_killed(arguments, self.rng.randrange(1, 30)) in (0, 6, -signal.SIGKILL)

    def lose_a_file(self):
        listed = listed_files(self.lake.path) if (self.lake.path / "lake.json").exists() else []
        if paths := sorted(path for path in listed if "tombstones" not in path):
            path = self.lake.path / self.rng.choice(paths)
            with suppress(FileNotFoundError):
                path.unlink() if self.rng.random() < 0.5 else path.write_bytes(path.read_bytes() + b"rot")

    def collect(self):
        if (self.lake.path / "lake.json").exists():
            mixes = [name for name, mix in load_catalog(LakeFiles(self.lake.path)).mixes.items() if mix.present]
            self.lake.gc(drop=self.rng.choice([None, *mixes]))

    def markers_in_the_lake(self):
        found = set()
        for path in (path for path in self.lake.path.rglob("*") if path.is_file() and "tokenizer" not in path.name):
            data = path.read_bytes()
            if data.startswith(b"PAR1") and b"PAR1" in data[4:]:
                (copy := self.folder / "copy.parquet").write_bytes(data[: data.rindex(b"PAR1") + 4])
                table = pq.read_table(copy)
                ids = table["tokens"].combine_chunks().flatten().to_pylist() if "tokens" in table.schema.names else []
                found |= {marker for number, marker in enumerate(MARKERS, 2) if number in ids}
                data = json.dumps(table.to_pydict(), default=str).encode()
            found |= {marker for marker in MARKERS if marker.encode() in data}
        return found


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("ERASURE_SEEDS", "0 3").split())))
@pytest.mark.slow
def test_a_random_history_of_takedowns(tmp_path, seed):
    def run_until_killed(arguments, count):
        start(arguments, [os.devnull] * 2, signal=signal.SIGKILL, count=count)
        return os.waitstatus_to_exitcode(next_status())

    history = History(tmp_path, rng := random.Random(seed), run_until_killed)
    changes = [history.edit_the_list] * 3 + [history.change_a_file] * 2 + [history.lose_a_file, history.collect]
    runs = [history.build] * 4 + [history.restore, history.fail, history.kill]
    for step in [*(rng.choice(changes + runs) for _ in range(STEPS - 1)), history.build]:
        step()
        assert not history.markers_in_the_lake() & history.erased, step.__name__
    shutil.rmtree(tmp_path)
