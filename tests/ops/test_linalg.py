"""Linear algebra against PyTorch, under both engines."""

import io

import numpy as np
import pytest
import torch
from support.against_torch import check_twice, torch_call
from support.archives.records import rewritten
from support.aten_calls import check_rejected, program
from support.comparing import assert_same, largest_magnitude
from support.engines import ENGINES, load, saved
from support.values import complexes, floats, to_numpy, to_torch

import relight

pytestmark = pytest.mark.filterwarnings("ignore:.*is deprecated")


def doubles(*shape):
    return floats(*shape, dtype=np.float64)


def positive_definite():
    root = complexes(2, 3, 3, dtype=np.complex128)
    return root @ root.conj().swapaxes(1, 2) + np.eye(3)


INPUTS = {
    "a": lambda: doubles(2, 3, 3),
    "b": lambda: doubles(3, 2),
    "f": lambda: floats(3, 3) / 2 + 2 * np.eye(3, dtype=np.float32),
    "h": positive_definite,
    "s": lambda: np.array([[1.0, 2, 3], [2, 4, 6], [0, 0, 1]]),
    "t": lambda: doubles(2, 5, 3),
    "v": lambda: doubles(3),
    "w": lambda: doubles(4, 7, 7),
    "z": lambda: complexes(2, 3, 3, dtype=np.complex128),
}

# Where factors are not unique, the calls multiply them together again.
CALLS = """
det(a), det(f), det(s), linalg_slogdet(z), logdet(a), logdet(z), det(a[:, :0, :0])
inverse(a), inverse(f), inverse(z), inverse(a).stride(), linalg_inv_ex(s)[1], linalg_tensorinv(a[0, None], 2)
linalg_solve(a, b), linalg_solve(a, v), linalg_solve(a, a[:, 0]), linalg_solve(z, z[0, :1], left=False), linalg_solve_ex(a[0], a)
linalg_solve_triangular(a, b, upper=True), linalg_solve_triangular(z, h, upper=False, left=False, unitriangular=True), triangular_solve(h, z, True, True)
linalg_cholesky(h), cholesky(h.triu(), True), linalg_cholesky_ex(s)[1], cholesky_solve(z, cholesky(h)), cholesky_inverse(cholesky(h, True), True)
linalg_lu(t), linalg_lu(b.t()), linalg_lu_factor(z), linalg_lu_factor_ex(s), linalg_lu_solve(*linalg_lu_factor(z), h, left=False), linalg_lu_solve(*linalg_lu_factor(z), h, adjoint=True)
linalg_ldl_factor(z), linalg_ldl_factor_ex(s * 0), linalg_vander(v, N=4)
linalg_ldl_factor(w), linalg_ldl_solve(*linalg_ldl_factor(w), w.sin()), linalg_ldl_solve(*linalg_ldl_factor(h - 2, hermitian=True), z, hermitian=True)
linalg_qr(t), linalg_qr(t, 'complete'), linalg_qr(z, 'r'), geqrf(z), orgqr(*geqrf(t)), ormqr(*geqrf(z), h, False, True)
ormqr(*geqrf(z), h, True, True), ormqr(*geqrf(z), h, False), ormqr(*geqrf(t), t.sin())
linalg_svdvals(t), svd(z)[0] * svd(z)[1][:, None] @ svd(z)[2].conj().transpose(1, 2), linalg_svd(t)[0].size(), svd(t, True, False)
linalg_eigvalsh(h), linalg_eigvalsh(a, 'U'), linalg_eigh(h)[1].abs(), linalg_eigvals(a).prod(1), a * (1 + 0j) @ linalg_eig(a)[1] - linalg_eig(a)[1] * linalg_eig(a)[0][:, None]
pinverse(t), linalg_pinv(s), linalg_pinv(z, rtol=0.4), linalg_pinv(h, hermitian=True), linalg_matrix_rank(s), linalg_matrix_rank(t, 1.5)
linalg_lstsq(t, t.sin()), linalg_lstsq(t, t[..., 0].sin(), driver='gels'), linalg_lstsq(t, t.sin(), 0.5, driver='gelsd'), linalg_lstsq(s, b, driver='gelss')
matrix_power(a, 0), matrix_power(a, 1), matrix_power(f, 7), matrix_power(z, -2), matrix_exp(a * 3), matrix_exp(z), matrix_exp(f)
linalg_matrix_norm(t, -2), linalg_matrix_norm(t, 1, [2, 0], True), linalg_norm(b, 'nuc'), linalg_norm(b, -float('inf')), nuclear_norm(t, [0, 1])
renorm(t, 3, 1, 2), linalg_norm(z, 1, [0, 1]), linalg_cond(t), linalg_cond(a, 'fro'), linalg_cond(a, 'nuc'), linalg_cond(a, -1), linalg_cond(s, 1)
""".strip().splitlines()

