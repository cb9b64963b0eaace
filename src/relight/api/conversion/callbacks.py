"""Calls the user's Python from a model, converting values both ways."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from relight.api.conversion.arguments import Importer
from relight.api.conversion.interruptions import run_python
from relight.api.conversion.results import Exporter
from relight.errors import (
    Error,
    an,
    nearest_builtin,
    program_error,
    raise_if_from_handler,
    runtime_error,
    unsupported,
)
from relight.tensor.core import Array, Tensor, current_tape
from relight.tensor.interop import to_numpy
from relight.tensor.primitive import forbid_tracing
from relight.types.schema import Schema
from relight.values.changes import contents_of, same_items
from relight.values.objects import Object
from relight.values.traversal import reachable


def _refuse_object(value: Object) -> NoReturn:
    raise unsupported(f"passing {an(value.type.short_name)} to a custom operator or method")


_EXPORTER = Exporter(_refuse_object, {})


class Callback:
    """Takes run-time values for every argument of `schema`, by position."""

    def __init__(self, schema: Schema, function: Callable[..., Any]) -> None:
        self._schema = schema
        self.original = function
        self._name = f"`{schema.full_name}`"

    def __call__(self, *values: Any) -> Any:
        importer = Importer(self._name, copies=True)
        return importer.convert(self.call(values, importer), self._schema.result, "result")

    def call(self, values: tuple[Any, ...], importer: Importer | None = None) -> Any:
        """The function's own result. `importer` learns which arrays are the model's tensors."""
        # It may do anything at all, so it can be neither replayed nor run ahead of time.
        forbid_tracing(f"it calls {self._name}, which is Python code")
        arrays: dict[Tensor, Array] = {}

        def share(tensor: Tensor) -> Array:
            if tensor not in arrays:
                if tape := current_tape():
                    tape.lend(tensor, self._name)
                # A view, so that assigning to its `shape` cannot change the tensor's own array.
                array = arrays[tensor] = to_numpy(tensor).view()
                # There is no telling afterwards whether it was written.
                tensor.storage.is_written |= array.flags.writeable
                if importer:
                    importer.recognise(array, tensor)
            return arrays[tensor]

        positional, keywords = [], {}
        for formal, value in zip(self._schema.arguments, values, strict=True):
            exported = _EXPORTER.export(value, formal.type, share)
            if formal.keyword_only:
                keywords[formal.name] = exported
            else:
                positional.append(exported)
        parts = reachable((*positional, *keywords.values()), prune=_is_opaque)
        containers = [(part, contents_of(part)) for part in parts if type(part) in (list, dict)]
        result = self._run(positional, keywords)
        if not all(same_items(before, contents_of(part)) for part, before in containers):
            raise runtime_error(
                f"{self._name} changed a list or dict that it was given, which is only a copy of "
                "the model's; work on a new one, and return it if the model needs it"
            )
        return result

    def _run(self, positional: list[Any], keywords: dict[str, Any]) -> Any:
        try:
            return run_python(self._name, lambda: self.original(*positional, **keywords))
        except (Error, ExceptionGroup):
            raise
        except Exception as error:
            raise_if_from_handler(error)
            message = f"{self._name} raised {type(error).__name__}: {error}"
            raise program_error(nearest_builtin(error), message) from error


def _is_opaque(value: Any) -> bool:
    """A custom class may derive from `list`, and what it holds is its own affair."""
    return type(value) not in (tuple, list, dict)
