"""Works on large tensors a block at a time, so that a formula's intermediates stay small.

PyTorch has one kernel for the derivative of `gelu`, where a formula here makes several tensors of
its input's size. A plan fuses those, and the Python engine uses blocks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from relight.tensor import views
from relight.tensor.core import Tensor, allocate
from relight.tensor.layout import Dims, replaced
from relight.tensor.primitive import Form, current_tracer
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import write

# Large enough that the work outweighs Python's overhead.
_BLOCK_ELEMENTS = 1 << 16


class Blocks(NamedTuple):
    """`dim` counts from the end, as broadcasting does."""

    dim: int
    size: int
    step: int

    def has_dim(self, sizes: Dims) -> bool:
        return len(sizes) >= -self.dim and sizes[self.dim] == self.size

    def part(self, value: Any, start: int) -> Any:
        """Of a tensor or a form. Anything else, and what is broadcast, serves every block whole."""
        if not (isinstance(value, (Tensor, Form)) and self.has_dim(value.sizes)):
            return value
        dim, length = value.ndim + self.dim, min(self.step, self.size - start)
        if isinstance(value, Form):
            return Form(value.dtype, replaced(value.sizes, dim, length))
        return views.narrow(value, dim, start, length)

    def joined(
        self, compute: Callable[[int], Sequence[Tensor | None]], have_dim: Sequence[bool]
    ) -> list[Tensor | None]:
        """`compute` gives the results for the block at a start. Those without `dim` are summed."""
        results: list[Tensor | None] = [None] * len(have_dim)
        for start in range(0, self.size, self.step):
            for position, block in enumerate(compute(start)):
                whole = results[position]
                if block is None:
                    continue
                if not have_dim[position]:
                    results[position] = p.add(whole, block) if whole else block
                    continue
                if whole is None:
                    sizes = replaced(block.sizes, block.ndim + self.dim, self.size)
                    whole = results[position] = allocate(block.dtype, sizes)
                write(self.part(whole, start), block)
        return results


def blocks_of(sizes: Dims, others: Sequence[Dims], mixed: int | None) -> Blocks | None:
    """For work on these shapes that mixes elements only along the last `mixed` dimensions."""
    count = prod(sizes)
    if mixed is None or current_tracer() is not None or count < 2 * _BLOCK_ELEMENTS:
        return None
    dims = [
        dim
        for dim in range(-len(sizes), -mixed)
        if all(len(other) < -dim or other[dim] in (1, sizes[dim]) for other in others)
    ]
    # The outermost that is long enough, since its blocks lie closest together in memory.
    dim = max(dims, key=lambda dim: min(sizes[dim], count // _BLOCK_ELEMENTS), default=None)
    if dim is None or sizes[dim] == 1:
        return None
    return Blocks(dim, sizes[dim], max(_BLOCK_ELEMENTS * sizes[dim] // count, 1))
