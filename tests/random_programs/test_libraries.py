"""Libraries of random programs, on arguments that are unlike their examples."""

import pytest
from random_programs.library_runs import check_library

pytest.importorskip("ziglang")


@pytest.mark.parametrize("seed", [10, 11])
def test_answers_as_pytorch_does_or_refuses(seed, tmp_path):
    assert check_library(seed, tmp_path) is not None
