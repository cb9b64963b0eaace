"""The methods of an `nn.Module` that Python may call, and the types that they take."""

from __future__ import annotations

import ast
import inspect
import typing
from collections.abc import Iterator
from types import FunctionType
from typing import Any, NamedTuple

from relight.errors import CompileError, Label, UnsupportedError, an
from relight.frontend.markers import modifier_of
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.declarations import SHAPE_AS_LIST
from relight.frontend.python.core.handlers import handles
from relight.frontend.python.datamodel import containers, conversions, packing
from relight.frontend.python.inference.annotations import Annotations
from relight.frontend.python.inference.classes import find_member
from relight.frontend.python.inference.examples import Examples, UndeterminedError
from relight.frontend.python.inference.global_reads import is_library
from relight.frontend.python.inference.module_types import NnModuleType
from relight.frontend.python.inference.program import Program, Unit
from relight.frontend.python.nn import module_hooks, modules
from relight.frontend.python.source.definitions import Definition, source_of
from relight.ir.graph import Value
from relight.types.structural import INT, TENSOR, ListType, TupleType, optional

CALL = "__call__"


class Entry(NamedTuple):
    """A method that Python may call. Unless it is required, its error waits for that call."""

    owner: NnModuleType
    name: str
    function: Any
    is_required: bool
    # For a call that has only so many positional arguments, and the others by keyword.
    positional: int | None = None


# An archive's hooks have strict signatures, and its code cannot call them. So it gets these two,
# which run all the real ones. Like those of the prelude, they are compiled and never called.


def forward_pre_hooks(self: Any, input: Any) -> Any:
    return _hooked(self, input)


def forward_hooks(self: Any, input: Any, output: Any) -> Any:
    return _hooked(self, input, output)


def _hooked(*values: Any) -> Any:
    """Compiled by the function below."""


@handles(_hooked)
def _run_hooks(c: Compiler, module: Value, input: Value, output: Value | None = None) -> Value:
    args = Arguments(containers.elements(c, input))
    if output:
        return module_hooks.after(c, module, args, output)
    changed = packing.all_positional(c, module_hooks.before(c, module, args))
    return c.cast(conversions.as_type(c, changed, input.type, "what a pre-hook gives"), input.type)


def hook_stages(type_: NnModuleType) -> list[Any]:
    outline = type_.outline
    return [forward_pre_hooks] * bool(outline.pre_hooks) + [forward_hooks] * bool(outline.hooks)


def members_of(type_: NnModuleType) -> dict[str, Any]:
    """What its class defines, apart from what every module has."""
    found = {name: find_member(type_.original, name) for name in dir(type_.original)}
    return {
        name: each[1]
        for name, each in found.items()
        if each and not (type_.has(name) or modules.is_built_in(each[0], name))
    } | dict(type_.outline.bound_methods)


def entries_of(type_: NnModuleType, is_root: bool) -> Iterator[Entry]:
    members, unused = members_of(type_), getattr(type_.original, "__jit_unused_properties__", ())
    if is_root and type_.has("forward"):
        raise UnsupportedError(f"{an(type_)} whose `forward` has been replaced by no method of it")
    for name, member in members.items():
        if isinstance(member, property) and name not in unused:
            for part, function in (("getter", member.fget), ("setter", member.fset)):
                if isinstance(function, FunctionType) and modifier_of(function) != "unused":
                    if not str(function.__module__).startswith("torch."):
                        yield Entry(type_, f"__{name}_{part}", function, False)
        elif isinstance(member, FunctionType) and name == "forward":
            yield Entry(type_, name, member, is_root)
            if CALL in members or hook_stages(type_):
                yield Entry(type_, CALL, member, is_root)
            for count in _shorter_counts(member) if hook_stages(type_) else ():
                yield Entry(type_, CALL, member, False, count)
            for stage in () if CALL in members else hook_stages(type_):
                yield Entry(type_, stage.__name__, stage, False)
        elif isinstance(member, FunctionType) and modifier_of(member) == "export":
            # A quantized layer's own way of being saved is for attributes that the copy lacks.
            if not (is_library(member) and name in ("__getstate__", "__setstate__")):
                yield Entry(type_, name, member, True)


def _shorter_counts(forward: FunctionType) -> range:
    code = inspect.unwrap(forward).__code__
    return range(max(code.co_posonlyargcount - 1, 0), code.co_argcount - 1)


def compile_entry(program: Program, entry: Entry, forward: Unit | None) -> Unit:
    """`forward` is that of the same module, if it has been compiled."""
    if entry.function not in (forward_pre_hooks, forward_hooks):
        return _as_declared(program, entry)
    if not forward:
        raise CompileError(f"the hooks of `{entry.owner}` have no `forward` to go with")
    types = [entry.owner, TupleType(*forward.types[1:]), forward.result]
    definition = program.definition(entry.function)
    return program.specialise(definition, types[: len(definition.signature.parameters)])


def _caller(program: Program, entry: Entry, declared: Definition) -> Definition:
    """A method that only makes the call, with the parameters of `declared` that have names."""
    parameters = list(declared.signature.parameters.values())
    named = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if len(named) < 2 <= len(parameters) and parameters[1].kind is parameters[1].VAR_POSITIONAL:
        raise UndeterminedError
    last = len(named) if entry.positional is None else entry.positional
    if entry.name == CALL and isinstance(own := members_of(entry.owner).get(CALL), FunctionType):
        code = inspect.unwrap(own).__code__
        last = last if code.co_flags & inspect.CO_VARARGS else min(last, code.co_argcount - 1)
    receiver, *passed = (
        f"{each.name}={each.name}" if each.kind is each.KEYWORD_ONLY or i > last else each.name
        for i, each in enumerate(named)
    )
    callee = receiver if entry.name == CALL else f"{receiver}.{entry.name}"
    text = f"def {entry.name}{inspect.Signature(named)}: return {callee}({', '.join(passed)})"
    (node,) = ast.parse(text).body
    assert isinstance(node, ast.FunctionDef)
    name, defaults = f"{entry.owner}.{entry.name}", declared.defaults
    return Definition(node, source_of(name, text), name, {}, defaults=defaults, is_internal=True)


def _as_declared(program: Program, entry: Entry) -> Unit:
    """A parameter with no annotation is a tensor, unless its default says otherwise."""
    definition = program.definition(entry.function)
    # A recurrent layer declares its types only in its overloads.
    overloads = typing.get_overloads(entry.function) if definition.is_library else ()
    signed: Any = inspect.unwrap(overloads[0] if overloads else entry.function)
    declared = program.definition(signed)
    bounds = {name: optional(TENSOR) for name, each in declared.defaults.items() if each is None}
    bounds |= Annotations(program, declared, trusts_library=True).of_signature()
    taken = (part for name, each in bounds.items() if name != "return" for part in each.walk())
    if not declared.is_library and ListType(INT) in taken:
        # The method has one signature, so a shape that Python passes arrives as a list.
        program.facts.widen(SHAPE_AS_LIST)
    is_direct = not (declared.node.args.vararg or declared.node.args.kwarg)
    is_direct &= definition.signature == declared.signature
    try:
        if entry.name == CALL or not is_direct or modifier_of(signed) in ("ignore", "unused"):
            key = entry.owner, entry.name, entry.positional, "caller"
            definition = program.once(key, lambda: _caller(program, entry, declared))
        return Examples(program).compile(definition, entry.owner, bounds)
    except UndeterminedError:
        raise CompileError(
            f"the annotations of `{declared.name}` do not say what it takes",
            Label(declared.span(declared.node)),
            help="name each parameter and give it a type, or call it from another module",
        ) from None
