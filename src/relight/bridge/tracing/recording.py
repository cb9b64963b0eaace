"""Runs one call under non-strict `torch.export`."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch._subclasses import fake_tensor

from relight.bridge.tracing.examples import is_exotic
from relight.bridge.tracing.holders import Change
from relight.bridge.tracing.nests import Leaf, filled, flattened
from relight.bridge.tracing.observer import Observer
from relight.bridge.tracing.state import Slot, State
from relight.errors import Span, UnsupportedError, raise_if_from_handler

_ROUNDING = {torch.float16: 4e-3, torch.bfloat16: 3e-2}
_WITHOUT_SHAPE_RULE = (
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.DataDependentOutputException,
    fake_tensor.UnsupportedOperatorException,
)


class Recording(NamedTuple):
    """The program takes the arguments' tensors, and then one for each slot of the state."""

    program: Any
    arguments: dict[str, Any]
    examples: list[Any]
    result: Any
    assigned: dict[Slot, Leaf]
    branches: list[tuple[Span, str]]
    # The modules whose `training` the trace depends on.
    modes: list[nn.Module]
    differentiates: bool
    # What the call changed, and a trace cannot.
    changes: list[Change]
    # The arguments' sizes that have to be the example's: each a leaf's index and a dimension.
    fixed_sizes: Sequence[tuple[int, int]] = ()

    @property
    def rounding(self) -> float:
        """The error that its coarsest dtype explains, as a share of a result's magnitude."""
        graphs = (each.graph for each in self.program.graph_module.modules())
        values = (node.meta.get("val") for graph in graphs for node in graph.nodes)
        return max((_ROUNDING.get(v.dtype, 0.0) for v in values if torch.is_tensor(v)), default=0.0)


class _Exported(nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *tensors: Any) -> Any:
        return self.function(tensors)


def record(
    call: Callable[[dict[str, Any]], Any], arguments: dict[str, Any], state: State
) -> Recording:
    """The state goes in as arguments: export would turn assigning a buffer into writing to it."""
    nest, examples = flattened(arguments)
    observer = Observer()
    outcome: list[Any] = []

    def run(tensors: tuple[Any, ...]) -> list[Any]:
        given = filled(nest, tensors)
        tables = [slot.table for slot in state.slots]
        with state.watching_modes() as modes, observer.watching():
            held = [
                observer.recorder.stand_in(fake, real) if is_exotic(real) else fake
                for fake, real in zip(tensors[len(examples) :], state.tensors)
            ]
            for slot, table, tensor in zip(state.slots, tables, held):
                table[slot.name] = tensor
            result = call(given)
        now = {slot: table.get(slot.name) for slot, table in zip(state.slots, tables)}
        for slot, table, tensor in zip(state.slots, tables, state.tensors):
            if torch.is_tensor(now[slot]):
                table[slot.name] = tensor
        if not _holds(given, nest, tensors):
            raise UnsupportedError("tracing code that changes a list or a dict that it is given")
        assigned = {slot: new for (slot, new), old in zip(now.items(), held) if new is not old}
        assigned = {slot: new for slot, new in assigned.items() if torch.is_tensor(new)}
        (result, assigned), outputs = flattened((result, assigned))
        branches = list(observer.branches.values())
        outcome[:] = result, assigned, branches, list(modes), observer.differentiates
        return outputs

    if any(map(is_exotic, examples)):
        raise UnsupportedError("tracing with a sparse or a quantized argument")
    inputs = _separated(
        [*examples, *(torch.empty(0) if is_exotic(t) else t for t in state.tensors)]
    )
    with state.restoring():
        program = _export(run, inputs)
        changes = state.python.changes()
    return Recording(program, nest, examples, *outcome, changes)  # type: ignore[call-arg]


def _export(run: Callable[..., Any], inputs: tuple[Any, ...]) -> Any:
    # Computing copies of the real values beside the fake ones tells which way data branches.
    with (
        torch._functorch.config.patch(fake_tensor_propagate_real_tensors=True),
        torch.random.fork_rng(devices=[]),
        torch.enable_grad(),
    ):
        try:
            return torch.export.export(_Exported(run), inputs, strict=False)
        except _WITHOUT_SHAPE_RULE as error:
            raise_if_from_handler(error)
            raise UnsupportedError(f"tracing `{error.func}`, which export cannot") from error
        except fake_tensor.MetadataMismatchError as error:
            raise UnsupportedError(f"tracing what export has no right shape for: {error}") from None
        except Exception as error:
            raise_if_from_handler(error)
            # Export calls modules from a handler, whose exception is nothing to the user.
            raise error from error.__cause__


def _separated(tensors: list[Any]) -> tuple[Any, ...]:
    """Export takes a tensor given twice for one argument, and cannot copy overlapping ones."""
    users = collections.Counter(tensor.untyped_storage() for tensor in tensors)
    return tuple(
        t.detach().clone() if users[t.untyped_storage()] > 1 or 0 in t.stride() else t.detach()
        for t in tensors
    )


def _holds(given: Any, nest: Any, tensors: tuple[Any, ...]) -> bool:
    shape, found = flattened(given)
    return bool(shape == nest) and all(mine is theirs for mine, theirs in zip(found, tensors))
