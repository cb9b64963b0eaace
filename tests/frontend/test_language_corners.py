"""Rare corners of Python, beside CPython."""

import io
import types
from typing import ItemsView, ParamSpec  # noqa: UP035

import pytest
from support.against_cpython import define, outcome

import relight

CASES = []
SHADOWED = 10
NUMBER = int | float
Parameters = ParamSpec("Parameters")


def case(function):
    CASES.append(function)
    return function


class Transaction:
    def __init__(self):
        self.log = []

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.log.append("commit" if traceback is None else "roll back")
        return True


@case
def exit_gets_a_traceback():
    with Transaction() as transaction:
        raise ValueError
    with transaction:
        return transaction.log


@case
def bare_raise_in_finally():
    try:
        raise KeyError
    except KeyError:
        try:
            raise ValueError from None
        finally:
            raise


def keywords_of(**keywords):
    return list(keywords.items())


@case
def keywords_keep_their_order():
    first, second = {"a": 1}, {"c": 3}
    between = keywords_of(z=0, **first, b=2, **second, d=4)
    return keywords_of(**first, b="2"), between, list(dict(**first, b=2))


def advanced(iterator):
    return next(iterator)


@case
def stop_iteration_ends_map_and_filter():
    sources, rest = [iter([1, 5]), iter([2, 3, 4])], iter([1, 0, 1])
    rows = [list(map(advanced, sources)) for _ in range(3)]
    kept = list(filter(lambda _: next(rest), "abcde"))
    return rows, kept, list(iter(lambda: next(sources[1]), 9))


@case
def a_lambda_shares_what_a_comprehension_assigns():
    if pairs := [(last := i, lambda: last) for i in range(3)]:
        return [read() for _, read in pairs]
    return []


def enclosing():
    SHADOWED = 1

    def global_beside_a_cell():
        def read():
            global SHADOWED
            return SHADOWED

        return SHADOWED, read()

    return global_beside_a_cell


case(enclosing())


class Point:
    y: int

    def __init__(self, has_y):
        if has_y:
            self.y = 2

    def method(self):
        pass


@case
def a_missing_attribute_fails_a_match():
    found = []
    for point in [Point(True), Point(False)]:
        match point:
            case Point(y=y):
                found.append(y)
    return found


class Box:
    held: int | None

    def __init__(self):
        self.held = 1

    def empty(self):
        self.held = None


@case
def a_test_says_nothing_of_a_place_that_changed_since_it_was_read():
    box = Box()
    return box.held is not box.empty() and box.held is None


ORIGIN = Point(True)
METHODS = ORIGIN.method, ORIGIN.method, Point(True).method
ALIASES = list[int], list[int]


@case
def equal_objects_that_are_not_one():
    one = 1
    methods = METHODS[0] == METHODS[1], METHODS[0] != METHODS[2]
    return methods, ALIASES[0] == ALIASES[1], type(one) == NUMBER  # noqa: E721


def annotated(items: ItemsView[int, str], *args: Parameters.args):
    count, name = len(args), "n"  # type: int, str
    return list(items), count, name


@case
def rare_annotations():
    return annotated({1: "a"}.items(), 2)


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_corner(function):
    assert outcome(relight.script(function, engine="python"), ()) == outcome(function, ())


class Settings(dict):
    __getattr__ = dict.__getitem__


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(): return settings.rate", "`settings` is a `Settings`"),
        ("def f(): return {**[(1, 2)]}", "takes a mapping"),
        ("class K:\n held = settings\ndef f(): return K().held.rate", "is a `Settings`"),
        ("def f():\n from . import sibling", "relative import"),
        ("import numpy\ndef f(x: numpy.ones(2)): pass", "not a type"),
    ],
)
def test_refused_corner(source, message):
    with pytest.raises(relight.CompileError, match=message):
        relight.script(define(source, settings=Settings(rate=1))["f"])


def test_a_map_whose_function_cannot_stop_still_saves():
    def first_and_all(sizes: list[int]):
        return next(iter(sizes)), list(map(lambda size: size + 1, sizes))  # noqa: C417

    saved = relight.script(first_and_all).save_to_buffer()
    assert relight.load(io.BytesIO(saved))([1, 2]) == (1, [2, 3])


def test_namespaces_are_compared_as_they_are_at_the_call():
    first, second = types.SimpleNamespace(a=1), types.SimpleNamespace(a=1)
    script = relight.script(lambda: first == second)
    assert script()
    second.a = 2
    assert not script()


def test_a_name_may_be_bound_further_down_in_any_way():
    source = "@script\ndef f(): return low + cmath.pi\nlow, high = 1, 2\nimport cmath"
    names = define(source, script=relight.script)
    assert names["f"]() == 1 + names["cmath"].pi
