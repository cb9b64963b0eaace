"""The passes one at a time, on graphs in text form.

A case in cases/ has a graph, and under `[graph]` what its passes make of it. With no
`[graph]`, they must leave it alone. Its `[calls]` run both before and after.
"""

from pathlib import Path

import pytest
from support.pass_cases import NAMES, call_of, cases_in, check_case, define, nameless, runnable

from relight.ir.parser import parse_graph
from relight.passes.aliasing import Aliases
from relight.passes.effects import Effect, own_effects
from relight.passes.pipeline import PASSES, optimize


def read_cases():
    for path in sorted((Path(__file__).parent / "cases").glob("*.test")):
        for name, case in cases_in(path.read_text()):
            yield pytest.param(*case, id=f"{path.stem}-{name}")


@pytest.mark.parametrize(("passes", "before", "after", "calls"), list(read_cases()))
def test_case(passes, before, after, calls):
    check_case(passes, before, after, calls)


def test_inlining_stops_before_python_would_refuse_the_nesting():
    for depth in range(30):
        define(
            f"level{depth}",
            "%yes : bool = prim::Constant[value=1]()\n"
            "%r : int = prim::Loop(%n, %yes, %n)\nblock0(%i : int, %x : int):\n"
            f"{call_of(f'level{depth - 1}' if depth else 'double', '%x', '%y')} -> (%yes, %y)",
        )
    graph = NAMES["level29"].graph.copy()
    optimize(graph)
    assert sum(node.kind == "prim::Loop" for node in graph.walk()) > 1
    assert runnable(graph)(1) == 2


def test_calls_in_a_subgraph_are_inlined():
    def holding(body):
        inner = f"graph(%n : int):\n{body}\nreturn (%r)"
        return parse_graph(f"graph():\n = other::later[task=<{inner}>]()\nreturn ()", NAMES)

    graph = holding(call_of("double"))
    assert PASSES["inline"](graph)
    assert nameless(graph) == nameless(holding("%r : int = aten::add(%n, %n)"))


PRELUDE = """graph(%x : Tensor, %n : int, %flag : bool, %p : float, %point : pkg.Point):
  %no : bool = prim::Constant[value=0]()
  %a : Tensor = aten::relu(%x)
  %other : Tensor = aten::relu(%x)
  %list : Tensor[] = prim::ListConstruct(%a)
"""


def analysed(lines):
    graph = parse_graph(f"{PRELUDE}{lines}\nreturn (%n)", NAMES)
    values = {value.name: value for node in graph.nodes for value in node.outputs}
    return graph, Aliases(graph), values


@pytest.mark.parametrize(
    ("lines", "shares"),
    [
        ("%b : Tensor = aten::relu(%a)", False),
        ("%b : Tensor = aten::cat(%list, %n)", False),
        ("%b : int[] = aten::size(%a)", False),
        ("%b : Tensor = aten::expand_as(%x, %a)", False),
        ("%b : Tensor = aten::t(%a)", True),
        ("%b : Tensor = aten::relu_(%a)", True),
        ("%b : Tensor = aten::dropout(%a, %p, %flag)", True),
        ("%b : Tensor = aten::type_as(%a, %x)", True),
        ("%b : Tensor, %c : Tensor, %d : Tensor?, %e : Tensor? = aten::_pack_sequence(%a, %x, %x, %x)", True),
        ("%b : Tensor = aten::_cast_Float(%a, %flag)", True),
        ("%b : Tensor[] = aten::broadcast_tensors(%list)", True),
        ("%b : Tensor[] = aten::unsafe_chunk(%a, %n, %n)", True),
        ("%b : Tensor[] = aten::unbind(%a, %n)", True),
        ("%b : Tensor[] = aten::copy(%list)", True),
        ("%b : Tensor[] = aten::slice(%list, %n, %n, %n)", True),
        ("%b : Tensor[] = aten::add(%list, %list)", True),
        ("%b : Tensor = aten::pop(%list, %n)", True),
        ("%b : Tensor[] = prim::ListConstruct()\n = aten::extend(%b, %list)", True),
        ("%d : Dict(int, Tensor) = prim::DictConstruct()\n%b : Tensor = aten::get(%d, %n, %a)", True),
        ("%d : Dict(int, Tensor) = prim::DictConstruct(%n, %a)\n%b : Tensor[] = aten::values(%d)", True),
        ("= other::keep(%list)\n%b : Tensor = other::give()", True),
    ],
)  # fmt: skip
def test_what_may_share_memory(lines, shares):
    _, aliases, values = analysed(lines)
    assert aliases.may_alias(values["a"], values["b"]) == shares
    assert not aliases.may_alias(values["other"], values["b"])


NORM = "%b : Tensor = aten::batch_norm(%x, %other, %other, %a, %a, {}, %p, %p, %flag)"


@pytest.mark.parametrize(
    ("line", "effects", "writes"),
    [
        ("%b : int = aten::add(%n, %n)", Effect.NONE, False),
        ("%b : Tensor = aten::relu_(%a)", Effect.RAISES | Effect.WRITES, True),
        ("= aten::reverse(%list)", Effect.RAISES | Effect.WRITES, False),
        (NORM.format("%flag"), Effect.RAISES | Effect.WRITES, True),
        (NORM.format("%no"), Effect.RAISES, False),
        ("%b : Tensor = aten::dropout(%a, %p, %flag)", Effect.RAISES | Effect.RANDOM, False),
        ("%b : Tensor = aten::dropout(%a, %p, %no)", Effect.RAISES, False),
        ("= prim::Print(%a)", Effect.RAISES | Effect.OUTPUT, False),
        ("= aten::set_grad_enabled(%flag)", Effect.SETS_MODE, False),
        ("%b : bool = aten::is_grad_enabled()", Effect.READS_MODE, False),
        ("%b : int = other::op(%list)", Effect.OPAQUE, True),
        ("%b : int = aten::never_heard_of(%a)", Effect.OPAQUE, True),
        ("%b : Future(int) = prim::fork(%a)", Effect.OPAQUE, True),
        (call_of("double", result="%b"), Effect.OPAQUE, False),
    ],
)
def test_effects(line, effects, writes):
    graph, aliases, values = analysed(line)
    assert own_effects(graph.nodes[-1]) == effects
    assert aliases.is_written(values["a"]) == writes
    assert not aliases.is_written(values["other"])
