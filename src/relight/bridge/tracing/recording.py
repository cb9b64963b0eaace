"""Runs one call under non-strict `torch.export`."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch._subclasses import fake_tensor

from relight.bridge.tracing.observer import Observer
from relight.bridge.tracing.state import Slot, State
from relight.bridge.values import mapped
from relight.errors import Span, UnsupportedError

_SYMBOLIC = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
_WITHOUT_SHAPE_RULE = (
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.DataDependentOutputException,
    fake_tensor.UnsupportedOperatorException,
)


@dataclasses.dataclass(frozen=True)
class Leaf:
    """Stands in a nest for one of the exported program's inputs or outputs."""

    index: int


def flattened(nest: Any) -> tuple[Any, list[Any]]:
    """The nest with leaves for its tensors and symbols, and what those stand for."""
    found: list[Any] = []

    def note(value: Any) -> Any:
        if not isinstance(value, _SYMBOLIC):
            return value
        found.append(value)
        return Leaf(len(found) - 1)

    return mapped(nest, note), found


class Recording(NamedTuple):
    """The program takes the arguments' tensors, and then one for each slot of the state."""

    program: Any
    arguments: dict[str, Any]
    examples: list[Any]
    result: Any
    assigned: dict[Slot, Leaf]
    branches: list[tuple[Span, str]]
    # Attributes that the call changed, and that a trace cannot.
    lost: list[str]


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
        given = mapped(nest, lambda leaf: tensors[leaf.index] if isinstance(leaf, Leaf) else leaf)
        held = tensors[len(examples) :]
        with state.holding(held) as lost:
            with observer.watching():
                result = call(given)
            now = {slot: slot.table.get(slot.name) for slot in state.slots}
        if not _holds(given, nest, tensors):
            raise UnsupportedError("tracing code that changes a list or a dict that it is given")
        assigned = {slot: new for (slot, new), old in zip(now.items(), held) if new is not old}
        lost += [str(slot) for slot, new in assigned.items() if not torch.is_tensor(new)]
        assigned = {slot: new for slot, new in assigned.items() if torch.is_tensor(new)}
        (result, assigned), outputs = flattened((result, assigned))
        outcome[:] = result, assigned, list(observer.branches.values()), lost
        return outputs

    inputs = _separated([*examples, *state.tensors])
    # Computing copies of the real values beside the fake ones tells which way data branches.
    with (
        torch._functorch.config.patch(fake_tensor_propagate_real_tensors=True),
        torch.random.fork_rng(devices=[]),
        torch.enable_grad(),
    ):
        try:
            program = torch.export.export(_Exported(run), inputs, strict=False)
        except _WITHOUT_SHAPE_RULE as error:
            raise UnsupportedError(f"tracing `{error.func}`, which export cannot") from error
        except fake_tensor.MetadataMismatchError as error:
            raise UnsupportedError(f"tracing what export has no right shape for: {error}") from None
        except Exception as error:
            # Export calls modules from a handler, whose exception is nothing to the user.
            raise error from error.__cause__
    return Recording(program, nest, examples, *outcome)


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
