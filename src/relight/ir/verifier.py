"""Checks that a graph is well formed: scoping, use lists, and the types of every node."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from relight.errors import CompileError, Label
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import static_callee
from relight.ir.graph import Block, Graph, Node, User, Value, kept_output
from relight.types.nominal import ClassType, InterfaceType
from relight.types.python import IteratorType
from relight.types.schema import Schema
from relight.types.structural import (
    ANY,
    BOOL,
    INT,
    AwaitType,
    DictType,
    FutureType,
    ListType,
    TupleType,
    Type,
)
from relight.types.subtyping import Bindings, bind_variables, is_subtype, substitute
from relight.values.conformance import conforms


def verify(graph: Graph, find_schema: Callable[[Node], Schema]) -> None:
    """Raises `CompileError` at the first fault. `find_schema` knows the operators."""
    _Verifier(find_schema).block(graph, None)


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise CompileError(fault)


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _fit(actual: Sequence[Type], wanted: Sequence[Type], what: str) -> None:
    if len(actual) != len(wanted) or not all(map(is_subtype, actual, wanted)):
        raise CompileError(f"{what} are {list(actual)}, where {list(wanted)} belong")


class _Verifier:
    def __init__(self, find_schema: Callable[[Node], Schema]) -> None:
        self._find_schema = find_schema
        self._visible: set[Value] = set()

    def block(self, block: Block, owner: Node | None) -> None:
        _require(block.owner is owner, "a block does not know its node")
        defined = list(block.parameters)
        self._define(block.parameters, block)
        for node in block.nodes:
            self._at(node, block)
            defined += node.outputs
        self._check_reads(block)
        self._visible.difference_update(defined)

    def _at(self, node: Node, block: Block) -> None:
        for inner in node.blocks:
            self.block(inner, node)
        try:
            _require(node.block is block, "it does not know its block")
            self._check_reads(node)
            self._check_types(node)
            self._define(node.outputs, node)
        except CompileError as fault:
            at = Label(node.span) if node.span else None
            raise CompileError(f"invalid `{node.kind}` node: {fault.message}", at) from None
        for graph in node.attributes.graphs():
            verify(graph, self._find_schema)

    def _define(self, values: Sequence[Value], definer: Node | Block) -> None:
        for value in values:
            _require(value.definer is definer, "a value does not know its definition")
            for user, index in value.uses:
                _require(user.inputs[index : index + 1] == [value], "a use list is stale")
        self._visible.update(values)

    def _check_reads(self, user: User) -> None:
        for index, value in enumerate(user.inputs):
            _require(value in self._visible, "a value is read where it is not defined")
            _require((user, index) in value.uses, "a use is missing from its use list")

    def _check_types(self, node: Node) -> None:
        blocks = {kinds.IF: 2, kinds.LOOP: 1, kinds.WITH: 1, kinds.TRY: 1}.get(node.kind, 0)
        _require(len(node.blocks) == blocks, f"it needs {blocks} blocks")
        takes, gives = self._signature(node, _types(node.inputs), _types(node.outputs))
        _fit(_types(node.inputs), takes, "its inputs")
        _fit(gives, _types(node.outputs), "its results")

    def _signature(
        self, node: Node, inputs: list[Type], outputs: list[Type]
    ) -> tuple[Sequence[Type], Sequence[Type]]:
        """The types that `node` takes and gives."""
        first = inputs[0] if inputs else None
        result = outputs[0] if outputs else ANY
        match node.kind, first, result:
            case kinds.CONSTANT, _, _:
                fits = len(outputs) == 1 and conforms(node.output.constant, result)
                _require(fits, f"its value is not one `{result}`")
                return [], outputs
            case kinds.UNINITIALIZED, _, _:
                return [], [result]
            case kinds.UNSUPPORTED, _, _:
                node.attributes.get("message", Kind.STRING)
                return [], []
            case kinds.IF, _, _:
                for block in node.blocks:
                    _fit(_types(block.parameters), [], "a block's parameters")
                    _fit(_types(block.returns), outputs, "a block's results")
                return [BOOL], outputs
            case kinds.LOOP, _, _:
                body = node.blocks[0]
                carried = _types(body.parameters[1:])
                _fit(_types(body.parameters), [INT, *carried], "the body's parameters")
                _fit(_types(body.returns), [BOOL, *carried], "the body's results")
                return [INT, BOOL, *carried], carried
            case kinds.WITH, ClassType(), _:
                _require(len(node.blocks[0].parameters) == 1, "its block needs one parameter")
                return inputs[:1], _types(node.blocks[0].returns)
            case kinds.TRY, _, _:
                results = _types(node.blocks[0].returns)
                _require(len(outputs) >= 2 + len(results), "it has too few outputs")
                return [], [BOOL, *outputs[1 : len(outputs) - len(results)], *results]
            case kinds.KEEP, _, _:
                return [kept_output(node).type], []
            case kinds.YIELD, _, _:
                return [ANY], []
            case kinds.GENERATOR, _, IteratorType(parts=(item,)):
                body = node.attributes.get("Subgraph", Kind.GRAPH)
                yields = [each.inputs[0].type for each in body.walk() if each.kind == kinds.YIELD]
                _fit(yields, [item] * len(yields), "the values that it yields")
                return _types(body.parameters), [result]
            case kinds.GET_ATTR | kinds.SET_ATTR, ClassType() as owner, _:
                _require(node.name in owner.slots, f"{owner} has no attribute `{node.name}`")
                held = [owner.attribute_type(node.name)]
                return ([owner], held) if node.kind == kinds.GET_ATTR else ([owner, *held], [])
            case kinds.CREATE_OBJECT, _, ClassType():
                return [], [result]
            case (kinds.CALL_METHOD, InterfaceType() as interface, _) if (
                node.name in interface.methods
            ):
                return _instantiate(interface.methods[node.name], inputs)
            case (kinds.CALL_METHOD, ClassType(), _) | (kinds.CALL_FUNCTION, _, _):
                callee = static_callee(node)
                assert callee
                return _instantiate(callee.schema, inputs)
            case kinds.FORK, _, _:
                task = node.attributes.get("Subgraph", Kind.GRAPH)
                _require(len(task.returns) == 1, "its graph needs one result")
                kind = AwaitType if isinstance(result, AwaitType) else FutureType
                return _types(task.parameters), [kind(task.returns[0].type)]
            case kinds.LIST_CONSTRUCT, _, ListType(element=element):
                return [element] * len(inputs), [result]
            case kinds.LIST_UNPACK, ListType(element=element), _:
                return inputs[:1], [element] * len(outputs)
            case kinds.TUPLE_CONSTRUCT, _, TupleType():
                return result.parts, [result]
            case kinds.TUPLE_UNPACK, TupleType(parts=parts), _:
                return inputs[:1], parts
            case kinds.TUPLE_INDEX, TupleType(), _:
                return [inputs[0], INT], [result]
            case kinds.DICT_CONSTRUCT, _, DictType():
                return result.parts * (len(inputs) // 2), [result]
            case kinds.ISINSTANCE, _, _:
                node.attributes.get("types", Kind.TYPES)
                return [ANY], [BOOL]
            case kinds.CAST, _, _:
                return [ANY], [result]
        _require(node.kind not in kinds.ALL, f"it cannot take {inputs} and give {outputs}")
        return _instantiate(self._find_schema(node), inputs, outputs)


def _instantiate(
    schema: Schema, inputs: Sequence[Type], outputs: Sequence[Type] = ()
) -> tuple[list[Type], list[Type]]:
    """A type variable that only a result has is whatever the frontend has worked out."""
    bindings: Bindings = {}
    for argument, actual in (*zip(schema.arguments, inputs), *zip(schema.returns, outputs)):
        bind_variables(argument.type, actual, bindings)
    takes = [substitute(argument.type, bindings) for argument in schema.arguments]
    extra = [ANY] * (len(inputs) - len(takes)) if schema.is_variadic else []
    return [*takes, *extra], [substitute(result.type, bindings) for result in schema.returns]
