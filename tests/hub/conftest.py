import pytest
from standin import Hub


@pytest.fixture
def hub(tmp_path_factory):
    """The stand-in, with this process and its children pointed at it."""
    with Hub(tmp_path_factory.mktemp("hub-home")) as standin, standin.in_process():
        yield standin


@pytest.fixture
def s3(monkeypatch):
    """An S3 server with an empty bucket, with this process and its children pointed at it."""
    pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
    from s3_server import serving

    monkeypatch.setattr("mixlake.storage.buckets.FIRST_PAUSE", 0.001)
    with serving() as server:
        yield server
