"""Compiles calls of the user's classes, and of exception classes."""

from __future__ import annotations

import enum
import inspect
from dataclasses import replace
from typing import Any

from relight.errors import Label, an
from relight.frontend.python.core import declarations, handlers
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler, MissingAttributeError
from relight.frontend.python.datamodel import containers, packing, protocols
from relight.frontend.python.inference import examples
from relight.frontend.python.inference.bounds import ClassBound
from relight.frontend.python.inference.classes import find_member, require_compilable
from relight.frontend.python.inference.describer import is_shared_as_it_is
from relight.frontend.python.objects import binding, foreign
from relight.frontend.python.operators import comparisons
from relight.frontend.python.source.definitions import Definition, parse, source_of
from relight.frontend.python.source.torch_names import is_autograd_function
from relight.ir import kinds
from relight.ir.graph import Value
from relight.ops.registry.custom import class_of
from relight.types.python import ExceptionType, RecordType
from relight.types.structural import STR
from relight.values.exceptions import derive_exception
from relight.values.instances import InstanceType

# The type of all the arguments that the program gives to exceptions.
EXCEPTION_ARGUMENTS = "arguments of exceptions"


def construct(c: Compiler, class_: Any, args: Arguments) -> Value:
    if issubclass(class_, BaseException):
        return construct_exception(c, class_, args)
    if issubclass(class_, enum.Enum):
        return handlers.call_handler(c, class_.__name__, _member, args, c.static(class_))
    if issubclass(class_, tuple) and hasattr(class_, "_fields"):
        return _named_tuple(c, class_, args)
    if is_autograd_function(class_):
        return c.static(class_)
    if custom := class_of(class_):
        return foreign.construct(c, custom, args)
    if issubclass(class_, dict) and hasattr(class_, "__total__"):
        return c.call_static(dict, args)
    if inspect.isabstract(class_) or ClassBound(class_).required_methods is not None:
        raise c.error(f"`{class_.__name__}` is abstract, and cannot be instantiated")
    instance, assigned = allocate(c, class_), frozenset[str]()
    assert isinstance(instance.type, InstanceType)
    if find_member(class_, "__init__"):
        c.last_callee = None
        c.call_method(instance, "__init__", args)
        if not c.last_callee:
            raise c.unsupported("an `__init__` that is left in Python")
        if not c.last_callee.is_done:
            return instance
        assigned = c.last_callee.initialised
    elif not args.is_empty:
        raise c.error(f"`{class_.__name__}` has no `__init__`, and takes no arguments")
    c.program.classes.note_instance(instance.type, assigned)
    return instance


def allocate(c: Compiler, class_: type) -> Value:
    return c.emit(kinds.CREATE_OBJECT, (), [c.program.classes.instance_type(class_)]).output


def allocate_only(c: Compiler, class_: Value) -> Value:
    """`Class.__new__(Class)`. Its attributes are still those that `__init__` declares."""
    target = getattr(class_.type, "value", None)
    if not isinstance(target, type):
        raise c.error(f"`__new__` takes a class, not {an(class_.type)}")
    instance = allocate(c, target)
    assert isinstance(instance.type, InstanceType)
    examples.Examples(c.program).declare_attributes(instance.type)
    c.program.classes.note_instance(instance.type, frozenset())
    return instance


def _member(c: Compiler, class_: Value, value: Value) -> Value:
    target = class_.constant
    if find_member(target, "_missing_"):
        raise c.unsupported("an enum that defines `_missing_`")
    return c.op("py::apply", class_, value, result=c.program.classes.enum_type(target))


def make_record(c: Compiler, class_: type, values: list[Value]) -> Value:
    classes = c.program.classes
    for position, name in enumerate(class_._fields):  # type: ignore[attr-defined]
        if bound := classes.field_bound(class_, name):
            if not (values[position].is_constant and values[position].constant is None):
                what = f"`{name}` of `{class_.__name__}`"
                values[position] = declarations.declared(c, values[position], bound, what)
    type_ = classes.record_type(class_, [value.type for value in values])
    result = c.emit(kinds.TUPLE_CONSTRUCT, list(map(c.cast, values, type_.parts)), [type_]).output
    if not c.lenient.isdisjoint(values):
        c.lenient.add(result)
    return result


