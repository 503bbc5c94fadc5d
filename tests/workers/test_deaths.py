"""What is said when a worker process dies."""

import os
import signal

import pytest

from mixlake.errors import WorkerDied
from mixlake.workers.processes import ProcessPool


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV, signal.SIGTERM, signal.SIGBUS])
def test_only_sigkill_is_blamed_on_memory(number):
    with ProcessPool(1) as pool, pytest.raises(WorkerDied) as caught:
        pool.submit(os.kill, pool.submit(os.getpid).result(), number).result()
    assert signal.strsignal(number) in str(caught.value)
    assert ("memory" in str(caught.value)) == (number == signal.SIGKILL)
