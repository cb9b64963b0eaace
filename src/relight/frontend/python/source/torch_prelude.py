"""The functions of PyTorch that are no operators. Like the prelude, they are only compiled."""

from __future__ import annotations

from typing import Any

from relight.frontend.python.source.prelude import NullContext
from relight.frontend.python.source.torch_names import TENSOR_CLASSES
from relight.frontend.python.source.torch_names import TORCH as torch


class GradientMode:
    def __init__(self, is_enabled: bool) -> None:
        self.is_enabled = is_enabled
        self.was_enabled = True

    def __enter__(self) -> None:
        self.was_enabled = torch.ops.aten.is_grad_enabled()
        torch.ops.aten.set_grad_enabled(self.is_enabled)

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        torch.ops.aten.set_grad_enabled(self.was_enabled)


def no_grad() -> GradientMode:
    return GradientMode(False)


def inference_mode(mode: bool = True) -> GradientMode:
    return GradientMode(not mode)


def enable_grad() -> GradientMode:
    return GradientMode(True)


def set_grad_enabled(mode: bool) -> GradientMode:
    """It takes effect at once, whether or not a `with` follows."""
    manager = _SetGradientMode(mode)
    GradientMode.__enter__(manager)
    return manager


def in_gradient_mode(is_enabled: bool, function: Any, /, *args: Any, **keywords: Any) -> Any:
    with GradientMode(is_enabled):
        return function(*args, **keywords)


class _SetGradientMode(GradientMode):
    def __enter__(self) -> None:
        pass


def check(condition: Any, message: Any) -> None:
    assert condition, message


def check_lazily(cond: Any, message: Any = None) -> None:
    if not cond:
        raise RuntimeError("Expected cond to be True" if message is None else message())


def norm(
    input: Any,
    p: Any = "fro",
    dim: Any = None,
    keepdim: bool = False,
    out: Any = None,
    dtype: Any = None,
) -> Any:
    if out is None:
        return tensor_norm(input, p, dim, keepdim, dtype)
    result = tensor_norm(input, p, dim, keepdim, dtype)
    return out.resize_as_(result).copy_(result)


