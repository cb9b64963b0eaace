"""The host's code for one operator on numbers, as a kernel that a region can call."""

from __future__ import annotations

from typing import NamedTuple

from relight.native.host import number_operators, tagged
from relight.native.host.exits import Exits
from relight.native.host.python import arithmetic, comparisons, mathematics
from relight.native.host.values import NoNativeCodeError, real
from relight.native.kernels.abi import Kernel, from_stored, stored_type, to_stored
from relight.native.llvm.builder import I32, Function
from relight.native.llvm.target import Target
from relight.tensor.dtypes import BOOL, FLOAT64, INT64, DType
from relight.types import structural as types

DTYPES: dict[types.Type, DType] = {types.BOOL: BOOL, types.INT: INT64, types.FLOAT: FLOAT64}
_KINDS = {dtype: kind for kind, dtype in DTYPES.items()}
_OF_PYTHON = arithmetic.OPERATORS | mathematics.OPERATORS | comparisons.OPERATORS


class NumberSpec(NamedTuple):
    """Words: the addresses of the result and of each operand.

    It fails where host code would leave the operator to Python, and if the result has another kind.
    """

    name: str
    operands: tuple[DType, ...]
    result: DType
    may_fail: bool

    def generate(self, target: Target) -> Function:
        kernel = Kernel()
        address, exits, kind = kernel.address(), Exits(kernel), _KINDS[self.result]
        value = _emit(kernel, exits, self.name, self.operands)
        if isinstance(value, tagged.Tagged):
            exits.decline_if(~tagged.has_kind(value, [kind]))
            value = tagged.projected(value, kind)
        address.store(to_stored(value, self.result))
        kernel.finish()
        for label in filter(None, (exits.failed, exits.declined)):
            kernel.place(label)
            kernel.return_(kernel.constant(I32, 1))
        return kernel


def number_specs(name: str, operands: tuple[DType, ...]) -> list[NumberSpec]:
    """One for each kind of number that the operator may give, or none if it has no native code."""
    kernel = Kernel()
    exits = Exits(kernel)
    try:
        kinds = tagged.kinds_of(_emit(kernel, exits, name, operands))
    except NoNativeCodeError:
        return []
    may_fail = bool(exits.failed or exits.declined or len(kinds) > 1)
    return [NumberSpec(name, operands, DTYPES[kind], may_fail) for kind in kinds]


def _emit(kernel: Kernel, exits: Exits, name: str, operands: tuple[DType, ...]) -> tagged.Real:
    args = [from_stored(kernel.address().load(stored_type(each)), each) for each in operands]
    if name in _OF_PYTHON:
        return real(kernel, _OF_PYTHON[name](exits, *args))
    return real(kernel, number_operators.compute(name, args, exits))
