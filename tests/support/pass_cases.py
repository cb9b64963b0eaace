"""Reads and runs cases in the form of passes/cases/. `NAMES` has what their graphs may name."""

import ast
import builtins
import re

import pytest

import relight
from relight.interpreter.engine import PythonEngine, as_program
from relight.ir.function import Function
from relight.ir.parser import parse_graph
from relight.ir.printer import print_graph
from relight.passes.pipeline import PASSES, optimize
from relight.types.nominal import ClassType, InterfaceType
from relight.types.parsing import parse_schema
from relight.types.schema import Argument, Schema
from relight.types.structural import INT
from support.graphs import verify_graph

POINT, SHAPE = ClassType("pkg.Point"), InterfaceType("pkg.Shape")
POINT.add_attribute("x", INT)
POINT.add_attribute("y", INT)
SHAPE.methods["area"] = Schema("area", (Argument("self", SHAPE),), (Argument("", INT),))
NAMES = {"pkg.Point": POINT, "pkg.Shape": SHAPE}


def define(name, body, takes="int"):
    schema = parse_schema(f"test::{name}({takes} n) -> int")
    text = f"graph(%n : {takes}):\n{body}\nreturn (%r)"
    NAMES[name] = Function(name, lambda: schema, lambda _: parse_graph(text, NAMES), None)


def call_of(name, argument="%n", result="%r"):
    return f'{result} : int = prim::CallFunction[callee=ival(function("{name}"))]({argument})\n'


define("double", "%r : int = aten::add(%n, %n)")
define("quadruple", call_of("double", result="%d") + call_of("double", "%d"))
define("unwrap", "%r : int = aten::_unwrap_optional(%n)", "int?")
define("forever", call_of("and_ever"))
define("and_ever", call_of("forever"))


def cases_in(text):
    for case in text.split("[case ")[1:]:
        name, passes, rest = re.fullmatch(r"(\w+)]\n\[passes (.*?)]\n(.*)", case, re.S).groups()
        graphs, _, calls = rest.partition("[calls]\n")
        before, _, after = graphs.partition("[graph]\n")
        yield name, (passes.split(), before, after, calls)


def nameless(graph):
    """The text of a graph, with its values numbered in order."""
    numbers = {}
    text = print_graph(graph)
    return re.sub(r"%[\w.]+", lambda found: f"%{numbers.setdefault(found[0], len(numbers))}", text)


def runnable(graph):
    function = Function("f", lambda: Schema("f", (), ()), lambda _: graph, PythonEngine().run)
    return lambda *args: as_program(function.run, *args)


def check_calls(graph, calls):
    run = runnable(graph)
    for line in calls.strip().splitlines():
        call, expected = line.split(" -> ")
        args = [ast.literal_eval(arg) for arg in ast.parse(call, mode="eval").body.args]
        if expected.endswith("Error"):
            with pytest.raises(relight.ExecutionError) as raised:
                run(*args)
            assert isinstance(raised.value, getattr(builtins, expected))
        else:
            assert repr(run(*args)) == repr(ast.literal_eval(expected))


def check_case(passes, before, after, calls):
    graph = parse_graph(before, NAMES)
    verify_graph(graph)
    check_calls(graph, calls)
    has_changed = False
    for name in passes:
        has_changed |= PASSES[name](graph)
        verify_graph(graph)
    assert nameless(graph) == nameless(parse_graph(after or before, NAMES))
    assert has_changed == bool(after)
    check_calls(graph, calls)
    optimize(graph)
    verify_graph(graph)
    check_calls(graph, calls)
