"""Logs each stage of compiling, at level `DEBUG`, to a logger under `relight.stages`."""

from __future__ import annotations

import logging
from collections.abc import Callable

from relight.errors import printable
from relight.ir.function import Function
from relight.ir.printer import print_graph
from relight.native.host.program import Draft
from relight.native.regions.plan import Plan
from relight.passes.outlining.outline import Outline


def _log(stage: str, function: Function, text: Callable[[], str]) -> None:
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
