"""Asking for gradients, and stopping them. The tape is imported only by a call that needs one."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from relight.errors import runtime_error
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.tensors.joining import stack
from relight.tensor import views
from relight.tensor.budget import spend
from relight.tensor.core import Marks, Tensor, Uncounted, current_tape
from relight.tensor.layout import is_dense
from relight.tensor.modes import HAS_TORCH_CALLER, is_inference_mode
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import convert, full, positions
from relight.tensor.promotion import duplicate

if TYPE_CHECKING:
    from relight.tensor.gradients.tape import Tape

_OPTIONS = "bool? retain_graph=None, bool create_graph=False"
_DIFFERENTIATED = "Tensor result, Tensor[] variables, bool is_nested"


def _tape() -> Tape | None:
    return cast("Tape | None", current_tape())


register("aten::detach(Tensor(a) self) -> Tensor(a)", Tensor.detached)


@operator("prim::data(Tensor(a) a) -> Tensor(a)", traits=Trait.MAY_ALIAS)
def data(self: Tensor) -> Tensor:
    result = self.detached()
    result.lineage = Uncounted()
    return result


@operator("aten::detach_(Tensor(a!) self) -> Tensor(a!)")
def detach_(self: Tensor) -> Tensor:
    if (tape := _tape()) and (track := tape.track_of(self)):
        if track.is_view:
            raise runtime_error("a view cannot be detached in place; use `detach`")
        tape.forget(self)
        self.lineage = object()
    elif self.marks.requires_grad:
        self.mark(Marks(grad=self.marks.grad))
    return self


@operator("prim::requires_grad(Tensor a) -> bool", traits=Trait.READS_MODE)
def requires_grad(self: Tensor) -> bool:
    tape = _tape()
    if tape is None and self.marks.is_weight:
        # Only a fused layer asks without a tape, to learn whether its caller could be training.
        return self.marks.requires_grad and HAS_TORCH_CALLER.get()
    if tape is None or self.marks.requires_grad:
        return self.marks.requires_grad
    # Under `inference_mode` PyTorch records nothing, even within `enable_grad`.
    return tape.is_tracked(self) and (tape.is_leaf(self) or not is_inference_mode())


@operator("aten::is_leaf(Tensor self) -> bool", traits=Trait.READS_MODE)
def is_leaf(self: Tensor) -> bool:
    tape = _tape()
    return tape.is_leaf(self) if tape else self.marks.is_leaf


@operator(
    "aten::requires_grad_(Tensor(a!) self, bool requires_grad=True) -> Tensor(a!)",
    traits=Trait.OPAQUE,
)
def requires_grad_(self: Tensor, is_required: bool) -> Tensor:
    if is_required or current_tape() or self.marks.requires_grad:
        from relight.tensor.gradients import requests

        requests.set_requires_grad(self, is_required)
    return self


@operator("aten::retain_grad(Tensor(a!) self) -> ()", traits=Trait.OPAQUE)
def retain_grad(self: Tensor) -> None:
    if not ((tape := _tape()) and tape.is_tracked(self)):
        raise runtime_error("a tensor that does not require grad cannot retain one")
    tape.keepers[self] = None


@operator("aten::retains_grad(Tensor self) -> bool", traits=Trait.READS_MODE)
def retains_grad(self: Tensor) -> bool:
    tape = _tape()
    return tape is not None and self in tape.keepers and not tape.is_leaf(self)


@operator("prim::grad(Tensor a) -> Tensor(*)", traits=Trait.OPAQUE)
def accumulated(self: Tensor) -> Tensor | None:
    """None stands for PyTorch's undefined tensor."""
    return self.marks.grad


@operator("py::set_grad(Tensor(a!) self, Tensor? gradient) -> ()", traits=Trait.OPAQUE)
def set_grad(self: Tensor, gradient: Tensor | None) -> None:
    is_alike = gradient is None or (gradient.dtype, gradient.sizes) == (self.dtype, self.sizes)
    if gradient is self or not is_alike:
        raise runtime_error(f"the `grad` of {self} must be another such tensor, not {gradient}")
    self.mark(self.marks._replace(grad=gradient))


