"""The constructs that PyTorch writes into an archive's code, and the values that it pickles."""

import enum
import io
import math
from typing import Any, NamedTuple, Optional, Union

import numpy as np
import pytest
import torch
from support.against_torch import check
from support.archives.records import rewritten
from support.comparing import assert_same
from support.engines import ENGINES, load, saved
from support.values import floats
from torch import Tensor, nn

import relight


def test_loops_with_early_exits():
    def f(x, n: int):
        i = 0
        while i < n:
            i += 1
            if i == 3:
                continue
            if i > 6:
                break
            x = x + i
        for j in range(n, 0, -2):
            if j == 2:
                return x, j
            x, i = x * 0.5, j
        return x, i

    check(f, *[(floats(2), n) for n in (0, 1, 4, 9, 10)])


def test_loop_variables_swap_at_once():
    check(
        "def f(n: int):\n  a, b = 0, 1\n  for _ in range(n):\n    a, b = b, a\n  return a, b",
        (0,),
        (1,),
        (4,),
    )


def test_optionals_and_unions():
    def f(x: Optional[Tensor], u: Union[int, float, list[int], str]):  # noqa: UP007, UP045
        y = torch.ones(1) if x is None else x
        if isinstance(u, int):
            return y + u
        if isinstance(u, list):
            return y * len(u)
        return y if isinstance(u, str) else -y

    check(f, (None, 2), (floats(1), 2.0), (None, [1, 2]), (floats(1), "s"))
    assert_same(load(f)(None, []), np.zeros(1, np.float32))


def test_an_empty_list_of_unknown_type_is_refused():
    source = "def f(u: Union[List[int], List[str]]):\n  return isinstance(u, List[int])"
    assert (load(source)([1]), load(source)(["a"])) == (True, False)
    with pytest.raises(relight.Error, match="do not tell its type"):
        load(source)([])


def test_constants():
    check(
        "def f(n: int):\n  return (n, -9223372036854775807 - 1, float('-inf'), 1e-320, 'é\\n\"\\\\', [1.5], {'k': [n]}, None, 1 - 2j)",
        (1,),
    )


def test_a_complex_constant_that_is_not_finite():
    assert load("def f():\n  return complex(2.0, float('-inf'))")() == complex(2, -math.inf)


def test_tolist_and_implicit_numbers():
    source = (
        "def f(x, n):\n  values: List[List[int]] = x.tolist()\n  return values, torch.zeros(n, 2)"
    )
    check(source, (np.array([[1, 2, 3]]), np.array(2)), (np.array([[4, 2, 3]]), np.array(1)))


class Color(enum.Enum):
    RED = 1
    BLUE = 2


class Point(NamedTuple):
    x: Tensor
    label: Optional[str]  # noqa: UP045


@torch.jit.script
class Tally:
    def __init__(self, count: int):
        self.count = count

    def __enter__(self):
        self.count += 1
        return self.count

    def __exit__(self, kind: Any, value: Any, trace: Any):
        self.count += 10

    def __lt__(self, other: "Tally"):
        return self.count < other.count


@torch.jit.interface
class Layer(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        pass


class Rich(nn.Module):
    layer: Layer
    point: Point

    def __init__(self):
        super().__init__()
        self.layer, self.color, self.tally = nn.Tanh(), Color.RED, Tally(1)
        self.point = Point(torch.ones(2), None)
        self.table, self.big, self.place, self.z = (
            {"é": [1.5]},
            -(2**40),
            torch.device("cpu"),
            1 + 2j,
        )

    @property
    def doubled(self):
        return self.big * 2

    def forward(self, point: Point, color: Color = Color.BLUE, scale: float = -math.inf):
        if color == self.color:
            scale = float(color.value)
        return Point(self.layer.forward(point.x) * scale + self.point.x, color.name), color

    @torch.jit.export
    def count(self, fails: bool):
        with self.tally as entered:
            assert not fails, "asked to"
        return entered, self.tally.count

    @torch.jit.export
    def least(self, first: Tally, count: int):
        tallies = [first, Tally(count)]
        tallies.sort()
        return tallies[0]


@pytest.fixture(params=ENGINES)
def rich(request):
    return load(Rich(), request.param)


def test_attributes_of_every_kind_load(rich):
    assert (rich.table, rich.big, rich.place, rich.z, rich.doubled) == (
        {"é": [1.5]},
        -(2**40),
        "cpu",
        1 + 2j,
        -(2**41),
    )
    assert (rich.color.name, rich.color.value, rich.tally.count, rich.point.label) == (
        "RED",
        1,
        1,
        None,
    )


def test_enums_named_tuples_and_interfaces(rich):
    for _ in range(2):
        x = floats(2)
        point, color = rich(Point(x, "a"), Color.RED)
        assert (type(point).__name__, point.label, color) == ("Point", "RED", rich.color)
        assert_same(point.x, np.tanh(x) + 1)
        assert_same(rich(point, color)[0].x, np.tanh(point.x) + 1)
    point, color = rich((np.ones(2, np.float32), None))
    assert (point.x.tolist(), color.name) == ([-math.inf] * 2, "BLUE")


def test_a_context_manager_exits_on_an_error_too(rich):
    assert [rich.count(False), rich.count(False)] == [(2, 12), (13, 23)]
    with pytest.raises(AssertionError, match="asked to"):
        rich.count(True)
    assert rich.tally.count == 34


def test_instances_go_in_and_come_out(rich):
    assert rich.least(Tally(5), 3).count == 3
    assert rich.least(rich.tally, 3) is rich.tally


def add_one(module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0] + 1,)


