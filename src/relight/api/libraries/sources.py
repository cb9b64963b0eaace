"""Finds the methods that examples name, and tries the examples on a copy of the module."""

from __future__ import annotations

import contextvars
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MethodType
from typing import Any, NamedTuple

from relight.api.conversion.arguments import Importer
from relight.api.conversion.boundary import with_execution_errors
from relight.api.conversion.inbound import MismatchError
from relight.api.limits import tightest
from relight.api.objects.gradient import Gradient
from relight.api.objects.method import ScriptMethod
from relight.api.objects.model import RUNNING, Model
from relight.api.objects.module import ScriptModule, new_model
from relight.api.scripting.compilation_unit import CompilationUnit
from relight.api.scripting.functions import ScriptFunction
from relight.api.scripting.host import Host
from relight.archive.needs import listing_needs
from relight.errors import CompileError, program_error, with_suggestion
from relight.frontend.python import entry_points
from relight.frontend.python.inference.examples import UndeterminedError
from relight.interpreter.tasks import SERIAL
from relight.ir.function import Function
from relight.native.dispatch.engine import Precision
from relight.native.library.building import Source
from relight.native.library.coverage.methods import Method
from relight.native.library.coverage.world import SCALAR_KINDS
from relight.ops.builtins.runtime import MUTED
from relight.tensor.primitives.randomness import draw_privately
from relight.types.nominal import type_text
from relight.types.structural import ANY, is_ordinary
from relight.values.checkpoint import undone
from relight.values.copying import Copier, replace_capsules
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
    # Runs a call of the function, and raises its errors as the method or the script would.
    run: Callable[[Callable[[], Any]], Any]
    constants: Any
    # It has the locks and the limits of the calls, and owns their constants.
    owner: Model | Host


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
    model = method._model
    model.copy_globals("compile")
    # Taken now, while the classes have the code in which each global is a constant.
    function = getattr(method, "_find", lambda: method._function)()
    method = ScriptMethod(function, method._receiver, model)

    def convert(example: Example) -> tuple[Any, ...]:
        return method._import(Importer(example.name, copies=True), example.args, example.keywords)

    def run(call: Callable[[], Any]) -> Any:
        RUNNING.set(model)
        with listing_needs(function):
            return call()

    return _Callee(function, method._receiver, convert, run, model.constants, model)


def _of_script(original: ScriptFunction, examples: Sequence[Example]) -> _Callee:
    """For its declared types if the examples fit those, and otherwise for the first example's."""
    # A new script, so that the user's calls and the library have no effect on each other.
    script = original._transformed(lambda function: function)
    calls = [script._arguments(each.args, each.keywords) for each in examples]

    def take(args: Sequence[Any]) -> tuple[Any, ...]:
        boundary = version.boundary()
        importer = boundary.arrays = Importer(script.__name__, copies=True)
        # As a loaded module takes them, for which an int will do for a float.
        return tuple(
            importer.convert(value, type_, "")
            if is_ordinary(type_) or ANY in type_.walk()
            else boundary.take(value, type_)
            for value, type_ in zip(args, version.types)
        )

    def fits() -> bool:
        try:
            for each in calls:
                take(each)
        except (MismatchError, TypeError):
            return False
        return True

    try:
        version = script._as_declared()
        is_settled = fits()
    except (CompileError, UndeterminedError):
        is_settled = False
    if not is_settled:
        version = script._declared = script._compile(
            lambda program: entry_points.for_values(program, script._relight_function, calls[0])
        )
        if not fits():
            listed = ", ".join(map(type_text, version.types))
            raise CompileError(
                f"the examples of `{script.__name__}` do not all have the types ({listed})",
                help="annotate its parameters with types that fit them all",
            )
    if version.guards.writes_back:
        raise CompileError(f"`{script.__name__}` changes a global, which a library cannot do")

    def convert(example: Example) -> tuple[Any, ...]:
        return take(script._arguments(example.args, example.keywords))

    run = functools.partial(with_execution_errors, version.boundary())
    return _Callee(script._entry(), None, convert, run, version.guards.values, version.host)


