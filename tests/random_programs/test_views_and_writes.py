"""Random programs of views, copies and in-place writes, which is where a plan could go wrong.

The first kind has fixed sizes and is held to TorchScript. The second takes any size, has layers
large enough to be fused, and is held to eager PyTorch.
"""

import copy
import os
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import (
    ENGINES,
    assert_same,
    check,
    floats,
    largest_magnitude,
    load,
    poisoned_memory,
    saved,
    torch_call,
)

import relight

SHAPES = [(4, 6), (2, 3, 4), (6, 4), (24,)]
GENEROUS = relight.Limits(seconds=600, memory=1 << 30)
PROGRAMS = int(os.environ.get("RELIGHT_RANDOM_PROGRAMS", "60"))


def view_of(rng, name, tensor):
    dim = rng.randrange(tensor.ndim)
    size, other = tensor.shape[dim], rng.randrange(tensor.ndim)
    start = rng.randrange(size)
    return rng.choice(
        [
            f"{name}.transpose({dim}, {other})",
            f"aten.slice({name}, {dim}, {start}, {size}, {rng.choice([1, 1, 2])})",
            f"{name}.narrow({dim}, 0, {start + 1})",
            f"{name}.select({dim}, {start}).unsqueeze({rng.randrange(tensor.ndim)})",
            f"{name}.reshape({rng.choice(['-1', '2, -1', '-1, 3', '-1, 2, 2'])})",
            f"{name}.contiguous()",
        ]
    )


def statement(rng, values):
    (a, first), (b, _) = (rng.choice(list(values.items())) for _ in range(2))
    dim = rng.randrange(first.ndim)
    size = first.shape[dim]
    return rng.choice(
        [
            *[view_of(rng, a, first)] * 6,
            *(
                f"{a} + {b}",
                f"{a} * {b}.tanh()",
                f"{a}.sigmoid()",
                f"{a}.clone()",
                f"{a}.flip([{dim}])",
            ),
            *(
                f"torch.cat([{a}, {b}], {dim})",
                f"torch.stack([{a}, {b}], {dim})",
                f"torch.zeros_like({a})",
            ),
            *(f"{a}.mean({dim}, True)", f"{a} - {a}.amax([{dim}], True)", f"{a}.softmax({dim})"),
            *(
                f"({a} @ {b}.transpose(0, -1)).tanh().view(1, -1)",
                f"aten.pad({a}, [1, 2], 'constant', 0.5)",
            ),
            f"{a}.index_select({dim}, torch.tensor([{size - 1}, 0]))",
            f"{a} * float({b}.mean())",
            # Copied first, since PyTorch leaves a write undefined if it overlaps its source.
            *[f"{a}.add_({b}.clone())", f"{a}.copy_({b} * 0.5)", f"{a}.copy_({b}.clone())"] * 2,
            *(
                f"{a}.mul_(0.5)",
                f"{a}.tanh_()",
                f"{a}.fill_(0.25)",
                f"{a}.copy_({a}.flip([{dim}]))",
            ),
            f"{a}.narrow({dim}, 1, {size - 1}).copy_({a}.narrow({dim}, 0, {size - 1}) + 1).unsqueeze(0)",
        ]
    )


def program(seed):
    """Eager PyTorch weeds out the statements whose shapes do not fit."""
    rng = random.Random(seed)
    shapes = [rng.choice(SHAPES) for _ in range(2)]
    values = {name: torch.zeros(shape) for name, shape in zip("ab", shapes)}
    lines = []
    while len(lines) < 18:
        expression = statement(rng, values)
        try:
            result = eval(expression, {"torch": torch, "aten": torch.ops.aten}, dict(values))
        except (RuntimeError, IndexError):
            continue
        if 0 < result.numel() < 2000 and 0 < result.ndim < 6:
            lines.append(f"  v{len(lines)} = {expression}")
            values[f"v{len(lines) - 1}"] = result
    results = ", ".join(rng.sample(list(values), 5))
    return "\n".join(["def f(a, b):", *lines, f"  return {results}"]), shapes


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_agrees_with_pytorch(seed):
    source, shapes = program(seed)
    print(source)
    calls = [tuple(floats(*shape) for shape in shapes) for _ in range(2)]
    calls.append(tuple(floats(*shape[::-1]).T for shape in shapes))
    try:
        check(source, *calls, scale=10)
    except RuntimeError as error:
        # The last call's layout can make one of PyTorch's own views impossible.
        assert "view size is not compatible" in str(error)
        check(source, *calls[:2], scale=10)


