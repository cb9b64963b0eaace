"""Steps that go back to NumPy, for primitives that have no kernel."""

from __future__ import annotations

import ctypes
import threading
from typing import Any

import numpy as np

from relight.native.planning.steps import Step
from relight.native.sizes import ACTUAL, hint
from relight.native.trace import Operand
from relight.tensor.budget import spend
from relight.tensor.core import Array

_WORDS = ctypes.POINTER(ctypes.c_int64)
_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, _WORDS, _WORDS, ctypes.c_int64, ctypes.c_int64)

# A callback cannot raise through the driver, so it leaves a `KeyboardInterrupt` here.
_pending = threading.local()


def raise_pending_interrupt() -> None:
    if interrupt := vars(_pending).pop("interrupt", None):
        raise interrupt


def _whole_buffer(operand: Operand, address: int) -> Array:
    """The buffer in which `operand` starts at `address`."""
    size = operand.dtype.size
    memory = (ctypes.c_char * (hint(operand.node.count) * size)).from_address(
        address - hint(operand.offset) * size
    )
    return np.frombuffer(memoryview(memory), operand.dtype.numpy)


def numpy_kernel(step: Step) -> Any:
    """A C function pointer with the signature of a kernel."""

    def kernel(words: Any, bases: Any, begin: int, end: int) -> int:
        first = 2 * (len(step.sources) + 1)
        token = ACTUAL.set({size: words[first + n] for n, size in enumerate(step.integers)})
        try:
            spend(0)
            target, *sources = (
                _whole_buffer(operand, bases[words[2 * number]] + words[2 * number + 1])
                for number, operand in enumerate((step.target, *step.sources))
            )
            with np.errstate(all="ignore"):
                step.target.node.fill(target, list(map(Operand.within, step.sources, sources)))
        except Exception:
            # It comes up again, with the model's stack, when the Python engine takes over.
            return 1
        except BaseException as interrupt:
            _pending.interrupt = interrupt
            return 1
        finally:
            ACTUAL.reset(token)
        return 0

    return _KERNEL(kernel)
