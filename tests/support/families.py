"""A module with every kind of state, and random families of its copies beside PyTorch's."""

import copy
import io
import pickle
import random

import numpy as np
import torch
from torch import Tensor, nn

from support.engines import load

WIDTH = 4


@torch.jit.script
class Tally:
    def __init__(self, total: Tensor):
        self.total = total
        self.count = 0


class Stream(nn.Module):
    """Keeps state in an attribute, a buffer that it writes, a list and an object."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.norm = nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH)
        self.recurrent = nn.GRU(WIDTH, WIDTH)
        self.register_buffer("seen", torch.zeros(WIDTH))
        self.register_buffer("table", torch.rand(2, WIDTH))
        self.row, self.voice = self.table[1], torch.rand(WIDTH)
        self.hidden, self.recent = torch.zeros(1, WIDTH), [torch.zeros(WIDTH), torch.ones(WIDTH)]
        self.tally, self.gain = Tally(torch.zeros(WIDTH)), 0.5
        self.eval()

    def forward(self, x):
        y = self.norm(self.layer(x)) * self.gain + self.table.sum(0) + self.voice
        y, self.hidden = self.recurrent(y, self.hidden)
        self.seen.add_(y[0])
        self.recent[0], self.recent[1] = self.recent[1], y[1]
        self.tally.total = self.tally.total * 0.5 + y[0]
        return y + self.seen * 0.1 + self.recent[0] + self.tally.total

    @torch.jit.export
    def settle(self, x):
        """Its loop runs on data, so it is outlined."""
        y = self.layer(x).abs() + self.row.abs()
        while bool(y.sum() > 1):
            y = y * 0.5
            self.tally.count += 1
        return y + self.tally.count + self.layer(y)

    @torch.jit.export
    def write_view(self, x):
        view = self.layer.weight.detach()[1]
        before = view.clone()
        view.mul_(0.5).add_(x[0] * 0.1)
        return before + self.layer.weight[1]

    @torch.jit.export
    def write_alias(self, x):
        self.row.copy_(x[0])
        return self.table + 0

    @torch.jit.export
    def write_elements(self, x):
        for index in range(x.size(1)):
            self.voice[index] = float(x[0, index]) + float(self.voice[index]) * 0.5
        return self.voice + 0

    @torch.jit.export
    def write_list(self, x):
        for each in self.recurrent._flat_weights:
            each.detach().mul_(0.9)
        return x

    @torch.jit.export
    def lend(self, x):
        return self.norm.bias.detach()


def chunk(seed=0):
    return np.random.default_rng(seed).standard_normal((2, WIDTH)).astype(np.float32)


class Pair:
    """A module of each library. PyTorch's copies share nothing."""

    def __init__(self, ours, theirs):
        self.ours, self.theirs = ours, theirs

    @staticmethod
    def of(archive, engine):
        return Pair(load(archive, engine), torch.jit.load(io.BytesIO(archive)))

    def copy(self):
        # Its `deepcopy` would part `row` from `table`.
        theirs = torch.jit.load(io.BytesIO(self.theirs.save_to_buffer()))
        return Pair(copy.deepcopy(self.ours), theirs)

    def call(self, method, x):
        with torch.no_grad(), torch.jit.optimized_execution(False):
            expected = getattr(self.theirs, method)(torch.from_numpy(x)).numpy()
        np.testing.assert_allclose(getattr(self.ours, method)(x), expected, rtol=1e-3, atol=1e-4)

    def change(self, rng, x):
        ours, theirs, tensor = self.ours, self.theirs, torch.from_numpy(x.copy())
        match rng.randrange(7):
            case 0:
                ours.gain = theirs.gain = rng.random()
            case 1:
                ours.voice, theirs.voice = x[0], tensor[0]
            case 2:
                ours.layer.bias, theirs.layer.bias = x[0], nn.Parameter(tensor[0])
            case 3:
                ours.train(mode := rng.random() < 0.5), theirs.train(mode)
            case 4:
                state = {"table": tensor, "norm.weight": tensor[1]}
                ours.load_state_dict(state, False), theirs.load_state_dict(state, False)
            case 5:
                ours.lend(tensor).add_(0.25), theirs.lend(tensor).add_(0.25)
            case 6:
                self.call(rng.choice(["write_view", "write_alias", "write_elements"]), x)

    def check_state(self, ours=None):
        state = (ours or self.ours).state_dict()
        for name, expected in self.theirs.state_dict().items():
            np.testing.assert_allclose(state[name], expected, rtol=1e-3, atol=1e-4, err_msg=name)


def run_family(archive, engine, seed, steps):
    rng, family = random.Random(seed), [Pair.of(archive, engine)]
    for step in range(steps):
        member, x, draw = rng.choice(family), chunk(step), rng.random()
        if draw < 0.15:
            family.append(member.copy())
        elif draw < 0.2 and len(family) > 1:
            family.remove(member)
        elif draw < 0.35:
            member.change(rng, x)
        elif draw < 0.37:
            member.call("write_list", x)
        elif draw < 0.4 and engine == "auto":
            member.ours.warmup(x)
        else:
            member.call("settle" if draw < 0.55 else "forward", x)
    for member in family:
        member.check_state()
    member.check_state(pickle.loads(pickle.dumps(member.ours)))
