"""NumPy's spelling of the operators that it has too: views, indexing, and reading numbers.

Each takes the operands, the node's output and its inputs. NumPy must refuse whatever the operator
would; it checks less where an array is empty.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from relight.interpreter.stretches.operands import NoSpellingError, Operands
from relight.ir.graph import Value
from relight.tensor import dtypes
from relight.tensor.dtypes import BOOL, INT64
from relight.tensor.primitives.movement import truncates

Spelling = TypeVar("Spelling", bound=Callable[..., None])

# By the full name of the overload.
SPELLINGS: dict[str, Callable[..., None]] = {}


def _spells(*overloads: str) -> Callable[[Spelling], Spelling]:
    def decorate(function: Spelling) -> Spelling:
        SPELLINGS.update(
            {name if "::" in name else f"aten::{name}": function for name in overloads}
        )
        return function

    return decorate


def _only_if(holds: object) -> None:
    if not holds:
        raise NoSpellingError


def _dim(o: Operands, dim: Value, rank: int) -> int:
    _only_if(-rank <= o.constant(dim) < rank)
    return int(o.constant(dim)) % rank


@_spells("prim::dtype", "prim::device", "dim")
def _fixed_by_checks(o: Operands, result: Value, self: Value) -> None:
    o.array(self)
    o.constants[result] = o.sample(result)


@_spells("numel")
def _numel(o: Operands, result: Value, self: Value) -> None:
    o.names[result] = o.writer.assign(f"{o.array(self)}.size")


@_spells("size.int", "len.Tensor")
def _size(o: Operands, result: Value, self: Value, dim: Value | None = None) -> None:
    array = o.array(self)
    o.names[result] = o.writer.assign(f"{array}.shape[{_dim(o, dim, o.rank(self)) if dim else 0}]")


@_spells("item", "ScalarImplicit", "Int.Tensor", "IntImplicit")
@_spells("Float.Tensor", "FloatImplicit", "Bool.Tensor")
def _item(o: Operands, result: Value, self: Value) -> None:
    array, class_ = o.array(self), type(o.sample(result))
    _only_if(class_ is not int or not o.sample(self).dtype.is_floating)
    o.names[result] = o.writer.assign(o.writer.call(class_, f"{array}.item()"))


@_spells("tensor.int", "tensor.float", "tensor.bool")
def _tensor(o: Operands, result: Value, number: Value, *options: Value) -> None:
    *_, requires_grad = map(o.constant, options)
    writer, given = o.writer, dtypes.default_of(dtypes.of_scalar(o.sample(number)).category)
    dtype = o.sample(result).dtype
    _only_if(not (requires_grad or dtype.is_complex or truncates(given, dtype)))
    values = writer.call(np.array, o.number(number, bool, int, float), writer.bind(given.numpy))
    o.set_fresh(
        result, values if dtype is given else f"{values}.astype({writer.bind(dtype.numpy)})"
    )


@_spells("select.int")
def _select(o: Operands, result: Value, self: Value, dim: Value, index: Value) -> None:
    array, whole = o.array(self), ":, " * _dim(o, dim, o.rank(self))
    o.set_view(result, f"{array}[{whole}{o.number(index, int)}, ...]", self)


@_spells("slice.Tensor")
def _slice(
    o: Operands, result: Value, self: Value, dim: Value, start: Value, end: Value, step: Value
) -> None:
    array, whole = o.array(self), ":, " * _dim(o, dim, o.rank(self))
    _only_if(o.constant(step) == 1)
    bounds = f"{o.plain(start)}:{o.plain(end)}"
    is_whole = bounds in ("None:None", f"0:{INT64.bound(True)}")
    o.set_view(result, array if is_whole else f"{array}[{whole}{bounds}]", self)


@_spells("unsqueeze")
def _unsqueeze(o: Operands, result: Value, self: Value, dim: Value) -> None:
    array = o.array(self)
    o.set_view(result, f"{array}[{':, ' * _dim(o, dim, o.rank(self) + 1)}None]", self)


@_spells("squeeze", "squeeze.dim")
def _squeeze(o: Operands, result: Value, self: Value, dim: Value | None = None) -> None:
    array = o.array(self)
    if dim is None:
        o.set_view(result, f"{array}.squeeze()", self)
        o.require(f"{o.array(result)}.ndim == {o.rank(result)}")
    elif o.rank(result) < o.rank(self):
        o.set_view(result, f"{array}.squeeze({_dim(o, dim, o.rank(self))})", self)
    else:
        o.require(f"{array}.shape[{_dim(o, dim, o.rank(self))}] != 1")
        o.set_view(result, array, self)


@_spells("view", "reshape")
def _reshape(o: Operands, result: Value, self: Value, shape: Value) -> None:
    array, sizes = o.array(self), [o.number(size, int) for size in o.items(shape)]
    _only_if(o.sample(self).is_contiguous)
    # NumPy takes any negative size for -1.
    o.require(" and ".join([f"{array}.flags.c_contiguous", *(f"{n} >= -1" for n in sizes)]))
    o.set_view(result, f"{array}.reshape([{', '.join(sizes)}])", None)


@_spells("nonzero")
def _nonzero(o: Operands, result: Value, self: Value) -> None:
    array = o.array(self)
    _only_if(o.rank(self) == 1)
    o.arrays[result] = o.writer.assign(f"{array}.nonzero()[0][:, None]")


@_spells("where")
def _nonzero_by_dimension(o: Operands, result: Value, self: Value) -> None:
    array = o.array(self)
    _only_if(o.rank(self) == 1)
    o.arrays[result] = o.writer.assign(f"{array}.nonzero()")


@_spells("__getitem__.t")
def _item_of_list(o: Operands, result: Value, items: Value, index: Value) -> None:
    _only_if(items in o.arrays)
    o.arrays[result] = o.writer.assign(f"{o.arrays[items]}[{o.number(index, int)}]")


def _key(o: Operands, self: Value, indices: Value) -> list[str]:
    """Either one mask or integer indices, with `:` for each dimension that is taken whole."""
    array, key, items = o.array(self), [], o.items(indices)
    for dim, index in enumerate(items):
        if o.is_known(index):
            key.append(":")
            continue
        key.append(o.array(index))
        if o.sample(index).dtype is not INT64:
            is_alone = sum(not o.is_known(item) for item in items) == 1
            _only_if(o.sample(index).dtype is BOOL and o.rank(index) and is_alone)
            part = f"[{dim}:{dim + o.rank(index)}]" if o.rank(index) < o.rank(self) else ""
            o.require(f"{key[-1]}.shape == {array}.shape{part}")
    _only_if(set(key) - {":"})
    if o.rank(self) > 1:
        sizes = [f"{each}.size" for each in key if each != ":"]
        o.require(" and ".join([f"{array}.size", *(sizes if len(sizes) > 1 else ())]))
    return key


@_spells("index.Tensor", "index.Tensor_hacked_twin")
def _index(o: Operands, result: Value, self: Value, indices: Value) -> None:
    array, key, last = o.array(self), _key(o, self, indices), o.items(indices)[-1]
    values, dim = f"{array}[{', '.join(key)}]", len(key) - 1
    if o.rank(self) > 1 and key.count(":") == dim and key[-1] != ":":
        # These copy whole rows several times faster, but first copy all of a strided array.
        if o.sample(last).dtype is INT64:
            values = f"{array}.take({key[-1]}, {dim}) if {array}.flags.c_contiguous else {values}"
        elif o.rank(last) == 1:
            values = (
                f"{array}.compress({key[-1]}, {dim}) if {array}.flags.c_contiguous else {values}"
            )
    o.set_fresh(result, values)


@_spells("index_put_", "index_put_.hacked_twin")
def _index_put(
    o: Operands, result: Value, self: Value, indices: Value, values: Value, accumulate: Value
) -> None:
    key, given, writer = _key(o, self, indices), o.array(values), o.writer
    _only_if(not o.constant(accumulate) and o.sample(values).dtype is o.sample(self).dtype)
    # NumPy takes a 0-d index for a number, and has other rules for what it assigns there.
    _only_if(all(o.is_known(index) or o.rank(index) for index in o.items(indices)))
    if o.rank(values) > 1:
        o.require(f"{given}.size")
    target = o.writable_array(self)
    for source in (given, *key):
        if source != ":":
            o.require(f"not {writer.call(np.may_share_memory, target, source)}")
    writer.line(f"{target}[{', '.join(key)}] = {given}")


@_spells("masked_select")
def _masked_select(o: Operands, result: Value, self: Value, mask: Value) -> None:
    array, chosen = o.array(self), o.array(mask)
    _only_if(o.sample(self).sizes == o.sample(mask).sizes)
    o.require(f"{array}.shape == {chosen}.shape")
    o.set_fresh(result, f"{array}[{chosen}]")


@_spells("index_select")
def _index_select(o: Operands, result: Value, self: Value, dim: Value, index: Value) -> None:
    array, places, along = o.array(self), o.array(index), _dim(o, dim, o.rank(self))
    _only_if(o.sample(index).dtype is INT64 and o.rank(index) == 1)
    # NumPy would count a negative index from the end.
    o.require(f"not {places}.size or {places}.item({places}.argmin()) >= 0")
    if o.rank(self) == 1:
        return o.set_fresh(result, f"{array}[{places}]")
    o.require(f"{array}.size")
    # `take` would first copy all of a strided array.
    strided = f"{array}[{':, ' * along}{places}]"
    o.set_fresh(
        result, f"{array}.take({places}, {along}) if {array}.flags.c_contiguous else {strided}"
    )


@_spells("cat")
def _cat(o: Operands, result: Value, tensors: Value, dim: Value) -> None:
    parts, joined = o.items(tensors), o.sample(result)
    arrays = [o.row_major_array(part) for part in parts]
    _only_if(all((o.sample(p).dtype, o.rank(p)) == (joined.dtype, joined.ndim) for p in parts))
    along = str(_dim(o, dim, joined.ndim))
    o.set_fresh(result, o.writer.call(np.concatenate, f"[{', '.join(arrays)}]", along))


def _extreme_index(method: str) -> Callable[..., None]:
    def spell(o: Operands, result: Value, self: Value, dim: Value, keepdim: Value) -> None:
        array = o.array(self)
        _only_if(o.rank(self) and not o.sample(self).dtype.is_half)
        along = None if o.constant(dim) is None else _dim(o, dim, o.rank(self))
        o.set_fresh(result, f"{array}.{method}({along}, keepdims={bool(o.constant(keepdim))})")

    return spell


for _method in ("argmax", "argmin"):
    _spells(_method)(_extreme_index(_method))
