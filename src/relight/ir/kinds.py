"""The nodes that are part of the language. Every other node calls an operator."""

from typing import Final

# [value]() -> the value; None has no attribute.
CONSTANT: Final = "prim::Constant"
# () -> a value that is never read.
UNINITIALIZED: Final = "prim::Uninitialized"
# (condition), two blocks -> what the chosen block returns.
IF: Final = "prim::If"
# (most trips, condition, *carried), block(index, *carried) -> (condition, *carried).
LOOP: Final = "prim::Loop"
# (manager), block(what `__enter__` gave) -> what the block returns. Always runs `__exit__`.
WITH: Final = "prim::With"
# [name](object) and [name](object, value).
GET_ATTR: Final = "prim::GetAttr"
SET_ATTR: Final = "prim::SetAttr"
CREATE_OBJECT: Final = "prim::CreateObject"
# [callee](*arguments) and [name](object, *arguments).
CALL_FUNCTION: Final = "prim::CallFunction"
CALL_METHOD: Final = "prim::CallMethod"
# [Subgraph](*its arguments) -> a future of what that graph returns.
# If its result is an `Await`, its graph runs only when that is waited for.
FORK: Final = "prim::fork"
LIST_CONSTRUCT: Final = "prim::ListConstruct"
LIST_UNPACK: Final = "prim::ListUnpack"
TUPLE_CONSTRUCT: Final = "prim::TupleConstruct"
TUPLE_UNPACK: Final = "prim::TupleUnpack"
# (tuple, index).
TUPLE_INDEX: Final = "prim::TupleIndex"
# (key, value, key, value, ...).
DICT_CONSTRUCT: Final = "prim::DictConstruct"
# [types](value) -> whether it has one of them. With [by_contents], an empty container has each.
ISINSTANCE: Final = "prim::isinstance"
# (value) -> the same value with another static type.
CAST: Final = "prim::unchecked_cast"
# (), block() -> results; gives (whether the block raised, what it raised, *kept, *results).
# With [always_call], it is there only for a module's hooks that are registered so.
TRY: Final = "py::try"
# [depth, slot](value) sets output `slot` of the `py::try` that is `depth` such nodes further out.
KEEP: Final = "py::keep"
# [Subgraph](*its arguments) -> an iterator that runs that graph from one `py::yield` to the next.
GENERATOR: Final = "py::generator"
YIELD: Final = "py::yield"
# [message]() stands for code that relight cannot compile, and raises when it is reached.
UNSUPPORTED: Final = "relight::unsupported"
# (enabled, dtype) puts the rest of its block under autocast, until its frontend writes the casts.
AUTOCAST: Final = "relight::autocast"

ALL: Final = frozenset(kind for name, kind in list(globals().items()) if name.isupper())
# After `ALL`, which takes every upper-case name before it for a kind.
CALLS: Final = (CALL_FUNCTION, CALL_METHOD)
RAISING: Final = ("prim::RaiseException", "py::raise", UNSUPPORTED)
