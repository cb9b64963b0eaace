"""What the caller drops is freed by its reference count, with no help from the collector."""

import contextlib
import copy
import gc
import pickle
import tracemalloc
import warnings
import weakref

import numpy as np
import pytest
import torch
from support.against_torch import torch_call
from support.comparing import assert_same
from support.engines import finish_compiling, load, saved
from support.values import floats
from torch import Tensor, nn

import relight

WIDTH = 512
WEIGHT_BYTES = WIDTH * WIDTH * 4


@contextlib.contextmanager
def leaves_no_arrays():
    """NumPy reports the memory of its arrays to `tracemalloc`, in a domain of its own."""
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        yield
        finish_compiling()
        only_arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        traces = tracemalloc.take_snapshot().filter_traces([only_arrays]).traces
        assert sum(trace.size for trace in traces) < WEIGHT_BYTES // 4
    finally:
        tracemalloc.stop()
        gc.enable()


@torch.jit.script
class Session:
    def __init__(self):
        self.history = torch.ones(512, 512)

    def push(self, x: Tensor):
        self.history = self.history * 0.5 + x[0]
        return self.history.sum()


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm = nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x):
        return self.norm(self.layer(x).relu())


class Stream(Layers):
    def __init__(self):
        super().__init__()
        self.history = torch.zeros(WIDTH, WIDTH)

    def forward(self, x):
        self.history = self.history + self.layer(x)[0]
        return self.history.sum(0)

    @torch.jit.export
    def session(self):
        return Session()

    @torch.jit.export
    def trace(self, count: int):
        total = 0.0
        for i in range(count):
            total += float(self.history[i, i])
        return total


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRU(WIDTH, WIDTH // 2)

    def forward(self, x):
        return self.cell(x.repeat(20, 1))[0].sort(0)[0].frexp()[0]


class Forces(Layers):
    def forward(self, x):
        x = x.detach().requires_grad_(True)
        return torch.autograd.grad([self.layer(x).tanh().sum()], [x])[0]


class Masked(Layers):
    """It gets no plan, but its layers do."""

    def forward(self, x):
        y = self.layer(x)
        return y[y > 0]


def frozen(module):
    return torch.jit.freeze(torch.jit.script(module.eval()))


def quantized():
    with warnings.catch_warnings(action="ignore"):
        return torch.ao.quantization.quantize_dynamic(Layers())


ARCHIVES = {
    "layers": Layers,
    "stream": Stream,
    "recurrent": Recurrent,
    "forces": Forces,
    "masked": Masked,
    "frozen": lambda: frozen(Layers()),
    "quantized": quantized,
    "frozen quantized": lambda: frozen(quantized()),
}


def use(module):
    for rows in (1, 2, 3, 2):
        module(floats(rows, WIDTH))
    with contextlib.suppress(relight.Error):
        module(floats(2, 3))


@pytest.mark.parametrize("engine", ["python", "native"])
@pytest.mark.parametrize("kind", ARCHIVES)
def test_a_dropped_module(kind, engine):
    archive = saved(ARCHIVES[kind]())
    with leaves_no_arrays():
        use(load(archive, engine))


def test_a_module_whose_plan_still_waits_for_its_code():
    archive, x = saved(Stream()), floats(1, WIDTH)
    load(archive).warmup(x)
    with leaves_no_arrays():
        module = load(archive, "auto")
        while not module.forward._dispatcher.code.tasks and not module.forward._dispatcher.entries:
            module(x)
        del module


USES = {
    "warmup": lambda module, x: module.warmup(x),
    "explain": lambda module, x: module.explain(x),
    "profile": lambda module, x: module.profile(x),
    "torch": lambda module, x: [module(torch.from_numpy(x)) for _ in range(3)],
    "graph": lambda module, x: str(module.graph),
    "save": lambda module, x: module.save_to_buffer(),
    "pickle": lambda module, x: use(pickle.loads(pickle.dumps(module))),
    "deepcopy": lambda module, x: use(copy.deepcopy(module)),
    "freeze": lambda module, x: use(relight.freeze(module.eval())),
    "submodule": lambda module, x: module.layer(x),
    "scalar code": lambda module, x: module.trace(5),
    "session": lambda module, x: module.session().push(x),
}


@pytest.mark.parametrize("way", USES)
def test_a_dropped_module_whatever_was_done_with_it(way):
    archive, x = saved(Stream()), floats(2, WIDTH)
    with leaves_no_arrays():
        USES[way](load(archive), x)


def test_a_module_with_limits():
    archive = saved(Stream())
    with leaves_no_arrays():
        use(load(archive, limits=relight.Limits(seconds=600)))


FROM_SOURCE = [relight.script, lambda module: relight.trace(module, torch.ones(2, WIDTH))]


@pytest.mark.parametrize("make", FROM_SOURCE)
def test_a_module_from_source_does_not_hold_its_original(make):
    original = Layers().eval()
    weight, module = weakref.ref(original.layer.weight), make(original)
    del original
    gc.collect()
    assert weight() is None and module.layer.weight.shape == (WIDTH, WIDTH)


@pytest.mark.parametrize("make", FROM_SOURCE)
def test_a_dropped_module_from_source(make):
    original = Layers().eval()
    make(original)
    with leaves_no_arrays():
        module = make(original)
        module.warmup(floats(2, WIDTH))
        use(module)
        del module


class Around(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


@pytest.mark.parametrize("kind", ["stream", "frozen"])
def test_a_dropped_module_around_a_loaded_one(kind):
    archive = saved(ARCHIVES[kind]())
    with leaves_no_arrays():
        use(relight.script(Around(load(archive)), engine="native"))


def test_a_dropped_script():
    def spread(x):
        return ((x.t() @ x).tanh() @ (x.t() @ x)).sum()

    with leaves_no_arrays():
        relight.script(spread, engine="native")(floats(2, WIDTH))


@pytest.mark.parametrize("engine", ["python", "native"])
@pytest.mark.parametrize("way", ["session", "copy"])
def test_what_a_living_module_gave_out(way, engine):
    module, x = load(Stream(), engine), floats(1, WIDTH)
    module(x)
    with leaves_no_arrays():
        for _ in range(3):
            module.session().push(x) if way == "session" else copy.copy(module)(x)


@pytest.mark.parametrize("way", ["deepcopy", "freeze", "method", "script", "graph"])
def test_constants_last_while_anything_can_reach_their_code(way):
    theirs, x = frozen(Layers()), floats(2, WIDTH)
    module = load(theirs)

    def wrapper_of(inner):
        def wrapper(x):
            return inner(x)

        return relight.script(wrapper)

    keep = {
        "deepcopy": copy.deepcopy,
        "freeze": relight.freeze,
        "method": lambda module: module.forward,
        "script": wrapper_of,
        "graph": lambda module: module.graph,
    }
    text, survivor = str(module.graph), keep[way](module)
    del module
    if way == "graph":
        assert str(survivor) == text
    else:
        assert_same(survivor(x), torch_call(theirs, (x,))[0])
