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


@case
def caught_name_is_unbound_by_a_jump():
    log = []
    for step in range(4):
        error = None
        try:
            try:
                log.append(str(1 // max(step - 2, 0)))
            except ZeroDivisionError as error:
                if step == 0:
                    continue
                if step == 1:
                    raise KeyError from error
        except KeyError:
            pass
        finally:
            try:
                log.append(repr(error))
            except UnboundLocalError:
                log.append("unbound")
    return log


@case
def caught_name_is_unbound_in_a_closure():
    try:
        raise ValueError("bad")
    except ValueError as error:
        read, inside = lambda: str(error), str(error)  # noqa: F821
        inside += read()
    try:
        return inside, read()
    except NameError:
        return inside, "unbound"


def first_of(source):
    return next(source)


@case
def stop_iteration_in_a_generator_expression():
    source = iter([1])
    return list(next(source) for _ in range(2))  # noqa: C400


@case
def stop_iteration_from_a_call_in_a_generator_expression():
    source = iter([1, 2, 3])
    total = sum(first_of(source) for _ in range(2))
    try:
        return sum(1 for _ in range(2) if first_of(source))
    except RuntimeError as error:
        return total, str(error)


@case
def stop_iteration_in_the_consumer_of_a_generator_expression():
    source = iter([1])
    for _ in (step + 1 for step in range(2)):
        next(source)


@case
def stop_iteration_ends_a_map_in_a_generator_expression():
    return sum(item for item in map(next, [iter([1]), iter([2][:0]), iter([3])]))


def logging_items(log):
    try:
        yield 1
        yield 2
    finally:
        log.append("inner")


def delegating(source, log):
    try:
        yield from source
    finally:
        log.append("outer")


class Closable:
    def __init__(self, log):
        self.log = log

    def __iter__(self):
        return self

    def __next__(self):
        return 1

    def close(self):
        self.log.append("closed")


def rest_after_close(source, log):
    outer = delegating(source, log)
    next(outer)
    outer.close()
    return next(source, None)


@case
def yield_from_forwards_close():
    log = []
    closed = rest_after_close(logging_items(log), log), rest_after_close(Closable(log), log)
    return closed, log


@case
def yield_from_leaves_built_in_iterators_open():
    log = []
    return rest_after_close(map(abs, [1, 2]), log), rest_after_close(iter([1, 2]), log)


class Peculiar(type):
    def __bool__(cls):
        return False

    def __eq__(cls, other):
        return other == 1 if isinstance(other, int) else NotImplemented

    __hash__ = type.__hash__


class One(metaclass=Peculiar):
    pass


@case
def metaclass_decides_truth_and_equality():
    equalities = One == 1, 1 == One, One != 1, One == 2, One == One, One == "1"  # noqa: SIM300
    return bool(One), One or 5, equalities, One in [1, 2], 1 in (One, 2)


class Absorbing:
    def __init__(self, absorbs):
        self.absorbs = absorbs

    def __iter__(self):
        yield 9

    def __radd__(self, other):
        return [*other, 0] if self.absorbs else NotImplemented


@case
def list_addition_in_place_asks_the_operand_first():
    first = second = [1]
    first += Absorbing(False)
    first += Absorbing(True)
    return first, second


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


def test_a_generator_expression_that_may_stop_still_saves():
    def first(row: list[int]):
        return next(iter(row))

    def totals(rows: list[list[int]]):
        return sum(next(iter(row)) for row in rows), sum(first(row) for row in rows)

    saved = relight.script(totals).save_to_buffer()
    assert relight.load(io.BytesIO(saved))([[1, 2], [3]]) == (4, 4)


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
