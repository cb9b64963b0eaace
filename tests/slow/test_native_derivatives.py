"""The quick tests of derivatives, each as a plan."""

import pytest
from test_derivatives import (  # noqa: F401
    test_kinks_ties_zeros_and_extremes,
    test_layers,
    test_smooth_points,
)


@pytest.fixture
def engines():
    return ["native"]
