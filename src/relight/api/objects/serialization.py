"""Writes a run-time module or a function as an archive, and prints a function as source."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Callable, Mapping
from typing import TypeVar

from relight.api.limits import Limits, within
from relight.api.objects.model import Model
from relight.archive.container import File
from relight.archive.writing.container import Records, write_records, zipped
from relight.archive.writing.writer import archive_of
from relight.errors import SaveError, SaveWarning, printable, program_error
from relight.frontend.saved.functions import SavedFunction
from relight.interpreter.engine import as_program
from relight.ir.function import Function
from relight.native.state_lock import reader, under
from relight.types.nominal import ClassType
from relight.types.structural import BOOL
from relight.values.objects import Object, to_bytes
from relight.values.traversal import reachable

ExtraFiles = Mapping[str, str | bytes | None] | None
# Gives a module and its model, or a function and None. It may compile, and so raise `SaveError`.
Contents = Callable[[], tuple[Object | Function, Model | None]]
Result = TypeVar("Result")


def save(contents: Contents, f: File, extra_files: ExtraFiles) -> None:
    if not isinstance(f, (str, os.PathLike)):
        if not hasattr(f, "write") or isinstance(f, io.TextIOBase):
            raise program_error(
                TypeError, f"save writes to a path or a binary file, not {type(f).__name__}"
            )
    _save(contents, extra_files, lambda records: write_records(records, f))


def save_to_buffer(contents: Contents, extra_files: ExtraFiles) -> bytes:
    return _save(contents, extra_files, zipped)


def code_of(name: str, function: Function) -> str:
    """The function as TorchScript source. For a loaded one, that is the archive's own text."""
    if isinstance(function, SavedFunction):
        node = function.definition
        lines = function.context.source.text.split("\n")[node.lineno - 1 : node.end_lineno]
        return printable("".join(f"{line[node.col_offset :]}\n" for line in lines))
    from relight.archive.writing.program import PrintedCode

    return _reported(lambda: PrintedCode(functions=[function]).definition(name, function).text())


def _save(
    contents: Contents, extra_files: ExtraFiles, write: Callable[[Records], Result]
) -> Result:
    module, model = _reported(lambda: _as_module(*contents()))
    extras = dict(module.type.extra_files)
    for name, data in (extra_files or {}).items():
        if data is None:
            extras.pop(name, None)
        else:
            extras[name] = _extra_file(name, data)
    locks = model.engine.locks if model else ()

    def work() -> Result:
        limits = _limits_on_saving(module, model)
        records, changes = _reported(lambda: within(limits, archive_of, module, extras))
        for change in changes:
            # Each lock adds a frame between here and the caller.
            warnings.warn(change, SaveWarning, stacklevel=5 + len(locks))
        return write(records)

    # The records are views of the state, so no call may change it until they are written.
    return under(locks, reader, work)()


def _limits_on_saving(module: Object, model: Model | None) -> Limits | None:
    """The model's limits, if saving the module runs any of its code."""
    if not (model and (limits := model.limits)):
        return None
    classes = {each.type for each in reachable(module) if isinstance(each, Object)}
    methods = (each.methods.get("__getstate__") for each in classes)
    return limits if any(isinstance(each, SavedFunction) for each in methods) else None


def _reported(work: Callable[[], Result]) -> Result:
    """Runs `work`, and raises any subclass of `SaveError` as the public class itself."""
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


def _as_module(root: Object | Function, model: Model | None) -> tuple[Object, Model | None]:
    return _placeholder_module(root) if isinstance(root, Function) else root, model


def _placeholder_module(function: Function) -> Object:
    """A module whose `forward` is `function`, which is how PyTorch saves one too."""
    class_ = ClassType("__torch__.PlaceholderModule", is_module=True)
    class_.add_attribute("training", BOOL)
    function.become_forward_of(class_, function.schema.arguments)
    module = Object(class_)
    module.set(0, True)
    return module
