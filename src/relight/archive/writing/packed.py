"""The states that PyTorch's own classes of packed weights are saved as."""

from __future__ import annotations

from typing import Any

from relight.ops.extensions.prepacked import Context
from relight.ops.quantized.convolution import PackedConvolution
from relight.ops.quantized.embedding import PackedEmbedding
from relight.ops.quantized.linear import LINEAR
from relight.ops.quantized.recurrent import PackedCell
from relight.ops.quantized.weights import QuantizedWeights
from relight.types.structural import INT, TENSOR, ListType, TupleType, Type, optional
from relight.values.capsules import PackedClass
from relight.values.objects import Object

_CONVOLUTION = TupleType(INT, ListType(INT), ListType(optional(TENSOR)))
_BITS_OF_AN_EMBEDDING = 8


def packed_state(class_: PackedClass, holder: Object) -> tuple[Any, Type]:
    packed = class_.unwrap(holder)
    declared = class_.methods["__setstate__"].schema.arguments[1].type
    match packed:
        case PackedConvolution(geometry=(stride, padding, dilation, transpose, extra, groups)):
            numbers = [len(stride), *stride, *padding, *dilation, *extra, groups, int(transpose)]
            return (3, numbers, [None, *packed.unpack()]), _CONVOLUTION
        case PackedEmbedding():
            return (1, [packed.unpack()[0]], [], [_BITS_OF_AN_EMBEDDING]), declared
        case PackedCell(first, second, reduce_range):
            layers = [LINEAR.wrap(first), LINEAR.wrap(second)]
            if not isinstance(first, QuantizedWeights):
                return ("quantized_fp16", [], [], [], layers), declared
            # PyTorch wants two tensors here, and never reads them.
            biases = [bias or weight for weight, bias in (first.unpack(), second.unpack())]
            return ("quantized_dynamic", biases, [], [int(reduce_range)], layers), declared
        case Context():
            return packed.state(), declared
    return packed.unpack(), declared
