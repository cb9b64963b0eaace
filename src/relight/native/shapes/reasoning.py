"""What the planner asks about layouts, answered so that one plan serves sizes from 0 up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from relight.native.shapes import polynomials
from relight.native.shapes.symbolic import Symbolic, is_never_below, terms_of, typical
from relight.tensor.sizes import actual, is_empty, is_zero, least, most


def divided(dividend: Any, divisor: Any) -> tuple[Any, Any]:
    """A quotient and a rest that add up for all sizes. The rest need not be less than `divisor`."""
    for size in (dividend, divisor):
        if type(size) is Symbolic:
            if is_zero(divisor):
                return 0, dividend
            quotient, rest = polynomials.divide(terms_of(dividend), terms_of(divisor))
            return size.scope.polynomial(quotient), size.scope.polynomial(rest)
    return dividend // divisor, dividend % divisor


def exact_ratio(large: int, small: int) -> int | None:
    ratio, rest = divided(large, small)
    return ratio if is_zero(rest) else None


def reaches(sizes: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """How far a view that is not empty goes back, and forward, from its first element."""
    back = forward = 0
    for size, stride in zip(sizes, strides):
        if is_never_below(stride, 0):
            forward += (size - 1) * stride
        elif is_never_below(-stride, 0):
            back -= (size - 1) * stride
        else:
            forward += (size - 1) * most(stride, 0)
            back -= (size - 1) * least(stride, 0)
    return back, forward


def moving_sizes(sizes: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The sizes that, at 0, keep a kernel from touching a view.

    Along a broadcast dimension, it may load an element before it looks at the size.
    """
    return [size for size, stride in zip(sizes, strides) if not is_zero(stride) or is_zero(size)]


def holds_unless_empty(
    margins: Sequence[Any], sizes: Sequence[Any], is_needed: bool = False
) -> bool:
    """Whether no margin is negative, or else one of the `sizes` is 0.

    A yes that is not plain from the formulas becomes a guard, and a no never does. Unless the
    answer `is_needed`, it is also no where that guard would fail for typical sizes.
    """
    if is_empty(sizes):
        return True
    free = [size for size in sizes if type(size) is Symbolic and not is_never_below(size, 1)]
    doubtful = [margin for margin in margins if not _holds_if_filled(margin, free)]
    if not doubtful:
        return True
    slack = most(least(*doubtful), *(-size for size in free))
    return actual(slack) >= 0 and (is_needed or min(map(typical, doubtful)) >= 0) and slack >= 0


def is_plain_unless_empty(margins: Sequence[Any], sizes: Sequence[Any]) -> bool:
    """`holds_unless_empty` with no guard, and so with a no where in doubt."""
    free = [size for size in sizes if type(size) is Symbolic]
    return all(_holds_if_filled(margin, free) for margin in margins)


def _holds_if_filled(margin: Any, sizes: Sequence[Any]) -> bool:
    if type(margin) is not Symbolic:
        return bool(margin >= 0)
    known = margin.scope.lowest
    lowest = {atom: known[atom] for atom in polynomials.atoms_of(margin.reduced) if atom in known}
    for size in sizes:
        if (linear := polynomials.as_linear(size.reduced)) and linear[1] > 0:
            atom, factor, constant = linear
            bound = -((constant - 1) // factor)
            lowest[atom] = max(lowest.get(atom, bound), bound)
        elif len(size.reduced) == 1 and size.reduced[0][1] > 0:
            lowest |= {atom: 1 for atom in size.reduced[0][0] if lowest.get(atom) == 0}
    found = polynomials.lower_bound(margin.reduced, lowest)
    return found is not None and found >= 0
