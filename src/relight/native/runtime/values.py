"""The layout of a program's values in native code.

Any value fits in a `Cell`: a tag and one word. Compiled code keeps numbers and tuples in registers,
and makes cells only to store them or pass them on. What is larger than a word is a `Block`.
"""

from __future__ import annotations

import enum
from typing import Annotated, NamedTuple

from relight.native.routines.language import (
    Address,
    Byte,
    Decline,
    Inline,
    Int32,
    Pointer,
    Struct,
    rarely,
    routine,
)


class Tag(enum.IntEnum):
    # The word is 0.
    NONE = 0
    UNINITIALIZED = 1
    # Only in a slot of an object that has an origin: the context has yet to fetch the value.
    UNFETCHED = 2
    # The word is 0 or 1, the int, or the bits of the float.
    BOOL = 3
    INT = 4
    FLOAT = 5
    # An immutable value that is only passed on and compared, such as a member of an enum, a dtype
    # or a device. The word is a number that the context gave it, the same for equal values.
    ATOM = 6
    # From here on, the word is the address of a block with the same tag.
    STRING = 7
    TUPLE = 8
    LIST = 9
    DICT = 10
    OBJECT = 11
    TENSOR = 12
    STORAGE = 13
    # A value that only the context understands, such as a future or an exception.
    FOREIGN = 14
    SET = 15


FIRST_BLOCK_TAG = Tag.STRING
# The `item_tag` of a list whose items may have different tags.
MIXED = 255


class Cell(NamedTuple):
    tag: int
    word: int


class Mark(enum.IntEnum):
    UNREACHED = 0
    REACHED = 1
    # It outlives calls, threads share it, and nothing may change it. So does all that it holds.
    LASTING = 2


class Block(Struct):
    tag: Byte
    mark: Byte
    # Whether native code has changed it, or the elements of a storage, since its origin last heard.
    is_changed: bool
    size_class: Int32
    # All the blocks of a heap are in one list.
    next: Block | None
    # While the collector runs: the next block whose contents are still to be marked.
    pending: Block | None
    # The context's record of what it stands for outside, or null. Its first word identifies that.
    origin: Address


class Form(enum.IntEnum):
    """How a string's bytes stand for code points. A string has the first form that fits it."""

    ASCII = 0
    UTF8 = 1
    # Any bytes. One that is not part of valid UTF-8 is a lone surrogate, as in "surrogateescape".
    ESCAPED = 2
    # Text that no bytes decode to in that way, encoded with "surrogatepass".
    SURROGATES = 3


class String(Block):
    """Immutable. Threads may race to set a hash, since each would write the same."""

    # In bytes, and in the code points of the valid UTF-8 that it starts with.
    size: int
    length: int
    # Each is 0 until it is first needed: a quick one for dicts, and CPython's for sets.
    hash: int
    python_hash: int
    # The offset of every 64th code point, or null. A long lasting string in `UTF8` has them.
    milestones: Storage | None
    # Its `own_bytes`, unless it is a `SharedString`.
    bytes: Pointer[Byte]
    form: Byte
    # How many bytes follow the valid UTF-8. 4 stands for any more, and no suffix can mend those.
    stray: Byte
    own_bytes: Annotated[Pointer[Byte], Inline()]


class SharedString(String):
    """Its bytes start a storage, whose `size` says how much of the buffer any string has used.

    The longest such string can grow with no copy, so `text += more` in a loop takes linear time.
    """

    storage: Storage


class Tuple(Block):
    # The atom of a named tuple's class, or 0.
    class_: int
    length: int
    items: Annotated[Pointer[Cell], Inline()]


class List(Block):
    """Words and tags lie apart, so that a list of numbers is a plain array."""

    length: int
    words: Pointer[int]
    # The tag of every item, or `MIXED`. Only then are there `tags`, which follow the words.
    item_tag: int
    tags: Pointer[Byte]
    capacity: int


class Entry(NamedTuple):
    """A removed entry's key is `UNINITIALIZED`."""

    key: Cell
    value: Cell
    hash: int


class Dict(Block):
    """`entries` are in the order of insertion. `table` follows them, and holds their positions."""

    # The atom of a subclass such as `OrderedDict`, or 0.
    class_: int
    length: int
    # All the entries that have not been removed lie from `first` to before `used`.
    first: int
    used: int
    capacity: int
    entries: Pointer[Entry]
    table: Pointer[Int32]
    # The size of the buffer that holds both.
    buffer_size: int
    # Whether it has a key that only Python can compare, so that a look-up declines.
    has_opaque_key: bool


class Member(NamedTuple):
    """A vacant slot's key is `UNINITIALIZED`."""

    key: Cell
    hash: int


class Set(Block):
    length: int
    # How many slots have or have had a member.
    used: int
    capacity: int
    slots: Pointer[Member]
    # The slot at which `pop` starts to look.
    finger: int
    is_frozen: bool
    # As in a `Dict`. Such a set can only be measured and iterated over.
    has_opaque_key: bool


class Object(Block):
    """An instance of a class or a module."""

    # The atom of its class.
    class_: int
    length: int
    slots: Annotated[Pointer[Cell], Inline()]


class Storage(Block):
    """`data` is inside `buffer` if the runtime owns the memory. Otherwise that is null."""

    data: Address
    size: int
    # Not for a read-only array, nor for a weight, since plans have to hear of its first write.
    is_writable: bool
    buffer: Address
    buffer_size: int


class Marked(enum.IntEnum):
    """The bits of what autograd keeps on a tensor from one call to the next."""

    REQUIRES_GRAD = 1
    IS_WEIGHT = 2
    IS_NO_LEAF = 4
    HAS_GRAD = 8


class Tensor(Block):
    """A view that lies within its storage. Its sizes are followed by its strides, in elements."""

    storage: Storage
    # The address of its first element.
    data: Address
    # A `DType.code`.
    dtype: int
    rank: int
    # These follow the block, unless code outside the runtime has given the tensor more dimensions.
    sizes: Pointer[int]
    # Only the context changes these.
    marks: int
    # Null, or a foreign value. Views with the same lineage share a gradient history.
    lineage: Block | None


@routine(inline=True, declines=True)
def will_change(block: Block) -> None:
    """Comes before a write to a container. It declines one that threads share."""
    if rarely(block.mark == Mark.LASTING):
        raise Decline
    block.is_changed = True
