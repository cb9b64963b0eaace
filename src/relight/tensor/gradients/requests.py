"""What a program can ask of its tape."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from relight.errors import runtime_error, unsupported
from relight.tensor.core import Tensor
from relight.tensor.gradients.calls import Call
from relight.tensor.gradients.geometry import as_complex, as_real, geometry_of, laid_out, part
from relight.tensor.gradients.graph import Copy, Inherited, Node, ancestry, propagate
from relight.tensor.gradients.tape import Tape
from relight.tensor.modes import GRAD_MODE
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import convert, full
from relight.tensor.promotion import cast
from relight.tensor.sparse import Sparse

Seeds = Sequence[Tensor | None] | None

_EARLIER_CALL = "a gradient through a tensor that an earlier call computed; detach it"


def refuse_sparse(*tensors: Tensor | None) -> None:
    if any(isinstance(each, Sparse) for each in tensors):
        raise unsupported(
            "a gradient by a sparse tensor or of one; make it from dense values, with "
            "`sparse_coo_tensor` or its kin, and differentiate by those"
        )


def set_requires_grad(tensor: Tensor, requires_grad: bool) -> None:
    if requires_grad and not tensor.dtype.is_inexact:
        raise runtime_error(f"only a floating or complex tensor can require grad, not {tensor}")
    tape = Tape.current()
    if requires_grad:
        tape.watch(tensor)
    elif tape.is_leaf(tensor):
        tape.forget(tensor)
    else:
        raise runtime_error("only a leaf tensor can stop requiring grad; use `detach`")


def grad(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Seeds,
    retain_graph: bool | None,
    create_graph: bool,
) -> list[Tensor | None]:
    """None for an input that the outputs were not made from."""
    refuse_sparse(*outputs, *inputs, *seeds or ())
    tape = Tape.current()
    starts = _starts(tape, outputs, seeds)
    ends = [tape.identity_of(tensor) or _untracked("input", i) for i, tensor in enumerate(inputs)]
    _require_history([node for node, _ in starts], ends)
    keeps_values = create_graph if retain_graph is None else retain_graph
    with _mode(tape, create_graph):
        seeded = [(node, cast(as_real(seed), node.dtype)) for node, seed in starts]
        walk = propagate(seeded, set(ends), keeps_values)
        results = [
            _own_copy(walk.gradients[end], end, tensor) if end in walk.gradients else None
            for tensor, end in zip(inputs, ends)
        ]
    calls = [node for node in walk.passed if isinstance(node, Call) and node.uses_values]
    if create_graph and calls:
        # A slope that is flat between its steps, like that of `relu`, has a derivative of zero.
        used = [*dict.fromkeys(source for call in calls for source in call.sources)]
        for result in filter(None, results):
            tape.attach(result, Copy(result, tape.node_of(result), used))
    return results


def _require_history(outputs: Sequence[Node], inputs: Sequence[Node]) -> None:
    """Refuses a gradient that would pass through steps which the tape has not kept."""
    if not all(node.is_active for node in inputs):
        raise unsupported(
            "a gradient by a tensor that was computed from parameters and used before "
            "`requires_grad_()` was called on it; call that first"
        )
    if old_inputs := {node for node in inputs if isinstance(node, Inherited)}:
        lost = filter(_has_lost_history, ancestry(outputs))
        if any(old_inputs != {node} for node in lost):
            raise unsupported(_EARLIER_CALL)


def _has_lost_history(node: Node) -> bool:
    return isinstance(node, Inherited) and bool(node.sources)


def backward(
    outputs: Sequence[Tensor], seeds: Seeds, retain_graph: bool | None, create_graph: bool
) -> None:
    refuse_sparse(*outputs)
    tape = Tape.current()
    nodes = [*filter(None, map(tape.node_of, outputs))]
    # The weights behind such a tensor may not even be among the keepers.
    if tape.by_weights and any(map(_has_lost_history, ancestry(nodes))):
        raise unsupported(_EARLIER_CALL)
    keepers = [tensor for tensor in list(tape.keepers) if tape.is_active(tensor)]
    gradients = grad(outputs, keepers, seeds, retain_graph, create_graph)
    for tensor, gradient in zip(keepers, gradients):
        if gradient:
            _accumulate(tape, tensor, gradient, create_graph)


def _accumulate(tape: Tape, tensor: Tensor, gradient: Tensor, create_graph: bool) -> None:
    if (held := tensor.marks.grad) is None:
        tensor.mark(tensor.marks._replace(grad=gradient))
        return
    with _mode(tape, create_graph):
        summed = p.add(held, gradient)
    if create_graph or not tape.is_leaf(tensor):
        tensor.mark(tensor.marks._replace(grad=summed))
    else:
        tape.overwrite(held, summed)


@contextlib.contextmanager
def _mode(tape: Tape, create_graph: bool) -> Iterator[None]:
    token = GRAD_MODE.set(create_graph)
    try:
        with contextlib.nullcontext() if create_graph else tape.paused():
            yield
    finally:
        GRAD_MODE.reset(token)


def _untracked(role: str, position: int) -> Node:
    reason = (
        "An argument does not, until `requires_grad_()` is called on it"
        if GRAD_MODE.get()
        else "Gradients are off, as under `torch.no_grad()`"
    )
    raise runtime_error(f"{role} {position} of the gradient does not require grad. {reason}")


def _starts(tape: Tape, outputs: Sequence[Tensor], seeds: Seeds) -> list[tuple[Node, Tensor]]:
    seeds = seeds or [None] * len(outputs)
    if len(seeds) != len(outputs):
        raise runtime_error(f"{len(seeds)} gradients were given for {len(outputs)} outputs")
    starts = []
    for position, (output, seed) in enumerate(zip(outputs, seeds)):
        node = tape.node_of(output) or _untracked("output", position)
        if output.dtype.is_complex != (seed is not None and seed.dtype.is_complex):
            raise runtime_error("a complex output needs a complex gradient, and a real one a real")
        if seed is None and output.numel != 1:
            raise runtime_error(
                f"an output of shape {list(output.sizes)} is no scalar, so it needs a gradient "
                "to start from"
            )
        if seed and seed.sizes != output.sizes:
            raise runtime_error(
                f"output {position} has shape {list(output.sizes)}, "
                f"but its gradient has shape {list(seed.sizes)}"
            )
        starts.append((node, seed or full(Form(output.dtype, output.sizes), 1.0)))
    return starts


def _own_copy(gradient: Tensor | None, node: Node, tensor: Tensor) -> Tensor:
    """In the layout of `tensor`, and sharing no memory with another gradient or with a seed."""
    form = Form(tensor.dtype, *p.result_layout([tensor]))
    if gradient is None:
        return full(form, 0.0)
    if node.geometry != geometry_of(tensor):
        gradient = part(laid_out(gradient, node.geometry), node.geometry, geometry_of(tensor))
    gradient = as_complex(gradient) if form.dtype.is_complex else gradient
    return convert(gradient, form.dtype, form.strides)
