"""An `autograd.Function`. An archive cannot hold its `backward`, so a gradient raises."""

from __future__ import annotations

from relight.archive.writing.lowering.emitter import Emitter, rule
from relight.archive.writing.lowering.library import tensors
from relight.archive.writing.problems import UnsavableError, at
from relight.ir.graph import Value


@rule("custom_gradient")
def _custom_gradient(
    e: Emitter,
    backward: Value,
    context: Value,
    inputs: Value,
    outputs: Value,
    saved: Value,
    dirty: Value,
    constant: Value,
    materializes: Value,
) -> Value:
    what = "a gradient through an `autograd.Function` or a backward hook"
    if e.lowering.survey.takes_gradients:
        raise UnsavableError(f"a program that may take {what}")
    warning = f"an archive holds no `backward`, so {what} raises; PyTorch's error names `heaviside`"
    e.lowering.warnings.append(at(e.span, warning))
    return e.call(tensors.without_derivative, inputs, outputs, dirty, constant)
