"""Python source as scalar code, and its changing scalars in plans, held to CPython itself."""

import contextlib
import copy
import itertools
import math
import random
import textwrap
import threading
import tracemalloc
from _thread import interrupt_main

import pytest
from support.against_cpython import define, exactly, outcome
from support.engines import no_fallback
from support.optional_torch import torch

import relight

LOWEST, HIGHEST = -(2**63), 2**63 - 1
SMALL_INTS = [0, 1, -1, 2, 7, -3, 62]
INTS = [*SMALL_INTS, 63, 64, 2**31, 3037000500, 2**53, 2**53 + 1, HIGHEST, LOWEST]
FLOATS = [0.0, -0.0, 0.1, 0.5, 2.5, -7.5, 3.0, -1.0, 2.0**53, 2.0**63, 1e300, 5e-324]
FLOATS += [math.inf, -math.inf, math.nan]
MIXED = [True, False, 0, 3, -2, 2**53 + 1, HIGHEST, -0.0, 2.5, 3.0, 2.0**53, math.nan]
REAL = "Union[bool, int, float]"
VALUES = {"bool": [False, True], "int": INTS, "float": FLOATS, REAL: MIXED}


def function_of(source):
    return define(textwrap.dedent(source))["f"]


def in_a_loop(parameters, body, **names):
    """A function that runs the body, which ends in an expression, as one trip of a loop."""
    *statements, last = body.split("; ")
    lines = "".join(f"\n    {line}" for line in [*statements, f"return {last}"])
    return define(f"def f({parameters}):\n  for _ in range(1):{lines}\n  assert False", **names)[
        "f"
    ]


def fits(value):
    if isinstance(value, (tuple, list)):
        return all(map(fits, value))
    return type(value) is not int or LOWEST <= value <= HIGHEST


def expected_of(function, args):
    def with_64_bits(*args):
        result = function(*args)
        if not fits(result):
            raise OverflowError
        return result

    return outcome(with_64_bits, args)


def agrees(function, calls, may_give_up=lambda *args: False):
    """Every call is CPython's, and is one native call unless it raises or `may_give_up`."""
    script, calls = relight.script(function, engine="native"), list(calls)
    assert "a host program" in str(script.explain(*copy.deepcopy(calls[0])))
    for args in calls:
        expected = expected_of(function, args)
        is_native = not isinstance(expected[0], type) and not may_give_up(*args)
        with no_fallback() if is_native else contextlib.nullcontext():
            assert outcome(script, args) == expected, args
    return script


def has_huge(*args):
    return any(2**53 < abs(each) < math.inf for each in args)


def has_nan(*args):
    return "nan" in repr(args)


PAIRS = [("int", "int"), ("float", "float"), ("int", "float"), ("bool", "int"), (REAL, REAL)]


@pytest.mark.parametrize("kinds", PAIRS, ids="-".join)
@pytest.mark.parametrize(
    "body",
    [
        *("a + b", "a - b", "a * b", "-a, +b", "abs(a)"),
        "a == b, a != b, a < b, a <= b, a > b, a >= b, b < a, bool(a), not b, float(a)",
        "min(a, b), max(a, b), a or b, a and b",
    ],
)
def test_arithmetic_never_gives_up_needlessly(body, kinds):
    function = in_a_loop(f"a: {kinds[0]}, b: {kinds[1]}", body)
    agrees(function, itertools.product(*map(VALUES.get, kinds)))


@pytest.mark.parametrize("kinds", PAIRS, ids="-".join)
@pytest.mark.parametrize("body", ["a / b", "a // b", "a % b", "divmod(b, a)", "int(b), round(b)"])
def test_division_and_rounding(body, kinds):
    function = in_a_loop(f"a: {kinds[0]}, b: {kinds[1]}", body)
    agrees(function, itertools.product(*map(VALUES.get, kinds)), has_huge)


