"""Finds all that a module reaches, and what its functions need of their surroundings."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from relight.bridge.eager.simplify import is_only_read, simplified
from relight.bridge.eager.tensors import is_placed
from relight.errors import unsupported
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function, static_callee
from relight.ir.graph import Graph, Node, Value
from relight.tensor.core import Tensor
from relight.types.nominal import ClassType, InterfaceType
from relight.types.python import StaticType
from relight.types.structural import TENSOR, Type, alternatives
from relight.values.capsules import CustomClass, PackedClass
from relight.values.instances import InstanceType
from relight.values.objects import Object
from relight.values.traversal import parts_of

_SIMPLE = (type(None), bool, int, float, str)
# These take a 0-d tensor from the CPU beside tensors on any device.
_MIXING = (
    *("add", "sub", "rsub", "mul", "div", "floor_divide", "remainder", "pow"),
    *("add_", "sub_", "mul_", "div_", "eq", "ne", "lt", "le", "gt", "ge", "Int", "Float"),
)


def is_module(type_: Type) -> bool:
    return isinstance(type_, (ClassType, InterfaceType)) and type_.is_module


def is_generated(type_: Type) -> bool:
    """A class from Python source stays the class that it is."""
    return isinstance(type_, ClassType) and not isinstance(type_, InstanceType)


def is_held(constant: Value) -> bool:
    """Whether a module has to hold it: it may be changed, or belongs on the module's device."""
    value = constant.constant
    if isinstance(value, Tensor) and not value.sizes and not value.dtype.is_half:
        users = [user.kind if isinstance(user, Node) else "" for user, _ in constant.uses]
        return not (is_only_read(constant) and all(u.partition("::")[2] in _MIXING for u in users))
    if isinstance(value, list) and all(isinstance(item, _SIMPLE) for item in value):
        return not is_only_read(constant)
    return _is_mutable(value) and not isinstance(constant.type, StaticType)


def _is_mutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_mutable, value))
    return isinstance(value, (Tensor, Object, list, dict, set))


def has_identity(default: Any) -> bool:
    """Any other default is made anew for each call."""
    return isinstance(default, (Tensor, Object)) or any(map(has_identity, parts_of(default)))


def _require_plain(type_: Type) -> None:
    if isinstance(type_, CustomClass):
        what = "packed weights" if isinstance(type_, PackedClass) else "the custom class"
        raise unsupported(f"{what} `{type_.registered_name}` in eager PyTorch")
    if isinstance(type_, ClassType) and type_.lack:
        raise unsupported(type_.lack)


