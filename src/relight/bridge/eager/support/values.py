"""TorchScript's containers, comparisons and control, where they are not Python's."""

from __future__ import annotations

import contextlib
import enum
import functools
import struct
import typing

import torch

from relight.bridge.eager.support.text import _bytes, _printable

# Stands for a default that each call makes anew.
_DEFAULT: typing.Any = object()


def _same(a: typing.Any, b: typing.Any) -> bool:
    if isinstance(a, (int, float, complex, str, torch.device)):
        return type(a) is type(b) and bool(a == b)
    return a is b


def _equal(a: typing.Any, b: typing.Any) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(x is y or _equal(x, y) for x, y in zip(a, b))
    return bool(a == b)


def _lists_equal(a: list[typing.Any], b: list[typing.Any]) -> bool:
    return len(a) == len(b) and all(map(_equal, a, b))


def _matches(items: list[typing.Any], value: typing.Any) -> list[bool]:
    """Unlike in Python, no item equals `value` just by being it."""
    return [_equal(item, value) for item in items]


def _less(a: typing.Any, b: typing.Any) -> bool:
    if isinstance(a, tuple):
        return next((_less(x, y) for x, y in zip(a, b) if not _equal(x, y)), False)
    return _bytes(a) < _bytes(b) if isinstance(a, str) else a is not b and bool(a < b)


def _beats(a: list[typing.Any], b: list[typing.Any], sign: int) -> bool:
    """Whether the list `a` is the greater, or with a `sign` of -1 the lesser."""
    x, y = next(((x, y) for x, y in zip(a, b) if x != y), (len(a), len(b)))
    return bool(sign * x > sign * y)


def _order(value: typing.Any) -> typing.Any:
    return functools.cmp_to_key(lambda a, b: -_less(a, b))(value)


def _hash(value: typing.Any) -> int:
    """The bits that PyTorch's 64-bit Linux builds give, through MurmurHash64A."""
    mask, factor = 2**64 - 1, 0xC6A4A7935BD1E995
    if isinstance(value, torch.Tensor):
        return id(value)
    if isinstance(value, tuple):
        state = 0
        for item in value:
            state ^= (_hash(item) + 0x9E3779B9 + (state << 6) + (state >> 2)) & mask
        return state
    if value is None or isinstance(value, int) or (isinstance(value, float) and value == 0):
        return int(value or 0) & mask
    if not isinstance(value, (float, str)):
        raise TypeError(f"unhashable type: '{type(value).__name__}'")
    data = _bytes(value) if isinstance(value, str) else struct.pack("<d", value)
    state = (0xC70F6907 ^ len(data) * factor) & mask
    for start in range(0, len(data), 8):
        word = int.from_bytes(data[start : start + 8], "little")
        if start + 8 <= len(data):
            word = word * factor & mask
            word = (word ^ word >> 47) * factor
        state = (state ^ word) * factor & mask
    state = (state ^ state >> 47) * factor & mask
    return state ^ state >> 47


def _bound(index: int | None) -> int | None:
    """Old code wrote the largest int for a missing bound, also when stepping backwards."""
    return None if index == 2**63 - 1 else index


def _set_item(items: typing.Any, key: typing.Any, value: typing.Any) -> typing.Any:
    items[key] = value
    return items


def _append(items: list[typing.Any], value: typing.Any) -> list[typing.Any]:
    items.append(value)
    return items


def _pop_oldest(entries: dict[typing.Any, typing.Any]) -> tuple[typing.Any, typing.Any]:
    for key in entries:
        return key, entries.pop(key)
    raise KeyError("popitem() of an empty dict")


def _present(value: typing.Any) -> typing.Any:
    if value is None:
        raise RuntimeError("an optional value that had to be present is None")
    return value


def _fits(value: typing.Any, kind: typing.Any) -> bool:
    """`kind` is a class, a list of alternatives, or a container's class and its items' kinds."""
    if isinstance(kind, list):
        return any(_fits(value, each) for each in kind)
    if kind in (int, float, str, tuple):
        symbolic = {torch.SymInt: int, torch.SymFloat: float}
        if isinstance(value, (bool, enum.Enum, torch.Size)) or hasattr(value, "_fields"):
            return False
        return isinstance(value, kind) or symbolic.get(type(value)) is kind
    if not isinstance(kind, tuple):
        return isinstance(value, kind)
    class_, *parts = kind
    if not isinstance(value, class_):
        return False
    if isinstance(value, tuple) and parts[-1:] != [...]:
        return len(value) == len(parts) and all(map(_fits, value, parts))
    if isinstance(value, dict) and not all(_fits(item, parts[1]) for item in value.values()):
        return False
    return all(_fits(item, parts[0]) for item in value)


def _isinstance(value: typing.Any, passing: typing.Any, failing: typing.Any) -> bool:
    if _fits(value, passing) and isinstance(value, (tuple, list, dict)) and _fits(value, failing):
        raise NotImplementedError("`isinstance` of a container whose contents do not tell its type")
    return _fits(value, passing)


def _checked(value: typing.Any, kind: typing.Any, complaint: str) -> None:
    if not _fits(value, kind):
        raise TypeError(complaint)


@contextlib.contextmanager
def _entered(manager: typing.Any) -> typing.Iterator[typing.Any]:
    """TorchScript tells `__exit__` of no exception, and lets it swallow none."""
    value = manager.__enter__()
    try:
        yield value
    finally:
        manager.__exit__(None, None, None)


def _fork(function: typing.Any, *args: typing.Any) -> typing.Any:
    """Runs at once, and keeps any exception for `wait`."""
    future: typing.Any = torch.futures.Future()
    try:
        future.set_result(function(*args))
    except Exception as error:
        future.set_exception(error)
    return future


class _Await:
    """Makes its call when it is first waited for."""

    def __init__(self, function: typing.Any, *args: typing.Any) -> None:
        self.function, self.args = function, args

    def wait(self) -> typing.Any:
        if self.function:
            self.result = self.function(*self.args)
            self.function, self.args = None, ()
        return self.result


def _error(message: str, class_name: str | None) -> Exception:
    """For an exception whose class is not built in."""
    return Exception(_printable(f"{class_name}: {message}" if class_name else message))


def _without_backward(tensor: torch.Tensor) -> torch.Tensor:
    """`heaviside` of a 0-d tensor and itself is how an archive marks a lost `backward`."""

    def refuse(gradient: torch.Tensor) -> None:
        raise NotImplementedError(
            "a gradient through a saved `autograd.Function` or backward hook: "
            "the archive does not hold its `backward`"
        )

    result = torch.heaviside(tensor, tensor)
    if result.requires_grad and not result.dim():
        result.register_hook(refuse)
    return result


def _custom(namespace: str, name: str) -> typing.Any:
    if not torch._C._dispatch_has_kernel(f"{namespace}::{name}"):
        raise NotImplementedError(f"register the operator `{namespace}::{name}` with PyTorch first")
    return getattr(getattr(torch.ops, namespace), name.partition(".")[0])
