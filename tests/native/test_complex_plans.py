"""Complex tensors in plans: their arithmetic, and as arguments, state and results."""

import numpy as np
import pytest
import torch
from support.against_torch import check, check_twice
from support.engines import load, no_fallback
from support.values import complexes, floats
from torch import nn


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_arithmetic(dtype):
    source = """def f(z, w, x):
        return [z * w.conj() - x / z, z.exp().log(), z.sqrt(), w.rsqrt(), z**2, z**5, w**-3, z.cumsum(1),
            z @ w.t(), z == w, z != 1j, z[0] == z, (z * (x > 0)).to(torch.bool), z.sgn(), z.angle()]
    """

    def arguments():
        z, w = complexes(3, 20, dtype=dtype), complexes(20, 3, dtype=dtype).T
        return z, w, floats(20, dtype=z.real.dtype)

    check_twice(source, arguments)


@pytest.mark.parametrize("name", ["sqrt", "log"])
def test_zeros_infinities_and_branch_cuts_are_those_of_c(name):
    odd = np.array([0, -0.0, 4, -4, np.inf, -np.inf, np.nan, 3e38, -3e38, 1e-30], np.float32)
    pairs = np.stack(np.meshgrid(odd, odd), -1)
    module = load(f"def f(x):\n  return torch.view_as_real(torch.view_as_complex(x).{name}())")
    assert module.explain(pairs).fallbacks == ()
    with no_fallback(), np.errstate(all="ignore"):
        exact = getattr(np, name)(pairs.astype(float).view(complex)).view(float)
        actual = module(pairs)
    # C leaves the sign of one imaginary part open.
    is_open = (pairs[..., 0] == -np.inf) & np.isnan(pairs[..., 1])
    actual[is_open], exact[is_open] = np.abs(actual[is_open]), np.abs(exact[is_open])
    np.testing.assert_allclose(actual, exact.astype("f"), rtol=1e-6, atol=1e-44)


def test_views_of_arguments_come_back_and_take_writes():
    source = """def f(z, w, index):
        z[1].mul_(1j)
        w.imag.zero_()
        z[index] = w[:2]
        z.index_add_(0, index, w[1:3])
        z.masked_fill_(w.real > 1, 2j)
        return z[1:, ::2], z.real, torch.view_as_real(w), torch.fft.fft(z)
    """
    check_twice(source, lambda: (complexes(4, 6), complexes(6, 4).T, np.array([3, 0])))


class Resonators(nn.Module):
    def __init__(self):
        super().__init__()
        self.poles = nn.Parameter(torch.polar(torch.rand(5), torch.rand(5)))
        self.register_buffer("state", torch.zeros(5, dtype=torch.complex64))
        self.register_buffer("last", torch.zeros(2, 5, dtype=torch.complex64))

    def forward(self, x):
        state, states = self.state, []
        for t in range(x.size(0)):
            state = state * self.poles + x[t]
            states.append(state)
        self.state = state
        self.last[0] += state
        return torch.stack(states), self.last.clone()


@pytest.mark.parametrize("trips", [3, 20])
@pytest.mark.parametrize("make", [floats, complexes])
def test_complex_state_passes_through_a_loop(trips, make):
    check(Resonators(), *[(make(trips, 5),) for _ in range(3)], scale=10)


def test_a_conjugate_follows_writes_to_its_original_in_a_later_region():
    source = """def f(x):
  z = torch.complex(x, x)
  mirrored = z.conj().imag
  while float(x.sum()) < 9:
    z.sub_(2j)
    x = x + float(mirrored[0])
  return x"""
    check(source, (np.float32([1, 2]),), (np.float32([0, 1]),), native=False)
