"""A large model's weights are in memory once, from loading to hot calls of a second size."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from support.comparing import assert_same
from support.disks import require_disk
from support.engines import saved
from torch import nn

PROGRAM = """
import re, sys
import numpy as np
import relight

module, tokens = relight.load("model.pt"), np.arange(0, 40_000, 2500)
for given in (tokens, tokens.reshape(2, -1)):
    for _ in range(int(sys.argv[1])):
        module(given)
    module.warmup(given)
    assert module.explain(given).is_native
    np.save("answer.npy", module(given))
for first in range(0, 40_000, 640):
    module((first + np.arange(0, 640, 40)) % 40_000)
module.save("saved.pt")
print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(40_000, 1024)
        self.layers = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(48)))

    def forward(self, tokens):
        return nn.functional.linear(self.layers(self.words(tokens)), self.words.weight)


@pytest.mark.parametrize("calls", [0, 10])
def test_the_peak_is_a_quarter_and_150_megabytes_above_the_weights(calls, tmp_path):
    require_disk(tmp_path)
    model = Tied().requires_grad_(False)
    (tmp_path / "model.pt").write_bytes(saved(model))
    environment = {**os.environ, "RELIGHT_ENGINE": "auto", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", PROGRAM, str(calls)]
    peak = int(subprocess.check_output(command, cwd=tmp_path, env=environment)) << 10
    assert peak <= 1.25 * sum(each.nbytes for each in model.parameters()) + 150e6
    expected = model(torch.arange(0, 40_000, 2500).reshape(2, -1)).numpy()
    assert_same(np.load(tmp_path / "answer.npy"), expected)
    for name, each in torch.jit.load(str(tmp_path / "saved.pt")).state_dict().items():
        assert torch.equal(each, model.state_dict()[name])
