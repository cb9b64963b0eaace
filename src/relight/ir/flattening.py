"""Rewrites branches that are nested very deeply, as a long `elif` chain's are, as a sequence.

Every pass and engine recurses over blocks, and Python compiles only 100 levels of them. So the work
in a *tall* block moves out, under a flag that says whether the block would have been entered:

    if a:                        in_else = not a
        y = f()                  if in_else:
    else:                            z = g()
        z = g()          ->      ...                    (the rest of the block, likewise)
        ...                      y = f() if a else w
        y = w
"""

from __future__ import annotations

from collections.abc import Iterator

from relight.ir import kinds
from relight.ir.graph import Block, Node, User, Value
from relight.types.structural import BOOL

# With two levels more for each of the 20 loops that Python can nest, this stays under 100.
_MOST_LEVELS = 48


def flatten_branches(graph: Block) -> None:
    heights: dict[Block, int] = {}
    for block in reversed(_blocks_from(graph)):
        inner = (heights[each] + 1 for node in block.nodes for each in node.blocks)
        heights[block] = max(inner, default=0)
    tall = {block for block, height in heights.items() if height > _MOST_LEVELS}
    for block in reversed(heights):
        # The body of a loop stays where it is, and is flattened within.
        if block in tall and not (block.owner and block.owner.kind == kinds.IF):
            _Flattener(block, tall).run()


def _blocks_from(root: Block) -> list[Block]:
    """Each comes before those within it."""
    blocks = [root]
    for block in blocks:
        blocks += [each for node in block.nodes for each in node.blocks]
    return blocks


class _Flattener:
    def __init__(self, root: Block, tall: set[Block]) -> None:
        self._root, self._tall = root, tall

    def run(self) -> None:
        pending = [self._dissolve(self._root, None)]
        while pending:
            if inner := next(pending[-1], None):
                pending.append(self._dissolve(*inner))
            else:
                pending.pop()

    def _dissolve(self, block: Block, flag: Value | None) -> Iterator[tuple[Block, Value]]:
        """Moves its nodes to the root. Yields each tall branch, which has to be moved next."""
        nodes, block.nodes, run = block.nodes, [], list[Node]()
        for node in nodes:
            node.block = None
            if node.kind != kinds.IF or self._tall.isdisjoint(node.blocks):
                run.append(node)
                continue
            test = Node(kinds.IF, node.inputs, [BOOL, BOOL], node.span)
            for answers in ((True, False), (False, True)):
                branch = test.add_block()
                for answer in answers:
                    branch.add_return(branch.append(Node.constant(answer, BOOL)).output)
            flags, run = self._emit([*run, test], flag, test.outputs), []
            branches = [*zip(node.blocks, flags)]
            yield from (each for each in branches if each[0] in self._tall)
            # What is left picks the results. A short branch is still in it, and so has to be first.
            branches.sort(key=lambda each: each[0] in self._tall)
            node.blocks = [branch for branch, _ in branches]
            node.replace_input(0, branches[0][1])
            self._root.append(node)
        self._emit(run, flag, [])

    def _emit(self, run: list[Node], flag: Value | None, flags: list[Value]) -> list[Value]:
        """Puts nodes under `flag`. Gives what stands for the `flags` that they make."""
        if flag is None or not run:
            for node in run:
                self._root.append(node)
            return flags
        guard = self._root.append(Node(kinds.IF, [flag], (), run[0].span))
        taken, skipped = guard.add_block(), guard.add_block()
        for node in run:
            taken.append(node)
        inside: set[User] = {
            user for block in _blocks_from(taken) for user in (block, *block.nodes)
        }

        def export(value: Value, otherwise: Node) -> Value:
            taken.add_return(value)
            skipped.add_return(skipped.append(otherwise).output)
            return guard.add_output(value.type, value.name)

        for node, value in [(each, output) for each in run for output in each.outputs]:
            if later := [use for use in value.uses if use[0] not in inside]:
                if node.kind in (kinds.CONSTANT, kinds.UNINITIALIZED):
                    outer = self._root.append(node.copy({})).output
                else:
                    outer = export(value, Node(kinds.UNINITIALIZED, (), [value.type]))
                for user, index in later:
                    user.replace_input(index, outer)
        return [export(each, Node.constant(False, BOOL)) for each in flags]
