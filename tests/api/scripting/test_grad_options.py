"""What `relight.grad` gives to hosts: values, Jacobians and vjps, by and of entries of dicts."""

import copy
import functools
import pickle
from typing import NamedTuple

import numpy as np
import pytest
import torch
from support.comparing import assert_same
from support.engines import ENGINES, load, no_fallback, saved
from support.values import floats, to_numpy, to_torch
from torch import Tensor
from torch.autograd.functional import jacobian, vjp

import relight

engines = pytest.mark.parametrize("engine", ENGINES)


class Shape(NamedTuple):
    size: Tensor
    count: int


class Potential(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = torch.nn.Parameter(torch.from_numpy(floats(3, 2)))

    def forward(self, data: dict[str, Tensor], scale: float = 2.0) -> dict[str, Tensor]:
        data["atomic"] = torch.tanh(data["pos"] @ self.mix * data["cell.a"]) * scale
        return {"energy": data["atomic"].sum(), "atomic": data["atomic"]}

    @torch.jit.export
    def variables(self, pos: Tensor, unused: Tensor) -> Tensor:
        return torch.tanh(pos @ self.mix).sum(0)

    @torch.jit.export
    def shape(self, pos: Tensor, box: Tensor | None) -> Shape:
        return Shape((pos * (pos if box is None else box)).sum(), pos.size(0))


MODEL = Potential()
archive = functools.cache(lambda: saved(MODEL))


def atoms(count):
    return {"pos": floats(count, 3), "cell.a": floats(2)}


def by_entries(output):
    return lambda pos, cell: MODEL({"pos": pos, "cell.a": cell})[output]


def check(gradient, engine, arguments, expected):
    """Under the native engine, one plan has to serve the counts of atoms after the second."""
    for count in (4, 5):
        args = arguments(count)
        assert_same(gradient(*args), to_numpy(expected(*to_torch(args))))
    if engine == "native":
        args = arguments(7)
        explanation = gradient.explain(*args)
        assert explanation.is_native
        assert not explanation.pins
        assert "host program" not in str(explanation)
        plans = dict(gradient._target._dispatcher.variants.plans)
        with no_fallback():
            result = gradient(*args)
        assert gradient._target._dispatcher.variants.plans == plans
        assert_same(result, to_numpy(expected(*to_torch(args))))


@engines
def test_value_and_gradient_by_entries_of_a_dict(engine):
    def expected(data):
        return MODEL(dict(data)), jacobian(by_entries("energy"), tuple(data.values()))

    module = load(archive(), engine)
    gradient = relight.grad(module, ("data.pos", "data.cell.a"), output="energy", value=True)
    check(gradient, engine, lambda count: (atoms(count), 2.0), lambda data, _: expected(data))
    data = atoms(4)
    before = dict(data)
    gradient(data)
    assert data.keys() == before.keys()
    assert all(data[key] is before[key] for key in data)


@engines
def test_vjp(engine):
    def expected(data, scale, cotangent):
        return vjp(by_entries("atomic"), tuple(data.values()), cotangent)[1][0]

    gradient = relight.grad(load(archive(), engine), "data.pos", output="atomic", mode="vjp")
    check(gradient, engine, lambda count: (atoms(count), 2.0, floats(count, 2)), expected)
    data, cotangent = atoms(6), floats(6, 2)
    result = gradient(data, cotangent=cotangent)
    assert_same(result, to_numpy(expected(*to_torch((data, 2.0, cotangent)))))
    with pytest.raises(relight.ExecutionError, match=r"result's shape, \[6, 2\]"):
        gradient(data, 2.0, floats(5, 2))


@engines
def test_jacobian(engine):
    def expected(*args):
        return MODEL.variables(*args), jacobian(MODEL.variables, args)

    method = load(archive(), engine).variables
    gradient = relight.grad(method, ("pos", 1), mode="jacobian", value=True)
    check(gradient, engine, lambda count: (floats(count, 3), floats(2)), expected)


def test_jacobian_has_the_sizes_of_the_result_and_then_of_the_argument():
    gradient = relight.grad(load(archive(), "python"), "data.pos", output="atomic", mode="jacobian")
    data = atoms(4)
    expected = jacobian(by_entries("atomic"), to_torch(tuple(data.values())))[0]
    assert_same(gradient(data), to_numpy(expected))
    assert gradient(atoms(0)).shape == (0, 2, 0, 3)


@engines
def test_an_optional_argument_and_a_named_tuple(engine):
    method, pos, box = load(archive(), engine).shape, floats(4, 3), floats(3)
    expected = jacobian(lambda *args: MODEL.shape(*args).size, to_torch((pos, box)))[1]
    gradient = relight.grad(method, "box", output="size")
    assert_same(gradient(pos, box), to_numpy(expected))
    with pytest.raises(relight.ExecutionError, match="`box` to be a tensor"):
        gradient(pos, None)


def cubes(x, y, power=3):
    return x**power * y.sum()


def report(data: dict[str, Tensor], *, scale=2.0):
    squares = data["x"] ** 2 * scale
    return {"squares": squares, "count": len(squares)}


def powers(x):
    return tuple(x**power for power in range(4))


@engines
def test_options_on_a_script(engine):
    x, y, v = floats(3), floats(2), floats(3)
    gradient = relight.grad(relight.script(cubes, engine=engine), (0, "y"), mode="vjp")
    expected = to_numpy(vjp(cubes, to_torch((x, y)), to_torch(v))[1])
    assert_same(gradient(x, y, 3, v), expected)
    assert_same(gradient(x, y, cotangent=v), expected)
    assert_same(gradient(*to_torch((x, y, 3, v)))[0].numpy(), expected[0])
    with pytest.raises(TypeError, match="missing a required argument: 'cotangent'"):
        gradient(x, y, 3)
    with pytest.raises(TypeError, match="`cotangent` must be Tensor, not float"):
        gradient(x, y, 3, 1.0)

    data = {"x": x, "y": y}
    script = relight.script(report, engine=engine)
    gradient = relight.grad(script, "data.x", output="squares", mode="vjp", value=True)
    assert_same(gradient(data, scale=3.0, cotangent=v), (report(data, scale=3.0), 6 * x * v))
    assert data["x"] is x


def test_derivatives_of_derivatives():
    script, x, y = relight.script(cubes, engine="python"), floats(3), floats(2)
    u, v = floats(3), floats(3)
    first = relight.grad(script, mode="jacobian", value=True)
    for output, function in enumerate(
        (cubes, lambda *args: jacobian(cubes, args, create_graph=True)[0])
    ):
        second = relight.grad(first, (0, 1), output=output, mode="jacobian")
        assert_same(second(x, y), to_numpy(jacobian(function, to_torch((x, y)))))
    # The vjp of a vjp, by its cotangent, is a product with the Jacobian from the other side.
    forward = relight.grad(relight.grad(script, mode="vjp"), "cotangent", mode="vjp")
    expected = to_numpy(jacobian(cubes, to_torch((x, y)))[0]) @ u
    assert_same(forward(x, y, 3, v, u), expected)
    assert_same(forward(x, y, cotangent_=u, cotangent=v), expected)


def test_an_entry_of_a_tuple_of_any_length():
    assert relight.grad(relight.script(powers, engine="python"), output=-1)(np.array(2.0)) == 12


def test_a_copy_of_a_gradient_is_a_gradient():
    gradient = relight.grad(relight.script(cubes, engine="python"), value=True)
    for each in (pickle.loads(pickle.dumps(gradient)), copy.deepcopy(gradient)):
        assert each(np.array(2.0), np.array(5.0)) == (40, 60)


@pytest.mark.parametrize(
    ("method", "options", "error", "message"),
    [
        ("forward", {}, TypeError, 'one of its entries, as in "data.key"'),
        ("forward", {"argnums": "dat.pos"}, ValueError, "no argument `dat`.*`data`"),
        ("forward", {"argnums": "data.pos"}, TypeError, "choose an entry with `output`"),
        ("forward", {"argnums": "data.pos", "output": 0}, TypeError, "no such entry"),
        ("variables", {"argnums": "pos.x"}, TypeError, "needs a dict.*`pos` is `Tensor`"),
        ("variables", {"output": 0}, TypeError, "gives `Tensor`, which has no such entry"),
        ("variables", {"output": 1.0}, TypeError, "`output` is an int or a string"),
        ("variables", {"mode": "jvp"}, ValueError, "`mode` is one of"),
        ("variables", {"value": "energy"}, TypeError, "`value` is True or False"),
        ("shape", {"output": 2}, ValueError, "has 2 entries"),
        ("shape", {"output": "sise"}, ValueError, "no such field.*`size`"),
        ("shape", {"output": "count"}, TypeError, "to be a tensor, not `int`"),
    ],
)
def test_wrong_options_are_named(method, options, error, message):
    with pytest.raises(error, match=message):
        relight.grad(getattr(load(archive(), "python"), method), **options)


def test_what_only_a_call_can_show():
    module = load(archive(), "python")
    with pytest.raises(relight.ExecutionError, match="no key 'position'"):
        relight.grad(module, "data.position", output="energy")(atoms(2))
    with pytest.raises(relight.ExecutionError, match="no key 'total'"):
        relight.grad(module, "data.pos", output="total")(atoms(2))
    with pytest.raises(relight.ExecutionError, match='use mode "jacobian" or "vjp"'):
        relight.grad(module.variables)(floats(2, 3), floats(2))
