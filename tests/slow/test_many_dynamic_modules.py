"""Thousands of the programs of random_programs/test_dynamic_modules.py."""

import os
import platform
import subprocess
import sys

import pytest
from random_programs.dynamic_runs import check

BATCH = 20
SEEDS = {
    "outlined": range(10_000, 12_000),
    "native": range(20_000, 20_400),
    "missing": range(30_000, 30_200),
    "auto": range(40_000, 40_100),
}


@pytest.mark.parametrize(
    ("mode", "first"), [(mode, first) for mode, seeds in SEEDS.items() for first in seeds[::BATCH]]
)
def test_agrees_with_pytorch(mode, first, tmp_path, capsys):
    for seed in range(first, first + BATCH):
        capsys.readouterr()  # Only the source of a program that fails is of interest.
        check(seed, mode, tmp_path)


_WITH_NO_SPARE_MEMORY = """
import pathlib, sys
from relight.native.runtime import memory
assert memory._MOST_SPARE_BYTES
memory._MOST_SPARE_BYTES = 0
from random_programs.dynamic_runs import check
for seed in range(50_000, 50_000 + int(sys.argv[2])):
    check(seed, ("native", "missing")[seed % 3 == 0], pathlib.Path(sys.argv[1]))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's `free` to poison")
def test_nothing_reads_what_the_collector_has_freed(tmp_path):
    """The runtime is compiled once in a process, so only a new one can free each block at once."""
    settings = {
        "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
        "PYTHONPATH": os.pathsep.join(sys.path),
        "RELIGHT_CACHE_DIR": str(tmp_path / "cache"),
    }
    command = [sys.executable, "-c", _WITH_NO_SPARE_MEMORY, str(tmp_path), "100"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr
