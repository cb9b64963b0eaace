"""A tensor is a storage, an offset, sizes and strides."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from relight.errors import runtime_error, unsupported
from relight.tensor.conjugates import CONJUGATES
from relight.tensor.dtypes import DType
from relight.tensor.layout import Dims, contiguous_strides, extent, same_places
from relight.tensor.weights import Watchers, Weight, notify

Array = np.ndarray[Any, np.dtype[Any]]


class VersionCounter(Protocol):
    """Tells a library that shares a storage's memory of each write to it."""

    def increment(self) -> None: ...

    def note_grad(self, tensor: Tensor) -> None:
        """Says that a tensor on the storage has another `.grad`."""


class Marks(NamedTuple):
    """What autograd keeps on a tensor from one call to the next."""

    requires_grad: bool = False
    # It requires grad because its module says so, and not because the code or the caller does.
    is_weight: bool = False
    # False if it requires grad because of how an earlier call computed it.
    is_leaf: bool = True
    grad: Tensor | None = None

    def summary(self) -> tuple[bool, ...]:
        """All but the values of `grad`, which is what a plan may take for granted."""
        return *self[:3], self.grad is not None


UNMARKED = Marks()
TRAINABLE = Marks(requires_grad=True, is_weight=True)


class GradientTape(Protocol):
    """What the rest of relight asks of `gradients.tape.Tape`."""

    def note_view(self, view: Tensor, viewed: Tensor) -> None: ...

    def is_active(self, tensor: Tensor) -> bool:
        """Whether a gradient that the call may ask for can pass through the tensor."""

    def has_watched(self, tensor: Tensor) -> bool:
        """Whether the tensor was ever made to require grad."""

    def lend(self, tensor: Tensor, borrower: str) -> None:
        """Says that code which the tape cannot see may read and write the tensor."""

    def apply_whole(
        self, rule: Sequence[Callable[..., Any] | None], function: Callable[..., Tensor], *args: Any
    ) -> Tensor: ...

    def apply_recomputed(
        self, mixed: int, function: Callable[..., Tensor], *args: Any
    ) -> Tensor: ...


# Set from the time that a call first needs one, until that call ends.
TAPE: ContextVar[GradientTape | None] = ContextVar("tape", default=None)
current_tape = TAPE.get


class Storage:
    """A run of memory, held as a C-contiguous array of any shape.

    A *fixed* storage is one that only relight can reach and that no code has written yet. That
    makes it a weight, which native plans may fold and pack. The first write tells its watchers.
    If a copy shares the memory, that write also moves the writer to memory of its own.
    """

    __slots__ = (
        "__weakref__",
        "_is_written",
        "bytes_before",
        "counter",
        "data",
        "is_conjugate",
        "is_resizable",
        "watchers",
    )

    def __init__(self, data: Array) -> None:
        self.data = data
        # A copy where PyTorch has a lazy view, so a write could not reach the original.
        self.is_conjugate = False
        self._is_written = False
        # How far into the storage of the caller's torch tensor `data` starts.
        self.bytes_before = 0
        # Not if it is the caller's NumPy array, which could not follow to other memory.
        self.is_resizable = True
        # Set once a tensor of the caller's is on this memory.
        self.counter: VersionCounter | None = None
        self.watchers: Watchers | None = None

    @property
    def is_written(self) -> bool:
        """Whatever writes must set it every time, so that `counter` hears."""
        return self._is_written

    @is_written.setter
    def is_written(self, is_written: bool) -> None:
        self._is_written = is_written
        if is_written and self.counter is not None:
            self.counter.increment()

    @property
    def is_fixed(self) -> bool:
        return self.watchers is not None

    def count(self, dtype: DType) -> int:
        """How many elements of `dtype` it has room for."""
        return self.data.nbytes // dtype.size

    def sharing_copy(self) -> Storage:
        """The copy of a weight is on the same memory, until either is written."""
        if (watchers := self.watchers) is None:
            return Storage(self.data.copy())
        watchers.weight.is_shared = True
        result = Storage(watchers.weight.data)
        result.watchers = Watchers(watchers.weight)
        return result

    def prepare_write(self) -> None:
        if not self.data.flags.writeable:
            raise runtime_error(
                "the model writes in place to a read-only array; pass a writable copy"
            )
        if CONJUGATES and CONJUGATES.get(id(self)):
            raise unsupported("this write to a tensor whose `conj` is in use; call `resolve_conj`")
        self.release()
        self.is_written = True

    def prepare_restride(self) -> None:
        """One of its tensors is about to change shape, which a plan may have taken for granted."""
        self.release()

    def release(self) -> None:
        """Makes this state, which code may write, if it was a weight."""
        if (watchers := self.watchers) is None:
            return
        if watchers.weight.is_shared:
            own = watchers.weight.data.copy()
            # Another thread may have been quicker.
            if self.data is watchers.weight.data:
                self.data = own
        elif watchers.weight.pages is not None:
            watchers.weight.pages.prepare_write()
        self.watchers = None
        notify(watchers, self)


