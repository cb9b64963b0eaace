"""torch_scatter's operators, against plain loops that follow their definitions."""

import functools

import numpy as np
import pytest
import torch
from support.against_torch import check
from support.comparing import assert_same
from support.engines import ENGINES, load, saved
from support.values import RNG, floats

import relight
from relight.ops.registry import table


def looped(name, source, index, dim, out, count):
    values, dim = source.numpy(), dim % source.ndim
    shape = [*[1] * dim, -1] if index.ndim == 1 else list(index.shape)
    groups = index.reshape(shape + [1] * (source.ndim - len(shape))).expand_as(source).numpy()
    sizes = list(values.shape)
    sizes[dim] = groups.max(initial=-1) + 1 if count is None else count
    result = np.full(sizes, name == "mul", values.dtype) if out is None else out.numpy()
    winners, counts = np.full(result.shape, values.shape[dim]), np.zeros(result.shape, values.dtype)
    for place in np.ndindex(values.shape):
        target, value = (*place[:dim], groups[place], *place[dim + 1 :]), values[place]
        counts[target] += 1
        if name in ("max", "min"):
            is_first = out is None and winners[target] == values.shape[dim] and value == value
            if is_first or (value > result[target] if name == "max" else value < result[target]):
                result[target], winners[target] = value, place[dim]
        else:
            result[target] = result[target] * value if name == "mul" else result[target] + value
    if name == "mean":
        divide = np.divide if source.is_floating_point() else np.floor_divide
        divide(result, counts.clip(1), out=result)
    result = torch.from_numpy(result)
    return (result, torch.from_numpy(winners)) if name in ("max", "min") else result


NAMES = ("sum", "mul", "mean", "max", "min")
LIBRARY = torch.library.Library("torch_scatter", "DEF")
for each in NAMES:
    results = "(Tensor, Tensor)" if each in ("max", "min") else "Tensor"
    LIBRARY.define(
        f"scatter_{each}(Tensor _0, Tensor _1, int _2, Tensor? _3, int? _4) -> {results}"
    )
    LIBRARY.impl(f"scatter_{each}", functools.partial(looped, each), "CPU")


def program(name, rest):
    return saved(
        f"def f(x, i, out):\n  return torch.ops.torch_scatter.scatter_{name}(x, i, {rest})"
    )


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("rest", ["-1, None, None", "1, None, 7", "1, out, None"])
def test_matches_its_definition(name, rest):
    gapped = floats(3, 9)
    gapped[0, ::2] = np.nan
    calls = [
        (floats(3, 9), RNG.integers(0, 4, 9), floats(3, 5)),
        (floats(3, 9), RNG.integers(0, 4, 9), floats(3, 5)),
        (gapped, RNG.integers(0, 5, (3, 9)), floats(3, 5)),
        (RNG.integers(-3, 3, (3, 9)), RNG.integers(0, 4, 9), RNG.integers(-3, 3, (3, 5))),
    ]
    check(program(name, rest), *calls, native=False)


@pytest.mark.parametrize("name", ["sum", "mean", "max"])
def test_takes_rows_and_an_empty_source(name):
    calls = [(floats(n, 2, 3), RNG.integers(0, 4, n), floats()) for n in (6, 0)]
    check(program(name, "0, None, 5"), *calls, native=False)


@pytest.mark.parametrize("engine", ENGINES)
def test_an_index_beyond_the_groups_is_an_error(engine):
    with pytest.raises(relight.ExecutionError, match="index 2 is out of range"):
        load(program("max", "0, None, 2"), engine)(floats(3), np.arange(3), floats())


@pytest.mark.parametrize("engine", ENGINES)
def test_the_users_own_operator_wins(engine, monkeypatch):
    monkeypatch.setattr(table, "_CUSTOM", {})

    @relight.custom_op("torch_scatter::scatter_sum")
    def negated(
        source: np.ndarray, index: np.ndarray, dim: int, out: np.ndarray | None, count: int | None
    ) -> np.ndarray:
        return -source

    x = floats(3)
    assert_same(load(program("sum", "0, None, None"), engine)(x, np.arange(3), floats()), -x)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_gradient_of_a_maximum_goes_to_its_first_holder(engine):
    source = "def f(x, i):\n  return torch.ops.torch_scatter.scatter_max(x, i, 0, None, 3)[0].sum()"
    gradient = relight.grad(load(source, engine))(np.array([1.0, 5, 5, -2]), np.array([0, 0, 0, 2]))
    assert_same(gradient, np.array([0.0, 1, 0, 1]))