def test_division_of_random_numbers_rounds_as_python_does():
    rng = random.Random(0)
    calls = [(rng.getrandbits(rng.randint(1, 63)), 1 << rng.randint(0, 62)) for _ in range(300)]
    agrees(in_a_loop("a: int, b: int", "a / b"), calls)
    calls = [(rng.getrandbits(63), rng.getrandbits(rng.randint(8, 63))) for _ in range(300)]
    agrees(in_a_loop("a: int, b: int", "a / b"), calls, has_huge)
    calls = [(rng.randint(-99, 99) / 10, rng.randint(-9, 9) / 10) for _ in range(300)]
    agrees(in_a_loop("a: float, b: float", "a // b, a % b"), calls)


def test_powers():
    exponents = [-2, -1, 0, 1, 2, 3, 39, 40, 62, 63, 64, 65]
    agrees(in_a_loop("a: int, b: int", "a ** b"), itertools.product([-2, *SMALL_INTS], exponents))
    agrees(in_a_loop("a: int", "a ** 2"), zip([*INTS, 3037000499]))
    calls = [(a, b) for a in FLOATS for b in FLOATS if not (a < 0 and 0 < b % 1 < 1)]
    agrees(in_a_loop("a: float, b: float", "a ** b"), calls)
    calls = itertools.product([0, 3, -5, HIGHEST], [0, 1, 10**9], [1, 7, 10**9 + 7, 0])
    agrees(in_a_loop("a: int, b: int, m: int", "pow(a, b, m)"), calls)


def test_a_constant_power_is_still_the_c_librarys():
    function = function_of("""
        def f(xs: list[float]):
            return [(x ** 2, x ** 0.5, x ** -1, 2 ** x, 10 ** x) for x in xs]
    """)
    rng = random.Random(0)
    agrees(function, [([rng.uniform(0.1, 9) for _ in range(5000)],) for _ in range(4)])


@pytest.mark.parametrize("body", ["a << b", "a >> b", "a & b, a | b, a ^ b, ~int(a)"])
@pytest.mark.parametrize("kind", ["int", "Union[bool, int]"])
def test_bits(body, kind):
    values, counts = [*INTS, *[True, False] * (kind != "int")], [*SMALL_INTS, 63, 64, 200]
    calls = itertools.product(values, counts + values[len(INTS) :])
    agrees(in_a_loop(f"a: {kind}, b: {kind}", body), calls)


@pytest.mark.parametrize(
    "name",
    [
        *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cbrt", "cos", "cosh", "degrees"),
        *("erf", "erfc", "exp", "exp2", "expm1", "fabs", "log", "log10", "log1p", "log2", "sin"),
        *("radians", "sinh", "sqrt", "tan", "tanh", "ceil", "floor", "trunc", "isfinite"),
        *("isinf", "isnan", "modf", "frexp"),
    ],
)
def test_math_of_one_number(name):
    rng = random.Random(name)
    values = [*FLOATS, *MIXED, *(rng.uniform(-2, 5) for _ in range(200))]
    agrees(in_a_loop(f"a: {REAL}", f"math.{name}(a)"), zip(values))


@pytest.mark.parametrize(
    "name", ["atan2", "copysign", "fmod", "nextafter", "pow", "remainder", "log", "isclose"]
)
def test_math_of_two_numbers(name):
    function = in_a_loop("a: float, b: float", f"math.{name}(a, b)")
    agrees(function, itertools.product([*FLOATS, 0.1 + 1e-11], repeat=2), has_nan)


def test_scaling_by_a_power_of_two():
    calls = itertools.product(FLOATS, [*INTS, -1074, 1024, 2097])
    agrees(in_a_loop("a: float, b: int", "math.ldexp(a, b)"), calls)


@pytest.mark.parametrize(
    "body",
    [
        *("math.gcd(a, b)", "math.lcm(a, b)", "math.isqrt(a)", "math.factorial(a % 23)"),
        "a.bit_length(), a.bit_count(), (a / 2).is_integer()",
    ],
)
def test_math_of_ints(body):
    values = [*INTS, 20, 21, 3037000499**2, 3037000499**2 - 1, 94906267**2 - 1]
    calls = itertools.product(values, [0, -6, 35, 2**31])
    agrees(in_a_loop("a: int, b: int", body), calls, lambda a, b: a == LOWEST)


