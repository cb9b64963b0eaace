"""`hash`, as archives mean it. Its bits are those of PyTorch's 64-bit Linux builds."""

from __future__ import annotations

import struct
from typing import Any

from relight.errors import program_error, unsupported
from relight.tensor.core import Storage, Tensor
from relight.tensor.primitive import forbid_tracing
from relight.values.conformance import type_of
from relight.values.objects import Device, to_bytes

_MASK = (1 << 64) - 1
# MurmurHash64A, with the seed that GNU's `std::hash` gives it.
_MULTIPLIER, _SEED = 0xC6A4A7935BD1E995, 0xC70F6907
_GOLDEN_RATIO = 0x9E3779B9
_DEVICE_CODES = {"cpu": 0, "cuda": 1, "hip": 6, "xla": 9, "xpu": 12, "mps": 13, "meta": 14}


def hash_of(value: Any) -> int:
    """A signed 64-bit int, the same in every process for all but tensors and storages."""
    bits = _bits(value)
    return bits - (bits >> 63 << 64)


def _bits(value: Any) -> int:
    match value:
        case None:
            return 0
        case int():
            return value & _MASK
        case float():
            # The two zeros are equal.
            return _murmur(struct.pack("<d", value)) if value else 0
        case str():
            return _murmur(to_bytes(value))
        case Device(type=kind, index=index):
            if kind not in _DEVICE_CODES:
                raise unsupported(f"the hash of the device {kind!r}")
            return _DEVICE_CODES[kind] << 16 | (-1 if index is None else index) & 0xFF
        case tuple():
            state = 0
            for item in value:
                state ^= (_bits(item) + _GOLDEN_RATIO + (state << 6) + (state >> 2)) & _MASK
            return state
        case Tensor() | Storage():
            forbid_tracing("it hashes a tensor, which goes by identity")
            return id(value)
    raise program_error(TypeError, f"unhashable type: '{type_of(value)}'")


def _scrambled(word: int) -> int:
    word = word * _MULTIPLIER & _MASK
    return word ^ word >> 47


def _murmur(data: bytes) -> int:
    state = (_SEED ^ len(data) * _MULTIPLIER) & _MASK
    whole = len(data) - len(data) % 8
    for (word,) in struct.iter_unpack("<Q", data[:whole]):
        state = (state ^ _scrambled(word) * _MULTIPLIER) * _MULTIPLIER & _MASK
    if tail := data[whole:]:
        state = (state ^ int.from_bytes(tail, "little")) * _MULTIPLIER & _MASK
    return _scrambled(state ^ state >> 47)
