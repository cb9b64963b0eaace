"""The kernel of a chain: several kernels take turns on each block of rows, while it is cached.

Words: the address of each buffer; the counts of blocks and of units; for each scratch buffer, the
bytes of one block; then for each member its units in all and in a block, and its own words, whose
base numbers are those of the buffers. The scratch buffers come last.

A scratch buffer has room for one block for each unit. A thread keeps to that of its first unit.
"""

from __future__ import annotations

from typing import NamedTuple

from relight.native.kernels.abi import Kernel
from relight.native.llvm.builder import I8, I32, I64, Function
from relight.native.llvm.jit import KernelSpec
from relight.native.llvm.target import Target


class Member(NamedTuple):
    # Specs of different kinds may be equal as tuples.
    kind: type
    spec: KernelSpec
    words: int


class ChainSpec(NamedTuple):
    members: tuple[Member, ...]
    buffers: int
    scratch_buffers: int

    def generate(self, target: Target) -> Function:
        kernel = Kernel()
        addresses = [kernel.address() for _ in range(self.buffers)]
        blocks, units = kernel.integers(2)
        block_bytes = kernel.integers(self.scratch_buffers)
        members = [(*kernel.integers(2), kernel.skip(each.words)) for each in self.members]
        distinct = dict.fromkeys(self.members)
        names = {each: kernel.include(each.spec.generate(target)) for each in distinct}
        bases = kernel.array(I64, self.buffers)
        for number, address in enumerate(addresses):
            bases.at(I64, number).store(address)
        with kernel.loop(kernel.begin * blocks / units, kernel.end * blocks / units) as block:
            for number, size in enumerate(block_bytes, self.buffers - self.scratch_buffers):
                bases.at(I64, number).store(addresses[number].at(I8, (kernel.begin - block) * size))
            for member, (total, per_block, words) in zip(self.members, members):
                end = ((block + 1) * per_block).intrinsic("smin", total)
                status = kernel.call(I32, names[member], words, bases, block * per_block, end)
                kernel.fail_if(status.differs(0))
        return kernel.finish()
