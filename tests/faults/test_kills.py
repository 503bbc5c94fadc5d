"""Real processes are killed, stopped and starved. The next run ends with the bytes of an undisturbed build."""

import itertools
import os
import random
import shutil
import signal
import subprocess
import time

import psutil
import pytest
from crawls import write_crawl
from making import documents, write_recipe, write_tokenizer
from running import COMMAND

pytestmark = pytest.mark.slow

KILLED = -signal.SIGKILL
CATALOG = r"/lake\.json$"
STEPS = {
    "staging": "/parts/",
    "scanning": "/attributes/",
    "verdicts": "/verdicts/",
    "planning": "/plan/",
    "export": "shard-",
}


@pytest.mark.parametrize("first", [1, 2, 3])
def test_a_kill_after_each_rename(new_site, undisturbed, first):
    for count in itertools.count(first, 3):
        site = new_site(count)
        code = site.run(at=r"(?<!backup\.json)$(?<!/lake\.json)", count=count)
        assert code in (0, KILLED), site.log
        assert site.build() == undisturbed, f"killed after rename {count}"
        assert site.litter() == []
        if code == 0:
            break
    assert count > 15


@pytest.mark.parametrize("step", STEPS)
def test_two_kills_in_a_row(site, undisturbed, step):
    rng = random.Random(step)
    assert site.run(at=STEPS[step], count=rng.randint(1, 2), before=True) == KILLED, site.log
    assert site.run(at="", count=rng.randint(1, 3), before=rng.random() < 0.5) == KILLED, site.log
    assert site.build() == undisturbed
    assert site.litter() == []


def test_a_kill_after_every_commit_still_gets_there(site, undisturbed):
    kills = next(number for number in range(40) if site.run(at=CATALOG, count=2) != KILLED)
    assert kills >= 2
    assert site.result() == undisturbed


def test_resuming_inside_a_compressed_file_tokenises_nothing_twice(site, undisturbed, tokenised):
    with site.paused(at=CATALOG, count=3) as pid:
        os.kill(pid, signal.SIGKILL)
    done = sum(part.rows for part in site.parts())
    assert 0 < done < 600
    assert site.build() == undisturbed
    big = [row["text"] for row in documents(600, seed=1)]
    assert [text for text in tokenised if text in big[3:]] == big[done:]  # `small` repeats the first three


def test_kills_in_a_crawl_of_several_large_files_with_edits_and_a_language(new_site, tmp_path):
    """Each worker streams a whole file, so later files' stage files are committed ahead of the stage."""
    sites = new_site("whole"), new_site("killed")
    sites[0].recipe = sites[1].recipe = write_crawl(tmp_path / "inputs", padding=40_000)
    expected, site = sites[0].build(), sites[1]
    command = ["build", site.recipe, "--out", site.out, "--workers", 3]
    for _ in range(2):
        assert site.run(at=CATALOG, count=3, command=command) == KILLED, site.log
    assert site.build() == expected and site.litter() == []


def gone(processes):
    """Wait for them to end. Where nothing reaps orphans, they stay as zombies."""

    def is_running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return any(not any(map(is_running, psutil.wait_procs(processes, 0.1)[1])) for _ in range(300))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_leaves_no_worker_behind(site, undisturbed, number):
    with site.paused(at=CATALOG, count=2, processes=True) as pid:
        workers = psutil.Process(pid).children()
        os.killpg(pid, number)  # to the whole group, as a terminal does
    assert len(workers) == 2
    assert gone(workers)
    if number != signal.SIGKILL:
        assert site.code == 128 + number
        assert "run the same command again" in site.log
    assert site.build() == undisturbed
    assert site.litter() == []


@pytest.mark.parametrize("step", ["scanning", "verdicts", "planning", "export"])
def test_ctrl_c_in_a_later_step(site, undisturbed, step):
    with site.paused(at=STEPS[step], count=1) as pid:
        os.killpg(pid, signal.SIGINT)
    assert site.code == 130
    assert "run the same command again" in site.log
    assert site.build() == undisturbed


def test_a_dead_worker_is_an_error_that_keeps_earlier_work(site, undisturbed):
    # The function gives the workers something to do even if they have finished staging when they are killed.
    (site.folder / "scorer.py").write_text("def size(texts):\n    return list(map(len, texts))\n")
    plain = site.recipe
    site.extend("scored", attribute=[{"name": "size", "python": "scorer.py:size"}])
    with site.paused(at="/stage/big/", count=1, processes=True) as pid:  # a stage file is linked once it is committed
        for worker in psutil.Process(pid).children():
            worker.kill()
    assert site.code == 1
    assert "a worker process died (Killed)" in site.log
    assert site.parts("big")
    site.recipe = plain
    assert site.build() == undisturbed


@pytest.mark.parametrize("limit", [1000, 20_000, 500_000])
def test_a_full_disk_while_staging(site, undisturbed, limit):
    # Only a spool is as large as the last limit, and one worker would unpack the file itself.
    assert site.run(file_limit=limit, processes=limit == 500_000) == 1
    assert "the disk is full" in site.log
    assert site.build() == undisturbed
    assert site.litter() == []


def test_a_full_disk_while_exporting(built, undisturbed, tokenised):
    assert built.run(file_limit=30_000) == 1
    assert "the disk is full" in built.log
    assert not (built.out / "manifest.json").exists()
    assert built.build() == undisturbed
    assert tokenised == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_in_the_middle_of_a_query(built, number):
    """DuckDB may not look for a signal while it works, and answers one with an error of its own."""
    started = built.folder / "started.csv"
    query = f"COPY (SELECT 1) TO '{started}'; SELECT sum(hash(range)) FROM range(1000000000000)"
    with subprocess.Popen([*COMMAND, "sql", query, "--lake", built.path], stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not started.exists():
            time.sleep(0.05)
        time.sleep(0.2)
        process.send_signal(number)
        try:
            said = process.communicate(timeout=20)[1]
        finally:
            process.kill()
    assert process.returncode == 128 + number and said.lstrip().startswith("error: interrupted"), said


def test_a_disk_that_fills_under_the_mapped_arrays_of_near(tmp_path):
    """Only a disk that is really full makes a SIGBUS of a store into a map, so this mounts a small one of its own."""
    pairs = [{"text": row["text"] + end} for row in documents(2000, words=(30, 30)) for end in ("", " river")]
    recipe = write_recipe(
        tmp_path, {"a": {"rows": pairs}}, tokenizer=write_tokenizer(tmp_path).name, dedup={"near": 0.8}
    )
    (tmp_path / "lake").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=3m none lake && exec "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], cwd=tmp_path).returncode:
        pytest.skip("a process may not mount a file system of its own here")
    result = subprocess.run([*mounted, *COMMAND, "build", recipe], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr, result.stderr
    assert "the disk is full" in result.stderr and "`mixlake gc` would free" in result.stderr
