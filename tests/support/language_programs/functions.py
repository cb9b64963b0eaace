from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Final, TypeVar

T = TypeVar("T")
SCALE: Final = 2.5
NAMES = ("a", "b")
TABLE = {"x": [1, 2], "y": []}
DEBUG = False
COUNT = 0


def case_global_constants():
    if DEBUG:
        return never_defined()  # noqa: F821
    return SCALE * 2, NAMES[1], TABLE["x"][0], [name for name in NAMES], len(TABLE)


def bump() -> int:
    global COUNT
    COUNT += 1
    return COUNT


def case_global_statement():
    start = COUNT
    return bump() - start, bump() - start, COUNT - start


def everything(a, b=2, /, c=3, *rest, d, e=5, **more):
    return a, b, c, rest, d, e, more


def relay(*args, **kwargs):
    return everything(*args, **kwargs)


def case_every_kind_of_parameter():
    numbers, options = [1, 2, 3, 4, 5], {"d": 4, "z": 0}
    return [
        everything(1, d=4),
        everything(1, c="c", d=None, a="keyword"),
        everything(*numbers, **options),
        everything(*numbers[:1], d=0.5),
        relay(0, *"xyz", d=[1], other="o"),
        relay(*(1, "b"), **{"d": 1.5}),
        options,
    ]


def add(a: int, b: int) -> int:
    return a + b


def case_bad_spreading_raises_at_run_time():
    out = []
    for values in ([1], [1, 2], [1, 2, 3]):
        try:
            out.append(add(*values))
        except TypeError:
            out.append(None)
    for named in ({"b": 1}, {"c": 1}, {"a": 1, "b": 2}):
        try:
            out.append(add(1, **named))
        except TypeError:
            out.append(None)
    return out


def remember(item: int, seen: list[int] = []) -> int:
    seen.append(item)
    return len(seen)


def case_a_default_is_made_once():
    return remember(1) - remember(2)


def case_closures_bind_late():
    late = [lambda: i for i in range(3)]
    early = [lambda i=i: i for i in range(3)]
    x = 1
    get = lambda: x
    x = 2
    return [f() for f in late], [f() for f in early], get()


def compose(f: Callable[[int], int], g: Callable[[int], int]) -> Callable[[int], int]:
    return lambda n: g(f(n))


def case_functions_as_values():
    pipeline = abs
    for k in range(3):
        pipeline = compose(pipeline, functools.partial(add, k))
    out = []
    push = out.append
    for f in [pipeline, float, lambda n: [n], str]:
        push(f(-4))
    return (
        out,
        list(map(add, [1, 2], [10, 20, 30])),
        list(filter(None, [0, 1])),
        callable(push),
        callable(1),
    )


def case_nested_recursion_and_nonlocal():
    calls, memo = 0, {}

    def paths(a: int, b: int) -> int:
        def count() -> None:
            nonlocal calls
            calls += 1

        count()
        if a == 0 or b == 0:
            return 1
        if (a, b) not in memo:
            memo[a, b] = paths(a - 1, b) + paths(a, b - 1)
        return memo[a, b]

    return paths(4, 5), calls


def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(function(*args, **kwargs))

    return wrapper


@twice
def increment(n: int, by: int = 1) -> int:
    return n + by


def case_decorators():
    @twice
    def shout(text):
        return text + "!"

    return increment(1, by=10), shout("a")


@functools.cache
def ways(n: int, step: int = 2) -> int:
    return 1 if n < 2 else ways(n - 1) + ways(n - step, step=step)


def case_cached_function():
    return ways(80)


def first(items: Iterable[T], default: T) -> T:
    for item in items:
        return item
    return default


def case_generic_functions():
    return first([1], 0), first("", "none"), first({2.5: 1}, None)


def walk(n: int, log: list[str]) -> Iterator[int]:
    log.append("start")
    try:
        if n:
            yield from walk(n - 1, log)
        yield n
    finally:
        log.append(f"end {n}")


def case_generators_are_lazy():
    log: list[str] = []
    source = walk(2, log)
    log.append("made")
    head = next(source)
    rest = list(source)
    other = walk(0, log)
    next(other)
    other.close()
    return head, rest, next(source, "done"), list(source), log


def case_generator_expressions_as_values():
    factor, xs = 2, [1, 2, 3]
    scaled = (x * factor for x in xs if x > 1)
    factor, xs = 10, []
    pairs = zip(scaled, "ab")
    source = iter(range(6))
    return (
        list(pairs),
        sum(scaled),
        2 in source,
        list(zip(source, source)),
        next(n for n in range(9) if n > 3),
    )


def case_comprehension_variables_are_their_own():
    x = "outer"
    return [[x for x in range(x)] for x in range(3)], x, {x: y for x, y in ["ab", "cd"]}


def commented(a, b):
    # type: (int, list[int]) -> list[int]
    out = []  # type: list[int]
    out.append(a)
    return out + b


def case_type_comments():
    return commented(1, [2])


def case_local_import():
    import math as m
    from operator import neg

    return neg(m.floor(2.5))


def case_leaving_a_loop_closes_its_generator():
    log: list[str] = []
    for _ in walk(0, log):
        break
    log.append("after")
    return log
