"""Tensors that relight keeps and saves, but cannot compute with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from relight.errors import unsupported
from relight.tensor.composite import Composite
from relight.tensor.core import Array, Tensor, strided_array
from relight.tensor.dtypes import UINT8, Category, DType
from relight.tensor.layout import Dims


class ForeignDType(DType):
    """One of PyTorch's that no primitive takes."""

    @property
    def numpy(self) -> NoReturn:
        raise unsupported(f"the dtype {self.name}")


def _foreign(title: str, code: int, size: int = 1) -> ForeignDType:
    category = Category.FLOATING if title.startswith("Float") else Category.INTEGER
    return ForeignDType(title.lower(), title, code, size, category)


FOREIGN_DTYPES = (
    ForeignDType("complex32", "ComplexHalf", 8, 4, Category.COMPLEX),
    *(_foreign(f"Bits{kind}", 18 + n) for n, kind in enumerate(("1x8", "2x4", "4x2", "8"))),
    _foreign("Bits16", 22, 2),
    *(
        _foreign(f"Float8_{kind}", 23 + n)
        for n, kind in enumerate(("e5m2", "e4m3fn", "e5m2fnuz", "e4m3fnuz"))
    ),
    *(_foreign(f"UInt{16 << n}", 27 + n, 2 << n) for n in range(3)),
    *(_foreign(f"UInt{bits}", 29 + bits) for bits in range(1, 8)),
    *(_foreign(f"Int{bits}", 36 + bits) for bits in range(1, 8)),
    _foreign("Float8_e8m0fnu", 44),
    _foreign("Float4_e2m1fn_x2", 45),
)


class Opaque(Composite):
    """One of a `ForeignDType`, or on the meta device. Its one part is the bytes of its storage.

    `flags` are those of a lazy conjugation or negation. `name` is that of its attribute, if known.
    """

    def __init__(
        self,
        memory: Tensor,
        dtype: DType,
        layout: tuple[int, Dims, Dims],
        is_meta: bool,
        flags: tuple[str, ...] = (),
    ) -> None:
        """`layout` is an offset, sizes and strides."""
        super().__init__(dtype, layout[1], [memory])
        self.layout, self.is_meta, self.flags, self.name = layout, is_meta, flags, ""

    def refuse(self) -> NoReturn:
        kind = "the meta device" if self.is_meta else f"the dtype {self.dtype}"
        which = f"`{self.name}`" if self.name else f"a tensor of shape {list(self.sizes)}"
        raise unsupported(f"{kind}, which {which} has")

    def exported(self, to_array: Callable[[Tensor], Array]) -> Array:
        """NumPy and ml_dtypes have a few of the dtypes."""
        if self.is_meta or self.flags or not (kind := _numpy_type(self.dtype.name)):
            self.refuse()
        (offset, sizes, strides), size = self.layout, self.dtype.size
        steps = (*(size * step for step in strides), 1)
        data = strided_array(to_array(self.parts[0]), UINT8, (*sizes, size), steps, offset * size)
        elements: Array = data.view(kind)[..., 0]
        return elements


def _numpy_type(name: str) -> Any:
    if name.startswith("float8"):
        import ml_dtypes  # Slow to import, and few archives need it.

        return getattr(ml_dtypes, name, None)
    return np.dtype(name) if name in ("uint16", "uint32", "uint64") else None
