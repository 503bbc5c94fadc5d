"""Errors reach the coordinator whatever led to them."""

import pytest

from mixlake.workers.processes import ProcessPool


def test_an_error_that_cannot_be_pickled_is_reported_and_the_worker_lives():
    with ProcessPool(1) as pool:
        with pytest.raises(RuntimeError, match="IsalError"):
            pool.submit(eval, "__import__('isal.igzip_lib').igzip_lib.decompress(b'not deflate')").result()
        assert pool.submit(len, "abc").result() == 3
