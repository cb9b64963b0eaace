"""The native code of each node that has no blocks and calls no graph."""

from __future__ import annotations

import enum
import operator as python
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from relight.interpreter.structure import slot_of
from relight.ir import kinds
from relight.ir.graph import Node
from relight.native.cpython.atoms import is_lasting
from relight.native.host import number_operators, tagged, type_tests
from relight.native.host.cells import UNSET_OR_NONE, Cells
from relight.native.host.elements import Elements
from relight.native.host.emitter import CELL, Emitter, Trouble, read
from relight.native.host.exits import Exits
from relight.native.host.forwarding import returns_self
from relight.native.host.joins import Join
from relight.native.host.lists import Lists, position
from relight.native.host.liveness import stays_boxed
from relight.native.host.operations import Operation
from relight.native.host.prologue import Prologue
from relight.native.host.python import arithmetic, comparisons, mathematics
from relight.native.host.routine_calls import RoutineCalls
from relight.native.host.tagged import KINDS, Tagged
from relight.native.host.values import (
    Boxed,
    Constant,
    Items,
    ListRef,
    Maybe,
    NoNativeCodeError,
    is_real,
    number,
    of_constant,
    real,
    tag_of,
)
from relight.native.llvm.builder import I64, PTR, AliasSet, Val
from relight.native.routines.language import emit_call, field_address
from relight.native.runtime import making, sites
from relight.native.runtime import values as blocks
from relight.native.runtime.context import Context, Status
from relight.native.runtime.values import Tag
from relight.ops.registry.matching import operator_of
from relight.tensor.dtypes import DType
from relight.types import structural as types
from relight.types.nominal import ClassType, EnumType
from relight.types.structural import ListType, Type, alternatives
from relight.values.objects import UNINITIALIZED, EnumMember

_ON_NUMBERS = arithmetic.OPERATORS | mathematics.OPERATORS
_ON_LISTS: dict[str, Callable[..., Any]] = {
    "aten::len.t": Lists.length,
    "py::len": Lists.length,
    "aten::__getitem__.t": Lists.get_item,
    "aten::select.t": Lists.get_item,
    "py::getitem": Lists.get_item,
    "aten::_set_item.t": Lists.set_item,
    "py::setitem": Lists.set_item,
    "aten::pop.t": Lists.pop,
    "py::pop": Lists.pop,
    "aten::append.t": Lists.append,
    "aten::mul.left_t": Lists.repeat,
    "py::repeat": Lists.repeat,
}
# What these say of a constant dtype is constant.
_ON_DTYPES = ("py::dtype_code", "py::eq", "py::ne", "py::field", "py::limit")
# On constant ints these are worked out at once, so that a branch on a tensor's rank vanishes.
_FOLDED = {
    f"{space}::{name}": getattr(python, name)
    for space in ("aten", "py")
    for name in number_operators.COMPARISONS
}
_ON_ATOMS = {f"aten::{name}.{kind}" for name in ("eq", "ne") for kind in ("enum", "device")}
# An enum with more members than this is read by Python.
_MOST_MEMBERS = 64

Rule = Callable[[Operation, Sequence[Any]], Sequence[Any]]


