"""PyTorch's functions that export records wrongly or not at all, in terms of others."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch._library import custom_ops
from torch._subclasses import FakeTensor

from relight.bridge.tracing import indexing, places
from relight.bridge.tracing.examples import SYMBOLS, example_of, unrecorded
from relight.errors import Label, UnsupportedError
from relight.ops.registry.table import overloads

_REASSIGNED = "relight_reassigned"
_FROM_DATA = ("tensor", "as_tensor", "asarray", "new_tensor")
# With a half input and float32 parameters, as under autocast, export has the wrong dtype for their
# statistics. They compute in float32 anyway.
_NORMS = ("layer_norm", "group_norm", "batch_norm", "instance_norm")


def find(name: str, function: Any, args: Any, keywords: Any) -> Callable[..., Any] | None:
    """What to call in place of `function`, with the same arguments."""
    if name in _FROM_DATA and _is_computed(name, args, keywords):
        return _new_tensor if name == "new_tensor" else _tensor
    if name in _NORMS and _mixes_precisions(args):
        return functools.partial(_in_float32, function)
    if name == "random_" and len(args) + len(keywords.keys() - {"generator"}) == 3:
        return _random_between
    return _ALWAYS.get(name) or _python_kernel(function)


def _python_kernel(function: Any) -> Callable[..., Any] | None:
    """Of an operator from `torch.library.custom_op`, unless it is registered with relight too."""
    name = getattr(getattr(function, "overloadpacket", function), "_qualified_op_name", "")
    definition = custom_ops.OPDEFS.get(name)
    if not definition or overloads(name):
        return None
    kernels: dict[str | None, Callable[..., Any]] = definition._backend_fns
    return kernels.get("cpu") or kernels.get(None)


def _is_computed(name: str, args: Any, keywords: Any) -> bool:
    """Whether C++ would read the example's value of a tensor or a symbol in the data."""
    data = next(iter((*args[name == "new_tensor" :], keywords.get("data", keywords.get("obj")))))
    if torch.is_tensor(data):
        return False
    return any(
        each.constant is None if isinstance(each, FakeTensor) else name != "tensor"
        for each in _numbers(data)
        if isinstance(each, (FakeTensor, *SYMBOLS))
    )


def _numbers(data: Any) -> list[Any]:
    is_nest = isinstance(data, (list, tuple))
    return [each for item in data for each in _numbers(item)] if is_nest else [data]


def _tensor(data: Any, dtype: Any = None, *_: Any, **__: Any) -> Any:
    """Of a number, or of nested lists that hold numbers and tensors of one element."""

    def number(item: Any) -> Any:
        return (
            item.detach().reshape(()) if torch.is_tensor(item) else torch.tensor(item, dtype=dtype)
        )

    def stacked(item: Any) -> Any:
        if isinstance(item, (list, tuple)):
            return torch.stack([*map(stacked, item)])
        return number(item).to(dtype)

    dtype = dtype or functools.reduce(
        torch.promote_types, [number(each).dtype for each in _numbers(data)]
    )
    return stacked(data)


def _new_tensor(self: Any, data: Any, dtype: Any = None, **_: Any) -> Any:
    return _tensor(data, dtype or self.dtype)


def _mixes_precisions(args: Any) -> bool:
    dtypes = [each.dtype for each in args if torch.is_tensor(each)]
    return torch.float32 in dtypes and dtypes[0] in (torch.float16, torch.bfloat16)


def _in_float32(function: Any, input: Any, *args: Any, **keywords: Any) -> Any:
    return function(input.float(), *args, **keywords).to(input.dtype)


def _random_between(tensor: Any, *args: Any, generator: Any = None, **keywords: Any) -> Any:
    """Export would write the overload `random_.from` into Python source, which cannot parse."""
    low, high = *args, *(keywords[name] for name in ("from", "to") if name in keywords)
    if high is None or generator is not None:
        what = "tracing `random_` from a number with no upper end, or with a generator"
        raise UnsupportedError(what, Label(places.here()))
    return tensor.copy_(torch.randint_like(tensor, low, high))


