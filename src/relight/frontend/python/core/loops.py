"""The two nodes that jumps cannot simply leave: loops, and blocks that may raise."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, NoReturn

from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import (
    Belief,
    Binding,
    End,
    Flow,
    Group,
    Label,
    PathEnded,
    Scope,
    ancestry,
    home_of,
)
from relight.frontend.python.inference.bounds import is_numeric
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import UNBOUNDED, Block, Node, Value
from relight.types.python import ExceptionType
from relight.types.structural import BOOL, INT, NEVER, NONE, STR, Type, alternatives
from relight.types.subtyping import is_subtype


def _brought_out(
    c: Flow, block: Block, groups: Sequence[Group], export: Callable[[Value, Value], Value]
) -> list[Group]:
    """`groups` as they are seen after `block`. `export` is also told a value's default."""
    known: dict[Value, Value] = {}

    def outside(value: Value) -> Value:
        if value not in known:
            is_inside = block in ancestry(home_of(value))
            known[value] = export(value, c.uninitialized(value.type)) if is_inside else value
            if value in c.lenient:
                c.lenient.add(known[value])
        return known[value]

    result = []
    for label, scope, value, flag in groups:
        for key, binding in scope.variables.items():
            moved = outside(binding.value), binding.is_set and outside(binding.is_set)
            if moved != (binding.value, binding.is_set):
                scope.variables[key] = Binding(moved[0], binding.type, binding.span, moved[1])
        result.append(
            Group(label, scope, value and outside(value), export(flag, c.constant(False)))
        )
    return result


class _Carried(NamedTuple):
    head: Binding
    after: Binding


class _Loop:
    def __init__(self, c: Compiler, trips: Value | None) -> None:
        self._c = c
        self._loop_key = c.stable_key("loop")
        self._is_counted = trips is not None
        self._node = Node(
            kinds.LOOP, [trips or c.constant(UNBOUNDED), c.constant(True)], (), c.span
        )
        self._body = self._node.add_block()
        self._index = self._body.add_parameter(INT)
        self._carried: dict[Hashable, _Carried] = {}

    def _slot(self, initial: Value, type_: Type, name: str = "") -> tuple[Value, Value]:
        self._node.add_input(initial)
        return self._body.add_parameter(type_, name), self._node.add_output(type_, name)

    def _export(self, value: Value, initial: Value) -> Value:
        self._body.add_return(value)
        return self._slot(initial, value.type, value.name)[1]

    def _carry(self, key: Hashable) -> None:
        c, facts, loop_key = self._c, self._c.facts, self._loop_key
        before = c.scope.variables.get(key)
        if not before and not facts.holds((loop_key, key, "is read")):
            wanted = c.scope.uncarried.get(key, frozenset())
            c.scope.uncarried[key] = wanted | {(loop_key, key, "is read")}
            return
        c.demand(key, c.scope)
        type_ = facts.unify([before.type if before else NEVER, facts.get((loop_key, key))])
        initial = c.stored_as(before, type_, c.block) if before else c.uninitialized(type_)
        values = self._slot(initial, type_, key if isinstance(key, str) else "")
        flags: Sequence[Value | None] = None, None
        if not before or before.is_set or facts.holds((loop_key, key, "may be unset")):
            flags = self._slot(c.is_set(before), BOOL)
        span = before.span if before else c.span
        self._carried[key] = _Carried(*(Binding(v, type_, span, f) for v, f in zip(values, flags)))
        # A variable that starts as None, or as the 0 of a sum of tensors, is lenient: that value
        # means "not yet", and the program's own logic knows when it has been replaced.
        is_sum = initial.is_constant and is_numeric(initial.type) and not is_numeric(type_)
        is_placeholder = (is_sum and STR not in alternatives(type_)) or initial.type is NONE
        if (
            (is_placeholder and key not in c.declared)
            or initial in c.lenient
            or facts.holds((loop_key, key, "is lenient"))
        ):
            c.lenient.update(values)

    def compile(self, body: Callable[[Value], None], assigned: Iterable[Hashable]) -> None:
        c, outer, again = self._c, self._c.block, Label()
        for key in dict.fromkeys(assigned):
            c.forget(key)
            self._carry(key)
        for place, belief in c.scope.beliefs.items():
            if belief.is_certain and c.facts.holds((self._loop_key, place, "may change")):
                c.scope.beliefs[place] = Belief(belief.type, False)
        outer.append(self._node)
        head, after = c.scope.copy(), c.scope
        for key, carried in self._carried.items():
            head.variables[key], after.variables[key] = carried
        c.block, c.scope = self._body, head
        c.reach(again, lambda: body(self._index))
        ends = c.take_within(self._body)
        back = [end for end in ends if end.label is again]
        exits = [end for end in ends if end.label is not again]
        self._learn_from(back, after)
        goes_on = {end.block: c.constant(end.label is again) for end in ends}
        self._body.add_return(c.thread(self._body, goes_on, BOOL) if ends else c.constant(False))
        for key in self._carried:
            self._return(key, ends)
        groups = _brought_out(c, self._body, c.merge(self._body, exits, back), self._export)
        c.block, ran_out = outer, Label()
        c.dispatch(groups + [Group(ran_out, after, None, c.constant(True))] * self._is_counted)
        if not (end := c.take(ran_out)):
            raise PathEnded
        c.resume(end)

    def _learn_from(self, back: Sequence[End], start: Scope) -> None:
        c, facts, loop_key = self._c, self._c.facts, self._loop_key
        for end in back:
            for key, (head, _) in self._carried.items():
                c.demand(key, end.scope)
                last = end.scope.variables.get(key)
                if last and not is_subtype(last.type, head.type):
                    facts.learn((loop_key, key), last.type)
                if not head.is_set and (not last or last.is_set):
                    facts.learn((loop_key, key, "may be unset"))
                if last and last.value in c.lenient and head.value not in c.lenient:
                    facts.learn((loop_key, key, "is lenient"))
            for place, belief in start.beliefs.items():
                now = end.scope.beliefs.get(place)
                if belief.is_certain and not (
                    now and now.is_certain and is_subtype(now.type, belief.type)
                ):
                    facts.learn((loop_key, place, "may change"))
        facts.settle()

    def _return(self, key: Hashable, ends: Sequence[End]) -> None:
        """A jump's value leaves through the variable's own slot if it fits, or else a new one."""
        c, (head, after) = self._c, self._carried[key]
        values, flags = {}, {}
        for label in dict.fromkeys(end.label for end in ends):
            own = [(end, end.scope.variables.get(key)) for end in ends if end.label is label]
            if not all(is_subtype(last.type, head.type) for _, last in own if last):
                continue
            shared_flag = after.is_set if any(not last or last.is_set for _, last in own) else None
            for end, last in own:
                flags[end.block] = c.is_set(last)
                if last:
                    values[end.block] = c.stored_as(last, head.type, end.block)
                if last or shared_flag:
                    type_, is_set = (last.type, last.is_set) if last else (NEVER, None)
                    end.scope.variables[key] = after._replace(
                        type=type_, is_set=shared_flag or is_set
                    )
        self._body.add_return(c.thread(self._body, values, head.type))
        if head.is_set:
            self._body.add_return(c.thread(self._body, flags, BOOL))


