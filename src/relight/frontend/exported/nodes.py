"""Translates the calls of an exported graph, one by one."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from relight.errors import UnsupportedError
from relight.frontend.builder import Builder
from relight.frontend.exported import control_flow
from relight.frontend.exported.arithmetic import compute
from relight.frontend.exported.composites import COMPOSITES, call_composite
from relight.frontend.exported.control_flow import Body
from relight.frontend.exported.functionalized import call_on_copies
from relight.frontend.exported.operands import CONVERSIONS, operand
from relight.frontend.exported.operators import call_overload, overloads_of
from relight.frontend.exported.program import (
    Call,
    DTypeName,
    Lack,
    Operand,
    OperatorName,
    Subgraph,
    Variable,
)
from relight.ir import kinds
from relight.ir.graph import Block, Value
from relight.tensor.budget import spend
from relight.types.structural import BOOL, INT, TENSOR, ListType, optional

_HIGHER_ORDER = "torch.ops.higher_order."
_MODULES_OF_ARITHMETIC = ("_operator", "math", "builtins", "torch")
_ITEMS = ("aten::item", "aten::_local_scalar_dense")
# A loop's condition is translated twice, so the work doubles with each loop inside one.
_MOST_NESTED_CONDITIONS = 3
_DECOMPOSE = "`run_decompositions()` before saving may remove it"


class Translator:
    """Of one graph. `values` holds what its variables stand for."""

    def __init__(self, builder: Builder, values: dict[str, Any], conditions: int = 0) -> None:
        self._builder = builder
        self._values = values
        self._conditions = conditions

    def run(self, calls: Sequence[Call]) -> None:
        """What relight lacks fails only if it is reached, and all of it is found in one go."""
        b = self._builder
        for call in calls:
            spend(0)
            b.span, start = call.span, len(b.block.nodes)
            try:
                self._bind_all(call.results, self._call(call))
            except UnsupportedError as error:
                _discard_from(b.block, start)
                b.defer(error)
                self._leave_undefined(call.results)

    def resolve(self, given: Operand) -> Any:
        if isinstance(given, list):
            return [self.resolve(each) for each in given]
        return self._values[given.name] if isinstance(given, Variable) else given

    def _leave_undefined(self, result: Any) -> None:
        if isinstance(result, Variable):
            self._values[result.name] = self._builder.uninitialized(result.type)
        for each in result if isinstance(result, list) else ():
            self._leave_undefined(each)

    def _bind_all(self, results: list[Any], values: Sequence[Any]) -> None:
        is_listed = len(results) == 1 and isinstance(results[0], list)
        if is_listed and all(isinstance(v, Value) and v.type is TENSOR for v in values):
            # PyTorch 2.6 writes a higher-order operator's results as one list.
            self._bind(results[0], list(values))
        elif len(results) == len(values):
            for result, value in zip(results, values):
                self._bind(result, value)
        elif any(results):
            raise self._builder.error(f"a call gives {len(values)} results, not {len(results)}")

    def _bind(self, result: Any, given: Any) -> None:
        b = self._builder
        if isinstance(result, list):
            if isinstance(given, Value) and isinstance(given.type, ListType):
                given = b.emit(kinds.LIST_UNPACK, [given], given.type.parts * len(result)).outputs
            if not (isinstance(given, list) and len(given) == len(result)):
                raise b.error(f"a call does not give a list of {len(result)} tensors")
            for pair in zip(result, given):
                self._bind(*pair)
        elif result is not None and isinstance(given, Lack):
            self._values[result.name] = given
        elif result is not None:
            value = operand(b, given, result.type)
            if value.type == optional(result.type):
                value = b.call("aten::_unwrap_optional", value)
            if value.type != result.type:
                raise b.error(f"a call gives `{value.type}`, not `{result.type}`")
            value.name = value.name or _hint(result.name)
            self._values[result.name] = value

    def _call(self, call: Call) -> Sequence[Any]:
        b, target, operands = self._builder, call.target, self.resolve(call.operands)
        named = dict(zip(call.names, operands))
        if isinstance(target, OperatorName):
            # PyTorch's own go by name, which tells overloads apart. A user's may have other names.
            count = 0 if target.name.startswith("aten::") else call.positional_count
            named = dict(zip(call.names[count:], operands[count:]))
            return self._operator(target, operands[:count], named, call.results)
        if target.startswith(_HIGHER_ORDER):
            name, positional = target.removeprefix(_HIGHER_ORDER), operands[: call.positional_count]
            return self._higher_order(name, positional, named, call.results)
        module, _, function = target.rpartition(".")
        if module in _MODULES_OF_ARITHMETIC:
            return [compute(b, function, [each for each in operands if each is not None])]
        if module == "torch._functorch.predispatch":
            raise b.unsupported("`torch.vmap` and `torch.func` in an exported program", _DECOMPOSE)
        raise b.unsupported(f"the function `{target}` in an exported program", _DECOMPOSE)

    def _operator(
        self, target: OperatorName, positional: list[Any], named: dict[str, Any], results: list[Any]
    ) -> list[Any]:
        b = self._builder
        only = results[0] if len(results) == 1 and isinstance(results[0], Variable) else None
        if target.name in _ITEMS and only and only.type in CONVERSIONS:
            return [b.call(CONVERSIONS[only.type], *self._all([*positional, *named.values()]))]
        if target.name in COMPOSITES and not overloads_of(b.context, target.name):
            return call_composite(b, target.name, positional, named)
        return call_overload(b, target, positional, named, only.dtype if only else "")

    def _higher_order(
        self, name: str, operands: list[Any], named: dict[str, Any], results: list[Any]
    ) -> Sequence[Any]:
        b, body, values = self._builder, self._body, self._all
        match name, operands:
            case "cond", [predicate, then, otherwise, list() as given]:
                return control_flow.cond(b, predicate, body(then), body(otherwise), values(given))
            case "while_loop", [test, step, list() as carried, list() as extra]:
                if self._conditions == _MOST_NESTED_CONDITIONS:
                    raise b.unsupported("loops nested this deeply in the conditions of loops")
                bodies = body(test, is_condition=True), body(step)
                return control_flow.while_loop(b, *bodies, values(carried), values(extra))
            case "scan", [step, list() as carried, list() as rows, list() as extra]:
                return control_flow.scan(b, body(step), *map(values, (carried, rows, extra)))
            case "map_impl", [step, list() as rows, list() as extra]:
                return control_flow.scan(b, body(step), (), values(rows), values(extra))
            case "associative_scan", [combine, list() as rows, list() as extra]:
                return control_flow.associative_scan(b, body(combine), values(rows), values(extra))
            case "wrap_with_autocast", ["cpu", dtype, is_on, _, block, *given]:
                mode = operand(b, is_on, BOOL), operand(b, dtype or DTypeName("bfloat16"), INT)
                if (mode[0].type, mode[1].type) != (BOOL, INT):
                    raise b.error("an autocast block lacks its switch or its dtype")
                return control_flow.under_autocast(b, *mode, body(block), values(given))
            case "wrap_with_set_grad_enabled", [False, block, *given]:
                detached = (
                    b.call("aten::detach", v) if v.type is TENSOR else v for v in values(given)
                )
                return body(block)(list(detached))
            case (
                ("wrap_with_autocast", [_, _, _, _, block, *given])
                | ("wrap_with_set_grad_enabled", [_, block, *given])
                | ("invoke_subgraph", [block, _, *given])
                | ("hints_wrapper", [block, list() as given, _])
            ):
                return body(block)(values(given))
            case "auto_functionalized_v2", [OperatorName() as target]:
                return call_on_copies(b, target, named)
            case "auto_functionalized", [OperatorName() as target]:
                # This older form does not say which arguments are written.
                advice = "save the program without `run_decompositions()`"
                raise b.unsupported(f"`{target.name}` as this PyTorch decomposed it", advice)
            case "with_effects", [token, OperatorName() as target, *given]:
                keywords = {key: each for key, each in named.items() if key}
                outputs = self._operator(target, given, keywords, results[1:])
                return [token, *outputs] if outputs else [token, None]
        raise b.unsupported(f"the higher-order operator `{name}`")

    def _all(self, operands: Sequence[Any]) -> list[Value]:
        return [operand(self._builder, each) for each in operands]

    def _body(self, graph: Any, is_condition: bool = False) -> Body:
        if not isinstance(graph, Subgraph):
            raise self._builder.error("a higher-order operator lacks its graph")
        return functools.partial(self._inline, graph, self._conditions + is_condition)

    def _inline(self, graph: Subgraph, conditions: int, given: Sequence[Value]) -> list[Value]:
        b, span = self._builder, self._builder.span
        if len(given) != len(graph.inputs):
            raise b.error(f"a graph takes {len(graph.inputs)} inputs, not {len(given)}")
        inner = Translator(b, {}, conditions)
        for formal, value in zip(graph.inputs, given):
            if isinstance(formal, Variable):
                inner._bind(formal, value)
        inner.run(graph.calls)
        b.span = span
        return self._all(inner.resolve(graph.outputs))


def _hint(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else ""


def _discard_from(block: Block, start: int) -> None:
    """Removes the nodes of a call that was translated only in part."""
    while len(block.nodes) > start:
        node = block.nodes.pop()
        for each in (node, *node.within()):
            each.drop_inputs()
            for inner in each.blocks:
                inner.drop_inputs()
