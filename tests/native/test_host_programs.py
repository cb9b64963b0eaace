"""Whole graphs as host programs, which hand single nodes to Python and never start again."""

import enum
import logging
import re
import tracemalloc
from typing import Any, NamedTuple

import numpy as np
import pytest
from support.against_cpython import outcome
from support.archives.records import rewritten
from support.engines import load, no_fallback, saved
from support.host_programs import all_in_host_code
from support.optional_torch import torch

import relight
from relight.native.host import program


@pytest.fixture(autouse=True)
def drafts():
    with all_in_host_code() as made:
        yield made


def native(function):
    return relight.script(function, engine="native")


class Colour(enum.Enum):
    RED = "r"
    GREEN = "g"


class Pair(NamedTuple):
    word: str
    counts: list[int]


class Tree:
    def __init__(self, depth: int):
        self.label, self.children = str(depth), []
        for _ in range(depth):
            self.children.append(Tree(depth - 1))

    def spelled(self) -> str:
        return self.label + "".join([child.spelled() for child in self.children])


class Logged:
    def __init__(self, log: list[str]):
        self.log = log

    def __enter__(self):
        self.log.append("in")
        return [len(self.log)]

    def __exit__(self, kind: Any, error: Any, trace: Any):
        self.log.append("out")


def containers(n: int):
    best, seen = None, {}
    for i in range(n):
        pair = Pair("w" * (i % 3), [i] * 2)
        seen.setdefault(pair.word, []).append(pair)
        if best is None or i % 4 == 1:
            best = pair
    return best is None or best.counts, [[p.counts for p in pairs] for pairs in seen.values()]


def objects_and_recursion(n: int):
    return Tree(n % 5).spelled()


def closures(n: int):
    history = ["start"]

    def note(i: int):
        nonlocal history
        history = [*history[-2:], str(i) + history[0][:2]]

    for i in range(n):
        note(i)
    return history


def unions(n: int):
    items, told = [1, "two", 3.0, None, [4], (5, "six")], []
    for item in items[:n]:
        if isinstance(item, list):
            told.append(str(item[0]))
        elif isinstance(item, tuple):
            told.append(item[1])
        elif item is not None:
            told.append(item if isinstance(item, str) else "number")
    return told


def enums(n: int):
    colours = [Colour.RED if i % 3 else Colour.GREEN for i in range(n)]
    return [colour.name + colour.value for colour in colours if colour is not colours[-1]]


@pytest.mark.parametrize("function", [containers, objects_and_recursion, closures, unions, enums])
def test_no_node_goes_to_python(function):
    script = native(function)
    with no_fallback():
        assert [script(n) for n in (0, 4, 9)] == [function(n) for n in (0, 4, 9)]


