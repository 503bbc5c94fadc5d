"""What `init` drafts for the folders that people really have."""

import gzip
import json
import tomllib
from pathlib import Path

import pytest
from input_files import parquet, response, tarred, write
from making import documents, rows

from mixlake import Lake, Recipe
from mixlake.errors import SourceError, UsageError

PROSE = [each["text"] for each in documents(6, 0, (80, 120))]
QUESTIONS = [f"If a cart holds {count} sacks and two fall off, how many reach the mill?" for count in range(5)]
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\r"


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


WEB = jsonl({"text": text} for text in PROSE)
EXAM = jsonl({"question": question, "answer": "Count the sacks and take two away."} for question in QUESTIONS)


@pytest.fixture
def draft(tmp_path, monkeypatch):
    """Writes the files below `d`, and gives the drafted recipe and all that `init` said."""
    monkeypatch.chdir(tmp_path)

    def run(files, *inputs):
        write(tmp_path / "d", files)
        said = []
        path = Lake("lake", progress=said.append).init(inputs or ["d"], overwrite=True)
        return tomllib.loads(path.read_text()), "\n".join(event.text for event in said)

    return run


@pytest.fixture
def kept(tokenizer_path):
    """The texts that a drafted recipe trains on."""

    def run(recipe):
        lake = Lake("lake")
        lake.build(Recipe.from_dict(recipe | {"tokenizer": str(tokenizer_path)}, "lake"))
        return [text for (text,) in rows(lake, "SELECT text FROM kept ORDER BY source, ordinal")]

    return run


def paths(recipe, table="source"):
    return [entry["path"] for entry in recipe.get(table, [])]


def test_a_source_tree(draft, kept):
    code = {"main.py": "print('hello, world')\n", "lib/license.py": "TERMS = 'none'\n", "lib/x.c": "int x = 1;\n"}
    others = {
        "img/a.png": PNG,
        "lib/b.gif": b"GIF89a\1\0\1\0\x80",
        "clip.ts": b"G@\0\0\0\xff\xfe.",
        "README.md": PROSE[0],
    }
    recipe, said = draft(code | others | {"package.json": '{"description": "a small tool for mills"}'})
    assert sorted(kept(recipe)) == sorted(code.values())
    assert "left out 3 binary files" in said and "package.json" in said


def test_a_file_in_another_encoding_is_named_and_never_salvaged(draft):
    recipe, said = draft({"a.txt": PROSE[0], "old.txt": b"caf\xe9 " + PROSE[1].encode()})
    assert "old.txt" in said and "damaged_files" not in recipe["source"][0]


def test_whole_books_are_kept_whole(draft, kept):
    books = [each["text"] for each in documents(2, 3, (25_000, 25_000))]
    files = {"The Acid Test.txt": books[0], "more/Dev.txt": books[1], "README.txt": "Books", "cover.png": PNG}
    recipe, _ = draft(files | {"catalog.csv": "id,title,author\n1,The Acid Test of It,Ann Lee Smith\n"})
    assert (recipe["clean"], recipe["dedup"]) == ({}, {"near": 0.8})
    assert sorted(kept(recipe)) == sorted(books)


def test_documents_beside_their_attributes(draft, kept):
    pages = [{"id": f"http://a.example/{n}", "added": "Mon, 3 Jun 2024 10:00:00 GMT"} for n in range(6)]
    scores = jsonl(page | {"source": "the common crawl dump", "attributes": {"en": [[0, 9, 0.9]]}} for page in pages)
    texts = jsonl(page | {"text": text} for page, text in zip(pages, PROSE, strict=True))
    files = {"attributes/lang/0.json.gz": scores, "documents/0.json.gz": texts}
    recipe, said = draft({name: gzip.compress(data.encode()) for name, data in files.items()})
    assert kept(recipe) == PROSE
    assert "left d/attributes out: none of its columns holds prose or code" in said
    assert any(f"“{' '.join(text.split())[:100]}…”" in said for text in PROSE)


def test_chats(draft, kept):
    def turns(speaker, message, text, other="bot"):
        return [{speaker: "user", message: text}, {speaker: other, message: "Yes."}]

    files = {
        "a.jsonl": jsonl([{"id": "x", "messages": turns("role", "content", PROSE[0])}]),
        "b.parquet": parquet({"prompt": [PROSE[1]], "conversations": [turns("from", "value", PROSE[1])]}),
        "c.json": json.dumps([{"instruction": PROSE[2], "input": "", "output": "Yes."}]),
        "e.jsonl": jsonl([{"messages": turns("role", "content", [{"type": "text", "text": PROSE[3]}])}]),
        "f.jsonl": jsonl([{"conversation": turns("speaker", "value", PROSE[4], "Ann")}]),
    }
    recipe, said = draft(files)
    assert said.count('chats in "messages"') == 2 and 'chats in "conversations"' in said
    prompt = "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
    chat = prompt + "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\nYes.<|im_end|>\n"
    chats = (chat.format(PROSE[at]) for at in (0, 1, 3))
    assert set(kept(recipe)) == {*chats, f"{PROSE[2]}\n\nYes.", f"user: {PROSE[4]}\n\nAnn: Yes."}


