"""Thousands of the programs of random_programs/test_dynamic_modules.py."""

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