def handlers(n: int, log: list[str]):
    kept = ["before"]
    for i in range(-1, n):
        try:
            with Logged(log) as entered:
                kept = [str(i), *kept[:1]]
                log.append(str(entered[0] // i) + kept[i])
        except ZeroDivisionError:
            log.append("zero " + kept[0])
        finally:
            log.append(kept[-1])
    return kept


def declining(n: int, log: list[str]):
    """Native code declines to divide ints this large, and has no `print`."""
    for i in range(n):
        made = [str(i)] * 2
        log.append(f"{(2**60 + i) / 3 > 0}")
        print(len(log))
        log += made
    return log[-1]


@pytest.mark.parametrize("function", [handlers, declining])
def test_the_program_goes_on_after_python_has_run_a_node(function):
    script = native(function)
    for n in (0, 2, 4):
        assert outcome(script, (n, ["first"])) == outcome(function, (n, ["first"]))


def third(items: list[int]):
    return items[2]


def descend(items: list[int], depth: int) -> int:
    return third(items) if depth == 0 else 1 + descend(items, depth - 1)


def raising(items: list[int], depth: int):
    for i in range(3):
        if depth < 0:
            raise ValueError(f"{depth} at {i}")
        items[0] += 1
    return descend(items, depth)


@pytest.mark.parametrize("depth", [-1, 0, 3])
def test_an_error_keeps_its_class_text_and_stack_and_the_writes_before_it(depth):
    def failure(engine):
        items = [0]
        with pytest.raises(ValueError if depth < 0 else IndexError) as raised:
            relight.script(raising, engine=engine)(items, depth)
        return type(raised.value), str(raised.value), items

    assert failure("native") == failure("python")
    assert failure("native")[1].count("in descend") == depth + 1


def test_python_says_what_recursion_is_too_deep():
    script = native(descend)
    assert script([0, 0, 0], 600) == 600
    with pytest.raises(relight.LimitError):
        script([0, 0, 0], 1_000_000)
    assert script([0, 0, 5], 3) == 8


def test_an_archives_enums_with_statements_and_assigned_attributes():
    class Painter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.colour, self.text = Colour.RED, ""

        def forward(self, n: int):
            for _ in range(n):
                with torch.no_grad():
                    self.colour = Colour.GREEN if self.colour == Colour.RED else Colour.RED
                self.text += self.colour.value + self.colour.name
            return self.text

    theirs = torch.jit.script(Painter())
    ours = load(theirs)
    assert [ours(n) for n in (1, 2, 0)] == [theirs(n) for n in (1, 2, 0)]


LIES = {
    "a list of numbers as one of lists": b"len(unchecked_cast(List[List[int]], xs)[0])",
    "a list of lists as one of numbers": b"unchecked_cast(List[int], ys)[0]",
    "a number as a tuple": b"(unchecked_cast(Tuple[int, int], n))[1]",
    "a tuple as a longer one": b"(unchecked_cast(Tuple[int, int, int], (n, n)))[2]",
    "a string as a list": b'unchecked_cast(List[int], "abcdefghi")[0]',
    "a list stored among numbers": b"len(torch.append(unchecked_cast(List[List[int]], xs), xs))",
    "a change to an unset list": b"len(torch.append(uninitialized(List[int]), n))",
}


@pytest.mark.parametrize("lie", LIES)
def test_a_false_cast_is_a_clean_error(lie):
    archive = saved("def f(n: int, xs: List[int], ys: List[List[int]]):\n  return n + xs[0]")
    false = LIES[lie].replace(b"len(", b"torch.len(")
    module = load(rewritten(archive, {"code/__torch__.py": lambda c: c.replace(b"xs[0]", false)}))
    with pytest.raises(relight.ExecutionError):
        module(1, [1], [[2]])


def test_a_tensor_is_freed_once_nothing_will_read_it():
    def chain(x: torch.Tensor):
        a = x + 1
        b = a + 1
        c = b + 1
        d = c + 1
        e = d + 1
        return (e + 1).sum()

    script, x = native(chain), np.zeros(1 << 20, np.float32)
    script(x)
    tracemalloc.start()
    assert script(x) == 6 << 20
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes


def test_a_draft_lists_what_goes_outside():
    def scaled(x: torch.Tensor, n: int):
        if n < 0:
            raise ValueError(f"{x} and {n}")
        return x.tanh() if n * 2 > 3 else x

    function = native(scaled)._as_declared().unit.function
    answers = {node.kind: program.has_native_code(node) for node in function.graph.walk()}
    assert answers["py::mul"] and answers["prim::If"] and not answers["aten::tanh"]
    assert [node.kind for node in program.draft(function, None).outside] == ["aten::tanh"]


def test_the_ir_is_logged_and_names_nothing_of_python(caplog):
    with caplog.at_level(logging.DEBUG, "relight.stages.host"):
        native(handlers)(1, [])
    assert "define i64 @host_program" in caplog.text and not re.search(r"@_?Py", caplog.text)
    assert "zero " not in caplog.text


class Point(NamedTuple):
    x: float
    is_seen: bool
    label: int


def _last_label(points: list[Point], depth: int) -> int:
    points.append(Point(0.5, False, depth))
    return points[-1].label if depth < 1 else _last_label(points, depth - 1) + len(points)


def flat_points(n: int):
    points, total = [Point(-0.0, True, -1)] * 2, 0.0
    same = points
    for i in range(n):
        same.append(Point(i / 4, i % 2 == 0, i))
        points[0], points[-1] = points[-1], points[0]
        if i % 3 == 2:
            total += points.pop().x
    for x, is_seen, label in points:
        total += x * label if is_seen else 1.0
    return total, points


def flat_into_recursion(n: int):
    points = [Point(1.0, True, n)]
    return _last_label(points, n), points


def flat_errors(n: int):
    pairs, told = [(i, 0.5) for i in range(n)], []
    for i in range(-4, 4):
        try:
            pairs[i] = pairs.pop()
            told.append(str(pairs[i + 1][0]))
        except IndexError as error:
            told.append(str(error))
    return told, pairs


def flat_twice(n: int):
    pairs = [(i, i) for i in range(n)]
    return pairs, (pairs if n % 2 else [(n, n)])


def flat_then_sorted(n: int):
    pairs, singles = [(i % 3, -i) for i in range(n)], [(i,) for i in range(n)]
    return sorted(pairs), singles, n > 0 and singles[0] is singles[0]


@pytest.mark.parametrize(
    ("function", "is_flat"),
    [
        (flat_points, True),
        (flat_errors, True),
        (flat_into_recursion, False),
        (flat_twice, False),
        (flat_then_sorted, False),
    ],
)
def test_lists_of_tuples_of_numbers_are_flat_until_they_escape(function, is_flat, drafts):
    script = native(function)
    for n in (0, 1, 2, 7, 40):
        assert outcome(script, (n,)) == outcome(function, (n,)), n
    assert ("unflattened" in drafts[0].text()) == is_flat


def test_a_list_of_tuples_that_is_returned_twice_is_one_list():
    first, second = native(flat_twice)(3)
    assert first is second


def nth_pair(n: int, index: int):
    pairs = [(i, 0.5) for i in range(n)]
    return pairs[index]


def test_an_archive_tells_the_length_of_a_flat_list():
    model = load(nth_pair)
    assert model(3, -1) == (2, 0.5)
    with pytest.raises(Exception, match="index 3 is out of range for a list of 3"):
        model(3, 3)
