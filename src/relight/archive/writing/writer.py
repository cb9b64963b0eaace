"""Makes the records of an archive."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from relight.archive.code import ArchiveCode
from relight.archive.writing.container import Records
from relight.archive.writing.pickler import Pickler
from relight.types.nominal import ClassType, NominalType
from relight.types.structural import ANY, NamedTupleType, Type
from relight.values.objects import Object

if TYPE_CHECKING:
    from relight.archive.writing.program import PrintedCode

# From this format on, older readers must not find a version that they might take for their own.
_HIDDEN_VERSION = 6


class _NotCopiableError(Exception):
    """A loaded module holds a value that its own code cannot be saved with."""


class _CopiedCode:
    """A loaded archive's code, byte for byte.

    That keeps its format version's meaning, its debug records, and the parts that relight cannot
    compile.
    """

    def __init__(self, code: ArchiveCode) -> None:
        self._code = code
        self.version = code.version
        self.constants = code.constants

    def type_text(self, type_: Type) -> str:
        named = (part for part in type_.walk() if isinstance(part, (NominalType, NamedTupleType)))
        if not all(map(self._code.defines, named)):
            raise _NotCopiableError
        return str(type_)

    def saved_value(self, value: Any, type_: Type) -> tuple[Any, Type]:
        return value, type_

    def added_attributes(self, class_: ClassType) -> dict[str, tuple[Any, Type]]:
        return {}

    def finish(self) -> None:
        pass

    def records(self) -> dict[str, bytes]:
        return self._code.files


def archive_of(module: Object, extra_files: Mapping[str, bytes]) -> tuple[Records, list[str]]:
    """The records, and a warning for each name or type that a caller will find changed."""
    extras = {f"extra/{name}": data for name, data in extra_files.items()}
    if isinstance(loaded := module.type.saved_as.declared_in, ArchiveCode):
        with contextlib.suppress(_NotCopiableError):
            return {**extras, **_records(module, _CopiedCode(loaded))}, []
    from relight.archive.writing.program import PrintedCode

    code = PrintedCode(module)
    return {**extras, **_records(module, code)}, code.warnings(module.type.saved_as)


def _records(module: Object, code: _CopiedCode | PrintedCode) -> Records:
    state = Pickler(code)
    data = state.records("data", module, module.type)
    code.finish()
    # Code adds constants, and an object among those adds the code of its class.
    count = -1
    while count < len(code.constants):
        count, table = len(code.constants), Pickler(code, of_constants=True)
        constants = table.records("constants", tuple(code.constants), ANY)
        code.finish()
    # Each pickle has storages of its own. Printed code keeps what is shared in attributes.
    shared = state.storages.keys() & table.storages
    if isinstance(code, _CopiedCode) and any(storage.data.size for storage in shared):
        raise _NotCopiableError
    version = "version" if code.version < _HIDDEN_VERSION else ".data/version"
    return {
        **data,
        **code.records(),
        **constants,
        version: b"%d\n" % code.version,
        "byteorder": b"little",
    }
