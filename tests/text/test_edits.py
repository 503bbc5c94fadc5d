"""The edits agree with their plain twins, alone and in a stage, and leave alone what only looks like an address."""

import ipaddress
import json
import random

import plain
import plain_gates
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import LENIENT, WORDS, build, prose

from mixlake.recipe.clean import EDITS
from mixlake.recipe.quality_rules import RULE_SETS
from mixlake.text.addresses import emails, ips
from mixlake.text.language import identify

ODD_WORDS = [
    *["[1]", "[]", "[edit]", "[citation needed]", "[٣]", "[x]", "JavaScript", "Terms of Use", "use cookies"],
    *["x" * 1001, "é" * 1000, "...", '"so"', "中文。", "@decorator", "10.0.0.1", "192.168.1.20", "::1", "fe80::1"],
]
GERMAN = "Der alte Lehrer öffnete das Fenster und schaute lange auf den stillen Hafen hinunter."


def address(rng):
    return rng.choice(
        [
            f"{rng.choice(WORDS)}{rng.choice(['', '.x', '+tag', '_9'])}@{rng.choice(['a.org', 'b-c.co.uk'])}",
            str(ipaddress.IPv4Address(rng.getrandbits(32))),
            str(ipaddress.IPv6Address(0x2A00 << 112 | rng.getrandbits(112) & rng.choice([-1, 0xFFFF << 96 | 0xFFFF]))),
        ]
    )


def page(rng):
    def line():
        words = prose(rng, rng.choice([1, 2, 3, 12, 30])).split()
        for _ in range(rng.choice([0, 0, 1, 2])):
            words.insert(rng.randint(0, len(words)), rng.choice([address(rng), rng.choice(ODD_WORDS)]))
        return rng.choice(["", "", " ", "\u3000"]) + rng.choice([" ", " ", "\xa0"]).join(words)

    lines = [line() for _ in range(rng.choice([0, 1, 4, 12]))]
    lines += rng.choice([[], [], [], [], lines[:1], ["Lorem ipsum dolor sit."], ["if so { then }"], [GERMAN] * 60])
    return "".join(each + rng.choice(["\n", "\n", "\n\n", " \r\n"]) for each in lines)[: rng.choice([None, -1])]


def applied(edit, text):
    return edit(pa.array([text])).texts.get(0, text)


def identify_one(text):
    [code], [score] = identify([text], None)
    return code, score


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_the_stage_agrees_with_the_plain_loop(tmp_path, tokenizer_path, seed):
    rng, encode = random.Random(seed), plain.encoder(tokenizer_path)
    chosen = [[name] for name in EDITS] + [rng.sample(EDITS, 4), rng.sample(EDITS, 2)]
    gates = [{"quality": ["c4", "fineweb"]}, {"language": ["en"], "quality": ["fineweb"], "whitespace": "collapse"}, {}]
    sources = {
        f"s{at}": {"rows": [{"text": page(rng)} for _ in range(40)] + [{}], "edit": edits, **gates[(at + seed) % 3]}
        for at, edits in enumerate(chosen)
    }
    lake, seen = build(tmp_path, sources), set()
    for name, source in sources.items():
        rules = {rule: limit for each in source.get("quality", ()) for rule, limit in RULE_SETS[each].items()}
        settings = plain_gates.CLEAN | LENIENT | source | {"rules": rules, "identify": identify_one}
        for row, staged in zip(source["rows"], pq.read_table(lake.path / "stage" / name).to_pylist(), strict=True):
            reason, body, tokens = plain_gates.gate(row, settings, encode)
            assert (staged["gate"], staged["tokens"]) == (reason, tokens)
            assert staged["text"] == (body and body[:200] if reason else body)
            text, changes, chars = plain_gates.edited(row.get("text", ""), source["edit"])
            assert [json.loads(staged[column] or "{}") for column in ("edits", "edited_chars")] == [changes, chars]
            if row:
                before, after = plain_gates.hash_of(row["text"]), plain_gates.hash_of(text)
                assert (staged["hash"], staged["unedited_hash"]) == (after, None if before == after else before)
            seen |= {reason, *changes}
    assert seen >= {None, "no_text", "too_short", "wrong_language", "low_quality", *EDITS}


def test_addresses_go_from_any_surroundings_and_nothing_else_changes():
    rng = random.Random(0)
    frames = [
        "{}",
        "<{}>",
        "({}).",
        "at {}.",
        "'{}',",
        "请联系{}获取",
        "[{}]:80",
        "x={}&y",
        "to:{}\n",
        "//{}/a",
        "{}...so",
    ]
    for _ in range(1500):
        found, frame = address(rng), rng.choice(frames)
        stand_in = plain_gates.email_stand_in(found) or plain_gates.ip_stand_in(found) or found
        once = applied(ips, applied(emails, frame.format(found)))
        assert once == frame.format(stand_in)
        assert applied(ips, applied(emails, once)) == once


