"""Run the example of each page, as it is written there."""

import re
import shlex
from pathlib import Path

import pytest
from audio_corpus import write_corpus
from running import hub_tokenizer, mixlake

from mixlake.recipe.model import DEFAULT_TOKENIZER

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["pack.md", "index-tars.md", "npz.md"])
def test_the_example_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tokenizer = str(hub_tokenizer(DEFAULT_TOKENIZER))  # the limits on the pages are in its tokens
    if page == "index-tars.md":
        write_corpus(tmp_path)
    blocks = BLOCK.findall((DOCS / page).read_text(encoding="utf-8"))
    assert {"sh", "python"} <= {language for language, _, _ in blocks}
    for language, file, body in blocks:
        if file:
            Path(file).write_text(body.replace(DEFAULT_TOKENIZER, tokenizer), encoding="utf-8")
        elif language == "python":
            exec(body, {})
        else:
            for line in body.splitlines():
                assert mixlake(*shlex.split(line.removeprefix("mixlake "))).stdout
