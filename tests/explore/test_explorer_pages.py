"""Each number on a page is that of the SQL behind it, and each mistake gets a plain message."""

import html
import re
import shutil
import tomllib
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from explored_lake import MARKUP, ORIGINAL, build_mix, count_of, element, links, listed, reading, words
from making import documents, open_lake, rows, stamps, write_jsonl, write_recipe, write_tokenizer

from mixlake import Lake
from mixlake.explore import listing
from mixlake.explore import reading as document_pages
from mixlake.inspect.exposure import describe_exposure
from mixlake.messages.quantities import show_count


def agrees_with_its_sql(page, snapshot):
    """Gives the rows of the SQL that a list shows."""
    found = snapshot.sql(html.unescape(element(page, "query", "pre"))).to_pylist()
    first = int(re.search(r"Page (\d+) of|$", page)[1] or 1) * listing.PAGE_ROWS - listing.PAGE_ROWS
    assert count_of(page) == len(found)
    assert listed(page) == [f"{row['source']}:{row['ordinal']}" for row in found[first : first + listing.PAGE_ROWS]]
    assert not found or not (tokens := sum(row["n_tokens"] or 0 for row in found)) or f'title="{tokens:,}"' in page
    return found


def counts_on(page):
    """The address behind each count of documents, and that count."""
    found = [(address, re.search(r"(?:^[+−]?| )([\d,]+)$", label)) for address, label in links(page)]
    found = {address: match[1] for address, match in found if match and "/documents" in address}
    found |= {html.unescape(a): n for a, n in re.findall(r'href="([^"]*)"[^>]*aria-label="[^"]*: ([\d,]+)"', page)}
    return {address: int(count.replace(",", "")) for address, count in found.items() if "split=" not in address}


def test_each_count_leads_to_that_many_documents(lake, reader):
    before = lake.snapshot("default~1")
    shown = [reader.get(each) for each in ("", "attributes/edu?at=3", "attributes/shape.start", "documents/web:1")]
    counts = {address: count for page in shown for address, count in counts_on(page).items()}
    counts |= counts_on(reader.get("diff", against=before.id))
    counts = {address: count for address, count in counts.items() if address.startswith(reader.base)}
    # One link stands for all that differ only in their values.
    by_kind = {frozenset(parse_qs(urlsplit(address).query)): address for address in counts}
    kinds = {name for kind in by_kind for name in kind}
    assert kinds >= {"reason", "detail", "cut", "edit", "domain", "twin", "evidence", "min", "value", "rule", "trains"}
    pages = {address: reader.get(address) for address in by_kind.values()}
    assert {address: count_of(page) for address, page in pages.items()} == {each: counts[each] for each in pages}
    queries = [f"(SELECT count(*) FROM ({html.unescape(element(page, 'query', 'pre'))}))" for page in pages.values()]
    [found] = lake.snapshot().sql(f"SELECT [{', '.join(queries)}]", against=before)[0].to_pylist()
    assert found == [counts[address] for address in pages]


@pytest.mark.parametrize(
    ("query", "where"),
    [
        ("page=2", "true"),
        ("reason=dropped&order=random&seed=5", "reason IS NOT NULL"),
        ("attribute=edu&min=2&max=4&order=highest&source=web", "edu BETWEEN 2 AND 4 AND source = 'web'"),
        ("attribute=shape.order&value=true&order=lowest", 'shape."order"'),
        ("split=unused", "reason IS NULL AND source || ordinal NOT IN (SELECT source || ordinal FROM plan)"),
        ("phase=anneal&pool=best", "source || ordinal IN (SELECT source || ordinal FROM plan WHERE phase = 'anneal')"),
        ("phrase=SOLD++clips", "text LIKE '%sold clips%'"),
        ("phrase=公园&reason=kept", "contains(text, '公园')"),
        ("phrase='%22</textarea>+%1B[2J", "source = 'web' AND ordinal = 7"),
    ],
)
def test_a_list_has_the_rows_of_its_filters(lake, reader, query, where):
    found = agrees_with_its_sql(reader.get(f"documents?{query}"), lake.snapshot())
    expected = rows(lake, f"SELECT source, ordinal FROM documents WHERE {where} ORDER BY ALL")
    assert sorted((row["source"], row["ordinal"]) for row in found) == expected != []


def test_a_search_goes_in_steps_and_stays_where_it_is_stopped(lake, reader, monkeypatch):
    monkeypatch.setattr(listing, "SEARCH_SECONDS", 0)
    first = reader.get("documents", phrase="the river")
    assert "so far" in words(first) and {name.split(":")[0] for name in listed(first)} == {"books"}
    stopped = reader.get("documents", phrase="the river", stopped="yes")
    assert "Stopped after" in stopped and listed(stopped) == listed(first)
    last = reader.get("documents", phrase="the river")
    assert "<progress" not in last and len(agrees_with_its_sql(last, lake.snapshot())) > count_of(first)


