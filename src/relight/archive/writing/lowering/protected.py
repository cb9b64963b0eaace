"""Lowers `with` and `try`. TorchScript can clean up after an exception, but cannot catch one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from relight.archive.writing.problems import UnsavableError
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function, static_callee
from relight.ir.graph import Graph, Node, Value
from relight.types.nominal import ClassType
from relight.types.schema import Argument, Schema
from relight.types.structural import ANY, BOOL, NONE

if TYPE_CHECKING:
    from relight.archive.writing.lowering.walker import Walker


def lower_try(e: Walker, node: Node) -> list[Value]:
    """Gives the outputs for a block that has not raised."""
    (body,), span = node.blocks, e.span
    followers = _followers(node.outputs[1])
    if any(each.kind == "py::catches" and each.output.uses for each in followers):
        raise UnsavableError("catching an exception")
    calls = [each for each in followers if each.kind == kinds.CALL_FUNCTION]
    leave = static_callee(calls[0]) if len(calls) == 1 else None
    if leave and _ignores_exception(leave) and calls[0].inputs[0] in e.values:
        results = _guarded(e, node, e.values[calls[0].inputs[0]], leave)
    else:
        e.caution("if this block raises, the saved code does not run its clean-up")
        results = e.splice(body)
    e.span = span
    unread = node.outputs[1 : len(node.outputs) - len(results)]
    return [
        e.value(False),
        *(e.emit(kinds.UNINITIALIZED, (), each.type).output for each in unread),
        *results,
    ]


def _followers(error: Value) -> list[Node]:
    """The nodes that the exception reaches, through casts and the results of branches."""
    found: dict[Node, None] = {}
    values = [error]
    for value in values:
        for user, index in value.uses:
            if not isinstance(user, Node):
                owner = getattr(user, "owner", None)
                values += [owner.outputs[index - len(user.inputs)]] if owner else []
            elif user.kind == kinds.CAST:
                values.append(user.output)
            else:
                found[user] = None
    return list(found)


def _ignores_exception(leave: Function) -> bool:
    details = leave.graph.parameters[1:]
    return leave.name.endswith("__exit__") and not any(each.uses for each in details)


def _guarded(e: Walker, node: Node, manager: Value, leave: Function) -> list[Value]:
    """Runs the block under a manager that calls `leave` only if the block does not finish."""
    guard = e.emit(kinds.CREATE_OBJECT, (), _guard_class(manager, leave)).output
    e.emit(kinds.SET_ATTR, [guard, manager], name="manager")
    e.emit(kinds.SET_ATTR, [guard, True], name="has_raised")
    statement = e.emit(kinds.WITH, [guard])
    with e.inside(block := statement.add_block()):
        block.add_parameter(NONE)
        for result in e.splice(node.blocks[0]):
            block.add_return(result)
            statement.add_output(result.type, result.name)
        e.emit(kinds.SET_ATTR, [guard, False], name="has_raised")
    return statement.outputs


def _guard_class(manager: Value, leave: Function) -> ClassType:
    class_ = ClassType("Guard")
    class_.add_attribute("manager", manager.type)
    class_.add_attribute("has_raised", BOOL)

    def define(name: str, *details: str) -> Graph:
        formals = (Argument("self", class_), *(Argument(each, ANY) for each in details))
        graph = Graph()
        for formal in formals:
            graph.add_parameter(formal.type, formal.name)
        graph.add_return(graph.append(Node.constant(None, NONE)).output)
        class_.methods[name] = leave.derived(Schema(name, formals, (Argument("", NONE),)), graph)
        return graph

    define("__enter__")
    graph = define("__exit__", "exc_type", "exc_value", "traceback")

    def read(name: str) -> Value:
        node = Node(kinds.GET_ATTR, graph.parameters[:1], [class_.attribute_type(name)])
        node.attributes.set("name", Kind.STRING, name)
        return graph.append(node).output

    held = read("manager")
    branch = graph.append(Node(kinds.IF, [read("has_raised")]))
    chosen, _ = branch.add_block(), branch.add_block()
    unread = [Node(kinds.UNINITIALIZED, (), [each.type]) for each in leave.schema.arguments[1:]]
    inputs = [held, *(chosen.append(each).output for each in unread)]
    call = chosen.append(Node(kinds.CALL_FUNCTION, inputs, [leave.schema.result]))
    call.attributes.set("callee", Kind.VALUE, leave)
    return class_
