"""Writes random programs of views, copies and in-place writes, at fixed sizes."""

import os
import random

import torch

SHAPES = [(4, 6), (2, 3, 4), (6, 4), (24,)]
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
