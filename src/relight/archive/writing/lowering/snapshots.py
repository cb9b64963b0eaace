"""Python's views and iterators follow their container. In saved code most are a snapshot of it.

A view's snapshot is taken anew wherever it is used, and a loop over a dict reads each value as it
comes to it. For the rest, this finds where the container might change while the snapshot is in use.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from relight.archive.writing.lowering.survey import reached, written
from relight.archive.writing.problems import UnsavableError
from relight.ir.graph import Block, Graph, Node, Value
from relight.types.python import IteratorType, ViewType
from relight.types.structural import DictType, Type

if TYPE_CHECKING:
    from relight.archive.writing.lowering.emitter import Emitter

_VIEWS = ("py::keys", "py::values", "py::items")


def with_fresh_views(graph: Graph) -> Graph:
    """The same program, with each view made just before the one thing that uses it."""
    if not any(node.kind in _VIEWS for node in graph.walk()):
        return graph
    graph = graph.copy()
    for view in [node for node in graph.walk() if node.kind in _VIEWS]:
        for user, index in list(view.output.uses):
            block = user.block if isinstance(user, Node) else user
            assert isinstance(block, Block)
            fresh = view.copy({})
            fresh.block = block
            place = block.nodes.index(user) if isinstance(user, Node) else len(block.nodes)
            block.nodes.insert(place, fresh)
            user.replace_input(index, fresh.output)
        view.remove()
    return graph


def dict_behind(iterator: Node) -> tuple[str, Value]:
    """Whether a `py::iter` yields keys, values or items, and of what."""
    (source,) = iterator.inputs
    if isinstance(view := source.definer, Node) and view.kind in _VIEWS:
        return view.kind.removeprefix("py::"), view.inputs[0]
    return "keys", source


def is_loop_over_dict(node: object) -> bool:
    return (
        isinstance(node, Node)
        and node.kind == "py::iter"
        and isinstance(dict_behind(node)[1].type, DictType)
        and all(getattr(user, "kind", "") == "py::next" for user, _ in node.output.uses)
    )


def lazy_parts(type_: Type) -> set[Type]:
    return {part for part in type_.walk() if isinstance(part, (IteratorType, ViewType))}


def last_at_risk(e: Emitter, sources: set[Type]) -> Node | None:
    """For a node whose result is a snapshot of one of the `sources`: the last node beside it that
    uses that, if the source may be written by then. A snapshot that gets further is refused.
    """
    node, block, survey = e.node, e.node.block, e.lowering.survey
    assert block
    if not sources & survey.changed:
        return None
    first = last = block.nodes.index(node)
    values, outlives_block = list(node.outputs), False
    for value in values:
        if lazy_parts(value.type) & survey.stored:
            raise stale(sources)
        for user, _ in value.uses:
            if user is block:
                outlives_block = True
                continue
            holder = user if isinstance(user, Node) else _owner(user)
            values += [v for v in holder.outputs if lazy_parts(v.type) and v not in values]
            while holder.block is not block:
                holder = _owner(holder.block)
            last = max(last, block.nodes.index(holder))
    if outlives_block:
        e.snapshots |= sources
        if _writes_to(sources, _all_after(node)):
            raise stale(sources)
        return None
    return block.nodes[last] if _writes_to(sources, block.nodes[first + 1 : last + 1]) else None


def stale(sources: set[Type]) -> UnsavableError:
    name = min(map(str, sources))
    return UnsavableError(f"a view or an iterator that is handed on while its `{name}` may change")


def _owner(block: object) -> Node:
    assert isinstance(block, Block) and block.owner
    return block.owner


def _writes_to(types: set[Type], nodes: Iterable[Node]) -> bool:
    return any(value and value.type in types for value in map(written, reached(nodes, set())))


def _all_after(node: Node) -> list[Node]:
    assert node.block
    later = node.block.nodes[node.block.nodes.index(node) + 1 :]
    return later + _all_after(node.block.owner) if node.block.owner else later
