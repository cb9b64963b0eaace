"""Random programs with branches and loops on values, masks, aliases and errors. See also slow/."""

import pytest
from random_programs.dynamic_runs import check


@pytest.mark.parametrize("seed", range(16))
def test_outlining_keeps_the_meaning(seed, tmp_path):
    check(seed, "outlined", tmp_path)


@pytest.mark.parametrize("seed", range(6))
def test_native_code_agrees_with_pytorch(seed, tmp_path):
    check(seed + 100, ("native", "missing", "auto")[seed % 3], tmp_path)
