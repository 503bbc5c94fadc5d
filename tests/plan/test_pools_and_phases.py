"""Pools, phases and `after`, as their users meet them."""

import json
import shutil
from itertools import pairwise

import pytest
from making import build, contents, documents, rows, write_jsonl, write_recipe, write_tokenizer
from running import mixlake

import mixlake as package
from mixlake.errors import EmptyMixError, StaleError, UsageError

EDU = {"name": "edu", "sql": "(hash % 1000) / 200"}
BEST_AND_REST = [
    {"name": "best", "top": 0.3, "order_by": "edu", "weight": 3, "max_epochs": 2},
    {"name": "rest", "weight": 7},
]
SMALL = {"shard_tokens": 1500, "val_stride": 10}


@pytest.fixture
def made(tmp_path):
    tokenizer = str(write_tokenizer(tmp_path))

    def make(sources=None, name=None, **tables):
        options = {"mix": name, "out": tmp_path / name} if name else {}
        tables = {"tokenizer": tokenizer, "attribute": [EDU], "mix": SMALL} | tables
        return build(tmp_path, sources or {"web": {"rows": documents(300)}}, options, **tables)

    return make


def trained(lake, mix=None, columns="hash"):
    query = (
        f"SELECT {columns} FROM plan JOIN kept USING (source, ordinal) WHERE split = 'train' ORDER BY shard, position"
    )
    return [tuple(row.values()) for row in lake.sql(query, mix=mix).to_pylist()]


def test_an_anneal_on_the_best_leaves_the_stable_phase_as_it_is(made, tmp_path):
    stable = {"name": "stable", "tokens": 10_000}
    lake = made(pool=BEST_AND_REST, phase=[stable, {"name": "anneal", "tokens": 4000, "weights": {"best": 1}}])
    [(least_best, most_rest)] = rows(
        lake,
        "SELECT min(edu) FILTER (pool = 'best'), max(edu) FILTER (pool = 'rest') "
        "FROM plan JOIN kept USING (source, ordinal)",
    )
    assert least_best >= most_rest
    assert rows(lake, "SELECT phase, pool, wanted_share FROM pools") == [
        ("stable", "best", 0.3), ("stable", "rest", 0.7), ("anneal", "best", 1), ("anneal", "rest", 0),
    ]  # fmt: skip
    sizes = dict(rows(lake, "SELECT DISTINCT pool, available_tokens FROM pools"))
    assert sizes["best"] / sum(sizes.values()) == pytest.approx(0.3, abs=0.01)
    best = [each for each, pool in trained(lake, columns="hash, pool") if pool == "best"]
    first_again = next(at for at, each in enumerate(best) if each in best[:at])
    assert first_again == len(set(best))

    before, manifest = contents(tmp_path / "out"), json.loads((tmp_path / "out/manifest.json").read_text())
    assert [phase["name"] for phase in manifest["phases"]] == ["stable", "anneal"]
    early = [shard["file"] for shard in manifest["shards"][: manifest["phases"][1]["first_shard"]]]
    validation = [shard["file"] for shard in manifest["val_shards"]]
    assert package.verify(tmp_path / "out", lake=lake.path).ok
    made(pool=BEST_AND_REST, phase=[stable, {"name": "anneal", "tokens": 900, "weights": {"rest": 1}}])
    after = contents(tmp_path / "out")
    assert len(early) > 5 and all(before[name] == after[name] for name in early + validation) and before != after
    made()
    assert all(before[name] == contents(tmp_path / "out")[name] for name in validation)


def test_the_summary_why_the_diff_the_report_and_a_card_show_phases(made, tmp_path):
    made()
    lake = made(
        pool=BEST_AND_REST,
        phase=[{"name": "stable", "tokens": 5000}, {"name": "anneal", "tokens": 900, "weights": {"best": 1}}],
    )
    printed = " ".join(mixlake("status", cwd=tmp_path).stdout.split())
    assert (
        "phase pool wanted achieved" in printed
        and "stable best 30.0%" in printed
        and "anneal best 100.0% 100.0%" in printed
    )
    [(last,)] = rows(lake, "SELECT max(shard) FROM plan WHERE split = 'train'")
    places = lake.snapshot().why(at=f"{last}:0")["documents"][0]["plan"]
    assert (places[-1]["phase"], places[-1]["pool"]) == ("anneal", "best")
    pools = lake.snapshot().diff("default~1")["pools"]
    assert [(each["phase"], each["pool"], each["before"] > 0) for each in pools] == [
        ("stable", "best", False), ("stable", "rest", False), ("anneal", "best", False), (None, "web", True),
    ]  # fmt: skip
    assert "<h3>anneal: " in lake.snapshot().report()
    lake.publish("team/mix", dry_run=tmp_path / "published")
    assert "| anneal | `best` |" in (tmp_path / "published/README.md").read_text()


