"""Notes how tensors that require a gradient are made, viewed and written.

A tape starts when a call first needs one, and lives in that call's context. It stands between the
operators and the engine, so in a plan the backward pass is recorded like any other. What outlasts
the call is in each tensor's `marks`.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, ref

from relight.errors import runtime_error, unsupported
from relight.tensor import views
from relight.tensor.core import TAPE, Array, Marks, Storage, Tensor, Uncounted, current_tape
from relight.tensor.gradient_overrides import Rule
from relight.tensor.gradients import rules
from relight.tensor.gradients.calls import Call, Saved, tensors_in
from relight.tensor.gradients.geometry import TensorGeometry, geometry_of
from relight.tensor.gradients.graph import UNRECORDED, Copy, Inherited, Node, View, Write
from relight.tensor.gradients.recomputation import Recomputed, run_in_blocks
from relight.tensor.modes import GRAD_MODE
from relight.tensor.primitive import TRACER, Primitive, current_tracer
from relight.tensor.primitives import movement
from relight.tensor.primitives.compaction import measured
from relight.tensor.sizes import same
from relight.tensor.updates import Update, write_part


class Family:
    """A tensor and its views. A write to any of them makes a new `version` of them all."""

    __slots__ = ("is_leaf", "version")

    def __init__(self, version: Node, is_leaf: bool = False) -> None:
        self.version = version
        self.is_leaf = is_leaf


class Track:
    """A tensor's `node`, as of one `version` of its family."""

    __slots__ = ("family", "is_view", "node", "storage", "version", "writes")

    def __init__(self, tensor: Tensor, family: Family, node: Node, is_view: bool) -> None:
        self.storage = tensor.storage
        self.family = family
        self.version = family.version
        self.node = node
        self.is_view = is_view
        # For a view: how many writes its storage had had when `node` was made.
        self.writes = 0


