"""An archive's lazily conjugated or negated views. Each kind is on a copy of the whole storage."""

from __future__ import annotations

from collections.abc import Iterable

from relight.tensor.conjugates import CONJUGATES, note_conjugate
from relight.tensor.core import Storage, Tensor
from relight.tensor.dtypes import DType
from relight.tensor.primitives.movement import flipped


def lazy_storage(storage: Storage, dtype: DType, flags: tuple[str, ...]) -> Storage:
    """The copy, which writes to `storage` renew."""
    for each in [*CONJUGATES.get(id(storage), {}).values()]:
        if each.flags == flags and (copy := each.storage()):
            return copy
    whole = Tensor(storage, dtype, (storage.count(dtype),), (1,))
    note_conjugate(result := flipped(whole, flags), whole, flags)
    return result.storage


def settle_lazy_storages(unused: Iterable[Storage]) -> None:
    """Where only one copy shows a storage, it needs no renewing, and may itself be written."""
    for storage in unused:
        if len(copies := CONJUGATES.get(id(storage), {})) == 1:
            if copy := copies.popitem()[1].storage():
                copy.is_conjugate = False
            CONJUGATES.pop(id(storage), None)


def origin_of(copy: Storage) -> tuple[Storage, tuple[str, ...]]:
    """The storage and the flags that an archive has for a view on `copy`."""
    for copies in [*CONJUGATES.values()] if copy.is_conjugate else ():
        if (found := copies.get(id(copy))) and found.flags:
            return found.original.storage, found.flags
    return copy, ()
