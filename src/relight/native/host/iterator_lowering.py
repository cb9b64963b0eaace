"""Iterates over dicts and sets with no iterator object, which would have no native form.

    view = py::items(d)                state = prim::ListConstruct(0, py::len(d))
    it = py::iter(view)                ...
    ...                                number = py::advance(d, state)
    found, item = py::next(it)         found = number >= 0
                                       item = (py::key_at(d, number), py::value_at(d, number))

A set's slots are CPython's, so stepping through them is just what its iterator does. Counting a
dict's items is too, unless keys are both added and removed meanwhile. A loop that might do that
keeps its iterator. `operators.iterators` has the code for the new nodes.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence

from relight.ir import kinds
from relight.ir.function import Function, static_callee
from relight.ir.graph import Block, Graph, Node, User, Value
from relight.native.runtime.set_slots import IS_MODELLED
from relight.ops.registry.table import overloads
from relight.ops.registry.traits import Trait
from relight.passes.effects import traits_of
from relight.types.python import FrozenSetType, IteratorType, SetType
from relight.types.structural import BOOL, INT, STR, TENSOR, DictType, ListType, TupleType, Type

_VIEWS = ("py::keys", "py::values", "py::items")
_KEYED = (DictType, SetType, FrozenSetType) if IS_MODELLED else (DictType,)
# No dict has one of these as the type of its keys or values in one place, and another elsewhere.
_DISTINCT = {INT, STR, TENSOR}
# These read each item of the argument at this position once, before they do anything else.
_CONSUMERS = {
    ("py::list", 0),
    ("py::tuple", 0),
    ("py::set", 0),
    ("py::extend", 1),
    ("py::contains", 0),
}


class _Change(enum.Flag):
    NONE = 0
    ADDS = enum.auto()
    REMOVES = enum.auto()
    BOTH = ADDS | REMOVES


_CHANGES = {
    **dict.fromkeys(("setitem", "_set_item", "setdefault", "update"), _Change.ADDS),
    **dict.fromkeys(("pop", "popitem", "delitem", "Delete", "clear"), _Change.REMOVES),
    "move_to_end": _Change.BOTH,
}
_RUN_OTHER_CODE = (*kinds.CALLS, kinds.WITH, kinds.FORK, kinds.YIELD)


def lower_iterators(graph: Graph) -> None:
    """Rewrites the iterators and the views that only their own loop or consumer sees."""
    for node in list(graph.walk()):
        if node.kind == "py::iter":
            _lower_iterator(node)
    for node in list(graph.walk()):
        if _is_view(node):
            _lower_view(node)


def _is_view(node: Node | Block) -> bool:
    return (
        isinstance(node, Node) and node.kind in _VIEWS and isinstance(node.inputs[0].type, DictType)
    )


def _source(iterator: Value) -> tuple[Value, str] | None:
    """The dict or set that an iterator was made from, and which view of it."""
    maker = iterator.definer
    if not isinstance(maker, Node) or maker.kind != "py::iter":
        return None
    (source,) = maker.inputs
    if isinstance(source.definer, Node) and _is_view(source.definer):
        return source.definer.inputs[0], source.definer.kind
    return (source, "py::keys") if isinstance(source.type, _KEYED) else None


def _changes(nodes: Iterable[Node], entries: Value, seen: set[Function]) -> _Change:
    """What these nodes may do to the keys of a dict."""
    found = _Change.NONE
    for node in nodes:
        is_call = node.kind in kinds.CALLS
        if callee := static_callee(node) if is_call else None:
            if callee not in seen:
                seen.add(callee)
                found |= _changes(callee.graph.nodes, entries, seen)
        elif _runs_other_code(node):
            return _Change.BOTH
        elif node.inputs and _may_be_one(node.inputs[0], entries):
            found |= _CHANGES.get(node.kind.partition("::")[2], _Change.NONE)
        for block in node.blocks:
            found |= _changes(block.nodes, entries, seen)
    return found


def _runs_other_code(node: Node) -> bool:
    if node.kind in kinds.ALL:
        return node.kind in _RUN_OTHER_CODE
    if node.kind.partition("::")[0] not in ("py", "aten", "prim") or Trait.OPAQUE in traits_of(
        node
    ):
        return True
    return any(isinstance(each.type, IteratorType) and not _source(each) for each in node.inputs)


def _is_new(value: Value) -> bool:
    return isinstance(value.definer, Node) and value.definer.kind == kinds.DICT_CONSTRUCT


def _may_be_one(value: Value, entries: Value) -> bool:
    """Whether a value may be the very dict `entries`."""
    if value is entries or not isinstance(value.type, DictType):
        return value is entries
    pairs = zip(value.type.parts, entries.type.parts)
    if any(ours != theirs and {ours, theirs} <= _DISTINCT for ours, theirs in pairs):
        return False
    made, other = (value, entries) if _is_new(value) else (entries, value)
    return not (_is_new(made) and (_is_new(other) or _is_argument_of(other, made)))


def _is_argument_of(value: Value, inner: Value) -> bool:
    """Whether `value` is a parameter of a block around `inner`, and so is older."""
    block = inner.definer.block if isinstance(inner.definer, Node) else None
    while block and block is not value.definer:
        block = block.owner.block if block.owner else None
    return block is not None


def _lifetime(maker: Node) -> Sequence[Node]:
    """The nodes of its block, from it to the last that holds a use of its output."""
    assert maker.block
    holders = {maker}
    for user, _ in maker.output.uses:
        assert isinstance(user, Node)
        while user.block and user.block.owner and user.block is not maker.block:
            user = user.block.owner
        holders.add(user)
    places = [place for place, node in enumerate(maker.block.nodes) if node in holders]
    return maker.block.nodes[places[0] + 1 : places[-1] + 1]


class _Writer:
    """Adds nodes before `anchor`, or at the end of a block. They get the anchor's span."""

    def __init__(self, anchor: Node, block: Block | None = None) -> None:
        self._anchor, self._block = anchor, block

    def add(self, node: Node) -> Value:
        node.span, node.inlined = self._anchor.span, self._anchor.inlined
        if self._block:
            return self._block.append(node).output
        block = node.block = self._anchor.block
        assert block
        block.nodes.insert(block.nodes.index(self._anchor), node)
        return node.output

    def op(self, name: str, result: Type, *inputs: Value) -> Value:
        kind, _, overload = name.partition(".")
        schema = next((o.schema for o in overloads(kind) if o.schema.overload == overload), None)
        return self.add(Node(kind, inputs, [result], schema=schema))


