"""Finds the stretches of a block, and has each translated when it is hot."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from relight.errors.faults import note_fault
from relight.interpreter.stretches.members import Role, role_of
from relight.ir import kinds
from relight.ir.graph import Block, Node, Value
from relight.tensor.primitive import current_tracer

# A translation costs about as much as this many runs gain by it.
HOT_RUNS = 32
# The operators that index by tensors are so slow that a run with one counts as this many.
_WEIGHT_OF_INDEXING = 4
_MOST_TRANSLATIONS = 6

# From a stretch's inputs to a tuple of its outputs, or to None if it gives up.
Runner = Callable[..., tuple[Any, ...] | None]
_LITERALS = (type(None), bool, int, float, str)


def is_literal(value: Value) -> bool:
    return value.is_constant and type(value.constant) in _LITERALS


class Stretch:
    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        inside, made = set(nodes), [node.output for node in nodes]
        read = dict.fromkeys(value for node in nodes for value in node.inputs)
        known = set(made)
        self.inputs = [value for value in read if value not in known and not is_literal(value)]
        self.outputs = [v for v in made if any(user not in inside for user, _ in v.uses)]


def divided(block: Block) -> Iterator[Node | Stretch]:
    """The block in order, except that constants may come early."""
    pending: list[Node] = []
    worthwhile = 0
    for node in block.nodes:
        if node.kind == kinds.CONSTANT:
            yield node
            continue
        role = role_of(node)
        if role:
            pending.append(node)
            worthwhile = worthwhile if role is Role.SERVES else len(pending)
        if role in (None, Role.WRITES):
            yield from _split(pending, worthwhile)
            pending, worthwhile = [], 0
        if not role:
            yield node
    yield from _split(pending, worthwhile)


def _split(nodes: list[Node], count: int) -> list[Node | Stretch]:
    return [Stretch(nodes[:count]), *nodes[count:]] if count else [*nodes]


class Site:
    """Stands where the next translation will, and counts the runs that reach it."""

    def __init__(
        self, stretch: Stretch, function_name: str, install: Callable[[Runner], None]
    ) -> None:
        self._stretch = stretch
        self._function_name = function_name
        self._install = install
        self._runs = self._attempts = 0
        indexes = any(node.kind.startswith("aten::index") for node in stretch.nodes)
        self._weight = _WEIGHT_OF_INDEXING if indexes else 1

    def run(self, *inputs: Any) -> tuple[Any, ...] | None:
        if current_tracer() is not None or self._attempts >= _MOST_TRANSLATIONS:
            return None
        self._runs += self._weight
        if self._runs < HOT_RUNS << self._attempts:
            return None
        from relight.interpreter.stretches.translation import translate

        self._attempts += 1
        try:
            translated = translate(self._stretch, self._function_name, inputs)
        except Exception as error:
            note_fault(error, "translating a stretch")
            return None
        if not translated:
            return None
        runner, set_next = translated
        # One that gives up on the very inputs that it was made for would only be in the way.
        if (outputs := runner(*inputs)) is not None:
            set_next(self.run)
            install, self._install = self._install, set_next
            install(runner)
        return outputs
