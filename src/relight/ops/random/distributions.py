"""Operators that draw from continuous distributions, and those that seed them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from relight.errors import runtime_error
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.support import promoted, require_floating, without_grad
from relight.ops.tensors.conversion import FORMAT
from relight.ops.tensors.creation import OPTIONS, form_like, new_form
from relight.tensor import parts
from relight.tensor.core import Tensor
from relight.tensor.dtypes import FLOAT32, FLOAT64, Category
from relight.tensor.layout import broadcast_sizes, contiguous_strides, is_contiguous
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import write
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.primitives.randomness import Draw, Generator, draw, reseed
from relight.tensor.primitives.reductions import everywhere
from relight.tensor.promotion import as_tensor, cast

GENERATOR = "Generator? generator=None"

# Takes a generator, the form of a result and parameters. Gives its elements, in memory order.
Distribution = Callable[..., Tensor]
_BLOCKS = {FLOAT32: Draw.SINGLE_BLOCKS, FLOAT64: Draw.DOUBLE_BLOCKS}


def drawn(
    distribution: Distribution, form: Form, generator: Generator | None, *parameters: Any
) -> Tensor:
    values = cast(distribution(generator, form, *parameters), form.dtype)
    return values.view(form.sizes, form.strides or contiguous_strides(form.sizes))


def _form_of(tensor: Tensor) -> Form:
    return Form(tensor.dtype, *p.result_layout([tensor]))


def redraw(distribution: Distribution, self: Tensor, *args: Any) -> Tensor:
    """`args` are the parameters and then the generator."""
    form = _form_of(self)
    if distribution is _normal and not self.is_contiguous:
        # PyTorch fills no view with gaps by blocks, but its form may be contiguous.
        distribution = functools.partial(_normal, may_be_in_blocks=False)
    write(self, drawn(distribution, form, args[-1], *args[:-1]))
    return self


def register_fill(name: str, parameters: str, distribution: Distribution, pure: str = "") -> None:
    """Registers the operator that fills a tensor in place, and the one that gives a new tensor."""
    base, dot, overload = name.partition(".")
    rest = f"self{parameters}, *, {GENERATOR}) -> Tensor"
    register(
        f"aten::{base}_{dot}{overload}(Tensor(a!) {rest}(a!)",
        functools.partial(redraw, distribution),
    )
    register(
        f"aten::{pure or name}(Tensor {rest}",
        lambda self, *args: drawn(distribution, _form_of(self), args[-1], *args[:-1]),
    )


def register_factory(
    signature: str, distribution: Distribution, generator_overload: str, options: str = OPTIONS
) -> None:
    """The parameters come before the size of a new tensor, or after the tensor that it is like."""
    name, _, arguments = signature.partition("(")
    is_like = "_like" in name
    options = f"{options}, {FORMAT}" if is_like else options
    count = arguments.count(",") + 1

    def make(*args: Any) -> Tensor:
        leading, (generator, *rest) = args[:count], args[count:]
        if is_like:
            return drawn(distribution, form_like(leading[0], *rest), generator, *leading[1:])
        return drawn(
            distribution, new_form(Category.FLOATING, leading[-1], *rest), generator, *leading[:-1]
        )

    register(
        f"aten::{signature}, *, {options}) -> Tensor",
        lambda *args: make(*args[:count], None, *args[count:]),
        traits=Trait.RANDOM,
    )
    register(
        f"aten::{name.partition('.')[0]}.{generator_overload}({arguments}, *, Generator? generator, {options}) -> Tensor",
        make,
    )


def _real_count(form: Form, takes_complex: bool = False) -> int:
    """How many real numbers there are to draw."""
    require_floating("this distribution", form.dtype, takes_complex)
    return math.prod(form.sizes) * (2 if form.dtype.is_complex else 1)


def _paired(values: Tensor, form: Form) -> Tensor:
    if not form.dtype.is_complex:
        return values
    return parts.from_pairs(cast(values, form.dtype.real).view((values.numel // 2, 2), (2, 1)))


def fractions(generator: Generator | None, count: int, is_double: bool = True) -> Tensor:
    """From 0 up to 1, in float64 or float32."""
    kind, dtype = (Draw.DOUBLE, FLOAT64) if is_double else (Draw.SINGLE, FLOAT32)
    return draw(generator, kind, count, dtype)


def _uniform(
    generator: Generator | None, form: Form, low: float = 0.0, high: float = 1.0
) -> Tensor:
    count, dtype = _real_count(form, True), form.dtype.real
    if (low, high) == (0, 1) and not dtype.is_half:
        return _paired(fractions(generator, count, dtype is FLOAT64), form)
    ends = np.array([low, high], dtype.computed_as.numpy)
    if not (low <= high and np.isfinite(ends[1] - ends[0])):
        raise runtime_error(f"{dtype} values cannot be drawn from {low} up to {high}")
    values = fractions(generator, count, dtype is FLOAT64)
    values = cast(p.add(p.multiply(values, float(ends[1] - ends[0])), low), dtype)
    # Rounding must not reach the upper end.
    values = p.where(p.equal(values, dtype.wrap(high)), as_tensor(low, dtype), values)
    return _paired(values, form)


def _normal(
    generator: Generator | None,
    form: Form,
    mean: float = 0.0,
    deviation: float = 1.0,
    may_be_in_blocks: bool = True,
) -> Tensor:
    count, dtype = _real_count(form, True), form.dtype.real
    if not deviation >= 0:
        raise runtime_error(f"a standard deviation cannot be {deviation}")
    kind = Draw.NORMAL
    if may_be_in_blocks and (form.strides is None or is_contiguous(form.sizes, form.strides)):
        kind = _BLOCKS.get(dtype, Draw.HALF_BLOCKS)
    scale = deviation / math.sqrt(2) if form.dtype.is_complex else deviation
    if (mean, scale) == (0, 1):
        return _paired(draw(generator, kind, count, dtype.computed_as), form)
    return _paired(p.add(p.multiply(draw(generator, kind, count, FLOAT64), scale), mean), form)


def _positive(name: str, value: float) -> float:
    if not value > 0:
        raise runtime_error(f"a distribution's `{name}` must be positive, not {value}")
    return value


def exponential(generator: Generator | None, form: Form, rate: float = 1.0) -> Tensor:
    scale = -1 / _positive("lambd", rate)
    return p.multiply(p.log1p(p.negate(fractions(generator, _real_count(form)))), scale)


def _cauchy(generator: Generator | None, form: Form, median: float, scale: float) -> Tensor:
    _positive("sigma", scale)
    angles = p.multiply(p.subtract(fractions(generator, _real_count(form)), 0.5), math.pi)
    return p.add(p.multiply(p.tan(angles), scale), median)


def _log_normal(generator: Generator | None, form: Form, mean: float, deviation: float) -> Tensor:
    _positive("std", deviation)
    values = draw(generator, Draw.NORMAL, _real_count(form), FLOAT64)
    return p.exp(p.add(p.multiply(values, deviation), mean))


register_fill("uniform", ", float from=0., float to=1.", _uniform)
register_fill("normal", ", float mean=0., float std=1.", _normal, "normal_functional")
register_fill("exponential", ", float lambd=1.", exponential)
register_fill("cauchy", ", float median=0., float sigma=1.", _cauchy)
register_fill("log_normal", ", float mean=1., float std=2.", _log_normal)
for _signature, _distribution in (
    ("uniform_(Tensor(a!) tensor, float a, float b", _uniform),
    ("normal_(Tensor(a!) tensor, float mean, float std", _normal),
):
    register(
        f"aten::_no_grad_{_signature}, {GENERATOR}) -> Tensor(a!)",
        without_grad(functools.partial(redraw, _distribution)),
    )
for _name in ("rand", "randn"):
    _distribution = _normal if _name == "randn" else _uniform
    register_factory(f"{_name}(SymInt[] size", _distribution, "generator")
    register_factory(f"{_name}_like(Tensor self", _distribution, "generator")


@operator(
    f"aten::normal.Tensor_float(Tensor mean, float std=1., *, {GENERATOR}) -> Tensor",
    f"aten::normal.float_Tensor(float mean, Tensor std, *, {GENERATOR}) -> Tensor",
    f"aten::normal.Tensor_Tensor(Tensor mean, Tensor std, *, {GENERATOR}) -> Tensor",
)
def normal(mean: Operand, deviation: Operand, generator: Generator | None) -> Tensor:
    tensors = [each for each in (mean, deviation) if isinstance(each, Tensor)]
    form = Form(tensors[0].dtype, broadcast_sizes(tensors[0].sizes, tensors[-1].sizes))
    if not isinstance(deviation, Tensor):
        noise = drawn(_normal, form, generator, 0.0, deviation)
    elif deviation.dtype.is_complex or not everywhere(p.greater_equal(deviation, 0)):
        raise runtime_error("a standard deviation must be real, and cannot be negative")
    else:
        noise = promoted(p.multiply, drawn(_normal, form, generator), deviation, scales=True)
    # As in PyTorch, no gradient reaches the parameters.
    return cast(promoted(p.add, noise, mean), form.dtype).detached()


@operator(
    f"aten::normal.float_float(float mean, float std, SymInt[] size, *, {GENERATOR}, {OPTIONS}) -> Tensor"
)
def normal_of_size(
    mean: float, deviation: float, size: list[int], generator: Generator | None, *options: Any
) -> Tensor:
    return drawn(_normal, new_form(Category.FLOATING, size, *options), generator, mean, deviation)


register("aten::manual_seed(int seed) -> ()", reseed, operands=("seed",), traits=Trait.RANDOM)
