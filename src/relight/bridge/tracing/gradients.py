"""`torch.autograd.grad` and `requires_grad_` as steps, so that the trace differentiates itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from relight.bridge.tracing import places
from relight.bridge.tracing.nests import flattened
from relight.bridge.tracing.steps import Recorder
from relight.errors import Label, UnsupportedError


def _refuse(what: str, help: str = "script this function instead") -> NoReturn:
    raise UnsupportedError(f"tracing {what}", Label(places.here()), help=help)


class Mark(NamedTuple):
    """Its operand does, or does not, require grad from here on."""

    is_required: bool

    def run(self, operands: Sequence[Any]) -> list[Any]:
        return []


class Gradient(NamedTuple):
    """`arguments` are those of `aten::grad`. They and the `result` are nests with leaves."""

    arguments: Any
    result: Any

    def run(self, operands: Sequence[Any]) -> NoReturn:
        _refuse("`torch.autograd.grad` in a branch or a loop")


def note_mark(recorder: Recorder, name: str, args: Any, keywords: Any, result: Any) -> None:
    """Export has no record of whether a tensor requires grad."""
    if name in ("requires_grad_", "requires_grad="):
        recorder.step(Mark(args[0].requires_grad), args[:1], [])
    elif keywords.get("requires_grad") and torch.is_tensor(result):
        recorder.step(Mark(True), [result], [])


def grad(
    recorder: Recorder,
    outputs: Sequence[Any],
    inputs: Sequence[Any],
    grad_outputs: Any,
    retain_graph: bool | None,
    create_graph: bool,
    allow_unused: bool,
    is_grads_batched: bool,
    materialize_grads: bool,
    only_inputs: bool,
) -> tuple[Any, ...]:
    if is_grads_batched or materialize_grads:
        _refuse("`is_grads_batched` and `materialize_grads`")
    if not all(each.requires_grad for each in inputs):
        help = "call `requires_grad_()` on it in the traced code"
        _refuse("a gradient by a tensor that required grad before the call", help)
    if _has_own_backward(outputs):
        _refuse("a gradient through a `torch.autograd.Function`")
    seeds = [grad_outputs] if torch.is_tensor(grad_outputs) else grad_outputs and [*grad_outputs]
    options = retain_graph, create_graph, allow_unused
    with disable_proxy_modes_tracing():
        found = _examples(outputs, inputs, seeds, *options)
    arguments, operands = flattened(([*outputs], [*inputs], seeds, *options))
    result, gradients = flattened(found)
    recorder.step(Gradient(arguments, result), operands, gradients)
    return tuple(found)


def _examples(
    outputs: Any, inputs: Any, seeds: Any, retains: bool | None, creates: bool, allow_unused: bool
) -> list[Any]:
    """The fake tensors have a graph for autograd, and compute the example as they go.

    That graph ends at each script, branch and loop. The trace's own does not, so at worst Python
    goes by a wrong example here, which the checks in the trace then show up.
    """
    pairs = [pair for pair in zip(outputs, seeds or [None] * len(outputs)) if pair[0].requires_grad]
    found: Sequence[Any] = [None] * len(inputs)
    if pairs:
        outputs, seeds = zip(*pairs)
        found = torch.autograd.grad(outputs, inputs, seeds, retains, creates, allow_unused=True)
    return [
        torch.zeros_like(input) if each is None and not allow_unused else each
        for input, each in zip(inputs, found)
    ]


def _has_own_backward(outputs: Sequence[Any]) -> bool:
    nodes = {each.grad_fn for each in outputs} - {None}
    for node in (pending := [*nodes]):
        earlier = {each for each, _ in node.next_functions} - {None} - nodes
        nodes |= earlier
        pending += earlier
    return any(isinstance(node, torch.autograd.function.BackwardCFunction) for node in nodes)