def _named(model: Any, name: str) -> Any:
    """`model` may be a dict that gives each name its method, script or gradient."""
    if isinstance(model, Mapping):
        if name not in model:
            message = f"there is nothing named {name!r} to compile"
            raise program_error(KeyError, with_suggestion(message, name, map(str, model)))
        return model[name]
    if isinstance(model, CompilationUnit):
        return getattr(model, name)
    if not isinstance(model, ScriptModule):
        return model
    found = model
    for step in (steps := name.split("."))[: len(steps) - (steps[-1] == "forward")]:
        found = getattr(found, step) if isinstance(found, ScriptModule) else None
    if not isinstance(found, (ScriptModule, ScriptMethod)):
        raise program_error(TypeError, f"`{name}` is not a compiled method")
    return found


def _callee(model: Any, examples: Sequence[Example]) -> _Callee:
    """For all the examples of one name."""
    found = _named(model, name := examples[0].name)
    if isinstance(found, Gradient) and not found._leading:
        found = found._target
    if isinstance(found, ScriptModule):
        # Hooks see how many arguments a call has by position, so each count has its own code.
        counts = {len(each.args) for each in examples}
        forwards = {*map(found._relight_forward, counts)}
        if len(forwards) > 1:
            raise CompileError(
                f"`{name}` has hooks, so its examples have to give the same number of arguments"
            )
        found = forwards.pop()
    if isinstance(found, ScriptMethod):
        return _of_method(found)
    if isinstance(found, ScriptFunction):
        return _of_script(found, examples)
    if isinstance(found, (Gradient, MethodType)):
        raise program_error(
            TypeError, "compile takes no method of a Python object; script a function that calls it"
        )
    raise program_error(
        TypeError,
        f"compile takes what `load`, `script`, `trace` or `grad` gives, not {type(found).__name__}",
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
    if owner.type.attribute_type(last) not in SCALAR_KINDS:
        raise program_error(
            TypeError,
            f"only a bool, an int, a float or a string can be settable, and `{name}` is none",
        )
    return owner, owner.type.slots[last]


class Sources:
    """`guard` has the locks and the tightest limits of all the models."""

    def __init__(self, model: Any, examples: Sequence[Example]) -> None:
        self.examples = examples
        self._callees: dict[str, _Callee] = {}
        for name in dict.fromkeys(each.name for each in examples):
            if not re.fullmatch(r"[^\0\ud800-\udfff]+", name):
                raise program_error(ValueError, f"{name!r} cannot be the name of a method")
            self._callees[name] = _callee(model, [each for each in examples if each.name == name])
        receivers = [each.receiver for each in self._callees.values() if each.receiver]
        # Of several modules, the largest gives the library its attributes and extra files.
        self._module = (
            model._relight_object
            if isinstance(model, ScriptModule)
            else max(receivers, key=lambda each: len([*reachable(each)]), default=None)
        )
        owners = [each.owner for each in self._callees.values()]
        # A library has one precision, so unasked it rounds only if all the models may.
        precisions = {each.engine.precision for each in owners}
        self.precision: Precision = "bfloat16" if precisions == {"bfloat16"} else "exact"
        limits = [each.limits for each in owners if each.limits]
        self.guard = new_model("python", functools.reduce(tightest, limits) if limits else None)
        self.guard.engine.add_locks(lock for each in owners for lock in each.engine.locks)

    def arguments(self, example: Example) -> tuple[Any, ...]:
        """Their run-time values, which share nothing with the example."""
        values = self._callees[example.name].convert(example)
        copied: tuple[Any, ...] = Copier(uses_state_methods=False).copy(values)
        return copied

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
        engine = self.guard.engine
        MUTED.set(True)
        SERIAL.set(True)
        draw_privately()
        with undone(everything):
            replace_capsules(everything)
            for example in self.examples:
                method = methods[example.name]
                method.calls.append(self.arguments(example))
                dispatcher = engine.dispatcher(method.function, method.receiver)
                call = functools.partial(dispatcher.call, self.arguments(example))
                contextvars.copy_context().run(self._callees[example.name].run, call)
        return Source(module, everything, [*methods.values()], slots)
