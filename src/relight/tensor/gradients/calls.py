"""The node of a primitive's result, which keeps what its derivative will need."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

from relight.errors import runtime_error, unsupported
from relight.tensor import parts, views
from relight.tensor.core import Tensor, current_tape
from relight.tensor.gradient_overrides import Rule
from relight.tensor.gradients.blocks import blocks_of
from relight.tensor.gradients.geometry import as_complex, as_real, geometry_of
from relight.tensor.gradients.graph import Node, Shares
from relight.tensor.layout import Dims
from relight.tensor.primitive import Form
from relight.tensor.primitives.movement import convert
from relight.tensor.primitives.reductions import total
from relight.tensor.promotion import cast
from relight.tensor.sizes import is_one, same

FREED = (
    "the values for this gradient were freed by an earlier one; give that one `retain_graph=True`"
)


def tensors_in(args: Sequence[Any]) -> list[Tensor]:
    found = []
    for arg in args:
        if isinstance(arg, Tensor):
            found.append(arg)
        elif isinstance(arg, (list, tuple)):
            found += tensors_in(arg)
    return found


class Saved:
    """A tensor's values as they were. It does not keep the tensor itself alive."""

    __slots__ = ("__weakref__", "has_moved", "value")

    def __init__(self, tensor: Tensor) -> None:
        self.value = tensor.detached()
        self.has_moved = False

    def move_out(self) -> None:
        self.value, self.has_moved = convert(self.value, self.value.dtype, None), True


class _Recorder(Protocol):
    def restore(self, saved: Saved, node: Node | None) -> Tensor: ...


class Call(Node):
    """`nodes` has an entry for each tensor in `args`. With no `save`, only forms are kept.

    With `mixed`, its formulas may be worked in blocks; see `blocks_of`.
    """

    def __init__(
        self,
        name: str,
        rule: Rule | None,
        args: Sequence[Any],
        nodes: Sequence[Node | None],
        result: Tensor,
        save: Callable[[Tensor], Saved] | None,
        mixed: int | None,
    ) -> None:
        super().__init__(result.dtype, geometry_of(result), [*filter(None, nodes)])
        self._name, self._rule, self._nodes = name, rule, nodes
        self._mixed = mixed
        self.uses_values = save is not None
        self._is_complex = result.dtype.is_complex
        self._forms: list[Form] = []
        self._counts: list[int] = []
        for arg in args:
            tensors = (arg,) if isinstance(arg, Tensor) else tensors_in((arg,))
            self._forms += map(_form_of, tensors)
            self._counts.append(len(tensors))
        read = self._positions_read() if save else frozenset()
        self._holds_values = False

        def keep(tensor: Tensor) -> Saved:
            assert save
            self._holds_values = True
            return save(tensor)

        self._kept: list[Any] | None = [
            _mapped([value], Tensor, keep if position in read else _form_of)[0]
            for position, value in enumerate([result, *args])
        ]

    def _positions_read(self) -> Collection[int]:
        """Of the result and the arguments, those that the formulas of the tracked ones read."""
        everything, start = range(len(self._counts) + 1), 0
        read: set[int] = set()
        for formula, count in zip(self._rule or (), self._counts):
            if formula and any(self._nodes[start : start + count]):
                read.update(getattr(formula, "reads", everything))
            start += count
        return read

    def release(self) -> None:
        if self._holds_values:
            self._kept = None

    def backward(self, gradient: Tensor, wanted: Sequence[bool]) -> Shares:
        # An analytic function's gradient is the conjugate of what its formula makes of a conjugate.
        gradient = parts.conjugate(as_complex(gradient)) if self._is_complex else gradient
        values, is_wanted = self._values(), iter(wanted)
        needs = [node is not None and next(is_wanted) for node in self._nodes]
        shapes = [form.sizes for form in self._forms]
        if blocks := blocks_of(gradient.sizes, shapes, self._mixed):

            def of_block(start: int) -> Shares:
                cut = functools.partial(blocks.part, start=start)
                return self._shares(
                    cut(gradient), [*map(cut, values)], [*map(cut, self._forms)], needs
                )

            shares: Shares = blocks.joined(of_block, [*map(blocks.has_dim, shapes)])
        else:
            shares = self._shares(gradient, values, self._forms, needs)
        return [share for share, node in zip(shares, self._nodes) if node]

    def _shares(
        self, gradient: Tensor, values: Sequence[Any], forms: Sequence[Form], needs: Sequence[bool]
    ) -> Shares:
        """One for each tensor among the arguments."""
        found: list[Tensor | None] = []
        for position, count in enumerate(self._counts):
            is_needed = any(needs[len(found) : len(found) + count])
            share = self._formula(position)(gradient, *values) if is_needed else None
            found += share if isinstance(share, list) else [share] * count
        return [
            fitted(share, form) if is_needed and share else None
            for share, form, is_needed in zip(found, forms, needs)
        ]

    def _formula(self, position: int) -> Callable[..., Any]:
        formula = self._rule[position] if self._rule and position < len(self._rule) else None
        if formula is None:
            raise unsupported(f"a gradient through {self._name.lstrip('_')}")
        return formula

    def _values(self) -> Any:
        if self._kept is None:
            raise runtime_error(FREED)
        # Not kept in the node, where it would make a cycle that outlives the call.
        tape = typing.cast("_Recorder | None", current_tape())
        if tape is None:
            return _mapped(self._kept, Saved, lambda saved: saved.value)
        nodes = iter([self, *self._nodes])

        def restored(kept: Saved | _Unsaved) -> Tensor | Form:
            node = next(nodes)
            return tape.restore(kept, node) if isinstance(kept, Saved) else kept

        return _mapped(self._kept, (Saved, _Unsaved), restored)


class _Unsaved(Form):
    """Stands for a tensor whose values no formula needs. An argument may be a plain `Form`."""

    __slots__ = ()


def _form_of(tensor: Tensor) -> Form:
    return _Unsaved(tensor.dtype, tensor.sizes)


def _mapped(
    items: Sequence[Any], class_: type | tuple[type, ...], function: Callable[[Any], Any]
) -> Any:
    mapped = []
    for item in items:
        if isinstance(item, class_):
            item = function(item)
        elif type(item) in (list, tuple):
            item = _mapped(item, class_, function)
        mapped.append(item)
    return mapped if type(items) is list else tuple(mapped)


def fitted(share: Tensor, form: Form) -> Tensor:
    if same(share.sizes, form.sizes) and share.dtype is form.dtype and not form.dtype.is_complex:
        return share
    return as_real(cast(parts.conjugate(_summed_to(share, form.sizes)), form.dtype))


def _summed_to(gradient: Tensor, sizes: Dims) -> Tensor:
    """Undoes broadcasting. A gradient that is itself smaller than `sizes` is broadcast to it."""
    if same(gradient.sizes, sizes):
        return gradient
    added = max(gradient.ndim - len(sizes), 0)
    padded = ((1,) * added + sizes)[-gradient.ndim :]
    dims = tuple(
        dim
        for dim, (size, wanted) in enumerate(zip(gradient.sizes, padded))
        if not is_one(size) and (is_one(wanted) or (size != wanted and wanted == 1))
    )
    gradient = total(gradient, dims) if dims else gradient
    return views.broadcast(views.pick(gradient, range(added, gradient.ndim)), sizes)
