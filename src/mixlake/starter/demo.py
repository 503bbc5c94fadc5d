"""The demo's inputs: real text that every Python installation has."""

import ast
import csv
import gzip
import io
import json
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.storage.files import write_bytes

RECIPE = """\
# Written by `mixlake demo`, from the text of this Python installation. Edit it and run `mixlake build`.
tokenizer = "HuggingFaceTB/SmolLM2-135M"

[clean]
min_chars = 200

[dedup]
near = 0.8

[mix]
shard_tokens = "250k"
val_stride = 20

[[source]]
name = "reference"        # the language reference, as help() shows it
path = "demo/reference.jsonl.gz"

[[source]]
name = "docstrings"       # of the standard library
path = "demo/docstrings.csv"
english = true
quality = ["repetition"]

[[source]]
name = "code"             # its modules, then its many look-alike codecs
path = "demo/code.parquet"
text = "content"
max_tokens = 0

[[benchmark]]             # sentences of the reference, standing in for an evaluation set
name = "quiz"
path = "demo/quiz.jsonl"
columns = ["question"]

[[attribute]]             # trained once: how much a document reads like the reference
name = "prose"
use = "classifier"
path = "demo/reference.jsonl.gz"

[[filter]]                # another threshold reads and scores nothing again
name = "wordy"
keep = "prose >= 0.001"
sources = ["code"]

[[pool]]
name = "best"
top = 0.3
order_by = "prose"
weight = 3
max_epochs = 8

[[pool]]
name = "rest"
weight = 7
max_epochs = 8

[[phase]]
name = "stable"
tokens = "750k"

[[phase]]
name = "anneal"
tokens = "100k"
weights = { best = 1 }
"""


def write_inputs(folder: Path) -> None:
    library = Path(sysconfig.get_path("stdlib"))
    paths = [*sorted(library.glob("[a-z]*.py")), *sorted(library.glob("encodings/*.py"))]
    code = {str(path.relative_to(library)): path.read_text("utf-8", errors="replace") for path in paths}

    reference = [{"id": name, "text": text} for name, text in sorted(topics.items())]
    write_bytes(folder / "reference.jsonl.gz", gzip.compress(_lines(reference), mtime=0))

    table = io.StringIO()
    csv.writer(table).writerows([("id", "text"), *(row for item in code.items() for row in _docstrings(*item))])
    write_bytes(folder / "docstrings.csv", table.getvalue().encode(errors="replace"))

    parquet = io.BytesIO()
    pq.write_table(pa.table({"file_path": list(code), "content": list(code.values())}), parquet)
    write_bytes(folder / "code.parquet", parquet.getvalue())

    sentences = (re.search(r"[A-Z][a-z]+(\s+[a-z,]+){15,}", row["text"]) for row in reference[::12])
    write_bytes(folder / "quiz.jsonl", _lines([{"question": " ".join(m[0].split())} for m in sentences if m]))


def _lines(rows: list[dict[str, str]]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def _docstrings(file: str, source: str) -> Iterator[tuple[str, str]]:
    def visit(node: ast.Module | ast.ClassDef | ast.FunctionDef, name: str) -> Iterator[tuple[str, str]]:
        if text := ast.get_docstring(node):
            yield name, text
        for child in node.body:
            if isinstance(child, ast.ClassDef | ast.FunctionDef):
                yield from visit(child, f"{name}.{child.name}")

    if "/" not in file:
        yield from visit(ast.parse(source), file.removesuffix(".py"))