def _named_tuple(c: Compiler, class_: Any, args: Arguments) -> Value:
    if (class_.__module__, class_.__name__) == ("torch.nn.utils.rnn", "PackedSequence"):
        completed = class_.__new__.__globals__["_packed_sequence_init_args"]
        fields = containers.elements(c, c.call_function(completed, args))
        return make_record(c, class_, list(fields))
    if find_member(class_, "__new__") or find_member(class_, "__init__"):
        raise c.unsupported(f"a named tuple with its own constructor, as `{class_.__name__}` has")

    def signature() -> Definition:
        """`namedtuple` has checked that the fields are identifiers."""
        listed = (name + "=..." * (name in class_._field_defaults) for name in class_._fields)
        source = source_of(f"<{class_.__name__}>", f"lambda {', '.join(listed)}: None")
        node = parse(source).body[0].value  # type: ignore[attr-defined]
        return Definition(
            node, source, class_.__name__, {}, defaults=class_._field_defaults, is_internal=True
        )

    return make_record(
        c, class_, binding.bind(c, c.program.once((class_, "new"), signature), args, None)
    )


def replaced(c: Compiler, record: Value, args: Arguments) -> Value:
    """`_replace` of a named tuple."""
    type_ = record.type
    assert isinstance(type_, RecordType)
    if args.positional or args.rest or args.mapping:
        raise c.error("`_replace` takes only keywords that are spelled out")
    fields = dict(zip(type_.fields, containers.elements(c, record)))
    return _named_tuple(c, type_.meaning, Arguments((), {**fields, **args.keywords}))


def call_built_in_base(c: Compiler, instance: Value, name: str, args: Arguments) -> Value:
    """Compiles `super().name(...)` where no class of the user's defines `name`."""
    is_error = isinstance(instance.type, ExceptionType)
    if name == "__init__" and is_error:
        return _initialise_exception(c, instance, args)
    if name in ("__init__", "__init_subclass__") and args.is_empty:
        return c.constant(None)
    if name in ("__str__", "__repr__") and is_error and args.is_empty:
        base = next(b for b in instance.type.python_class.__mro__ if b.__module__ == "builtins")  # type: ignore[union-attr]
        return c.op("py::apply", c.static(getattr(base, name)), instance, result=STR)
    if name == "__eq__" and args.lone:
        is_same = comparisons.identical(c, instance, args.lone)
        return c.choose(is_same, lambda: c.constant(True), lambda: c.static(NotImplemented))
    raise MissingAttributeError("super()", name, Label(c.span))


def construct_exception(c: Compiler, class_: type[BaseException], args: Arguments) -> Value:
    type_, made = ExceptionType(class_), class_
    if class_.__module__ != "builtins":
        require_compilable(class_)
        made = _runtime_class(c, class_)
    has_own_init = find_member(class_, "__init__") is not None
    if not has_own_init and (args.keywords or args.mapping):
        raise c.error(f"`{class_.__name__}` takes no keyword arguments")
    error = c.op("py::new_exception", c.static(made), _exception_arguments(c, args), result=type_)
    if has_own_init:
        # TorchScript never compiles this method, so code that is written for it need not fit.
        with c.deferring_errors():
            c.call_method(error, "__init__", replace(args, is_unchecked=True), is_exact=True)
    return error


def _exception_arguments(c: Compiler, args: Arguments) -> Value:
    values = packing.all_positional(c, args)
    for part in values.type.parts:
        protocols.require_text(c, part, "__str__")
        if is_shared_as_it_is(part):
            c.facts.widen(EXCEPTION_ARGUMENTS, part)
    return values


def _initialise_exception(c: Compiler, error: Value, args: Arguments) -> Value:
    """`super().__init__(...)`."""
    return c.op("py::initialise_exception", error, _exception_arguments(c, args))


def _runtime_class(c: Compiler, class_: type[BaseException]) -> Any:
    """Where the class makes its own text, a subclass that does so with compiled code."""
    names = [name for name in ("__str__", "__repr__") if find_member(class_, name)]
    if not names:
        return class_
    made = c.program.once((class_, "derived"), lambda: derive_exception(class_, names))
    for name in names:
        unit = protocols.compile_special(c, name, [ExceptionType(class_)], STR)
        made.relight_specials[name] = unit.function
    return made
