"""Long tensor loops, whose body is recorded once and which run as one step of a plan."""

import copy
import io
import os
import signal
import textwrap
import threading

import numpy as np
import pytest
import torch
from support.against_cpython import define
from support.against_torch import check, check_twice, torch_call
from support.comparing import assert_same
from support.engines import load, no_fallback, saved
from support.values import floats
from torch import Tensor, nn

import relight
from relight.native.llvm import linker, target
from relight.native.llvm.builder import VOID, Function, module_text
from relight.native.regions.history import History
from relight.native.regions.plan import draft
from relight.native.regions.sample import Sample
from relight.native.regions.trace import evaluate
from relight.native.runtime import pool

TRIPS = 20
STEP = "h = torch.tanh({} @ w + h)"

LOOPS = {
    "append": f"""
        for t in range(x.size(0)):
            {STEP.format("x[t]")}
            outs.append(h)
        return torch.stack(outs), h""",
    "unbind_and_add": f"""
        inputs = x.unbind(0)
        for t in range(len(inputs)):
            {STEP.format("inputs[t]")}
            outs += [h]
        return torch.cat(outs, 1), outs[3], len(outs)""",
    "batch_first": f"""
        y = x.transpose(0, 1).contiguous()
        for t in range(y.size(1)):
            {STEP.format("y[:, t]")}
            outs.append(h.unsqueeze(1))
        return torch.cat(outs, 1)""",
    "backwards": f"""
        for t in range(x.size(0) - 1, -1, -1):
            {STEP.format("x[t]")}
            outs = [h] + outs
        return torch.stack(outs, 1)""",
    "reversed_list": f"""
        for xt in x.unbind(0)[::-1]:
            {STEP.format("xt")}
            outs.append(h)
        outs.reverse()
        return torch.stack(outs)""",
    "over_a_tensor": f"""
        for xt in x:
            {STEP.format("xt")}
        return h""",
    "over_chunks": f"""
        for t, xt in enumerate(x.split(1)):
            {STEP.format("(xt[0] * t)")}
        return h""",
    "written_results": f"""
        out = torch.zeros(2, x.size(0), 4)
        for t in range(x.size(0)):
            {STEP.format("x[t]")}
            out[:, t] = h
        return out""",
    "recurrence_in_an_argument": """
        for t in range(1, x.size(0)):
            x[t] += 0.5 * x[t - 1]
        return h""",
    "accumulation": """
        for t in range(x.size(0)):
            h += x[t]
            h[:, 1:].mul_(0.5)
        return h""",
    "last_of_the_list": """
        outs.append(h)
        for t in range(x.size(0)):
            outs.append(torch.tanh(outs[-1] @ w + x[t]))
        return torch.stack(outs[1:])""",
    "two_steps_back": """
        g = h * 2
        for t in range(x.size(0)):
            outs.append(g)
            g, h = h, torch.tanh(g + h + x[t])
        return torch.stack(outs), g, h""",
    "state_in_a_tuple_and_a_list": """
        state, layers = (h, h * 2), [h, h]
        for t in range(x.size(0)):
            state = (state[1] * 0.5 + x[t], state[0].tanh())
            for i in range(2):
                layers[i] = (layers[i] + state[i]).tanh()
        return state, layers""",
    "numbers": """
        scale, count = 1.0, 0
        for t in range(x.size(0)):
            h = h * scale + x[count] / (t + 1)
            scale *= 0.9
            count += 1
        return h, scale, count""",
    "first_and_last_trips_differ": f"""
        for t in range(x.size(0)):
            if t == 0:
                h = h * 2
            {STEP.format("x[t]")}
            if t != x.size(0) - 1:
                outs.append(h)
        return torch.stack(outs)""",
    "state_that_starts_as_none": """
        state: Optional[Tensor] = None
        for t in range(x.size(0)):
            state = x[t] if state is None else torch.tanh(state + x[t])
        return state""",
    "while": f"""
        t = 0
        while t < x.size(0):
            {STEP.format("x[t]")}
            t += 1
        return h""",
    "windows": """
        for t in range(x.size(0) - 2):
            h = torch.tanh(h + x[t : t + 3].mean(0) + x.narrow(0, t, 2).sum(0))
        return h""",
    "one_layer_after_another": f"""
        for t in range(x.size(0)):
            {STEP.format("x[t]")}
            outs.append(h)
        for t in range(len(outs)):
            {STEP.format("outs[t]")}
        return h""",
    "nested": """
        out = torch.zeros(x.size(0), x.size(0), 2, 4)
        for i in range(x.size(0)):
            for j in range(x.size(0)):
                h = torch.tanh(h + x[i] * x[j])
                out[i, j] = h
        return out""",
    "check_in_each_trip": f"""
        for t in range(x.size(0)):
            {STEP.format("x[t]")}
            assert bool(h.abs().max() <= 1)
        return h""",
    "convolution": """
        for t in range(x.size(0)):
            h = torch.tanh(h + torch.conv1d(x[t].unsqueeze(2), w.unsqueeze(2))[:, :, 0])
        return h""",
}


