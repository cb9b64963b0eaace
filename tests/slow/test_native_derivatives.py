"""The quick tests of derivatives, each as a plan."""

import pytest
from support.derivatives import (
    AWKWARD,
    AWKWARD_ONCE,
    LAYERS,
    SMOOTH,
    check_at_awkward_points,
    check_derivatives,
    fractions,
)


@pytest.mark.parametrize("body", SMOOTH)
def test_smooth_points(body):
    check_derivatives(body, fractions(3, 4), fractions(4), ["native"])


@pytest.mark.parametrize("body", AWKWARD + AWKWARD_ONCE)
def test_kinks_ties_zeros_and_extremes(body):
    check_at_awkward_points(body, ["native"])


@pytest.mark.parametrize(("body", "x", "y"), LAYERS)
def test_layers(body, x, y):
    check_derivatives(body, fractions(*x), fractions(*y), ["native"])
