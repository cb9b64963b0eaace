"""Dynamically quantized recurrent cells and layers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from relight.errors import unsupported
from relight.ops.nn.recurrent import (
    CELLS,
    Cell,
    adapt,
    packed_layers,
    recurrent_cell,
    recurrent_layers,
)
from relight.ops.quantized.linear import LINEAR, PackedLinear, quantized_linear
from relight.ops.registry.custom import define_packed_class
from relight.ops.registry.table import register
from relight.tensor import dtypes, views
from relight.tensor.core import Tensor
from relight.tensor.primitive import Form
from relight.tensor.primitives.movement import full
from relight.tensor.quantization import QINT8
from relight.values.objects import Object


class PackedCell(NamedTuple):
    """The linear layers hold the biases. PyTorch keeps a second copy, which it never uses."""

    from_input: PackedLinear
    from_hidden: PackedLinear
    reduce_range: bool


def _cell(from_input: Object, from_hidden: Object, reduce_range: bool = False) -> PackedCell:
    return PackedCell(LINEAR.unwrap(from_input), LINEAR.unwrap(from_hidden), reduce_range)


def _restore(state: Any) -> PackedCell:
    form, _, _, flags, layers = state
    if form not in ("quantized_dynamic", "quantized_fp16") or len(layers) != 2:
        raise unsupported(f"recurrent weights saved in the form {form!r}")
    return _cell(layers[0], layers[1], bool(flags and flags[0]))


_CELL = define_packed_class(
    "rnn::CellParamsBase", PackedCell, f"(str, Tensor[], float[], int[], {LINEAR}[])", _restore
)
_WEIGHTS = f"{LINEAR} w_ih, {LINEAR} w_hh"

register(
    f"quantized::make_quantized_cell_params_dynamic({_WEIGHTS}, Tensor bias_ih, Tensor bias_hh, bool reduce_range=False) -> {_CELL}",
    lambda w_ih, w_hh, b_ih, b_hh, reduce_range: _CELL.wrap(_cell(w_ih, w_hh, reduce_range)),
)
register(
    f"quantized::make_quantized_cell_params_fp16({_WEIGHTS}) -> {_CELL}",
    lambda w_ih, w_hh: _CELL.wrap(_cell(w_ih, w_hh)),
)


def _with_weights(cell: Cell, packed: Sequence[PackedCell]) -> tuple[Cell, list[Tensor]]:
    """Stand-ins for the matrices of `aten::lstm`, and a cell that applies the layer behind each."""
    zero = full(Form(dtypes.FLOAT32, ()), 0.0)
    layers = {
        views.broadcast(zero, layer.sizes()): (layer, each.reduce_range)
        for each in packed
        for layer in (each.from_input, each.from_hidden)
    }

    def project(input: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        layer, reduce_range = layers[matrix]
        return quantized_linear(input, layer, reduce_range)

    return cell._replace(project=project), list(layers)


def _step(cell: Cell, input: Tensor, hx: Any, w_ih: Object, w_hh: Object, *biases: Tensor) -> Any:
    cell, matrices = _with_weights(cell, [_cell(w_ih, w_hh, reduce_range=True)])
    return adapt(recurrent_cell, cell, input, hx, *matrices, None, None)


def _layers(cell: Cell, input: Tensor, hx: Any, params: list[Object], _: bool, *rest: Any) -> Any:
    cell, matrices = _with_weights(cell, list(map(_CELL.unwrap, params)))
    return adapt(recurrent_layers, cell, input, hx, matrices, False, *rest)


def _packed(
    cell: Cell, data: Tensor, sizes: Tensor, hx: Any, params: list[Object], _: bool, *rest: Any
) -> Any:
    cell, matrices = _with_weights(cell, list(map(_CELL.unwrap, params)))
    return adapt(packed_layers, cell, data, hx, sizes, matrices, False, *rest)


def _without_options(function: Callable[..., Any], *args: Any) -> Any:
    """The weights know their own dtype, and whether they are dynamic."""
    *rest, dtype, _ = args
    if dtype not in (None, dtypes.INT8.code, QINT8.code, dtypes.FLOAT16.code):
        raise unsupported(f"a quantized LSTM of dtype number {dtype}")
    return function(*rest)


_SETTINGS = f"{_CELL}[] params, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional"
_OPTIONS = "*, ScalarType? dtype=None, bool use_dynamic=False"
_LSTM, _GRU = CELLS[:2]

register(
    f"aten::quantized_lstm.input(Tensor input, Tensor[] hx, {_SETTINGS}, bool batch_first, {_OPTIONS}) -> (Tensor, Tensor, Tensor)",
    functools.partial(_without_options, functools.partial(_layers, _LSTM)),
)
register(
    f"aten::quantized_gru.input(Tensor input, Tensor hx, {_SETTINGS}, bool batch_first) -> (Tensor, Tensor)",
    functools.partial(_layers, _GRU),
)
register(
    f"aten::quantized_lstm.data(Tensor data, Tensor batch_sizes, Tensor[] hx, {_SETTINGS}, {_OPTIONS}) -> (Tensor, Tensor, Tensor)",
    functools.partial(_without_options, functools.partial(_packed, _LSTM)),
)
register(
    f"aten::quantized_gru.data(Tensor data, Tensor batch_sizes, Tensor hx, {_SETTINGS}) -> (Tensor, Tensor)",
    functools.partial(_packed, _GRU),
)
for _each in CELLS:
    _hx, _bias, _result = (
        ("Tensor[]", "bias", "(Tensor, Tensor)") if _each is _LSTM else ("Tensor", "b", "Tensor")
    )
    register(
        f"quantized::quantized_{_each.name}_cell_dynamic(Tensor input, {_hx} hx, {_WEIGHTS}, Tensor {_bias}_ih, Tensor {_bias}_hh) -> {_result}",
        functools.partial(_step, _each),
    )
