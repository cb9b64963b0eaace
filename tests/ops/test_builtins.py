"""Numbers, strings and containers as archives mean them. PyTorch gives the answers."""

import itertools
import math
import sys

import numpy as np
import pytest
from support.against_torch import check
from support.comparing import assert_same
from support.engines import load
from support.scalars import FLOATS, INTS, VALUES, compare_on
from support.values import floats

import relight


@pytest.mark.parametrize("kinds", list(itertools.product(VALUES, repeat=2)), ids="-".join)
@pytest.mark.parametrize(
    "expression",
    [
        *(
            "a + b",
            "a - b",
            "a * b",
            "a / b",
            "a // b",
            "a % b",
            "a ** b",
            "max(a, b)",
            "min(a, b)",
        ),
        *("a == b", "a != b", "a < b", "a >= b", "math.fmod(a, b)", "math.atan2(a, b)"),
    ],
)
def test_binary_arithmetic(expression, kinds):
    calls = list(itertools.product(*(VALUES[kind] for kind in kinds)))
    if kinds == ("int", "int") and expression in ("a // b", "a % b"):
        # These kill PyTorch's process, or overflow in C++.
        calls = [(a, b) for a, b in calls if b and max(abs(a), abs(b)) < 2**62]
    compare_on(f"def f(a: {kinds[0]}, b: {kinds[1]}):\n  return {expression}", calls)


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize(
    "expression",
    [
        *("-a", "abs(a)", "float(a)", "bool(a)", "round(a)", "str(a)"),
        *("math.sqrt(a)", "math.log(a)", "math.exp(a)", "math.tanh(a)"),
    ],
)
def test_unary_arithmetic(expression, kind):
    compare_on(f"def f(a: {kind}):\n  return {expression}", [(value,) for value in VALUES[kind]])


@pytest.mark.parametrize("expression", ["int(a)", "math.floor(a)", "math.ceil(a)"])
def test_rounding_to_an_int(expression):
    compare_on(f"def f(a: float):\n  return {expression}", [(a,) for a in FLOATS if abs(a) < 2**62])


def test_an_integer_divided_by_zero_raises():
    with pytest.raises(ZeroDivisionError):
        load("def f(a: int):\n  return 1 % a")(0)


def test_floats_are_shown_as_pytorch_shows_them():
    compare_on(
        "def f(a: float):\n  return str(a)",
        [(s * 10.0**n,) for n in range(-7, 25) for s in (1, -1.5)],
    )


@pytest.mark.parametrize(
    "expression",
    [
        *(
            "len(s)",
            "s + s",
            "s[:2]",
            "s[-1:] if s == 'ab' else s[::1]",
            "s < 'b'",
            "s.upper()",
            "s[0] == 'a'",
            "torch.ops.prim.StringIndex(s, -2) == 'a'",
        ),
        *(
            "'<{}|{}>{x}'.format(s, [s])",
            "'{} {}'.format(s)",
            "'-'.join([s, s])",
            "str({s: (1.0, None)})",
        ),
    ],
)
def test_strings_are_bytes(expression):
    compare_on(f"def f(s: str):\n  return {expression}", [("",), ("ab",), ("é",), ("ab€",)])


@pytest.mark.parametrize(
    "body",
    [
        *(
            "return xs[i]",
            "return xs[i:]",
            "return xs[::-1], xs[i::-2], xs[:i:2]",
            "return xs * abs(i) + [i]",
        ),
        *(
            "return xs.pop(i), xs",
            "xs.insert(i, 9)\n  return xs",
            "del xs[i]\n  return xs",
            "xs[i] = 0\n  return xs",
        ),
        *(
            "return i in xs, xs.count(i), xs == [i]",
            "return xs.index(i)",
            "return max(xs), min(xs), sum(xs)",
        ),
        *(
            "xs.sort(reverse=i > 0)\n  return xs",
            "ys = xs\n  ys += [i]\n  return xs, sorted(xs), any(xs), all(xs)",
        ),
        "a, b, c = xs\n  return c, b, a",
        "d = {x: str(x) for x in xs}\n  return d[i], d.keys(), d.values(), d.items()",
        "d = {x: x for x in xs}\n  d[i] = -1\n  return d, d.get(2), d.get(2, 5), 2 in d, len(d)",
        "d = {x: x for x in xs}\n  return d.setdefault(9, 1), d.pop(i, 0), d.pop(9)",
        "return (4, 5, 6)[i]",
        "xs.remove(i)\n  return xs",
        "ys = xs\n  ys *= i\n  return xs, ys",
        "return max(xs, [1, 1, i]), min(xs, [3, 1]), max([i > 0], [True]), min([0.5], [i / 2])",
        "ys = [1, 1, 0, 5]\n  max(xs, ys).append(i)\n  min(ys, xs).append(7)\n  return xs, ys",
        "d = {x: str(x) for x in xs}\n  d[i] = ''\n  return d.popitem(), d.popitem(), d",
        "return any([str(x)[:i] for x in xs]), len(dict())",
        "return torch.ops.prim.rangelist(abs(i)), aten._infer_size(xs, [1, 2]), aten.Size(xs)",
    ],
)
def test_containers(body):
    calls = itertools.product([[], [3, 1, 2], [1, 1, 0, 5]], [-5, -1, 0, 2, 4])
    compare_on(f"def f(xs: List[int], i: int):\n  {body}", list(calls))


