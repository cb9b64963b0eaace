"""String methods, formats and parsing as archives mean them. PyTorch gives the answers."""

import math
from itertools import product

import pytest
from support.engines import load
from support.scalars import FLOATS, INTS, compare_on

import relight

TEXTS = [
    *("", " ", "a", "A", "7", "abab", "aaa", "Hello World", "hELLO wORLD 2nd", "It's A1b", "A1"),
    *("_a", "1a", "-12", "é", "Éa€", " \t a  b\r\n", "\va\f", "a\tbc\n\td\t", "a~!", "\x7f"),
    *("a\r\nb\n\nc\x1cd\x1fe\n", "x\u2028y\x85z\xa0\u2029"),
]


def as_bytes(expression):
    """A result may hold half a character, which PyTorch cannot hand to Python."""
    return f"[[ord(c) for c in part] for part in {expression}]"


@pytest.mark.parametrize(
    "method",
    [
        *("lower", "upper", "swapcase", "capitalize", "title", "strip", "lstrip", "rstrip"),
        *("isalnum", "isalpha", "isdecimal", "isdigit", "isnumeric", "islower", "isupper"),
        *("isspace", "istitle", "isprintable", "isidentifier", "expandtabs", "rsplit"),
    ],
)
def test_methods_without_arguments(method):
    compare_on(f"def f(s: str):\n  return s.{method}()", [(text,) for text in TEXTS])


@pytest.mark.parametrize(
    "call", ["split()", "split(None, 1)", "splitlines()", "splitlines(True)"], ids=str
)
def test_splitting_at_blanks(call):
    texts = [*TEXTS, *(f"a{chr(code)}b" for code in range(256))]
    compare_on(f"def f(s: str):\n  return {as_bytes(f's.{call}')}", [(text,) for text in texts])


@pytest.mark.parametrize(
    "method", ["find", "rfind", "index", "rindex", "count", "startswith", "endswith"]
)
def test_searching(method):
    # PyTorch never finishes counting the empty string.
    parts = ["a", "ab", "aa", "é", *[""] * (method != "count")]
    calls = product(["", "abab", "aaaé"], parts, [-9, -2, 0, 1, 4, 6], [-9, -2, -1, 0, 1, 3, 9])
    compare_on(f"def f(s: str, t: str, i: int, j: int):\n  return s.{method}(t, i, j)", calls)


@pytest.mark.parametrize(
    "expression",
    [
        *("s.center(n, t)", "s.ljust(n, t)", "s.rjust(n, t)", "s.zfill(n)", "s.expandtabs(n - 1)"),
        *("s.split(t, n)", "s.rsplit(t, n)", "s.replace(t, 'xa', n)", "s.replace(t, '', n)"),
        *("s.partition(t)", "s.rpartition(t)", "t in s", "s.find(t), s.endswith(t)"),
        as_bytes("[s.strip(t), s.lstrip(t), s.rstrip(t)]"),
    ],
)
def test_editing(expression):
    texts = ["", "a", "aaa", "abab", "-12", "éaè", "a\tbc\n\td\t"]
    calls = product(texts, ["", "a", "aa", "ba", "é"], [0, 1, 4, 5, 8])
    compare_on(f"def f(s: str, t: str, n: int):\n  return {expression}", calls)


def test_negative_limits_and_widths():
    compare_on(
        "def f(s: str, n: int):\n"
        "  return s.split('a', n), s.rsplit('a', n), s.replace('a', 'aa', n), s.ljust(n), s.zfill(n)",
        product(TEXTS, [-1, -5]),
    )


@pytest.mark.parametrize("expression", ["s.count('')", "s.replace('', '-')", "s.center(-3)"])
def test_where_pytorch_hangs_the_answer_is_pythons(expression):
    assert load(f"def f(s: str):\n  return {expression}")("abc") == eval(expression, {"s": "abc"})


def test_splitting_from_the_right_at_nothing_raises():
    with pytest.raises(ValueError, match="empty separator"):
        load("def f(s: str):\n  return s.rsplit('')")("abc")


def test_bytes_make_a_character_again():
    compare_on(
        "def f(s: str):\n"
        "  a, b = s[0], s[1]\n"
        "  return [t == s for t in [a + b, '{}{}'.format(a, b), '%s%c' % (a, b), ''.join([a, b])]]",
        [("é",)],
    )


@pytest.mark.parametrize("expression", ["hex(a), oct(a), bin(a)", "ord(chr(a))"])
def test_ints_as_text(expression):
    values = [*INTS, 65, 200, 321, 0x10FFFE, 0x10FFFF]
    compare_on(f"def f(a: int):\n  return {expression}", [(value,) for value in values])


@pytest.mark.parametrize("expression", ["int(s)", "float(s), str(float(s))", "ord(s)"])
def test_text_as_numbers(expression):
    texts = [
        *("", " ", "a", "é", "0", "-0", "+12", "\t\n 12", "12 ", "- 1", "1_0", "010", "٣", "1\0"),
        *(str(2**63 - 1), str(2**63), str(-(2**63)), str(-(2**63) - 1), "0" * 5000 + "1"),
        *("1.5", ".5", "5.", ".", "1e", "1E-3", "1e999", "1e-999", "1e-310", "0e-999", "0.1"),
        *("inf", "-Infinity", "infin", "NaN", "-nan", "nan(a_1)", "nan(", "\x1c1"),
        *("0x", "0x1f", " -0X1.8p3", "0x.8", "0x1p9999", "0x1p-9999", "0x0p-9999"),
    ]
    compare_on(f"def f(s: str):\n  return {expression}", [(text,) for text in texts])


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("int", [*INTS, 65]),
        ("float", [*FLOATS, 1234.5678, -math.nan, 2.0**31, -(2.0**31), 1e-50]),
        ("str", ["", "a", "é", "%s"]),
        ("bool", [True]),
        ("List[float]", [[1.0]]),
        ("Optional[int]", [None]),
        ("Tuple[int, str]", [(1, "a")]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_percent_formats(kind, values):
    templates = [
        *(f"<%{letter}>" for letter in "cdeEfFisgrx"),
        *("%5d", "%.2f", "%%%s", "%s%", "%d %s", "x", "%%", "%é"),
    ]
    source = f"def f(s: str, a: {kind}):\n  return {as_bytes('[s % a]')}"
    compare_on(source, product(templates, values))


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("int(s)", "'ab' is not a 64-bit int"),
        ("'%5d' % s", "'%5' is not a format"),
        ("'%d' % s", "%d needs an int or a float, not `str`"),
        ("s.index('x')", "'x' is not found"),
        ("s.center(5, s)", "1 byte long, not 2"),
    ],
)
def test_errors_name_their_cause(expression, cause):
    with pytest.raises(relight.ExecutionError, match=cause):
        load(f"def f(s: str):\n  return {expression}")("ab")
