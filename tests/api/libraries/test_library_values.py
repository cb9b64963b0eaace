"""Each kind of argument and result, through one library. CPython gives the expected values."""

import enum
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pytest

import relight
from relight import Tensor

pytest.importorskip("ziglang")

X = np.arange(3, dtype="f")
DTYPES = "?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"


class Color(enum.Enum):
    RED = 1
    BLUE = 2


class Level(enum.IntEnum):
    LOW = 1


class Point(NamedTuple):
    x: Tensor
    n: int


class Box:
    def __init__(self, w: Tensor, k: float):
        self.w, self.k = w, k


class OwnError(ValueError):
    pass


def optional(x: Tensor | None, n: int | None = None):
    return (x + 1 if x is not None else None), n


def union(v: int | str | list[int] | float):
    return v


def tuples(v: tuple[int, int] | tuple[int, int, int] | Point):
    return v


def nested(t: tuple[int, tuple[str, Tensor]]):
    return t[1], t[0]


def point(p: Point):
    return Point(p.x * 2, p.n + 1)


def lists(xs: list[Tensor]):
    return [x + 1 for x in xs]


def dicts(d: dict[str, Tensor], e: dict[tuple[int, int], list[float]]):
    return {key: x * 2 for key, x in d.items()}, e


def other(c: Color):
    return Color.BLUE if c == Color.RED else Color.RED


def boxed(b: Box):
    return Box(b.w * b.k, b.k + 1)


def anything(a: Any):
    return a


def sets(s: set[int], f: frozenset[str]):
    return s | {7}, f


def text(t: str):
    return t


def unannotated(a, b):
    return a + b


def defaults(x: Tensor, k: float = 2, *, flag: bool = False, ns: tuple[int, int] = (1, 2)):
    return x * k, flag, ns


def scalars(n: int, b: bool, f: float):
    return n, b, f


def same(x: Tensor):
    return x


def write(x: Tensor, y: Tensor):
    x += y


def fail(n: int):
    if n == 1:
        raise OwnError("my: text")
    if n == 2:
        raise RuntimeError(f"bad {n}")
    print("n is", n, [1.5], "é")
    return [1][n] // (n + 1)


EXAMPLES = [
    (optional, (X,)),
    (union, (1,)),
    (tuples, (Point(X, 1),)),
    (nested, ((1, ("a", X)),)),
    (point, (Point(X, 1),)),
    (lists, ([X, X],)),
    (dicts, ({"a": X}, {})),
    (other, (Color.RED,)),
    (boxed, (Box(X, 2.0),)),
    (anything, (1,)),
    (anything, (X,)),
    (sets, ({1}, frozenset("a"))),
    (text, ("a",)),
    (unannotated, (1, 2)),
    (defaults, {"x": X, "flag": True}),
    (scalars, (1, True, 1)),
    *((same, (X.astype(each),)) for each in DTYPES),
    *((same, (np.zeros(sizes),)) for sizes in ((), (2, 3), (3, 2))),
    (write, (X, X)),
    (fail, (0,)),
]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("values") / "libvalues.so"
    scripts = {each.__name__: relight.script(each) for each, _ in EXAMPLES}
    relight.compile(scripts, path, [(each.__name__, args) for each, args in EXAMPLES])
    return relight.load_library(path)


def form(value):
    """What has to be equal. The library has its own classes for named tuples and enums."""
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, value.tolist()
    if isinstance(value, enum.Enum):
        return type(value).__name__, value.name, value.value
    if isinstance(value, (Box, SimpleNamespace)):
        return form(vars(value))
    if isinstance(value, dict):
        return "dict", [*map(form, value.items())]
    if isinstance(value, (tuple, list)):
        return type(value).__name__, getattr(value, "_fields", None), [*map(form, value)]
    return type(value), value


GRID = np.arange(24.0).reshape(4, 6)
CALLS = [
    *EXAMPLES[:14],
    *((optional, args) for args in ((None,), (X, 3), (None, -(1 << 63)))),
    *((union, (v,)) for v in ("a", [], [1, 2], 1.5)),
    *((tuples, (v,)) for v in ((1, 2), (1, 2, 3))),
    *((lists, ([X] * n,)) for n in (0, 1, 40)),
    (dicts, ({}, {})),
    (dicts, ({"c": X, "b": -X}, {(1, 2): [], (0, 0): [1.0, 2.5]})),
    (other, (Color.BLUE,)),
    *((anything, (v,)) for v in (None, True, "s", [1, "a", (2.0, None)], {"a": [X]})),
    (sets, (set(), frozenset())),
    *((text, (t,)) for t in ("", "a\0b", "é😀", "\udc80\udcff", "x" * 100_000)),
    (unannotated, (-5, 60)),
    (defaults, (X,)),
    (defaults, (X, 0.5)),
    *((same, (X.astype(each)[::-1],)) for each in DTYPES),
    *((same, (x,)) for x in (np.array(1.5), GRID.T, GRID[::2, ::-3], GRID[:0], GRID[:, :0])),
    (same, (np.broadcast_to(GRID[0], (5, 6)),)),
    (same, (X.astype(">f4"),)),
    (same, (np.frombuffer(b"\0" + X.tobytes(), "f", 3, 1),)),
]


