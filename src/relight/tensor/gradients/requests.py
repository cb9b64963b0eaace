"""What a program can ask of its tape."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from relight.errors import runtime_error
from relight.tensor import pointwise as p
from relight.tensor.core import Tensor
from relight.tensor.gradients.calls import Call
from relight.tensor.gradients.graph import Copy, Node, propagate
from relight.tensor.gradients.regions import as_complex, as_real, laid_out, part, region_of
from relight.tensor.gradients.tape import Tape
from relight.tensor.movement import convert, full
from relight.tensor.primitive import GRAD_MODE, Form
from relight.tensor.promotion import cast

Seeds = Sequence[Tensor | None] | None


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
    tape = Tape.current()
    starts = _starts(tape, outputs, seeds)
    ends = [tape.identity_of(tensor) or _untracked("input", i) for i, tensor in enumerate(inputs)]
    with _mode(tape, create_graph):
        walk = propagate(
            [(node, cast(as_real(seed), node.dtype)) for node, seed in starts], set(ends)
        )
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
    if not (create_graph if retain_graph is None else retain_graph):
        for call in calls:
            call.release()
    return results


def backward(
    outputs: Sequence[Tensor], seeds: Seeds, retain_graph: bool | None, create_graph: bool
) -> None:
    tape = Tape.current()
    keepers = [tensor for tensor in tape.keepers if tape.is_tracked(tensor)]
    gradients = grad(outputs, keepers, seeds, retain_graph, create_graph)
    for tensor, gradient in zip(keepers, gradients):
        if gradient:
            _accumulate(tape, tensor, gradient, create_graph)


def _accumulate(tape: Tape, tensor: Tensor, gradient: Tensor, create_graph: bool) -> None:
    held = tape.grads.setdefault(tensor, gradient)
    if held is gradient:
        return
    with _mode(tape, create_graph):
        summed = p.add(held, gradient)
    if create_graph or not tape.is_leaf(tensor):
        tape.grads[tensor] = summed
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
    raise runtime_error(
        f"{role} {position} of the gradient does not require grad. Arguments and parameters "
        "do not, until `requires_grad_()` is called on them in the same call"
    )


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
    if node.region != region_of(tensor):
        gradient = part(laid_out(gradient, node.region), node.region, region_of(tensor))
    gradient = as_complex(gradient) if form.dtype.is_complex else gradient
    return convert(gradient, form.dtype, form.strides)
