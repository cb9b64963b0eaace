"""Batch, instance, layer, group, RMS and weight normalisation."""

from __future__ import annotations

import functools
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from relight.errors import runtime_error, unsupported
from relight.ops.nn.sliding import laid_out_like
from relight.ops.pointwise import arithmetic
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.support import (
    floating,
    require_floating,
    require_same_dtype,
    require_shape,
)
from relight.ops.tensors.reductions import average, moments, norm
from relight.tensor.core import Tensor
from relight.tensor.dtypes import UINT8
from relight.tensor.gradient_overrides import recomputed, recomputed_over
from relight.tensor.layout import Dims, wrap_dim
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full, write
from relight.tensor.promotion import cast, duplicate
from relight.tensor.sizes import is_empty
from relight.tensor.views import contiguous, per_channel, reshape

Triple = tuple[Tensor, Tensor, Tensor]


class _Normalised(NamedTuple):
    """In the dtype of the computation. `scale` is the reciprocal of the standard deviation."""

    values: Tensor
    mean: Tensor
    scale: Tensor

    def affine(self, weight: Tensor | None, bias: Tensor | None) -> _Normalised:
        scaled = p.multiply(self.values, weight) if weight else self.values
        return self._replace(values=p.add(scaled, bias) if bias else scaled)

    def detached(self) -> _Normalised:
        """The statistics that batch and layer norm return have no gradient."""
        return _Normalised(self.values, self.mean.detached(), self.scale.detached())

    def rounded(self, input: Tensor, weight: Tensor | None, statistics: Dims) -> Triple:
        mean, scale = (
            cast(reshape(each, statistics), (weight or input).dtype) for each in self[1:]
        )
        return cast(self.values, input.dtype), mean, scale


def _standardise(input: Tensor, variance: Tensor, mean: Tensor, eps: float) -> _Normalised:
    scale = arithmetic.rsqrt(p.add(variance, eps))
    return _Normalised(p.multiply(p.subtract(input, mean), scale), mean, scale)


def _widened(
    operation: str, input: Tensor, **parameters: Tensor | None
) -> tuple[Tensor, list[Tensor | None]]:
    """A half input may have float32 parameters."""
    if input.dtype.is_complex:
        raise unsupported(f"{operation} of complex tensors")
    require_floating(operation, input.dtype)
    work = input.dtype.computed_as
    others = {name: each for name, each in parameters.items() if each and each.dtype is not work}
    require_same_dtype(operation, input=input, **others)
    return cast(input, work), [each and cast(each, work) for each in parameters.values()]


def _with_channel_vectors(
    operation: str, input: Tensor, **vectors: Tensor | None
) -> tuple[Tensor, list[Tensor | None]]:
    if input.ndim < 2:
        raise runtime_error(f"{operation}: an input of shape {list(input.sizes)} has no channels")
    for name, vector in vectors.items():
        if vector and vector.numel != input.sizes[1]:
            raise runtime_error(
                f"{operation}: the input of shape {list(input.sizes)} has {input.sizes[1]} channels, but `{name}` has {vector.numel}"
            )
    wide, widened = _widened(operation, input, **vectors)
    return wide, [vector and per_channel(vector, input.ndim) for vector in widened]


def _track(running: Tensor | None, seen: Tensor, momentum: float) -> None:
    if running:
        kept = p.multiply(cast(running, seen.dtype), 1 - momentum)
        added = p.multiply(reshape(average(seen.detached(), (0,)), running.sizes), momentum)
        write(running, cast(p.add(kept, added), running.dtype))


def _by_channel(
    operation: str,
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    measured: Dims | None,
    momentum: float,
    eps: float,
) -> _Normalised:
    """Takes the statistics of the dimensions `measured`, or without any, the running ones."""
    input, (weight, bias, mean, variance) = _with_channel_vectors(
        operation,
        input,
        weight=weight,
        bias=bias,
        running_mean=running_mean,
        running_var=running_var,
    )
    if measured is not None:
        variance, mean = moments(input, measured)
        if (running_mean or running_var) and input.numel:
            count = prod(input.sizes[dim] for dim in measured)
            _track(running_mean, mean, momentum)
            _track(running_var, p.divide(p.multiply(variance, count), count - 1), momentum)
    if mean is None or variance is None:
        raise runtime_error(f"{operation} needs running statistics outside training")
    return _standardise(input, variance, mean, eps).affine(weight, bias)


