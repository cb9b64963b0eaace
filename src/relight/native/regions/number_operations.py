"""Operators on changing numbers, as primitives on 0-d tensors.

They define no arithmetic. While a call is recorded, the operator's own function gives the value,
and the plan's step is the host's code for that operator.
"""

from __future__ import annotations

import functools
from typing import Any

from relight.native.host.number_kernel import NumberSpec, number_specs
from relight.ops.registry.table import Operator
from relight.tensor.core import Tensor
from relight.tensor.dtypes import DType
from relight.tensor.primitive import Form, Primitive


class NumberOperation(Primitive):
    def __init__(self, operator: Operator, spec: NumberSpec) -> None:
        def body(*operands: Tensor) -> Any:
            return operator.function(*(each.array.item() for each in operands))

        super().__init__(spec.name.partition("::")[2], lambda *_: Form(spec.result, ()), body)
        self.operator, self.spec = operator, spec


@functools.lru_cache(maxsize=1024)
def number_operations(operator: Operator, *operands: DType) -> dict[DType, NumberOperation]:
    """By the dtype of the result, which may depend on the values, as that of `2 ** n` does."""
    specs = number_specs(operator.schema.name, operands)
    return {spec.result: NumberOperation(operator, spec) for spec in specs}
