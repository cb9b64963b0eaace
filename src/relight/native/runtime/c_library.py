"""The functions of the C library that routines call."""

from __future__ import annotations

from relight.native.routines.language import Address, Int32, external


@external
def malloc(size: int) -> Address:
    raise NotImplementedError


@external
def calloc(count: int, size: int) -> Address:
    raise NotImplementedError


@external
def free(memory: Address) -> None:
    raise NotImplementedError


@external
def memcpy(target: Address, source: Address, size: int) -> Address:
    raise NotImplementedError


@external
def memmove(target: Address, source: Address, size: int) -> Address:
    raise NotImplementedError


@external
def memset(target: Address, byte: Int32, size: int) -> Address:
    raise NotImplementedError


@external
def memcmp(first: Address, second: Address, size: int) -> Int32:
    raise NotImplementedError


@external
def memchr(memory: Address, byte: Int32, size: int) -> Address:
    raise NotImplementedError


@external
def strcmp(first: Address, second: Address) -> Int32:
    raise NotImplementedError


@external
def strlen(text: Address) -> int:
    raise NotImplementedError


@external
def puts(text: Address) -> Int32:
    raise NotImplementedError


@external
def exp(value: float) -> float:
    raise NotImplementedError


@external
def log(value: float) -> float:
    raise NotImplementedError


@external
def log1p(value: float) -> float:
    raise NotImplementedError