def test_a_threshold_gives_what_its_filter_would_do(lake, reader):
    page = reader.get("attributes/edu", at=3.1, within="web")
    [entry] = tomllib.loads(html.unescape(element(page, "toml", "pre")))["filter"]
    assert entry == {"name": "edu", "keep": "edu >= 3.1", "sources": ["web"]}
    [(count, tokens)] = rows(lake, "SELECT count(*), sum(n_tokens) FROM kept WHERE source = 'web' AND edu < 3.1")
    assert f"{count}kept documents would go" in words(page) and f"{tokens:,}kept tokens would go" in words(page)
    for side, where in (("failing", "edu < 3.1 ORDER BY edu DESC"), ("passing", "edu >= 3.1 ORDER BY edu")):
        query = (
            "SELECT 'web:' || ordinal FROM documents WHERE source = 'web' AND coalesce(reason, 'rejected') = 'rejected'"
        )
        assert (
            listed(element(page, side, "section"))
            == [name for (name,) in rows(lake, f"{query} AND {where}, ordinal")][:4]
        )
    [(count,)] = rows(lake, "SELECT count(*) FROM dropped WHERE reason = 'rejected' AND edu >= 1.2")
    said = words(reader.get("attributes/edu", at=1.2))
    assert count and f"{count}at most would come back" in said and 'name = "educational"' in said


def test_values_that_are_no_numbers_can_be_chosen(lake, reader):
    page = reader.get("attributes/shape.order", among="true")
    [entry] = tomllib.loads(html.unescape(element(page, "toml", "pre")))["filter"]
    assert entry == {"name": "shape_order", "keep": "shape.\"order\" IN ('true')", "sources": ["web"]}
    [(count,)] = rows(lake, f"SELECT count(*) FROM kept WHERE source = 'web' AND ({entry['keep']}) IS NOT TRUE")
    assert count and f"{count}kept documents would go" in words(page)


def test_a_document_has_its_text_facts_and_evidence(lake, reader, monkeypatch):
    page = reader.get("documents/web:10")
    [(text, edu)] = rows(lake, "SELECT text, edu FROM documents WHERE source = 'web' AND ordinal = 10")
    assert text in words(element(page, "text", "section")) and f"edu{edu:.4g}" in words(page)
    assert "emails1 change" in words(page)
    [(name, shard, offset)] = rows(
        lake, "SELECT source || ':' || ordinal, shard, token_offset FROM plan LIMIT 1 OFFSET 3"
    )
    assert f"train shard {shard}, offset {offset:,}" in words(reader.get("find", q=name))
    assert "<mark>ALTERED</mark>" in reader.get("documents/web:3") and "kept: web:1" in reader.get("documents/web:3")
    assert element(reader.get("documents/web:4"), "evidence", "section").count("<mark>Natalia sold") == 2
    assert listed(reader.get("find", q="https://site1.org/1")) == ["web:2"]

    monkeypatch.setattr(document_pages, "TEXT_CHARS", 700)
    parts = [
        re.search('<div class="text" dir="auto">(.*?)</div>', reader.get("documents/web:1", page=n)) for n in (1, 2)
    ]
    assert "".join(part[1] for part in parts) == ORIGINAL


def test_the_mix_and_the_diff_have_the_lakes_figures(lake, reader):
    said = words(reader.get("mix"))
    for pool, wanted, share, tokens in rows(
        lake, "SELECT pool, wanted_share, share, train_tokens FROM pools WHERE share"
    ):
        assert f"{pool}{wanted:.1%}{share:.1%}{show_count(tokens)}" in said
    [address] = [address for address, label in links(reader.get("snapshots")) if label == "Compare"]
    said, diff = words(reader.get(address)), lake.snapshot().diff("default~1")
    gained = sum(move["documents"] for move in diff["changes"] if move["change"] == "gained")
    assert gained and f"+{gained}documents gained" in said and '"edu >= 2.5" → "edu >= 1.5"' in said
    assert all(f"{each['share_before']:.1%}{each['share_after']:.1%}" in said for each in diff["shares"])


def test_markup_is_text_wherever_it_is_repeated(reader):
    shown = [
        reader.get("documents/web:7"),
        reader.get("documents", key=MARKUP, phrase=MARKUP),
        reader.get("documents", 400, source=MARKUP),
        reader.get("attributes/shape.start", among="<script>"),
        reader.get("attributes/" + MARKUP, 404),
        reader.get("sql", q="SELECT text, key AS \"<script>\", meta FROM documents WHERE key LIKE '%</textarea>'"),
    ]
    for page in shown:
        assert "<script>" not in page and "<img src=x" not in page and "\x1b" not in page and MARKUP in words(page)


