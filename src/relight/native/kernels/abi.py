"""How every kernel is called: `i32 kernel(i64* words, i64* bases, i64 begin, i64 end)`.

`words` holds a (base number, byte offset) pair for each address, then plain integers. `bases`
holds the arena, arrays and constants. A kernel does the units of work from `begin` to `end`, which
is how threads share it, and returns 0 unless a check failed. The words are a workspace's own copy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from relight.native.llvm.builder import I32, I64, PTR, VOID, Function, Ty, Val
from relight.native.llvm.target import Target
from relight.tensor import dtypes
from relight.tensor.dtypes import DType

CACHE_LINE = 64

_SCALARS = {
    dtypes.BOOL: "i8",
    dtypes.UINT8: "i8",
    dtypes.INT8: "i8",
    dtypes.INT16: "i16",
    dtypes.INT32: "i32",
    dtypes.INT64: "i64",
    dtypes.FLOAT32: "float",
    dtypes.FLOAT64: "double",
}
# The dtypes that kernels compute in. Half types are only stored; see `halves`.
NATIVE_DTYPES = frozenset(_SCALARS)


def stored_type(dtype: DType, lanes: int = 0) -> Ty:
    return Ty("i16" if dtype.is_half else _SCALARS[dtype], lanes)


def register_type(dtype: DType, lanes: int) -> Ty:
    """A bool is a byte in memory, and one bit in a register."""
    return Ty("i1", lanes) if dtype is dtypes.BOOL else stored_type(dtype, lanes)


def from_stored(value: Val, dtype: DType) -> Val:
    return value.differs(0) if dtype is dtypes.BOOL else value


def to_stored(value: Val, dtype: DType) -> Val:
    return value.cast("zext", "i8") if dtype is dtypes.BOOL else value


class Kernel(Function):
    """Reads its words in order, through `address` and `integers`.

    Without a `target`, it uses only instructions that every processor has.
    """

    def __init__(self, target: Target | None = None) -> None:
        super().__init__("kernel", I32, [PTR, PTR, I64, I64])
        self.target = target
        self._words, self._bases, self.begin, self.end = self.parameters
        self._position = 0

    def integers(self, count: int) -> list[Val]:
        first, self._position = self._position, self._position + count
        return [self._words.at(I64, first + index).load(I64) for index in range(count)]

    def skip(self, count: int) -> Val:
        """Passes over some words, and gives their address."""
        self._position += count
        return self._words.at(I64, self._position - count)

    def address(self) -> Val:
        base, offset = self.integers(2)
        return (self._bases.at(I64, base).load(I64) + offset).cast("inttoptr", "ptr")

    def fail_if(self, condition: Val) -> None:
        with self.when(condition):
            self.return_(self.constant(I32, 1))

    def finish(self) -> Kernel:
        self.return_(self.constant(I32, 0))
        return self


def load_vector(address: Val, type_: Ty, mask: Val | None) -> Val:
    """From consecutive elements, or from a vector of addresses. Masked lanes are not touched."""
    function = address.function
    if mask is None and not address.type.lanes:
        return address.load(type_)
    name = f"llvm.masked.{'gather' if address.type.lanes else 'load'}"
    mask, zeros = mask or function.constant(type_.of("i1"), True), function.constant(type_, 0)
    return function.call(
        type_, f"{name}.{type_.mangled}.{address.type.mangled}", address, mask, zeros
    )


def store_vector(address: Val, value: Val, mask: Val | None) -> None:
    function = address.function
    if mask is None and not address.type.lanes:
        address.store(value)
        return
    name = f"llvm.masked.{'scatter' if address.type.lanes else 'store'}"
    mask = mask or function.constant(value.type.of("i1"), True)
    function.call(VOID, f"{name}.{value.type.mangled}.{address.type.mangled}", value, address, mask)


def first_lanes(count: Val, lanes: int) -> Val:
    """The mask of the first `count` lanes."""
    return count.function.lane_numbers(lanes, "i32") < count.cast("trunc", "i32").splat(lanes)


class Strip(NamedTuple):
    """One vector's worth of a strip-mined loop: `lanes` elements from `start`, under `mask`."""

    start: Val
    lanes: int
    mask: Val | None = None


def each_vector(start: Val, end: Val, widths: Sequence[int], body: Callable[[Strip], None]) -> None:
    """Covers a line with vectors of each width in turn, and what is left with a masked one."""
    function = end.function
    for lanes in widths:
        stop = end - (end - start) % lanes
        with function.loop(start, stop, lanes) as index:
            body(Strip(index, lanes))
        start = stop
    if lanes > 1:
        with function.when(start < end):
            body(Strip(start, lanes, first_lanes(end - start, lanes)))


def prefetch(address: Val) -> None:
    """Asks for a line to be read into the second-level cache. Any address will do."""
    is_write, locality, is_data = (address.function.constant(I32, each) for each in (0, 2, 1))
    address.function.call(VOID, "llvm.prefetch.p0", address, is_write, locality, is_data)


def digits(number: Val, bases: Sequence[Val]) -> list[Val]:
    """The indices into loops of these sizes, after that into a loop around them all."""
    found = []
    for base in reversed(bases):
        found.append(number % base)
        number /= base
    return [number, *reversed(found)]


def dot(first: Sequence[Val], second: Sequence[Val]) -> Val:
    head, *rest = (a * b for a, b in zip(first, second))
    return sum(rest, head)
