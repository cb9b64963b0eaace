"""Saved source, run by PyTorch, gives CPython's answer, or raises where it cannot know that."""

import cmath
import contextlib
import copy
import enum
import io
import math
import random
import re
import struct
from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

import pytest
import torch
from support.against_cpython import define
from torch import nn

import relight
from relight.archive.writing.lowering.rules import containers
from relight.types.structural import FLOAT

pytestmark = pytest.mark.filterwarnings("error::relight.SaveWarning")

NAN, INF = math.nan, math.inf
INTS = [0, 1, -1, 7, -7, 64, (1 << 53) + 1, (1 << 63) - 1, -(1 << 63)]
FLOATS = [0.0, 2.5, -7.25, 1e308, 2.0**53, INF, NAN]
_random = random.Random(0)
PRINTED_FLOATS = [
    *(*FLOATS, -0.0, 0.1, 0.125, 2.675, 9.5, 999999.5, 1e-4, 1e-5, 1e16, 3e18, 1e23, 2.0**-44),
    *struct.unpack("12d", _random.randbytes(96)),
]
TEXTS = ["", "a", "é", " héé\u2003wörld\r\n😀 ", "aaa", "-12", "1_0", "'", "\x1c1", "٣\U0001d7e1"]
WORDS = [
    *("", "aB1_", "They're 1st", "\t\x7f", "café", "ÉTÉ X", "ß", "ǅa ǆ", "İi", "日本", "٣", "²½"),
    *("ΟΔΟΣ ΑΣ' Σ ΑΣ'Α", "a\u200b\x85\U000e0001", "ﬁn"),  # noqa: RUF001
]
TENSORS = [
    *map(torch.tensor, (1.5, 3, True, [True, False], [NAN, 1e10, 0, -INF], [NAN, 1.0], [])),
    torch.zeros(2, 0, dtype=torch.int64),
    torch.linspace(-3, 3, 48, dtype=torch.float64).view(2, 2, 12),
    torch.arange(1400).view(2, 7, 100),
]


def saved(function):
    return torch.jit.load(io.BytesIO(relight.script(function).save_to_buffer()))


def both(function):
    data = relight.script(function).save_to_buffer()
    return torch.jit.load(io.BytesIO(data)), relight.load(io.BytesIO(data), engine="python")


def outcome(function, *args):
    """An int past 64 bits counts as an error."""
    try:
        result = function(*copy.deepcopy(args))
    except Exception as error:
        assert "INTERNAL ASSERT" not in str(error)
        return "raises"
    is_wide = type(result) is int and not -(1 << 63) <= result < 1 << 63
    return "raises" if is_wide or type(result) is complex else repr(result)


def function_of(expression, a, b):
    kinds = [{list: "list[int]"}.get(type(x), type(x).__name__) for x in (a, b)]
    return define(f"def f(a: {kinds[0]}, b: {kinds[1]}):\n return {expression}")["f"]


