"""Converts between float32 and the two half types, whose bits a kernel holds as 16-bit ints.

LLVM's own `half` is used only where the processor converts it. Elsewhere LLVM would call
compiler-rt, which a process need not have.
"""

from __future__ import annotations

from relight.native.llvm.builder import Val
from relight.native.llvm.target import Target
from relight.tensor.dtypes import BFLOAT16, FLOAT16, DType

_INFINITY, _MAGNITUDE = 0x7F800000, 0x7FFFFFFF
# How many more bits of mantissa float32 has than float16, and how much larger its bias is.
_EXTRA_BITS, _REBIAS = 13, (127 - 15) << 23
_HALF_INFINITY, _HALF_NAN, _LEAST_NORMAL = 0x7C00, 0x7E00, 0x0400
_QUIET_BFLOAT = 0x40


def is_quick(dtype: DType, target: Target) -> bool:
    """Whether widening takes an instruction or two."""
    return dtype is BFLOAT16 or target.triple.startswith(("aarch64", "arm64")) or target.has("f16c")


def _has_instructions(value: Val) -> bool:
    target = getattr(value.function, "target", None)
    return target is not None and is_quick(FLOAT16, target)


def widened(bits: Val, dtype: DType) -> Val:
    if dtype is not BFLOAT16 and _has_instructions(bits):
        return bits.cast("bitcast", "half").cast("fpext", "float")
    word = bits.cast("zext", "i32")
    if dtype is BFLOAT16:
        return word.binary("shl", 16).cast("bitcast", "float")
    size = word & 0x7FFF
    shifted = size.binary("shl", _EXTRA_BITS)
    subnormal = (size.cast("sitofp", "float") * 2.0**-24).cast("bitcast", "i32")
    finite = (size < _LEAST_NORMAL).select(subnormal, shifted + _REBIAS)
    unsigned = (size < _HALF_INFINITY).select(finite, shifted | _INFINITY)
    return (unsigned | (word & 0x8000).binary("shl", 16)).cast("bitcast", "float")


def narrowed(value: Val, dtype: DType) -> Val:
    """Rounds a float32 to the nearest, and a tie to even."""
    if dtype is not BFLOAT16 and _has_instructions(value):
        return value.cast("fptrunc", "half").cast("bitcast", "i16")
    word, is_nan = value.cast("bitcast", "i32"), value.differs(value)
    high = word.binary("lshr", 16)
    if dtype is BFLOAT16:
        return is_nan.select(high | _QUIET_BFLOAT, _without_low_bits(word, 16)).cast("trunc", "i16")
    size = word & _MAGNITUDE
    normal = _without_low_bits(size - _REBIAS, _EXTRA_BITS).intrinsic("smin", _HALF_INFINITY)
    # The last bit of 0.5 is worth the least subnormal, so the addition does the rounding.
    subnormal = (size.cast("bitcast", "float") + 0.5).cast("bitcast", "i32") & 0xFFFF
    finite = (size < _REBIAS + (_LEAST_NORMAL << _EXTRA_BITS)).select(subnormal, normal)
    return ((~is_nan).select(finite, _HALF_NAN) | (high & 0x8000)).cast("trunc", "i16")


def _without_low_bits(word: Val, count: int) -> Val:
    is_odd = word.binary("lshr", count) & 1
    return (word + is_odd + ((1 << count - 1) - 1)).binary("lshr", count)
