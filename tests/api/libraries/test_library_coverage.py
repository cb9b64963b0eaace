"""A library answers calls that are unlike its examples, as eager PyTorch does."""

import copy
import math
from typing import Any

import pytest
import torch
from support.comparing import assert_same
from support.values import mapped
from torch import Tensor, nn

import relight

pytest.importorskip("ziglang")


def ramp(*sizes):
    return (torch.arange(torch.Size(sizes).numel()) % 7 - 2.0).reshape(sizes)


def arrays(value):
    return mapped(value, lambda each: each.numpy() if torch.is_tensor(each) else each)


def squeezes(x: Tensor, y: Tensor):
    return x.squeeze(0) + y[-1]


def branches(x: Tensor, mode: str, count: int):
    if mode == "sum":
        return x.sum()
    if count > 300:
        raise ValueError(f"{count} is too many")
    while x.sum() < count:
        x = torch.cat([x, x.abs()[x != 0] + 1])
    return x


def catches(x: Tensor, index: int):
    try:
        with torch.no_grad():
            if index > 2:
                raise KeyError(index)
            return x * [2, 3, 4][index]
    except (KeyError, IndexError):
        return -x


def forks(x: Tensor):
    tasks = [torch.jit.fork(torch.add, x, n) for n in range(len(x))]
    return torch.stack([torch.jit.wait(each) for each in tasks])


def mixes(x: Tensor):
    parts = [x.long()]
    for each in x[x > 0]:
        parts.append(each.double()[None] / 3)
    return torch.cat(parts), torch.tensor([len(each) for each in parts], dtype=torch.int16)


def solves(x: Tensor):
    return torch.linalg.solve(torch.eye(len(x)) * 4 + x / len(x), x)


