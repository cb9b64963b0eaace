"""Compiles `isinstance` and its kin. Most are settled at compile time, and narrow unions."""

from __future__ import annotations

import types as python_types
import typing
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from relight.errors import an
from relight.frontend import markers
from relight.frontend.python.core import constants
from relight.frontend.python.core.compiler import Compiler, Test, require_class, uncast
from relight.frontend.python.datamodel import members
from relight.frontend.python.inference.bounds import (
    ANY_REAL,
    DTYPE,
    REALS,
    ClassBound,
    admits,
    is_function,
)
from relight.frontend.python.inference.examples import Examples, UndeterminedError
from relight.frontend.python.nn import modules
from relight.frontend.python.operators import comparisons, subscripts
from relight.frontend.python.source.torch_names import (
    TENSOR_CLASSES,
    TORCH,
    TorchName,
    real_object,
    translated,
)
from relight.ir import kinds
from relight.ir.graph import Value
from relight.tensor.dtypes import DType
from relight.types.python import (
    CLASS,
    NESTED,
    SIZE,
    ExceptionType,
    IteratorType,
    RRefType,
    StaticType,
)
from relight.types.structural import (
    ANY,
    BOOL,
    COMPLEX,
    DEVICE,
    FLOAT,
    INT,
    NEVER,
    NUMBER,
    TENSOR,
    DictType,
    FutureType,
    ListType,
    TupleType,
    Type,
    alternatives,
    union,
)
from relight.types.subtyping import is_subtype
from relight.values.references import RRef

_TORCH_CLASSES: dict[Type, Any] = {
    TENSOR: TORCH.Tensor,
    DTYPE: TORCH.dtype,
    DEVICE: TORCH.device,
    SIZE: TORCH.Size,
}


def class_of(type_: Type) -> Any:
    """What `type` gives for a value of a type that is no union, if that is known."""
    if isinstance(type_, StaticType):
        return type(type_.value)
    if isinstance(type_, RRefType):
        return RRef
    if isinstance(type_, (IteratorType, FutureType)):
        return Iterator if isinstance(type_, IteratorType) else markers.Future
    return _TORCH_CLASSES.get(type_) or (
        python_types.FunctionType if is_function(type_) else members.python_class(type_)
    )


def real_class_of(type_: Type) -> Any:
    """Like `class_of`, with PyTorch's own classes. Without torch, their nearest bases serve."""
    class_ = TORCH.nn.Sequential if modules.is_sequential_slice(type_) else class_of(type_)
    if not isinstance(class_, TorchName):
        return class_
    return real_object(class_) or {TENSOR: Collection, SIZE: tuple}.get(type_, object)


def classes_in(c: Compiler, value: Value) -> list[Any]:
    def flat(given: Any) -> Iterator[Any]:
        if typing.get_origin(given) in (typing.Union, python_types.UnionType):
            given = typing.get_args(given)
        if type(given) is tuple:
            yield from (each for part in given for each in flat(part))
        elif given is None:
            yield type(None)
        else:
            yield TORCH.Tensor if given is markers.Tensor else translated(given)

    return list(flat(subscripts.static_object(c, value)))


def _is_instance(c: Compiler, type_: Type, wanted: Any) -> bool:
    if isinstance(wanted, TorchName):
        real = real_object(wanted)
        if not (isinstance(real, type) and translated(real) is real):
            return class_of(type_) is wanted
        wanted = real
    if type_ is TENSOR and getattr(wanted, "__module__", "") == "torch.nn.parameter":
        raise c.unsupported(f"asking whether a tensor is {an(wanted.__name__)}")
    if typing.get_args(wanted):
        return _has_items(type_, c.annotations.bound(wanted))
    wanted = typing.get_origin(wanted) or wanted
    if not isinstance(wanted, type):
        raise c.error(f"`isinstance` takes classes, not `{wanted}`")
    is_untold = (
        wanted is OrderedDict
        if isinstance(type_, DictType)
        else isinstance(type_, IteratorType)
        and hasattr(wanted, "__next__")
        and wanted is not Iterator
    )
    if is_untold:
        raise c.unsupported(f"asking whether {an(type_)} is {an(wanted.__name__)}")
    class_ = real_class_of(type_)
    try:
        return wanted in (object, Any) or (isinstance(class_, type) and issubclass(class_, wanted))
    except TypeError as fault:
        raise c.error(str(fault)) from None


