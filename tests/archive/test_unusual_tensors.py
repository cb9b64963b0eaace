"""Attributes that are sparse, lazily conjugated or negated, or beyond what relight computes with."""

import copy
import io
import pickle

import numpy as np
import pytest
from support.archives.records import rewritten
from support.engines import ENGINES, load, no_fallback, saved
from support.optional_torch import torch

import relight
from relight.archive import bounds

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:ComplexHalf")
assert_close = torch.testing.assert_close


def torch_load(archive):
    return torch.jit.load(io.BytesIO(archive))


class Convolves(torch.nn.Module):
    def __init__(self, links):
        super().__init__()
        self.register_buffer("links", links)
        self.weight = torch.nn.Parameter(torch.arange(6.0).view(2, 3), requires_grad=False)

    def forward(self, x):
        return torch.sparse.mm(self.links, x @ self.weight).relu()

    @torch.jit.export
    def rescale(self):
        self.links = self.links * 2


def links(layout, seed=0):
    torch.manual_seed(seed)
    return torch.randn(5, 5).relu().to_sparse(layout=layout)


LAYOUTS = pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
X = torch.linspace(-1, 2, 10).view(5, 2)


@LAYOUTS
def test_a_plan_follows_a_sparse_buffer(layout):
    eager, other = Convolves(links(layout)), Convolves(links(layout, seed=1))
    module = load(eager)
    assert_close(module(X), eager(X))
    twin = copy.deepcopy(module)
    with no_fallback():
        assert_close(module(-X), eager(-X))
    module.load_state_dict(other.state_dict())
    assert_close((module(X), twin(X)), (other(X), eager(X)))
    twin.rescale()
    assert_close((module(X), twin(X)), (other(X), 2 * eager(X)))


@LAYOUTS
def test_a_sparse_buffer_survives(layout):
    eager = Convolves(links(layout)).eval()
    module, emptied = load(eager, "python"), load(Convolves(links(layout, seed=1)), "python")
    held = module.state_dict()["links"]
    assert (held.layout, held.shape) == (str(layout)[-3:], (5, 5))
    assert held.values.tolist() == eager.links.values().tolist() and not held.values.flags.writeable
    emptied.load_state_dict(pickle.loads(pickle.dumps(module.state_dict())))
    frozen, scripted = relight.freeze(module), relight.script(eager)
    others = [
        emptied,
        frozen,
        scripted,
        pickle.loads(pickle.dumps(module)),
        relight.to_torch(module),
    ]
    others += [torch_load(each.save_to_buffer()) for each in (module, frozen, scripted)]
    others.append(load(torch.jit.freeze(torch.jit.script(eager)), "python"))
    for each in others:
        assert_close(each(X), eager(X))
    assert_close(module.double()(X.double()), eager.double()(X.double()))


@pytest.mark.parametrize("engine", ENGINES)
def test_sparse_arguments_and_results(engine):
    module = load("def f(a, x):\n  return a.t(), a @ x", engine)
    a = links(torch.sparse_coo)
    given = relight.SparseArray("coo", (5, 5), (a.indices().numpy(),), a.values().numpy())
    for _ in range(2):
        assert_close(module(a, X), (a.t(), a @ X))
        assert_close(module(a.to_dense(), X), (a.to_dense().t(), a @ X))
        transposed, product = module(given, X.numpy())
        assert transposed.indices[0].tolist() == a.indices().flip(0).tolist()
        assert_close(torch.from_numpy(product), a @ X)


@pytest.mark.parametrize(
    ("layout", "record", "position", "index", "cause"),
    [
        (torch.sparse_coo, 0, 0, 5, "index outside a dimension of size 5"),
        (torch.sparse_coo, 0, -1, -1, "index outside"),
        (torch.sparse_csr, 0, 0, 1, "do not rise from 0"),
        (torch.sparse_csr, 0, 2, 1 << 62, "do not rise from 0"),
        (torch.sparse_csr, 0, -1, 6, "do not rise from 0"),
        (torch.sparse_csr, 1, -1, 5, "index outside"),
    ],
)
def test_sparse_indices_are_checked_at_load(layout, record, position, index, cause):
    def change(data):
        indices = np.frombuffer(data, np.int64).copy()
        indices[position] = index
        return indices.tobytes()

    archive = rewritten(
        saved(Holds(torch.eye(5).to_sparse(layout=layout))), {f"data/{record}": change}
    )
    with pytest.raises(relight.ArchiveError, match=cause):
        load(archive)


