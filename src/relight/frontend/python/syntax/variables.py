"""Reads and assigns variables, and captures them for nested functions.

A variable that cannot change any more is captured by value. Any other lives in a cell, which the
function shares with its closures, as in Python.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from relight.errors import Label, suggestion
from relight.frontend.python.core import declarations, global_values
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.inference import global_reads
from relight.frontend.python.objects import closures
from relight.frontend.python.objects.closures import ClosureType
from relight.frontend.python.source.definitions import MISSING, FunctionNode, default_nodes
from relight.frontend.python.source.hints import UndefinedNameError
from relight.frontend.python.source.names import names_of
from relight.ir import kinds
from relight.ir.graph import Value
from relight.types.python import SIZE
from relight.types.structural import INT, NEVER, NONE, ListType, Type, alternatives
from relight.values.instances import InstanceType

CONTENTS = "contents"


def _family(c: Compiler) -> Hashable:
    """A key for the unit that ignores the closures it takes, so that `f = wrap(f)` has a type."""

    def erased(type_: Type) -> Type | None:
        return None if any(isinstance(part, ClosureType) for part in type_.walk()) else type_

    return c.definition, tuple(map(erased, c.unit.types))


def _make_cell_if_shared(c: Compiler, key: Hashable) -> None:
    if key in c.names.shared or c.facts.holds((c.unit.number, key, "is shared")):
        type_ = c.program.once(
            (_family(c), key, "cell"), lambda: InstanceType(type("cell", (), {}))
        )
        c.program.classes.register(type_)
        c.cells[key] = c.emit(kinds.CREATE_OBJECT, (), [type_]).output


def enter(c: Compiler, closure: Value | None, parameters: Sequence[Value]) -> None:
    if closure:
        assert isinstance(closure.type, ClosureType)
        for name, is_cell in closure.type.captures.items():
            c.captured.add(name)
            if is_cell:
                c.cells[name] = closures.load(c, closure, name)
            else:
                c.bind_variable(name, closures.load(c, closure, name))
    for name in c.names.locals:
        _make_cell_if_shared(c, name)
    for name, value in zip(c.names.parameters, parameters):
        assign(c, name, value)


@contextmanager
def own_variables(c: Compiler, names: Sequence[str], owner: ast.AST) -> Iterator[None]:
    """Gives a comprehension variables of its own."""
    outer, c.aliases = c.aliases, c.aliases | {name: (name, owner) for name in names}
    for name in names:
        c.bind_variable((name, owner), None)
        _make_cell_if_shared(c, (name, owner))
    try:
        yield
    finally:
        c.aliases = outer


def read(c: Compiler, name: str) -> Value:
    key = c.key_of(name)
    if key in c.cells:
        value = closures.load(c, c.cells[key], CONTENTS)
        if key not in c.names.parameters or key in c.names.caught:
            message = f"cannot access variable '{name}' where it is not associated with a value"
            class_ = NameError if name in c.captured else UnboundLocalError
            c.fail_if(c.negated(c.op("py::is_set", value)), class_, message)
        return c.as_believed(c.reachable(value), (key,))
    if c.is_local(name):
        return c.read_variable(key, name)
    definition = c.definition
    found = definition.lookup(definition.mangled(name))
    holder = global_reads.holder_of(definition, definition.mangled(name))
    if global_values.is_state(c, *holder):
        return c.as_believed(global_values.read_state(c, *holder, found), (name,))
    if found is MISSING:
        hint = suggestion(name, [*c.names.locals, *definition.globals])
        raise UndefinedNameError(name, definition, Label(c.span), hint)
    return global_values.of_name(c, definition.mangled(name), found)


def assign(c: Compiler, name: str, value: Value) -> None:
    key = c.key_of(name)
    # A name may be bound again to another type, of which its annotation says nothing.
    if key in c.declared and declarations.fits(c, value, c.declared[key]):
        value = declarations.declared(c, value, c.declared[key], f"`{name}`")
    elif value.type == SIZE and _is_optional_sizes(c, key):
        value = declarations.checked(c, value, ListType(INT), f"`{name}`")
    if not value.name and not value.is_constant:
        value.name = name
    if c.is_local(name) and key not in c.cells:
        c.bind_variable(key, value)
        return
    if key in c.cells:
        closures.store(c, c.cells[key], CONTENTS, value, is_lenient=True)
    else:
        holder = global_reads.holder_of(c.definition, c.definition.mangled(name))
        global_values.write_state(c, *holder, value)
    c.forget(key)
    c.doubt()
    c.believe((key,), value.type)


def _is_optional_sizes(c: Compiler, key: Hashable) -> bool:
    """Whether it is a parameter for which a shape is the default, as in `size = x.shape`."""
    given = dict(zip(reversed(c.names.parameters), reversed(c.unit.types)))
    return isinstance(key, str) and {*alternatives(given.get(key, NONE))} == {ListType(INT), NONE}


def delete(c: Compiler, name: str) -> None:
    key = c.key_of(name)
    if key in c.cells or not c.is_local(name):
        raise c.unsupported("deleting a variable that is global, or that a nested function uses")
    c.read_variable(key, name)
    c.bind_variable(key, None)


def unbind(c: Compiler, name: str) -> None:
    """Clears the name of an `except` clause, for the closures that share it too."""
    if name in c.cells:
        closures.store(c, c.cells[name], CONTENTS, c.uninitialized(NEVER), is_lenient=True)
        c.forget(name)
        c.doubt()
    else:
        c.bind_variable(name, None)


def make_closure(c: Compiler, node: FunctionNode) -> Value:
    outer, names = c.definition, names_of(node)
    definition = c.program.once((outer, node), lambda: outer.nested(node, names.globals))
    held = {f"default {name}": c.evaluate(each) for name, each in default_nodes(node).items()}
    captures = {}
    for name in filter(c.is_local, names.free):
        key = c.key_of(name)
        captures[name] = key in c.cells
        if not captures[name]:
            c.demand(key, c.scope)
            binding = c.scope.variables.get(key)
            if not binding or binding.is_set or key != name or not c.names.is_settled(name, node):
                c.facts.widen((c.unit.number, key, "is shared"))
        held[name] = c.cells[key] if captures[name] else c.read_variable(key, name)
    identity = _family(c), node, tuple(captures.items())
    type_ = c.program.once(identity, lambda: ClosureType(definition, captures))
    c.program.classes.register(type_)
    closure = c.emit(kinds.CREATE_OBJECT, (), [type_]).output
    for name, value in held.items():
        closures.store(c, closure, name, value, value in c.lenient)
    return closure
