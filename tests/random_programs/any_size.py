"""Writes random programs of views, writes and layers that take any size."""

import random
from types import SimpleNamespace

import numpy as np
import torch
from support.engines import saved
from support.values import floats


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
        # Fewer operators take an empty tensor, so only some programs are given one.
        lengths += [1, 0] if seed % 2 else [1]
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
            a.reshape(-1)[a.size // 3 :][:1] = np.nan
        return calls