def program(body):
    lines = textwrap.indent(textwrap.dedent(body), "    ")
    return f"def f(x: Tensor, h: Tensor, w: Tensor):\n    outs: List[Tensor] = []{lines}"


def arguments(trips=TRIPS):
    return floats(trips, 2, 4), floats(2, 4), floats(4, 4) / 4


def repeats(steps):
    return sum(step.startswith("repeat") for step in steps)


@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.parametrize("origin", ["archive", "source"])
def test_a_long_loop_is_one_step_whatever_its_length(name, origin):
    source = program(LOOPS[name])
    theirs = define(source)["f"]
    ours = load(source) if origin == "archive" else relight.script(theirs, engine="native")
    for args in (arguments(), arguments()):
        result, args_after = torch_call(theirs, copy.deepcopy(args))
        with no_fallback():
            assert_same(ours(*args), result)
        assert_same(args, args_after)
    short, long = (ours.explain(*arguments(trips)) for trips in (TRIPS, 2 * TRIPS))
    assert short.is_native and repeats(short.steps)
    assert len(long.steps) == len(short.steps)


@pytest.mark.parametrize("name", ["two_steps_back", "nested", "state_in_a_tuple_and_a_list"])
def test_a_loop_computes_itself_with_numpy(name):
    source, args = program(LOOPS[name]), arguments()
    module = load(source)
    dispatcher = module.forward._dispatcher
    tensors = [relight.tensor.core.adopt(arg, relight.tensor.dtypes.FLOAT32) for arg in args]
    recording, *_ = draft(Sample(dispatcher.function, dispatcher.receiver, tensors), History())
    expected = torch.utils._pytree.tree_leaves(torch_call(define(source)["f"], args)[0])
    computed = [evaluate(node, {}) for node in recording.trace.outputs]
    assert_same(computed, [array.ravel() for array in expected])


SOURCE_LOOPS = {
    "reversed_and_zipped": f"""
        for t in reversed(range(len(x))):
            {STEP.format("x[t]")}
            outs.insert(0, h)
        for first, second in zip(outs, x.unbind(0)):
            {STEP.format("(first - second)")}
        return h, torch.stack([each * 2 for each in outs])""",
    "ellipsis": """
        y, out = x.permute(1, 2, 0), torch.zeros(2, 4, len(x))
        for t in range(len(x)):
            h = torch.tanh(h + y[..., t, None][:, :, 0] + math.sin(t))
            out[..., -1 - t] = h
        return out""",
    "list_of_numbers": """
        gains = [1 / (t + 1) for t in range(len(x))]
        for t in range(len(x)):
            h = h + x[t] * gains[t]
        return h""",
    "state_in_a_dict": """
        state = {"h": h, "sum": h * 0}
        for xt in x:
            state["h"] = torch.tanh(state["h"] + xt)
            state["sum"] += state["h"]
        return state""",
    "pairs_and_two_items_a_trip": """
        pairs = []
        for xt in x:
            h = torch.tanh(h + xt)
            pairs.append((h, xt))
            outs.extend([h, -h])
        return pairs[5], pairs[-1], torch.cat(outs[3:])""",
    "separate_tensors": f"""
        inputs = [x[t] + 1 if t % 2 else x[t] * 2 for t in range(len(x))]
        for xt in inputs:
            {STEP.format("xt")}
        return h""",
}


