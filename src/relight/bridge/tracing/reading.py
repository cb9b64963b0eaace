"""The operator that takes a size, a stride or a rank from a tensor, and gives a new symbol."""

from __future__ import annotations

from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic

from relight.bridge.tracing import versions
from relight.bridge.tracing.examples import example_of, unrecorded
from relight.bridge.tracing.steps import LIBRARY

# What the operator `aten::<name>` says of a tensor.
LIBRARY.define("read(Tensor self, str name, int[] arguments) -> SymInt")
READ = torch.ops.relight_tracing.read.default

# In the order of the ints that TorchScript has for them.
MEMORY_FORMATS = (
    *(torch.contiguous_format, torch.preserve_format),
    *(torch.channels_last, torch.channels_last_3d),
)


def _read(tensor: Any, name: str, arguments: list[int]) -> Any:
    if name == "_nnz":
        with unrecorded():
            return example_of(tensor)._nnz()
    if name == "is_contiguous":
        return int(bool(tensor.is_contiguous(memory_format=MEMORY_FORMATS[arguments[0]])))
    return example_of(getattr(tensor, name)(*arguments))


def _read_symbol(tensor: Any, name: str, arguments: list[int]) -> Any:
    symbols, value = tensor.fake_mode.shape_env, _read(tensor, name, arguments)
    source = ConstantSource(f"read{len(versions.values_of_sizes(symbols))}")
    symbol = symbols.create_unspecified_symbol(value, source, DimDynamic.DYNAMIC)
    return symbols.create_symintnode(symbol, hint=value)


LIBRARY.impl("read", _read, "CompositeExplicitAutograd")
torch.library.register_fake(READ, _read_symbol, lib=LIBRARY)
