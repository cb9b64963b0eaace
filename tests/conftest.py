import numpy as np
import pytest
import torch
from support import RNG


@pytest.fixture(autouse=True)
def seeded_values():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state
    torch.manual_seed(0)
