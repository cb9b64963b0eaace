"""Loads an archive."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from relight.archive.code import ArchiveCode
from relight.archive.container import Container, File, open_container
from relight.archive.objects import Unrestored, read_objects
from relight.errors import ArchiveError, Error, LimitError, UnsupportedError, printable
from relight.interpreter.engine import PythonEngine
from relight.values.objects import Object
from relight.values.traversal import fix_weights


class Archive(NamedTuple):
    module: Object
    constants: tuple[Any, ...]


def read_archive(file: File, engine: PythonEngine) -> Archive:
    """`engine` runs the code that loading needs, such as `__setstate__`."""
    with opened(file) as container:
        module, constants = (
            read_exported(container, engine)
            if container.is_exported
            else read_values(container, ArchiveCode(container, engine.run))
        )
        if module.type.lack:
            raise ArchiveError(f"relight does not support {module.type.lack}")
        # Read now, so that the file may be deleted or overwritten once it is loaded.
        module.type.extra_files = container.extra_files()
        return Archive(module, constants)


@contextlib.contextmanager
def opened(file: File) -> Iterator[Container]:
    """Whatever goes wrong within is reported as a fault of this file."""
    cause = None
    kind: type[Error] = ArchiveError
    try:
        with open_container(file) as container:
            yield container
        return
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


def read_exported(container: Container, engine: PythonEngine) -> tuple[Object, tuple[Any, ...]]:
    """The module of a `.pt2` file. It has no constants apart from its attributes."""
    # Imported late, so that loading TorchScript starts sooner.
    from relight.archive.exported.reader import read_programs

    return read_programs(container, engine.run), ()


def read_values(
    container: Container, code: ArchiveCode, unrestored: Unrestored | None = None
) -> tuple[Object, tuple[Any, ...]]:
    """The module and the constants."""
    constants = read_objects(container, "constants", code.find_type, unrestored)
    if not isinstance(constants, tuple):
        raise ArchiveError("it is damaged: constants.pkl does not hold a tuple")
    code.constants = constants
    module = read_objects(container, "data", code.find_type, unrestored)
    if not (isinstance(module, Object) and module.type.is_module):
        raise ArchiveError("it is damaged: data.pkl does not hold a module")
    fix_weights((module, constants))
    return module, constants
