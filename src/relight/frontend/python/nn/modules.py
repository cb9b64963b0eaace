"""Compiles the uses of an `nn.Module`: its attributes, calling it, and its containers."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from relight.errors import an, suggestion
from relight.frontend.python.core import constants
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import Label
from relight.frontend.python.datamodel import containers, conversions, iteration, members
from relight.frontend.python.inference.classes import find_member
from relight.frontend.python.inference.module_types import Blueprint, NnModuleType
from relight.frontend.python.nn import module_hooks
from relight.frontend.python.operators import comparisons
from relight.ir import kinds
from relight.ir.graph import Node, Value
from relight.tensor.interop import is_torch_tensor
from relight.types.nominal import ClassType
from relight.types.python import SLICE, RecordType
from relight.types.structural import NONE, STR, TENSOR, ListType, TupleType, Type, alternatives

# The meaning of a record that is a slice of a `Sequential`.
_SEQUENTIAL = "sequential"
_BASES = ("torch.nn.modules.module", "torch.nn.modules.container", "torch.nn.utils.parametrize")


def is_module(type_: Type) -> bool:
    return isinstance(type_, ClassType) and type_.is_module


def is_built_in(owner: type, name: str) -> bool:
    """Whether a member is one of those that reach into the tables of `torch.nn.Module`."""
    if (owner.__module__, name) == ("torch.nn.modules.rnn", "flatten_parameters"):
        return True
    return owner.__module__ in _BASES and (owner.__name__, name) != ("Sequential", "forward")


def parametrized(c: Compiler, module: Value, name: str) -> Value | None:
    """A weight that `torch.nn.utils.parametrize` computes. Its own code refuses to be scripted."""
    assert isinstance(module.type, NnModuleType)
    table = module.type.instances[0].values.get("parametrizations")
    if not (isinstance(table, Blueprint) and name in (table.outline.items or ())):
        return None
    steps = attribute(c, attribute(c, module, "parametrizations"), name)
    outline = table.values[name].outline
    values = [attribute(c, steps, each) for each in (*outline.parameters, *outline.buffers)]
    for position, step in enumerate(_items(c, steps)):
        with c.variant(position):
            values = [c.call_value(step, Arguments(values))]
    return values[0]


def missing(c: Compiler, type_: NnModuleType, name: str) -> Exception:
    return c.undeclared(type_, name, [*type_.instances[0].values, *dir(type_.original)])


def attribute(c: Compiler, owner: Value, name: str) -> Value:
    type_ = owner.type
    assert isinstance(type_, NnModuleType) and c.program.modules
    if name in type_.fixed:
        return constants.from_python(c, type_.fixed[name], name)
    if name == "_flat_weights" and type_.outline.flat_weights:
        return _flat_weights(c, owner, type_)
    c.program.modules.declare(type_, name)
    held = c.program.classes.attribute_type(type_, name)
    if TENSOR in held.walk():
        _require_plain_tensors(c, type_, name)
    value = c.emit(kinds.GET_ATTR, [owner], [held], name).output
    # The attribute is lenient, since a run-time flag may guard the use of one that is None.
    if held is NONE or len(alternatives(held)) > 1:
        c.lenient.add(value)
    return value


def _require_plain_tensors(c: Compiler, type_: NnModuleType, name: str) -> None:
    values = [each.values[name] for each in type_.instances]
    if class_ := c.program.once((type_, name, "override"), lambda: _overriding_class(values)):
        raise c.unsupported(
            f"`{name}` of `{type_}`, since `{class_.__name__}` has its own `__torch_function__`",
            "hold a plain tensor, or use `relight.trace`",
        )


def _overriding_class(value: object) -> type | None:
    """The class of a tensor in `value` that changes what PyTorch's functions do with it."""
    if isinstance(value, (list, tuple, dict)):
        items = value.values() if isinstance(value, dict) else value
        return next(filter(None, map(_overriding_class, items)), None)
    found = is_torch_tensor(value) and find_member(type(value), "__torch_function__")
    # `Parameter` and its like switch it off, with a function that is written in C.
    is_own = found and found[0].__module__ != "torch" and members.is_function_member(found[1])
    return type(value) if is_own else None


