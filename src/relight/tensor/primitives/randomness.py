"""Random numbers, drawn from a Mersenne Twister in the way that PyTorch's CPU kernels do.

A generator's state is plain memory, which both engines change under its lock. To a plan it is one
more tensor of state, and a draw is two pure primitives: the values, and the state after them. So a
plan keeps draws in order as it does any writes, and one that fails has drawn nothing.
"""

from __future__ import annotations

import contextlib
import ctypes
import enum
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, cast

import numpy as np

from relight.tensor.array_counter import reserve
from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import INT32, INT64, DType
from relight.tensor.modes import HAS_TORCH_CALLER
from relight.tensor.primitive import Form, forbid_tracing, primitive
from relight.tensor.primitives.movement import full, literal, write

# The Box-Muller transform pairs each of the first half of a block with one of the second.
BLOCK = 16
# A state's int32 words: the key, the position in it, and whether there is a spare normal number.
# That number is a float64, in the last two.
KEY_WORDS, STATE_WORDS = 624, 628
_HAS_SPARE = KEY_WORDS + 1


class Draw(enum.IntEnum):
    # Ints of 32 and of 64 random bits, modulo a bound.
    NARROW = 0
    WIDE = 1
    # From 0 up to 1, with the digits of float32 and of float64.
    SINGLE = 2
    DOUBLE = 3
    PERMUTATION = 4
    # Normal numbers one by one, and then as PyTorch fills a contiguous tensor of each precision.
    NORMAL = 5
    HALF_BLOCKS = 6
    SINGLE_BLOCKS = 7
    DOUBLE_BLOCKS = 8


def _state_of(seed: int) -> Array:
    # Only NumPy's legacy class seeds the state by the original recipe.
    _, key, position, *_ = np.random.RandomState(seed & 0xFFFFFFFF).get_state()
    state = np.zeros(STATE_WORDS, np.uint32)
    state[:KEY_WORDS], state[KEY_WORDS] = key, position
    return state.view(np.int32)


