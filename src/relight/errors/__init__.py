"""Source spans and diagnostics.

Start at `exceptions`, for the errors that users see, and `source`, for the `Span` that they point
at. `faults` logs failures of work that only adds speed, and `signals` recognises the exceptions of
signal handlers.
"""

from relight.errors.exceptions import (
    ArchiveError,
    CompileError,
    Error,
    ExecutionError,
    Frame,
    LibraryWarning,
    LimitError,
    SaveError,
    SaveWarning,
    TracerWarning,
    UnsupportedError,
    index_error,
    nearest_builtin,
    program_error,
    runtime_error,
    unsupported,
)
from relight.errors.signals import raise_if_from_handler
from relight.errors.source import Label, Source, Span, printable
from relight.errors.suggestions import suggestion, with_suggestion
from relight.errors.wording import an, counted

__all__ = [
    "ArchiveError",
    "CompileError",
    "Error",
    "ExecutionError",
    "Frame",
    "Label",
    "LibraryWarning",
    "LimitError",
    "SaveError",
    "SaveWarning",
    "Source",
    "Span",
    "TracerWarning",
    "UnsupportedError",
    "an",
    "counted",
    "index_error",
    "nearest_builtin",
    "printable",
    "program_error",
    "raise_if_from_handler",
    "runtime_error",
    "suggestion",
    "unsupported",
    "with_suggestion",
]
