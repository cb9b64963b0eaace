"""What eager PyTorch does in its Python layer, and what operators once meant."""

from __future__ import annotations

from typing import Any

from relight.archive.writing.lowering.library.primitives import aten
from relight.frontend.python.source.torch_names import TORCH as torch


def gradient_or_none(gradient: Any) -> Any:
    """libtorch types `x.grad` as a tensor, and folds `is None` unless a list hides its origin."""
    held = [None]
    held.append(gradient)
    return held.pop()


def is_mask(index: Any) -> Any:
    return index.dtype == torch.bool or index.dtype == torch.uint8


def dims_taken(index: Any) -> Any:
    return index.dim() if is_mask(index) else 1


def skip(indices: Any, count: int) -> None:
    for _ in range(count):
        indices.append(None)


def take(view: Any, dim: int, indices: Any, index: Any) -> Any:
    """The view and the dimension after one tensor among the indices."""
    if index.dim() > 0:
        indices.append(index)
        return view, dim + dims_taken(index)
    if index.is_floating_point():
        raise IndexError("indexing needs integer or bool indices")
    if not is_mask(index):
        return aten("select", view, dim, aten("Int", index)), dim
    indices.append(index.new_zeros([1 if index else 0], dtype=torch.int64))
    return view.unsqueeze(dim), dim + 1


def _has_any(indices: Any) -> bool:
    while indices and indices[-1] is None:
        indices.pop()
    return bool(indices)


def gather(view: Any, indices: Any) -> Any:
    return aten("index", view, indices) if _has_any(indices) else view


def _without_leading_ones(value: Any, rank: int) -> Any:
    while value.dim() > rank and value.size(0) == 1:
        value = value[0]
    return value


def assign(view: Any, value: Any) -> Any:
    return view.copy_(_without_leading_ones(value, view.dim()))


def scatter(view: Any, indices: Any, value: Any) -> None:
    if not _has_any(indices):
        assign(view, value)
        return
    value = _without_leading_ones(value, 0)
    if value.dim() == 0:
        value = value.to(view.dtype)
    aten("index_put_", view, indices, value, False)


def lists_as(tensor: Any, depth: int, kind: str) -> Any:
    """Whether `tolist` gives lists nested so deep, of this kind of number."""
    for dim in range(min(depth, tensor.dim())):
        if tensor.size(dim) == 0:
            return True
    found = (
        "float" if tensor.is_floating_point() else "bool" if tensor.dtype == torch.bool else "int"
    )
    return tensor.dim() == depth and (kind == "any" or (found == kind and not tensor.is_complex()))


def stacked(tensors: Any) -> Any:
    """`torch.tensor` of a list of tensors, which are taken for numbers."""
    if not tensors:
        return torch.zeros(0)
    return torch.stack([each.detach().reshape(()) for each in tensors])


def refill(target: Any, data: Any) -> None:
    """TorchScript's `tensor` rounds floats to the default dtype, whichever is asked for."""
    if isinstance(data, list):
        for index in range(len(data)):
            refill(target[index], data[index])
    else:
        target.fill_(data)


def floats_if_empty(made: Any) -> Any:
    """In Python an empty list has no type, and makes a float tensor."""
    return made if made.numel() else made.to(torch.get_default_dtype())


def is_inexact(tensor: Any) -> Any:
    return tensor.is_floating_point() or tensor.is_complex()


def spare_dims(view: Any, used: int) -> Any:
    """How many dimensions `...` stands for."""
    if view.dim() < used:
        raise IndexError("too many indices for the tensor")
    return aten("sub", view.dim(), used)


def without_derivative(inputs: Any, outputs: Any, dirty: Any, constant: Any) -> Any:
    """Takes from each output a zero that depends on the inputs, and that has no derivative.

    The `heaviside` of a 0-d tensor and itself is how relight knows to name the cause.
    """
    results = outputs.copy()
    for source in inputs:
        if source is not None and source.requires_grad and aten("is_grad_enabled"):
            nothing = source.unsqueeze(0)[:0].abs().sum()
            zero = aten("heaviside", nothing, nothing)
            for position, result in enumerate(results):
                if result is not None and (result.is_floating_point() or result.is_complex()):
                    if _is_among(result, dirty):
                        result.sub_(zero.to(result.dtype))
                    elif not _is_among(result, constant):
                        results[position] = result - zero.to(result.dtype)
    return results


def _is_among(tensor: Any, others: Any) -> bool:
    return any(each is not None and each is tensor for each in others)
