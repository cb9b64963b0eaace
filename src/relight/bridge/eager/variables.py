"""Names a function's values. A name is used again once its value is dead, which frees that."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from relight.bridge.eager import names
from relight.ir.graph import Block, Node, User, Value
from relight.types.python import IteratorType
from relight.types.structural import TENSOR


def is_temporary(value: Value) -> bool:
    return bool(re.fullmatch(r"[_\d.]*", value.name))


class Variables:
    def __init__(self, taken: Collection[str]) -> None:
        self._taken = taken
        # For each open block, the position of each node, and the value that has each name.
        self._positions: list[dict[User, int]] = []
        self._holders: list[dict[str, Value | None]] = []
        self._last_uses: dict[Value, int] = {}

    @contextmanager
    def within(self, block: Block) -> Iterator[None]:
        self._positions.append({user: i for i, user in enumerate((*block.nodes, block))})
        self._holders.append({})
        yield
        del self._positions[-1], self._holders[-1]

    def hold(self, name: str, value: Value | None) -> str:
        """With no value, for the rest of the block."""
        self._holders[-1][name] = value
        return name

    def is_outer(self, name: str) -> bool:
        """Then nothing assigns it before this block ends."""
        return name not in self._holders[-1] and any(name in each for each in self._holders)

    def _position(self, user: User | None) -> int:
        while user not in self._positions[-1]:
            assert isinstance(user, (Node, Block))
            user = user.block if isinstance(user, Node) else user.owner
        assert user
        return self._positions[-1][user]

    def _last_use(self, value: Value) -> int:
        if value not in self._last_uses:
            positions = (self._position(user) for user, _ in value.uses)
            self._last_uses[value] = max(positions, default=-1)
        return self._last_uses[value]

    def _is_free(self, name: str, new: Value, within: bool) -> bool:
        if name not in self._holders[-1]:
            return name not in self._taken and not self.is_outer(name)
        old, at = self._holders[-1][name], new.definer
        if old is None or old.definer is at:
            return old is new
        now = self._position(at)
        if within and self._last_use(old) == now:
            return all(user is at or self._position(user) < now for user, _ in old.uses)
        return self._last_use(old) <= now

    def finished_iterators(self, node: Node) -> list[str]:
        """CPython closes a generator that has no name as soon as its loop is left."""
        return [
            name
            for name, value in self._holders[-1].items()
            if value and isinstance(value.type, IteratorType) and not value.name
            if self._last_use(value) == self._position(node) and value.definer is not node
        ]

    def define(self, value: Value, within: bool = False) -> str:
        """Names a node's output. With `within`, it is assigned before the node's blocks run."""
        base = "x" if value.type is TENSOR else "value"
        if not is_temporary(value):
            base = names.spelled(value.name)
            # Saved code numbers the assignments to a variable.
            stem = re.sub(r"_?\d+$", "", base)
            base = stem if any(stem in each for each in self._holders) else base
        candidates = (f"{base}_{i}" if i > 1 else base for i in range(1, 1 << 62))
        return self.hold(next(n for n in candidates if self._is_free(n, value, within)), value)

    def fresh(self, hint: str) -> str:
        return self.hold(names.unused(hint, self._taken, *self._holders), None)
