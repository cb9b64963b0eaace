"""Makes the one step of a loop, whose body has been scheduled like any trace."""

from __future__ import annotations

from typing import TYPE_CHECKING

from relight.native.regions.planning.memory import Memory
from relight.native.regions.planning.steps import Nested, Step, duration, every_step
from relight.native.regions.repetition import Loop, LoopBuffer
from relight.native.regions.trace import Node
from relight.tensor.dtypes import UINT8
from relight.tensor.sizes import actual

if TYPE_CHECKING:
    from relight.native.regions.planning.schedule import Schedule


def loop_step(loop: Loop, body: Schedule) -> Step:
    """Its target is the body's arena. The results that it fills are among its sources."""
    nodes = [buffer.node for buffer in loop.buffers]
    memory = Memory(body, nodes)
    trip_time = sum(map(duration, body.steps)) + 1
    integers = [loop.trips]
    for buffer in loop.buffers:
        integers += _movement(buffer, nodes)
    return Step(
        None,
        Node(UINT8, (memory.stage_bytes[0] + 1,), None).whole,
        [
            place
            for buffer in loop.buffers
            for place in (buffer.home, buffer.initial or buffer.home)
        ],
        integers,
        f"repeat the next {len([*every_step(body.steps)])} steps {actual(loop.trips)} times",
        loop.frame,
        nanoseconds=loop.trips * trip_time,
        nested=Nested(body.steps, memory),
    )


def _movement(buffer: LoopBuffer, nodes: list[Node]) -> tuple[int, int, int, int]:
    """The last four words of a `table_layout.Movement`."""
    size = buffer.node.dtype.size
    length = buffer.node.count * size
    return (
        nodes.index(buffer.follows or buffer.node),
        buffer.step * size,
        length if buffer.initial else 0,
        length if buffer.returns_home else 0,
    )
