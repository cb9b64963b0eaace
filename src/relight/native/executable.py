"""What compiling a function gives, whether as a region or as a host program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from relight.ir.function import Function
from relight.types.structural import Type


class Service(NamedTuple):
    """A callee that is plain Python, such as `print`. It reaches only its arguments."""

    function: Callable[..., Any]
    arity: int


@dataclass(eq=False)
class Executable:
    """Describes a `runtime.context.Variant`. Whoever runs it binds its constants and callees."""

    run: int
    data: int = 0
    # Run-time values, in the order of the variant's `constants`.
    constants: Sequence[Any] = ()
    # The static type of each, if known, so that a list of numbers is made one at once.
    constant_types: Sequence[Type] = field(default=(), kw_only=True)
    # What each of the variant's `sites` calls.
    callees: Sequence[Function | Service] = ()
    # Keeps alive all that `data` points to.
    owned: object = None
    # Whether it touches any part of a module that can change without its being told.
    reads_state: bool = False
    writes_state: bool = False
    writes_arguments: bool = False
    # Whether it matters if an argument requires grad or has a `.grad`.
    sees_marks: bool = False
    # If not, an entry may pass None for a method's receiver.
    reads_receiver: bool = True