class Tensor:
    """Compares and hashes by identity; elementwise comparison is an operator.

    Tensors on one storage share their gradient history if they have the same `lineage`.

    Its storage and its NumPy view are each made from the other when first asked for, since most
    results are only read once and most views are only viewed again. Without a storage, the array
    must be C-contiguous. A weight never has a `known_array`, since its memory may move.
    """

    __slots__ = (
        "__weakref__",
        "dtype",
        "known_array",
        "known_storage",
        "lineage",
        "marks",
        "offset",
        "sizes",
        "strides",
    )

    def __init__(
        self,
        storage: Storage | None,
        dtype: DType,
        sizes: Dims,
        strides: Dims,
        offset: int = 0,
        array: Array | None = None,
        lineage: object = None,
    ) -> None:
        self.known_storage = storage
        self.dtype = dtype
        self.sizes = sizes
        self.strides = strides
        self.offset = offset
        self.known_array = array
        self.lineage = lineage
        self.marks = UNMARKED

    @property
    def storage(self) -> Storage:
        if self.known_storage is None:
            made = Storage(self.array)
            # Another thread may have been quicker.
            self.known_storage = self.known_storage or made
        return self.known_storage

    @property
    def array(self) -> Array:
        """The NumPy view of the same memory."""
        array = self.known_array
        if array is None:
            storage = self.known_storage or self.storage
            layout = self.dtype, self.sizes, self.strides, self.offset
            if (watchers := storage.watchers) is None:
                array = self.known_array = strided_array(storage.data, *layout)
                return array
            weight = watchers.weight
            if weight.pages is not None:
                weight.pages.note_read()
            if (view := weight.last_view)[0] == layout:
                array = view[1]
            else:
                array = strided_array(weight.data, *layout)
                weight.last_view = layout, array
        return array

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def numel(self) -> int:
        return prod(self.sizes)

    @property
    def is_contiguous(self) -> bool:
        sizes, strides = self.sizes, self.strides
        wanted = contiguous_strides(sizes)
        return strides is wanted or same_places(sizes, strides, wanted)

    def view(self, sizes: Dims, strides: Dims, shift: int = 0) -> Tensor:
        """Another tensor on the same storage, starting `shift` elements further on."""
        storage, offset = self.known_storage or self.storage, self.offset + shift
        result = Tensor(storage, self.dtype, sizes, strides, offset, None, self.lineage)
        if (tape := current_tape()) is not None:
            tape.note_view(result, self)
        return result

    def reinterpreted(self, dtype: DType, sizes: Dims, strides: Dims, offset: int) -> Tensor:
        """Like `view`, for elements of another dtype, which `offset` counts from the start."""
        result = Tensor(self.storage, dtype, sizes, strides, offset, None, self.lineage)
        if (tape := current_tape()) is not None:
            tape.note_view(result, self)
        return result

    def detached(self) -> Tensor:
        """The same memory, with no gradient history."""
        storage, array = self.known_storage or self.storage, self.known_array
        return Tensor(storage, self.dtype, self.sizes, self.strides, self.offset, array, object())

    def fix(self) -> None:
        """Makes it a weight. Every other tensor on its storage has to be fixed too."""
        if (storage := self.storage).counter is None:
            if storage.watchers is None:
                storage.watchers = Watchers(Weight(storage.data))
            self.known_array = None

    def mark(self, marks: Marks) -> None:
        """Sets `marks`, and tells the plans that took those of a weight for granted."""
        before, self.marks = self.marks, UNMARKED if marks == UNMARKED else marks
        storage = self.known_storage
        if storage and storage.watchers and before.summary() != marks.summary():
            notify(storage.watchers, storage)
        if storage and before.grad is not marks.grad and storage.counter:
            storage.counter.note_grad(self)

    def become(self, other: Tensor) -> Tensor:
        """Makes this very tensor show what `other` does, which has the same dtype."""
        self.storage.prepare_restride()
        self.known_storage, self.offset, self.known_array = other.storage, other.offset, None
        self.sizes, self.strides, self.lineage = other.sizes, other.strides, other.lineage
        return self

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.sizes)}"