def sizeless_statement(rng, scopes):
    """Continuous in its operands, so that rounding cannot tip a result over."""
    values = scopes[0]
    names = list(values)
    a = rng.choice(names[-3:] if rng.random() < 0.7 else names)
    b, rank = rng.choice(names), values[a].ndim
    dim, other = rng.randrange(rank), rng.randrange(rank)
    size, count = f"{a}.size({dim})", rng.randrange(1, 4)
    views = [
        f"{a}.transpose({dim}, {other})",
        f"aten.slice({a}, {dim}, {rng.randrange(-3, 3)}, {rng.choice([None, -1, 7])}, {count})",
        f"{a}.narrow({dim}, {size} // 3, {size} // 2)",
        f"{a}.select({dim}, {rng.choice([0, -1])})",
        f"{a}.unsqueeze({dim})",
        f"{a}.flatten({min(dim, other)}, {max(dim, other)})",
        f"{a}.reshape(-1, {size})",
        f"{a}.unfold({dim}, 2, {count})",
        f"{a}.chunk(2, {dim})[-1]",
        f"{a}.contiguous()",
    ]
    copies = [
        *(f"{a} + {b}", f"{a} * {b}.tanh()", f"{a} - {b}.mean({dim}, True)", f"{a} / {size}"),
        *(f"{a}.relu()", f"{a}.sigmoid()", f"aten.gelu({a})", f"{a}.clamp(-0.5, 1.0)"),
        *(
            f"torch.maximum({a}, {b})",
            f"torch.where({a} > 0, {a}, {a} * 0.1)",
            f"{a}.flip([{dim}])",
        ),
        *(f"torch.cat([{a}, {b}], {dim})", f"{a}.roll([{count}], [{dim}])", f"{a}.tril({count})"),
        f"aten.pad({a}, [1, {count}], '{rng.choice(['constant', 'reflect', 'replicate'])}')",
        f"torch.ones_like({a}) * torch.arange({a}.size(-1)) / {a}.size(-1)",
        f"{a}.index_select({dim}, torch.arange({size} + 2) * 5 % {size})",
        f"{a}.index_add({dim}, torch.arange({size}) // 2, {a})",
    ]
    reductions = [
        *(f"{a}.mean({dim})", f"{a}.amax([{dim}], True)", f"{a}.cumsum({dim}) / {size}"),
        *(
            f"{a}.softmax({dim})",
            f"{a}.log_softmax(-1)",
            f"{a} * {a}.square().mean(-1, True).tanh()",
        ),
        f"aten.layer_norm({a}, [{a}.size(-1)], None, None, 0.5)",
    ]
    window = f"[{rng.choice([1, 1, 2])}], [{rng.randrange(3)}], [{rng.choice([1, 1, 2])}]"
    layers = [
        f"aten.linear({a}, self.matrix, self.bias)",
        f"{a} @ self.matrix + {b}",
        f"({a} @ {b}.transpose(-1, -2)) / {a}.size(-1)",
        f"({a} @ {b}) / {a}.size(-1)",
        f"aten.conv1d({a}, self.filters[:, :, 0], self.bias, {window})",
        f"aten.conv2d({a}, self.filters, self.bias, {window})",
        f"aten.conv2d({a}, self.filters, None, [1], [1]).relu()",
        f"aten.conv2d({a}, self.filters[:, :1], None, {window}, self.bias.size(0))",
        f"aten.{rng.choice(['max', 'avg'])}_pool2d({a}, [3], [2], [1])",
    ]
    writes = [
        *(f"{a}.add_({b}.clone())", f"{a}.copy_({b} * 0.5)", f"{a}.mul_(0.5)", f"{a}.tanh_()"),
        *(f"{a}.select({dim}, -1).fill_(0.25)", f"{a}.copy_({a}.flip([{dim}]))"),
    ]
    # A write through windows that overlap is undefined.
    if any(not scope[a].is_contiguous() and overlaps(scope[a]) for scope in scopes):
        writes = views
    return rng.choice(rng.choice([views, views, copies, copies, reductions, *[layers] * 4, writes]))


