"""Einsum and the other products against PyTorch, under both engines."""

import numpy as np
import pytest
from support.against_torch import check_twice
from support.aten_calls import check_rejected, program
from support.values import RNG, floats

INPUTS = {
    "a": lambda: floats(4, 3),
    "b": lambda: floats(3, 5),
    "c": lambda: floats(2, 4, 3),
    "d": lambda: floats(2, 3, 5),
    "q": lambda: floats(3, 3),
    "v": lambda: floats(3),
    "w": lambda: floats(5),
    "n": lambda: RNG.integers(-9, 9, (4, 3)).astype(np.int32),
    "m": lambda: RNG.random(3) > 0.5,
    "s": lambda: floats(),
}

EXPRESSIONS = """
einsum('ij,jk', [a, b]), einsum('bij, bjk -> kbi', [c, d]), einsum('...j,j', [c, v]), einsum('ij,ij->i', [a, a])
einsum('ii', [q]), einsum('ii->i', [q]), einsum('bA', [a]), einsum('ij->', [n]), einsum(',i', [s, v]), einsum('i,j', [v, w])
einsum('bij,jk,k->ib', [c, b, w]), einsum('bij,jk,k->ib', [c, b, w], path=[1, 2, 0, 1]), einsum('i...,...->', [c, a])
einsum('ij,jk', [a[:, :1], b]), einsum('ij,jk', [a[:, :0], b[:0]]), einsum('ij,j->ij', [n, v])
tensordot(c, d, [0, 2], [0, 1]), tensordot(a, w, [], []), tensordot(n[:1], n, [0], [0])
cross(a, a.flip([0])), cross(q, q.t()), linalg_cross(c, v[None, None]), linalg_cross(n, n.flip([1])), cross(d, d * d, 1)
baddbmm(w, c, d, beta=0.5, alpha=2), baddbmm(w / 0, c, d, beta=0), addbmm(w, c, d, alpha=3), addmv(s, a, v, beta=2)
outer(v, w), addr(b, v, w, beta=2, alpha=0.5), addr(m, m, m), inner(c, a), inner(s, a), vdot(v, v), linalg_vecdot(c, a)
kron(a, b), kron(v, c), kron(s, s), bilinear(a, a[:, :2], c.permute(1, 2, 0), a[:, 0]), linalg_matmul(c, b)
linalg_multi_dot([v, q, q, b, w]), linalg_multi_dot([a, q, b]), chain_matmul([a]), chain_matmul([a, q, b])
""".strip().splitlines()
NEEDS_NUMPY = ["einsum('ij,kj', [n, n]), tensordot(n, n, [0, 1], [0, 1])"]

REJECTED = {
    "einsum('ij,jk', [a, a])": "do not broadcast",
    "einsum('ii', [a])": "repeated with sizes",
    "einsum('i', [a])": "does not fit 2 dimensions",
    "einsum('ij,j', [a])": "does not describe 1 operands",
    "einsum('ij->k', [a])": "in no operand",
    "einsum('i1', [a])": "must be letters",
    "einsum('ij,jk', [a, b], path=[0, 0])": "no pair",
    "tensordot(a, b, [0], [0])": "cannot be contracted",
    "cross(b, b, 1)": "must have size 3",
    "baddbmm(v, c, d)": "cannot be broadcast",
    "inner(a, b)": "same size",
    "linalg_multi_dot([a, v, b])": "expected 2 dimensions",
}


@pytest.mark.filterwarnings("ignore:.*is deprecated")
@pytest.mark.parametrize("calls", EXPRESSIONS + NEEDS_NUMPY)
def test_matches_pytorch(calls):
    check_twice(*program(calls, INPUTS), native=calls in EXPRESSIONS)


@pytest.mark.parametrize(("call", "cause"), REJECTED.items())
def test_rejects_what_pytorch_rejects(call, cause):
    check_rejected(*program(call, INPUTS), cause)
