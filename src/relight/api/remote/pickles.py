"""Pickles scripts and their values for a process that cannot read their source files."""

from __future__ import annotations

import ast
import contextvars
import dataclasses
import functools
import io
import pickle
import re
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from relight.api.objects.module import ScriptModule
from relight.api.scripting.compilation_unit import CompilationUnit
from relight.api.scripting.functions import ScriptFunction
from relight.errors import (
    CompileError,
    Error,
    ExecutionError,
    Source,
    program_error,
    raise_if_from_handler,
)
from relight.frontend.markers import modifier_of
from relight.frontend.python.inference.classes import annotations_of
from relight.frontend.python.objects.foreign import operator_of
from relight.frontend.python.source.definitions import (
    DEFINITION,
    Definition,
    FunctionNode,
    definition_from,
    definition_of,
)
from relight.frontend.python.source.text_source import TextModule
from relight.frontend.python.source.torch_names import TorchName, named
from relight.types import python, structural
from relight.values.references import Referent, RRef

_ATOMS = {str(atom): atom for atom in (*structural.ATOMS, python.NESTED)}
_LIBRARIES = {*sys.stdlib_module_names, "relight", "torch", "numpy"}

# A function's tree, its file, and the class that it is written in.
_Place = tuple[FunctionNode, Source, str]

_places: weakref.WeakKeyDictionary[FunctionType, _Place | None] = weakref.WeakKeyDictionary()
_trees: weakref.WeakKeyDictionary[ast.AST, tuple[bytes, set[str]]] = weakref.WeakKeyDictionary()
# Whether each class that has travelled by value was defined in this process.
_is_original: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()