@pytest.mark.parametrize(
    ("first", "second", "expressions"),
    [
        (INTS, INTS, "a + b; a - b; a * b; a // b; a % b; a % 3; -a; abs(a); divmod(a, 5)"),
        (INTS[:-1], INTS[:-1], "a / b; hash((a, (b, 0.5), True)); a in range(0, b)"),
        (INTS, [-1, 0, 3, 63, 64], "a << b; a >> b; a ** b; round(a, -b % 4 - 3); f'{b:+05d}'"),
        (
            FLOATS,
            FLOATS,
            "a / b; a // b; a % b; a ** b; max([a, b]); int(a); round(a); math.log(a)",
        ),
        ([*FLOATS, 1e-7], [1.0, -7.25, NAN], "math.hypot(a, b, 0.1); a == a and hash(a)"),
        ([0.0, 1.0, -1.0], [-INF, -1.0], "a ** b; math.pow(a, b)"),
        (INTS, INTS[:-1], "pow(a, 5, b); pow(a, b, 97); pow(a, -1, b)"),
        ([2.675, 0.125, -0.285, 1.005, -0.001, 1e22, INF], [0], "round(a, 2); (-0.0, 0.0)"),
        ([25.0, -35.0, 1250.0, 1.7e308, 0.15, 1e-25, INF], [-400, -308, -2, -1, 25], "round(a, b)"),
        (
            [*PRINTED_FLOATS, 5e-324],
            [0],
            "f'{a} {a:,} {a:f} {a:.0f} {a:.30f} {a:+012.2%} {a:e} {a:,.0e} {a:.25e}'",
        ),
        (INTS, FLOATS, "a < b; a == b; b != b; (a, 1) <= (b, 0); math.floor(b); math.exp(b)"),
        ([1 + 2j, complex(INF, 1)], [2.0], "((a * b).imag, (a * -1j).real, hash(a), bool(a))"),
        (TEXTS, TEXTS, "a.find(b, 1); a.rfind(b); a.count(b); a.split(b); a.rsplit(b, 1); b in a"),
        (TEXTS, TEXTS, "a.replace(b, '.', 2); a.strip(b); a.endswith(b); a.rpartition(b); a < b"),
        (TEXTS, [-2, 0, 1, 6], "a[b]; a[b::-2]; a.center(b); a.zfill(b); a.split(None, b); a * b"),
        (TEXTS, [0], "len(a); ord(a); repr([a]); int(a); float(a); a.splitlines(True); a.strip()"),
        (
            WORDS,
            [0],
            "a.upper(), a.lower(), a.casefold(), a.title(), a.capitalize(), a.swapcase(), repr(a); "
            "a.isalpha(), a.isalnum(), a.isdigit(), a.isdecimal(), a.isnumeric(), a.islower(), "
            "a.isupper(), a.istitle(), a.isprintable(), a.isidentifier()",
        ),
        (
            [0.1],
            [3],
            "torch.tensor(a, dtype=torch.float64).item(); torch.tensor([[a] * b], dtype=torch.float64).sum().item()",
        ),
        ([0.1], [0, 1], "(torch.tensor(a) > b).item(); (torch.tensor(a) > b).item() and b"),
        ([[3, 1, 2, 5]], [-9, -1, 0, 2, 9], "a[b::-1]; a[:b:-2]; a[::b]; a * b; a.index(2, b)"),
        ([[3, 1]], INTS[-2:], "a[b:], a[:b:-1]"),
        (TENSORS, [0], "f'{a!r} {a}'; f'{a:5}'"),
        (TENSORS[:4], [True, False], "a + b, a * True, torch.where(a > 0, b, False)"),
    ],
)
def test_answers_are_pythons(first, second, expressions):
    for expression in expressions.split("; "):
        module = saved(f := function_of(expression, first[0], second[0]))
        for a in first:
            for b in second:
                assert outcome(module, a, b) == outcome(f, a, b), (expression, a, b)


def test_relight_reads_the_library_as_pytorch_does():
    f = function_of("a.title(), a.isalpha(), repr(a), f'{b} {b:.3e}', hash((1, b))", "", 0.0)
    module = both(f)[1]
    for a, b in zip(WORDS, PRINTED_FLOATS[7:]):
        assert module(a, b) == f(a, b)


@pytest.mark.parametrize(
    "expression",
    [
        "a in [1.0, b]",
        "[a].count(b)",
        "(1, [a]) == (1, [b])",
        "len({a: 1, b: 2})",
        "{a: 1}.get(b, 0)",
        "sorted([a, 1.5, b])",
        "sorted([(1, a), (1, b), (0, 0.0)], reverse=True)",
    ],
)
def test_a_nan_raises_only_where_its_identity_or_the_algorithm_decides(expression):
    module = saved(f := function_of(expression, 0.0, 0.0))
    with pytest.raises(torch.jit.Error, match="NaN"):
        module(NAN, NAN)
    for a, b in [(2.0, 2.0), (0.0, -0.0), *([] if "sorted" in expression else [(NAN, 1.0)])]:
        assert outcome(module, a, b) == outcome(f, a, b)


