"""Writes LLVM IR as text, which is several times faster than building `llvmlite.ir` objects.

Variables are `alloca`s; LLVM turns them into registers.
"""

from __future__ import annotations

import enum
import hashlib
import itertools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np

from relight.ir.pacing import give_way


class Ty(NamedTuple):
    """A scalar type such as `float` or `i64`, or with `lanes`, a vector of them."""

    scalar: str
    lanes: int = 0

    @property
    def is_float(self) -> bool:
        return self.scalar in ("float", "double")

    @property
    def mangled(self) -> str:
        """The spelling in the name of an intrinsic."""
        name = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.scalar, self.scalar)
        return f"v{self.lanes}{name}" if self.lanes else name

    def of(self, scalar: str) -> Ty:
        return Ty(scalar, self.lanes)

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.scalar}>" if self.lanes else self.scalar


I1, I8, I32, I64, PTR, VOID = (Ty(name) for name in ("i1", "i8", "i32", "i64", "ptr", "void"))
F64 = Ty("double")
POINTER_PREFIX = "pointer."


class AliasSet(enum.IntEnum):
    """Kinds of memory that never overlap. Each number is that of a type-based alias tag."""

    HEADERS = 1
    ELEMENTS = 2
    # What may change while a call polls: the elements of tensors, and its context.
    SHARED = 3


_RARELY = 7
_METADATA = "\n".join(
    [
        '!0 = !{!"relight"}',
        *(f"!{r} = !{{!{r + len(AliasSet)}, !{r + len(AliasSet)}, i64 0}}" for r in AliasSet),
        *(f'!{r + len(AliasSet)} = !{{!"{r.name}", !0, i64 0}}' for r in AliasSet),
        f'!{_RARELY} = !{{!"branch_weights", i32 1, i32 10000}}',
    ]
)


def _tag(alias_set: AliasSet | None) -> str:
    return f", !tbaa !{alias_set}" if alias_set else ""


