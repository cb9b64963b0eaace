"""A trace: the tensor work of one call, as immutable buffers and strided views of them.

Writes and views are already resolved here, so nodes may be dropped, and fused and reordered
within what each `Store` allows.
Each kind of node can also compute itself with NumPy, which folds constants and answers the
recorder's questions about values.
"""

from __future__ import annotations

import weakref
from collections import Counter, deque
from collections.abc import Iterator, MutableMapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from relight.errors import Frame
from relight.ir.pacing import give_way
from relight.native.regions.failures import may_fail
from relight.native.shapes.symbolic import Symbolic, sizes_in, substituted
from relight.tensor.budget import spend
from relight.tensor.core import Array, Storage, Tensor, strided_array
from relight.tensor.dtypes import BOOL, INT64, DType
from relight.tensor.layout import Dims, contiguous_strides, extent
from relight.tensor.primitive import Primitive
from relight.tensor.primitives.contraction import multiplied
from relight.tensor.primitives.movement import scatter_into
from relight.tensor.primitives.pointwise import Pointwise
from relight.tensor.primitives.reductions import Reduction
from relight.tensor.sizes import actual
from relight.tensor.spilling import note_read
from relight.tensor.updates import COMBINERS

_MOST_RECENT_BYTES, _FEWEST_RECENT = 64 << 20, 2


class Layout(NamedTuple):
    """Where the elements of a strided view lie in its buffer."""

    offset: int
    sizes: Dims
    strides: Dims


class Operand(NamedTuple):
    node: Node
    offset: int
    sizes: Dims
    strides: Dims

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def layout(self) -> Layout:
        return Layout(self.offset, self.sizes, self.strides)

    def viewed(self, sizes: Sequence[int], strides: Sequence[int], shift: int = 0) -> Operand:
        return Operand(self.node, self.offset + shift, tuple(sizes), tuple(strides))

    def within(self, data: Array) -> Array:
        offset, sizes, strides = substituted(self.layout)
        note_read(data)
        return strided_array(data, self.dtype, sizes, strides, offset)


class Node:
    """A dense buffer. Its strides are the plan's choice, and need not be those the program sees."""

    name: str
    # Whether it runs even if nothing reads it, since it may fail.
    must_run = False
    # For a constant that has no values yet: the node that computes them.
    recipe: Node | None = None

    def __init__(
        self, dtype: DType, sizes: Dims, strides: Dims | None, operands: Sequence[Operand] = ()
    ) -> None:
        self.dtype = dtype
        self.sizes = sizes
        self.strides = strides or contiguous_strides(sizes)
        self.count = prod(sizes)
        self.operands = tuple(operands)
        self.frame: Frame | None = None

    @property
    def whole(self) -> Operand:
        return Operand(self, 0, self.sizes, self.strides)

    def symbolic_sizes(self) -> Iterator[Symbolic]:
        """Those that `fill` needs the values of."""
        return sizes_in([self.whole, self.count, self.operands])

    def compute(self, *arrays: Array) -> Any:
        raise NotImplementedError

    def fill(self, data: Array, arrays: Sequence[Array]) -> None:
        """Computes the buffer into `data`, from the values of the operands."""
        self.whole.within(data)[...] = self.compute(*arrays)


class Leaf(Node):
    def __init__(self, dtype: DType, data: Array) -> None:
        super().__init__(dtype, (data.size,), None)
        self.data = data


class Constant(Leaf):
    name = "constant"
    # What it is known by in all plans; see `constants`.
    key: bytes | None = None
    # If it is a weight: the `serial` of that.
    weight: int | None = None


class Input(Leaf):
    """An argument or a piece of state. `data` is what it held when the call was recorded."""

    name = "input"

    def __init__(self, dtype: DType, data: Array, form: Layout) -> None:
        Node.__init__(self, dtype, (extent(form.sizes, form.strides),), None)
        self.data = data
        self.form = form


class Ramp(Node):
    """Ints that count up from `start`. This is how a symbolic size gets into a tensor."""

    name = "count"

    def __init__(self, start: int, sizes: Dims) -> None:
        super().__init__(INT64, sizes, None)
        self.start = start

    def symbolic_sizes(self) -> Iterator[Symbolic]:
        return sizes_in([self.start, self.count])

    def compute(self, *arrays: Array) -> Any:
        return (np.arange(actual(self.count)) + actual(self.start)).reshape(substituted(self.sizes))


