"""Reads TorchScript archives: the zip container, its pickles and its code."""