class Val:
    """An SSA value. Operators emit instructions, and take Python numbers as constants."""

    __slots__ = ("function", "ref", "type")

    def __init__(self, function: Function, type_: Ty, ref: str) -> None:
        self.function = function
        self.type = type_
        self.ref = ref

    def like(self, other: Val | float) -> Val:
        return other if isinstance(other, Val) else self.function.constant(self.type, other)

    def binary(self, opcode: str, other: Val | float) -> Val:
        return self.function.emit(self.type, f"{opcode} {self}, {self.like(other).ref}")

    def compare(self, predicate: str, other: Val | float) -> Val:
        opcode = "fcmp" if self.type.is_float else "icmp"
        text = f"{opcode} {predicate} {self}, {self.like(other).ref}"
        return self.function.emit(self.type.of("i1"), text)

    def cast(self, opcode: str, scalar: str) -> Val:
        target = self.type.of(scalar)
        return self.function.emit(target, f"{opcode} {self} to {target}")

    def select(self, then: Val, otherwise: Val | float) -> Val:
        return self.function.emit(then.type, f"select {self}, {then}, {then.like(otherwise)}")

    def intrinsic(self, name: str, *others: Val | float) -> Val:
        callee = f"llvm.{name}.{self.type.mangled}"
        return self.function.call(self.type, callee, self, *map(self.like, others))

    def splat(self, lanes: int) -> Val:
        vector, emit = Ty(self.type.scalar, lanes), self.function.emit
        first = emit(vector, f"insertelement {vector} poison, {self}, i32 0")
        zeros = f"{vector.of('i32')} zeroinitializer"
        return emit(vector, f"shufflevector {first}, {vector} poison, {zeros}")

    def part(self, first: int, count: int) -> Val:
        """Some neighbouring lanes of a vector."""
        if count == self.type.lanes:
            return self
        chosen = ", ".join(f"i32 {lane}" for lane in range(first, first + count))
        text = f"shufflevector {self}, {self.type} poison, <{count} x i32> <{chosen}>"
        return self.function.emit(Ty(self.type.scalar, count), text)

    def shuffled(self, other: Val, chosen: Iterable[int]) -> Val:
        """Lanes of two vectors, which are numbered on from the first through the second."""
        lanes = [f"i32 {lane}" for lane in chosen]
        text = f"shufflevector {self}, {other}, <{len(lanes)} x i32> <{', '.join(lanes)}>"
        return self.function.emit(Ty(self.type.scalar, len(lanes)), text)

    def zipped(self, other: Val) -> Val:
        """The lanes of two vectors in turn."""
        lanes = self.type.lanes
        return self.shuffled(other, (n // 2 + n % 2 * lanes for n in range(2 * lanes)))

    def lane(self, number: int) -> Val:
        return self.function.emit(Ty(self.type.scalar), f"extractelement {self}, i32 {number}")

    def any(self) -> Val:
        return self.function.call(I1, f"llvm.vector.reduce.or.{self.type.mangled}", self)

    def at(self, element: Ty, index: Val | int) -> Val:
        """The address `index` elements on from this one."""
        index = self.function.word(index)
        text = f"getelementptr {element}, {self}, {index}"
        return self.function.emit(index.type.of("ptr"), text)

    def load(self, type_: Ty, alias_set: AliasSet | None = None) -> Val:
        return self.function.emit(type_, f"load {type_}, {self}, align 1{_tag(alias_set)}")

    def store(self, value: Val, alias_set: AliasSet | None = None) -> None:
        self.function.line(f"store {value}, {self}, align 1{_tag(alias_set)}")

    def _pick(self, for_floats: str, for_ints: str) -> str:
        return for_floats if self.type.is_float else for_ints

    def __add__(self, other: Val | float) -> Val:
        return self.binary(self._pick("fadd", "add"), other)

    def __sub__(self, other: Val | float) -> Val:
        return self.binary(self._pick("fsub", "sub"), other)

    def __mul__(self, other: Val | float) -> Val:
        return self.binary(self._pick("fmul", "mul"), other)

    def __truediv__(self, other: Val | float) -> Val:
        return self.binary(self._pick("fdiv", "udiv"), other)

    def __mod__(self, other: Val | float) -> Val:
        return self.binary(self._pick("frem", "urem"), other)

    def __and__(self, other: Val | float) -> Val:
        return self.binary("and", other)

    def __or__(self, other: Val | float) -> Val:
        return self.binary("or", other)

    def __invert__(self) -> Val:
        return self.binary("xor", -1)

    def __neg__(self) -> Val:
        if self.type.is_float:
            return self.function.emit(self.type, f"fneg {self}")
        return self.like(0) - self

    def __lt__(self, other: Val | float) -> Val:
        return self.compare(self._pick("olt", "slt"), other)

    def __gt__(self, other: Val | float) -> Val:
        return self.compare(self._pick("ogt", "sgt"), other)

    def equals(self, other: Val | float) -> Val:
        return self.compare(self._pick("oeq", "eq"), other)

    def differs(self, other: Val | float) -> Val:
        return self.compare(self._pick("une", "ne"), other)

    def is_null(self) -> Val:
        return self.equals(self.function.null)

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"


class Variable(NamedTuple):
    address: Val
    type: Ty

    def get(self) -> Val:
        return self.address.load(self.type)

    def set(self, value: Val) -> None:
        self.address.store(value)


# Lines of IR, and places among them where more may yet be put.
Section = list["str | Section"]


def _flattened(section: Section) -> Iterator[str]:
    for part in section:
        if isinstance(part, str):
            yield part
        else:
            yield from _flattened(part)


class Function:
    def __init__(
        self,
        name: str,
        result: Ty,
        parameters: Sequence[Ty],
        traits: str = "",
        is_private: bool = False,
    ) -> None:
        self.name = name
        self._is_private = is_private
        # Whether it was written for LLVM's whole pipeline, and not tuned by hand.
        self.needs_optimising = False
        # The `jit.Symbol` of each function that it calls in other code, by name.
        self.imports: dict[str, Any] = {}
        self._traits = traits
        self.result = result
        self.parameters = [Val(self, type_, f"%p{i}") for i, type_ in enumerate(parameters)]
        self.declarations: dict[str, str] = {}
        self.included: dict[str, Function] = {}
        self._allocas: list[str] = []
        self._lines: Section = []
        self._numbers = itertools.count()

    def include(self, callee: Function) -> str:
        """Puts `callee` in the same module, and gives the name that it has there."""
        # Named by a hash of its text, so that nested parts never clash, and equal ones are merged.
        callee.name = f"part_{hashlib.sha256(callee.definition().encode()).hexdigest()[:16]}"
        self.included[callee.name] = callee
        return callee.name

    def line(self, text: str) -> None:
        self._lines.append(text)

    def section(self) -> Section:
        """Keeps this place in the code, to be filled `within` later."""
        kept: Section = []
        self._lines.append(kept)
        return kept

    @contextmanager
    def within(self, section: Section) -> Iterator[None]:
        outer, self._lines = self._lines, section
        try:
            yield
        finally:
            self._lines = outer

    def emit(self, type_: Ty, instruction: str) -> Val:
        ref = f"%v{next(self._numbers)}"
        self._lines.append(f"{ref} = {instruction}")
        return Val(self, type_, ref)

    def constant(self, type_: Ty, value: float) -> Val:
        if type_.is_float:
            rounded = float(np.float32(value)) if type_.scalar == "float" else float(value)
            text = f"0x{struct.pack('>d', rounded).hex()}"
        elif type_.scalar == "i1":
            text = "true" if value else "false"
        else:
            text = str(int(value))
        return Val(self, type_, f"splat ({type_.scalar} {text})" if type_.lanes else text)

    def word(self, value: Val | int) -> Val:
        return value if isinstance(value, Val) else self.constant(I64, value)

    @property
    def null(self) -> Val:
        return Val(self, PTR, "null")

    def pointer(self, address: int) -> Val:
        """An address in this process. The linker supplies it, so the code can be cached."""
        name = f"{POINTER_PREFIX}{address}"
        self.declarations[name] = f"@{name} = external global [0 x i8]"
        return Val(self, PTR, f"@{name}")

    def address_of(self, name: str) -> Val:
        """Of a function that it includes or imports."""
        self.declarations.setdefault(name, f"declare void @{name}()")
        return Val(self, PTR, f"@{name}")

    def data(self, content: bytes, is_writable: bool = False) -> Val:
        """The address of these bytes, which all who ask for the same share."""
        kind, prefix = ("global", "variable") if is_writable else ("constant", "data")
        name = f"{prefix}_{hashlib.sha256(content).hexdigest()[:16]}"
        escaped = "".join(f"\\{byte:02x}" for byte in content)
        self.declarations[name] = (
            f'@{name} = private {kind} [{len(content)} x i8] c"{escaped}", align 16'
        )
        return Val(self, PTR, f"@{name}")

    def vector(self, lanes: Sequence[Val]) -> Val:
        result = Val(self, Ty(lanes[0].type.scalar, len(lanes)), "poison")
        for number, lane in enumerate(lanes):
            result = self.emit(result.type, f"insertelement {result}, {lane}, i32 {number}")
        return result

    def lane_numbers(self, lanes: int, scalar: str = "i64") -> Val:
        return Val(self, Ty(scalar, lanes), f"<{', '.join(f'{scalar} {n}' for n in range(lanes))}>")

    def call(
        self,
        result: Ty,
        callee: str | Val,
        *args: Val,
        traits: str = "",
        touches: AliasSet | None = None,
    ) -> Val:
        if isinstance(callee, str):
            types = ", ".join(str(arg.type) for arg in args)
            self.declarations[callee] = f"declare {result} @{callee}({types})"
        target = f"@{callee}" if isinstance(callee, str) else callee.ref
        text = f"call {result} {target}({', '.join(map(str, args))}) {traits}".rstrip() + _tag(
            touches
        )
        if result != VOID:
            return self.emit(result, text)
        self.line(text)
        return Val(self, VOID, "")

    def variable(self, initial: Val) -> Variable:
        ref = f"%v{next(self._numbers)}"
        self._allocas.append(f"{ref} = alloca {initial.type}")
        variable = Variable(Val(self, PTR, ref), initial.type)
        variable.set(initial)
        return variable

    def array(self, type_: Ty, count: int) -> Val:
        ref = f"%v{next(self._numbers)}"
        self._allocas.append(f"{ref} = alloca [{count} x {type_}], align 64")
        return Val(self, PTR, ref)

    def slot(self, size: int) -> Val:
        """The address of that many bytes on the stack."""
        ref = f"%v{next(self._numbers)}"
        self._allocas.append(f"{ref} = alloca [{size} x i8], align 8")
        return Val(self, PTR, ref)

    def labels(self, count: int) -> list[str]:
        give_way()
        return [f"b{next(self._numbers)}" for _ in range(count)]

    def place(self, label: str) -> None:
        """Starts the block `label`, which the code so far runs on into."""
        self.line(f"br label %{label}\n{label}:")

    def _branch(
        self, condition: Val, then: str, otherwise: str, next_label: str, is_rare: bool = False
    ) -> None:
        odds = f", !prof !{_RARELY}" if is_rare else ""
        self.line(f"br {condition}, label %{then}, label %{otherwise}{odds}\n{next_label}:")

    def end_block(self, terminator: str) -> None:
        """What is emitted next cannot be reached, until a label is placed."""
        (unreached,) = self.labels(1)
        self.line(f"{terminator}\n{unreached}:")

    def jump(self, label: str) -> None:
        self.end_block(f"br label %{label}")

    def branch(self, condition: Val, then: str, otherwise: str) -> None:
        self.end_block(f"br {condition}, label %{then}, label %{otherwise}")

    def jump_if(self, rare_condition: Val, label: str) -> None:
        (after,) = self.labels(1)
        self._branch(rare_condition, label, after, after, is_rare=True)

    @contextmanager
    def when(self, condition: Val, is_rare: bool = False) -> Iterator[None]:
        then, after = self.labels(2)
        self._branch(condition, then, after, then, is_rare)
        yield
        self.place(after)

    def branches(self, condition: Val) -> list[AbstractContextManager[None]]:
        """The two arms of an `if`, to be entered in order."""
        then, otherwise, after = self.labels(3)
        self._branch(condition, then, otherwise, then)

        @contextmanager
        def arm(next_label: str) -> Iterator[None]:
            yield
            self.line(f"br label %{after}\n{next_label}:")

        return [arm(otherwise), arm(after)]

    @contextmanager
    def while_(self, condition: Callable[[], Val], is_never_empty: bool = False) -> Iterator[None]:
        """The test is emitted before the loop and at its end, so a trip takes one branch."""
        body, after = self.labels(2)
        if is_never_empty:
            self.place(body)
        else:
            self._branch(condition(), body, after, body)
        yield
        self._branch(condition(), body, after, after)

    @contextmanager
    def loop(
        self, start: Val | int, end: Val, step: Val | int = 1, is_never_empty: bool = False
    ) -> Iterator[Val]:
        counter = self.variable(end.like(start))
        with self.while_(lambda: counter.get() < end, is_never_empty):
            index = counter.get()
            yield index
            counter.set(index.binary("add nsw", step))

    def return_(self, value: Val | None = None) -> None:
        self.end_block(f"ret {value or 'void'}")

    def definition(self) -> str:
        parameters = ", ".join(map(str, self.parameters))
        linkage = "internal " if self._is_private else ""
        header = f"define {linkage}{self.result} @{self.name}({parameters}) {self._traits} #0 {{"
        return "\n".join([header, *self._allocas, *_flattened(self._lines), "unreachable", "}"])


def with_included(functions: Sequence[Function]) -> list[Function]:
    found, pending = {function.name: function for function in functions}, [*functions]
    for function in pending:
        pending += [each for name, each in function.included.items() if name not in found]
        found = function.included | found
    return pending


def module_text(*given: Function) -> str:
    functions = with_included(given)
    declarations = {name: text for f in functions for name, text in f.declarations.items()}
    for function in functions:
        declarations.pop(function.name, None)
    # Without these, LLVM splits 512-bit vectors in two on most processors that have them.
    attributes = (
        'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }'
    )
    return "\n".join(
        [*(f.definition() for f in functions), *declarations.values(), attributes, _METADATA]
    )
