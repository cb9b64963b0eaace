"""Small local rewrites. A rule gives what replaces the node's outputs, or None."""

from __future__ import annotations

from collections.abc import Sequence

from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Node, Value
from relight.passes.aliasing import is_read_only
from relight.passes.rewriting import Replacement, Rewriter, RuleSet, needs_exact_type
from relight.types import structural as types
from relight.types.structural import BOOL, INT, NONE, TENSOR, Type, alternatives
from relight.types.subtyping import is_subtype

peephole = RuleSet()

# A value that has one of these types has no other of them.
_DISTINCT = (TENSOR, INT, types.FLOAT, BOOL, types.STR, NONE)
# The operand that changes nothing, and whether it may also come first.
_NEUTRAL = {
    "aten::add": (0, True),
    "aten::sub": (0, False),
    "aten::mul": (1, True),
    "aten::floordiv": (1, False),
}


def _made_by(value: Value, kind: str) -> Node | None:
    maker = value.definer
    return maker if isinstance(maker, Node) and maker.kind == kind else None


def _is(value: Value, number: int) -> bool:
    return value.is_constant and value.constant == number


def _before_widening(value: Value) -> Value:
    while (cast := _made_by(value, kinds.CAST)) and is_subtype(cast.inputs[0].type, value.type):
        value = cast.inputs[0]
    return value


def _fitting(values: Sequence[Value], node: Node) -> Replacement:
    wanted = [output.type for output in node.outputs]
    fits = len(values) == len(wanted) and all(map(is_subtype, (v.type for v in values), wanted))
    return values if fits else None


def _items(sequence: Value, rewriter: Rewriter) -> Sequence[Value] | None:
    """What a tuple or a list was built from, if it still holds just that."""
    if maker := _made_by(sequence, kinds.TUPLE_CONSTRUCT):
        return maker.inputs
    maker = _made_by(sequence, kinds.LIST_CONSTRUCT)
    is_intact = maker and not rewriter.aliases.is_written(sequence, deeply=False)
    return maker.inputs if maker and is_intact else None


@peephole.rule(kinds.TUPLE_UNPACK, kinds.LIST_UNPACK)
def unpack_constructed(node: Node, rewriter: Rewriter) -> Replacement:
    """`a, b = (x, y)`. With the wrong number of targets it stays, and raises."""
    items = _items(node.inputs[0], rewriter)
    return None if items is None else _fitting(items, node)


@peephole.rule(kinds.TUPLE_UNPACK)
def unpack_constant(node: Node, rewriter: Rewriter) -> Replacement:
    (whole,) = node.inputs
    if not is_read_only(whole):
        return None
    return [rewriter.constant(*part) for part in zip(whole.constant, whole.type.parts)]


@peephole.rule(kinds.TUPLE_INDEX, "aten::__getitem__")
def index_constructed(node: Node, rewriter: Rewriter) -> Replacement:
    """`(x, y)[1]` becomes `y`."""
    sequence, index = node.inputs
    items = _items(sequence, rewriter)
    if items is None or not (index.is_constant and -len(items) <= index.constant < len(items)):
        return None
    return _fitting([items[index.constant]], node)


@peephole.rule(kinds.TUPLE_INDEX)
def index_constant(node: Node, rewriter: Rewriter) -> Replacement:
    whole, index = node.inputs
    parts = whole.type.parts
    if not (is_read_only(whole) and index.is_constant):
        return None
    if not -len(parts) <= index.constant < len(parts):
        return None
    return [rewriter.constant(whole.constant[index.constant], parts[index.constant])]


@peephole.rule("aten::len")
def count_constructed(node: Node, rewriter: Rewriter) -> Replacement:
    items = _items(node.inputs[0], rewriter)
    return None if items is None else [rewriter.constant(len(items), INT)]


@peephole.rule("aten::__is__", "aten::__isnot__")
def decide_is_none(node: Node, rewriter: Rewriter) -> Replacement:
    """`x is None`, where the type of `x` settles it."""
    first, second = (_before_widening(value).type for value in node.inputs)
    other = second if first is NONE else first
    if NONE not in (first, second) or (other is not NONE and is_subtype(NONE, other)):
        return None
    return [rewriter.constant((other is NONE) == (node.kind == "aten::__is__"), BOOL)]


@peephole.rule(kinds.ISINSTANCE)
def decide_isinstance(node: Node, rewriter: Rewriter) -> Replacement:
    possible = alternatives(_before_widening(node.inputs[0]).type)
    candidates: list[Type] = node.attributes.get("types", Kind.TYPES)
    if not all(type_ in _DISTINCT for type_ in possible):
        return None
    answers = {any(is_subtype(type_, each) for each in candidates) for type_ in possible}
    return [rewriter.constant(answers.pop(), BOOL)] if len(answers) == 1 else None


@peephole.rule(kinds.CAST, "prim::unchecked_unwrap_optional", "aten::_unwrap_optional")
def drop_redundant_cast(node: Node, rewriter: Rewriter) -> Replacement:
    """A cast to a type that the value has already."""
    source, result = _before_widening(node.inputs[0]), node.output
    if node.kind != kinds.CAST and is_subtype(NONE, source.type):
        return None
    if source.type != result.type and any(needs_exact_type(*use) for use in result.uses):
        return None
    return _fitting([source], node)


@peephole.rule(*_NEUTRAL)
def drop_neutral_operand(node: Node, rewriter: Rewriter) -> Replacement:
    """`n + 0` becomes `n`. Integers only: floats lose -0.0, and tensors would start to alias."""
    if [value.type for value in (*node.inputs, *node.outputs)] != [INT] * 3:
        return None
    (left, right), (neutral, commutes) = node.inputs, _NEUTRAL[node.kind]
    if _is(right, neutral):
        return [left]
    return [right] if commutes and _is(left, neutral) else None


@peephole.rule("aten::__xor__")
def decide_xor_of_itself(node: Node, rewriter: Rewriter) -> Replacement:
    """`b ^ b` is False. `relight.save` writes it to hide things from PyTorch's optimizer."""
    first, second = node.inputs
    return [rewriter.constant(False, BOOL)] if first is second and first.type is BOOL else None


@peephole.rule("aten::__derive_index")
def drop_plain_range(node: Node, rewriter: Rewriter) -> Replacement:
    """The items of `range(0, n, 1)` are the loop's own index."""
    index, start, step = node.inputs
    return [index] if _is(start, 0) and _is(step, 1) else None


@peephole.rule("aten::__not__")
def drop_double_negation(node: Node, rewriter: Rewriter) -> Replacement:
    inner = _made_by(node.inputs[0], "aten::__not__")
    return inner.inputs if inner else None


@peephole.rule("aten::dropout", "aten::feature_dropout")
def drop_idle_dropout(node: Node, rewriter: Rewriter) -> Replacement:
    """Outside training it gives back its input itself, once it has checked the probability."""
    tensor, probability, trains = node.inputs
    is_valid = probability.is_constant and 0 <= probability.constant <= 1
    return [tensor] if is_valid and _is(trains, False) else None


@peephole.rule(kinds.IF)
def drop_empty_branch(node: Node, rewriter: Rewriter) -> Replacement:
    """A branch that only chooses between equal values, or between True and False."""
    if any(block.nodes for block in node.blocks):
        return None
    results = []
    for yes, no in zip(*(block.returns for block in node.blocks)):
        is_condition = yes.type is no.type is BOOL and _is(yes, True) and _is(no, False)
        if yes is not no and not is_condition:
            return None
        results.append(node.inputs[0] if is_condition else yes)
    return results
