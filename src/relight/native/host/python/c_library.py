"""Calls the C library as CPython does."""

from __future__ import annotations

import functools

from relight.native.host.exits import Exits
from relight.native.host.number_operators import is_finite, is_nan
from relight.native.host.tagged import Real, as_float
from relight.native.llvm.builder import F64, Val

# Otherwise LLVM makes `x * x` of `pow(x, 2)` and so on, which can differ in the last place.
_AS_WRITTEN = "nobuiltin willreturn memory(none)"


def from_c(name: str, exits: Exits, *operands: Real) -> Val:
    """A NaN or an infinity that did not go in is a domain or a range error."""
    function, args = operands[0].function, list(map(as_float, operands))
    result = function.call(F64, name, *args, traits=_AS_WRITTEN)
    with function.when(~is_finite(result), is_rare=True):
        were_finite = functools.reduce(Val.__and__, map(is_finite, args))
        had_nan = functools.reduce(Val.__or__, map(is_nan, args))
        exits.fail_if(were_finite | (is_nan(result) & ~had_nan))
    return result
