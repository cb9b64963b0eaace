"""Compiles truth tests as jumps, so that each path knows what the test has shown."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Sequence

from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import End, Label, PathEnded
from relight.frontend.python.datamodel import truthiness
from relight.frontend.python.operators import comparisons
from relight.ir.graph import Value
from relight.types.structural import BOOL

Action = Callable[[], Value | None]


def branch(c: Compiler, value: Value, yes: Label, no: Label, keeps: bool = False) -> None:
    """Leaves ends by the truth of `value`. With `keeps`, each has the value."""
    condition = truthiness.truth(c, value)
    test = c.tests.get(condition)
    for end, label, is_true in zip(c.fork(condition), (yes, no), (True, False)):
        if not end:
            continue
        c.resume(end)
        c.assume(condition, is_true, c.scope)
        kept = c.constant(is_true) if value.type is BOOL else value
        if keeps and test and test.subject is value:
            kept = c.cast(value, test.if_true if is_true else test.if_false)
        c.ends.append(End(label, c.block, c.scope, kept if keeps else None))


def _onward(c: Compiler, label: Label) -> bool:
    """Goes on from `label`, if anything gets there."""
    c.gather(label)
    if end := c.take(label):
        c.resume(end)
    return end is not None


def _jump(c: Compiler, node: ast.expr, yes: Label, no: Label, keeps: frozenset[Label]) -> None:
    """Leaves ends for `yes` and `no`. Those for a label in `keeps` have the deciding value."""
    root = c.block
    with c.at(node):
        match node:
            case ast.BoolOp(op=kind, values=[*leading, last]):
                for operand in leading:
                    onward = Label()
                    labels = (onward, no) if isinstance(kind, ast.And) else (yes, onward)
                    _jump(c, operand, *labels, keeps)
                    if not _onward(c, onward):
                        return
                    c.flatten(root)
                _jump(c, last, yes, no, keeps)
            case ast.UnaryOp(ast.Not(), operand) if yes is not no and not keeps & {yes, no}:
                _jump(c, operand, no, yes, keeps)
            case ast.Compare(ops=[_, _, *_]):
                _chain(c, node, yes, no, keeps)
            case _:
                c.places.clear()
                with contextlib.suppress(PathEnded):
                    _decide(c, c.evaluate(node), yes, no, keeps)


def _decide(c: Compiler, value: Value, yes: Label, no: Label, keeps: frozenset[Label]) -> None:
    if yes is no:
        c.leave(yes, value)
    branch(c, value, yes, no, keeps=bool(keeps & {yes, no}))
    c.ends = [end._replace(value=None) if end.label in {yes, no} - keeps else end for end in c.ends]


def _chain(c: Compiler, node: ast.Compare, yes: Label, no: Label, keeps: frozenset[Label]) -> None:
    try:
        left = c.evaluate(node.left)
        for position, (kind, operand) in enumerate(zip(node.ops, node.comparators), 1):
            right, onward = c.evaluate(operand), Label()
            is_last = position == len(node.ops)
            c.places.clear()
            _decide(
                c, comparisons.compare(c, kind, left, right), yes if is_last else onward, no, keeps
            )
            if is_last or not _onward(c, onward):
                return
            left = right
    except PathEnded:
        pass


def fork(c: Compiler, node: ast.expr) -> tuple[End | None, End | None]:
    """The paths on which a test is true and false."""
    yes, no = Label(), Label()
    _jump(c, node, yes, no, frozenset())
    c.gather(yes, no)
    return c.take(yes), c.take(no)


def require(c: Compiler, node: ast.expr, otherwise: Label) -> None:
    c.go_on(*fork(c, node), otherwise)


def require_value(c: Compiler, value: Value, otherwise: Label) -> None:
    onward = Label()
    branch(c, value, onward, otherwise)
    if not _onward(c, onward):
        raise PathEnded


def first_true(
    c: Compiler, arms: Sequence[tuple[ast.expr, Action]], otherwise: Action, done: Label
) -> Value | None:
    """A chain of tests, compiled one after another so that a long one does not nest."""
    root = c.block

    def chain() -> Value | None:
        for test, action in arms:
            yes, no = fork(c, test)
            if yes:
                c.resume(yes)
                c.reach(done, action)
            c.go_on(no, None, done)
            c.flatten(root)
        return otherwise()

    c.reach(done, chain)
    return c.land(done, root)


def chosen_value(c: Compiler, node: ast.IfExp) -> Value:
    arms = [node]
    while isinstance(last := arms[-1].orelse, ast.IfExp):
        arms.append(last)
    tested = [(arm.test, functools.partial(c.evaluate, arm.body)) for arm in arms]
    result = first_true(c, tested, lambda: c.evaluate(last), Label())
    assert result
    return result


def deciding_value(c: Compiler, node: ast.BoolOp | ast.Compare) -> Value:
    """`a or b` is one of its operands, and the last is never tested."""
    root, done = c.block, Label()
    _jump(c, node, done, done, frozenset([done]))
    return c.land_with_value(done, root)
