"""Complex tensors as pairs of real numbers. What is done to the parts alone runs natively."""

from __future__ import annotations

from relight.errors import runtime_error
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.gradient_overrides import derivative
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import concatenate


def as_pairs(tensor: Tensor) -> Tensor:
    """A real view, with a last dimension for the two parts."""
    strides = (*(2 * stride for stride in tensor.strides), 1)
    return tensor.reinterpreted(tensor.dtype.real, (*tensor.sizes, 2), strides, 2 * tensor.offset)


def from_pairs(pairs: Tensor) -> Tensor:
    if pairs.sizes[-1:] != (2,):
        raise runtime_error(f"the last size of a complex view must be 2, in {list(pairs.sizes)}")
    *sizes, _ = pairs.sizes
    *strides, last = pairs.strides
    if last != 1 or pairs.offset % 2 or any(s % 2 and n != 1 for n, s in zip(sizes, strides)):
        raise runtime_error(
            "a complex view needs a last stride of 1, and an even offset and other strides"
        )
    halved = tuple(stride // 2 for stride in strides)
    return pairs.reinterpreted(pairs.dtype.complex, tuple(sizes), halved, pairs.offset // 2)


def for_both_parts(selector: Tensor) -> Tensor:
    """A mask or indices for a complex tensor, as those for its pairs."""
    return selector.view((*selector.sizes, 2), (*selector.strides, 0))


def real(tensor: Tensor) -> Tensor:
    return views.select(as_pairs(tensor), tensor.ndim, 0) if tensor.dtype.is_complex else tensor


def imaginary(tensor: Tensor) -> Tensor:
    return views.select(as_pairs(tensor), tensor.ndim, 1)


def from_parts(real: Tensor, imaginary: Tensor) -> Tensor:
    """The parts have one floating dtype, and broadcast."""
    sizes = p.result_layout([real, imaginary])[0]
    parts = [views.unsqueeze(views.broadcast(t, sizes), len(sizes)) for t in (real, imaginary)]
    return from_pairs(concatenate(parts, len(sizes), None))


def conjugate(tensor: Tensor) -> Tensor:
    """A copy, or for a real tensor, itself."""
    return p.conjugate(tensor) if tensor.dtype.is_complex else tensor


def _share_of_modulus(g: Tensor, modulus: Tensor, part: Tensor) -> Tensor:
    is_zero = p.equal(modulus, 0.0)
    return p.where(is_zero, 0.0, p.multiply(g, p.divide(part, p.where(is_zero, 1.0, modulus))))


@derivative(
    lambda g, y, a, b: _share_of_modulus(g, y, a), lambda g, y, a, b: _share_of_modulus(g, y, b)
)
def _modulus(a: Tensor, b: Tensor) -> Tensor:
    """Its gradient at the origin is zero, where that of `hypot` is NaN."""
    return p.hypot(a, b)


def magnitude(tensor: Tensor) -> Tensor:
    """The absolute value, which is real."""
    if tensor.dtype.is_complex:
        return _modulus(real(tensor), imaginary(tensor))
    return p.absolute(tensor)


def squared_magnitude(tensor: Tensor) -> Tensor:
    if tensor.dtype.is_complex:
        return p.add(squared_magnitude(real(tensor)), squared_magnitude(imaginary(tensor)))
    return p.multiply(tensor, tensor)
