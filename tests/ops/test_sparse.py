"""Operators on sparse tensors, held to PyTorch's answers."""

import copy
import io
import warnings

import numpy as np
import pytest
from support.engines import ENGINES, load, saved
from support.optional_torch import torch

import relight
from relight.ops.sparse import products

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

HEADER = "def f(a, c, r, h, d, i, v):\n  return "


def operands(dtype=torch.float32):
    """Uncoalesced, coalesced, CSR and with a dense dimension; dense; the first one's parts."""
    torch.manual_seed(0)
    i = torch.tensor([[2, 0, 2, 3, 0, 2], [1, 4, 1, 0, 2, 3]])
    v, d = (torch.randn(*sizes).mul(4).to(dtype) for sizes in ([6], [4, 5]))
    a = torch.sparse_coo_tensor(i, v, (4, 5))
    h = torch.sparse_coo_tensor(i, torch.randn(6, 2).to(dtype), (4, 5, 2))
    return a, a.coalesce(), a.coalesce().to_sparse_csr(), h, d, i, v


def assert_alike(actual, expected):
    if isinstance(expected, torch.Tensor) and expected.is_sparse:
        assert actual.is_sparse and (actual.is_coalesced() or not expected.is_coalesced())
        actual, expected = actual.coalesce(), expected.coalesce()
    torch.testing.assert_close(actual, expected)


def check(expressions, args, engine="python"):
    archive = saved(f"{HEADER}({', '.join(expressions)}, 0)")
    with torch.jit.optimized_execution(False):
        expected = torch.jit.load(io.BytesIO(archive))(*args)
    module = load(archive, engine) if engine in ENGINES else relight.to_torch(load(archive))
    for expression, ours, theirs in zip(expressions, module(*args), expected):
        try:
            assert_alike(ours, theirs)
        except AssertionError as error:
            pytest.fail(f"{expression}: {error}")


PRODUCTS = """
    a @ d.t(); r @ d.t(); r.t() @ d; d @ a.t(); d @ r.t(); d.t() @ r; torch.mm(a.t(), d)
    a @ d[0]; torch.mv(r, d[0]); torch.stack([d, d]) @ c.t(); a @ d.t()[:, :0]
    torch.addmm(d[0], a.t(), d); torch.addmm(d[:, :4], r, d.t(), beta=2, alpha=3)
    torch.addmv(d[:, 0], r, d[0]); torch.sparse.mm(a, d.t()); torch.sparse.mm(d, d.t())
    torch.sparse.addmm(d[:, :4], a, d.t(), beta=0.5, alpha=2.0); torch.sparse.mm(a, c.t())
    r @ r.t().to_sparse_csr(); aten.linear(a, d, d[:, 0]); aten.linear(d, r)
    torch.bmm(torch.stack([d.relu(), d]).to_sparse(), torch.stack([d.t(), -d.t()]))
    aten._sparse_mm(r, d.t(), "sum"); aten._sparse_mm(r, d.t(), "mean")
    aten._sparse_mm(r, d.t(), "amax"); aten._sparse_mm(r, d.t(), "amin")
"""
STRUCTURE = """
    a.to_dense(); r.to_dense(); h.to_dense(); r.t().to_dense(); a.coalesce(); h.coalesce()
    a._indices(); a._values(); c.indices(); c.values(); r.values(); r.crow_indices()
    r.col_indices(); r.t().ccol_indices(); r.t().row_indices(); a._nnz(); a.is_coalesced()
    c.is_coalesced(); c.t().is_coalesced(); h.sparse_dim(); h.dense_dim(); r.dense_dim(); a.size()
    a.is_sparse; r.is_sparse; r.is_sparse_csr; d.is_sparse; a.layout == r.layout; a.numel()
    a.t(); r.t(); h.transpose(0, 1); a.T; a.permute(1, 0); a.clone(); r.detach(); r.double()
    a.to(torch.int64); a.type_as(c.double()); a.cpu(); a.to(d.device)
    a.index_select(1, i[0]); c.index_select(0, i[0] - 2); h.index_select(1, i[1])
    h.index_select(2, i[0] % 2); a.index_select(0, i[0, :0]); (d * 0).to_sparse().index_select(0, i[0])
"""
CREATION = """
    torch.sparse_coo_tensor(i, v, [9, 9]); torch.sparse_coo_tensor(i, v)
    torch.sparse_coo_tensor(i[:, :0], v[:0], [2, 2]).coalesce().to_dense()
    torch.sparse_coo_tensor(i[:, :1], v[:1], [9, 9]).indices(); torch.sparse_coo_tensor([2, 3])
    torch.sparse_coo_tensor(c.indices(), c.values(), [9, 9])._coalesced_(True).values()
    torch.sparse_csr_tensor(r.crow_indices(), r.col_indices(), r.values(), [4, 7], dtype=v.dtype)
    torch.sparse_csr_tensor(r.crow_indices().int(), r.col_indices().int(), r.values()) @ d.t()
    d.relu().to_sparse(); d.relu().to_sparse(1); d.relu().to_sparse_csr(); d.relu().to_sparse_csc()
    a.to_sparse_csr(); a.to_sparse_csc(); r.to_sparse(); r.t().to_sparse(); r.to_sparse_csc()
    (d * 0).to_sparse_csr(); torch._convert_indices_from_coo_to_csr(c.indices()[0], 6)
    torch._convert_indices_from_csr_to_coo(r.crow_indices(), r.col_indices(), transpose=True)
"""
ARITHMETIC = """
    a * 2; r * 0.5; a / 3; -a; a * d; d * a; c * d[:, :1]; c * d[0]; r * d; c * v[0]; a * c
    c * d.relu().to_sparse(); a + c; c - d.relu().to_sparse(); r + r; d + a; d - c; h + h
    d.clone().sub_(c); d.double().sub_(a, alpha=0.5); a + c.double(); d.long() - c
    torch.add(d, c, alpha=float("inf")); torch.sub(c * c, d.relu().to_sparse(), alpha=float("inf"))
    d.clone().add_(a, alpha=2); a.abs(); a.relu(); r.relu(); a ** 2; d.sparse_mask(c)
    a.sum(); r.sum(); c.sum(1); torch.sparse.sum(a); aten._sparse_sum(a, [0])
    aten._sparse_sum(h, [0, 1]); aten._sparse_sum(h, [1, 2]); aten._sparse_sum(h, [2])
    torch.sparse.softmax(a, 1); torch.sparse.softmax(h, 0)
"""