class Tape:
    """Weights are passive, unless the call may ask for gradients `by_weights`."""

    def __init__(self, by_weights: bool = False) -> None:
        self.inner = current_tracer()
        self.by_weights = by_weights
        # Whether the code has made any tensor require grad.
        self.has_variables = False
        # For each of the call's storages that shares memory with others, those others.
        self.overlaps: dict[Storage, list[Storage]] = {}
        self._writes: WeakKeyDictionary[Storage, int] = WeakKeyDictionary()
        self._tracks: WeakKeyDictionary[Tensor, Track] = WeakKeyDictionary()
        # Tensors that came to be tracked by a write, and so have relatives that are not listed.
        self._written: WeakKeyDictionary[Storage, dict[object, Family]] = WeakKeyDictionary()
        self._untracked_views: WeakSet[Tensor] = WeakSet()
        self._saved: WeakKeyDictionary[Storage, list[ref[Saved]]] = WeakKeyDictionary()
        self._leaves: WeakKeyDictionary[Tensor, Track] = WeakKeyDictionary()
        # The tensors whose `.grad` is filled in by `backward`, in order.
        self.keepers: WeakKeyDictionary[Tensor, None] = WeakKeyDictionary()

    @staticmethod
    def current() -> Tape:
        """Starts one if this call has none yet."""
        tape = current_tape()
        return tape if isinstance(tape, Tape) else Tape().start()

    def start(self) -> Tape:
        TAPE.set(self)
        TRACER.set(self)
        return self

    def mark_results(self, state: Iterable[Tensor]) -> None:
        """Lets later calls know which of these tensors require grad for how this one made them."""
        for tensor in state:
            if not (tensor.marks.requires_grad or self.is_leaf(tensor)):
                tensor.mark(Marks(requires_grad=True, is_leaf=False, grad=tensor.marks.grad))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        tracer, tape = TRACER.set(self.inner), TAPE.set(None)
        try:
            yield
        finally:
            TRACER.reset(tracer)
            TAPE.reset(tape)

    def track_of(self, tensor: Tensor) -> Track | None:
        track = self._tracks.get(tensor)
        if track is None:
            if tensor.marks.requires_grad:
                return self._inherit(tensor)
            return self._relative_of_written(tensor) if self._written else None
        if track.storage is not tensor.storage:
            raise unsupported("replacing the storage of a tensor that requires grad")
        # As in PyTorch, a view is taken anew after any write, even through a detached tensor.
        writes = self._writes.get(track.storage, 0) if track.is_view else 0
        if track.version is not track.family.version or writes != track.writes:
            track.version, track.writes = track.family.version, writes
            track.node = View(track.version, tensor)
        elif not same(track.node.geometry, (tensor.offset, tensor.sizes, tensor.strides)) and (
            track.node.geometry != geometry_of(tensor)
        ):
            track.node = View(track.node, tensor)  # Its shape was changed in place.
        return track

    def _inherit(self, tensor: Tensor) -> Track:
        node, marks = Inherited(tensor), tensor.marks
        node.is_active = self.by_weights or not marks.is_weight
        return self._begin_family(tensor, node, marks.is_leaf and node.is_active)

    def _begin_family(self, tensor: Tensor, node: Node, is_leaf: bool) -> Track:
        # Forked calls may meet one weight at the same time.
        track = self._tracks.setdefault(tensor, Track(tensor, Family(node, is_leaf), node, False))
        if is_leaf:
            self._leaves[tensor], self.keepers[tensor] = track, None
        return track

    def _relative_of_written(self, tensor: Tensor) -> Track | None:
        family = self._written.get(tensor.storage, {}).get(tensor.lineage)
        if family is None or not tensor.dtype.is_inexact:
            return None
        is_view = tensor in self._untracked_views or tensor.numel != tensor.storage.count(
            tensor.dtype
        )
        track = Track(tensor, family, View(family.version, tensor), is_view)
        track.writes = self._writes.get(tensor.storage, 0) if is_view else 0
        return self._tracks.setdefault(tensor, track)

    def identity_of(self, tensor: Tensor) -> Node | None:
        """Where its gradient is found. That of a tensor which is no view includes its views'."""
        track = self.track_of(tensor)
        if track is None:
            return None
        return track.node if track.is_view else track.version

    def node_of(self, tensor: Tensor) -> Node | None:
        track = self.track_of(tensor)
        return track.node if track else None

    def is_tracked(self, tensor: Tensor) -> bool:
        return self.track_of(tensor) is not None

    def is_leaf(self, tensor: Tensor) -> bool:
        node = self.identity_of(tensor)
        return not (node and node.sources)

    def is_active(self, tensor: Tensor) -> bool:
        track = self.track_of(tensor)
        return track is not None and track.node.is_active

    def has_watched(self, tensor: Tensor) -> bool:
        return tensor in self._leaves

    def watch(self, tensor: Tensor) -> None:
        """Makes it a leaf, unless it is tracked. One that was a leaf before is that leaf again."""
        self.has_variables = True
        if (track := self.track_of(tensor)) is None:
            tensor.mark(Marks(requires_grad=True, grad=tensor.marks.grad))
            if tensor in self._leaves:
                self._tracks[tensor] = self._leaves[tensor]
            else:
                self._begin_family(tensor, Node(tensor.dtype, geometry_of(tensor)), True)
        elif not (track.node.is_active or track.node.is_used):
            # One that has been used stays passive, since a gradient by it would miss those uses.
            is_leaf = self.is_leaf(tensor)
            del self._tracks[tensor]
            node = Node(tensor.dtype, geometry_of(tensor), () if is_leaf else (UNRECORDED,))
            node.is_active = True
            self._begin_family(tensor, node, is_leaf)

    def attach(self, tensor: Tensor, node: Node, is_leaf: bool = False) -> Tensor:
        """Makes `tensor` the first of a new family."""
        self._tracks[tensor] = Track(tensor, Family(node, is_leaf), node, is_view=False)
        return tensor

    def forget(self, tensor: Tensor) -> None:
        self._tracks.pop(tensor, None)
        tensor.mark(Marks(grad=tensor.marks.grad))

    def note_view(self, view: Tensor, viewed: Tensor) -> None:
        track = self.track_of(viewed)
        if track is None or not view.dtype.is_inexact:
            self._untracked_views.add(view)
        elif GRAD_MODE.get():
            made = self._tracks[view] = Track(view, track.family, View(track.node, view), True)
            made.writes = self._writes.get(view.storage, 0)
        else:
            # As in PyTorch, it requires grad but passes none on.
            node = Node(view.dtype, geometry_of(view))
            node.is_active = track.node.is_active
            self.attach(view, node, is_leaf=node.is_active)

    def apply(self, primitive: Primitive, args: tuple[Any, ...]) -> Tensor:
        inner = self.inner
        result = (
            self._untracked(inner.apply, primitive, args)
            if inner
            else self._untracked(primitive.run, *args)
        )
        if GRAD_MODE.get() and result.dtype.is_inexact:
            rule, keeps_values = rules.RULES.get(primitive), rules.needs_values(primitive, args)
            is_analytic = primitive in rules.ANALYTIC
            mixed = 0 if rules.gains_by_blocks(primitive) else None
            self._record(primitive.name, rule, is_analytic, args, result, keeps_values, mixed)
        return result

    def apply_whole(self, rule: Rule, function: Callable[..., Tensor], *args: Any) -> Tensor:
        """Records `function` as one step, whatever primitives it is made of."""
        tensors = tensors_in(args)
        if not (GRAD_MODE.get() and any(map(self.is_tracked, tensors))):
            return function(*args)
        result = self._untracked(function, *args)
        if any(result.storage is tensor.storage for tensor in tensors):
            result = self._untracked(movement.convert, result, result.dtype, None)
        if result.dtype.is_inexact:
            self._record(function.__name__, rule, False, args, result, True)
        return result

    def apply_recomputed(self, mixed: int, function: Callable[..., Tensor], *args: Any) -> Tensor:
        """Records `function` as one step, which is run again for its gradient."""
        tensors = tensors_in(args)
        # A plan has its own ways to save memory.
        if self.inner or not (GRAD_MODE.get() and any(map(self.is_active, tensors))):
            return function(*args)
        # The second run asks for the gradient by each argument, which an expanded one may lack.
        if any(t.dtype.is_complex or geometry_of(t).overlapping_dim() is not None for t in tensors):
            return function(*args)
        result = self._untracked(run_in_blocks, mixed, function, *args)
        nodes = list(map(self.use, tensors))
        rerun = functools.partial(_run_again, function)
        step = Recomputed(function.__name__, rerun, args, nodes, result, self.save, mixed)
        return self.attach(result, step)

    def use(self, tensor: Tensor) -> Node | None:
        """The node of a step's argument, if that is active."""
        if (node := self.node_of(tensor)) is None:
            return None
        node.is_used = True
        return node if node.is_active else None

    def _untracked(self, action: Callable[..., Tensor], *args: Any) -> Tensor:
        # Not `paused`, which would take longer than most primitives.
        tracer, tape = TRACER.set(self.inner), TAPE.set(None)
        try:
            return action(*args)
        finally:
            TRACER.reset(tracer)
            TAPE.reset(tape)

    def _record(
        self,
        name: str,
        rule: Rule | None,
        is_analytic: bool,
        args: Sequence[Any],
        result: Tensor,
        keeps_values: bool,
        mixed: int | None = None,
    ) -> None:
        """With `is_analytic`, the rule holds for complex tensors too."""
        nodes: list[Node | None] = []
        is_complex, tensors = result.dtype.is_complex, tensors_in(args)
        for tensor in tensors:
            nodes.append(self.use(tensor))
            is_complex |= tensor.dtype.is_complex
        if any(nodes):
            if is_complex:
                name, rule = f"{name} of complex tensors", rule if is_analytic else None
            save = self.save if keeps_values and rule else None
            self.attach(
                result, Call(name, rule, args, nodes, result, save, None if is_complex else mixed)
            )
        elif any(map(self.is_tracked, tensors)):
            self.attach(result, Node(result.dtype, geometry_of(result), (UNRECORDED,)))

    def save(self, tensor: Tensor) -> Saved:
        saved = Saved(tensor)
        others = self._saved.setdefault(tensor.storage, [])
        # A weight is saved again and again, and most of those are soon let go.
        if len(others).bit_count() == 1:
            others[:] = [other for other in others if other() is not None]
        others.append(ref(saved))
        return saved

    def restore(self, saved: Saved, node: Node | None) -> Tensor:
        """While the backward pass is itself recorded, the value has its history again."""
        if node is None:
            return saved.value
        value = saved.value.detached()
        return self.attach(value, Copy(value, node) if saved.has_moved else node)

    def overwrite(self, target: Tensor, source: Tensor) -> None:
        """Changes values, and no history."""
        self._protect(target.storage)
        with self.paused():
            movement.write(target, source)

    def _protect(self, storage: Storage) -> None:
        """Copies the values that a backward pass will need, since they are about to change."""
        with self.paused():
            for each in (storage, *self.overlaps.get(storage, ())):
                for reference in self._saved.pop(each, ()):
                    if saved := reference():
                        saved.move_out()

    def write(self, target: Tensor, source: Tensor) -> None:
        self._note_write(target, source, lambda: self.overwrite(target, source))

    def write_part(self, target: Tensor, update: Update) -> None:
        """The history is that of a write to all of `target`, but only the part is stored."""

        def store() -> None:
            self._protect(target.storage)
            with self.paused():
                write_part(target, update)

        tensors = (*update.sources, target)
        if GRAD_MODE.get() and any(map(self.is_active, tensors)):
            source = update.result()
            update = update._replace(result=lambda: source)
        else:
            # No gradient will be computed, so one element can say whether the rest require grad.
            source = next(filter(self.is_tracked, tensors), target).view((), ())
        self._note_write(target, source, store)

    def _note_write(self, target: Tensor, source: Tensor, store: Callable[[], None]) -> None:
        is_noted = GRAD_MODE.get() and target.dtype.is_inexact
        track = self.track_of(target) if is_noted else None
        # The view comes before the write, since `source` may be of the same family.
        origin = self.node_of(views.broadcast(source, target.sizes)) if is_noted else None
        if track and track.family.is_leaf:
            raise runtime_error(
                "a leaf tensor that requires grad, or a view of one, cannot be written in place; "
                "do it under `torch.no_grad()`, or to a clone"
            )
        is_active = (track and track.node.is_active) or (origin and origin.is_active)
        if (
            is_noted
            and target.storage in self.overlaps
            and (is_active or self._overlaps_active(target))
        ):
            raise unsupported("a gradient through a write to an argument that overlaps another")
        store()
        if type(target.lineage) is not Uncounted:
            self._writes[target.storage] = self._writes.get(target.storage, 0) + 1
        if track:
            before = track.family.version
            track.family.version = Write(before.geometry, before, target, origin)
        elif origin:
            whole = TensorGeometry(0, (target.storage.count(target.dtype.real),), (1,))
            family = Family(Write(whole, None, target, origin))
            self._written.setdefault(target.storage, {})[target.lineage] = family

    def _overlaps_active(self, target: Tensor) -> bool:
        """Whether a tensor that overlaps the target's storage has a gradient."""
        others = self.overlaps[target.storage]
        return any(t.storage in others and t.node.is_active for t in list(self._tracks.values()))

    def read(self, tensor: Tensor) -> Array:
        self._refuse_tracked(tensor, "an operator whose course depends on its values")
        with self.paused():
            return self.inner.read(tensor) if self.inner else tensor.array

    def measure(self, count: Tensor, is_size: bool) -> int:
        with self.paused():
            return measured(count, is_size)

    def lend(self, tensor: Tensor, borrower: str) -> None:
        self._refuse_tracked(tensor, borrower)
        self._protect(tensor.storage)

    def _refuse_tracked(self, tensor: Tensor, borrower: str) -> None:
        if GRAD_MODE.get() and self.is_active(tensor):
            raise unsupported(f"giving a tensor that requires grad to {borrower}; detach it")


def _run_again(
    function: Callable[..., Tensor], args: Sequence[Any], needs: Sequence[bool]
) -> tuple[Node | None, list[Node | None]]:
    """A `Rerun` of `function`, on the tape that is current during the backward pass."""
    GRAD_MODE.set(True)
    tape, is_needed, given = Tape.current(), iter(needs), list(args)
    starts: list[Node | None] = []
    for position, arg in enumerate(args):
        if isinstance(arg, Tensor):
            starts.append(start := Copy(arg, tape.node_of(arg)) if next(is_needed) else None)
            given[position] = tape.attach(arg.detached(), start) if start else arg
    return tape.node_of(function(*given)), starts
