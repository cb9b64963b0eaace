"""A module that reaches for as much of the C library as it can, with PyTorch's answers."""

import io
import math

import numpy as np
import torch

import relight

# That of a new instance, and of a process of PyTorch's that never seeds.
FIRST_SEED = 67280421310721


class ManyOperators(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.wide = torch.nn.Linear(256, 256)

    def forward(self, x):
        """Large enough for threads to share."""
        return self.wide(x).tanh()

    @torch.jit.export
    def floats(self, x, y):
        found = [x.exp(), x.expm1(), x.exp2(), x.log(), x.log1p(), x.log2(), x.log10(), x.sigmoid()]
        found += [x.sin(), x.cos(), x.tan(), x.asin(), x.acos(), x.atan(), x.atan2(y), x.hypot(y)]
        found += [x.sinh(), x.cosh(), x.tanh(), x.asinh(), y.acosh(), x.atanh(), x.erf(), x.erfc()]
        found += [y.floor(), y.ceil(), y.trunc(), y.round(), y.sqrt(), x.lgamma(), x.copysign(-y)]
        found += [y.fmod(x), y.remainder(x), y.div(x, rounding_mode="floor"), y.pow(x)]
        found += [torch.pow(2.0, x), torch.pow(10.0, x), x.pow(7), torch.addcmul(x, x, y)]
        found += [x.half(), x.double(), y.long(), y.to(torch.uint8), x.to(torch.bfloat16).float()]
        found += [(x.to(torch.bfloat16) * y.to(torch.bfloat16)).float()]
        return found

    @torch.jit.export
    def integers(self, n, m):
        found = [n.div(m, rounding_mode="floor"), n % m, n.gcd(m), n << 1, n.pow(2), n.cumsum(0)]
        found += [
            n.half(),
            n.float(),
            n.double(),
            n.to(torch.bfloat16).float(),
            n.sort()[0],
            n[n > 9],
        ]
        return found

    @torch.jit.export
    def numbers(self, a: float, b: float, n: int):
        found = [math.sin(a), math.cos(a), math.tan(a), math.atan2(a, b)]
        found += [math.exp(a), math.expm1(a), math.log(a), math.log1p(a), math.log10(a)]
        found += [math.asin(a), math.acos(a), math.sinh(a), math.cosh(a), math.tanh(a)]
        found += [2.0**a, 10.0**a, 2.0 ** float(n), a**n, a**0.5, b % a, b // a, math.sqrt(b)]
        found += [float(math.floor(b)), float(math.ceil(b)), round(b), float(n * n // 7 % 5)]
        return found

    @torch.jit.export
    def matrices(self, x):
        square = x @ x.t() / 9 + torch.eye(9, dtype=x.dtype)
        found = [square.inverse(), square.det(), torch.linalg.cholesky(square)]
        found += [torch.linalg.eigvalsh(square), torch.fft.rfft(x, 22).abs(), x.softmax(1)]
        return found

    @torch.jit.export
    def noise(self, x):
        return [torch.rand_like(x), torch.randn_like(x), torch.randint(9, [5])]


def _calls():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0.1, 0.9, 37), rng.uniform(1.5, 4, 37)
    n, m = rng.integers(1, 15, (2, 37))
    return [
        ("forward", (rng.normal(size=(192, 256)).astype("f4"),)),
        *(("floats", (x.astype(each), y.astype(each))) for each in ("f2", "f4", "f8")),
        *(("integers", (n.astype(each), m.astype(each))) for each in ("u1", "i4", "i8")),
        ("numbers", (0.3, 2.7, 5)),
        ("matrices", (rng.normal(size=(9, 9)),)),
        *(("noise", (x[:count].astype(each),)) for count, each in ((37, "f4"), (5, "f8"))),
    ]


def many_operators():
    """The module, calls of it, and their results."""
    scripted, calls, expected = torch.jit.script(ManyOperators()), _calls(), []
    torch.manual_seed(FIRST_SEED)
    with torch.no_grad(), torch.jit.optimized_execution(False):
        for name, args in calls:
            tensors = torch.utils._pytree.tree_map_only(np.ndarray, torch.from_numpy, args)
            result = getattr(scripted, name)(*tensors)
            expected.append(torch.utils._pytree.tree_map_only(torch.Tensor, np.asarray, result))
    return relight.load(io.BytesIO(scripted.save_to_buffer())), calls, expected