LISTS = {
    "int": [[], [4], [3, 1, 2, 1], [HIGHEST, -1, 0]],
    "float": [[], [-0.0], [1e16, 1.0, -1e16, 0.1], [0.0, math.inf, -0.0], [1.0, math.nan, 0.5]],
    REAL: [[], [True], [2, 1.0, True, 1, 0.5], [1e16, 1, 1.0, -1e16]],
}


@pytest.mark.parametrize("kind", LISTS)
@pytest.mark.parametrize(
    "body",
    [
        "sum(a), sum(b, 0.25), sum(a, True), sum(x * 0.5 for x in a)",
        "max(a), min(b), max(x for x in a)",
        "a == b, a != b, a < b, a >= b, bool(a), len(a), 1 in a, a.count(1), [] == a",
        "a[i], a.index(b[0]), a.index(a[-1], i)",
        "a + b, a * i, a.copy(), list(b), tuple(a), a[i:], a[:i], a[::-1], a[i::-2], [0.5] + a",
        "a[i] = b[0]; a.insert(i, a.pop()); a.reverse(); del a[i]; a",
        "a.extend(b); a += a; a *= i; b.clear(); a, b",
        "a[i:2] = b; b[:i] = b; del a[-1:]; a.remove(b[0]); a",
        "a.sort(); sorted(b, reverse=True), sorted(a + b, key=lambda x: x > 1)",
        "x, *rest = a; y, z = b[:2]; x, rest, y, z",
    ],
)
def test_lists(body, kind):
    function = in_a_loop(f"a: list[{kind}], b: list[{kind}], i: int", body)
    calls = itertools.product(LISTS[kind], copy.deepcopy(LISTS[kind]), [-5, -1, 0, 2])
    agrees(function, calls, has_nan)


def test_sorting_is_stable_at_every_length():
    function = in_a_loop(
        "a: list[tuple[int, float]], down: bool",
        "sorted(a, reverse=down), sorted(a, key=lambda pair: pair[0], reverse=down)",
    )
    rng = random.Random(0)
    rows = [[(rng.randrange(4), rng.random()) for _ in range(length)] for length in range(40)]
    agrees(function, itertools.product(rows, [False, True]))


def test_a_nan_in_a_container_matches_itself():
    function = in_a_loop("x: float", "x in [x], [x] == [x], (x, 1) < (x, 2), x == x")
    agrees(function, [(1.0,), (math.nan,)], has_nan)


def test_slices_with_extreme_bounds():
    function = in_a_loop("a: list[int], i: Optional[int], j: Optional[int], k: int", "a[i:j:k]")
    bounds = [None, 1, -2, HIGHEST, LOWEST]
    agrees(function, itertools.product([[1, 2, 3, 4]], bounds, bounds, [0, -1, *bounds[1:]]))


def test_tuples_of_fixed_length():
    function = in_a_loop(
        "a: tuple[int, float, bool], b: tuple[int, int], i: int",
        "a == b, a[:2] == b, a < b, a >= b, a[:2] <= b, 2 in a, list(a), max(b), a[i], b[i]",
    )
    firsts, seconds = [(1, 2.0, True), (1, 2.5, False)], [(1, 2), (0, 9), (1, 3)]
    agrees(function, itertools.product(firsts, seconds, [-3, -1, 0, 1, 2]))


def test_tuples_of_any_length():
    function = function_of("""
        def f(a: tuple[int, ...], n: int):
            grown, wider = (), a
            for i in range(n):
                grown += (i, a[i])
                wider = (0.5, *wider[1:])
            return grown, wider, a * 2, a == (1, 2), a < grown, len(a), [a, (n,)], sum(a)
    """)
    agrees(function, itertools.product([(1, 2), (), (5, -6, 7)], [0, 1, 3]))


def test_named_tuples_keep_their_class():
    function = function_of("""
        class Point(NamedTuple):
            x: int
            y: float

        def f(start: Point, seen: list[Point], n: int):
            best = None
            for i in range(n):
                start = Point(start.x + i, start.y / 2)
                seen.append(start)
                if best is None or start > best:
                    best = start
            return best, start, seen
    """)
    point = function.__globals__["Point"]
    agrees(function, [(point(1, 2.0), seen, n) for seen in ([], [point(0, 0.0)]) for n in (0, 3)])
    function = in_a_loop("out: list[Point]", "out.append(Point(1, 2.0)); len(out)", Point=point)
    agrees(function, [([],), ([],)])


