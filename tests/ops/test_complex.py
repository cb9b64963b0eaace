"""Complex tensors against PyTorch, under both engines."""

import functools
import itertools
import re

import numpy as np
import pytest
import torch
from support.against_torch import check, check_twice
from support.engines import ENGINES, load
from support.expressions import function_over, split
from support.values import complexes, floats
from torch import nn

import relight

INPUTS = {
    "z": lambda: complexes(3, 4),
    "w": lambda: complexes(4, 3).T,
    "q": lambda: complexes(4, dtype=np.complex128),
    "s": lambda: complexes(),
    "x": lambda: floats(3, 4),
    "y": lambda: floats(3, 4),
    "pairs": lambda: floats(3, 4, 2),
}

EXPRESSIONS = """
z + w * 2 - q / 3; torch.add(z, x, alpha=2j); 1j - z; x * 1j; x.double() * s; x.long() + 2j; z / w; -z; z.reciprocal()
z ** 2; z ** w; z ** 0.3; 2 ** z; x ** 1j; z.sqrt(); z.rsqrt(); z.exp(); z.expm1(); z.log(); z.log1p(); z.log2(); z.sigmoid()
z.sin() + z.cos(); z.tanh(); z.asin(); z.acosh(); z.atanh(); z == w; z != z; z.logical_not(); z.lerp(w, 0.7); z.addcmul(w, x)
z.real; z.imag; x.real; w.abs(); q.abs(); z.angle(); x.angle(); x.long().angle(); (z * (x > 0)).sgn(); x.sgn(); z.isreal(); x.isreal()
z.conj(); z.conj().imag; z.conj().conj(); w.conj().resolve_conj().mul_(2); z.conj_physical(); x.conj(); z.conj().is_conj(), z.is_conj()
torch.view_as_real(w); torch.view_as_complex(pairs); torch.view_as_complex(pairs[1:, ::2]); torch.complex(x, y[0]); torch.polar(x, y)
z.real.mul_(2); z.imag.zero_(); torch.view_as_complex(pairs).mul_(1j); z.add_(x); z.fill_(2j); x.copy_(z); z[0].copy_(q); z.conj_physical_()
z.float(); z.to(torch.bool); z.long(); x.to(torch.complex128); q.to(torch.complex64); s.item(); z.is_complex(), z.is_floating_point()
z.sum(); w.sum(0); z.mean(1); z.prod(0); z.cumsum(1); z.var(1); torch.std_mean(w, [0])[1] + w.std(0); z.gather(1, x.argsort()); z.scatter_add(0, x.argsort(0), w); z / (w * (x > 0)); z.any(); z @ w.t(); z @ w[0]; torch.addmm(z[:, :3], z, w.t(), beta=1j)
torch.cat([z, x.double()]); torch.where(x > 0, z, 2); z.masked_fill(x > 0, 1j); z[x > 0]; z.flip([0]); w.reshape(-1)
torch.complex(x.log(), y).isnan(); torch.complex(x, y / 0).isinf(); torch.complex(x, y.log()).isfinite(); torch.complex(x.log(), y / 0).nan_to_num()
torch.zeros(2, dtype=torch.complex64); torch.full([2], 1j); torch.tensor(2j); torch.eye(2, dtype=torch.complex128); torch.ones_like(w)
"""


as_function = functools.partial(function_over, INPUTS)


@pytest.mark.parametrize("expression", split(EXPRESSIONS))
def test_operators(expression):
    check_twice(*as_function(expression), native=False)


@pytest.mark.parametrize(
    "expression",
    [
        "torch.complex(x, y).abs()",
        "torch.view_as_complex(pairs)[1].angle()",
        "torch.polar(x, y).imag + 1",
    ],
)
def test_work_on_the_parts_is_native(expression):
    check_twice(*as_function(expression))


@pytest.mark.parametrize(
    "expression",
    split(
        "z < w; z.max(); z.argmax(); z.sort(); z.floor(); z // w; z & w; z.relu(); z.sign(); z.softmax(0)"
    )
    + split("x.imag; x.add_(z); x.fill_(1j); float(s); torch.add(x, y, alpha=1j); z.abs_()")
    + split(
        "torch.view_as_complex(x); torch.view_as_complex(x[:, 1:3]); torch.complex(x, y.double())"
    ),
)
def test_what_pytorch_rejects(expression):
    source, make_args = as_function(expression)
    with pytest.raises(RuntimeError):
        torch.jit.CompilationUnit(source + "\n").f(*map(torch.from_numpy, make_args()))
    for engine in ENGINES:
        with pytest.raises(relight.ExecutionError):
            load(source, engine)(*make_args())


@pytest.mark.parametrize(
    "expression", [e for e in split(EXPRESSIONS) if not re.search("item|is_c", e)]
)
def test_operators_between_real_tensors(expression):
    """Complex tensors that are made and used up within a call, which a plan can hold."""
    source, make_args = as_function(expression)
    names = source[len("def f(") : source.index(")")].split(", ")
    made = "".join(f"  {n} = torch.view_as_complex({n})\n" for n in names if n in list("zwqs"))
    ending = "\n  return torch.view_as_real(r.resolve_conj()) if r.is_complex() else r"
    source = source.replace("  return", f"{made}  r =") + ending
    check_twice(source, lambda: tuple(map(as_pairs, make_args())), native=False)


def as_pairs(array):
    return array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array


class Rotation(nn.Module):
    def __init__(self):
        super().__init__()
        self.turns = torch.from_numpy(complexes(9, 4))

    def forward(self, pairs):
        turned = torch.view_as_complex(pairs) * self.turns[2:5] - 1j
        return torch.view_as_real(torch.cat([turned, turned.sum(0, True) * 0.5])).flatten(1)

    @torch.jit.export
    def sines(self):
        return self.turns[1:].imag


def test_rotation_by_a_complex_weight_is_native():
    theirs = torch.jit.script(Rotation())
    check_twice(theirs, lambda: (floats(3, 4, 2),))
    np.testing.assert_array_equal(load(theirs).sines(), theirs.sines())


def test_a_write_through_a_conjugate_is_refused():
    with pytest.raises(NotImplementedError, match="resolve_conj"):
        load("def f(z):\n  return z.conj()[0].mul_(2)")(complexes(2, 3))


def test_promotion():
    names = ["bool", "int64", "float32", "float64", "complex64", "complex128"]
    calls = [
        (np.ones(2, a), np.ones(shape, b))
        for a, b, shape in itertools.product(names, names, [(), (2,)])
    ]
    check("def f(a, b):\n  return a * b, a / b, b * 2.5, b * 1j", *calls, engines=["python"])


def test_weights_and_state():
    class Filter(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.from_numpy(complexes(4)))
            self.gains = torch.zeros(4)

        @torch.jit.export
        def prepare(self):
            self.gains = self.weight.imag

        def forward(self, x):
            return x * self.gains

    theirs, x = torch.jit.script(Filter()), floats(4)
    for engine in ENGINES:
        module = load(theirs, engine)
        module.prepare()
        np.testing.assert_array_equal(module(x), x * theirs.weight.detach().numpy().imag)


def test_a_scalar_loop_over_complex_elements():
    source = "def f(z, x):\n  t = z[0] * 0\n  for i in range(300):\n    t = t + z[i] + x[i] * 1j\n  return t"
    check(source, (complexes(300, dtype=np.complex128), floats(300)), native=False)


@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 9), (40, 40)])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_text(shape, dtype):
    z = complexes(*shape, dtype=dtype)
    show = relight.CompilationUnit("def f(z):\n  return repr(z)").f
    assert show(z) == repr(torch.from_numpy(z))