class NativeNodes:
    """Without `elements`, tensors are only descriptors."""

    def __init__(
        self, emitter: Emitter, cells: Cells, lists: Lists, prologue: Prologue, specialises: bool
    ) -> None:
        self._emitter, self._function = emitter, emitter.function
        self._cells, self._lists, self._prologue = cells, lists, prologue
        self.elements = Elements(emitter, lists, prologue) if specialises else None
        self._routines = RoutineCalls(emitter, cells, lists)

    def emit(self, operation: Operation, args: Sequence[Any]) -> Sequence[Any] | None:
        """The outputs, or None if there is no code. The emitter has the exits that it takes."""
        is_structural = operation.name in kinds.ALL
        first: Rule = self._structural if is_structural else self._in_line
        for rule in (first, self._on_elements, self._by_routine):
            section, self._emitter.exits = self._function.section(), Exits(self._function)
            try:
                with self._function.within(section):
                    return rule(operation, args)
            except NoNativeCodeError:
                section.clear()
                self._lists.forget_positions()
        return None

    def _by_routine(self, operation: Operation, args: Sequence[Any]) -> Sequence[Any]:
        results = self._routines.emit(operation, args)
        if self.elements and operation.has_tensors and operation.writes_input:
            self.elements.has_other_writes = True
        return results

    def _structural(self, operation: Operation, args: Sequence[Any]) -> Sequence[Any]:
        node, cells, emitter = operation.last, self._cells, self._emitter
        given = node.inputs[0].type if node.inputs else types.NONE
        match node.kind:
            case kinds.GET_ATTR:
                return [self._get_attribute(node, args[0])]
            case kinds.SET_ATTR:
                place = emitter.context, self._owner(args[0], slot_of(node)), slot_of(node)
                value, declined = cells.box(args[1]).cell, emitter.exits.decline_if
                emit_call(self._function, sites.set_slot, *place, value, on_decline=declined)
                return ()
            case kinds.CREATE_OBJECT if isinstance(class_ := node.output.type, ClassType):
                layout = cells.atom(class_), len(class_.slot_types), Tag.UNINITIALIZED
                made = emitter.call(making.new_object, emitter.context, *layout)
                return [cells.block(Tag.OBJECT, made)]
            case kinds.TUPLE_CONSTRUCT:
                return [Items(args, node.output.type.python_class)]
            case kinds.TUPLE_UNPACK:
                return cells.items(args[0], given)
            case kinds.TUPLE_INDEX if isinstance(args[0], Items):
                return [self._tuple_item(args[0], args[1], node.output.type)]
            case kinds.LIST_CONSTRUCT:
                return [self._lists.of(node.output.type.parts[0], args)]
            case kinds.LIST_UNPACK:
                return self._lists.unpack(cells.conform(args[0], given), len(node.outputs))
            case kinds.CAST:
                return [self._cast(node, args[0])]
            case kinds.ISINSTANCE:
                return [type_tests.has_type(emitter, cells, args[0], node)]
        raise NoNativeCodeError

    def _owner(self, value: Any, slot: int) -> Val:
        boxed, exits = self._cells.box(value), self._emitter.exits
        exits.fail_if(boxed.lacks_tag(Tag.OBJECT))
        exits.fail_if(read(boxed.address, blocks.Object, "length") < slot + 1)
        return boxed.address

    def _get_attribute(self, node: Node, owner: Any) -> Any:
        emitter, slot = self._emitter, slot_of(node)
        address = self._owner(owner, slot)
        cell = field_address(address, blocks.Object, "slots").at(CELL, slot)
        is_unfetched = cell.load(I64, AliasSet.HEADERS).equals(Tag.UNFETCHED)
        with self._function.when(is_unfetched, is_rare=True):
            fetch = read(emitter.context, Context, "fetch", PTR)
            place = emitter.context, address, self._function.word(slot)
            status = self._function.call(I64, fetch, *place)
            emitter.leave_if(status.differs(Status.DONE), Trouble.RAISED)
        tag, word = (cell.at(I64, n).load(I64, AliasSet.HEADERS) for n in range(2))
        value = Boxed(tag, word)
        if isinstance(owner, Boxed) and owner.origin:
            value.origin = owner.origin.part(slot)
        is_read = node.output.uses and not stays_boxed(node.output)
        return self._cells.conform(value, node.output.type, ()) if is_read else value

    def _cast(self, node: Node, value: Any) -> Any:
        if not node.output.uses:
            return UNINITIALIZED
        return self._cells.conform(value, node.output.type, UNSET_OR_NONE)

    def _tuple_item(self, items: Items, index: Any, type_: Type) -> Any:
        if type(index) is int and -len(items) <= index < len(items):
            return items[index]
        function, exits = self._function, self._emitter.exits
        found = position(exits, function.word(len(items)), index)
        chosen = Join(self._emitter, self._cells, type_)
        for candidate, item in enumerate(items):
            with function.when(found.equals(candidate)):
                chosen.supply(item)
        return chosen.read()

    def _in_line(self, operation: Operation, args: Sequence[Any]) -> Sequence[Any]:
        result = self._operator(operation, args)
        return result if operation.outputs[1:] else [result]

    def _operator(self, operation: Operation, args: Sequence[Any]) -> Any:
        node, name, cells, exits = operation.last, operation.name, self._cells, self._emitter.exits
        if len(operation.nodes) > 1 or not args:
            raise NoNativeCodeError
        given, first = node.inputs[0].type, args[0]
        if name in _ON_LISTS and isinstance(given, ListType):
            return _ON_LISTS[name](self._lists, cells.conform(first, given), *args[1:])
        if node.kind in _FOLDED and all(type(arg) is int for arg in args):
            return _FOLDED[node.kind](*args)
        match name:
            case "prim::unchecked_unwrap_optional":
                return self._cast(node, first)
            case "aten::_unwrap_optional":
                exits.fail_if(number(self._function, self._is_none(first, given)))
                return self._cast(node, first)
            case "aten::__is__" | "aten::__isnot__":
                answer = self._identical(node, *args)
                return answer if name == "aten::__is__" else _negated(answer)
            case "aten::__not__":
                return _negated(first if isinstance(first, bool) else number(self._function, first))
            case "py::is_set":
                return cells.box(first).lacks_tag(Tag.UNINITIALIZED)
            case "py::require_class":
                tags = [tag for part in alternatives(given) if (tag := tag_of(part)) is not None]
                return exits.decline_if(cells.box(first).lacks_tag(*tags))
            case "py::require_length":
                found, least, may_exceed = (number(self._function, each) for each in args)
                exits.fail_if((found < least) | ((found > least) & ~may_exceed))
                return first
            case "py::len" if isinstance(first, Items):
                return len(first)
            case "py::getitem" if isinstance(first, Items) and is_real(args[1]):
                return self._tuple_item(first, args[1], node.output.type)
            case "py::bool" if isinstance(first, ListRef):
                return self._lists.length(first) > 0
        if name in _ON_ATOMS:
            same = self._same_atoms(*args)
            return same if node.kind == "aten::eq" else ~same
        if answers := _enum_answers(node):
            return self._of_member(first, answers, node.output.type)
        if name in _ON_DTYPES and isinstance(getattr(first, "value", None), DType):
            if all(isinstance(arg, (Constant, bool)) for arg in args):
                constants = (getattr(arg, "value", arg) for arg in args)
                return of_constant(operator_of(node).function(*constants))
        return self._on_numbers(operation, args)

    def _on_numbers(self, operation: Operation, args: Sequence[Any]) -> Any:
        node, exits = operation.last, self._emitter.exits
        if node.kind in comparisons.OPERATORS:
            opened = (self._opened(arg, value.type) for arg, value in zip(args, node.inputs))
            return comparisons.OPERATORS[node.kind](exits, *opened)
        if operation.has_tensors:
            raise NoNativeCodeError
        numbers = [real(self._function, each) for each in self._scalars(operation, args)]
        if node.kind in _ON_NUMBERS:
            result = _ON_NUMBERS[node.kind](exits, *numbers)
            return Items(result) if type(result) is tuple else result
        if node.kind == "aten::Float":
            return tagged.as_float(*numbers)

        def compute(operands: Sequence[Any]) -> Val:
            if (result := number_operators.compute(node.kind, operands, exits)) is None:
                raise NoNativeCodeError
            is_widened = node.output.type is types.FLOAT
            return tagged.as_float(result) if is_widened else result

        if len(node.outputs) != 1:
            raise NoNativeCodeError
        return self._for_each_kind(numbers, node.output.type, compute)

    def _opened(self, value: Any, type_: Type) -> Any:
        """An optional number as a `Maybe`, which comparisons can look into."""
        inner = types.without_none(type_)
        if isinstance(value, Boxed) and all(part in KINDS for part in alternatives(inner)):
            present = self._cells.conform(value, inner, UNSET_OR_NONE)
            return Maybe(value.lacks_tag(Tag.NONE), present) if inner != type_ else present
        return value

    def _scalars(self, operation: Operation, args: Sequence[Any]) -> list[Any]:
        """`args` with each `number` in registers. It declines a complex one."""
        opened = [*args]
        for index, (arg, value) in enumerate(zip(args, operation.inputs)):
            if isinstance(arg, Boxed) and value.type is types.NUMBER:
                self._emitter.exits.decline_if(arg.lacks_tag(*tagged.TAGS.values()))
                opened[index] = tagged.from_cell(*arg.cell, KINDS)
        return opened

    def _for_each_kind(
        self, args: Sequence[Any], type_: Type, compute: Callable[[Sequence[Any]], Any]
    ) -> Any:
        """A tagged number takes a branch for each kind, since its kind decides promotion."""
        index = next((i for i, arg in enumerate(args) if isinstance(arg, Tagged)), None)
        if index is None:
            return compute(args)
        operand, result = args[index], Join(self._emitter, self._cells, type_, self.elements)
        *others, last = filter(operand.kinds.__contains__, KINDS)
        for kind in (*others, last):
            is_chosen = ~tagged.has_kind(operand, others) if kind is last else None
            with self._function.when(is_chosen or tagged.has_kind(operand, [kind])):
                known = [*args[:index], tagged.projected(operand, kind), *args[index + 1 :]]
                result.supply(self._for_each_kind(known, type_, compute))
        return result.read()

    def _on_elements(self, operation: Operation, args: Sequence[Any]) -> Sequence[Any]:
        elements, outputs = self.elements, operation.outputs
        if not elements or operation.name in kinds.ALL or not operation.has_tensors or outputs[1:]:
            raise NoNativeCodeError
        type_ = outputs[0].type if outputs else types.NONE
        operands = self._scalars(operation, args)
        if returns_self(operation.last):
            self._for_each_kind(operands, types.NONE, lambda each: elements.emit(operation, each))
            return [args[0]]
        return [self._for_each_kind(operands, type_, lambda each: elements.emit(operation, each))]

    def _is_none(self, value: Any, type_: Type) -> Val | bool:
        if isinstance(value, Maybe):
            return ~value.is_present
        if not isinstance(value, Boxed):
            return value is None
        inner = types.without_none(type_)
        if value.origin and (inner is types.TENSOR or isinstance(inner, ClassType)):
            return self._prologue.is_none(value.origin)
        return value.has_tag(Tag.NONE)

    def _identical(self, node: Node, first: Any, second: Any) -> Val | bool:
        if first is None or second is None:
            other = first is None
            return self._is_none((first, second)[other], node.inputs[other].type)
        if first is second and isinstance(first, Items):
            return True
        for value in node.inputs:
            # An item of a flat list has no identity.
            self._emitter.pool.flat.require_blocks(types.without_none(value.type))
        a, b = self._cells.box(first), self._cells.box(second)
        # These go by value, or may be two blocks for one value.
        unsure = Tag.UNINITIALIZED, Tag.FLOAT, Tag.STRING, Tag.FOREIGN
        has_same_tag = a.cell[0].equals(b.cell[0])
        self._emitter.exits.decline_if(has_same_tag & a.has_tag(*unsure))
        return has_same_tag & a.word.equals(b.word)

    def _same_atoms(self, first: Any, second: Any) -> Val:
        a, b = self._cells.box(first), self._cells.box(second)
        self._emitter.exits.decline_if(~(a.has_tag(Tag.ATOM) & b.has_tag(Tag.ATOM)))
        return a.word.equals(b.word)

    def _of_member(self, member: Any, answers: Sequence[tuple[Any, Any]], type_: Type) -> Any:
        """`answers` pairs each member of an enum with what the node gives for it."""
        if len(answers) > _MOST_MEMBERS or not all(map(is_lasting, answers)):
            raise NoNativeCodeError
        function, boxed = self._function, self._cells.box(member)
        result, (found,) = Join(self._emitter, self._cells, type_), function.labels(1)
        self._emitter.exits.decline_if(boxed.lacks_tag(Tag.ATOM))
        for candidate, answer in answers:
            with function.when(boxed.word.equals(self._cells.atom(candidate))):
                result.supply(of_constant(answer))
                function.jump(found)
        self._emitter.exits.decline_if(self._emitter.always)
        function.place(found)
        return result.read()


def _enum_answers(node: Node) -> list[tuple[Any, Any]]:
    """For a node that reads the name or the value of a member."""
    type_, field = node.inputs[0].type, node.inputs[-1]
    if isinstance(type_, EnumType) and node.kind in ("prim::EnumName", "prim::EnumValue"):
        is_name = node.kind == "prim::EnumName"
        return [(EnumMember(type_, k), k if is_name else v) for k, v in type_.members.items()]
    if node.kind == "py::field" and isinstance(class_ := type_.python_class, enum.EnumType):
        if field.is_constant and field.constant in ("name", "value", "_name_", "_value_"):
            members: Iterable[Any] = class_
            return [(member, getattr(member, field.constant)) for member in members]
    return []


def _negated(condition: Val | bool) -> Val | bool:
    return not condition if isinstance(condition, bool) else ~condition