class Map(Node):
    """A pointwise primitive, or with none, a copy that converts. Operands have its sizes."""

    def __init__(
        self,
        primitive: Pointwise | None,
        dtype: DType,
        strides: Dims | None,
        operands: Sequence[Operand],
    ) -> None:
        super().__init__(dtype, operands[0].sizes, strides, operands)
        self.primitive = primitive
        if primitive:
            self.name = primitive.name
        else:
            self.name = "copy" if dtype is operands[0].dtype else "convert"

    def become_copy(self, source: Operand) -> None:
        self.primitive, self.operands, self.name = None, (source,), "copy"

    def compute(self, *arrays: Array) -> Any:
        return self.primitive.function(*arrays) if self.primitive else arrays[0]


class Reduce(Node):
    def __init__(
        self, primitive: Reduction, dims: Dims, sizes: Dims, strides: Dims, source: Operand
    ):
        super().__init__(source.dtype, sizes, strides, [source])
        self.primitive = primitive
        self.dims = dims
        self.name = primitive.name

    def compute(self, *arrays: Array) -> Any:
        return self.primitive.function(arrays[0], self.dims)


class Assemble(Node):
    """Operands copied, in order, to parts of one buffer.

    With `has_base`, the first operand covers it all: this is a write to part of a storage.
    """

    name = "assemble"

    def __init__(
        self,
        sizes: Dims,
        strides: Dims,
        pieces: Sequence[tuple[Layout, Operand]],
        has_base: bool = False,
    ) -> None:
        super().__init__(pieces[0][1].dtype, sizes, strides, [operand for _, operand in pieces])
        self.layouts = [layout for layout, _ in pieces]
        self.has_base = has_base

    def symbolic_sizes(self) -> Iterator[Symbolic]:
        return sizes_in([*super().symbolic_sizes(), self.layouts])

    def fill(self, data: Array, arrays: Sequence[Array]) -> None:
        for layout, array in zip(self.layouts, arrays):
            Operand(self, *layout).within(data)[...] = array


class Contract(Node):
    """`left[*outer, *depth]` times `right[*outer, *depth, n]`, plus `bias[*outer, n]`.

    Whatever an operand does not vary with has stride 0. The result's last stride is 1. Planning
    may fold a `scale[*outer, n]` into a constant right operand, and narrow both operands.
    """

    def __init__(
        self, name: str, strides: Dims | None, left: Operand, right: Operand, bias: Operand
    ):
        super().__init__(bias.dtype, bias.sizes, strides, [left, right, bias])
        self.name = name
        self.scale: Array | None = None

    def compute(self, *arrays: Array) -> Any:
        left, right, bias = arrays
        outer = bias.ndim - 1
        depth = prod(left.shape[outer:])
        right = right[tuple(slice(None if step else 1) for step in right.strides[:outer])]
        columns = right.reshape(*right.shape[:outer], depth, bias.shape[-1])
        return multiplied(left.reshape(*left.shape[:outer], 1, depth), columns)[..., 0, :] + bias


class Depthwise(Contract):
    """Each column has a left operand of its own: `left[*outer, *depth, n]`, with last stride 1."""

    def compute(self, *arrays: Array) -> Any:
        left, right, bias = arrays
        products = np.multiply(left, right, dtype=bias.dtype)
        return products.sum(tuple(range(bias.ndim - 1, left.ndim - 1)), bias.dtype) + bias


class Call(Node):
    """A primitive as it was called, with operands in place of its tensors."""

    def __init__(
        self,
        primitive: Primitive,
        args: Sequence[Any],
        dtype: DType,
        sizes: Dims,
        strides: Dims | None,
    ):
        super().__init__(dtype, sizes, strides, [arg for arg in args if isinstance(arg, Operand)])
        self.primitive = primitive
        self.args = args
        self.name = primitive.name
        self.must_run = may_fail(primitive, dtype, self.count, [o.sizes for o in self.operands])

    def symbolic_sizes(self) -> Iterator[Symbolic]:
        return sizes_in([*super().symbolic_sizes(), [*self.args]])

    def compute(self, *arrays: Array) -> Any:
        tensors = (
            Tensor(
                Storage(array), operand.dtype, array.shape, substituted(operand.strides), 0, array
            )
            for operand, array in zip(self.operands, arrays)
        )
        return self.primitive.body(
            *(next(tensors) if isinstance(a, Operand) else substituted(a) for a in self.args)
        )


