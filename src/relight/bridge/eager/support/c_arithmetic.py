"""TorchScript's numbers in exported code: 64-bit ints wrap, and floats give inf and nan."""

from __future__ import annotations

import math
import typing

import torch

_DTYPES = (
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.float32, torch.float64),
    *(torch.complex32, torch.complex64, torch.complex128),
    *(torch.bool, torch.qint8, torch.quint8, torch.qint32, torch.bfloat16),
)
_FORMATS = (
    *(torch.contiguous_format, torch.preserve_format),
    *(torch.channels_last, torch.channels_last_3d),
)
_LAYOUTS = (torch.strided, torch.sparse_coo, torch.sparse_csr, torch._mkldnn, torch.sparse_csc)


def _decoded(table: tuple[typing.Any, ...], code: int | None) -> typing.Any:
    """TorchScript has ints for dtypes, layouts and memory formats."""
    if code is not None and not 0 <= code < len(table):
        raise RuntimeError(f"{code} stands for none of {table}")
    return None if code is None else table[code]


def _int64(value: typing.Any) -> typing.Any:
    return (value + 2**63) % 2**64 - 2**63 if isinstance(value, int) else value


def _int(value: typing.Any) -> typing.Any:
    if isinstance(value, torch.Tensor):
        value = value.item()
    whole = torch.sym_int(value)
    if isinstance(whole, int) and whole != _int64(whole):
        raise OverflowError(f"{value} cannot be converted to an int")
    return whole


def _number(tensor: torch.Tensor, is_int: bool = False) -> typing.Any:
    if tensor.dim() or (is_int and (tensor.is_floating_point() or tensor.is_complex())):
        kind = "integer tensor" if is_int else "tensor"
        raise RuntimeError(f"only a 0-d {kind} can stand for this number")
    return tensor.item()


def _is_float(*values: typing.Any) -> bool:
    return any(isinstance(value, (float, torch.SymFloat)) for value in values)


def _divide(a: typing.Any, b: typing.Any) -> typing.Any:
    return torch.sym_float(a) / b if b != 0 else a * math.copysign(math.inf, b)


def _floor_divide(a: typing.Any, b: typing.Any) -> typing.Any:
    if not _is_float(a, b):
        return _int64(a // b)
    quotient = _divide(a, b)
    return math.copysign(math.floor(quotient), quotient) if math.isfinite(quotient) else quotient


def _truncating_divide(a: int, b: int) -> typing.Any:
    return _int64(abs(a) // abs(b) if (a < 0) == (b < 0) else -(abs(a) // abs(b)))


def _remainder(a: typing.Any, b: typing.Any) -> typing.Any:
    if not _is_float(a, b):
        return a % b
    try:
        return math.fmod(b + math.fmod(a, b), b)
    except ValueError:
        return math.nan


def _max(a: typing.Any, b: typing.Any) -> typing.Any:
    return torch.sym_float(a if a > b else b) if _is_float(a, b) else torch.sym_max(a, b)


def _min(a: typing.Any, b: typing.Any) -> typing.Any:
    return torch.sym_float(a if a < b else b) if _is_float(a, b) else torch.sym_min(a, b)


def _sqrt(a: typing.Any) -> float:
    return math.nan if a < 0 else math.sqrt(a)


def _pow(a: typing.Any, b: typing.Any) -> float:
    if a == 0 and b < 0:
        raise RuntimeError("0.0 cannot be raised to a negative power")
    try:
        return math.pow(a, b)
    except ValueError:
        return math.nan
    except OverflowError:
        return -math.inf if a < 0 and float(b) % 2 else math.inf


def _tensor(data: typing.Any, **options: typing.Any) -> torch.Tensor:
    """Floats are rounded to the default dtype first, even on the way to float64."""
    rounded = torch.tensor(data, device="cpu")
    return rounded.to(options.get("device"), options.get("dtype")).requires_grad_(
        options.get("requires_grad", False)
    )


def _scalar_tensor(value: typing.Any) -> torch.Tensor:
    dtype = torch.float64 if _is_float(value) else torch.int64
    special = {bool: torch.bool, complex: torch.complex128}
    return torch.scalar_tensor(value, dtype=special.get(type(value), dtype), device="cpu")


def _tolist(tensor: torch.Tensor, depth: int, code: int) -> typing.Any:
    kinds = {
        (dtype == torch.bool, dtype.is_floating_point, dtype.is_complex)
        for dtype in (tensor.dtype, _DTYPES[code])
    }
    if tensor.dim() != depth or len(kinds) > 1:
        raise RuntimeError(f"tolist: the tensor is not a {depth}-d one like {_DTYPES[code]}")
    return tensor.tolist()
