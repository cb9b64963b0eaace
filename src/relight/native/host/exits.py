"""The two ways in which a node's native code hands the node to the Python engine."""

from __future__ import annotations

from relight.native.llvm.builder import Function, Val


class Exits:
    """The code must take either exit before it has changed anything.

    To *fail* says that the node is sure to raise. That path never comes back, so it costs a hot
    loop nothing but the test. After it *declines*, the code goes on with what Python gives.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        # Each exit's label, once something jumps to it.
        self.failed: str | None = None
        self.declined: str | None = None

    def fail_if(self, condition: Val) -> None:
        if condition.ref != "false":
            self.failed = self.failed or self.function.labels(1)[0]
            self.function.jump_if(condition, self.failed)

    def decline_if(self, condition: Val) -> None:
        if condition.ref != "false":
            self.declined = self.declined or self.function.labels(1)[0]
            self.function.jump_if(condition, self.declined)

    @property
    def declining(self) -> Exits:
        """For a part of the work whose failure need not be the node's."""
        return _Declining(self)


class _Declining(Exits):
    def __init__(self, exits: Exits) -> None:
        self.function, self._exits = exits.function, exits

    def fail_if(self, condition: Val) -> None:
        self._exits.decline_if(condition)

    decline_if = fail_if
