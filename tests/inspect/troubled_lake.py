"""A small lake with known faults, shared by the tests of `sql`, `why` and `report`."""

import contextlib
import io
import json
import random

from making import build, documents, prose, write_jsonl

from mixlake.cli.main import main

HOSTILE = (
    "<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\"></blockquote>"
    " \x1b[2J\x1b]0;title\x07 \x9b31m \u202e [bold red]loud[/bold red] [/unopened] :smile: &amp;"
)
SPELT_OUT = HOSTILE.encode("unicode_escape").decode()
CONTROLS = "\x1b\x07\x9b\u202e"
QUESTION = "Natalia sold clips to 48 of her friends in April, and then she sold half as many clips in May."
PLANTED = "NATALIA sold clips\nto 48 of her friends -- in April; and then she sold half as many clips in May!"
CHINESE = "小明有五个苹果，他给了小红两个，请问他还剩下几个苹果？"
HOSTILE_ITEM = f"{HOSTILE} what does this page do"
ORIGINAL = prose(random.Random(1), 200)
_rng = random.Random(2)


def changed(text, *places):
    return " ".join(f"ALTERED{at}" if at in places else word for at, word in enumerate(text.split()))


# The ordinal of each is its place here, from 1.
WEB = [
    {"text": ORIGINAL, "url": "https://www.example.org/1"},
    {"text": ORIGINAL.replace(" ", "\n", 3), "url": "https://example.org/2"},  # 2 exact_dup
    {"text": prose(_rng), "url": "https://www.example.org/1"},  # 3 key_dup
    {"text": changed(ORIGINAL, 120), "url": "https://example.org/4"},  # 4 near_dup
    {"text": f"{prose(_rng, 150)} {PLANTED} {prose(_rng, 150)}"},  # 5 contaminated
    {"text": "Too short."},  # 6
    {"text": None},  # 7
    {"text": prose(_rng), "url": "https://example.org/taken-down"},  # 8 excluded
    {"text": prose(_rng, 900), "url": "http://Example.net:8080/long"},  # 9 cut
    {"text": "今天天气很好我们去公园散步。" * 3 + CHINESE + "然后回家吃饭。"},  # 10 contaminated
    {"text": "9f8e7d6c5b4a3 0a1b2c3d4e5f6 7a8b9c0d1e2f3", "url": "https://example.org/11"},  # 11 odd
    {"text": f"{prose(_rng, 5)} {QUESTION}"},  # 12 contaminated
    *documents(40, seed=3),
]
BOOKS = [{"text": ORIGINAL}, {"text": changed(ORIGINAL, 50, 150)}, *documents(30, seed=4)]


def build_troubled(folder):
    items = [{"question": "Too brief."}, {"question": QUESTION}, {"question": CHINESE}]
    write_jsonl(folder / "quiz.jsonl", [item | {"answer": prose(random.Random(5), 3)} for item in items])
    return build(
        folder,
        {"web": {"rows": WEB, "key": "url"}, "books": {"rows": BOOKS}},
        clean={"min_chars": 20, "min_tokens": 1, "max_tokens": 500, "long": "cut"},
        dedup={"near": 0.8},
        mix={"shard_tokens": 1500, "val_stride": 7, "val_shard_tokens": 400},
        benchmark=[{"name": "quiz", "path": "quiz.jsonl", "columns": ["answer", "question"]}],
        exclude=[{"name": "takedowns", "where": "key LIKE '%taken-down'"}],
    )


def build_hostile(folder):
    """Markup in the text, key and file name of a kept row, of a row for each kind of evidence, and in an item."""
    tail = prose(random.Random(6), 100)
    rows = [
        {"text": f"{HOSTILE} {tail}", "id": HOSTILE},
        {"text": f"{HOSTILE}  {tail}"},
        {"text": f"More: {HOSTILE}", "id": HOSTILE},
        {"text": f"<b>x</b> {HOSTILE} {tail}"},
        {"text": f"Here is an item that opens otherwise: {HOSTILE_ITEM}"},
        {"text": HOSTILE, "score": 0},
    ]
    write_jsonl(folder / "pages" / "<img src=x>\x1b[31m[red].jsonl", [{"score": 1} | row for row in rows])
    write_jsonl(folder / "quiz.jsonl", [{"question": HOSTILE_ITEM}])
    return build(
        folder,
        {"pages": {"path": "pages", "min_score": 1, "key": "id"}},
        dedup={"near": 0.8},
        mix={"val_stride": 0},
        contamination={"ngram": 50, "overlap": 1},
        benchmark=[{"name": "quiz", "path": "quiz.jsonl", "columns": ["question"]}],
    )


class Screen(io.TextIOWrapper):
    def __init__(self, terminal):
        super().__init__(io.BytesIO(), encoding="utf-8", newline="", write_through=True)
        self.terminal = terminal

    def isatty(self):
        return self.terminal


def run(lake, *arguments, code=0, terminal=False):
    """Run a command on `lake` in this process. Gives its standard output, or its errors if it is to fail."""
    out, errors = Screen(terminal), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        assert main([*map(str, arguments), "--lake", str(lake.path)]) == code, errors.getvalue()
    return errors.getvalue() if code else out.buffer.getvalue().decode()


def run_json(lake, *arguments):
    return json.loads(run(lake, *arguments, "--json"))


_built = {}


def shared(tmp_path_factory, make):
    """The lake that `make` builds, once in each process. Tests must not change it."""
    if make not in _built:
        _built[make] = make(tmp_path_factory.mktemp(make.__name__))
    return _built[make]