@operator(
    f"aten::grad(Tensor[] outputs, Tensor[] inputs, Tensor?[]? grad_outputs=None, {_OPTIONS}, bool allow_unused=False) -> Tensor?[]",
    traits=Trait.OPAQUE,
)
def grad(
    outputs: list[Tensor],
    inputs: list[Tensor],
    seeds: list[Tensor | None] | None,
    retain_graph: bool | None,
    create_graph: bool,
    allow_unused: bool,
) -> list[Tensor | None]:
    from relight.tensor.gradients import requests

    gradients = requests.grad(outputs, inputs, seeds, retain_graph, create_graph)
    if None in gradients and not allow_unused:
        raise runtime_error(
            f"input {gradients.index(None)} of the gradient was not used to make the outputs; "
            "pass `allow_unused=True` if that is meant"
        )
    return gradients


@operator(
    f"aten::backward(Tensor self, Tensor? gradient=None, {_OPTIONS}) -> ()", traits=Trait.OPAQUE
)
def backward(self: Tensor, seed: Tensor | None, retain: bool | None, create_graph: bool) -> None:
    backward_all([self], [seed], retain, create_graph)


@operator(
    f"aten::backward.TensorList(Tensor[] tensors, Tensor?[]? grad_tensors=None, {_OPTIONS}) -> ()",
    traits=Trait.OPAQUE,
)
def backward_all(
    outputs: list[Tensor], seeds: list[Tensor | None] | None, retain: bool | None, create: bool
) -> None:
    from relight.tensor.gradients import requests

    requests.backward(outputs, seeds, retain, create)


# `relight.grad` compiles to the operators below.
@operator("relight::tracks_gradients() -> bool")
def tracks_gradients() -> bool:
    return (tape := _tape()) is not None and tape.has_variables


@operator("relight::variable(Tensor(a) self) -> Tensor(a)")
def variable(self: Tensor) -> Tensor:
    """A tensor to differentiate by, distinct even if the caller passed the same one twice."""
    if ((tape := _tape()) and tape.is_active(self)) or not is_dense(self.sizes, self.strides):
        return requires_grad_(duplicate(self, self.dtype), True)
    return requires_grad_(self.detached(), True)


@operator(f"relight::gradient({_DIFFERENTIATED}) -> Tensor[]")
def gradient(result: Tensor, variables: list[Tensor], is_nested: bool) -> list[Tensor]:
    if result.numel != 1 or not result.dtype.is_floating:
        advice = '; for more, use mode "jacobian" or "vjp"' if result.dtype.is_floating else ""
        raise runtime_error(
            f"grad needs a result that is one floating number, not {result}{advice}"
        )
    return _pull_back(result, variables, None, is_nested, is_nested)


@operator(f"relight::vjp({_DIFFERENTIATED}, Tensor cotangent) -> Tensor[]")
def vjp(
    result: Tensor, variables: list[Tensor], is_nested: bool, cotangent: Tensor
) -> list[Tensor]:
    if not result.dtype.is_floating:
        raise runtime_error(f"a vjp needs a floating result, not {result}")
    if cotangent.sizes != result.sizes or not cotangent.dtype.is_floating:
        raise runtime_error(
            f"the cotangent must be floating and have the result's shape, {list(result.sizes)}, "
            f"but it is {cotangent}"
        )
    return _pull_back(result, variables, cotangent, is_nested, is_nested)


@operator(f"relight::jacobian({_DIFFERENTIATED}) -> Tensor[]")
def jacobian(result: Tensor, variables: list[Tensor], is_nested: bool) -> list[Tensor]:
    """Makes a backward pass for each element of `result`, and so pins their number."""
    if not result.dtype.is_floating:
        raise runtime_error(f"a Jacobian needs a floating result, not {result}")
    shapes = [(*result.sizes, *each.sizes) for each in variables]
    if not (count := int(result.numel)):
        return [full(Form(each.dtype, shape), 0.0) for each, shape in zip(variables, shapes)]
    elements = views.reshape(positions(count), result.sizes)
    rows = []
    for row in range(count):
        spend(0)
        is_chosen = p.equal(elements, full(Form(elements.dtype, ()), row))
        seed = convert(is_chosen, result.dtype, None)
        rows.append(_pull_back(result, variables, seed, is_nested or row < count - 1, is_nested))
    return [views.reshape(stack(list(each), 0), shape) for each, shape in zip(zip(*rows), shapes)]


def _pull_back(
    result: Tensor, variables: list[Tensor], seed: Tensor | None, retain: bool, create_graph: bool
) -> list[Tensor]:
    """Zeros for a variable that `result` does not depend on."""
    found: list[Tensor | None] = [None] * len(variables)
    if (tape := _tape()) and tape.is_active(result):
        found = grad([result], variables, [seed], retain, create_graph, True)
    return [each or full(Form(like.dtype, like.sizes), 0.0) for each, like in zip(found, variables)]
