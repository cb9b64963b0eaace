"""`relight.to_torch`."""

from __future__ import annotations

from typing import Any

from relight.api.objects.module import ScriptModule
from relight.errors import program_error


def to_torch(script: Any) -> Any:
    """An ordinary `torch.nn.Module` that runs the same program on eager PyTorch operators.

    It has copies of the parameters, buffers and state of a loaded, scripted or traced module.
    A script function becomes a module with that function for its `forward`.
    """
    from relight.api.scripting.functions import ScriptFunction

    if not isinstance(script, (ScriptModule, ScriptFunction)):
        raise program_error(
            TypeError,
            f"to_torch takes what `script`, `trace` or `load` gives, not {type(script).__name__}",
        )
    from relight.bridge.eager.holder import holder_of
    from relight.bridge.eager.program import Translation

    if isinstance(script, ScriptModule):
        script._relight_model.copy_globals("to_torch")
        return Translation(script._relight_object).instantiate()
    definition = script._definition
    holder = holder_of(
        script._shown().dispatcher.function, definition.signature, definition.defaults
    )
    return Translation(holder, checks_arguments=True).instantiate()
