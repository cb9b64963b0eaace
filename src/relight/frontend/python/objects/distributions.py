"""`torch.distributions`. Each compiles from PyTorch's source, but for the parts replaced here.

Those look attributes up by computed names, catch exceptions or make cycles, which compiled code or
an archive cannot.
"""

from __future__ import annotations

import inspect
from types import FunctionType
from typing import Any

from relight.errors import an
from relight.frontend.python.core import constants
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.handlers import handles
from relight.frontend.python.datamodel import members
from relight.frontend.python.inference.bounds import user_class
from relight.frontend.python.inference.classes import find_member
from relight.frontend.python.objects import construction
from relight.frontend.python.source import torch_prelude
from relight.frontend.python.source.torch_names import TORCH as torch
from relight.frontend.python.source.torch_names import real_object
from relight.ir.graph import Value
from relight.types.structural import TENSOR
from relight.values.instances import InstanceType

_PACKAGE = "torch.distributions."
_BASE = f"{_PACKAGE}distribution"


def substitute_for(c: Compiler, callee: FunctionType | type) -> Any:
    if not str(callee.__module__).startswith(_PACKAGE):
        return None
    if (c.definition.name, callee.__name__) == ("TransformedDistribution.__init__", "Independent"):
        return _merged_independent
    return _SUBSTITUTES.get(callee.__qualname__)


def is_constraint(value: Any) -> bool:
    return type(value).__module__ == f"{_PACKAGE}constraints"


def is_lazy(member: Any) -> bool:
    return (type(member).__module__, type(member).__name__) == (f"{_PACKAGE}utils", "lazy_property")


def compute_lazily(c: Compiler, owner: Value, member: Any) -> Value:
    # `probs` is computed from `logits` and `logits` from `probs`, but one of them has been given.
    if c.program.is_compiling(member.wrapped):
        c.fail(RecursionError, f"`{member.wrapped.__name__}` is computed from itself")
    given = Arguments([c.constant(True), c.static(member.wrapped), owner])
    return c.call_function(torch_prelude.in_gradient_mode, given)


def _defines(distribution: Value, name: str) -> Any:
    """The member that its class has in place of the base's, which only raises."""
    found = find_member(user_class(distribution.type) or object, name)
    return found[1] if found and found[0].__module__ != _BASE else None


def _check_parameters(distribution: Any) -> None: ...
def _has_support(distribution: Any) -> Any: ...
def _blank(distribution: Any) -> Any: ...
def _divergence(p: Any, q: Any) -> Any: ...


@handles(_check_parameters)
def _compile_checks(c: Compiler, distribution: Value) -> None:
    type_, table = distribution.type, _defines(distribution, "arg_constraints")
    if not (table and isinstance(type_, InstanceType)):
        return
    is_computed = isinstance(table, property)
    names = inspect.signature(type_.original).parameters if is_computed else table
    for name in names:
        with c.variant(name):
            if is_computed:
                _check_computed(c, distribution, type_, name)
            elif type(table[name]).__name__ not in ("_Dependent", "_DependentProperty"):
                _check(c, distribution, name, constants.from_python(c, table[name]))


def _check_computed(c: Compiler, distribution: Value, type_: InstanceType, name: str) -> None:
    """The keys of a table that is computed are not known, but each is a parameter's name."""
    if (
        c.program.classes.has_attribute(type_, name)
        and c.attribute(distribution, name).type is TENSOR
    ):
        table = c.attribute(distribution, "arg_constraints")
        _check(c, distribution, name, c.call_method(table, "get", Arguments([c.constant(name)])))


def _check(c: Compiler, distribution: Value, name: str, constraint: Value) -> None:
    def require() -> None:
        what = c.constant(
            f"the parameter `{name}` of {an(distribution.type)} breaks its constraint"
        )
        c.call_static(_require, Arguments([constraint, c.attribute(distribution, name), what]))

    if is_lazy(_defines(distribution, name)):
        c.when(members.is_assigned(c, distribution, name), require)
    else:
        require()


handles(_has_support)(lambda c, distribution: c.constant(bool(_defines(distribution, "support"))))


