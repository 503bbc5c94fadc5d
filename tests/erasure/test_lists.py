"""What an entry names, and which rows are its twins."""

import random

import pytest
from making import documents, prose, rows
from running import mixlake

from mixlake import SourceError, StaleError, UsageError
from mixlake.text.urls import canonical

PAGES = [row | {"url": f"https://site{at}.org/page"} for at, row in enumerate(documents(20), 1)]
STORY = prose(random.Random(99), 300)
LISTED = {"text": STORY, "url": "https://bad.org/story"}
LIST = {"name": "gone", "path": "gone.csv"}
FATES = "SELECT source, row, reason, duplicate_of_source, duplicate_of_ordinal FROM dropped ORDER BY ALL"


@pytest.fixture(autouse=True)
def _list(tmp_path):
    (tmp_path / "gone.csv").write_text(f"url\n{LISTED['url']}\n")


def test_urls_match_however_they_are_spelt(made, tmp_path):
    same = {
        "https://a.org/x": "http://a.org/x",
        "https://b.org/x": "  https://WWW.B.org/x/ ",
        "https://c.org:443/caf%C3%A9?q=%41": "https://c.org/café?q=A#top",
        "http://www.d.org:80/": "d.org",
        "https://xn--bcher-kva.de/x": "https://Bücher.de/x",
    }
    different = {
        "https://e.org/X": "https://e.org/x",
        "https://f.org:8080/": "https://f.org/",
        "https://g.org/?p=1": "https://g.org/",
    }
    urls = same | different
    (tmp_path / "gone.csv").write_text("\n".join(["url", *urls.values()]))
    lake = made(
        {"web": {"rows": [page | {"url": url} for page, url in zip(PAGES, urls, strict=False)]}}, exclude=[LIST]
    )
    assert [url for (url,) in rows(lake, "SELECT url FROM dropped ORDER BY row")] == list(same)
    assert lake.status()["exclusions"][0]["unmatched_entries"] == list(different.values())


def test_an_entry_names_a_hash_a_key_a_url_or_an_id(made, tmp_path):
    found = [
        {"text": page["text"], "metadata": {"url": page["url"]}, "id": 100 + at, "name": f"=n{at}"}
        for at, page in enumerate(PAGES, 1)
    ]
    web = {"web": {"rows": found, "key": "name"}}
    [(first,), (second,)] = rows(made(web), "SELECT hash FROM kept WHERE row IN (4, 5) ORDER BY row")
    (tmp_path / "gone.csv").write_text(f"key\n'=n1\n{PAGES[1]['url']}\n103\n{first}\n0x{second:016x}\n")
    assert rows(made(web, exclude=[LIST]), "SELECT row FROM dropped ORDER BY row") == [(1,), (2,), (3,), (4,), (5,)]


def test_a_requests_own_number_is_not_an_entry(made, tmp_path):
    (tmp_path / "gone.csv").write_text(f"id,url\n7,{PAGES[0]['url']}\n8,\n")
    web = {"web": {"rows": [page | {"id": at} for at, page in enumerate(PAGES, 1)]}}
    assert rows(made(web, exclude=[LIST]), "SELECT row FROM dropped") == [(1,)]


