"""Hub sources and benchmarks, read from the stand-in."""

import gzip
import io
import itertools
import math
import pickle
import signal
import subprocess
import threading
import tomllib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from english_datasets import ORIGINAL, RECIPE, imitate
from making import build, contents, rows, write_recipe
from remote_data import DATA, card, jsonl, jsonl_gz, parquet, records, result, save
from running import COMMAND
from standin import TOKEN

from mixlake import Recipe
from mixlake.errors import ContaminationError, SourceError, UsageError
from mixlake.inputs.find.locate import locate
from mixlake.inputs.remote import downloads, prefetch, retries
from mixlake.messages.progress import Progress
from mixlake.recipe.model import Benchmark, Source
from mixlake.workers import executors

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)


@pytest.fixture
def streamed(monkeypatch):
    """Treat files and row groups of any size as too large to fetch whole. Workers are threads, so they see that too."""
    monkeypatch.setattr(executors, "WORTH_PROCESSES", math.inf)
    monkeypatch.setattr(prefetch, "_LARGEST_IN_MEMORY", 0)


def names(entry, progress=None):
    return [file.name for file in locate(entry, Path(), progress or Progress()).files]


def arrow(table):
    out, data = io.BytesIO(), pa.Table.from_pylist(table)
    with pa.ipc.new_file(out, data.schema) as writer:
        writer.write_table(data, 100)
    return out.getvalue()


def csv(table):
    return "".join(",".join(cells) + "\n" for cells in [table[0], *map(dict.values, table)]).encode()


FORMATS = {"parquet": parquet, "jsonl.gz": jsonl_gz, "arrow": arrow, "csv": csv}


@pytest.mark.parametrize(
    ("extension", "whole"),
    [
        ("parquet", True),
        ("parquet", False),
        ("jsonl.gz", True),
        ("jsonl.gz", False),
        ("arrow", False),
        ("csv", False),
    ],
)
def test_a_failing_network_gives_the_shards_of_the_disk(hub, tmp_path, request, extension, whole):
    if not whole:
        request.getfixturevalue("streamed")
    files = {f"data/part-{n}.{extension}": FORMATS[extension](records(300, n)) for n in range(4)}
    hub.commit("me/web", files)
    hub.page_size = 2
    faults = [hub.fail(kind, "/api/", skip=skip) for skip, kind in enumerate([429, 503, "cut"])]
    faults += [hub.fail(kind, DATA, every=4, times=3) for kind in ("cut", 429, 502, "drop")]
    from_disk = result(tmp_path / "disk", path=str(save(tmp_path / "in", files)))
    assert result(tmp_path / "hub", hub="me/web") == from_disk
    assert all(fault.fired for fault in faults)
    assert not [path for path in hub.home.rglob("*") if path.is_file()]
    assert not list((tmp_path / "hub").rglob("*.tmp"))


