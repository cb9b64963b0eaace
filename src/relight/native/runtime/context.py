"""A context: the heap of one running call, and the services of the world around it.

A thread has a context to itself while it runs a call. Whoever makes the context supplies the
services: the CPython adapter in a process, and the C interface in a library.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Annotated

from relight.native.routines.language import Address, Inline, Pointer, Struct
from relight.native.runtime.values import Block, Cell, List, Object, String

SIZE_CLASSES = 160
CHARACTERS = 128


class Status(enum.IntEnum):
    DONE = 0
    # This code does not fit these arguments, and has changed nothing.
    MISS = 1
    # The context's `error` says what went wrong. What was written before stays written.
    RAISED = 2


class Setting(enum.IntEnum):
    """What a call's course may depend on besides its arguments."""

    # The code of the default floating dtype. The others are 0 or 1.
    DEFAULT_DTYPE = 0
    GRAD_MODE = 1
    INFERENCE_MODE = 2
    HAS_TORCH_CALLER = 3


class Frame(Struct):
    """The blocks that a function still needs while it waits for a callee. Some may be null."""

    caller: Frame | None
    count: int
    roots: Pointer[Block | None]


class Variant(Struct):
    """One compiled form of a function. `run(context, itself, arguments, result)` gives a status."""

    run: Callable[[Context, Variant, Pointer[Cell], Pointer[Cell]], int]
    data: Address
    # Lasting values. One that may change is `UNFETCHED`, with its origin's identity as the word.
    constants: Pointer[Cell]
    sites: Pointer[Site]
    # How often it has answered a context with no `workspaces`. Threads may lose counts.
    runs: int


class Site(Struct):
    """What compiled code calls: a method, a region, or an operator with no native code."""

    arity: int
    # In the order in which they are tried, with a null after the last. The array never changes, but
    # another may take its place at any time.
    variants: Pointer[Variant | None]
    # How the context knows it.
    handle: Address


class Reserve(Struct):
    """Memory that was allocated ahead of need. It follows this record, and is freed as a whole."""

    earlier: Reserve | None
    unused: Address
    end: Address


class Context(Struct):
    blocks: Block | None
    frame: Frame | None
    # The bytes that the heap holds. It is collected above `threshold`, and asks before `allowed`.
    used: int
    threshold: int
    allowed: int
    # Free memory by size class, each piece holding the address of the next; and its bytes in all.
    spare: Annotated[Pointer[Address], Inline(SIZE_CLASSES)]
    spare_bytes: int
    # How many more than usual may stay spare.
    extra_spare_bytes: int
    # If there is one, it is used up before `malloc` is called.
    reserve: Reserve | None
    # The bytes that `allocate` has given in all.
    allocated: int
    # Set when a request for memory fails, which otherwise shows only as a decline.
    lacks_memory: int
    # Null, or the context's own lists of workspaces, by the number of their table. Such a context
    # writes nothing that another reads.
    workspaces: Pointer[Address]
    # The message of the last step that has failed, if its table's `failures` has one for it.
    failure: Address
    # Roughly the nanoseconds of work that may be done before the next `poll`.
    fuel: int
    # How many more calls may be nested, and the address on the stack below which none may begin.
    depth_left: int
    stack_floor: int
    # With `Status.RAISED`, the exception.
    error: Cell
    # Whether a routine has declined because `poll` raised.
    is_stopping: bool
    # A secret, so that no archive can choose keys that collide. All contexts have the same.
    hash_seed: int
    # What CPython's hashes of strings and of None come from, for sets.
    hash_bytes: Callable[[Address, int], int]
    hash_of_none: int
    # The string of each ASCII character that has been needed since the last collection, or null.
    characters: Annotated[Pointer[String | None], Inline(CHARACTERS)]
    has_characters: bool

    # Makes a call that no variant fits, in some other way. It gives `DONE` or `RAISED`.
    on_miss: Callable[[Context, Site, Pointer[Cell], Pointer[Cell]], int]
    # Says that `error` has come out of a variant of this site, so that it gets a call stack.
    on_unwind: Callable[[Context, Site], None]
    # Fills an `UNFETCHED` slot, and gives a `Status`.
    fetch: Callable[[Context, Object, int], int]
    # May be null. Gives the identities of the items of a list of this length in an `UNFETCHED`
    # slot, or null if it has to be fetched. They are valid until the next service.
    peek: Callable[[Context, Object, int, int], Pointer[int]] | None
    # Puts a variant's `UNFETCHED` constant in the given cell, and gives a `Status`: `MISS` if it
    # has come to hold something that its declared type does not allow.
    fetch_constant: Callable[[Context, Variant, int, Pointer[Cell]], int]
    setting: Callable[[Context, int], int]
    # Lets the call change a list that it has borrowed as `LASTING`, if it can. Gives a `Status`.
    own: Callable[[Context, List], int]
    # Whether native code may assign this slot of an object that has an origin.
    may_assign: Callable[[Context, Object, int], bool]
    # May be null. Lets the origins of unreached blocks hear of changes, while those are whole.
    before_sweep: Callable[[Context], None] | None
    # Comes before a block that has an origin is freed.
    forget: Callable[[Context, Block], None]
    # Gives `RAISED` if the call has to stop, as on Ctrl-C. It is first called before any long work.
    poll: Callable[[Context], int]
    # How many bytes the heap may hold.
    room: Callable[[Context], int]
    # Has threads share `kernel(words, bases, begin, end)` over that many units, in at most that
    # many chunks. Gives 0 if every chunk did.
    share: Callable[[Context, Address, Pointer[int], Pointer[Address], int, int], int]
    # Runs a step that has no kernel, given its handle, words and bases, and gives a `Status`.
    call_back: Callable[[Context, Address, Pointer[int], Pointer[Address]], int]
    # Says where the state of the random generator is, and gives a `Status`. After `DONE`, no other
    # thread draws until `return_generator`.
    lend_generator: Callable[[Context, Pointer[Address]], int]
    return_generator: Callable[[Context], None]
