"""`relight.save`, and the code that it writes."""

from __future__ import annotations

import dataclasses
import inspect
import io
import os
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar

from relight.api.conversion.arguments import Importer
from relight.api.limits import Limits, within
from relight.api.objects.module import ScriptModule
from relight.archive.container import File
from relight.archive.writing.container import Records, write_records, zipped
from relight.archive.writing.writer import archive_of
from relight.errors import SaveError, SaveWarning, printable, program_error
from relight.frontend.saved.definitions import SavedFunction
from relight.interpreter.engine import as_program
from relight.ir.function import Function
from relight.native.state_lock import reader, under
from relight.types.nominal import ClassType
from relight.types.schema import Argument
from relight.types.structural import BOOL, is_ordinary
from relight.values.objects import Object, to_bytes
from relight.values.traversal import reachable

if TYPE_CHECKING:
    from relight.api.scripting.functions import ScriptFunction

ExtraFiles = Mapping[str, str | bytes | None] | None
Result = TypeVar("Result")


def save(m: ScriptModule | ScriptFunction, f: File, _extra_files: ExtraFiles = None) -> None:
    """Writes a module or a script as an archive, to a path or a binary file.

    Both `relight.load` and PyTorch read it. A path is replaced all at once, or not at all.
    A loaded module keeps its extra files. `_extra_files` maps names to the text or bytes to add
    or to put in their place, or to None to leave one out.
    """
    if not isinstance(f, (str, os.PathLike)):
        if not hasattr(f, "write") or isinstance(f, io.TextIOBase):
            raise program_error(
                TypeError, f"save writes to a path or a binary file, not {type(f).__name__}"
            )
    _save(m, _extra_files, lambda records: write_records(records, f))


def save_to_buffer(m: ScriptModule | ScriptFunction, _extra_files: ExtraFiles = None) -> bytes:
    return _save(m, _extra_files, zipped)


def code_of(name: str, function: Function) -> str:
    """A loaded function's text is the archive's own."""
    if isinstance(function, SavedFunction):
        node = function.definition
        lines = function.context.source.text.split("\n")[node.lineno - 1 : node.end_lineno]
        return printable("".join(f"{line[node.col_offset :]}\n" for line in lines))
    from relight.archive.writing.program import PrintedCode

    return _reported(lambda: PrintedCode(functions=[function]).definition(name, function).text())


def _save(script: object, extra_files: ExtraFiles, write: Callable[[Records], Result]) -> Result:
    module = _reported(lambda: _module_of(script))
    extras = dict(module.type.extra_files)
    for name, data in (extra_files or {}).items():
        if data is None:
            extras.pop(name, None)
        else:
            extras[name] = _extra_file(name, data)
    locks = script._relight_model.engine.locks if isinstance(script, ScriptModule) else ()

    def work() -> Result:
        limits = _limits_on_saving(script)
        records, changes = _reported(lambda: within(limits, archive_of, module, extras))
        for change in changes:
            # Each lock adds a frame between here and the caller.
            warnings.warn(change, SaveWarning, stacklevel=4 + len(locks))
        return write(records)

    # The records are views of the state, so no call may change it until they are written.
    return under(locks, reader, work)()


def _limits_on_saving(script: object) -> Limits | None:
    """A module's own, if saving it runs any of its code."""
    if not (isinstance(script, ScriptModule) and (limits := script._relight_model.limits)):
        return None
    classes = {each.type for each in reachable(script._relight_object) if isinstance(each, Object)}
    methods = (each.methods.get("__getstate__") for each in classes)
    return limits if any(isinstance(each, SavedFunction) for each in methods) else None


def _reported(work: Callable[[], Result]) -> Result:
    try:
        result: Result = as_program(work)
    except SaveError as error:
        raise SaveError(str(error)) from None
    return result


def _extra_file(name: object, data: object) -> bytes:
    if not (isinstance(name, str) and isinstance(data, (str, bytes, bytearray, memoryview))):
        raise program_error(TypeError, "_extra_files maps names to str, bytes or None")
    if not name.isprintable() or "\\" in name or {"", ".", ".."} & set(name.split("/")):
        raise program_error(ValueError, f"an extra file cannot be named {name!r}")
    return to_bytes(data) if isinstance(data, str) else bytes(data)


def _module_of(script: object) -> Object:
    if isinstance(script, ScriptModule):
        script._relight_model.fix_globals()
        return script._relight_object
    from relight.api.scripting.functions import ScriptFunction

    if not isinstance(script, ScriptFunction):
        raise program_error(
            TypeError,
            f"save takes what `script`, `trace` or `load` gives, not {type(script).__name__}",
        )
    return _holding(entry_of(script))


def entry_of(script: ScriptFunction) -> Function:
    """The function as a caller meets it, with its defaults and its keyword-only parameters."""
    version, definition = script._shown(), script._definition
    function, parameters = version.function, definition.signature.parameters

    def declared(formal: Argument) -> Argument:
        is_named = parameters[formal.name].kind is inspect.Parameter.KEYWORD_ONLY
        if formal.name in definition.defaults:
            given = definition.defaults[formal.name]
            if is_ordinary(formal.type):
                # As a loaded module takes it, for which an int will do for a float.
                importer = Importer("a default", copies=True)
                default = importer.convert(given, formal.type, formal.name)
            else:
                default = version.host.to_runtime(given, formal.type)
            formal = formal._replace(default=default)
        return formal._replace(keyword_only=is_named)

    arguments = tuple(map(declared, function.schema.arguments))
    return function.derived(
        dataclasses.replace(function.schema, arguments=arguments), function.graph
    )


def _holding(function: Function) -> Object:
    """A module whose `forward` is `function`, which is how PyTorch saves one too."""
    class_ = ClassType("__torch__.PlaceholderModule", is_module=True)
    class_.add_attribute("training", BOOL)
    function.become_forward_of(class_, function.schema.arguments)
    module = Object(class_)
    module.set(0, True)
    return module
