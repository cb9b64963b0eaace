"""Compiles calls of the user's classes."""

from __future__ import annotations

import enum
import inspect
from typing import TYPE_CHECKING, Any

from relight.errors import Label, an
from relight.frontend.python.arguments import Arguments
from relight.frontend.python.compiler import MissingAttributeError
from relight.frontend.python.inference import declarations, examples
from relight.frontend.python.inference.bounds import ClassBound
from relight.frontend.python.inference.classes import find_member
from relight.frontend.python.objects import foreign
from relight.frontend.python.source.definitions import Definition, parse, source_of
from relight.frontend.python.syntax import binding, calls, comparisons, containers, exceptions
from relight.ir import kinds
from relight.ir.graph import Value
from relight.ops.registry.custom import class_of
from relight.types.python import ExceptionType, RecordType
from relight.types.structural import STR
from relight.values.instances import InstanceType

if TYPE_CHECKING:
    from relight.frontend.python.compiler import Compiler


def construct(c: Compiler, class_: Any, args: Arguments) -> Value:
    if issubclass(class_, BaseException):
        return exceptions.construct(c, class_, args)
    if issubclass(class_, enum.Enum):
        return calls.call_handler(c, class_.__name__, _member, args, c.static(class_))
    if issubclass(class_, tuple) and hasattr(class_, "_fields"):
        return _named_tuple(c, class_, args)
    if custom := class_of(class_):
        return foreign.construct(c, custom, args)
    if issubclass(class_, dict) and hasattr(class_, "__total__"):
        return calls.call_static(c, dict, args)
    if inspect.isabstract(class_) or ClassBound(class_).required_methods is not None:
        raise c.error(f"`{class_.__name__}` is abstract, and cannot be instantiated")
    instance, assigned = _allocate(c, class_), frozenset[str]()
    assert isinstance(instance.type, InstanceType)
    if find_member(class_, "__init__"):
        c.last_callee = None
        calls.call_method(c, instance, "__init__", args)
        if not c.last_callee:
            raise c.unsupported("an `__init__` that is left in Python")
        if not c.last_callee.is_done:
            return instance
        assigned = c.last_callee.initialised
    elif not args.is_empty:
        raise c.error(f"`{class_.__name__}` has no `__init__`, and takes no arguments")
    c.program.classes.note_instance(instance.type, assigned)
    return instance


def _allocate(c: Compiler, class_: type) -> Value:
    return c.emit(kinds.CREATE_OBJECT, (), [c.program.classes.instance_type(class_)]).output


def allocate_only(c: Compiler, class_: Value) -> Value:
    """`Class.__new__(Class)`. Its attributes are still those that `__init__` declares."""
    target = getattr(class_.type, "value", None)
    if not isinstance(target, type):
        raise c.error(f"`__new__` takes a class, not {an(class_.type)}")
    instance = _allocate(c, target)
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
        fields = containers.elements(c, calls.call_function(c, completed, args))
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
    """Through `super()`, a method that no class of the user's has."""
    is_error = isinstance(instance.type, ExceptionType)
    if name == "__init__" and is_error:
        return exceptions.initialise(c, instance, args)
    if name in ("__init__", "__init_subclass__") and args.is_empty:
        return c.constant(None)
    if name in ("__str__", "__repr__") and is_error and args.is_empty:
        base = next(b for b in instance.type.python_class.__mro__ if b.__module__ == "builtins")  # type: ignore[union-attr]
        return c.op("py::apply", c.static(getattr(base, name)), instance, result=STR)
    if name == "__eq__" and args.lone:
        is_same = comparisons.identical(c, instance, args.lone)
        return c.choose(is_same, lambda: c.constant(True), lambda: c.static(NotImplemented))
    raise MissingAttributeError("super()", name, Label(c.span))