def test_temperature_evens_out_the_values(made):
    group = {"name": "lang", "sql": "CASE WHEN row % 10 = 0 THEN 'de' WHEN row % 10 > 1 THEN 'en' END"}
    lake = made(
        attribute=[group],
        pool=[{"name": "web", "by": "lang", "temperature": 3, "max_epochs": 5}],
        mix=SMALL | {"tokens": 15_000},
    )
    (_, small, wanted, got), (_, large, _, _) = found = rows(
        lake, "SELECT pool, available_tokens, wanted_share, share FROM pools"
    )
    assert [row[0] for row in found] == ["web/de", "web/en"]
    assert (
        wanted
        == pytest.approx(small ** (1 / 3) / (small ** (1 / 3) + large ** (1 / 3)))
        == pytest.approx(got, abs=0.01)
    )
    assert any("in no pool" in warning for warning in lake.warnings)


def test_documents_repeat_by_their_copies_and_apart(made):
    texts = documents(200)
    lake = made(
        {"web": {"rows": texts + texts[:50] + texts[:20] * 4}},
        pool=[{"name": "all", "repeat": "least(copies, 3)"}],
        mix={"val_stride": 0},
    )
    times = rows(lake, "SELECT ordinal, count(*) FROM plan GROUP BY ALL ORDER BY ALL")
    assert times == [(row, 3 if row <= 20 else 2 if row <= 50 else 1) for row in range(1, 201)]
    assert sum(first == second for first, second in pairwise(trained(lake))) < 5
    assert rows(lake, "SELECT epochs FROM pools") == [(1,)]


def test_going_on_with_a_new_source_and_a_takedown_repeats_nothing(made, tmp_path):
    web, books = {"rows": documents(300)}, {"rows": documents(100, seed=1)}
    lake = made({"web": web}, "first")
    stream, seen, so_far = trained(lake, columns="hash, plan.n_tokens"), set(), 0
    for digest, tokens in stream:
        seen |= {digest} if so_far < 8000 else set()
        so_far += tokens
    write_jsonl(tmp_path / "gone.jsonl", [{"hash": stream[-1][0]}])
    tables = {
        "mix": SMALL | {"after": "first", "after_tokens": 8000},
        "exclude": [{"name": "gone", "path": "gone.jsonl"}],
    }
    lake = made({"books": books | {"weight": 1}, "web": web | {"weight": 3}}, "second", **tables)
    second = [digest for (digest,) in trained(lake)]
    assert len(set(second)) == len(second) > 150 and not set(second) & (seen | {stream[-1][0]})
    first_id = lake.snapshot("first").id
    assert json.loads((tmp_path / "second/manifest.json").read_text())["after"] == first_id

    # The run that it names moves on, and is then dropped.
    made({"web": web}, "first", mix=SMALL | {"seed": 1})
    write_recipe(
        tmp_path,
        {"books": books | {"weight": 1}, "web": web | {"weight": 3}},
        tokenizer=str(tmp_path / "tokenizer.json"),
        attribute=[EDU],
        **tables,
    )
    with pytest.raises(StaleError, match=r"mix.after"):
        lake.export(out=tmp_path / "again", mix="second")
    shutil.rmtree(tmp_path / "first")
    lake.gc(drop="first")
    assert lake.snapshot(first_id).id == first_id
    with pytest.raises(UsageError, match=f'no mix or snapshot "first"(.|\\n)*after = "{first_id}"'):
        lake.plan(mix="second")


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        (
            {"pool": [{"name": "none", "where": "edu > 9", "weight": 1}, {"name": "all", "weight": 1}]},
            ['pool "none" has a weight, but no token', "loosen its where"],
        ),
        (
            {"pool": BEST_AND_REST, "phase": [{"name": "a", "tokens": 9, "weights": {"bets": 1}}]},
            ['"bets", which is no pool', 'did you mean "best"'],
        ),
        ({"phase": [{"name": "a", "tokens": 9, "weights": {"wbe": 1}}]}, ["which is no source"]),
        (
            {
                "pool": BEST_AND_REST,
                "phase": [{"name": "a", "tokens": 9000}, {"name": "b", "tokens": 50_000, "weights": {"best": 1}}],
            },
            [
                'the phase "b" of 50.0k tokens is impossible',
                'pool "best" has',
                "epochs; its max_epochs is 2",
                "lower its tokens to",
            ],
        ),
        ({"mix": {"after": "last-year"}}, ["mix.after", "last-year", "build that run"]),
        ({"mix": {"after": "default"}}, ["itself"]),
        ({"mix": {"after_tokens": 5}}, ["without mix.after"]),
        ({"mix": {"tokens": 5}, "phase": [{"name": "a", "tokens": 9}]}, ["mix.tokens is set"]),
        ({"pool": [{"name": "p", "where": "eud > 1"}]}, ['no column "eud"', 'did you mean "edu"']),
        ({"pool": [{"name": "p", "where": "text LIKE 'a%'"}]}, ["reads text", "[[attribute]]"]),
        ({"pool": [{"name": "p", "where": "random() < 0.5"}]}, ["random()"]),
        ({"pool": [{"name": "p", "where": "edu"}]}, ["not true or false"]),
        ({"pool": [{"name": "p", "where": "file::INTEGER > 0"}]}, ["fails on some row"]),
        ({"pool": [{"name": "p", "repeat": "edu"}]}, ["whole number"]),
        ({"pool": [{"name": "p", "top": 0.5}]}, ["top and order_by"]),
        (
            {"pool": [{"name": "p", "by": "row"}], "sources": {"web": {"rows": documents(1200, words=(5, 9))}}},
            ["at most 1,000"],
        ),
        (
            {"pool": [{"name": "p"}], "sources": {"web": {"rows": documents(5), "weight": 1}}},
            ["weigh the pools instead"],
        ),
    ],
)
@pytest.mark.slow
def test_a_mistake_names_its_cause_and_the_way_out(made, tables, words):
    with pytest.raises(UsageError) as error:
        made(**tables)
    assert [each for each in words if each not in str(error.value)] == []


