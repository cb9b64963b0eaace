"""What is traced, and how it is called: for the record, and again to check the trace."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from relight.bridge.composites import snapshot
from relight.bridge.tracing.holders import are_alike
from relight.bridge.tracing.state import Scripts, State
from relight.bridge.values import mapped, to_tensor
from relight.errors import program_error, raise_if_from_handler


def is_module(value: Any) -> bool:
    return isinstance(value, nn.Module)


def state_of(module: Any, targets: Mapping[str, Target], scripts: Scripts) -> State:
    """A function has the state of an empty module."""
    functions = {name: target.function for name, target in targets.items()}
    return State(nn.Module().eval() if module is None else module, functions, scripts)


def as_arrays(nest: Any) -> Any:
    """With copies, which share no memory with the tensors."""
    return mapped(nest, lambda v: snapshot(v) if torch.is_tensor(v) else v)


class Target:
    """A function, and an example's way of passing its arguments. `declared` has its signature."""

    def __init__(
        self, function: Callable[..., Any], declared: Any, example: Any, has_keywords: bool
    ) -> None:
        self.function = function
        self._has_keywords = has_keywords
        try:
            self._parameters = list(inspect.signature(declared).parameters.values())
        except ValueError:  # Those of PyTorch's C++ have none.
            self._parameters = []
        self.arguments = self.named(example)

    def named(self, example: Any) -> dict[str, Any]:
        """An example's arguments by name, in the order of the function's parameters."""
        example = mapped(example, lambda v: to_tensor(v) if isinstance(v, np.ndarray) else v)
        if self._has_keywords:
            if not isinstance(example, dict):
                raise program_error(TypeError, "example inputs by keyword must be a dict")
            known = [each.name for each in self._parameters if each.name in example]
            return {name: example[name] for name in (*known, *example)}
        args = example if isinstance(example, (tuple, list)) else (example,)
        names = [each.name for each in self._parameters if each.kind < each.VAR_POSITIONAL]
        names += [f"argument_{number}" for number in range(len(names), len(args))]
        return {"input" if name == "self" else name: arg for name, arg in zip(names, args)}

    def call(self, arguments: Mapping[str, Any]) -> Any:
        if self._has_keywords:
            return self.function(**arguments)
        return self.function(*arguments.values())

    def eager_results(
        self, arguments: dict[str, Any], state: State, differentiates: bool
    ) -> list[Any] | None:
        """As arrays: of one call, and of a second if the first may write to the state.

        None if a script that it calls draws random numbers.
        """

        def result() -> Any:
            given = mapped(arguments, lambda v: v.detach().clone() if torch.is_tensor(v) else v)
            return as_arrays(self.call(given))

        with state.restoring(), torch.set_grad_enabled(differentiates):
            results = [result()]
            if (
                state.scripts.are_used
                or state.python.changes()
                or state.python.has_written_tensors()
            ):
                # The code may take only so many calls, as when a buffer fills up.
                try:
                    results.append(result())
                except Exception as error:
                    raise_if_from_handler(error)
        if state.scripts.are_used:
            with state.restoring(), torch.set_grad_enabled(differentiates):
                return results if are_alike(result(), results[0]) else None
        return results
