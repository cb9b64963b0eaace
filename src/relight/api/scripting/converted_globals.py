"""The run-time values of a program's globals, and snapshots that show if an original changes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from relight.api.conversion.boundary import Boundary, overwrite
from relight.api.conversion.inbound import Taken
from relight.frontend.python.inference.describer import fields_of, is_shared_as_it_is
from relight.frontend.python.inference.program import Program
from relight.tensor.interop import is_torch_tensor
from relight.types.structural import TENSOR, Type
from relight.values.changes import contents_of, same_items
from relight.values.instances import Instance
from relight.values.traversal import parts_of

# A container of plain values is shared, so only the types in it can go stale. Checking those of a
# larger one would cost each call more than it computes, so `py::require_class` checks its items.
_MOST_CHECKED_ITEMS = 256
_MUTABLE = (list, dict, set, Instance)

# Takes a snapshot of an original, and compares two snapshots.
_Reader = tuple[Callable[[Any], Any], Callable[[Any, Any], bool]]


def _is_large(value: Any) -> bool:
    pending, count = [value], 0
    while pending:
        if isinstance(part := pending.pop(), (tuple, list, dict, set, frozenset)):
            count += len(part)
            if count > _MOST_CHECKED_ITEMS:
                return True
            pending += parts_of(part)
    return False


def _tensor_layout(tensor: Any) -> tuple[Any, ...]:
    """Assigning `.data` gives a tensor other memory, and `t_` or `resize_` another shape."""
    marks = tensor.requires_grad and (tensor.is_leaf and _grad_address(tensor),)
    return tensor.data_ptr(), tensor.shape, tensor.stride(), marks


def _grad_address(tensor: Any) -> int | None:
    return None if (grad := tensor.grad) is None or grad.is_sparse else grad.data_ptr()


def _attributes(instance: Any) -> list[Any]:
    fields = instance.__dict__
    return [type(instance), *fields, *fields.values()]


def _attributes_and_slots(instance: Any) -> list[Any]:
    return [type(instance), *contents_of(fields_of(instance))]


def _reader_of(original: Any, value: Any) -> _Reader | None:
    if isinstance(original, np.ndarray):
        return operator.attrgetter("shape", "strides", "dtype"), operator.eq
    if is_torch_tensor(original):
        return _tensor_layout, operator.eq
    if isinstance(value, Instance):
        has_slots = any(vars(base).get("__slots__") for base in type(original).__mro__)
        is_plain = hasattr(original, "__dict__") and not has_slots
        return (_attributes if is_plain else _attributes_and_slots), same_items
    return (contents_of, same_items) if isinstance(value, _MUTABLE) else None


class ConvertedGlobals(Boundary):
    """Converts the globals as they are at one time.

    An original that `earlier` knew keeps its run-time value, which graphs and plans hold.
    `commit` brings those values up to date, so a conversion that fails changes nothing.
    """

    def __init__(self, program: Program, earlier: ConvertedGlobals | None = None) -> None:
        super().__init__(program, "a constant")
        self.takes_constants = True
        self._earlier = earlier
        self._kept = {id(old): value for value, old in earlier._outside.values()} if earlier else {}
        self._updates: list[tuple[Any, Any]] = []
        self._large: dict[int, Any] = {}
        # By the id of the original: that, its snapshot, and its `_Reader`.
        self.snapshots: dict[int, tuple[Any, Any, Any, Any]] = {}

    @property
    def originals(self) -> dict[int, tuple[Any, Any]]:
        return self._outside

    @property
    def taken(self) -> Taken:
        return self._inside

    def is_current(self) -> bool:
        for original, snapshot, read, is_same in self.snapshots.values():
            if not is_same(read(original), snapshot):
                return False
        return True

    def is_changed_by(self, changed: Collection[Type]) -> bool:
        """Whether a program that changes these types may change a copy, and not its original."""
        copied = (type_ for outside, value, type_ in self._inside.values() if value is not outside)
        is_changed = any(type_ in changed for type_ in copied if type_ is not TENSOR)
        return is_changed or self.arrays.needs_write_back

    def _convert(self, value: Any, type_: Type) -> Any:
        earlier, kept = self._earlier, self._kept.get(id(value))
        if isinstance(value, (tuple, list, dict, set, frozenset)) and is_shared_as_it_is(type_):
            was_large = earlier and id(value) in earlier._large
            if was_large or (_is_large(value) and self._is_shared(value, type_)):
                self._large[id(value)] = value
                return value
        if type_ is TENSOR and earlier and earlier._is_unmoved(value):
            self.snapshots[id(value)] = earlier.snapshots[id(value)]
            return kept
        new = super()._convert(value, type_)
        if reader := _reader_of(value, new):
            self.snapshots[id(value)] = value, reader[0](value), *reader
        if kept is None or new is value or type(kept) is not type(new):
            return new
        if isinstance(new, (tuple, frozenset)):
            return kept if same_items([*kept], [*new]) else new
        if type_ is TENSOR and kept.dtype is not new.dtype:
            return new
        if type_ is TENSOR or isinstance(new, _MUTABLE):
            self._updates.append((kept, new))
        return kept

    def _is_shared(self, value: Any, type_: Type) -> bool:
        return Boundary(self._program, "").take(value, type_) is value

    def _is_unmoved(self, tensor: Any) -> bool:
        if id(tensor) not in self.snapshots or self.arrays.needs_write_back:
            return False
        _, snapshot, read, is_same = self.snapshots[id(tensor)]
        return bool(is_same(read(tensor), snapshot))

    def commit(self) -> None:
        for kept, new in self._updates:
            if not isinstance(kept, _MUTABLE):
                kept.become(new)
                self._shown[id(kept)] = kept.array
            elif not same_items(contents_of(kept), contents_of(new)):
                overwrite(kept, new)
        for original, value, type_ in self._inside.values():
            if type_ is TENSOR and is_torch_tensor(original) and not value.storage.counter:
                from relight.bridge.sharing import follow_global

                follow_global(value, original)
        self._copies = [
            (original, value, contents_of(value))
            for original, value, _ in self._inside.values()
            if value is not original and isinstance(value, _MUTABLE)
        ]
        self._earlier, self._kept, self._updates = None, {}, []

    def write_back_for(self, callers: Iterable[Boundary], gives_torch: bool) -> bool:
        """What came in through `callers` goes back as its original. True if a copy had changed."""
        if all(same_items(contents_of(value), before) for _, value, before in self._copies):
            self.arrays.write_back()
            return False
        self.gives_torch |= gives_torch
        for caller in callers:
            self.gives_torch |= caller.gives_torch
            self._outside = caller._outside | self._outside
        self.write_back()
        # An object that the call has put in a global is the same one if the call returns it later.
        objects = {k: pair for k, pair in self._outside.items() if isinstance(pair[0], Instance)}
        for caller in callers:
            caller._outside |= objects
        return True