@pytest.mark.parametrize(
    ("function", "args"), CALLS, ids=lambda each: getattr(each, "__name__", "")
)
def test_a_call_gives_what_python_does(library, function, args):
    assert form(getattr(library, function.__name__)(*args)) == form(function(*args))


def test_arguments_by_name(library):
    assert form(library.defaults(ns=(3, 4), x=X, flag=True)) == form((X * 2, True, (3, 4)))


def test_it_takes_what_a_loaded_module_would(library):
    for args in ((True, 1, 2), (np.int8(1), np.True_, np.float32(2)), map(np.array, (1, True, 2))):
        assert form(library.scalars(*args)) == form((1, True, 2.0))
    assert form(library.nested([2, ["b", X]])) == form((("b", X), 2))
    assert library.other(library.other("RED")).name == "RED"
    assert library.boxed(library.boxed(Box(X, 2.0))).w.tolist() == [0, 6, 12]


def test_a_write_reaches_the_argument_and_no_further(library):
    whole = np.zeros(7, "f")
    assert library.write(whole[5::-2], X + 1) is None
    assert whole.tolist() == [0, 3, 0, 2, 0, 1, 0]
    assert X.tolist() == [0, 1, 2]


def test_a_written_argument_may_overlap_no_other(library):
    whole = np.zeros(6, "f")
    with pytest.raises(TypeError, match="overlap no other tensor"):
        library.write(whole[::2], whole[2:5])
    library.write(whole[:3], whole[3:])


def test_a_result_outlasts_the_next_call(library):
    first = library.lists([X])
    library.lists([X + 10])
    assert first[0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "args", "class_", "cause"),
    [
        ("scalars", (1,), TypeError, "`b` of `scalars` must be bool, but it is missing"),
        ("scalars", (1, True, 1.0, 4), TypeError, "fewer parameters than the 4"),
        ("scalars", (1.5, True, 1.0), TypeError, "`n` of `scalars` must be int"),
        ("scalars", (1, 2, 1.0), TypeError, "`b` of `scalars` must be bool"),
        ("scalars", (1 << 63, True, 1.0), OverflowError, "64 bits"),
        ("optional", (X[:2],), TypeError, r"float32\[3\].*but it is float32\[2\]"),
        ("optional", (X.astype("u2"),), TypeError, "dtype uint16"),
        ("optional", (np.ma.array(X),), TypeError, "masked"),
        ("other", ("GREEN",), TypeError, "must be Color"),
        ("text", (b"a",), TypeError, "class bytes"),
        ("text", ("\ud800",), ValueError, "UTF-8"),
        ("write", (np.broadcast_to(X, (3,)), X), RuntimeError, "read-only"),
        ("fail", (1,), ValueError, r'(?s)^OwnError: my: text.*\| +raise OwnError\("my: text"\)'),
        ("fail", (2,), RuntimeError, r"(?s)^bad 2\n.*test_library_values.py:\d+, in fail"),
        ("fail", (3,), IndexError, r"return \[1\]\[n\]"),
        ("fail", (-1,), ZeroDivisionError, "by zero"),
        ("fial", (), AttributeError, "did you mean `fail`"),
    ],
)
def test_an_error_has_its_class_and_its_cause(library, name, args, class_, cause):
    with pytest.raises(class_, match=cause) as caught:
        getattr(library, name)(*args)
    assert isinstance(caught.value, relight.ExecutionError)
    assert library.unannotated(1, 2) == 3


def test_prints_go_to_python(library, capsys):
    assert library.fail(0) == 1
    assert capsys.readouterr().out == "n is 0 [1.5] é\n"


def complex_number(v: complex):
    return v


def int_enum(v: Level):
    return v


def enum_or_text(v: Color | str):
    return v


def named_or_plain(v: list[Point] | list[tuple[Tensor, int]]):
    return v


@pytest.mark.parametrize(
    ("function", "value", "cause"),
    [
        (complex_number, 1j, "the type `complex`"),
        (int_enum, Level.LOW, "the type `Level`"),
        (enum_or_text, "RED", "cannot tell `Color` from `str`"),
        (named_or_plain, [Point(X, 1)], "cannot tell"),
    ],
)
def test_a_type_with_no_form_of_its_own_is_refused(tmp_path, function, value, cause):
    with pytest.raises(relight.CompileError, match=cause):
        relight.compile(relight.script(function), tmp_path / "libf.so", [("f", (value,))])
    assert not [*tmp_path.iterdir()]
