"""Of an argument that a call works on a copy of, only what it changed is written back."""

import itertools
from collections import OrderedDict
from unittest import mock

import numpy as np
import pytest
from support.engines import no_fallback

import relight
from relight.native.dispatch.sharing import SharedCode
from relight.values.changes import store_changes


def meanwhile(action):
    """`action` runs where the script prints, as another thread might."""
    pending = [action]
    return mock.patch("sys.stdout", mock.Mock(write=lambda text: pending and pending.pop()()))


def test_the_changes_to_any_list_make_it_what_it_became():
    lists = [[*items] for n in range(4) for items in itertools.product("abc", repeat=n)]
    for before, after in itertools.product(lists, repeat=2):
        original = before.copy()
        store_changes(original, before, after)
        assert original == after


@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_the_changes_to_any_dict_make_it_what_it_became(kind):
    orders = [keys for n in range(4) for keys in itertools.permutations("abc", n)]
    for old, new in itertools.product(orders, repeat=2):
        before, after = dict.fromkeys(old, 0), {key: int(key == "b") for key in new}
        original = kind(before)
        store_changes(original, before, after)
        assert [*original.items()] == [*after.items()]


def set_first(x):
    x[0] = -0.0
    print("halfway")


@pytest.mark.parametrize("make", [lambda: np.zeros(3)[::-1], lambda: np.zeros(3, ">f4")])
def test_an_array_that_no_tensor_can_share(make):
    x = make()
    with meanwhile(lambda: x[1:].fill(7)):
        relight.script(set_first)(x)
    assert x.tolist() == [0, 7, 7] and np.signbit(x[0])


def tally(x, counts: list[int], names: dict[str, int]):
    counts[0] = 1
    counts.append(2)
    names["a"] = 1
    del names["c"]
    return x - x.sum()


def test_a_plan_stores_only_the_items_that_it_changed():
    counts, names = [0, 0], {"a": 0, "b": 0, "c": 0}

    def meanwhile(code, offer):
        """A plan calls this while it runs, when its arena grows."""
        counts[1:], names["b"], names["d"] = [7, 8], 7, 8

    with mock.patch.object(SharedCode, "_note_growth", meanwhile), no_fallback():
        relight.script(tally, engine="native")(np.zeros(2), counts, names)
    assert (counts, names) == ([1, 7, 8, 2], {"a": 1, "b": 7, "d": 8})


class Account:
    def __init__(self, x):
        self.first, self.second = x, x


def change_the_first(
    items: list[relight.Tensor], named: dict[str, relight.Tensor], account: Account
):
    items[0] = named["a"] = account.first = items[0] + 1
    items.append(items[0])
    print("halfway")


def test_containers_and_objects_that_are_converted():
    zero, seven = np.zeros(1), np.full(1, 7.0)
    items, named, account = [zero, zero], {"a": zero, "b": zero}, Account(zero)

    def others():
        items[1] = named["b"] = named["c"] = account.second = seven
        items.append(seven)

    with meanwhile(others):
        relight.script(change_the_first)(items, named, account)
    found = [*items, *named.values(), account.first, account.second]
    assert [each.item() for each in found] == [1, 7, 7, 1, 1, 7, 7, 1, 7]


def grow(rows: list[list[relight.Tensor]]):
    row = [rows[0][0]]
    rows.append(row)
    yield 0
    row.append(row[0] + 1)
    yield 1
    rows.pop()
    yield 2


def test_each_step_of_a_generator_is_written_back_once():
    rows = [[np.zeros(1)]]
    lengths = [[*map(len, rows)] for _ in relight.script(grow)(rows)]
    assert lengths == [[1, 1], [1, 2], [1]]
