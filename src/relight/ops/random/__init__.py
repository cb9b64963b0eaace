"""Operators that draw random tensors. Start with `distributions`.

The generator itself is in `tensor/primitives/randomness.py`.
"""