def test_the_size_that_an_impossible_phase_names_fits(made):
    def phases(tokens):
        return [{"name": "a", "tokens": 9000}, {"name": "b", "tokens": tokens, "weights": {"best": 1}}]

    with pytest.raises(UsageError) as error:
        made(pool=BEST_AND_REST, phase=phases(50_000))
    fits = int(str(error.value).partition("lower its tokens to ")[2].split()[0])
    lake = made(pool=BEST_AND_REST, phase=phases(fits))
    assert rows(lake, "SELECT sum(epochs) FROM pools WHERE pool = 'best'")[0][0] == pytest.approx(2, abs=0.02)
    with pytest.raises(UsageError):
        made(pool=BEST_AND_REST, phase=phases(fits + 1))


def test_a_pool_without_a_weight_that_takes_nothing_is_a_warning(made):
    lake = made(pool=[{"name": "all"}, {"name": "late", "by": "source"}])
    assert any('pool "late" takes nothing' in warning for warning in lake.warnings)
    with pytest.raises(EmptyMixError, match="as often as allowed"):
        made(name="next", mix=SMALL | {"after": "default"})


def test_a_piece_that_trains_is_not_in_validation(made, tmp_path):
    ending = "\n\n" + "river stone " * 14
    books = [{"text": row["text"] + ending} for row in documents(40, words=(25, 29))]
    clean = {"min_chars": 1, "min_tokens": 1, "long": "split", "max_tokens": 30}
    lake = made(
        {"books": {"rows": books}, "web": {"rows": documents(60, 1, (20, 80))}}, clean=clean, mix={"val_stride": 4}
    )
    assert rows(lake, "SELECT DISTINCT source FROM plan WHERE split = 'val'") == [("web",)]
    assert rows(lake, "SELECT max(n) FROM (SELECT count(DISTINCT split) AS n FROM plan GROUP BY source, ordinal)") == [
        (1,)
    ]
    assert any('it has no document of "books"' in warning for warning in lake.warnings)
    assert package.verify(tmp_path / "out", lake=lake.path).ok
    [(shard, offset, ordinal)] = rows(
        lake, "SELECT shard, token_offset, ordinal FROM plan WHERE source = 'books' AND piece = 1 LIMIT 1"
    )
    answer = lake.snapshot().why(at=f"{shard}:{offset + 1}")
    excerpt = answer["at"]["excerpt"]
    assert (answer["documents"][0]["ordinal"], answer["at"]["piece"]) == (ordinal, 1)
    assert excerpt["text"][slice(*excerpt["marks"][0])].strip() == "stone"


def test_top_never_takes_a_document_whose_score_is_not_a_number(made):
    best = {"name": "best", "top": 0.2, "order_by": "(row % 2) / (row % 2) * edu"}
    assert {row % 2 for (row,) in trained(made(pool=[best]), columns="row")} == {1}


def test_a_weighted_source_that_the_earlier_run_used_up_is_refused(made):
    old, new = {"rows": documents(100), "weight": 1}, {"rows": documents(100, seed=1), "weight": 1}
    made({"old": old}, name="first")
    with pytest.raises(UsageError, match=r'source "old" has a weight, but mix.after \(first\) has used all'):
        made({"old": old, "new": new}, mix=SMALL | {"after": "first"})


def test_copies_share_the_uses_that_an_earlier_run_made_of_their_text(made):
    web, tables = {"rows": documents(20) * 3, "weight": 1}, {"dedup": {"exact": False}}
    first = trained(made({"web": web}, name="first", **tables))
    lake = made({"web": web | {"max_epochs": 2}}, mix=SMALL | {"after": "first"}, **tables)
    assert sorted(trained(lake)) == sorted(first)


def test_merge_budget_tokens_scales_the_phases(made):
    lake = made(phase=[{"name": "stable", "tokens": 9000}, {"name": "anneal", "tokens": 3000}])
    lake.plan(merge_budget_tokens=4000)
    stable, anneal = (tokens for (tokens,) in rows(lake, "SELECT train_tokens FROM pools"))
    assert 3000 <= stable < 3125 and 1000 <= anneal < 1125
    with pytest.raises(UsageError, match="scales all phases to fit") as error:
        lake.plan(merge_budget_tokens="1M")
    fits = int(str(error.value).partition("--merge-budget-tokens ")[2].split()[0])
    assert sum(row["unused_tokens"] for row in lake.plan(merge_budget_tokens=fits)["mix"]) < 250
