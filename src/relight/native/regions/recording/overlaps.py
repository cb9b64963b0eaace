"""Finds the inputs of a recording whose memory overlaps one that it writes.

A trace takes its inputs for separate buffers. If such inputs are views of one storage, the call is
recorded again, with them as views of a single input that spans them.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from relight.native.regions.recording.capture import Capture, leaf_of
from relight.native.regions.trace import Input, Node
from relight.tensor.core import Storage, Tensor
from relight.tensor.layout import extent
from relight.tensor.primitive import UntraceableError

Spans = Mapping[Storage, Tensor]


class OverlapError(UntraceableError):
    """A recording with these `spans` may succeed. There are none if that is hopeless."""

    def __init__(self, spans: Spans) -> None:
        super().__init__("it writes to a tensor whose memory overlaps another's")
        self.spans = spans


def refuse_overlaps(capture: Capture, inputs: Sequence[Input], written: Collection[Node]) -> None:
    for storage, span in capture.spans.items():
        # Only the tensors at its ends show that a later call's span lies within its storage.
        found = _span(capture, storage)
        if not found or (found.offset, found.sizes) != (span.offset, span.sizes):
            raise OverlapError({})
    pairs = [
        (capture.by_leaf[first].real.storage, capture.by_leaf[second].real.storage)
        for first in inputs
        if first in written
        for second in inputs
        if first is not second and np.may_share_memory(first.data, second.data)
    ]
    if not pairs:
        return
    # Views of one storage may have separate gradient histories, which no guard sees.
    if capture.spans or capture.marks is not None or any(a is not b for a, b in pairs):
        raise OverlapError({})
    raise OverlapError({each: found for each, _ in pairs if (found := _span(capture, each))})


def _span(capture: Capture, storage: Storage) -> Tensor | None:
    """From the first element of any input on the storage to the last, if they have one dtype."""
    views = [
        real
        for _, real, stand_in in capture.captured.values()
        if isinstance(real, Tensor) and real.storage is storage and real.numel
        if isinstance(leaf_of(stand_in), Input)
    ]
    if len({view.dtype for view in views}) != 1:
        return None
    start = min(view.offset for view in views)
    end = max(view.offset + extent(view.sizes, view.strides) for view in views)
    return Tensor(storage, views[0].dtype, (end - start,), (1,), start)
