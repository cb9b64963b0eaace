"""Primitives: the few things that are really done to tensors.

Each has a shape rule, which also checks its arguments, and a NumPy body. While a tracer is
active, calls go to it instead; that is how the native engine sees through every operator.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from relight.tensor.array_counter import counted, reserve
from relight.tensor.budget import STEP_BYTES, current_budget
from relight.tensor.core import Array, Tensor, adopt, adopt_as
from relight.tensor.dtypes import DType
from relight.tensor.layout import Dims, contiguous_strides

if TYPE_CHECKING:
    from relight.tensor.updates import Update


class Form(NamedTuple):
    """What a shape rule says of a result. Without strides, it is contiguous."""

    dtype: DType
    sizes: Dims
    strides: Dims | None = None

    @property
    def ndim(self) -> int:
        return len(self.sizes)


class Tracer(Protocol):
    def apply(self, primitive: Primitive, args: tuple[Any, ...]) -> Tensor: ...

    def write(self, target: Tensor, source: Tensor) -> None: ...

    def write_part(self, target: Tensor, update: Update) -> None: ...

    def read(self, tensor: Tensor) -> Array:
        """The tensor's values, on which the rest of the call may then depend."""

    def measure(self, count: Tensor, is_size: bool) -> int:
        """See `compaction.measured`."""


TRACER: ContextVar[Tracer | None] = ContextVar("tracer", default=None)
current_tracer = TRACER.get


class UntraceableError(Exception):
    """The call cannot be recorded; the message says why. Never reaches the user."""


def forbid_tracing(reason: str) -> None:
    tracer = current_tracer()
    # A gradient tape is a tracer too, but only minds what the one inside it minds.
    if getattr(tracer, "inner", tracer) is not None:
        raise UntraceableError(reason)


class Primitive:
    """`body` takes the arguments of `rule`, and returns values that nothing else holds."""

    def __init__(self, name: str, rule: Callable[..., Form], body: Callable[..., Any]) -> None:
        self.name = name
        self.rule = rule
        self.body = body

    def __call__(self, *args: Any) -> Tensor:
        tracer = current_tracer()
        return self.run(*args) if tracer is None else tracer.apply(self, args)

    def run(self, *args: Any) -> Tensor:
        form = self.rule(*args)
        if (budget := current_budget()) is None:
            return self._compute(form, args)
        budget.spend(STEP_BYTES)
        reserve(*form.sizes, width=form.dtype.size)
        return counted(self._compute(form, args))

    def _compute(self, form: Form, args: tuple[Any, ...]) -> Tensor:
        dtype, sizes, strides = form
        if strides is None or strides == contiguous_strides(sizes):
            return adopt(self.body(*args), dtype)
        return adopt_as(self.body(*args), dtype, sizes, strides)

    def __repr__(self) -> str:
        return self.name


def primitive(rule: Callable[..., Form]) -> Callable[[Callable[..., Any]], Primitive]:
    """Makes a primitive of a NumPy body."""
    return lambda body: Primitive(body.__name__, rule, body)


def read(tensor: Tensor) -> Array:
    """The values of `tensor`, for an operator whose course depends on them.

    A tensor that requires grad is refused, since no gradient could follow its values.
    """
    tracer = current_tracer()
    return tensor.array if tracer is None else tracer.read(tensor)


def read_detached(tensor: Tensor) -> Array:
    """Like `read`, where PyTorch too lets the values go with no gradient, as in `item`."""
    tracer = current_tracer()
    return tensor.array if tracer is None else tracer.read(tensor.detached())
