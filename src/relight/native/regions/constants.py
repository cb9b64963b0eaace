"""Constants that are computed from other constants, which all plans share.

Each is known by a *key*: a digest of the work that gives it, and of the keys of that work's
operands. Recording `normalize(self.index).t()` makes only keys. Values are computed when something
asks for them, so a later plan finds the packed matrix of an earlier one and computes nothing.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, TypeVar

import numpy as np

from relight.native.regions.trace import Constant, Known, Node, evaluate
from relight.tensor.core import Array
from relight.tensor.dtypes import DType
from relight.tensor.primitive import Primitive, UntraceableError
from relight.tensor.spilling import evict_recent, pages_of

T = TypeVar("T")

# Up to this many elements, computing a constant is as quick as looking for it.
_SMALL = 4096
_TINY = 16
_MOST_FACTS = 1 << 13
_ELEMENTS_IN_CACHE = 1 << 15
# A plan may hold this much, besides its largest constant and some copies of its weights.
_MOST_BYTES, _MOST_COPIES = 256 << 20, 16
# A weight is spilled for a constant of at least this share of its size, such as a slice of it.
_LEAST_SPILLING_SHARE = 1 / 16

# None of these keeps a weight alive, or more than `_TINY` elements computed from one.
_DERIVED: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()
_SERIALS: dict[int, tuple[int, weakref.ref[Any]]] = {}
_FACTS: dict[Hashable, Any] = {}
_next_serial = itertools.count().__next__


class Derived(Constant):
    """Until `settle`, it holds its `sources` and no values, and computes those when asked."""

    _data: Array | None = None

    def __init__(self, key: bytes, dtype: DType, count: int, sources: Collection[Node]) -> None:
        Node.__init__(self, dtype, (count,), None)
        self.key, self.sources = key, sources
        self._compute: Callable[[], Array] | None = None

    @property
    def data(self) -> Array:  # type: ignore[override]
        # Read first, since another thread may be settling it.
        compute = self._compute
        if self._data is not None:
            return self._data
        assert compute
        return compute()

    def settle(self) -> None:
        """Keeps the values, at an address that never changes."""
        vars(self).setdefault("_data", self.data)
        self._compute, self.recipe, self.sources = None, None, ()


class Folded(Derived):
    """The buffer of a node whose operands are all constants."""

    def __init__(self, key: bytes, node: Node, known: Known) -> None:
        super().__init__(key, node.dtype, node.count, [each.node for each in node.operands])
        self.recipe, self._compute = node, lambda: evaluate(node, known)


def shared(key: bytes, make: Callable[[], T]) -> T:
    """The constant with this key, which is made only if no plan or recording holds one."""
    found: T | None = _DERIVED.get(key)
    return _DERIVED.setdefault(key, make()) if found is None else found


def fact(key: Hashable, find: Callable[[], T]) -> T:
    """Remembers a small answer about a constant, which may no longer have its values at hand."""
    answer: T | None = _FACTS.get(key)
    if answer is None:
        if len(_FACTS) >= _MOST_FACTS:
            _FACTS.clear()
        answer = _FACTS[key] = find()
    return answer


def folded(node: Node, known: Known) -> Constant:
    """A constant with the values of `node`, whose operands are constants."""
    sources = [operand.node for operand in node.operands]
    if not any(each.count > _SMALL or isinstance(each, Derived) for each in (node, *sources)):
        return Constant(node.dtype, evaluate(node, known))
    try:
        work = {name: value for name, value in vars(node).items() if name != "frame"}
        key = digest(type(node), [*work.items()])
    except _NoKeyError:
        # The node may hold an array that its maker later changes, so it is computed now.
        key = digest(evaluate(node, known))
        constant = shared(key, lambda: Folded(key, node, known))
        constant.settle()
        return constant
    if node.count <= _TINY:
        # Recording often asks for the value of a number, such as the norm of a weight.
        return Constant(node.dtype, fact((key, "values"), lambda: evaluate(node, known)))
    if node.must_run:
        fact((key, "succeeds"), lambda: evaluate(node, known) is not None)
    return shared(key, lambda: Folded(key, node, known))


class _NoKeyError(Exception):
    """Only its values can tell what this work gives."""


def digest(*parts: Any) -> bytes:
    """A part that is an array counts by its values."""
    hashed = hashlib.blake2b(digest_size=20)
    for part in parts:
        if isinstance(part, np.ndarray):
            hashed.update(f"{part.dtype.num}{part.shape}".encode())
            hashed.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            hashed.update(f"{_described(part)!r};".encode())
    return hashed.digest()


def _described(value: Any) -> Any:
    if value is None or isinstance(value, (int, float, complex, str, bytes, DType, np.generic)):
        return value
    if isinstance(value, (tuple, list)):
        return [*map(_described, value)]
    if isinstance(value, Constant):
        return key_of(value)
    if isinstance(value, (Primitive, type)):
        return ("object", _serial(value))
    raise _NoKeyError


def key_of(constant: Constant) -> bytes:
    if constant.key is None:
        data, weight = constant.data, constant.weight
        if weight is None and constant.count <= _SMALL:
            constant.key = digest(data)
        else:
            # A weight gets a new serial whenever it may have changed. Other arrays never change.
            owner = _serial(_base(data)) if weight is None else ("weight", weight)
            constant.key = digest(owner, data.ctypes.data, constant.dtype, constant.count)
    return constant.key


def _base(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _serial(owner: object) -> int:
    """Like `id`, but never given to another object."""
    address = id(owner)
    if address not in _SERIALS:
        # In a callback written in Python, a signal handler's exception would be lost.
        watch = weakref.ref(owner, functools.partial(_SERIALS.pop, address))
        _SERIALS.setdefault(address, (_next_serial(), watch))
    return _SERIALS[address][0]


def magnitudes(constant: Constant) -> tuple[float, float]:
    """The least magnitude other than 0, and the greatest, which is NaN if any element is."""

    def find() -> tuple[float, float]:
        data, least, greatest = constant.data, np.inf, 0.0
        for start in range(0, data.size, _ELEMENTS_IN_CACHE):
            part = data[start : start + _ELEMENTS_IN_CACHE]
            part = np.abs(part if constant.dtype.is_floating else part.astype(float))
            least = min(least, part.min() or part.min(where=part > 0, initial=np.inf))
            greatest = np.maximum(greatest, part.max())
        return float(least), float(greatest)

    return fact((key_of(constant), "magnitudes"), find)


def require_room(nodes: Iterable[Node]) -> None:
    """An unrolled loop may make a large constant in each trip, where a call holds one at a time."""
    derived = {node for node in nodes if isinstance(node, Derived)}
    wanted = [node.count * node.dtype.size for node in derived if node._data is None]
    given = sum(origin.nbytes for origin in _origins(derived))
    if sum(wanted) > _MOST_BYTES + 2 * max(wanted, default=0) + _MOST_COPIES * given:
        raise UntraceableError(f"its constants would take {sum(wanted) >> 20:,} MB")


def settle(nodes: Iterable[Node]) -> None:
    """Spills each weight just before its copy is made, so that no more than one is held twice."""
    for node in nodes:
        if isinstance(node, Derived) and node._data is None:
            size = node.count * node.dtype.size
            for pages in map(pages_of, _origins([node])):
                if pages is not None and size >= len(pages) * _LEAST_SPILLING_SHARE:
                    pages.spill()
            node.settle()
    evict_recent()


def _origins(constants: Iterable[Node]) -> Iterable[Array]:
    """The arrays that these are computed from."""
    pending, seen, arrays = [*constants], set(), {}
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if isinstance(node, Derived) and node._data is None:
                pending += node.sources
            elif isinstance(node, Constant):
                arrays[node.data.ctypes.data] = node.data
    return arrays.values()
