"""`torch.autograd.grad`, and the gradient attributes of a tensor, as eager PyTorch has them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.datamodel import conversions
from relight.frontend.python.source.torch_names import TORCH as torch
from relight.ir import kinds
from relight.ir.graph import Value
from relight.types.python import VarTupleType
from relight.types.structural import BOOL, TENSOR, optional

WRITABLE = ("requires_grad", "grad")
_ALLOW_UNUSED = 6


def accumulated(c: Compiler, tensor: Value) -> Value:
    """`tensor.grad`, which Python lets one use with no test for None."""
    value = c.emit(kinds.CAST, [c.op("prim::grad", tensor)], [optional(TENSOR)]).output
    c.lenient.add(value)
    return value


def set_attribute(c: Compiler, tensor: Value, name: str, value: Value) -> None:
    if name == "grad":
        c.op("py::set_grad", tensor, conversions.as_type(c, value, optional(TENSOR), "`grad`"))
    else:
        c.op("aten::requires_grad_", tensor, conversions.as_type(c, value, BOOL, f"`{name}`"))


def construct(c: Compiler, make: Callable[[Arguments], Value], args: Arguments) -> Value:
    """Calls a constructor of tensors, whose operator knows nothing of `requires_grad`."""
    keywords = dict(args.keywords)
    flag = keywords.pop("requires_grad", None)
    result = make(Arguments(args.positional, keywords, args.rest, args.mapping))
    if flag and not (flag.is_constant and flag.constant is False):
        set_attribute(c, result, "requires_grad", flag)
    return result


def call_grad(c: Compiler, args: Arguments) -> Value:
    result = c.call_static(grad, args)
    options = [*args.positional[_ALLOW_UNUSED:][:1], args.keywords.get("allow_unused")]
    may_lack = any(each and not (each.is_constant and not each.constant) for each in options)
    if may_lack or args.rest or args.mapping:
        c.lenient.add(result)
        return result
    return c.emit(kinds.CAST, [result], [VarTupleType(TENSOR)]).output


# Like those of the prelude, the functions below are compiled and never called.


def _listed(tensors: Any) -> Any:
    return [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: Any = None,
    create_graph: Any = False,
    only_inputs: Any = True,
    allow_unused: Any = None,
    is_grads_batched: Any = False,
    materialize_grads: Any = False,
) -> Any:
    if is_grads_batched:
        raise NotImplementedError("relight does not support `is_grads_batched`")
    if materialize_grads and allow_unused is False:
        raise ValueError("`materialize_grads` needs `allow_unused` to be True or None")
    # Through `_listed`, the outputs would seem to be among the tensors to differentiate by.
    variables = [inputs] if isinstance(inputs, torch.Tensor) else list(inputs)
    seeds = None if grad_outputs is None else _listed(grad_outputs)
    may_lack = bool(allow_unused) or bool(materialize_grads)
    found = torch.ops.aten.grad(
        _listed(outputs), variables, seeds, retain_graph, create_graph, may_lack
    )
    return tuple(
        [
            torch.zeros_like(variable) if each is None and materialize_grads else each
            for each, variable in zip(found, variables)
        ]
    )