DIFFERENTIATED = (
    """
det(a); inverse(a); linalg_solve(a, a[0].cos()); logdet(a @ a); matrix_exp(a); linalg_svdvals(a); linalg_eigvalsh(a)
linalg_solve_triangular(a, a.cos(), upper=True); linalg_solve_triangular(a, a, upper=False, unitriangular=True)
linalg_cholesky(a @ a.transpose(1, 2)); linalg_eigh(a)[1].abs(); linalg_eigh(a * 0)[0]; einsum('bij,bjk,bi->k', [a, a, a[:, 0]])
binary_cross_entropy(a.clamp(0, 1), ones_like(a) / 3); cdist(a, a); cross_entropy_loss(a, ones([2, 3]).long())
""".strip()
    .replace("\n", "; ")
    .split("; ")
)

REJECTED = {
    "inverse(s)": "singular, as its row 2 shows",
    "linalg_solve(s, v)": "singular",
    "linalg_cholesky(s)": "not positive definite",
    "det(b)": "needs square matrices",
    "linalg_svd(v)": "needs matrices",
    "inverse(a.long())": "not int64",
    "linalg_solve(a, f)": "same dtype",
    "linalg_solve(a, t)": "3 equations cannot have 5 right sides",
    "linalg_svdvals(a * float('nan'))": "holds NaN",
    "linalg_lu_solve(a, ones([2, 3]).int() * 4, b)": "between 1 and 3",
    "linalg_qr(a, 'thin')": "not 'thin'",
    "linalg_matrix_norm(a, 3)": "not 3",
}


@pytest.mark.parametrize("calls", CALLS)
def test_matches_pytorch(calls):
    check_twice(*program(calls, INPUTS), native=False)


@pytest.mark.parametrize(("call", "cause"), REJECTED.items())
def test_rejects_what_pytorch_rejects(call, cause):
    check_rejected(*program(call, INPUTS), cause)


@pytest.mark.parametrize("call", DIFFERENTIATED)
def test_gradient_matches_pytorch(call):
    source, make_args = program(call, INPUTS)
    tracking = "    a = a.detach().requires_grad_(True)\n    y ="
    source = (
        source.replace("    return", tracking)
        + "\n    return torch.autograd.grad([y.sin().sum()], [a])"
    )
    archive, (matrices,) = saved(source), make_args()
    with torch.jit.optimized_execution(False):
        expected = to_numpy(torch.jit.load(io.BytesIO(archive))(to_torch(matrices)))
    for engine in ENGINES:
        assert_same(load(archive, engine)(matrices), expected, largest_magnitude(expected))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("symeig(a)[0]", "linalg_eigvalsh(a, 'U')"),
        ("abs(torch.symeig(a, True, False)[1])", "linalg_eigh(a)[1].abs()"),
        ("solve(b, a)[0]", "linalg_solve(a, b)"),
        ("solve(a, a)[1]", "linalg_lu_factor(a)[0]"),
        ("matrix_rank(s)", "linalg_matrix_rank(s)"),
        ("matrix_rank(a, 1.5, True)", "linalg_matrix_rank(a, 1.5, True)"),
        ("frobenius_norm(a)", "linalg_norm(a)"),
    ],
)
def test_a_removed_operator_matches_its_successor(old, new):
    source, make_args = program(new, INPUTS)
    archive, args = saved(source), make_args()
    expected, _ = torch_call(torch.jit.load(io.BytesIO(archive)), args)

    def with_old_body(code):
        return code.partition(b"-> Tensor:")[0] + f"-> Tensor:\n    return torch.{old}\n".encode()

    changes = {"code/__torch__.py": with_old_body, "code/__torch__.py.debug_pkl": None}
    for engine in ENGINES:
        assert_same(load(rewritten(archive, changes), engine)(*args), expected)


def test_a_plan_notices_a_singular_matrix():
    module = load(program("inverse(s)", INPUTS)[0])
    module(np.eye(3))
    with pytest.raises(relight.ExecutionError, match="singular"):
        module(INPUTS["s"]())


@pytest.mark.parametrize("engine", ENGINES)
def test_truncating_by_pivoted_qr_is_refused(engine):
    source, make_args = program("linalg_lstsq(t, t, 0.99)", INPUTS)
    with pytest.raises(NotImplementedError, match="use 'gelsd'"):
        load(source, engine)(*make_args())
