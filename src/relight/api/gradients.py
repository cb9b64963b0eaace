"""`relight.grad`."""

from __future__ import annotations

import functools
from collections.abc import Collection
from types import MethodType
from typing import Any, get_args

from relight.api.gradient_graphs import Mode, Request, Selector, differentiated
from relight.api.objects.gradient import Gradient
from relight.api.objects.method import ScriptMethod
from relight.api.objects.module import ScriptModule
from relight.errors import program_error


def grad(
    method: Any,
    argnums: Selector | tuple[Selector, ...] = 0,
    *,
    output: Selector | None = None,
    mode: Mode = "gradient",
    value: bool = False,
) -> Gradient:
    """The gradient of a scalar result by the tensor argument that `argnums` chooses.

    `method` is a loaded module, one of its methods, a script, or another gradient. What is given
    back takes the same arguments. `argnums` is a position, a parameter's name, or "name.key" for
    an entry of a dict. A tuple of those gives a tuple of gradients.

    `output` chooses the entry of a dict or a tuple result to differentiate. It may have any sizes
    if `mode` is "jacobian" or "vjp". A vjp takes one more argument, `cotangent`. With `value`, a
    call gives the method's whole result and then the gradient, as a pair.
    """
    request = Request(argnums, output, mode, value)
    _check(request)
    remake = functools.partial(grad, method, **request._asdict())
    leading: tuple[Any, ...] = ()
    target = method
    if isinstance(method, Gradient):
        target, leading = method._target, method._leading
    elif isinstance(method, MethodType):
        target, leading = method.__func__, (method.__self__,)
    elif isinstance(method, ScriptModule):
        target = method._relight_forward()
    if isinstance(target, ScriptMethod):
        added = _cotangent_name(mode, [formal.name for formal in target._formals])
        transform = functools.partial(differentiated, request=request, bound=1, added=added)
        return Gradient(target._transformed(transform), (), remake)
    # Imported late, so that a loaded module's gradient does not import the Python frontend.
    from relight.api.scripting.functions import ScriptFunction

    if not isinstance(target, ScriptFunction):
        raise program_error(
            TypeError,
            "grad takes a loaded module, one of its methods or a script, "
            f"not {type(method).__name__}",
        )
    added = _cotangent_name(mode, [*target._definition.signature.parameters, *target._added])
    transform = functools.partial(differentiated, request=request, bound=len(leading), added=added)
    return Gradient(target._transformed(transform, added), leading, remake)


def _check(request: Request) -> None:
    argnums, output, mode, value = request
    if not request.selectors or not all(type(each) in (int, str) for each in request.selectors):
        raise program_error(
            TypeError, f"`argnums` is an int, a name or a tuple of ints and names, not {argnums!r}"
        )
    if output is not None and type(output) not in (int, str):
        raise program_error(TypeError, f"`output` is an int or a string, not {output!r}")
    if mode not in get_args(Mode):
        raise program_error(ValueError, f"`mode` is one of {get_args(Mode)}, not {mode!r}")
    if type(value) is not bool:
        raise program_error(TypeError, f"`value` is True or False, not {value!r}")


def _cotangent_name(mode: Mode, taken: Collection[str]) -> str | None:
    name = "cotangent"
    while name in taken:
        name += "_"
    return name if mode == "vjp" else None