def _flat_weights(c: Compiler, layer: Value, type_: NnModuleType) -> Value:
    """Builds a recurrent layer's list of weights anew: its own is not renewed in a script."""
    weights = containers.Collector(c, ListType)
    for name in type_.outline.flat_weights:
        with c.variant(name):
            weights.add(c.attribute(layer, name))
    return weights.finish()


def hook_table(c: Compiler, type_: Type, name: str) -> Value | None:
    """Stands for a module's dict of hooks, which torch.nn counts before it takes a fused path."""
    if not (isinstance(type_, NnModuleType) and c.definition.is_library):
        return None
    tables = {"_forward_hooks": type_.outline.hooks, "_forward_pre_hooks": type_.outline.pre_hooks}
    if name not in tables:
        return None
    return c.make_tuple([c.constant(None) for hook in tables[name] if not hook.is_for_all])


def prepare_write(c: Compiler, type_: NnModuleType, name: str) -> None:
    assert c.program.modules
    if not type_.has(name):
        raise missing(c, type_, name)
    if name in type_.fixed:
        raise c.error(f"`{name}` of `{type_}` is a constant, and cannot be assigned")
    if any(
        c.program.modules.of[m] is type_ and held == name
        for m, held, _ in c.program.modules.captures.values()
    ):
        raise c.unsupported(f"assigning `{name}` of `{type_}`, whose value a function has captured")
    setter = find_member(type_.original, "__setattr__")
    if setter and not setter[0].__module__.startswith("torch."):
        raise c.unsupported(f"assigning to a module that defines `__setattr__`, as `{type_}` does")
    c.program.modules.declare(type_, name)
    if is_module(c.facts.get((type_, name))):
        raise c.unsupported(f"assigning the submodule `{name}` in compiled code")


def call_built_in(c: Compiler, module: Value, name: str, args: Arguments) -> Value:
    type_ = module.type
    assert isinstance(type_, NnModuleType)
    if name == "__call__":
        return module_hooks.call(c, module, args)
    if name == "flatten_parameters":
        return c.constant(None)  # It lays the weights out for cuDNN.
    if name == "forward":
        raise c.error(f"`{type_}` has no `forward`")
    paths = dict(type_.outline.listings).get(name.removeprefix("named_"))
    if paths is not None and args.is_empty:
        return _listing(c, module, paths, name.startswith("named_"))
    keys = type_.outline.items
    if keys is not None and not (args.keywords or args.rest or args.mapping):
        if result := _of_container(c, module, keys, name, args.positional):
            return result
    raise c.unsupported(f"`{name}({args})` of {an(type_)} in compiled code")


def _of_container(
    c: Compiler, module: Value, keys: Sequence[str], name: str, given: Sequence[Value]
) -> Value | None:
    assert isinstance(module.type, NnModuleType)
    is_mapping = module.type.outline.is_mapping
    match name, given:
        case "__len__", []:
            return c.constant(len(keys))
        case "__iter__", []:
            return iteration.iterator(c, _unrolled(c, _items(c, module)))
        case "keys", []:
            return _unrolled(c, _items(c, module))
        case "values" | "items", []:
            return _listing(c, module, keys, name == "items")
        case "__contains__", [key] if key.is_constant:
            return c.constant(key.constant in keys)
        case "__contains__", [key]:
            return comparisons.contains(c, c.make_tuple(_items(c, module)), key)
        case "__getitem__", [key] if is_mapping:
            return _entry(c, module, keys, conversions.as_type(c, key, STR, "the key"))
        case "__getitem__", [key] if key.type == SLICE:
            return _slice(c, module, keys, key)
        case "__getitem__", [key]:
            return _item(c, module, keys, conversions.as_index(c, key))
    return None


def _items(c: Compiler, module: Value) -> list[Value]:
    assert isinstance(module.type, NnModuleType)
    outline = module.type.outline
    return [
        c.constant(key) if outline.is_mapping else attribute(c, module, key)
        for key in outline.items or ()
    ]


def _unrolled(c: Compiler, values: Sequence[Value]) -> Value:
    result = c.make_tuple(values)
    c.unrolled.add(result)
    return result


