"""Random programs mean after the passes what they mean to PyTorch.

In a widened run, a few programs in a thousand meet faults of PyTorch's own: an internal assertion,
or a write through `type_as` that it drops as dead. The unoptimised module then disagrees too.
"""

import copy
import io
import random

import pytest
import torch
from support import ENGINES, assert_same, floats, load, saved, torch_call
from test_graphs import check as verify
from test_views_and_writes import PROGRAMS
from test_views_and_writes import program as views_and_writes_program

import relight
from relight.passes.pipeline import PASSES

HELPERS = """
def pick(self, v: Optional[int], w: int) -> int:
  return w if v is None else v + 0
def grow(self, items: List[int], v: int) -> List[int]:
  items.append(v)
  return items
def swap(self, pair: Tuple[int, int]) -> Tuple[int, int]:
  return pair[1], pair[0]
"""
START = """def forward(self, n: int, m: int, x: Tensor):
  i, j, k = 0, 1, n
  p, q, r = [1, 2], [m, 2], [3, 0, 1]
  s, t, u = torch.ones(2), torch.zeros(2), x
  lists, tensors, table = [p, r], [t, s], {0: s}
"""


def stateful_module():
    """Its attributes share memory. A class of its own keeps PyTorch from sharing its methods."""
    module = type("Stateful", (torch.nn.Module,), {})()
    module.count, module.ints, module.weight, module.spare = 1, [2, 1], torch.ones(2), torch.ones(2)
    module.view, module.held = module.weight.view(2), [module.spare]
    return module


class Writer:
    """Few names and many constants, so that aliases and repeated expressions are common."""

    def __init__(self, seed):
        self.choose = random.Random(seed).choice

    def int_(self, depth=1):
        if not depth:
            return self.choose([*"ijkn0012", "self.count"])
        a, b, items = self.int_(depth - 1), self.int_(depth - 1), self.choose("pqr")
        return self.choose(
            [
                *(a, f"({a} + {b})", f"({a} * {b} % 5)", f"({a} - {b})", f"len({items})"),
                *(f"{items}[{self.choose('01')}]", f"sum({items})", f"self.swap(({a}, {b}))[0]"),
                *(
                    f"self.pick(None, {a})",
                    f"self.pick({a}, {b})",
                    f"int({self.choose('stu')}.sum())",
                ),
                self.choose([a, a, f"({a} // {b})", f"{items}[{a}]"]),
            ]
        )

    def list_(self):
        a, b, item = self.choose("pqr"), self.choose("pqr"), self.int_(0)
        return self.choose(
            [a, f"[{item}, 1]", f"({a} + {b})[:3]", f"{a}.copy()", f"self.grow({a}, {item})",
             "lists[0]", "lists[:][-1]", "self.ints"]
        )  # fmt: skip

    def tensor(self):
        a, b = self.choose("stu"), self.choose("stu")
        return self.choose(
            [a, f"{a} + {b}", f"{a}.neg()", f"{a}.view(2)", f"{a}.type_as({b})", "torch.ones(2)",
             f"torch.dropout({a}, 0.5, False)", f"torch.broadcast_tensors([{a}, {b}])[1]",
             "tensors[0]", "tensors.copy()[-1]", "table[0]", f"table.get(1, {a})",
             "self.weight", "self.spare", f"self.view * 2 - {a}", "self.held[0]"]
        )  # fmt: skip

    def block(self, indent, length):
        return "".join(self.statement(indent) for _ in range(length))

    def statement(self, indent):
        choose, inner = self.choose, indent + "  "
        kind = choose(["plain"] * 5 + ["if", "loop"] * (len(indent) < 6))
        if kind == "if":
            yes, no = self.block(inner, 2), self.block(inner, 1)
            return f"{indent}if {self.int_()} > {self.int_(0)}:\n{yes}{indent}else:\n{no}"
        if kind == "loop":
            return f"{indent}for _ in range({choose('02m')}):\n{self.block(inner, 2)}"
        line = choose(
            [
                *[f"{choose('ijk')} = {self.int_()}"] * 4,
                *[f"{choose('pqr')} = {self.list_()}", f"{choose('stu')} = {self.tensor()}"] * 3,
                *(f"{choose('pqr')}[0] = {self.int_()}", f"{choose('pqr')}.reverse()"),
                *(f"{choose('stu')}.add_(1)", f"lists.append({self.list_()})"),
                *(f"self.count = {self.int_()}", f"self.spare = {self.tensor()}"),
                *(f"tensors.append({self.tensor()})", f"table[{choose('01')}] = {self.tensor()}"),
            ]
        )
        return f"{indent}{line}\n"

    def program(self):
        results = ", ".join(self.choose([*"pqrstu", "s + t", "p + r"]) for _ in range(2))
        return f"{HELPERS}{START}{self.block('  ', 9)}  return i, j, k, {results}\n"


@pytest.fixture(autouse=True)
def verified_passes(monkeypatch):
    def verifying(run):
        def run_and_verify(graph):
            has_changed = run(graph)
            verify(graph)
            return has_changed

        return run_and_verify

    for name, run in PASSES.items():
        monkeypatch.setitem(PASSES, name, verifying(run))


def check_frozen(archive, calls, engines):
    theirs, plain = torch.jit.load(io.BytesIO(archive)), load(archive, "python")
    modules = [relight.freeze(load(archive, engine).eval()) for engine in engines]
    for args in calls:
        try:
            expected = torch_call(theirs, args)
        except RuntimeError:
            # PyTorch has one class for every failure, so the unoptimised program says which it is.
            with pytest.raises(relight.ExecutionError) as unoptimised:
                plain(*copy.deepcopy(args))
            for module in modules:
                with pytest.raises(type(unoptimised.value)) as raised:
                    module(*copy.deepcopy(args))
                assert raised.value.args == unoptimised.value.args
        else:
            for module in (plain, *modules):
                given = copy.deepcopy(args)
                assert_same((module(*given), given), expected, scale=10)


@pytest.mark.parametrize("seed", range(PROGRAMS // 3))
def test_views_and_writes(seed):
    source, shapes = views_and_writes_program(seed)
    calls = [tuple(floats(*shape) for shape in shapes) for _ in range(2)]
    print(source)
    check_frozen(saved(source), calls, ["python"] if seed % 4 else ENGINES)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_lists_branches_and_loops(seed):
    calls = [(n, m, (floats(2) * 4).round()) for n, m in ((1, 2), (0, 0), (-1, 3), (1, 2))]
    source, module = Writer(seed).program(), torch.jit.script(stateful_module())
    print(source)
    module.define(source)
    check_frozen(saved(module), calls, ["python"] if seed % 4 else ENGINES)
