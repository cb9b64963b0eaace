"""Writes random loops whose bodies write to tensors and alias them."""

import re

import torch

# Every tensor is 3 x 3, so any of them can stand anywhere.
CARRIED = ["a", "b", "pair[0]", "held[1]"]
VIEWS = [
    *("x[t]", "x[t + 1]", "x[-1 - t]", "y[:, t]", "y[1, t:t + 3]", "xs[t]", "xs[-2 - t]"),
    *("out[t]", "out[t + 1]", "out[0]", "kept", "w", "x[k % 2]", "x[k]", "outs[-1]", "(x * 2)[t]"),
]
PROGRAM = """
def f(x: Tensor, y: Tensor, a: Tensor, w: Tensor, given: Tensor, n: int):
    b = {b}
    kept = {kept}
    out = {out}
    xs = x.unbind(0)
    outs = [{first}]
    pair = (w * 2, a)
    held = [a, a + 1]
    k = 0
    scale = 1.0
{loops}
    {after}
    return a, b, kept, out, pair, held, torch.{join}, outs[-1], k, scale
"""


class Attributes(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.b, self.kept, *self.held = (torch.eye(3, dtype=torch.double) * n for n in range(4))
        self.scale = 1.0


def operand(rng):
    return rng.choice(CARRIED[:2] * 3 + CARRIED + rng.sample(VIEWS, 8))


def computed(rng):
    first, second = operand(rng), operand(rng)
    return rng.choice(
        [
            *(f"({first} + {second}).tanh()", f"({first} @ {second}).tanh()", f"{first}.clone()"),
            *(f"{first} * scale", f"{first} * 0.5 + t", f"{first}.flip([0])", "torch.ones_like(w)"),
            *(f"{first} - {second}.mean(1, True)", f"torch.cat([{first}, {second}])[2:5]"),
            f"torch.cat([{first}, {second} * 0.5], 1)[:, 1:4]",
        ]
    )


def value(rng):
    first = operand(rng)
    alias = rng.choice([first, first, f"{first}[:]", f"{first}.t()", f"{first}.contiguous()"])
    return alias if rng.random() < 0.3 else computed(rng)


def statement(rng, depth):
    written = rng.choice(["kept", "kept", "out[t]", "out[t]", "out[t + 1]", "x[t]", operand(rng)])
    choices = [
        *[f"a = {value(rng)}", f"b = {value(rng)}"] * 3,
        *("a, b = b, a", "b = a", f"a, b = b, {value(rng)}", f"pair = (pair[1], {value(rng)})"),
        *(f"held[1] = {value(rng)}", f"held = [held[1], {value(rng)}]", "held.reverse()"),
        *(f"outs.append({value(rng)})", f"outs += [{operand(rng)}]", "outs.append(a)"),
        f"outs = [{value(rng)}] + outs",
        *(f"out[t] = {computed(rng)}", f"out[t + 1] = {computed(rng)}"),
        *(f"{written}.add_({computed(rng)})", f"{written}[:, 1:].mul_(0.5)"),
        f"{written}[1].copy_(({computed(rng)})[2])",
        f"c = {computed(rng)}\nc[0].add_(1)\n{rng.choice('ab')} = c",
        *("k = min(k + 1, 9)", "k = t", "scale *= 0.75"),
    ]
    if depth < 2:
        heads = ["if t == 0:", "if t > 3:", "if t != n - 1:", "if k < 2:", "if t % 2 == 0:"]
        heads += [f"for u in range({rng.choice(['n', '4', 't'])}):"] * 3
        choices += [nested(rng, head, depth + 1) for head in rng.sample(heads, 3)]
    return rng.choice(choices)


def nested(rng, head, depth):
    lines = "\n".join(statement(rng, depth) for _ in range(rng.randint(1, 3 if depth else 4)))
    if head.startswith("for u"):
        lines = re.sub(r"\bt\b(?![(:]| \+ 3)", lambda _: rng.choice("tuu"), lines)
    return head + "".join(f"\n    {line}" for line in lines.split("\n"))


def program(rng):
    heads = ["range(n)", "range(n)", "range(n - 1, -1, -1)", "range(1, n, 2)"]
    loops = [nested(rng, f"for t in {rng.choice(heads)}:", 0) for _ in range(rng.choice([1, 1, 2]))]
    return PROGRAM.format(
        b=rng.choice(["a", "w", "x[0]", "torch.zeros_like(w)", "a * 2"]),
        kept=rng.choice(["torch.zeros_like(w)", "a", "given[2]", "w.t() * 2"]),
        out=rng.choice(["torch.zeros_like(x)", "given", "y.transpose(0, 1) * 2"]),
        first=rng.choice(["a", "w.clone()"]),
        loops="\n".join(f"    {line}" for line in "\n".join(loops).split("\n")),
        # These show whether the loop has left the right tensors on one storage.
        after=rng.choice(["pass", "a.add_(1)", "b.mul_(2)", "outs[-1].add_(3)", "x.neg_()"]),
        join=rng.choice(["stack(outs)", "cat(outs, 1)", "stack(outs[::-1], 2)", "cat(outs[-3:])"]),
    )


def as_module(source):
    """Some of the variables become attributes, which last from call to call."""
    source = re.sub(r"    (kept|held|scale) = .*\n", "", source, count=3)
    source = re.sub(r"\b(b|kept|held|scale)\b", r"self.\1", source)
    # A class of its own, since a compiled class is shared and can get `forward` only once.
    module = torch.jit.script(type("Module", (Attributes,), {})())
    module.define(source.replace("def f(", "def forward(self, "))
    return module