def test_expanded_indices_cannot_be_countless():
    indices, values = torch.zeros(1, 1, dtype=torch.int64), torch.ones(1)
    many = torch.sparse_coo_tensor(
        indices.expand(1, 1 << 40), values.expand(1 << 40), (3,), check_invariants=False
    )
    with pytest.raises(relight.ArchiveError, match="more indices than their storage"):
        load(Holds(many))


def test_checking_expanded_indices_counts_as_memory(monkeypatch):
    monkeypatch.setattr(bounds, "LOADING_BYTES", 8 << 20)
    stored = torch.zeros(1 << 16, dtype=torch.int64)

    def holding(indices):
        values = torch.ones(1).expand(indices.size(1))
        sizes = (3,) * len(indices)
        return Holds(torch.sparse_coo_tensor(indices, values, sizes, check_invariants=False))

    load(holding(stored.expand(20, -1)), "python")
    with pytest.raises(relight.LimitError, match="more memory, beyond its tensors"):
        load(holding(stored[:1].expand(1, 64 * len(stored))), "python")


class Holds(torch.nn.Module):
    def __init__(self, value, other=None):
        super().__init__()
        self.value, self.other = value, torch.zeros(1) if other is None else other

    def forward(self, x, use: bool = False):
        return x + self.value if use else x + 1

    @torch.jit.export
    def write(self, to_other: bool):
        (self.other if to_other else self.value).add_(1).mul_(3)
        return self.value.clone()


def lazy_views():
    z, x = torch.tensor([[1 + 2j, 3 - 4j], [5j, 6]]), torch.tensor([1.0, -2.0])
    return [(z.conj(), z), (z.mH[1], z), (x._neg_view(), x), (z.conj()._neg_view(), z)]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("case", range(4))
def test_conjugated_and_negated_views(case, engine):
    view, base = lazy_views()[case]
    for is_shared in (False, True):
        archive = saved(Holds(view, base if is_shared else None))
        ours, theirs = load(archive, engine), torch_load(archive)
        again = torch_load(ours.save_to_buffer())
        for _ in range(2):
            assert_close(ours(torch.ones(2), True), theirs(torch.ones(2), True))
            expected = theirs.write(is_shared)
            assert_close(torch.from_numpy(ours.write(is_shared)), expected)
            assert_close(again.write(is_shared), expected)


@pytest.mark.parametrize(
    "kind", ["uint16", "uint64", "float8_e4m3fn", "complex32", "bits8", "meta"]
)
def test_what_relight_lacks_fails_only_when_it_is_used(kind):
    if kind == "meta":
        value = torch.empty(3, 2, device="meta")[1:]
    else:
        value = torch.arange(48, dtype=torch.uint8).view(getattr(torch, kind))[1::2]
    eager, x = Holds(value).eval(), torch.ones(1)
    modules = [load(eager, engine) for engine in ENGINES]
    modules += [relight.script(eager), pickle.loads(pickle.dumps(modules[0]))]
    for module in [*modules, copy.deepcopy(modules[0]), relight.freeze(modules[0])]:
        assert_close(module(x), x + 1)
        with pytest.raises(relight.ExecutionError, match=f"{kind}.*, which `value` has"):
            module(x, True)
    copies = [torch_load(each.save_to_buffer()) for each in modules]
    for kept in (each.value for each in [*copies, relight.to_torch(modules[0])]):
        assert (kept.dtype, kept.device, kept.shape) == (value.dtype, value.device, value.shape)
        if kind != "meta":
            assert kept.storage_offset() == 1 and kept.stride() == (2,)
            assert kept.untyped_storage().tolist() == list(range(48))


def test_the_state_dict_has_the_dtypes_that_numpy_has():
    eager = torch.nn.Identity()
    eager.register_buffer("ids", torch.tensor([[1, 2], [3, 65535]]).to(torch.uint16).t())
    eager.register_buffer("scale", torch.tensor(0.5).to(torch.float8_e5m2))
    state = load(eager).state_dict()
    assert (state["ids"].dtype, state["ids"].tolist()) == (np.uint16, [[1, 3], [2, 65535]])
    assert (state["scale"].dtype.name, float(state["scale"])) == ("float8_e5m2", 0.5)
