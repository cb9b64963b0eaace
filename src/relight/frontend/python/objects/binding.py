"""Matches the arguments of a call to the parameters of a function from source."""

from __future__ import annotations

import inspect

from relight import errors
from relight.errors import CompileError, an, suggestion
from relight.frontend.python.core import arguments, constants, declarations
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.datamodel import containers, packing
from relight.frontend.python.inference.annotations import bounds_of
from relight.frontend.python.inference.bounds import is_tensor_for_number, item_types
from relight.frontend.python.objects import closures
from relight.frontend.python.source.definitions import Definition
from relight.frontend.python.source.names import names_of
from relight.ir import kinds
from relight.ir.graph import Value
from relight.types.structural import ANY, TENSOR, DictType, ListType, Type

Parameter = inspect.Parameter


class _Binder:
    """What a `*` or a `**` of unknown length must hold is checked when the call is made."""

    def __init__(
        self, c: Compiler, definition: Definition, args: Arguments, closure: Value | None
    ) -> None:
        self._c = c
        self._definition = definition
        self._closure = closure
        is_unchecked = args.is_unchecked or definition.is_overloaded
        self.bounds = {} if is_unchecked else bounds_of(c.program, definition)
        self._positional = list(args.positional)
        self._keywords = dict(args.keywords)
        self._rest, self._mapping = args.rest, args.mapping
        self._trailing = args.trailing
        self._taken_from_rest = 0
        self._has_star = False

    def _error(self, fault: str, help: str = "") -> CompileError:
        definition = self._definition
        where = [errors.Label(definition.span(definition.node), "defined here")]
        message = f"`{definition.name}` {fault}"
        return CompileError(
            message, errors.Label(self._c.span), where * (not definition.is_internal), help
        )

    def _fail_if(self, condition: Value, fault: str) -> None:
        self._c.fail_if(condition, TypeError, f"{self._definition.name}() {fault}")

    def _default(self, parameter: Parameter) -> Value:
        c, name = self._c, parameter.name
        if parameter.default is parameter.empty:
            if not (self._rest or self._mapping):
                raise self._error(f"is missing the argument `{name}`")
            c.fail(TypeError, f"{self._definition.name}() missing required argument: '{name}'")
        if self._closure:
            return c.reachable(closures.load(c, self._closure, f"default {name}"))
        return constants.from_python(c, self._definition.defaults[name], name)

    def _by_name(self, parameter: Parameter) -> Value:
        c, name, mapping = self._c, parameter.name, self._mapping
        if parameter.kind is Parameter.POSITIONAL_ONLY:
            return self._default(parameter)
        if name in self._keywords:
            return self._keywords.pop(name)
        if not mapping:
            return self._default(parameter)

        def take() -> Value:
            value = c.op("py::pop", mapping, c.constant(name), result=mapping.type.parts[1])
            c.lenient.add(value)
            # The dict's type says nothing of its keys, so its values may be for other parameters.
            bound = self.bounds.get(name, ANY)
            if not (declarations.fits(c, value, bound) or value.type is TENSOR):
                c.refuse(f"{an(value.type)} for `{name}`, which must be `{bound}`")
            return value

        return c.choose(
            c.op("py::contains", mapping, c.constant(name)), take, lambda: self._default(parameter)
        )

    def _by_position(self, parameter: Parameter) -> Value:
        c, name, rest = self._c, parameter.name, self._rest
        is_named = name in self._keywords and parameter.kind is not Parameter.POSITIONAL_ONLY
        if self._positional:
            if is_named:
                raise self._error(f"is given `{name}` twice")
            return self._positional.pop(0)
        if not rest:
            return self._by_name(parameter)
        index = c.constant(self._taken_from_rest)
        is_there = c.op("aten::lt", index, c.op("aten::len", rest))
        self._taken_from_rest += 1
        if is_named:
            self._fail_if(is_there, f"got multiple values for argument '{name}'")
            return self._by_name(parameter)
        return c.choose(
            is_there, lambda: containers.item_at(c, rest, index), lambda: self._by_name(parameter)
        )

    def _star(self) -> Value:
        c, rest, self._has_star = self._c, self._rest, True
        if rest and self._taken_from_rest:
            bounds = map(c.constant, (self._taken_from_rest, None, None))
            rest = c.op(
                "py::slice", rest, *bounds, result=c.fresh(ListType(*rest.type.parts), "left")
            )
        extra, self._positional = self._positional, []
        return packing.all_positional(c, Arguments(extra, rest=rest))

    def _double_star(self, name: str) -> Value:
        c = self._c
        left = Arguments((), self._keywords, mapping=self._mapping, trailing=self._trailing)
        self._keywords, self._mapping = {}, None
        if left.mapping or not names_of(self._definition.node).only_reads_entries(name):
            return packing.all_keywords(c, left)
        values = list(left.keywords.values())
        pack = c.program.classes.record(
            "kwargs", list(left.keywords), [v.type for v in values], arguments.KEYWORDS
        )
        return c.emit(kinds.TUPLE_CONSTRUCT, values, [pack]).output

    def values(self) -> dict[str, Value]:
        c, parameters, result = self._c, self._definition.signature.parameters, {}
        takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in parameters.values())
        for name in self._keywords if not takes_any else ():
            if name not in parameters or parameters[name].kind not in (
                Parameter.KEYWORD_ONLY,
                Parameter.POSITIONAL_OR_KEYWORD,
            ):
                raise self._error(
                    f"has no keyword argument `{name}`", suggestion(name, set(parameters) - {name})
                )
        for name, parameter in parameters.items():
            with c.variant(name):
                if parameter.kind is Parameter.VAR_POSITIONAL:
                    result[name] = self._star()
                elif parameter.kind is Parameter.VAR_KEYWORD:
                    result[name] = self._double_star(name)
                else:
                    is_named = parameter.kind is Parameter.KEYWORD_ONLY
                    result[name] = (
                        self._by_name(parameter) if is_named else self._by_position(parameter)
                    )
        if self._positional:
            raise self._error("is given too many positional arguments")
        if self._rest and not self._has_star:
            is_over = c.op(
                "aten::gt", c.op("aten::len", self._rest), c.constant(self._taken_from_rest)
            )
            self._fail_if(is_over, "was given too many positional arguments")
        if self._mapping:
            self._fail_if(
                c.op("py::bool", self._mapping), "got an unexpected or repeated keyword argument"
            )
        return result


def bind(
    c: Compiler, definition: Definition, args: Arguments, closure: Value | None
) -> list[Value]:
    """A value for each parameter, checked against its annotation."""
    binder = _Binder(c, definition, args, closure)
    values, bounds = binder.values(), binder.bounds
    for name, parameter in definition.signature.parameters.items():
        value, what = values[name], f"`{name}` of `{definition.name}`"
        is_default = (
            value.is_constant
            and value.constant is None
            and parameter.default is not parameter.empty
        )
        if name not in bounds or is_default or is_tensor_for_number(value.type, bounds[name]):
            continue
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            for part in _held(value.type):
                declarations.checked(c, _stand_in(c, value, part), bounds[name], f"each of {what}")
        else:
            values[name] = declarations.checked(c, value, bounds[name], what)
    return list(values.values())


def _held(type_: Type) -> tuple[Type, ...]:
    return (type_.value,) if isinstance(type_, DictType) else item_types(type_) or ()


def _stand_in(c: Compiler, container: Value, type_: Type) -> Value:
    """A value that is only checked, and is then dead code."""
    value = c.emit(kinds.UNINITIALIZED, (), [type_]).output
    if container in c.lenient:
        c.lenient.add(value)
    return value
