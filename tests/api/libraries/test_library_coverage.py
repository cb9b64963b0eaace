"""A library answers calls that are unlike its examples, as eager PyTorch does."""

import copy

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


EXAMPLES = {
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
    ],
)
def test_other_sizes_and_paths(library, function, args):
    assert_same(getattr(library, function.__name__)(*args), arrays(function(*args)))


@pytest.mark.parametrize(
    ("name", "args", "class_", "cause"),
    [
        ("squeezes", (ramp(2, 3), ramp(0, 3)), IndexError, "out of range"),
        ("branches", (ramp(2), "", 301), ValueError, "301 is too many"),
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
