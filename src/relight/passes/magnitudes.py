"""Bounds on how large ints get, which spare most sums their check for overflow."""

from __future__ import annotations

from collections.abc import Sequence

from relight.ir import kinds
from relight.ir.graph import Block, Node, Value
from relight.types.structural import INT

_UNKNOWN = 64
_RANK_BITS = 8
_SIZES = ("aten::size", "aten::len", "aten::numel")
_NO_LARGER = ("neg", "abs", "floordiv", "max", "min")
_FOLLOWED = (*_NO_LARGER, "add", "sub", "mul", "__derive_index")


def bits_of(value: Value, size_bits: int, depth: int = 8) -> int:
    """A bound on the bits of an int's magnitude, if no size or count has more than `size_bits`."""
    definer = value.definer
    if value.is_constant:
        return int(abs(value.constant)).bit_length()
    if isinstance(definer, Block):
        is_loop = definer.owner and definer.owner.kind == kinds.LOOP
        return size_bits if is_loop and value is definer.parameters[0] else _UNKNOWN
    if definer.kind in ("aten::__getitem__", kinds.LIST_UNPACK):
        source = definer.inputs[0].definer
        return size_bits if isinstance(source, Node) and source.kind == "aten::size" else _UNKNOWN
    if definer.kind in (*_SIZES, "aten::dim"):
        return size_bits if definer.kind in _SIZES else _RANK_BITS
    name = definer.kind.partition("::")[2]
    return bits_of_result(name, definer.inputs, size_bits, depth - 1) if depth else _UNKNOWN


def bits_of_result(name: str, operands: Sequence[Value], size_bits: int, depth: int = 8) -> int:
    if name not in _FOLLOWED or any(value.type is not INT for value in operands):
        return _UNKNOWN
    bits = [bits_of(value, size_bits, depth) for value in operands]
    if name == "__derive_index":
        return max(bits[1], bits[0] + bits[2]) + 1
    if name == "floordiv":
        return bits[0]
    if name in _NO_LARGER:
        return max(bits)
    return sum(bits) if name == "mul" else max(bits) + 1
