"""Notes how tensors that require a gradient are made, viewed and written.

A tape starts when a call first asks for a gradient, and lives in that call's context. It stands
between the operators and the engine, so in a plan the backward pass is recorded like any other.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, ref

from relight.errors import runtime_error, unsupported
from relight.tensor import movement, views
from relight.tensor.core import TAPE, Array, Storage, Tensor, current_tape
from relight.tensor.gradients import rules
from relight.tensor.gradients.calls import Call, Saved, tensors_in
from relight.tensor.gradients.graph import Copy, Node, View, Write
from relight.tensor.gradients.overrides import Rule
from relight.tensor.gradients.regions import Region, region_of
from relight.tensor.primitive import GRAD_MODE, TRACER, Primitive, current_tracer


class Family:
    """A tensor and its views. A write to any of them makes a new `version` of them all."""

    __slots__ = ("is_leaf", "version")

    def __init__(self, version: Node, is_leaf: bool = False) -> None:
        self.version = version
        self.is_leaf = is_leaf


class Track:
    """A tensor's `node`, as of one `version` of its family."""

    __slots__ = ("family", "is_view", "node", "storage", "version")

    def __init__(self, tensor: Tensor, family: Family, node: Node, is_view: bool) -> None:
        self.storage = tensor.storage
        self.family = family
        self.version = family.version
        self.node = node
        self.is_view = is_view


class Tape:
    def __init__(self) -> None:
        self.inner = current_tracer()
        self._tracks: WeakKeyDictionary[Tensor, Track] = WeakKeyDictionary()
        # Tensors that came to be tracked by a write, and so have relatives that are not listed.
        self._written: WeakKeyDictionary[Storage, dict[object, Family]] = WeakKeyDictionary()
        self._untracked_views: WeakSet[Tensor] = WeakSet()
        self._saved: WeakKeyDictionary[Storage, list[ref[Saved]]] = WeakKeyDictionary()
        self._leaves: WeakKeyDictionary[Tensor, Track] = WeakKeyDictionary()
        # The tensors whose `.grad` is filled in by `backward`, in order, and those gradients.
        self.keepers: WeakKeyDictionary[Tensor, None] = WeakKeyDictionary()
        self.grads: WeakKeyDictionary[Tensor, Tensor] = WeakKeyDictionary()

    @staticmethod
    def current() -> Tape:
        """Starts one if this call has none yet."""
        tape = current_tape()
        if not isinstance(tape, Tape):
            tape = Tape()
            TAPE.set(tape)
            TRACER.set(tape)
        return tape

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
            return self._relative_of_written(tensor) if self._written else None
        if track.storage is not tensor.storage:
            raise unsupported("replacing the storage of a tensor that requires grad")
        if track.version is not track.family.version:
            track.version = track.family.version
            track.node = View(track.version, tensor)
        elif track.node.region != (tensor.offset, tensor.sizes, tensor.strides) and (
            track.node.region != region_of(tensor)
        ):
            track.node = View(track.node, tensor)  # Its shape was changed in place.
        return track

    def _relative_of_written(self, tensor: Tensor) -> Track | None:
        family = self._written.get(tensor.storage, {}).get(tensor.lineage)
        if family is None or not tensor.dtype.is_inexact:
            return None
        is_view = tensor in self._untracked_views or tensor.numel != tensor.storage.count(
            tensor.dtype
        )
        node = View(family.version, tensor)
        return self._tracks.setdefault(tensor, Track(tensor, family, node, is_view))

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

    def holds(self, tensor: Tensor) -> bool:
        return self.is_tracked(tensor) or tensor in self.grads

    def has_watched(self, tensor: Tensor) -> bool:
        return tensor in self._leaves

    def watch(self, tensor: Tensor) -> None:
        """Makes it a leaf, unless it is tracked. One that was a leaf before is that leaf again."""
        if self.is_tracked(tensor):
            return
        if tensor not in self._leaves:
            self.attach(tensor, Node(tensor.dtype, region_of(tensor)), is_leaf=True)
            self._leaves[tensor], self.keepers[tensor] = self._tracks[tensor], None
        self._tracks[tensor] = self._leaves[tensor]

    def attach(self, tensor: Tensor, node: Node, is_leaf: bool = False) -> Tensor:
        """Makes `tensor` the first of a new family."""
        self._tracks[tensor] = Track(tensor, Family(node, is_leaf), node, is_view=False)
        return tensor

    def forget(self, tensor: Tensor) -> None:
        self._tracks.pop(tensor, None)

    def note_view(self, view: Tensor, viewed: Tensor) -> None:
        track = self.track_of(viewed)
        if track is None or not view.dtype.is_inexact:
            self._untracked_views.add(view)
        elif GRAD_MODE.get():
            self._tracks[view] = Track(view, track.family, View(track.node, view), True)
        else:
            # As in PyTorch, it requires grad but passes none on.
            self.attach(view, Node(view.dtype, region_of(view)), is_leaf=True)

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
            self._record(primitive.name, rule, is_analytic, args, result, keeps_values)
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
    ) -> None:
        """With `is_analytic`, the rule holds for complex tensors too."""
        nodes: list[Node | None] = []
        is_complex = result.dtype.is_complex
        for tensor in tensors_in(args):
            track = self.track_of(tensor)
            nodes.append(track.node if track else None)
            is_complex |= tensor.dtype.is_complex
        if any(nodes):
            if is_complex:
                name, rule = f"{name} of complex tensors", rule if is_analytic else None
            save = self._save if keeps_values and rule else None
            self.attach(result, Call(name, rule, args, nodes, result, save))

    def _save(self, tensor: Tensor) -> Saved:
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
            for reference in self._saved.pop(storage, ()):
                if saved := reference():
                    saved.move_out()

    def write(self, target: Tensor, source: Tensor) -> None:
        is_noted = GRAD_MODE.get() and target.dtype.is_inexact
        track = self.track_of(target) if is_noted else None
        # The view comes before the write, since `source` may be of the same family.
        origin = self.node_of(views.broadcast(source, target.sizes)) if is_noted else None
        if track and track.family.is_leaf:
            raise runtime_error(
                "a leaf tensor that requires grad, or a view of one, cannot be written in place; "
                "do it under `torch.no_grad()`, or to a clone"
            )
        self.overwrite(target, source)
        if track:
            before = track.family.version
            track.family.version = Write(before.region, before, target, origin)
        elif origin:
            whole = Region(0, (target.storage.count(target.dtype.real),), (1,))
            family = Family(Write(whole, None, target, origin))
            self._written.setdefault(target.storage, {})[target.lineage] = family

    def read(self, tensor: Tensor) -> Array:
        self._refuse_tracked(tensor, "an operator whose course depends on its values")
        with self.paused():
            return self.inner.read(tensor) if self.inner else tensor.array

    def lend(self, tensor: Tensor, borrower: str) -> None:
        self._refuse_tracked(tensor, borrower)
        self._protect(tensor.storage)

    def _refuse_tracked(self, tensor: Tensor, borrower: str) -> None:
        if GRAD_MODE.get() and self.is_tracked(tensor):
            raise unsupported(f"giving a tensor that requires grad to {borrower}; detach it")
