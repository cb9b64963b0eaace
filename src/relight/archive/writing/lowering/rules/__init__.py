"""How each operator that TorchScript lacks is written in those that it has.

A rule takes the emitter and the operands. It raises `UnsavableError` for types it does not know.
There is a module for each kind of operand; `strings` is a short one to start at.
"""

from relight.archive.writing.lowering.rules import (  # noqa: F401
    arithmetic,
    comparisons,
    containers,
    exported,
    gradients,
    identity,
    iterators,
    objects,
    strings,
    tensors,
    text,
)