class Uncounted:
    """The lineage of `tensor.data`, whose writes PyTorch does not count as a new version."""


class Number(Tensor):
    """A 0-d tensor that stands for a Python number, and promotes like one."""

    __slots__ = ()


def strided_array(data: Array, dtype: DType, sizes: Dims, strides: Dims, offset: int) -> Array:
    """A view into `data`. NumPy refuses one that reaches outside it."""
    if 0 in sizes:
        return np.empty(sizes, dtype.numpy)
    if dtype.is_half:
        data = data.reshape(-1).view(np.uint16)  # bfloat16 has no buffer format.
    if not data.size:  # NumPy takes an empty buffer for one of unknown size.
        raise runtime_error(f"a view of shape {list(sizes)} reaches outside an empty storage")
    size = dtype.size
    return np.ndarray(sizes, dtype.numpy, data, offset * size, _checked_steps(sizes, strides, size))


@functools.lru_cache(maxsize=4096)
def _checked_steps(sizes: Dims, strides: Dims, size: int) -> Dims:
    """NumPy's own check of a view wraps around at 64 bits."""
    if extent(sizes, strides) * size >= 1 << 62:
        raise runtime_error(f"a view with strides {list(strides)} reaches outside its storage")
    return _in_bytes(strides, size)


@functools.lru_cache(maxsize=4096)
def _in_bytes(strides: Dims, size: int) -> Dims:
    return tuple([step * size for step in strides])


def allocate(dtype: DType, sizes: Dims, strides: Dims | None = None) -> Tensor:
    """A tensor whose values are not yet set. `strides` must be dense."""
    return Tensor(
        Storage(np.empty(prod(sizes), dtype.numpy)),
        dtype,
        sizes,
        strides or contiguous_strides(sizes),
    )


def adopt(values: Any, dtype: DType) -> Tensor:
    """A contiguous tensor of `values`, which nothing else may hold."""
    array = np.asarray(values, dtype.numpy, "C")
    sizes = array.shape
    return Tensor(None, dtype, sizes, contiguous_strides(sizes), 0, array)


def adopt_as(values: Any, dtype: DType, sizes: Dims, strides: Dims) -> Tensor:
    """Like `adopt`, with these dense strides. Values that already lie so are not copied."""
    if (
        type(values) is np.ndarray
        and values.dtype is dtype.numpy
        and values.shape == sizes
        and values.strides == _in_bytes(strides, dtype.size)
    ):
        return Tensor(Storage(values.ravel("K")), dtype, sizes, strides, 0, values)
    result = allocate(dtype, sizes, strides)
    result.array[...] = values
    return result
