"""Tensors in registers: parts of one whose dtype and rank are known, and computed 0-d ones."""

from __future__ import annotations

from collections.abc import Sequence

from relight.native.host.emitter import Emitter, read
from relight.native.kernels.abi import from_stored, stored_type, to_stored
from relight.native.llvm.builder import PTR, AliasSet, Val
from relight.native.routines.language import Address, convert, routine
from relight.native.runtime import values as blocks
from relight.native.runtime.context import Context
from relight.native.runtime.making import new_storage, new_tensor, new_view, strides_of
from relight.tensor.core import Storage
from relight.tensor.dtypes import DType

# A size, and a stride in elements.
Dim = tuple[Val, Val]


class SpecialisationError(Exception):
    """Something needs such a tensor in memory, so the program has to be compiled without them."""


class View(Storage):
    """All or part of the tensor at `home`. It is a storage so that operators can be run on it."""

    is_conjugate = False

    def __init__(self, dtype: DType, home: Val, address: Val, dims: Sequence[Dim]) -> None:
        self.dtype = dtype
        self.home = home
        self.address = address
        self.dims = dims

    @property
    def place(self) -> Val:
        return self.address.cast("ptrtoint", "i64")

    def part(self, offset: Val, dims: Sequence[Dim]) -> View:
        return View(self.dtype, self.home, self.address.at(stored_type(self.dtype), offset), dims)

    def get(self) -> Val:
        value = self.address.load(stored_type(self.dtype, 1), AliasSet.SHARED)
        return from_stored(value, self.dtype)

    def set(self, value: Val) -> None:
        self.address.store(to_stored(value, self.dtype), AliasSet.SHARED)


class Element(Storage):
    """A 0-d tensor by value. Two with the same `place` are the same tensor.

    It is a copy of the view at `place` in `home`; or `home` is null, and the code computed it.
    """

    dims: Sequence[Dim] = ()
    is_conjugate = False

    def __init__(self, dtype: DType, value: Val, home: Val, place: Val) -> None:
        self.dtype = dtype
        self.home = home
        self.place = place
        variable = value.function.variable(value)
        self.get, self.set = variable.get, variable.set


@routine(inline=True)
def get_dim(tensor: blocks.Tensor, dim: int) -> tuple[int, int]:
    return tensor.sizes[dim], strides_of(tensor)[dim]


@routine(inline=True)
def _set_dim(tensor: blocks.Tensor, dim: int, size: int, stride: int) -> None:
    tensor.sizes[dim], strides_of(tensor)[dim] = size, stride


@routine(declines=True)
def _scalar_tensor(
    context: Context, home: blocks.Tensor | None, place: int, dtype: int, size: int
) -> blocks.Tensor:
    if home:
        return new_view(context, home, convert(Address, place), 0) if home.rank else home
    storage = new_storage(context, size)
    return new_tensor(context, storage, storage.data, dtype, 0)


def as_tensor(emitter: Emitter, value: View | Element, made: list[tuple[Val, Val]]) -> Val:
    """A descriptor for it. `made` has the 0-d ones so far, by their places, and gains this one."""
    function, context, dtype = emitter.function, emitter.context, value.dtype
    if isinstance(value, View) and value.dims:
        view: Val = emitter.call(new_view, context, value.home, value.address, len(value.dims))
        for dim, (size, stride) in enumerate(value.dims):
            emitter.call(_set_dim, view, dim, size, stride)
        return view
    place, tensor = value.place, function.variable(function.null)
    for earlier_place, earlier in made:
        tensor.set(place.equals(earlier_place).select(earlier, tensor.get()))
    with function.when(tensor.get().is_null()):
        tensor.set(emitter.call(_scalar_tensor, context, value.home, place, dtype.code, dtype.size))
        with function.when(value.home.is_null()):
            scalar_view(tensor.get(), dtype).set(value.get())
    made.append((place, tensor.get()))
    return made[-1][1]


def scalar_view(tensor: Val, dtype: DType) -> View:
    return View(dtype, tensor, read(tensor, blocks.Tensor, "data", PTR), ())
