"""`relight run`: the forms of arguments and of results."""

import enum
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from support.engines import saved
from torch import Tensor, nn


class Side(enum.Enum):
    LEFT = 1
    RIGHT = 2


class Point(NamedTuple):
    x: Tensor
    weight: float


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.drop = nn.Dropout(1.0)
        self.linear = nn.Linear(2, 1)

    def forward(self, x, gain: float = 1.0):
        return self.drop(x) * gain

    @torch.jit.export
    def same(self, x):
        return x

    @torch.jit.export
    def less(self, x, y):
        return x - y

    @torch.jit.export
    def step(self, state: tuple[Tensor, Tensor], name: str, flags: list[bool]):
        return {name: state[0] + state[1]}, len(flags)

    @torch.jit.export
    def total(self, batch: dict[str, Tensor]):
        return batch["a"] + batch["b"]

    @torch.jit.export
    def turn(self, point: Point, side: Side):
        return Point(-point.x if side == Side.LEFT else point.x, point.weight / 2), side

    @torch.jit.export
    def kind(self, value: Tensor | list[str] | None):
        return "none" if value is None else "tensor" if isinstance(value, Tensor) else "names"

    @torch.jit.export
    def look_up(self, table: dict[int, list[float]], key: int):
        return table[key]


@pytest.fixture(scope="module")
def archive():
    return saved(Model())


@pytest.fixture(autouse=True)
def files(cli, archive):
    Path("m.pt").write_bytes(archive)
    np.save("x.npy", np.float32([1, 2]))
    np.savez("one.npz", anything=np.float32([1, 2]))
    np.savez("named.npz", y=np.float32([1, 2]), x=np.float32([5, 5]))
    np.savez("ordered.npz", np.float32([5, 5]), np.float32([1, 2]))
    np.savez("batch.npz", a=np.float32([5, 5]), b=np.float32([-1, -2]))
    Path("x.json").write_text("[1.0, 2]")
    Path("named.json").write_text('{"y": [1.0, 2], "x": [5, 5]}')
    Path("batch.json").write_text('{"batch": {"a": [5.0, 5], "b": [-1, -2]}}')


@pytest.mark.parametrize(
    ("args", "printed"),
    [
        (["x.npy"], "float32[2]\n[1. 2.]\n"),
        (["x.json"], "float32[2]\n[1. 2.]\n"),
        (["one.npz"], "float32[2]\n[1. 2.]\n"),
        (["x.npy", "-1e1"], "float32[2]\n[-10. -20.]\n"),
        (["gain=3", "x.npy"], "float32[2]\n[3. 6.]\n"),
        (["--engine", "native", "x.npy", "-inf"], "float32[2]\n[-inf -inf]\n"),
        (["[[0.5]]", "3"], "float32[1, 1]\n[[1.5]]\n"),
        (["[1, 2]", "--method", "drop"], "int64[2]\n[1 2]\n"),
        (["[true, false]", "--method", "same"], "bool[2]\n[ True False]\n"),
        (["ones:1x2:int16", "--method", "same"], "int16[1, 2]\n[[1 1]]\n"),
        (["zeros:", "--method", "same"], "float32[]\n0.0\n"),
        (['{"data": [1], "dtype": "float64"}', "--method", "same"], "float64[1]\n[1.]\n"),
        (
            ["--method", "step", "('x.npy', [1.0])", "12", "[true, false]"],
            "0.12: float32[2]\n[2. 3.]\n1: 2\n",
        ),
        (["--method", "kind", "[1, 2]"], "'tensor'\n"),
        (["--method", "kind", '["a", "b"]'], "'names'\n"),
        (["--method", "kind", "null"], "'none'\n"),
        (["--method", "look_up", '{"3": [1, "NaN"]}', "3.0"], "[1.0, nan]\n"),
    ],
)
def test_prints_the_result(cli, args, printed):
    assert cli.out("run", "m.pt", *args) == printed


@pytest.mark.parametrize(
    "args",
    [
        ["less", "named.npz"],
        ["less", "ordered.npz"],
        ["less", "named.json"],
        ["less", "y=x.npy", "[5, 5]"],
        ["total", "batch.npz"],
        ["total", "batch.json"],
        ["total", "{'a': 'x.npy', 'b': [3, 1]}"],
    ],
)
def test_one_file_may_hold_several_tensors(cli, args):
    expected = {"dtype": "float32", "shape": [2], "data": [4, 3]}
    assert cli.json("run", "m.pt", "--method", *args) == expected


@pytest.mark.parametrize("point", ["[[1.5], 3]", '{"weight": 3, "x": [1.5]}'])
def test_named_tuples_and_enums(cli, point):
    x = {"dtype": "float32", "shape": [1], "data": [-1.5]}
    result = cli.json("run", "m.pt", "--method", "turn", point, "LEFT")
    assert result == [{"x": x, "weight": 1.5}, "LEFT"]


