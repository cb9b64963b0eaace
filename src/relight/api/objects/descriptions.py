"""How loaded modules and methods describe themselves, to `repr`, `help` and `inspect`."""

from __future__ import annotations

import inspect
import keyword
import re
from collections.abc import Callable, Iterator
from typing import Any, Union

from relight.api.objects.hierarchy import children, tensors
from relight.errors import CompileError, printable
from relight.frontend import markers
from relight.ir.function import Function
from relight.types import structural as types
from relight.types.nominal import ClassType, type_text
from relight.types.schema import Argument
from relight.types.structural import DictType, ListType, NamedTupleType, TupleType, Type, UnionType
from relight.values.objects import Device, EnumMember, Object

_PYTHON_TYPES: dict[Type, Any] = {
    types.TENSOR: markers.Tensor,
    types.INT: int,
    types.FLOAT: float,
    types.COMPLEX: complex,
    types.BOOL: bool,
    types.STR: str,
    types.DEVICE: str,
    types.NONE: None,
    types.ANY: Any,
}
_GENERICS: dict[type, Any] = {ListType: list, DictType: dict, TupleType: tuple}
_PROPERTY = re.compile(r"__(.+)_([gs]etter)")
_MOST_ITEMS, _MOST_CHARACTERS = 8, 60


class PerInstance:
    """A class attribute that is `of_class` for the class, and is worked out for each instance."""

    def __init__(self, of_class: Any, of_instance: Callable[[Any], Any]) -> None:
        self._of_class = of_class
        self._of_instance = of_instance

    def __get__(self, instance: Any, owner: type) -> Any:
        return self._of_class if instance is None else self._of_instance(instance)


def value_text(value: Any) -> str:
    """A short form of a run-time value. A tensor is its dtype and shape."""
    if isinstance(value, (list, tuple, dict)):
        shown = [
            f"{value_text(key)}: {value_text(value[key])}"
            if isinstance(value, dict)
            else value_text(key)
            for key, _ in zip(value, range(_MOST_ITEMS))
        ]
        if len(value) > len(shown):
            shown.append(f"... {len(value) - len(shown):,} more")
        brackets = "{}" if isinstance(value, dict) else "[]" if isinstance(value, list) else "()"
        return f"{brackets[0]}{', '.join(shown)}{brackets[1]}"
    if isinstance(value, Object):
        return value.type.short_name
    if isinstance(value, EnumMember):
        return f"{value.type.short_name}.{value.name}"
    if isinstance(value, str) and len(value) > _MOST_CHARACTERS:
        return f"{value[:_MOST_CHARACTERS]!r}..."
    return repr(str(value) if isinstance(value, Device) else value)


def signature_text(function: Function) -> str:
    """Of a method, without `self`."""
    formals = function.schema.arguments[1:]
    parts = [
        f"{formal.name}: {type_text(formal.type)}"
        + (f" = {value_text(formal.default)}" if formal.has_default else "")
        for formal in formals
    ]
    if named := [position for position, formal in enumerate(formals) if formal.keyword_only]:
        parts.insert(named[0], "*")
    return f"({', '.join(parts)}) -> {type_text(function.schema.result)}"


def python_signature(function: Function, export: Callable[[Any, Type], Any]) -> inspect.Signature:
    """`export` gives the caller's form of a default."""
    formals = function.schema.arguments[1:]
    # TorchScript allows names such as `from`, which Python only does before a `/`.
    unnamable = [i for i, formal in enumerate(formals) if keyword.iskeyword(formal.name)]

    def parameter(position: int, formal: Argument) -> inspect.Parameter:
        kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
        if formal.keyword_only:
            kind = inspect.Parameter.KEYWORD_ONLY
        elif position <= max(unnamable, default=-1):
            kind = inspect.Parameter.POSITIONAL_ONLY
        result = inspect.Parameter(formal.name, kind, annotation=_annotation(formal.type))
        if formal.has_default:
            return result.replace(default=export(formal.default, formal.type))
        return result

    parameters = [parameter(*each) for each in enumerate(formals)]
    return inspect.Signature(parameters, return_annotation=_annotation(function.schema.result))


def _annotation(type_: Type) -> Any:
    """A type that names one of the archive's classes can only be given as text."""
    if type_ in _PYTHON_TYPES:
        return _PYTHON_TYPES[type_]
    parts = tuple(map(_annotation, type_.parts))
    if not any(isinstance(part, str) for part in parts):
        if type(type_) in _GENERICS:
            return _GENERICS[type(type_)][parts]
        if isinstance(type_, UnionType):
            return Union[parts]  # noqa: UP007 (its parts are not known until now)
    return type_text(type_)


def fields_of(type_: Type) -> dict[str, Type]:
    """Of a named tuple or a class. Other types have none."""
    if isinstance(type_, NamedTupleType):
        return dict(zip(type_.fields, type_.parts))
    if isinstance(type_, ClassType):
        return {name: type_.attribute_type(name) for name in type_.slots}
    return {}


def public_methods(class_: ClassType) -> dict[str, Function]:
    """`forward` first, and without hooks, properties and private names."""
    hooks = {*class_.forward_pre_hooks, *class_.forward_hooks}
    found = {
        name: method
        for name, method in class_.methods.items()
        if isinstance(method, Function) and not name.startswith("_") and name not in hooks
    }
    return dict(sorted(found.items(), key=lambda each: each[0] != "forward"))


def member_names(class_: ClassType) -> list[str]:
    """All that a handle has from its class."""
    properties = (_PROPERTY.fullmatch(name) for name in class_.methods)
    return [
        *(*class_.slots, *class_.constants, *class_.python_members),
        *(name for name in class_.methods if not name.startswith("__")),
        *(found[1] for found in properties if found and found[2] == "getter"),
    ]


def weights_text(module: Object) -> str:
    names = [*module.type.parameters, *module.type.buffers]
    return ", ".join(f"{name}: {tensor!r}" for name, tensor in tensors(module, names))


def module_repr(module: Object) -> str:
    """Its methods, and the tree of its submodules with their weights."""
    lines = [f"<ScriptModule {_heading(module)}", *_method_lines(module.type)]
    return printable("\n".join([*lines, *_tree_lines(module, (module,))]) + ">")


def object_doc(target: Object) -> str:
    class_ = target.type
    held = [
        f"  {name}: {type_text(class_.attribute_type(name))}"
        for name in class_.slots
        if not name.startswith("_")
    ]
    kind = "module" if class_.is_module else "object"
    lines = [f"A TorchScript {kind} of the class {class_.short_name}."]
    for title, entries in (("Methods:", list(_method_lines(class_))), ("Attributes:", held)):
        lines += ["", title, *entries] if entries else []
    return printable("\n".join(lines))


def _method_lines(class_: ClassType) -> Iterator[str]:
    for name, method in public_methods(class_).items():
        try:
            yield f"  {name}{signature_text(method)}"
        except CompileError:
            yield f"  {name}(...), which does not compile"


def _heading(module: Object) -> str:
    weights = weights_text(module)
    return f"{module.type.short_name}({weights})" if weights else module.type.short_name


def _tree_lines(module: Object, above: tuple[Object, ...]) -> Iterator[str]:
    for name, child in children(module):
        yield f"{'  ' * len(above)}({name}): {_heading(child)}"
        if child not in above:
            yield from _tree_lines(child, (*above, child))
