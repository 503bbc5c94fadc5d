"""`why --original` reads a row again from its input file."""

import chatting
import pytest
from crawls import write_crawl
from making import documents, open_lake, rows, write_jsonl, write_recipe

from mixlake import SourceError, UsageError
from mixlake.cli.main import main
from mixlake.inspect.gate_rules import broken_rule
from mixlake.inspect.original import changes_between
from mixlake.recipe.model import Recipe
from mixlake.recipe.quality_rules import RULE_SETS

PROSE = "The river runs by the garden and we walk there with all of our friends. " * 8
TAGS = PROSE + "#tag " * 30 + "and that is the end."
EDIT = """
from pathlib import Path

def shout(texts):
    Path(__file__).with_name("ran").touch()
    return [text.replace("quiet", "LOUD") for text in texts]
"""


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    texts = [f"Menu\n{PROSE}\nWrite to ann@example.net for more.", TAGS, f"{PROSE}It is quiet here.", "Erase me now."]
    write_jsonl(folder / "web/a.jsonl", [{"text": text, "url": f"https://a.org/{at}"} for at, text in enumerate(texts)])
    write_jsonl(folder / "web/b.jsonl", documents(2))
    write_jsonl(folder / "list.jsonl", [{"key": "https://a.org/3"}])
    (folder / "edits.py").write_text(EDIT)
    clean = {"edit": ["c4_lines", "emails", "edits.py:shout"], "quality": ["gopher"]}
    exclude = [{"name": "takedown", "path": "list.jsonl", "erase": True}]
    (lake := open_lake(folder)).stage(write_recipe(folder, {"web": {"path": "web"}}, clean=clean, exclude=exclude))
    (folder / "ran").unlink()
    return lake


def original(lake, identity):
    return lake.snapshot().why(identity, original=True)["documents"][0]["original"]


def changes(found):
    return [
        (made["edit"], each["removed"].strip(), each["added"].strip())
        for made in found["edits"]
        for each in made["changes"]
    ]


def test_each_edit_shows_what_it_took_out_and_no_function_runs(lake):
    assert changes(original(lake, "web:1")) == [
        ("c4_lines", "Menu", ""),
        ("emails", "ann@example.net", "person196@example.com"),
    ]
    assert changes(original(lake, "web:3")) == [("edits.py:shout", "quiet", "LOUD")]
    assert not (lake.path.parent / "ran").exists()


def test_a_page_of_a_crawl_is_extracted_again(tmp_path):
    (lake := open_lake(tmp_path)).stage(write_crawl(tmp_path))
    [(ordinal,)] = rows(lake, "SELECT ordinal FROM kept WHERE url = 'http://site.example/1/7'")
    found = original(lake, f"crawl:{ordinal}")
    assert found["text"].startswith(documents(60, 1, words=(40, 80))[7]["text"])
    assert [change[:2] for change in changes(found)] == [
        ("c4_lines", "Read our cookie policy here."),
        ("emails", "reader7@mail.test"),
    ]


def test_a_gated_row_has_its_whole_text_and_its_rule(lake, capsys):
    found = original(lake, "web:2")
    assert found["text"] == TAGS
    assert (found["rule"]["value"], found["rule"]["threshold"]) == (30 / len(TAGS.split()), 0.1)
    assert main(["why", "web:2", "--original", "--lake", str(lake.path)]) == 0
    said = capsys.readouterr().out
    assert "# signs for each word. Here it is 0.1935. It must be at most 0.1." in said and "that is the end." in said


def test_an_erased_row_and_a_changed_file_are_refused_and_a_renamed_file_is_found(lake):
    with pytest.raises(UsageError, match="is erased"):
        original(lake, "web:4")
    renamed = (lake.path.parent / "web/b.jsonl").rename(lake.path.parent / "web/c.jsonl")
    assert original(lake, "web:10000000002")["text"] == documents(2)[1]["text"]
    renamed.unlink()
    with pytest.raises(SourceError, match="is not at hand"):
        original(lake, "web:10000000002")
    write_jsonl(lake.path.parent / "web/b.jsonl", documents(2, seed=9))
    with pytest.raises(SourceError, match="has changed since"):
        original(lake, "web:10000000002")


def test_a_chat_whose_spacing_was_collapsed_is_shown_as_its_file_has_it(tmp_path):
    said = [f"{PROSE}\n", f"{PROSE}Write to ann@example.net "]
    chats = [{"messages": [chatting.turn("user", "Where?"), chatting.turn("assistant", each)]} for each in said]
    sources = {"chat": chatting.source(tmp_path, chats, whitespace="collapse", edit=["emails"])}
    (lake := open_lake(tmp_path)).stage(write_recipe(tmp_path, sources))
    for number, content in enumerate(said, 1):
        assert content + chatting.END in original(lake, f"chat:{number}")["text"]


def test_every_quality_rule_has_a_meaning_and_a_value(tmp_path):
    [source] = Recipe.load(write_recipe(tmp_path, {"web": {"path": "x"}}, clean={"quality": list(RULE_SETS)})).sources
    for name, limit in source.clean.rules.items():
        rule = broken_rule(source, {"gate": "low_quality", "gate_detail": name}, PROSE)
        assert rule["measures"] and rule["value"] >= 0 and rule["threshold"] == limit


def test_a_change_of_spacing_alone_is_no_change():
    [change] = changes_between("  one two\nthree[1] four\n", "one  two\nthree four")
    assert (change["removed"], change["added"], change["after"]) == ("three[1] ", "three ", "four\n")
