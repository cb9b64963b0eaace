"""A real Dask cluster of two processes, which listens on 127.0.0.1 alone.

Import the `client` fixture into a test module. Its tests share one cluster.
"""

import contextlib
import os
import signal
import time

import pytest


@contextlib.contextmanager
def local_client(threads=1):
    distributed = pytest.importorskip("distributed")
    # With no dashboard there is still an HTTP server, which would take port 8787.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=threads,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=scheduler,
        ) as cluster,
        distributed.Client(cluster) as result,
    ):
        yield result


@pytest.fixture(scope="module")
def client():
    """The current client. Its scheduler is at `client.scheduler.address`."""
    with local_client() as result:
        yield result


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def kill_worker(client, address):
    """Ends a worker's process with no warning, and waits until another has taken its place."""
    os.kill(client.run(os.getpid, workers=[address])[address], signal.SIGKILL)
    wait_until(lambda: len(client.nthreads().keys() - {address}) == 2)
