"""Makes the records of an archive."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from relight.archive.code import ArchiveCode
from relight.archive.writing.container import Records
from relight.archive.writing.pickler import Pickler
from relight.types.nominal import NominalType
from relight.types.structural import ANY, NamedTupleType, Type
from relight.values.objects import Object

if TYPE_CHECKING:
    from relight.archive.writing.program import PrintedCode

# From this format on, older readers must not find a version that they might take for their own.
_HIDDEN_VERSION = 6
# Each pickle has storages of its own.
_SAVED_TWICE = "a constant shares memory with an attribute, and no longer does once they are saved"


class _ForeignTypeError(Exception):
    """A value has come into a loaded module whose class its code does not define."""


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
            raise _ForeignTypeError
        return str(type_)

    def saved_value(self, value: Any, type_: Type) -> tuple[Any, Type]:
        return value, type_

    def finish(self) -> None:
        pass

    def records(self) -> dict[str, bytes]:
        return self._code.files


def archive_of(module: Object, extra_files: Mapping[str, bytes]) -> tuple[Records, list[str]]:
    """The records, and a warning for each place that may answer otherwise in PyTorch."""
    extras = {f"extra/{name}": data for name, data in extra_files.items()}
    if isinstance(loaded := module.type.saved_as.declared_in, ArchiveCode):
        try:
            records, warnings = _records(module, _CopiedCode(loaded))
            return {**extras, **records}, warnings
        except _ForeignTypeError:
            pass
    from relight.archive.writing.program import PrintedCode

    code = PrintedCode()
    records, warnings = _records(module, code)
    return {**extras, **records}, warnings + code.lowering.all_warnings(module.type.saved_as)


def _records(module: Object, code: _CopiedCode | PrintedCode) -> tuple[Records, list[str]]:
    state = Pickler(code)
    data = state.records("data", module, module.type)
    code.finish()
    # Code adds constants, and an object among those adds the code of its class.
    count = -1
    while count < len(code.constants):
        count, table = len(code.constants), Pickler(code, of_constants=True)
        constants = table.records("constants", tuple(code.constants), ANY)
        code.finish()
    version = "version" if code.version < _HIDDEN_VERSION else ".data/version"
    records = {
        **data,
        **code.records(),
        **constants,
        version: b"%d\n" % code.version,
        "byteorder": b"little",
    }
    return records, [_SAVED_TWICE] if state.storages.keys() & table.storages else []