def overlaps(tensor):
    places = torch.arange(tensor.untyped_storage().nbytes() // tensor.element_size())
    return places.as_strided(tensor.shape, tensor.stride()).unique().numel() < tensor.numel()


class Sizeless:
    """A program, and shapes for which eager PyTorch runs it."""

    def __init__(self, seed):
        rng, self.dtype = random.Random(seed), (np.float32, np.float64)[seed % 4 == 3]
        width = rng.choice([3, 8, 19, 32, 67])
        self.weights = {
            "matrix": floats(width, width, dtype=self.dtype) / width**0.5,
            "filters": floats(width, width, 3, 3, dtype=self.dtype) / (3 * width**0.5),
            "bias": floats(width, dtype=self.dtype),
        }
        forms = rng.choice(
            [("nw", "nw"), ("bnw", "bnw"), ("bnw", "w"), ("bwn", "n"), ("bwmm",) * 2]
        )
        lengths = [rng.randrange(2, 12), rng.randrange(100, 400), *rng.sample(range(1, 200), 3)]
        self.shapes = []
        for length in rng.sample(lengths, len(lengths)):
            sizes = {"n": length, "m": length // 12 + 3, "b": rng.randrange(1, 5), "w": width}
            self.shapes.append([[sizes[letter] for letter in form] for form in forms])
        self.lines = []
        scopes = [dict(zip("ab", map(torch.zeros, shapes))) for shapes in self.shapes]
        weights = {name: torch.tensor(each).float() for name, each in self.weights.items()}
        names = {"torch": torch, "aten": torch.ops.aten, "self": SimpleNamespace(**weights)}
        while len(self.lines) < 12:
            expression = sizeless_statement(rng, scopes)
            try:
                results = [eval(expression, names, scope) for scope in scopes]
            except (RuntimeError, IndexError, ZeroDivisionError):
                continue
            if all(each.numel() < 500_000 and 0 < each.ndim < 6 for each in results):
                for scope, result in zip(scopes, results):
                    scope[f"v{len(self.lines)}"] = result
                self.lines.append(f"  v{len(self.lines)} = {expression}")
        results = ", ".join(["v11", *rng.sample(list(scopes[0]), 2)])
        body = "\n".join(["def forward(self, a, b):", *self.lines, f"  return {results}\n"])
        self.source = body.replace("aten.", "torch.ops.aten.")

    def archive(self):
        module = type("Weights", (torch.nn.Module,), {})()
        for name, each in self.weights.items():
            module.register_buffer(name, torch.tensor(each))
        script = torch.jit.script(module)
        script.define(self.source)
        return saved(script)

    def eager(self, *args):
        names = {"torch": torch}
        exec(self.source, names)
        weights = {name: torch.tensor(each) for name, each in self.weights.items()}
        return names["forward"](SimpleNamespace(**weights), *args)

    def calls(self):
        """Each shape, and then some again with a NaN."""
        calls = [
            [floats(*shape, dtype=self.dtype) for shape in shapes]
            for shapes in (*self.shapes, *self.shapes[1:3])
        ]
        for a, _ in calls[len(self.shapes) :]:
            a.flat[a.size // 3] = np.nan
        return calls


@pytest.mark.parametrize("seed", range(PROGRAMS // 6))
def test_agrees_with_eager_pytorch_as_sizes_change(seed):
    program = Sizeless(seed)
    print(program.source, program.shapes)
    archive, calls = program.archive(), program.calls()
    expected = [torch_call(program.eager, args) for args in calls]
    for engine in ENGINES:
        module = load(archive, engine, limits=GENEROUS if seed % 3 == 2 else None)
        for args, wanted in zip(copy.deepcopy(calls), expected):
            with poisoned_memory():
                assert_same((module(*args), args), wanted, largest_magnitude(wanted))
        assert engine == "python" or module._relight_model.engine.plans_made