@dataclass(order=True)
class Scored:
    rank: int
    score: float


def test_sorting_minds_only_a_nan_that_is_compared():
    def f(rank: int, score: float):
        return [each.rank for each in sorted([Scored(2, 0.0), Scored(rank, score), Scored(1, 0.0)])]

    module = saved(f)
    assert module(3, NAN) == [1, 2, 3]
    with pytest.raises(torch.jit.Error, match="NaN"):
        module(2, NAN)


def test_is_between_values_that_have_no_identity():
    module = saved(function_of("a is b, torch.ones(1).dtype is torch.float32", 0, 0))
    assert [module(*pair) for pair in ((1, 1), (300, 301))] == [(True, True), (False, True)]
    with pytest.raises(torch.jit.Error, match="cannot tell whether"):
        module(300, 300)


def test_sum_makes_up_for_rounding_where_python_does(monkeypatch):
    monkeypatch.setitem(containers._COMPENSATES, FLOAT, True)
    module = saved(define("def f(xs: list[float]):\n return sum(xs)")["f"])
    assert [module(xs) for xs in ([1e100, 1.0, -1e100], [INF, 1.0], [])] == [1.0, INF, 0]


class Classifying(nn.Module):
    def forward(self, x: float, z: complex):
        return math.isinf(x), math.isnan(x), cmath.isinf(z), cmath.isnan(z)


def test_no_number_meets_isinf_or_isnan():
    """Many builds of libtorch give an int for them, which the next `if` dies of."""
    f = function_of("math.isinf(a), math.isnan(a), math.sqrt(abs(a)) ** b", 0.0, 0.0)
    loaded = relight.load(io.BytesIO(torch.jit.script(Classifying()).save_to_buffer()))
    scripted = saved(f)
    frozen = torch.jit.load(io.BytesIO(relight.freeze(loaded.eval()).save_to_buffer()))
    for module in (scripted, frozen):
        assert not re.search("aten::is(inf|nan)", str(module.inlined_graph))
    for x in (0.0, -2.0, INF, -INF, NAN):
        assert repr(scripted(x, 2.0)) == repr(f(x, 2.0))
        assert frozen(x, complex(1, x)) == Classifying()(x, complex(1, x))


def test_a_pole_is_a_domain_error():
    module = both(function_of("math.log(a), math.exp(a)", 0.0, 0))[1]
    for x, error in ((0.0, ValueError), (1e3, OverflowError)):
        with pytest.raises(error):
            module(x, 0)


class Point(NamedTuple):
    x: int


class Size(NamedTuple):
    x: int


def program(body, **names):
    lines = body.replace("\n", "\n ")
    return define(f"def f(n: int):\n d = {{1: 10, 2: 20}}\n {lines}", **names)["f"]


def values_of(entries):
    return entries.values()


