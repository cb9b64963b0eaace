"""Local variables."""

from __future__ import annotations

from relight.frontend.saved.sugared import Sugared


class Scope:
    """The variables that one block assigns. Those of enclosing blocks show through."""

    def __init__(self, parent: Scope | None = None) -> None:
        self.parent = parent
        self.assigned: dict[str, Sugared] = {}
        # Set once control cannot reach the end of the block.
        self.has_exited = False

    def snapshot(self) -> Scope:
        """Every variable that is visible now, with the value that it has now."""
        result = self.parent.snapshot() if self.parent else Scope()
        result.assigned.update(self.assigned)
        return result

    def find(self, name: str) -> Sugared | None:
        scope: Scope | None = self
        while scope:
            if name in scope.assigned:
                return scope.assigned[name]
            scope = scope.parent
        return None
