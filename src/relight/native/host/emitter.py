"""One native function of a host program: its context, its cold paths, and its calls of sites."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from relight.ir.function import Function as GraphFunction
from relight.native.host.excerpts import refusal
from relight.native.host.exits import Exits
from relight.native.host.flat_lists import FlatLists
from relight.native.host.values import Boxed
from relight.native.llvm.builder import I1, I8, I64, PTR, AliasSet, Function, Section, Ty, Val
from relight.native.routines.kinds import layout_of
from relight.native.routines.language import emit_call, field_address
from relight.native.runtime import frames
from relight.native.runtime.context import Context, Frame, Status
from relight.native.runtime.values import MIXED, Tag
from relight.types.structural import ANY, Type

CELL = Ty("{i64, i64}")
# Work is counted in a register, and taken from the context's fuel in lots of this many nanoseconds.
_LOT = 1 << 14
_WRONG_TYPE = (
    "a value of another type than the program declares; if Python has changed an item of a large "
    "global container, script it again"
)


def _flag_name(item_tag: int) -> str:
    return f"changes_lists_{int(item_tag)}"


class Pool:
    """The constant pool and the sites of a variant, which all its native functions share."""

    def __init__(self, function: GraphFunction, flat: FlatLists) -> None:
        self.flat = flat
        self.constants: list[Any] = []
        self.constant_types: list[Type] = []
        # The item tags of the lists that code in line may change.
        self.changed: set[int] = set()
        self.callees: list[GraphFunction] = [refusal(function, _WRONG_TYPE)]
        # What is fetched once as a call begins, and kept until it ends.
        self.held: list[Boxed] = []
        self._positions: dict[int, int] = {}

    def constant(self, value: Any, type_: Type = ANY) -> int:
        if id(value) not in self._positions:
            self._positions[id(value)] = len(self.constants)
            self.constants.append(value)
            self.constant_types.append(type_)
        return self._positions[id(value)]

    def define_flags(self, function: Function) -> None:
        """Comes when all the code has been emitted."""
        for tag in (Tag.BOOL, Tag.INT, Tag.FLOAT, MIXED):
            name = _flag_name(tag)
            function.declarations[name] = (
                f"@{name} = private constant i8 {int(tag in self.changed)}"
            )

    def site(self, callee: GraphFunction) -> int:
        self.callees.append(callee)
        return len(self.callees) - 1


class Trouble(enum.Enum):
    """A handler's landing pads. Each of the first three raises, and then jumps to `RAISED`."""

    # A site is to be called, which is sure to raise.
    FAILED = enum.auto()
    WRONG_TYPE = enum.auto()
    NO_MEMORY = enum.auto()
    # The context has the exception.
    RAISED = enum.auto()


# The label of each landing pad that some code jumps to.
Handler = dict[Trouble, str]


def _alias_set(struct: type) -> AliasSet:
    return AliasSet.SHARED if struct is Context else AliasSet.HEADERS


def read(record: Val, struct: type, name: str, type_: Ty = I64) -> Val:
    return field_address(record, struct, name).load(type_, _alias_set(struct))


def write(record: Val, struct: type, name: str, value: Val) -> None:
    field_address(record, struct, name).store(value, _alias_set(struct))


def load_cell(address: Val) -> Boxed:
    return Boxed(address.load(I64), address.at(I64, 1).load(I64))


def store_cells(address: Val, cells: Sequence[Boxed]) -> None:
    for position, word in enumerate(word for boxed in cells for word in boxed.cell):
        address.at(I64, position).store(word)


