import numpy as np
import pytest
from support.corpus import CORPUS, corpus_case, needs_corpus
from support.graphs import verify_graph

import relight
from relight.errors import Source, Span
from relight.interpreter.engine import PythonEngine
from relight.ir.attributes import Kind
from relight.ir.function import Function, static_callee
from relight.ir.graph import Graph, Node
from relight.ir.parser import parse_graph
from relight.ir.printer import print_graph
from relight.tensor import dtypes
from relight.tensor.core import adopt
from relight.types import structural as t
from relight.types.nominal import EnumType, NominalType
from relight.types.schema import Schema
from relight.values.objects import Device, EnumMember, Object
from relight.values.traversal import reachable

SUM_OF_ODD = """\
graph(%n : int):
  %yes : bool = prim::Constant[value=1]()
  %zero : int = prim::Constant[value=0]()
  %two : int = prim::Constant[value=2]()
  %total : int = prim::Loop(%n, %yes, %zero)
    block0(%i : int, %sum : int):
      %0 : int = aten::remainder(%i, %two)
      %1 : bool = aten::Bool(%0)
      %sum.1 : int = prim::If(%1)
        block0():
          %2 : int = aten::add(%sum, %i)
          -> (%2)
        block1():
          -> (%sum)
      -> (%yes, %sum.1)
  return (%total)
"""


def test_text_parses_prints_back_and_runs():
    graph = parse_graph(SUM_OF_ODD)
    verify_graph(graph)
    assert print_graph(graph) == print_graph(graph.copy()) == SUM_OF_ODD
    function = Function("f", lambda: Schema("f", (), ()), lambda _: graph, PythonEngine().run)
    assert function.run(8) == 1 + 3 + 5 + 7


def test_every_kind_of_attribute_survives_the_text_form():
    color = EnumType("pkg.Color", t.STR, {"RED": "r"})
    tensor = adopt(np.array([[1.5, -np.inf, np.nan]] * 4), dtypes.FLOAT32)
    singles = {
        Kind.FLOAT: -0.0,
        Kind.INT: -(2**63),
        Kind.STRING: 'a "b"\n# é\\',
        Kind.TENSOR: tensor,
        Kind.GRAPH: parse_graph(SUM_OF_ODD),
        Kind.TYPE: t.TupleType(t.optional(t.ListType(color))),
    }
    other = (None, True, [1e300, 2j], {"k": (Device("cuda", 1),)}, EnumMember(color, "RED"))
    graph = Graph()
    node = graph.append(Node("test::all"))
    node.attributes.set("other", Kind.VALUE, other)
    for kind, value in singles.items():
        node.attributes.set(f"one_{kind.value}", kind, value)
        node.attributes.set(f"two_{kind.value}", kind.listed, [value, value])
        node.attributes.set(f"none_{kind.value}", kind.listed, [])
    text = print_graph(graph, elide_tensors=False)
    parsed = parse_graph(text, {color.name: color})
    attributes = parsed.nodes[0].attributes
    assert [entry[:2] for entry in attributes] == [entry[:2] for entry in node.attributes]
    assert {kind for _, kind, _ in attributes} == set(Kind)
    assert attributes.get("other", Kind.VALUE) == other
    assert attributes.get("one_s", Kind.STRING) == singles[Kind.STRING]
    np.testing.assert_array_equal(attributes.get("one_t", Kind.TENSOR).array, tensor.array)
    assert print_graph(parsed, elide_tensors=False) == text
    assert "one_t=<Tensor>" in print_graph(graph)


def test_copying_a_node_copies_its_graphs():
    node = Node("test::holder")
    node.attributes.set("body", Kind.GRAPH, parse_graph(SUM_OF_ODD))
    node.copy({}).attributes.get("body", Kind.GRAPH).nodes.clear()
    assert print_graph(node.attributes.get("body", Kind.GRAPH)) == SUM_OF_ODD


def test_reading_an_attribute_tells_missing_from_mistyped():
    node = Node.constant(1, t.INT)
    with pytest.raises(relight.Error, match="`size` is missing"):
        node.attributes.get("size", Kind.INT)
    with pytest.raises(relight.Error, match="`value` is of kind `i`, not `f`"):
        node.attributes.get("value", Kind.FLOAT)


def test_edits_keep_the_use_lists():
    graph = parse_graph(SUM_OF_ODD)
    yes, zero, two, loop = graph.nodes
    loop.output.replace_uses_with(zero.output)
    loop.remove()
    assert (yes.output.uses, two.output.uses, zero.output.uses) == ([], [], [(graph, 0)])
    verify_graph(graph)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("return (%total)", "return (%sum)", "read where it is not defined"),
        ("prim::If(%1)", "prim::If(%0)", r"`prim::If` node: its inputs are \[int\]"),
        ("-> (%2)", "-> (%1)", "a block's results"),
        ("-> (%yes, %sum.1)", "-> (%sum.1)", "the body's results"),
        ("%0 : int", "%0 : float", r"`aten::remainder` node: its results are \[int\]"),
        ("aten::add(", "aten::addd(", "no operator `aten::addd`"),
        ("value=2", "value=2.5", "its value is not one `int`"),
        ("aten::Bool(%0)", "prim::TupleUnpack(%0)", "it cannot take"),
    ],
)
def test_the_verifier_finds(old, new, fault):
    with pytest.raises(relight.CompileError, match=fault):
        verify_graph(parse_graph(SUM_OF_ODD.replace(old, new)))


def test_the_verifier_finds_a_stale_use_list():
    graph = parse_graph(SUM_OF_ODD)
    graph.nodes[-1].inputs[2] = graph.nodes[2].output
    with pytest.raises(relight.CompileError, match="use list"):
        verify_graph(graph)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("(%i, %two)", "(%i, %three)", r"7:38: error: `%three` is not defined"),
        ("%two : int", "%zero : int", "`%zero` is defined twice"),
        ("  return (%total)\n", "", "expected a value"),
    ],
)
def test_the_parser_points_at(old, new, fault):
    with pytest.raises(relight.CompileError, match=fault):
        parse_graph(SUM_OF_ODD.replace(old, new))


def test_a_span_is_underlined_in_characters():
    span = Span(Source("m.py", "\tx = 'é' + y\n", first_line=7), 1, 12, 1, 13)
    assert span.excerpt() == "  7 |     x = 'é' + y\n    |               ^"


@needs_corpus
@pytest.mark.parametrize("name", sorted(path.name for path in CORPUS.glob("public/*")))
def test_every_graph_of_a_real_archive_verifies_and_parses_back(name):
    try:
        module = relight.load(corpus_case(name)[1].archive)
    except relight.ArchiveError as error:
        assert "quantized" in str(error)
        return
    root = module._relight_object
    classes = {value.type for value in reachable(root) if isinstance(value, Object)}
    pending, seen = [method for class_ in classes for method in class_.methods.values()], set()
    while pending:
        function = pending.pop()
        if function in seen:
            continue
        seen.add(function)
        graph = function.graph
        verify_graph(graph)
        callees = [
            static_callee(node) for node in graph.walk() if node.kind.startswith("prim::Call")
        ]
        pending += callees
        values = [*graph.parameters, *(value for node in graph.walk() for value in node.outputs)]
        named = (NominalType, t.NamedTupleType)
        names = {
            part.name: part
            for value in values
            for part in value.type.walk()
            if isinstance(part, named)
        }
        if "<Tensor>" not in (text := print_graph(graph)):
            parsed = parse_graph(text, names | {callee.name: callee for callee in callees})
            verify_graph(parsed)
            assert print_graph(parsed) == text
    assert seen
