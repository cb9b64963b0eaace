"""The operators of scripted source, which mean what Python does.

Such a program is never exported, so it may call relight's own bodies for them.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch

from relight.bridge.eager.scalars import ARITHMETIC, COMPARISONS
from relight.bridge.eager.syntax import fields
from relight.bridge.eager.tensors import HOME, coded, is_placed
from relight.errors import unsupported
from relight.ir.graph import Node
from relight.ops.python.checked_arithmetic import checked
from relight.ops.registry.matching import operator_of
from relight.types.structural import INT, alternatives

_SIGNS = {**COMPARISONS, **ARITHMETIC, "truediv": "/", "floordiv": "//", "mod": "%", "concat": "+"}
_OVERFLOWING = (*ARITHMETIC, "floordiv")
_TEMPLATES = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _SIGNS.items()},
    **{name: f"{name}({{0}})" for name in ("str", "repr", "ascii", "len", "bool")},
    **dict.fromkeys(("getitem", "tensor_getitem"), "{0}[{1}]"),
    **dict.fromkeys(("setitem", "tensor_setitem"), "_set_item({0}, {1}, {2})"),
    "assign": "_set_item({0}, ..., {1})",
    "contains": "{1} in {0}",
    "key": "{0}",
    "require_class": "None",
    "Size": "torch.Size({0})",
    "dtype": "{0}.dtype",
    "dtype_code": "_DTYPES.index({0})",
    "dtype_of_code": "_decoded(_DTYPES, {0})",
    "tolist": "{0}.tolist()",
    "limit": "getattr((torch.finfo if {1} else torch.iinfo)({0}), {2})",
    "format": "format({0}, {1})",
    "percent": "{0} % {1}",
    "str_format": "{0}.format(*{1}, **dict(zip({2}, {3})))",
    "print": "print(*{0}, sep={1}, end={2}, flush={3})",
    "is_set": "{0} is not _DEFAULT",
    "set_grad": "torch.Tensor.grad.__set__({0}, {1})",
}
_DTYPE_FIELDS = {"is_floating": "is_floating_point", "size": "itemsize"}


def _int(value: Any, *base: int) -> Any:
    return torch.sym_int(value) if isinstance(value, torch.SymInt) else checked(int(value, *base))


def _field(value: Any, name: str) -> Any:
    return getattr(value, _DTYPE_FIELDS.get(name, name) if isinstance(value, torch.dtype) else name)


def _call_python(callback: Any, *values: Any) -> Any:
    function, names = callback.original
    count = len(values) - len(names)
    return function(*values[:count], **dict(zip(names, values[count:])))


def custom_gradient(
    backward: Any,
    context: Any,
    inputs: list[Any],
    outputs: list[Any],
    saved: list[Any],
    dirty: list[Any],
    constant: list[Any],
    materializes: bool,
) -> list[Any]:
    """The outputs have been computed already, so this only gives them their history."""
    return list(
        _Linked.apply((backward, context, outputs, saved, dirty, constant, materializes), *inputs)
    )


class _Linked(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *inputs: Any) -> tuple[Any, ...]:
        ctx.pull_back, ctx.context, outputs, saved, dirty, constant, materializes = call
        ctx.save_for_backward(*saved)
        ctx.mark_dirty(*dirty)
        ctx.mark_non_differentiable(*constant)
        ctx.set_materialize_grads(materializes)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        if isinstance(ctx.pull_back, str):
            raise unsupported(ctx.pull_back)
        needs = list(ctx.needs_input_grad[1:])
        return None, *ctx.pull_back(ctx.context, list(ctx.saved_tensors), needs, list(gradients))


# Where relight's body is for relight's values.
_BODIES: dict[str, Callable[..., Any]] = {
    "field": _field,
    "call_python": _call_python,
    "custom_gradient": custom_gradient,
    "copy_of": lambda value, is_deep: (copy.deepcopy if is_deep else copy.copy)(value),
    "compared": lambda *values: values,
    "int": _int,
    "index": lambda x: x if isinstance(x, torch.SymInt) else int(x.__index__()),
}


def python_template(node: Node, bind: Callable[[Any], str]) -> str:
    name = node.kind.removeprefix("py::")
    if name == "tensor":
        device = f"{HOME}._device" if is_placed(node) else "{2}"
        return f"torch.tensor({{0}}, dtype={coded('_DTYPES', node.inputs[1], 1)}, device={device})"
    if name in _TEMPLATES and not (name in _OVERFLOWING and INT in alternatives(node.output.type)):
        return _TEMPLATES[name]
    body = _BODIES.get(name) or operator_of(node).function
    return f"{bind(body)}({fields(range(len(node.inputs)))})"
