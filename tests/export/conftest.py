import functools
import shutil

import pytest
from exporting import MIX
from making import build, documents
from running import hub_tokenizer

from mixlake import Lake


@pytest.fixture(scope="session")
def mixed(tmp_path_factory, real_tokenizer):
    """A lake of three weighted sources, one of which repeats. Tests only read it."""
    awkward = [
        {"text": text} for text in ('a "quote"\n\\ and\ttab\r\n', "<|endoftext|> spelt", "日本語 \u2028 🙂", "x")
    ]
    sources = {
        "web": {"rows": documents(200, 1) + awkward, "weight": 5},
        "books": {"rows": documents(150, 2), "weight": 3},
        "notes": {"rows": documents(40, 3), "weight": 2, "max_epochs": 4},
    }
    return build(tmp_path_factory.mktemp("mixed"), sources, tokenizer=str(real_tokenizer), mix=MIX)


@pytest.fixture(scope="session")
def exported(mixed, tmp_path_factory):
    """Gives the folder of `mixed` in a format. Tests only read it."""

    @functools.cache
    def folder(format):
        out = tmp_path_factory.mktemp(format)
        Lake(mixed.path, workers=1).export(format, out)
        return out

    return folder


@pytest.fixture
def copy_of(exported, tmp_path):
    """Gives a folder of `mixed` in a format, for the test to spoil."""
    return lambda format: shutil.copytree(exported(format), tmp_path / format)


@pytest.fixture(scope="session")
def wide(tmp_path_factory):
    """A lake whose tokenizer has 250,002 ids."""
    rows = [{"text": f"{row['text']} ประเทศไทย 漢字 ქართული"} for row in documents(40)]
    tokenizer = str(hub_tokenizer("FacebookAI/xlm-roberta-base"))
    mix = MIX | {"shard_tokens": 1_500}
    return build(
        tmp_path_factory.mktemp("wide"), {"a": {"rows": rows}}, {"format": "bin32"}, tokenizer=tokenizer, mix=mix
    )