_CHANNELWISE = "Tensor input, Tensor? weight, Tensor? bias"
_RUNNING = f"{_CHANNELWISE}, Tensor? running_mean, Tensor? running_var"
_ONLY_READ = f"{_CHANNELWISE}, Tensor running_mean, Tensor running_var"
_WRITTEN = f"{_CHANNELWISE}, Tensor(a!) running_mean, Tensor(b!) running_var"
_RATES = "float momentum, float eps"
_TRIPLE = "(Tensor, Tensor, Tensor)"


@operator(
    f"aten::native_batch_norm({_RUNNING}, bool training, {_RATES}) -> {_TRIPLE}",
    traits=Trait.TRACKS_STATISTICS,
)
@operator(
    f"aten::_native_batch_norm_legit({_WRITTEN}, bool training, {_RATES}) -> {_TRIPLE}",
)
def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Triple:
    measured = (0, *range(2, input.ndim)) if training else None
    found = _by_channel(
        "batch_norm", input, weight, bias, running_mean, running_var, measured, momentum, eps
    )
    found = found._replace(values=laid_out_like(input, found.values))
    if training:
        return found.detached().rounded(input, weight or running_mean, input.sizes[1:2])
    nothing = Form((weight or running_mean or input).dtype, (0,))
    return cast(found.values, input.dtype), full(nothing, 0), full(nothing, 0)


register(
    f"aten::_native_batch_norm_legit.no_stats({_CHANNELWISE}, bool training, {_RATES}) -> {_TRIPLE}",
    lambda input, weight, bias, *rest: native_batch_norm(input, weight, bias, None, None, *rest),
)
register(
    f"aten::_native_batch_norm_legit_no_training({_ONLY_READ}, {_RATES}) -> {_TRIPLE}",
    lambda input, weight, bias, mean, variance, *rates: native_batch_norm(
        input, weight, bias, mean, variance, False, *rates
    ),
)


def _with_workspace(training: bool, *args: Any) -> tuple[Tensor, ...]:
    """The last result is a workspace that only cuDNN fills."""
    input, weight, bias, mean, variance, momentum, eps = args
    results = native_batch_norm(input, weight, bias, mean, variance, training, momentum, eps)
    return (*results, full(Form(UINT8, (0,)), 0))


def _on_copied_statistics(
    normalise: Callable[..., tuple[Tensor, ...]], *args: Any
) -> tuple[Tensor, ...]:
    """Gives the new running statistics as two more results, and leaves the old ones alone."""
    statistics = [duplicate(each, each.dtype) for each in args[3:5]]
    return (*normalise(*args[:3], *statistics, *args[5:]), *statistics)


_FOUR_RESULTS = "Tensor, Tensor, Tensor, Tensor"
_NEW_STATISTICS = "Tensor running_mean_out, Tensor running_var_out"
register(
    f"aten::_batch_norm_no_update({_RUNNING}, {_RATES}) -> ({_FOUR_RESULTS})",
    functools.partial(_with_workspace, False),
)
register(
    f"aten::_batch_norm_with_update({_WRITTEN}, {_RATES}) -> ({_FOUR_RESULTS})",
    functools.partial(_with_workspace, True),
)
register(
    f"aten::_batch_norm_with_update_functional({_ONLY_READ}, {_RATES}) -> ({_FOUR_RESULTS}, {_NEW_STATISTICS})",
    functools.partial(_on_copied_statistics, functools.partial(_with_workspace, True)),
)
register(
    f"aten::_native_batch_norm_legit_functional({_ONLY_READ}, bool training, {_RATES}) -> (Tensor, Tensor, Tensor, {_NEW_STATISTICS})",
    functools.partial(_on_copied_statistics, native_batch_norm),
)


@operator(
    f"aten::batch_norm({_RUNNING}, bool training, {_RATES}, bool cudnn_enabled) -> Tensor",
    traits=Trait.TRACKS_STATISTICS,
)
def batch_norm(input: Tensor, *rest: Any) -> Tensor:
    if is_empty(input.sizes):
        return duplicate(input, input.dtype)
    return native_batch_norm(input, *rest[:7])[0]


@operator(
    f"aten::instance_norm({_RUNNING}, bool use_input_stats, {_RATES}, bool cudnn_enabled) -> Tensor",
    traits=Trait.TRACKS_STATISTICS,
)
def instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    measured = tuple(range(2, input.ndim)) if use_input_stats else None
    found = _by_channel(
        "instance_norm", input, weight, bias, running_mean, running_var, measured, momentum, eps
    )
    return contiguous(cast(found.values, input.dtype))


