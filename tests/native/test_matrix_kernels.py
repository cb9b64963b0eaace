"""Small factorizations in native code, on plain, singular and badly scaled matrices."""

import numpy as np
import pytest
from support.against_torch import check
from support.comparing import assert_same
from support.engines import load, no_fallback, poisoned_memory
from support.values import RNG, floats

import relight

SIZES = (3, 7, 64, 18, 1, 0)
DTYPES = (np.float32, np.float64)


def well_conditioned(size, dtype):
    """Rows are shuffled, so that elimination has to pivot."""
    matrices = floats(3, size, size, dtype=dtype) / size + np.eye(size, dtype=dtype)
    return matrices[:, RNG.permutation(size)].copy()


@pytest.mark.parametrize("dtype", DTYPES)
def test_systems_and_determinants(dtype):
    source = """def f(a, b):
  factors, pivots = aten.linalg_lu_factor(a)
  return (a.det(), aten.linalg_slogdet(a), a.inverse(), aten.linalg_solve(a.mT, b), factors,
    pivots, aten.linalg_lu_solve(factors, pivots, b), aten.linalg_lu(b), aten.linalg_lu(b.mT))"""
    with poisoned_memory():
        calls = [(well_conditioned(n, dtype), floats(3, n, 4, dtype=dtype)) for n in SIZES]
        check(source, *calls, scale=4)


@pytest.mark.parametrize("dtype", DTYPES)
def test_cholesky_and_triangles_read_one_triangle(dtype):
    source = """def f(a, b):
  s = a @ a.mT
  junk = torch.full_like(s, float("nan"))
  lower = aten.linalg_cholesky(s.tril() + junk.triu(1))
  return (lower, aten.linalg_cholesky(s, upper=True), torch.cholesky_solve(b, lower),
    aten.linalg_solve_triangular(s.triu(1) + junk.tril(), b, upper=True, unitriangular=True))"""
    check(source, *[(well_conditioned(n, dtype), floats(3, n, 2, dtype=dtype)) for n in SIZES])


@pytest.mark.parametrize("dtype", DTYPES)
def test_qr_has_pytorchs_signs_and_singular_values_are_in_order(dtype):
    source = """def f(a):
  return aten.linalg_qr(a), aten.linalg_qr(a, "complete"), aten.linalg_svdvals(a)"""
    shapes = [(7, 4), (5, 9), (40, 12), (6, 6)]
    calls = [(floats(3, *shape, dtype=dtype),) for shape in shapes]
    with poisoned_memory():
        check(source, *calls, (np.triu(floats(3, 5, 5, dtype=dtype)),))
    check("def f(a):\n  return aten.linalg_svdvals(a)", (np.ones((5, 4), dtype),))


def test_a_determinant_survives_products_beyond_the_range_of_floats():
    diagonals = [[1e200, 1e200, -1e-200, 1e-200], [1e-300, 1e-300, 1e300, 1e300], [1, 2, 0, 3]]
    model = load("def f(a):\n  return a.det(), aten.linalg_slogdet(a)")
    with no_fallback():
        det, (sign, logarithm) = model(np.array([np.diag(each) for each in diagonals]))
    np.testing.assert_allclose([det, sign], [[-1, 1, 0]] * 2, 1e-12)
    np.testing.assert_allclose(logarithm, [0, 0, -np.inf], atol=1e-12)


def test_faults_are_reported_or_raised():
    singular = np.array([[[2.0, 1], [1, 2]], [[1, 0], [0, 0]], [[0, 0], [0, -1]]])
    check(
        "def f(a):\n  return aten.linalg_inv_ex(a)[1], aten.linalg_cholesky_ex(a)[1]", (singular,)
    )
    for name, cause in (("inv", "singular"), ("cholesky", "not positive definite")):
        model = load(f"def f(a):\n  return aten.linalg_{name}(a)")
        model(singular[[0, 0, 0]])
        with pytest.raises(relight.ExecutionError, match=cause):
            model(singular)


def test_both_engines_call_the_same_matrices_singular():
    source = "def f(a):\n  return aten.linalg_inv_ex(a)[1]"
    native, python = load(source), load(source, "python")
    for _ in range(200):
        matrix = RNG.integers(-9, 9, (4, 3)) @ RNG.integers(-9, 9, (3, 4)).astype(float)
        assert bool(native(matrix)) == bool(python(matrix))


@pytest.mark.parametrize("dtype", DTYPES)
def test_eigenvectors_have_the_same_signs_in_both_engines(dtype):
    source = "def f(a):\n  return aten.linalg_eigh(a), aten.linalg_eigh(a, 'U')"
    native, python = load(source), load(source, "python")
    chain = np.eye(6, k=1, dtype=dtype) + np.eye(6, k=-1, dtype=dtype)
    for matrices in (*(floats(3, n, n, dtype=dtype) for n in SIZES), chain):
        assert native.explain(matrices).fallbacks == ()
        with no_fallback():
            found = native(matrices)
        assert_same(found, python(matrices))
    check("def f(a):\n  return aten.linalg_eigvalsh(a, 'U')", (floats(4, 6, 6, dtype=dtype),))


@pytest.mark.parametrize("scale", [1.0, 1e-300, 1e300])
def test_eigh_rebuilds_degenerate_and_graded_matrices(scale):
    grades, noise = 10.0 ** -np.arange(0, 200, 25), floats(8, 8, dtype=float)
    wilkinson = np.diag(abs(np.arange(8) - 3.5)) + np.eye(8, k=1) + np.eye(8, k=-1)
    graded = (noise + noise.T) * grades * grades[:, None]
    kinds = [np.zeros((8, 8)), np.eye(8), np.ones((8, 8)), wilkinson, graded, graded[::-1, ::-1]]
    with no_fallback():
        values, vectors = load("def f(a):\n  return aten.linalg_eigh(a)")(np.array(kinds) * scale)
    assert (np.diff(values) >= 0).all()
    flipped = vectors.swapaxes(1, 2)
    np.testing.assert_allclose(vectors @ flipped, [np.eye(8)] * len(kinds), atol=1e-14)
    np.testing.assert_allclose(vectors * (values / scale)[:, None] @ flipped, kinds, atol=1e-13)


def test_a_plan_for_small_matrices_leaves_large_ones_to_lapack():
    source = "def f(a):\n  return a.inverse()"
    check(source, *[(well_conditioned(n, float),) for n in (5, 6, 7, 90)], native=False)
    assert "NumPy" in load(source).explain(well_conditioned(90, float)).fallbacks[0]