class Writer(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles one value. Modules and references' values are only listed, to be sent separately.

    A script goes by value with its source, and so do the functions of its file that it uses.
    """

    def __init__(self, modules: Sequence[ScriptModule] = ()) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file)
        self.modules = list(modules)
        self.referents: list[RRef[Any]] = []
        self.references: list[RRef[Any]] = []
        self._script_files: set[int] = set()

    def pickled(self, value: Any, what: str) -> bytes:
        try:
            self.dump(value)
        except Error:
            raise
        except Exception as fault:
            raise_if_from_handler(fault)
            raise program_error(TypeError, f"{what} cannot be sent: {fault}") from None
        return self._file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        match value:
            case ScriptModule():
                if not any(value is each for each in self.modules):
                    self.modules.append(value)
                return _module, (list(map(id, self.modules)).index(id(value)),)
            case Referent(reference):
                self.referents.append(reference)
                return _referent, (len(self.referents) - 1,)
            case RRef():
                self.references.append(value)
                return _reference, (value._relight_task.key, *value._relight_type.parts)
            case ScriptFunction():
                return self._script(value)
            case FunctionType():
                return self._function(value)
            case CodeType():
                # cloudpickle may drop the file's name, which tells the methods of a dataclass.
                return _code, (value.co_filename, *self.dispatch_table[CodeType](value))
            case type():
                return self._class(value)
        return _reduced(value)

    def _script(self, script: ScriptFunction) -> Any:
        function, definition = script._relight_function, script._definition
        self._script_files.add(id(definition.globals))
        # Its file may have been edited since.
        _places.setdefault(function, _place_in(definition))
        words = _words(definition.source.text)
        names = {name: each for name, each in script._type_names.items() if name in words}
        state = function, script._mode, names
        return object.__new__, (ScriptFunction,), state, None, None, _start_script

    def _function(self, function: FunctionType) -> Any:
        held = vars(function).get(DEFINITION)
        if held and held.globals is not function.__globals__:
            # It stands for a function of source text, whose definition holds all that it needs.
            return super().reducer_override(function)
        is_imported = modifier_of(function) == "ignore" or operator_of(function)
        is_beside = id(function.__globals__) in self._script_files and not is_imported
        reduced = super().reducer_override(_copy(function) if held or is_beside else function)
        if reduced is NotImplemented or not (place := _place_of(function)):
            return reduced
        make, args, state, _, _, fill = reduced
        names = _types_named(_tree(place[0])[1], function.__globals__)
        return make, args, (fill, state, place, names), None, None, _fill_function

    def _class(self, class_: type) -> Any:
        reduced = super().reducer_override(class_)
        if reduced is NotImplemented or len(reduced) < 3:
            return reduced
        _is_original.setdefault(class_, True)
        make, args, state, _, _, fill = reduced
        home = getattr(sys.modules.get(class_.__module__), "__dict__", {})
        home = getattr(class_, "_relight_globals", home)
        names = _types_named(_words(str(annotations_of(class_))), home)
        return make, args, (fill, state, names), None, None, _fill_class


class Reader:
    """Unpickles a value, given what the `Writer` listed. `reference` makes an `RRef` from a key.

    With `renews_classes`, a class that has arrived before takes on the members in this pickle.
    """

    def __init__(
        self,
        reference: Callable[[str, structural.Type], RRef[Any]],
        modules: Sequence[ScriptModule] = (),
        referents: Sequence[Any] = (),
        renews_classes: bool = False,
    ) -> None:
        self.reference = reference
        self.modules = modules
        self.referents = referents
        self.renews_classes = renews_classes
        self.unstarted: list[tuple[ScriptFunction, tuple[Any, ...]]] = []

    def read(self, data: bytes) -> Any:
        token = _READER.set(self)
        try:
            value = pickle.loads(data)
        finally:
            _READER.reset(token)
        while self.unstarted:
            script, state = self.unstarted.pop()
            ScriptFunction.__init__(script, *state)
        return value


_READER: contextvars.ContextVar[Reader] = contextvars.ContextVar("reader")


def _reduced(value: Any) -> Any:
    match value:
        case structural.Atom():
            return _atom, (str(value),)
        case TorchName():
            return _torch_name, (value.path,)
        case ast.AST():
            return pickle.loads, (_tree(value)[0],)
        case Definition():
            state = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
            return object.__new__, (Definition,), state
        case TextModule():
            return _text_module, ()
        case CompilationUnit():
            return CompilationUnit, (), {"_defined": value._defined}
        case ExecutionError():
            # Frames are only ever shown, and hold whole files.
            state = {**vars(value), "_frames": list(map(str, value._frames))}
            if isinstance(value.__cause__, ExecutionError):
                state["__cause__"] = value.__cause__
            return program_error, (value._builtin, value.args[0]), state
    if isinstance(value, type(_words)) and value.__module__.partition(".")[0] not in _LIBRARIES:
        return _cached, (value.__wrapped__, value.cache_parameters())
    return NotImplemented


@functools.lru_cache(maxsize=32)
def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _tree(node: ast.AST) -> tuple[bytes, set[str]]:
    """Its pickle, and the words in it, those of quoted annotations and type comments too."""
    if node not in _trees:
        _trees[node] = pickle.dumps(node), _words(ast.unparse(node))
    return _trees[node]


def _types_named(words: set[str], names: Mapping[str, Any]) -> dict[str, Any]:
    """What annotations may need. Bytecode does not mention it, so cloudpickle leaves it out."""
    return {
        name: names[name]
        for name in sorted(words & names.keys())
        if isinstance(names[name], (type, ModuleType))
        or type(names[name]).__module__ in ("typing", "types")
    }


def _place_in(definition: Definition) -> _Place:
    return definition.node, definition.source, definition.class_name


def _place_of(function: FunctionType) -> _Place | None:
    """Where its source is, or None for a function that only Python can call."""
    if str(function.__globals__.get("__name__")).partition(".")[0] in _LIBRARIES:
        return None
    if function not in _places:
        try:
            _places[function] = _place_in(definition_of(function))
        except CompileError:
            _places[function] = None
    return _places[function]


def _copy(function: FunctionType) -> FunctionType:
    """cloudpickle goes by value when it cannot find a function under its name."""
    parts = function.__code__, function.__globals__, None, function.__defaults__
    copy = FunctionType(*parts, function.__closure__)
    functools.update_wrapper(copy, function)
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__dict__ = {name: each for name, each in vars(function).items() if name != DEFINITION}
    return copy


# Pickles name the functions below.


def _module(place: int) -> ScriptModule:
    return _READER.get().modules[place]


def _referent(place: int) -> Any:
    return _READER.get().referents[place]


def _reference(key: str, type_: structural.Type) -> RRef[Any]:
    return _READER.get().reference(key, type_)


def _fill_function(function: FunctionType, parts: tuple[Any, ...]) -> None:
    fill, state, place, names = parts
    fill(function, state)
    function.__globals__.update(names)
    vars(function)[DEFINITION] = definition_from(function, *place)


def _fill_class(class_: type, parts: tuple[Any, ...]) -> None:
    """cloudpickle gives back the original of a class that comes home, and would overwrite it."""
    fill, state, names = parts
    if class_ not in _is_original or (_READER.get().renews_classes and not _is_original[class_]):
        type.__setattr__(class_, "_relight_globals", names)
        fill(class_, state)
        _is_original[class_] = False


def _start_script(script: ScriptFunction, state: tuple[Any, ...]) -> None:
    """Defers `__init__` to the end of reading, as a function that calls itself is incomplete."""
    _READER.get().unstarted.append((script, state))


def _code(file_name: str, make: Callable[..., CodeType], args: tuple[Any, ...]) -> CodeType:
    return make(*args).replace(co_filename=file_name)


def _atom(name: str) -> structural.Atom:
    return _ATOMS[name]


def _torch_name(path: str) -> TorchName:
    return named(path)


def _cached(function: FunctionType, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _text_module() -> TextModule:
    return CompilationUnit()._module
