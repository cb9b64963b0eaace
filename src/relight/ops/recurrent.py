"""Recurrent cells, and the layers that run them over a sequence."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from relight.errors import runtime_error
from relight.ops.activations import dropout, relu
from relight.ops.joining import cat, stack
from relight.ops.linear import linear
from relight.ops.shapes import chunk, unbind
from relight.ops.support import floating, require_rank, require_same_dtype, require_shape
from relight.ops.table import register
from relight.tensor import pointwise as p
from relight.tensor import views
from relight.tensor.core import Tensor

# The hidden state comes first; an LSTM's cell state follows it.
State = list[Tensor]


class Cell(NamedTuple):
    name: str
    gates: int
    states: int
    # From the projected input, the projected hidden state and the state, to the next state.
    step: Callable[[Tensor, Tensor, State], State]


def _lstm_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    admit, forget, candidate, emit = chunk(p.add(from_input, from_hidden), 4, 1)
    kept = p.multiply(p.sigmoid(forget), state[1])
    cell = p.add(kept, p.multiply(p.sigmoid(admit), p.tanh(candidate)))
    return [p.multiply(p.sigmoid(emit), p.tanh(cell)), cell]


def _gru_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    inputs, hiddens = chunk(from_input, 3, 1), chunk(from_hidden, 3, 1)
    reset, update = (p.sigmoid(p.add(inputs[gate], hiddens[gate])) for gate in (0, 1))
    candidate = p.tanh(p.add(inputs[2], p.multiply(reset, hiddens[2])))
    return [p.add(p.multiply(p.subtract(state[0], candidate), update), candidate)]


def _check_state(
    cell: Cell, input: Tensor, state: State, leading: tuple[int, ...], w_hh: Tensor
) -> None:
    if len(state) != cell.states:
        raise runtime_error(f"{cell.name} needs {cell.states} hidden states, not {len(state)}")
    require_rank(cell.name, "w_hh", w_hh, 2)
    for name, part, width in zip(("hx", "cx"), state, (w_hh.sizes[1], w_hh.sizes[0] // cell.gates)):
        require_same_dtype(cell.name, input=input, **{name: part})
        require_shape(cell.name, name, part, (*leading, width))


@floating
def recurrent_cell(
    input: Tensor,
    cell: Cell,
    state: State,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
) -> State:
    require_rank(f"{cell.name}_cell", "input", input, 2)
    _check_state(cell, input, state, input.sizes[:1], w_hh)
    return cell.step(linear(input, w_ih, b_ih), linear(state[0], w_hh, b_hh), state)


def _sweep(
    cell: Cell,
    sequence: Tensor,
    state: State,
    weights: list[Tensor],
    has_biases: bool,
    is_backward: bool,
) -> tuple[Tensor, State]:
    """One layer in one direction: every step's output, and the last state."""
    w_ih, w_hh, *rest = weights
    b_ih, b_hh = rest[:2] if has_biases else (None, None)
    projection = rest[2 * has_biases :]
    order = -1 if is_backward else 1
    outputs = []
    # The input's share of the gates is one product over all steps.
    for from_input in unbind(linear(sequence, w_ih, b_ih), 0)[::order]:
        state = cell.step(from_input, linear(state[0], w_hh, b_hh), state)
        if projection:
            state[0] = linear(state[0], projection[0], None)
        outputs.append(state[0])
    return stack(outputs[::order], 0), state


@floating
def recurrent_layers(
    input: Tensor,
    cell: Cell,
    initial: State,
    params: list[Tensor],
    has_biases: bool,
    layers: int,
    drop: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> State:
    require_rank(cell.name, "input", input, 3)
    sequence = views.transpose(input, 0, 1) if batch_first else input
    directions = 1 + bidirectional
    per_sweep, left_over = divmod(len(params), max(layers * directions, 1))
    if layers < 1 or left_over or per_sweep - 2 * has_biases not in (2, 1 + cell.states):
        raise runtime_error(f"{cell.name}: {len(params)} weights do not fit {layers} layers")
    if not sequence.sizes[0]:
        raise runtime_error(f"{cell.name} needs a sequence of at least one step")
    _check_state(cell, input, initial, (layers * directions, sequence.sizes[1]), params[1])
    finals = []
    for layer in range(layers):
        outputs = []
        for direction in range(directions):
            index = layer * directions + direction
            state = [views.select(part, 0, index) for part in initial]
            weights = params[index * per_sweep : (index + 1) * per_sweep]
            output, state = _sweep(cell, sequence, state, weights, has_biases, direction == 1)
            outputs.append(output)
            finals.append(state)
        sequence = cat(outputs, 2) if bidirectional else outputs[0]
        if layer < layers - 1:
            sequence = dropout(sequence, drop, train)
    output = views.transpose(sequence, 0, 1) if batch_first else sequence
    return [output, *(stack(list(parts), 0) for parts in zip(*finals))]


def _adapt(
    function: Callable[..., State], cell: Cell, input: Tensor, hx: Tensor | State, *rest: Any
) -> Any:
    results = function(input, cell, hx if isinstance(hx, list) else [hx], *rest)
    return tuple(results) if len(results) > 1 else results[0]


for _cell in (
    Cell("lstm", 4, 2, _lstm_step),
    Cell("gru", 3, 1, _gru_step),
    Cell("rnn_tanh", 1, 1, lambda a, b, state: [p.tanh(p.add(a, b))]),
    Cell("rnn_relu", 1, 1, lambda a, b, state: [relu(p.add(a, b))]),
):
    _hx, _state = ("Tensor[]", "Tensor, Tensor") if _cell.states == 2 else ("Tensor", "Tensor")
    register(
        f"aten::{_cell.name}_cell(Tensor input, {_hx} hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None) -> ({_state})",
        functools.partial(_adapt, recurrent_cell, _cell),
    )
    register(
        f"aten::{_cell.name}.input(Tensor input, {_hx} hx, Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional, bool batch_first) -> (Tensor, {_state})",
        functools.partial(_adapt, recurrent_layers, _cell),
    )
