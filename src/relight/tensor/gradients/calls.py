"""The node of a primitive's result, which keeps what its derivative will need."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from relight.errors import runtime_error, unsupported
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.gradients.graph import Node, Shares
from relight.tensor.gradients.overrides import Rule
from relight.tensor.gradients.regions import region_of
from relight.tensor.layout import Dims
from relight.tensor.movement import convert
from relight.tensor.primitive import Form
from relight.tensor.promotion import cast
from relight.tensor.reductions import total


def tensors_in(args: Sequence[Any]) -> Iterator[Tensor]:
    for arg in args:
        if isinstance(arg, Tensor):
            yield arg
        elif isinstance(arg, (list, tuple)):
            yield from tensors_in(arg)


class Saved:
    """A tensor's values as they were. It does not keep the tensor itself alive."""

    __slots__ = ("__weakref__", "has_moved", "value")

    def __init__(self, tensor: Tensor) -> None:
        self.value = tensor.detached()
        self.has_moved = False

    def move_out(self) -> None:
        self.value, self.has_moved = convert(self.value, self.value.dtype, None), True


class Keeper(Protocol):
    def save(self, tensor: Tensor) -> Saved: ...

    def restore(self, saved: Saved, node: Node | None) -> Tensor: ...


class Call(Node):
    """`nodes` has an entry for each tensor in `args`. With no `keeper`, only forms are kept."""

    def __init__(
        self,
        name: str,
        rule: Rule | None,
        args: Sequence[Any],
        nodes: Sequence[Node | None],
        result: Tensor,
        keeper: Keeper | None,
    ) -> None:
        super().__init__(result.dtype, region_of(result), [*filter(None, nodes)])
        self._name, self._rule, self._nodes, self._keeper = name, rule, nodes, keeper
        self._is_complex = any(tensor.dtype.is_complex for tensor in (result, *tensors_in(args)))
        self._counts = [len([*tensors_in([arg])]) for arg in args]
        keep = keeper.save if keeper else lambda tensor: Form(tensor.dtype, tensor.sizes)
        self._kept: list[Any] | None = _mapped([result, *args], Tensor, keep)

    @property
    def uses_values(self) -> bool:
        return self._keeper is not None

    def release(self) -> None:
        if self.uses_values:
            self._kept = None

    def backward(self, gradient: Tensor, wanted: Sequence[bool]) -> Shares:
        if self._is_complex:
            raise unsupported("a gradient through complex tensors")
        values = self._values()
        is_wanted, nodes = iter(wanted), iter(self._nodes)
        shares: list[Tensor | None] = []
        for position, count in enumerate(self._counts):
            sources = [next(nodes) for _ in range(count)]
            needs = [source is not None and next(is_wanted) for source in sources]
            found = self._formula(position)(gradient, *values) if any(needs) else None
            listed = found if isinstance(found, list) else [found] * count
            shares += [
                _fitted(share, source) if is_needed and share else None
                for share, source, is_needed in zip(listed, sources, needs)
                if source
            ]
        return shares

    def _formula(self, position: int) -> Callable[..., Any]:
        formula = self._rule[position] if self._rule and position < len(self._rule) else None
        if formula is None:
            raise unsupported(f"a gradient through {self._name.lstrip('_')}")
        return formula

    def _values(self) -> list[Any]:
        if self._kept is None:
            raise runtime_error(
                "the values for this gradient were freed by an earlier one; "
                "give that one `retain_graph=True`"
            )
        if (keeper := self._keeper) is None:
            return self._kept
        nodes = iter([self, *self._nodes])
        return _mapped(self._kept, Saved, lambda saved: keeper.restore(saved, next(nodes)))


def _mapped(values: Sequence[Any], class_: type, function: Callable[[Any], Any]) -> list[Any]:
    def convert_one(value: Any) -> Any:
        if isinstance(value, class_):
            return function(value)
        if type(value) in (list, tuple):
            return type(value)(map(convert_one, value))
        return value

    return list(map(convert_one, values))


def _fitted(share: Tensor, source: Node) -> Tensor:
    return cast(summed_to(share, source.region.sizes), source.dtype)


def summed_to(gradient: Tensor, sizes: Dims) -> Tensor:
    """Undoes broadcasting. A gradient that is itself smaller than `sizes` is broadcast to it."""
    if gradient.sizes == sizes:
        return gradient
    added = max(gradient.ndim - len(sizes), 0)
    padded = ((1,) * added + sizes)[-gradient.ndim :]
    dims = tuple(dim for dim, size in enumerate(gradient.sizes) if size != 1 and padded[dim] == 1)
    gradient = total(gradient, dims) if dims else gradient
    return views.broadcast(views.pick(gradient, range(added, gradient.ndim)), sizes)
