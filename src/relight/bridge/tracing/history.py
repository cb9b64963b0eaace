"""Finds out whether a trace stays right on later calls, by running the Python code a few times.

A trace keeps what the code writes to tensors, and forgets the rest: each of its calls starts from
the Python state of the first. So the code is run both ways, remembering and forgetting, on the
example, on other values and on other sizes, and the two must agree. State that goes on changing,
such as a counter, might matter only much later. It is replaced by an `Unknown`, which raises if it
is put to any use.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from relight.bridge.tracing import nests
from relight.bridge.tracing.holders import WHOLE, Change, are_alike
from relight.bridge.tracing.recording import Recording
from relight.bridge.tracing.snapshots import Snapshot
from relight.bridge.tracing.state import Slot, State
from relight.bridge.tracing.targets import Target
from relight.bridge.tracing.unknowns import changing_state, known, spreading_through_builtins
from relight.bridge.values import mapped
from relight.errors import CompileError, raise_if_from_handler

# Two runs of one program differ only where a kernel rounds by its operand's length or alignment.
_TOLERANCE = 1e-5
# The scales of the random values that stand in for an example's floats.
_SCALES = (1.0, 30.0)


class Call(NamedTuple):
    method: str
    tensors: Sequence[Any]


class Failure(NamedTuple):
    error: Exception


class History:
    def __init__(
        self, targets: Mapping[str, Target], recordings: dict[str, Recording], state: State
    ) -> None:
        self._targets, self._recordings, self._state = targets, recordings, state
        self._examples = [Call(name, each.examples) for name, each in recordings.items()]
        self._changes = [change for each in recordings.values() for change in each.changes]
        self._assigned = {slot for each in recordings.values() for slot in each.assigned}
        self._caches: set[Slot] = set()

    def vetted(self) -> dict[str, Recording]:
        """The recordings, each with what it has to check to stay right. Raises if nothing would."""
        differentiates = any(each.differentiates for each in self._recordings.values())
        with torch.random.fork_rng(devices=[]), torch.set_grad_enabled(differentiates):
            has_cache = bool(self._changes or self._assigned) and self._check_state()
            return {
                call.method: recording._replace(
                    assigned={s: v for s, v in recording.assigned.items() if s not in self._caches},
                    fixed_sizes=self._sizes_to_fix(call) if has_cache else [],
                    modes=recording.modes if self._depends_on_mode(call) else [],
                )
                for call, recording in zip(self._examples, self._recordings.values())
            }

    @property
    def _recorded(self) -> set[tuple[int, Any]]:
        """The places whose assignments the trace makes too."""
        return {slot.change.place for slot in self._assigned - self._caches}

    def _check_state(self) -> bool:
        """Raises if calls of one size can go wrong. Says whether the code reads a cache."""
        with self._state.restoring():
            self._run(self._examples)
            # A tensor that a second call does not assign again is a cache. The trace computes it
            # in every call, as the first did, and so has no need to keep it.
            first = {slot: slot.table.get(slot.name) for slot in self._assigned}
            self._run(self._examples)
            self._caches = {s for s, tensor in first.items() if s.table.get(s.name) is tensor}
        self._changes += [slot.change for slot in self._caches]
        if not self._changes:
            return False
        rounds = [[_varied(call, scale) for call in self._examples] for scale in _SCALES]
        pairs = itertools.chain(*itertools.permutations(self._examples, 2))
        calls = [*self._examples, *itertools.chain(*reversed(rounds)), *pairs, *self._examples]
        with self._state.restoring():
            expected = self._run(calls)
        unsteady = self._unsteady(rounds)
        if unsteady and (error := self._use_of(unsteady, calls, expected)):
            raise error
        if not _agree(self._forgetting(calls), expected):
            raise changing_state(change.name for change in self._changes)
        return self._use_of([*self._changes, *unsteady], calls, expected) is not None

    def _unsteady(self, rounds: list[list[Call]]) -> list[Change]:
        """The state that a second call changes again, or that other values would leave unlike."""
        state = self._state
        found: dict[tuple[int, Any], Change] = {}
        with state.restoring():
            self._run(self._examples)
            filled = Snapshot(state.roots, state.python)
            for is_first, calls in itertools.product((False, True), (self._examples, *rounds)):
                if is_first:
                    filled.restore()
                    state.python.restore()
                if not any(isinstance(each, Failure) for each in self._run(calls, seed=1 << 8)):
                    found |= {change.place: change for change in filled.changes()}
            filled.restore()
        return [change for place, change in found.items() if place not in self._recorded]

    def _use_of(
        self, changes: list[Change], calls: list[Call], expected: list[Any]
    ) -> CompileError | None:
        """The refusal to give if what the first calls leave in these places affects later ones."""
        state, count = self._state, len(self._examples)
        with state.restoring():
            self._run(calls[:count])
            filled = Snapshot(state.roots, state.python)
            changes = filled.counterparts(changes)
            filled.hide(changes)
            with spreading_through_builtins():
                actual = self._run(calls[count:], seed=count)
            hidden = {change.place for change in changes if change.key is WHOLE}
            # The code has some way to these that is out of sight.
            escaped = [each for each in filled.changes() if each.place in hidden]
            filled.restore()
        for outcome in actual:
            if isinstance(outcome, Failure) and isinstance(outcome.error, CompileError):
                return outcome.error
        if escaped or not _agree(actual, expected[count:]):
            return changing_state(change.name for change in escaped or changes)
        return None

    def _sizes_to_fix(self, example: Call) -> list[tuple[int, int]]:
        """Each as an argument's leaf and a dimension. A cache may fit the example's size alone."""
        sizes = [(i, dim) for i, each in enumerate(example.tensors) for dim in range(each.dim())]
        # Arguments may have to grow together, as tokens and their mask do.
        groups = [tuple(each for each in sizes if each[1] == dim) for _, dim in sizes]
        free: set[tuple[int, int]] = set()
        stale: set[tuple[int, int]] = set()
        with self._state.restoring():
            if not isinstance(self._run([varied := _varied(example, 1.0)])[0], Failure):
                example = varied
        for group in dict.fromkeys([*((size,) for size in sizes), *groups]):
            larger, smaller = (_resized(example, group, each) for each in (_doubled, _halved))
            for calls in ([larger, example], [example, smaller]):
                with self._state.restoring():
                    expected = self._run(calls)
                if any(isinstance(each, Failure) for each in expected):
                    continue
                if not _agree(self._forgetting(calls), expected):
                    stale.update(group if len(group) == 1 or stale.isdisjoint(group) else ())
                elif any(a.shape != b.shape for a, b in zip(*(call.tensors for call in calls))):
                    free.update(group)
                break
        return [size for size in sizes if size in stale or size not in free]

    def _depends_on_mode(self, example: Call) -> bool:
        """Many layers read `training` to no effect, as one with a dropout rate of 0 does."""
        modules = self._recordings[example.method].modes
        outcomes = []
        for is_switched in (False, True) if modules else ():
            with self._state.restoring():
                for module in modules:
                    module.training = bool(module.training) != is_switched
                outcomes += self._run([_varied(example, 1.0)])
        return any(isinstance(each, Failure) for each in outcomes) or not _agree(
            outcomes[:1], outcomes[1:]
        )

    def _forgetting(self, calls: list[Call]) -> list[Any]:
        """What the trace does."""
        outcomes = []
        with self._state.restoring():
            for seed, call in enumerate(calls):
                outcomes += self._run([call], seed)
                self._state.python.restore(kept=self._recorded)
        return outcomes

    def _run(self, calls: list[Call], seed: int = 0) -> list[Any]:
        """Each call's outcome. Each has a seed of its own, to show up a cache of random numbers."""
        outcomes: list[Any] = []
        for number, call in enumerate(calls, seed):
            torch.default_generator.manual_seed(number)
            try:
                outcomes.append(self._outcome(call))
            except Exception as error:
                raise_if_from_handler(error)
                outcomes.append(Failure(error))
        return outcomes

    def _outcome(self, call: Call) -> Any:
        """The result, the arguments, the buffers, and how far the random stream has moved."""
        copies = [tensor.detach().clone() for tensor in call.tensors]
        given = nests.filled(self._recordings[call.method].arguments, copies)
        result = self._targets[call.method].call(given)
        slots = (slot for slot in self._state.slots if slot not in self._caches)
        buffers = [slot.owner._buffers.get(slot.name) for slot in slots]
        outcome = result, given, buffers, torch.randint(1 << 30, ())
        return mapped(outcome, lambda v: v.clone() if torch.is_tensor(v) else known(v))


