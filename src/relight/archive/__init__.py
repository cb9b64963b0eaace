"""Reads and writes TorchScript archives: the zip container, its pickles and its code."""