def _has_items(type_: Type, bound: Type) -> bool:
    """Whether a type is a `List[int]` or the like. Here an int does not pass for a float."""
    if len(alternatives(type_)) != 1:
        return all(_has_items(part, bound) for part in alternatives(type_))
    if len(alternatives(bound)) > 1:
        return any(_has_items(type_, part) for part in alternatives(bound))
    if bound.parts and type(type_) is type(bound) and len(bound.parts) == len(type_.parts):
        return all(map(_has_items, type_.parts, bound.parts))
    return (
        admits(bound, type_)
        if isinstance(bound, ClassBound) or bound is INT
        else is_subtype(type_, bound)
    )


def is_instance(c: Compiler, value: Value, classes: Sequence[Any]) -> Value:
    if value.type is ANY:
        return _of_any(c, value, classes)
    if answer := _of_module_slice(c, value, classes):
        return answer
    if TENSOR in alternatives(value.type) and TORCH.Tensor not in classes:
        paths = (
            each.path.removeprefix("torch.") for each in classes if isinstance(each, TorchName)
        )
        if dtypes := tuple(filter(None, map(TENSOR_CLASSES.get, paths))):
            return _of_old_class(c, value, classes, dtypes)
    if value.type is NESTED:
        possible = union((ANY_REAL, ListType(NESTED)))
        accepted = [
            part for part in possible.parts if any(_is_instance(c, part, each) for each in classes)
        ]
        return c.has_type(value, accepted, union(p for p in possible.parts if p not in accepted))
    accepted = [
        part
        for part in alternatives(value.type)
        if any(_is_instance(c, part, each) for each in classes)
    ]
    if (
        complex in classes
        and {*REALS} <= {*alternatives(value.type)}
        and not {FLOAT, COMPLEX} & {*accepted}
    ):
        return _of_item(c, value, accepted)
    # A caught exception may be of a subclass of its type.
    errors = [
        part
        for part in alternatives(value.type)
        if isinstance(part, ExceptionType) and part not in accepted
    ]
    heirs = [
        ExceptionType(each)
        for each in classes
        if isinstance(each, type) and issubclass(each, BaseException)
    ]
    if errors and heirs:
        return c.has_type(value, [*accepted, *heirs], value.type)
    return c.has_type(value, accepted)


def _of_item(c: Compiler, value: Value, accepted: Sequence[Type]) -> Value:
    """`item` is typed as giving a real number, but gives a complex one for a complex tensor."""
    origin = uncast(value)
    if origin.type is not NUMBER:
        is_complex = c.has_type(c.cast(value, ANY), [COMPLEX], ANY)
        c.when(is_complex, lambda: c.refuse("`isinstance` of a complex `item` that was passed on"))
        return c.has_type(value, accepted)
    result = c.has_type(origin, [*accepted, COMPLEX], NUMBER)
    rest = union(part for part in alternatives(value.type) if part not in accepted)
    c.tests[result] = Test(value, value.type, rest)
    return result


def _of_module_slice(c: Compiler, value: Value, classes: Sequence[Any]) -> Value | None:
    """A slice of a container of modules has that container's class, but the type of a tuple."""

    def passes(type_: Type) -> bool:
        return any(_is_instance(c, type_, each) for each in classes)

    if container := c.sliced_from.get(uncast(value)):
        return c.constant(passes(container))
    if getattr(uncast(value).definer, "kind", "") != kinds.TUPLE_CONSTRUCT:
        for part in filter(lambda each: isinstance(each, TupleType), alternatives(value.type)):
            for container in alternatives(c.facts.get(("slice of", part))):
                if passes(container) != passes(part):
                    raise c.unsupported(
                        f"asking for the class of what may be a slice of {an(container)}",
                        "ask in the function that takes the slice",
                    )
    return None


