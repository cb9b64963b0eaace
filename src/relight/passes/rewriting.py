"""The one driver of rewrites. It owns the walk, the use lists and the source spans."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from relight.ir import kinds
from relight.ir.graph import Block, Graph, Node, User, Value
from relight.ir.pacing import give_way
from relight.passes.aliasing import Aliases, mark_read_only
from relight.passes.effects import Effect, is_plain, own_effects
from relight.tensor.core import Tensor
from relight.types.structural import ListType, Type, alternatives
from relight.types.subtyping import is_generic
from relight.values.conformance import conforms, type_of
from relight.values.traversal import reachable

# What stands for a node's outputs from now on, or None to leave the node be.
Replacement = Sequence[Value] | None
Rule = Callable[[Node, "Rewriter"], Replacement]

_MOST_ITEMS_REBUILT = 64


class Rewriter:
    """Offers each node to `rule`, in program order. New nodes go in front of that node."""

    def __init__(self, rule: Rule, aliases: Aliases | None = None) -> None:
        self._rule = rule
        self._aliases = aliases
        self._has_changed = False
        self._current: list[Node] = []

    @property
    def aliases(self) -> Aliases:
        assert self._aliases
        return self._aliases

    def run(self, graph: Graph) -> bool:
        """Whether anything changed."""
        self._move(graph, graph)
        return self._has_changed

    def emit(self, new: Node) -> Value:
        node = self._current[-1]
        assert node.block
        new.span, new.inlined = node.span, node.inlined
        return node.block.append(new).output

    def splice(self, block: Block) -> list[Value]:
        """Moves the block's nodes here, rewriting them too, and gives what it returns."""
        target = self._current[-1].block
        assert target
        self._move(block, target)
        results = list(block.returns)
        block.drop_inputs()
        return results

    def constant(self, contents: Any, type_: Type) -> Value:
        """A value for `contents`, which must never be written, unless `is_rebuilt` says so."""
        fitting = [part for part in alternatives(type_) if conforms(contents, part)]
        if not isinstance(contents, (tuple, list, dict)):
            type_ = type_of(contents)
        elif len(fitting) == 1:
            type_ = fitting[0]
        if is_rebuilt(contents, type_):
            items = [self.constant(item, type_.parts[0]) for item in contents]
            return self.emit(Node(kinds.LIST_CONSTRUCT, items, [type_]))
        node = Node.constant(contents, type_)
        if not is_plain(type_):
            make_weight(node)
        return self.emit(node)

    def substitute(self, old: Value, new: Value) -> None:
        """`new` may have a narrower type; readers that would notice get it through a cast."""
        if self._aliases:
            self._aliases.inherit(new, old)
        if new.type != old.type and (exact := [u for u in old.uses if needs_exact_type(*u)]):
            widened = self.emit(Node(kinds.CAST, [new], [old.type]))
            for user, index in exact:
                user.replace_input(index, widened)
        if not new.name and not new.is_constant:
            new.name = old.name
        old.replace_uses_with(new)

    def _move(self, source: Block, target: Block) -> None:
        # The list is built afresh, since editing it node by node would take quadratic time.
        nodes, source.nodes = source.nodes, []
        for node in nodes:
            give_way()
            node.block = target
            self._current.append(node)
            replacement = self._rule(node, self)
            if replacement is None:
                for block in node.blocks:
                    self._move(block, block)
                target.nodes.append(node)
            else:
                for old, new in zip(node.outputs, replacement, strict=True):
                    self.substitute(old, new)
                node.discard()
                self._has_changed = True
            self._current.pop()


class RuleSet:
    """A pass made of rules, each for some kinds of node. The first that answers is applied."""

    def __init__(self) -> None:
        self._rules: dict[str, list[Rule]] = {}

    def rule(self, *node_kinds: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for kind in node_kinds:
                self._rules.setdefault(kind, []).append(rule)
            return rule

        return register

    def __call__(self, graph: Graph) -> bool:
        return Rewriter(self._apply, Aliases(graph)).run(graph)

    def _apply(self, node: Node, rewriter: Rewriter) -> Replacement:
        answers = (rule(node, rewriter) for rule in self._rules.get(node.kind, ()))
        return next((answer for answer in answers if answer is not None), None)


def is_rebuilt(contents: Any, type_: Type) -> bool:
    """Short lists are built on each call: a plan would have to guard a shared one's contents."""
    return isinstance(type_, ListType) and len(contents) <= _MOST_ITEMS_REBUILT


def make_weight(constant: Node) -> None:
    """Tells the passes, and native plans, that the constant never changes."""
    mark_read_only(constant)
    for part in reachable(constant.output.constant):
        if isinstance(part, Tensor):
            part.fix()


def needs_exact_type(user: User, index: int) -> bool:
    """A narrower argument could change what a type variable means, or which method is named."""
    if not isinstance(user, Node) or user.kind in ("aten::__is__", "aten::__isnot__"):
        return False
    if user.kind in kinds.ALL:
        return index == 0 and Effect.CALLS in own_effects(user)
    if not user.schema:
        return True
    formals = user.schema.arguments
    is_first_generic = not any(is_generic(formal.type) for formal in formals[:index])
    return index < len(formals) and is_generic(formals[index].type) and is_first_generic
