"""A takedown reaches every copy of its text, and nothing is shared before it has been applied."""

import math
import re

import pytest
from making import build, documents, open_lake, rows, write_jsonl, write_recipe
from remote_data import jsonl

from mixlake import StaleError
from mixlake.errors import SourceError
from mixlake.inputs.remote import retries

PAGES = [row | {"url": f"https://example.org/{number}"} for number, row in enumerate(documents(20), 1)]
FIRST, SECOND = ({"key": page["url"]} for page in PAGES[:2])


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)


@pytest.fixture(params=["hub", "url"])
def listed(request, hub):
    """The tables of a recipe whose exclusion list is remote."""
    hub.commit("me/gone", {"gone.jsonl": jsonl([FIRST])})
    url = f"{hub.url}/datasets/me/gone/resolve/main/gone.jsonl"
    return {"exclude": [{"name": "gone", **({"hub": "me/gone"} if request.param == "hub" else {"path": url})}]}


def stage(folder, sources, **tables):
    """Like `build`, for the tests that need neither a plan nor an export."""
    lake = open_lake(folder)
    lake.stage(write_recipe(folder, sources, **tables))
    return lake


@pytest.mark.slow
def test_a_new_entry_in_a_remote_list_is_noticed_and_applied(hub, tmp_path, listed):
    lake = build(tmp_path, {"a": {"rows": PAGES}}, **listed)
    assert lake.status()["stale"] == []
    hub.commit("me/gone", {"gone.jsonl": jsonl([FIRST, SECOND])})
    assert lake.status()["stale"] == ['exclude "gone" is new or has changed']
    for command in (lambda: lake.publish("me/mix"), lambda: lake.export(out=tmp_path / "again")):
        with pytest.raises(StaleError, match='"gone" is new or has changed'):
            command()
    assert "me/mix" not in hub.repos
    lake.build(out=tmp_path / "out", overwrite=True)
    assert lake.publish("me/mix")["rows"]["a"]["dropped"] == 2


@pytest.mark.slow
def test_a_remote_list_that_cannot_be_checked(hub, tmp_path, listed):
    lake = build(tmp_path, {"a": {"rows": PAGES}}, **listed)
    hub.fail(503, "me/gone", times=math.inf)
    for command in (lambda: lake.publish("me/mix"), lambda: lake.export(out=tmp_path / "again"), lake.plan, lake.stage):
        with pytest.raises(SourceError, match='exclude "gone"'):
            command()
    for command in (
        lake.status,
        lambda: lake.export(out=tmp_path / "again", allow_excluded=True),
        lambda: lake.publish("me/mix", dry_run=tmp_path / "preview"),
    ):
        lake.warnings.clear()
        command()
        assert any('could not check exclude "gone"' in warning for warning in lake.warnings)


@pytest.mark.parametrize("removed", ["1", "3"])
@pytest.mark.slow
def test_a_file_that_was_removed_from_a_source_is_not_published(tmp_path, removed):
    for number in range(1, 4):
        write_jsonl(tmp_path / f"data/{number}.jsonl", documents(10, number))
    lake = build(tmp_path, {"a": {"path": "data"}})
    (tmp_path / f"data/{removed}.jsonl").unlink()
    with pytest.raises(StaleError, match='the files of source "a" have changed'):
        lake.publish("me/mix", dry_run=tmp_path / "preview")
    lake.build(out=tmp_path / "out", overwrite=True)
    assert sum(lake.publish("me/mix", dry_run=tmp_path / "preview")["rows"]["a"].values()) == 20


@pytest.mark.parametrize("exact", [True, False])
def test_excluding_a_url_promotes_no_copy(tmp_path, exact):
    write_jsonl(tmp_path / "gone.jsonl", [SECOND])
    copy = {"text": PAGES[1]["text"].replace(" ", "  ", 1), "url": "https://mirror.example/2"}
    tables = {"exclude": [{"name": "gone", "path": "gone.jsonl"}], "dedup": {"exact": exact}}
    lake = stage(tmp_path, {"a": {"rows": [*PAGES, copy]}, "b": {"rows": [{"text": copy["text"]}]}}, **tables)
    expected = [("a", 2), ("a", 21), ("b", 1)]
    assert rows(lake, "SELECT source, row, reason, detail FROM dropped ORDER BY ALL") == [
        (*each, "excluded", "gone") for each in expected
    ]
    lake = stage(tmp_path, {"first": {"rows": [copy]}, "a": {"rows": PAGES}}, **tables)
    assert rows(lake, "SELECT source, row FROM dropped ORDER BY ALL") == [("a", 2), ("first", 1)]


def test_a_lists_key_names_its_column(tmp_path):
    write_jsonl(tmp_path / "gone.jsonl", [{"url": PAGES[2]["url"], "key": PAGES[0]["url"]}])
    lake = stage(tmp_path, {"a": {"rows": PAGES}}, exclude=[{"name": "gone", "path": "gone.jsonl", "key": "url"}])
    assert rows(lake, "SELECT row FROM dropped") == [(3,)]


def test_a_path_cannot_break_out_of_the_cards_code(tmp_path):
    name = "a`[x](y)````b.jsonl"
    write_jsonl(tmp_path / name, PAGES)
    build(tmp_path, {"a": {"path": name}}).publish("me/mix", dry_run=tmp_path / "preview")
    card = (tmp_path / "preview/README.md").read_text()
    without_code = re.sub(r"(?s)(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)", "", card.replace('"' + name + '"', ""))
    assert name in card and "[x](y)" not in without_code
