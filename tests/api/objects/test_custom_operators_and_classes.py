"""Custom operators and classes.

Classes are held to the C++ ones in the test library that PyTorch ships.
"""

import copy
import io
import typing
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pytest
import torch
from support.against_torch import check
from support.archives.records import rewritten
from support.comparing import assert_same
from support.engines import ENGINES, load, saved
from support.graphs import verify_graph
from support.values import floats
from torch import nn

import relight
from relight.ops.registry import custom, table

LIBRARY = torch.library.Library("sample", "DEF")
for schema, body in {
    "affine(Tensor x, float gain=1.5, *, int[] shifts=[1]) -> (Tensor, int)": (
        lambda x, gain=1.5, shifts=(1,): (x * gain + sum(shifts), len(shifts))
    ),
    "affine.named(Tensor x, str how) -> Tensor": lambda x, how: x * len(how),
    "bump(Tensor(a!) x) -> Tensor(a!)": lambda x: x.add_(1),
    "look(Tensor x) -> Tensor": lambda x: x.clone(),
}.items():
    LIBRARY.define(schema)
    LIBRARY.impl(schema.partition("(")[0], body, "CPU")


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(table, "_CUSTOM", {})
    monkeypatch.setattr(custom, "_CLASSES", {})


def bump(x: np.ndarray) -> np.ndarray:
    x += 1
    return x


LOOK = "def f(x):\n  return torch.ops.sample.look(x)"


def test_operators_with_defaults_keywords_overloads_and_several_results():
    @relight.custom_op("sample::affine")
    def affine(
        x: npt.NDArray[np.float32], gain: float = 1.5, *, shifts: list[int] = (1,)
    ) -> tuple[np.ndarray, int]:
        return x * gain + sum(shifts), len(shifts)

    @relight.custom_op("sample::affine.named")
    def named(x: "np.ndarray", how: str) -> np.ndarray:
        return x * len(how)

    source = """def f(x):
  y, n = torch.ops.sample.affine(x)
  return n, torch.ops.sample.affine(y, 2.0, shifts=[3, 4]), torch.ops.sample.affine(x, "abc")"""
    check(source, (floats(2, 3),), (floats(2, 3).T,), native=False)
    assert affine(1) == (2.5, 1)
    assert relight.custom_schemas() == [
        "sample::affine(Tensor x, float gain=1.5, *, int[] shifts=[1]) -> ((Tensor, int))",
        "sample::affine.named(Tensor x, str how) -> Tensor",
    ]


@pytest.mark.parametrize("engine", ENGINES)
def test_an_operator_runs_once_for_each_call_even_on_constants(engine):
    calls = []

    @relight.custom_op("sample::look")
    def look(x: np.ndarray) -> np.ndarray:
        calls.append(x)
        return x + len(calls)

    module = load("def f(x):\n  return x + torch.ops.sample.look(torch.ones(1))", engine)
    assert not module.explain(np.zeros(1)).is_native
    assert [module(np.zeros(1)).item() for _ in range(3)] == [2, 3, 4]


@pytest.mark.parametrize("engine", ENGINES)
def test_writes_in_place_reach_the_model_and_the_caller(engine):
    relight.custom_op("sample::bump")(bump)
    source = "def f(x):\n  y = x * 2\n  torch.ops.sample.bump(y[0]).mul_(3)\n  torch.ops.sample.bump(x)\n  return y"
    check(source, (floats(2, 3),), (floats(2, 3),), native=False, engines=[engine])
    module, x = load(source, engine), np.zeros((2, 3))
    module(x[::-1])
    module.warmup(x)
    assert (x == 1).all()


class Bumps(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(2))

    def forward(self, x):
        return x + self.count

    @torch.jit.export
    def step(self):
        torch.ops.sample.bump(self.count)

    @torch.jit.export
    def reset(self):
        self.count.zero_()


def test_a_write_in_place_leaves_no_plan_stale():
    relight.custom_op("sample::bump")(bump)
    module, x = load(Bumps()), np.zeros(2, np.float32)
    assert module(x).tolist() == [0, 0]
    with pytest.raises(relight.Error, match=r"`sample::bump` raised ValueError.*read-only"):
        module.step()
    module.reset()
    for count in (1, 2):
        module.step()
        assert module(x).tolist() == [count, count]


def test_a_result_is_not_tied_to_an_array_that_the_operator_keeps():
    scratch = np.zeros(1)

    @relight.custom_op("sample::look")
    def look(x: np.ndarray) -> np.ndarray:
        return np.add(x, 1, out=scratch)

    module = load(LOOK)
    assert [result.item() for result in (module(np.ones(1)), module(np.zeros(1)))] == [2, 1]


def test_a_wrong_result_or_an_exception_names_the_operator():
    @relight.custom_op("sample::look")
    def look(x: np.ndarray) -> np.ndarray:
        return {1: "text"}[x.size]

    with pytest.raises(relight.Error, match="`sample::look`: `result` must be a tensor"):
        load(LOOK)(np.ones(1))
    with pytest.raises(relight.Error, match=r"(?s)look` raised KeyError: 2.*Call stack") as caught:
        load(LOOK)(np.ones(2))
    assert isinstance(caught.value, KeyError) and type(caught.value.__cause__) is KeyError