@handles(_blank)
def _compile_blank(c: Compiler, distribution: Value) -> Value:
    assert isinstance(distribution.type, InstanceType)
    c.program.classes.note_instance(distribution.type, frozenset())
    return construction.allocate(c, distribution.type.original)


@handles(_divergence)
def _compile_divergence(c: Compiler, p: Value, q: Value) -> Value:
    """The classes are known, so PyTorch's registry is consulted now."""
    if c.must_split(p):
        return c.split(p, lambda one: _compile_divergence(c, one, q))
    if c.must_split(q):
        return c.split(q, lambda one: _compile_divergence(c, p, one))
    classes = (user_class(each.type) or object for each in (p, q))
    formula = real_object(torch.distributions.kl._dispatch_kl)(*classes)
    if formula is NotImplemented:
        c.fail(NotImplementedError, f"there is no formula for KL({p.type} || {q.type})")
    return c.call_static(formula, Arguments([p, q]))


# Like those of the prelude, the class and the functions below are compiled and never called.


def _require(constraint: Any, value: Any, message: str) -> None:
    if constraint is not None and not constraint.check(value).all():
        raise ValueError(message)


class _Distribution:
    _validate_args: Any

    def __init__(self, batch_shape: Any = (), event_shape: Any = (), validate_args: Any = None):
        self._batch_shape = torch.Size(batch_shape)
        self._event_shape = torch.Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            _check_parameters(self)


def _validate_sample(self: Any, value: Any) -> None:
    if not isinstance(value, torch.Tensor):
        raise ValueError("the value must be a tensor")
    shape, event_shape = value.shape, self._event_shape
    if shape[len(shape) - len(event_shape) :] != event_shape:
        raise ValueError(f"a value of shape {shape} does not end in the event shape, {event_shape}")
    whole = self._batch_shape + event_shape
    for back in range(1, min(len(shape), len(whole)) + 1):
        if shape[-back] != whole[-back] and shape[-back] != 1 and whole[-back] != 1:
            raise ValueError(f"a value of shape {shape} does not broadcast with {whole}")
    if _has_support(self):
        _require(self.support, value, "the value is not within the support of the distribution")


def _instance_to_fill(self: Any, cls: Any, _instance: Any = None) -> Any:
    return _blank(self) if _instance is None else _instance


def _broadcast_all(*values: Any) -> Any:
    dtype = torch.get_default_dtype()
    for value in values[::-1]:
        if isinstance(value, torch.Tensor):
            dtype = value.dtype
    return torch.broadcast_tensors([_as_tensor(value, dtype) for value in values])


def _as_tensor(value: Any, dtype: Any) -> Any:
    if isinstance(value, (int, float)):
        return torch.tensor(value, dtype=dtype)
    if isinstance(value, torch.Tensor):
        return value
    raise ValueError("the parameters of a distribution must be numbers or tensors")


class _IndependentConstraint:
    def __init__(self, base_constraint: Any, reinterpreted_batch_ndims: int) -> None:
        """Two of them merge, since an archive has no class that holds its own kind."""
        if isinstance(base_constraint, torch.distributions.constraints.independent):
            reinterpreted_batch_ndims += base_constraint.reinterpreted_batch_ndims
            base_constraint = base_constraint.base_constraint
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims


def _merged_independent(base: Any, count: int) -> Any:
    """Likewise, for the `Independent` in which a `TransformedDistribution` may wrap its base."""
    if isinstance(base, torch.distributions.Independent):
        count += base.reinterpreted_batch_ndims
        base = base.base_dist
    return torch.distributions.Independent(base, count)


def _inverse(self: Any) -> Any:
    return torch.distributions.transforms._InverseTransform(self)


_SUBSTITUTES = {
    "Distribution.__init__": _Distribution.__init__,
    "Distribution._get_checked_instance": _instance_to_fill,
    "Distribution._validate_sample": _validate_sample,
    "Transform.inv": _inverse,
    "_IndependentConstraint.__init__": _IndependentConstraint.__init__,
    "broadcast_all": _broadcast_all,
    "kl_divergence": _divergence,
}
