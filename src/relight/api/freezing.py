"""`relight.freeze`."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any, cast

from relight.api.module import Model, ScriptModule
from relight.errors import program_error, runtime_error, unsupported
from relight.interpreter.engine import as_program
from relight.ir.function import Function, method_of
from relight.ir.graph import Graph
from relight.native.dispatch import Engine
from relight.tensor.core import Storage, Tensor
from relight.types.nominal import ClassType
from relight.values.capsules import CustomClass
from relight.values.copying import Copier
from relight.values.objects import UNINITIALIZED, Device, EnumMember, Object

_IMMUTABLE = (type(None), int, float, complex, str, Device, EnumMember, Function)


def freeze(module: ScriptModule, preserved_attrs: Iterable[str] | None = None) -> ScriptModule:
    """An independent copy of `module`, with its calls inlined and its weights made constants.

    The module must be in eval mode. The copy has `forward`, the attributes that it changes, and
    the methods and attributes named in `preserved_attrs`, where `sub.name` reaches a submodule.
    """
    if not isinstance(module, ScriptModule):
        raise program_error(TypeError, f"freeze takes a ScriptModule, not {type(module).__name__}")
    given = () if preserved_attrs is None else preserved_attrs
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else None
    if names is None or not all(isinstance(name, str) for name in names):
        raise program_error(TypeError, f"preserved_attrs is a list of names, not {given!r}")
    original = module._relight_object
    if "training" in original.type.slots and original["training"]:
        raise runtime_error("freeze needs a module in eval mode; call `.eval()` on it first")
    model = Model(Engine(module._relight_model.engine.mode))
    return cast(ScriptModule, model.handle(as_program(_freeze, original, names, model)))


def _freeze(original: Object, preserved: list[str], model: Model) -> Object:
    # Imported late, since most programs never freeze anything.
    from relight.passes.freezing import freeze_graphs
    from relight.passes.inlining import inline_calls

    copier, class_ = _Copier(), original.type
    module: Object = copier.copy(original)
    names, attributes = _resolve(module, preserved)
    methods = {name: method_of(class_, name) for name in names}
    with_hooks = class_.call_with_hooks
    functions = [*methods.values(), *([with_hooks] if isinstance(with_hooks, Function) else [])]
    graphs = {function: function.graph.copy() for function in functions}
    for graph in graphs.values():
        inline_calls(graph)
        copier.copy_constants(graph)
    freeze_graphs(module, list(graphs.values()), attributes)

    frozen = {old: _method(old, graph, module.type, model) for old, graph in graphs.items()}
    module.type.methods.update({name: frozen[old] for name, old in methods.items()})
    module.type.forward_pre_hooks = list(class_.forward_pre_hooks)
    module.type.forward_hooks = list(class_.forward_hooks)
    if isinstance(with_hooks, Function):
        module.type.call_with_hooks = frozen[with_hooks]
    constants = (node for graph in graphs.values() for node in graph.mutable_constants())
    model.constants = tuple(node.output.constant for node in constants)
    return module


def _method(old: Function, graph: Graph, owner: ClassType, model: Model) -> Function:
    receiver, *rest = old.schema.arguments
    schema = dataclasses.replace(old.schema, arguments=(receiver._replace(type=owner), *rest))
    return Function(old.name, lambda: schema, lambda _: graph, model.engine.plain.run)


def _resolve(module: Object, preserved: list[str]) -> tuple[list[str], set[tuple[Object, str]]]:
    """The module's own methods to keep, and the attributes to keep."""
    class_ = module.type
    methods = ["forward"] if "forward" in class_.methods else []
    methods += [*class_.forward_pre_hooks, *class_.forward_hooks]
    attributes = set()
    for path in preserved:
        owner, name, link = module, path, None
        while name not in owner.type.slots and "." in name:
            step, _, name = name.partition(".")
            if step not in owner.type.slots or not isinstance(owner[step], Object):
                raise runtime_error(f"cannot preserve `{path}`: there is no submodule `{step}`")
            link, owner = (owner, step), owner[step]
        spellings = (name, f"__{name}_getter", f"__{name}_setter")
        found = [spelling for spelling in spellings if spelling in owner.type.methods]
        if name in owner.type.slots:
            attributes.add((owner, name))
        elif not found and name not in owner.type.constants:
            raise runtime_error(
                f"cannot preserve `{path}`: {owner.type.short_name} has no such attribute or method"
            )
        elif link:
            # A submodule keeps a method by staying whole.
            attributes.add(link)
        else:
            methods += found
    if not methods:
        raise runtime_error(
            f"{class_.short_name} has no `forward`; name the methods to keep in preserved_attrs"
        )
    return methods, attributes


class _Copier:
    """Values that shared memory still do so in the copy, and weights are still weights."""

    def __init__(self) -> None:
        # Each original is held too, so that its id is not used again.
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._custom = Copier()

    def copy_constants(self, graph: Graph) -> None:
        """Traced code can write to its constants."""
        for node in graph.mutable_constants():
            kind = node.attributes.kind("value")
            node.attributes.set("value", kind, self.copy(node.output.constant))

    def copy(self, value: Any) -> Any:
        if isinstance(value, _IMMUTABLE) or value is UNINITIALIZED:
            return value
        if id(value) in self._copies:
            return self._copies[id(value)][1]
        if isinstance(value, Object) and isinstance(value.type, CustomClass):
            return self._custom.copy(value)
        result = self._outline(value)
        self._copies[id(value)] = value, result
        # Filled only now, since a value may hold itself.
        if isinstance(value, Object):
            result.slots = [self.copy(item) for item in value.slots]
        elif isinstance(value, list):
            result.extend(map(self.copy, value))
        elif isinstance(value, dict):
            result.update((self.copy(key), self.copy(item)) for key, item in value.items())
        return result

    def _outline(self, value: Any) -> Any:
        if isinstance(value, Storage):
            storage = Storage(value.data.copy())
            if value.is_fixed:
                storage.fix()
            return storage
        if isinstance(value, Tensor):
            layout = value.dtype, value.sizes, value.strides, value.offset
            return type(value)(self.copy(value.storage), *layout)
        if isinstance(value, tuple):
            return tuple(map(self.copy, value))
        if isinstance(value, (list, dict)):
            return type(value)()
        if type(value) is Object:
            return Object(value.type)
        raise unsupported(f"freezing a module that holds a {type(value).__name__}")
