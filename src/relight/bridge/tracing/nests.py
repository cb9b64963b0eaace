"""Tuples, lists and dicts of tensors and numbers, with a `Leaf` for each that a trace computes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from relight.bridge.tracing.examples import SYMBOLS
from relight.bridge.tracing.unknowns import known
from relight.bridge.values import mapped


@dataclasses.dataclass(frozen=True)
class Leaf:
    """Stands in a nest for one of the inputs or outputs of the exported program, or of a step."""

    index: int


def flattened(nest: Any, with_numbers: bool = False) -> tuple[Any, list[Any]]:
    """The nest with leaves for its tensors and symbols, and what those stand for."""
    kinds = (torch.Tensor, *SYMBOLS, *((int, float) if with_numbers else ()))
    found: list[Any] = []

    def note(value: Any) -> Any:
        if not isinstance(value, kinds):
            return known(value)
        found.append(value)
        return Leaf(len(found) - 1)

    return mapped(nest, note), found


def filled(nest: Any, values: Sequence[Any]) -> Any:
    return mapped(nest, lambda each: values[each.index] if isinstance(each, Leaf) else each)


def items_of(nest: Any) -> list[Any]:
    held = nest.values() if isinstance(nest, dict) else nest
    return list(held) if isinstance(nest, (tuple, list, dict)) else []
