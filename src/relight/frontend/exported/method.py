"""Makes a module's `forward` of an exported program. It compiles when it is first needed."""

from __future__ import annotations

from relight.frontend.builder import Builder
from relight.frontend.context import Context
from relight.frontend.exported.guards import Checker
from relight.frontend.exported.names import ClassNames
from relight.frontend.exported.nests import NestTypes, put_together, take_apart
from relight.frontend.exported.nodes import Translator
from relight.frontend.exported.operands import operand
from relight.frontend.exported.program import Operand, Program, StateKind, Variable
from relight.ir import kinds
from relight.ir.function import Function
from relight.ir.graph import Graph, Value
from relight.types.nominal import ClassType
from relight.types.schema import Argument, Schema
from relight.types.structural import INT, ListType, Type
from relight.values.conformance import type_of


class ExportedFunction(Function):
    def __init__(
        self, context: Context, program: Program, owner: ClassType, names: ClassNames
    ) -> None:
        self.program = program
        self.context = context
        self._types = types = NestTypes(names)
        leaves = [_type_of(each.operand) for each in program.inputs]
        formals = [
            Argument(each.name, types.add(each.nest, leaves), keyword_only=each.is_keyword)
            for each in program.parameters
        ]
        result = Argument("", types.add(program.result, list(map(_type_of, program.results))))
        for each in (*formals, result):
            context.check_size(each.type, program.span)
        schema = Schema(f"{owner}.forward", (Argument("self", owner), *formals), (result,))
        super().__init__(schema.name, lambda: schema, self._compile, context.runner)

    def _compile(self, schema: Schema) -> Graph:
        program, graph = self.program, Graph()
        b = Builder(self.context, graph, program.span)
        root, *arguments = (graph.add_parameter(each.type, each.name) for each in schema.arguments)
        values = self._take_arguments(b, arguments) | _read_state(b, root, program)
        for token in program.tokens:
            values[token] = b.call("aten::zeros", operand(b, [0], ListType(INT)))
        translator = Translator(b, values)
        translator.run(program.graph.calls)
        b.span = program.span
        for changed, new in program.mutations:
            target = values[changed.name]
            if (
                changed.name in program.state
                and program.state[changed.name][1] is StateKind.PARAMETER
            ):
                # PyTorch lets nothing write to a parameter while it tracks gradients.
                target = b.call("aten::detach", target)
            b.call("aten::copy_", target, values[new.name])
        results = [operand(b, each) for each in translator.resolve(program.results)]
        graph.add_return(put_together(b, self._types, program.result, results))
        return graph

    def _take_arguments(self, b: Builder, arguments: list[Value]) -> dict[str, Value]:
        program = self.program
        checker = Checker(b, f"this call does not fit the export of `{self.display_name}`: ")
        leaves = [
            leaf
            for formal, value in zip(program.parameters, arguments)
            for leaf in take_apart(b, checker, self._types, formal.nest, value, formal.name)
        ]
        checker.check(program, [value for value, _ in leaves], [path for _, path in leaves])
        return {
            each.operand.name: value
            for each, (value, _) in zip(program.inputs, leaves)
            if isinstance(each.operand, Variable)
        }


def _type_of(leaf: Operand) -> Type:
    return leaf.type if isinstance(leaf, Variable) else type_of(leaf)


def _read_state(b: Builder, root: Value, program: Program) -> dict[str, Value]:
    read: dict[tuple[Value, str], Value] = {}
    values = {}
    for name, (path, _) in program.state.items():
        value = root
        for step in path.split("."):
            if (value, step) not in read:
                assert isinstance(value.type, ClassType)
                node = b.emit(kinds.GET_ATTR, [value], [value.type.attribute_type(step)], step)
                read[value, step], node.output.name = node.output, step
            value = read[value, step]
        values[name] = value
    return values
