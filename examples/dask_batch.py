"""A batch job on a Dask cluster: k-means over shards of data that stay on the workers.

    python examples/dask_batch.py            # on two local processes
    python examples/dask_batch.py ADDRESS    # on the cluster of that scheduler

It needs the `dask` extra.
"""

import contextlib
import logging
import sys
from typing import NamedTuple

import numpy as np
from distributed import Client, LocalCluster

import relight
from relight import RRef, Tensor

SHARDS, POINTS, ROUNDS = 8, 20_000, 6
SOURCES = np.array([[-4.0, 0.0], [1.0, 5.0], [3.0, -2.0]])


class Tally(NamedTuple):
    sums: Tensor
    counts: Tensor


@relight.ignore
def read(shard: int) -> Tensor:
    """Stands for reading a file. It must give the same again, in case a worker is lost."""
    random = np.random.default_rng(shard)
    return random.choice(SOURCES, POINTS) + random.normal(0, 0.5, (POINTS, 2))


@relight.script
def load(shard: int) -> Tensor:
    return read(shard)


@relight.script
def tally(points: Tensor, centres: Tensor) -> Tally:
    """Gives each point to its nearest centre."""
    distances = (points[:, None] - centres).square().sum(2)
    is_nearest = (distances == distances.amin(1, keepdim=True)).double()
    return Tally(is_nearest.t() @ points, is_nearest.sum(0))


@relight.script
def recentre(tallies: list[Tally]) -> Tensor:
    sums, counts = tallies[0]
    for each in tallies[1:]:
        sums, counts = sums + each.sums, counts + each.counts
    return sums / counts[:, None]


@relight.script
def improve(shards: list[RRef[Tensor]], centres: RRef[Tensor]) -> RRef[Tensor]:
    """Starts one round, and waits for nothing. Workers put values in the place of references."""
    return relight.remote(recentre, [relight.remote(tally, each, centres) for each in shards])


@relight.script
def first_guess(points: Tensor) -> Tensor:
    """The points that lie farthest left, up and right."""
    x, y = points[:, 0], points[:, 1]
    return points[[int(x.argmin()), int(y.argmax()), int(x.argmax())]]


def run_job() -> None:
    shards = [relight.remote(load, shard) for shard in range(SHARDS)]
    centres = relight.remote(first_guess, shards[0])
    for _ in range(ROUNDS):
        centres = improve(shards, centres)
    for x, y in centres.to_here():
        print(f"a centre at {x:6.3f} {y:6.3f}")
    owners = {each.owner() for each in shards}
    print(f"{SHARDS * POINTS} points, held by {len(owners)} of the workers")


def local_cluster() -> LocalCluster:
    # With no dashboard there is still an HTTP server, which would take a fixed port.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": scheduler}
    # A heartbeat that meets the shutdown is logged as an error. A task's error is still raised.
    return LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=logging.CRITICAL, **options)


if __name__ == "__main__":
    place = contextlib.nullcontext(sys.argv[1]) if sys.argv[1:] else local_cluster()
    with place as cluster, Client(cluster):
        run_job()
