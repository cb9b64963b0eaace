"""The less common pointwise operators against PyTorch, under both engines."""

import itertools
import sys
from unittest import mock

import mpmath
import numpy as np
import pytest
import torch
from support.against_torch import check, check_twice
from support.comparing import assert_same
from support.engines import ENGINES, load
from support.expressions import split
from support.values import floats, to_torch
from support.wide_expressions import as_function

import relight

NATIVE = """
x.exp2(); n.sinc(); x.sinc(); n.deg2rad(); x.rad2deg(); x.copysign(y); n.copysign(-1); torch.positive(x); (x * 9).frac(); torch.round(x, decimals=1)
torch.round(d * 99, decimals=-1); x.logit(); x.logit(0.1); torch.logaddexp(x * 50, y); torch.logaddexp2(d, x); x.hypot(v); x.nextafter(y) > x
torch.xlogy(x * m, y); torch.xlogy(2, d); aten.special_xlog1py(x, 3); x.addcdiv(y, v, value=2); x.float_power(2); torch.float_power(2, n); x.ldexp(y); x.ldexp(n)
x.erfc(); d.erfc(); x.lgamma(); n.lgamma(); (x.abs() + 2).mvlgamma(3); aten.special_ndtr(x); aten.special_entr(x * m); aten.special_spherical_bessel_j0(n)
(x / 0).isposinf(); (x / 0).isneginf(); n.isposinf(); (x * 0).signbit(); n.signbit(); x.isclose(y, 0.5, 0.1); n.isclose(n.t()[0, 0], 0.3); x.log().isclose(x.log(), equal_nan=True)
torch.allclose(x, y); torch.allclose(x, x + 1e-9); torch.fmax(x.log(), y.log()); torch.fmin(n, u); (x * m).heaviside(v); torch.bitwise_and(6, n)
x.hardshrink(); aten.softshrink(x, 0.3); torch.rrelu(x); torch.alpha_dropout(x, 0.5, False); torch.native_dropout(x, 0.5, False); torch._add_relu(x, y)
torch._softmax(x, 1, False); torch._log_softmax(x, 0, False); aten._safe_softmax((x * m).abs().log(), 0); aten.special_softmax(x, 1)
x.copysign_(y); x.logit_(); x.xlogy_(y); d.float_power_(2); x.frac_()
"""
NEEDS_NUMPY = """
n.gcd(u); n.lcm(n[0]); (x * 99).frexp(); n.bitwise_left_shift(2); torch.bitwise_right_shift(99, n.abs()); x.half().nextafter(y.half()) > x.half()
(x / 3).erfinv(); d.digamma(); x.i0(); x.abs().igamma(y.abs()); x.abs().igammac(y.abs()); torch.polygamma(1, x.abs()); torch.polygamma(3, d); d.polygamma_(2)
aten.special_zeta(x + 2, y.abs()); aten.special_zeta(3, d); aten.special_ndtri(x); aten.special_erfcx(x); aten.special_log_ndtr(x * 9); aten.special_airy_ai(x)
aten.special_i0e(x), aten.special_i1(x), aten.special_i1e(x); aten.special_bessel_j0(x), aten.special_bessel_y1(x); aten.special_modified_bessel_k0(x), aten.special_scaled_modified_bessel_k1(x)
aten.special_chebyshev_polynomial_t(d, n); aten.special_shifted_chebyshev_polynomial_w(d, 3); aten.special_hermite_polynomial_h(0.5, n.double())
aten.special_hermite_polynomial_he(d, n); aten.special_laguerre_polynomial_l(d, n); aten.special_legendre_polynomial_p(d, x * 3)
"""
EXTREMES = np.array([0.0, -0.0, 1, -1, 2, -2.5, 0.5, 1e-30, 30, -30, np.inf, -np.inf, np.nan], "f")


@pytest.mark.parametrize("expression", split(NATIVE))
def test_runs_natively(expression):
    check_twice(*as_function(expression))


@pytest.mark.parametrize("expression", split(NEEDS_NUMPY))
def test_runs_with_the_help_of_numpy(expression):
    check_twice(*as_function(expression), native=False)


@pytest.mark.parametrize(
    "name",
    [
        "exp2",
        "sinc",
        "frac",
        "logit",
        "erfc",
        "lgamma",
        "erfinv",
        "digamma",
        "i0",
        "signbit",
        "hardshrink",
        "softshrink",
        "angle",
        "frexp",
        "special_entr",
        "special_ndtr",
        "special_ndtri",
        "special_erfcx",
        "special_log_ndtr",
        "special_i0e",
        "special_i1",
        "special_i1e",
        "special_spherical_bessel_j0",
        "special_bessel_j0",
        "special_bessel_j1",
        "special_bessel_y0",
        "special_bessel_y1",
        "special_modified_bessel_i0",
        "special_modified_bessel_i1",
        "special_airy_ai",
        "special_modified_bessel_k0",
        "special_modified_bessel_k1",
        "special_scaled_modified_bessel_k0",
    ],
)
def test_extremes(name):
    check(f"def f(x):\n  return aten.{name}(x)", (EXTREMES,), native=False)