def segments(x: Tensor):
    """Its path depends on a float of a size, beside guards whose constants are past 64 bits."""
    count = int((len(x) // 4 - 1) / 4)
    return x[:count] * 2 if count == 5 else x


def exhausts(x: Tensor, count: int):
    return torch.arange(count) * 2 + x.sum()


def pads(x: Tensor, value: float):
    padded = nn.functional.pad(x, (1, 1), value=value)
    return padded, x.clone().fill_(value), torch.add(x, x, alpha=value), x.lerp(x * 2, value)


def powers(x: Tensor, value: float):
    return x**value, value ** (x / 64)


def classifies(value: Any):
    by_class = isinstance(value, list), isinstance(value, (dict, tuple)), isinstance(value, float)
    return by_class, (
        torch.jit.isinstance(value, list[int]),
        torch.jit.isinstance(value, dict[str, list[float]]),
        torch.jit.isinstance(value, tuple[str, float]),
    )


def repeats(x: Tensor, gate: Tensor, rate: float):
    """Its loop is rolled, and both its checks are hoisted."""
    for _ in range(40):
        assert bool(gate.sum() <= 0), "the gate is positive"
        x = torch.add(x, x, alpha=rate) / 2
    return x


def aliases(x: Tensor, count: int):
    """With a count of 1, the first item is also the last."""
    parts = [x * 2]
    while len(parts) < count and parts[-1].sum() < 0:
        parts.append(x * 3)
    parts[0].add_(parts[-1])
    return parts


EXAMPLES = {
    aliases: [(ramp(3), 2)],
    repeats: [(ramp(3), ramp(2), 1.0)],
    pads: [(ramp(3), 2.5)],
    powers: [(ramp(3), 2.5)],
    classifies: [(1,)],
    squeezes: [(ramp(2, 3), ramp(4, 3)), (ramp(5, 3), ramp(6, 3))],
    branches: [(ramp(n), "sum", 1) for n in (4, 5)],
    catches: [(ramp(3), 0)],
    forks: [(ramp(n),) for n in (2, 3)],
    mixes: [(ramp(n),) for n in (1, 2)],
    solves: [(ramp(n),) for n in (2, 3)],
    segments: [(ramp(n),) for n in (20, 200)],
    exhausts: [(ramp(3), 2)],
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("coverage") / "libmany.so"
    scripts = {each.__name__: relight.script(each) for each in EXAMPLES}
    examples = [(each.__name__, args) for each, calls in EXAMPLES.items() for args in calls]
    assert relight.compile(scripts, path, examples).limitations == []
    return relight.load_library(path)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        *((squeezes, (ramp(rows, 3), ramp(1, 3))) for rows in (0, 1, 300)),
        *((branches, (ramp(size), "grow", 100)) for size in (1, 9)),
        (branches, (ramp(0), "sum", 0)),
        *((catches, (ramp(3), index)) for index in (2, 3, -4)),
        *((forks, (ramp(size),)) for size in (1, 40)),
        *((mixes, (ramp(size),)) for size in (0, 9)),
        *((solves, (ramp(size),)) for size in (1, 100)),
        *((segments, (ramp(size),)) for size in (0, 83, 84, 100)),
        *((pads, (ramp(3), value)) for value in (-math.inf, math.nan, torch.finfo().max)),
        (repeats, (ramp(3), ramp(2), 1.25)),
        *((aliases, (ramp(3), count)) for count in (1, 3)),
        *((powers, (ramp(3), value)) for value in (math.inf, 1e300, -1e300)),
        *((classifies, (value,)) for value in (None, 1.5, [1, 2], [1, "a"], [[1]])),
        *((classifies, (value,)) for value in ({"a": [1.5]}, {"a": [1]}, {1: [1.5]})),
        *((classifies, (value,)) for value in (("a", 1.5), ("a", 1), ("a", 1.5, 2))),
    ],
)
def test_other_sizes_and_paths(library, function, args):
    assert_same(getattr(library, function.__name__)(*args), arrays(function(*args)))


@pytest.mark.parametrize(
    ("name", "args", "class_", "cause"),
    [
        ("squeezes", (ramp(2, 3), ramp(0, 3)), IndexError, "out of range"),
        ("branches", (ramp(2), "", 301), ValueError, "301 is too many"),
        ("pads", (ramp(3), 1e300), RuntimeError, "converted to float32 without overflow"),
        ("repeats", (ramp(3), -ramp(2), 1.0), AssertionError, "the gate is positive"),
        ("repeats", (ramp(3), ramp(2), 1e300), RuntimeError, "without overflow"),
        ("exhausts", (ramp(3), 1 << 45), MemoryError, "not enough memory"),
    ],
)
def test_errors_that_no_example_raised(library, name, args, class_, cause):
    with pytest.raises(class_, match=cause):
        getattr(library, name)(*args)


class Tracker(nn.Module):
    """Its state changes its rank, and its dict gains keys that a loop counts."""

    kept: dict[int, Tensor]

    def __init__(self):
        super().__init__()
        self.kept, self.count, self.last = {}, 0, torch.zeros(0)

    def forward(self, rows: Tensor):
        for row in rows[rows[:, 0] > 0]:
            self.kept[self.count] = row
            self.count += 1
        for key in [key for key in self.kept if key < self.count - 3]:
            del self.kept[key]
        earlier, self.last = self.last, rows * 2
        return self.kept, earlier


def test_states_that_no_example_reached(tmp_path):
    eager = Tracker()
    examples = [("forward", (-ramp(rows, 2).abs(),)) for rows in (2, 3)]
    report = relight.compile(relight.script(copy.deepcopy(eager)), tmp_path / "libt.so", examples)
    library = relight.load_library(report.files[0])
    for rows in (4, 0, 9, 1):
        assert_same(library(ramp(rows, 2)), arrays(eager(ramp(rows, 2))))


def pins(x: Tensor):
    return torch.combinations(x)


def test_a_size_that_cannot_be_free_is_reported_with_its_line(tmp_path):
    examples = [("forward", (ramp(size),)) for size in (3, 4)]
    with pytest.warns(relight.LibraryWarning, match="has only some values"):
        report = relight.compile(relight.script(pins), tmp_path / "libp.so", examples)
    assert "torch.combinations(x)" in "".join(report.limitations)
    with pytest.raises(NotImplementedError, match="no code for this call"):
        relight.load_library(report.files[0])(ramp(200))


def shouts(x: Tensor, extra: Any, text: str):
    return x + extra if isinstance(extra, int) else x, text.upper()


def test_an_any_beside_tensors_and_unicode_tables_are_reported(tmp_path):
    examples = [("forward", (ramp(2), 1, "a"))]
    with pytest.warns(relight.LibraryWarning):
        report = relight.compile(relight.script(shouts), tmp_path / "libs.so", examples)
    about_any, about_letters = report.limitations
    assert "`extra` has only the types of its examples" in about_any
    assert "ASCII characters only" in about_letters and "text.upper()" in about_letters