@pytest.mark.parametrize("before", ["\n", "\t", "\r", "\x1b"])
def test_an_escape_before_an_address_stays_whole(before):
    text = json.dumps(f"to{before}ann@mail.org{before}@click.group")
    assert json.loads(once := applied(emails, text)) == applied(emails, json.loads(text)) != json.loads(text)
    assert applied(emails, once) == once
    text = json.dumps(f"from{before}8.8.4.4")
    assert json.loads(applied(ips, text)) == f"from{before}{plain_gates.ip_stand_in('8.8.4.4')}"


def test_versions_and_private_addresses_stay():
    rng = random.Random(0)
    versions = ["v{}", "version {}", "Version: {}", "numpy=={}", "lib-{}.tar.gz", "Chrome/{}", "{}.5", "1.{}", "{}-rc1"]
    versions += ["kernel {}", "__version__ = '{}'", "see Section {}", "text\n{}. A Heading"]
    for _ in range(300):
        numbers = [rng.randrange(1, 10) for _ in range(4)]
        private = rng.choice(["10.{}.{}.{}", "192.168.{}.{}", "172.20.{}.{}", "127.0.0.{}", "fd00::{}", "fe80::{}"])
        for text in (rng.choice(versions).format(".".join(map(str, numbers))), private.format(*numbers)):
            assert applied(ips, text) == text


@pytest.mark.parametrize(
    "text",
    [
        *["@decorator\ndef f(): ...", "    @app.route('/')", "+@pytest.mark.slow", "follow @some.one", "react@18.2.0"],
        *["icon@2x.png", "x@W.T", "user@localhost", "@" * 5000, "a." * 5000 + "@", "a@" + "b." * 5000],
        *["git@forge.org:ann/mill.git", "git@forge.org:mill", "ssh://git@forge.org/ann", "ssh -T git@forge.org"],
        *["scp a root@host.net:/srv", "q@k.transpose(0, 1)", "x@self.bias", "x@w.to(gpu)", "x@self.in_proj"],
        *["x[2000::2]", "std::vector", "12:30:45", "2019:10:11", "00:1a:2b:3c:4d:5e", "fe80::2a00:1450:1:2"],
        *["255.255.255.0", "0.0.0.0", "300.1.2.3", "1.3.6.1.4.1", "2001:db8::1"],
    ],
    ids=lambda text: text[:20],
)
def test_what_only_looks_like_an_address(text):
    assert applied(ips, applied(emails, text)) == text


@pytest.mark.parametrize(
    ("found", "after"),
    [
        *[
            ("git@mail.org", " wrote"),
            ("ann@mail.org", ".Then"),
            ("ann@mail.org", ":secret"),
            ("ann@MAIL.ORG", "(Ann)"),
        ],
        *[("2a00:1450::9f", ":51234"), ("2a00:1:2:3:4:5:6:7", ":80: refused"), ("2a00:1::3:4:5:6:7", ":443")],
    ],
)
def test_an_address_goes_and_what_follows_it_stays(found, after):
    stand_in = plain_gates.email_stand_in(found) or plain_gates.ip_stand_in(found)
    assert applied(ips, applied(emails, found + after)) == stand_in + after


def test_addresses_also_go_from_meta_and_previews_but_not_from_keys(tmp_path):
    good = {"text": "Ask 8.8.8.8:53 or josé@españa.es", "id": "ann@mail.org", "m": {"to": ["cc\nbob@mail.org"], "n": 1}}
    cut = '{"text": "bob@mail.org ' + "x " * 84 + "carol@mail.org and on"
    (tmp_path / "s.jsonl").write_text(f"{json.dumps(good)}\n{cut}\n")
    source = {"path": "s.jsonl", "edit": ["emails", "ips"], "keep_columns": ["m"]}
    first, second = build(tmp_path, {"s": source}, mix={"val_stride": 0}).sql("FROM documents ORDER BY row").to_pylist()
    bob, jose = map(plain_gates.email_stand_in, ("bob@mail.org", "josé@españa.es"))
    assert (first["text"], first["key"]) == (f"Ask {plain_gates.ip_stand_in('8.8.8.8')}:53 or {jose}", "ann@mail.org")
    assert json.loads(first["meta"]) == {"m": {"to": [f"cc\n{bob}"], "n": 1}}
    assert second["reason"] == "unreadable" and bob in second["text"] and "carol" not in second["text"]
