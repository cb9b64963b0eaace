"""An independent TorchScript: runs its archives on native code, without PyTorch.

The names here are the whole public interface. The subpackages are private.
"""

from relight.api.custom import custom_class, custom_op
from relight.api.freezing import freeze
from relight.api.loading import load
from relight.api.module import ScriptModule
from relight.api.threads import get_num_threads, set_num_threads
from relight.errors import ArchiveError, CompileError, Error, ExecutionError, LimitError, SaveError

__version__ = "0.1.0"

__all__ = [
    "ArchiveError",
    "CompileError",
    "Error",
    "ExecutionError",
    "LimitError",
    "SaveError",
    "ScriptModule",
    "custom_class",
    "custom_op",
    "freeze",
    "get_num_threads",
    "load",
    "set_num_threads",
]