@pytest.mark.parametrize(
    "body",
    [
        "v = d.values()\nd[n] = 5\nreturn list(v), len(v), 5 in v",
        "out = []\nfor k, v in d.items():\n d[2] += v\n out.append(v)\nreturn out",
        "for k in d:\n d[n] = 0\nreturn d",
        "for v in d.values():\n d.pop(n, 0)\nreturn d",
        "xs, out = [1, n], [0]\nz = zip(xs, d)\nfor a, b in z:\n out.append(a + b)\nreturn out",
        "d[n] = 1\nreturn sum(values_of(d))",
        "r = (n, None) if n else (n, 'x')\nreturn repr(r)",
        "xs = [n] if n else tuple(d)\nreturn len(xs), list(xs), [x * 2 for x in xs], xs[-1], torch.ones(xs).numel()",
        "xs = [1]\nit = iter(xs)\nys = list(it)\nxs.append(n)\nreturn ys, next(it, -1)",
        "d[n]\nrange(0, 3, n - 1)\nreturn n",
        "x = torch.zeros(2, 2)\nx[torch.tensor([n]), :] = torch.ones(1, 1, 2)\nreturn x.sum().item()",
        "return int(['0x1f', '-0b11', '012', '0_0'][n], 0), round(n, -19 - n)",
        "return OrderedDict(d) == OrderedDict({1: 10, n: 20})",
        "xs = torch.arange(n).tolist()\nout = [0]\nout.append(sum(xs))\nreturn out, len(xs)",
    ],
)
def test_programs_do_as_in_python(body):
    f = program(body, OrderedDict=OrderedDict, values_of=values_of)
    for module in both(f):
        assert [outcome(module, n) for n in range(4)] == [outcome(f, n) for n in range(4)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("xs = [1, 2]\nr = reversed(xs)\nxs[0] = n + 1\nreturn list(r)", "changes under"),
        ("z = enumerate(d.values())\nd[2] += n\nreturn list(z)", "changes under"),
        ("p = Point(n) if n else None\nreturn isinstance(Size(n) if n > 9 else p, Size)", "tell"),
        ("xs = None if n == 0 else [n] if n < 9 else tuple(d)\nreturn repr(xs)", "cannot tell"),
        ("e = OrderedDict({2: 20, 1: 10} if n else d)\nreturn OrderedDict(d) == e", "OrderedDict"),
        ("print(n, end='' if n else '!\\n')", "ending the line"),
    ],
)
def test_what_cannot_be_known_raises(body, message):
    f = program(body, OrderedDict=OrderedDict, Point=Point, Size=Size)
    module = saved(f)
    assert outcome(module, 0) == outcome(f, 0)
    with pytest.raises(torch.jit.Error, match=message):
        module(1)


@pytest.mark.parametrize("test", ["isinstance(xs, list)", "1 if isinstance(xs, list) else 2"])
def test_a_list_cannot_be_told_from_a_tuple_of_any_length(test):
    with pytest.raises(torch.jit.Error, match="cannot tell"):
        saved(program(f"xs = [n] if n else tuple(d)\nreturn {test}"))(1)


@pytest.mark.parametrize(
    "body",
    [
        "v = values_of(d)\nd[n] = 1\nreturn list(v)",
        "v = d.keys() if n else {3: 4}.keys()\nd[n] = 1\nreturn list(v)",
        "xs = torch.arange(n).tolist()\na: list[int] = xs\na.append(1)\nreturn len(xs)",
    ],
)
def test_a_copy_that_might_show_is_right_or_refused(body):
    f = program(body, values_of=values_of)
    with contextlib.suppress(relight.SaveError):
        assert saved(f)(3) == f(3)


class Logging:
    def __init__(self, log: list[int]):
        self.log = log

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.log.append(100 if kind is None else -100)


class Cleaning(nn.Module):
    log: list[int]

    def __init__(self):
        super().__init__()
        self.log = []

    def forward(self, n: int) -> int:
        step = 0
        try:
            step = 1
            if n == 5:
                return -1
            late = 12 // n
            step = 2
            with Logging(self.log):
                try:
                    step = 3 + late // (n - 1)
                finally:
                    self.log.append(n)
            if n == 2:
                try:
                    raise ValueError("two")
                finally:
                    self.log.append(22)
        finally:
            self.log.append(step)
        return step


def test_clean_up_runs_when_a_block_raises():
    theirs, ours = both(Cleaning())
    for module in (theirs, relight.to_torch(ours), ours):
        original = Cleaning()
        for n in range(6):
            assert (outcome(module, n), module.log) == (outcome(original, n), original.log)


def test_an_exit_that_looks_at_the_exception_is_refused():
    class Looking(Logging):
        def __exit__(self, kind, error, traceback):
            self.log.append(len(str(error)))

    def f(n: int):
        with Looking([n]):
            return 1 // n

    with pytest.raises(relight.SaveError, match="looks at the exception"):
        saved(f)


