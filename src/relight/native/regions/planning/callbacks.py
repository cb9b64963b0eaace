"""Steps that go back to NumPy, for primitives that have no kernel."""

from __future__ import annotations

import contextvars
import copy
import ctypes
from collections.abc import Callable

import numpy as np

from relight.errors import raise_if_from_handler
from relight.native.regions.planning.steps import Step
from relight.native.regions.trace import Call, Node, Operand
from relight.native.shapes.symbolic import ACTUAL
from relight.tensor.budget import spend
from relight.tensor.core import Array
from relight.tensor.sizes import actual

_WORDS = ctypes.POINTER(ctypes.c_int64)


def _whole_buffer(operand: Operand, address: int) -> Array:
    """The buffer in which `operand` starts at `address`."""
    size = operand.dtype.size
    memory = (ctypes.c_char * (actual(operand.node.count) * size)).from_address(
        address - actual(operand.offset) * size
    )
    return np.frombuffer(memoryview(memory), operand.dtype.numpy)


def _run(step: Step, words_address: int, bases_address: int) -> int:
    words, bases = ctypes.cast(words_address, _WORDS), ctypes.cast(bases_address, _WORDS)
    first = 2 * (len(step.sources) + 1)
    ACTUAL.set({size: words[first + n] for n, size in enumerate(step.integers)})
    try:
        spend(0)
        target, *sources = (
            _whole_buffer(operand, bases[words[2 * number]] + words[2 * number + 1])
            for number, operand in enumerate((step.target, *step.sources))
        )
        with np.errstate(all="ignore"):
            step.target.node.fill(target, list(map(Operand.within, step.sources, sources)))
    except Exception as error:
        raise_if_from_handler(error)
        # The Python engine takes over, and raises the error again with the model's stack.
        return 1
    return 0


def _detached(step: Step) -> Step:
    """A copy with no link to the trace, whose constants and arguments a callback must not keep."""

    def bare(each: Operand) -> Operand:
        return each._replace(node=Node(each.dtype, each.node.sizes, each.node.strides))

    node = copy.copy(step.target.node)
    node.operands = tuple(map(bare, node.operands))
    if isinstance(node, Call):
        node.args = [bare(arg) if isinstance(arg, Operand) else arg for arg in node.args]
    return step._replace(target=step.target._replace(node=node), sources=[*map(bare, step.sources)])


def callback(step: Step) -> Callable[[int, int], int]:
    """Takes the addresses of a kernel's words and bases, and gives its status."""
    detached = _detached(step)
    return lambda words, bases: contextvars.copy_context().run(_run, detached, words, bases)