@pytest.mark.parametrize(
    "name",
    [
        "logaddexp",
        "logaddexp2",
        "hypot",
        "xlogy",
        "special_xlog1py",
        "fmax",
        "fmin",
        "heaviside",
        "isclose",
        "ldexp",
    ],
)
def test_pairs_of_extremes(name):
    check(f"def f(x):\n  return aten.{name}(x[:, None], x)", (EXTREMES,), native=False)


@pytest.mark.parametrize("name", ["igamma", "igammac", "special_zeta"])
def test_pairs_of_finite_extremes(name):
    """At some pairs of infinities and NaNs, SciPy and PyTorch disagree about what is NaN."""
    finite = EXTREMES[np.isfinite(EXTREMES)]
    check(f"def f(x):\n  return aten.{name}(x[:, None], x)", (finite,), native=False)


@pytest.mark.parametrize(
    ("call", "exact"),
    [
        ("special_bessel_j0(x)", lambda x: mpmath.besselj(0, x)),
        ("special_bessel_j1(x)", lambda x: mpmath.besselj(1, x)),
        ("special_bessel_y0(x)", lambda x: mpmath.bessely(0, x)),
        ("special_bessel_y1(x)", lambda x: mpmath.bessely(1, x)),
        ("special_airy_ai(-x)", lambda x: mpmath.airyai(-x)),
        ("polygamma(1, x)", lambda x: mpmath.psi(1, x)),
    ],
)
def test_float64_where_pytorch_has_fewer_digits(call, exact):
    points = np.linspace(0.1, 9, 20)
    expected = np.array([float(exact(point)) for point in points])
    assert_same(load(f"def f(x):\n  return aten.{call}")(points), expected)


def test_ldexp_reaches_across_the_whole_range():
    x, shifts = np.array([[0], [5e-324], [1e308], [-3]]), np.array([-9999, -2000, 0, 2000, 9999])
    check("def f(x, n):\n  return x.ldexp(n), x.frexp()", (x, shifts), native=False)


@pytest.mark.parametrize(
    "call",
    split("""
    torch.arcsin(x); torch.arctan2(x, y); torch.absolute(x); torch.fix(x * 9); x.negative_(); torch.subtract(x, y, alpha=2); x.multiply_(2)
    torch.divide(x, y, rounding_mode='floor'); torch.greater_equal(x, 0); torch.not_equal(x, y); torch.special.expit(x); torch.special.gammaln(x)
    """),
)
def test_aliases(call):
    """PyTorch replaces most of these when it saves a program, so they come from source."""
    source, args = f"def f(x, y):\n  return {call}", (floats(7), floats(7))
    expected = eval(call, {"torch": torch}, dict(zip("xy", to_torch(args))))
    assert_same(relight.CompilationUnit(source).f(*args), expected.numpy())


@pytest.mark.parametrize(
    "expression",
    split(
        "x.gcd(y); n.frac(); n.hypot(n); x.isclose(d); x.heaviside(d); x.addcdiv(n, n); x.float_power_(2); x.mvlgamma(0); aten.softshrink(x, -1)"
    ),
)
def test_what_pytorch_rejects(expression):
    source, make_args = as_function(expression)
    with pytest.raises(RuntimeError):
        torch.jit.CompilationUnit(source.replace("aten.", "torch.ops.aten.") + "\n").f(
            *to_torch(make_args())
        )
    with pytest.raises(relight.ExecutionError):
        load(source)(*make_args())


@pytest.mark.parametrize("engine", ENGINES)
def test_without_scipy(engine):
    rare, common = (load(f"def f(x):\n  return x.{name}()", engine) for name in ("erfinv", "erfc"))
    with mock.patch.dict(sys.modules, {"scipy.special": None}):
        assert_same(common(np.zeros(1)), np.ones(1))
        with pytest.raises(
            NotImplementedError, match=r"`erfinv` without SciPy.*relight\[special\]"
        ):
            rare(floats(3))


@pytest.mark.parametrize(("name", "p"), list(itertools.product(["", "feature_"], [0.3, 1.0])))
def test_alpha_dropout_gives_the_values_that_pytorch_does(name, p):
    x = np.full((40, 40, 2), 2.0)
    ours = load(f"def f(x):\n  return torch.{name}alpha_dropout(x, {p}, True)")(x)
    theirs = getattr(torch, f"{name}alpha_dropout")(torch.from_numpy(x), p, True).numpy()
    assert_same(np.unique(ours), np.unique(theirs))
    assert (ours[..., 0] == ours[..., 1]).all() == (theirs[..., 0] == theirs[..., 1]).all()


def test_rrelu_in_training_draws_slopes_between_its_bounds():
    rrelu = load("def f(x):\n  return torch.rrelu(x, 0.25, 0.5, True)")
    negative, positive = rrelu(np.array([[-1.0], [1.0]]).repeat(1000, 1))
    assert (positive == 1).all()
    assert -0.5 <= negative.min() < -0.45 < -0.3 < negative.max() <= -0.25
