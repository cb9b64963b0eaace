"""What eager PyTorch's Python layer refuses, and what it takes, in indices, data and limits."""

import pytest
from support.optional_torch import torch

import relight


def by_complex(x):
    return x[torch.tensor(1j)]


def by_mixed_numbers(x):
    return x[[0, 1.5]]


def of_complex(x):
    return torch.tensor([1j], dtype=x.dtype)


@pytest.mark.parametrize(
    ("function", "error", "cause"),
    [
        (by_complex, IndexError, "integer or bool indices, not complex64"),
        (by_mixed_numbers, IndexError, "integer or bool indices, not 1.5"),
        (of_complex, TypeError, "cannot be made of complex numbers"),
    ],
)
def test_a_number_of_the_wrong_kind_is_not_dropped(function, error, cause):
    with pytest.raises(error, match=cause):
        relight.script(function)(torch.ones(2, 3))


def test_a_complex_dtype_has_the_limits_of_its_parts():
    def limits():
        return torch.finfo(torch.complex64).eps, torch.finfo(torch.complex128).max

    assert relight.script(limits)() == limits()
