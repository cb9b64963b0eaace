"""Derives an operator's `out=` form from its plain one."""

from __future__ import annotations

import functools
import string
from collections.abc import Callable
from typing import Any

from relight.errors import runtime_error, unsupported
from relight.tensor.core import Tensor
from relight.tensor.layout import is_dense
from relight.tensor.primitives.movement import write
from relight.tensor.promotion import cast
from relight.tensor.resizing import resize
from relight.types.schema import Alias, Argument, Schema
from relight.types.structural import TENSOR

# A factory's `out=` form lacks these, and takes them from `out`.
OPTIONS = ("dtype", "layout", "device", "pin_memory")
# Given no `dtype`, these accumulate in that of `out`.
_ACCUMULATING = ("sum", "nansum", "prod", "mean", "cumsum", "cumprod")


@functools.cache
def _listed() -> tuple[dict[str, str], frozenset[str]]:
    from relight.ops.registry.out_list import CASTING, FORMS

    forms = {name: form for form, names in FORMS.items() for name in names.split()}
    return forms, frozenset(CASTING.split())


def derive(plain: Schema, function: Callable[..., Any]) -> tuple[Schema, Callable[..., Any]] | None:
    """The schema and the body of the `out=` form, if PyTorch has one."""
    forms, casting = _listed()
    form = forms.get(plain.full_name.removeprefix("aten::"))
    if form is None:
        return None
    overload, *outputs = form.split()
    name, names = plain.name.removeprefix("aten::"), [each.name for each in plain.arguments]
    dropped = [names.index(option) for option in OPTIONS] if set(OPTIONS) <= set(names) else []
    inputs = [each for place, each in enumerate(plain.arguments) if place not in dropped]
    outs, returns = [], []
    for letter, output in zip(string.ascii_lowercase, outputs):
        alias = Alias(frozenset(letter), frozenset(letter), is_written=True)
        argument, _, result = output.partition(":")
        outs.append(Argument(argument, TENSOR, keyword_only=True, alias=alias))
        returns.append(Argument(result, TENSOR, alias=alias))
    dtype_place = names.index("dtype") if dropped or name in _ACCUMULATING else None

    def with_out(*args: Any) -> Any:
        given, targets = list(args[: len(inputs)]), args[len(inputs) :]
        for place in dropped:
            given.insert(place, None)
        if dtype_place is not None:
            if given[dtype_place] not in (None, targets[0].dtype.code):
                raise runtime_error(f"{name}: `dtype` must be that of `out`, {targets[0].dtype}")
            given[dtype_place] = targets[0].dtype.code
        results = function(*given)
        for target, result in zip(targets, results if len(targets) > 1 else [results]):
            _check_dtype(name, target, result, name in casting)
            _store(target, cast(result, target.dtype))
        return targets if len(targets) > 1 else targets[0]

    overload = overload.replace("*", plain.overload)
    return Schema(plain.name, (*inputs, *outs), tuple(returns), overload), with_out


def _check_dtype(name: str, out: Tensor, result: Tensor, casts: bool) -> None:
    if result.dtype.category > out.dtype.category:
        raise runtime_error(f"{name}: a {result.dtype} result cannot go to a {out.dtype} `out`")
    if result.dtype is not out.dtype and not casts:
        # PyTorch rejects most of these, and computes the others in the dtype of `out`.
        raise unsupported(f"a {out.dtype} `out` for the {result.dtype} result of {name}")


def _store(out: Tensor, result: Tensor) -> None:
    if out.sizes != result.sizes:
        resize(out, list(result.sizes))
        if is_dense(result.sizes, result.strides):
            out.become(out.view(result.sizes, result.strides))
    write(out, result)
