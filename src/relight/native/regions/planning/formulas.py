"""Numbers the values of a fused expression, and describes its operands to a kernel."""

from __future__ import annotations

from collections.abc import Sequence

from relight.native.kernels.formula import Access, Formula, Instruction, Port
from relight.native.regions.planning.fusion import Expression
from relight.native.regions.trace import Map, Operand
from relight.tensor.sizes import is_one, is_zero, same


class Linearized:
    """An expression as a list of instructions. The kernel itself computes `given`, if any."""

    def __init__(self, expression: Expression, given: Operand | None = None) -> None:
        self._fused = expression.fused
        self.loaded = [each for each in expression.loaded() if not same(each, given)]
        leaves = [given, *self.loaded] if given else self.loaded
        self._numbers = {operand: number for number, operand in enumerate(leaves)}
        self._count = len(leaves)
        self.instructions: list[Instruction] = []
        self.names: dict[str, None] = {}
        self._number(expression.root)

    def _number(self, operand: Operand) -> int:
        if operand not in self._numbers:
            node, arguments = operand.node, tuple(map(self._number, self._fused[operand]))
            assert isinstance(node, Map)
            if node.primitive is None and node.dtype is self._fused[operand][0].dtype:
                self._numbers[operand] = arguments[0]
            else:
                self._numbers[operand] = self._count + len(self.instructions)
                self.instructions.append(Instruction(node.primitive, arguments, node.dtype))
                self.names[node.name] = None
        return self._numbers[operand]

    def formula(self, target: Operand, strides: Sequence[Sequence[int]]) -> Formula:
        """`strides` are those of the target and each loaded operand, the vectorised loop's last."""
        sources = (
            Port(operand.dtype, Access.UNIFORM if all(map(is_zero, steps)) else _access(steps))
            for operand, steps in zip(self.loaded, strides[1:])
        )
        stored = Port(target.dtype, _access(strides[0]))
        return Formula(stored, tuple(sources), tuple(self.instructions))


def _access(strides: Sequence[int]) -> Access:
    if is_zero(strides[-1]):
        return Access.BROADCAST
    if same(strides[-1], 2):
        return Access.ALTERNATE
    return Access.CONSECUTIVE if is_one(strides[-1]) else Access.STRIDED


def stride_words(formula: Formula, strides: Sequence[Sequence[int]]) -> list[int]:
    ports = (formula.target, *formula.sources)
    moving = (steps for port, steps in zip(ports, strides) if port.access is not Access.UNIFORM)
    return [stride for steps in moving for stride in steps]
