"""Turns the nodes of an exported program into those of a graph."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from relight.bridge.tracing import places
from relight.bridge.tracing.observer import CHECK, MEMORY_FORMATS, READ
from relight.errors import UnsupportedError
from relight.frontend.builder import Arguments, Builder
from relight.ir import kinds
from relight.ir.graph import Graph, Value
from relight.passes.autocast import apply_autocast
from relight.passes.autocast_policies import EAGER
from relight.tensor import dtypes
from relight.types.parsing import parse_schema
from relight.types.structural import BOOL, FLOAT, INT, NUMBER, TENSOR, ListType, Type, without_none
from relight.values.objects import Device

_SAME_NAMES = ("add", "sub", "mul", "floordiv", "neg", "pow", "eq", "ne", "lt", "le", "gt", "ge")
_BITWISE = ("and_", "or_", "xor", "lshift", "rshift")
_ELEMENTARY = ("sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan")
_ARITHMETIC: dict[object, str] = {
    **{getattr(operator, name): f"aten::{name}" for name in _SAME_NAMES},
    **{getattr(operator, name): f"aten::__{name.rstrip('_')}__" for name in _BITWISE},
    **{getattr(torch, f"_sym_{name}"): f"aten::{name}" for name in _ELEMENTARY},
    operator.truediv: "aten::div",
    operator.mod: "aten::remainder",
    operator.abs: "prim::abs",
    math.floor: "aten::floor",
    math.ceil: "aten::ceil",
    math.trunc: "aten::Int",
    round: "aten::round",
    torch.sym_int: "aten::Int",
    torch.sym_float: "aten::Float",
    torch.sym_not: "aten::__not__",
    torch.sym_max: "prim::max",
    torch.sym_min: "prim::min",
}
_RENAMED = {
    **{f"aten::sym_{name}": f"aten::{name}" for name in ("size", "numel", "stride")},
    "aten::lift_fresh_copy": "aten::clone",
    "aten::detach_": "aten::detach",
}
# Export's notes of what held for the example. Nothing that the observer lets through rests on them.
_NOTES = ("aten::_assert_scalar", "aten::_assert_tensor_metadata")
_CONVERSIONS: dict[Type, str] = {INT: "aten::Int", FLOAT: "aten::Float", BOOL: "aten::Bool"}


def _number_type(example: Any) -> Type | None:
    classes = {
        BOOL: (bool, torch.SymBool),
        INT: (int, torch.SymInt),
        FLOAT: (float, torch.SymFloat),
    }
    return next((type_ for type_, each in classes.items() if isinstance(example, each)), None)


def dtype_code(dtype: Any) -> int:
    name = str(dtype).removeprefix("torch.")
    if name not in dtypes.BY_NAME:
        raise UnsupportedError(f"the dtype {name}")
    return dtypes.BY_NAME[name].code


def _plain(value: Any) -> Any:
    """TorchScript's form of a constant."""
    if isinstance(value, torch.dtype):
        return dtype_code(value)
    if isinstance(value, torch.memory_format):
        return MEMORY_FORMATS.index(value)
    if isinstance(value, torch.device):
        return Device.parse(str(value))
    if value is torch.strided:
        return 0
    if value is not None and not isinstance(value, (bool, int, float, complex, str)):
        raise UnsupportedError(f"`{value}` as a constant in a trace")
    return value


def is_needed(node: Any) -> bool:
    """Operators are kept even if unused, as they may write, draw random numbers or raise."""
    name = node.target.name() if isinstance(node.target, torch._ops.OperatorBase) else ""
    if node.target is READ or not name or name.startswith("aten::sym_"):
        return node.op == "output" or any(map(is_needed, node.users))
    return name not in _NOTES


def _given(values: Sequence[Any]) -> list[Callable[[], Any]]:
    return [lambda each=each: each for each in values]  # type: ignore[misc]


