"""`relight.save`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from relight.api.objects import serialization
from relight.api.objects.model import Model
from relight.api.objects.module import ScriptModule
from relight.api.objects.serialization import ExtraFiles
from relight.archive.container import File
from relight.errors import program_error
from relight.ir.function import Function
from relight.values.objects import Object

if TYPE_CHECKING:
    from relight.api.scripting.functions import ScriptFunction


def save(m: ScriptModule | ScriptFunction, f: File, _extra_files: ExtraFiles = None) -> None:
    """Writes a module or a script as an archive, to a path or a binary file.

    Both `relight.load` and PyTorch read it. A path is replaced all at once, or not at all.
    A loaded module keeps its extra files. `_extra_files` maps names to the text or bytes to add
    or to put in their place, or to None to leave one out.
    """
    serialization.save(lambda: _contents_of(m), f, _extra_files)


def _contents_of(script: object) -> tuple[Object | Function, Model | None]:
    if isinstance(script, ScriptModule):
        return script._relight_contents()
    # Imported late, so that saving a loaded module does not import the Python frontend.
    from relight.api.scripting.functions import ScriptFunction

    if not isinstance(script, ScriptFunction):
        raise program_error(
            TypeError,
            f"save takes what `script`, `trace` or `load` gives, not {type(script).__name__}",
        )
    return script._contents()
