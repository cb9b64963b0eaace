"""The records of the C interface, and those in which a library describes itself to its routines."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

import numpy as np

from relight.native.library.protocol import dlpack_code
from relight.native.routines.language import Address, Byte, Inline, Int32, Pointer, Struct, UInt16
from relight.native.runtime.context import Context, Setting, Site
from relight.native.runtime.pool import Pool, Worker
from relight.native.runtime.tensors import DTYPES
from relight.native.runtime.values import Block, Cell, List, Tuple
from relight.tensor.primitives.randomness import STATE_WORDS

# By a `DType.code`. A code that no dtype has gets -1, which matches no `DLDataType`.
DLPACK_CODES = np.array([dlpack_code(each) if each else -1 for each in DTYPES], np.int32)
NAME_BYTES = 16
DTYPE_NAMES = b"".join(
    (each.name if each else "").encode().ljust(NAME_BYTES, b"\0") for each in DTYPES
)
TEXT_BYTES = 4096
# Values that nest more deeply are refused, so that the stack cannot overflow.
MOST_DEPTH = 64


class TensorView(Struct):
    """A `relight_tensor`."""

    data: Address
    device_type: Int32
    device_id: Int32
    rank: Int32
    dtype: UInt16
    lanes: UInt16
    sizes: Pointer[int]
    strides: Pointer[int]
    byte_offset: int


class Value(Struct):
    """A `relight_value`. A `TensorView` starts at `word`, and takes the `rest` too."""

    kind: int
    word: int
    count: int
    rest: Annotated[Pointer[int], Inline(4)]


class Atom(Struct):
    """An atom's word is the address of this."""

    name: Address
    # For a class of errors: its own atom and those of its bases, with a null after the last.
    bases: Pointer[Address]


class Declared(Struct):
    """One `Kind` of value that a type takes, and the `Tag` of what it becomes."""

    kind: int
    tag: int
    other: Declared | None
    # The atom of a tuple's or an object's class.
    class_: int
    item_tag: int
    # The number of `parts` of a tuple, or -1 if all its items are of the first.
    count: int
    # For a dict, the types of its keys and values.
    parts: Pointer[Declared]
    # Of a tensor: the dtype, the rank and the sizes of each that it may be, with -1 for a free size
    # and after the last. Of an atom: each that it may be, and then 0.
    options: Pointer[int]


class Parameter(Struct):
    declared: Declared
    # The start of the error for a wrong value.
    complaint: Address
    # `UNINITIALIZED` if it has none.
    default: Cell
    is_written: int


class Method(Struct):
    site: Site
    # The position of its module among an instance's roots, or -1.
    receiver: int
    count: int
    parameters: Pointer[Parameter]
    # Whether an instance's state may come to hold the tensors that it is given.
    keeps_arguments: int


class Attribute(Struct):
    # The position of its owner among an instance's roots. If that is -1, it is always `value`.
    owner: int
    slot: int
    value: Cell
    # Null unless it may be set.
    setter: Parameter | None


class Handler(Struct):
    """The `handle` of a site: a `coverage.notices.Notice`.

    A part that is `UNFETCHED` or `UNINITIALIZED` stands for the argument at the position in its
    word, or for that argument's items.
    """

    action: int
    count: int
    parts: Pointer[Cell]
    # With a null after the last.
    classes: Pointer[Atom | None]
    stack: Address


class System(Struct):
    """The services of a `Pool`, and one that waits for a worker's thread and frees its lock."""

    start: Callable[[Worker], bool]
    sleep: Callable[[Address], None]
    wake: Callable[[Address], None]
    yield_core: Callable[[], None]
    pause: Callable[[], None]
    join: Callable[[Worker], None]


class Model(Struct):
    """A `relight_model`, and then what only the routines read."""

    abi_version: int
    name: Address
    processor: Address
    signature: Address
    method_count: int
    method_names: Pointer[Address]
    attribute_count: int
    attribute_names: Pointer[Address]
    file_count: int
    files: Address
    create: Address
    clone: Address
    reset: Address
    destroy: Address
    error: Address
    call: Address
    get_attribute: Address
    set_attribute: Address
    copy_tensor: Address
    seed: Address
    set_threads: Address
    set_printer: Address

    methods: Pointer[Method]
    attributes: Pointer[Attribute]
    # What an instance starts with a copy of: all the values that may change.
    roots: Tuple
    table_count: int
    settings: Annotated[Pointer[int], Inline(len(Setting))]
    system: System
    # Whether `create` has already found that the processor has the `features`.
    is_checked: int
    # For each word that `cpuid` has to give: its leaf, subleaf and register, and the bits.
    feature_count: int
    features: Pointer[int]
    # The bits that `xgetbv` has to give, which say that the system saves the vector registers.
    saved_registers: int
    cpuid: Callable[[Pointer[Int32]], None]
    xgetbv: Callable[[], Int32]


class Text(Struct):
    size: int
    bytes: Annotated[Pointer[Byte], Inline(TEXT_BYTES)]


class Instance(Context):
    model: Model
    # The roots of the outermost frame, from `roots` to `earlier_kept`.
    roots: Tuple
    arguments: Tuple | None
    # Pairs of a tensor of the caller's, and the copy of it that the call may write.
    copies: List | None
    # The last result, and what else its values point to. Then those of the call before it.
    result: Block | None
    kept: List | None
    earlier_result: Block | None
    earlier_kept: List | None
    # The heap is collected between two calls once it holds more bytes.
    most_used: int
    # A `Result`. Once it is not `OK`, the call fails, whatever the program's handlers do.
    status: int
    # The innermost of an argument's values that was not of its type.
    rejected: Value | None
    # By method: whether it has had a call that succeeded.
    is_warm: Pointer[bool]
    pool: Pool | None
    printer: Callable[[Address, Address, int], None] | None
    printer_data: Address
    message: Text
    generator: Annotated[Pointer[Int32], Inline(STATE_WORDS)]


# How many fields of an `Instance` are roots of the collector, from `roots` on.
HELD_BLOCKS = 7