def test_made_up_tensors_are_the_same_each_time_and_differ_from_each_other(cli):
    words = "run", "m.pt", "--method", "less", "rand:100", "rand:100"
    gaps = np.array(cli.json(*words)["data"])
    assert cli.json(*words)["data"] == gaps.tolist() and gaps.all() and (abs(gaps) < 1).all()


@pytest.mark.parametrize(
    "array",
    [
        np.float32([0.1, np.nan, -np.inf, -0.0]),
        np.int64([[2**63 - 1], [-(2**63)]]),
        np.complex64([1 + 2j, complex(np.nan, 1)]),
        np.zeros((2, 0, 3), np.float16),
        np.array(True),
    ],
    ids=lambda array: array.dtype.name,
)
def test_a_result_in_json_reads_back_as_it_was(cli, array):
    np.save("in.npy", array)
    cli.out("run", "m.pt", "--method", "same", "in.npy", "--output", "middle.json")
    json.loads(Path("middle.json").read_text(), parse_constant=pytest.fail)
    cli.out("run", "m.pt", "--method", "same", "middle.json", "--output", "out.npy")
    assert Path("out.npy").read_bytes() == Path("in.npy").read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32-be"])
def test_json_as_editors_save_it(cli, encoding):
    Path("X.JSON").write_text("\r\n[\r\n\t1.0,\r\n\t2E0\r\n]\r\n", encoding)
    assert cli.out("run", "m.pt", "X.JSON") == "float32[2]\n[1. 2.]\n"


def test_an_array_of_any_order(cli):
    np.save("odd.npy", np.asfortranarray([[1, 2], [3, 4]], ">f4"))
    assert cli.json("run", "m.pt", "odd.npy")["data"] == [[1, 2], [3, 4]]


def test_saves_the_result(cli):
    assert cli.out("run", "m.pt", "x.npy", "2", "--output", "x.npy") == ""
    assert np.load("x.npy").tolist() == [2, 4]
    words = "run", "m.pt", "--method", "step", "[1, 2]", "../file", "[]", "--output", "y.npz"
    assert cli.json(*words) == {"written": "y.npz"}
    assert {name: each.tolist() for name, each in np.load("y.npz").items()} == {
        "0..._file": 3,
        "1": 0,
    }


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "is missing `x`"),
        (["absent.npy"], "cannot read 'absent.npy'"),
        (["m.pt"], "is not a tensor"),
        (["[[1], [2, 3]]"], "equal lengths"),
        (['[1, "2"]'], "'2' is none"),
        (["[1, null]"], "None is none"),
        (["[9223372036854775808]"], "does not fit in a 64-bit int"),
        (["[1e39]"], "float32 cannot hold"),
        (['{"data": [1.5], "dtype": "int8"}'], "int8 cannot hold"),
        (['{"data": [1, 2], "shape": [3]}'], "do not make a tensor of [3]"),
        (["zeros:2:float"], "there is no dtype 'float'"),
        (["zeros:99999999999x99999999999"], "too large"),
        (["x.npy", "1,5"], "`gain` must be float, not tuple"),
        (["x.npy", "1", "2"], "takes 2 arguments, not 3"),
        (["x.npy", "gian=2"], "did you mean `gain`?"),
        (["x=x.npy", "x=x.npy"], "`x` is given twice"),
        (["batch.npz"], "holds 'a', but the parameters are x, gain"),
        (["--method", "linear", "[1, 2]"], "write `1.0` for `1`"),
        (["--method", "linear", "ones:2:float64"], "astype(numpy.float32)"),
        (["--method", "turn", "[1, 1]", "LFT"], "did you mean `LEFT`?"),
        (["--method", "total", '{"a": 1, "a": 2}'], "'a' comes twice"),
        (["--method", "look_up", "{}", "3.5"], "`key` must be int, not float"),
        (["--method", "stpe"], "did you mean `step`?"),
        (["--method", "training"], "`training` is not a method"),
        (["x.npy", "--threads", "5000"], "a thread count is from 1"),
        (["x.npy", "--scheduler", "anywhere"], "no argument is a folder"),
        (["x.npy", "--output", "y.csv"], "ends in .npy or .npz or .json"),
        (["x.npy", "--output", "absent/y.npy"], "folder does not exist"),
        (["--method", "step", "[1, 2]", "a", "[]", "--output", "x.npy"], "use .npz"),
    ],
)
def test_a_mistake_is_named_and_loses_nothing(cli, args, cause):
    assert cause in cli.error("run", "m.pt", *args)


@pytest.mark.parametrize("name", ["x.npy", "named.npz", "x.json"])
@pytest.mark.parametrize("kept", [0, 0.3, 0.97])
def test_a_file_that_was_cut_short(cli, name, kept):
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[: int(len(data) * kept)])
    assert f"{name!r} is not a readable" in cli.error("run", "m.pt", name)


def test_no_pickle_is_read(cli):
    np.save("objects.npy", np.array([{}]))
    np.savez("objects.npz", x=np.array([{}]))
    for name in ("objects.npy", "objects.npz"):
        assert "Object arrays cannot be loaded" in cli.error("run", "m.pt", name)
