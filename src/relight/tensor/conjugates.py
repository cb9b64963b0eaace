"""The results of `conj` that are in use, and the conjugated or negated views of an archive.

PyTorch's is a lazy view and relight's is a copy, so a write to the original has to renew the copy.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from relight.tensor.core import Storage, Tensor
    from relight.tensor.layout import Dims


class Conjugate(NamedTuple):
    original: Tensor
    storage: weakref.ref[Storage]
    strides: Dims
    # What an archive says of a view whose copy is of the whole storage: "conj", "neg" or both.
    flags: tuple[str, ...]


# By the id of the original's storage, and then by that of the copy's. It is usually empty.
CONJUGATES: dict[int, dict[int, Conjugate]] = {}


def note_conjugate(copy: Tensor, original: Tensor, flags: tuple[str, ...] = ()) -> None:
    key, own = id(original.storage), id(copy.storage)

    def forget(_: object) -> None:
        copies.pop(own, None)
        if not copies and CONJUGATES.get(key) is copies:
            del CONJUGATES[key]

    copy.storage.is_conjugate = True
    copies = CONJUGATES.setdefault(key, {})
    # A view of its own, since the program may change the shape of the original.
    view = original.view(original.sizes, original.strides)
    copies[own] = Conjugate(view, weakref.ref(copy.storage, forget), copy.strides, flags)
