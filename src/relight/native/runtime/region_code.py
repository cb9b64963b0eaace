"""The instructions of a region: what a plan does before and after its table of steps.

An instruction is a word, `opcode | count << 8`, and then that many operands. Registers hold cells,
and each is assigned once. The first ones are the arguments. Until `RUN`, nothing changes, and an
instruction that fails is a miss.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Annotated

from relight.native.routines.language import Address, Inline, Pointer, Struct
from relight.native.runtime.context import Context, Variant
from relight.native.runtime.values import Cell

COUNT_SHIFT = 8


class Op(enum.IntEnum):
    """`operands` names them in order, and the last repeats if it ends in `*`.

    | Operand | Meaning |
    |---|---|
    | `new` | The register that it assigns |
    | `value` | A register that it reads |
    | `constant`, `site` | A position in the variant's table. `class` is a constant, or -1. |
    | `size` | A position among the sizes that the table works out. A run of them may start there. |
    | Any other | A plain number |
    """

    operands: tuple[str, ...]

    def __new__(cls, operands: str) -> Op:
        member = int.__new__(cls, len(cls.__members__))
        member._value_, member.operands = int(member), tuple(operands.split())
        return member

    CELL = "new tag word"
    CONSTANT = "new constant"
    SLOT = "new value slot"
    # Of a tuple or a list.
    ITEM = "new value index"
    # Of a dict's entries, in order.
    KEY = "new value index"
    VALUE = "new value index"
    # Ints, in elements of that many bytes: where a tensor starts in its storage, and its size.
    OFFSET = "new value bytes"
    CAPACITY = "new value bytes"

    HAS_TAG = "value tag"
    IS_CELL = "value tag word"
    # For a string or an atom.
    EQUALS = "value constant"
    IS_CONSTANT = "value constant"
    # The slot has a list of just these.
    HOLDS_CONSTANTS = "value slot constant*"
    IS = "value value"
    IS_NOT = "value value"
    IS_TUPLE = "value class length"
    IS_LIST = "value length"
    IS_DICT = "value length"
    IS_OBJECT = "value class"
    IS_TENSOR = "value dtype rank"
    HAS_MARKS = "value marks"
    SHARE_STORAGE = "value value"
    SETTING = "setting word"
    MAY_CHANGE = "value"
    MAY_ASSIGN = "value slot"
    # The list can hold an item with this tag.
    MAY_HOLD = "value tag"

    # These give the next symbol its value. A tensor's strides count as dimensions after its sizes.
    INT_SYMBOL = "value"
    DIM_SYMBOL = "value dim"
    # Works out the sizes from the symbols, and checks the guards on them.
    CLAIM = ""
    # The run has the tensor's sizes, and then its strides.
    HAS_LAYOUT = "value size"
    # These give the table its next input: a tensor, all of its storage, or a number.
    TENSOR_INPUT = "value alignment"
    STORAGE_INPUT = "value alignment"
    NUMBER_INPUT = "value"
    # The tensor is writable, and that input overlaps no other. The run has the bytes of each.
    MAY_WRITE = "value input size"
    # Borrows the random generator, whose state is the last input. `RUN` is next, and returns it.
    GENERATOR_INPUT = ""
    # Runs the steps, which write to these tensors.
    RUN = "value*"

    INT = "new size"
    NUMBER = "new output tag"
    # The run has an offset in bytes, and then the sizes and strides.
    TENSOR = "new output dtype rank size"
    VIEW = "new value dtype rank size"
    # Gives these new tensors a gradient history of their own.
    DETACH = "value*"
    TUPLE = "new class value*"
    SET_SLOT = "value slot value"
    RETURN = "value"

    # These and the rest are left to `Region.run_rare`.
    LIST = "new"
    DICT = "new"
    OBJECT = "new class length"
    # Replaces all the items of a list.
    FILL = "value value*"
    # Adds a key that the dict does not have.
    ADD_ENTRY = "value value value"
    SET_ENTRY = "value index value"
    REMOVE_ENTRY = "value index"
    CALL = "new site value*"


FIRST_RARE = Op.LIST


class Region(Struct):
    """The `data` of a variant. Only the first two fields differ from one process to another."""

    table: Address
    # Null unless the code needs it, so that most processes never compile it. It gives a `Status`.
    run_rare: Callable[[Context, Variant, Pointer[int], Pointer[Cell]], int]
    arity: int
    registers: int
    symbols: int
    code: Annotated[Pointer[int], Inline()]
