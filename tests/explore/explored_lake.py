"""A lake with something for each of the explorer's pages, and a way to read those pages without a browser."""

import html
import random
import re
from contextlib import contextmanager
from itertools import zip_longest

from making import documents, open_lake, prose, write_jsonl, write_recipe, write_tokenizer

from mixlake import Lake
from mixlake.explore.access import Access
from mixlake.explore.app import explorer
from mixlake.workers.resources import Resources

MARKUP = "<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">'\"</textarea>"
ARABIC = "اللغة العربية هي أكثر اللغات السامية تحدثًا، وإحدى أكثر اللغات انتشارًا في العالم."
CHINESE = "今天天气很好，我们去公园散步，然后回家吃饭。小明有五个苹果。"
QUESTION = "Natalia sold clips to 48 of her friends in April, and then she sold half as many clips in May."
_rng = random.Random(1)
ORIGINAL = prose(_rng, 200)

# The ordinal of each is its place here, from 1.
WEB = [
    {"text": ORIGINAL},
    {"text": ORIGINAL.replace(" ", "\n", 3)},  # 2 exact_dup
    {"text": ORIGINAL.replace(" river ", " ALTERED ", 1)},  # 3 near_dup
    {"text": f"{prose(_rng)} {QUESTION} {prose(_rng)}"},  # 4 contaminated
    {"text": "Too short."},
    {"text": None},
    {"text": f"{MARKUP} \x1b[2J {prose(_rng)}", "url": MARKUP, "note": MARKUP},  # 7
    {"text": f"{ARABIC}\n{ARABIC}"},
    {"text": CHINESE},
    {"text": f"Write to ann@example.net. {prose(_rng, 400)}"},  # 10 edited and cut
    {"text": f"=SUM(A1) {prose(_rng)}"},
    *documents(50, seed=3),
]
SOURCES = {
    "web": {
        "rows": [{"url": f"https://site{at % 3}.org/{at}", "note": "a"} | row for at, row in enumerate(WEB)],
        "keep_columns": ["note"],
    },
    "books": {"rows": [{"text": ORIGINAL}, *documents(15, seed=4)]},
}


def build_mix(folder, keep="edu >= 1.5", sources=SOURCES, **tables):
    write_jsonl(folder / "quiz.jsonl", [{"question": QUESTION}])
    recipe = {
        "tokenizer": str(write_tokenizer(folder)),
        "clean": {"min_chars": 20, "min_tokens": 1, "max_tokens": 300, "long": "cut", "edit": ["emails"]},
        "dedup": {"near": 0.8},
        "mix": {"shard_tokens": 1500, "val_stride": 9},
        "benchmark": [{"name": "quiz", "path": "quiz.jsonl", "columns": ["question"]}],
        "attribute": [
            {"name": "edu", "sql": "CASE WHEN row <> 11 THEN 1 + row * 8 % 30 / 7 END"},
            {"name": "shape", "sql": "{'start': text[:8], 'order': n_chars % 2 = 0}", "sources": ["web"]},
        ],
        "filter": [{"name": "educational", "keep": keep}],
        "pool": [
            {"name": "best", "where": "edu > 3", "weight": 1, "max_epochs": 4},
            {"name": "rest", "weight": 1, "max_epochs": 4},
        ],
        "phase": [{"name": "stable", "tokens": 2000}, {"name": "anneal", "tokens": 600, "weights": {"best": 1}}],
    }
    lake = open_lake(folder)
    path = write_recipe(folder, sources, **recipe | tables)
    if not lake.path.exists():
        lake.stage(path)
    lake.plan(path)
    return lake


CODES = ["de", "fr", "es", *(f"x{n}" for n in range(47))]
FOUND = [
    {"url": "https://www.nytimes.com/caf%C3%A9/", "id": "doc  one"},
    {"url": "http://blog.nytimes.com/a"},
    {"url": "https://notnytimes.com/a"},
    {"url": "https://xn--bcher-kva.example/a"},
    {"text": "He read it on nytimes.com, and it\u2019s true. 今天天气\n很好"},
]


def build_filtered(folder):
    web = [row | own for row, own in zip_longest(documents(100), FOUND, fillvalue={})]
    write_jsonl(folder / "quiz.jsonl", [{"question": QUESTION, "answer": "72"}, {"question": "Why?", "answer": "So."}])
    keeps = {
        "languages": "lang.code IN ('de', 'fr') AND lang.score > 0.2",
        "long_enough": "n_tokens >= 4",
        "short_enough": "n_tokens <= 1000",
        "dense": "n_chars / n_tokens >= 0.5",
        "fluent": "NOT (ppl > 5000)",
    }
    recipe = write_recipe(
        folder,
        {"web": {"rows": web}},
        benchmark=[{"name": "quiz", "path": "quiz.jsonl", "columns": ["question", "answer"]}],
        attribute=[
            {"name": "lang", "sql": f"{{'code': {CODES}[1 + row % 50], 'score': row / 100}}"},
            {"name": "ppl", "sql": "row * 10"},
            {"name": "seen", "sql": "1700000000 + row * 1000"},
        ],
        filter=[{"name": name, "keep": keep} for name, keep in keeps.items()],
    )
    (lake := open_lake(folder)).stage(recipe)
    return lake


class Reader:
    """Asks the application for pages, with the token's cookie."""

    def __init__(self, app, token):
        self.app, self.token, self.client = app, token, app.test_client()
        self.base = self.client.get(self.client.get(f"/?token={token}").location).location

    def get(self, address="", status=200, **arguments):
        address = address if address.startswith("/") else self.base + address
        response = self.client.get(address, query_string=arguments or None, follow_redirects=True)
        assert response.status_code == status, words(response.text)
        return response.text


@contextmanager
def reading(lake, mix=None, host="127.0.0.1"):
    access = Access(host, host)
    with explorer(Lake(lake.path, workers=1, progress=lambda _: None), mix, Resources.resolve(1, "1GB"), access) as app:
        app.testing = True
        yield Reader(app, access.token)


def words(page):
    """What a page says."""
    return " ".join(html.unescape(re.sub("<[^>]*>", "", page)).split())


def element(page, id, tag):
    """The markup inside an element that holds no other of its kind."""
    return re.search(f'<{tag} id="{id}"[^>]*>(.*?)</{tag}>', page, re.DOTALL)[1]


def links(page):
    """Each link's address and words."""
    found = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', page, re.DOTALL)
    return [(html.unescape(address), words(label)) for address, label in found]


def listed(page):
    return re.findall(r'class="identity"[^>]*>([^<]*)<', page)


def count_of(page):
    return int(re.search(r"<h1>([\d,]+) document", page)[1].replace(",", ""))