def split(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


@pytest.mark.parametrize("engine", ["python", "to_torch"])
@pytest.mark.parametrize("text", [PRODUCTS, STRUCTURE, CREATION, ARITHMETIC], ids=range(4))
def test_answers(text, engine):
    check(split(text.replace("torch.sparse.sum", "aten._sparse_sum")), operands(), engine)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64, torch.complex64])
def test_other_dtypes(dtype):
    check(["a @ d.t()", "d @ a.t()", "a.to_dense()", "a.coalesce()", "a.sum()"], operands(dtype))


def test_a_product_in_batches(monkeypatch):
    monkeypatch.setattr(products, "_BATCH_ELEMENTS", 4)
    check(["a @ d.t()", "d.t() @ r"], operands())


def test_work_goes_with_the_entries_and_not_the_shape():
    n = 1 << 30
    source = """def f(i, v, n: int):
        a = torch.sparse_coo_tensor(i, v, [n, n])
        b = torch.sparse.mm(a, a.t()) + a * 2 + a * v[:1]
        return b.coalesce().values(), aten._sparse_sum(a, [0])._values(), torch.sparse.softmax(a, 1)._nnz()"""
    module = load(saved(source), "python", limits=relight.Limits(memory=1 << 20))
    values, sums, count = module(np.array([[0, n - 1], [5, 5]]), np.array([1.0, 2.0]), n)
    assert (values.tolist(), sums.tolist(), count) == ([1, 3, 2, 2, 6, 4], [3], 2)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("torch.sparse_coo_tensor(i, v, [3, 5])", "index outside a dimension of size 3"),
        ("aten._sparse_coo_tensor_unsafe(-i, v, [9, 9])", "index outside"),
        ("torch.sparse_coo_tensor(i, v[1:], [9, 9])", "cannot have the indices"),
        ("torch.sparse_coo_tensor(i.float(), v, [9, 9])", "cannot have the indices"),
        ("torch.sparse_coo_tensor(i, v, [1 << 40, 1 << 40])", "cannot have shape"),
        ("torch.sparse_csr_tensor(i[0], i[1], v, [5, 5])", "do not rise from 0"),
        ("[a._indices()[1].add_(1), a.to_dense()]", "index outside a dimension of size 5"),
        ("[r.crow_indices()[1].add_(9), r @ d.t()]", "do not rise from 0"),
        ("a @ d", "cannot be multiplied"),
        ("a @ d.t().double()", "float64"),
        ("a.values()", "uncoalesced"),
        ("r.indices()", "another layout"),
        ("a + d", "only a sparse tensor"),
        *(
            (each, "does not support this operator on a sparse tensor")
            for each in split(
                "a.exp(); a.grad; a[0]; a.mul_(2); torch.cat([a, a]); a.new_zeros([1])"
            )
        ),
    ],
)
def test_errors(expression, cause):
    with pytest.raises(relight.ExecutionError, match=cause):
        load(saved(HEADER + expression), "python")(*operands())


def test_a_dense_tensor_is_added_to_a_compressed_one():
    check(["r + d", "torch.add(d, r, alpha=3)"], operands())
    with pytest.raises(NotImplementedError, match="`alpha` where a dense tensor is added"):
        load(f"{HEADER}torch.add(r, d, alpha=3)", "python")(*operands())


