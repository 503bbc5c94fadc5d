"""A small made-up crawl, and a recipe that extracts, edits and keeps its English pages."""

import gzip
import random

from input_files import response
from making import LENIENT, documents, write_recipe, write_tokenizer

_GERMAN = "Der Lehrer öffnete am frühen Morgen das Fenster und zählte die Schiffe, die im Hafen lagen."


def write_crawl(folder, padding=0, **keys):
    """Three WARC files of 60 pages. Each page has a comment of `padding` bytes, and every tenth is German."""
    rng = random.Random(0)
    (folder / "crawl").mkdir(parents=True, exist_ok=True)
    for number in range(3):
        records = []
        for at, row in enumerate(documents(60, number, words=(40, 80))):
            text = f"{row['text']} Write to reader{at}@mail.test about it." if at % 10 else f"{_GERMAN} {number}{at}"
            comment = rng.randbytes(padding // 10).hex().ljust(padding)
            page = f"<html><body><p>{text}</p><p>Read our cookie policy here.</p><!--{comment}--></body></html>"
            records.append(response(page, url=f"http://site.example/{number}/{at}"))
        (folder / f"crawl/{number}.warc.gz").write_bytes(gzip.compress(b"".join(records), 1, mtime=0))
    clean = LENIENT | {"edit": ["c4_lines", "emails"], "language": ["en"]}
    sources = {"crawl": {"path": "crawl", **keys}}
    return write_recipe(folder, sources, tokenizer=write_tokenizer(folder).name, clean=clean, mix={"val_stride": 10})