class Emitter:
    """`held` is the address of the cells in `pool.held`, which the outermost function owns."""

    def __init__(self, function: Function, pool: Pool, held: Val) -> None:
        self.function = function
        self.pool = pool
        self.context, self.variant = function.parameters[:2]
        self.held = held
        # A recursive function keeps `depth_left` in a register, except while it calls a site.
        self.depth: Val | None = None
        self.exits = Exits(function)
        self.handlers: list[Handler] = [{}]
        # How many places may leave garbage. Those may also use up the context's fuel.
        self.allocations = 0
        self.declarations = function.section()
        self._cold: Section = []
        # The arguments of a site, and then the roots.
        self._cells, self._most_cells = Val(function, PTR, "%cells"), 0
        self._result = function.slot(16)
        self._failing_site, self._failing_arity, self._most_failing = *self._words(2), 0
        self._fuel = function.variable(function.word(_LOT))

    def _words(self, count: int) -> list[Any]:
        return [self.function.variable(self.function.word(0)) for _ in range(count)]

    def finish(self) -> None:
        function = self.function
        self.declarations.append(f"%cells = alloca [{self._most_cells} x {CELL}]")
        function.section().append(self._cold)

    @contextmanager
    def aside(self, label: str) -> Iterator[None]:
        """A cold block, which has to end in a jump."""
        section: Section = []
        self._cold.append(section)
        with self.function.within(section):
            self.function.place(label)
            yield

    def label(self, trouble: Trouble) -> str:
        handler = self.handlers[-1]
        if trouble not in handler:
            (handler[trouble],) = self.function.labels(1)
        return handler[trouble]

    def leave_if(self, condition: Val, trouble: Trouble) -> None:
        if condition.ref != "false":
            self.function.jump_if(condition, self.label(trouble))

    def refuse_if(self, condition: Val) -> None:
        self.leave_if(condition, Trouble.WRONG_TYPE)

    def call(self, routine: Any, *args: Any, trouble: Trouble = Trouble.NO_MEMORY) -> Any:
        """`trouble` is what it means if the routine declines."""
        self.allocations += trouble is Trouble.NO_MEMORY and "context" in routine.formals
        return emit_call(
            self.function, routine, *args, on_decline=lambda has: self.leave_if(has, trouble)
        )

    @contextmanager
    def leaving_no_garbage(self) -> Iterator[None]:
        """Around code that a loop need not collect for."""
        count = self.allocations
        yield
        self.allocations = count

    def _put(self, cells: Sequence[Boxed]) -> int:
        self._most_cells = max(self._most_cells, len(cells))
        store_cells(self._cells, cells)
        return len(cells)

    def _call_site(self, site: Val | int, count: Val | int) -> Val:
        args = self.context, self.variant, site, self._cells, count, self._result
        if self.depth:
            outer = read(self.context, Context, "depth_left")
            write(self.context, Context, "depth_left", self.depth)
        status: Val = emit_call(self.function, frames.call_holding, *args)
        if self.depth:
            write(self.context, Context, "depth_left", outer)
        return status

    def call_site(
        self, callee: GraphFunction, args: Sequence[Boxed], roots: Sequence[Boxed]
    ) -> Boxed:
        self.allocations += 1
        status = self._call_site(self.pool.site(callee), self._put([*args, *roots]))
        self.leave_if(status.differs(Status.DONE), Trouble.RAISED)
        return load_cell(self._result)

    def fail_at_site(self, callee: GraphFunction, args: Sequence[Boxed]) -> None:
        """Calls a site that is sure to raise. One landing pad makes all such calls of a handler."""
        self._most_failing = max(self._most_failing, self._put(args))
        self._failing_site.set(self.function.word(self.pool.site(callee)))
        self._failing_arity.set(self.function.word(len(args)))
        self.function.jump(self.label(Trouble.FAILED))

    def close_handler(self, find_roots: Callable[[], Sequence[Boxed]]) -> str | None:
        """Emits the innermost landing pads. Gives the label where they meet, if any does."""
        function, handler = self.function, self.handlers[-1]
        if Trouble.FAILED in handler:
            with self.aside(handler[Trouble.FAILED]):
                arity, roots = self._failing_arity.get(), find_roots()
                self._most_cells = max(self._most_cells, self._most_failing + len(roots))
                store_cells(self._cells.at(CELL, arity), roots)
                status = self._call_site(self._failing_site.get(), arity + len(roots))
                # The site should raise. If it returns, an operand was not of its declared type.
                labels = map(self.label, (Trouble.WRONG_TYPE, Trouble.RAISED))
                function.branch(status.equals(Status.DONE), *labels)
        if Trouble.WRONG_TYPE in handler:
            with self.aside(handler[Trouble.WRONG_TYPE]):
                self._call_site(0, self._put(find_roots()))
                function.jump(self.label(Trouble.RAISED))
        if Trouble.NO_MEMORY in handler:
            with self.aside(handler[Trouble.NO_MEMORY]):
                emit_call(function, frames.note_no_memory, self.context)
                function.jump(self.label(Trouble.RAISED))
        return self.handlers.pop().get(Trouble.RAISED)

    def set_error(self, error: Boxed) -> None:
        store_cells(field_address(self.context, Context, "error"), [error])

    def take_error(self) -> Boxed:
        error = load_cell(field_address(self.context, Context, "error"))
        self.set_error(Boxed(Tag.NONE, self.function.word(0)))
        return error

    @contextmanager
    def collecting(self) -> Iterator[list[Boxed]]:
        """Collects if the heap has grown enough. The block lists the roots."""
        used, threshold = (read(self.context, Context, name) for name in ("used", "threshold"))
        with self.function.when(used > threshold, is_rare=True):
            roots: list[Boxed] = []
            yield roots
            count = self._put(roots)
            emit_call(self.function, frames.collect_all_but, self.context, self._cells, count)

    def enter_frame(self, cells: Val, count: int) -> None:
        function = self.function
        frame, roots = function.slot(layout_of(Frame).size), function.slot(8 * count)
        emit_call(function, frames.enter_frame, self.context, frame, roots, cells, count)

    @contextmanager
    def holding(self, roots: Sequence[Boxed]) -> Iterator[None]:
        """Around a call of other host code. Nothing may jump out of the block."""
        if not roots:
            yield
            return
        caller = read(self.context, Context, "frame", PTR)
        self.enter_frame(self._cells, self._put(roots))
        yield
        write(self.context, Context, "frame", caller)

    def spend(self, nanoseconds: int) -> None:
        self._fuel.set(self._fuel.get() - nanoseconds)

    def poll(self, has_called: bool) -> None:
        """`has_called` says that routines may have used up the context's fuel meanwhile."""
        is_due = self._fuel.get() < 0
        if has_called:
            is_due |= read(self.context, Context, "fuel") < 0
        with self.function.when(is_due, is_rare=True):
            self.settle_fuel()

    def settle_fuel(self) -> None:
        """Tells LLVM that a poll leaves blocks alone, so their fields can stay in registers."""
        function, context = self.function, self.context
        self.hand_back_fuel()
        self._fuel.set(function.word(_LOT))
        with function.when(read(context, Context, "fuel") < 0, is_rare=True):
            poll = read(context, Context, "poll", PTR)
            status = function.call(I64, poll, context, touches=AliasSet.SHARED)
            self.leave_if(status.differs(Status.DONE), Trouble.RAISED)

    def hand_back_fuel(self) -> None:
        """Comes before a return, so that a caller's loop polls in time."""
        fuel = read(self.context, Context, "fuel") + self._fuel.get() - _LOT
        write(self.context, Context, "fuel", fuel)

    def may_change_lists(self, item_tag: int) -> Val:
        """A constant that is known only once all the code has been emitted."""
        return Val(self.function, PTR, f"@{_flag_name(item_tag)}").load(I8).differs(0)

    @property
    def always(self) -> Val:
        return self.function.constant(I1, True)

    def mark_changed(self, block: Val, struct: type) -> None:
        write(block, struct, "is_changed", self.function.constant(I8, 1))
