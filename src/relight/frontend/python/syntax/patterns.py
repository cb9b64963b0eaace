"""Compiles `match`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Sequence

from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import Label
from relight.frontend.python.datamodel import containers
from relight.frontend.python.inference.bounds import TUPLES
from relight.frontend.python.objects import type_tests
from relight.frontend.python.operators import comparisons, subscripts
from relight.frontend.python.syntax import conditions, functions, variables
from relight.ir.graph import Value
from relight.types.python import NESTED, RANGE
from relight.types.structural import DictType, ListType, TupleType, Type, alternatives
from relight.values.instances import InstanceType

# A positional pattern of one of these matches the subject itself.
_WHOLE = (bool, int, float, str, list, tuple, dict, set, frozenset)


def match(c: Compiler, node: ast.Match) -> None:
    root, done, key = c.block, Label(), c.stable_key("subject")
    c.bind_variable(key, c.evaluate(node.subject))

    def cases() -> None:
        for case in node.cases:
            start, missed = c.block, Label()
            c.reach(done, lambda: _case(c, case, key, missed))
            c.land(missed, start)
            c.flatten(root)

    c.reach(done, cases)
    c.land(done, root)
    c.bind_variable(key, None)


def _case(c: Compiler, case: ast.match_case, key: Hashable, missed: Label) -> None:
    matcher = _Matcher(c)
    with functions.recording_errors(c):
        # The subject is a variable, so that each failed test narrows it for the next case.
        matcher.match(case.pattern, c.read_variable(key), missed)
        for name, slot in matcher.captures.items():
            variables.assign(c, name, c.read_variable(slot))
            c.bind_variable(slot, None)
        if case.guard:
            conditions.require(c, case.guard, missed)
    c.execute(case.body)


class _Matcher:
    """Names are bound only once the whole pattern has matched."""

    def __init__(self, c: Compiler) -> None:
        self._c = c
        self.captures: dict[str, Hashable] = {}

    def _capture(self, name: str | None, value: Value) -> None:
        if name:
            self.captures[name] = slot = name, "captured"
            self._c.bind_variable(slot, value)

    def _narrow(self, subject: Value, condition: Value, missed: Label) -> Value:
        c = self._c
        c.places.clear()
        conditions.require_value(c, condition, missed)
        test = c.tests.get(condition)
        return c.cast(subject, test.if_true) if test and test.subject is subject else subject

    def _having(self, subject: Value, holds: Callable[[Type], bool], missed: Label) -> Value:
        c = self._c
        if subject.type is NESTED:
            subject = self._narrow(subject, type_tests.is_instance(c, subject, [list]), missed)
        return self._narrow(subject, type_tests.having(c, subject, holds), missed)

    def match(self, pattern: ast.pattern, subject: Value, missed: Label) -> Value:
        """Goes on if it matches, with the subject as it is then known."""
        c = self._c
        with c.at(pattern):
            match pattern:
                case ast.MatchValue(value=node):
                    is_equal = comparisons.relation(c, ast.Eq, subject, c.evaluate(node))
                    return self._narrow(subject, is_equal, missed)
                case ast.MatchSingleton(value=constant):
                    return self._narrow(
                        subject, comparisons.identical(c, subject, c.constant(constant)), missed
                    )
                case ast.MatchAs(pattern=inner, name=name):
                    subject = self.match(inner, subject, missed) if inner else subject
                    self._capture(name, subject)
                    return subject
                case ast.MatchOr(patterns=options):
                    return self._either(options, subject, missed)
                case ast.MatchSequence(patterns=parts):
                    return self._sequence(parts, subject, missed)
                case ast.MatchMapping():
                    return self._mapping(pattern, subject, missed)
        assert isinstance(pattern, ast.MatchClass)
        with c.at(pattern):
            return self._instance(pattern, subject, missed)

    def _either(self, options: Sequence[ast.pattern], subject: Value, missed: Label) -> Value:
        c = self._c
        root, matched = c.block, Label()

        def attempts() -> Value:
            for option in options[:-1]:
                start, next_ = c.block, Label()
                c.reach(matched, lambda: self.match(option, subject, next_))
                c.land(next_, start)
                c.flatten(root)
            return self.match(options[-1], subject, missed)

        c.reach(matched, attempts)
        return c.land(matched, root) or subject

    def _each_type(self, subject: Value, compile: Callable[[Value], None]) -> Value:
        c = self._c
        if len(alternatives(subject.type)) == 1:
            compile(subject)
        else:
            c.split(subject, compile)
        return subject

    def _sequence(self, parts: Sequence[ast.pattern], subject: Value, missed: Label) -> Value:
        c = self._c
        star = next((i for i, part in enumerate(parts) if isinstance(part, ast.MatchStar)), None)
        fixed = len(parts) - (star is not None)

        def may_fit(type_: Type) -> bool:
            if isinstance(type_, TupleType):
                return len(type_.parts) == fixed or (star is not None and len(type_.parts) > fixed)
            return isinstance(type_, (ListType, *TUPLES)) or type_ == RANGE

        def items(one: Value) -> None:
            length = containers.length(c, one)
            c.require(
                c.op("aten::eq" if star is None else "aten::ge", length, c.constant(fixed)), missed
            )
            for part, item in zip(parts, containers.unpack(c, one, len(parts), star)):
                if isinstance(part, ast.MatchStar):
                    self._capture(part.name, item)
                else:
                    self.match(part, item, missed)

        return self._each_type(self._having(subject, may_fit, missed), items)

    def _mapping(self, pattern: ast.MatchMapping, subject: Value, missed: Label) -> Value:
        c = self._c

        def entries(one: Value) -> None:
            keys = [c.evaluate(key) for key in pattern.keys]
            for key, part in zip(keys, pattern.patterns):
                c.require(comparisons.contains(c, one, key), missed)
                item = c.op("py::getitem", one, key, result=one.type.parts[1])
                self.match(part, containers.item_of(c, one, item), missed)
            if pattern.rest:
                rest = c.call_static(dict, Arguments([one]))
                for key in keys:
                    c.op("py::delitem", rest, key)
                self._capture(pattern.rest, rest)

        return self._each_type(
            self._having(subject, lambda t: isinstance(t, DictType), missed), entries
        )

    def _may_lack(self, type_: Type, name: str) -> bool:
        """An attribute that an object lacks fails the match, and raises nothing."""
        classes = self._c.program.classes
        return any(
            isinstance(part, InstanceType) and classes.may_be_unset(part, name)
            for part in alternatives(type_)
        )

    def _instance(self, pattern: ast.MatchClass, subject: Value, missed: Label) -> Value:
        c = self._c
        named = c.evaluate(pattern.cls)
        class_, positional = subscripts.static_object(c, named), pattern.patterns
        subject = self._narrow(subject, type_tests.isinstance_(c, subject, named), missed)
        if class_ in _WHOLE and len(positional) == 1:
            subject, positional = self.match(positional[0], subject, missed), []
        names = getattr(class_, "__match_args__", ()) if isinstance(class_, type) else ()
        if len(positional) > len(names):
            raise c.error(
                f"`{named.type}` takes {len(names)} positional patterns, not {len(positional)}"
            )
        for name, part in (*zip(names, positional), *zip(pattern.kwd_attrs, pattern.kwd_patterns)):
            if self._may_lack(subject.type, name):
                c.require(c.call_static(hasattr, Arguments([subject, c.constant(name)])), missed)
            self.match(part, c.attribute(subject, name), missed)
        return subject
