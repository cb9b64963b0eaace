"""Builds the lowered graph. Its values keep their Python types until it is finished."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeVar

from relight.archive.writing.lowering import library
from relight.archive.writing.lowering.forms import attribute_name
from relight.archive.writing.names import identifier
from relight.archive.writing.problems import UnsavableError
from relight.errors import Span, an
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.ir.graph import Block, Graph, Node, Value
from relight.passes.aliasing import Aliases
from relight.types.nominal import ClassType
from relight.types.python import NESTED, VarTupleType
from relight.types.structural import (
    ANY,
    BOOL,
    FLOAT,
    INT,
    NEVER,
    NONE,
    NUMBER,
    ListType,
    TupleType,
    Type,
    UnionType,
    alternatives,
    union,
)
from relight.types.subtyping import is_subtype
from relight.values.conformance import type_of

if TYPE_CHECKING:
    from relight.archive.writing.lowering.driver import Lowering

# Takes the emitter and the operands. It gives the result or results, or None if there is none.
Rule = TypeVar("Rule", bound=Callable[..., Any])
Branch = Callable[[], Value | None]

RULES: dict[str, tuple[Callable[..., Any], int, bool]] = {}


def rule(*names: str, splits: int = 0, goes_by_form: bool = False) -> Callable[[Rule], Rule]:
    """The first `splits` operands come with one type each: a union is tested beforehand.

    A rule that `goes_by_form` does the same for types that TorchScript cannot tell apart.
    """

    def register(function: Rule) -> Rule:
        for name in names:
            RULES[name if "::" in name else f"py::{name}"] = function, splits, goes_by_form
        return function

    return register


@dataclass(frozen=True)
class Lifted:
    """A constant that is saved as an attribute, and handed down to the functions that need it."""

    identity: int
    type: Type
    value: Any = field(compare=False)

    @property
    def name(self) -> str:
        is_object = isinstance(self.type, ClassType)
        return identifier(str(self.type).rpartition(".")[2].lower()) if is_object else "constant"


class Emitter:
    """`node` is the one being lowered, and `result` the type that the running rule must give."""

    node: Node

    def __init__(self, lowering: Lowering, source: Function) -> None:
        self.lowering = lowering
        self.source = source
        self.form = lowering.forms.type
        self.graph = Graph()
        self.block: Block = self.graph
        self.span: Span | None = None
        self.result: Type = NONE
        # What each value of the original graph has become.
        self.values: dict[Value, Value] = {}
        self.lifted_parameters: dict[Lifted, Value] = {}
        # The types of the containers whose snapshots outlive the blocks that take them.
        self.snapshots: set[Type] = set()
        self.checks_after: dict[Node, list[Callable[[], None]]] = {}
        # For the iterator of a loop whose dict may change: what it yields, the dict, and its keys.
        self.loops_over_dicts: dict[Value, tuple[str, Value, Value]] = {}

    @functools.cached_property
    def aliases(self) -> Aliases:
        """Of the original graph."""
        return Aliases(self.source.graph)

    def lifted(self, constant: Lifted) -> Value:
        # Now, while an error can name the line.
        self.form(constant.type)
        parameter = Value(self.graph, constant.type, constant.name)
        return self.lifted_parameters.setdefault(constant, parameter)

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        yield
        self.block = outer

    def emit(self, kind: str, inputs: Sequence[Any], *outputs: Type, name: str = "") -> Node:
        node = self.block.append(Node(kind, list(map(self.value, inputs)), outputs, self.span))
        if name:
            node.attributes.set("name", Kind.STRING, name)
        return node

    def value(self, given: Any, type_: Type | None = None) -> Value:
        if isinstance(given, Value):
            return given
        return self.block.append(Node.constant(given, type_ or type_of(given), self.span)).output

    def op(self, name: str, result: Type, *args: Any, **keywords: Any) -> Value:
        """An operator of TorchScript's. The reader chooses the overload."""
        node = self.emit(
            name if "::" in name else f"aten::{name}", [*args, *keywords.values()], result
        )
        node.attributes.set("keywords", Kind.STRINGS, keywords)
        return node.output

    def apply(self, name: str, result: Type, *args: Any) -> Value:
        """An operator of Python's, by its rule."""
        (only,) = self.apply_rule(f"py::{name}", [result], list(map(self.value, args)))
        return only

    def apply_rule(self, kind: str, results: Sequence[Type], args: list[Value]) -> list[Value]:
        if kind not in RULES:
            raise UnsavableError(f"`{kind.partition('::')[2]}` here")
        function, splits, goes_by_form = RULES[kind]
        for position, arg in enumerate(args[:splits]):
            if isinstance(arg.type, UnionType) or arg.type is NUMBER:
                before, after = args[:position], args[position + 1 :]

                def case(one: Value) -> Value | None:
                    return next(iter(self.apply_rule(kind, results, [*before, one, *after])), None)  # noqa: B023

                result = self.split(arg, case, results[0] if results else NONE, goes_by_form)
                return [result][: len(results)]
        outer, self.result = self.result, results[0] if results else NONE
        given = function(self, *args)
        self.result = outer
        listed = given if isinstance(given, list) else [given]
        return [self.retyped(self.value(each), type_) for each, type_ in zip(listed, results)]

    def call(self, callee: Function | FunctionType | Callable[..., Any], *args: Any) -> Value:
        """Calls a function of the program, or one of the library's, compiled for these types."""
        values = list(map(self.value, args))
        if not isinstance(callee, Function):
            callee = library.specialised(self.lowering, callee, [value.type for value in values])
        formals = callee.schema.arguments
        inputs = [
            self.fit(value, formal.type) for value, formal in zip(values, formals, strict=True)
        ]
        lifted = map(self.lifted, self.lowering.lowered(callee).lifted)
        node = self.emit(kinds.CALL_FUNCTION, [*lifted, *inputs], callee.schema.result)
        node.attributes.set("callee", Kind.VALUE, callee)
        return node.output

    def attribute(self, owner: Value, name: str) -> Value:
        assert isinstance(owner.type, ClassType)
        held, saved = owner.type.attribute_type(name), attribute_name(owner.type, name)
        return self.emit(kinds.GET_ATTR, [owner], held, name=saved).output

    def fail(self, class_: type[BaseException], message: Any) -> None:
        self.emit("prim::RaiseException", [message, f"{class_.__module__}.{class_.__name__}"])

    def opaque_false(self) -> Value:
        """False, in a form that PyTorch's optimizer cannot fold."""
        unknown = self.op("is_grad_enabled", BOOL)
        return self.op("__xor__", BOOL, unknown, unknown)

    @contextmanager
    def never(self) -> Iterator[None]:
        """A branch that does not run. PyTorch's optimizer must still allow for what is in it."""
        branch = self.emit(kinds.IF, [self.opaque_false()])
        with self.inside(branch.add_block()):
            yield
        branch.add_block()

    def keep_alive(self, value: Value) -> None:
        """Stops PyTorch from dropping what makes the value, or writes to it."""
        with self.never():
            self.emit("prim::Print", [value])

    def fail_if(self, condition: Value, class_: type[BaseException], message: str) -> None:
        self.choose(condition, lambda: self.fail(class_, message), lambda: None, NONE)

    def choose(self, condition: Value, chosen: Branch, otherwise: Branch, type_: Type) -> Value:
        if condition.is_constant:
            return self.retyped(self.value((chosen if condition.constant else otherwise)()), type_)
        node = self.emit(kinds.IF, [condition], type_)
        for branch in (chosen, otherwise):
            with self.inside(block := node.add_block()):
                block.add_return(self.fit(self.value(branch()), type_))
        return node.output

    def has_type(self, value: Value, accepted: Sequence[Type], goes_by_form: bool = False) -> Value:
        if list(accepted) == [NONE]:
            return self.op("__is__", BOOL, value, None)
        if goes_by_form or value.type in (ANY, NUMBER):
            return self._has_form(value, map(self.form, accepted))
        parts, clear, unclear = alternatives(value.type), list(accepted), []
        for form in alternatives(self.form(value.type)):
            alike = [part for part in parts if is_subtype(self.form(part), form)]
            wanted = [part for part in alike if part in accepted]
            if wanted and (len(alike) > 1 or self.form(wanted[0]) != form):
                clear = [part for part in clear if part not in wanted]
                unclear.append((form, alike, wanted))
        result = self._has_form(value, map(self.form, clear))
        for form, alike, wanted in unclear:
            inner = functools.partial(self._tell_apart, value, alike, wanted)
            result = self.choose(self._has_form(value, [form]), inner, lambda: result, BOOL)  # noqa: B023
        return result

    def _has_form(self, value: Value, forms: Iterable[Type]) -> Value:
        node = self.emit(kinds.ISINSTANCE, [value], BOOL)
        node.attributes.set("types", Kind.TYPES, list(dict.fromkeys(forms)))
        return node.output

    def _tell_apart(self, value: Value, alike: list[Type], wanted: list[Type]) -> Value:
        """Types that have one form. Only plain tuples differ, by the types of their items."""
        if wanted == alike:
            return self.value(True)
        if not all(type(each) is TupleType for each in alike):
            other = next(each for each in alike if each not in wanted)
            self.fail(TypeError, f"saved code cannot tell {an(wanted[0])} from {an(other)}")
            return self.emit(kinds.UNINITIALIZED, (), BOOL).output
        merged = TupleType(*map(union, zip(*(each.parts for each in alike))))
        items, result = self.unpack(self.cast(value, merged)), self.value(False)
        for each in wanted:
            fits = self.value(True)
            for item, type_ in zip(items, each.parts):
                if item.type != type_:
                    fits = self.op("__and__", BOOL, fits, self.has_type(item, alternatives(type_)))
            result = self.op("__or__", BOOL, result, fits)
        return result

    def split(
        self,
        value: Value,
        case: Callable[[Value], Value | None],
        result: Type,
        goes_by_form: bool = False,
    ) -> Value:
        """Runs `case` for the type that `value` turns out to have."""
        if value.type is NUMBER:
            return self.choose(
                self.has_type(value, [FLOAT]),
                lambda: case(self.cast(value, FLOAT)),
                lambda: case(self.op("Int", INT, value)),
                result,
            )

        def among(parts: Sequence[Type]) -> Value | None:
            first, *rest = parts
            if not rest:
                return case(self.cast(value, first))
            has_twin = goes_by_form and self.form(first) in map(self.form, rest)
            test = self.has_type(self.cast(value, union(parts)), [first], has_twin)
            return self.choose(test, lambda: among([first]), lambda: among(rest), result)

        ordered = sorted(alternatives(value.type), key=lambda part: part is not NONE)
        return self.retyped(self.value(among(ordered)), result)

    def cast(self, value: Value, type_: Type) -> Value:
        return value if value.type is type_ else self.emit(kinds.CAST, [value], type_).output

    def retyped(self, value: Value, type_: Type) -> Value:
        """Like `fit`, and says that the value is a `type_`, unless more is known already."""
        if ANY in type_.walk() or (value.type == type_ and type(value.type) is type(type_)):
            return value
        return self.cast(self.fit(value, type_), type_)

    def fit(self, value: Value, wanted: Type) -> Value:
        """`value` in a form that a place of the type `wanted` takes."""
        actual = value.type
        is_unset = isinstance(value.definer, Node) and value.definer.kind == kinds.UNINITIALIZED
        if actual != wanted and (is_unset or NEVER in (actual, wanted)):
            return self.emit(kinds.UNINITIALIZED, (), wanted).output
        if actual is NESTED and not any(part in (NESTED, ANY) for part in alternatives(wanted)):
            return self.apply("unnest", wanted, value)
        if actual == wanted or is_subtype(self.form(actual), self.form(wanted)):
            return value
        if is_subtype(wanted, actual) and (
            isinstance(actual, UnionType) or actual in (ANY, NUMBER)
        ):
            return self.cast(value, wanted)
        if isinstance(actual, UnionType):
            return self.split(value, lambda one: one, wanted, goes_by_form=True)
        fitting = [part for part in alternatives(wanted) if is_subtype(actual, part)]
        if not fitting and actual is NUMBER:
            return self.cast(value, wanted)
        if not fitting and actual is BOOL and NUMBER in alternatives(wanted):
            return self.apply("bool_as_number", NUMBER, value)
        return self._rebuilt(value, fitting[0] if fitting else wanted)

    def _rebuilt(self, value: Value, wanted: Type) -> Value:
        """Tuples can be widened by copying, since nothing can change them."""
        actual, is_listed = value.type, isinstance(wanted, (VarTupleType, ListType))
        if isinstance(actual, TupleType) and is_listed:
            return self.make_list(self.unpack(value), wanted)
        if isinstance(actual, TupleType) and isinstance(wanted, TupleType):
            return self.make_tuple(list(map(self.fit, self.unpack(value), wanted.parts)), wanted)
        if is_listed and (isinstance(actual, VarTupleType) or actual == ListType(NEVER)):
            return self.copied(value, wanted)
        raise UnsavableError(f"{an(actual)} that stands for {an(wanted)}")

    def each(self, count: Value, body: Callable[[Value], object]) -> None:
        loop = self.emit(kinds.LOOP, [count, True])
        with self.inside(block := loop.add_block()):
            body(block.add_parameter(INT))
            block.add_return(self.value(True))

    def item(self, items: Value, index: Value) -> Value:
        return self.op("__getitem__", items.type.parts[0], items, index)

    def append(self, target: Value, item: Value) -> None:
        self.emit("aten::append", [target, self.fit(item, target.type.parts[0])])

    def mapped(self, items: Value, function: Callable[[Value], Value], type_: Type) -> Value:
        """A new list, made from what has the form of one."""
        result = self.make_list([], ListType(type_.parts[0]))
        if items.type.parts[0] is not NEVER:
            count = self.op("len", INT, items)
            self.each(count, lambda i: self.append(result, function(self.item(items, i))))
        return self.cast(result, type_)

    def copied(self, items: Value, type_: Type) -> Value:
        if self.form(items.type) == self.form(type_):
            return self.op("copy", type_, items)
        return self.mapped(items, lambda item: item, type_)

    def make_list(self, items: Sequence[Any], type_: Type) -> Value:
        fitted = [self.fit(self.value(item), type_.parts[0]) for item in items]
        return self.emit(kinds.LIST_CONSTRUCT, fitted, type_).output

    def make_tuple(self, items: Sequence[Value], type_: Type | None = None) -> Value:
        type_ = type_ or TupleType(*(item.type for item in items))
        return self.emit(kinds.TUPLE_CONSTRUCT, items, type_).output

    def unpack(self, whole: Value) -> list[Value]:
        if isinstance(maker := whole.definer, Node) and maker.kind == kinds.TUPLE_CONSTRUCT:
            return list(maker.inputs)
        parts = (
            whole.type.parts if isinstance(whole.type, TupleType) else self.form(whole.type).parts
        )
        if whole.is_constant and isinstance(whole.constant, tuple):
            return list(map(self.value, whole.constant, parts))
        return self.emit(kinds.TUPLE_UNPACK, [whole], *parts).outputs if parts else []
