"""Local variables."""

from __future__ import annotations

from relight.frontend.saved.sugared import Sugared


class Scope:
    """The variables that one block assigns. Those of enclosing blocks show through."""

    def __init__(self, parent: Scope | None = None) -> None:
        self.parent = parent
        self.assigned: dict[str, Sugared] = {}
        # What `find` got from the enclosing blocks, which do not change while this one is open.
        self._inherited: dict[str, Sugared | None] = {}
        # Set once control cannot reach the end of the block.
        self.has_exited = False

    def snapshot(self) -> Scope:
        """Every variable that is visible now, with the value that it has now."""
        scopes, result = [self], Scope()
        for scope in scopes:
            scopes += [scope.parent] if scope.parent else []
        for scope in reversed(scopes):
            result.assigned.update(scope.assigned)
        return result

    def find(self, name: str) -> Sugared | None:
        scope = self
        while name not in scope.assigned and name not in scope._inherited and scope.parent:
            scope = scope.parent
        found = scope.assigned.get(name) or scope._inherited.get(name)
        if scope is not self:
            self._inherited[name] = found
        return found