def test_a_list_that_stays_empty():
    agrees(in_a_loop("a: list[int]", "e = []; e, e + a, len(e), sum(e), 1 in e"), [([1],), ([],)])


def test_tagged_numbers():
    function = function_of("""
        def f(items: list[Union[bool, int, float, None]], start: Union[int, float, None]):
            total, kinds, last = 0, [], start
            for item in items:
                if item is None:
                    kinds.append(0)
                elif isinstance(item, float):
                    kinds.append(item)
                    total += item
                else:
                    kinds.append(1 if isinstance(item, bool) else item // 2)
                    total *= item
                if last == item or not last:
                    last = item
            items.append(total)
            return total, kinds, last
    """)
    rows = [[], [None], [True, 5], [3, 0.5, None, False], [-0.0, 2]]
    agrees(function, itertools.product(rows, [None, 0, 3, 0.5]))


def test_raising_and_catching():
    function = function_of("""
        def f(xs: list[int], log: list[int]):
            total = 0
            for x in xs:
                if x < 0:
                    raise ValueError(f"{x} is negative")
                try:
                    total += 1
                    total += 10 // x
                except ZeroDivisionError:
                    total = -total
                finally:
                    log.append(total)
            return total
    """)
    agrees(function, [([1, 2], []), ([3, 0, 2], []), ([1, -1], [7])], lambda xs, log: 0 in xs)


def test_a_handler_sees_what_a_loop_assigned():
    function = function_of("""
        def f(n: int):
            total = 0
            try:
                for i in range(n):
                    total += i
                return str(total // (n - 5))
            except ZeroDivisionError:
                return str(total)
    """)
    script = relight.script(function, engine="native")
    assert [script(n) for n in (5, 200, 5)] == [function(n) for n in (5, 200, 5)]


def test_attributes_and_globals_are_read():
    function = function_of("""
        TABLE, PAIR = [1, 2, 3], (0.5, 4)

        class Scale:
            def __init__(self, factor: float, offsets: list[int]):
                self.factor, self.offsets = factor, offsets

            def of(self, x: int):
                return x * self.factor + self.offsets[x % 2]

        def f(scale: Scale, n: int):
            return sum([scale.of(i) * TABLE[i % 3] + PAIR[i % 2] for i in range(n)])
    """)
    script, scale = relight.script(function, engine="native"), function.__globals__["Scale"]
    for given in (scale(0.5, [1, 2]), scale(-2.0, [0, 9]), scale(3, [4, 4])):
        with no_fallback():
            assert exactly(script(given, 5)) == exactly(function(given, 5))


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64"])
def test_elements_of_tensors(dtype):
    function = function_of("""
        def f(x: Tensor, order: Tensor, extra: Union[int, float]):
            total = 0
            rows, columns = x.shape
            for i in range(rows):
                value = x[order[i], -1].item()
                total += value if isinstance(value, float) else value * 2
                x[i, 0] = total
                x[i][1] += x[i, 2]
                x[order[i].item(), 2] = extra
                x[order[i], 1] = torch.tensor(i)
            return total, x.shape, x.shape == (2, 3), x.dtype == torch.float32, x.shape[::-1][0]
    """)
    x = torch.arange(6).reshape(2, 3).to(getattr(torch, dtype))
    orders = [torch.tensor(order) for order in ([1, 0], [-1, 1], [0, 2])]
    agrees(function, itertools.product([x], orders, [3, -2.0]))


def test_slices_of_tensors():
    function = function_of("""
        def f(x: Tensor, start: int, end: Optional[int]):
            part, seen = x[start:end:2, 1], []
            for i in range(len(part)):
                seen.append(part[i].item())
                part[i] = -1
            return seen
    """)
    x, bounds = torch.arange(10).reshape(5, 2), [0, 1, -2, 9, -9]
    agrees(function, itertools.product([x, x.T.contiguous().T], bounds, [None, *bounds]))


