import pytest
from explored_lake import build_mix, reading


@pytest.fixture(scope="session")
def lake(tmp_path_factory):
    """It has a present and a previous snapshot. Tests must not change it."""
    folder = tmp_path_factory.mktemp("explored")
    build_mix(folder, "edu >= 2.5")
    return build_mix(folder)


@pytest.fixture(scope="session")
def reader(lake):
    with reading(lake) as reader:
        yield reader
