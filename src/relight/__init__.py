"""An independent TorchScript: runs its archives on native code, without PyTorch.

The names here are the whole public interface. The subpackages are private.
"""

import importlib
from typing import TYPE_CHECKING, Any, Final

from relight.api import pickling as _pickling  # noqa: F401 (it gives modules their `restore`)
from relight.api.conversion.futures import collect_all, collect_any
from relight.api.custom import custom_class, custom_op, custom_schemas
from relight.api.freezing import freeze, optimize_for_inference
from relight.api.limits import Limits
from relight.api.loading import load
from relight.api.objects.module import ScriptModule
from relight.api.seeding import manual_seed
from relight.api.threads import get_num_threads, set_num_threads
from relight.errors import (
    ArchiveError,
    CompileError,
    Error,
    ExecutionError,
    LibraryWarning,
    LimitError,
    SaveError,
    SaveWarning,
    TracerWarning,
)
from relight.errors import with_suggestion as _with_suggestion
from relight.frontend.markers import (
    Attribute,
    Future,
    Tensor,
    annotate,
    export,
    fork,
    ignore,
    interface,
    is_scripting,
    is_tracing,
    isinstance,
    unused,
    wait,
)
from relight.tensor.sparse import SparseArray

if TYPE_CHECKING:
    from relight.api.eager import to_torch
    from relight.api.gradients import grad
    from relight.api.libraries.compiling import compile
    from relight.api.libraries.loading import load_library
    from relight.api.remote import RRef, remote
    from relight.api.saving import save
    from relight.api.scripting.compilation_unit import CompilationUnit
    from relight.api.scripting.functions import ScriptFunction, script
    from relight.api.tracing import trace, trace_module

__version__ = "0.1.0"

__all__ = [
    "ArchiveError",
    "Attribute",
    "CompilationUnit",
    "CompileError",
    "Error",
    "ExecutionError",
    "Final",
    "Future",
    "LibraryWarning",
    "LimitError",
    "Limits",
    "RRef",
    "SaveError",
    "SaveWarning",
    "ScriptFunction",
    "ScriptModule",
    "SparseArray",
    "Tensor",
    "TracerWarning",
    "annotate",
    "collect_all",
    "collect_any",
    "compile",
    "custom_class",
    "custom_op",
    "custom_schemas",
    "export",
    "fork",
    "freeze",
    "get_num_threads",
    "grad",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "isinstance",
    "load",
    "load_library",
    "manual_seed",
    "optimize_for_inference",
    "remote",
    "save",
    "script",
    "set_num_threads",
    "to_torch",
    "trace",
    "trace_module",
    "unused",
    "wait",
]

# Imported on first use, so that a program that only runs archives does not pay for them.
_LATE = {
    "to_torch": "eager",
    "grad": "gradients",
    "compile": "libraries.compiling",
    "load_library": "libraries.loading",
    "remote": "remote",
    "RRef": "remote",
    "save": "saving",
    "script": "scripting.functions",
    "ScriptFunction": "scripting.functions",
    "CompilationUnit": "scripting.compilation_unit",
    "trace": "tracing",
    "trace_module": "tracing",
}


def __getattr__(name: str) -> Any:
    if name not in _LATE:
        message = f"module 'relight' has no attribute {name!r}"
        raise AttributeError(_with_suggestion(message, name, __all__))
    return getattr(importlib.import_module(f"relight.api.{_LATE[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
