"""Statically quantized convolution. One in 1-d is held and run as one in 2-d, of height 1."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from relight.errors import runtime_error, unsupported
from relight.ops.nn.convolution import convolve
from relight.ops.nn.transposed_convolution import convolve_transposed
from relight.ops.quantized import weights
from relight.ops.quantized.weights import RELU_SUFFIXES, QuantizedWeights
from relight.ops.registry.custom import define_getter, define_packed_class
from relight.ops.registry.table import register
from relight.ops.support import require_rank
from relight.tensor import quantization as q
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT32
from relight.tensor.layout import channels_last_strides
from relight.tensor.primitives import contraction
from relight.tensor.primitives.movement import convert
from relight.tensor.primitives.reductions import total
from relight.tensor.promotion import cast
from relight.values.capsules import PackedClass
from relight.values.objects import Object

_HEIGHT = 2


class Geometry(NamedTuple):
    """In the order of `aten::convolution`."""

    stride: list[int]
    padding: list[int]
    dilation: list[int]
    transpose: bool
    output_padding: list[int]
    groups: int


class PackedConvolution(QuantizedWeights):
    def __init__(self, count: int, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> None:
        name = f"quantized::conv{count}d"
        require_rank(name, "weight", weight, count + 2)
        if any(isinstance(part, list) and len(part) != count for part in geometry):
            raise runtime_error(f"{name}: stride, padding and dilation each need {count} numbers")
        if geometry.transpose and isinstance(weight.dtype, q.PerChannel):
            raise unsupported("a transposed convolution that is quantized per channel")
        outputs = weight.sizes[1] * geometry.groups if geometry.transpose else weight.sizes[0]
        super().__init__(name, weight, weights.private_bias(name, bias, outputs))
        self.geometry = geometry

    def run(self, input: Tensor, output: q.PerTensor, has_relu: bool) -> Tensor:
        dtype = weights.activation_scheme("quantized convolution", input)
        stride, padding, dilation, transpose, extra, groups = self.geometry
        given, zero_point = q.codes_of(input), dtype.zero_point

        def of_codes(totals: Tensor, input: Tensor, weight: Tensor, _: None, *rest: Any) -> Tensor:
            bias = weights.offsets(totals, zero_point)
            return contraction.convolution(input, weight, bias, *rest, zero_point)

        def of_phase(input: Tensor, filters: Tensor, *rest: Any) -> Tensor:
            """Each phase of a transposed convolution has only some of the taps."""
            totals = total(cast(filters, INT32), tuple(range(1, filters.ndim)))
            return of_codes(views.flat(totals), input, filters, *rest)

        def product(weight: Tensor, totals: Tensor) -> Tensor:
            if transpose:
                geometry = stride, padding, extra, groups, dilation
                return convolve_transposed(given, weight, None, *geometry, of_phase)
            of_whole = functools.partial(of_codes, totals)
            return convolve(given, weight, None, stride, padding, dilation, groups, of_whole)

        sums = self.sums(product)
        codes = q.codes_of(self.requantize(sums, 1, dtype, output, has_relu))
        return q.retyped(convert(codes, codes.dtype, channels_last_strides(codes.sizes)), output)


def _from_numbers(count: int, weight: Tensor, bias: Tensor | None, numbers: list[int]) -> Any:
    if len(numbers) != 4 * count + 3 or numbers[0] != count or numbers[-1] not in (0, 1):
        raise runtime_error(f"{numbers} is not the saved form of a quantized {count}-d convolution")
    stride, padding, dilation, extra = (numbers[1 + n * count :][:count] for n in range(4))
    geometry = Geometry(stride, padding, dilation, bool(numbers[-1]), extra, numbers[-2])
    return PackedConvolution(count, weight, bias, geometry)


def _restore(count: int, state: Any) -> Any:
    """PyTorch has saved three forms."""
    match state:
        case (3, list() as numbers, [_, Tensor() as weight, Tensor() | None as bias]):
            pass
        case ("2", [Tensor() as packed, Tensor() as weight], [Tensor() | None as bias]):
            numbers = packed.array.tolist()
        case (Tensor() as weight, Tensor() | None as bias, stride, padding, dilation, groups):
            given = [int(part.array.item()) for part in (*stride, *padding, *dilation)]
            numbers = [count, *given, *[0] * count, int(groups.array.item()), 0]
        case _:
            raise unsupported("this saved form of a quantized convolution")
    return _from_numbers(count, weight, bias, numbers)


def _geometry(name: str, packed: PackedConvolution) -> Any:
    value = getattr(packed.geometry, name)
    return value.copy() if isinstance(value, list) else value


def _define_class(count: int) -> PackedClass:
    name = f"quantized::Conv{count}dPackedParamsBase"
    class_ = define_packed_class(name, PackedConvolution, "Any", functools.partial(_restore, count))
    define_getter(class_, "unpack", "((Tensor, Tensor?))", PackedConvolution.unpack)
    define_getter(class_, "weight", "Tensor", lambda packed: packed.unpack()[0])
    define_getter(class_, "bias", "Tensor?", lambda packed: packed.unpack()[1])
    for field in Geometry._fields:
        result = {"transpose": "bool", "groups": "int"}.get(field, "int[]")
        define_getter(class_, field, result, functools.partial(_geometry, field))
    return class_


_CLASSES = {2: _define_class(2), 3: _define_class(3)}
_CLASSES[1] = _CLASSES[2]


def _reshaped_weight(weight: Tensor, codes: Tensor) -> Tensor:
    """`codes` is a view of those of `weight` that leaves the channels in their place."""
    dtype = weight.dtype
    if isinstance(dtype, q.PerChannel):
        dtype = q.per_channel(codes, dtype.kind, dtype.scales, dtype.zero_points, dtype.axis)
    return q.retyped(codes, dtype)


def _pack(count: int, transpose: bool, weight: Tensor, bias: Tensor | None, *rest: Any) -> Object:
    *lists, groups = rest
    if not transpose:
        lists.insert(2, [0] * count)
    # Stride, padding, output padding and dilation, each with what a height of 1 needs.
    stride, padding, extra, dilation = (
        [neutral, *given[:1]] if count == 1 else list(given)
        for given, neutral in zip(lists, (1, 0, 0, 1))
    )
    if count == 1 and weight.ndim == 3:
        weight = _reshaped_weight(weight, views.unsqueeze(q.codes_of(weight), _HEIGHT))
    geometry = Geometry(stride, padding, dilation, transpose, extra, groups)
    return _CLASSES[count].wrap(PackedConvolution(max(count, 2), weight, bias, geometry))


def _unpack(count: int, holder: Object) -> tuple[Tensor, Tensor | None]:
    weight, bias = _CLASSES[count].unwrap(holder).unpack()
    if count == 1 and weight.sizes[_HEIGHT] == 1:
        weight = _reshaped_weight(weight, views.select(q.codes_of(weight), _HEIGHT, 0))
    return weight, bias


def _run(count: int, has_relu: bool, input: Tensor, holder: Object, *rest: Any) -> Tensor:
    """An old overload repeats the geometry before the scale, and PyTorch ignores that."""
    require_rank(f"quantized::conv{count}d", "input", input, count + 2)
    packed: PackedConvolution = _CLASSES[count].unwrap(holder)
    output = q.per_tensor(q.QUINT8, *rest[-2:])
    if count > 1:
        return packed.run(input, output, has_relu)
    return views.select(packed.run(views.unsqueeze(input, _HEIGHT), output, has_relu), _HEIGHT, 0)


def _ask(count: int, field: str, holder: Object) -> Any:
    value = _geometry(field, _CLASSES[count].unwrap(holder))
    return int(value) if isinstance(value, bool) else value


def _register(count: int, transpose: bool) -> None:
    kind, extra = ("conv_transpose", "int[] output_padding, ") if transpose else ("conv", "")
    class_, name = _CLASSES[count], f"quantized::{kind}{count}d"
    geometry = f"int[] stride, int[] padding, {extra}int[] dilation, int groups"
    for start in (name, "quantized::conv") if name == "quantized::conv2d" else (name,):
        register(
            f"{start}_prepack(Tensor weight, Tensor? bias, {geometry}) -> {class_}",
            functools.partial(_pack, count, transpose),
        )
        register(
            f"{start}_unpack({class_} packed_weights) -> (Tensor unpacked_weights, Tensor? B_origin)",
            functools.partial(_unpack, count),
        )
    output = "float output_scale, int output_zero_point) -> Tensor"
    for suffix in ("",) if transpose else RELU_SUFFIXES:
        run, start = functools.partial(_run, count, RELU_SUFFIXES[suffix]), name + suffix
        if count > 1 and not transpose:
            register(f"{start}.new(Tensor qx, {class_} packed_weight, {output}", run)
            register(f"{start}(Tensor qx, {class_} weight, {geometry}, {output}", run)
        else:
            register(f"{start}(Tensor qx, {class_} packed_weight, {output}", run)
    for field in Geometry._fields if count > 1 else ():
        result = "int" if field in ("transpose", "groups") else "int[]"
        register(
            f"{name}_{field}({class_} packed_weights) -> {result}",
            functools.partial(_ask, count, field),
        )


for _count in (1, 2, 3):
    _register(_count, transpose=False)
    _register(_count, transpose=True)
