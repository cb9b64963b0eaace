"""What a routine can call, and how its code is found: routines, C functions and macros.

The plain routines of a Python module are compiled together, once, and other code links to them.
A routine that is inline or generic is copied into each piece of code that calls it.

A module or a package that sets `IS_GLUE` is optimised only lightly: its loops are not vectorised,
and only routines that are `inline` are inlined. That suits what every first call has to wait for.
"""

from __future__ import annotations

import ast
import functools
import hashlib
import inspect
import linecache
import sys
import typing
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from relight.ir.compiling import COMPILING
from relight.native.llvm import jit
from relight.native.llvm.builder import Function, Val, with_included
from relight.native.llvm.linker import Effort
from relight.native.routines import translations
from relight.native.routines.expressions import call_function
from relight.native.routines.kinds import (
    NOTHING,
    OF_REGISTER,
    Bindings,
    FunctionPointer,
    Kind,
    Pointer,
    PointerTo,
    Record,
    Reference,
    RoutineError,
    kind_of,
)
from relight.native.routines.statements import Translation, returned_kind
from relight.native.routines.values import Callee, Caller, Typed, coerced, parts_of, typed

# Marks a parameter whose value is a constant, for each of which the routine is compiled anew.
STATIC = object()
_PACKAGE = "relight.native."
_SHARED: dict[str, list[Routine]] = defaultdict(list)


class Declared(Callee):
    """A Python function whose annotations are its signature."""

    def __init__(self, source: Callable[..., Any]) -> None:
        self.source = source
        functools.update_wrapper(self, source)  # type: ignore[arg-type]

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self.source, include_extras=True)

    @functools.cached_property
    def formals(self) -> dict[str, Any]:
        return {name: hint for name, hint in self._hints.items() if name != "return"}

    def result(self, bindings: Bindings) -> Kind:
        return kind_of(self._hints["return"], bindings)

    def bound(self, caller: Caller, args: Sequence[Any]) -> Bindings:
        """A type variable is what the first pointer to it holds, or else what the caller's is."""
        bindings: dict[str, Kind] = {}
        for hint, arg in reversed([*zip(self.formals.values(), args, strict=True)]):
            if typing.get_origin(hint) is Pointer and isinstance(
                part := typing.get_args(hint)[0], TypeVar
            ):
                if isinstance(arg, Typed) and isinstance(arg.kind, PointerTo):
                    bindings[part.__name__] = arg.kind.element
        for hint, arg in zip(self.formals.values(), args):
            if isinstance(hint, TypeVar) and isinstance(arg, Typed):
                bindings.setdefault(hint.__name__, arg.kind)
        return {
            **{name: caller.bindings[name] for name in self.variables if name in caller.bindings},
            **bindings,
        }

    @functools.cached_property
    def variables(self) -> list[str]:
        """The names of its type variables."""
        held = (getattr(hint, "__parameters__", (hint,)) for hint in self._hints.values())
        return sorted(
            {each.__name__ for part in held for each in part if isinstance(each, TypeVar)}
        )


def _is_static(hint: Any) -> bool:
    return STATIC in getattr(hint, "__metadata__", ())


class External(Declared):
    """A function of C's, by the same name."""

    def call(self, caller: Caller, args: Sequence[Any]) -> Any:
        signature = FunctionPointer(tuple(map(kind_of, self.formals.values())), self.result({}))
        return call_function(caller.function, self.source.__name__, signature, args)


class Macro(Declared):
    """Python that emits code. It is given the `Function`, and then a `Val` for each argument."""

    def __init__(self, source: Callable[..., Any], expand: Callable[..., Any]) -> None:
        super().__init__(source)
        self._expand = expand

    def call(self, caller: Caller, args: Sequence[Any]) -> Any:
        function, bindings = caller.function, self.bound(caller, args)
        given = [
            arg if _is_static(hint) else coerced(function, arg, kind_of(hint, bindings))
            for hint, arg in zip(self.formals.values(), args)
        ]
        result, kind = self._expand(function, *given), self.result(bindings).widened
        if isinstance(kind, Record):
            result = kind.pack(result)
        return None if kind == NOTHING else Typed(result, kind)


