"""Python's behaviour, written in Python on top of TorchScript's operators.

Nothing here is ever called. It is compiled for the types at hand, lowered, and saved beside the
program that needs it. Start at `primitives`, through which the other modules call operators.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from relight.archive.writing.problems import UnsavableError
from relight.errors import CompileError
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.types.structural import Type

if TYPE_CHECKING:
    from relight.archive.writing.lowering.driver import Lowering
    from relight.frontend.python.inference.program import Unit


class _Host:
    """The library runs nothing, and its constants are plain values."""

    def to_runtime(self, value: Any, type_: Type) -> Any:
        return value

    def unwrap(self, value: Any) -> Any:
        return value

    def _never(self, *args: Any, **keywords: Any) -> NoReturn:
        raise AssertionError

    run = python_call = rewrap = _never


def _settled(type_: Type) -> Type:
    """Without the ties to the program that inferred it."""
    return type_.with_parts(list(map(_settled, type_.parts))) if type_.parts else type_


def specialised(
    lowering: Lowering, function: Callable[..., Any], types: Sequence[Type]
) -> Function:
    from relight.frontend.python.entry_points import new_program

    key = function, tuple(map(str, types)), *types
    if key not in lowering.library:
        host: Any = _Host()
        program, settled = new_program(host, {}), list(map(_settled, types))
        definition = program.definition(function)  # type: ignore[arg-type]
        try:
            (unit,) = program.compile(lambda: [program.specialise(definition, settled)])
        except CompileError as error:
            listed = ", ".join(map(str, types))
            raise UnsavableError(f"`{function.__name__}` of ({listed}): {error.message}") from None
        _merge(lowering.library, list(program.units.values()))
        lowering.library[key] = lowering.library[_key(unit)]
    return lowering.library[key]


def _key(unit: Unit) -> object:
    return unit.definition.source.name, unit.definition.name, *map(str, unit.types), *unit.types


def _merge(library: dict[object, Function], units: Sequence[Unit]) -> None:
    """Each compilation makes its own callees, of which an archive needs only one each."""
    chosen = {unit.function: library.setdefault(_key(unit), unit.function) for unit in units}
    for unit in units:
        unit.function.name = f"__torch__.relight.{unit.definition.name}"
        for node in unit.graph.walk():
            if node.kind == kinds.CALL_FUNCTION:
                callee = node.attributes.get("callee", Kind.VALUE)
                node.attributes.set("callee", Kind.VALUE, chosen[callee])
