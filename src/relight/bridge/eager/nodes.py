"""The template for a node that has no blocks."""

from __future__ import annotations

import functools

from relight.bridge.eager import names
from relight.bridge.eager.python import custom_gradient, python_template
from relight.bridge.eager.scalars import scalar_template
from relight.bridge.eager.scope import Scope
from relight.bridge.eager.survey import is_generated
from relight.bridge.eager.syntax import fields, quoted, tuple_of
from relight.bridge.eager.tensors import HOME, operator_template
from relight.errors import printable
from relight.interpreter.structure import telling_classes
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Node
from relight.ops.builtins.runtime import BUILTIN_ERRORS
from relight.ops.registry.matching import operator_of
from relight.types import structural as types
from relight.types.nominal import ClassType, InterfaceType
from relight.types.schema import Schema
from relight.types.subtyping import is_subtype


def _verbatim(text: str) -> str:
    """Source text as a template with no operands. Its literals may hold braces."""
    return text.replace("{", "{{").replace("}", "}}")


def attribute_template(scope: Scope, node: Node) -> str:
    """For an assignment, its target, unless that takes a call."""
    owner, is_assigned = node.inputs[0].type, node.kind == kinds.SET_ATTR
    assert isinstance(owner, ClassType)
    if is_generated(owner):
        return "{0}" + _verbatim(scope.attribute(owner, node.name, is_assigned))
    name = _verbatim(quoted(node.name))
    if is_assigned:
        return f"object.__setattr__({{0}}, {name}, {{1}})"
    return f"getattr({{0}}, {name}, _DEFAULT)"


def _exception(node: Node) -> str:
    if node.kind == kinds.UNSUPPORTED:
        message = f"relight does not support {node.attributes.get('message', Kind.STRING)}"
        return f"NotImplementedError({_verbatim(quoted(printable(message)))})"
    if node.kind == "py::raise":
        return "{0}"
    given, class_name = (value.constant if value.is_constant else ... for value in node.inputs)
    text = "{0}" if isinstance(given, str) and given == printable(given) else "_printable({0})"
    if class_name is None and str(given).startswith("AssertionError:"):
        return f"AssertionError({text})"
    if class_name is None or class_name in BUILTIN_ERRORS:
        return f"{BUILTIN_ERRORS.get(class_name, Exception).__name__}({text})"
    return "_error({0}, {1})"


def _type_test(scope: Scope, node: Node) -> str:
    candidates, declared = node.attributes.get("types", Kind.TYPES), node.inputs[0].type
    passing = types.union(candidates)
    if passing in (types.TENSOR, types.BOOL) and telling_classes(node):
        return f"isinstance({{0}}, {scope.kind(passing)})"
    if "by_contents" in node.attributes:
        return f"_fits({{0}}, {scope.kind(passing)})"
    if declared is types.ANY:
        # An empty container fits these as well as anything.
        failing = "[(list, []), (dict, [], [])]"
    else:
        others = (part for part in types.alternatives(declared) if not is_subtype(part, passing))
        failing = scope.kind(types.union(others))
    return f"_isinstance({{0}}, {scope.kind(passing)}, {failing})"


def _method_call(scope: Scope, node: Node, name: str) -> str:
    owner = node.inputs[0].type
    assert isinstance(owner, (ClassType, InterfaceType))
    method = owner.methods[name]
    formals = (method if isinstance(method, Schema) else method.schema).arguments[1:]
    keywords = scope.parameters([formal.name for formal in formals])
    arguments = ", ".join(
        f"{keyword}={{{position}}}" if formal.keyword_only else f"{{{position}}}"
        for position, (formal, keyword) in enumerate(zip(formals, keywords), 1)
    )
    # Saved code spells out its calls of hooks.
    if name == "forward" and isinstance(owner, ClassType) and owner.is_module:
        if not owner.call_with_hooks:
            return f"{{0}}({arguments})"
    return f"{{0}}.{names.method_name(scope.members, name, owner.is_module)}({arguments})"


def node_template(scope: Scope, node: Node) -> str:
    survey, operands = scope.survey, fields(range(len(node.inputs)))
    if node.kind in kinds.RAISING:
        return _exception(node)
    if node.kind == kinds.CALL_METHOD:
        return _method_call(scope, node, node.name)
    if callee := survey.callee(node):
        home = HOME if survey.takes_module(callee) else ""
        given = ", ".join(filter(None, (home, operands)))
        function = scope.functions[callee]
        if node.kind == "py::custom_gradient":
            backward = f"{scope.bind(functools.partial)}({function}, {home})"
            others = fields(range(1, len(node.inputs)))
            return f"{scope.bind(custom_gradient)}({backward}, {others})"
        if node.kind != kinds.FORK:
            return f"{function}({given})"
        start = "_Await" if isinstance(node.output.type, types.AwaitType) else "_fork"
        return f"{start}({function}, {given})"
    match node.kind:
        case kinds.GET_ATTR | kinds.SET_ATTR:
            return attribute_template(scope, node)
        case kinds.CREATE_OBJECT:
            class_ = node.output.type
            home = f", {HOME}" if survey.keeps_module(class_) else ""
            return f"_new({scope.class_name(class_)}{home})"
        case kinds.LIST_CONSTRUCT:
            return f"[{operands}]"
        case kinds.TUPLE_CONSTRUCT:
            type_ = node.output.type
            if isinstance(type_, types.NamedTupleType) and not type_.python_class:
                return f"{scope.class_name(type_)}({operands})"
            return scope.record(type_, tuple_of([f"{{{i}}}" for i in range(len(node.inputs))]))
        case kinds.DICT_CONSTRUCT:
            pairs = (f"{{{i}}}: {{{i + 1}}}" for i in range(0, len(node.inputs), 2))
            return "{{" + ", ".join(pairs) + "}}"
        case kinds.TUPLE_INDEX:
            return "{0}[{1}]"
        case kinds.CAST | kinds.LIST_UNPACK | kinds.TUPLE_UNPACK:
            return "{0}"
        case kinds.ISINSTANCE:
            return _type_test(scope, node)
    if node.kind.startswith("py::"):
        return python_template(node, scope.bind)
    schema = node.schema or operator_of(node).schema
    is_builtin = node.kind.startswith(("aten::", "prim::"))
    return (is_builtin and scalar_template(node, schema)) or operator_template(node, schema)