def times_input(module, inputs: tuple[Tensor], output: Tensor):
    return output * inputs[0]


def test_calling_a_module_runs_its_hooks():
    module = nn.Tanh()
    module.register_forward_pre_hook(add_one)
    module.register_forward_hook(times_input)
    check(module, (floats(3),), (floats(3),))
    check(nn.Sequential(module), (floats(3),))
    assert_same(load(module).forward(np.ones(1)), np.tanh(np.ones(1)))


class Restored(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.ones(2, 2)

    @torch.jit.export
    def __getstate__(self):
        return self.weight, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[Tensor, bool]):
        self.weight = state[0] * 3
        self.training = state[1]

    def forward(self, x):
        return x @ self.weight


def test_setstate_runs_while_loading():
    check(Restored(), (floats(2),))


def test_names_that_python_would_not_take():
    layers = nn.Sequential()
    for name in ("lambda", "from", "0", "a/b c", "_relight", "__class__x"):
        layers.add_module(name, nn.Linear(2, 2))
    traced = torch.jit.trace(layers, torch.zeros(2))
    check(traced, (floats(2),))
    assert list(load(traced).state_dict()) == list(layers.state_dict())


def test_frozen_modules_and_shared_storage():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            whole = torch.arange(6.0)
            self.head, self.tail = whole[:4], whole[2:].view(2, 2).t()

        def forward(self, x):
            self.head.add_(x)
            return self.tail + 0

    check(Tied(), (floats(4),), (floats(4),), native=False)
    check(
        torch.jit.freeze(
            torch.jit.script(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ELU()).eval())
        ),
        (floats(2, 3),),
    )


@pytest.mark.parametrize("version", [1, 3, 4, 5, 10])
def test_an_older_archive_keeps_the_older_meanings(version):
    archive = saved("def f(n):\n  return n / 2, n / n.flip([0]), torch.full([1], 3), 1 / len(n)")
    archive = rewritten(archive, {"version": lambda _: b"%d\n" % version})
    check(archive, (np.array([7, -3]),), native=version >= 4)
    assert load(archive)(np.array([7, -3]))[0].tolist() == ([3, -1] if version < 4 else [3.5, -1.5])


def test_octal_escapes_are_utf8_bytes():
    archive = saved("def f():\n  return 'x'")
    check(
        rewritten(
            archive, {"code/__torch__.py": lambda code: code.replace(b'"x"', rb'"\303\251\\303"')}
        ),
        (),
    )


def test_a_model_traced_on_a_gpu_runs_on_the_cpu():
    module = load("def f(x):\n  return x.to(torch.device('cuda:0')) + torch.ones(1, device='cuda')")
    assert module(np.ones(1)).tolist() == [2]


def test_the_gradient_mode_is_a_calls_own():
    def f(x):
        before = torch.is_grad_enabled()
        with torch.no_grad():
            inside = torch.is_grad_enabled()
        torch.set_grad_enabled(bool(x))
        return before, inside

    for engine in ENGINES:
        module = relight.load(io.BytesIO(saved(f)), engine=engine)
        assert [module(np.array(value)) for value in (1, 0, 0, 1)] == [(True, False)] * 4


def test_a_keyword_inside_single_quotes_stays_text():
    archive = rewritten(
        saved('def f():\n  return "x"'),
        {"code/__torch__.py": lambda code: code.replace(b'"x"', b"'lambda \"from'")},
    )
    assert load(archive)() == torch.jit.load(io.BytesIO(archive))() == 'lambda "from'


@torch.jit.interface
class Layer(nn.Module):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        pass


def test_a_submodule_is_chosen_by_a_computed_index_or_key():
    class Chooser(nn.Module):
        def __init__(self):
            super().__init__()
            self.listed = nn.ModuleList([nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)])
            self.named = nn.ModuleDict({"relu": nn.ReLU(), "gelu": nn.GELU()})

        def forward(self, x, index: int, key: str):
            first: Layer = self.listed[index]
            second: Layer = self.named[key]
            return second.forward(first.forward(x))

    check(Chooser(), *[(floats(3), *pair) for pair in ((2, "gelu"), (1, "relu"), (0, "gelu"))])
