"""`relight.load`."""

from __future__ import annotations

import contextvars
import os
from collections.abc import MutableMapping
from typing import Any, cast, get_args

from relight.api.limits import Limits, within
from relight.api.objects.module import ScriptModule, new_model
from relight.archive.container import File
from relight.archive.reader import read_archive
from relight.errors import program_error, unsupported
from relight.native.dispatch.engine import Mode, Precision


def load(
    f: File,
    map_location: object = None,
    _extra_files: MutableMapping[str, Any] | None = None,
    *,
    engine: Mode | None = None,
    limits: Limits | None = None,
    precision: Precision = "exact",
) -> ScriptModule:
    """Loads a TorchScript archive, or a `torch.export` program, from a path or a binary file.

    Tensors load on the CPU, so `map_location` can only say that. Each key of `_extra_files` that
    the archive has gets the bytes of that file. `engine` is "auto", "python" or "native"; it
    defaults to the environment variable RELIGHT_ENGINE, and then to "auto". `limits` bounds the
    time and memory of loading, and then of each call. With `precision="bfloat16"`, compiled code
    may round the factors of float32 products to bfloat16, where that is faster.
    """
    if not isinstance(f, (str, os.PathLike)) and not hasattr(f, "read"):
        raise program_error(
            TypeError, f"load takes a path or a binary file, not {type(f).__name__}"
        )
    if map_location is not None and str(map_location).partition(":")[0] != "cpu":
        raise unsupported(f"map_location={map_location!r}: it runs on the CPU")
    if not (limits is None or isinstance(limits, Limits)):
        raise program_error(TypeError, f"limits is a relight.Limits, not {type(limits).__name__}")
    model = new_model(choose_mode(engine), limits, checked_precision(precision))
    module, constants = contextvars.copy_context().run(
        within, limits, read_archive, f, model.engine.family.plain
    )
    model.own_constants(constants)
    if _extra_files is not None:
        found = module.type.extra_files
        _extra_files.update({name: found[name] for name in _extra_files if name in found})
    return cast(ScriptModule, model.handle(module))


def choose_mode(engine: str | None) -> Mode:
    mode = engine if engine is not None else os.environ.get("RELIGHT_ENGINE") or "auto"
    if mode not in get_args(Mode):
        setting = "RELIGHT_ENGINE" if engine is None else "engine"
        raise program_error(ValueError, f"{setting} is 'auto', 'python' or 'native', not {mode!r}")
    return cast(Mode, mode)


def checked_precision(precision: object) -> Precision:
    # A NumPy dtype compares equal to its name.
    if not (isinstance(precision, str) and precision in get_args(Precision)):
        raise program_error(ValueError, f"precision is 'exact' or 'bfloat16', not {precision!r}")
    return cast(Precision, precision)