def test_a_change_to_a_list_is_not_silently_lost():
    @relight.custom_op("sample::affine")
    def affine(x: np.ndarray, gain: float = 1.5, *, shifts: list[int]) -> tuple[np.ndarray, int]:
        return x, shifts.pop()

    with pytest.raises(relight.Error, match="changed a list or dict"):
        load("def f(x):\n  return torch.ops.sample.affine(x, shifts=[2])")(np.ones(1))


def test_a_missing_or_mismatched_operator_says_what_to_do():
    with pytest.raises(NotImplementedError, match=r'@relight.custom_op\("sample::look"\)'):
        load(LOOK)(np.ones(1))

    @relight.custom_op("sample::look")
    def look(n: str) -> None: ...

    with pytest.raises(relight.Error, match="`n` must be `str`, not `Tensor`"):
        load(LOOK)(np.ones(1))


@pytest.mark.parametrize(
    ("signature", "cause"),
    [
        ("(x) -> int", "`x` has no annotation"),
        ("(x: int)", "its result has no annotation"),
        ("(*x: int) -> int", "any number of arguments"),
        ("(x: list) -> int", "`list` is not a TorchScript type"),
        ("(x: tuple[int, ...]) -> int", "not a TorchScript type"),
        ("(x: [int]) -> int", "not a TorchScript type"),
        ("(x: torch.Tensor) -> int", "Use `numpy.ndarray`"),
        ("(x: 'Absent') -> int", "Absent"),
        ("(x: int = 'a') -> int", "`x` must be int, not str"),
    ],
)
def test_signatures_that_are_refused(signature, cause):
    names = {"torch": torch}
    exec(f"def f{signature}: ...", names)
    with pytest.raises(relight.Error, match=cause):
        relight.custom_op("a::b")(names["f"])
    assert not relight.custom_schemas()


def test_no_custom_operator_can_collide_with_a_built_in_one():
    used = {each.schema.name.partition("::")[0] for each in table.all_operators()}
    # In an extension's namespace, the user's operator wins.
    assert used <= {*custom.RESERVED_NAMESPACES, "profiler", "torchvision", "torch_scatter"}


def test_names_that_are_refused():
    for decorator in (relight.custom_op, relight.custom_class):
        for name in ("plain", "a::b::c", "a::1", "a.b::c", bump):
            with pytest.raises(relight.Error, match="two identifiers"):
                decorator(name)
    with pytest.raises(relight.Error, match="for built-in operators"):
        relight.custom_op("aten::new")
    relight.custom_op("a::b")(bump)
    with pytest.raises(relight.Error, match="`a::b` is already registered"):
        relight.custom_op("a::b")(bump)
    relight.custom_class("a::B")(Stack)
    for name, class_ in (("a::B", Queue), ("a::C", Stack)):
        with pytest.raises(relight.Error, match="Stack is already registered as `a::B`"):
            relight.custom_class(name)(class_)


class Stack:
    def __init__(self, items: list[str]):
        self.items = items

    def push(self, item: str) -> None:
        self.items.append(item)

    def pop(self) -> str:
        return self.items.pop()

    def clone(self) -> "Stack":
        return self.of(self.items.copy())

    def merge(self, other: typing.Self) -> None:
        self.items += other._all()

    @classmethod
    def of(cls, items: list[str]) -> "Stack":
        return cls(items)

    def _all(self):
        return self.items

    def __getstate__(self) -> list[str]:
        return self.items

    def __setstate__(self, state: list[str]):
        self.items = state.copy()


QueueState = tuple[tuple[str, np.ndarray], tuple[str, list[np.ndarray]]]


class Queue:
    def push(self, x: np.ndarray) -> None:
        self.items.append(x)

    def pop(self) -> np.ndarray:
        return self.items.pop(0) if self.items else self.first

    def __getstate__(self) -> QueueState:
        return ("init_tensor", self.first), ("queue", self.items)

    def __setstate__(self, state: QueueState):
        self.first, self.items = state[0][1], state[1][1].copy()


@pytest.fixture
def classes():
    found = list(Path(torch.__file__).parent.glob("lib/*torchbind_test.*"))
    if not found:
        pytest.skip("this build of PyTorch has no test classes")
    torch.ops.load_library(found[0])
    return torch.classes._TorchScriptTesting


def register(name, class_):
    return relight.custom_class(f"_TorchScriptTesting::{name}")(class_)


def test_construction_methods_and_identity(classes):
    register("_StackString", Stack)
    source = """def f(word: str):
  a = torch.classes._TorchScriptTesting._StackString(["x"])
  a.push(word)
  b = a.clone()
  b.merge(a)
  return [b.pop(), b.pop(), b.pop(), a.pop()], a is b"""
    check(source, ("y",), ("z",), native=False)


