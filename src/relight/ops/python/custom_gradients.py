"""What is left of an `autograd.Function` once its `forward` has run: the link to its `backward`."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, cast

from relight.ops.registry.table import operator
from relight.ops.registry.traits import Trait
from relight.tensor.core import Tensor, current_tape
from relight.tensor.modes import GRAD_MODE
from relight.tensor.sparse import Sparse

if TYPE_CHECKING:
    from relight.tensor.gradients.tape import Tape

Tensors = list[Tensor | None]


@operator(
    "py::custom_gradient(Any backward, Any context, Tensor?[] inputs, Tensor?[] outputs, "
    "Tensor?[] saved, Tensor?[] dirty, Tensor?[] constant, bool materializes) -> Tensor?[]",
    traits=Trait.MAY_ALIAS | Trait.NEW_CONTAINER | Trait.READS_MODE,
)
def custom_gradient(
    backward: Any, context: Any, inputs: Tensors, outputs: Tensors, *marks: Any
) -> Tensors:
    """`backward` is a function of the program, or a string that says why there is none."""
    tape = cast("Tape | None", current_tape())
    if not (tape and GRAD_MODE.get()):
        return list(outputs)
    from relight.tensor.gradients.custom import record
    from relight.tensor.gradients.requests import refuse_sparse

    refuse_sparse(*(t for t in inputs if isinstance(t, Sparse) and tape.is_tracked(t.values)))
    if not any(each and tape.is_tracked(each) for each in inputs):
        return list(outputs)
    bound = backward if isinstance(backward, str) else functools.partial(backward.run, context)
    return record(tape, bound, inputs, outputs, *marks)
