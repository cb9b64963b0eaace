"""Looks over a whole program first, since how one function is saved depends on the others."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any

from relight.frontend.python.core.compiler import uncast
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function, static_callee
from relight.ir.graph import Node, Value
from relight.passes.aliasing import is_read_only
from relight.tensor.core import Tensor
from relight.tensor.sparse import Sparse
from relight.types.nominal import ClassType
from relight.types.structural import INT, TENSOR, DictType, ListType, Type
from relight.values.capsules import CustomClass
from relight.values.conformance import conforms
from relight.values.instances import InstanceType
from relight.values.objects import Object
from relight.values.traversal import parts_of, reachable

_GRADIENTS = ("aten::grad", "aten::backward")


def callee_of(node: Node) -> Function | None:
    return static_callee(node) if node.kind in kinds.CALLS else None


def written(node: Node) -> Value | None:
    """The container or object that the node changes."""
    formals = node.schema.arguments[:1] if node.schema else ()
    writes = node.kind == kinds.SET_ATTR or any(f.is_written for f in formals)
    return node.inputs[0] if writes and node.inputs[0].type is not TENSOR else None


def reached(nodes: Iterable[Node], seen: set[Function]) -> Iterator[Node]:
    """These nodes, those inside them, and those of the functions that they call."""
    for node in nodes:
        yield node
        for block in node.blocks:
            yield from reached(block.nodes, seen)
        if node.kind == kinds.FORK:
            yield from reached(node.attributes.get("Subgraph", Kind.GRAPH).nodes, seen)
        if (callee := callee_of(node)) and callee not in seen:
            seen.add(callee)
            yield from reached(callee.graph.nodes, seen)


def tested_read(node: Node) -> Node | None:
    """The read of an attribute, if this node asks whether that was set."""
    read = uncast(node.inputs[0]).definer if node.kind == "py::is_set" else None
    return read if isinstance(read, Node) and read.kind == kinds.GET_ATTR else None


def is_negative_zero(value: object) -> bool:
    return isinstance(value, float) and repr(value) == "-0.0"


class Survey:
    """Of all that `module` and `functions` lead to.

    An archive's constants are saved apart from its attributes, cannot be modules, and may be
    merged or made anew by PyTorch. One that this would spoil is *lifted*: saved as an attribute.
    """

    def __init__(self, module: Object | None = None, functions: Iterable[Function] = ()) -> None:
        # The types of what is written to, and of what is kept in it or carried round a loop.
        self.changed: set[Type] = set()
        self.stored: set[Type] = set()
        # An `OrderedDict` has the type of a dict, which shows when it is printed or compared.
        self.ordered_dicts: set[Type] = set()
        # The attributes of which the program asks whether they are set.
        self.tested: dict[Type, list[str]] = {}
        # The parameters to which some call passes a literal 0 or 1.
        self.given_neutral: set[Value] = set()
        self.takes_gradients = False
        self.writes_tensors = False
        self._constants: list[Value] = []
        self._functions: set[Function] = set()
        self._classes: set[Type] = set()
        if module:
            self._add_value(module, module.type)
        self._add_functions(functions)
        self._lifted = self._choose_lifted(module)

    def is_lifted(self, constant: Value) -> bool:
        return id(constant.constant) in self._lifted

    def changes_any(self, type_: Type) -> bool:
        """Whether the program may write to a container or an object in a value of this type."""
        return not self.changed.isdisjoint(_mutable_parts(type_, set()))

    def may_change(self, value: Value) -> bool:
        """Whether the program may write to it or to a part of it, through this name for it."""
        parts = _mutable_parts(value.type, set())
        return bool((parts - {value.type} if _is_only_read(value) else parts) & self.changed)

    def _add_functions(self, functions: Iterable[object]) -> None:
        for function in functions:
            if isinstance(function, Function) and function not in self._functions:
                self._functions.add(function)
                for node in reached(function.graph.nodes, self._functions):
                    self._add_node(node)

    def _add_node(self, node: Node) -> None:
        formals = node.schema.arguments if node.schema else ()
        self.writes_tensors |= any(each.is_written and each.type is TENSOR for each in formals)
        if target := written(node):
            self.changed.add(target.type)
            self.stored.update(part for each in node.inputs[1:] for part in each.type.walk())
        self.takes_gradients |= node.kind in _GRADIENTS
        if callee := callee_of(node):
            for parameter, given in zip(callee.graph.parameters, node.inputs):
                if given.type is INT and given.is_constant and given.constant in (0, 1):
                    self.given_neutral.add(parameter)
        if node.kind == kinds.LOOP:
            self.stored.update(part for each in node.outputs for part in each.type.walk())
        elif node.kind == "py::OrderedDict":
            self.ordered_dicts.add(node.output.type)
        elif node.kind == kinds.CREATE_OBJECT:
            self._add_class(node.output.type)
        elif node.kind == kinds.CONSTANT:
            if isinstance(node.output.constant, (Tensor, Object, list, dict, tuple)):
                self._constants.append(node.output)
                self._add_value(node.output.constant, node.output.type)
        elif read := tested_read(node):
            names = self.tested.setdefault(read.inputs[0].type, [])
            names += [] if read.name in names else [read.name]

    def _add_class(self, class_: Type) -> None:
        if isinstance(class_, ClassType) and class_ not in self._classes:
            self._classes.add(class_)
            if isinstance(class_, InstanceType):
                self._add_functions(class_.specials.values())
            elif not isinstance(class_, CustomClass):
                saved = class_.saved_as
                self._add_functions([*saved.methods.values(), saved.call_with_hooks])

    def _add_value(self, value: Any, type_: Type) -> None:
        parts, types = list(reachable(value)), [type_]
        for part in parts:
            if isinstance(part, Object):
                self._add_class(part.type)
                types += part.type.slot_types
        for part in parts:
            if isinstance(part, OrderedDict):
                dicts = (t for each in types for t in each.walk() if isinstance(t, DictType))
                self.ordered_dicts.update(each for each in dicts if conforms(part, each))

    def _choose_lifted(self, module: Object | None) -> set[int]:
        state, lifted = shareable_parts(module), set[int]()
        pending = [(each, shareable_parts(each.constant)) for each in self._constants]
        chosen = [each for each in pending if self._needs_lifting(each[0])]
        # What shares a part with an attribute must be one too, and so on.
        while chosen := chosen or [each for each in pending if not state.isdisjoint(each[1])]:
            lifted.update(id(value.constant) for value, _ in chosen)
            state.update(*(parts for _, parts in chosen))
            pending, chosen = [each for each in pending if id(each[0].constant) not in lifted], []
        return lifted

    def _needs_lifting(self, constant: Value) -> bool:
        parts = list(reachable(constant.constant))
        if any(isinstance(part, Object) and part.type.is_module for part in parts):
            return True
        # PyTorch loads no code that names a sparse constant.
        if any(
            isinstance(each, Sparse) for p in [[constant.constant], *parts] for each in parts_of(p)
        ):
            return True
        numbers = [n for z in parts if isinstance(z, (float, complex)) for n in (z.real, z.imag)]
        is_state = not is_read_only(constant) and self.may_change(constant)
        return is_state or any(map(is_negative_zero, numbers))


def shareable_parts(root: Any) -> set[int]:
    """The identities of the storages, containers and objects in it."""
    parts = list(reachable(root))
    storages = [each.storage for each in parts if isinstance(each, Tensor) and each.numel]
    return set(map(id, [*storages, *(p for p in parts if isinstance(p, (list, dict, Object)))]))


def _mutable_parts(type_: Type, seen: set[Type]) -> set[Type]:
    for part in type_.walk():
        if isinstance(part, (ListType, DictType, ClassType)) and part not in seen:
            seen.add(part)
            for held in part.slot_types if isinstance(part, ClassType) else ():
                _mutable_parts(held, seen)
    return seen


def _is_only_read(value: Value, callers: tuple[Function, ...] = ()) -> bool:
    def only_reads(user: object, index: int) -> bool:
        if not isinstance(user, Node):
            return False
        if callee := callee_of(user):
            parameter = callee.graph.parameters[index]
            return callee not in callers and _is_only_read(parameter, (*callers, callee))
        if user.kind == kinds.CAST:
            return _is_only_read(user.output, callers)
        if user.kind in kinds.ALL:
            return user.kind in (kinds.GET_ATTR, kinds.ISINSTANCE, kinds.LIST_UNPACK)
        return not written(user) and not (index and user.kind == "py::get")

    return all(only_reads(user, index) for user, index in value.uses)
