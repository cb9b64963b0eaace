"""The language of routines: C's types and speed, in Python's syntax, checked by mypy.

    class Queue(Struct):
        length: int
        items: Pointer[Float32]

    @routine(declines=True)
    def pop(queue: Queue) -> float:
        if queue.length == 0:
            raise Decline
        queue.length -= 1
        return queue.items[queue.length]

| Matter | Rule |
|---|---|
| Numbers | `int` has 64 bits and wraps around. Narrower ints exist only in memory and in signatures. A division by zero traps, so test for it. |
| Addresses | A `Struct` or a `Pointer` is an address, and `None` is null. Nothing is checked. |
| Tuples | Tuples and `NamedTuple`s are passed by value. |
| Variables | Each keeps the type of its annotation or its first value. `and` and `or` give a bool. |
| Statements | `if`, `while`, `for` over a `range`, `match` on constant ints, `break`, `continue`, `return` |
| Constants | Any global. Expressions and branches on constants are worked out while translating. `bytes` and NumPy arrays become read-only data. |
| Failure | `raise Decline`, in a routine that `declines`. Its callers then decline too, unless they have `except Decline`. |
| Generic code | `Element` and `Other` are inferred from the arguments. A `Static[T]` parameter is a constant. |

A routine is defined at the top of its module, and Python cannot call it. IR calls one through
`emit_call`, and `address_of_routine` gives a pointer to call.
"""  # noqa: E501

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast, overload

from relight.native.llvm.builder import I1, I8, I32, VOID, Function, Val
from relight.native.routines import kinds
from relight.native.routines.arithmetic import with_overflow
from relight.native.routines.definitions import STATIC, External, Macro, Routine, emit_call
from relight.native.routines.expressions import ADDRESS_OF
from relight.native.routines.kinds import Inline, Pointer, Struct, kind_of, layout_of
from relight.native.routines.values import Builtin, Caller, Typed, coerced, converted, typed
from relight.tensor.dtypes import BOOL, DType

__all__ = ["Inline", "Pointer", "Struct", "emit_call"]

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Static = Annotated[T, STATIC]

if TYPE_CHECKING:
    Byte = int
    Int8 = int
    Int16 = int
    UInt16 = int
    Int32 = int
    UInt32 = int
    Float32 = float
    Element = Any
    Other = Any
    # Any pointer converts to it.
    Address = Any

    def convert(kind: type[T], value: object) -> T:
        """As a cast in C, among numbers and addresses."""

    def null(kind: type[T]) -> T: ...

    def address_of(place: T) -> Pointer[T]:
        """Of a variable, a field or an element."""

    def size_of(kind: object) -> int:
        """In bytes. That of a `Struct` is the size of its fields."""

    def stack(kind: type[T], count: int) -> Pointer[T]:
        """Room until the routine returns. Outside a loop, `count` need not be a constant."""

    def stack_struct(kind: type[T]) -> T: ...

    def as_vectors(floats: Pointer[T], lanes: int) -> Pointer[T]:
        """The same address, as that of vectors of a constant number of lanes."""


else:
    Byte, Int8, Int16, Int32 = kinds.BYTE, *map(kinds.Integer, (8, 16, 32))
    UInt16, UInt32 = (kinds.Integer(bits, is_signed=False) for bits in (16, 32))
    Float32 = kinds.Real(32)
    Element, Other = TypeVar("Element"), TypeVar("Other")
    Address = Pointer[Byte]
    address_of = ADDRESS_OF

    @Builtin
    def convert(caller: Caller, annotation: Any, value: Any) -> Typed:
        kind = kind_of(annotation, caller.bindings)
        return Typed(converted(typed(caller.function, value), kind), kind.widened)

    @Builtin
    def null(caller: Caller, annotation: Any) -> Typed:
        return Typed(caller.function.null, kind_of(annotation, caller.bindings))

    @Builtin
    def size_of(caller: Caller, annotation: Any) -> int:
        kind = kind_of(annotation, caller.bindings)
        return layout_of(kind.struct).size if isinstance(kind, kinds.StructPointer) else kind.size

    @Builtin
    def stack(caller: Caller, annotation: Any, count: Any) -> Typed:
        function, kind = caller.function, kind_of(annotation, caller.bindings)
        if isinstance(count, int):
            return Typed(function.slot(kind.size * count), kinds.PointerTo(kind))
        size = coerced(function, count, kinds.INT) * kind.size
        room = function.emit(kinds.ADDRESS.stored, f"alloca i8, {size}, align 16")
        return Typed(room, kinds.PointerTo(kind))

    @Builtin
    def stack_struct(caller: Caller, struct: type) -> Typed:
        return Typed(caller.function.slot(layout_of(struct).size), kind_of(struct))

    @Builtin
    def as_vectors(caller: Caller, floats: Typed, lanes: int) -> Typed:
        vector = kinds.Vector(floats.kind.element.bits, lanes)
        return Typed(floats.val, kinds.PointerTo(vector)) if lanes > 1 else floats