@pytest.mark.parametrize("name", SOURCE_LOOPS)
def test_loops_that_need_source(name):
    theirs = define(program(SOURCE_LOOPS[name]))["f"]
    ours = relight.script(theirs, engine="native")
    for args in (arguments(), arguments()):
        with no_fallback():
            assert_same(ours(*args), torch_call(theirs, args)[0])
    assert repeats(ours.explain(*args).steps)


@pytest.mark.parametrize(
    "statements",
    [
        ["h.unsqueeze_(0)", "h = h[0] + x[t]"],
        ["h = h + x[t] * (1 if h is first else 2)"],
        ["h = (x[t] + h.as_strided([2, 4], [4, 1]) if t > 0 else x[t]).repeat(1, 2)[:, :4]"],
        ["outs.append(h + x[t])", "outs[0].add_(1)", "h = outs[t] * 0.5"],
        ["outs.append(h + x[t])", "h = torch.stack(outs).mean(0)"],
    ],
)
def test_what_one_trip_cannot_stand_for(statements):
    body = "".join(f"\n    {statement}" for statement in statements)
    source = program(f"\nfirst = h\nfor t in range(x.size(0)):{body}\nreturn h, first.dim()")
    archive, args = saved(source), arguments()
    expected = torch_call(torch.jit.load(io.BytesIO(archive)), args)[0]
    assert_same(load(archive)(*args), expected)


def test_an_empty_batch():
    source = program(LOOPS["append"])
    check(source, (floats(100, 0, 4), floats(0, 4), floats(4, 4)))


def test_products_of_the_input_are_made_before_the_loop():
    steps = load(program(LOOPS["append"])).explain(*arguments()).steps
    start = next(i for i, step in enumerate(steps) if step.startswith("repeat"))
    assert [i < start for i, step in enumerate(steps) if "matmul" in step] == [True]


def test_ten_thousand_trips():
    check_twice(program(LOOPS["unbind_and_add"]), lambda: arguments(10_000), engines=["native"])


@pytest.mark.parametrize(
    "statement",
    [
        "h = h + x[: t + 1].mean(0)",
        "h += x[t]\n    h = h.tanh()",
        "h = h + x[t] if t % 2 == 0 else h * 0.5",
        "x.index_add_(0, order[t : t + 1], h.unsqueeze(0))",
        "x[order[t]] += h",
    ],
)
@pytest.mark.parametrize("origin", ["archive", "source"])
def test_what_cannot_be_rolled_is_native_at_any_length(statement, origin):
    source = program(
        f"\norder = x[:, 0, 0].argsort() // 2\nfor t in range(x.size(0)):\n    {statement}\nreturn h"
    )
    theirs = define(source)["f"]
    ours = load(source) if origin == "archive" else relight.script(theirs, engine="native")
    for trips in (TRIPS, 1000):
        ours(*arguments(trips))
        args = arguments(trips)
        result, args_after = torch_call(theirs, copy.deepcopy(args))
        with no_fallback():
            assert_same(ours(*args), result)
        assert_same(args, args_after)


def test_a_check_that_fails_in_a_late_trip_has_changed_nothing():
    source = program("""
        for t in range(x.size(0)):
            h += x[t]
            assert bool(h.max() < 100)
        return h""")
    module, (x, h, w) = load(source), arguments()
    module(*arguments())
    assert repeats(module.explain(x, h, w).steps)
    x[TRIPS - 3] = 200
    expected = h + x[: TRIPS - 2].sum(0)
    with pytest.raises(relight.ExecutionError, match="AssertionError"):
        module(x, h, w)
    assert_same(h, expected)


