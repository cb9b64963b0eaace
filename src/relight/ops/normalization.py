"""Batch, layer and group normalisation."""

from __future__ import annotations

from math import prod

from relight.errors import runtime_error
from relight.ops.arithmetic import rsqrt
from relight.ops.reductions import moments
from relight.ops.support import floating, require_same_dtype, require_shape
from relight.ops.table import operator
from relight.tensor import pointwise as p
from relight.tensor.core import Tensor
from relight.tensor.movement import write
from relight.tensor.promotion import cast, duplicate
from relight.tensor.views import contiguous, per_channel, reshape


def _standardise(input: Tensor, variance: Tensor, mean: Tensor, eps: float) -> Tensor:
    return p.multiply(p.subtract(input, mean), rsqrt(p.add(variance, eps)))


def _affine(values: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    scaled = p.multiply(values, weight) if weight else values
    return p.add(scaled, bias) if bias else scaled


def _channel_vectors(
    operation: str, input: Tensor, **vectors: Tensor | None
) -> list[Tensor | None]:
    if input.ndim < 2:
        raise runtime_error(f"{operation}: an input of shape {list(input.sizes)} has no channels")
    require_same_dtype(operation, input=input, **vectors)
    for name, vector in vectors.items():
        if vector and vector.numel != input.sizes[1]:
            raise runtime_error(
                f"{operation}: the input of shape {list(input.sizes)} has {input.sizes[1]} channels, but `{name}` has {vector.numel}"
            )
    return [vector and per_channel(vector, input.ndim) for vector in vectors.values()]


@floating
def _batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    eps: float,
) -> Tensor:
    weight, bias, mean, variance = _channel_vectors(
        "batch_norm",
        input,
        weight=weight,
        bias=bias,
        running_mean=running_mean,
        running_var=running_var,
    )
    if training:
        variance, mean = moments(input, (0, *range(2, input.ndim)))
    if mean is None or variance is None:
        raise runtime_error("batch_norm needs running statistics outside training")
    return _affine(_standardise(input, variance, mean, eps), weight, bias)


@operator(
    "aten::batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, bool training, float momentum, float eps, bool cudnn_enabled) -> Tensor"
)
def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    if not input.numel:
        return duplicate(input, input.dtype)
    result = _batch_norm(input, weight, bias, running_mean, running_var, training, eps)
    if training:
        work = input.dtype.computed_as
        statistics = moments(cast(input, work), (0, *range(2, input.ndim)), correction=1)
        for running, batch in zip((running_var, running_mean), statistics):
            if running:
                kept = p.multiply(cast(running, work), 1 - momentum)
                write(
                    running,
                    cast(
                        p.add(kept, p.multiply(reshape(batch, running.sizes), momentum)),
                        running.dtype,
                    ),
                )
    return result


@operator(
    "aten::layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, bool cudnn_enable=True) -> Tensor"
)
@floating
def layer_norm(
    input: Tensor,
    shape: list[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    cudnn_enable: bool,
) -> Tensor:
    if not shape or input.sizes[-len(shape) :] != tuple(shape):
        raise runtime_error(
            f"layer_norm: the input has shape {list(input.sizes)}, but must end in {shape}"
        )
    require_same_dtype("layer_norm", input=input, weight=weight, bias=bias)
    require_shape("layer_norm", "weight", weight, tuple(shape))
    require_shape("layer_norm", "bias", bias, tuple(shape))
    input = contiguous(input)
    dims = tuple(range(input.ndim - len(shape), input.ndim))
    return _affine(_standardise(input, *moments(input, dims), eps), weight, bias)


@operator(
    "aten::group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, bool cudnn_enabled=True) -> Tensor"
)
@floating
def group_norm(
    input: Tensor,
    groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    weight, bias = _channel_vectors("group_norm", input, weight=weight, bias=bias)
    if groups < 1 or input.sizes[1] % groups:
        raise runtime_error(f"group_norm: {input.sizes[1]} channels cannot form {groups} groups")
    grouped = reshape(contiguous(input), (input.sizes[0], groups, prod(input.sizes[1:]) // groups))
    return _affine(
        reshape(_standardise(grouped, *moments(grouped, (2,)), eps), input.sizes), weight, bias
    )