def test_benchmarks_are_protected_and_test_splits_left_out(draft, kept):
    answers = "".join(f'"{question}",No,{"Far too many to count. " * 9}\n' for question in QUESTIONS)
    squad = {
        "version": "1.1",
        "data": [
            {"paragraphs": [{"context": PROSE[5], "qas": [{"question": QUESTIONS[0], "answers": [{"text": "3"}]}]}]}
        ],
    }
    files = {
        "web/train-0.jsonl": WEB + jsonl([{"text": f"{PROSE[0][:300]} {QUESTIONS[1]}"}]),
        "web/test-0.jsonl": jsonl([{"text": PROSE[0][::-1]}]),
        "sums.jsonl": EXAM,
        "myths.csv": "Question,Best Answer,Incorrect Answers\n" + answers,
        "quiz.csv": "".join(f'"{question}",1,2,3,4,B\n' for question in QUESTIONS),
        "reading.json": json.dumps(squad),
    }
    recipe, said = draft(files)
    assert [(each["columns"], each.get("header")) for each in recipe["benchmark"]] == [
        (["Question", "Best Answer"], None),
        (["0"], False),
        (["paragraphs.qas.question"], None),
        (["question", "answer"], None),
    ]
    assert kept(recipe) == PROSE
    assert "left d/web/test-0.jsonl out" in said
    assert paths(draft({}, "d/web/train-0.jsonl", "d/web/test-0.jsonl")[0]) == ["../d/web/train-0.jsonl"]
    assert paths(draft({}, "d/web/test-0.jsonl")[0]) == ["../d/web/test-0.jsonl"]
    assert "test-0.jsonl, which seem to be held out" in draft({}, "d/web/*.jsonl")[1]


SHAPES = {
    "nested": ("a.jsonl", jsonl({"id": f"n-{len(t)}", "doc": {"body": t}} for t in PROSE), {"text": "doc.body"}),
    "an unusual name": (
        "a.parquet",
        parquet({"code": ["US"] * 6, "sha": ["ab1" * 400] * 6, "tale": PROSE}),
        {"text": "tale"},
    ),
    "no spaces": ("a.jsonl", jsonl({"k": f"k{n}", "v": "朝早く川のそばへ行くと霧" * n} for n in (1, 2)), {"text": "v"}),
    "wrapped": ("a.json", json.dumps({"version": "1.1", "data": [{"tale": t} for t in PROSE]}), {"text": "tale"}),
    "strings": ("a.json", json.dumps(PROSE), {"text": "text"}),
    "no header": ("a.csv", "1,It rained all day.\n2,The sun came out.\n", {"header": False, "text": "1"}),
    "a question as a header": (
        "a.csv",
        "id,What did you make of the day?\n1,It was wet.\n2,It was dry.\n",
        {"header": None},
    ),
    "backslashes": ("a.csv", 'id,text\n1,"He said \\"go\\" and went."\n', {"escape": "\\"}),
    "many documents": ("a.txt", "\n<|endoftext|>\n".join(PROSE), {"separator": "\n<|endoftext|>\n"}),
    "an archive": ("a.tar", tarred({"1.json": "{}", "1.txt": PROSE[0]}), {"path": "../d", "text": None}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_keys_that_a_file_needs(draft, shape):
    name, data, keys = SHAPES[shape]
    [source] = draft({name: data})[0]["source"]
    assert {key: source.get(key) for key in keys} == keys


@pytest.mark.parametrize(
    "data",
    [
        jsonl({"id": f"doc {n}", "made": f"{n + 1} March 2024 at noon", "sum": f"{n:040x}"} for n in range(9)),
        jsonl({"en": text, "de": text[::-1]} for text in PROSE),
        EXAM,
    ],
    ids=["ids and dates", "two texts", "a benchmark"],
)
def test_no_source_is_drafted_on_a_guess(draft, data):
    with pytest.raises(SourceError, match="no training text"):
        draft({"a.jsonl": data})
    assert not Path("lake/recipe.toml").exists()


def test_a_crawl_gets_a_web_recipe(draft):
    page = "<html><body><article><p>The tide turned and the boats came home before dark.</p></article></body></html>"
    recipe, said = draft({"a.warc": response(page), "a.warc.wet": response(page), "b.warc": response(page)})
    [source] = Recipe.from_dict(recipe).sources
    assert (source.path, "fineweb" in source.clean.quality) == (("../d/*.warc",), True)
    assert "“The tide turned and the boats came home before dark.”" in said and "a.warc.wet" in said
    assert "chose the rules for English prose" in said


def test_a_crawl_of_manuals_keeps_its_code(draft, kept):
    code = "if (gate[0].open) {\n    flow += 1;\n}\n" * 12 + "close();"
    words = "The function opens the gate and lets the water through, and it returns when the lock is full."
    recipe, said = draft({"a.warc": response(f"<html><body><p>{words}</p><pre>{code}</pre></body></html>")})
    assert kept(recipe) == [f"{words}\n\n{code}"]
    assert "found code in 1 of 1 sampled page, so chose gentler rules" in said


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"source": [{"name": "s", "path": "p", "ngram": 8}]}, r"it belongs under \[contamination\]"),
        ({"mix": {"near": 0.8}}, r"it belongs under \[dedup\]$"),
        ({"clean": {"columns": ["q"]}}, r"\[\[benchmark\]\]"),
        ({"mix": {"tokenizer": "t"}}, "at the top of the file"),
        ({"dedup": {"fasttext": "m.bin"}}, r"\[\[attribute\]\]"),
        ({"mix": {"sead": 1}}, 'did you mean "seed"'),
    ],
)
def test_a_key_in_the_wrong_table_is_told_its_own(tables, words):
    with pytest.raises(UsageError, match=words):
        Recipe.from_dict({"source": [{"name": "s", "path": "p"}]} | tables)
