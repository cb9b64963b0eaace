"""Host code stores only what its program stores, and copies little more than it touches."""

import contextlib
import copy
import threading
import time
import tracemalloc
from typing import NamedTuple

import numpy as np
import pytest
from support.comparing import assert_same
from support.engines import load, no_fallback
from support.optional_torch import torch

import relight
from relight.native.host import long_lists

LONG = 200_000


def native(function):
    return relight.script(function, engine="native")


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@contextlib.contextmanager
def meanwhile(action):
    """Gives two flags. Once a loop sets the first, a thread runs the action and sets the second."""
    flags = np.zeros(2, np.int64)

    def other_thread():
        while not flags[0]:
            time.sleep(0.001)
        action()

    thread = threading.Thread(target=lambda: (other_thread(), flags.fill(1)), daemon=True)
    thread.start()
    yield flags
    thread.join()


def mark_then_wait(marks: list[int], rows: list[list[float]], more: int, flags: torch.Tensor):
    marks[0] += 1
    rows[0][1] = 2.5
    for i in range(more):
        marks.append(i)
    flags[0] = 1
    while not flags[1]:
        pass


def test_what_another_party_stores_to_a_list_is_kept():
    script, marks, rows = native(mark_then_wait), [0, 0], [[0.0, 0.0], [0.0]]
    script([0], [[0.0, 0.0]], 0, np.ones(2, np.int64))

    def others():
        marks[1], rows[0][0], rows[1] = 7, 1.5, [4.0]
        marks.append(8)

    with meanwhile(others) as flags, no_fallback():
        script(marks, rows, 0, flags)
    assert (marks, rows) == ([1, 7, 8], [[1.5, 2.5], [4.0]])


def test_what_two_parties_append_is_kept():
    script, marks = native(mark_then_wait), [0]
    script([0], [[0.0, 0.0]], 0, np.ones(2, np.int64))
    with meanwhile(lambda: marks.append(8)) as flags:
        script(marks, [[0.0, 0.0]], 2, flags)
    assert marks[0] == 1 and sorted(marks[1:]) == [0, 1, 8]


def test_what_was_stored_before_an_error_stays_beside_another_partys_stores():
    source = """def f(x, bytes, flags, last: int):
  for i in range(0, len(x), 2):
    x[i] += 1
    bytes[i * 8 + 7] += 1
  flags[0] = 1
  while int(flags[1]) == 0:
    pass
  x[last] += 0
  return 0"""
    module, x = load(source), np.zeros(3000, "<i8")
    module(x[:2].copy(), np.zeros(16, np.uint8), np.ones(2, np.int64), 0)
    with meanwhile(lambda: x[1::2].fill(5)) as flags, pytest.raises(IndexError):
        module(x, x.view(np.uint8), flags, 3000)
    assert x.tolist() == [1 + (1 << 56), 5] * 1500


def test_a_few_stores_to_a_large_tensor_copy_little():
    module = load("def f(x, keys: List[int]):\n  for k in keys:\n    x[k] += 1\n  return 0")
    x, keys = np.zeros(20_000_000, np.float32), [3, 19_999_999, 3]
    module(x, keys)
    with no_fallback():
        assert peak_of(lambda: module(x, keys)) < 50_000
    assert (x[3], x[-1]) == (4, 2)


class Point(NamedTuple):
    x: int
    y: float


def look_up(table: list[int], keys: list[int]) -> int:
    total = 0
    for key in keys:
        total += table[key]
    return total


def count(table: list[int], keys: list[int]) -> list[int]:
    for key in keys:
        table[key] += 1
    return table[:3]


def log(table: list[int], keys: list[int]) -> int:
    for key in keys:
        table.append(table.pop() + key)
        table.append(key)
    return len(table)


def depth(table: list[int], key: int) -> int:
    table[key] -= 1
    return 0 if key <= 0 else 1 + depth(table, key - 1)


def recur(table: list[int], keys: list[int]) -> int:
    return depth(table, keys[0])


def rearrange(table: list[int], keys: list[int]) -> tuple[list[Point], tuple[int, ...]]:
    points = [Point(table[key], key / 2) for key in keys]
    points.sort()
    for point in points:
        table[-2:] = [point.x]
    return points, tuple(keys)


@pytest.mark.parametrize("function", [look_up, count, log, recur, rearrange])
def test_a_short_loop_over_a_long_list_copies_none_of_it(function):
    script, ours, theirs, keys = native(function), [*range(LONG)], [*range(LONG)], [5, -1, 5, 2]
    script([*range(20)], keys)
    assert script(ours, keys) == function(theirs, keys)
    if function is not rearrange:  # The caller's named tuples come by way of the boundary's checks.
        assert peak_of(lambda: script(ours, keys)) < 50_000
        function(theirs, keys)
    assert ours == theirs


def test_an_item_of_another_type_in_a_long_list_is_noticed_where_it_is_read():
    def add_up(table: list[float], keys: list[int]):
        total = 0.0
        for key in keys:
            total += table[key]
            table[0] += 1.0
        return float(table[keys[-1]]), total

    script, ours = native(add_up), [0.5] * LONG
    script([0.5], [0])
    ours[7] = 3
    theirs = [*ours]
    assert repr(script(ours, [1, 2, 7])) == repr(add_up(theirs, [1, 2, 7]))
    assert ours == theirs


@pytest.mark.parametrize("function", [count, log, rearrange])
def test_a_long_loop_over_a_long_list_may_change_engines(function):
    script, ours, theirs = native(function), [*range(20_000)], [*range(20_000)]
    keys = [key * 7 % 1000 for key in range(3000)]
    for _ in range(4):
        assert script(ours, keys) == function(theirs, keys)
    assert ours == theirs


def test_a_failure_on_a_long_list_happens_once():
    script, table = native(count), [0] * LONG
    script(table, [1])
    with pytest.raises(IndexError):
        script(table, [1, 2, LONG])
    assert table[:4] == [0, 2, 1, 0]


def test_long_attributes_and_the_callers_copies():
    class Grid(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.rows = [[0.5] * 300 for _ in range(300)]
            self.register_buffer("hits", torch.zeros(3))

        def forward(self, keys: list[int]):
            total = 0.0
            for key in keys:
                self.rows[key][key] += 1.0
                self.hits[key % 3] += 1
                total += self.rows[key][key]
            keys.append(0)
            return total, self.rows[1]

    theirs = torch.jit.script(Grid())
    ours, keys = load(theirs), [1, 2, 1]
    for given in (keys, keys, keys * 1000):
        assert_same(ours(given), theirs(copy.copy(given)))
    assert keys == [1, 2, 1] and long_lists.MOST_ITEMS < 300 * 300
    assert_same(ours.hits, theirs.hits.numpy())
    assert min(peak_of(lambda: ours(keys)) for _ in range(20)) < 150_000


def test_a_large_attribute_that_calls_borrow_can_still_be_changed():
    class Tally(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.counts, self.names = [0] * 1000, ["a"] * 1000

        def forward(self, keys: list[int]):
            counts, total = self.counts, 0
            for key in keys:
                if key > 0:
                    self.counts[key] += 1
                    self.names[key] = "bb"
                total += counts[abs(key)] + len(self.names[abs(key)])
            return total

    theirs = torch.jit.script(Tally())
    ours = load(theirs)
    for keys in ([-1], [-1], [-2], [3, -3, 3], [-3], [-3], [3, 4]):
        with no_fallback():
            assert ours(keys) == theirs(keys)
    assert (ours.counts, ours.names) == (list(theirs.counts), list(theirs.names))
