"""Imitations of the datasets that lake/recipes/english-1b.toml reads: their folders, their cards and their columns."""

from pathlib import Path

from remote_data import card, jsonl_gz, parquet

RECIPE = Path(__file__).parents[2] / "lake/recipes/english-1b.toml"
ORIGINAL = "This is the original page, which is not to be trained on."


def _page(text, n, site="example.org"):
    """The columns that the FineWeb family shares. A page has one URL and id in all of them."""
    return {
        "text": text,
        "id": f"<urn:uuid:{site}-{n}>",
        "dump": "CC-MAIN-2024-10",
        "url": f"https://{site}/{n}",
        "file_path": "s3://commoncrawl/crawl-data/one.warc.gz",
        "language": "en",
        "language_score": 0.9,
        "token_count": len(text) // 4,
    }


def _rewrite(text, n):
    rollout = {"finish_reason": "stop", "text": text, "usage": {"completion_tokens": 1, "prompt_tokens": 2}}
    scores = {"score": 3.0, "int_score": 3, "dataset": "HuggingFaceFW/fineweb-edu"}
    return _page(f"{ORIGINAL} {n} {text[::-1]}", n) | scores | {"rollout_results": [rollout]}


def _article(text, n, site):
    return {"id": str(n), "url": f"https://en.wikipedia.org/wiki/{site}{n}", "title": f"Article {n}", "text": text}


# For each dataset: a config's first file, and a row made of a text and its number.
_LAYOUTS = {
    "fineweb-edu": ("sample/10BT/000_00000.parquet", lambda text, n: _page(text, n) | {"score": 4.2, "int_score": 4}),
    "finepdfs-edu": (
        "data/{}/train/000_00000.parquet",
        lambda text, n: _page(text, n, "pdfs.example") | {"page_ends": [len(text)], "fw_edu_scores": [2.5]},
    ),
    "cosmopedia": (
        "data/{}/train-00000-of-00013.parquet",
        lambda text, n: {"prompt": "Write.", "text_token_length": 1, "text": text, "seed_data": "a", "format": "b"},
    ),
    "finewiki": (
        "data/enwiki/000_00000.parquet",
        lambda text, n: _article(text, n, "A") | {"id": f"enwiki/{n}", "page_id": n, "wikitext": text[::-1]},
    ),
    "wikipedia-monthly": ("20260101/en/train/train_part_001.parquet", lambda text, n: _article(text, n, "B")),
    "finemath": (
        "{}/train-00000-of-00064.parquet",
        lambda text, n: {"url": f"https://maths.example/{n}", "text": text, "metadata": "{}", "int_score": 4},
    ),
    "open-web-math": (
        "data/train-00000-of-00114-5a023365406cb9c4.parquet",
        lambda text, n: {"url": f"https://open.example/{n}", "text": text, "date": "2023-01-01", "metadata": "{}"},
    ),
    "finephrase": ("{}/000_00000_0.parquet", _rewrite),
    "SimpleStories": (
        "data/train-00000-of-00007.parquet",
        lambda text, n: {"story": text, "topic": "rivers", "word_count": 1, "generation_id": f"{n // 8:x}-{n % 8}"},
    ),
    "arxiv_abstracts": (
        "00000_arxiv-abstracts.jsonl.gz",
        lambda text, n: {"id": f"0704.{n:04}", "text": text, "source": "arxiv-abstracts", "metadata": {"url": ""}},
    ),
}


def imitate(hub, sources, texts_for):
    """Put each source's dataset on the stand-in, with the texts that `texts_for(source)` gives."""
    for source in sources:
        path, row = _LAYOUTS[source.hub.partition("/")[2]]
        table = [row(text, n) for n, text in enumerate(texts_for(source))]
        files = {path.format(source.config): jsonl_gz(table) if path.endswith(".gz") else parquet(table, 1000)}
        if source.config != "default":
            configs = [each.config for each in sources if each.hub == source.hub]
            folders = {name: path.format(name).rpartition("/")[0] for name in configs}
            files["README.md"] = card(*({"config_name": n, "data_files": f"{f}/*"} for n, f in folders.items()))
        hub.commit(source.hub, files)