def test_a_transpose_that_moves_nothing_is_still_a_copy():
    writes = ["c.transpose(0, 0)._values().mul_(2).size()", "c._values().clone()"]
    archive = saved(f"{HEADER}({', '.join(writes)})")
    expected = torch.jit.load(io.BytesIO(archive))(*operands())
    torch.testing.assert_close(load(archive, "python")(*operands()), expected)
    check(["v.to_sparse().t()", "v[0].to_sparse().t()"], operands())


FROM_VALUES = """def f(a, c, r, h, d, i, v):
    v = v.detach().requires_grad_(True)
    s = torch.sparse_coo_tensor(i, v, [4, 5])
    return """


@pytest.mark.parametrize("engine", ENGINES)
def test_what_requires_grad(engine):
    flags = "s.requires_grad, s.is_leaf, s.detach().requires_grad, s._values().requires_grad"
    total = "s._values().sum() + 2 * s.coalesce().values().sum()"
    others = "a.requires_grad, a.is_leaf, a.requires_grad_(False).is_leaf"
    archive = saved(f"{FROM_VALUES}{flags}, {others}, torch.autograd.grad([{total}], [v])")
    expected = torch.jit.load(io.BytesIO(archive))(*operands())
    torch.testing.assert_close(load(archive, engine)(*operands()), expected)


class Weighted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.links = torch.nn.Parameter(operands()[1])

    def forward(self, x):
        return torch.autograd.grad([torch.sparse.mm(self.links, x).sum()], [self.links])

    @torch.jit.export
    def by_input(self, x):
        x = x.detach().requires_grad_(True)
        torch.sparse.mm(self.links, x).sum().backward()
        return x.grad, self.links.is_leaf, self.links.requires_grad

    @torch.jit.export
    def flags(self, x):
        y, links = torch.sparse.mm(self.links, x), self.links
        return y.requires_grad, y.is_leaf, links.t().is_leaf, links.detach().requires_grad

    @torch.jit.export
    def by_product(self, x):
        y = torch.sparse.mm(self.links, x)
        return torch.autograd.grad([(y * y).sum()], [y])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_product_with_a_sparse_parameter_requires_grad(engine):
    original, x = Weighted(), torch.ones(5, 2)
    module = load(original, engine)
    torch.testing.assert_close(module.by_product(x), original.by_product(x))
    assert module.flags(x) == original.flags(x)
    assert module.requires_grad_(False).flags(x) == original.requires_grad_(False).flags(x)


def test_a_sparse_parameter_stays_one_through_copies_and_casts():
    module, x = copy.deepcopy(load(Weighted(), "python")).double(), torch.ones(5, 2).double()
    module.load_state_dict(module.state_dict())
    relight.save(module, archive := io.BytesIO())
    in_torch = torch.jit.load(io.BytesIO(archive.getvalue()))
    assert module.flags(x) == in_torch.flags(x) == Weighted().double().flags(x)


class SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx, links, x):
        return torch.sparse.mm(links, x)

    @staticmethod
    def backward(ctx, gradient):
        return None, gradient


def test_a_custom_gradient_by_a_sparse_tensor_is_refused():
    @relight.script
    def f(i, v, x):
        links = torch.sparse_coo_tensor(i, v.detach().requires_grad_(True), [5, 5])
        return SparseProduct.apply(links, x).requires_grad

    with pytest.raises(NotImplementedError, match="a gradient by a sparse tensor"):
        f(*operands()[-2:], torch.ones(5, 2))


def test_a_gradient_by_a_sparse_tensor_is_refused():
    module, x = load(Weighted(), "python"), torch.ones(5, 2)
    torch.testing.assert_close(module.by_input(x), Weighted().by_input(x))
    with pytest.raises(NotImplementedError, match="a gradient by a sparse tensor"):
        module(x)
    for request in ("torch.autograd.grad([(s @ d.t()).sum()], [s])", "a.requires_grad_(True)"):
        with pytest.raises(NotImplementedError, match="a gradient by a sparse tensor"):
            load(FROM_VALUES + request, "python")(*operands())


def test_gradients_pass_through_a_product():
    source = """def f(a, c, r, h, d, i, v):
        d, v = d.detach().requires_grad_(True), v.detach().requires_grad_(True)
        y = torch.sparse.mm(torch.sparse_coo_tensor(i, v, [4, 5]), d.t()).tanh() + (r @ d.t()) ** 2
        return torch.autograd.grad([y.sum()], [d, v])"""
    archive = saved(source)
    with warnings.catch_warnings(action="ignore"):
        expected = torch.jit.load(io.BytesIO(archive))(*operands())
    torch.testing.assert_close(load(archive, "python")(*operands()), expected)