def _kind_of(user: User) -> str:
    return user.kind if isinstance(user, Node) else ""


def _lower_iterator(maker: Node) -> None:
    source, steps = _source(maker.output), [user for user, _ in maker.output.uses]
    if not source or any(_kind_of(step) != "py::next" for step in steps):
        return
    container, view = source
    is_dict = isinstance(container.type, DictType)
    if is_dict and _changes(_lifetime(maker), container, set()) == _Change.BOTH:
        return
    writer = _Writer(maker)
    zero, length = writer.add(Node.constant(0, INT)), writer.op("py::len", INT, container)
    state = writer.op(kinds.LIST_CONSTRUCT, ListType(INT), zero, length)
    for step in steps:
        assert isinstance(step, Node)
        (was_found, item), writer = step.outputs, _Writer(step)
        number = writer.op("py::advance", INT, container, state)
        is_found = writer.op("aten::ge.int", BOOL, number, zero)
        choice = Node(kinds.IF, [is_found], [item.type])
        then, otherwise = choice.add_block(), choice.add_block()
        then.add_return(_read(_Writer(step, then), container, view, number))
        otherwise.add_return(_Writer(step, otherwise).op(kinds.UNINITIALIZED, item.type))
        item.replace_uses_with(writer.add(choice))
        was_found.replace_uses_with(is_found)
        step.remove()
    maker.remove()


def _read(writer: _Writer, container: Value, view: str, number: Value) -> Value:
    key, *value = container.type.parts
    if view == "py::keys":
        return writer.op("py::key_at", key, container, number)
    if view == "py::values":
        return writer.op("py::value_at", value[0], container, number)
    pair = (_read(writer, container, part, number) for part in _VIEWS[:2])
    return writer.op(kinds.TUPLE_CONSTRUCT, TupleType(key, *value), *pair)


def _lower_view(view: Node) -> None:
    (entries,), name = view.inputs, view.kind.removeprefix("py::")
    for user, position in list(view.output.uses):
        use = _kind_of(user), position
        if use == ("py::len", 0) or (use == ("py::contains", 0) and name == "keys"):
            user.replace_input(0, entries)
        elif (
            isinstance(user, Node)
            and use in _CONSUMERS
            and (use[0], name) != ("py::contains", "items")
        ):
            type_ = user.output.type if use[0] == "py::list" else ListType(*view.output.type.parts)
            items = _Writer(user).op(f"aten::{name}.Dict", type_, entries)
            user.replace_input(position, items)
            if use[0] == "py::list":
                user.output.replace_uses_with(items)
                user.remove()
    if not view.output.uses:
        view.remove()