def _agree(actual: list[Any], expected: list[Any]) -> bool:
    return all(
        type(a) is type(b) if isinstance(a, Failure) else are_alike(a, b, _TOLERANCE)
        for a, b in zip(actual, expected)
    )


def _varied(call: Call, scale: float) -> Call:
    """With other values, since examples are often zeros. Ints stay fit to be indices."""
    random = torch.Generator().manual_seed(int(scale))

    def vary(tensor: Any) -> Any:
        if tensor.is_floating_point() or tensor.is_complex():
            return (torch.randn(tensor.shape, generator=random) * scale).to(tensor.dtype)
        if scale == 1 and tensor.any():
            return tensor.flatten().roll(1).view(tensor.shape)
        return torch.randint(2, tensor.shape, generator=random).to(tensor.dtype)

    return Call(call.method, [vary(tensor) for tensor in call.tensors])


def _resized(
    call: Call, sizes: Sequence[tuple[int, int]], resize: Callable[[Any, int], Any]
) -> Call:
    tensors = list(call.tensors)
    for index, dim in sizes:
        tensors[index] = resize(tensors[index], dim)
    return Call(call.method, tensors)


def _doubled(tensor: Any, dim: int) -> Any:
    return torch.cat([tensor, tensor.flip(dim)], dim)


def _halved(tensor: Any, dim: int) -> Any:
    return tensor.narrow(dim, 0, (tensor.size(dim) + 1) // 2)
