"""Derives an operator and its in-place form from a function that describes an `Update`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from relight.ops.registry.table import in_place_schema, register
from relight.tensor.core import Tensor
from relight.tensor.updates import Update, write_part

Describer = TypeVar("Describer", bound=Callable[..., Update])


def updating_self(describe: Callable[..., Update]) -> Callable[..., Tensor]:
    def in_place(self: Tensor, *args: Any) -> Tensor:
        write_part(self, describe(self, *args))
        return self

    return in_place


def register_update(
    schema: str, describe: Callable[..., Update], operands: Sequence[str] = ()
) -> None:
    register(schema, lambda *args: describe(*args).result(), operands=operands)
    register(in_place_schema(schema), updating_self(describe), operands=operands)


def update_operator(
    *schemas: str, operands: Sequence[str] = ()
) -> Callable[[Describer], Describer]:
    def decorate(describe: Describer) -> Describer:
        for schema in schemas:
            register_update(schema, describe, operands)
        return describe

    return decorate