def test_arguments_are_never_converted():
    class Floats(list):
        pass

    function = in_a_loop("xs: list[float], n: int", "xs.append(xs[0] * 2); xs[0], n, xs")
    script = agrees(function, [([1.5], 1), ([1], 1), ([1.5], True), ([1.5, 2], 1), ([2.5], 2)])
    with pytest.raises(relight.Error):
        script(Floats([1.5]), 1)
    agrees(in_a_loop("xs: list[float]", "xs + xs"), [([1.5],), ((1.5,),), ([1.5],)])


def test_lists_keep_their_identity():
    function = in_a_loop("a: list[int], b: list[list[int]]", "a.append(1); b[0].append(2); a, b")
    script = relight.script(function, engine="native")
    for _ in range(2):
        shared = [0]
        outer = [shared]
        with no_fallback():
            first, second = script(shared, outer)
        assert first is shared and second is outer and outer[0] is shared
        assert shared == [0, 1, 2]


def test_one_list_as_two_types_is_not_taken_for_two_lists():
    function = in_a_loop("a: list[int], b: list[float]", "a.append(1); len(b)")
    script, shared = agrees(function, [([], [])]), []
    assert outcome(script, (shared, shared)) == outcome(function, (shared, shared))


def test_a_type_that_the_code_only_tests_is_still_checked():
    function = in_a_loop("x: Union[str, list[str]], n: int", "n")
    script = agrees(function, [("a", 1)])
    with pytest.raises(relight.Error):
        script(1.5, 1)


