"""Compiles the use of a global or a class attribute: as a constant, or as state that changes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from relight.errors import an
from relight.frontend.python.core import captured, constants
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.inference import global_reads
from relight.frontend.python.inference.bounds import are_related
from relight.frontend.python.inference.describer import (
    Describer,
    is_shared_as_it_is,
    is_static,
    normalised,
)
from relight.frontend.python.inference.global_reads import Global
from relight.frontend.python.source.definitions import MISSING
from relight.ir import kinds
from relight.ir.graph import Value
from relight.types.structural import ANY, Type
from relight.values.instances import Instance, InstanceType
from relight.values.objects import Object

_SLOT = "value"


def note_name(c: Compiler, name: str, found: Any) -> Global | None:
    """Records a read of the global `name`, which is `found`. Libraries are taken not to change."""
    definition = c.definition
    if definition.is_library or definition.is_internal:
        return None
    if global_reads.is_import_of_library(name, found):
        return None
    read = global_reads.note(c.program, *global_reads.holder_of(definition, name), name)
    if read.value is MISSING or found is definition.itself:
        read.meaning = normalised(c.program, found)
    return read


def of_name(c: Compiler, name: str, found: Any) -> Value:
    read = note_name(c, name, found)
    return _value_of(c, read) if read else constants.from_python(c, found, name)


def of_attribute(c: Compiler, owner: Any, name: str, found: Any) -> Value:
    is_own_code = c.definition.is_library or c.definition.is_internal
    read = (
        None
        if is_own_code and global_reads.is_library(owner)
        else global_reads.note_attribute(c.program, owner, name)
    )
    return _value_of(c, read) if read else constants.from_python(c, found, name)


def of_entry(c: Compiler, entries: dict[str, Any], name: str) -> Value:
    return _value_of(c, global_reads.note(c.program, entries, name))


def _value_of(c: Compiler, read: Global) -> Value:
    if capture := captured.capture_of(c, read.value):
        return captured.value_of(c, capture)
    value, classes = read.meaning, c.program.classes
    read.can_vary = not (value is None or isinstance(value, Object) or is_static(value))
    if not (read.can_vary and c.program.globals.varies(read)):
        return constants.from_python(c, value, read.title)
    if not read.box:
        type_ = InstanceType(type("global", (), {}))
        type_.add_attribute(_SLOT, ANY)
        classes.register(type_)
        read.box = Instance(type_)
    type_ = read.box.type
    classes.declare(type_, _SLOT, constants.described(c, value, read.title))
    box = c.constant(read.box, type_)
    return c.emit(kinds.GET_ATTR, [box], [classes.attribute_type(type_, _SLOT)], _SLOT).output


def _state_key(holder: Any, name: str) -> Hashable:
    """Class attributes are keyed by name alone, since an assignment shows in subclasses too."""
    return "state", None if isinstance(holder, type) else id(holder), name


def is_state(c: Compiler, holder: Any, name: str) -> bool:
    """Whether the program assigns this global or class attribute, which is then no constant."""
    return c.facts.holds(_state_key(holder, name))


def _holder_value(c: Compiler, holder: Any) -> Value:
    return c.static(holder, getattr(holder, "__name__", "globals"))


def read_state(c: Compiler, holder: Any, name: str, present: Any) -> Value:
    key = _state_key(holder, name)
    if present is not MISSING:
        c.facts.widen(key, Describer(c.program).describe(present, (key, "present")))
    type_ = c.facts.get(key)
    read = global_reads.note(c.program, holder, name)
    # An earlier attempt may not have known that the program assigns it.
    read.fact, read.box, read.can_vary = key, None, False
    _require_shareable(c, name, type_)
    value = c.op("py::get_state", _holder_value(c, holder), c.constant(name), result=ANY)
    value = c.narrowed(
        value, type_, f"{an(name)} that is no longer the `{type_}` that it was compiled as"
    )
    c.lenient.add(value)
    return value


def write_state(c: Compiler, holder: Any, name: str, value: Value) -> None:
    key = _state_key(holder, name)
    _require_shareable(c, name, value.type)
    if not are_related(c.facts.peek(key), value.type):
        raise c.error(f"`{name}` is `{c.facts.peek(key)}`, and cannot be assigned {an(value.type)}")
    c.facts.widen(key, value.type)
    c.op("py::set_state", _holder_value(c, holder), c.constant(name), value)
    c.doubt()


def _require_shareable(c: Compiler, name: str, type_: Type) -> None:
    if not is_shared_as_it_is(type_):
        raise c.unsupported(
            f"assigning `{name}`, a global or a class attribute that holds {an(type_)}",
            "those may hold numbers, strings, enums and containers of them",
        )
