"""Finds the method that `--method` names, to call it or to look at it."""

from __future__ import annotations

import argparse

from relight.api.objects.descriptions import public_methods
from relight.archive.allowance import allowing
from relight.archive.bounds import VIEWING_SECONDS
from relight.archive.survey import survey
from relight.errors import Error, suggestion
from relight.interpreter.engine import as_program
from relight.ir.function import Function
from relight.values.objects import Object


def add_method_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--method",
        metavar="NAME",
        help="a method, or a submodule's, such as `encoder.forward` (default: forward)",
    )


def add_viewing_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("archive", metavar="ARCHIVE")
    add_method_argument(parser)
    parser.add_argument(
        "--passes",
        action="store_true",
        help="show it with calls inlined, constants folded and dead code removed",
    )


def viewed_method(options: argparse.Namespace) -> Function:
    """Its archive need not be one that relight can run."""
    _, function = find_method(survey(options.archive).module, options.method, with_hooks=False)
    if not options.passes:
        return function
    from relight.passes.pipeline import optimize

    with allowing(VIEWING_SECONDS):
        optimized = as_program(lambda: function.graph).copy()
        as_program(optimize, optimized)
    return function.derived(function.schema, optimized)


def find_method(root: Object, path: str | None, with_hooks: bool) -> tuple[Object, Function]:
    """A path that ends at a module means its `forward`."""
    owner, steps = root, path.split(".") if path else []
    while steps and steps[0] in owner.type.slots and isinstance(owner[steps[0]], Object):
        owner = owner[steps.pop(0)]
    class_, name = owner.type, ".".join(steps)
    found = class_.methods.get(name or "forward")
    if with_hooks and not name:
        found = class_.call_with_hooks or found
    if isinstance(found, Function):
        return owner, found
    if name in class_.slots:
        raise Error(f"`{path}` is not a method")
    name, methods = steps[0] if steps else "forward", public_methods(class_)
    inner = (key for key in class_.slots if isinstance(owner[key], Object))
    hint = suggestion(name, [*methods, *inner]) or f"its methods: {', '.join(methods) or 'none'}"
    raise Error(f"{class_.short_name} has no method `{name}`; {hint}")
