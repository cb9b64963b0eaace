"""What `relight inspect` says of an archive, as data."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from relight.api.limits import Limits, within
from relight.api.objects import hierarchy
from relight.api.objects.descriptions import (
    fields_of,
    public_methods,
    signature_text,
    value_text,
)
from relight.archive.allowance import allowing, take
from relight.archive.bounds import VIEWING_SECONDS
from relight.archive.needs import Uses
from relight.archive.survey import Survey, survey
from relight.cli.exported_facts import argument_text, conditions_of, operators_of, programs_of
from relight.errors import Error
from relight.frontend.exported.method import ExportedFunction
from relight.interpreter.engine import as_program
from relight.ir.function import Function
from relight.passes.dict_keys import keys_read
from relight.passes.state import state_of
from relight.tensor.core import Tensor
from relight.types.nominal import ClassType, EnumType, type_text
from relight.types.structural import Type
from relight.values.conformance import type_of
from relight.values.objects import UNINITIALIZED, Object
from relight.values.traversal import reachable

T = TypeVar("T")

# Finding the state folds constants, which a hostile archive could make endless.
_ANALYSIS = Limits(seconds=30)
_ROW_BYTES = 5000
_MOST_TEXT_BYTES = 1 << 16


def facts_of(path: str) -> dict[str, Any]:
    found = survey(path)
    with allowing(VIEWING_SECONDS):
        return _facts(path, found)


def _facts(path: str, found: Survey) -> dict[str, Any]:
    root = found.module
    objects = [
        v for v in reachable((root, list(found.unrestored.values()))) if isinstance(v, Object)
    ]
    classes = list(dict.fromkeys(each.type for each in objects))
    programs = programs_of(root)
    entries = {name: _entry(root.type, name) for name in public_methods(root.type)} | programs
    restorers = [each.methods.get("__setstate__") for each in classes]
    roots = [each for each in (*entries.values(), *restorers) if isinstance(each, Function)]
    uses: Uses = as_program(Uses, roots, classes)
    for class_ in classes:
        uses.note_class(class_)
    missing = {name: bool(lack) for name, lack in uses.operators.items()}
    for program in programs.values():
        missing |= operators_of(program)
    modules = list(_counted(hierarchy.modules(root)))
    packed = {module: _packed(module, found) for _, module in modules}
    described = [_module(name, module, packed[module]) for name, module in modules]
    return {
        "file": path,
        "bytes": os.path.getsize(path),
        "format": "torch.export" if found.is_exported else "TorchScript",
        "format_version": found.version,
        "is_for_mobile": found.is_for_mobile,
        "is_supported": not (uses.lacks or uses.errors),
        "missing": list(uses.lacks),
        "errors": list(map(str, _counted(uses.errors))),
        "methods": [_method(name, entries[name], found, classes) for name in entries],
        "hooks": [*root.type.forward_pre_hooks, *root.type.forward_hooks],
        "types": _types(entries.values()),
        "parameters": described[0]["parameter_count"],
        "packed_weights": _counts(tensor for each in packed.values() for tensor in each),
        "constants": _counts(v for v in reachable(found.constants) if isinstance(v, Tensor)),
        "modules": described,
        "state": _state(modules, entries, found.constants),
        "extra_files": [_extra_file(*each) for each in found.extra_files.items()],
        "operators": _needed(missing),
        "custom_classes": _needed(uses.classes),
    }


def _counted(rows: Iterable[T]) -> Iterator[T]:
    """A module has a row for each path to it, and those can double with each level."""
    for row in rows:
        take(_ROW_BYTES)
        yield row


def _entry(class_: ClassType, name: str) -> Function:
    method = (name == "forward" and class_.call_with_hooks) or class_.methods[name]
    assert isinstance(method, Function)
    return method


def _method(
    name: str, function: Function, found: Survey, classes: list[ClassType]
) -> dict[str, Any]:
    uses: Uses = as_program(Uses, [function], classes)
    result: dict[str, Any] = {"name": name, "signature": None, "arguments": [], "returns": None}
    result["is_supported"] = not (uses.lacks or uses.errors)
    try:
        schema = as_program(lambda: function.schema)
    except Error:
        return result
    examples = found.examples.get(name, [])
    program = function.program if isinstance(function, ExportedFunction) else None
    if program:
        result["conditions"] = conditions_of(program)
    keys = {} if uses.errors or program else as_program(keys_read, function.graph)
    for position, formal in enumerate(schema.arguments[1:]):
        argument: dict[str, Any] = {"name": formal.name, "type": type_text(formal.type)}
        if formal.has_default:
            argument["default"] = value_text(formal.default)
        if len(examples) == len(schema.arguments) - 1:
            argument["traced_on"] = value_text(examples[position])
        if program:
            argument["exported_for"] = argument_text(program, program.parameters[position].nest)
        if keys.get(position + 1):
            argument["keys"] = keys[position + 1]
        result["arguments"].append(argument)
    return result | {"signature": signature_text(function), "returns": type_text(schema.result)}


def _types(functions: Iterable[Function]) -> list[dict[str, Any]]:
    """The archive's own types that its signatures name, and that a caller has to know."""
    pending: list[Type] = []
    for function in functions:
        try:
            schema = as_program(lambda each: each.schema, function)
        except Error:
            continue
        pending += [*(formal.type for formal in schema.arguments[1:]), schema.result]
    described: dict[Type, dict[str, Any]] = {}
    for type_ in (part for each in pending for part in each.walk()):
        if type_ in described:
            continue
        if isinstance(type_, EnumType):
            described[type_] = {"name": type_text(type_), "members": list(type_.members)}
        elif fields := fields_of(type_):
            named = {name: type_text(each) for name, each in fields.items()}
            described[type_] = {"name": type_text(type_), "fields": named}
            pending += fields.values()
    return list(described.values())


