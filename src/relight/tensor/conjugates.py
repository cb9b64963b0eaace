"""The results of `conj` that are in use.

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


# By the id of the original's storage, and then by that of the copy's. It is usually empty.
CONJUGATES: dict[int, dict[int, Conjugate]] = {}


def note_conjugate(copy: Tensor, original: Tensor) -> None:
    key, own = id(original.storage), id(copy.storage)

    def forget(_: object) -> None:
        copies.pop(own, None)
        if not copies and CONJUGATES.get(key) is copies:
            del CONJUGATES[key]

    copy.storage.is_conjugate = True
    copies = CONJUGATES.setdefault(key, {})
    # A view of its own, since the program may change the shape of the original.
    view = original.view(original.sizes, original.strides)
    copies[own] = Conjugate(view, weakref.ref(copy.storage, forget), copy.strides)
