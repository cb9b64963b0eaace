"""The result of `conj` is a view in PyTorch, and so shows later writes to its original."""

import pytest
from support.against_torch import check_twice
from support.values import floats

from relight.tensor.conjugates import CONJUGATES

START = (
    "def f(x):\n  z = torch.complex(x, x.flip([0]))\n  c = z.conj()\n  t = z.t()[1:].conj().conj()"
)


@pytest.mark.parametrize(
    "change",
    [
        *("z.mul_(2)", "z.mul_(c.resolve_conj())", "z[1] = z[0]", "torch.imag(z).add_(1)"),
        *("z.t_().add_(1)", "z.masked_fill_(x > 0, 0)", "z[torch.tensor([0, 2])] = z[1].clone()"),
        "for i in range(40):\n    z.add_(x)",
    ],
)
def test_a_conjugate_shows_later_writes(change):
    source = f"{START}\n  {change}\n  return torch.view_as_real(c + 0), torch.view_as_real(t + 0)"
    check_twice(source, lambda: [floats(3, 4)], native=False)


def test_a_conjugate_that_is_dropped_is_forgotten():
    known = set(CONJUGATES)
    check_twice(f"{START}\n  return (c * z).abs()", lambda: [floats(3, 4)], engines=["python"])
    assert set(CONJUGATES) <= known