@pytest.mark.parametrize(
    ("address", "status", "message"),
    [
        ("documents?reason=masked", 200, "No document matches"),
        ("documents?page=99", 200, "Page 6 of 6"),
        ("documents?source=wbe", 400, 'did you mean "web"?'),
        ("documents?min=much", 400, 'min must be a number, not "much"'),
        ("documents?page=0", 400, "page must be a whole number from 1 on"),
        ("documents/web:999", 404, 'no document "web:999"'),
        ("documents/nothing", 404, "by its source and its ordinal"),
        ("attributes/edo", 404, 'did you mean "edu"?'),
        ("diff?against=0123456789ab", 410, "That snapshot is gone"),
        ("/mix/other/", 410, "Open this page in default as it is now"),
        ("/mix/../", 410, "no mix or snapshot"),
        ("/nowhere", 404, "no such page"),
    ],
)
def test_a_mistake_gets_a_plain_message(reader, address, status, message):
    assert message in words(reader.get(address, status))


@pytest.mark.slow
def test_an_address_keeps_its_snapshot_until_that_is_freed_and_erased_text_is_nowhere(tmp_path):
    secret = {"text": "Zanzibar is the river secret of the garden.", "url": "https://bad.org/", "note": "Zanzibar"}
    sources = {"web": {"rows": [secret, *documents(12), secret | {"url": "copy"}], "keep_columns": ["note"]}}
    tables = {"pool": [], "phase": [], "filter": [], "benchmark": [], "dedup": {}, "sources": sources}
    lake = build_mix(tmp_path, **tables)
    shown = ["", "documents", "documents/web:1", "documents/web:14", "attributes/shape.start"]
    shown += ["documents?phrase=river+secret", "documents?attribute=shape.start", "sql?q=FROM+documents"]
    with reading(lake) as reader:
        old, kept = lake.snapshot().id, count_of(reader.get("documents?reason=kept"))
        assert all("Zanzibar" in reader.get(each) for each in shown[1:])
        assert reader.client.get(reader.base + "newer").json == {"newer": None}

        write_jsonl(tmp_path / "takedown.jsonl", [{"key": secret["url"]}])
        build_mix(tmp_path, **tables, exclude=[{"name": "takedown", "path": "takedown.jsonl", "erase": True}])
        page = reader.get("documents?reason=kept")
        assert count_of(page) == kept and re.search('<aside id="newer"(?![^>]*hidden)', page)
        [newer] = [address for address, label in links(page) if "newer one" in label]
        assert count_of(reader.get(newer)) == kept - 1
        pages_now = [reader.get(base + each) for base in (reader.base, "/mix/default/") for each in shown]
        assert not any("Zanzibar" in each for each in [*pages_now, reader.get("/mix/default/diff", against=old)])
        assert "The text has been erased" in reader.get("documents/web:1")

        lake.gc()
        gone = reader.get("documents?reason=kept", 410)
        assert count_of(reader.get(links(gone)[-1][0])) == kept - 1


def test_pages_are_right_during_a_build_and_without_a_plan(tmp_path):
    sources, tokenizer = {"web": {"rows": documents(5)}}, str(write_tokenizer(tmp_path))
    lake = open_lake(tmp_path / "odd [name]*")
    lake.stage(write_recipe(tmp_path, sources, tokenizer=tokenizer))
    with reading(lake) as reader:
        assert "There is no plan yet" in reader.get("mix") and "There is no plan yet" in reader.get("documents/web:1")
        assert "no attributes of its own" in reader.get("attributes") and "nothing to compare" in reader.get(
            "snapshots"
        )
        assert "5 rows in" in reader.get("sql", q="SELECT text FROM documents")
        seen = {}

        def look(event):
            if event.text not in seen:
                seen[event.text] = count_of(reader.get("documents"))

        sources["more"] = {"rows": documents(3, seed=1)}
        Lake(lake.path, progress=look).stage(write_recipe(tmp_path, sources, tokenizer=tokenizer))
        assert len(seen) > 1 and set(seen.values()) == {5} and count_of(reader.get("/mix/default/documents")) == 8


def test_a_lake_of_the_first_release_is_read_and_not_changed(tmp_path):
    lake = Lake(shutil.copytree(Path(__file__).parents[1] / "released/v1/lake", tmp_path / "lake"))
    before = stamps(lake.path)
    with reading(lake) as reader:
        page = reader.get("documents", split="train")
        assert agrees_with_its_sql(page, lake.snapshot())
        for address in ("attributes/n_tokens", f"documents/{listed(page)[0]}", "sql?q=FROM+plan"):
            reader.get(address)
    assert stamps(lake.path) == before


def test_a_phrase_that_is_not_found_leads_to_the_documents_that_hold_most_of_it(lake, reader):
    phrase = " ".join([*ORIGINAL.split()[100:120], "<b>zebra</b>", *ORIGINAL.split()[121:130]])
    [address] = [address for address, label in links(reader.get("documents", phrase=phrase)) if "most of it" in label]
    page = reader.get(address)
    assert listed(page) == ["web:1", "web:2", "web:3", "books:1"] and page.count("<mark>") == 8
    assert describe_exposure(lake.snapshot().why(like=phrase)["trained"]) in words(page)