class Generator:
    def __init__(self, state: Array) -> None:
        self.state = np.array(state)
        self.lock = threading.RLock()
        self._bits = np.random.MT19937(0)
        # NumPy's own state is the key and the position. Its `state` property takes 30 us to set.
        memory = (ctypes.c_int32 * _HAS_SPARE).from_address(self._bits.ctypes.state_address)
        self._working = np.frombuffer(memoryview(memory), np.int32)
        assert self._working[KEY_WORDS] == self._bits.state["state"]["pos"]
        self._spare = self.state[-2:].view(np.float64)

    def load(self) -> None:
        """Brings `state` up to date, if the stream is kept elsewhere. The lock has to be held."""

    def store(self) -> None:
        """The reverse of `load`, after a draw."""

    @contextlib.contextmanager
    def _drawing(self) -> Iterator[None]:
        with self.lock:
            self.load()
            yield
            self.store()

    def snapshot(self) -> Array:
        with self.lock:
            self.load()
            return self.state.copy()

    def reseed(self, seed: int) -> None:
        with self._drawing():
            self.state[:] = _state_of(seed)

    def draw(self, kind: Draw, count: int, bound: int = 0) -> Array:
        """`bound` is read as unsigned, and 0 stands for 2**64."""
        with self._drawing():
            match kind:
                case Draw.NARROW | Draw.WIDE:
                    words = self._integers(count, kind is Draw.WIDE)
                    return (words % (bound % (1 << 64)) if bound else words).view(np.int64)
                case Draw.SINGLE | Draw.DOUBLE:
                    return self._uniform(count, kind is Draw.DOUBLE)
                case Draw.PERMUTATION:
                    return self._permutation(count)
            if kind is Draw.NORMAL or count < BLOCK:
                return self._normal(count)
            return self._normal_in_blocks(count, kind)

    def poisson(self, rates: list[float]) -> list[int]:
        with self._drawing():
            return [*map(self._poisson, rates)]

    def _integers(self, count: int, is_wide: bool) -> Array:
        reserve(count)
        self._working[:] = self.state[:_HAS_SPARE]
        words: Array = self._bits.random_raw(2 * count if is_wide else count)
        self.state[:_HAS_SPARE] = self._working
        return words[::2] << 32 | words[1::2] if is_wide else words

    def _uniform(self, count: int, is_double: bool = True) -> Array:
        digits, dtype = (53, np.float64) if is_double else (24, np.float32)
        whole: Array = (self._integers(count, is_double) & (1 << digits) - 1).astype(dtype)
        return whole / (1 << digits)

    def _permutation(self, count: int) -> Array:
        reserve(count)
        choices = np.arange(count, 1, -1, dtype=np.uint64)
        order = list(range(count))
        for place, distance in enumerate((self._integers(len(choices), False) % choices).tolist()):
            order[place], order[place + distance] = order[place + distance], order[place]
        return np.array(order, np.int64)

    def _normal(self, count: int) -> Array:
        """Normal numbers are drawn in pairs, and one left over is kept for the next draw."""
        spare = self._spare[: self.state[_HAS_SPARE]]
        turns, tails = self._uniform((count - len(spare) + 1) // 2 * 2).reshape(-1, 2).T
        values = np.concatenate([spare, np.stack(_box_muller(turns, tails), 1).ravel()])
        self.state[_HAS_SPARE] = has_spare = len(values) > count
        if has_spare:
            self._spare[0] = values[-1]
        return values[:count]

    def _normal_in_blocks(self, count: int, kind: Draw) -> Array:
        """Where blocks do not cover the tensor, its last 16 are drawn again."""
        covered, is_double = count - count % BLOCK, kind is Draw.DOUBLE_BLOCKS
        uniform = self._uniform(covered if kind is Draw.HALF_BLOCKS else count, is_double)
        values = _normal_blocks(uniform[:covered])
        if covered == count:
            return values
        last = _normal_blocks(self._uniform(BLOCK, is_double))
        return np.concatenate([values[: count - BLOCK], last])

    def _poisson(self, rate: float) -> int:
        if rate >= 10:
            return self._poisson_by_rejection(rate)
        count, product, limit = 0, 1.0, math.exp(-rate)
        while rate and (product := product * self._uniform(1)[0]) > limit:
            count += 1
        return count

    def _poisson_by_rejection(self, rate: float) -> int:
        """Hormann's transformed rejection with a squeeze (1993), whose constants these are."""
        b = 0.931 + 2.53 * math.sqrt(rate)
        a, scale = -0.059 + 0.02483 * b, 1.1239 + 1.1328 / (b - 3.4)
        while True:
            u, v = self._uniform(2) - (0.5, 0)
            margin = 0.5 - abs(u)
            count: int = math.floor((2 * a / margin + b) * u + rate + 0.43)
            if margin >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
                return count
            if count >= 0 and (margin >= 0.013 or v <= margin):
                log_mass = count * math.log(rate) - rate - math.lgamma(count + 1)
                if np.log(v * scale / (a / margin**2 + b)) <= log_mass:
                    return count


class TorchGenerator(Generator):
    """Draws from the stream of PyTorch's CPU generator, in a process that has imported torch."""

    # Places among the int32 words of `torch.get_rng_state()`, whose layout checkpoints rely on.
    # Each word of its key is widened to 64 bits.
    _LEFT, _NEXT, _KEY, _SPARE, _HAS_SPARE = 2, 4, slice(6, 1254, 2), slice(1256, 1258), 1260

    def __init__(self) -> None:
        super().__init__(np.zeros(STATE_WORDS, np.int32))
        self._theirs = sys.modules["torch._C"].default_generator
        self._tensor = self._theirs.get_state()
        self._bytes = self._tensor.numpy()
        self._words = self._bytes.view(np.int32)

    def load(self) -> None:
        state, words = self.state, self._words
        self._bytes[:] = self._theirs.get_state().numpy()
        state[:KEY_WORDS], state[KEY_WORDS] = words[self._KEY], KEY_WORDS + 1 - words[self._LEFT]
        state[_HAS_SPARE], state[-2:] = words[self._HAS_SPARE], words[self._SPARE]

    def store(self) -> None:
        state, words = self.state, self._words
        words[self._KEY], words[self._NEXT] = state[:KEY_WORDS], state[KEY_WORDS]
        words[self._LEFT] = KEY_WORDS + 1 - state[KEY_WORDS]
        words[self._HAS_SPARE], words[self._SPARE] = state[_HAS_SPARE], state[-2:]
        self._theirs.set_state(self._tensor)


def _box_muller(turns: Array, tails: Array) -> tuple[Array, Array]:
    radius, angle = np.sqrt(-2 * np.log1p(-tails)), 2 * math.pi * turns
    return radius * np.cos(angle), radius * np.sin(angle)


def _normal_blocks(uniform: Array) -> Array:
    halves = uniform.reshape(-1, 2, BLOCK // 2)
    return np.stack(_box_muller(halves[:, 1], halves[:, 0]), 1).ravel()


@primitive(lambda state, kind, count, dtype, bound: Form(dtype, (count,)))
def random_values(state: Tensor, kind: Draw, count: int, dtype: DType, bound: int) -> Array:
    return Generator(state.array).draw(kind, count, bound)


@primitive(lambda state, kind, count: Form(INT32, (STATE_WORDS,)))
def state_after(state: Tensor, kind: Draw, count: int) -> Array:
    generator = Generator(state.array)
    generator.draw(kind, count)
    return generator.state


@primitive(lambda state, seed: Form(INT32, (STATE_WORDS,)))
def seeded_state(state: Tensor, seed: Tensor) -> Array:
    """It takes the old state only so that the draws after a constant seed are not folded."""
    return _state_of(seed.array.item())


@primitive(lambda weights: Form(weights.dtype, weights.sizes))
def running_shares(weights: Tensor) -> Any:
    """Running totals of each row over its sum. PyTorch's `multinomial` adds in the same dtype."""
    totals = np.cumsum(weights.array, -1)
    return totals / totals[..., -1:]


_PRIVATE: ContextVar[Generator | None] = ContextVar("private_generator", default=None)
# While a call is recorded: gives the stand-in for the generator's state.
RECORDED_STATE: ContextVar[Callable[[], Tensor] | None] = ContextVar("recorded_state", default=None)
# The process's own, and the one for calls that are given torch tensors.
_SHARED: dict[bool, Generator] = {}


def _shared(is_torchs: bool = False) -> Generator:
    if is_torchs not in _SHARED:
        seed = int.from_bytes(os.urandom(4), "little")
        _SHARED.setdefault(is_torchs, TorchGenerator() if is_torchs else Generator(_state_of(seed)))
    return _SHARED[is_torchs]


def seed_process(seed: int) -> None:
    _shared().reseed(seed)
    if torch := sys.modules.get("torch._C"):
        torch.default_generator.manual_seed(seed)


def _renew_lock() -> None:
    """In a forked child, which lacks the thread that may have held it."""
    for generator in _SHARED.values():
        generator.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def current_generator(has_torch_caller: bool = False) -> Generator:
    """Native code may know of a torch caller before `HAS_TORCH_CALLER` is set."""
    return _PRIVATE.get() or _shared(has_torch_caller or HAS_TORCH_CALLER.get())


def source(generator: Generator | None) -> Generator:
    """The generator, for a draw that no plan can make. By default it is the process's own."""
    forbid_tracing("it draws as many random numbers as its values call for")
    return generator or current_generator()


def draw(
    generator: Generator | None, kind: Draw, count: int, dtype: DType, bound: int = 0
) -> Tensor:
    """The next values of the stream, in a line. Only normal ones have a choice of `dtype`."""
    if generator or not (recorded := RECORDED_STATE.get()):
        return literal(source(generator).draw(kind, count, bound), dtype)
    values = random_values(state := recorded(), kind, count, dtype, bound)
    write(state, state_after(state, kind, count))
    return values


def reseed(seed: Tensor | int) -> None:
    if recorded := RECORDED_STATE.get():
        number = seed if isinstance(seed, Tensor) else full(Form(INT64, ()), seed)
        write(state := recorded(), seeded_state(state, number))
    else:
        source(None).reseed(cast(int, seed))


def draw_privately() -> None:
    """Makes this context draw from a copy of the process's stream, which stays as it is."""
    _PRIVATE.set(Generator(_shared().snapshot()))