def loop(
    c: Compiler, trips: Value | None, body: Callable[[Value], None], assigned: Iterable[Hashable]
) -> None:
    """Goes on after the last trip. Without `trips`, only a jump ends the loop."""
    _Loop(c, trips).compile(body, assigned)


def raise_again(c: Compiler, error: Value) -> NoReturn:
    """Re-raises with no span, so that the call stack shows only where the exception came from."""
    c.op("py::raise", error)
    c.block.nodes[-1].span = None
    raise PathEnded


def converting_stop_iteration(c: Compiler, call: Callable[[], Value]) -> Value:
    """Compiles a call whose `StopIteration` becomes a `RuntimeError`, as it does in a generator."""
    root, done, failed = c.block, Label(), Label()
    Protected(c).compile(call, (), done, failed)

    def convert(error: Value) -> None:
        c.when(c.op("py::catches", error, c.static(StopIteration)), c.fail_for_stop_iteration)
        raise_again(c, error)

    if (failure := c.take(failed)) and (error := c.resume(failure)):
        c.reach(done, lambda: convert(error))
    return c.land_with_value(done, root)


class Protected:
    """The body of a `try` or a `with`. Each assignment in it is recorded for the handler."""

    def __init__(self, c: Compiler) -> None:
        self._c = c
        self.node = Node(kinds.TRY, (), [BOOL, ExceptionType(BaseException)], c.span)
        self._slots: dict[Hashable, int] = {}
        self._kept: dict[Hashable, list[Binding | None]] = {}

    def keep(self, key: Hashable, binding: Binding | None, depth: int) -> None:
        if key not in self._slots:
            return
        c = self._c
        self._kept[key].append(binding)
        value = binding and c.stored_as(binding, binding.type, c.block)
        for slot, kept in enumerate((value, c.is_set(binding)), self._slots[key]):
            if kept:
                attributes = c.emit(kinds.KEEP, [kept], ()).attributes
                attributes.set("depth", Kind.INT, depth)
                attributes.set("slot", Kind.INT, slot)

    def compile(
        self,
        body: Callable[[], Value | None],
        assigned: Iterable[Hashable],
        finished: Label,
        failed: Label,
    ) -> None:
        """Leaves ends for `finished`, for the jumps out, and with the exception, for `failed`."""
        c, node, outer = self._c, self.node, self._c.block
        block, handling = outer.append(node).add_block(), c.scope.copy()
        c.block = block
        for key in dict.fromkeys(assigned):
            self._slots[key], self._kept[key] = len(node.outputs), []
            node.add_output(NEVER, key if isinstance(key, str) else "")
            node.add_output(BOOL)
            self.keep(key, c.scope.variables.get(key), 0)
        c.protected.append(self)
        try:
            c.reach(finished, body)
        finally:
            c.protected.pop()

        def export(value: Value, default: Value) -> Value:
            block.add_return(value)
            return node.add_output(value.type, value.name)

        groups = _brought_out(c, block, c.merge(block, c.take_within(block)), export)
        c.block, c.scope = outer, handling
        c.doubt()
        for key in self._slots:
            c.forget(key)
            self._bind_kept(key, handling)
        c.dispatch([Group(failed, handling, node.outputs[1], node.outputs[0]), *groups])

    def _bind_kept(self, key: Hashable, scope: Scope) -> None:
        value, flag = self.node.outputs[self._slots[key] :][:2]
        kept = [binding for binding in self._kept[key] if binding]
        value.type = self._c.facts.unify(binding.type for binding in kept)
        if any(binding.value in self._c.lenient for binding in kept):
            self._c.lenient.add(value)
        if kept and key not in scope.uncarried:
            is_sure = all(binding and not binding.is_set for binding in self._kept[key])
            scope.variables[key] = Binding(
                value, value.type, kept[0].span, None if is_sure else flag
            )
