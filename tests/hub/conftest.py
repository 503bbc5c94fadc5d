import pytest
from standin import Hub


@pytest.fixture
def hub(tmp_path_factory, tokenizer_path):
    """The stand-in, with this process and its children pointed at it. The tokenizer is fetched before that."""
    with Hub(tmp_path_factory.mktemp("hub-home")) as standin, standin.in_process():
        yield standin