def test_a_stalled_connection_is_replaced_and_no_byte_is_fetched_twice(hub, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DOWNLOAD_TIMEOUT", 0.5)
    data = jsonl_gz(records(100))
    hub.commit("me/web", {"a.jsonl.gz": data})
    hub.fail("stall", "/tree/", seconds=600)
    hub.fail("stall", DATA, seconds=600)
    assert len(result(tmp_path, hub="me/web")[1]) == 100
    assert [request.range for request in hub.requests(DATA)] == [(0, len(data)), (len(data) // 2, len(data))]


def test_retry_after_is_honoured_and_announced(hub, monkeypatch):
    hub.commit("me/web", {"a.jsonl": jsonl(records(3))})
    hub.fail(429, "/tree/", seconds=77)
    pauses, events = [], []
    monkeypatch.setattr(downloads, "check_cancelled", pauses.append)
    assert names(Source(name="web", hub="me/web"), Progress(events.append)) == ["a.jsonl"]
    assert pauses == [77]
    assert "429" in events[0].text and "trying again in 77 s" in events[0].text
    hub.fail(429, "/tree/", seconds=7200)
    with pytest.raises(SourceError, match="120 minutes"):
        names(Source(name="web", hub="me/web"))


@pytest.mark.parametrize(("extension", "whole"), [("parquet", True), ("parquet", False), ("jsonl.gz", False)])
def test_a_dead_network_is_never_salvaged_and_the_next_run_goes_on(hub, tmp_path, request, extension, whole):
    if not whole:
        request.getfixturevalue("streamed")
    files = {f"part-{n}.{extension}": FORMATS[extension](records(500, n)) for n in range(2)}
    hub.commit("me/web", files)
    fault = hub.fail(503, "part-1", skip=2 if extension == "parquet" else 1, times=math.inf)
    with pytest.raises(SourceError, match=r"part-1.*503"):
        result(tmp_path / "hub", hub="me/web", damaged_files="salvage")
    hub.faults.remove(fault)
    from_disk = result(tmp_path / "disk", path=str(save(tmp_path / "in", files)))
    assert result(tmp_path / "hub", hub="me/web", damaged_files="salvage") == from_disk


@pytest.mark.parametrize("extension", ["parquet", "jsonl.gz"])
def test_a_damaged_file_is_salvaged_as_on_disk(hub, tmp_path, streamed, extension):
    files = {f"part-{n}.{extension}": FORMATS[extension](records(300, n)) for n in range(2)}
    files[f"part-0.{extension}"] = files[f"part-0.{extension}"][:-5000]
    hub.commit("me/web", files)
    from_disk = result(tmp_path / "disk", path=str(save(tmp_path / "in", files)), damaged_files="salvage")
    assert result(tmp_path / "hub", hub="me/web", damaged_files="salvage") == from_disk
    assert [fate[-1] for fate in from_disk[1]].count("unreadable") == 1


def test_a_new_commit_changes_nothing_until_refresh_and_then_only_its_files(hub, tmp_path):
    files = {f"part-{n}.parquet": parquet(records(150, n)) for n in range(3)}
    hub.commit("me/web", files)
    news = {"part-3.parquet": parquet(records(150, 9)), "README.md": "# Now with a card"}
    first = hub.repos["me/web"].head
    fault = hub.fail(lambda: hub.commit("me/web", {"part-2.parquet": parquet(records(9, 8))}), "README")
    from_disk = result(tmp_path / "disk", path=str(save(tmp_path / "in", files)))
    assert result(tmp_path / "hub", hub="me/web") == from_disk
    assert fault.fired
    hub.commit("me/web", news | files)
    hub.log.clear()
    assert result(tmp_path / "hub", hub="me/web") == from_disk
    assert not hub.requests(DATA)
    lake = build(tmp_path / "hub", {"web": {"hub": "me/web"}}, {"refresh": True})
    assert rows(lake, "SELECT count(*) FROM documents") == [(600,)]
    assert not hub.requests("part-[12]")
    assert result(tmp_path / "old", hub="me/web", revision=first) == from_disk


def _chunks(data, column):
    metadata = pq.ParquetFile(io.BytesIO(data)).metadata
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.path_in_schema == column:
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                yield start, start + chunk.total_compressed_size


@pytest.fixture(scope="module")
def large():
    """Five files' rows, and a tenth of their tokens: each word is one, and so is the full stop."""
    tables = [records(4000, n) for n in range(5)]
    return tables, sum(len(row["text"].split()) + 1 for table in tables for row in table) // 10


@pytest.mark.parametrize("group", [100, 4000])
def test_a_tenth_of_a_parquet_dataset_downloads_a_tenth_and_no_unused_column(hub, tmp_path, large, request, group):
    if group > 100:
        request.getfixturevalue("streamed")
    tables, tenth = large
    options = {"use_dictionary": False, "data_page_size": 1 << 15, "write_batch_size": 50}
    files = {f"part-{n}.parquet": parquet(table, group, **options) for n, table in enumerate(tables)}
    hub.commit("me/web", files)
    assert 0.09 < len(result(tmp_path, hub="me/web", tokens=tenth)[1]) / 20_000 < 0.11
    needed = sum(b - a for data in files.values() for column in ("text", "url") for a, b in _chunks(data, column))
    # Arrow asks for a megabyte of a column at a time, which is most of one of these large row groups.
    assert hub.sent(DATA) < (0.125 if group == 100 else 0.21) * needed
    for name, data in files.items():
        for start, stop in (request.range for request in hub.requests(name)):
            assert not [(a, b) for a, b in _chunks(data, "html") if a < stop and start < b]


def test_a_tenth_of_a_compressed_dataset_downloads_little_more(hub, tmp_path, large):
    tables, tenth = large
    data = jsonl_gz([row for table in tables for row in table])
    hub.commit("me/web", {"all.jsonl.gz": data})
    assert 0.09 < len(result(tmp_path, hub="me/web", tokens=tenth, damaged_files="salvage")[1]) / 20_000 < 0.11
    assert hub.sent(DATA) < 0.16 * len(data)


def test_a_remote_member_is_read_past_the_budget_to_its_checksum(hub, tmp_path):
    data = gzip.compress(jsonl(records(3000)), 0)
    hub.commit("me/web", {"all.jsonl.gz": data})
    assert "past the budget" in str(build(tmp_path, {"web": {"hub": "me/web", "tokens": 500}}).notes)
    hub.commit("me/bad", {"all.jsonl.gz": data.replace(b'"text": "', b'"text":"X', 1)})
    with pytest.raises(SourceError, match=r"all\.jsonl\.gz is a gzip file that is damaged"):
        build(tmp_path, {"web": {"hub": "me/bad", "tokens": 500}})


@pytest.mark.parametrize(("option", "key"), [({"filters": [["x", "==", 1]]}, "where"), ({"field": "data"}, "text")])
def test_a_card_that_chooses_rows_is_refused(hub, tmp_path, option, key):
    hub.commit("me/web", {"a.jsonl": jsonl(records(3)), "README.md": card({"config_name": "default", **option})})
    with pytest.raises(UsageError, match=f"path = (.|\n)*set {key}"):
        result(tmp_path, hub="me/web")


def test_a_urls_signature_is_not_stored(hub, tmp_path):
    hub.commit("me/web", {"a.jsonl": jsonl(records(3))})
    url = f"{hub.variables()['HF_ENDPOINT']}/datasets/me/web/resolve/main/a.jsonl?signature="
    lake = build(tmp_path, {"web": {"path": url + "OPENSESAME"}})
    assert not [path for path in lake.path.rglob("*") if path.is_file() and b"OPENSESAME" in path.read_bytes()]
    write_recipe(tmp_path, {"web": {"path": url + "RENEWED"}})
    assert lake.status()["stale"] == [] and lake.plan()["snapshot"] == lake.snapshot().id
    (tmp_path / "recipe.toml").unlink()
    with pytest.raises(SourceError, match="does not store"):
        lake.stage()


@pytest.mark.parametrize("extension", ["parquet", "jsonl.gz"])
def test_one_file_comes_over_several_connections(hub, tmp_path, large, streamed, extension):
    table = large[0][0]
    data = parquet(table, 4000, use_dictionary=False, compression="none") if extension == "parquet" else jsonl_gz(table)
    hub.commit("me/web", {f"a.{extension}": data})
    meeting = threading.Barrier(3, timeout=20)  # three requests get no answer unless all are open at once
    fault = hub.fail(meeting.wait, DATA, skip=7, times=3)
    assert len(result(tmp_path, hub="me/web")[1]) == 4000
    assert (fault.fired, meeting.broken) == (3, False)


LAYOUTS = {
    "sharded": ["data/train-00000-of-00002.jsonl", "data/train-00001-of-00002.jsonl", "data/test-00000-of-00001.jsonl"],
    "folders": ["train/a.jsonl", "train/deep/b c.jsonl", "valid/a.jsonl", "notes.jsonl", "train/.hidden.jsonl"],
    "names": ["my_train.jsonl", "my_test.jsonl", "my_dev.jsonl"],
    "words within names": ["a-train.1/x.jsonl", "deep/train/y.jsonl", "restrain/z.jsonl", "b/2eval_x/c/d.jsonl"],
    "numbered files": ["train0.jsonl", "x/9training.jsonl", "trainer.jsonl", "val.jsonl", ".git/train.jsonl"],
    "notes": ["a.json", "config.json", "x/dataset_info.json", "x/__b.json"],
    "plain": ["a.jsonl", "x/b.jsonl", "x/c.csv", "__junk/d.jsonl", "cover.png"],
}


@pytest.mark.parametrize("layout", [*LAYOUTS, "card"])
def test_the_files_are_those_that_datasets_finds(hub, layout):
    import datasets

    files = dict.fromkeys(LAYOUTS.get(layout, LAYOUTS["folders"] + LAYOUTS["names"]), b'{"text": "a"}\n')
    if layout == "card":
        listed = [{"split": "train", "path": ["train/**", "notes.jsonl"]}, {"split": "extra", "path": "my_t*"}]
        files["README.md"] = card(
            {"config_name": "a", "data_files": listed, "default": True},
            {"config_name": "b", "data_dir": "train"},
            {"config_name": "c", "data_files": "valid/*"},
        )
    commit = hub.commit("me/web", files)
    for config in (None, "b", "c") if layout == "card" else (None, "default"):
        splits = datasets.load_dataset_builder("me/web", config).config.data_files
        theirs = {str(split): sorted(url.partition(f"{commit}/")[2] for url in urls) for split, urls in splits.items()}
        assert names(Source(name="s", hub="me/web", config=config)) == theirs["train"]
        for split, paths in theirs.items():
            assert names(Source(name="s", hub="me/web", config=config, split=(split,))) == paths
        everything = sorted(path for paths in theirs.values() for path in paths)
        assert names(Benchmark(name="b", hub="me/web", config=config, columns=("text",))) == everything


@pytest.mark.parametrize(
    ("keys", "kind", "words"),
    [
        ({"hub": "me/wbe"}, SourceError, r'no dataset "me/wbe"[\s\S]*hf auth login'),
        ({"hub": "me/gated"}, SourceError, r"is gated[\s\S]*/datasets/me/gated[\s\S]*hf auth login"),
        ({"hub": "me/script"}, SourceError, "made by a script"),
        ({"hub": "me/empty"}, SourceError, "no data file"),
        ({"hub": "me/broken"}, SourceError, "it lists gone.jsonl"),
        ({"hub": "https://example.org/me/web"}, UsageError, "not the id"),
        ({}, UsageError, r"several configs[\s\S]*english, french"),
        ({"config": "englsh"}, UsageError, 'did you mean "english"'),
        ({"config": "english", "split": ("test",)}, UsageError, r'no split "test"[\s\S]*train'),
        ({"revision": "v9"}, SourceError, 'no revision "v9"'),
    ],
)
def test_a_mistake_is_named(hub, keys, kind, words):
    configs = [{"config_name": name, "data_files": "*.jsonl"} for name in ("english", "french")]
    hub.commit("me/web", {"README.md": card(*configs), "a.jsonl": "{}"})
    hub.commit("me/script", {"script.py": "raise SystemExit", "a.jsonl": "{}"})
    hub.commit("me/broken", {"README.md": card({"config_name": "a", "data_files": ["gone.jsonl"]})})
    hub.create("me/gated", gated=True)
    hub.create("me/empty")
    with pytest.raises(kind, match=words):
        names(Source(name="web", **{"hub": "me/web"} | keys))


def test_a_gated_dataset_is_read_with_the_token_which_is_kept_nowhere(hub, tmp_path):
    hub.create("me/web", gated=True, granted=True, private=True)
    hub.commit("me/web", {"a.parquet": parquet(records(200))})
    assert len(result(tmp_path, hub="me/web")[1]) == 200
    file = locate(Source(name="web", hub="me/web"), Path(), Progress()).files[0]
    assert pickle.loads(pickle.dumps(file)) == file
    assert not [data for data in [pickle.dumps(file), *contents(tmp_path).values()] if TOKEN.encode() in data]


def test_an_hf_url_names_files_that_no_config_does(hub, tmp_path):
    files = {f"part-{n}.parquet": parquet(records(150, n)) for n in range(2)}
    commit = hub.commit("me/web", {f"raw/{name}": data for name, data in files.items()} | {"a.jsonl": "{}"})
    from_disk = result(tmp_path / "disk", path=str(save(tmp_path / "in", files)))
    assert result(tmp_path / "hub", path=f"hf://datasets/me/web@{commit}/raw/*.parquet") == from_disk


def test_a_benchmark_protects_every_split_unless_one_is_named(hub, tmp_path):
    table = records(30)
    splits = {"train": table[:1], "test": table[1:3]}
    hub.commit("me/quiz", {f"data/{split}-00000-of-00001.parquet": parquet(part) for split, part in splits.items()})
    quiz = {"name": "quiz", "hub": "me/quiz", "columns": ["text"]}
    for keys, count in (({}, 3), ({"split": ["test"]}, 2)):
        lake = build(tmp_path, {"web": {"rows": table}}, benchmark=[quiz | keys])
        assert rows(lake, "SELECT count(*) FROM dropped WHERE reason = 'contaminated'") == [(count,)]
    with pytest.raises(ContaminationError, match="no dataset"):
        build(tmp_path, {"web": {"rows": table}}, benchmark=[quiz | {"hub": "me/nothing"}])


def test_ctrl_c_stops_a_stalled_download_and_the_next_run_finishes(hub, tmp_path):
    files = {f"part-{n}.parquet": parquet(records(500, n)) for n in range(2)}
    hub.commit("me/web", files)
    stalled = threading.Event()
    hub.fail(lambda: (stalled.set(), hub.closing.wait()), "part-1", skip=4)
    recipe = write_recipe(tmp_path, {"web": {"hub": "me/web"}})
    environment = hub.environment() | {"HF_HUB_DOWNLOAD_TIMEOUT": "600"}
    with subprocess.Popen(
        [*COMMAND, "build", recipe], cwd=tmp_path, env=environment, stderr=subprocess.PIPE
    ) as process:
        try:
            assert stalled.wait(120)
            process.send_signal(signal.SIGINT)
            assert b"interrupted" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert result(tmp_path, hub="me/web") == result(tmp_path / "disk", path=str(save(tmp_path / "in", files)))


def test_the_english_recipe_trains_on_every_rewrite_and_no_original(hub, tmp_path):
    sources, seeds = Recipe.load(RECIPE).sources, itertools.count()
    assert (len(sources), sum(source.tokens for source in sources)) == (16, 1230 * 10**6)
    assert all(source.name == f"{source.hub.partition('/')[2]}__{source.config}" for source in sources)
    imitate(hub, sources, lambda _: [row["text"] for row in records(5, next(seeds), (150, 200))])
    written = tomllib.loads(RECIPE.read_text())
    entries = {each["name"]: each for each in written["source"]}
    lake = build(tmp_path, entries, clean=written["clean"], dedup=written["dedup"])
    assert hub.resolved["README.md"] == len({source.hub for source in sources if source.config != "default"})
    assert rows(lake, "SELECT count(DISTINCT source), count(*) FROM kept") == [(16, 80)]
    assert rows(lake, f"SELECT count(*) FROM documents WHERE contains(text, '{ORIGINAL}')") == [(0,)]
    assert rows(lake, "SELECT count(*) FROM kept WHERE meta ->> 'url' = 'https://example.org/0'") == [(3,)]
