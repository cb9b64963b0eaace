"""Writes random modules whose methods change their state."""

import torch
from torch import nn

TENSORS = ["x", "y", "self.a", "self.b", "self.whole[1]", "self.rows[0]", "self.rows[-1]"]


def statement(rng):
    # Every tensor has 4 elements, so any of them can stand anywhere.
    first, second = rng.choices(TENSORS, k=2)
    value = rng.choice(
        [
            *(
                first,
                f"{first}.view(-1)",
                f"{first}.clone()",
                f"({first} + {second}).tanh()",
                f"{first}.flip([0])",
            ),
            *(
                f"{first} * self.gain",
                f"{first} * 0.5 + n",
                f"torch.cat([{first}, {second}])[2:6]",
                "torch.ones(4)",
            ),
            f"({first} @ self.weight).tanh()",
        ]
    )
    return rng.choice(
        [
            *(f"y = {value}", f"y = {value}", f"self.a = {value}", f"self.b = {value}"),
            *(
                f"{second}.copy_(({value}) * 0.9)",
                f"{second}[1:3].mul_(0.5)",
                f"{second}[n % 4].fill_(0.25)",
            ),
            *(
                f"self.rows[0] = {value}",
                f"self.rows.append({value})\n  self.rows.pop(0)",
                "self.rows.reverse()",
            ),
            *(
                "self.count += 1",
                "self.gain = 1 / (1 + self.count % 3)",
                "n = n + self.count",
                "self.weight.mul_(0.9)",
            ),
            f"self.gain = float({first}.mean().tanh())",
            f"if {first}.sum() > 0.123:\n    self.a = {value}",
            f"if self.count % 2 == n % 2:\n    y = {value}",
            f"for i in range(n % 3):\n    {second}[i] += 1",
        ]
    )


def random_module(rng):
    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b, self.whole, self.weight = (
                torch.rand(4),
                torch.rand(4),
                torch.rand(3, 4),
                torch.rand(4, 4),
            )
            self.rows = [self.whole[rng.randrange(3)], rng.choice([self.a, torch.rand(4)])]
            self.count, self.gain = 0, 1.0

    module = torch.jit.script(Stateful())
    for name in ("first", "second"):
        lines = ["y = x + 1", *(statement(rng) for _ in range(rng.randint(1, 5)))]
        results = ", ".join([*rng.choices(TENSORS, k=2), "n", "torch.tensor(self.gain)"])
        source = "\n  ".join([f"def {name}(self, x, n: int):", *lines, f"return {results}\n"])
        print(source)
        module.define(source)
    return module.save_to_buffer()