def _parameter_count(module: Object) -> dict[str, int]:
    inside = (each for _, each in hierarchy.modules(module))
    return _counts(t for each in inside for _, t in hierarchy.tensors(each, each.type.parameters))


def _tensors(module: Object, names: Iterable[str]) -> dict[str, Any]:
    return {name: _tensor(tensor) for name, tensor in hierarchy.tensors(module, names)}


def _counts(tensors: Iterable[Tensor]) -> dict[str, int]:
    """Elements by dtype. A weight that is shared counts once."""
    counts: Counter[str] = Counter()
    stored = (each for each in reachable([*tensors][::-1]) if isinstance(each, Tensor))
    for tensor in {(t.storage, t.offset, t.sizes): t for t in stored}.values():
        counts[tensor.dtype.name] += tensor.numel
    return dict((+counts).most_common())


def _tensor(tensor: Tensor) -> dict[str, Any]:
    return {"dtype": tensor.dtype.name, "shape": tensor.sizes}


def _module(path: str, module: Object, packed: list[Tensor]) -> dict[str, Any]:
    class_ = module.type
    listed = {*class_.parameters, *class_.buffers, *dict(hierarchy.children(module))}
    values = {name: module[name] for name in class_.slots if name not in listed}
    values |= {name: value for name, (value, _) in class_.constants.items()}
    return {
        "path": path,
        "name": path.rpartition(".")[2],
        "depth": path.count(".") + 1 if path else 0,
        "class": class_.short_name,
        "parameter_count": _parameter_count(module),
        "parameters": _tensors(module, class_.parameters),
        "buffers": _tensors(module, class_.buffers),
        "attributes": {n: value_text(v) for n, v in values.items() if v is not UNINITIALIZED},
        "packed": list(map(_tensor, packed)),
    }


def _packed(module: Object, found: Survey) -> list[Tensor]:
    """The tensors that `__setstate__` is given, for this module or for objects that it holds.

    Those of one element are settings, such as a stride or a scale.
    """
    holders, seen, tensors = [module], {module}, []
    for holder in _counted(holders):
        held = reachable(
            found.unrestored.get(holder, holder.slots), lambda part: isinstance(part, Object)
        )
        for part in held:
            if isinstance(part, Tensor) and part.numel > 1 and holder in found.unrestored:
                tensors.append(part)
            elif isinstance(part, Object) and part not in seen:
                if holder in found.unrestored or not part.type.is_module:
                    holders.append(part)
                    seen.add(part)
    return tensors[::-1]


def _state(
    modules: list[tuple[str, Object]], entries: dict[str, Function], constants: tuple[Any, ...]
) -> list[dict[str, str]] | None:
    """Puts the modules in eval mode. None if it cannot be told."""
    root = modules[0][1]
    hierarchy.set_training(root, False)
    by_owner: dict[str, list[Function]] = {"": []}
    for name, function in entries.items():
        by_owner.setdefault(name.rpartition(".")[0], []).append(function)
    try:
        states = [
            as_program(within, _ANALYSIS, state_of, root[name] if name else root, each, constants)
            for name, each in by_owner.items()
        ]
    except Error:
        return None
    attributes = {attribute for state in states for attribute in state.attributes}
    paths = {module: path for path, module in reversed(modules)}
    found = [
        (hierarchy.joined(paths[module], name), module.type.attribute_type(name), module[name])
        for module in dict.fromkeys(module for _, module in modules)
        for name in module.type.slots
        if (module, name) in attributes
    ]
    found += [(f"CONSTANTS.c{n}", type_of(constants[n]), constants[n]) for n in states[0].constants]
    return [
        {
            "name": name,
            "type": type_text(type_),
            "value": "?" if value is UNINITIALIZED else value_text(value),
        }
        for name, type_, value in found
    ]


def _extra_file(name: str, data: bytes) -> dict[str, Any]:
    """With its text, if it is a short text."""
    text = data.decode(errors="replace") if len(data) <= _MOST_TEXT_BYTES else None
    is_text = text is not None and "\N{REPLACEMENT CHARACTER}" not in text and "\0" not in text
    return {"name": name, "bytes": len(data), "text": text if is_text else None}


def _needed(lacks: Mapping[str, object]) -> list[dict[str, Any]]:
    return [{"name": name, "is_missing": bool(lacks[name])} for name in sorted(lacks)]
