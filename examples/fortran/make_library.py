"""Compiles a surrogate of column physics to libphysics.so, in the current folder. It needs torch.

Its weights are random: a trained network, or an archive from `relight.load`, takes their place.
"""

import torch

import relight

LEVELS = 6


class Physics(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.hidden = torch.nn.Linear(2 * LEVELS, 16)
        self.heating, self.rain = torch.nn.Linear(16, LEVELS), torch.nn.Linear(16, 1)

    def forward(
        self, temperature: torch.Tensor, humidity: torch.Tensor, hours: float
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Takes columns by levels. Gives the warming of each level, and the rain of each column."""
        hidden = self.hidden(torch.cat([(temperature - 260) / 30, 100 * humidity], 1)).tanh()
        return hours * self.heating(hidden), hours * self.rain(hidden).sigmoid().squeeze(1)


if __name__ == "__main__":
    # The number of columns differs between the examples, and so is free.
    states = [torch.ones(columns, LEVELS, dtype=torch.float64) for columns in (3, 5)]
    examples = [("forward", (260 * each, each / 100, 0.5)) for each in states]
    physics = relight.script(Physics().double().eval())
    print(relight.compile(physics, "libphysics.so", examples, bindings=["fortran"]))
