"""Logs each stage of compiling, at level `DEBUG`, to a logger under `relight.stages`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from relight.errors import printable
from relight.ir.function import Function
from relight.ir.printer import print_graph
from relight.native.regions.plan import Plan
from relight.passes.outlining.outline import Outline

if TYPE_CHECKING:
    from relight.native.host.program import Draft


def _log(stage: str, function: Function, text: Callable[[], str]) -> None:
    # No logger is enabled unless something has imported `logging`, which is slow to import.
    if "logging" not in sys.modules:
        return
    import logging

    logger = logging.getLogger(f"relight.stages.{stage}")
    if logger.isEnabledFor(logging.DEBUG):
        logger.debug("%s", printable(f"{function.display_name}:\n{text()}"))


def dump(function: Function, made: Plan | Draft, outline: Outline | None) -> None:
    if outline:
        functions = [outline.host, *(region.function for region in outline.regions)]
        _log("outline", function, lambda: "\n".join(print_graph(each.graph) for each in functions))
    if isinstance(made, Plan):
        _log("steps", function, lambda: "\n".join(step.description for step in made.steps))
        _log("region", function, made.code.text)
    else:
        _log("host", function, made.text)