class Translator:
    def __init__(self, builder: Builder, name: str) -> None:
        self._builder = builder
        self._name = name
        self.is_random = False

    def require(self, condition: Value, assumption: str) -> None:
        b = self._builder
        branch = b.emit(kinds.IF, [condition], [])
        branch.add_block()
        with b.inside(branch.add_block()):
            message = f"this call does not fit the trace of `{self._name}`, in which {assumption}"
            raised = [b.constant(message), b.constant("builtins.ValueError")]
            b.call_operator("prim::RaiseException", Arguments(raised))

    def require_equal(self, value: Value, constant: Any, assumption: str) -> None:
        b = self._builder
        self.require(b.call("aten::eq", value, b.constant(constant)), assumption)

    def run(self, module: Any, inputs: Sequence[Callable[[], Any]]) -> list[Any]:
        """Translates an FX module. An input is asked for just before its first use."""
        translate = functools.partial(self._run, module, inputs)
        if torch.is_autocast_enabled("cpu"):
            # Export leaves out a block that is open around the tracing itself.
            return self._autocast(True, torch.get_autocast_dtype("cpu"), translate)
        return translate()

    def _autocast(self, is_on: bool, dtype: Any, translate: Callable[[], list[Any]]) -> list[Any]:
        b, subgraph = self._builder, Graph()
        with b.inside(subgraph):
            b.emit(kinds.AUTOCAST, [self.value(is_on), self.value(dtype)], ())
            results = translate()
        for each in results:
            if isinstance(each, Value):
                subgraph.add_return(each)
        apply_autocast(subgraph, EAGER)
        for node in subgraph.nodes:
            node.block = None
            b.block.append(node)
        cast = iter(list(subgraph.returns))
        subgraph.drop_inputs()
        return [next(cast) if isinstance(each, Value) else each for each in results]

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
                args, keywords = torch.fx.map_arg((node.args, node.kwargs), value_of)
                values[node] = self._node(node.target, args, keywords, node.meta.get("val"))
        return list(torch.fx.map_arg(output.args[0], value_of))

    def _node(self, target: Any, args: Any, keywords: Any, example: Any) -> Any:
        b = self._builder
        if target is operator.getitem:
            return args[0][args[1]]
        if target is CHECK:
            return self.require(self.value(args[0], BOOL), args[1])
        if target is READ:
            return self._read(*args)
        if isinstance(target, torch._ops.HigherOrderOperator):
            return self._mode_block(target.name(), args)
        if isinstance(target, torch._ops.OpOverload):
            return self._operator(target, args, keywords, example)
        if target is torch.sym_sum or target is operator.pos:
            total, *rest = args[0] if isinstance(args[0], (list, tuple)) else args
            for term in rest:
                total = b.call("aten::add", self.value(total), self.value(term))
            return total
        if target not in _ARITHMETIC:
            raise b.unsupported(f"tracing `{getattr(target, '__name__', target)}`")
        operands = [self.value(each) for each in args if each is not None]
        if len({each.type for each in operands}) > 1 and target is operator.truediv:
            operands = [self.value(each, FLOAT) for each in operands]
        return self.value(b.call(_ARITHMETIC[target], *operands), _number_type(example))

    def _read(self, tensor: Value, name: str, arguments: list[int]) -> Value:
        found = self._builder.call(f"aten::{name}", tensor, *map(self.value, arguments))
        return self.value(found, INT)

    def _mode_block(self, name: str, args: Sequence[Any]) -> list[Any]:
        """The code under a `no_grad` or an `autocast`."""
        if name == "wrap_with_autocast":
            device, dtype, is_enabled, _, body, *operands = args
            translate = functools.partial(self._run, body, _given(operands))
            return self._autocast(is_enabled, dtype, translate) if device == "cpu" else translate()
        if name != "wrap_with_set_grad_enabled":
            raise self._builder.unsupported(f"tracing `{name.removeprefix('wrap_with_')}`")
        has_gradients, body, *operands = args
        results = self._run(body, _given(operands))
        return [
            self._builder.call("aten::detach", each)
            if not has_gradients and isinstance(each, Value) and each.type is TENSOR
            else each
            for each in results
        ]

    def _operator(self, target: Any, args: Any, keywords: Any, example: Any) -> Any:
        b, schema = self._builder, parse_schema(str(target._schema), lambda name: None)
        name, wanted = _RENAMED.get(schema.name, schema.name), _number_type(example)
        if name in ("aten::item", "aten::_local_scalar_dense") and wanted:
            return self._result(name, b.call(_CONVERSIONS[wanted], args[0]), example)
        self.is_random |= _draws(target, args, keywords)
        formals = {formal.name: formal.type for formal in schema.arguments}
        given = {**dict(zip(formals, args)), **keywords}
        if "dtype" in formals and TENSOR not in formals.values() and torch.is_tensor(example):
            given["dtype"] = example.dtype  # The default may be another where the trace runs.
        values = {key: self.value(each, formals[key]) for key, each in given.items()}
        # TorchScript has no bool `Scalar`, and an int in its place may widen the result.
        flags = [
            k for k, v in values.items() if v.type is BOOL and without_none(formals[k]) is NUMBER
        ]
        values |= {key: b.call("aten::Int", values[key]) for key in flags}
        positional = [values.pop(key) for key in list(values)[: len(args)]]
        outputs = b.call_operator(name, Arguments(positional, values)).outputs
        if flags and len(outputs) == 1 and torch.is_tensor(example):
            return b.call("aten::to", outputs[0], self.value(example.dtype))
        if len(outputs) == 1:
            return self._result(name, outputs[0], example)
        return [self._result(name, *pair) for pair in zip(outputs, example or ())]

    def _result(self, name: str, output: Value, example: Any) -> Any:
        """Python gets the length of a list, and a plain number, just as in the example."""
        if isinstance(example, (list, tuple)):
            return self.unpacked(output, len(example), f"`{name}` gives")
        if isinstance(example, (bool, int, float)):
            assumption = f"`{name}` gives {example} at {places.described(self._builder.span)}"
            self.require_equal(output, example, assumption)
        return output

    def unpacked(self, items: Value, count: int, subject: str) -> list[Value]:
        b = self._builder
        where = "" if b.span is places.NOWHERE else f" at {places.described(b.span)}"
        self.require_equal(b.call("aten::len", items), count, f"{subject} {count} items{where}")
        return b.emit(kinds.LIST_UNPACK, [items], items.type.parts * count).outputs

    def value(self, given: Any, formal: Type | None = None) -> Value:
        """A constant, a value or a list of them, as the `formal` type where that is another."""
        b, wanted = self._builder, formal and without_none(formal)
        if isinstance(given, (list, tuple)) and isinstance(wanted, ListType):
            items = [self.value(item, wanted.element) for item in given]
            return b.emit(kinds.LIST_CONSTRUCT, items, [wanted]).output
        if not isinstance(given, Value):
            is_int_for_float = wanted is FLOAT and isinstance(given, int)
            given = b.constant(float(given) if is_int_for_float else _plain(given))
        if wanted is TENSOR and given.type is BOOL:
            dtype = {"dtype": self.value(torch.bool)}
            number = Arguments([b.call("aten::Int", given)], dtype)
            return b.call_operator("aten::scalar_tensor", number).output
        if wanted in _CONVERSIONS and given.type in _CONVERSIONS and given.type is not wanted:
            return b.call(_CONVERSIONS[wanted], given)
        return given  # type: ignore[no-any-return]


def _draws(target: Any, args: Any, keywords: Any) -> bool:
    """Dropout is tagged as random even where its arguments switch it off."""
    formals = target._schema.arguments
    given = {formal.name: formal.default_value for formal in formals}
    given |= {formal.name: value for formal, value in zip(formals, args)} | keywords
    switches = ("train", "training", "dropout", "dropout_p", "p")
    is_off = any(given.get(name) in (False, 0) for name in switches)
    return torch.Tag.nondeterministic_seeded in target.tags and not is_off
