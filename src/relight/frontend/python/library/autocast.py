"""The names under which PyTorch offers autocast."""

from __future__ import annotations

import functools

from relight.frontend.python.core import constants
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.handlers import RAW, handles
from relight.frontend.python.pytorch import autocast
from relight.frontend.python.source.torch_names import TORCH
from relight.ir.graph import Value


def _for_device(
    device: str,
    c: Compiler,
    enabled: Value | None = None,
    dtype: Value | None = None,
    cache_enabled: Value | None = None,
) -> Value:
    default = constants.from_python(c, TORCH.bfloat16 if device == "cpu" else TORCH.float16)
    return autocast.construct(c, c.constant(device), dtype or default, enabled)


def _dtype_for(device: str, c: Compiler) -> Value:
    return c.call_static(TORCH.get_autocast_dtype, Arguments([c.constant(device)]))


handles(TORCH.autocast, TORCH.amp.autocast, TORCH.amp.autocast_mode.autocast)(autocast.construct)
for _device, _package in {"cpu": TORCH.cpu.amp, "cuda": TORCH.cuda.amp}.items():
    handles(_package.autocast, _package.autocast_mode.autocast)(
        functools.partial(_for_device, _device)
    )
handles(TORCH.get_autocast_cpu_dtype)(functools.partial(_dtype_for, "cpu"))
handles(TORCH.get_autocast_gpu_dtype)(functools.partial(_dtype_for, "cuda"))


@handles(TORCH.is_autocast_enabled, style=RAW)
def _is_enabled(c: Compiler, args: Arguments) -> Value:
    return c.constant(False) if args.is_empty else c.call_static(autocast.is_enabled, args)
