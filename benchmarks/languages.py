"""How often the built-in detector is right about the Debian handbook's translations, and what it costs.

A passage is a paragraph of one edition. It is translated if under a fifth of its runs of three words are in the
English edition or in two others, since what is not translated is left in English.
"""

import time
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
from crawl import processor_floor
from harness import bodies, megabytes, parser, read_corpus

from mixlake.inputs.files import ReadOptions
from mixlake.inputs.find.listing import list_files
from mixlake.inputs.reading import read_rows
from mixlake.messages.progress import Progress
from mixlake.text.language import identify
from mixlake.text.language_codes import short_code
from mixlake.text.quality import measures

corpus = parser(__doc__).parse_args().corpus.absolute()
editions = defaultdict(set)
for file in list_files([str(corpus / "handbook")], corpus, "handbook", Progress()):
    for rows in read_rows(file, ReadOptions(), ["text", "lang"]):
        for text, edition in zip(rows.columns["text"], rows.columns["lang"], strict=True):
            for paragraph in text.split("\n\n"):
                editions[paragraph].add(short_code(edition).replace("nb", "no"))


def triples(text: str) -> set[tuple[str, ...]]:
    words = text.split()
    return set(zip(words, words[1:], words[2:], strict=False))


users = defaultdict(set)
for text, found in editions.items():
    for triple in triples(text):
        users[triple] |= found
english = {triple for triple, found in users.items() if "en" in found or len(found) > 2}
translated = {
    text: min(found)
    for text, found in editions.items()
    if len(found) == 1 and 5 * len(triples(text) & english) <= len(triples(text))
}
for least in (100, 300):
    passages = {text: edition for text, edition in translated.items() if len(text) >= least}
    codes, scores = identify(list(passages), None)
    pairs = Counter(zip(passages.values(), codes, strict=True))
    right = sum(count for (edition, code), count in pairs.items() if edition == code)
    print(
        f"{len(passages):,} passages of {least} characters or more, in {len(set(passages.values()))} languages: "
        f"{right / len(passages):.1%} right, {np.mean(scores >= 0.65):.1%} score 0.65 or more"
    )
    print("  most mistaken:", [each for each in pairs.most_common() if each[0][0] != each[0][1]][:6])

texts = bodies(read_corpus(corpus)[1])
base = processor_floor(texts)
for name, work in {
    "language": lambda some: identify(some, None),
    "quality": lambda some: measures(pa.array(some)),
}.items():
    started = time.process_time()
    for start in range(0, len(texts), 1000):
        work(texts[start : start + 1000])
    seconds = time.process_time() - started
    print(f"{name}: {megabytes(texts) / seconds:.0f} MB/s on one core, {seconds / base:.1f} times the floor")