class Decline(Exception):
    """A routine cannot do its work: its arguments are wrong, or memory has run out."""


@overload
def routine(source: F, /) -> F: ...
@overload
def routine(
    *, inline: bool = False, declines: bool = False, compact: bool = False
) -> Callable[[F], F]: ...
def routine(
    source: Any = None, *, inline: bool = False, declines: bool = False, compact: bool = False
) -> Any:
    """Only a routine that is `inline` or generic can be inlined into another module's code.

    LLVM neither unrolls nor copies the loops of a `compact` one, and so compiles it much sooner.
    """
    if source is None:
        return lambda source: Routine(source, inline, declines, compact)
    return Routine(source, inline, declines, compact)


def external(declaration: F) -> F:
    """Declares a C function. Its body is only a docstring and `raise NotImplementedError`."""
    return cast(F, External(declaration))


def macro(expand: Callable[..., Any]) -> Callable[[F], F]:
    """Declares a function that `expand` emits, given the `Function` and each argument's `Val`."""

    def declare(declaration: F) -> F:
        return cast(F, Macro(declaration, expand))

    return declare


def address_of_routine(plain: Callable[..., Any]) -> int:
    """Waits for its module to be compiled."""
    return cast(Routine, plain).symbol.address()


def element_type(dtype: DType) -> Any:
    """What `Element` stands for in a routine on tensors of a real dtype that C has."""
    if dtype is BOOL:
        return bool
    bits = dtype.size * 8
    return kinds.Real(bits) if dtype.is_floating else kinds.Integer(bits, dtype.name != "uint8")


def field_address(record: Val, struct: type, name: str) -> Val:
    """For code that is written with the builder."""
    return record.at(I8, layout_of(struct).fields[name].offset)


def read_field(address: int, struct: type, name: str) -> int:
    """For Python, from a field of one word."""
    return ctypes.c_int64.from_address(address + layout_of(struct).fields[name].offset).value


def write_field(address: int, struct: type, name: str, word: int) -> None:
    ctypes.c_int64.from_address(address + layout_of(struct).fields[name].offset).value = word


@macro(lambda function, first, second: with_overflow("add", first, second))
def add_with_overflow(first: int, second: int) -> tuple[int, bool]:
    raise NotImplementedError


@macro(lambda function, first, second: with_overflow("mul", first, second))
def multiply_with_overflow(first: int, second: int) -> tuple[int, bool]:
    raise NotImplementedError


def _multiply_wide(function: Function, first: Val, second: Val) -> list[Val]:
    product = first.cast("zext", "i128") * second.cast("zext", "i128")
    return [half.cast("trunc", "i64") for half in (product.binary("lshr", 64), product)]


@macro(_multiply_wide)
def multiply_wide(first: int, second: int) -> tuple[int, int]:
    """The high and the low half of the unsigned product."""
    raise NotImplementedError


def _prefetch(function: Function, memory: Val) -> None:
    is_write, locality, is_data = (function.constant(I32, flag) for flag in (1, 3, 1))
    function.call(VOID, "llvm.prefetch.p0", memory, is_write, locality, is_data)


@macro(_prefetch)
def prefetch(memory: Address) -> None:
    """Says that it will soon be written. Any address will do."""
    raise NotImplementedError


@macro(lambda function, first, second: first.compare("ult", second))
def is_below(first: int, second: int) -> bool:
    """Unsigned, so that `is_below(index, length)` also refuses a negative index."""
    raise NotImplementedError


@macro(lambda function, value, count: value.binary("lshr", count))
def shift_in_zeros(value: int, count: int) -> int:
    raise NotImplementedError


@macro(lambda function, value: value.intrinsic("ctlz", function.constant(I1, False)))
def leading_zeros(value: int) -> int:
    raise NotImplementedError


@macro(lambda function, value: value.cast("bitcast", "i64"))
def bits_of(value: float) -> int:
    raise NotImplementedError


@macro(lambda function, bits: bits.cast("bitcast", "double"))
def float_from_bits(bits: int) -> float:
    raise NotImplementedError


@macro(lambda function, condition: condition.intrinsic("expect", False))
def rarely(condition: bool) -> bool:
    raise NotImplementedError


@macro(lambda function, name, value: value.intrinsic(name))
def intrinsic(name: Static[str], value: Element) -> Element:
    """One of LLVM's functions of a number, such as `sqrt`, `floor` or `ctpop`."""
    raise NotImplementedError
