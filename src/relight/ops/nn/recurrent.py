"""Recurrent cells, and the layers that run them over a sequence."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from relight.errors import runtime_error
from relight.ops.linalg.matrix_products import linear
from relight.ops.nn.activations import relu
from relight.ops.nn.dropout import dropout
from relight.ops.nn.packed_sequences import batch_of, going, spread
from relight.ops.nn.sliding import take
from relight.ops.registry.table import register
from relight.ops.support import floating, require_rank, require_same_dtype, require_shape
from relight.ops.tensors.joining import cat, stack
from relight.ops.tensors.shapes import chunk, split_with_sizes
from relight.tensor import views
from relight.tensor.core import Tensor, current_tape
from relight.tensor.primitive import read
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.compaction import places_of
from relight.tensor.promotion import cast

# The hidden state comes first; an LSTM's cell state follows it.
State = list[Tensor]
# From one step's projected input and the state, to the next state.
Step = Callable[[Tensor, State], State]
# Set while a call is recorded, so that a step is recorded once. Takes the step, its inputs along
# the first dimension, the state and whether to go backwards, and gives what `_sweep` does.
SWEEP: ContextVar[Callable[[Step, Tensor, State, bool], tuple[Tensor, State]] | None] = ContextVar(
    "sweep", default=None
)


class Cell(NamedTuple):
    name: str
    gates: int
    states: int
    # From the projected input, the projected hidden state and the state, to the next state.
    step: Callable[[Tensor, Tensor, State], State]
    # Applies a weight and a bias.
    project: Callable[[Tensor, Tensor, Tensor | None], Tensor] = linear


class _Even(NamedTuple):
    """Stands for the step sizes `[batch] * length`. In both, item 0 is the batch size."""

    batch: int
    length: int
    # For packed sequences that run as if padded: which are still going at each step.
    is_going: Tensor | None = None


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


def _check_weights(cell: Cell, state: State, w_ih: Tensor, w_hh: Tensor) -> None:
    """Each has a row for every unit of every gate. Fewer might broadcast."""
    rows = cell.gates * state[-1].sizes[1]
    for name, weight in {"w_ih": w_ih, "w_hh": w_hh}.items():
        require_rank(cell.name, name, weight, 2)
        require_shape(cell.name, name, weight, (rows, weight.sizes[1]))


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
    _check_weights(cell, state, w_ih, w_hh)
    return cell.step(cell.project(input, w_ih, b_ih), cell.project(state[0], w_hh, b_hh), state)


def _sweep(
    cell: Cell,
    rows: Tensor,
    steps: list[int] | _Even,
    initial: State,
    weights: list[Tensor],
    has_biases: bool,
    is_backward: bool,
) -> tuple[Tensor, State]:
    """One layer in one direction: every step's output, and each sequence's last state.

    `rows` holds one step after another, and `steps` says how many sequences each has. Those
    that a step leaves out, always the last ones, keep their state.
    """
    w_ih, w_hh, *rest = weights
    _check_weights(cell, initial, w_ih, w_hh)
    b_ih, b_hh = rest[:2] if has_biases else (None, None)
    projection = rest[2 * has_biases :]

    def step(from_input: Tensor, state: State) -> State:
        state = cell.step(from_input, cell.project(state[0], w_hh, b_hh), state)
        if projection:
            state[0] = cell.project(state[0], projection[0], None)
        return state

    # The input's share of the gates is one product over all steps.
    projected = cell.project(rows, w_ih, b_ih)
    if isinstance(steps, _Even):
        if steps.is_going is not None:
            return _masked_sweep(step, projected, steps.is_going, initial, is_backward)
        if sweep := SWEEP.get():
            inputs = views.reshape(projected, (steps.length, steps.batch, projected.sizes[1]))
            return sweep(step, inputs, initial, is_backward)
        steps = [steps.batch] * steps.length
    order = -1 if is_backward else 1
    outputs, state = [], initial
    for from_input in split_with_sizes(projected, steps, 0)[::order]:
        count = from_input.sizes[0]
        idle = steps[0] - count
        active = [views.narrow(part, 0, 0, count) for part in state] if idle else state
        active = step(from_input, active)
        outputs.append(active[0])
        if idle:
            active = [cat([a, views.narrow(b, 0, count, idle)], 0) for a, b in zip(active, state)]
        state = active
    return cat(outputs[::order], 0), state


def _masked_sweep(
    step: Step, projected: Tensor, is_going: Tensor, initial: State, is_backward: bool
) -> tuple[Tensor, State]:
    """Every step takes all the sequences, so that one recording of it serves any lengths."""
    sweep, width = SWEEP.get(), projected.sizes[1]
    assert sweep

    def masked_step(flagged: Tensor, state: State) -> State:
        moves = p.not_equal(views.narrow(flagged, 1, width, 1), 0.0)
        following = step(views.narrow(flagged, 1, 0, width), state)
        return [p.where(moves, new, old) for new, old in zip(following, state)]

    flags = views.flat(is_going)
    rows = cat([spread(projected, is_going), cast(views.unsqueeze(flags, 1), projected.dtype)], 1)
    inputs = views.reshape(rows, (*is_going.sizes, width + 1))
    outputs, state = sweep(masked_step, inputs, initial, is_backward)
    return take(outputs, 0, places_of(flags)), state


def _layers(
    cell: Cell,
    rows: Tensor,
    steps: list[int] | _Even,
    initial: State,
    params: list[Tensor],
    has_biases: bool,
    layers: int,
    drop: float,
    train: bool,
    bidirectional: bool,
) -> State:
    directions = 1 + bidirectional
    per_sweep, left_over = divmod(len(params), max(layers * directions, 1))
    if layers < 1 or left_over or per_sweep - 2 * has_biases not in (2, 1 + cell.states):
        raise runtime_error(f"{cell.name}: {len(params)} weights do not fit {layers} layers")
    if not steps:
        raise runtime_error(f"{cell.name} needs a sequence of at least one step")
    _check_state(cell, rows, initial, (layers * directions, steps[0]), params[1])
    finals = []
    for layer in range(layers):
        outputs = []
        for direction in range(directions):
            index = layer * directions + direction
            state = [views.select(part, 0, index) for part in initial]
            weights = params[index * per_sweep : (index + 1) * per_sweep]
            output, state = _sweep(cell, rows, steps, state, weights, has_biases, direction == 1)
            outputs.append(output)
            finals.append(state)
        rows = cat(outputs, 1) if bidirectional else outputs[0]
        if layer < layers - 1:
            rows = dropout(rows, drop, train)
    return [rows, *(stack(list(parts), 0) for parts in zip(*finals))]


@floating
def recurrent_layers(input: Tensor, cell: Cell, initial: State, *options: Any) -> State:
    require_rank(cell.name, "input", input, 3)
    *rest, batch_first = options
    sequence = views.transpose(input, 0, int(batch_first))
    length, batch, width = sequence.sizes
    rows = views.reshape(sequence, (length * batch, width))
    rows, *finals = _layers(cell, rows, _Even(batch, length) if length else [], initial, *rest)
    output = views.reshape(rows, (length, batch, rows.sizes[1]))
    return [views.transpose(output, 0, int(batch_first)), *finals]


@floating
def packed_layers(
    data: Tensor, cell: Cell, initial: State, batch_sizes: Tensor, *rest: Any
) -> State:
    require_rank(cell.name, "data", data, 2)
    batch = batch_of(data, batch_sizes)
    # A quantized product takes its scale from all its rows, so padding would change it.
    if SWEEP.get() and cell.project is linear and not current_tape():
        steps = _Even(batch, batch_sizes.numel, going(batch_sizes, batch))
        return _layers(cell, data, steps, initial, *rest)
    return _layers(cell, data, read(batch_sizes).tolist(), initial, *rest)


def adapt(
    function: Callable[..., State], cell: Cell, input: Tensor, hx: Tensor | State, *rest: Any
) -> Any:
    results = function(input, cell, hx if isinstance(hx, list) else [hx], *rest)
    return tuple(results) if len(results) > 1 else results[0]


CELLS = (
    Cell("lstm", 4, 2, _lstm_step),
    Cell("gru", 3, 1, _gru_step),
    Cell("rnn_tanh", 1, 1, lambda a, b, state: [p.tanh(p.add(a, b))]),
    Cell("rnn_relu", 1, 1, lambda a, b, state: [relu(p.add(a, b))]),
)
for _cell in CELLS:
    _hx, _state = ("Tensor[]", "Tensor, Tensor") if _cell.states == 2 else ("Tensor", "Tensor")
    register(
        f"aten::{_cell.name}_cell(Tensor input, {_hx} hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None) -> ({_state})",
        functools.partial(adapt, recurrent_cell, _cell),
    )
    register(
        f"aten::{_cell.name}.input(Tensor input, {_hx} hx, Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional, bool batch_first) -> (Tensor, {_state})",
        functools.partial(adapt, recurrent_layers, _cell),
    )
    register(
        f"aten::{_cell.name}.data(Tensor data, Tensor batch_sizes, {_hx} hx, Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional) -> (Tensor, {_state})",
        lambda data, sizes, hx, *rest, cell=_cell: adapt(
            packed_layers, cell, data, hx, sizes, *rest
        ),
    )
