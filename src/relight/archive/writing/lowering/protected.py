"""Lowers `with` and `try`. TorchScript can clean up after an exception, but cannot catch one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from relight.archive.writing.lowering.survey import callee_of, reached
from relight.archive.writing.problems import UnsavableError, at
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.free_values import free_values
from relight.ir.graph import Graph, Node, Value
from relight.ops.registry.traits import Trait
from relight.passes.effects import traits_of, written_inputs
from relight.types.nominal import ClassType
from relight.types.python import ExceptionType
from relight.types.schema import Argument, Schema
from relight.types.structural import ANY, BOOL, NEVER, NONE

if TYPE_CHECKING:
    from relight.archive.writing.lowering.walker import Walker
HOOK_IS_SKIPPED = "in the archive, a hook registered `always_call` does not run after an error"


class Guard(ClassType):
    """A context manager whose `__exit__` is the clean-up of a block, if that does not finish.

    Its attributes are what the clean-up reads.
    """

    def __init__(self) -> None:
        super().__init__("Guard")
        self.add_attribute("has_raised", BOOL)
        self.held: dict[Value, str] = {}


def lower_try(e: Walker, node: Node) -> list[Value]:
    """Gives the outputs for a block that has not raised."""
    if "always_call" in node.attributes:
        e.lowering.warnings.append(at(e.span, HOOK_IS_SKIPPED))
    if "always_call" in node.attributes or _only_rewords(_clean_up(node)):
        return _without_error(e, node, e.splice(node.blocks[0]))
    span, guard_type = e.span, _guard_type(e, node)
    guard = e.emit(kinds.CREATE_OBJECT, (), guard_type).output

    e.emit(kinds.SET_ATTR, [guard, True], name="has_raised")
    for value, name in guard_type.held.items():
        if value.definer is node:
            e.kept[value] = guard, name
        held = e.emit(kinds.UNINITIALIZED, (), value.type).output
        e.emit(kinds.SET_ATTR, [guard, e.fit(e.values.get(value, held), value.type)], name=name)
    for name, lifted in e.lowering.added_attributes(guard_type).items():
        e.emit(kinds.SET_ATTR, [guard, e.lifted(lifted)], name=name)
    statement = e.emit(kinds.WITH, [guard])
    with e.inside(block := statement.add_block()):
        block.add_parameter(NONE)
        for result in e.splice(node.blocks[0]):
            block.add_return(result)
            statement.add_output(result.type, result.name)
        e.emit(kinds.SET_ATTR, [guard, False], name="has_raised")
    e.span = span
    return _without_error(e, node, statement.outputs)


def is_followed_by_clean_up(node: Node) -> bool:
    """Whether it is a block that always raises, so that the rest of its own block never runs."""
    return node.kind == kinds.TRY and not node.outputs[0].uses and _always_raises([node])


def _without_error(e: Walker, node: Node, results: Sequence[Value]) -> list[Value]:
    unread = node.outputs[1 : len(node.outputs) - len(results)]
    return [
        e.value(False),
        *(e.emit(kinds.UNINITIALIZED, (), each.type).output for each in unread),
        *results,
    ]


def _clean_up(node: Node) -> list[Node]:
    """What runs if the block raises. One that always does is followed by no test of that."""
    assert node.block
    for user, _ in node.outputs[0].uses:
        if isinstance(user, Node) and user.kind == kinds.IF:
            return user.blocks[0].nodes
    return node.block.nodes[node.block.nodes.index(node) + 1 :]


def _always_raises(nodes: Sequence[Node]) -> bool:
    return any(
        node.kind in kinds.RAISING
        or (node.kind == kinds.IF and all(_always_raises(each.nodes) for each in node.blocks))
        or (node.kind == kinds.TRY and _always_raises(node.blocks[0].nodes))
        or (callee_of(node) and node.output.type is NEVER)
        for node in nodes
    )


def _only_rewords(handler: Sequence[Node]) -> bool:
    """Whether it has an `except` that does nothing but raise. The first error then serves."""
    nodes = list(reached(handler, set()))
    catches = any(node.kind == "py::catches" and node.output.uses for node in nodes)
    return catches and _always_raises(handler) and not any(map(_leaves_a_trace, nodes))


def _leaves_a_trace(node: Node) -> bool:
    if node.kind in (kinds.SET_ATTR, kinds.FORK, "py::call_python"):
        return True
    if node.kind == "py::set_state":
        return not isinstance(node.inputs[0].type, ExceptionType)
    lasting = Trait.OUTPUT | Trait.SETS_MODE
    return bool(node.schema and (written_inputs(node) or traits_of(node) & lasting))


def _hand_back(error: Value) -> None:
    """Takes out the uses of the exception. PyTorch raises it again when `__exit__` returns."""
    for user, index in list(error.uses):
        kind = user.kind if isinstance(user, Node) else ""
        if isinstance(user, Node) and kind in (kinds.CAST, "py::class_of"):
            _hand_back(user.output)
            user.kind, user.schema = kinds.UNINITIALIZED, None
            user.drop_inputs()
        elif isinstance(user, Node) and kind in ("py::raise", "py::catches"):
            if any(output.uses for output in user.outputs):
                raise UnsavableError("catching an exception")
            user.remove()
        elif not (isinstance(user, Node) and (callee := callee_of(user))):
            raise UnsavableError("catching an exception")
        elif not all(_tests_for_none(each) for each, _ in callee.graph.parameters[index].uses):
            raise UnsavableError("an `__exit__` that looks at the exception")


def _tests_for_none(user: object) -> bool:
    if not (isinstance(user, Node) and user.kind == "aten::__is__"):
        return False
    return any(each.type is NONE for each in user.inputs)


def _guard_type(e: Walker, node: Node) -> Guard:
    clean_up, guard = _clean_up(node), Guard()
    if not _always_raises(clean_up):
        raise UnsavableError("catching an exception")

    def define(name: str, *details: str) -> Graph:
        formals = (Argument("self", guard), *(Argument(each, ANY) for each in details))
        graph = Graph()
        for formal in formals:
            graph.add_parameter(formal.type, formal.name)
        graph.add_return(graph.append(Node.constant(None, NONE)).output)
        schema = Schema(name, formals, (Argument("", NONE),))
        guard.methods[name] = e.source.derived(schema, graph)
        return graph

    define("__enter__")
    graph = define("__exit__", "exc_type", "exc_value", "traceback")

    def read(name: str) -> Node:
        node = Node(kinds.GET_ATTR, graph.parameters[:1], [guard.attribute_type(name)])
        node.attributes.set("name", Kind.STRING, name)
        return node

    branch = Node(kinds.IF, [graph.append(read("has_raised")).output])
    chosen, _ = graph.append(branch).add_block(), branch.add_block()
    error = chosen.append(Node(kinds.UNINITIALIZED, (), [node.outputs[1].type])).output
    copies = {node.outputs[1]: error}
    for value in free_values(clean_up):
        if value in copies:
            continue
        maker = value.definer
        if isinstance(maker, Node) and maker.kind in (kinds.CONSTANT, kinds.UNINITIALIZED):
            chosen.append(maker.copy(copies))
        else:
            name = guard.held[value] = f"held{len(guard.held)}"
            guard.add_attribute(name, value.type)
            copies[value] = chosen.append(read(name)).output
    for each in clean_up:
        chosen.append(each.copy(copies))
    _hand_back(error)
    if any(each.kind == kinds.KEEP for each in chosen.walk()):
        raise UnsavableError("a clean-up that assigns a variable which another clean-up reads")
    return guard