PROGRAMS = {
    "sieve": (
        """
        def f(n: int):
            is_prime = [True] * (n + 1)
            for i in range(2, math.isqrt(n) + 1):
                if is_prime[i]:
                    for j in range(i * i, n + 1, i):
                        is_prime[j] = False
            return [i for i, flag in enumerate(is_prime) if flag and i > 1]
        """,
        [(0,), (1000,)],
    ),
    "collatz": (
        """
        def f(n: int):
            steps = 0
            while n != 1:
                n = 3 * n + 1 if n % 2 else n // 2
                steps += 1
            return steps
        """,
        [(1,), (27,), (837799,)],
    ),
    "insertion sort": (
        """
        def f(xs: list[float]):
            for i in range(1, len(xs)):
                j = i
                while j > 0 and xs[j - 1] > xs[j]:
                    xs[j - 1], xs[j] = xs[j], xs[j - 1]
                    j -= 1
        """,
        [([],), ([3.0, -0.0, math.nan, 0.0, -1.0],)],
    ),
    "edit distance": (
        """
        def f(a: list[int], b: list[int]):
            previous = list(range(len(b) + 1))
            for i, x in enumerate(a, 1):
                current = [i]
                for j, y in enumerate(b):
                    current.append(min(previous[j + 1] + 1, current[j] + 1, previous[j] + (x != y)))
                previous = current
            return previous[-1]
        """,
        [([], []), ([1, 2, 3, 4], [2, 4, 4, 1, 3])],
    ),
    "early exits": (
        """
        def f(rows: list[list[int]], wanted: int):
            for i, row in enumerate(rows):
                for j, (x, y) in enumerate(zip(row, reversed(row))):
                    if x < 0:
                        break
                    if x + y == wanted:
                        return i, j
                else:
                    if any(x > wanted for x in row):
                        return None
            return -1, -1
        """,
        [([[1, -1, 2], [], [3, 5, 1]], wanted) for wanted in (3, 10, 2, 99)],
    ),
    "closure": (
        """
        def f(xs: list[float], scale: float):
            offsets = [1.0, 2.0]
            def moved(x):
                return x * scale + offsets[0]
            return [moved(x) for x in xs], sorted(xs, key=lambda x: x * scale)
        """,
        [([1.0, 3.0, 2.0], -1.0), ([], 2.0)],
    ),
    "an object that holds a list": (
        """
        class Window:
            def __init__(self, size: int):
                self.items = [size] * size

        def f(n: int):
            window, total = Window(3), 0
            for i in range(n):
                total += len([i] * 3) + sum(Window(2).items)
            return total, window.items
        """,
        [(0,), (20_000,)],
    ),
    "fibonacci": (
        "def f(n: int) -> int: return n if n < 2 else f(n - 1) + f(n - 2)",
        [(1,), (15,)],
    ),
    "mutual recursion": (
        """
        def g(a: int, b: int) -> tuple[int, float]:
            return f(b, a % b)

        def f(a: int, b: int) -> tuple[int, float]:
            return g(a, b) if b else (a, 1 / a)
        """,
        [(1071, 462), (0, 0), (5, 0)],
    ),
    "recursion that changes a list": (
        """
        def f(xs: list[int], n: int) -> int:
            total = 0
            for _ in range(n):
                xs.append(n)
                total += f(xs, n - 1) + xs[-1] + len(xs)
            return total
        """,
        [([], 5), ([1], 0)],
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    source, calls = PROGRAMS[name]
    agrees(function_of(source), calls)


def test_recursion_that_is_too_deep_gives_up():
    function = function_of("def f(n: int) -> int: return 1 + f(n - 1) if n else 0")
    script = agrees(function, [(400,), (600,)], lambda n: n > 500)
    with pytest.raises(relight.LimitError):
        script(-1)


def test_recursion_can_be_interrupted():
    script = agrees(function_of(PROGRAMS["fibonacci"][0]), [(5,)])
    timer = threading.Timer(0.05, interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        script(90)
    timer.join()


def test_tuples_are_collected_while_the_loop_runs():
    function = function_of("""
        def f(n: int):
            kept, window = (n,), ()
            for i in range(n):
                window = (i, i + 1) if i % 7 == 0 else (*window, 0.5) * 2
            return kept, window
    """)
    script = agrees(function, [(3,)])
    tracemalloc.start()
    try:
        result = script(30_000)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
    assert exactly(result) == exactly(function(30_000))


def plans_made(script):
    return sum(version.host.engine.family.plans_made for version in script._versions)


@pytest.mark.parametrize(
    "scalar",
    [
        *("n + 1 - n * n", "-n + abs(n - 30)", "n / 7 + t / n", "n // 3 + 100 % n + n % 4"),
        *("t // 0.3 + -t % 0.7", "n ** 2 + t ** n + 2 ** (n % 9) + n ** -1", "(n << 2) + (n >> 1)"),
        *("(n > t) + (n == t) + (~n & 5)", "int(t) + round(t) + math.floor(-t) + float(n)"),
        *("math.sqrt(n) + math.exp(t) + math.log(t, n) + math.cos(t)", "max(n, 0.5) + bool(t)"),
        "x.sum().item() / n + 1",
    ],
)
def test_changing_scalars_keep_one_plan(scalar):
    function = function_of(f"""
        def f(x: Tensor, n: int, t: float):
            y = x * ({scalar})
            y[0] = t
            return y + torch.tensor(n)
    """)
    script, x = relight.script(function, engine="native"), torch.arange(4.0, dtype=torch.float64)
    for n in range(2, 6):
        script(x, n, n / 8)
    settled = plans_made(script)
    for n in range(6, 40):
        with no_fallback():
            result = script(x, n, n / 8)
        torch.testing.assert_close(result, function(x, n, n / 8), rtol=1e-12, atol=0)
    assert plans_made(script) == settled


@pytest.mark.parametrize("kinds", PAIRS[:3], ids="-".join)
@pytest.mark.parametrize(
    "scalar",
    [
        *("a + b", "a * b", "a / b", "a // b", "a % b", "-a", "a < b", "a == b", "int(b)"),
        *("math.sqrt(a)", "math.fmod(a, b)", "a ** 3"),
    ],
)
def test_a_plans_arithmetic_is_checked(scalar, kinds):
    function = function_of(
        f"def f(x: Tensor, a: {kinds[0]}, b: {kinds[1]}): return x + 1, {scalar}"
    )
    script, x = relight.script(function, engine="native"), torch.zeros(2)
    for ordinary in range(1, 5):
        script(x, *(type(VALUES[kind][0])(ordinary) for kind in kinds))
    for a, b in itertools.product(*map(VALUES.get, kinds)):
        assert outcome(script, (x, a, b)) == expected_of(function, (x, a, b)), (a, b)