def tensor_norm(
    input: Any, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    if isinstance(p, str):
        if p == "nuc":
            matrix = input if dtype is None else input.to(dtype)
            if dim is None:
                return torch.ops.aten.nuclear_norm(matrix, keepdim)
            return torch.ops.aten.nuclear_norm(matrix, dim, keepdim)
        if p != "fro":
            raise RuntimeError(f"a norm is 'fro', 'nuc' or a number, not {p!r}")
        p = 2
    return torch.linalg.vector_norm(input, 2 if p is None else p, dim, keepdim, dtype=dtype)


def broadcast_shapes(*shapes: Any) -> Any:
    result = torch.Size()
    for shape in shapes:
        result = torch.ops.aten.broadcast_shapes(
            result, [shape] if isinstance(shape, int) else shape
        )
    return result


def element_size(tensor: Any) -> Any:
    return tensor.dtype.itemsize


def nbytes(tensor: Any) -> Any:
    return tensor.numel() * tensor.dtype.itemsize


def new_tensor(tensor: Any, data: Any, *, dtype: Any = None, device: Any = None) -> Any:
    return torch.tensor(data, dtype=tensor.dtype if dtype is None else dtype, device=device)


def inert(*args: Any, **keywords: Any) -> Any:
    """For a context manager that changes no result, such as a profiler's range."""
    return NullContext()


def checkpoint(
    function: Any,
    *args: Any,
    use_reentrant: Any = None,
    preserve_rng_state: Any = True,
    context_fn: Any = None,
    determinism_check: Any = "default",
    debug: Any = False,
    early_stop: Any = True,
    **keywords: Any,
) -> Any:
    """The options only say how PyTorch saves memory in the backward pass."""
    if context_fn is not None:
        raise NotImplementedError("relight does not support the `context_fn` of `checkpoint`")
    return function(*args, **keywords)


def checkpoint_sequential(
    functions: Any,
    segments: Any,
    input: Any,
    use_reentrant: Any = None,
    *,
    preserve_rng_state: Any = True,
) -> Any:
    if isinstance(functions, torch.nn.Sequential):
        for child in functions.children():
            input = child(input)
    else:
        for function in functions:
            input = function(input)
    return input


def broadcast_list(given: Any, length: int) -> Any:
    if isinstance(given, (int, float)):
        return [given] * length
    return given


def legacy_tensor(dtype: Any, /, *given: Any, device: Any = None) -> Any:
    """`torch.FloatTensor(2, 3)` takes sizes, and `torch.FloatTensor([2, 3])` takes data."""
    if len(given) == 0:
        return torch.empty(0, dtype=dtype, device=device)
    first = given[0]
    if isinstance(first, torch.Size):
        return torch.empty(first, dtype=dtype, device=device)
    if isinstance(first, (list, tuple, range)):
        chosen = torch.get_default_dtype() if dtype is None else dtype
        return torch.tensor(first, dtype=chosen, device=device)
    if isinstance(first, torch.Tensor) and len(given) == 1:
        if dtype is not None and first.dtype != dtype:
            raise TypeError(f"expected a tensor of {dtype}, not one of {first.dtype}")
        return torch.ops.aten.alias(first)
    return torch.empty(given, dtype=dtype, device=device)


def new(tensor: Any, *given: Any, device: Any = None) -> Any:
    return legacy_tensor(tensor.dtype, *given, device=device)


_CLASS_NAMES = tuple((f"torch.{name}", dtype) for name, dtype in TENSOR_CLASSES.items())


def tensor_type(tensor: Any, dtype: Any = None, non_blocking: Any = False) -> Any:
    """`Tensor.type` gives the name of the tensor's old class, or converts to one, or to a dtype."""
    if dtype is None:
        for name, each in _CLASS_NAMES:
            if tensor.dtype == each:
                return name
        return "torch.ComplexFloatTensor" if tensor.itemsize == 8 else "torch.ComplexDoubleTensor"
    if isinstance(dtype, str):
        for name, each in _CLASS_NAMES:
            if dtype == name:
                return tensor.to(each)
        raise ValueError(f"relight has no tensors of the type {dtype}")
    return tensor.to(dtype)


def variable(data: Any, requires_grad: Any = False) -> Any:
    return data.detach().requires_grad_() if requires_grad else data.detach()


def refuse_gradient(reason: str, inputs: Any, result: Any) -> Any:
    """`result`, through which a gradient by the `inputs` raises. It has a handler."""


def refuse_backward_hooks(module: Any, args: Any, output: Any) -> Any:
    """A forward hook, which stands in for a module's backward hooks."""
    reason = "a gradient through a module that has backward hooks"
    return refuse_gradient(reason, output if isinstance(output, tuple) else (output,), output)


def weight_norm(magnitude: Any, direction: Any, dim: int) -> Any:
    return torch._weight_norm(direction, magnitude, dim)


def spectral_norm(
    weight: Any, left: Any, right: Any, is_training: bool, dim: int, iterations: int, eps: float
) -> Any:
    """`left` and `right` estimate the first singular vectors, and training refines them."""
    matrix = weight.movedim(dim, 0).reshape(weight.size(dim), -1)
    if is_training:
        with torch.no_grad():
            for _ in range(iterations):
                right.copy_(_unit(matrix.t() @ left, eps))
                left.copy_(_unit(matrix @ right, eps))
        left, right = left.clone(), right.clone()
    return weight / torch.dot(left, matrix @ right)


def _unit(vector: Any, eps: float) -> Any:
    return vector / vector.norm().clamp_min(eps)


def pruned(weight: Any, mask: Any) -> Any:
    return weight * mask.to(weight.dtype)
