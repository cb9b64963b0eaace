"""What the host's own operators on tensors give. Its views are recorded like any other operator."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from relight.errors import Error
from relight.ir.graph import Node
from relight.native.library.coverage.containers import Alternatives, is_known
from relight.native.library.coverage.forms import Box, Free, Memory, Shaped, Unknown, listed
from relight.native.library.coverage.world import World, any_of, is_plain
from relight.ops.registry.matching import operator_of
from relight.passes.outlining.preparation import FROM_LISTS
from relight.tensor import dtypes
from relight.types import structural as types
from relight.types.structural import ListType

JOINS = ("aten::cat", "aten::concat", "aten::concatenate")
STACK = "aten::stack"
_LEAST_RANKS = {"aten::hstack": 1, "aten::vstack": 2, "aten::row_stack": 2}
_TO_LISTS = ("relight::tolist", "py::tolist")
_ONE_OF: dict[types.Type, Any] = {types.BOOL: True, types.INT: 1, types.FLOAT: 1.0}


class TensorRules:
    def __init__(self, world: World) -> None:
        self._world = world

    def apply(self, node: Node, inputs: Sequence[Any]) -> Alternatives | None:
        """None if only a recording can tell."""
        first = self._world.shaped(inputs[0]) if inputs else None
        if node.kind in (*JOINS, STACK):
            return self._joined(node, *inputs[:2])
        if node.kind in _LEAST_RANKS:
            return self._joined(node, inputs[0], None)
        if node.kind in FROM_LISTS and isinstance(node.inputs[0].type, ListType):
            return self._from_list(node, inputs)
        if type(first) is not Shaped or len(node.outputs) != 1:
            return None
        if (size := _size(node, first, inputs[1:])) is not None:
            return size
        if node.kind in ("aten::item", "aten::ScalarImplicit"):
            return [[Free(type(first.dtype.wrap(0)))]]
        if node.kind in _TO_LISTS:
            return [[Unknown(types.ANY)]]
        if node.kind == "aten::unbind" and type(dim := inputs[1]) is int:
            return self._rows(node, first, dim)
        return [[any_of(node.output.type)]] if is_plain(node.output.type) else None

    def _tensors(self, container: Any) -> list[Shaped]:
        if type(container) is Box:
            pool = container.pool
            container = (
                self._world.members(pool, types.TENSOR) if pool else container.items.values()
            )
        found = map(self._world.shaped, container) if not is_known(container) else ()
        return [each for each in found if type(each) is Shaped]

    def _joined(self, node: Node, tensors: Any, dim: Any) -> Alternatives:
        groups: dict[tuple[dtypes.DType, int], list[Shaped]] = {}
        for part in self._tensors(tensors):
            ones = (1,) * (_LEAST_RANKS.get(node.kind, 0) - len(part.sizes))
            part = part._replace(sizes=(*ones, *part.sizes))
            groups.setdefault((part.dtype, len(part.sizes)), []).append(part)
        for (first, rank), (second, _) in itertools.product([*groups], repeat=2):
            if first is not second:
                mixed = groups[first, rank] + groups.get((second, rank), [])
                groups.setdefault((dtypes.promote(first, second), rank), []).extend(mixed)
        found: Alternatives = []
        for (dtype, rank), parts in groups.items():
            rank += node.kind == STACK
            if node.kind in _LEAST_RANKS:
                dim = int(node.kind == "aten::hstack" and rank > 1)
            for at in range(rank):
                if dim in (at, at - rank) if type(dim) is int else True:
                    columns = zip(*(part.sizes for part in parts))
                    sizes = [each[0] if len({*each}) == 1 else _any_size(each) for each in columns]
                    sizes[at : at + (node.kind != STACK)] = [_any_size([])]
                    found.append([Shaped(dtype, tuple(sizes), None, Memory())])
        return found

    def _from_list(self, node: Node, inputs: Sequence[Any]) -> Alternatives | None:
        *lists, leaf = node.inputs[0].type.walk()
        if leaf not in _ONE_OF or not all(map(is_known, inputs[1:])):
            return None
        one, sizes, rows = _ONE_OF[leaf], list[Any](), [inputs[0]]
        for _ in lists:
            is_exact = all(type(row) is Box and not row.pool for row in rows)
            lengths = {len(row.items) for row in rows} if is_exact else set()
            rows = [item for row in rows for item in row.items.values()] if is_exact else [None]
            one, sizes = [one], [*sizes, lengths.pop() if len(lengths) == 1 else _any_size([])]
        try:
            made = operator_of(node).function(one, *inputs[1:])
        except Error:
            return []
        return [[Shaped(made.dtype, tuple(sizes), None, Memory())]]

    def _rows(self, node: Node, tensor: Shaped, dim: int) -> Alternatives | None:
        """For an `unbind` along the first dimension of a contiguous tensor, or else None."""
        if not tensor.sizes or tensor.strides or dim % len(tensor.sizes):
            return None
        rows = Box(list)
        row = tensor._replace(sizes=tensor.sizes[1:])
        self._world.add(self._world.pool(rows, node, node.output.type), row)
        return [[rows]]


def _any_size(others: Sequence[Any]) -> Free:
    examples = (value for each in others for value in getattr(each, "examples", [each]))
    return Free(int, tuple(examples)[:4], is_natural=True)


def _size(node: Node, tensor: Shaped, rest: Sequence[Any]) -> Alternatives | None:
    sizes = tensor.sizes
    match node.kind, rest:
        case "aten::dim", []:
            return [[len(sizes)]]
        case "prim::dtype", []:
            return [[tensor.dtype.code]]
        case "aten::size", []:
            return [[listed(sizes)]]
        case "aten::size", [int() as dim]:
            return [[sizes[dim]]] if -len(sizes) <= dim < len(sizes) else []
        case "aten::len", []:
            return [[size] for size in sizes[:1]]
        case "aten::numel", [] if len(sizes) == 1:
            return [[sizes[0]]]
        case (("aten::numel" | "aten::size"), _):
            return [[_any_size([])]]
    return None