class Routine(Declared):
    def __init__(
        self, source: Callable[..., Any], is_inline: bool, declines: bool, is_compact: bool
    ) -> None:
        super().__init__(source)
        self._is_inline, self._declines = is_inline, declines
        self._traits = "alwaysinline" if is_inline else "noinline optsize" if is_compact else ""
        self._name = f"{source.__module__.removeprefix(_PACKAGE)}.{source.__name__}"
        self._versions: dict[str, Function] = {}
        _SHARED[source.__module__].append(self)

    @property
    def is_shared(self) -> bool:
        return not (
            self._is_inline or self.variables or any(map(_is_static, self.formals.values()))
        )

    def call(self, caller: Caller, args: Sequence[Any]) -> Any:
        bindings, hints = self.bound(caller, args), self.formals.values()
        constants = [arg for hint, arg in zip(hints, args) if _is_static(hint)]
        given = [arg for hint, arg in zip(hints, args) if not _is_static(hint)]
        name = self._refer(caller.function, bindings, constants)
        result = call_function(caller.function, name, self._signature(bindings), given)
        if not self._declines:
            return result
        has_declined, *rest = [result] if self.result(bindings) == NOTHING else parts_of(result)
        caller.decline_if(has_declined.val)
        return rest[0] if rest else None

    def pointer(self, function: Function) -> Val:
        return function.address_of(self._refer(function, {}, ()))

    @property
    def symbol(self) -> jit.Symbol:
        """Where a plain routine's code is."""
        return jit.Symbol(self._name, functools.partial(_module_code, self.source.__module__))

    def _signature(self, bindings: Bindings) -> FunctionPointer:
        kinds = (kind_of(hint, bindings) for hint in self.formals.values() if not _is_static(hint))
        return FunctionPointer(tuple(kinds), returned_kind(self.result(bindings), self._declines))

    def _refer(self, function: Function, bindings: Bindings, constants: Sequence[Any]) -> str:
        if self.is_shared:
            function.imports[self._name] = self.symbol
            return self._name
        version = self.version(bindings, constants)
        function.included[version.name] = version
        return version.name

    def version(self, bindings: Bindings, constants: Sequence[Any]) -> Function:
        name = self._name
        if bindings or constants:
            described = [getattr(each, "_name", each) for each in constants]
            choices = repr([*sorted(bindings.items()), *described])
            name += f".{hashlib.sha256(choices.encode()).hexdigest()[:12]}"
        with COMPILING:
            if name not in self._versions:
                signature = self._signature(bindings)
                # Kept before its body is translated, since that may call it.
                function = self._versions[name] = Function(
                    name,
                    signature.result.stored,
                    [kind.stored for kind in signature.parameters],
                    self._traits,
                    is_private=not self.is_shared,
                )
                try:
                    self._translate(function, bindings, constants)
                except BaseException:
                    del self._versions[name]
                    raise
            return self._versions[name]

    def _translate(self, function: Function, bindings: Bindings, constants: Sequence[Any]) -> None:
        static = [name for name, hint in self.formals.items() if _is_static(hint)]
        names = self.source.__globals__ | dict(zip(static, constants))
        translation = Translation(function, names, bindings, self.result(bindings), self._declines)
        formals = (name for name in self.formals if name not in static)
        for name, kind, value in zip(
            formals, self._signature(bindings).parameters, function.parameters
        ):
            translation.declare(name, kind.widened).store(Typed(kind.widen(value), kind.widened))
        function.needs_optimising = True
        translation.translate(_bodies(inspect.getfile(self.source))[self.source.__name__])


@functools.cache
def _bodies(path: str) -> dict[str, list[ast.stmt]]:
    definitions = ast.parse("".join(linecache.getlines(path))).body
    return {each.name: each.body for each in definitions if isinstance(each, ast.FunctionDef)}


@functools.cache
def _module_code(module: str) -> jit.Code:
    listing, effort = _module_listing(module)
    return jit.Code(listing, effort=effort)


def listing_with(name: str) -> tuple[jit.Listing, Effort]:
    """Of the module that has the plain routine of this symbol, with the effort that it gets."""
    return _module_listing(_PACKAGE + name.rpartition(".")[0])


def _module_listing(module: str) -> tuple[jit.Listing, Effort]:
    listing = translations.read(module, _shared_symbol)
    if listing is None:
        functions = [each.version({}, ()) for each in _SHARED[module] if each.is_shared]
        listing = jit.listing_of(functions)
        sources = (each.name.rsplit(".", 1)[0] for each in with_included(functions))
        translations.write(module, listing, [*dict.fromkeys(map(_PACKAGE.__add__, sources))])
    owners = (sys.modules.get(name) for name in (module, module.rpartition(".")[0]))
    is_glue = any(getattr(owner, "IS_GLUE", False) for owner in owners)
    return listing, Effort.SOME if is_glue else listing.usual_effort


def _shared_symbol(name: str) -> jit.Symbol:
    module = _PACKAGE + name.rpartition(".")[0]
    return {each._name: each for each in _SHARED.get(module, ())}[name].symbol


class _Outside:
    """A caller that writes its IR with the builder."""

    def __init__(
        self, function: Function, bindings: Bindings, on_decline: Callable[[Val], None] | None
    ) -> None:
        self.function, self.bindings, self._on_decline = function, bindings, on_decline

    def decline_if(self, condition: Val) -> None:
        if not self._on_decline:
            raise RoutineError("the routine may decline, so its caller needs `on_decline`")
        self._on_decline(condition)


def emit_call(
    function: Function,
    callee: Any,
    *args: Any,
    on_decline: Callable[[Val], None] | None = None,
    **bindings: Any,
) -> Any:
    """Calls a routine, a C function or a macro from IR. Keywords give its type variables.

    Arguments are `Val`s or constants, and tuples of them for tuples; so is the result.
    `on_decline` is given the condition under which the routine has declined.
    """
    kinds = {name: kind_of(annotation) for name, annotation in bindings.items()}
    given = [
        arg if _is_static(hint) else _from_builder(arg, kind_of(hint, kinds))
        for hint, arg in zip(callee.formals.values(), args, strict=True)
    ]
    return _to_builder(function, callee.call(_Outside(function, kinds, on_decline), given))


def _from_builder(value: Any, kind: Kind) -> Any:
    if isinstance(value, tuple) and isinstance(kind, Record):
        return tuple([_from_builder(*pair) for pair in zip(value, kind.parts, strict=True)])
    if not isinstance(value, Val):
        return value
    found = OF_REGISTER[value.type]
    return Typed(
        value, kind if isinstance(kind, Reference) and isinstance(found, Reference) else found
    )


def _to_builder(function: Function, value: Any) -> Any:
    if isinstance(getattr(value, "kind", None), Record):
        return tuple([_to_builder(function, part) for part in parts_of(value)])
    return None if value is None else typed(function, value).val
