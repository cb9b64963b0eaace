"""Finds the inputs of a recording whose memory overlaps one that it writes.

A trace takes its inputs for separate buffers. If such inputs are views of one storage, the call is
recorded again, with them as views of a single input, which is all of that storage.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from relight.native.regions.recording.capture import Capture
from relight.native.regions.trace import Input, Node
from relight.tensor.core import Storage
from relight.tensor.primitive import UntraceableError


class OverlapError(UntraceableError):
    """A recording that takes these storages whole may succeed. There are none if it is hopeless."""

    def __init__(self, storages: Collection[Storage]) -> None:
        super().__init__("it writes to a tensor whose memory overlaps another's")
        self.storages = storages


def refuse_overlaps(capture: Capture, inputs: Sequence[Input], written: Collection[Node]) -> None:
    pairs = [
        (capture.by_leaf[first].real.storage, capture.by_leaf[second].real.storage)
        for first in inputs
        if first in written
        for second in inputs
        if first is not second and np.may_share_memory(first.data, second.data)
    ]
    # Views of one storage may have separate gradient histories, which no guard sees.
    is_hopeless = capture.whole_storages or capture.marks is not None
    if pairs and (is_hopeless or any(first is not second for first, second in pairs)):
        raise OverlapError(())
    if pairs:
        raise OverlapError({storage for storage, _ in pairs})
