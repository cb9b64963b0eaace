"""Finds the methods that examples name, and tries the examples on a copy of the module."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from relight.api.conversion.arguments import Importer
from relight.api.conversion.inbound import MismatchError
from relight.api.objects.gradient import Gradient
from relight.api.objects.method import ScriptMethod
from relight.api.objects.model import Model
from relight.api.objects.module import ScriptModule
from relight.api.scripting.functions import ScriptFunction
from relight.errors import CompileError, program_error, with_suggestion
from relight.ir.function import Function
from relight.native.dispatch.engine import Engine, Family
from relight.native.library.building import Source
from relight.native.library.coverage.methods import Method
from relight.native.library.coverage.world import NUMBER_KINDS
from relight.ops.builtins.runtime import MUTED
from relight.tensor.primitives.randomness import draw_privately
from relight.values.checkpoint import undone
from relight.values.copying import Copier, deep_copy, replace_capsules
from relight.values.objects import Object
from relight.values.traversal import reachable


class Example(NamedTuple):
    name: str
    args: tuple[Any, ...]
    keywords: Mapping[str, Any]


class _Callee(NamedTuple):
    function: Function
    receiver: Object | None
    # Gives the run-time values of an example's arguments.
    convert: Callable[[Example], tuple[Any, ...]]
    constants: Any
    model: Model | None = None


def read_examples(given: Any) -> list[Example]:
    """A dict in the place of the arguments gives them by name."""
    found = []
    is_list = isinstance(given, Iterable) and not isinstance(given, (str, Mapping))
    for each in given if is_list else [given]:
        is_pair = isinstance(each, (tuple, list)) and len(each) == 2 and isinstance(each[0], str)
        if not (is_pair and isinstance(each[1], (tuple, list, Mapping))):
            raise program_error(
                TypeError,
                "examples are a list of pairs of a name and a tuple, as in [('forward', (x,))]",
            )
        name, args = each
        found.append(
            Example(name, (), args) if isinstance(args, Mapping) else Example(name, tuple(args), {})
        )
    if not found:
        raise program_error(ValueError, "a library needs at least one example")
    return found


def _of_method(method: ScriptMethod) -> _Callee:
    method._model.copy_globals("compile")
    method = getattr(method, "_current", lambda: method)()

    def convert(example: Example) -> tuple[Any, ...]:
        return method._import(Importer(example.name, copies=True), example.args, example.keywords)

    return _Callee(
        method._function, method._receiver, convert, method._model.constants, method._model
    )


def _of_script(script: ScriptFunction, first: Example) -> _Callee:
    script._prepare(script._arguments(first.args, first.keywords))
    version = script._shown()
    if version.guards.writes_back:
        raise CompileError(f"`{script.__name__}` changes a global, which a library cannot do")

    def convert(example: Example) -> tuple[Any, ...]:
        args = script._arguments(example.args, example.keywords)
        try:
            values: tuple[Any, ...] = deep_copy(
                tuple(map(version.boundary().take, args, version.types))
            )
        except MismatchError:
            raise CompileError(
                f"the examples of `{script.__name__}` are not all of the types {version.types}",
                help="annotate its parameters",
            ) from None
        return values

    return _Callee(script._entry(), None, convert, version.guards.values)


def _callee(model: Any, example: Example) -> _Callee:
    """`model` may be a dict that gives each name its method, script or gradient."""
    name = example.name
    if isinstance(model, Mapping):
        if name not in model:
            raise program_error(
                KeyError,
                with_suggestion(f"there is nothing named {name!r} to compile", name, model),
            )
        found = model[name]
    elif isinstance(model, ScriptModule):
        *path, last = name.split(".")
        owner = functools.reduce(getattr, path, model)
        found = (
            owner if last == "forward" and isinstance(owner, ScriptModule) else getattr(owner, last)
        )
    else:
        found = model
    if isinstance(found, Gradient) and not found._leading:
        found = found._target
    if isinstance(found, ScriptModule):
        found._relight_model.copy_globals("compile")
        found = found._relight_forward()
    if isinstance(found, ScriptMethod):
        return _of_method(found)
    if isinstance(found, ScriptFunction):
        return _of_script(found, example)
    if found is not model:
        raise program_error(TypeError, f"`{name}` is not a compiled method")
    raise program_error(
        TypeError,
        f"compile takes what `load`, `script`, `trace` or `grad` gives, not {type(model).__name__}",
    )


def _slot(module: Object | None, name: str) -> tuple[Object, int]:
    owner: Any = module
    *path, last = name.split(".")
    for step in path:
        owner = owner[step] if isinstance(owner, Object) and step in owner.type.slots else None
    if not isinstance(owner, Object) or last not in owner.type.slots:
        known = owner.type.slots if isinstance(owner, Object) else ()
        raise program_error(
            AttributeError, with_suggestion(f"there is no attribute `{name}` to set", last, known)
        )
    if owner.type.attribute_type(last) not in NUMBER_KINDS:
        raise program_error(
            TypeError,
            f"only a bool, an int, a float or a string can be settable, and `{name}` is none",
        )
    return owner, owner.type.slots[last]


class Sources:
    def __init__(self, model: Any, examples: Sequence[Example]) -> None:
        self._examples = examples
        self._callees: dict[str, _Callee] = {}
        for example in examples:
            if example.name not in self._callees:
                if "\0" in example.name or not example.name:
                    raise program_error(
                        ValueError, f"{example.name!r} cannot be the name of a method"
                    )
                self._callees[example.name] = _callee(model, example)
        receivers = (each.receiver for each in self._callees.values() if each.receiver)
        self._module = (
            model._relight_object if isinstance(model, ScriptModule) else next(receivers, None)
        )
        # Its locks and limits hold while the library is compiled.
        self.model = next((each.model for each in self._callees.values() if each.model), None)

    def tried(self, settable: Iterable[str]) -> Source:
        """Raises what an example does. Running them also shows which tensors the code writes."""
        copier = Copier(uses_state_methods=False, shares_weights=True)
        module, constants = (
            copier.copy(self._module),
            [each.constants for each in self._callees.values()],
        )
        methods = {
            name: Method(name, each.function, copier.copy(each.receiver))
            for name, each in self._callees.items()
        }
        everything = module, constants, [each.receiver for each in methods.values()]
        for each in reachable(everything):
            if isinstance(each, Object):
                # What the module's own calls have found to change is no concern of the library's.
                each.volatile = frozenset()
        slots = [_slot(module, name) for name in settable]
        engine = Engine(Family("python"))
        MUTED.set(True)
        draw_privately()
        with undone(everything):
            replace_capsules(everything)
            for example in self._examples:
                method, convert = methods[example.name], self._callees[example.name].convert
                method.calls.append(convert(example))
                contextvars.copy_context().run(
                    engine.dispatcher(method.function, method.receiver).call, convert(example)
                )
        return Source(module, everything, [*methods.values()], slots)
