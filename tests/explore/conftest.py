import pytest
from explored_lake import build_filtered, build_mix, reading


@pytest.fixture(scope="session")
def lake(tmp_path_factory):
    """It has a present and a previous snapshot. Tests must not change it."""
    folder = tmp_path_factory.mktemp("explored")
    build_mix(folder, "edu >= 2.5")
    return build_mix(folder)


@pytest.fixture(scope="session")
def filtered(tmp_path_factory):
    """It has filters of many shapes, and a row for each way of finding one. Tests must not change it."""
    return build_filtered(tmp_path_factory.mktemp("filtered"))


@pytest.fixture(scope="session")
def reader(lake):
    with reading(lake) as reader:
        yield reader
