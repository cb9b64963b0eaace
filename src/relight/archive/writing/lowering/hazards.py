"""Finds where a copy in saved code may show, because Python would have shared the original."""

from __future__ import annotations

from collections.abc import Iterator

from relight.archive.writing.lowering.forms import Forms, keeps_values
from relight.archive.writing.names import parameter_names
from relight.archive.writing.problems import UnsavableError, at
from relight.errors import Span, an
from relight.frontend.python.compiler import uncast
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function, static_callee
from relight.ir.graph import Node, Value
from relight.types.nominal import ClassType, EnumType
from relight.types.python import NESTED, IteratorType, ViewType
from relight.types.structural import NEVER, TENSOR, DictType, ListType, NamedTupleType, Type
from relight.values.instances import InstanceType

_CALLS = (kinds.CALL_FUNCTION, kinds.CALL_METHOD)


def written(node: Node) -> Value | None:
    """The container or object that the node changes."""
    formals = node.schema.arguments[:1] if node.schema else ()
    writes = node.kind == kinds.SET_ATTR or any(f.alias and f.alias.is_written for f in formals)
    return node.inputs[0] if writes and node.inputs[0].type is not TENSOR else None


def reached(nodes: list[Node], seen: set[Function]) -> Iterator[Node]:
    """These nodes, those inside them, and those of the functions that they call."""
    for node in nodes:
        yield node
        for block in node.blocks:
            yield from reached(block.nodes, seen)
        if node.kind == kinds.FORK:
            yield from reached(node.attributes.get("Subgraph", Kind.GRAPH).nodes, seen)
        if node.kind in _CALLS and (callee := static_callee(node)) and callee not in seen:
            seen.add(callee)
            yield from reached(callee.graph.nodes, seen)


def tested_read(node: Node) -> Node | None:
    """The read of an attribute, if this node asks whether that was set."""
    read = uncast(node.inputs[0]).definer if node.kind == "py::is_set" else None
    return read if isinstance(read, Node) and read.kind == kinds.GET_ATTR else None


def may_go_stale(view: Node, source: Type) -> bool:
    """Whether a `source` may change while a view of it, or an iterator over it, is in use."""
    assert view.block
    nodes, values = view.block.nodes, [view.output]
    last = first = nodes.index(view)
    for value in values:
        for user, _ in value.uses:
            if not isinstance(user, Node) or (
                user.kind in kinds.ALL and user.kind not in (*_CALLS, kinds.CAST)
            ):
                return True
            if written(user) and written(user) is not value and user.kind != "py::extend":
                return True
            values += [v for v in user.outputs if isinstance(v.type, (IteratorType, ViewType))]
            while user.block is not view.block:
                assert user.block and user.block.owner
                user = user.block.owner
            last = max(last, nodes.index(user))
    changed = map(written, reached(nodes[first + 1 : last + 1], set()))
    return any(value and value.type == source for value in changed)


def _mutable_parts(type_: Type, seen: set[Type]) -> set[Type]:
    for part in type_.walk():
        if isinstance(part, (ListType, DictType, InstanceType)) and part not in seen:
            seen.add(part)
            for held in part.slot_types if isinstance(part, InstanceType) else ():
                _mutable_parts(held, seen)
    return seen


class SharedConstants:
    """In Python a global outlives the call that changes it. Saved code makes it anew each time."""

    def __init__(self) -> None:
        self._changed: set[Type] = set()
        self._handed_on: list[tuple[set[Type], Span | None]] = []

    def note(self, node: Node, span: Span | None) -> None:
        if target := written(node):
            if target.is_constant:
                raise UnsavableError(f"changing a global `{target.type}`")
            if NESTED in target.type.parts and _is_cast(target):
                raise UnsavableError("changing what `tolist` gave, unless it has an annotation")
            self._changed.add(target.type)
        if node.kind == kinds.CONSTANT and (parts := _mutable_parts(node.output.type, set())):
            users = [user for user, _ in node.output.uses]
            if all(isinstance(u, Node) and _only_reads(u) for u in users):
                parts.discard(node.output.type)
            self._handed_on.append((parts, span))

    def warnings(self) -> Iterator[str]:
        for parts, span in self._handed_on:
            if parts & self._changed:
                yield at(span, "if the program changes this global, the saved code forgets that")


def _is_cast(value: Value) -> bool:
    return isinstance(value.definer, Node) and value.definer.kind == kinds.CAST


def _only_reads(node: Node) -> bool:
    return node.kind == kinds.GET_ATTR or (node.kind not in kinds.ALL and not written(node))


def boundary_warnings(class_: ClassType, forms: Forms) -> Iterator[str]:
    """Of the arguments and results that a caller will meet in another form than in Python."""
    methods = [each for each in class_.methods.values() if isinstance(each, Function)]
    called = {static_callee(n) for each in methods for n in each.graph.walk() if n.kind in _CALLS}
    for name, method in class_.methods.items():
        if not isinstance(method, Function) or (method in called and name != "forward"):
            continue
        spans = [node.span for node in method.graph.walk() if node.span]
        place = spans[-1] if spans else None
        for formal, saved in zip(method.schema.arguments[1:], parameter_names(method.schema)[1:]):
            if saved != formal.name:
                yield at(place, f"the argument `{formal.name}` of `{name}` is saved as `{saved}`")
        for formal in (*method.schema.arguments[1:], *method.schema.returns):
            role = f"`{formal.name}`" if formal.name else "the result"
            for part in formal.type.walk():
                if part is NESTED:
                    error = UnsavableError("a result of `tolist` that has no annotation")
                    error.span = place
                    raise error
                if _looks_different(part, forms.type(part)):
                    message = f"in {role} of `{name}`, {an(part)} becomes {an(forms.type(part))}"
                    yield at(place, message)


def _looks_different(type_: Type, form: Type) -> bool:
    if isinstance(type_, EnumType) and isinstance(form, EnumType):
        return not keeps_values(type_, form)
    is_alike = isinstance(type_, NamedTupleType) or type_ is NEVER
    return not is_alike and (type(form) is not type(type_) or bool(type_.python_class))