def test_lists_of_floats_with_nans():
    lists = [[], [math.nan], [0.0], [-0.0], [math.nan, 1.0], [1.0, math.nan]]
    compare_on(
        "def f(a: List[float], b: List[float]):\n  return max(a, b), min(a, b)",
        itertools.product(lists, repeat=2),
    )
    compare_on(
        "def f(a: List[float], b: float):\n  a.remove(b)\n  return a",
        itertools.product(lists, [0.0, 1.0, math.nan]),
    )


def test_removing_a_tensor_goes_by_value():
    items = [np.array(value) for value in (1.0, 2.0, 2.0)]
    source = "def f(a: List[Tensor], b):\n  c = list(a)\n  c.remove(b)\n  return c"
    check(source, (items, np.array(2.0)), (items, np.array(1.0)), native=False)


def test_questions_about_dtypes():
    codes = [0, 1, 2, 3, 4, 5, 6, 7, 11, 15]
    compare_on(
        "def f(a: int, b: int):\n"
        "  x, y = torch.zeros([1], dtype=a), torch.zeros([], dtype=b)\n"
        "  return (torch.promote_types(a, b), torch.can_cast(a, b), torch.result_type(x, y),\n"
        "    torch.result_type(x, 1.5), torch.result_type(1, y), torch.result_type(1, 2.5))",
        itertools.product(codes, repeat=2),
    )


def test_questions_about_the_runtime():
    compare_on(
        "def f():\n  return aten.is_autocast_enabled(), aten.is_autocast_cpu_enabled()", [()]
    )
    devices = [(name,) for name in ("cpu", "cuda", "cuda:1", "mps", "xla", "xpu")]
    compare_on("def f(device: str):\n  return aten.get_autocast_dtype(device)", devices)


@pytest.mark.skipif(sys.platform != "linux", reason="other builds of PyTorch hash otherwise")
@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("int", INTS),
        ("float", FLOATS),
        ("bool", [False, True]),
        ("str", ["é", *("abcdefghijklmnopq"[:size] for size in range(18))]),
        ("Optional[Tuple[int, Tuple[str, float]]]", [None, (-1, ("a", 2.5))]),
        ("List[int]", [[1]]),
        ("complex", [1j]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_hash(kind, values):
    compare_on(f"def f(a: {kind}):\n  return hash(a), hash((a, a))", [(a,) for a in values])


def test_the_hash_of_a_device():
    names = ["cpu", "cpu:0", "cuda", "cuda:1", "hip", "xla", "xpu:2", "mps", "meta"]
    compare_on("def f(a: str):\n  return hash(torch.device(a))", [(name,) for name in names])


def test_tensors_hash_by_identity():
    x = floats(2)
    source = "def f(a, b):\n  c = a\n  return hash(a) == hash(c), hash((a, 1)) == hash((b, 1))"
    check(source, (x, x.copy()), native=False)
    assert load(source).explain(x, x.copy()).fallbacks


def test_an_unhashable_type_is_named():
    with pytest.raises(TypeError, match=r"unhashable type: 'List\[int\]'"):
        load("def f(a: int):\n  return hash((a, [a]))")(1)


def test_tensors_are_shown_as_pytorch_shows_them():
    shapes = [(), (0, 2), (3,), (2, 3), (2, 25), (2, 2, 2), (2, 1, 2, 12)]
    tensors = [
        floats(*shape) * np.float32(scale) for shape in shapes for scale in (1, 1e-3, 1e3, 1e8)
    ]
    tensors += [
        np.array([1e-9, 1.5, np.inf, np.nan]),
        np.array([[1234567, -2]]),
        np.array([2**40]),
        np.array([True]),
    ]
    check(
        "def f(x):\n  return str(x)", *[(np.asarray(tensor),) for tensor in tensors], native=False
    )


def test_lists_of_tensors_compare_by_truth():
    module = load("def f(a: List[Tensor], b: List[Tensor]):\n  return a == b")
    assert_same(module([np.array(1.0)], [np.array(1)]), True)
    with pytest.raises(relight.ExecutionError, match="2 elements is ambiguous"):
        module([np.ones(2)], [np.ones(2)])