def _listing(c: Compiler, module: Value, paths: Sequence[str], is_named: bool) -> Value:
    def entry(path: str) -> Value:
        steps = path.split(".") if path else ()
        value = functools.reduce(functools.partial(c.attribute), steps, module)
        return c.make_tuple([c.constant(path), value]) if is_named else value

    return _unrolled(c, list(map(entry, paths)))


def unrolled_items(c: Compiler, value: Value) -> Sequence[Value] | None:
    """The items of what a loop goes over with a copy of its body for each."""
    type_ = value.type
    if isinstance(type_, NnModuleType):
        found = find_member(type_.original, "__iter__")
        return _items(c, value) if found and is_built_in(found[0], "__iter__") else None
    if isinstance(type_, TupleType) and (value in c.unrolled or any(map(is_module, type_.walk()))):
        return containers.elements(c, value)
    return None


def zipped(c: Compiler, sources: Sequence[Value]) -> Value | None:
    """The rows of containers that are all as long."""
    columns = [unrolled_items(c, each) or () for each in sources]
    if len(set(map(len, columns))) != 1 or not columns[0]:
        return None
    return _unrolled(c, [c.make_tuple(row) for row in zip(*columns)])


def _chosen(
    c: Compiler, module: Value, keys: Sequence[str], given: Value, labels: Sequence[int | str]
) -> Value:
    """The item whose label `given` equals."""
    root, done = c.block, Label()

    def search() -> None:
        for key, label in zip(keys, labels):
            is_it = c.op("aten::eq", given, c.constant(label))
            c.when(is_it, lambda: c.leave(done, attribute(c, module, key)))
            c.flatten(root)
        if given.type is STR:
            c.fail(KeyError, given)
        c.fail(IndexError, f"the index is out of range for {an(module.type)} of {len(keys)}")

    c.reach(done, search)
    result = c.land_with_value(done, root)
    if len(alternatives(result.type)) > 1:
        c.lenient.add(result)
    return result


def _entry(c: Compiler, module: Value, keys: Sequence[str], key: Value) -> Value:
    if key.is_constant and key.constant not in keys:
        message = f"this `{module.type}` has no key {key.constant!r}"
        raise c.error(message, suggestion(key.constant, keys))
    return _chosen(c, module, keys, key, keys)


def _item(c: Compiler, module: Value, keys: Sequence[str], index: Value) -> Value:
    wrapped = c.choose(
        c.op("aten::lt", index, c.constant(0)),
        lambda: c.op("aten::add", index, c.constant(len(keys))),
        lambda: index,
    )
    return _chosen(c, module, keys, wrapped, range(len(keys)))


def _slice(c: Compiler, module: Value, keys: Sequence[str], key: Value) -> Value:
    maker = key.definer
    is_display = isinstance(maker, Node) and maker.kind == "py::make_slice"
    bounds = [each.constant for each in maker.inputs if each.is_constant] if is_display else []
    if len(bounds) != 3 or bounds[2] == 0:
        raise c.unsupported(f"a slice of {an(module.type)} whose bounds are not constants")
    if isinstance(maker, Node) and not (key.name or key.uses):
        # It was made for this call alone, and an archive has no form for it.
        maker.remove()
    items = [attribute(c, module, name) for name in keys[slice(*bounds)]]
    assert isinstance(module.type, NnModuleType)
    forward, call = (find_member(module.type.original, name) for name in ("forward", "__call__"))
    is_sequential = forward and forward[0].__name__ == "Sequential"
    if not is_sequential or any(
        each[0].__module__ not in _BASES for each in (forward, call) if each
    ):
        result = _unrolled(c, items)
        c.sliced_from[result] = module.type
        if any(is_module(item.type) for item in items):
            c.facts.widen(("slice of", result.type), module.type)
        return result
    fields = [f"item{position}" for position in range(len(items))]
    type_ = c.program.classes.record("Sequential", fields, [v.type for v in items], _SEQUENTIAL)
    return c.emit(kinds.TUPLE_CONSTRUCT, items, [type_]).output


def is_sequential_slice(type_: Type) -> bool:
    return isinstance(type_, RecordType) and type_.meaning == _SEQUENTIAL


def call_slice(c: Compiler, stages: Value, input: Value) -> Value:
    for position, stage in enumerate(containers.elements(c, stages)):
        with c.variant(position):
            input = c.call_value(stage, Arguments([input]))
    return input
