"""Finds the expressions that a product can apply to each tile before it leaves the core."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from relight.native.llvm.target import Target
from relight.native.regions.composition import seen_from
from relight.native.regions.planning.formulas import Linearized
from relight.native.regions.planning.fusion import Expression, Fusion
from relight.native.regions.trace import Assemble, Contract, Map, Operand
from relight.tensor.sizes import hint, is_one, is_zero

# An epilogue's code is repeated for each vector of a tile, and shares the registers with it.
_MOST_INSTRUCTIONS, _MOST_MOVING = 24, 5


class Epilogue(NamedTuple):
    """`operands` are the target and those that `linear` loads, with the sizes of the product."""

    product: Contract
    linear: Linearized
    operands: list[Operand]


def plain(product: Contract) -> Epilogue:
    whole = product.whole
    return Epilogue(product, Linearized(Expression(whole, whole), whole), [whole])


def find_epilogues(fusion: Fusion, target: Target) -> dict[Expression, Epilogue]:
    """An expression that reads several products becomes the epilogue of the last one."""
    found: dict[Expression, Epilogue] = {}
    for node in reversed(fusion.expressions):
        if isinstance(node, Contract) and len(fusion.readers[node]) == 1:
            ((expression, view),) = fusion.readers[node]
            if not expression or expression in found:
                continue
            if epilogue := _epilogue(node, expression, view, target):
                found[expression] = epilogue
    return found


def _epilogue(
    product: Contract, expression: Expression, view: Operand, target: Target
) -> Epilogue | None:
    owner, columns = expression.target.node, product.sizes[-1]
    # A partial write may be made in place, over what the product has still to read.
    if not (isinstance(owner, Map) or (isinstance(owner, Assemble) and not owner.has_base)):
        return None
    linear = Linearized(expression, view)
    # With few columns, a separate loop is faster, since it fills its vectors from several rows.
    is_narrow = (
        hint(columns) * 2 < target.lanes(product.dtype) and hint(prod(product.sizes[:-1])) > 1
    )
    if len(linear.instructions) > (2 if is_narrow else _MOST_INSTRUCTIONS):
        return None
    operands: list[Operand] = []
    for each in (expression.target, *linear.loaded):
        if (operand := seen_from(view, each)) is None:
            return None
        if is_one(columns):
            last = 0 if operands else 1
            operand = operand.viewed(operand.sizes, (*operand.strides[:-1], last))
        if not (is_one(operand.strides[-1]) or (operands and is_zero(operand.strides[-1]))):
            return None
        operands.append(operand)
    is_light = sum(not all(map(is_zero, each.strides)) for each in operands) <= _MOST_MOVING
    return Epilogue(product, linear, operands) if is_light else None
