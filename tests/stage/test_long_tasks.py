"""Several workers each stream a whole compressed file, and their stage files are committed as they come."""

import gzip
import json
import random
import threading

import pytest
from making import contents, documents, open_lake, rows, stage_files, write_recipe, write_tokenizer

from mixlake import Lake, SourceError, verify
from mixlake.catalog.codec import load_catalog
from mixlake.catalog.model import FILE_STRIDE
from mixlake.stage import scheduler, task
from mixlake.storage.lake_files import LakeFiles

pytestmark = pytest.mark.slow

ROWS = 60  # in each file


@pytest.fixture(autouse=True)
def _small_sizes(small_units, monkeypatch):
    """A file of 25 kB is then a long task, of several stage files."""
    monkeypatch.setattr(scheduler, "_POLL_SECONDS", 0.01)


def write_source(folder, files=4, **keys):
    """Stored gzip, so that a changed letter shows only in the checksum. Each file repeats some rows of the first."""
    (folder / "in").mkdir(exist_ok=True)
    for number in range(files):
        found = [*documents(ROWS - 10, number + 1), *documents(10)]
        data = "".join(json.dumps(row) + "\n" for row in random.Random(number).sample(found, ROWS))
        (folder / f"in/{number}.jsonl.gz").write_bytes(gzip.compress(data.encode(), 0))
    return write_recipe(folder, {"a": {"path": "in", **keys}}, tokenizer=write_tokenizer(folder).name)


def build(folder, name, workers, progress=None):
    lake = Lake(folder / name, workers=workers, memory="4GB", progress=progress)
    lake.build(folder / "recipe.toml", out=folder / f"{name}-out", overwrite=True)
    return contents(folder / f"{name}-out"), rows(lake, "FROM documents ORDER BY ordinal")


def later_stages(lake):
    catalog = load_catalog(LakeFiles(lake))
    return [each for mix in (catalog.mixes.values() if catalog else ()) for each in mix.stages if each.start]


@pytest.mark.parametrize("keys", [{}, {"tokens": 2000}, {"tokens": 9000}], ids=str)
def test_the_result_is_that_of_one_reader(tmp_path, keys):
    write_source(tmp_path, **keys)
    events = {workers: [] for workers in (1, 4, 5)}
    one, four, five = (build(tmp_path, f"lake{workers}", workers, said.append) for workers, said in events.items())
    assert one == four == five
    notes = {workers: [event.text for event in said if event.kind == "note"] for workers, said in events.items()}
    reason = "it has fewer compressed files (4) than there are workers (5)"
    assert notes == {1: [], 4: [], 5: [f'source "a" goes through one reader, because {reason}']}
    if keys == {"tokens": 2000}:  # the task stops inside the first file
        assert sum(part.rows for part in stage_files(tmp_path / "lake4", "a")) < ROWS


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    """A lake whose build ended while its first file stood still, and the second was half done.

    Gives the ordinals that are staged from now on.
    """
    write_source(tmp_path, files=3)
    real, staged, is_over = task.stage_rows, [], threading.Event()

    first_run = set()  # its threads may outlive it, and must not count for the next

    def held_up(batch, *rest):
        if not is_over.is_set():
            first_run.add(threading.current_thread())
        if batch.ordinals[0] < FILE_STRIDE or FILE_STRIDE + ROWS / 2 < batch.ordinals[0] < 2 * FILE_STRIDE:
            while not is_over.wait(0.01):
                ends = [each.cursor for each in later_stages(tmp_path / "lake")]
                if len(ends) == 2 and ends[1] >= 2 * FILE_STRIDE + ROWS:
                    raise KeyboardInterrupt
        if threading.current_thread() not in first_run:
            staged.extend(batch.ordinals)
        elif is_over.is_set():
            raise KeyboardInterrupt
        return real(batch, *rest)

    monkeypatch.setattr(task, "stage_rows", held_up)
    with pytest.raises(KeyboardInterrupt):
        build(tmp_path, "lake", 3)
    is_over.set()
    return staged


def test_the_work_on_later_files_survives(tmp_path, interrupted):
    half, whole = later_stages(tmp_path / "lake")
    assert (half.start, whole.start) == (FILE_STRIDE, 2 * FILE_STRIDE) and stage_files(tmp_path / "lake", "a") == []
    assert verify(tmp_path / "lake").faults == []
    result = build(tmp_path, "lake", 2)
    assert sorted(interrupted) == [*range(1, ROWS + 1), *range(half.cursor + 1, FILE_STRIDE + ROWS + 1)]
    assert result == build(tmp_path, "fresh", 1)
    assert later_stages(tmp_path / "lake") == []


@pytest.mark.parametrize("change", ["input", "stage file", "setting"])
def test_work_on_later_files_that_no_longer_holds_is_done_again(tmp_path, interrupted, change):
    if change == "input":
        (tmp_path / "in/2.jsonl.gz").write_bytes(gzip.compress(b'{"text": "the river"}'))
    elif change == "stage file":
        (tmp_path / "lake" / later_stages(tmp_path / "lake")[1].parts.newest[0].path).write_bytes(b"rot")
    else:
        write_source(tmp_path, files=3, max_tokens=30)
    assert build(tmp_path, "lake", 2) == build(tmp_path, "fresh", 1)
    assert len(list((tmp_path / "lake/parts/a").iterdir())) == len(stage_files(tmp_path / "lake", "a"))


@pytest.mark.parametrize("keys", [{}, {"tokens": 5000, "file_order": "path"}], ids=str)
def test_no_row_of_a_later_file_outlives_its_checksum(tmp_path, keys):
    write_source(tmp_path, **keys)
    data = bytearray((tmp_path / "in/1.jsonl.gz").read_bytes())
    data[data.index(b'"text": "') + 10] ^= 1
    (tmp_path / "in/1.jsonl.gz").write_bytes(data)
    with pytest.raises(SourceError, match=r"1\.jsonl\.gz"):
        build(tmp_path, "lake", 3)
    assert sum(part.rows for part in stage_files(tmp_path / "lake", "a")) == ROWS
    assert all(each.start >= 2 * FILE_STRIDE for each in later_stages(tmp_path / "lake"))
    write_recipe(tmp_path, {"a": {"path": "in", "damaged_files": "salvage", **keys}}, tokenizer="tokenizer.json")
    assert build(tmp_path, "lake", 3) == build(tmp_path, "fresh", 5)
    assert rows(open_lake(tmp_path), "SELECT reason FROM documents WHERE file = '1.jsonl.gz'") == [("unreadable",)]


def test_a_task_that_is_run_again_goes_on_from_its_last_report(tmp_path, monkeypatch):
    """As Dask does with the task of a worker that has died."""
    write_source(tmp_path, files=1)
    expected = build(tmp_path, "fresh", 1)
    real, staged, deaths = task.stage_rows, [], []

    def dying_once(batch, *rest):
        if batch.ordinals[0] > ROWS / 2 and not deaths:
            deaths.append(batch.ordinals[0])
            raise SystemExit
        staged.extend(batch.ordinals)
        return real(batch, *rest)

    def retried(given):
        try:
            return task.stage_task(given)
        except SystemExit:
            staged.clear()
            return task.stage_task(given)

    monkeypatch.setattr(task, "stage_rows", dying_once)
    monkeypatch.setattr("mixlake.stage.task_state.stage_task", retried)
    assert build(tmp_path, "lake", 1) == expected
    assert 1 < staged[0] <= deaths[0] and staged == list(range(staged[0], ROWS + 1))
