"""Turns the nodes of an exported program into those of a graph."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._export.passes.replace_autocast_with_hop_pass import replace_autocast_with_hop_pass
from torch._export.passes.replace_set_grad_with_hop_pass import replace_set_grad_with_hop_pass

from relight.bridge.tracing import places
from relight.bridge.tracing.control_flow import Branch, Failure, Loop
from relight.bridge.tracing.emitter import Emitter, plain
from relight.bridge.tracing.gradients import Gradient, Mark
from relight.bridge.tracing.nests import filled
from relight.bridge.tracing.reading import READ
from relight.bridge.tracing.recording import Recording
from relight.bridge.tracing.scripts import Use
from relight.bridge.tracing.steps import CHECK, STEP, Block, Step, step_of
from relight.bridge.values import dtype_name
from relight.frontend.builder import Arguments
from relight.frontend.exported import control_flow
from relight.frontend.exported.arithmetic import compute
from relight.frontend.exported.operands import CONVERSIONS
from relight.frontend.exported.operators import call_overload
from relight.frontend.exported.program import OperatorName
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Value
from relight.types.structural import BOOL, FLOAT, INT, TENSOR, Type
from relight.values.objects import Object

# Export's notes of what held for the example. Nothing that the observer lets through rests on them.
_NOTES = ("aten::_assert_scalar", "aten::_assert_tensor_metadata")
_NUMBER_TYPES = {
    BOOL: (bool, torch.SymBool),
    INT: (int, torch.SymInt),
    FLOAT: (float, torch.SymFloat),
}


def _number_type(example: Any) -> Type | None:
    return next((type_ for type_, each in _NUMBER_TYPES.items() if isinstance(example, each)), None)


def is_needed(node: Any) -> bool:
    """Operators are kept even if unused, as they may write, draw random numbers or raise."""
    name = node.target.name() if isinstance(node.target, torch._ops.OperatorBase) else ""
    if node.target is READ or not name or name.startswith("aten::sym_"):
        return node.op == "output" or any(map(is_needed, node.users))
    return name not in _NOTES


def _given(values: Sequence[Any]) -> list[Callable[[], Any]]:
    return [lambda each=each: each for each in values]  # type: ignore[misc]


def _with_mode_blocks(graph: Any) -> Any:
    """Gives a block's `no_grad` and `autocast` the form that export gives the program's."""
    module = torch.fx.GraphModule(torch.nn.Module(), graph)
    with torch.enable_grad():
        for replace in (replace_set_grad_with_hop_pass, replace_autocast_with_hop_pass):
            module, _ = replace(module, None)
    return module


class Translator:
    """`module_value` gives the value of a compiled module that the trace holds."""

    def __init__(self, emitter: Emitter, module_value: Callable[[Object], Value]) -> None:
        self._emitter = emitter
        self._builder = emitter.builder
        self._module_value = module_value
        self._differentiates = False
        self.is_random = False

    def run(self, recording: Recording, inputs: Sequence[Callable[[], Any]]) -> list[Any]:
        """An input is asked for just before its first use."""
        translate = functools.partial(self._run, recording.program.graph_module, inputs)
        self._differentiates = recording.differentiates
        if self._differentiates:
            # As it was while recording, whatever the caller's mode is.
            translate = functools.partial(self._in_grad_mode, True, translate)
        if torch.is_autocast_enabled("cpu"):
            # Export leaves out a block that is open around the tracing itself.
            return self._autocast(True, torch.get_autocast_dtype("cpu"), translate)
        return translate()

    def _in_grad_mode(self, is_on: bool, translate: Callable[[], list[Any]]) -> list[Any]:
        b = self._builder
        outer = b.call("aten::is_grad_enabled")
        b.call_operator("aten::set_grad_enabled", Arguments([b.constant(is_on)]))
        results = translate()
        b.call_operator("aten::set_grad_enabled", Arguments([outer]))
        return results

    def _autocast(self, is_on: bool, dtype: Any, translate: Callable[[], list[Any]]) -> list[Any]:
        value = self._emitter.value
        return control_flow.under_autocast(
            self._builder, value(is_on), value(dtype), lambda _: [*map(value, translate())]
        )

    def _run(self, module: Any, inputs: Sequence[Callable[[], Any]]) -> list[Any]:
        pending = dict(zip(module.graph.find_nodes(op="placeholder"), inputs))
        values: dict[Any, Any] = {}

        def value_of(node: Any) -> Any:
            if node not in values:
                values[node] = pending[node]()
            return values[node]

        *nodes, output = module.graph.nodes
        for node in filter(is_needed, nodes):
            if node.op == "get_attr":
                values[node] = getattr(module, node.target)
            elif node.op == "call_function":
                self._builder.span = places.of_node(node)
                values[node] = self._node(
                    node, *torch.fx.map_arg((node.args, node.kwargs), value_of)
                )
        return list(torch.fx.map_arg(output.args[0], value_of))

    def _node(self, node: Any, args: Any, keywords: Any) -> Any:
        b, value = self._builder, self._emitter.value
        target, example = node.target, node.meta.get("val")
        if target is operator.getitem:
            return args[0][args[1]]
        if target is CHECK:
            return self._emitter.require(value(args[0], BOOL), args[1])
        if target is READ:
            return value(b.call(f"aten::{args[1]}", args[0], *map(value, args[2])), INT)
        if target is STEP:
            return self._step(*step_of(node), [*map(value, args[0])], example)
        if isinstance(target, torch._ops.HigherOrderOperator):
            return self._mode_block(target.name(), args)
        if isinstance(target, torch._ops.OpOverload):
            return self._operator(target, args, keywords, example)
        operands = [plain(each) for each in args if each is not None]
        return value(compute(b, target.__name__, operands), _number_type(example))

    def _mode_block(self, name: str, args: Sequence[Any]) -> list[Any]:
        """The code under a `no_grad` or an `autocast`."""
        if name == "wrap_with_autocast":
            device, dtype, is_enabled, _, body, *operands = args
            translate = functools.partial(self._run, body, _given(operands))
            return self._autocast(is_enabled, dtype, translate) if device == "cpu" else translate()
        if name != "wrap_with_set_grad_enabled":
            raise self._builder.unsupported(f"tracing `{name.removeprefix('wrap_with_')}`")
        has_gradients, body, *operands = args
        translate = functools.partial(self._run, body, _given(operands))
        if self._differentiates:
            return self._in_grad_mode(has_gradients, translate)
        return [
            self._builder.call("aten::detach", each)
            if not has_gradients and isinstance(each, Value) and each.type is TENSOR
            else each
            for each in translate()
        ]

    def _step(
        self, step: Step, types: list[Type], operands: list[Value], examples: Sequence[Any]
    ) -> list[Value]:
        """A number stays one, although export's record has it in a tensor."""
        b = self._builder

        def body(block: Block | Failure, captured: Sequence[Value]) -> control_flow.Body:
            return lambda given: self._block(block, [*given, *captured], types)

        if isinstance(step, Branch):
            then, otherwise = (body(*side) for side in step.sides(operands))
            return control_flow.cond(b, operands[0], then, otherwise)
        if isinstance(step, Loop):
            carried, of_test, of_body = step.parts(operands)
            test, trip = body(step.test, of_test), body(step.body, of_body)
            return control_flow.while_loop(b, test, trip, carried)
        if isinstance(step, Mark):
            if self._differentiates:
                b.call("aten::requires_grad_", *operands, b.constant(step.is_required))
            return []
        if isinstance(step, Gradient):
            given = plain(filled(step.arguments, operands))
            (found,) = call_overload(b, OperatorName("aten::grad"), given, {})
            return [each for each, _ in self._emitter.take_apart(found, step.result, "grad", types)]
        assert isinstance(step, Use)
        results = self._emitter.take_apart(
            self._use(step, operands), step.result, step.member.name, types
        )
        values = []
        for (result, path), example in zip(list(results), examples):
            if result.type is TENSOR:
                self._emitter.require_dtype(result, example.dtype, f"what `{path}` gives")
            values.append(result)
        return values

    def _block(self, block: Block | Failure, inputs: list[Value], types: list[Type]) -> list[Value]:
        b, span = self._builder, self._builder.span
        if isinstance(block, Failure):
            self._emitter.require(b.constant(False), block.assumption)
            return [*map(b.uninitialized, types)]
        results = self._run(_with_mode_blocks(block.graph), _given(inputs))
        b.span = span
        return [*map(self._emitter.value, results)]

    def _use(self, step: Use, operands: list[Value]) -> Value:
        b, value, member = self._builder, self._emitter.value, step.member
        args, keywords = filled(step.arguments, operands)
        receiver = [self._module_value(member.owner)] if member.owner else []
        if not member.function:
            assert member.owner
            type_ = member.owner.type.attribute_type(member.name)
            if member.kind == kinds.GET_ATTR:
                return b.emit(member.kind, receiver, [type_], member.name).output
            new = b.convert(value(args[0], type_), type_, f"`{member.name}`")
            b.emit(member.kind, [*receiver, new], [], member.name)
            return b.constant(None)
        schema = member.function.schema
        formals = {each.name: each.type for each in schema.arguments[len(receiver) :]}
        positional = [*receiver, *map(value, args, formals.values())]
        named = {name: value(each, formals[name]) for name, each in keywords.items()}
        match, inputs = b.bind([schema], Arguments(positional, named))
        is_method = member.kind == kinds.CALL_METHOD
        node = b.emit(member.kind, inputs, match.results, member.name if is_method else None)
        if not is_method:
            node.attributes.set("callee", Kind.VALUE, member.function)
        return node.output

    def _operator(self, target: Any, args: Any, keywords: Any, example: Any) -> Any:
        b, schema, wanted = self._builder, target._schema, _number_type(example)
        if schema.name in ("aten::item", "aten::_local_scalar_dense") and wanted:
            is_tensor = args[0].type is TENSOR
            number = b.call(CONVERSIONS[wanted], args[0]) if is_tensor else args[0]
            return self._result(schema.name, number, example)
        self.is_random |= _draws(target, args, keywords)
        outputs = call_overload(
            b,
            OperatorName(schema.name, schema.overload_name),
            plain(args),
            {name: plain(each) for name, each in keywords.items()},
            dtype_name(example.dtype) if torch.is_tensor(example) else "",
        )
        if len(outputs) == 1:
            return self._result(schema.name, outputs[0], example)
        return [self._result(schema.name, *pair) for pair in zip(outputs, example or ())]

    def _result(self, name: str, output: Value, example: Any) -> Any:
        """Python gets the length of a list, and a plain number, just as in the example."""
        if isinstance(example, (list, tuple)):
            return self._emitter.unpacked(output, len(example), f"`{name}` gives")
        if isinstance(example, (bool, int, float)):
            assumption = f"`{name}` gives {example} at {places.described(self._builder.span)}"
            self._emitter.require_equal(output, example, assumption)
        return output


def _draws(target: Any, args: Any, keywords: Any) -> bool:
    """Dropout is tagged as random even where its arguments switch it off."""
    formals = target._schema.arguments
    given = {formal.name: formal.default_value for formal in formals}
    given |= {formal.name: value for formal, value in zip(formals, args)} | keywords
    switches = ("train", "training", "dropout", "dropout_p", "p")
    is_off = any(given.get(name) in (False, 0) for name in switches)
    return torch.Tag.nondeterministic_seeded in target.tags and not is_off
