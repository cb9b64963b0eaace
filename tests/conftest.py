import pytest
import torch


@pytest.fixture(autouse=True)
def seeded_weights():
    torch.manual_seed(0)