def _of_old_class(
    c: Compiler, value: Value, classes: Sequence[Any], dtypes: tuple[DType, ...]
) -> Value:
    """`isinstance(x, torch.FloatTensor)` asks about the dtype."""
    if value.type is TENSOR:
        given = constants.from_python(c, dtypes), c.attribute(value, "dtype")
        return comparisons.contains(c, *given)
    result = c.split(value, lambda one: is_instance(c, one, classes))
    others = (p for p in alternatives(value.type) if any(_is_instance(c, p, k) for k in classes))
    c.tests[result] = Test(value, union((TENSOR, *others)), value.type)
    return result


def _of_any(c: Compiler, value: Value, classes: Sequence[Any]) -> Value:
    accepted: list[Type] = []
    # An array that is passed in becomes a tensor.
    for position, each in enumerate(each for each in classes if each is not np.ndarray):
        try:
            found = Examples(c.program).of_bound(c.annotations.bound(each), c.stable_key(position))
        except UndeterminedError:
            found = NEVER
        accepted += [*alternatives(found), *[BOOL] * (found is INT)]
    return c.has_type(value, accepted, ANY)


def isinstance_(c: Compiler, value: Value, classes: Value, /) -> Value:
    if c.must_split(classes):
        return c.split(classes, lambda one: isinstance_(c, value, one))
    return is_instance(c, value, classes_in(c, classes))


def issubclass_(c: Compiler, class_: Value, classes: Value, /) -> Value:
    if c.must_split(class_):
        return c.split(class_, lambda one: issubclass_(c, one, classes))
    bases = tuple(classes_in(c, classes))
    if class_.type.python_class is type:
        return c.op("py::issubclass", class_, c.static(bases, "classes"))
    target = subscripts.static_object(c, class_)
    if not all(isinstance(each, type) for each in (target, *bases)):
        raise c.error("`issubclass` takes classes")
    return c.constant(issubclass(target, bases))


def having(c: Compiler, value: Value, holds: Callable[[Type], bool]) -> Value:
    return c.has_type(value, list(filter(holds, alternatives(value.type))))


def _is_ordered(c: Compiler, mapping: Value) -> Value:
    """Whether a dict is an `OrderedDict`, which its type does not say."""
    maker = getattr(uncast(mapping).definer, "kind", "")
    if maker in ("py::OrderedDict", kinds.DICT_CONSTRUCT):
        return c.constant(maker == "py::OrderedDict")
    is_ordered = c.op("py::is_ordered", mapping)
    if c.facts.holds(("may be ordered", mapping.type)):
        return is_ordered
    # A constant keeps the branches for other classes dead. A later call may still bring one.
    c.when(is_ordered, lambda: c.refuse("`type` of an `OrderedDict` in code compiled for a `dict`"))
    return c.constant(False)


def has_class(c: Compiler, value: Value, wanted: Sequence[Any]) -> Value:
    """`type(value) is ...`, for a value whose type tells its class or is a dict."""
    dicts = [part for part in alternatives(value.type) if isinstance(part, DictType)]
    if not dicts or wanted not in ([dict], [OrderedDict]):
        return having(c, value, lambda part: [class_of(part)] == wanted)

    def test(one: Value) -> Value:
        if not isinstance(one.type, DictType):
            return c.constant(False)
        return c.negated(_is_ordered(c, one)) if wanted == [dict] else _is_ordered(c, one)

    if not c.must_split(value):
        return test(value)
    result = c.split(value, test)
    is_exact = wanted == [dict] and not any(c.facts.holds(("may be ordered", d)) for d in dicts)
    rest = union(part for part in alternatives(value.type) if not (is_exact and part in dicts))
    if not result.is_constant:
        c.tests[result] = Test(value, union(dicts), rest)
    return result


def type_of(c: Compiler, value: Value, /) -> Value:
    if c.must_split(value):
        return c.split(value, lambda one: type_of(c, one))
    if isinstance(value.type, ExceptionType) or value.type in (NESTED, ANY):
        return c.op("py::class_of", value, result=CLASS)
    require_class(c, value)
    if isinstance(value.type, DictType):
        ordered, plain = (partial(constants.from_python, c, each) for each in (OrderedDict, dict))
        return c.choose(_is_ordered(c, value), ordered, plain)
    return constants.from_python(c, class_of(value.type))
