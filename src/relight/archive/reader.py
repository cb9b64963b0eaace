"""Loads an archive."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from relight.archive.code import ArchiveCode
from relight.archive.container import Container, File, open_container
from relight.archive.objects import read_objects
from relight.errors import ArchiveError, Error, LimitError, UnsupportedError, printable
from relight.interpreter.engine import PythonEngine
from relight.values.objects import Object
from relight.values.traversal import fix_weights


class Archive(NamedTuple):
    module: Object
    constants: tuple[Any, ...]
    extra_files: dict[str, bytes]


def read_archive(file: File, engine: PythonEngine, extra_files: Iterable[str] = ()) -> Archive:
    """`engine` runs the code that loading needs, such as `__setstate__`."""
    cause = None
    kind: type[Error] = ArchiveError
    try:
        with open_container(file) as container:
            present = [name for name in extra_files if f"extra/{name}" in container.names]
            extras = {name: container.read(f"extra/{name}") for name in present}
            return Archive(*_read_values(container, engine), extras)
    except UnsupportedError as fault:
        reason = f"it needs {fault.what}, which relight does not support"
        reason += f"; {fault.help}" if fault.help else ""
    except LimitError as fault:
        kind, reason = LimitError, str(fault)
    except Error as fault:
        # Where a custom `__setstate__` failed, its traceback is the user's to read.
        reason, cause = str(fault), fault.__cause__
    except RecursionError:
        kind, reason = LimitError, "its types or values are nested too deeply"
    except MemoryError:
        kind, reason = LimitError, "it needs more memory than there is, or than its limit allows"
    name = os.fspath(file) if isinstance(file, (str, os.PathLike)) else getattr(file, "name", None)
    raise kind(printable(f"cannot load {name or 'the archive'}: {reason}")) from cause


def _read_values(container: Container, engine: PythonEngine) -> tuple[Object, tuple[Any, ...]]:
    code = ArchiveCode(container, engine.run)
    constants = read_objects(container, "constants", code.find_type)
    if not isinstance(constants, tuple):
        raise ArchiveError("it is damaged: constants.pkl does not hold a tuple")
    code.constants = constants
    module = read_objects(container, "data", code.find_type)
    if not (isinstance(module, Object) and module.type.is_module):
        raise ArchiveError("it is damaged: data.pkl does not hold a module")
    if module.type.lack:
        raise ArchiveError(f"relight does not support {module.type.lack}")
    fix_weights((module, constants))
    return module, constants
