"""The innermost step of a product, for each pair of dtypes that its operands may be stored in.

A *dot* instruction multiplies a group of neighbours along the depth, and adds them all to one
lane. A group of the left operand takes four bytes, and each of the right is one int.

| Left | Right | Sums | Instruction |
|---|---|---|---|
| float | the same, or a half type | float | A fused multiply-add |
| bfloat16 | two bfloat16 | float32 | `vdpbf16ps` |
| uint8 | four int8 | int32 | `vpdpbusd` |
| uint8 up to 128 | four int8 | int32 | `pmaddubsw`, which they cannot saturate, and `pmaddwd` |
| int8 | four int8 | int32 | `sdot` |
| int16 | two int8, or two int16 | int32 | `pmaddwd` |
| uint8 | int8, in a depthwise product | int32 | A multiply and an add |
"""

from __future__ import annotations

from typing import NamedTuple

from relight.native.kernels import scalars
from relight.native.llvm.builder import Ty, Val
from relight.native.llvm.target import Target
from relight.tensor.dtypes import BFLOAT16, INT8, INT16, INT32, UINT8, DType

# Two products of such a code with a weight add up within an int16.
GREATEST_SMALL_CODE = 128
_GROUP_BYTES = 4
# By the bytes of a vector: the feature that `pmaddwd` needs, and its intrinsic.
_PAIRS = {
    16: ("sse2", "sse2.pmadd.wd"),
    32: ("avx2", "avx2.pmadd.wd"),
    64: ("avx512bw", "avx512.pmaddw.d.512"),
}
_BYTE_PAIRS = {32: "avx2.pmadd.ub.sw", 64: "avx512.pmaddubs.w.512"}


def left_of_codes(target: Target, are_small: bool = False) -> DType:
    """The dtype in which this processor multiplies activations by int8 weights."""
    if target.has("avx512vnni" if target.vector_bytes == 64 else "avxvnni"):
        return UINT8
    if are_small and target.vector_bytes in _BYTE_PAIRS and _has_pairs(target):
        return UINT8
    return INT8 if target.has("dotprod") and target.vector_bytes == 16 else INT16


def _has_pairs(target: Target) -> bool:
    feature, _ = _PAIRS[target.vector_bytes]
    return target.triple.startswith("x86") and (feature == "sse2" or target.has(feature))


def has_bfloat16_dots(target: Target) -> bool:
    return target.vector_bytes == 64 and target.has("avx512bf16")


def group_of(left: DType) -> int:
    return _GROUP_BYTES // left.size


class Factors(NamedTuple):
    left: DType
    right: DType

    @property
    def group(self) -> int:
        return group_of(self.left) if self.right in (INT16, INT32) else 1

    def _adds_byte_pairs(self, target: Target) -> bool:
        return self == (UINT8, INT32) and left_of_codes(target) is not UINT8

    def temporaries(self, target: Target) -> int:
        """How many registers a product takes on its way to the sum."""
        return 2 if self._adds_byte_pairs(target) else int(self.left is INT16 or self.right is INT8)

    def __str__(self) -> str:
        """The dtype of the weights."""
        return str(self.right if self.group == 1 else self.left if self.left.is_half else INT8)

    def column(self, stored: Val, sums: DType) -> Val:
        """A vector of the right operand, as all the rows of a tile use it."""
        if self.right is INT16:
            return _as_lanes_of(stored, "i8").cast("sext", "i16")
        return stored if self.group > 1 else scalars.convert(stored, self.right, sums)

    def added(self, total: Val, factor: Val, column: Val, target: Target) -> Val:
        """Each lane of `factor` has an element of the left operand, or a group of them."""
        if self.left is INT16:
            return _with_pairs(
                total, _as_lanes_of(factor, "i16"), _as_lanes_of(column, "i16"), target
            )
        if self._adds_byte_pairs(target):
            name, shorts = _BYTE_PAIRS[target.vector_bytes], Ty("i16", 2 * total.type.lanes)
            operands = (_as_lanes_of(each, "i8") for each in (factor, column))
            pairs = total.function.call(shorts, f"llvm.x86.{name}", *operands)
            return _with_pairs(total, pairs, pairs.like(1), target)
        if self.group > 1:
            return _dot(total, factor, column, self.left)
        if self.left is UINT8:
            return total + factor.cast("zext", "i32") * column
        return factor.intrinsic("fmuladd", column, total)


def _as_lanes_of(vector: Val, scalar: str) -> Val:
    bits = vector.type.lanes * int(vector.type.scalar[1:])
    wanted = Ty(scalar, bits // (16 if scalar == "bfloat" else int(scalar[1:])))
    return vector.function.emit(wanted, f"bitcast {vector} to {wanted}")


def _dot(total: Val, factor: Val, column: Val, left: DType) -> Val:
    bits = 32 * total.type.lanes
    name = {
        BFLOAT16: f"x86.avx512bf16.dpbf16ps.{bits}",
        UINT8: f"x86.avx512.vpdpbusd.{bits}",
        INT8: "aarch64.neon.sdot.v4i32.v16i8",
    }[left]
    operands = (_as_lanes_of(each, "bfloat" if left.is_half else "i8") for each in (factor, column))
    return total.function.call(total.type, f"llvm.{name}", total, *operands)


def _with_pairs(total: Val, first: Val, second: Val, target: Target) -> Val:
    _, name = _PAIRS[target.vector_bytes]
    count = first.type.lanes
    if _has_pairs(target):
        total += total.function.call(total.type, f"llvm.x86.{name}", first, second)
        # An empty `asm` keeps LLVM from reassociating the unrolled sums, which would spill them.
        return total.function.emit(
            total.type, f'call {total.type} asm sideeffect "", "=v,0"({total})'
        )
    products = first.cast("sext", "i32") * second.cast("sext", "i32")
    even, odd = (products.shuffled(products, range(start, count, 2)) for start in (0, 1))
    return total + even + odd
