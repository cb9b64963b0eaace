"""A module whose parameters, buffers and attributes share memory."""

import torch
from torch import nn


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3, bias=False)
        self.second.weight = self.first.weight
        self.again = self.first
        self.layers = nn.Sequential(nn.BatchNorm1d(3), nn.LSTMCell(3, 3))
        self.memory = nn.LSTM(3, 3)
        self.register_buffer("table", torch.arange(6.0))
        self.register_buffer("tail", self.table[3:])
        self.head = self.table[:3]
        self.history = [torch.ones(3)]
        self.calls = 0

    def forward(self, x, gain: float = 2.0):
        self.calls += 1
        hidden = self.layers[1](self.layers[0](self.second(self.again(x))))[0]
        steps = torch.arange(x.size(1)) + self.tail + self.head + self.history[-1]
        return self.memory(hidden)[0] * gain + steps

    @torch.jit.export
    def shift(self, by: float):
        self.table.add_(by)
        return str(by)
