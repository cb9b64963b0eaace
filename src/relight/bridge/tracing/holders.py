"""Each kind of mutable Python object, with a copy of its contents to compare and to restore."""

from __future__ import annotations

import array
import collections
import contextlib
import copy
import functools
import operator
import random
import types
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._subclasses import FakeTensor

# The key of a change that is to no single item, as when a list grows.
WHOLE = object()
RANDOM_STREAMS = {
    "random": random.random.__self__,  # type: ignore[attr-defined]
    "numpy.random": np.random.get_state.__self__,  # type: ignore[attr-defined]
}

_ABSENT = object()
_SYMBOLIC = (FakeTensor, torch.SymInt, torch.SymFloat, torch.SymBool)
_CACHED_FUNCTION = type(functools.cache(abs))
# A recurrent layer lists its weights again whenever one has been replaced.
_BOOKKEEPING = ("_flat_weights", "_flat_weight_refs", "__warningregistry__", "__slotnames__")
_CONTAINERS = (list, tuple, dict, set, frozenset, collections.OrderedDict, collections.deque)
_DEEPEST = 8

Places = Collection[tuple[int, Any]]


class Change(NamedTuple):
    name: str
    target: Any
    key: Any
    holder_name: str = ""

    @property
    def place(self) -> tuple[int, Any]:
        return id(self.target), self.key


def are_alike(old: Any, new: Any, tolerance: float = 0.0, depth: int = 0) -> bool:
    """By value. `tolerance` is a share of a tensor's largest magnitude."""
    if old is new:
        return True
    kind = type(old)
    if kind is not type(new) or issubclass(kind, _SYMBOLIC) or depth > _DEEPEST:
        return False
    if issubclass(kind, torch.Tensor):
        return _are_close(old, new, tolerance)
    if issubclass(kind, (np.ndarray, np.generic)):
        return (old.dtype, old.shape, old.tobytes()) == (new.dtype, new.shape, new.tobytes())
    if issubclass(kind, dict):
        old, new = (list(built_in_class(each).items(each)) for each in (old, new))
    elif not issubclass(kind, (tuple, list, collections.deque)):
        if kind.__dictoffset__ and not callable(old):
            return are_alike(vars(old), vars(new), tolerance, depth + 1)
        return (old == new) is True or (kind is float and old != old and new != new)
    pairs = zip(old, new)
    return len(old) == len(new) and all(are_alike(*each, tolerance, depth + 1) for each in pairs)


def _are_close(old: Any, new: Any, tolerance: float) -> bool:
    if old.layout == new.layout != torch.strided and old.shape == new.shape:
        old, new = (each.to_sparse_coo().coalesce() for each in (old, new))
        return are_alike((old.indices(), old.values()), (new.indices(), new.values()), tolerance)
    if (old.dtype, old.layout) != (new.dtype, new.layout) or not has_plain_memory(old):
        return False
    if old.shape != new.shape or not (
        old.numel() and (old.is_floating_point() or old.is_complex())
    ):
        return bool(torch.equal(old, new))
    largest = old.detach().abs().double().nan_to_num(0, 0, 0).max().item()
    return bool(torch.allclose(old, new, 0, tolerance * largest, equal_nan=True))


def built_in_class(container: Any) -> Any:
    """Its methods are safe to call. Those of a subclass may do anything, such as import modules."""
    return next(each for each in type(container).__mro__ if each in _CONTAINERS)


def has_plain_memory(tensor: Any) -> bool:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu
    return is_plain and tensor.layout == torch.strided and not tensor.is_nested


class Holder:
    """Of an object that is compared and restored as a whole, through `read` and `write`."""

    def __init__(self, name: str, target: Any) -> None:
        self.name = name
        self.target = target
        self.saved = self.read()

    def read(self) -> Any:
        return copy.copy(self.target)

    def write(self) -> None:
        self.target[:] = self.saved

    def items(self) -> Iterable[tuple[Any, Any]]:
        """The saved values that `put` can replace."""
        return ()

    def put(self, key: Any, value: Any) -> None:
        self.target[key] = value

    def name_of(self, key: Any) -> str:
        return f"{self.name}[{key!r}]"

    def change(self, key: Any) -> Change:
        return Change(self.name if key is WHOLE else self.name_of(key), self.target, key, self.name)

    def changes(self) -> list[Change]:
        return [] if are_alike(self.saved, self.read()) else [self.change(WHOLE)]

    def restore(self, kept: Places) -> None:
        if self.changes():
            self.write()


class Refilled(Holder):
    """A set or a deque."""

    def read(self) -> Any:
        kind = built_in_class(self.target)
        return kind(kind.__iter__(self.target))

    def write(self) -> None:
        kind = built_in_class(self.target)
        kind.clear(self.target)
        (kind.update if kind is set else kind.extend)(self.target, self.saved)


class ArrayValues(Holder):
    def write(self) -> None:
        self.target[...] = self.saved


class TensorValues(Holder):
    """Its layout, and the bytes of its storage. Restoring them is nothing that autograd sees."""

    def read(self) -> Any:
        self._view = self.target.data
        return _bytes_of(self._view).clone()

    def changes(self) -> list[Change]:
        is_same = _layout(self.target) == _layout(self._view) and not self._is_written()
        return [] if is_same else [self.change(WHOLE)]

    def _is_written(self) -> bool:
        return not torch.equal(_bytes_of(self._view)[: len(self.saved)], self.saved)

    def write(self) -> None:
        if self._is_written():
            _bytes_of(self._view)[: len(self.saved)] = self.saved
        self.target.data = self._view


