"""The functions that a host may call with no instance. They are compiled for any processor."""

from __future__ import annotations

from relight.native.library.interface import instances
from relight.native.library.interface.records import Instance, Model
from relight.native.library.protocol import Result
from relight.native.routines.language import Address, Int32, Pointer, routine, stack

_EXTENDED_LEAVES = 0x80000000
# The bit of leaf 1 which says that the system allows `xgetbv`.
_OSXSAVE = 1 << 27


@routine(inline=True)
def _cpuid(model: Model, leaf: int, subleaf: int, register: int) -> int:
    registers = stack(Int32, 4)
    registers[0], registers[2] = leaf, subleaf
    model.cpuid(registers)
    return registers[register] & 0xFFFFFFFF


@routine(inline=True)
def _has_processor(model: Model) -> bool:
    for number in range(model.feature_count):
        wanted = model.features + 4 * number
        leaf, subleaf, register, bits = wanted[0], wanted[1], wanted[2], wanted[3]
        if _cpuid(model, leaf & _EXTENDED_LEAVES, 0, 0) < leaf:
            return False
        if _cpuid(model, leaf, subleaf, register) & bits != bits:
            return False
    if not model.saved_registers:
        return True
    if not _cpuid(model, 1, 0, 2) & _OSXSAVE:
        return False
    return model.xgetbv() & model.saved_registers == model.saved_registers


@routine
def create(model: Model | None, made: Pointer[Instance | None]) -> Int32:
    if not made:
        return Result.BAD_ARGUMENT
    made[0] = None
    if not model:
        return Result.BAD_ARGUMENT
    # In a virtual machine, `cpuid` takes tens of microseconds.
    if not (model.is_checked or _has_processor(model)):
        return Result.WRONG_PROCESSOR
    model.is_checked = True
    return instances.new_instance(model, model.roots, made)


@routine
def destroy(instance: Instance | None) -> None:
    if instance:
        instances.destroy(instance)


@routine
def error(instance: Instance | None) -> Address:
    if not instance:
        return b"there is no instance: memory ran out, or this processor lacks instructions"
    return instance.message.bytes