class Survey:
    def __init__(self, root: Object) -> None:
        self.graphs: dict[Function, Graph] = {}
        # Those that are called as functions, and not as methods.
        self.functions: dict[Function, None] = {}
        self.methods: dict[ClassType, dict[str, Function]] = {}
        self.instances: dict[ClassType, list[Object]] = defaultdict(list)
        # How often each value is held, by its id.
        self.references: Counter[int] = Counter()
        self.subgraphs: dict[Node, Function] = {}
        self.reads: dict[tuple[Type, str], list[Value]] = defaultdict(list)
        self.assigned: set[tuple[Type, str]] = set()
        # Then any attribute may be assigned at any time.
        self.calls_python = False
        self._needs: dict[Function, list[Any]] = {}
        self._pending: list[Function] = []
        self._add_value(root)
        while self._pending:
            self._add_function(self._pending.pop(0))

    def _add_value(self, first: Any) -> None:
        pending = [first]
        while pending:
            value = pending.pop()
            self.references[id(value)] += 1
            if self.references[id(value)] == 1 or isinstance(value, tuple):
                if isinstance(value, Object):
                    self._add_class(value.type)
                    self.instances[value.type].append(value)
                pending += reversed(list(parts_of(value)))

    def _add_class(self, class_: Type) -> None:
        _require_plain(class_)
        if not isinstance(class_, ClassType) or not is_generated(class_) or class_ in self.methods:
            return
        self.methods[class_] = {
            name: method
            for name, method in class_.methods.items()
            if isinstance(method, Function) and name not in ("__getstate__", "__setstate__")
            if [formal.type for formal in method.schema.arguments[:1]] == [class_]
        }
        self._pending += self.methods[class_].values()
        if isinstance(class_.call_with_hooks, Function):
            self._pending.append(class_.call_with_hooks)

    def _add_function(self, function: Function) -> None:
        if function in self.graphs:
            return
        graph = self.graphs[function] = simplified(function.graph)
        for formal in function.schema.arguments:
            self._add_value(formal.default)
        for node in graph.walk():
            if node.kind in (kinds.FORK, kinds.GENERATOR):
                self.subgraphs[node] = function.forked(node)
            if callee := self.callee(node):
                self.functions[callee] = None
                self._pending.append(callee)
            elif node.kind == kinds.GET_ATTR:
                self.reads[node.inputs[0].type, node.name].append(node.output)
            elif node.kind == kinds.SET_ATTR:
                self.assigned.add((node.inputs[0].type, node.name))
            elif node.kind == "py::call_python":
                self.calls_python = True
            elif node.kind == "py::remote":
                raise unsupported("a remote call or an `RRef` in eager PyTorch")
            elif node.kind == kinds.CREATE_OBJECT:
                self._add_class(node.output.type)
            elif node.kind == kinds.CALL_METHOD:
                self._add_class(node.inputs[0].type)
            elif node.kind == kinds.CONSTANT and is_held(node.output):
                self._add_value(node.output.constant)

    def types(self) -> dict[Type, None]:
        """All that the graphs mention."""
        found: list[Type] = []
        for graph in self.graphs.values():
            found += [value.type for value in graph.parameters]
            for node in graph.walk():
                found += [value.type for value in node.outputs]
                if node.kind == kinds.ISINSTANCE:
                    found += node.attributes.get("types", Kind.TYPES)
        return dict.fromkeys(part for type_ in found for part in type_.walk())

    def callee(self, node: Node) -> Function | None:
        """For a call that is not of a method, or the `backward` of an `autograd.Function`."""
        if node.kind == "py::custom_gradient":
            backward = node.inputs[0]
            return backward.constant if isinstance(backward.type, StaticType) else None
        return static_callee(node) if node.kind == kinds.CALL_FUNCTION else self.subgraphs.get(node)

    def is_at_home(self, function: Function) -> bool:
        """Whether its first argument is a module, which has its constants and its device."""
        first = [value.type for value in self.graphs[function].parameters[:1]]
        return any(isinstance(type_, ClassType) and type_.is_module for type_ in first)

    def needs(self, function: Function) -> list[Any]:
        """The constants that it and its guests need a module to hold, with None for its device."""
        if function not in self._needs:
            reached, found = [function], self._needs.setdefault(function, [])
            for each in reached:
                reached += [guest for guest in self._guests(each) if guest not in reached]
                found += filter(has_identity, (formal.default for formal in each.schema.arguments))
                for node in self.graphs[each].walk():
                    if node.kind == kinds.CONSTANT and is_held(node.output):
                        found.append(node.output.constant)
                    elif is_placed(node):
                        found.append(None)
        return self._needs[function]

    def _guests(self, function: Function) -> Iterator[Function]:
        for node in self.graphs[function].walk():
            if (callee := self.callee(node)) and not self.is_at_home(callee):
                yield callee
            elif node.kind == kinds.CREATE_OBJECT and isinstance(node.output.type, ClassType):
                yield from self.methods.get(node.output.type, {}).values()

    def takes_module(self, function: Function) -> bool:
        return not self.is_at_home(function) and bool(self.needs(function))

    def keeps_module(self, class_: Type) -> bool:
        methods = self.methods.get(class_, {}) if isinstance(class_, ClassType) else {}
        return any(map(self.takes_module, methods.values()))

    def constants(self, class_: ClassType, is_root: bool) -> list[Any]:
        """What a module of this class holds. The root also serves the objects in the state."""
        functions = [
            function
            for function, graph in self.graphs.items()
            if self.is_at_home(function) and graph.parameters[0].type is class_
        ]
        if is_root:
            held = (each for each in self.instances if not each.is_module)
            functions += [method for each in held for method in self.methods.get(each, {}).values()]
        values = (value for function in functions for value in self.needs(function))
        return list({id(value): value for value in values if value is not None}.values())

    def parameter_list(self, class_: ClassType, name: str) -> list[str] | None:
        """The names in a list that only ever repeats its module's parameters, as an LSTM has.

        It is read afresh each time, since PyTorch swaps a module's parameters at will.
        """
        type_ = class_.attribute_type(name)
        if not class_.parameters or not type_.parts or TENSOR not in alternatives(type_.parts[0]):
            return None
        if (class_, name) in self.assigned or not all(map(is_only_read, self.reads[class_, name])):
            return None
        found = set()
        for instance in self.instances[class_]:
            own = [each for each in class_.parameters if each in class_.slots]
            names = {
                id(instance[each]): each for each in own if (class_, each) not in self.assigned
            }
            items = instance[name]
            if type(items) is not list or not all(id(item) in names for item in items):
                return None
            found.add(tuple(names[id(item)] for item in items))
        return list(found.pop()) if len(found) == 1 else None