def test_an_index_out_of_range_in_a_late_trip_raises():
    source = program("\nfor t in range(x.size(0) + 1):\n    h += x[t]\nreturn h")
    x, h, w = arguments()
    expected = h + x.sum(0)
    with pytest.raises(IndexError):
        load(source)(x, h, w)
    assert_same(h, expected)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.cell = nn.Embedding(7, 4), nn.LSTMCell(4, 5)
        self.norm = nn.LayerNorm(5)
        self.h, self.c = torch.zeros(2, 5), torch.zeros(2, 5)
        self.steps = 0

    def forward(self, tokens: Tensor):
        outputs = []
        for t in range(tokens.size(1)):
            self.h, self.c = self.cell(self.embedding(tokens[:, t]), (self.h, self.c))
            self.steps += 1
            outputs.append(self.norm(self.h))
        return torch.stack(outputs, 1), self.c, self.steps


def test_cells_with_their_state_in_attributes():
    archive = saved(Stateful())
    calls = [(np.arange(i, i + 2 * TRIPS).reshape(2, TRIPS) % 7,) for i in range(5)]
    check(archive, *calls)
    assert repeats(load(archive).explain(*calls[0]).steps) == 1


class Growing(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x: Tensor):
        out = x[:1]
        for t in range(x.size(0)):
            out = torch.cat([out, self.layer(x[t]).unsqueeze(0)])
        return out


def test_a_loop_that_is_too_long_to_unroll_calls_a_region_in_each_trip():
    theirs, x = Growing(), floats(5000, 4)
    module = load(theirs)
    module(x)
    with no_fallback():
        assert_same(module(x), torch_call(theirs, (x,))[0])


@pytest.mark.parametrize(
    ("layer", "options"),
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        (nn.LSTM, {"proj_size": 3}),
        (nn.GRU, {"bidirectional": True}),
        (nn.RNN, {"num_layers": 2}),
        (nn.RNN, {"nonlinearity": "relu", "bias": False}),
    ],
)
def test_recurrent_layers_have_a_loop_for_each_layer_and_direction(layer, options):
    module, shape = layer(4, 5, **options), (TRIPS, TRIPS + 1, 4)
    archive = saved(torch.jit.trace(module, torch.zeros(shape)))
    check_twice(archive, lambda: (floats(*shape),))
    sweeps = module.num_layers * (1 + module.bidirectional)
    assert repeats(load(archive).explain(floats(*shape)).steps) == sweeps


def test_large_steps_in_a_loop_are_shared_between_threads():
    before = relight.get_num_threads()
    relight.set_num_threads(3)
    try:
        source = program("\nfor t in range(16):\n    h = torch.tanh(h @ w + x)\nreturn h")
        check_twice(source, lambda: (floats(256), floats(96, 256), floats(256, 256) / 32))
    finally:
        relight.set_num_threads(before)


def test_a_signal_stops_a_long_loop():
    source = "def f(h: Tensor, n: int):\n  for _ in range(n):\n    h = h.tanh()\n  return h"
    function, args = load(source), (floats(64), 2_000_000_000)
    assert repeats(function.explain(*args).steps)
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        function(*args)


def test_the_thread_pool_compiles_for_arm():
    arm = target.describe("aarch64-unknown-linux-gnu", "generic", "+neon")
    target.emit_pause(pause := Function("pause", VOID, []), "aarch64")
    pause.return_()
    text = module_text(pool.work.version({}, ()), pause)
    code = linker.compile_object(text, arm, linker.Effort.LEAST)
    # The instruction `isb`, with which a spinning thread pauses.
    assert bytes.fromhex("df3f03d5") in code


def test_a_loop_that_could_not_be_rolled_leaves_no_check_behind():
    def halving(x):
        for _ in range(40):
            x = x + 1
            if x.sum() > 20:
                x = x * 0.5
        return x

    check(halving, (np.zeros(2, np.float32),))
