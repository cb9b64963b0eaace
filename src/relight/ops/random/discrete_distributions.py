"""Operators that draw whole numbers: integers, permutations, coin flips and categories."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from relight.errors import runtime_error
from relight.ops.random.distributions import (
    GENERATOR,
    Distribution,
    drawn,
    exponential,
    fractions,
    redraw,
    register_factory,
    register_fill,
)
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.support import promoted, require_all, require_floating, require_rank
from relight.ops.tensors.creation import INTEGER_OPTIONS, new_form
from relight.ops.tensors.items import to_int
from relight.ops.tensors.sorting import topk
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT64, DType
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import literal
from relight.tensor.primitives.randomness import Draw, Generator, draw, running_shares, source
from relight.tensor.primitives.reductions import everywhere, product, total
from relight.tensor.primitives.searching import insertion_points
from relight.tensor.promotion import cast
from relight.tensor.sizes import is_symbolic

_DIGITS = {FLOAT16: 11, BFLOAT16: 8, FLOAT32: 24, FLOAT64: 53}
# A range this wide draws 64 bits, since 32 bits modulo its width would be too biased.
_WIDE_RANGE = 1 << 28
_LOWEST = -1 << 63


def _largest_whole(dtype: DType) -> int:
    """The number up to which `dtype` holds every whole number."""
    if dtype.is_complex:
        raise runtime_error(f"whole numbers cannot be drawn in {dtype}")
    return 1 << _DIGITS[dtype] if dtype.is_floating else int(dtype.bound(True))


def _offsets(generator: Generator | None, form: Form, bound: int, is_wide: bool) -> Tensor:
    """From 0 up to `bound`, which may be as large as 2**64. They wrap around in int64."""
    if not is_symbolic(bound) and bound >= -_LOWEST:
        bound -= 1 << 64
    kind = Draw.WIDE if is_wide else Draw.NARROW
    return draw(generator, kind, math.prod(form.sizes), INT64, bound)


def _inwards(dtype: DType, end: int, direction: int) -> int:
    """Moves one end of a range as PyTorch does, so that no draw is rounded to a float outside it.

    `direction` is 1 for the first number of the range, and -1 for the one after its last.
    """
    inner = end + direction
    nearest = np.int64(inner).astype(dtype.computed_as.numpy).astype(dtype.numpy)
    rounded = int(max(-dtype.largest, min(float(nearest), dtype.largest)))
    if rounded >= end if direction > 0 else rounded < end:
        return end
    return rounded + direction * (1 << abs(inner).bit_length() - _DIGITS[dtype])


def _integers(generator: Generator | None, form: Form, low: int, high: int | None) -> Tensor:
    dtype, most = form.dtype, _largest_whole(form.dtype)
    if (low, high) == (_LOWEST, None) and dtype in (INT64, FLOAT64, FLOAT32, BFLOAT16):
        return _offsets(generator, form, 1 << 64, True)
    first, end = low, most + 1 if high is None else high
    if dtype.is_floating and (-first > most or end - 1 > most):
        first, end = _inwards(dtype, int(first), 1), _inwards(dtype, int(end), -1)
        most = min(int(dtype.largest), -_LOWEST - 1)
    lowest = -most - 1 if dtype.is_floating else dtype.bound(False)
    if not lowest <= first < end <= most + 1:
        raise runtime_error(f"{dtype} values cannot be drawn from {low} up to {high or end}")
    return p.add(_offsets(generator, form, end - first, end - first >= _WIDE_RANGE), first)


def _below(generator: Generator | None, form: Form, high: int | Tensor) -> Tensor:
    return _integers(generator, form, 0, to_int(high) if isinstance(high, Tensor) else high)


def _any_whole(generator: Generator | None, form: Form) -> Tensor:
    return _offsets(generator, form, _largest_whole(form.dtype) + 1, form.dtype.size == 8)


def _geometric(generator: Generator | None, form: Form, chance: float) -> Tensor:
    if not 0 < chance < 1:
        raise runtime_error(f"a geometric distribution needs a `p` between 0 and 1, not {chance}")
    logarithms = p.log(fractions(generator, math.prod(form.sizes)))
    return p.ceil(p.divide(logarithms, math.log1p(-chance)))


def flips(generator: Generator | None, form: Form, chance: float) -> Tensor:
    if not 0 <= chance <= 1:
        raise runtime_error(f"a probability is between 0 and 1, not {chance}")
    return p.less(fractions(generator, math.prod(form.sizes)), chance)


def _uneven_flips(generator: Generator | None, form: Form, chances: Tensor) -> Tensor:
    order = sorted(
        range(len(form.sizes)), key=lambda dim: -form.strides[dim] if form.strides else 0
    )
    values = _parameters("bernoulli", views.broadcast(chances, form.sizes))
    if not everywhere(p.bitwise_and(p.greater_equal(values, 0.0), p.less_equal(values, 1.0))):
        _require_usable("bernoulli", values)
        raise runtime_error("a probability is between 0 and 1")
    levels = fractions(generator, values.numel, values.dtype is FLOAT64)
    return p.less(levels, views.flat(views.pick(values, order)))


def _parameters(name: str, given: Tensor) -> Tensor:
    """Chances, weights or rates. No gradient reaches them."""
    require_floating(name, given.dtype)
    return cast(given.detached(), given.dtype.computed_as)


def _is_usable(parameters: Tensor) -> Tensor:
    return p.bitwise_and(p.greater_equal(parameters, 0.0), p.less(parameters, math.inf))


def _require_usable(name: str, parameters: Tensor) -> None:
    require_all(_is_usable(parameters), f"{name} cannot take a negative number, an infinity or NaN")


register_factory("randint(SymInt high, SymInt[] size", _below, "generator", INTEGER_OPTIONS)
register_factory(
    "randint.low(SymInt low, SymInt high, SymInt[] size",
    _integers,
    "low_generator",
    INTEGER_OPTIONS,
)
register_factory("randint_like(Tensor self, SymInt high", _below, "generator")
register_factory("randint_like.Tensor(Tensor self, Tensor high", _below, "Tensor_generator")
register_factory(
    "randint_like.low_dtype(Tensor self, SymInt low, SymInt high", _integers, "low_generator_dtype"
)
register_fill("random", "", _any_whole)
register_fill("random.to", ", int to", _below)
register_fill("random.from", ", int from, int? to", _integers)
register_fill("geometric", ", float p", _geometric)
for _overload, _chance, _distribution in (
    ("Tensor", "Tensor p", _uneven_flips),
    ("float", "float p=0.5", flips),
):
    register(
        f"aten::bernoulli_.{_overload}(Tensor(a!) self, {_chance}, *, {GENERATOR}) -> Tensor(a!)",
        functools.partial(redraw, _distribution),
    )


@operator(
    f"aten::bernoulli.p(Tensor self, float p, *, {GENERATOR}) -> Tensor",
    f"aten::bernoulli.Tensor(Tensor self, Tensor p, *, {GENERATOR}) -> Tensor",
)
def bernoulli(self: Tensor, chance: Tensor | float, generator: Generator | None) -> Tensor:
    distribution: Distribution = _uneven_flips if isinstance(chance, Tensor) else flips
    return drawn(distribution, Form(self.dtype, self.sizes), generator, chance)


register(
    f"aten::bernoulli(Tensor self, *, {GENERATOR}) -> Tensor",
    lambda self, generator: bernoulli(self, self, generator),
)


def _permutation(generator: Generator | None, form: Form) -> Tensor:
    (count,) = form.sizes
    if count - 1 > _largest_whole(form.dtype):
        raise runtime_error(f"{form.dtype} cannot hold every number below {count}")
    return draw(generator, Draw.PERMUTATION, count, INT64)


@operator(
    f"aten::randperm.generator(SymInt n, *, Generator? generator, {INTEGER_OPTIONS}) -> Tensor"
)
def randperm(count: int, generator: Generator | None, *options: Any) -> Tensor:
    return drawn(_permutation, new_form(INT64, [count], *options), generator)


register(
    f"aten::randperm(SymInt n, *, {INTEGER_OPTIONS}) -> Tensor",
    lambda count, *options: randperm(count, None, *options),
    traits=Trait.RANDOM,
)


@operator(
    f"aten::multinomial(Tensor self, SymInt num_samples, bool replacement=False, *, {GENERATOR}) -> Tensor"
)
def multinomial(self: Tensor, count: int, replaces: bool, generator: Generator | None) -> Tensor:
    require_rank("multinomial", "self", self, 1, 2)
    weights = _parameters("multinomial", self)
    if count <= 0 or (not replaces and count > self.sizes[-1]):
        raise runtime_error(f"multinomial cannot draw {count} of {self.sizes[-1]} categories")
    last = (self.ndim - 1,)
    # One question for both faults, since a plan has to check each answer.
    is_sound = p.bitwise_and(
        product(_is_usable(weights), last), total(p.greater(weights, 0.0), last)
    )
    if not everywhere(is_sound):
        _require_usable("multinomial", weights)
        raise runtime_error("multinomial needs a positive weight in each row")
    if count == 1 or not replaces:
        # Each category waits an exponential time at its own rate, and the earliest win.
        waits = drawn(exponential, Form(self.dtype, *p.result_layout([self])), generator)
        return topk(promoted(p.divide, self, waits), count, -1, True, True)[1]
    sizes = (*self.sizes[:-1], count)
    levels = views.reshape(fractions(generator, math.prod(sizes)), sizes)
    return insertion_points(cast(running_shares(weights), FLOAT64), levels, False)


@operator(f"aten::poisson(Tensor self, {GENERATOR}) -> Tensor")
def poisson(self: Tensor, generator: Generator | None) -> Tensor:
    generator, rates = source(generator), _parameters("poisson", self)
    _require_usable("poisson", rates)
    counts = generator.poisson(rates.array.ravel().tolist())
    return literal(np.array(counts, np.float64).reshape(self.sizes), self.dtype)
