"""Decodes a program's graphs, and checks that each variable is defined before it is used."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from relight.archive import bounds
from relight.archive.allowance import take
from relight.archive.exported.documents import exactly, tagged
from relight.errors import Source, Span
from relight.frontend.exported.program import (
    Call,
    DTypeName,
    Lack,
    Operand,
    OperatorName,
    Subgraph,
    Variable,
)
from relight.types.structural import BOOL, FLOAT, INT, TENSOR, Type
from relight.values.objects import CPU, Device

# By the numbers of PyTorch's schema, which are not TorchScript's.
_DTYPES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32"), 1)),
    **dict(enumerate(("float64", "complex32", "complex64", "complex128", "bool", "bfloat16"), 8)),
    28: "uint16",
    29: "float8_e4m3fn",
    30: "float8_e5m2",
    31: "float8_e4m3fnuz",
    32: "float8_e5m2fnuz",
    33: "float8_e8m0fnu",
    34: "uint32",
    35: "uint64",
}
STRIDED = 7
_LAYOUTS = {STRIDED: 0, 1: 1, 2: 2, 3: 4, 4: 5, 5: 6, 6: 3}
_MEMORY_FORMATS = {1: 0, 2: 2, 3: 3, 4: 1}
_KEYWORD = 2
_NUMBERS: dict[str, Type] = {"as_sym_int": INT, "as_sym_float": FLOAT, "as_sym_bool": BOOL}
# The tag of a list's items, by that of the list.
_ITEMS = {
    **{f"as_{kind}s": f"as_{kind}" for kind in ("tensor", "optional_tensor", "int", "float")},
    **{
        f"as_{kind}s": f"as_{kind}"
        for kind in ("bool", "string", "sym_int", "sym_float", "sym_bool")
    },
    "as_nested_tensors": "as_tensors",
    "as_int_lists": "as_ints",
    "as_float_lists": "as_floats",
}
# For a call or an operand, with the nodes that it compiles to.
_CALL_BYTES, _OPERAND_BYTES = 1000, 500
# What finding its frames takes, if they are as short as can be.
_BYTES_PER_TRACE_BYTE = 12
_OPERATOR = re.compile(r"torch\.ops\.(\w+)\.(\w+)\.(\w+)", re.ASCII)
_FRAME = re.compile(r'^ *File "([^"\n]*)", line ([0-9]{1,9}), in .*\n *(.*)', re.MULTILINE)


def dtype_name(code: Any) -> str:
    return _DTYPES.get(exactly(int, code), f"number {code}")


def real(value: Any) -> float:
    """Those that JSON lacks are strings."""
    return (
        float(value)
        if value in ("Infinity", "-Infinity", "NaN") or type(value) is int
        else exactly(float, value)
    )


_CONSTANTS: dict[str, Callable[[Any], Operand]] = {
    "as_none": lambda _: None,
    "as_int": lambda value: exactly(int, value),
    "as_bool": lambda value: exactly(bool, value),
    "as_string": lambda value: exactly(str, value),
    "as_float": real,
    "as_complex": lambda value: complex(real(value["real"]), real(value["imag"])),
    "as_scalar_type": lambda code: DTypeName(dtype_name(code)),
    "as_layout": _LAYOUTS.__getitem__,
    "as_memory_format": _MEMORY_FORMATS.__getitem__,
    # A program from a GPU runs on the CPU, where its weights are loaded.
    "as_device": lambda device: Device("meta") if device["type"] == "meta" else CPU,
    "as_operator": lambda text: (
        target
        if isinstance(target := _target(text), OperatorName)
        else Lack(f"`{target}` as an operand")
    ),
}


def _target(text: Any) -> OperatorName | str:
    if not (found := _OPERATOR.fullmatch(exactly(str, text))):
        return exactly(str, text)
    return OperatorName(f"{found[1]}::{found[2]}", "" if found[3] == "default" else found[3])


class Metadata:
    """What the nodes of a program say of the Python code that they came from."""

    def __init__(self, record: str) -> None:
        self.nowhere = Span(Source(record, ""), 1, 0, 1, 0)
        self.class_names: dict[str, str] = {}
        self._spans: dict[str, Span] = {}
        self._stacks: set[str] = set()

    def span(self, metadata: Any) -> Span:
        """The innermost line that is the model's own, and failing that, PyTorch's."""
        self._note_modules(exactly(str, metadata.get("nn_module_stack", "")))
        if (trace := exactly(str, metadata.get("stack_trace", ""))) not in self._spans:
            take(len(trace), briefly=_BYTES_PER_TRACE_BYTE * len(trace))
            frames = _FRAME.findall(trace)
            own = [
                frame for frame in frames if not re.search(r"-packages[/\\]torch[/\\]", frame[0])
            ]
            span = self.nowhere
            for name, line, code in (own or frames)[-1:]:
                span = Span(Source(name, code, int(line)), 1, 0, 1, len(code.encode()))
            self._spans[trace] = span
        return self._spans[trace]

    def _note_modules(self, stack: str) -> None:
        """`key,encoder.0,torch.nn.modules.linear.Linear`, for each module that is running."""
        if stack not in self._stacks:
            self._stacks.add(stack)
            take(_OPERAND_BYTES * stack.count(";"))
            for entry in stack.split(";"):
                if len(parts := entry.split(",", 3)) == 3:
                    self.class_names[parts[1]] = parts[2].rpartition(".")[2]


class GraphReader:
    def __init__(self, graph: Any, metadata: Metadata, depth: int = 0) -> None:
        bounds.check(depth, bounds.GRAPH_NESTING, "the nesting of its graphs")
        self._graph = graph
        self._metadata = metadata
        self._depth = depth
        self.variables: dict[str, Variable] = {}

    def read(self) -> Subgraph:
        graph = self._graph
        inputs = [self._define(*tagged(each)) for each in exactly(list, graph["inputs"])]
        calls = [self._call(node) for node in exactly(list, graph["nodes"])]
        outputs = [self._operand(*tagged(each)) for each in exactly(list, graph["outputs"])]
        return Subgraph(inputs, calls, outputs)

    def _call(self, node: Any) -> Call:
        take(_CALL_BYTES)
        inputs = exactly(list, node["inputs"])
        operands = [self._operand(*tagged(each["arg"])) for each in inputs]
        names = [exactly(str, each["name"]) for each in inputs]
        # Before PyTorch 2.7 there is no `kind`, and an operand with a name goes by that.
        by_position = [
            each.get("kind", _KEYWORD) != _KEYWORD or not each["name"] for each in inputs
        ]
        results = [self._define(*tagged(each)) for each in exactly(list, node["outputs"])]
        results = [each if isinstance(each, (Variable, list)) else None for each in results]
        span = self._metadata.span(node["metadata"])
        count = [*by_position, False].index(False)
        return Call(_target(node["target"]), operands, names, count, results, span)

    def _define(self, tag: str, contents: Any) -> Operand:
        take(_OPERAND_BYTES)
        if tag == "as_tensors":
            return [self._define("as_tensor", each) for each in exactly(list, contents)]
        if tag == "as_tensor":
            name = exactly(str, contents["name"])
            meta = self._graph["tensor_values"].get(name)
            variable = Variable(name, TENSOR, dtype_name(meta["dtype"]) if meta else "")
        elif tag in _NUMBERS and "as_name" in contents:
            variable = Variable(exactly(str, contents["as_name"]), _NUMBERS[tag])
        elif tag in _CONSTANTS or tag in _NUMBERS or tag == "as_custom_obj":
            return self._operand(tag, contents)
        else:
            raise ValueError(f"a graph's input or a node's result is {tag!r}")
        if self.variables.setdefault(variable.name, variable) is not variable:
            raise ValueError(f"{variable.name!r} is defined twice")
        return variable

    def _operand(self, tag: str, contents: Any) -> Operand:
        take(_OPERAND_BYTES)
        if tag in _CONSTANTS:
            return _CONSTANTS[tag](contents)
        if tag in _ITEMS:
            return [self._operand(_ITEMS[tag], each) for each in exactly(list, contents)]
        if tag in _NUMBERS or tag == "as_optional_tensor":
            inner, held = tagged(contents)
            if inner not in ("as_name", "as_tensor", "as_none", "as_int", "as_float", "as_bool"):
                raise ValueError(f"{tag!r} holds {inner!r}")
            return self._operand(inner, held)
        if tag in ("as_tensor", "as_name"):
            name = exactly(str, contents["name"] if tag == "as_tensor" else contents)
            if name not in self.variables:
                raise ValueError(f"{name!r} is used before it is defined")
            return self.variables[name]
        if tag == "as_graph":
            return GraphReader(contents["graph"], self._metadata, self._depth + 1).read()
        return Lack(f"an operand of the kind `{tag.removeprefix('as_')}`")
