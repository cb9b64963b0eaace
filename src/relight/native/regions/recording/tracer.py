"""Stands in for the primitives while a call is recorded, and builds its trace.

A storage's contents are an operand, so a copy or a change of layout costs nothing until
something needs the elements in that very order.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from math import prod
from typing import Any

import numpy as np

from relight.errors import Frame
from relight.native.kernels.abi import NATIVE_DTYPES
from relight.native.regions.composition import compose
from relight.native.regions.constants import folded
from relight.native.regions.operands import broadcast, preferred_strides, without_repeats
from relight.native.regions.recording.data_sizes import MOST_CHECKS, measure
from relight.native.regions.recording.lowering import lower
from relight.native.regions.recording.possible_aliases import PossibleAliases
from relight.native.regions.recording.size_operators import pin_if_made_of_sizes
from relight.native.regions.trace import (
    Assemble,
    Check,
    Constant,
    Input,
    Layout,
    Map,
    Node,
    Operand,
    RecentValues,
    Store,
    Trace,
    Write,
    evaluate,
    is_borrowed,
)
from relight.native.shapes.symbolic import sizes_in
from relight.native.shapes.symbols import Symbols
from relight.tensor import complex_steps, parts
from relight.tensor.budget import current_budget
from relight.tensor.core import Array, Storage, Tensor
from relight.tensor.dtypes import BOOL, DType
from relight.tensor.layout import (
    Dims,
    contiguous_strides,
    extent,
    is_dense,
    same_places,
    strides_in_order,
)
from relight.tensor.primitive import Form, Primitive, UntraceableError, current_tracer
from relight.tensor.primitives import pointwise, reductions
from relight.tensor.primitives.movement import literal
from relight.tensor.primitives.pointwise import Pointwise
from relight.tensor.quantization import stored_as
from relight.tensor.sizes import hint, is_empty, is_one, is_zero, same
from relight.tensor.updates import Update

# About ten seconds of recording and planning.
_MOST_NODES = 1 << 15
# A loop that would unroll to more is left to a host program.
MOST_UNROLLED = 8192


class TracedStorage(Storage):
    """The program sees a dense buffer with `sizes` and `strides`; `content` has its elements."""

    __slots__ = (
        "content",
        "depth",
        "is_replaced",
        "is_shared_by_trips",
        "leaf",
        "possible_aliases",
        "real",
        "sizes",
        "strides",
    )

    def __init__(
        self, content: Operand, strides: Dims, real: Storage | None = None, depth: int = 0
    ) -> None:
        self.watchers, self.counter, self.is_conjugate = None, None, False
        # How many loops are being recorded around the place where it was made.
        self.depth = depth
        # Whether one of its stand-ins may stand for many tensors, or many for one.
        self.is_shared_by_trips = False
        self.sizes, self.strides, self.content = content.sizes, strides, content
        # For a storage that exists outside the call: itself and its buffer.
        self.real = real
        self.leaf = content.node
        # Whether all of it has been written, so that `content` is copied to it when the call ends.
        self.is_replaced = False
        self.possible_aliases: PossibleAliases | None = None

    @property
    def is_written_in_place(self) -> bool:
        """Whether a write to part of it is a `Store`."""
        return bool(self.real) and isinstance(self.leaf, Input) and not self.is_replaced

    def count(self, dtype: DType) -> int:
        return prod(self.sizes) // (2 if dtype.is_complex else 1)

    def is_covered_by(self, view: Tensor) -> bool:
        return same(view.numel, prod(self.sizes)) and is_dense(view.sizes, view.strides)

    def prepare_restride(self) -> None:
        if self.real:
            raise UntraceableError("it changes the shape of an argument or an attribute in place")
        if self.is_shared_by_trips or self.depth < getattr(current_tracer(), "depth", 0):
            raise UntraceableError("it changes the shape of a tensor that a loop shares in place")

    def __getattr__(self, name: str) -> Any:
        # Reached for `data`, which is never set.
        raise UntraceableError("it reads a tensor's values in a way that cannot be recorded")


def storage_of(tensor: Tensor) -> TracedStorage:
    assert isinstance(tensor.storage, TracedStorage)
    # A complex tensor is only ever read as pairs.
    _require_native(tensor.dtype)
    return tensor.storage


def layout_of(tensor: Tensor) -> Layout:
    return Layout(tensor.offset, tensor.sizes, tensor.strides)


def _require_native(dtype: DType) -> None:
    if dtype.computed_as not in NATIVE_DTYPES:
        raise UntraceableError(f"{dtype} has no native kernels")


def _strides_for(view: Layout, storage: TracedStorage) -> Dims:
    """A layout in which `view` has strides: if it can, one that keeps channels last."""
    sizes, content = storage.sizes, storage.content
    order = sorted(range(len(sizes)), key=lambda dim: -hint(storage.strides[dim]))
    order.sort(key=lambda dim: hint(content.strides[dim]) == 1 and hint(sizes[dim]) > 4)
    strides = strides_in_order(sizes, order)
    fits = compose(view, sizes, storage.strides, Operand(content.node, 0, sizes, strides))
    return strides if fits else storage.strides


class Tracer:
    depth = 0

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.nodes: list[Node] = []
        self.frame: Frame | None = None
        # How often it has read values that a plan must check, and whether any were not bools.
        self.checks, self.has_read_numbers = 0, False
        self.outputs: list[Node] = []
        self._outside: list[TracedStorage] = []
        # For each version of an input, the storages whose copy of it has not been made yet.
        self._borrowers: dict[Node, list[weakref.ref[TracedStorage]]] = defaultdict(list)
        # What NumPy has computed of the buffers.
        self.values = RecentValues()
        # What `data_sizes` has made, by what it was made of.
        self.shared: dict[tuple[Any, ...], Any] = {}

    def admit(self, tensor: Tensor, is_constant: bool, form: Layout | None = None) -> Tensor:
        """The stand-in for a real tensor. `form` may restate its layout with symbols."""
        if tensor.dtype.is_complex:
            sizes, strides = form[1:] if form else (tensor.sizes, tensor.strides)
            pairs = Layout(0, (*sizes, 2), (*(2 * stride for stride in strides), 1))
            storage = self.admit(parts.as_pairs(tensor), is_constant, pairs).storage
            return Tensor(storage, tensor.dtype, sizes, strides)
        dtype = stored_as(tensor.dtype) if is_constant else tensor.dtype
        _require_native(dtype)
        # The storage may be that of a complex tensor, of which this is a part.
        memory = tensor.storage.data.reshape(-1).view(dtype.numpy)
        data = memory[tensor.offset :][: extent(tensor.sizes, tensor.strides)]
        form = form or Layout(0, tensor.sizes, tensor.strides)
        leaf = Constant(dtype, data) if is_constant else Input(dtype, data, form)
        if isinstance(leaf, Constant) and (watchers := tensor.storage.watchers) is not None:
            leaf.weight = watchers.weight.serial
        storage = TracedStorage(leaf.whole, leaf.strides, tensor.storage)
        self._outside.append(storage)
        return type(tensor)(storage, tensor.dtype, form.sizes, form.strides)

    def add(self, node: Node) -> Operand:
        """Appends `node`, or folds it if all that it reads is constant."""
        if node.must_run and is_zero(node.count):
            raise UntraceableError(f"`{node.name}` may fail, though its result is empty")
        is_constant = all(isinstance(operand.node, Constant) for operand in node.operands)
        if is_zero(node.count):
            empty = Constant(node.dtype, np.empty(0, node.dtype.numpy))
            return Operand(empty, 0, node.sizes, node.strides)
        if is_constant and next(node.symbolic_sizes(), None) is None:
            return Operand(folded(node, self.values), 0, node.sizes, node.strides)
        return self.append(node)

    def append(self, node: Node) -> Operand:
        if len(self.nodes) >= _MOST_NODES:
            raise UntraceableError(f"it takes more than {_MOST_NODES} steps")
        node.frame = self.frame
        self.nodes.append(node)
        return node.whole

    def copy(self, source: Operand, strides: Dims | None) -> Operand:
        return self.add(Map(None, source.dtype, strides, [source]))

    def operand(self, tensor: Tensor) -> Operand:
        storage, view = storage_of(tensor), layout_of(tensor)
        if storage.possible_aliases:
            storage.possible_aliases.note_read(storage)
        found = compose(view, storage.sizes, storage.strides, storage.content)
        if found is None:
            storage.content = self.copy(storage.content, _strides_for(view, storage))
            found = compose(view, storage.sizes, storage.strides, storage.content)
        return found or Operand(storage.content.node, *view)

    def apply(self, primitive: Primitive, args: tuple[Any, ...]) -> Tensor:
        form = primitive.rule(*args)
        if (budget := current_budget()) is not None:
            budget.spend()
            # Fused, it might take no memory, and so any amount of time.
            if budget.memory and prod(form.sizes) > budget.memory:
                raise UntraceableError("a tensor is larger than the limit on memory")
        if form.dtype.is_complex or complex_steps.is_complex(args):
            return complex_steps.restated(primitive, form, args)
        _require_native(form.dtype)
        content = self.lower(primitive, form, [self._resolved(arg) for arg in args])
        return self.stand_in(content, form.strides)

    def lower(self, primitive: Primitive, form: Form, args: list[Any]) -> Operand:
        return lower(self, primitive, form, args)

    def stand_in(self, content: Operand, strides: Dims | None = None) -> Tensor:
        """A tensor on a new storage, which the program sees with these dense strides."""
        strides = strides or contiguous_strides(content.sizes)
        storage = TracedStorage(content, strides, depth=self.depth)
        self._note_borrowing(storage)
        return Tensor(storage, content.dtype, content.sizes, strides)

    def _resolved(self, arg: Any) -> Any:
        if isinstance(arg, list):
            return [self._resolved(item) for item in arg]
        return self.operand(arg) if isinstance(arg, Tensor) else arg

    def write(self, target: Tensor, source: Tensor) -> None:
        if target.dtype.is_complex:
            target, source = parts.as_pairs(target), parts.as_pairs(source)
        storage, layout, values = storage_of(target), layout_of(target), self.operand(source)
        if is_empty(target.sizes):
            return
        _prepare_write(storage)
        if storage.is_covered_by(target):
            storage.sizes, storage.strides, storage.content = target.sizes, target.strides, values
            storage.is_replaced = True
            self._note_borrowing(storage)
        elif storage.is_written_in_place:
            self._store(target, values)
        else:
            whole = Layout(0, storage.sizes, storage.strides)
            pieces = [(whole, storage.content), (layout, values)]
            storage.content = self.add(Assemble(whole.sizes, whole.strides, pieces, has_base=True))

    def write_part(self, target: Tensor, update: Update) -> None:
        """Stores into an input. For the plan's own buffer it computes the whole, which can fuse."""
        storage = target.storage
        assert isinstance(storage, TracedStorage)
        if storage.is_written_in_place:
            update.store()
            return
        result = update.result()
        if result.sizes != target.sizes:
            raise ValueError("the result of a write has another shape than its target")
        self.write(target, result)

    def put(
        self, target: Tensor, dim: int, index: Tensor, values: Tensor, combine: Pointwise | None
    ) -> None:
        if not is_empty(index.sizes):
            self._store(target, self.operand(values), self.operand(index), dim, combine)

    def write_where(self, target: Tensor, mask: Tensor, values: Tensor) -> None:
        if not is_empty(target.sizes):
            self._store(target, self.operand(values), self.operand(mask))

    def _store(
        self, target: Tensor, values: Operand, selector: Operand | None = None, *scattering: Any
    ) -> None:
        storage = storage_of(target)
        _prepare_write(storage)
        version = storage.content.node
        if not is_borrowed(version):
            raise UntraceableError("a view reaches outside its storage")

        def kept(operand: Operand) -> Operand:
            """A real copy, if the operand shows what is about to be overwritten."""
            if operand.node is not version:
                return operand
            distinct = without_repeats(operand)
            copy = self.copy(distinct, preferred_strides(distinct.sizes, [distinct]))
            return broadcast(copy, operand.sizes)

        for reference in self._borrowers.pop(version, ()):
            if borrower := reference():
                borrower.content = kept(borrower.content)
        place = Operand(version, *layout_of(target))
        store = Store(place, kept(values), selector and kept(selector), *scattering)
        storage.content = self.append(store)

    def _note_borrowing(self, storage: TracedStorage) -> None:
        if isinstance(storage.content.node, (Input, Store)):
            self._borrowers[storage.content.node].append(weakref.ref(storage))

    def peek(self, tensor: Tensor, usual: float) -> Array:
        """The values in this call, which a later call need not share.

        Under an oracle the call has none, and `usual` stands for them.
        """
        if self.symbols.oracle and not self.is_constant(tensor):
            return np.full(tensor.sizes, usual, tensor.dtype.numpy)
        return self._computed(tensor)

    def _computed(self, tensor: Tensor) -> Array:
        operand = self.operand(tensor)
        return operand.within(evaluate(operand.node, self.values))

    def is_constant(self, tensor: Tensor) -> bool:
        operand = self.operand(tensor)
        return isinstance(operand.node, Constant) and next(sizes_in(operand), None) is None

    def read(self, tensor: Tensor) -> Array:
        # A bool may well come out the same for other sizes, so it is checked like any other.
        is_settled = tensor.dtype is not BOOL and pin_if_made_of_sizes(self.operand(tensor))
        if is_settled or self.is_constant(tensor):
            return self._computed(tensor)
        if tensor.dtype.is_floating:
            raise UntraceableError("it depends on the exact value of a float that changes")
        self.has_read_numbers |= tensor.dtype is not BOOL
        self._count_check()
        if not (oracle := self.symbols.oracle):
            values = self._computed(tensor)
        elif tensor.dtype is BOOL and is_one(tensor.numel):
            values = np.full((1,) * tensor.ndim, oracle.condition())
        else:
            oracle.note_guess()
            return self.peek(tensor, usual=1)
        same = pointwise.equal(tensor, literal(values, tensor.dtype))
        self.check(self.operand(reductions.product(same, tuple(range(tensor.ndim)))))
        return values

    def measure(self, count: Tensor, is_size: bool) -> int:
        return self.measure_operand(self.operand(count), is_size)

    def measure_operand(self, count: Operand, is_size: bool) -> int:
        return measure(self, count, is_size)

    def _count_check(self) -> None:
        self.checks += 1
        if self.checks > MOST_CHECKS:
            raise UntraceableError(f"its course depends on over {MOST_CHECKS} computed values")

    def require(self, condition: Tensor, error: str | None) -> None:
        """Holds later calls to a condition that is known to be true everywhere in this one."""
        holds = reductions.product(condition, tuple(range(condition.ndim)))
        if not self.is_constant(holds):
            self._count_check()
            self.check(self.operand(holds), error)

    def check(self, condition: Operand, error: str | None = None) -> None:
        self.append(Check(condition, error))

    def output(self, storage: TracedStorage) -> Node:
        """A node that holds the storage in the program's own layout, in an array of its own."""
        if storage.possible_aliases:
            storage.possible_aliases.note_escape(storage)
        content = storage.content
        node = content.node
        is_whole = same((content.offset, node.count), (0, prod(content.sizes)))
        is_laid_out = is_whole and same_places(content.sizes, content.strides, storage.strides)
        if is_borrowed(node) or node in self.outputs or not is_laid_out:
            node = self.append(Map(None, content.dtype, storage.strides, [content])).node
        self.outputs.append(node)
        return node

    def finish(self) -> Trace:
        inputs = [storage for storage in self._outside if isinstance(storage.leaf, Input)]
        replaced = {storage.leaf: storage for storage in inputs if storage.is_replaced}
        writes = []
        for leaf, storage in replaced.items():
            source, node = storage.content, storage.content.node
            # An earlier write could change this source before it is read.
            if (node.input if isinstance(node, Store) else node) in replaced:
                source = self.copy(source, None)
            writes.append(Write(Operand(leaf, 0, storage.sizes, storage.strides), source))
        trace = Trace(self.nodes, self.outputs, writes)
        _refuse_late_reads(trace)
        return trace

    def inputs(self) -> list[Input]:
        return [storage.leaf for storage in self._outside if isinstance(storage.leaf, Input)]


def _prepare_write(storage: TracedStorage) -> None:
    if storage.possible_aliases:
        storage.possible_aliases.note_write(storage)
    if storage.real:
        if not storage.real.data.flags.writeable:
            raise UntraceableError("it writes to a read-only array")
        # If this was taken for a weight, the recording is now void and will be made again.
        storage.real.release()


def _refuse_late_reads(trace: Trace) -> None:
    """A rolled loop may collect a view of an input, which `_store` then misses and overwrites."""
    overwritten: set[Node] = set()
    read: list[Node] = []
    for node in trace.nodes:
        read += [operand.node for operand in node.operands if operand.node in overwritten]
        if isinstance(node, Store):
            overwritten.add(node.previous)
    if read or any(write.source.node in overwritten for write in trace.writes):
        raise UntraceableError("it reads what a tensor held before it was written")