def _last_dims(
    operation: str, input: Tensor, shape: list[int], **parameters: Tensor | None
) -> Dims:
    if not shape or input.sizes[-len(shape) :] != tuple(shape):
        raise runtime_error(
            f"{operation}: the input has shape {list(input.sizes)}, but must end in {shape}"
        )
    for name, parameter in parameters.items():
        require_shape(operation, name, parameter, tuple(shape))
    return tuple(range(input.ndim - len(shape), input.ndim))


@operator(
    f"aten::native_layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, Tensor? bias, float eps) -> {_TRIPLE}"
)
def native_layer_norm(
    input: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Triple:
    dims = _last_dims("layer_norm", input, shape, weight=weight, bias=bias)
    wide, parameters = _widened("layer_norm", contiguous(input), weight=weight, bias=bias)
    variance, mean = moments(wide, dims)
    if is_empty(shape):
        mean = full(Form(mean.dtype, mean.sizes), 0)
    found = _standardise(wide, variance, mean, eps).affine(*parameters)
    return found.detached().rounded(input, weight, mean.sizes)


@operator(
    "aten::layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, bool cudnn_enable=True) -> Tensor"
)
@recomputed_over(lambda input, shape, *rest: len(shape))
def layer_norm(input: Tensor, *rest: Any) -> Tensor:
    return native_layer_norm(input, *rest[:4])[0]


@operator(
    "aten::rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None) -> Tensor"
)
@recomputed_over(lambda input, shape, *rest: len(shape))
def rms_norm(input: Tensor, shape: list[int], weight: Tensor | None, eps: float | None) -> Tensor:
    dims = _last_dims("rms_norm", input, shape, weight=weight)
    wide, _ = _widened("rms_norm", input)
    eps = float(np.finfo(wide.dtype.numpy).eps) if eps is None else eps
    result = p.multiply(wide, arithmetic.rsqrt(p.add(average(p.multiply(wide, wide), dims), eps)))
    return laid_out_like(input, arithmetic.mul(result, weight) if weight else result, input.dtype)


def _by_group(
    input: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Triple:
    wide, parameters = _with_channel_vectors("group_norm", input, weight=weight, bias=bias)
    if groups < 1 or input.sizes[1] % groups:
        raise runtime_error(f"group_norm: {input.sizes[1]} channels cannot form {groups} groups")
    # Dimensions are split and never merged, so this is a view whatever the input's layout.
    grouped = reshape(wide, (input.sizes[0], groups, input.sizes[1] // groups, *input.sizes[2:]))
    found = _standardise(grouped, *moments(grouped, tuple(range(2, grouped.ndim))), eps)
    found = found._replace(values=reshape(found.values, input.sizes)).affine(*parameters)
    values, mean, scale = found.rounded(input, weight, (input.sizes[0], groups))
    return laid_out_like(input, values), mean, scale


register(
    "aten::group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, bool cudnn_enabled=True) -> Tensor",
    recomputed(lambda *args: _by_group(*args[:5])[0], lambda input, *rest: input.ndim - 1),
)


@operator(
    f"aten::native_group_norm({_CHANNELWISE}, SymInt N, SymInt C, SymInt HxW, int group, float eps) -> {_TRIPLE}"
)
def native_group_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    space: int,
    groups: int,
    eps: float,
) -> Triple:
    if (*input.sizes[:2], prod(input.sizes[2:])) != (batch, channels, space):
        raise runtime_error(
            f"group_norm: shape {list(input.sizes)} is not {[batch, channels, space]}"
        )
    return _by_group(input, groups, weight, bias, eps)


@operator("aten::norm_except_dim(Tensor v, int pow=2, int dim=0) -> Tensor")
def norm_except_dim(v: Tensor, order: int, dim: int) -> Tensor:
    """A `dim` of -1 keeps no dimension."""
    if dim == -1:
        return norm(v, order)
    dim, columns = wrap_dim(dim, v.ndim), reshape(v, (*v.sizes, 1))
    norms = norm(columns, order, [other for other in range(columns.ndim) if other != dim], True)
    return reshape(norms, norms.sizes[:-1])


@operator("aten::_weight_norm(Tensor v, Tensor g, int dim=0) -> Tensor")
@floating
def weight_norm(v: Tensor, g: Tensor, dim: int) -> Tensor:
    norms = norm_except_dim(v, 2, dim)
    if dim in (0, v.ndim - 1) and g.numel == norms.numel:
        g = reshape(g, norms.sizes)
    return arithmetic.mul(v, arithmetic.true_divide(g, norms))
