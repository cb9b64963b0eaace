"""`relight.freeze` and `relight.optimize_for_inference`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, cast

from relight.api.objects.model import Model
from relight.api.objects.module import ScriptModule, new_model
from relight.errors import program_error, runtime_error
from relight.ir.function import Function, method_of
from relight.ir.graph import Graph
from relight.native.state_lock import reader
from relight.tensor.core import UNMARKED, Tensor
from relight.types.nominal import ClassType
from relight.values.copying import Copier
from relight.values.objects import Object
from relight.values.traversal import reachable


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
    module._relight_model.copy_globals("freeze")
    versions = module._relight_model.versions
    run = functools.partial(_freeze, globals_=versions.values if versions else ())
    engine = module._relight_model.engine
    model = new_model(engine.mode, module._relight_model.limits, engine.precision)
    # What is not inlined still runs the original's code.
    model.pools |= module._relight_model.pools
    frozen = module._relight_model.run(run, original, names, model, may_write=reader)
    return cast(ScriptModule, model.handle(frozen))


def optimize_for_inference(
    mod: ScriptModule, other_methods: Iterable[str] | None = None
) -> ScriptModule:
    """Puts `mod` in eval mode and freezes it. Plans fold and pack weights whether or not it is."""
    return freeze(mod.eval() if isinstance(mod, ScriptModule) else mod, other_methods)


def _freeze(original: Object, preserved: list[str], model: Model, globals_: Any) -> Object:
    # Imported late, since most programs never freeze anything.
    from relight.passes.freezing import freeze_graphs
    from relight.passes.inlining import inline_calls
    from relight.passes.shared_constants import require_no_shared_writes

    copier, class_ = Copier(uses_state_methods=False), original.type
    module: Object = copier.copy(original)
    names, attributes = _resolve(module, preserved)
    methods = {name: method_of(class_, name) for name in names}
    with_hooks = class_.call_with_hooks
    calls = with_hooks, *class_.shorter_calls.values()
    functions = [*methods.values(), *(each for each in calls if isinstance(each, Function))]
    graphs = {function: function.graph.copy() for function in functions}
    for graph in graphs.values():
        inline_calls(graph)
        require_no_shared_writes(graph, module, globals_)
        _copy_constants(graph, copier)
    freeze_graphs(module, list(graphs.values()), attributes)

    frozen = {old: _method(old, graph, module.type, model) for old, graph in graphs.items()}
    module.type.methods.update({name: frozen[old] for name, old in methods.items()})
    module.type.extra_files = class_.extra_files
    module.type.forward_pre_hooks = list(class_.forward_pre_hooks)
    module.type.forward_hooks = list(class_.forward_hooks)
    if isinstance(with_hooks, Function):
        module.type.call_with_hooks = frozen[with_hooks]
    for count, call in class_.shorter_calls.items():
        module.type.shorter_calls[count] = frozen[call] if isinstance(call, Function) else call
    nodes = (node for graph in graphs.values() for node in graph.mutable_constants())
    constants = [node.output.constant for node in nodes]
    # As in PyTorch, a weight that has become a constant stops requiring grad.
    for part in reachable(constants):
        if isinstance(part, Tensor):
            part.mark(UNMARKED)
    model.own_constants(constants)
    return module


def _method(old: Function, graph: Graph, owner: ClassType, model: Model) -> Function:
    receiver, *rest = old.schema.arguments
    schema = dataclasses.replace(old.schema, arguments=(receiver._replace(type=owner), *rest))
    return Function(old.name, lambda: schema, lambda _: graph, model.engine.family.plain.run)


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


def _copy_constants(graph: Graph, copier: Copier) -> None:
    """Traced code can write to its constants."""
    for node in graph.mutable_constants():
        kind = node.attributes.kind("value")
        node.attributes.set("value", kind, copier.copy(node.output.constant))