def test_a_global_container_keeps_its_changes_and_its_zeros():
    source = """
LOG, TABLE, ZEROS = [0], {"a": [1]}, [-0.0, 0.0]
def grow(items, n):
 items.append(n)
def f(n: int):
 LOG.append(n)
 grow(TABLE["a"], n)
 return sum(LOG), len(TABLE["a"]), ZEROS[n % 2], 0.0
"""
    for module in both(define(source)["f"]):
        f = define(source)["f"]
        assert [repr(module(n)) for n in range(4)] == [repr(f(n)) for n in range(4)]


def test_defaults_that_pytorch_would_merge_are_refused():
    def f(x: float = -0.0, y: float = 0.0):
        return x, y

    with pytest.raises(relight.SaveError, match="among its defaults"):
        saved(f)


def grow(items):
    items.append(1)


@pytest.mark.parametrize(
    "body",
    [
        "rows = [[n] for _ in range(2)]\nrows[0][0] = 7\nreturn rows",
        "rows = [[[n]], [[n]]]\nrows[0][0].append(2)\nrows[1].append([0])\nreturn rows",
        "a = [n]\npair = a, 1\ngrow(a)\nreturn pair",
        "rows = [{1: n}, {2: n}]\nfor row in rows:\n row[3] = 0\nreturn rows",
        "parts = [torch.zeros(n), torch.ones(n)]\nparts[0][1] = 5\nreturn torch.cat(parts)",
        "h, out = torch.zeros(n), []\nfor _ in range(2):\n out.append(h)\n h += 1\nreturn out",
        "x = torch.zeros(n)\nparts = [x[:1], x]\nx.add_(1)\nreturn torch.cat(parts)",
    ],
)
def test_a_write_to_what_a_container_holds_survives_pytorchs_optimizer(body):
    f = program(body, grow=grow)
    module = saved(f)
    assert [repr(module(2)) for _ in range(3)] == [repr(f(2))] * 3


def scaled(x, factor=1):
    return x * factor


@pytest.mark.parametrize(
    "body",
    [
        "c, out = [0], [0]\nfor i in range(4 * n):\n c.append(i)\n if len(c) == 3:\n  out.append(sum(c))\n  c = []\nreturn out",
        "c, t = None, 0\nfor i in range(2 * n):\n if c is not None:\n  grow(c)\n  t += len(c)\n c = [1]\nreturn t",
        "c = [1]\nfor i in range(n - 2):\n c = [i]\nc.append(2)\nreturn len(c)",
        "a, b = torch.zeros(2), torch.zeros(2)\nfor _ in range(n):\n b.copy_(a + 1)\n a, b = b, a\nreturn a + b",
        "h = torch.zeros(2).type_as(torch.ones(n))\nh += 1\nreturn h * 2",
        "mask = torch.arange(n) > 0\nreturn mask * 1, 0 + mask, scaled(mask)",
    ],
)
def test_pytorchs_optimizer_is_not_misled(body):
    f = program(body, grow=grow, scaled=scaled)
    module = saved(f)
    assert [repr(module(2)) for _ in range(4)] == [repr(f(2))] * 4


def test_a_loop_that_rebinds_nothing_written_needs_no_marks():
    f = program("x = h = torch.ones(n)\nfor _ in range(n):\n x += 2\n h = x.tanh()\nreturn x.sum()")
    assert "print" not in relight.script(f).code


def test_a_member_of_a_large_enum_is_found():
    numbers = enum.Enum("Numbers", {f"m{i}": i for i in range(200)})
    module = saved(program("return Numbers(n).name", Numbers=numbers))
    assert [outcome(module, n) for n in (0, 199, 200)] == ["'m0'", "'m199'", "raises"]


@pytest.mark.parametrize("template", ["{", "{0}{}", "{!x}"])
def test_a_malformed_template_is_refused(template):
    with pytest.raises(relight.SaveError, match="template"):
        saved(program(f"return {template!r}.format(n, n)"))


def test_a_write_that_comes_before_the_container_needs_no_keeping():
    f = program("x = torch.ones(n).relu_()\nreturn torch.cat([x, x])")
    assert "print" not in relight.script(f).code
