"""Complex tensors: their parts, and making them from parts."""

from __future__ import annotations

import math

from relight.errors import runtime_error
from relight.ops.pointwise import arithmetic
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.support import (
    promoted,
    require_floating,
    require_same_dtype,
)
from relight.tensor import parts
from relight.tensor.conjugates import note_conjugate
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full
from relight.tensor.promotion import cast, duplicate


def _complex(operation: str, self: Tensor) -> Tensor:
    if not self.dtype.is_complex:
        raise runtime_error(f"{operation} needs a complex tensor, not {self.dtype}")
    return self


def _floating(operation: str, self: Tensor) -> Tensor:
    require_floating(operation, self.dtype)
    return self


register("aten::real(Tensor(a) self) -> Tensor(a)", parts.real)
register(
    "aten::imag(Tensor(a) self) -> Tensor(a)", lambda self: parts.imaginary(_complex("imag", self))
)
register(
    "aten::view_as_real(Tensor(a) self) -> Tensor(a)",
    lambda self: parts.as_pairs(_complex("view_as_real", self)),
)
register(
    "aten::view_as_complex(Tensor(a) self) -> Tensor(a)",
    lambda self: parts.from_pairs(_floating("view_as_complex", self)),
)


@operator("aten::complex(Tensor real, Tensor imag) -> Tensor")
def complex_(real: Tensor, imag: Tensor) -> Tensor:
    require_same_dtype("complex", real=real, imag=imag)
    return parts.from_parts(_floating("complex", real), imag)


@operator("aten::polar(Tensor abs, Tensor angle) -> Tensor")
def polar(length: Tensor, angle: Tensor) -> Tensor:
    require_same_dtype("polar", abs=_floating("polar", length), angle=angle)
    return parts.from_parts(p.multiply(length, p.cos(angle)), p.multiply(length, p.sin(angle)))


@operator("aten::is_conj(Tensor self) -> bool")
def is_conj(self: Tensor) -> bool:
    return self.dtype.is_complex and self.storage.is_conjugate


@operator(
    "aten::conj(Tensor(a) self) -> Tensor(a)",
    "aten::_conj(Tensor(a) self) -> Tensor(a)",
    traits=Trait.MAY_ALIAS,
)
def conj(self: Tensor) -> Tensor:
    if not self.dtype.is_complex:
        return self
    result = p.conjugate(self)
    note_conjugate(result, self)
    return result


@operator("aten::resolve_conj(Tensor(a) self) -> Tensor(a)", traits=Trait.MAY_ALIAS)
def resolve_conj(self: Tensor) -> Tensor:
    return duplicate(self, self.dtype) if is_conj(self) else self


register(
    "aten::resolve_neg(Tensor(a) self) -> Tensor(a)", lambda self: self, traits=Trait.MAY_ALIAS
)
register(
    "aten::conj_physical(Tensor self) -> Tensor",
    parts.conjugate,
    in_place=True,
    traits=Trait.MAY_ALIAS,
)


@operator("aten::angle(Tensor self) -> Tensor")
def angle(self: Tensor) -> Tensor:
    def of_real(x: Tensor) -> Tensor:
        half_turns = cast(p.less(x, 0.0), x.dtype)
        return p.where(p.not_equal(x, x), x, p.multiply(half_turns, math.pi))

    if self.dtype.is_complex:
        return p.atan2(parts.imaginary(self), parts.real(self))
    return promoted(of_real, self, floating=True)


@operator("aten::sgn(Tensor self) -> Tensor", in_place=True)
def sgn(self: Tensor) -> Tensor:
    if not self.dtype.is_complex:
        return arithmetic.sign(self)
    length = parts.magnitude(self)
    divisor = p.where(p.equal(length, 0.0), 1.0, length)
    return parts.from_parts(
        p.divide(parts.real(self), divisor), p.divide(parts.imaginary(self), divisor)
    )


@operator("aten::isreal(Tensor self) -> Tensor")
def isreal(self: Tensor) -> Tensor:
    if self.dtype.is_complex:
        return p.equal(parts.imaginary(self), 0.0)
    return full(Form(BOOL, self.sizes), True)
