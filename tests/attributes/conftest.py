import pytest
from making import build, documents, write_tokenizer


@pytest.fixture
def made(tmp_path):
    """Builds `tmp_path`'s lake from these tables, with a tiny tokenizer."""
    tokenizer = str(write_tokenizer(tmp_path))

    def make(sources=None, options=None, **tables):
        sources = sources or {"web": {"rows": [row | {"id": f"k{at}"} for at, row in enumerate(documents(40), 1)]}}
        return build(tmp_path, sources, options, **{"tokenizer": tokenizer, "mix": {"val_stride": 0}} | tables)

    return make
