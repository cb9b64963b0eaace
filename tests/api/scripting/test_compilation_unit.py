"""`relight.CompilationUnit`."""

import collections
import dataclasses
import enum
import inspect
import sys
import types

import numpy as np
import pytest
from support.comparing import assert_same
from support.engines import ENGINES
from support.optional_torch import torch
from support.values import floats

import relight

PROGRAM = '''
"""A module."""
from __future__ import annotations
import math
from dataclasses import dataclass, field
from enum import Enum, Flag, auto
from typing import ClassVar, NamedTuple, Optional

LOW, HIGH = -1, 2 ** 3
SQUARES = {n: n * n for n in range(HIGH)}
MASK = 1 | 4
Number = int | float

class Mode(Enum):
    SUM = auto()
    MAX = auto()

    def apply(self, a: Number, b: Number) -> Number:
        return a + b if self is Mode.SUM else max(a, b)

class Access(Flag):
    READ = 1
    WRITE = 2
    BOTH = READ | WRITE

class Cell(NamedTuple):
    row: int
    next: Optional[Base] = None

@dataclass(order=True)
class Base:
    items: list[int] = field(default_factory=lambda: [LOW])
    made: ClassVar[int] = 0

    @property
    def size(self) -> int:
        return len(self.items)

    @size.setter
    def size(self, n: int) -> None:
        self.items = [0] * n

    @staticmethod
    def root(x: float = math.pi) -> float:
        return math.sqrt(x)

class Child(Base):
    def __init__(self, n: int) -> None:
        super().__init__()
        self.size += n

def shout(text):
    return text.upper()

def main(mode: Mode = Mode.MAX, *, start: Cell = Cell(3)):
    return [mode.apply(LOW, 0.5), SQUARES[start.row], MASK, Access.BOTH.value, repr(Child(1)), Base() < Base([0]), Base.root(), shout("a"), str(start)]
'''


@pytest.mark.parametrize("engine", ENGINES)
def test_a_unit_means_what_its_text_means_to_python(engine, monkeypatch):
    monkeypatch.setitem(sys.modules, "program", types.ModuleType("program"))
    python = vars(sys.modules["program"])
    exec(PROGRAM, python)
    unit = relight.CompilationUnit(PROGRAM, engine=engine)
    assert unit.main() == python["main"]()
    assert unit.main(unit.Mode.SUM, start=unit.Cell(2)) == python["main"](
        python["Mode"].SUM, start=python["Cell"](2)
    )
    child = unit.Child(2)
    assert (child.items, child.size, unit.Mode.SUM.apply(1, 2)) == ([0, 0, 0], 3, 3)


def test_torchscript_text_runs_as_in_torch():
    source = """
def blend(x, ys: List[Tensor], weight: Optional[float] = None) -> Tuple[Tensor, Dict[str, int]]:
    total = torch.zeros_like(x, dtype=torch.float64)
    for y in ys:
        total += torch.tanh(y) * (0.5 if weight is None else weight)
    return total, torch.jit.annotate(Dict[str, int], {})
"""
    x, y = floats(2), floats(2)
    expected, _ = torch.jit.CompilationUnit(source).blend(torch.tensor(x), [torch.tensor(y)])
    actual = relight.CompilationUnit(source).blend(x, [y])
    np.testing.assert_allclose(actual[0], expected.numpy(), rtol=1e-6, strict=True)
    assert actual[1] == {}


TEXT = (
    'def f(n: int) -> str:\n    # Ünï\n    if n:\n        return """a\n    b"""\n    return "é"\n'
)


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        "\ufeff" + TEXT,
        TEXT.replace("\n    ", "\n\t").replace("\n\t    ", "\n\t\t").replace("\n\tb", "\n    b"),
        "\n# note\n  " + TEXT.replace("\n    ", "\n      ").replace("\n      b", "\n    b"),
        TEXT.rstrip(),
    ],
)
def test_text_as_people_save_it(text):
    unit = relight.CompilationUnit(text)
    assert (unit.f(1), unit.f(0)) == ("a\n    b", "é")