def _equal(input: Any, other: Any) -> bool:
    return bool(input.shape == other.shape and (input == other).all())


def _numpy(tensor: Any, *, force: bool = False) -> Any:
    """The example's values, which later calls are checked to have. Writes would be lost."""
    with unrecorded():
        values = example_of(tensor).detach().clone()
        array = values.numpy(force=force)
    # Asking for the answer is what records the check.
    bool(tensor.shape == values.shape and _agree(tensor, values).all())
    array.flags.writeable = False
    return array


def _agree(tensor: Any, values: Any) -> Any:
    """Ints must be equal. Floats need only be close, since relight rounds in its own way."""
    is_inexact = values.dtype.is_floating_point or values.dtype.is_complex
    return torch.isclose(tensor, values, equal_nan=True) if is_inexact else tensor == values


def _set_data(tensor: Any, data: Any) -> None:
    origin = _origin(tensor)
    # As in `weight.data *= mask`, where the assignment changes nothing.
    if origin is not None and origin is _origin(data) and _REASSIGNED not in origin.meta:
        return
    is_kept = origin is None or origin.op != "call_function"
    if tensor.dtype != data.dtype or (is_kept and tensor.dim() != data.dim()):
        raise UnsupportedError(
            "tracing an assignment to `.data` that changes the dtype, or the rank of an input",
            Label(places.here()),
            help="if only a first call makes the change, make that call before tracing",
        )
    torch.ops.aten.set_data(tensor, data)
    if origin is not None:
        origin.meta[_REASSIGNED] = True
        tensor.real_tensor, tensor.constant = example_of(data), None


def _origin(tensor: Any) -> Any:
    """The node that made it, before any writes in place and any detaching."""
    tracer = torch.fx.experimental.proxy_tensor.get_proxy_mode().tracer
    node = getattr(tracer.unwrap_proxy(tensor), "node", None)
    while isinstance(target := getattr(node, "target", None), torch._ops.OpOverload):
        is_write = torch.Tag.inplace_view not in target.tags and _writes_to_self(target._schema)
        if not (is_write or target._opname in ("detach", "alias")):
            break
        node = node.args[0]  # type: ignore[union-attr]
    return node


def _writes_to_self(schema: Any) -> bool:
    """The name cannot tell, since that of `__and__` ends as that of `add_` does."""
    return any(each.alias_info and each.alias_info.is_write for each in schema.arguments[:1])


_ALWAYS: dict[str, Callable[..., Any]] = {
    # Their C++ goes by sizes or values that no operator's result holds.
    "__getitem__": indexing.get_item,
    "__setitem__": indexing.set_item,
    "is_same_size": lambda input, other: input.shape == other.shape,
    "equal": _equal,
    "allclose": lambda *args, **keywords: bool(torch.isclose(*args, **keywords).all()),
    # These would read a fake tensor's memory.
    "__deepcopy__": lambda tensor, _: tensor.detach().clone(),
    "__format__": lambda tensor, _: repr(tensor),
    "numpy": _numpy,
    "data=": _set_data,
}


@contextlib.contextmanager
def keeping_packed_batches_free() -> Iterator[None]:
    """A recurrent layer calls `int` on the size of a packed batch, only to validate its state."""

    def free(method: Callable[..., Any], *args: Any) -> Any:
        with mock.patch.object(nn.modules.rnn, "int", torch.Tensor.item, create=True):
            return method(*args)

    with contextlib.ExitStack() as stack:
        for class_, name in ((nn.RNNBase, "hidden"), (nn.LSTM, "cell")):
            name = f"get_expected_{name}_size"
            method = getattr(class_, name)
            wrapper = functools.partialmethod(lambda *args, m=method: free(m, *args))
            stack.enter_context(mock.patch.object(class_, name, wrapper))
        yield
