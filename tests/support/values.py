"""Random arrays, and conversions of nested values between NumPy and torch."""

import numpy as np

from support.optional_torch import HAS_TORCH, torch

# Seeded anew for each test, so that no test depends on which ran before it.
RNG = np.random.default_rng(0)


def mapped(value, leaf):
    if isinstance(value, (tuple, list)):
        return (list if isinstance(value, list) else tuple)(mapped(item, leaf) for item in value)
    if isinstance(value, dict):
        return {key: mapped(item, leaf) for key, item in value.items()}
    return leaf(value)


def to_torch(value):
    return mapped(
        value, lambda v: torch.from_numpy(v.copy("K")) if isinstance(v, np.ndarray) else v
    )


def is_torch_tensor(value):
    return HAS_TORCH and torch.is_tensor(value)


def to_numpy(value):
    return mapped(value, lambda v: v.numpy(force=True).copy() if is_torch_tensor(v) else v)


def floats(*shape, dtype=np.float32):
    return np.asarray(RNG.standard_normal(shape), dtype)


def complexes(*shape, dtype=np.complex64):
    return np.asarray(floats(*shape, dtype=float) + 1j * floats(*shape, dtype=float), dtype)