def test_properties(classes):
    class Pair:
        def __init__(self, x: int, y: int):
            self._x, self._y = x, y

        @property
        def y(self) -> int:
            return self._y + 4

        @property
        def x(self) -> int:
            return self._x + 2

        @x.setter
        def x(self, value: int) -> None:
            self._x = value + 2

    register("_FooGetterSetter", Pair)
    source = "def f(n: int):\n  p = torch.classes._TorchScriptTesting._FooGetterSetter(1, n)\n  p.x = n\n  return p.x, p.y"
    check(source, (5,), native=False)


class Delay(nn.Module):
    """Gives back each input one call later."""

    def __init__(self, classes):
        super().__init__()
        self.queue = classes._TensorQueue(torch.zeros(2))
        self.queue.push(torch.ones(2))

    def forward(self, x):
        self.queue.push(x * 2)
        return self.queue.pop()


@pytest.mark.parametrize("frozen", [False, True])
def test_an_instance_loads_from_an_attribute_or_a_constant(classes, frozen):
    register("_TensorQueue", Queue)
    script = torch.jit.script(Delay(classes)).eval()
    if frozen:
        script = torch.jit.freeze(script)
        assert "CONSTANTS.c0" in script.code
    check(script, *[(floats(2),) for _ in range(3)], native=False)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_caller_holds_the_instance_itself(classes, engine):
    register("_TensorQueue", Queue)
    module, x = load(Delay(classes), engine), floats(2)
    verify_graph(module.forward._function.graph)
    queue = module.queue
    module.warmup(x)
    assert module.queue is queue
    assert_same(queue.items, [np.ones(2, np.float32)])
    twin = copy.deepcopy(module)
    assert_same([module(x), module(x), twin(x)], [x * 0 + 1, x * 2, x * 0 + 1])
    twin.queue = queue
    assert twin.queue is queue
    with pytest.raises(
        relight.Error, match="must be a `_TorchScriptTesting::_TensorQueue`, not Stack"
    ):
        twin.queue = Stack([])


def test_an_operator_takes_an_instance_and_the_error_lists_what_is_missing(classes):
    class Takes(nn.Module):
        def __init__(self):
            super().__init__()
            self.queue = classes._TensorQueue(torch.ones(2))

        def forward(self):
            words = torch.classes._TorchScriptTesting._StackString(["a"])
            return torch.ops._TorchScriptTesting.queue_pop(self.queue), words.pop()

    archive = saved(Takes())
    lacking = load(archive)
    with pytest.raises(NotImplementedError) as caught:
        lacking()
    for part in (
        '@relight.custom_class("_TorchScriptTesting::_TensorQueue")',
        '@relight.custom_class("_TorchScriptTesting::_StackString")',
        '@relight.custom_op("_TorchScriptTesting::queue_pop")',
    ):
        assert part in str(caught.value)
    register("_TensorQueue", Queue)
    register("_StackString", Stack)

    @relight.custom_op("_TorchScriptTesting::queue_pop")
    def queue_pop(queue: Queue) -> np.ndarray:
        return queue.pop()

    assert_same(load(archive)(), (np.ones(2, np.float32), "a"))


class WithoutState: ...


class WrongState:
    def __setstate__(self, state: int): ...


class FailingState:
    def __setstate__(self, state: typing.Any):
        raise ValueError("too old")


@pytest.mark.parametrize(
    ("class_", "cause"),
    [
        (WithoutState, "WithoutState must define `__setstate__`"),
        (WrongState, r"is `Tuple\[Tuple\[str, Tensor\].* takes `int`"),
        (FailingState, "__setstate__` raised ValueError: too old"),
    ],
)
def test_an_instance_that_cannot_load(classes, class_, cause):
    register("_TensorQueue", class_)
    with pytest.raises(relight.ArchiveError, match=cause):
        relight.load(io.BytesIO(saved(Delay(classes))))


def test_copying_needs_both_state_methods(classes):
    class OneWay:
        def __setstate__(self, state: QueueState): ...

    register("_TensorQueue", OneWay)
    with pytest.raises(relight.Error, match="_TensorQueue` can be copied only if"):
        copy.deepcopy(load(Delay(classes)))


def test_static_methods_look_up_and_use_before_initialisation():
    relight.custom_class("a::Stack")(Stack)
    assert custom.class_named("a::Stack") is custom.class_of(Stack) is custom.all_classes()[0]
    assert (
        "a::Stack.push(__torch__.torch.classes.a.Stack self, str item) -> NoneType"
        in relight.custom_schemas()
    )
    archive, stack = saved("def f(s: str):\n  return s.upper()"), "__torch__.torch.classes.a.Stack"

    def run(expression):
        change = lambda code: code.replace(b"torch.upper(s)", expression.encode())  # noqa: E731
        return load(rewritten(archive, {"code/__torch__.py": change}))("word")

    assert run(f"{stack}.of([s]).pop()") == "word"
    with pytest.raises(relight.Error, match="before it is initialised"):
        run(f"{stack}.__new__({stack}).pop()")