def _bytes_of(tensor: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def _layout(tensor: Any) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


class RandomStream(Holder):
    def __init__(
        self, name: str, target: Any, read: Callable[[], Any], write: Callable[[Any], Any]
    ) -> None:
        self._read, self._write = read, write
        super().__init__(name, target)

    def read(self) -> Any:
        return self._read()

    def write(self) -> None:
        self._write(self.saved)


class CachedResults(Holder):
    """Those of `lru_cache`. They change no answer, but must not keep the tensors of a recording."""

    def read(self) -> Any:
        return self.target.cache_info().misses

    def changes(self) -> list[Change]:
        return []

    def restore(self, kept: Places) -> None:
        if self.read() != self.saved:
            self.target.cache_clear()


class Items(Holder):
    """A list or a dict. It changes item by item while it keeps its length and its keys."""

    def read(self) -> Any:
        kind, target = built_in_class(self.target), self.target
        if kind is list:
            return range(list.__len__(target)), list(list.__iter__(target))
        return list(kind.keys(target)), list(kind.values(target))

    def write(self) -> None:
        kind = built_in_class(self.target)
        kind.clear(self.target)
        if kind is list:
            list.extend(self.target, self.saved[1])
        for key, value in () if kind is list else self.items():
            self.put(key, value)

    def put(self, key: Any, value: Any) -> None:
        built_in_class(self.target).__setitem__(self.target, key, value)

    def items(self) -> Iterable[tuple[Any, Any]]:
        return zip(*self.saved)

    def changes(self) -> list[Change]:
        keys, values = self.read()
        if not are_alike(self.saved[0], keys):
            return [self.change(WHOLE)]
        return [
            self.change(key)
            for (key, old), new in zip(self.items(), values)
            if old is not new and not are_alike(old, new)
        ]

    def restore(self, kept: Places) -> None:
        keys, values = self.read()
        if not (are_alike(self.saved[0], keys) and all(map(operator.is_, self.saved[1], values))):
            self.write()


class Namespace(Holder):
    """A dict of attributes, each of which may come and go."""

    def read(self) -> Any:
        return dict(self.target)

    def items(self) -> Iterable[tuple[Any, Any]]:
        return [pair for pair in self.saved.items() if pair[1] is not _ABSENT]

    def remove(self, key: Any) -> None:
        del self.target[key]

    def name_of(self, key: Any) -> str:
        return f"{self.name}.{key}" if self.name else str(key)

    def _replaced(self) -> list[tuple[Any, Any, Any]]:
        now = self.read()
        found = ((k, self.saved.get(k, _ABSENT), now.get(k, _ABSENT)) for k in self.saved | now)
        return [(key, old, new) for key, old, new in found if old is not new]

    def changes(self) -> list[Change]:
        return [
            self.change(key)
            for key, old, new in self._replaced()
            if key not in _BOOKKEEPING and not are_alike(old, new)
        ]

    def restore(self, kept: Places) -> None:
        for key, old, _ in self._replaced():
            if (id(self.target), key) not in kept:
                self.remove(key) if old is _ABSENT else self.put(key, old)


class Globals(Namespace):
    """Only those that some code names."""

    def __init__(self, name: str, target: Any) -> None:
        self.name, self.target, self.saved = name, target, {}

    def watch(self, key: str) -> None:
        self.saved[key] = self.target.get(key, _ABSENT)

    def read(self) -> Any:
        return {key: self.target.get(key, _ABSENT) for key in self.saved}


class Attributes(Namespace):
    """Of a class."""

    def read(self) -> Any:
        return dict(vars(self.target))

    def put(self, key: Any, value: Any) -> None:
        type.__setattr__(self.target, key, value)

    def remove(self, key: Any) -> None:
        type.__delattr__(self.target, key)


class Slots(Namespace):
    def read(self) -> Any:
        found = {}
        for name, member in (pair for c in type(self.target).__mro__ for pair in vars(c).items()):
            if type(member) is types.MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    found[name] = member.__get__(self.target)
        return found

    def put(self, key: Any, value: Any) -> None:
        object.__setattr__(self.target, key, value)

    def remove(self, key: Any) -> None:
        object.__delattr__(self.target, key)


class Cell(Slots):
    def read(self) -> Any:
        try:
            return {"cell_contents": self.target.cell_contents}
        except ValueError:
            return {}

    def name_of(self, key: Any) -> str:
        return self.name


def holder_of(name: str, value: Any) -> Holder | None:
    """For a container or a stream of random numbers."""
    kind = type(value)
    if issubclass(kind, (list, dict)):
        return Items(name, value)
    if issubclass(kind, (set, collections.deque)):
        return Refilled(name, value)
    if issubclass(kind, (bytearray, array.array)):
        return Holder(name, value)
    if kind is np.ndarray and value.flags.writeable:
        return ArrayValues(name, value)
    if kind is _CACHED_FUNCTION:
        return CachedResults(name, value)
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return RandomStream(name, value, value.getstate, value.setstate)
    if kind is np.random.RandomState:
        return RandomStream(name, value, lambda: value.get_state(legacy=False), value.set_state)
    if kind is np.random.Generator:
        bits = value.bit_generator
        return RandomStream(name, value, lambda: bits.state, lambda s: setattr(bits, "state", s))
    if kind is torch.Generator and value is not torch.default_generator:
        return RandomStream(name, value, value.get_state, value.set_state)
    return None
