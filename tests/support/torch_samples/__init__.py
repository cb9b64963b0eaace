"""PyTorch's own samples of operators and modules, for the slow tests."""