def twins():
    return {
        "first": {"rows": [{"text": STORY.upper() + " Shared by a friend."}, *PAGES[:5], {"text": STORY}]},
        "web": {"rows": [*PAGES[5:10], LISTED, {"text": "A later version.", "url": "http://www.bad.org/story/"}]},
        "last": {"rows": [{"text": STORY[: len(STORY) // 2]}, {"text": STORY[30:]}]},
    }


@pytest.mark.parametrize("erase", [False, True])
def test_a_listed_row_takes_its_twins(made, erase):
    lake = made(twins(), exclude=[LIST | {"erase": erase}])
    assert rows(lake, FATES) == [
        ("first", 1, "excluded", "web", 6),
        ("first", 7, "excluded", "web", 6),
        ("last", 2, "excluded", "web", 6),
        ("web", 6, "excluded", None, None),
        ("web", 7, "excluded", None, None),
    ]
    assert rows(lake, "SELECT count(text) FROM dropped") == [(0 if erase else 5,)]
    [outcome] = lake.status()["exclusions"]
    assert (outcome["listed"], outcome["twins"]) == (2, 3)
    said = mixlake("why", "last:2", "--lake", lake.path).stdout
    assert "web:6, from web.jsonl, row 6, which the list names" in said


def test_twins_can_be_turned_off_and_a_list_limited_to_sources(made):
    assert [each[:2] for each in rows(made(twins(), exclude=[LIST | {"twins": False}]), FATES)] == [
        ("web", 6),
        ("web", 7),
    ]
    limited = made(twins(), exclude=[LIST | {"sources": ["web", "last"]}])
    assert [each[:2] for each in rows(limited, FATES)] == [("last", 2), ("web", 6), ("web", 7)]
    assert made(twins(), exclude=[LIST | {"sources": ["last"], "erase": True}]).status()["exclusions"][0]["listed"] == 0
    conditional = made(twins(), exclude=[{"name": "first", "where": "row = 1", "sources": ["web"]}])
    assert ("web", 1) in (found := [each[:2] for each in rows(conditional, FATES)]) and ("first", 1) not in found


def test_a_listed_row_counts_once_a_budget_reads_it(made, tmp_path):
    """Excluding the first twin makes the budget read on to a second listed row, whose twin has been read before."""
    second = {"text": prose(random.Random(98), 300), "url": "https://bad.org/second"}
    (tmp_path / "gone.csv").write_text(f"url\n{LISTED['url']}\n{second['url']}\n")
    found = [LISTED, {"text": second["text"]}, {"text": STORY + " More."}, second, *PAGES]

    def reasons(tokens):
        lake = made({"web": {"rows": found, "tokens": tokens}}, exclude=[LIST])
        return [reason for (reason,) in rows(lake, "SELECT reason FROM documents WHERE row < 5 ORDER BY row")]

    assert reasons(200) == ["excluded", None]
    assert reasons(500) == ["excluded"] * 4


def test_domains_test_the_url_and_need_one(made, tmp_path):
    (tmp_path / "hosts").write_text(
        "127.0.0.1 localhost\n::1 ip6-loopback\n0.0.0.0 site1.org site2.org\nstraße.de\nunused.org\n"
    )
    blocked, more = [{"name": "blocked", "domains": "hosts"}], ["https://xn--strae-oqa.de/", "https://strasse.de/"]
    pages = [
        *PAGES,
        *(row | {"url": url} for row, url in zip(documents(2, 5), more, strict=True)),
        {"text": PAGES[0]["text"]},
    ]
    linked = [{"text": page["text"], "link": page.get("url"), "id": f"k{at}"} for at, page in enumerate(pages)]
    with pytest.raises(UsageError, match=r'(?s)"blocked" lists domains, but none of the rows.*url = '):
        made({"web": {"rows": linked}}, exclude=blocked)
    lake = made({"web": {"rows": linked, "url": "link"}}, exclude=blocked)
    assert rows(lake, "SELECT row FROM dropped ORDER BY row") == [(1,), (2,), (21,)]
    assert 'exclude "blocked": 1 of its 4 entries match nothing: unused.org' in lake.warnings


def test_a_list_that_is_empty_or_out_of_reach_stops_the_build(made, tmp_path):
    web = {"web": {"rows": [*PAGES, LISTED]}}
    lake = made(web, exclude=[LIST])
    (tmp_path / "gone.csv").write_text("")
    with pytest.raises(UsageError, match=r"gone\.csv has no bytes"):
        made(web, exclude=[LIST])
    (tmp_path / "gone.csv").unlink()
    for attempt in (lake.plan, lambda: made(web, exclude=[LIST])):
        with pytest.raises(SourceError, match=r"gone\.csv"):
            attempt()
    (tmp_path / "gone.csv").write_text("url\n")
    assert rows(made(web, exclude=[LIST]), FATES) == []


def test_an_older_snapshot_is_not_exported_against_its_mixs_present_list(made, tmp_path):
    (tmp_path / "gone.csv").write_text("url\n")
    lake = made(twins(), exclude=[LIST])
    old = lake.snapshot().id
    (tmp_path / "gone.csv").write_text(f"url\n{LISTED['url']}\n")
    for is_built in (False, True):
        with pytest.raises(
            StaleError, match=r'(?s)holds 4 documents that the list "gone" now excludes.*--allow-excluded'
        ):
            lake.export(out=tmp_path / "again", mix=old)
        if not is_built:
            made(twins(), {"out": tmp_path / "new"}, exclude=[LIST])
    assert lake.export(out=tmp_path / "again", mix=old, allow_excluded=True)["snapshot"] == old


def test_a_borrowed_validation_split_may_not_hold_a_listed_row(made, tmp_path):
    web = {"web": {"rows": [page | {"url": f"https://x.org/{at}"} for at, page in enumerate(documents(60))]}}
    lake = made(web, {"mix": "base", "out": tmp_path / "base"}, mix={"val_stride": 4})
    [(url,), *_] = rows(lake, "SELECT url FROM kept SEMI JOIN (FROM plan WHERE split = 'val') USING (ordinal)")
    (tmp_path / "gone.csv").write_text(f"url\n{url}\n")
    with pytest.raises(StaleError, match=r'val_from holds 1 document that the list "gone"'):
        made(web, mix={"val_from": "base"}, exclude=[LIST])


def test_a_url_matches_however_its_accents_are_stored():
    assert canonical("https://a.org/cafe\u0301") == canonical("https://a.org/caf%C3%A9") == "a.org/caf\xe9"