def test_indented_text_keeps_its_line_numbers():
    with pytest.raises(relight.CompileError, match=r"^<string>:3:16: error: `nope`"):
        relight.CompilationUnit("\n    def f():\n        return nope\n")


def test_define_adds_to_a_unit_or_leaves_it_as_it_was():
    unit = relight.CompilationUnit()
    unit.define("def one() -> int:\n return 1")
    with pytest.raises(relight.CompileError):
        unit.define("def one() -> int:\n return 2\ndef bad() -> int:\n return ''")
    unit.define("def two(n: int = 2) -> int:\n return one() * n")
    assert unit.two() == 2 and unit.find_function("bad") is None
    assert unit.get_functions() == [unit.one, unit.find_function("two")] and "two" in dir(unit)
    assert str(inspect.signature(unit.two)) == "(n: 'int' = 2) -> 'int'"
    with pytest.raises(AttributeError, match="did you mean `two`"):
        unit.tw0o()


def test_the_callers_namesakes_stand_for_the_units_classes():
    unit = relight.CompilationUnit(
        "class Side(Enum):\n LEFT = 1\nclass Cell(NamedTuple):\n row: int\n"
        "class Box:\n def __init__(self, n: int):\n  self.n = n\n"
        "def f(side: Side, cells: List[Cell], box: Box) -> int:\n return side.value + cells[0].row + cells[1].row + box.n"
    )
    side, cell = enum.Enum("Side", "LEFT UP"), collections.namedtuple("Cell", "row")
    box = dataclasses.make_dataclass("Box", ["n"])(1000)
    assert unit.f(side.LEFT, [cell(10), (100,)], box) == 1111
    with pytest.raises(TypeError, match="`side` must be Side"):
        unit.f(side.UP, [], box)


def test_python_runs_none_of_the_text(tmp_path):
    target = tmp_path / "written"
    call = f"open({str(target)!r}, 'w')"
    for source in (
        f"X = {call}",
        f"def f(x={call}): pass",
        f"@{call}\ndef f(): pass",
        f"class C({call}): pass",
        f"def f(x: {call}): pass",
    ):
        with pytest.raises(relight.CompileError):
            relight.CompilationUnit(source)
    assert not target.exists()


def test_tensor_constants():
    unit = relight.CompilationUnit(
        "W = torch.arange(3.0)\nKIND = torch.int8\ndef f(x):\n return (x * W).to(KIND)"
    )
    assert_same(unit.f(np.full(3, 2, np.float32)), np.array([0, 2, 4], np.int8))


def lines(template, count):
    return "".join(template.format(i=i) for i in range(count))


@pytest.mark.parametrize(
    "body",
    [
        lines(" if n == {i}:\n  return {i} * 2\n", 300) + " return -1",
        " if n < 0:\n  r = -1\n"
        + lines(" elif n == {i}:\n  r = {i} * 2\n", 300)
        + " else:\n  r = -1\n return r",
        " match n:\n" + lines("  case {i}:\n   return {i} * 2\n", 300) + " return -1",
        lines(" assert n != -{i} - 1\n", 300) + " return n",
        " return " + " or ".join(f"n == {i}" for i in range(300)),
        " return " + " + ".join(["n"] * 900),
        " return " + lines("{i} * 2 if n == {i} else ", 150) + "-1",
        lines(" x{i} = []\n x{i}.append(n)\n", 60) + " return x59",
        " return g0(n)\n"
        + "".join(f"def g{i}(n): return g{i + 1}(n) + 1\n" for i in range(80))
        + "def g80(n): return n",
    ],
    ids=["returns", "elifs", "cases", "asserts", "ors", "sum", "choices", "lists", "calls"],
)
def test_long_programs(body):
    source, python = f"def f(n: int):\n{body}\n", {}
    exec(source, python)
    unit = relight.CompilationUnit(source, engine="python")
    assert [unit.f(n) for n in (0, 7, 149, 299, 300)] == [
        python["f"](n) for n in (0, 7, 149, 299, 300)
    ]
