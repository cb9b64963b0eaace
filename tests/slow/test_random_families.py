"""Families of deep copies that are called, changed, copied and dropped at random."""

import pytest
from support.engines import saved
from support.families import Stream, run_family


@pytest.mark.parametrize("seed", range(10, 16))
@pytest.mark.parametrize("engine", ["native", "auto"])
def test_a_random_family_agrees_with_pytorch(engine, seed):
    run_family(saved(Stream()), engine, seed, 150)
