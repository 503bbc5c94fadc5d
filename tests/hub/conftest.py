import pytest
from standin import Hub


@pytest.fixture
def hub(tmp_path_factory):
    """The stand-in, with this process and its children pointed at it."""
    with Hub(tmp_path_factory.mktemp("hub-home")) as standin, standin.in_process():
        yield standin
