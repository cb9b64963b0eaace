"""A step whose backward pass is the program's own code, as that of an `autograd.Function` is."""

from __future__ import annotations

import contextvars
import weakref
from collections.abc import Callable, Sequence

from relight.errors import runtime_error, unsupported
from relight.tensor import parts
from relight.tensor.core import Tensor
from relight.tensor.dtypes import FLOAT32
from relight.tensor.gradients.calls import FREED, Saved, fitted
from relight.tensor.gradients.geometry import TensorGeometry, as_complex, geometry_of
from relight.tensor.gradients.graph import UNRECORDED, Node, Shares
from relight.tensor.gradients.tape import Tape
from relight.tensor.primitive import Form
from relight.tensor.primitives.movement import convert, full
from relight.tensor.primitives.pointwise import add

Tensors = Sequence[Tensor | None]
# Takes the saved tensors, which inputs need a gradient, and the gradient of each output.
Backward = Callable[[list[Tensor | None], list[bool], list[Tensor | None]], Tensors]


def _form_of(tensor: Tensor | None) -> Form | None:
    return Form(tensor.dtype, tensor.sizes) if tensor else None


class _Step(Node):
    """The whole call. A node has one gradient, so each `_Output` leaves its own in `arrived`."""

    def __init__(
        self,
        tape: Tape,
        backward: Backward | str,
        inputs: Tensors,
        outputs: Tensors,
        materializes: bool,
    ) -> None:
        self._nodes = [tape.use(each) if each else None for each in inputs]
        super().__init__(FLOAT32, TensorGeometry(0, (), ()), [*filter(None, self._nodes)])
        self._tape, self._backward = weakref.ref(tape), backward
        self._needs = [each is not None and tape.is_tracked(each) for each in inputs]
        self._input_forms, self.output_forms = [*map(_form_of, inputs)], [*map(_form_of, outputs)]
        self._materializes = materializes
        self.arrived: dict[int, Tensor] = {}
        # With the node of each, or for an output its position, since that node holds this one.
        self.saved: list[tuple[Saved, Node | int | None] | None] | None = []

    def release(self) -> None:
        if self.saved:
            self.saved = None

    def backward(self, gradient: Tensor, wanted: Sequence[bool]) -> Shares:
        if isinstance(self._backward, str):
            raise unsupported(self._backward)
        gradients = [*map(self._gradient, range(len(self.output_forms)))]
        found = contextvars.copy_context().run(self._run, self._backward, gradients)
        if len(found) < len(self._nodes) or any(found[len(self._nodes) :]):
            raise runtime_error(
                f"`backward` gave {len(found)} gradients for {len(self._nodes)} inputs"
            )
        rows = (row for row in zip(found, self._input_forms, self._nodes) if row[2])
        return [
            _checked(share, form) if share and form and is_wanted else None
            for (share, form, _), is_wanted in zip(rows, wanted)
        ]

    def _gradient(self, position: int) -> Tensor | None:
        gradient, form = self.arrived.pop(position, None), self.output_forms[position]
        if not (gradient and form):
            return full(form, 0) if form and self._materializes else None
        # A copy, since the program may write to it.
        gradient = as_complex(gradient) if form.dtype.is_complex else gradient
        return convert(gradient, form.dtype, None)

    def _run(self, backward: Backward, gradients: list[Tensor | None]) -> Tensors:
        """On the tape even if it is paused, since the program may ask what requires grad."""
        if self.saved is None:
            raise runtime_error(FREED)
        tape = self._tape()
        assert tape
        tape.start()

        def restored(saved: Saved, node: Node | int | None) -> Tensor:
            return tape.restore(
                saved, _Output(self, node, saved.value) if isinstance(node, int) else node
            )

        return backward(
            [each and restored(*each) for each in self.saved], [*self._needs], gradients
        )


class _Output(Node):
    def __init__(self, step: _Step, position: int, tensor: Tensor) -> None:
        super().__init__(tensor.dtype, geometry_of(tensor), (step,))
        self._step, self._position = step, position

    def backward(self, gradient: Tensor, wanted: Sequence[bool]) -> Shares:
        arrived = self._step.arrived
        earlier = arrived.get(self._position)
        arrived[self._position] = add(earlier, gradient) if earlier else gradient
        return [full(Form(FLOAT32, ()), 0.0)]


def _checked(share: Tensor, form: Form) -> Tensor:
    """As in PyTorch, a gradient may have any shape that its input broadcasts to."""
    pairs = zip(reversed(form.sizes), reversed(share.sizes))
    if share.ndim < len(form.sizes) or any(size != given and size != 1 for size, given in pairs):
        raise runtime_error(
            f"`backward` gave a gradient of shape {list(share.sizes)} "
            f"for an input of shape {list(form.sizes)}"
        )
    # `fitted` is for the rules of primitives, which work on conjugates.
    return fitted(parts.conjugate(share), form)


def record(
    tape: Tape,
    backward: Backward | str,
    inputs: Tensors,
    outputs: Tensors,
    saved: Tensors,
    dirty: Tensors,
    constant: Tensors,
    materializes: bool,
) -> list[Tensor | None]:
    """The outputs, with their history. A string for `backward` says why it is refused."""
    step = _Step(tape, backward, inputs, outputs, materializes)
    # An input that is returned too keeps its own history, unless it has been written.
    made = {
        id(t): i for i, t in enumerate(outputs) if _is_among(t, dirty) or not _is_among(t, inputs)
    }
    results: list[Tensor | None] = []
    for position, output in enumerate(outputs):
        if not (output and output.dtype.is_inexact) or _is_among(output, constant):
            made.pop(id(output), None)
            results.append(output and output.detached())
            continue
        is_dirty = _is_among(output, dirty)
        is_own = not (is_dirty or _is_among(output, inputs) or tape.is_tracked(output))
        node = (
            _Output(step, position, output)
            if step.sources
            else Node(output.dtype, geometry_of(output), (UNRECORDED,))
        )
        result = tape.attach(output if is_own else output.detached(), node)
        if is_dirty:
            tape.write(output, result)
        results.append(output if is_dirty else result)
    if step.sources:
        step.saved = [
            (tape.save(t), made.get(id(t), tape.node_of(t))) if t else None for t in saved
        ]
    return results


def _is_among(tensor: Tensor | None, others: Tensors) -> bool:
    return any(tensor is each for each in others)
