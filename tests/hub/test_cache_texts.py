"""`cache`."""

import fcntl
import json
import random
import subprocess
import time

import pytest
from remote_data import DATA, card, jsonl, jsonl_gz, parquet, records, save
from running import COMMAND

from mixlake.cli.main import main


@pytest.fixture
def cache(tmp_path, monkeypatch, capsys):
    """Run the command in this process, and give its JSON."""
    monkeypatch.chdir(tmp_path)

    def run(source, count, *options, code=0):
        assert main(["cache", source, "-n", str(count), "--out", "texts.jsonl", "--json", *options]) == code
        output = capsys.readouterr()
        return json.loads(output.out) | {"stderr": output.err}

    return run


@pytest.fixture
def out(tmp_path):
    return tmp_path / "texts.jsonl"


def with_gaps(table):
    return [
        row | {"text": {3: "", 5: None, 7: " \n"}.get(n % 10, row["text"] + " é\u2028")} for n, row in enumerate(table)
    ]


def first(table, count):
    return [{"text": row["text"]} for row in table if (row["text"] or "").strip()][:count]


def held(out):
    return [json.loads(line) for line in out.read_text().splitlines()]


def test_killed_then_resumed_then_extended_it_holds_the_first_texts(hub, cache, out):
    tables = [with_gaps(records(1000, n)) for n in range(3)]
    everything = [row for table in tables for row in table]
    files = {"en/0.parquet": parquet(tables[0]), "en/1.parquet": parquet(tables[1]), "en/2.parquet": parquet(tables[2])}
    hub.commit("me/web", files | {"README.md": card({"config_name": "en", "data_files": "en/*"})})
    stall = hub.fail(hub.closing.wait, "en/1", skip=2)
    command = [*COMMAND, "cache", "me/web", "--config", "en", "-n", "1200", "--out", out]
    with subprocess.Popen(command, env=hub.environment() | {"HF_HUB_DOWNLOAD_TIMEOUT": "600"}) as process:
        try:
            while not (stall.fired and out.with_name(".texts.jsonl.mixlake").exists()):
                assert process.poll() is None
                time.sleep(0.02)
        finally:
            process.kill()
    assert 0 < out.read_bytes().count(b"\n") < 1200
    hub.commit("me/web", {"en/1.parquet": parquet(records(5, 9))})  # the commit is pinned, so this is not seen

    assert cache("me/web", 1200, "--config", "en")["texts"] == 1200
    assert held(out) == first(everything, 1200)
    hub.log.clear()
    assert cache("me/web", 1000, "--config", "en")["added"] == 0
    assert not hub.log
    assert cache("me/web", "2k", "--config", "en")["added"] == 800
    assert held(out) == first(everything, 2000)
    assert not hub.requests("en/0")
    assert sorted(path.name for path in out.parent.iterdir()) == [".texts.jsonl.mixlake", "texts.jsonl"]


@pytest.mark.parametrize(("name", "encode"), [("a.parquet", parquet), ("a.jsonl.gz", jsonl_gz)])
def test_few_texts_download_little(hub, cache, out, name, encode):
    table = records(10_000)
    data = encode(table)
    hub.commit("me/web", {name: data})
    cache("me/web", 50)
    assert held(out) == first(table, 50)
    assert hub.sent(DATA) < len(data) / 6


def test_any_state_that_a_kill_or_a_copy_leaves_is_resumed(cache, out, tmp_path):
    table, rng = with_gaps(records(120, words=(1, 5))), random.Random(4)
    save(tmp_path / "in", {"0.jsonl": jsonl(table[:40]), "1.jsonl.gz": jsonl_gz(table[40:80])})
    save(tmp_path / "in", {"2.parquet": parquet(table[80:], 7)})
    bookmark, whole = out.with_name(".texts.jsonl.mixlake"), jsonl(first(table, 84))
    for _ in range(40):
        out.unlink(missing_ok=True)
        cache("in", rng.randint(1, 84))
        out.write_bytes(whole[: rng.randrange(len(whole))])  # short of the bookmark or past it, and mostly in mid-line
        if rng.random() < 0.3:
            bookmark.unlink()
        count = rng.randint(1, 84)
        texts = cache("in", count)["texts"]
        assert texts >= count
        assert out.read_bytes() == jsonl(first(table, texts))


def test_a_file_of_other_texts_is_left_as_it_is(cache, out, tmp_path):
    save(tmp_path, {"a.jsonl": jsonl(records(9)), "b.jsonl": jsonl(records(9, 1))})
    cache("a.jsonl", 3)
    before = out.read_bytes()
    assert "another source" in cache("b.jsonl", 2, code=6)["error"]["message"]
    assert "another source" in cache("a.jsonl", 5, "--text", "url", code=6)["error"]["message"]
    save(tmp_path, {"a.jsonl": jsonl(records(9, 2))})
    assert "from line 1 on" in cache("a.jsonl", 5, code=6)["error"]["message"]
    assert out.read_bytes() == before
    for notes in ("my notes\n", "my notes"):
        out.write_text(notes)
        cache("a.jsonl", 5, code=6)
        assert out.read_text() == notes


def test_a_short_source_warns_and_a_new_last_file_extends_it(cache, out, tmp_path):
    table = [{"page": {"body": row["text"]}} for row in records(8)]
    save(tmp_path / "in", {"0.jsonl": jsonl(table[:5]) + b"{broken\n"})
    answer = cache("in", 8, "--text", "page.body")
    assert "3 short" in answer["stderr"]
    assert "skipped 1 row" in answer["stderr"]
    save(tmp_path / "in", {"1.jsonl": jsonl(table[5:])})
    assert cache("in", 8, "--text", "page.body")["added"] == 3
    assert held(out) == [{"text": row["page"]["body"]} for row in table]


def test_a_mistake_leaves_no_file(cache, out, tmp_path):
    save(tmp_path, {"a.jsonl": jsonl([{"story": "x", "blank": ""}])})
    assert "columns: blank, story" in cache("a.jsonl", 1, code=2)["error"]["message"]
    assert "no text" in cache("a.jsonl", 1, "--text", "blank", code=3)["error"]["message"]
    assert "only to a Hub dataset" in cache("a.jsonl", 1, "--split", "test", code=2)["error"]["message"]
    assert "above 0" in cache("a.jsonl", 0, code=2)["error"]["message"]
    assert "no file matches" in cache("b.jsonl", 1, code=3)["error"]["message"]
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]
    with out.open("w") as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        cache("a.jsonl", 1, code=7)