class Check(Node):
    """Fails the plan unless its one element is true.

    With an `error`, no other plan fits such a call either, since the program raises that.
    """

    name = "check"
    must_run = True

    def __init__(self, condition: Operand, error: str | None = None) -> None:
        super().__init__(BOOL, (0,), None, [condition])
        self.error = error


class Measure(Node):
    """Gives the symbol `size` the value of one int. Only later nodes may depend on that."""

    name = "measure"
    must_run = True

    def __init__(self, count: Operand, size: int) -> None:
        super().__init__(BOOL, (0,), None, [count])
        self.size = size


class Store(Node):
    """An input after a write to part of it. A plan makes this version in the input's own memory.

    So every node that reads the version before must run before this one. `place` is a view of that
    version. `selector` is a mask over `place`, or with a `dim`, the indices of a scatter.
    """

    name = "store"
    must_run = True

    def __init__(
        self,
        place: Operand,
        values: Operand,
        selector: Operand | None = None,
        dim: int | None = None,
        combine: Pointwise | None = None,
    ) -> None:
        self.previous = previous = place.node
        operands = [previous.whole, place, values, *([selector] if selector else [])]
        super().__init__(previous.dtype, previous.sizes, None, operands)
        self.input: Node = previous.input if isinstance(previous, Store) else previous
        self.place, self.values, self.selector = place, values, selector
        self.dim, self.combine = dim, combine

    def fill(self, data: Array, arrays: Sequence[Array]) -> None:
        data[...], _, values, *selector = arrays
        target = self.place.within(data)
        if self.dim is None:
            np.copyto(target, values, where=selector[0] if selector else True)
        else:
            scatter_into(target, self.dim, selector[0], values, COMBINERS[self.combine])


def is_borrowed(node: Node) -> bool:
    """Whether its buffer belongs to something other than the trace."""
    return isinstance(node, (Leaf, Store))


class Write(NamedTuple):
    """A copy to an input, after every node."""

    target: Operand
    source: Operand


class Trace(NamedTuple):
    # In the order of recording, so each comes after its operands.
    nodes: list[Node]
    # The nodes that are computed straight into new arrays.
    outputs: list[Node]
    writes: list[Write]

    def written(self) -> set[Node]:
        """The inputs that it changes."""
        stored = {node.input for node in self.nodes if isinstance(node, Store)}
        return stored | {write.target.node for write in self.writes}

    def reads(self) -> list[Node]:
        """Each node as often as another node or a write reads it."""
        operands = [operand for node in self.nodes for operand in node.operands]
        return [each.node for each in (*operands, *(write.source for write in self.writes))]


Known = MutableMapping[Node, Array]


class RecentValues(weakref.WeakKeyDictionary[Node, Array]):
    """The buffers that were computed last. All those of a long call would not fit in memory."""

    def __init__(self) -> None:
        super().__init__()
        self._order: deque[tuple[weakref.ref[Node], int]] = deque()
        self._bytes = 0

    def __setitem__(self, node: Node, data: Array) -> None:
        super().__setitem__(node, data)
        self._order.append((weakref.ref(node), data.nbytes))
        self._bytes += data.nbytes
        while self._bytes > _MOST_RECENT_BYTES and len(self._order) > _FEWEST_RECENT:
            reference, size = self._order.popleft()
            self._bytes -= size
            if oldest := reference():
                self.pop(oldest, None)


def evaluate(node: Node, known: Known) -> Array:
    """The node's buffer, computed by NumPy. `known` is offered each buffer on the way."""
    ready: dict[Node, Array] = {}
    # In an order in which they can be computed.
    work: dict[Node, Node] = {}
    pending = [node]
    while pending:
        current = pending[-1]
        recipe = current.recipe or current
        if current in ready or current in work:
            pending.pop()
        elif isinstance(recipe, Leaf):
            ready[current] = recipe.data
        elif (data := known.get(recipe)) is not None:
            ready[current] = data
        elif missing := [
            each.node for each in recipe.operands if not (each.node in ready or each.node in work)
        ]:
            pending += missing
        else:
            work[current] = recipe
    reads = Counter(each.node for recipe in work.values() for each in recipe.operands)
    for current, recipe in work.items():
        give_way()
        spend(0)
        data = ready[current] = np.empty(actual(recipe.count), recipe.dtype.numpy)
        recipe.fill(data, [each.within(ready[each.node]) for each in recipe.operands])
        known[recipe] = data
        for each in recipe.operands:
            reads[each.node] -= 1
            if not reads[each.node]:
                del ready[each.node]
    return ready[node]
