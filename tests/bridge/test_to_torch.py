"""`relight.to_torch`. The answers are those of PyTorch's runtime, or of the eager original."""

import copy
import enum
import io
import math
from itertools import product
from typing import NamedTuple

import pytest
import torch
from support.against_cpython import define
from support.engines import load, saved
from support.tied_module import Tied
from torch import nn
from torch.testing import assert_close

import relight


class Traced(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 2)

    def forward(self, x):
        rows = x.reshape(x.size(0) * 2, x.size(1) // 2)
        offsets = torch.zeros(rows.size(0), 1) + torch.tensor([1.0, 2.0]).to("cpu")
        return self.layer(rows) + offsets


def traced():
    return load(torch.jit.trace(Traced(), torch.randn(3, 8)))


ROUTES = {"loaded": load, "scripted": relight.script}
by_each_route = pytest.mark.parametrize("convert", ROUTES.values(), ids=ROUTES)


@by_each_route
def test_it_trains_as_the_original_does(convert):
    eager = Tied()
    module = relight.to_torch(convert(eager))
    assert list(module.state_dict()) == list(eager.state_dict())
    assert [name for name, _ in module.named_parameters()] == [*dict(eager.named_parameters())]
    x = torch.randn(5, 3)
    for each in (eager, module):
        optimizer = torch.optim.SGD(each.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            each(x).square().mean().backward()
            optimizer.step()
    assert_close(module.state_dict(), eager.state_dict())
    assert_close(module.eval()(x, gain=3), eager.eval()(x, gain=3))
    assert module.calls == 4


def test_it_has_the_state_of_that_moment_and_then_its_own():
    eager, x = Tied().eval(), torch.randn(2, 3)
    loaded = load(eager)
    loaded.shift(1.0)
    module = relight.to_torch(loaded)
    assert module.shift(2) == "2."
    eager.shift(3.0)
    assert_close(module(x), eager(x))
    assert loaded.table.tolist() == [1, 2, 3, 4, 5, 6]


@by_each_route
def test_copies_casts_and_other_weights(convert):
    eager, x = Tied().eval(), torch.randn(2, 3)
    module = relight.to_torch(convert(eager))
    doubled = copy.deepcopy(module).double()
    assert doubled.second.weight is doubled.first.weight is doubled.again.weight
    assert doubled.history[0].dtype == doubled(x.double()).dtype == torch.float64
    assert_close(doubled(x.double()).float(), module(x))
    other = Tied().eval()
    module.load_state_dict(other.state_dict(), assign=True)
    assert_close(module(x), other(x))


@pytest.mark.parametrize("device", ["meta", "cuda"])
@pytest.mark.parametrize(
    ("make", "width"),
    [
        (lambda: load(Tied()), 3),
        (lambda: relight.script(Tied()), 3),
        (traced, 8),
        (lambda: relight.trace(Traced(), torch.randn(3, 8)), 8),
    ],
    ids=["loaded", "scripted", "traced by torch", "traced"],
)
def test_nothing_is_pinned_to_the_cpu(make, width, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    script, x = make(), torch.randn(4, width)
    module = relight.to_torch(script).to(device)
    result = module(x.to(device))
    result.sum().backward()
    assert {result.device.type, *(p.grad.device.type for p in module.parameters())} == {device}
    assert len([*module.parameters()]) == len([*relight.to_torch(script).parameters()])
    if device == "cuda":
        assert_close(result.cpu(), script(x), atol=1e-3, rtol=1e-3)
        with pytest.raises(relight.Error, match="to_torch"):
            script(x.cuda())


def test_traced_sizes_stay_symbolic_under_export():
    script = traced()
    program = torch.export.export(
        relight.to_torch(script), (torch.randn(3, 8),), dynamic_shapes=[{0: torch.export.Dim("n")}]
    )
    x = torch.randn(7, 8)
    assert_close(program.module()(x), script(x))


def doubling(module, inputs: tuple[torch.Tensor], result: torch.Tensor):
    return result * 2


@by_each_route
def test_saved_hooks_run_once_and_new_ones_run_too(convert):
    eager, seen, x = nn.Sequential(nn.Linear(2, 2), nn.Tanh()), [], torch.randn(2)
    eager[0].register_forward_hook(doubling)
    eager.register_forward_hook(doubling)
    module = relight.to_torch(convert(eager))
    module.get_submodule("1").register_forward_hook(lambda *args: seen.append(args[2]))
    assert_close(module(x), eager(x))
    assert_close(seen, [eager(x) / 2])


def outcome(function, args):
    try:
        return repr(function(*copy.deepcopy(args)))
    except Exception:
        return "it raises"


INTS, FLOATS = [0, 3, -7, 2**62, -(2**63)], [0.0, -2.5, 0.1, 1e300, math.inf, math.nan]
TEXTS = ["", "a b", "héé", "{} %s"]
PROGRAMS = [
    ("a: int, b: int", "a + b, a * b, -a, a << b, a / b, a < 0.5 * b", product(INTS, INTS)),
    ("a: int, b: int", "a // b, a % b, max(a, 0.5)", product(INTS, [3, -2])),
    ("a: float, b: float", "a / b, a // b, a % b, min(a, b), str(a)", product(FLOATS, FLOATS)),
    ("a: float", "math.sqrt(a), math.log(a), round(a), a ** 3, '%d %e' % (a, a)", zip(FLOATS)),
    ("a: float", "int(a), math.floor(a), hash(a)", zip(FLOATS[:3])),
    ("s: str", "len(s), s.upper(), s.find('b'), s.format([1.0, 0.1], s), hash(s)", zip(TEXTS)),
    ("s: str", "[ord(c) for c in s[1:]], s < 'h', s.split('a')", zip(TEXTS)),
    ("d: Dict[str, int]", "d.keys(), d.popitem(), d", [({"a": 1, "b": 2},), ({},)]),
    ("x: Tensor", "str(x), x.dtype, x.size() + [1], x.split(1)", [(torch.eye(2) / 3,)]),
    ("x: Tensor", "torch.margin_ranking_loss(x, -x, -x)", [(torch.arange(3.0),)]),
    (
        "x: Tensor",
        "aten.__interpolate(x, None, 1.7, 'linear', False)",
        [(torch.arange(5.0).view(1, 1, 5),)],
    ),
    (
        "v: Union[int, List[int], Tensor]",
        "isinstance(v, int), isinstance(v, List[int])",
        [(1,), ([1],), (torch.ones(1),)],
    ),
]


@pytest.mark.parametrize(("formals", "result", "calls"), PROGRAMS, ids=[p[1] for p in PROGRAMS])
def test_numbers_and_strings_mean_what_they_do_in_the_archive(formals, result, calls):
    archive = saved(f"def f({formals}):\n  return {result}")
    theirs, module = torch.jit.load(io.BytesIO(archive)), relight.to_torch(load(archive))
    outcomes = [(outcome(module, args), outcome(theirs, args)) for args in calls]
    assert [ours for ours, _ in outcomes] == [expected for _, expected in outcomes]
    assert any(expected != "it raises" for _, expected in outcomes)


def tangled(xs: list[int], n: int):
    a, b, total = 0, 1, xs.pop() - xs.pop()
    for i in range(n):
        a, b = b, a + b
        if i == 4:
            continue
        total += xs[0] + len(xs)
        xs.append(a)
        if total > 60:
            break
        n -= 1
    while a > 2 and n > 0:
        a, n = n, a - 1
    first = xs[0]
    xs[0] = xs.pop()
    return a, b, total, first, xs


@by_each_route
@pytest.mark.parametrize("n", [0, 3, 6, 20])
def test_effects_and_assignments_keep_their_order(convert, n):
    assert relight.to_torch(convert(tangled))([4, 5, 9, 2], n) == tangled([4, 5, 9, 2], n)


class Side(enum.Enum):
    LEFT = 1
    RIGHT = 2


class Span(NamedTuple):
    start: int
    side: Side


def turned(span: Span, side: Side):
    assert span.start >= 0, "it starts too soon"
    future = torch.jit.fork(tangled, [1, 2, 3, 4], span.start)
    return Span(torch.jit.wait(future)[0], Side.LEFT if side == Side.RIGHT else Side.RIGHT)


def test_enums_named_tuples_futures_and_errors():
    module = relight.to_torch(load(turned))
    result = module(Span(1, Side.LEFT), Side.RIGHT)
    assert (result.start, result.side.name) == (1, "LEFT")
    with pytest.raises(AssertionError, match="it starts too soon"):
        module(Span(-1, Side.LEFT), Side.LEFT)


OFFSET = torch.tensor([1.0, 2.0])


def source(x: torch.Tensor, *gains: float, power: int = 2):
    try:
        label = f"{len('héé')} {1 / power:.2f}"
    except ZeroDivisionError:
        label = "none"
    return sum(x**power * gain for gain in gains) + OFFSET, label


def test_a_script_function_keeps_pythons_meaning():
    module, x = relight.to_torch(relight.script(source)), torch.randn(2, requires_grad=True)
    for power in (0, 3):
        result, label = module(x, 1.0, 2.0, power=power)
        assert_close(result, source(x, 1.0, 2.0, power=power)[0])
        assert label == source(x, power=power)[1]
    assert_close(torch.autograd.grad(result.sum(), x)[0], 9 * x**2)
    assert module.to("meta")(x.to("meta"), 1.0)[0].is_meta
    with pytest.raises(TypeError, match="`power` was compiled as int"):
        module(x, power=0.5)


class PartlyPython(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.calls = nn.Parameter(torch.ones(2)), 0

    @torch.jit.ignore
    def count(self):
        self.calls += 1

    @torch.jit.ignore
    def weighted(self, x) -> torch.Tensor:
        self.count()
        return x * self.weight

    def forward(self, x):
        return self.calls + self.weighted(x) * self.calls


def test_ignored_methods_get_the_new_module():
    module = relight.to_torch(relight.script(PartlyPython()))
    module(torch.ones(2))
    result = module(torch.ones(2))
    result.sum().backward()
    assert (result.tolist(), module.weight.grad.tolist()) == ([3, 3], [2, 2])


def test_a_custom_operator_is_pytorchs_of_that_name():
    with torch.library._scoped_library("eager_sample", "DEF") as library:
        library.define("twice(Tensor x) -> Tensor")
        library.impl("twice", lambda x: x * 2, "CompositeImplicitAutograd")
        archive = saved("def f(x):\n  return torch.ops.eager_sample.twice(x)")

        @relight.custom_op("eager_sample::twice")
        def twice(x: relight.Tensor) -> relight.Tensor:
            return x * 2

        module = relight.to_torch(load(archive))
        assert module(torch.ones(1)).tolist() == [2]
    with pytest.raises(NotImplementedError, match="register the operator `eager_sample::twice`"):
        module(torch.ones(1))


def test_what_it_refuses():
    quantized = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(2, 2)))
    with pytest.raises(relight.Error, match="packed weights"):
        relight.to_torch(load(quantized))
    with pytest.raises(TypeError, match="not Linear"):
        relight.to_torch(nn.Linear(1, 1))


@pytest.mark.parametrize("name", ["model", "state", "others"])
def test_a_script_may_be_named_like_a_variable_of_the_generated_code(name):
    script = relight.script(define(f"def {name}(n: int):\n return n + 1")[name])
    assert relight.to_torch(script)(1) == 2
